//! Named placement groups, and those that a pool makes for itself.

use futures::future::try_join_all;
use serde_json::json;
use tidewater_hetzner_fake::Server;
use tidewater_provider::{ErrorKind, Provider};

use crate::scene::{CLUSTER, Scene, assert_mentions, launch, launch_many, order};

async fn spreading() -> Scene {
    Scene::with(json!({"spreadServers": true})).await
}

fn sizes(scene: &Scene) -> Vec<usize> {
    scene.fake.placement_groups().iter().map(|group| group.servers.len()).collect()
}

#[tokio::test]
async fn servers_join_a_named_group_whose_other_members_are_counted() {
    let scene = Scene::empty().await.pool("0:10:cx33:fsn1:workers", json!({"placementGroup": "racks"}));
    let placement_group = Some(scene.fake.add_placement_group("racks"));
    for name in ["database-1", "database-2"] {
        scene.fake.add_server(Server { placement_group, ..Server::new(name, "cx23", "fsn1") });
    }
    scene.fake.add_server(Server::new("from-before-the-group", "cx33", "fsn1").in_pool("workers"));
    let provider = scene.provider();
    launch(&provider, 1).await.unwrap();

    assert_eq!(sizes(&scene), [3]);
    let limit = provider.inventory().await.unwrap().limits.remove(0);
    assert_eq!((limit.name.as_str(), limit.most), (r#"placement group "racks" (10 servers)"#, 10 - 2 + 1));
}

#[tokio::test]
async fn a_missing_or_oversubscribed_group_stops_the_start() {
    let scene = Scene::empty().await.pool("0:6:cx33:fsn1:one", json!({"placementGroup": "racks"}));
    let id = scene.fake.add_placement_group("racks");
    let scene = scene.pool("0:5:cx43:fsn1:two", json!({"placementGroup": id.to_string()}));
    let scene = scene.pool("0:5:cx43:fsn1:three", json!({"placementGroup": "rakcs"}));
    let expected = [r#""racks" holds 10"#, "one (6), two (5) come to 11", r#""rakcs" (did you mean "racks"?)"#];
    assert_mentions(&scene.refusal().await, &expected);
}

#[tokio::test]
async fn spread_groups_are_made_filled_and_cleaned_up() {
    let scene = spreading().await;
    let foreign = scene.fake.add_placement_group("workers-spread-of-somebody-else");
    let provider = scene.started().await;

    let launched: Result<Vec<_>, _> = launch_many(&provider, 25).await.into_iter().collect();
    assert_eq!(sizes(&scene), [0, 10, 10, 5]);
    let labels = json!(scene.fake.placement_groups()[1].labels);
    assert_eq!(labels, json!({"hcloud/node-group": "workers", "tidewater.dev/cluster": CLUSTER}));

    let restarted = scene.started().await;
    let mut instances = launched.unwrap();
    instances.push(launch(&restarted, 25).await.unwrap());
    assert_eq!(sizes(&scene), [0, 10, 10, 6]);

    try_join_all(instances.iter().map(|instance| restarted.terminate(instance))).await.unwrap();
    assert_eq!(scene.fake.placement_groups().iter().map(|group| group.id).collect::<Vec<_>>(), [foreign]);
}

#[tokio::test]
async fn a_group_that_turns_out_to_be_full_or_gone_is_passed_over() {
    let scene = spreading().await;
    let provider = scene.provider();
    launch(&provider, 1).await.unwrap();
    let first = scene.fake.placement_groups()[0].id;
    scene.fake.faults(|faults| _ = faults.full_placement_groups.insert(first));
    launch(&provider, 2).await.unwrap();
    assert_eq!(sizes(&scene), [1, 1]);

    scene.fake.remove(scene.fake.placement_groups()[1].id);
    launch(&provider, 3).await.unwrap();
    assert_eq!(sizes(&scene), [1, 1]);
}

#[tokio::test]
async fn a_lost_reply_keeps_its_place_and_a_stock_out_leaves_no_group() {
    let scene = spreading().await;
    let provider = scene.provider();
    scene.fake.faults(|faults| faults.sell_out_in_action("cx33", "fsn1"));
    assert!(launch_many(&provider, 12).await.iter().all(Result::is_err));
    assert_eq!(sizes(&scene), [0; 0]);

    scene.fake.faults(|faults| {
        faults.restock();
        faults.lost_create_replies = 1;
    });
    launch(&provider, 1).await.unwrap();
    assert_eq!(sizes(&scene), [1]);
}

#[tokio::test]
async fn the_projects_fifty_groups_are_a_limit() {
    let scene = spreading().await;
    (0..49).for_each(|number| _ = scene.fake.add_placement_group(&format!("theirs-{number}")));
    let provider = scene.provider();
    assert_eq!(provider.inventory().await.unwrap().limits[0].most, 10);

    assert!(launch_many(&provider, 10).await.iter().all(Result::is_ok));
    assert_eq!(provider.inventory().await.unwrap().limits[0].most, 10);
    let error = provider.launch(&order("workers", "cx33/fsn1", 10)).await.unwrap_err();
    assert_eq!((error.kind, scene.fake.servers().len()), (ErrorKind::Misconfigured, 10));
}

//! A server is outdated only if it visibly differs from what its pool would order now.

use serde_json::json;
use tidewater_hetzner::{Hetzner, USER_DATA_LABEL};
use tidewater_hetzner_fake::Server;
use tidewater_provider::{Drift, Provider};

use crate::scene::{DIGEST, Scene, launch, order};

async fn drifts(provider: &Hetzner) -> Vec<Drift> {
    provider.inventory().await.unwrap().instances.into_iter().map(|instance| instance.drift).collect()
}

fn outdated(differences: &[&str]) -> Drift {
    Drift::Outdated(differences.iter().map(ToString::to_string).collect())
}

/// A pool that boots the newest snapshot of a selector, and the only one so far.
async fn with_a_snapshot() -> (Scene, u64) {
    let scene = Scene::with(json!({"imagesForArch": {"amd64": "os=talos"}})).await;
    let snapshot = add_snapshot(&scene);
    (scene, snapshot)
}

fn add_snapshot(scene: &Scene) -> u64 {
    scene.fake.add_snapshot("x86", &[("os", "talos")])
}

/// If this fails, an upgrade would make every server outdated.
#[tokio::test]
async fn a_digest_of_the_first_version_stays_valid_whatever_else_changes() {
    let (mut scene, snapshot) = with_a_snapshot().await;
    scene.config["nodeConfigs"]["workers"]["serverLabels"] = json!({"team": "ops"});
    let server = Server::new("renamed", "cx33", "fsn1").in_pool("workers").labelled(USER_DATA_LABEL, DIGEST);
    scene.fake.add_server(Server { image: Some(snapshot), ..server });
    assert_eq!(drifts(&scene.provider()).await, [Drift::Current]);
}

#[tokio::test]
async fn changed_user_data_shows_until_it_is_changed_back() {
    let mut scene = Scene::new().await;
    let first = scene.started().await;
    assert_eq!(launch(&first, 1).await.unwrap().drift, Drift::Current);
    scene.config["nodeConfigs"]["workers"]["cloudInit"] = json!("");
    let (second, differs) = (scene.started().await, outdated(&["its user data is not its pool's"]));
    assert_eq!(launch(&second, 2).await.unwrap().drift, Drift::Current);
    assert_eq!(drifts(&second).await, [differs.clone(), Drift::Current]);
    assert_eq!(drifts(&first).await, [Drift::Current, differs]);
}

#[tokio::test]
async fn no_two_servers_have_the_same_digest_and_the_token_is_no_part_of_it() {
    let scene = Scene::new().await;
    let provider = scene.started().await;
    launch(&provider, 1).await.unwrap();
    launch(&provider, 2).await.unwrap();
    let labels: Vec<_> = scene.fake.servers().iter().map(|server| server.labels[USER_DATA_LABEL].clone()).collect();
    // The constant was worked out from the user data and the names of the cluster and the server alone.
    assert_eq!(labels[0], DIGEST);
    assert_ne!(labels[0].rsplit('-').next(), labels[1].rsplit('-').next());
}

#[tokio::test]
async fn what_cannot_be_compared_is_unknown_unless_something_else_differs() {
    let (scene, snapshot) = with_a_snapshot().await;
    let add = |name: &str, shape, location, image, digest: Option<&str>| {
        let mut server = Server { image, ..Server::new(name, shape, location).in_pool("workers") };
        server.labels.extend(digest.map(|digest| (USER_DATA_LABEL.to_owned(), digest.to_owned())));
        scene.fake.add_server(server);
    };
    add("no-digest", "cx33", "fsn1", Some(snapshot), None);
    add("no-image", "cx33", "fsn1", None, Some(DIGEST));
    add("later-release", "cx33", "fsn1", Some(snapshot), Some(&DIGEST.replace("v1", "v2")));
    add("mangled", "cx33", "fsn1", Some(snapshot), Some(&DIGEST[..40]));
    add("elsewhere", "cx23", "nbg1", None, None);
    let found = drifts(&scene.provider()).await;
    assert_eq!(found[..4], [const { Drift::Unknown }; 4]);
    let differences = ["its type cx23 is not one of its pool's", "its location nbg1 is not one of its pool's"];
    assert_eq!(found[4], outdated(&differences));
}

#[tokio::test]
async fn a_fallback_is_current_with_the_image_of_its_own_architecture() {
    let scene = Scene::with(json!({"fallbackServerTypes": ["cax21"], "fallbackLocations": ["nbg1"]})).await;
    let provider = scene.started().await;
    assert_eq!(provider.launch(&order("workers", "cax21/nbg1", 1)).await.unwrap()[0].drift, Drift::Current);
    assert_eq!(drifts(&provider).await, [Drift::Current]);
}

#[tokio::test]
async fn a_newer_snapshot_counts_from_the_look_that_launches_go_by() {
    let (scene, old) = with_a_snapshot().await;
    let provider = scene.started().await;
    let new = add_snapshot(&scene);
    launch(&provider, 1).await.unwrap();
    assert_eq!(drifts(&provider).await, [Drift::Current]);

    provider.groups().await.unwrap();
    launch(&provider, 2).await.unwrap();
    assert_eq!(drifts(&provider).await, [outdated(&[&format!("its image is {old}, not {new}")]), Drift::Current]);
    assert_eq!(scene.requests_during(provider.inventory()).await, ["GET /servers"]);
}

#[tokio::test]
async fn a_server_that_another_replica_made_of_a_newer_snapshot_is_current() {
    let (scene, _) = with_a_snapshot().await;
    let provider = scene.started().await;
    add_snapshot(&scene);
    launch(&scene.provider(), 1).await.unwrap();
    assert_eq!(drifts(&provider).await, [Drift::Current]);
    assert_eq!(scene.requests_during(provider.inventory()).await, ["GET /servers"]);
}

//! What the provider says exists.

use std::time::Duration;

use serde_json::json;
use tidewater_hetzner::{CLUSTER_LABEL, offline_identify};
use tidewater_hetzner_fake::{Refusal, Server};
use tidewater_provider::{InstanceState, NodeMatch, Owner, Provider, conformance};

use crate::scene::{CLUSTER, Scene};

fn worker(name: &str) -> Server {
    Server::new(name, "cx33", "fsn1").in_pool("workers")
}

fn add_workers(scene: &Scene, count: usize) -> Vec<u64> {
    (0..count).map(|number| scene.fake.add_server(worker(&format!("old-{number}"))).id).collect()
}

async fn listed_ids(provider: &impl Provider) -> Vec<u64> {
    provider.inventory().await.unwrap().instances.iter().map(|instance| instance.id.parse().unwrap()).collect()
}

#[tokio::test]
async fn every_status_has_a_state() {
    let scene = Scene::new().await;
    let running =
        ["initializing", "starting", "running", "stopping", "migrating", "rebuilding", "unknown", "brand_new"];
    for status in running.into_iter().chain(["off", "deleting"]) {
        scene.fake.add_server(Server { status, ..worker(status) });
    }
    let instances = scene.provider().inventory().await.unwrap().instances;
    let states: Vec<_> = instances.into_iter().map(|instance| instance.state).collect();
    assert_eq!(states[..8], vec![InstanceState::Running; 8]);
    assert_eq!(states[8..], [InstanceState::Stopped, InstanceState::Terminating]);
}

#[tokio::test]
async fn a_server_says_which_cluster_ordered_it() {
    let scene = Scene::new().await;
    scene.fake.add_server(worker("from-cluster-autoscaler"));
    scene.fake.add_server(Server { volumes: vec![7], ..worker("theirs").labelled(CLUSTER_LABEL, "other") });
    let instances = scene.provider().inventory().await.unwrap().instances;
    let facts: Vec<_> = instances.into_iter().map(|instance| (instance.owner, instance.has_volumes)).collect();
    assert_eq!(facts, [(Owner::Unmarked, false), (Owner::Cluster("other".to_owned()), true)]);
}

#[tokio::test]
async fn only_the_pools_servers_are_asked_for() {
    let scene = Scene::new().await;
    let ours = add_workers(&scene, 1);
    for number in 0..60 {
        scene.fake.add_server(worker(&format!("other-{number}")).in_pool("other"));
    }
    let provider = scene.started().await;
    assert_eq!(scene.requests_during(async { assert_eq!(listed_ids(&provider).await, ours) }).await, ["GET /servers"]);
}

#[tokio::test]
async fn marked_servers_outside_the_pools_are_listed_with_their_price_for_as_long_as_they_exist() {
    let scene = Scene::new().await;
    let marked = |name| Server::new(name, "cx33", "fsn1").labelled(CLUSTER_LABEL, CLUSTER);
    let former = scene.fake.add_server(marked("former").in_pool("old")).id;
    let unlabelled = scene.fake.add_server(marked("unlabelled")).id;
    let edited = scene.fake.add_server(marked("edited").in_pool("workers")).id;
    scene.fake.add_server(worker("not-ours").in_pool("old"));
    let provider = scene.started().await;
    scene.fake.change_server(edited, |server| drop(server.labels.remove("hcloud/node-group")));

    let instances = provider.inventory().await.unwrap().instances;
    let facts: Vec<_> = instances.iter().map(|it| (&*it.name, &*it.group, &*it.offering, it.price.is_some())).collect();
    let stray = |name, group| (name, group, "cx33/fsn1", true);
    assert_eq!(facts, [stray("former", "old"), stray("unlabelled", ""), stray("edited", "")]);
    assert!(instances.iter().all(|instance| instance.owner == Owner::Cluster(CLUSTER.to_owned())));
    assert_eq!(scene.requests_during(provider.inventory()).await, ["GET /servers"; 2]);
    conformance::run(&provider, |instance| format!("hcloud://{}", instance.id)).await.unwrap();

    [unlabelled, edited].into_iter().for_each(|id| scene.fake.remove(id));
    assert_eq!(listed_ids(&provider).await, [former]);
    assert_eq!(scene.requests_during(provider.inventory()).await, ["GET /servers"]);
}

#[tokio::test]
async fn one_odd_server_or_type_fails_no_listing_and_no_server_vanishes() {
    let scene = Scene::new().await.pool("0:9:cx43:fsn1:other", json!({}));
    let all = add_workers(&scene, 4);
    let odd = [
        ("old-0", json!({"private_net": [{"ip": "10.0.0.2"}], "volumes": null})),
        ("old-1", json!({"created": "9999-12-31T23:59:59Z", "private_net": null})),
        ("old-2", json!({"volumes": "some", "location": null})),
        ("cx23", json!({"prices": null})),
        ("cx43", json!({"cores": "many"})),
    ];
    scene.fake.faults(|faults| faults.odd_entries = odd.map(|(name, fields)| (name.to_owned(), fields)).into());
    let provider = scene.provider();

    let groups = provider.groups().await.unwrap();
    assert_eq!(groups.iter().map(|group| group.offerings[0].disabled.is_some()).collect::<Vec<_>>(), [false, true]);
    assert_eq!(listed_ids(&provider).await, all);
    let instances = provider.inventory().await.unwrap().instances;
    assert_eq!(instances.iter().map(|it| it.protected).collect::<Vec<_>>(), [false, true, true, false]);
}

#[tokio::test]
async fn five_hundred_pools_are_listed_with_a_short_selector() {
    let add = |scene: Scene, number| scene.pool(&format!("0:1:cx33:fsn1:pool-{number}"), json!({}));
    let scene = (0..500).fold(Scene::new().await, add);
    let ours = add_workers(&scene, 1);
    scene.fake.add_server(worker("other").in_pool("other"));
    assert_eq!(listed_ids(&scene.started().await).await, ours);
    assert!(scene.fake.requests().iter().all(|request| request.values("label_selector").concat().len() < 100));
}

#[tokio::test]
async fn a_thousand_servers_are_listed_several_pages_at_a_time() {
    let scene = Scene::new().await;
    let all = add_workers(&scene, 1000);
    let latency = Duration::from_millis(300);
    let provider = scene.provider();
    provider.groups().await.unwrap();
    scene.fake.faults(|faults| faults.latency = latency);

    assert_eq!(listed_ids(&provider).await, all);

    let pages: Vec<_> = scene.fake.requests().into_iter().filter(|request| request.path == "/servers").collect();
    assert_eq!(pages.len(), 1 + 20, "the search for strays, and the pools");
    assert!(pages.windows(2).any(|pair| pair[1].at - pair[0].at < latency), "each page waited for the one before");
}

#[tokio::test]
async fn page_drift_hides_no_live_server() {
    for is_first_listing in [true, false] {
        let scene = Scene::new().await;
        let all = add_workers(&scene, 120);
        let provider = if is_first_listing { scene.provider() } else { scene.started().await };
        scene.fake.faults(|faults| faults.page_drift = all[..3].to_vec());
        let listed = listed_ids(&provider).await;
        assert!(all[3..].iter().all(|id| listed.contains(id)), "first listing: {is_first_listing}");
        assert_eq!(listed_ids(&provider).await, all[3..]);
    }
}

#[tokio::test]
async fn a_listing_that_fails_half_way_is_an_error() {
    let scene = Scene::new().await;
    let gone = add_workers(&scene, 2)[0];
    let provider = scene.started().await;
    scene.fake.remove(gone);
    scene.fake.faults(|faults| faults.refuse_once.push((format!("/servers/{gone}"), Refusal::rate_limited())));
    assert!(provider.inventory().await.is_err());
}

#[tokio::test]
async fn servers_from_before_the_price_rise_may_cost_less_and_odd_ones_have_their_own_price() {
    let scene = Scene::new().await;
    scene.fake.add_server(Server { created: "2026-06-01T00:00:00Z".parse().unwrap(), ..worker("old") });
    let rescaled = Server::new("rescaled", "cpx32", "fsn1").in_pool("workers");
    scene.fake.add_server(Server { created: "2026-07-01T00:00:00Z".parse().unwrap(), ..rescaled });
    let instances = scene.provider().inventory().await.unwrap().instances;
    let facts: Vec<_> = instances.into_iter().map(|each| (each.may_cost_less, each.price.map(|p| p.monthly))).collect();
    assert_eq!(facts, [(true, None), (false, Some(35.99))]);
}

#[tokio::test]
async fn the_networks_hundred_servers_are_a_shared_limit() {
    let scene = Scene::new().await.pool("0:9:cx43:nbg1:more", json!({})).set("HCLOUD_NETWORK", "net");
    let network = Some(scene.fake.add_network("net", &["10.0.1.0/24"]));
    for name in ["control-1", "control-2", "control-3"] {
        scene.fake.add_server(Server { network, ..Server::new(name, "cx23", "fsn1") });
    }
    scene.fake.add_server(Server { network, ..worker("ours") });
    let limit = scene.provider().inventory().await.unwrap().limits.remove(0);
    assert_eq!((limit.name.as_str(), limit.most), (r#"network "net" (100 servers)"#, 97));
    assert_eq!(limit.groups, ["workers", "more"]);
}

#[test]
fn nodes_are_matched_by_id_else_by_name_and_dedicated_servers_never() {
    assert_eq!(offline_identify("hcloud://42"), NodeMatch::Instance("42".to_owned()));
    for id in ["", "k3s://workers-1", "talos://metal/10.0.0.2", "homemade://workers-1"] {
        assert_eq!(offline_identify(id), NodeMatch::ByName, "{id}");
    }
    for id in ["hcloud://bm-42", "hrobot://42", "external://1.2.3.4", "aws:///eu-west-1a/i-1"] {
        assert_eq!(offline_identify(id), NodeMatch::Foreign, "{id}");
    }
}

//! What the settings name must exist.

use serde_json::json;
use tidewater_hetzner::Settings;
use tidewater_hetzner_fake::Server;
use tidewater_provider::{ErrorKind, Provider};

use crate::scene::{Scene, assert_mentions, launch, order};

#[tokio::test]
async fn a_mistyped_firewall_key_or_network_stops_the_start_and_every_launch() {
    let scene = Scene::new().await.set("HCLOUD_FIREWALL", "clsuter").set("HCLOUD_SSH_KEY", "opz");
    let scene = scene.set("HCLOUD_NETWORK", "privat");
    scene.fake.add_firewall("cluster");
    scene.fake.add_ssh_key("ops");
    scene.fake.add_network("private", &["10.0.1.0/24"]);
    let expected = [
        r#"no firewall "clsuter" (did you mean "cluster"?)"#,
        r#"no SSH key "opz" (did you mean "ops"?)"#,
        r#"no network "privat" (did you mean "private"?)"#,
    ];
    assert_mentions(&scene.refusal().await, &expected);
    assert_eq!(launch(&scene.provider(), 1).await.unwrap_err().kind, ErrorKind::Misconfigured);
    assert!(scene.fake.orders().is_empty());
}

#[tokio::test]
async fn a_missing_network_is_no_error_where_the_cluster_uses_none() {
    let hetzner_k3s = Scene::new().await.set("HCLOUD_NETWORK", "prod").set("HCLOUD_FIREWALL", "prod");
    hetzner_k3s.fake.add_firewall("prod");
    hetzner_k3s.fake.add_network("of-another-cluster", &[]);
    launch(&hetzner_k3s.provider(), 1).await.unwrap();
    assert_eq!(hetzner_k3s.fake.servers()[0].network, None);

    let no_networks = Scene::new().await.set("HCLOUD_NETWORK", "prod");
    assert_eq!(no_networks.provider().check().await, [""; 0]);
}

#[tokio::test]
async fn a_missing_network_is_judged_by_the_pools_servers() {
    let scene = Scene::new().await.set("HCLOUD_NETWORK", "prod");
    let network = scene.fake.add_network("other", &[]);
    let server = scene.fake.add_server(Server::new("old", "cx33", "fsn1").in_pool("workers"));
    scene.provider().groups().await.unwrap();
    let strict = scene.provider_with(Settings { network_optional: false, ..scene.settings() });
    assert!(strict.groups().await.is_err());

    scene.fake.change_server(server.id, |server| server.network = Some(network));
    assert_mentions(&scene.refusal().await, &["prod", "HCLOUD_NETWORK"]);
}

#[tokio::test]
async fn with_no_image_set_no_snapshot_or_default_is_booted() {
    let mut scene = Scene::new().await.pool("0:3:cax21:fsn1:arm", json!({}));
    scene.config["imagesForArch"] = json!({"amd64": "ubuntu-24.04", "arm64": ""});
    scene.fake.add_snapshot("arm", &[]);
    let problems = scene.started().await.check().await;
    assert_mentions(&problems.concat(), &[r#"pool "arm": no image is set for arm64"#, "imagesForArch.arm64"]);
    scene.provider().launch(&order("arm", "cax21/fsn1", 1)).await.unwrap_err();
    assert_eq!(scene.set("HCLOUD_IMAGE", "ubuntu-24.04").provider().check().await, [""; 0]);
}

#[tokio::test]
async fn what_is_wrong_with_one_pool_disables_that_pool_alone() {
    let cases = [
        (json!({"cloudInit": "x".repeat(32 * 1024 + 1)}), "32769 bytes"),
        (json!({"imagesForArch": {"amd64": "nope"}}), "matches no"),
        (json!({"serverLabels": {"at": "12:00"}}), "the server label"),
        (json!({"serverLabels": {"hcloud/node-group": "other"}}), "says whose server"),
        (json!({"taints": [{"key": "a", "effect": "Never"}]}), "effect must be"),
        (json!({"firewalls": {}}), "firewalls must be"),
        (json!({"headroom": {"slots": 1}}), "slots of no size"),
        (json!({"maxPods": 0}), "at least 1"),
        (json!({"spreadServers": true, "placementGroup": "racks"}), "one placement group"),
        (json!(7), "must be an object"),
        (json!(null), "no entry for the pool"),
    ];
    for (entry, reason) in cases {
        let mut scene = Scene::new().await.pool("0:3:cx33:fsn1:odd", json!({}));
        scene.fake.add_placement_group("racks");
        let entries = scene.config["nodeConfigs"].as_object_mut().unwrap();
        entries.insert("odd".to_owned(), entry);
        entries.retain(|_, entry| !entry.is_null());
        scene.fake.add_server(Server::new("old", "cx33", "fsn1").in_pool("odd"));
        let provider = scene.provider();

        let groups = provider.groups().await.unwrap();
        assert_eq!(groups[0].offerings[0].disabled, None);
        assert_mentions(groups[1].offerings[0].disabled.as_ref().unwrap(), &[reason]);
        assert_eq!(provider.launch(&order("odd", "cx33/fsn1", 1)).await.unwrap_err().kind, ErrorKind::Misconfigured);
        assert_eq!(provider.inventory().await.unwrap().instances.len(), 1);
    }
}

#[tokio::test]
async fn the_legacy_source_has_no_default_image() {
    let scene = Scene::new().await.set("HCLOUD_CLUSTER_CONFIG", "").set("HCLOUD_CLOUD_INIT", "IyEvYmluL3No");
    scene.fake.add_image("ubuntu-20.04", "x86");
    assert_mentions(&scene.refusal().await, &["no image is set", "HCLOUD_IMAGE"]);
}

#[tokio::test]
async fn an_image_is_an_id_a_name_or_the_newest_snapshot_of_a_selector() {
    let mut scene = Scene::new().await;
    let named = scene.fake.add_image("debian-13", "x86");
    let [older, newer] = [(); 2].map(|()| scene.fake.add_snapshot("x86", &[("os", "talos"), ("v", "1")]));
    scene.fake.add_snapshot("arm", &[("os", "talos"), ("v", "1")]);
    let cases =
        [(json!(older), older), (json!("debian-13"), named), (json!("os=talos,v in (1)"), newer), (json!("os"), newer)];
    for (number, (reference, image)) in cases.into_iter().enumerate() {
        scene.config["nodeConfigs"]["workers"]["imagesForArch"] = json!({"amd64": reference});
        launch(&scene.provider(), number).await.unwrap();
        assert_eq!(scene.fake.servers()[number].image, Some(image), "{reference}");
    }
}

#[tokio::test]
async fn an_image_that_is_missing_or_of_another_architecture_stops_the_start() {
    let mut scene = Scene::new().await;
    scene.config["imagesForArch"]["amd64"] = json!("ubuntu-24.4&page=2");
    assert_mentions(&scene.refusal().await, &["ubuntu-24.4&page=2", "matches no"]);
    scene.config["imagesForArch"]["amd64"] = json!(scene.fake.add_snapshot("arm", &[]));
    assert_mentions(&scene.refusal().await, &["is built for arm"]);
}

#[tokio::test]
async fn a_bad_token_stops_the_start() {
    let scene = Scene::new().await.set("HCLOUD_TOKEN", "stale");
    assert_mentions(&scene.refusal().await, &["unauthorized", "HCLOUD_TOKEN"]);
}

#[tokio::test]
async fn check_lists_every_problem_once_and_only_reads() {
    let scene = Scene::with(json!({"spreadServers": true, "imagesForArch": {"amd64": "nope"}})).await;
    let scene = scene.pool("0:3:cx11:fsn1:old", json!({"placementGroup": "racks"})).set("HCLOUD_FIREWALL", "wall");
    let problems = scene.provider().check().await;
    assert_eq!(problems.len(), 4, "{problems:#?}");
    assert_mentions(&problems.concat(), &["\"wall\"", "\"nope\"", "\"racks\"", "\"cx11\""]);
    assert!(scene.fake.requests().iter().all(|request| request.method == "GET"));
}

#[tokio::test]
async fn callers_that_start_together_share_their_lookups() {
    let scene = Scene::new().await;
    let provider = scene.provider();
    let mut requests = scene.requests_during(async { tokio::join!(provider.groups(), provider.inventory()) }).await;
    requests.sort();
    assert_eq!(requests, ["GET /images", "GET /pricing", "GET /server_types", "GET /servers", "GET /servers"]);
}

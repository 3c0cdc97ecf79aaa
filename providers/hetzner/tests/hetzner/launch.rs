//! Whatever fails on the way, an order ends as one working server or as none.

use std::time::Duration;

use serde_json::json;
use tidewater_hetzner::{CLUSTER_LABEL, Settings};
use tidewater_hetzner_fake::{Event, ROOT_PASSWORD, Refusal, Server, TOKEN};
use tidewater_provider::{ErrorKind, InstanceState, Owner, Provider, conformance};

use crate::scene::{CLUSTER, DIGEST, Scene, USER_DATA, assert_mentions, launch, launch_many, order};

#[tokio::test]
async fn the_contract_holds() {
    let scene = Scene::new().await;
    conformance::run(&scene.provider(), |instance| format!("hcloud://{}", instance.id)).await.unwrap();
    assert_eq!(scene.fake.deletes().len(), 3);
}

#[tokio::test]
async fn a_plain_server_is_made_attached_and_started_by_one_request() {
    let scene = Scene::with(json!({"serverLabels": {"team": "ops"}, "firewalls": ["web"]})).await;
    let (network, key) = (scene.fake.add_network("net", &["10.0.1.0/24"]), scene.fake.add_ssh_key("ops"));
    let firewalls = ["wall", "web"].map(|name| json!({"firewall": scene.fake.add_firewall(name)}));
    let scene = scene.set("HCLOUD_NETWORK", network).set("HCLOUD_FIREWALL", "wall").set("HCLOUD_SSH_KEY", key);
    let scene = scene.set("HCLOUD_PUBLIC_IPV4", "false");
    let (provider, mut events) = (scene.started().await, scene.fake.subscribe());

    let requests = scene.requests_during(launch(&provider, 1)).await;

    assert_eq!(requests, ["POST /servers", "GET /actions"]);
    let body = &scene.fake.orders()[0].body;
    assert_eq!(
        body["labels"],
        json!({"hcloud/node-group": "workers", "tidewater.dev/cluster": CLUSTER, "tidewater.dev/user-data": DIGEST, "team": "ops"})
    );
    assert_eq!((&body["firewalls"], &body["ssh_keys"]), (&json!(firewalls), &json!([key])));
    assert_eq!(body["public_net"], json!({"enable_ipv4": false, "enable_ipv6": true}));
    let Ok(Event::Started(server)) = events.try_recv() else { panic!("the server did not start") };
    assert_eq!((server.network, server.user_data.as_str()), (Some(network), USER_DATA));
}

#[tokio::test]
async fn a_server_is_in_its_subnet_before_it_boots() {
    let scene = Scene::in_a_subnet().await;
    let mut events = scene.fake.subscribe();
    launch(&scene.provider(), 1).await.unwrap();
    let Ok(Event::Started(server)) = events.try_recv() else { panic!("the server did not start") };
    assert_eq!(server.subnet.as_deref(), Some("10.0.8.0/24"));
}

#[tokio::test]
async fn a_crash_after_any_step_is_resumed_by_the_next_process() {
    for last_request in ["/servers", "/attach_to_network", "/poweron"] {
        let scene = Scene::in_a_subnet().await;
        scene.fake.faults(|faults| faults.action_time = Duration::from_millis(100));
        let first = scene.started().await;
        tokio::select! {
            _ = launch(&first, 1) => panic!("the launch ended before the crash"),
            () = scene.until_request(last_request) => {}
        }

        launch(&scene.started().await, 1).await.unwrap();

        scene.assert_one_working_server();
        assert_eq!(scene.fake.servers()[0].subnet.as_deref(), Some("10.0.8.0/24"), "after {last_request}");
        assert_eq!(scene.fake.orders().len(), 1);
    }
}

#[tokio::test]
async fn a_lost_reply_is_looked_up_by_name_even_when_it_used_up_the_quota() {
    let scene = Scene::new().await;
    scene.fake.faults(|faults| (faults.lost_create_replies, faults.server_limit) = (1, Some(1)));
    let instance = launch(&scene.provider(), 1).await.unwrap();
    scene.assert_one_working_server();
    assert_eq!(instance.owner, Owner::Cluster(CLUSTER.to_owned()));
}

#[tokio::test]
async fn a_rate_limit_after_a_lost_reply_does_not_pass_for_nothing_done() {
    let scene = Scene::new().await;
    let provider = scene.started().await;
    scene.fake.faults(|faults| {
        (faults.lost_create_replies, faults.server_limit) = (1, Some(1));
        faults.refuse_once = vec![("GET /servers".to_owned(), Refusal::rate_limited()); 2];
    });
    launch(&provider, 1).await.unwrap();
    scene.assert_one_working_server();
}

#[tokio::test]
async fn a_server_that_runs_is_kept_whatever_its_start_reported() {
    let scene = Scene::in_a_subnet().await;
    let provider = scene.provider();
    let refusal = Refusal::new(422, "unsupported_error", "it is on already");
    scene.fake.faults(|faults| faults.refuse_once.push(("/poweron".to_owned(), refusal)));
    let started_by_hand = async {
        scene.until_request("/attach_to_network").await;
        scene.fake.change_server(scene.fake.servers()[0].id, |server| server.status = "running");
    };
    tokio::join!(launch(&provider, 1), started_by_hand).0.unwrap();
    scene.assert_one_working_server();
}

#[tokio::test]
async fn a_stopped_server_is_finished_even_while_its_type_is_sold_out() {
    let scene = Scene::new().await;
    let ours = Server::new("workers-1", "cx33", "fsn1").in_pool("workers").labelled(CLUSTER_LABEL, CLUSTER);
    scene.fake.add_server(Server { status: "off", ..ours });
    scene.fake.faults(|faults| faults.sell_out("cx33", "fsn1"));
    launch(&scene.started().await, 1).await.unwrap();
    scene.assert_one_working_server();
}

#[tokio::test]
async fn another_clusters_server_of_the_same_name_is_not_touched() {
    let scene = Scene::new().await;
    let theirs = Server::new("workers-1", "cx33", "fsn1").in_pool("workers").labelled(CLUSTER_LABEL, "theirs");
    let theirs = scene.fake.add_server(Server { status: "off", ..theirs });
    let error = launch(&scene.provider(), 1).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Misconfigured);
    assert_eq!(scene.fake.servers(), [theirs]);
}

#[tokio::test]
async fn a_failed_start_is_repeated_on_the_same_server() {
    let scene = Scene::new().await;
    scene.fake.faults(|faults| faults.failing_starts = 2);
    launch(&scene.provider(), 1).await.unwrap();
    scene.assert_one_working_server();
    assert_eq!(scene.fake.orders().len(), 1);
}

#[tokio::test]
async fn a_server_that_never_starts_is_deleted() {
    let scene = Scene::new().await;
    scene.fake.faults(|faults| faults.failing_starts = u32::MAX);
    assert_eq!(launch(&scene.provider(), 1).await.unwrap_err().kind, ErrorKind::OutOfStock);
    assert_eq!((scene.fake.orders().len(), scene.fake.servers().len()), (1, 0));
}

#[tokio::test]
async fn a_failed_create_is_ordered_again_once() {
    for (failures, survivors) in [(1, 1), (u32::MAX, 0)] {
        let scene = Scene::new().await;
        scene.fake.faults(|faults| faults.failing_creates = failures);
        assert_eq!(launch(&scene.provider(), 1).await.is_ok(), survivors == 1);
        assert_eq!((scene.fake.orders().len(), scene.fake.servers().len()), (2, survivors));
    }
}

#[tokio::test]
async fn a_stock_out_in_the_action_is_a_stock_out_and_leaves_no_server() {
    let scene = Scene::new().await;
    let provider = scene.started().await;
    scene.fake.faults(|faults| faults.sell_out_in_action("cx33", "fsn1"));
    let stock_out = async { assert_eq!(launch(&provider, 1).await.unwrap_err().kind, ErrorKind::OutOfStock) };
    assert_eq!(scene.requests_during(stock_out).await.len(), 3, "the order, one look and the delete");
    assert_eq!(provider.inventory().await.unwrap().instances, []);
}

#[tokio::test]
async fn a_dead_server_that_cannot_be_deleted_is_listed_as_failed() {
    let scene = Scene::new().await;
    let provider = scene.provider();
    scene.fake.faults(|faults| {
        faults.sell_out_in_action("cx33", "fsn1");
        faults.failing_deletes = 1;
    });
    let error = launch(&provider, 1).await.unwrap_err();

    let dead = provider.inventory().await.unwrap().instances.remove(0);
    assert_eq!(dead.state, InstanceState::Failed(error));
    provider.terminate(&dead).await.unwrap();
    assert_eq!(scene.fake.servers(), []);
}

#[tokio::test]
async fn a_server_that_a_full_network_refuses_is_deleted() {
    let scene = Scene::in_a_subnet().await;
    scene.fake.faults(|faults| faults.network_limit = Some(0));
    let provider = scene.provider();
    for number in 1..=2 {
        assert_eq!(launch(&provider, number).await.unwrap_err().kind, ErrorKind::Quota);
    }
    assert_eq!((scene.fake.orders().len(), scene.fake.servers().len()), (1, 0));
}

#[tokio::test]
async fn a_full_subnet_costs_one_server_and_is_tried_again_once_an_address_is_free() {
    let scene = Scene::in_a_subnet().await.pool("0:9:cx33:fsn1:other", json!({"subnetIPRange": "10.0.1.0/24"}));
    scene.fake.faults(|faults| faults.subnet_limit = Some(1));
    let provider = scene.provider();
    let occupant = launch(&provider, 1).await.unwrap();
    let neighbour = provider.launch(&order("other", "cx33/fsn1", 1)).await.unwrap().remove(0);
    assert_eq!(launch(&provider, 2).await.unwrap_err().kind, ErrorKind::GroupQuota);

    provider.terminate(&neighbour).await.unwrap();
    assert_eq!(launch(&provider, 3).await.unwrap_err().kind, ErrorKind::GroupQuota);
    assert_eq!((scene.fake.orders().len(), scene.fake.servers().len()), (3, 1));

    provider.launch(&order("other", "cx33/fsn1", 2)).await.unwrap();
    provider.terminate(&occupant).await.unwrap();
    launch(&provider, 4).await.unwrap();
}

#[tokio::test]
async fn maintenance_pauses_no_other_order_and_fails_no_delete() {
    let scene = Scene::with(json!({"fallbackLocations": ["nbg1"]})).await;
    let provider = scene.started().await;
    let maintenance = |request: &str| (request.to_owned(), Refusal::new(403, "maintenance", "later"));
    scene.fake.faults(|faults| faults.refuse_once = ["POST", "DELETE"].map(maintenance).into());
    launch(&provider, 1).await.unwrap_err();
    let elsewhere = provider.launch(&order("workers", "cx33/nbg1", 2)).await.unwrap();
    provider.terminate(&elsewhere[0]).await.unwrap();
}

#[tokio::test]
async fn a_slow_create_is_kept() {
    let scene = Scene::new().await;
    scene.fake.faults(|faults| faults.action_time = Duration::from_secs(3600));
    let provider = scene.provider_with(Settings { creation_timeout: Duration::from_millis(600), ..scene.settings() });
    let instance = launch(&provider, 1).await.unwrap();
    assert_eq!(provider.inventory().await.unwrap().instances, [instance]);
}

#[tokio::test]
async fn a_slow_launch_holds_up_no_other_call() {
    let scene = Scene::new().await;
    let provider = scene.started().await;
    scene.fake.faults(|faults| faults.action_time = Duration::from_secs(3600));
    let others = async {
        scene.until_request("/servers").await;
        scene.fake.faults(|faults| faults.action_time = Duration::ZERO);
        provider.terminate(&launch(&provider, 2).await.unwrap()).await.unwrap();
    };
    tokio::select! {
        _ = launch(&provider, 1) => panic!("the slow launch ended first"),
        () = others => {}
    }
    assert_eq!(scene.fake.deletes()[0].server.name, "workers-2");
}

#[tokio::test]
async fn a_dropped_launch_leaves_the_polling_to_the_others() {
    let scene = Scene::new().await;
    let provider = scene.started().await;
    let dropped = tokio::time::timeout(Duration::from_millis(200), launch(&provider, 9));
    let (dropped, others) = tokio::join!(dropped, launch_many(&provider, 3));
    assert!(dropped.is_err() && others.iter().all(Result::is_ok));
}

#[tokio::test]
async fn refusals_are_typed_by_what_to_do_next() {
    let cases = [
        (412, "resource_unavailable", "server location disabled", ErrorKind::OutOfStock),
        (422, "placement_error", "no host", ErrorKind::OutOfStock),
        (422, "invalid_input", "unsupported location for server type", ErrorKind::OutOfStock),
        (403, "resource_limit_exceeded", "server limit reached", ErrorKind::Quota),
        (403, "resource_limit_exceeded", "Primary IP limit exceeded", ErrorKind::Quota),
        (403, "resource_limit_exceeded", "shared core limit exceeded", ErrorKind::OfferingQuota),
        (403, "resource_limit_exceeded", "too many", ErrorKind::OfferingQuota),
        (403, "maintenance", "later", ErrorKind::OutOfStock),
        (429, "rate_limit_exceeded", "slow down", ErrorKind::RateLimited),
        (401, "token_readonly", "read only", ErrorKind::Misconfigured),
        (422, "invalid_input", "bad name", ErrorKind::Misconfigured),
        (418, "never_heard_of", "teapot", ErrorKind::Misconfigured),
        (504, "timeout", "too slow", ErrorKind::OutcomeUnknown),
    ];
    for (status, code, message, kind) in cases {
        let scene = Scene::new().await;
        scene.fake.faults(|faults| faults.refuse_once.push(("POST".to_owned(), Refusal::new(status, code, message))));
        let error = launch(&scene.provider(), 1).await.unwrap_err();
        assert_eq!(error.kind, kind, "{error}");
        assert_mentions(&error.message, &[code, message]);
    }
}

#[tokio::test]
async fn a_fallback_gets_the_image_of_its_own_architecture() {
    let mut scene = Scene::with(json!({"fallbackServerTypes": ["CAX21"], "fallbackLocations": ["NBG1"]})).await;
    let snapshot = scene.fake.add_snapshot("arm", &[]);
    scene.config["imagesForArch"]["arm64"] = json!(snapshot.to_string());
    let launched = scene.provider().launch(&order("workers", "cax21/nbg1", 1)).await.unwrap();
    assert_eq!((launched[0].offering.as_str(), scene.fake.servers()[0].image), ("cax21/nbg1", Some(snapshot)));
    let unlisted = scene.provider().launch(&order("workers", "ccx63/fsn1", 2)).await;
    assert_eq!(unlisted.unwrap_err().kind, ErrorKind::Misconfigured);
}

#[tokio::test]
async fn a_replaced_snapshot_is_found_at_the_next_order() {
    let mut scene = Scene::new().await;
    scene.config["imagesForArch"]["amd64"] = json!("os=talos");
    let old = scene.fake.add_snapshot("x86", &[("os", "talos")]);
    let provider = scene.started().await;
    let new = scene.fake.add_snapshot("x86", &[("os", "talos")]);
    scene.fake.remove(old);
    launch(&provider, 1).await.unwrap();
    assert_eq!(scene.fake.servers()[0].image, Some(new));
}

#[tokio::test]
async fn a_delete_is_checked_and_a_missing_server_is_a_success() {
    let scene = Scene::new().await;
    let provider = scene.provider();
    let instance = launch(&provider, 1).await.unwrap();
    scene.fake.faults(|faults| faults.failing_deletes = 1);
    assert_eq!(provider.terminate(&instance).await.unwrap_err().kind, ErrorKind::OutcomeUnknown);

    scene.fake.faults(|faults| faults.refuse_once.push(("DELETE".to_owned(), Refusal::new(404, "", "a proxy's page"))));
    assert!(provider.terminate(&instance).await.is_err(), "only Hetzner can say that it is gone");

    scene.fake.faults(|faults| faults.refuse_once.push(("DELETE".to_owned(), Refusal::new(423, "locked", "busy"))));
    provider.terminate(&instance).await.unwrap();
    provider.terminate(&instance).await.unwrap();
    assert_eq!(scene.fake.deletes().len(), 1);
}

#[tokio::test]
async fn a_protected_server_is_reported_and_stays() {
    let scene = Scene::new().await;
    scene.fake.add_server(Server::new("kept", "cx33", "fsn1").in_pool("workers").protect());
    let provider = scene.provider();
    let instance = provider.inventory().await.unwrap().instances.remove(0);
    assert!(instance.protected);
    assert_eq!(provider.terminate(&instance).await.unwrap_err().kind, ErrorKind::Misconfigured);
}

#[tokio::test]
async fn no_secret_reaches_the_log_or_an_error() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(log.reopen().unwrap());
    // Global, because tests on other threads would otherwise switch the log's call sites off.
    tracing::subscriber::set_global_default(subscriber.finish()).unwrap();
    let scene = Scene::new().await;
    let provider = scene.provider();
    launch(&provider, 1).await.unwrap();
    let echo = Refusal::new(422, "invalid_input", format!("cannot take {USER_DATA} from {TOKEN}"));
    scene.fake.faults(|faults| faults.refuse_once.push(("POST".to_owned(), echo)));
    let error = launch(&provider, 2).await.unwrap_err();

    let logged = std::fs::read_to_string(log.path()).unwrap();
    assert_mentions(&logged, &["GET /pricing", "cannot take", "fake-correlation"]);
    let everything = format!("{logged} {error:?} {:?} {:?}", scene.settings(), provider.groups().await);
    assert!([TOKEN, ROOT_PASSWORD, "join-secret"].iter().all(|secret| !everything.contains(secret)));
}

//! Requests are scarce.

use std::time::{Duration, Instant};

use serde_json::json;
use tidewater_hetzner::CLUSTER_LABEL;
use tidewater_hetzner_fake::{Refusal, Server};
use tidewater_provider::{ErrorKind, Provider, Registry};

use crate::scene::{CLUSTER, Scene, assert_mentions, launch, launch_many};

#[tokio::test]
async fn a_burst_costs_about_one_request_a_server() {
    let scene = Scene::new().await;
    let provider = scene.started().await;
    assert!(launch_many(&provider, 150).await.iter().all(Result::is_ok));
    assert_eq!(provider.inventory().await.unwrap().instances.len(), 150);
    let requests = scene.fake.requests().len();
    println!("150 servers, start-up and two inventories: {requests} requests");
    assert!(requests <= 185, "{requests}");
}

#[tokio::test]
async fn orders_that_hang_take_few_connections_and_hold_up_no_listing() {
    let scene = Scene::new().await;
    let provider = scene.started().await;
    scene.fake.faults(|faults| faults.latency = Duration::from_hours(1));
    let listing = async {
        while scene.fake.orders().len() < 24 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        scene.fake.faults(|faults| faults.latency = Duration::ZERO);
        provider.inventory().await.unwrap()
    };
    tokio::select! {
        _ = futures::future::join_all((0..60).map(|number| launch(&provider, number))) => panic!("the orders hang"),
        inventory = listing => assert_eq!(inventory.instances.len(), 24),
    }
}

#[tokio::test]
async fn an_idle_hundred_servers_cost_at_most_150_requests_an_hour() {
    let scene = Scene::with(json!({"spreadServers": true})).await.pool("0:9:cax21:nbg1:arm", json!({}));
    let network = Some(scene.fake.add_network("net", &["10.0.1.0/24"]));
    let (firewall, key) = (scene.fake.add_firewall("wall"), scene.fake.add_ssh_key("ops"));
    let scene = scene.set("HCLOUD_NETWORK", "net").set("HCLOUD_FIREWALL", firewall).set("HCLOUD_SSH_KEY", key);
    for number in 0..100 {
        let server = Server::new(&format!("old-{number}"), "cx33", "fsn1").in_pool("workers");
        scene.fake.add_server(Server { network, ..server.labelled(CLUSTER_LABEL, CLUSTER) });
    }
    let provider = scene.provider();
    provider.groups().await.unwrap();
    let first = scene.requests_during(provider.inventory()).await.len();

    let hourly =
        |requests: Vec<String>, interval: Duration| requests.len() as u64 * 3600u64.div_ceil(interval.as_secs());
    let inventories = hourly(scene.requests_during(provider.inventory()).await, provider.inventory_interval(100));
    let lookups = hourly(scene.requests_during(provider.groups()).await, provider.groups_interval());
    let sweep = (first - scene.requests_during(provider.inventory()).await.len()) as u64;
    println!("idle: {inventories} requests an hour for inventories, {lookups} for lookups, {sweep} for strays");
    assert!(inventories + lookups + sweep <= 150);
}

#[tokio::test]
async fn an_outage_causes_no_storm_and_passes() {
    for outage in [Refusal::rate_limited(), Refusal::unavailable(), Refusal::new(502, "", "<html>")] {
        let scene = Scene::new().await;
        let provider = scene.started().await;
        scene.fake.faults(|faults| faults.outage = Some(outage));
        let began = Instant::now();
        let hammering = async {
            for _ in 0..50 {
                assert_eq!(provider.inventory().await.unwrap_err().kind, ErrorKind::RateLimited);
            }
        };
        assert!(scene.requests_during(hammering).await.len() as u64 <= 2 + began.elapsed().as_secs());

        scene.fake.faults(|faults| faults.outage = None);
        while let Err(error) = launch(&provider, 1).await {
            assert_eq!(error.kind, ErrorKind::RateLimited);
            tokio::time::sleep(error.retry_after.unwrap()).await;
        }
        scene.assert_one_working_server();
    }
}

#[tokio::test]
async fn reads_that_go_out_together_recover_from_an_outage_unaided() {
    let scene = Scene::in_a_subnet().await;
    let provider = scene.provider();
    scene.fake.faults(|faults| faults.outage = Some(Refusal::rate_limited()));
    let wait = provider.groups().await.unwrap_err().retry_after.unwrap();
    scene.fake.faults(|faults| faults.outage = None);
    tokio::time::sleep(wait).await;
    provider.groups().await.unwrap();

    scene.fake.faults(|faults| faults.outage = Some(Refusal::rate_limited()));
    let wait = provider.inventory().await.unwrap_err().retry_after.unwrap();
    scene.fake.faults(|faults| faults.outage = None);
    tokio::time::sleep(wait).await;
    provider.inventory().await.unwrap();
}

#[tokio::test]
async fn a_launch_under_way_waits_out_a_rate_limit() {
    let scene = Scene::in_a_subnet().await;
    scene.fake.faults(|faults| {
        faults.refuse_once = ["/poweron", "GET /actions"].map(|path| (path.into(), Refusal::rate_limited())).into();
    });
    launch(&scene.provider(), 1).await.unwrap();
    scene.assert_one_working_server();
}

#[tokio::test]
async fn no_request_goes_out_before_retry_after_has_passed() {
    for refusal in [Refusal::rate_limited(), Refusal::unavailable()] {
        let scene = Scene::new().await;
        let provider = scene.started().await;
        scene
            .fake
            .faults(|faults| (faults.refuse_once, faults.retry_after) = (vec![("GET".into(), refusal)], Some(40)));
        let asking = async {
            assert!(provider.inventory().await.unwrap_err().retry_after > Some(Duration::from_secs(30)));
            assert!(launch(&provider, 1).await.unwrap_err().retry_after > Some(Duration::from_secs(30)));
        };
        assert_eq!(scene.requests_during(asking).await, ["GET /servers"]);
    }
}

#[tokio::test]
async fn a_burst_loses_sight_of_no_action() {
    let scene = Scene::new().await;
    let provider = scene.started().await;
    scene.fake.faults(|faults| faults.action_time = Duration::from_millis(300));
    assert!(launch_many(&provider, 16).await.iter().all(Result::is_ok));
    let requests = scene.fake.requests();
    assert_eq!(requests.iter().map(|request| request.values("id").len()).max(), Some(25));
    assert!(requests.iter().all(|request| !request.path.starts_with("/servers/")), "a server was looked into");
}

#[tokio::test]
async fn a_reserve_is_left_for_the_projects_other_clients() {
    let scene = Scene::new().await;
    scene.fake.set_budget(400);
    let provider = scene.started().await;
    let mut listed = 0;
    // Within the reserve, a listing waits for its ration.
    while let Ok(inventory) = tokio::time::timeout(Duration::from_secs(3), provider.inventory()).await {
        inventory.unwrap();
        listed += 1;
    }
    assert!(listed > 50 && scene.fake.budget() >= 325, "{listed} listings left {}", scene.fake.budget());
}

#[tokio::test(start_paused = true)]
async fn an_api_that_never_answers_runs_into_a_deadline() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let scene = Scene::new().await.set("HCLOUD_ENDPOINT", format!("http://{}/v1", silent.local_addr().unwrap()));
    let error = tokio::time::timeout(Duration::from_secs(90), scene.provider().groups()).await.unwrap().unwrap_err();
    assert_eq!(error.kind, ErrorKind::RateLimited);
}

#[tokio::test]
async fn two_accounts_report_their_metrics_side_by_side() {
    let mut registry = Registry::default();
    for name in ["first", "second"] {
        let scene = Scene::new().await;
        let provider = scene.provider();
        provider.register_metrics(registry.sub_registry_with_label(("provider".into(), name.into())));
        provider.terminate(&launch(&provider, 1).await.unwrap()).await.unwrap();
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    let expected = [
        r#"hcloud_api_requests_total{provider="first",api_endpoint="/servers",code="201",method="post"} 1"#,
        r#"hcloud_api_requests_total{provider="second",api_endpoint="/servers",code="200",method="delete"} 1"#,
        r#"hcloud_api_request_duration_seconds_count{provider="second",method="post"} 1"#,
        r#"hcloud_api_in_flight_requests{provider="first"} 0"#,
        r#"tidewater_api_budget_remaining{provider="second"} 359"#,
    ];
    assert_mentions(&text, &expected);
}

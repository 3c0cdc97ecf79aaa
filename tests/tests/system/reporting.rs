//! What dashboards and runbooks rely on, and what they must never see.

use serde_json::json;
use tidewater_hetzner_fake::{ROOT_PASSWORD, Refusal, TOKEN};
use tidewater_tests::port::Port;
use tidewater_tests::{JOIN_SECRET, Pod, Pool, fetch};

use crate::support::{LEASE, STATUS, await_event, scene, status_text, workers};

#[test]
fn a_purchase_and_a_removal_show_in_events_status_and_metrics() {
    let Some(scene) = scene([workers()]) else { return };
    scene.deploy(Pod::big("web"), 1);
    let autoscaler = scene.autoscale(&["--emit-per-nodegroup-metrics"]);
    let metric_is = |name: &str, value: f64| {
        let name = format!("cluster_autoscaler_{name}");
        scene.until(&format!("{name} is {value}"), || autoscaler.metric(&name) == Some(value));
    };

    scene.await_running();
    let event = await_event(&scene, "TriggeredScaleUp", "web");
    assert_eq!(event["source"]["component"], "cluster-autoscaler");
    assert!(event["message"].as_str().unwrap().contains("workers 0->1 (max: 10)"), "{event}");
    await_event(&scene, "ScaledUpGroup", "cluster-autoscaler-status");
    metric_is("scaled_up_nodes_total", 1.0);
    metric_is("nodes_count", 2.0);
    metric_is("unschedulable_pods_count", 0.0);
    metric_is("node_group_max_count", 10.0);
    scene.until("the status shows the new server", || {
        let status = status_text(&scene, STATUS);
        ["autoscalerStatus: Running", "name: workers", "cloudProviderTarget: 1"]
            .iter()
            .all(|line| status.contains(line))
    });
    assert_eq!(autoscaler.page("/health-check").as_deref(), Some("OK"));

    let server = scene.servers().remove(0).name;
    scene.scale("web", 0);
    await_event(&scene, "ScaleDown", &server);
    metric_is("scaled_down_nodes_total", 1.0);
}

#[test]
fn secrets_reach_no_log_event_status_or_page() {
    let Some(scene) = scene([workers(), Pool::new("dearer", "cx43")]) else { return };
    let refusal = Refusal::new(422, "invalid_input", "invalid input in field 'user_data'");
    scene.cloud().faults(|faults| faults.refuse_once.push(("POST /servers".into(), refusal)));
    scene.deploy(Pod::big("web"), 1);
    let dashboard = Port::reserve();
    let autoscaler = scene.autoscale(&["--v=10", &format!("--dashboard-address={}", dashboard.address())]);
    scene.await_running();
    await_event(&scene, "TriggeredScaleUp", "web");
    scene.until("the status is written", || !status_text(&scene, STATUS).is_empty());
    scene.cloud().faults(|faults| assert!(faults.refuse_once.is_empty(), "no order was refused"));
    assert!(scene.servers()[0].user_data.contains(JOIN_SECRET));

    let page = |path: &str| fetch(&format!("http://{}{path}", dashboard.address())).unwrap();
    let places = [
        ("events", scene.api().get("/api/v1/events").to_string()),
        ("status", scene.api().get(STATUS).to_string()),
        ("metrics", autoscaler.page("/metrics").unwrap()),
        ("dashboard", page("/")),
        ("plan", page("/api/plan")),
        ("log", autoscaler.log()),
    ];
    for (place, text) in places {
        for secret in [TOKEN, JOIN_SECRET, ROOT_PASSWORD] {
            assert!(!text.contains(secret), "{secret} is in the {place}");
        }
    }
}

#[test]
fn a_dry_run_plans_and_writes_nothing() {
    let Some(scene) = scene([workers(), Pool::new("large", "cx43")]) else { return };
    scene.server("workers", "idle");
    scene.deploy(Pod::small("web").cpu("6"), 1);
    let (node, dashboard) = (scene.node("idle"), Port::reserve());
    scene.autoscale(&["--dry-run", "--leader-elect=true", &format!("--dashboard-address={}", dashboard.address())]);
    scene.until("the plan names the pod, the pool and the node", || {
        let plan = fetch(&format!("http://{}/api/plan", dashboard.address())).unwrap_or_default();
        ["web-", "large", "idle"].iter().all(|name| plan.contains(name))
    });
    scene.stays("the cloud is only read", || scene.cloud().requests().iter().all(|request| request.method == "GET"));
    assert_eq!(scene.node("idle"), node);
    assert_eq!((scene.api().find(STATUS), scene.api().find(LEASE)), (None, None));
    assert!(scene.api().list("/api/v1/events?fieldSelector=source=cluster-autoscaler").is_empty());
}

#[test]
fn an_annotation_on_the_status_pauses_a_running_autoscaler() {
    let Some(scene) = scene([workers()]) else { return };
    let autoscaler = scene.autoscale(&[]);
    let pause =
        |value| scene.api().patch(STATUS, &json!({"metadata": {"annotations": {"tidewater.dev/paused": value}}}));
    scene.until("the status is written", || scene.api().find(STATUS).is_some());
    pause("true");
    scene.until("it says that it is paused", || autoscaler.metric("tidewater_halted") == Some(1.0));
    scene.deploy(Pod::big("web"), 1);
    scene.await_unschedulable("web", 1);
    scene.stays("nothing is bought", || scene.bought() == 0);
    pause("false");
    scene.await_running();
}

//! Taking over from Cluster Autoscaler, and handing back.

use serde_json::json;
use tidewater_tests::Pod;

use crate::support::{CANDIDATE_TAINT, REMOVAL_TAINT, STATUS, add_busy_server, is_open, scene, status_text, workers};

#[test]
fn cluster_autoscalers_servers_taints_and_status_are_adopted() {
    let Some(scene) = scene([workers().max(2)]) else { return };
    add_busy_server(&scene);
    let left_behind = [(REMOVAL_TAINT, "NoSchedule"), (CANDIDATE_TAINT, "PreferNoSchedule")]
        .map(|(key, effect)| json!({"key": key, "value": "1700000000", "effect": effect}));
    scene.patch_node("busy", &json!({"spec": {"taints": left_behind}}));
    scene.server("workers", "workers-5f0c1e2d3a4b6978");
    scene.api().create(&json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "cluster-autoscaler-status", "namespace": "kube-system"},
        "data": {"status": "autoscalerStatus: Initializing\n"},
    }));
    scene.autoscale(&[]);
    scene.shrinks_to(&["busy"]);
    scene.until("the old taints are gone", || is_open(&scene, "busy") && !scene.has_taint("busy", CANDIDATE_TAINT));
    scene.until("the status is rewritten", || status_text(&scene, STATUS).contains("name: workers"));

    scene.deploy(Pod::big("web"), 2);
    scene.until("one pod runs", || scene.running("web") == 1);
    scene.stays("the adopted server counts toward the maximum", || scene.bought() == 1);
}

#[test]
fn our_servers_are_left_fit_for_cluster_autoscaler() {
    let Some(scene) = scene([workers()]) else { return };
    scene.deploy(Pod::big("web"), 1);
    let autoscaler = scene.autoscale(&[]);
    scene.await_running();
    assert!(autoscaler.terminate().success());

    let server = scene.servers().remove(0);
    assert_eq!(server.labels["hcloud/node-group"], "workers");
    let suffix = server.name.strip_prefix("workers-").unwrap();
    assert!(suffix.len() <= 16 && suffix.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f')), "{}", server.name);
    let node = scene.node(&server.name);
    assert_eq!(node["spec"], json!({"providerID": format!("hcloud://{}", server.id)}));
    assert!(node["metadata"]["finalizers"].is_null());
}

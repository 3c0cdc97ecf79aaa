//! The filters that read one node, and pods that no node can help.

use serde_json::{Value, json};
use tidewater_sim::{Filter, Rejection, Unmodelled};

use crate::build::*;

fn tainted(name: &str, key: &str, effect: &str) -> Value {
    node(name).with("spec.taints", json!([{"key": key, "value": "x", "effect": effect}]))
}

#[test]
fn taints_and_cordons_need_tolerations() {
    let mut snapshot = cluster([
        tainted("hard", "gpu", "NoSchedule"),
        tainted("soft", "gpu", "PreferNoSchedule"),
        node("cordoned").with("spec.unschedulable", true),
        pod("plain"),
        pod("equal").with("spec.tolerations", json!([{"key": "gpu", "value": "x"}])),
        pod("any").with("spec.tolerations", json!([{"operator": "Exists"}])),
    ]);
    assert_eq!(
        ["plain", "equal", "any"].map(|pod| snapshot.feasible(pod)),
        ["soft", "hard soft", "hard soft cordoned"]
    );
    assert_eq!(snapshot.why("plain", "hard"), "does not tolerate the taint gpu=x:NoSchedule");
}

#[test]
fn node_affinity_operators_and_malformed_terms() {
    let test =
        |operator, values: &[&str]| json!({"matchExpressions": [{"key": "n", "operator": operator, "values": values}]});
    for (terms, feasible) in [
        (json!([test("Gt", &["6"])]), "seven"),
        (json!([test("Lt", &["7"])]), ""),
        (json!([test("NotIn", &["007"])]), "word bare"),
        (json!([test("Gt", &["-1"])]), ""),
        (json!([test("NotIn", &[]), test("Like", &["x"]), {}, test("In", &["x"])]), "word"),
        (json!([]), ""),
        (json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["bare"]}]}]), "bare"),
    ] {
        let web = pod("web").with("spec.affinity.nodeAffinity", json!({REQUIRED: {"nodeSelectorTerms": terms}}));
        let mut snapshot = cluster([node("seven").label("n", "007"), node("word").label("n", "x"), node("bare"), web]);
        assert_eq!(snapshot.feasible("web"), feasible, "{terms}");
    }
}

#[test]
fn a_selector_failure_names_the_label() {
    let web = pod("web").with("spec.nodeSelector.disk", "ssd");
    let mut snapshot = cluster([node("a").label("disk", "hdd"), node("b"), web]);
    assert_eq!(snapshot.why("web", "a"), r#"needs disk=ssd, and the node has "hdd""#);
    assert_eq!(snapshot.why("web", "b"), "needs disk=ssd, and the node lacks that label");
}

#[test]
fn a_host_port_names_its_holder() {
    let listening = |name, port: Value| pod(name).with("spec.containers", json!([{"ports": [port]}]));
    let mut snapshot = cluster([
        node("a"),
        listening("old", json!({"hostPort": 80, "hostIP": "::"})).on("a"),
        listening("any", json!({"hostPort": 80})),
        listening("udp", json!({"hostPort": 80, "protocol": "UDP"})),
    ]);
    assert_eq!(snapshot.why("any", "a"), "needs host port 80/TCP, which shop/old has");
    assert_eq!(snapshot.feasible("udp"), "a");
}

#[test]
fn a_bound_pod_fits_only_its_node_and_its_replacement_any() {
    let mut snapshot = cluster([node("a"), node("b"), pod("web").on("a")]);
    assert_eq!(snapshot.why("web", "b"), "is bound to node a");
    assert_eq!(snapshot.feasible("web"), "a b");
}

#[test]
fn a_feature_must_be_declared() {
    let rules = json!([{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]);
    let mut snapshot = cluster([
        node("new").with("status.declaredFeatures", json!(["RestartAllContainersOnContainerExits"])),
        node("old"),
        pod("restarting").with("spec.initContainers", rules),
        pod("mapped").with("spec.hostNetwork", true).with("spec.hostUsers", false),
    ]);
    assert_eq!(snapshot.feasible("restarting"), "new");
    assert_eq!(snapshot.why("mapped", "new"), "needs the node feature UserNamespacesHostNetworkSupport");
}

#[test]
fn what_is_not_modelled_never_fits() {
    for (field, value, verdict) in [
        ("resourceClaims", json!([{"name": "gpu"}]), Unmodelled::ResourceClaim("gpu".into())),
        ("schedulingGroup", json!({"podGroupName": "train"}), Unmodelled::Gang),
        ("schedulerName", json!("volcano"), Unmodelled::Scheduler("volcano".into())),
    ] {
        let mut snapshot = cluster([node("a"), pod("web").with(&format!("spec.{field}"), value)]);
        assert_eq!(snapshot.feasible("web") == "a", field == "schedulerName", "at first any scheduler is modelled");
        snapshot.set_scheduler_names(Some(Vec::new()));
        assert_eq!(snapshot.probe(&snapshot.get("web")).blocked(), Some(&Rejection::Unmodelled(verdict)));
        assert_eq!(snapshot.feasible("web"), "");
        snapshot.set_scheduler_names(Some(vec!["volcano".into()]));
        assert_eq!(snapshot.feasible("web") == "a", field == "schedulerName");
    }
}

#[test]
fn a_gated_pod_is_blocked() {
    let mut snapshot = cluster([pod("web").with("spec.schedulingGates", json!([{"name": "quota"}]))]);
    assert_eq!(snapshot.probe(&snapshot.get("web")).blocked().map(Rejection::filter), Some(Filter::SchedulingGates));
}

#[test]
fn a_nominated_pod_holds_room_against_its_equals_until_it_is_placed() {
    let big = |name, priority: i32| {
        pod(name).with("spec.containers", requesting(json!({"cpu": "3"}))).with("spec.priority", priority)
    };
    let nominee = big("nominee", 5).with("status.nominatedNodeName", "a");
    let mut snapshot = cluster([node("a"), node("b"), nominee, big("equal", 5), big("higher", 6)]);
    assert_eq!(["nominee", "equal", "higher"].map(|pod| snapshot.feasible(pod)), ["a b", "b", "a b"]);

    let trial = snapshot.checkpoint();
    snapshot.put("nominee", "b");
    assert_eq!(snapshot.feasible("equal"), "a");
    snapshot.rollback(trial);
    assert_eq!(snapshot.feasible("equal"), "b");
}

#[test]
fn daemon_pods_follow_selectors_and_taints_but_not_room() {
    let daemon_set = |name, spec: Value| object("DaemonSet", name).with("spec.template.spec", spec);
    let limited = json!([{"resources": {"limits": {"cpu": "64"}}}]);
    let mut snapshot = cluster([
        daemon_set("huge", json!({"containers": limited})),
        daemon_set("network", json!({"hostNetwork": true})),
        daemon_set("ssd", json!({"nodeSelector": {"disk": "ssd"}})),
        daemon_set("leaving", json!({})).with("metadata.deletionTimestamp", "2020-01-01T00:00:00Z"),
    ]);
    let mut daemons_for = |node| {
        let id = snapshot.simulate(node);
        let pods = snapshot.daemon_pods_for(snapshot.node(id));
        assert!(pods.iter().all(|pod| pod.is_daemon()));
        pods.iter().map(|pod| format!("{}:{}", pod.key.name, pod.requests().cpu)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(daemons_for(node("a").label("disk", "ssd")), "huge:64000 network:0 ssd:0");
    assert_eq!(daemons_for(tainted("b", "node.kubernetes.io/disk-pressure", "NoSchedule")), "huge:64000 network:0");
    assert_eq!(daemons_for(tainted("c", "node.kubernetes.io/network-unavailable", "NoSchedule")), "network:0");
    assert_eq!(daemons_for(tainted("d", "node.kubernetes.io/not-ready", "NoSchedule")), "");
}

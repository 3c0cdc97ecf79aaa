//! Following a cluster.

use serde_json::json;
use tidewater_sim::wire::Kind;
use tidewater_sim::{Key, Snapshot};

use crate::build::*;

#[test]
fn a_snapshot_crosses_threads() {
    let snapshot = cluster([node("a")]);
    let count = |snapshot: &Snapshot| snapshot.nodes().count();
    assert_eq!(std::thread::scope(|scope| scope.spawn(|| count(&snapshot)).join().unwrap()), 1);
}

#[test]
fn heartbeats_and_new_versions_are_no_change() {
    let beating = |time: &str| {
        let ready = json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": time}]);
        node("a").with("status.conditions", ready).with("metadata.resourceVersion", time)
    };
    let mut snapshot = cluster([beating("1"), pod("web").on("a"), claim("data", "disk")]);
    assert!(!snapshot.apply(decode(&beating("2"))));
    assert!(!snapshot.apply(decode(&pod("web").on("a").with("status.podIP", "10.0.0.1"))));
    assert!(!snapshot.apply(decode(&claim("data", "disk").with("metadata.resourceVersion", "9"))));
    assert!(snapshot.apply(decode(&beating("3").label("disk", "ssd"))));
    assert!(!snapshot.delete(Kind::Pod, &key("unknown")));
}

#[test]
fn readiness_reads_conditions_and_taints() {
    let with = |conditions: &[&str]| {
        node("a").with(
            "status.conditions",
            conditions.iter().map(|it| json!({"type": it, "status": "True"})).collect::<Vec<_>>(),
        )
    };
    let tainted = json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]);
    for (node, ready) in [
        (with(&["Ready", "MemoryPressure"]), true),
        (with(&[]), false),
        (with(&["Ready", "DiskPressure"]), false),
        (with(&["Ready"]).with("spec.taints", tainted), false),
    ] {
        assert_eq!(cluster([node]).nodes().next().unwrap().1.ready, ready);
    }
}

#[test]
fn a_pod_waits_for_its_node_and_ends_with_its_phase() {
    let mut snapshot = cluster([pod("web").on("a"), node("a")]);
    snapshot.delete(Kind::Node, &Key::global("a"));
    snapshot.apply(decode(&node("a")));
    assert_eq!(snapshot.pods_on(snapshot.id("a")).count(), 1);
    assert!(snapshot.apply(decode(&pod("web").on("a").with("status.phase", "Succeeded"))));
    assert!(snapshot.pods_on(snapshot.id("a")).next().is_none() && snapshot.pod(&key("web")).is_none());
}

#[test]
fn a_relist_forgets_what_is_gone_of_every_kind() {
    let named = |kind: Kind| ["kept", "gone"].map(|name| object(kind.name(), name));
    let mut snapshot = cluster(Kind::ALL.into_iter().flat_map(named));
    for kind in Kind::ALL {
        assert!(snapshot.retain(kind, |key| key.name == "kept"), "{kind:?}");
        assert_eq!(snapshot.keys(kind).map(|key| key.name).collect::<Vec<_>>(), ["kept"], "{kind:?}");
    }
}

#[test]
fn budgets_select_within_their_namespace() {
    let budget = |name, selector| object("PodDisruptionBudget", name).with("spec.selector", selector);
    let snapshot = cluster([
        pod("web"),
        budget("all", json!({})),
        budget("none", json!(null)),
        budget("web", json!({"matchLabels": {"app": "web"}})),
        budget("db", json!({"matchLabels": {"app": "db"}})),
        budget("elsewhere", json!({})).with("metadata.namespace", "lab"),
    ]);
    let budgets = snapshot.budgets_of(&snapshot.get("web")).map(|budget| budget.metadata.name.as_str());
    assert_eq!(budgets.collect::<Vec<_>>(), ["all", "web"]);
}

#[test]
fn draining_sees_owners_scratch_space_and_claims() {
    let volumes = json!([
        {"name": "cache", "emptyDir": {}},
        {"name": "ram", "emptyDir": {"medium": "Memory"}},
        {"name": "logs", "hostPath": {"path": "/var/log"}},
        {"name": "work", "ephemeral": {}},
    ]);
    let owners = json!([{"kind": "ConfigMap", "name": "other"}, {"kind": "Job", "name": "job", "controller": true}]);
    let snapshot = cluster([pod("job").with("spec.volumes", volumes).with("metadata.ownerReferences", owners)]);
    let job = snapshot.get("job");
    assert_eq!((job.owner().unwrap().kind.as_str(), job.grace_seconds()), ("Job", 30));
    assert_eq!(job.empty_dirs().chain(job.host_paths()).collect::<Vec<_>>(), ["cache", "logs"]);
    assert_eq!(job.claims().map(|it| (it.claim, it.ephemeral)).collect::<Vec<_>>(), [(key("job-work"), true)]);
    assert_eq!(snapshot.claim_users(&key("job-work")).count(), 1);
}

#[test]
fn churn_leaves_held_probes_and_new_ones_right() {
    let loner = |name: &str| avoiding(pod(name), term("web", HOSTNAME));
    let churn = |snapshot: &mut Snapshot| {
        for index in 0..1500 {
            snapshot.apply(decode(&pod("job").label("run", &index.to_string()).on("b")));
        }
    };
    let mut snapshot = cluster([node("a"), node("b"), loner("web-1").on("a"), loner("web-2"), pod("web-3")]);
    let held = snapshot.probe(&snapshot.get("web-2"));
    churn(&mut snapshot);
    assert_eq!(["a", "b"].map(|node| snapshot.fits(&held, snapshot.id(node))), [false, true]);
    drop(held);
    churn(&mut snapshot);
    assert_eq!([snapshot.feasible("web-2"), snapshot.feasible("web-3")], ["b", "b"]);
}

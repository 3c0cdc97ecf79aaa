//! Topology spread.

use serde_json::{Value, json};

use crate::build::*;

fn spread(name: &str, key: &str, change: impl Fn(Value) -> Value) -> Value {
    let constraint = term("web", key).with("maxSkew", 1).with("whenUnsatisfiable", "DoNotSchedule");
    pod(name).with("spec.topologySpreadConstraints", json!([change(constraint)]))
}

#[test]
fn adding_a_node_lowers_the_minimum_and_removing_it_raises_it() {
    let mut snapshot = cluster([node("a"), pod("web-1").on("a"), spread("web-2", HOSTNAME, |it| it)]);
    let (probe, a) = (snapshot.probe(&snapshot.get("web-2")), snapshot.id("a"));
    assert!(snapshot.fits(&probe, a));
    let empty = snapshot.simulate(node("b"));
    assert_eq!(
        snapshot.check(&probe, a).unwrap_err().to_string(),
        "would make 2 matching pods in this kubernetes.io/hostname against 0 in the emptiest, with maxSkew 1"
    );
    snapshot.remove_node(empty);
    assert!(snapshot.fits(&probe, a));
}

#[test]
fn a_tainted_node_is_a_domain_unless_taints_are_honoured() {
    let mut snapshot = cluster([
        node("control").with("spec.taints", json!([{"key": "control", "effect": "NoSchedule"}])),
        node("a"),
        pod("web-1").on("a"),
        spread("web-default", HOSTNAME, |it| it),
        spread("web-honour", HOSTNAME, |it| it.with("nodeTaintsPolicy", "Honor")),
    ]);
    assert_eq!([snapshot.feasible("web-default"), snapshot.feasible("web-honour")], ["", "a"]);
}

#[test]
fn min_domains_waits_for_another_zone() {
    let web = spread("web-2", ZONE, |it| it.with("minDomains", 2));
    let mut snapshot = cluster([node("a").label(ZONE, "1"), node("bare"), pod("web-1").on("a"), web]);
    assert_eq!(snapshot.feasible("web-2"), "");
    assert_eq!(snapshot.why("web-2", "bare"), format!("is spread over the label {ZONE}, which the node lacks"));
    snapshot.simulate(node("b").label(ZONE, "2"));
    assert_eq!(snapshot.feasible("web-2"), "b");
}

#[test]
fn terminating_pods_other_revisions_and_an_empty_selector_count_nothing() {
    let mut snapshot = cluster([
        node("a"),
        node("b"),
        pod("web-old").label("rev", "1").on("a"),
        pod("web-gone").label("rev", "2").on("a").with("metadata.deletionTimestamp", "2020-01-01T00:00:00Z"),
        spread("web-all", HOSTNAME, |it| it),
        spread("web-new", HOSTNAME, |it| it.with("matchLabelKeys", json!(["rev"]))).label("rev", "2"),
        spread("web-empty", HOSTNAME, |it| it.with("labelSelector", json!({}))),
    ]);
    assert_eq!(["web-all", "web-new", "web-empty"].map(|pod| snapshot.feasible(pod)), ["b", "a b", "a b"]);
}

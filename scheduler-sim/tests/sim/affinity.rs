//! Pod affinity and anti-affinity.

use serde_json::{Value, json};

use crate::build::*;

fn seeking(name: &str, terms: &[Value]) -> Value {
    pod(name).with("spec.affinity.podAffinity", json!({REQUIRED: terms}))
}

#[test]
fn the_first_pod_goes_anywhere_and_the_next_follows_it() {
    let together = |name| seeking(name, &[term("web", HOSTNAME)]);
    let mut snapshot = cluster([node("a"), node("b"), together("web-1"), together("web-2"), together("guest")]);
    assert_eq!([snapshot.feasible("web-1"), snapshot.feasible("guest")], ["a b", ""]);
    snapshot.put("web-1", "b");
    assert_eq!([snapshot.feasible("web-2"), snapshot.feasible("guest")], ["b", "b"]);
    assert_eq!(snapshot.why("guest", "a"), "must share a kubernetes.io/hostname with a pod that matches app=web");
}

#[test]
fn one_pod_must_match_all_affinity_terms() {
    let both = seeking("web", &[term("db", HOSTNAME), term("cache", HOSTNAME)]);
    assert_eq!(cluster([node("a"), pod("db").on("a"), pod("cache").on("a"), both]).feasible("web"), "");
}

#[test]
fn anti_affinity_lets_a_node_without_the_key_pass() {
    let nodes = [node("a").label(ZONE, "1"), node("b").label(ZONE, "1"), node("bare")];
    let mut snapshot = cluster(nodes.into_iter().chain([pod("db").on("a"), avoiding(pod("web"), term("db", ZONE))]));
    assert_eq!(snapshot.feasible("web"), "bare");
}

#[test]
fn an_older_probe_meets_the_anti_affinity_of_a_pod_placed_since() {
    let mut snapshot = cluster([node("a"), pod("web"), avoiding(pod("loner"), term("web", HOSTNAME))]);
    let probe = snapshot.probe(&snapshot.get("web"));
    snapshot.put("loner", "a");
    assert_eq!(
        snapshot.check(&probe, snapshot.id("a")).unwrap_err().to_string(),
        "is kept out of this kubernetes.io/hostname by another pod's anti-affinity to app=web"
    );
}

#[test]
fn a_namespace_selector_follows_the_namespaces_labels() {
    let red = term("db", HOSTNAME).with("namespaceSelector.matchLabels.team", "red");
    let mut snapshot =
        cluster([node("a"), pod("db").with("metadata.namespace", "lab").on("a"), avoiding(pod("web"), red)]);
    assert_eq!(snapshot.feasible("web"), "a");
    snapshot.apply(decode(&object("Namespace", "lab").label("team", "red")));
    assert_eq!(snapshot.feasible("web"), "");
}

#[test]
fn a_negative_namespace_selector_reaches_everywhere_only_from_the_incoming_pod() {
    let not_red = json!([{"key": "team", "operator": "NotIn", "values": ["red"]}]);
    let loner = avoiding(pod("loner"), term("db", HOSTNAME).with("namespaceSelector.matchExpressions", not_red));
    let red = [node("a"), object("Namespace", "shop").label("team", "red")];
    assert_eq!(cluster([&red[..], &[pod("db").on("a"), loner.clone()]].concat()).feasible("loner"), "");
    assert_eq!(cluster([&red[..], &[pod("db"), loner.on("a")]].concat()).feasible("db"), "a");
}

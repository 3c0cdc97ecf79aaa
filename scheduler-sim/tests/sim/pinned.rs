//! Volumes whose data would go with one node.

use serde_json::{Value, json};

use crate::build::*;

const OWN_KEY: &str = "topology.topolvm.io/node";
const LOCATION: &str = "csi.hetzner.cloud/location";

/// The nodes to which a volume with this affinity is pinned.
fn pinned_to(affinity: Value, more: &[Value]) -> String {
    let a = node("a").label(OWN_KEY, "id-a").label(ZONE, "1").label(LOCATION, "fsn1").label("rack", "r1");
    let b = node("b").label(OWN_KEY, "id-b").label("rack", "r1").label("raid", "yes");
    let data = volume("data", affinity).with("spec.claimRef", json!({"namespace": "shop", "name": "data"}));
    let data = data.with("spec.csi.driver", "disk");
    let pinned = cluster([&[a, b, data], more].concat()).pinned_volumes(|key, _| key == LOCATION);
    assert!(pinned.values().all(|volumes| *volumes == ["data"]));
    pinned.keys().map(|node| node.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn any_key_that_singles_out_a_node_pins() {
    let term = |term: Value| json!({"nodeSelectorTerms": [term]});
    let test = |key, value| json!({"key": key, "operator": "In", "values": [value]});
    for (affinity, nodes) in [
        (one_of(HOSTNAME, &["a"]), "a"),
        (one_of(OWN_KEY, &["id-b"]), "b"),
        (term(json!({"matchFields": [test("metadata.name", "b")]})), "b"),
        (term(json!({"matchExpressions": [test(ZONE, "1"), test("rack", "r1"), test(HOSTNAME, "a")]})), "a"),
        (term(json!({"matchExpressions": [{"key": "raid", "operator": "Exists"}]})), "b"),
        (one_of(HOSTNAME, &["gone"]), "gone"),
        (one_of(HOSTNAME, &["a", "gone"]), "a gone"),
    ] {
        assert_eq!(pinned_to(affinity.clone(), &[]), nodes, "{affinity}");
    }
}

#[test]
fn a_shared_label_does_not_pin_even_if_one_node_has_it() {
    for affinity in [one_of(ZONE, &["1"]), one_of(LOCATION, &["fsn1"]), one_of("rack", &["r1"]), Value::Null] {
        assert_eq!(pinned_to(affinity.clone(), &[]), "", "{affinity}");
    }
}

#[test]
fn a_volume_without_a_driver_is_on_the_only_node_of_its_zone() {
    let snapshot = cluster([node("a").label(ZONE, "1"), node("b"), volume("data", one_of(ZONE, &["1"]))]);
    assert_eq!(snapshot.pinned_volumes(|_, _| true).keys().collect::<Vec<_>>(), ["a"]);
}

#[test]
fn a_replicated_volume_keeps_one_of_its_nodes_when_no_pod_does() {
    let replicated = || one_of(HOSTNAME, &["a", "b"]);
    assert_eq!(pinned_to(replicated(), &[]), "b");
    assert_eq!(pinned_to(replicated(), &[mounting(pod("db"), "data").on("a")]), "");
}

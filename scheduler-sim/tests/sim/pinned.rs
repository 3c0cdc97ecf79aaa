//! Volumes whose data would go with one node.

use serde_json::{Value, json};
use tidewater_sim::LocalVolumes;

use crate::build::*;

const OWN_KEY: &str = "topology.topolvm.io/node";
const LOCATION: &str = "csi.hetzner.cloud/location";

fn local_volumes(source: &str, affinity: Value, more: &[Value]) -> LocalVolumes {
    let a = node("a").label(OWN_KEY, "id-a").label(ZONE, "1").label(LOCATION, "fsn1").label("shelf", "s1");
    let b = node("b").label(OWN_KEY, "id-b").label("shelf", "s1").label("raid", "yes").label("tier", "fast");
    let (a, b) = (a.label("disks.example.com/zone-id", "a"), b.label("example.com/box", "b"));
    let data = volume("data", affinity).with("spec.claimRef", json!({"namespace": "shop", "name": "data"}));
    let data = data.with(&format!("spec.{source}"), json!({"driver": "disk"}));
    cluster([&[a, b, data], more].concat()).local_volumes(|key, _| key == "tier")
}

/// The nodes to which a driver's volume with this affinity is pinned.
fn pinned_to(affinity: Value, more: &[Value]) -> String {
    let pinned = local_volumes("csi", affinity, more).pinned;
    assert!(pinned.values().all(|volumes| *volumes == ["data"]));
    pinned.keys().map(|node| node.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn any_key_that_names_a_node_pins() {
    let term = |term: Value| json!({"nodeSelectorTerms": [term]});
    let test = |key, value| json!({"key": key, "operator": "In", "values": [value]});
    for (affinity, nodes) in [
        (one_of(HOSTNAME, &["a"]), "a"),
        (one_of(OWN_KEY, &["id-b"]), "b"),
        (one_of("example.com/box", &["b"]), "b"),
        (term(json!({"matchFields": [test("metadata.name", "b")]})), "b"),
        (term(json!({"matchExpressions": [test(ZONE, "1"), test("shelf", "s1"), test(HOSTNAME, "a")]})), "a"),
        (one_of(HOSTNAME, &["gone"]), "gone"),
        (one_of(HOSTNAME, &["a", "gone"]), "a gone"),
    ] {
        assert_eq!(pinned_to(affinity.clone(), &[]), nodes, "{affinity}");
    }
}

#[test]
fn a_network_volume_is_not_local_even_if_one_node_has_its_label() {
    let places =
        [(ZONE, "1"), (LOCATION, "fsn1"), ("disks.example.com/zone-id", "a"), ("shelf", "s1"), ("tier", "fast")];
    for affinity in places.map(|(key, value)| one_of(key, &[value])).into_iter().chain([Value::Null]) {
        for source in ["csi", "nfs"] {
            assert_eq!(local_volumes(source, affinity.clone(), &[]), LocalVolumes::default(), "{source} {affinity}");
        }
    }
}

#[test]
fn a_label_of_unknown_meaning_on_one_node_leaves_a_doubt() {
    let found = local_volumes("csi", one_of("raid", &["yes"]), &[]);
    assert_eq!((found.pinned.len(), &found.perhaps_pinned["b"]), (0, &vec!["data".into()]));
}

#[test]
fn a_volume_on_the_host_is_local_whatever_its_affinity() {
    for source in ["hostPath", "local"] {
        assert_eq!(local_volumes(source, one_of(ZONE, &["1"]), &[]).pinned["a"], ["data"]);
        for affinity in [Value::Null, one_of("shelf", &["s1"]), one_of(HOSTNAME, &["a", "b"])] {
            assert_eq!(local_volumes(source, affinity, &[]).roaming, ["data"]);
        }
    }
}

#[test]
fn a_replicated_volume_keeps_one_of_its_nodes_when_no_pod_does() {
    let replicated = || one_of(HOSTNAME, &["a", "b"]);
    assert_eq!(pinned_to(replicated(), &[]), "b");
    assert_eq!(pinned_to(replicated(), &[mounting(pod("db"), "data").on("a")]), "");
}

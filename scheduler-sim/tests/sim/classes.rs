//! Which pods share a probe.

use std::sync::Arc;

use serde_json::{Value, json};
use tidewater_sim::Snapshot;

use crate::build::*;

fn classes(snapshot: &mut Snapshot, pods: &[&str]) -> Vec<String> {
    let pods: Vec<_> = pods.iter().map(|name| snapshot.get(name)).collect();
    let names = |(_, pods): (_, Vec<Arc<tidewater_sim::Pod>>)| {
        pods.iter().map(|pod| pod.key.name.as_str()).collect::<Vec<_>>().join(" ")
    };
    snapshot.classify(&pods).into_iter().map(names).collect()
}

fn stateful(name: &str) -> [Value; 2] {
    let pod = avoiding(pod(name), term("db", HOSTNAME)).label("pod-name", name);
    [mounting(pod, name), claim(name, "disk")]
}

#[test]
fn stateful_pods_share_a_class_until_a_selector_tells_them_apart() {
    let names = ["db-0", "db-1", "db-2"];
    let mut snapshot = cluster(names.into_iter().flat_map(stateful).chain([class("disk", "disk"), node("a")]));
    assert_eq!(classes(&mut snapshot, &names), ["db-0 db-1 db-2"]);

    let picky = term("db", HOSTNAME).with("labelSelector.matchLabels", json!({"pod-name": "db-1"}));
    snapshot.apply(decode(&avoiding(pod("picky"), picky)));
    assert_eq!(classes(&mut snapshot, &["db-0", "db-1", "db-2", "picky"]), ["db-0 db-2", "db-1", "picky"]);
}

#[test]
fn a_class_probe_is_not_tied_to_the_claim_of_its_first_pod() {
    let mut snapshot =
        cluster(["db-0", "db-1"].into_iter().flat_map(stateful).chain([class("disk", "disk"), node("a"), node("b")]));
    let (probe, _) = snapshot.classify(&[snapshot.get("db-0"), snapshot.get("db-1")]).remove(0);
    snapshot.put("db-0", "a");
    assert_eq!(["a", "b"].map(|node| snapshot.fits(&probe, snapshot.id(node))), [false, true]);
}

#[test]
fn replicas_get_the_same_probe() {
    let replica = |name| avoiding(pod(name), term("web", HOSTNAME));
    let mut snapshot = cluster([node("a"), replica("web-1").on("a"), replica("web-2")]);
    let moved = snapshot.probe(&snapshot.get("web-1").replacement());
    assert!(Arc::ptr_eq(&moved, &snapshot.probe(&snapshot.get("web-2"))));
}

//! Claims, volumes and attach limits.

use std::sync::Arc;

use serde_json::{Value, json};
use tidewater_sim::{Node, Snapshot};

use crate::build::*;

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

fn bound(name: &str, class: &str, affinity: Value) -> [Value; 2] {
    let annotations = json!({"pv.kubernetes.io/bind-completed": "yes"});
    let claim = claim(name, class).with("spec.volumeName", name).with("metadata.annotations", annotations);
    let volume = volume(name, affinity)
        .with("spec.csi", json!({"driver": "disk", "volumeHandle": name}))
        .with("spec.storageClassName", class)
        .with("spec.claimRef", claim["metadata"].clone())
        .with("status.phase", "Bound");
    [claim, volume]
}

fn two_nodes(rest: impl IntoIterator<Item = Value>) -> Snapshot {
    cluster([node("a"), node("b"), class("disk", "disk"), class("local", NO_PROVISIONER)].into_iter().chain(rest))
}

#[test]
fn a_bound_volume_ties_its_pod_until_the_claim_is_reset() {
    let mut snapshot = two_nodes(bound("data", "disk", one_of(HOSTNAME, &["a"])));
    snapshot.apply(decode(&mounting(pod("db"), "data")));
    assert_eq!(
        snapshot.why("db", "b"),
        r#"uses the volume data, which needs kubernetes.io/hostname=a, and the node has "b""#
    );

    let trial = snapshot.checkpoint();
    snapshot.reset_claim(&key("data"));
    let probe = snapshot.probe(&snapshot.get("db"));
    assert!(snapshot.fits(&probe, snapshot.id("b")));
    snapshot.rollback(trial);
    assert!(!snapshot.fits(&probe, snapshot.id("b")));
}

#[test]
fn unusable_claims_block_the_pod() {
    for (claim, problem) in [
        (claim("other", "disk"), "does not exist"),
        (claim("data", "unknown"), "is not bound, and has no storage class that waits for the pod"),
        (claim("data", "disk").with("metadata.deletionTimestamp", "2020-01-01T00:00:00Z"), "is being deleted"),
        (bound("data", "disk", Value::Null)[0].clone(), "is bound to the missing volume data"),
    ] {
        let mut snapshot = two_nodes([claim, mounting(pod("db"), "data")]);
        let probe = snapshot.probe(&snapshot.get("db"));
        assert_eq!(probe.blocked().unwrap().to_string(), format!("uses the claim shop/data, which {problem}"));
    }
}

#[test]
fn a_read_write_once_pod_claim_is_free_only_once_its_user_is_off_the_node() {
    let exclusive = claim("data", "disk").with("spec.accessModes", json!(["ReadWriteOncePod"]));
    let mut snapshot = two_nodes([exclusive, mounting(pod("db"), "data").on("a")]);
    assert_eq!(snapshot.feasible("db"), "");
    snapshot.unplace(&snapshot.get("db"), snapshot.id("a"));
    assert_eq!(snapshot.feasible("db"), "a b");
}

#[test]
fn a_static_volume_serves_one_claim() {
    let disk = volume("disk-a", one_of(HOSTNAME, &["a"])).with("spec.storageClassName", "local");
    let mut snapshot = two_nodes([disk.with("status.phase", "Available")]);
    for name in ["db-1", "db-2"] {
        snapshot.extend([claim(name, "local"), mounting(pod(name), name)].iter().map(decode));
    }
    assert_eq!(snapshot.feasible("db-2"), "a");
    snapshot.put("db-1", "a");
    assert_eq!(
        snapshot.why("db-2", "a"),
        "gets no storage of class local for its volume data: no available volume matches, and the class provisions none"
    );
    snapshot.unplace(&snapshot.get("db-1"), snapshot.id("a"));
    assert_eq!(snapshot.feasible("db-2"), "a");
}

#[test]
fn pods_that_share_an_unbound_claim_follow_the_first() {
    let mut snapshot = two_nodes([claim("data", "disk"), mounting(pod("db-1"), "data"), mounting(pod("db-2"), "data")]);
    snapshot.put("db-1", "b");
    assert_eq!(snapshot.feasible("db-2"), "b");
}

#[test]
fn a_replacement_gets_its_ephemeral_claim_from_the_template_and_the_default_class() {
    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    let only_b = json!([{"matchLabelExpressions": [{"key": HOSTNAME, "values": ["b"]}]}]);
    let mut snapshot = two_nodes(bound("job-scratch", "disk", one_of(HOSTNAME, &["a"])).into_iter().chain([
        class("usual", "disk").with("metadata.annotations", default).with("allowedTopologies", only_b),
        pod("job").on("a").with("spec.volumes", json!([{"name": "scratch", "ephemeral": {}}])),
    ]));
    assert_eq!(snapshot.feasible("job"), "b");
}

#[test]
fn capacity_binds_a_simulated_node_only_where_some_is_published() {
    let small_zone = object("CSIStorageCapacity", "small")
        .with("storageClassName", "disk")
        .with("capacity", "1Gi")
        .with("nodeTopology.matchLabels", json!({ZONE: "small"}));
    let driver = object("CSIDriver", "disk").with("spec.storageCapacity", true);
    let mut snapshot = two_nodes([small_zone, driver, claim("data", "disk"), mounting(pod("db"), "data")]);
    snapshot.simulate(node("new"));
    snapshot.simulate(node("cramped").label(ZONE, "small"));
    assert_eq!(snapshot.feasible("db"), "new");
}

#[test]
fn attachments_count_against_a_real_limit_and_placed_claims_against_a_simulated_one() {
    let limit = object("CSINode", "a").with("spec.drivers", json!([{"name": "disk", "allocatable": {"count": 1}}]));
    let lingering = json!({"attacher": "disk", "nodeName": "a", "source": {"persistentVolumeName": "old"}});
    let mut snapshot = two_nodes(bound("old", "disk", Value::Null).into_iter().chain([
        limit,
        object("VolumeAttachment", "old").with("spec", lingering),
        claim("one", "disk"),
        claim("two", "disk"),
        mounting(pod("db-1"), "one"),
        mounting(pod("db-2"), "two"),
    ]));
    assert_eq!(snapshot.why("db-1", "a"), "needs 1 more of the 1 volumes that disk can attach, 1 in use");
    assert_eq!(snapshot.attachments_on("a").collect::<Vec<_>>(), ["old"]);

    let new = snapshot.simulate(node("new"));
    let limited = Node { volume_limits: snapshot.volume_limits(snapshot.id("a")), ..snapshot.node(new).clone() };
    snapshot.replace_node(new, Arc::new(limited));
    assert_eq!(snapshot.feasible("db-2"), "b new");
    snapshot.put("db-1", "new");
    assert_eq!(snapshot.feasible("db-2"), "b");
}

#[test]
fn zone_labels_bind_only_nodes_that_have_one() {
    let [claim, volume] = bound("data", "disk", Value::Null);
    let volume = volume.label("failure-domain.beta.kubernetes.io/zone", "1__2");
    let nodes = [node("two").label(ZONE, "2"), node("three").label(ZONE, "3"), node("bare")];
    let mut snapshot = cluster(nodes.into_iter().chain([claim, volume, mounting(pod("db"), "data")]));
    assert_eq!(snapshot.feasible("db"), "two bare");
}

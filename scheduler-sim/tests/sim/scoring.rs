//! Which of the feasible nodes the scheduler would choose.

use serde_json::{Value, json};
use tidewater_sim::{NodeId, Scorer, Snapshot};

use crate::build::*;

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn all_nodes(snapshot: &Snapshot) -> Vec<NodeId> {
    snapshot.nodes().map(|(id, _)| id).collect()
}

fn best_among(snapshot: &mut Snapshot, pod: &str, among: &[NodeId]) -> String {
    let pod = snapshot.get(pod);
    let probe = snapshot.probe(&pod);
    let best = snapshot.best_nodes(&pod, &probe, among);
    best.into_iter().map(|id| snapshot.node(id).name.as_str()).collect::<Vec<_>>().join(" ")
}

fn best(snapshot: &mut Snapshot, pod: &str) -> String {
    best_among(snapshot, pod, &all_nodes(snapshot))
}

fn scores(snapshot: &Snapshot, scorer: Scorer, pod: &str) -> Vec<i64> {
    snapshot.scores(scorer, &snapshot.get(pod), &all_nodes(snapshot)).unwrap_or_default()
}

fn sized(name: &str, cpu: &str, memory: &str) -> Value {
    pod(name).with("spec.containers", requesting(json!({"cpu": cpu, "memory": memory})))
}

fn preferring(pod: Value, kind: &str, weight: i32, term: Value) -> Value {
    pod.with(&format!("spec.affinity.{kind}.{PREFERRED}"), json!([{"weight": weight, "podAffinityTerm": term}]))
}

fn owned(pod: Value, api_version: &str, kind: &str) -> Value {
    pod.with(
        "metadata.ownerReferences",
        json!([{"apiVersion": api_version, "kind": kind, "name": "web", "controller": true}]),
    )
}

fn zoned_nodes() -> [Value; 3] {
    [node("a").label(ZONE, "1"), node("b").label(ZONE, "1"), node("c").label(ZONE, "2")]
}

#[test]
fn ties_keep_their_order_and_full_or_removed_nodes_are_left_out() {
    let nodes = ["a", "b", "c", "d"].map(node);
    let mut snapshot = cluster(nodes.into_iter().chain([sized("big", "4", "1Gi").on("b"), sized("web", "1", "1Gi")]));
    let among = ["d", "c", "b", "a"].map(|name| snapshot.id(name));
    snapshot.remove_node(among[1]);
    assert_eq!(best_among(&mut snapshot, "web", &among), "d a");
    assert_eq!(best_among(&mut snapshot, "web", &among[1..3]), "");
}

#[test]
fn a_soft_taint_outweighs_free_room_unless_it_is_tolerated() {
    let tainted = node("a").with("spec.taints", json!([{"key": "going", "effect": "PreferNoSchedule"}]));
    let tolerant = sized("any", "1", "1Gi").with("spec.tolerations", json!([{"operator": "Exists"}]));
    let mut snapshot =
        cluster([tainted, node("b"), sized("big", "3", "1Gi").on("b"), sized("web", "1", "1Gi"), tolerant]);
    assert_eq!(scores(&snapshot, Scorer::TaintToleration, "web"), [0, 300]);
    assert_eq!([best(&mut snapshot, "web"), best(&mut snapshot, "any")], ["b", "a"]);
}

#[test]
fn preferred_node_terms_add_up() {
    let wish =
        |weight, key, value| json!({"weight": weight, "preference": one_of(key, &[value])["nodeSelectorTerms"][0]});
    let web = pod("web")
        .with("spec.affinity.nodeAffinity", json!({PREFERRED: [wish(10, ZONE, "1"), wish(20, HOSTNAME, "b")]}));
    let snapshot = cluster(zoned_nodes().into_iter().chain([web]));
    assert_eq!(scores(&snapshot, Scorer::NodeAffinity, "web"), [66, 200, 0]);
}

#[test]
fn containers_without_requests_take_room_in_the_score() {
    let bare = |name| pod(name).with("spec.containers", json!([{"name": "one"}, {"name": "two"}]));
    let mut snapshot = cluster([node("a"), node("b"), bare("old").on("a"), bare("web")]);
    // Of 4 cores and 8 GiB, each container takes 100m and 200 MiB.
    assert_eq!(scores(&snapshot, Scorer::NodeResourcesFit, "web"), [90, 95]);
    assert!(scores(&snapshot, Scorer::NodeResourcesBalancedAllocation, "web").is_empty());
    snapshot.unplace(&snapshot.get("old"), snapshot.id("a"));
    assert_eq!(best(&mut snapshot, "web"), "a b");
}

#[test]
fn pod_level_requests_take_room_in_the_score_only_once_the_pod_is_placed() {
    let whole = |name| sized(name, "1", "2Gi").with("spec.resources.requests", json!({"cpu": "2", "memory": "4Gi"}));
    let snapshot = cluster([node("a"), node("b"), whole("old").on("a"), whole("web")]);
    assert_eq!(scores(&snapshot, Scorer::NodeResourcesFit, "web"), [25, 75]);
}

#[test]
fn a_container_that_holds_cpu_during_a_resize_needs_no_stand_in() {
    let status = json!([{"name": "main", "resources": {"requests": {"cpu": "2"}}}]);
    let old = pod("old").with("spec.containers", requesting(json!({"memory": "4Gi"}))).on("a");
    let snapshot =
        cluster([node("a"), node("b"), old.with("status.containerStatuses", status), sized("web", "0", "0")]);
    assert_eq!(scores(&snapshot, Scorer::NodeResourcesFit, "web"), [50, 100]);
}

#[test]
fn balance_compares_the_shares_of_cpu_and_memory() {
    let snapshot = cluster([node("a"), node("b"), sized("cache", "0", "4Gi").on("a"), sized("web", "2", "0")]);
    assert_eq!(scores(&snapshot, Scorer::NodeResourcesBalancedAllocation, "web"), [100, 75]);
}

#[test]
fn preferred_pod_terms_count_from_both_sides() {
    let shy = preferring(pod("shy"), "podAntiAffinity", 30, term("web", HOSTNAME));
    let web = preferring(pod("web"), "podAffinity", 10, term("db", ZONE));
    let mut snapshot = cluster(zoned_nodes().into_iter().chain([pod("db").on("a"), shy, web]));
    assert_eq!(best(&mut snapshot, "web"), "a b");
    let before = snapshot.checkpoint();
    snapshot.put("shy", "a");
    assert_eq!(scores(&snapshot, Scorer::InterPodAffinity, "web"), [0, 200, 132]);
    snapshot.rollback(before);
    assert_eq!(best(&mut snapshot, "web"), "a b");
}

#[test]
fn a_required_affinity_draws_the_pods_that_it_names() {
    let follower = pod("log").with("spec.affinity.podAffinity", json!({REQUIRED: [term("web", ZONE)]}));
    let mut snapshot = cluster(zoned_nodes().into_iter().chain([follower.on("c"), pod("web")]));
    assert_eq!(best(&mut snapshot, "web"), "c");
}

#[test]
fn soft_spread_prefers_the_emptier_domain_and_shuns_nodes_without_the_label() {
    let constraint = term("web", ZONE).with("maxSkew", 1).with("whenUnsatisfiable", "ScheduleAnyway");
    let web = pod("web").with("spec.topologySpreadConstraints", json!([constraint]));
    let pods = [pod("web-1").on("a"), pod("web-2").on("a"), pod("web-3").on("c"), web];
    let snapshot = cluster(zoned_nodes().into_iter().chain([node("d")]).chain(pods));
    assert_eq!(scores(&snapshot, Scorer::PodTopologySpread, "web"), [66, 66, 200, 0]);
}

#[test]
fn the_pods_of_a_controller_are_spread_by_default() {
    let by_labels = json!({"matchLabels": {"app": "web"}});
    for (api_version, kind, selector, expected) in [
        ("apps/v1", "ReplicaSet", by_labels.clone(), "c"),
        ("apps/v1", "StatefulSet", by_labels.clone(), "c"),
        ("v1", "ReplicationController", json!({"app": "web"}), "c"),
        ("batch/v1", "Job", by_labels, "a b c"),
    ] {
        let controller = object(kind, "web").with("spec.selector", selector);
        let objects = [controller, pod("web-1").on("a"), owned(pod("web-2"), api_version, kind)];
        let mut snapshot = cluster(zoned_nodes().into_iter().chain(objects));
        assert_eq!(best(&mut snapshot, "web-2"), expected, "{kind}");
    }
}

#[test]
fn pods_that_differ_in_preferences_share_a_class_and_keep_their_own_choice() {
    let near = preferring(pod("near"), "podAffinity", 1, term("db", ZONE));
    let far = preferring(pod("far"), "podAntiAffinity", 1, term("db", ZONE));
    let mut snapshot = cluster(zoned_nodes().into_iter().chain([pod("db").on("c"), near, far]));
    let classes = snapshot.classify(&[snapshot.get("near"), snapshot.get("far")]);
    let [(probe, pods)] = classes.as_slice() else { panic!("{} classes", classes.len()) };
    let nodes = all_nodes(&snapshot);
    assert_eq!(snapshot.best_nodes(&pods[0], probe, &nodes), nodes[2..]);
    assert_eq!(snapshot.best_nodes(&pods[1], probe, &nodes), nodes[..2]);
}

#[test]
fn a_large_cluster_is_searched_only_as_far_as_the_scheduler_would() {
    for (size, searched) in [(99, 99), (150, 100), (1000, 420), (5000, 500)] {
        let mut snapshot = cluster((0..size).map(|number| node(&format!("n{number}"))).chain([pod("web")]));
        let (web, nodes) = (snapshot.get("web"), all_nodes(&snapshot));
        let probe = snapshot.probe(&web);
        assert_eq!(snapshot.best_nodes(&web, &probe, &nodes), nodes[..searched]);
    }
}

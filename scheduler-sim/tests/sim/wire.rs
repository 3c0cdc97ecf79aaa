//! Decoding and saving API objects.

use jiff::Timestamp;
use serde_json::json;
use tidewater_sim::wire::{IntOrString, Kind, Object};

use crate::build::*;
use crate::generate;

#[test]
fn nothing_secret_is_kept() {
    let container = json!({"name": "main", "command": ["secret"], "env": [{"name": "A", "value": "secret"}]});
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "secret", "tidewater.dev/a": "kept"});
    let web = pod("web").with("spec.containers", json!([container])).with("metadata.annotations", annotations);
    let saved = serde_json::to_string(&decode(&web)).unwrap();
    assert!(saved.contains("kept") && !saved.contains("secret"), "{saved}");
}

#[test]
fn nulls_and_unknown_values_are_tolerated() {
    let node = r#"{"metadata": {"name": "a", "labels": {"empty": null}, "annotations": null, "creationTimestamp": null},
                   "spec": {"taints": [{"key": "k", "effect": "FromTheFuture"}]}, "status": null}"#;
    let Object::Node(node) = Kind::Node.decode(&mut serde_json::Deserializer::from_str(node)).unwrap() else {
        panic!("a node decodes as a node");
    };
    assert_eq!(node.metadata.labels.get("empty").unwrap(), "");
    assert!(!node.spec.taints[0].repels());
}

#[test]
fn dates_beyond_our_range_saturate() {
    let created = |text: &str| {
        let object = Kind::Pod.decode(pod("web").with("metadata.creationTimestamp", text));
        object.ok().and_then(|object| object.meta().creation_timestamp)
    };
    assert_eq!(created("9999-12-31T23:59:59Z"), Some(Timestamp::MAX));
    assert_eq!(created("10000-01-01T22:59:59Z"), Some(Timestamp::MAX));
    assert_eq!(created("-0001-12-31T23:00:00Z"), Some(Timestamp::MIN));
    assert_eq!(created("0000-01-01T00:00:00Z").map(Timestamp::as_second), Some(-62_167_219_200));
    assert_eq!(["never", "2026-02-30T00:00:00Z", "9999-13-01T00:00:00Z"].map(created), [None; 3]);
}

#[test]
fn a_budget_may_have_evicted_a_pod_at_no_time() {
    let evicted = json!({"a": null, "b": "9999-12-31T23:59:59Z"});
    let budget = decode(&object("PodDisruptionBudget", "web").with("status.disruptedPods", evicted));
    assert!(matches!(budget, Object::Budget(budget) if budget.status.disrupted_pods.len() == 2));
}

#[test]
fn numbers_beyond_our_range_saturate() {
    for (written, grace, priority) in [
        (json!(i64::MAX), 9_223_372_036, i32::MAX),
        (json!(1e30), 9_223_372_036, i32::MAX),
        (json!(i64::MIN), 1, i32::MIN),
    ] {
        let web = pod("web").with("spec", json!({"terminationGracePeriodSeconds": written, "priority": written}));
        let web = cluster([web]).get("web");
        assert_eq!((web.grace_seconds(), web.priority()), (grace, priority));
    }
    let error = Kind::Pod.decode(pod("web").with("spec.priority", 0.5)).unwrap_err();
    assert_eq!(error.to_string(), "invalid type: floating point `0.5`, expected a whole number");
}

#[test]
fn a_pod_that_requests_everything_fits_nowhere_and_leaves_no_trace() {
    let greedy = |name| pod(name).with("spec.containers", requesting(json!({"memory": "1e4294967299"})));
    let mut snapshot = cluster([node("a"), greedy("one").on("a"), greedy("two").on("a"), greedy("three")]);
    assert_eq!(snapshot.why("three", "a"), "needs 8 EiB of memory, 0 B is free");
    for name in ["one", "two"] {
        snapshot.delete(Kind::Pod, &key(name));
    }
    assert_eq!(snapshot.free(snapshot.id("a")).memory, 8 << 30);
}

#[test]
fn a_negative_request_frees_no_room() {
    let odd = pod("odd").with("spec.containers", requesting(json!({"memory": "-8Ei"})));
    let snapshot = cluster([node("a"), odd.on("a")]);
    assert_eq!(snapshot.free(snapshot.id("a")).memory, 8 << 30);
}

#[test]
fn a_list_is_not_taken_for_the_fields_in_order() {
    let error = Kind::Pod.decode(json!({"spec": ["node-1"]})).unwrap_err();
    assert_eq!(error.to_string(), "invalid type: sequence, expected a map");
}

#[test]
fn a_saved_object_reads_back_the_same() {
    let manifests = (0..3).flat_map(|seed| generate::cluster(seed, 30));
    for object in manifests.filter(|it| it["kind"].as_str().and_then(Kind::from_name).is_some()).map(|it| decode(&it)) {
        assert_eq!(serde_json::from_str::<Object>(&serde_json::to_string(&object).unwrap()).unwrap(), object);
    }
}

#[test]
fn a_budgets_percentage_rounds_up() {
    assert_eq!(["25%", "many"].map(|text| IntOrString::String(text.into()).of(5)), [Some(2), None]);
}

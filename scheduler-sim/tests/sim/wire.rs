//! Decoding and saving API objects.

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

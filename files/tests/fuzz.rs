//! Extreme and damaged snapshots and manifests, from the file to the plan. Each must give a plan or an error.

#![allow(clippy::unwrap_used, reason = "helpers of tests may panic as tests do")]

#[path = "../../scheduler-sim/tests/sim/generate/mod.rs"]
mod generate;
#[path = "../../scheduler-sim/tests/sim/mutate.rs"]
mod mutate;

use std::path::PathBuf;

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tidewater_files::{Capture, Manifests, Target};
use tidewater_sim::wire::Kind;

use crate::mutate::{damage, for_seeds, stretch};

const SNAPSHOT: &str = include_str!("../../bin/tests/cli/fixtures/snapshot-format-1.json");
const MANIFESTS: &str = include_str!("fixtures/every-kind.yaml");
/// The snapshot's nodes that are in its group.
const NODES: [&str; 3] = ["busy", "thin", "idle"];
/// Pieces of YAML's and JSON's syntax.
const SYNTAX: [&str; 24] = [
    "\n",
    "\r",
    "\t",
    "  ",
    "- ",
    ": ",
    "? ",
    "{",
    "}",
    "[",
    "]",
    ",",
    "\"",
    "'",
    "&a ",
    "*a",
    "<<: *a",
    "!!binary ",
    "|\n",
    "\n---\n",
    "\n%YAML 1.2",
    "\u{feff}",
    "é",
    "\0",
];

/// A real snapshot with more pods, at a time and with settings at which the planner buys, removes and replaces.
fn any_snapshot(rng: &mut Rng) -> Value {
    let mut snapshot: Value = serde_json::from_str(SNAPSHOT).unwrap();
    snapshot["situation"]["now"] = rng.choice(["2027-01-02T09:01:16Z", "2027-01-02T12:38:00Z"]).into();
    snapshot["settings"]["consolidation"]["enabled"] = rng.bool().into();
    snapshot["settings"]["scale_down"]["skip_nodes_with_custom_controller_pods"] = false.into();

    let generate = if rng.bool() { generate::cluster } else { generate::soft::cluster };
    let (probes, keeps_one_in) = (rng.choice([0, 8]).unwrap(), rng.u8(1..12));
    for mut object in generate(rng.u64(..), probes) {
        let Some(kind) = object["kind"].as_str().and_then(Kind::from_name) else { continue };
        if generate::is_probe(&object) {
            let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
            object["status"]["conditions"] = json!([refused]);
            // Few generated pods suit the snapshot's group, so some are made plain and too large to share a node.
            if rng.bool() {
                object["spec"] = json!({"containers": [{"resources": {"requests": {"cpu": "3", "memory": "1Gi"}}}]});
            }
        } else if kind == Kind::Node || (kind == Kind::Pod && rng.u8(..keeps_one_in) > 0) {
            continue;
        } else if kind == Kind::Pod {
            object["spec"]["nodeName"] = rng.choice(NODES).into();
            object["metadata"]["ownerReferences"] = json!([{"kind": "Runner", "name": "any", "controller": true}]);
        }
        snapshot["objects"].as_array_mut().unwrap().push(object);
    }
    snapshot
}

fn with_file<T>(text: &str, read: impl FnOnce(PathBuf) -> T) -> T {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    read(file.path().to_owned())
}

fn load(snapshot: &Value) -> anyhow::Result<Capture> {
    with_file(&snapshot.to_string(), |path| Capture::load(&path))
}

fn plan(capture: Capture) {
    serde_json::to_string(&capture.plan(None)).expect("a plan can be written");
}

/// Plans for the manifests on top of the snapshot's cluster, or on nothing. An error must name the file.
fn apply_and_plan(text: &str, rng: &mut Rng) {
    let mut capture = load(&serde_json::from_str(SNAPSHOT).unwrap()).unwrap();
    let (cluster, target) = if rng.bool() { (capture.objects, Target::Cluster) } else { (Vec::new(), Target::Offline) };
    let applied = with_file(text, |path| {
        let applied = Manifests::read(std::slice::from_ref(&path), "default").and_then(|it| it.apply(cluster, target));
        applied.inspect_err(|error| assert!(format!("{error:#}").contains(path.to_str().unwrap()), "{error:#}"))
    });
    if let Ok(applied) = applied {
        (capture.objects, capture.situation.assume_unschedulable) = (applied.objects, true);
        plan(capture);
    }
}

#[test]
fn a_cluster_with_extreme_values_gets_a_plan() {
    for_seeds(100, |rng| {
        let (mut snapshot, rarity) = (any_snapshot(rng), rng.choice([3, 10, 40]).unwrap());
        snapshot["objects"].as_array_mut().unwrap().iter_mut().for_each(|object| stretch(object, rarity, rng));
        plan(load(&snapshot).unwrap());
    });
}

#[test]
fn a_damaged_snapshot_gets_a_plan_or_an_error() {
    for_seeds(100, |rng| {
        let mut snapshot = any_snapshot(rng);
        damage(&mut snapshot[rng.choice(["objects", "situation", "settings"]).unwrap()], rng);
        if let Ok(capture) = load(&snapshot) {
            plan(capture);
        }
    });
}

#[test]
fn manifests_with_extreme_or_damaged_values_get_a_plan_or_an_error() {
    let objects: Vec<Value> = serde_saphyr::from_multiple(MANIFESTS).unwrap();
    let intact = with_file(MANIFESTS, |path| Manifests::read(&[path], "default")?.apply(Vec::new(), Target::Offline));
    assert!(intact.unwrap().objects.len() > objects.len(), "the workloads make pods");
    for_seeds(100, |rng| {
        let mut objects = objects.clone();
        for _ in 0..rng.u8(1..4) {
            let object = rng.choice(&mut objects).unwrap();
            if rng.bool() && object.is_object() { stretch(object, 4, rng) } else { damage(object, rng) }
        }
        apply_and_plan(&objects.iter().map(|object| format!("---\n{object:#}\n")).collect::<String>(), rng);
    });
}

#[test]
fn manifests_with_damaged_syntax_get_a_plan_or_an_error() {
    for_seeds(100, |rng| {
        let mut text: Vec<char> = MANIFESTS.chars().collect();
        for _ in 0..rng.u8(1..4) {
            let [from, to] = [(); 2].map(|()| rng.usize(..text.len() - 80));
            let copied = text[from..from + rng.usize(..80)].to_vec();
            let new = if rng.bool() { copied } else { rng.choice(SYNTAX).unwrap().chars().collect() };
            text.splice(to..to + rng.choice([0, 1, 20]).unwrap(), new);
        }
        apply_and_plan(&String::from_iter(text), rng);
    });
}

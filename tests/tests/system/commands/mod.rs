//! `plan`, `explain` and `snapshot` on a live cluster, and the dashboard in a browser.

mod browser;
mod dashboard;

use std::time::Duration;

use serde_json::{Value, json};
use tidewater_hetzner_fake::TOKEN;
use tidewater_tests::process::Folder;
use tidewater_tests::{JOIN_SECRET, Launch, Pod, Pool, Scene};

use crate::TIDEWATER;
use crate::support::{SAFE_TO_EVICT, scene, thin_and_busy, workers};

#[track_caller]
fn output_of(mut command: std::process::Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// What a command prints when it is given the scene's cluster and pools.
#[track_caller]
fn ask(scene: &Scene, words: &[&str]) -> String {
    output_of(scene.command(&scene.with_pools(scene.bare_launch().args(words))))
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

#[test]
fn a_plan_changes_nothing_and_foretells_what_is_bought() {
    let Some(scene) = scene([workers(), Pool::new("small", "cx23")]) else { return };
    scene.deploy(Pod::big("web"), 2);
    scene.await_unschedulable("web", 2);

    assert_says(&ask(&scene, &["plan"]), &["buy 2 x cx33/fsn1", "17.98 EUR after this plan"]);
    assert_says(&ask(&scene, &["explain", "pod", "web"]), &["fits, and is chosen", "needs 3 cpu"]);
    assert_eq!(scene.bought(), 0);
    assert!(scene.api().find(crate::support::STATUS).is_none());

    scene.autoscale(&[]);
    scene.grows_to(&[("workers", 2)]);
}

#[test]
fn a_manifest_for_a_running_workload_costs_only_its_change() {
    let Some(scene) = scene([workers()]) else { return };
    scene.server("workers", "one");
    scene.server("workers", "two");
    let web = || Pod::big("web").apart("kubernetes.io/hostname");
    scene.deploy(web(), 2);
    scene.await_running();

    let folder = Folder::new("manifests");
    let change = |manifest: &Value| {
        let path = folder.write("web.json", manifest.to_string());
        let answer = ask(&scene, &["plan", "-o", "json", "-f", path.to_str().unwrap()]);
        let answer: Value = serde_json::from_str(&answer).unwrap();
        (answer["monthly_price"]["manifests"]["EUR"].as_f64().unwrap(), answer["pods"].as_array().unwrap().len())
    };
    let mut manifest = web().workload("Deployment");
    for (replicas, expected) in [(2, (0.0, 0)), (5, (26.97, 1)), (1, (-8.99, 0))] {
        manifest["spec"]["replicas"] = replicas.into();
        assert_eq!(change(&manifest), expected, "{replicas} replicas");
    }
    let lists = ["/api/v1/pods", "/apis/apps/v1/replicasets", "/apis/apps/v1/deployments"];
    assert_eq!(change(&lists.map(|path| scene.api().get(path)).into()), (0.0, 0), "a listing of what runs");
}

#[test]
fn a_node_is_explained_with_its_hold_or_its_time_and_money() {
    let Some(scene) = thin_and_busy(Pod::small("cache").annotation(SAFE_TO_EVICT, "false")) else { return };
    let created = jiff::Timestamp::now() - Duration::from_mins(20);
    scene.cloud().change_server(scene.server("workers", "idle").id, |server| server.created = created);

    let held = ask(&scene, &["explain", "node", "thin"]);
    assert_says(&held, &["default/cache-", "not safe to evict", "To release it", "8.99 EUR a month"]);
    assert_says(&ask(&scene, &["explain", "node", "idle"]), &["goes at", "paid time ends", "Saves", "Paid until"]);
    assert_says(&ask(&scene, &["explain", "pod", "default/cache"]), &["is on node thin"]);
    assert_says(
        &ask(&scene, &["plan"]),
        &["Unneeded nodes", "26.97 EUR now, 17.98 EUR once the unneeded nodes have gone"],
    );
}

#[test]
fn a_snapshot_holds_no_secret_and_replays_anywhere() {
    let Some(scene) = scene([Pool::new("dear", "cpx32"), workers()]) else { return };
    scene.server("dear", "old");
    let container = json!({
        "name": "main",
        "image": "secret-registry/web",
        "args": ["--password=secret-argument"],
        "env": [{"name": "PASSWORD", "value": "secret-value"}],
        "resources": {"requests": {"cpu": "3"}},
    });
    scene.deploy(Pod::big("web").spec("containers", json!([container])).annotation("note", "secret-annotation"), 2);
    scene.await_unschedulable("web", 1);

    let text = ask(&scene, &["snapshot", "--max-nodes-total=7"]);
    for secret in ["secret-", "PASSWORD", TOKEN, JOIN_SECRET] {
        assert!(!text.contains(secret), "the snapshot holds {secret}");
    }
    let live: Value = serde_json::from_str(&ask(&scene, &["plan", "-o", "json"])).unwrap();
    drop(scene);

    let folder = Folder::new("snapshot");
    let path = folder.write("saved.json", &text);
    let replay = || {
        output_of(Launch::new(TIDEWATER).args(["plan", "-o", "json", "--snapshot", path.to_str().unwrap()]).command())
    };
    let replayed: Value = serde_json::from_str(&replay()).unwrap();
    assert_eq!(replayed["purchases"][0]["count"], 1);
    for part in ["purchases", "pods", "nodes", "groups", "totals"] {
        assert_eq!(replayed[part], live[part], "{part}");
    }
    assert_eq!(replay(), replay());
}

#[test]
fn a_consolidation_is_shown_with_its_saving() {
    let Some(scene) = scene([Pool::new("dear", "cpx32"), workers()]) else { return };
    let created = jiff::Timestamp::now() - Duration::from_mins(117);
    scene.cloud().change_server(scene.server("dear", "old").id, |server| server.created = created);
    scene.deploy(Pod::big("web"), 1);
    scene.await_running();

    let replacement = "replace old by cx33/fsn1 in workers (saves 27.00 EUR a month, gives up";
    let words = ["--consolidate", "--scale-down-unneeded-time=0s"];
    let plan = ask(&scene, &[&["plan"][..], &words].concat());
    assert_says(&plan, &[replacement, "to replace dearer nodes", "8.99 EUR once the unneeded nodes have gone"]);
    assert_says(&ask(&scene, &[&["explain", "node", "old"][..], &words].concat()), &[replacement]);
}

//! `plan`, `explain` and `snapshot` with no cluster and no token.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use crate::{error_of, output_of, tidewater};

const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/fixtures/shop.yaml");
/// Never write this file again: later releases must open it as it is.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/fixtures/snapshot-format-1.json");

fn with_pools(words: &[&str]) -> Command {
    let mut command = tidewater(words);
    command.args(["--cloud-provider=hetzner", "--nodes=0:10:cx33:fsn1:workers"]);
    command
}

fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&output_of(command.args(["-o", "json"]))).expect("the output is JSON")
}

/// Checks for phrases, whatever the widths of a table's columns.
#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(words.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

#[test]
fn manifests_are_priced_offline() {
    assert_says(
        &output_of(&mut with_pools(&["plan", "-f", SHOP])),
        &[
            "catalogue",
            "no cluster was read",
            "buy 2 x cx33/fsn1 workers +17.98 EUR for 6 pending pods",
            "shop/db-0 2 CPU, 7.7 GiB no group can serve it",
            "1 pod would stay pending",
        ],
    );
    let answer = json_of(with_pools(&["plan", "-f", "-"]).stdin(File::open(SHOP).unwrap()));
    assert_eq!((&answer["source"], &answer["purchases"][0]["count"]), (&json!("offline"), &json!(2)));
    assert_eq!(answer["monthly_price"]["planned"], json!({"EUR": 17.98}));
}

#[test]
fn offline_asks_nobody_even_with_a_token() {
    let mut command = with_pools(&["plan", "--offline", "-f", SHOP, "--kubeconfig=/nonexistent"]);
    assert_eq!(json_of(command.env("HCLOUD_TOKEN", "token"))["source"], "offline");
}

#[test]
fn a_pod_gets_each_groups_verdict_with_numbers() {
    let text = output_of(&mut with_pools(&["explain", "pod", "db", "-f", SHOP, "--nodes=0:2:cx43:fsn1:large"]));
    assert_says(
        &text,
        &["Pod shop/db-0", "needs 7.7 GiB", "after DaemonSets", "large cx43/fsn1 16.49 EUR fits, and is chosen"],
    );
    let error = error_of(&mut with_pools(&["explain", "pod", "wev-0", "-f", SHOP]));
    assert_says(&error, &["there is no pod wev-0; did you mean web-0?"]);
    assert_says(
        &error_of(&mut with_pools(&["explain", "pod", "db", "-n", "other", "-f", SHOP])),
        &["in namespace other"],
    );
}

#[test]
fn fallbacks_headroom_and_spreading_are_shown_with_their_price() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("cluster.json");
    let pool =
        json!({"cloudInit": "", "fallbackServerTypes": ["cx43"], "headroom": {"nodes": 1}, "spreadServers": true});
    fs::write(&config, json!({"imagesForArch": {"amd64": "debian-12"}, "nodeConfigs": {"workers": pool}}).to_string())
        .unwrap();
    let text = output_of(with_pools(&["plan", "-f", SHOP]).env("HCLOUD_CLUSTER_CONFIG_FILE", &config));
    assert_says(
        &text,
        &["16.49 EUR; fallback", "keeps spare 1 node", "buy 1 x cx43/fsn1", "+8.99 EUR to keep spare room"],
    );
    assert_says(&text, &["spread over placement groups of ten, at no charge"]);
}

#[test]
fn a_snapshot_replays_exactly_and_takes_other_settings() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved.json").display().to_string();
    output_of(&mut with_pools(&["snapshot", "-f", SHOP, "-o", &path, "--max-nodes-total=1"]));
    assert!(!fs::read_to_string(&path).unwrap().contains("hunter2"));

    let direct = json_of(&mut with_pools(&["plan", "-f", SHOP, "--max-nodes-total=1"]));
    let replayed = json_of(&mut tidewater(&["plan", "--snapshot", &path]));
    for part in ["purchases", "pods", "groups", "totals"] {
        assert_eq!(replayed[part], direct[part], "{part}");
    }
    assert_eq!(replayed["purchases"][0]["count"], 1);
    assert_eq!(
        json_of(&mut tidewater(&["plan", "--snapshot", &path, "--max-nodes-total=9"]))["purchases"][0]["count"],
        2
    );
    assert_eq!(output_of(&mut tidewater(&["snapshot", "--snapshot", &path])), fs::read_to_string(&path).unwrap());
}

#[test]
fn a_snapshot_of_format_1_still_opens() {
    let ask = |words: &[&str]| output_of(tidewater(words).args(["--snapshot", FORMAT_1]));
    assert_says(&ask(&["plan"]), &["not safe to evict", "Unneeded nodes", "once the unneeded nodes have gone"]);
    assert_says(&ask(&["explain", "node", "idle"]), &["before its paid time ends", "Saves 8.99 EUR a month"]);
    assert_says(&ask(&["plan", "-f", SHOP]), &["The manifests change the price by +"]);
}

#[test]
fn what_cannot_be_read_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let broken = file("broken.yaml", &fs::read_to_string(SHOP).unwrap().replace("7.7Gi", "7.7GB"));
    let later = file("later.json", r#"{"tidewater_snapshot": 2, "release": "9.0.0", "objects": 1}"#);
    for (words, phrase) in [
        (vec!["plan", "-f", &broken], "broken.yaml:48: spec.template.spec.containers.0.resources.requests.memory"),
        (vec!["plan", "-f", "absent.yaml"], "cannot read absent.yaml"),
        (vec!["plan", "-f", "-"], "there is no Kubernetes object in standard input"),
        (vec!["plan", "-f", "-", "--snapshot", "-"], "only once"),
        (vec!["plan", "-f", SHOP], "there are no groups to plan with"),
        (vec!["plan", "--snapshot", SHOP], "`tidewater snapshot` did not write it"),
        (vec!["plan", "--snapshot", &later], "release 9.0.0 wrote it in format 2"),
        (vec!["explain", "node", "nowhere", "--snapshot", FORMAT_1], "there is no node nowhere"),
    ] {
        assert_says(&error_of(&mut tidewater(&words)), &[phrase]);
    }
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pod.json");
    fs::write(
        &path,
        json!({"kind": "Pod", "metadata": {"name": "a\u{1b}[2J"}, "spec": {"containers": [{}]}}).to_string(),
    )
    .unwrap();
    assert_says(&output_of(with_pools(&["plan"]).arg("-f").arg(&path)), &["default/a?[2J"]);
}

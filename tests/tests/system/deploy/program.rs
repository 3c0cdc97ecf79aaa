//! The program around the autoscaler: `check`, listeners, the log and signals.

use std::net::TcpListener;

use serde_json::Value;
use tidewater_tests::{Pod, Pool, rbac};

use crate::support::{scene, scene_granting, workers};

#[test]
fn check_passes_a_sound_installation_and_changes_nothing() {
    let Some(scene) = scene([workers()]) else { return };
    scene.deploy(Pod::big("web"), 1);
    let output = scene.command(&scene.default_launch().args(["check"])).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && report.contains("provider hetzner (workers): ok"), "{report}");
    assert!(scene.cloud().requests().iter().all(|request| request.method == "GET"));
}

#[test]
fn check_lists_every_problem_at_once() {
    let pools = [workers(), Pool::new("odd", "cx99")];
    let Some(scene) = scene_granting(&rbac::usual_without(&[rbac::EVICT]), pools) else { return };
    let launch = scene.default_launch().env("HCLOUD_FIREWALL", "wall").args(["check", "--max-drain-parallelism=0"]);
    let output = scene.command(&launch).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    for problem in ["--max-drain-parallelism", "pods/eviction", "wall", "cx99"] {
        assert!(report.lines().any(|line| line.contains("problem:") && line.contains(problem)), "{problem}: {report}");
    }
}

#[test]
fn it_scales_without_its_default_dashboard_port_and_logs_only_json() {
    let Some(scene) = scene([workers()]) else { return };
    // If this fails, the port is taken already.
    let _taken = TcpListener::bind("127.0.0.1:8087");
    scene.deploy(Pod::big("web"), 1);
    let autoscaler = scene.autoscale(&["--logging-format=json"]);
    scene.await_running();
    assert_eq!(autoscaler.page("/health-check").as_deref(), Some("OK"));
    assert!(autoscaler.terminate().success());

    let log = autoscaler.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let inert = |line: &&Value| line["message"].as_str().is_some_and(|message| message.contains("--scan-interval"));
    assert_eq!(lines.iter().filter(inert).count(), 1, "{log}");
}

#[test]
fn an_address_that_was_asked_for_must_be_free() {
    let Some(scene) = scene([workers()]) else { return };
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let autoscaler = scene.autoscale(&[&format!("--dashboard-address={}", taken.local_addr().unwrap())]);
    autoscaler.refuses_to_start(&["--dashboard-address", "cannot listen"]);
    assert!(!autoscaler.log().contains('\u{1b}'), "a log that is no terminal has no colour");
}

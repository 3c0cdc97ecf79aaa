//! The shipped alerts, as Prometheus evaluates them on the metrics that the program serves.

use std::time::Duration;

use serde_json::{Value, json};
use tidewater_core::plan::NoticeKind;
use tidewater_hetzner_fake::{Refusal, Server};
use tidewater_tests::process::Folder;
use tidewater_tests::tool::{Programs, Source, Tool};

use crate::support::{await_plan, scene, workers};

/// Before Debian 13 it is part of `prometheus`. conda-forge's package of that name lacks it.
const PROMTOOL: Tool = Tool {
    name: "promtool",
    programs: &["promtool"],
    variable: "PROMTOOL_BIN",
    source: Source::Apt(&["promtool", "prometheus"]),
};

/// Checks that exactly these alerts fire once a page of metrics has stayed as it is for twenty minutes.
#[track_caller]
fn assert_fires(programs: &Programs, page: &str, alerts: &[&str]) {
    let samples = page.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    let series: Value =
        samples.map(|(name, value)| json!({"series": name, "values": format!("{value}+0x20")})).collect();
    let firing: Value =
        alerts.iter().map(|name| json!({"labels": format!("{{alertname={name:?}}}"), "value": 1})).collect();
    let query = r#"group by (alertname) (ALERTS{alertstate="firing"})"#;
    let checks = json!([{"expr": query, "eval_time": "20m", "exp_samples": firing}]);
    let test = json!({
        "rule_files": [concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart/alerts.yaml")],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}],
    });
    let folder = Folder::new("alerts");
    let file = folder.write("test.yaml", test.to_string());
    let output = programs.command("promtool").args(["test", "rules"]).arg(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn each_standing_trouble_has_an_alert() {
    let Some(programs) = PROMTOOL.require() else { return };
    assert_fires(&programs, "tidewater_leader 1", &[]);
    for (kind, alert) in [
        (NoticeKind::PodStaysPending, "TidewaterPodStaysPending"),
        (NoticeKind::UnreadableObject, "TidewaterCannotReadAnObject"),
        (NoticeKind::DisruptionRegretted, "TidewaterRegretsADisruption"),
        (NoticeKind::RotationStopped, "TidewaterRotationStopped"),
    ] {
        assert_fires(&programs, &format!("tidewater_leader 1\ntidewater_notices{{kind={}}} 1", json!(kind)), &[alert]);
    }
}

#[test]
fn a_stray_server_is_named_priced_and_kept_and_fires_an_alert() {
    let Some(programs) = PROMTOOL.require() else { return };
    let Some(scene) = scene([workers()]) else { return };
    let identity = scene.api().get("/api/v1/namespaces/kube-system")["metadata"]["uid"].clone();
    for (name, cluster) in [("left-behind", identity.as_str().unwrap()), ("not-ours", "another-cluster")] {
        let server = Server::new(name, "cx33", "fsn1").in_pool("old").labelled("tidewater.dev/cluster", cluster);
        scene.cloud().add_server(server.aged(Duration::from_hours(24)));
    }
    let autoscaler = scene.autoscale(&[]);
    scene.until("the log names it", || autoscaler.log().contains("left-behind"));
    scene.until("it is priced", || autoscaler.metric("tidewater_fleet_price_monthly") == Some(8.99));

    let page = autoscaler.page("/metrics").unwrap();
    let said_by = |command| {
        let output = scene.command(&scene.with_pools(scene.bare_launch().args([command]))).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    for text in [&page, &autoscaler.log(), &said_by("check"), &said_by("plan")] {
        assert!(text.contains("left-behind") && !text.contains("not-ours"), "{text}");
    }
    assert_fires(&programs, &page, &["TidewaterHasAStrayInstance"]);
    scene.stays("both servers stay", || scene.has_servers(&["left-behind", "not-ours"]));
}

#[test]
fn a_token_that_dies_while_nothing_is_pending_fires_an_alert() {
    let Some(programs) = PROMTOOL.require() else { return };
    let Some(scene) = scene([workers()]) else { return };
    let autoscaler = scene.autoscale(&[]);
    await_plan(&scene, &autoscaler);
    scene.until("the pool is listed", || autoscaler.metric("tidewater_offering_held").is_none());
    assert_fires(&programs, &autoscaler.page("/metrics").unwrap(), &[]);

    scene.cloud().faults(|faults| faults.outage = Some(Refusal::new(401, "unauthorized", "the token is not valid")));
    scene.until_within(Duration::from_mins(2), "the next listing fails", || autoscaler.log().contains("HCLOUD_TOKEN"));
    assert_fires(&programs, &autoscaler.page("/metrics").unwrap(), &["TidewaterCannotReachItsCloud"]);
}

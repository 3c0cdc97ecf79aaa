//! `tidewater simulate`.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{error_of, output_of, tidewater};

const HEADER: &str = "creation_time,deletion_time,cpu_milli,memory_mib,num_gpu\n";
const MACHINES: &str = "cpu_milli,memory_mib,gpu,count,hourly_price\n4000,8192,0,5,0.6\n8000,32768,1,1,6\n";

/// Simulates these rows on those machines, in a folder that lasts as long as the first of the pair.
fn simulate(rows: &str, more: &[&str]) -> (TempDir, Command) {
    let folder = tempfile::tempdir().expect("there is room for a folder");
    for (name, text) in [
        ("pods.csv", &*[HEADER, rows].concat()),
        ("machines.csv", MACHINES),
        ("patient.toml", "scale_down.unneeded_time = '1h'"),
        ("usual.yaml", "dry_run: false"),
    ] {
        std::fs::write(folder.path().join(name), text).expect("the folder can be written");
    }
    let mut command = tidewater(&["simulate", "pods.csv", "--machines=machines.csv"]);
    command.args(more).current_dir(folder.path());
    (folder, command)
}

fn results(command: &mut Command) -> Vec<Value> {
    let report: Value = serde_json::from_str(&output_of(command.arg("--json"))).expect("it is JSON");
    report["results"].as_array().expect("it has results").clone()
}

fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    assert!((value.as_f64().expect("it is a number") - expected).abs() <= tolerance, "{value} is not about {expected}");
}

#[test]
fn the_bill_and_the_waits_follow_from_the_trace_and_the_settings() {
    let rows = "1800000000,1800001800,3000,1024,\n1800000600,1800000660,500,512,\n1800000000,,99000,1,\n";
    let (_folder, mut command) = simulate(rows, &["--compare", "usual.yaml", "patient.toml"]);
    let [usual, patient] = &results(&mut command)[..] else { panic!("there are two columns") };
    // At 0.01 a minute: one minute to boot, thirty of work, and ten or sixty unneeded.
    assert_near(&usual["billed"]["XXX"], 0.41, 0.005);
    assert_near(&patient["billed"]["XXX"], 0.91, 0.005);
    assert_near(&usual["longest_wait_seconds"], 60.0, 1.0);
    assert_eq!([&usual["pods_that_waited"], &usual["unplaced_pods"], &usual["evictions"]], [1, 1, 0]);
    assert_eq!([&usual["bought_by_day"], &usual["removed_by_day"]], [&json!([1]); 2]);
}

#[test]
fn a_pod_waits_for_as_long_as_its_only_machine_is_sold_out() {
    let stock_outs = ["--sold-out=8000m-32768mi-1gpu=0s..30m", "--sold-out=8000m-32768mi-1gpu=10m..1h"];
    let (_folder, mut command) = simulate("60,120,100,100,1\n", &stock_outs);
    assert_near(&results(&mut command)[0]["longest_wait_seconds"], 3750.0, 160.0);
}

#[test]
fn people_get_a_table_and_a_chart() {
    let (_folder, mut command) = simulate("0,3600,3000,1024,0\n", &[]);
    let report = output_of(&mut command);
    assert!(["1 pod over", "Billed", "0.71", "Evictions", "█"].iter().all(|part| report.contains(part)), "{report}");
}

#[test]
fn bad_input_is_named() {
    for (rows, more, message) in [
        ("9,5,1,1,0\n", &[][..], "pods.csv: line 2: deletion_time is before creation_time"),
        ("0,5,-1,1,0\n", &[], "cpu_milli is \"-1\""),
        ("0,4000000000,1,1,0\n", &[], "400 is the most"),
        ("0,5,1,1,0\n", &["--sold-out=cx33=1h..2h"], "no group has the offering \"cx33\""),
        ("0,5,1,1,0\n", &["--compare=usual.yaml", "--consolidate"], "--consolidate does not go with --compare"),
        ("0,5,1,1,0\n", &["--compare=missing.toml"], "missing.toml"),
    ] {
        let (_folder, mut command) = simulate(rows, more);
        let error = error_of(&mut command);
        assert!(error.contains(message), "{error}");
    }
}

#[test]
#[cfg(feature = "hetzner")]
fn the_example_week_ends_with_a_steady_day_on_which_nothing_is_bought_or_removed() {
    let settings = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/examples/week/all.toml");
    let week = &results(&mut tidewater(&["simulate", "--example-week", "--config", settings]))[0];
    assert_ne!(week["bought_by_day"][5], 0);
    assert_eq!([&week["bought_by_day"][6], &week["removed_by_day"][6], &week["unplaced_pods"]], [0, 0, 0]);
}

#[test]
fn a_schedule_is_replayed_from_the_start_that_is_given() {
    let schedule = "[[groups]]\nname = '4000m-8192mi-0gpu'\n\
        schedule = [{ window = 'Mon-Fri 09:00-10:00 Europe/Berlin', min = 1 }]\n[[groups]]\nname = 'typo'\npace = 2";
    let from = |start: &[&str]| {
        // The pod comes eight hours and five minutes after the start.
        let (folder, mut command) = simulate("29100,29160,100,100,\n", &["--config=office.toml"]);
        std::fs::write(folder.path().join("office.toml"), schedule).unwrap();
        let report: Value = serde_json::from_str(&output_of(command.args(start).arg("--json"))).unwrap();
        assert_eq!(report["notes"], json!(["no group is named \"typo\", so its entry in groups is unused"]));
        (report["start"].as_str().unwrap().to_owned(), report["results"][0]["pods_that_waited"].as_u64().unwrap())
    };
    assert_eq!(from(&[]), ("2027-01-04T00:00:00Z".into(), 0));
    assert_eq!(from(&["--start=2027-01-09"]), ("2027-01-09T00:00:00Z".into(), 1), "a Saturday");
    assert_eq!(from(&["--start=2027-07-05T01:00+02:00"]), ("2027-07-04T23:00:00Z".into(), 0), "in summer time");
    for bad in ["--start=Monday", "--start=2027-01-04T08:00", "--start=9999-01-01"] {
        assert!(error_of(&mut simulate("0,1,1,1,\n", &[bad]).1).contains("--start"), "{bad}");
    }
}

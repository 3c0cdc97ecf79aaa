//! The settings file, the variables that override it, and `tidewater config`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{error_of, output_of, tidewater};

const POOL: &str = r#"
[providers.Main-1]
type = "hetzner"
token = "hunter2"
cloud_init = "join hunter2"

[[providers.Main-1.pools]]
name = "Big.Workers"
max = 3
server_type = "cx33"
location = "fsn1"
labels = { "example.com/Tier" = "Gold" }
"#;

/// `tidewater config` on a file, which lasts as long as the folder.
fn config(name: &str, text: &str) -> (Command, TempDir) {
    let folder = TempDir::new().expect("a folder");
    fs::write(folder.path().join(name), text).expect("a file");
    let mut command = tidewater(&["config", "--config", name, "-o", "json"]);
    command.current_dir(&folder);
    (command, folder)
}

fn settings(command: &mut Command) -> Value {
    serde_json::from_str(&output_of(command)).expect("JSON")
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let (mut command, _folder) = config("a.yaml", "cluster_id: file\nlimits: {max_nodes: 1, cores: {min: 1, max: 9}}");
    command.envs([("TIDEWATER_LIMITS__MAX_NODES", "2"), ("TIDEWATER_LIMITS__CORES__MIN", "2")]);
    command.envs([("TIDEWATER_CLUSTER_ID", "007"), ("TIDEWATER_DRY_RUN", "True")]);
    command.env("TIDEWATER_SCALE_UP__EXPANDERS", r#"["priority"]"#).arg("--max-nodes-total=3");
    let settings = settings(&mut command);
    assert_eq!(settings["limits"]["max_nodes"], 3);
    assert_eq!(settings["limits"]["cores"], json!({ "min": 2, "max": 9 }));
    assert_eq!([&settings["cluster_id"], &settings["dry_run"]], [&json!("007"), &json!(true)]);
    assert_eq!(settings["scale_up"]["expanders"], json!(["priority"]));
}

#[test]
fn the_variables_of_a_service_named_tidewater_are_no_settings() {
    let names = ["PORT", "SERVICE_HOST", "SERVICE_PORT_METRICS", "PORT_8085_TCP_ADDR", "LOG_PORT", "LOG_SERVICE_HOST"];
    let output = tidewater(&["config"]).envs(names.map(|name| (format!("TIDEWATER_{name}"), "x"))).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert_eq!(String::from_utf8_lossy(&output.stdout), output_of(&mut tidewater(&["config"])));
}

#[test]
fn a_mistyped_variable_is_an_error() {
    for name in ["TIDEWATER_DRYRUN", "TIDEWATER_SCALE_DOWN_ENABLED", "TIDEWATER_SCALE_DOWN__ENABLE"] {
        assert!(error_of(tidewater(&["config"]).env(name, "false")).contains(&format!("{name}: unknown key")));
    }
}

#[test]
fn names_keep_their_case_and_dots() {
    let (mut command, _folder) = config("a.toml", POOL);
    let provider = &settings(command.env("TIDEWATER_PROVIDERS__MAIN_1__PUBLIC_IPV6", "false"))["providers"]["Main-1"];
    assert_eq!(provider["pools"][0]["name"], "Big.Workers");
    assert_eq!(provider["pools"][0]["labels"], json!({ "example.com/Tier": "Gold" }));
    assert_eq!(provider["public_ipv6"], false);
}

#[test]
fn every_problem_is_listed_with_its_source() {
    let text = "adress = ':1'\n[scale_down]\nenabeld = false\nutilization_threshold = 5\n[limits]\nmax_nodes = 2.5\n";
    let (mut command, _folder) = config("a.toml", &format!("{text}{}", POOL.replace("location", "locaton")));
    let error = error_of(command.env("TIDEWATER_DRAIN__CORDON", "perhaps").arg("--namespace=A"));
    for expected in [
        r#"a.toml: adress: unknown key (did you mean "address"?)"#,
        r#"a.toml: scale_down.enabeld: unknown key (did you mean "enabled"?)"#,
        "a.toml: scale_down.utilization_threshold: must be between 0 and 1",
        "a.toml: limits.max_nodes: expected a whole number",
        r#"a.toml: providers.Main-1.pools[0].locaton: unknown key (did you mean "location"?)"#,
        "TIDEWATER_DRAIN__CORDON: expected true or false",
        "--namespace: must be a Kubernetes name",
    ] {
        assert!(error.contains(expected), "{expected}\n{error}");
    }
    assert_eq!(error.lines().count(), 7, "{error}");
}

#[test]
fn neither_output_nor_errors_quote_a_secret() {
    assert!(!output_of(&mut config("a.toml", POOL).0).contains("hunter2"));
    for (name, text, place) in [
        ("a.toml", "\ntoken = \"hunter2\n", "line 2"),
        ("a.yaml", "a: 1\ntoken: hunter2\n  b: [\n", "line 3"),
        ("a.yaml", "providers: {hetzner: hunter2}", "providers.hetzner"),
        ("a.yaml", "hunter2", "expected YAML keys"),
    ] {
        let error = error_of(&mut config(name, text).0);
        assert!(error.contains(name) && error.contains(place) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "dry_run: true\ndrain:\n  max_grace: 1m\nlog: {verbosity: 2}\n";
    let expected = settings(&mut config("a.yaml", clean).0);
    assert_eq!(expected["drain"]["max_grace"], "1m");
    for (name, text) in [
        ("a.yml", format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        ("settings", format!("---\n# nothing\n---\n{clean}limits:\n---\n")),
        ("a.json", r#"{"dry_run": "true", "drain": {"max_grace": "60s"}, "log": {"verbosity": 2.0}}"#.to_owned()),
        ("A.TOML", "\u{feff}dry_run = true\r\ndrain.max_grace = '1m'\r\nlog.verbosity = '2'".to_owned()),
    ] {
        assert_eq!(settings(&mut config(name, &text).0), expected, "{text:?}");
    }
    assert!(error_of(&mut config("a.yaml", &format!("{clean}---\n{clean}")).0).contains("2 YAML documents"));
}

#[test]
fn flags_convert_to_a_file_that_means_the_same() {
    let common = "--max-nodes-per-scaleup=0 --gpu-total=L4.a:0:8 --drain-priority-config=5:1 --dashboard-address=off \
                  --scale-down-unneeded-time=1m --consolidation-window=22:00-06:00 --max-monthly-price=100";
    let variables = [("HCLOUD_TOKEN", "hunter2"), ("HCLOUD_CLOUD_INIT", "aHVudGVyMg=="), ("HCLOUD_NETWORK", "12")];
    for provider in ["hetzner --nodes=0:10:CX33:FSN1:no", "aws --nodes=0:3:a --node-group-auto-discovery=asg:tag=a,b=c"]
    {
        let flags = format!("config {common} --cloud-provider={provider}");
        let from_flags = |format| output_of(tidewater(&[]).args(flags.split(' ')).args(["-o", format]).envs(variables));
        for format in ["toml", "yaml", "json"] {
            let file = from_flags(format);
            assert!(!file.contains("hunter2"), "{file}");
            assert_eq!(output_of(&mut config(&format!("a.{format}"), &file).0), from_flags("json"), "{file}");
        }
    }
}

#[test]
fn a_provider_from_flags_replaces_only_the_section_of_its_name() {
    let text = format!("{POOL}{}", POOL.replace("Main-1", "hetzner"));
    let first_pools = |flags: &[&str]| {
        let providers = &settings(config("a.toml", &text).0.args(flags))["providers"];
        ["Main-1", "hetzner"].map(|name| providers[name]["pools"][0]["name"].clone())
    };
    assert_eq!(first_pools(&["--cloud-provider=hetzner"]), ["Big.Workers", "Big.Workers"]);
    assert_eq!(first_pools(&["--cloud-provider=hetzner", "--nodes=0:1:cx33:fsn1:other"]), ["Big.Workers", "other"]);
}

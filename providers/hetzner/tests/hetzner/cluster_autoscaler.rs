//! Reading Cluster Autoscaler's flags and variables. Nothing here makes a request.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tidewater_hetzner::{Settings, SettingsError, offline_groups};

use crate::scene::assert_mentions;

const SAMPLE: &str = include_str!("samples/cluster-config.json");
type Outcome = Result<(Settings, Vec<String>), SettingsError>;

fn read(nodes: &[&str], variables: &[(&str, &str)]) -> Outcome {
    let nodes: Vec<String> = nodes.iter().map(ToString::to_string).collect();
    let env = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
    Settings::from_cluster_autoscaler(&nodes, &env)
}

fn read_config(config: &str) -> Outcome {
    let variables = [("HCLOUD_CLUSTER_CONFIG", &*BASE64_STANDARD.encode(config)), ("HCLOUD_NETWORK", "net")];
    read(&["1:10:CX33:FSN1:workers"], &variables)
}

fn read_pool(entry: Value) -> Outcome {
    read_config(&json!({"nodeConfigs": {"workers": entry}}).to_string())
}

fn user_data(settings: &Settings) -> &str {
    settings.pools[0].cloud_init.as_ref().or(settings.cloud_init.as_ref()).unwrap().expose_secret()
}

#[test]
fn every_key_is_translated() {
    let (settings, warnings) = read_config(SAMPLE).unwrap();
    assert_eq!(warnings, [""; 0]);
    assert_eq!(user_data(&settings), "\u{feff}#cloud-config\r\nruncmd: [join] \n\n");
    let expected = json!([{
        "name": "workers", "min": 1, "max": 10, "server_type": "cx33", "location": "fsn1",
        "fallback_server_types": ["cpx32"], "fallback_locations": ["nbg1"], "images": {"amd64": "1234"},
        "subnet": "10.0.8.0/24", "firewalls": ["web"], "placement_group": "racks", "max_pods": 250,
        "labels": {"Role": "CI"}, "taints": [{"key": "ci", "effect": "NoSchedule"}], "server_labels": {"team": "ops"},
        "reserved": {"cpu": "400m"}, "headroom": {"nodes": 0, "slots": 2, "cpu": "1", "memory": "2Gi"},
    }]);
    assert_eq!(json!(settings.pools), expected);
    assert_eq!(json!([settings.images.arm64, settings.subnet]), json!(["os=talos", "10.0.1.0/24"]));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let (folder, (clean, _)) = (tempfile::tempdir().unwrap(), read_config(SAMPLE).unwrap());
    let shouted = ["nodeConfigs", "cloudInit", "subnetIPRange", "effect", "NoSchedule", "amd64", "slots"]
        .iter()
        .fold(SAMPLE.to_owned(), |text, name| text.replace(name, &name.to_uppercase()));
    for text in [format!("\u{feff}{SAMPLE}"), SAMPLE.replace('\n', "\r\n"), shouted] {
        let path = folder.path().join("config.json");
        std::fs::write(&path, &text).unwrap();
        let variables = [("HCLOUD_CLUSTER_CONFIG_FILE", path.to_str().unwrap()), ("HCLOUD_NETWORK", "net")];
        for outcome in [read(&["1:10:cx33:fsn1:workers"], &variables), read_config(&text)] {
            let (settings, warnings) = outcome.unwrap();
            assert_eq!((json!(settings), user_data(&settings), warnings), (json!(clean), user_data(&clean), vec![]));
        }
    }
}

#[test]
fn the_first_source_that_is_set_wins() {
    let config = |data: &str| json!({"nodeConfigs": {"p": {"cloudInit": data}}}).to_string();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config("file")).unwrap();
    let inline = BASE64_STANDARD.encode(config("inline"));
    let mut variables = [
        ("HCLOUD_CLUSTER_CONFIG", inline.as_str()),
        ("HCLOUD_CLUSTER_CONFIG_FILE", file.path().to_str().unwrap()),
        ("HCLOUD_CLOUD_INIT", "bGVn\r\nYWN5\n"),
    ];
    for (index, expected) in ["inline", "file", "legacy"].into_iter().enumerate() {
        assert_eq!(user_data(&read(&["0:1:cx33:fsn1:p"], &variables).unwrap().0), expected);
        variables[index].1 = "";
    }
    assert!(read(&["0:1:cx33:fsn1:p"], &variables).unwrap().0.pools[0].cloud_init.is_none());
}

#[test]
fn null_and_empty_values_equal_absent_ones() {
    let empty = json!({
        "cloudInit": null, "labels": null, "serverLabels": {}, "taints": [], "placementGroup": "", "subnetIPRange": "",
        "imagesForArch": {"amd64": null, "arm64": ""}, "headroom": null, "fallbackLocations": null,
    });
    assert_eq!(json!(read_pool(empty).unwrap().0), json!(read_pool(json!({})).unwrap().0));
}

#[test]
fn an_unknown_key_is_a_warning_with_the_near_match() {
    let (_, warnings) = read_pool(json!({"fallbackLocation": ["nbg1"], "colour": "red"})).unwrap();
    let prefix = "HCLOUD_CLUSTER_CONFIG: nodeConfigs.workers";
    let expected = [
        format!("{prefix}.cloudInit is empty: the servers will join only if their image makes them"),
        format!("{prefix}.colour is not a known key and is ignored"),
        format!("{prefix}.fallbackLocation is not a known key and is ignored (did you mean \"fallbackLocations\"?)"),
    ];
    assert_eq!(warnings, expected);
}

#[test]
fn every_problem_is_reported_at_once_and_quotes_no_user_data() {
    let secret = "join-secret";
    let entry = json!({
        "cloudInit": [secret], "labels": secret, "subnetIPRange": secret, "taints": [{"key": "a", "effect": secret}],
        "serverLabels": {"at": "12:00"}, "placementGroup": "a", "PlacementGroup": "b", "headroom": {"slots": 1},
    });
    let config = BASE64_STANDARD.encode(json!({"nodeConfigs": {"a": entry, "b": secret, "wokrers": {}}}).to_string());
    let nodes = ["5:1:cx33:fsn1:a", "0:1:cx33:fsn1:b", "0:1:cx33:fsn1:workers", "0:-1:cx33:fsn1:c", "0:1:d"];
    let error = read(&nodes, &[("HCLOUD_CLUSTER_CONFIG", &config), ("HCLOUD_PUBLIC_IPV4", "yes")]).unwrap_err();
    let expected = [
        "HCLOUD_PUBLIC_IPV4 must be true or false",
        "--nodes=0:-1:cx33:fsn1:c: the size \"-1\"",
        "--nodes=0:1:d: write MIN:MAX:TYPE:LOCATION:NAME",
        "nodeConfigs.a.cloudInit must be text",
        "nodeConfigs.a.labels must be",
        "nodeConfigs.a.taints[0].effect must be",
        "nodeConfigs.a.placementGroup has several values",
        "nodeConfigs.a.subnetIPRange must be",
        "nodeConfigs.b must be an object",
        "no entry for the pool \"workers\" (did you mean \"wokrers\"?)",
        "minimum of 5 is above its maximum of 1",
    ];
    assert_mentions(&error.to_string(), &expected);
    assert!(error.problems.len() == expected.len() && !error.to_string().contains(secret), "{error}");
}

#[test]
fn a_source_that_cannot_be_read_is_named_and_not_quoted() {
    let cases = [
        ("HCLOUD_CLUSTER_CONFIG", "{\"join-secret\": 1}", "base64"),
        ("HCLOUD_CLUSTER_CONFIG", &BASE64_STANDARD.encode("{\n\"join-secret\" 1}"), "line 2"),
        ("HCLOUD_CLUSTER_CONFIG_FILE", "/no/such/file", "/no/such/file"),
        ("HCLOUD_CLUSTER_CONFIG_FILE", "{\"join-secret\": 1}", "path"),
        ("HCLOUD_CLOUD_INIT", "H4sI/w==", "UTF-8"),
    ];
    for (name, value, cause) in cases {
        let message = read(&["0:1:cx33:fsn1:p"], &[(name, value)]).unwrap_err().to_string();
        assert_mentions(&message, &[name, cause]);
        assert!(!message.contains("join-secret"));
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let keys =
        "cloudInit|labels|taints|key|effect|headroom|slots|cpu|memory|reserved|maxPods|fallbackLocations|\\PC{0,4}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "NoSchedule|-?9{1,30}Ei|\\PC{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 24, 4, move |inner| {
        let objects = prop::collection::btree_map(keys, inner.clone(), 0..4).prop_map(|fields| json!(fields));
        prop_oneof![3 => objects, 1 => prop::collection::vec(inner, 0..3).prop_map(Value::from)]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_entry_is_refused_by_name_or_gives_a_group(entry in any_json()) {
        match read_pool(entry) {
            Ok((settings, _)) => prop_assert_eq!(offline_groups(&settings).unwrap().len(), 1),
            Err(error) => prop_assert!(error.problems.iter().all(|problem| problem.contains("workers")), "{}", error),
        }
    }

    #[test]
    fn user_data_passes_byte_for_byte(data in "(?s).{0,200}") {
        let (settings, _) = read_pool(json!({"cloudInit": data})).unwrap();
        prop_assert_eq!(user_data(&settings), data);
    }
}

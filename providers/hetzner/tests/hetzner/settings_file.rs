//! The provider's section of Tidewater's own settings file.

use std::time::Duration;

use serde_json::json;
use tidewater_hetzner::{Hetzner, Settings, offline_groups};
use tidewater_hetzner_fake::TOKEN;
use tidewater_provider::Provider;

use crate::scene::{Scene, USER_DATA, assert_mentions, launch};

const WORKERS: &str = "[[pools]]\nname = 'workers'\nmax = 5\nserver_type = 'CX33'\nlocation = 'FSN1'\n";

/// The problems of settings that are never used for a request.
fn problems(text: &str) -> Vec<String> {
    let env = |name: &str| (name == "HCLOUD_ENDPOINT").then(|| "http://127.0.0.1:1/v1".to_owned());
    Hetzner::with_environment(toml::from_str(text).unwrap(), &env).err().unwrap().problems
}

#[tokio::test]
async fn secrets_come_from_the_files_that_it_names() {
    let (scene, folder) = (Scene::empty().await.set("HCLOUD_TOKEN", "wrong"), tempfile::tempdir().unwrap());
    let [token, user_data] = ["token", "user-data"].map(|name| folder.path().join(name));
    std::fs::write(&token, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    std::fs::write(&user_data, format!("\u{feff}{USER_DATA}")).unwrap();
    let text = format!("token_file = {token:?}\nimage = 'ubuntu-24.04'\n{WORKERS}cloud_init_file = {user_data:?}");
    let settings: Settings = toml::from_str(&text).unwrap();
    assert!(settings.has_token());

    launch(&scene.provider_with(settings), 1).await.unwrap();
    assert_eq!(scene.fake.servers()[0].user_data, USER_DATA);
}

#[tokio::test]
async fn cluster_autoscalers_setup_converts_in_one_step_without_its_secrets() {
    let keys = json!({"labels": {"a": "b"}, "taints": [{"key": "c", "effect": "NoExecute"}], "headroom": {"nodes": 1}});
    let scene = Scene::with(keys).await.set("HCLOUD_SERVER_CREATION_TIMEOUT", 15);
    let printed = toml::to_string(&scene.settings()).unwrap();
    assert!(!printed.contains(TOKEN) && !printed.contains("join-secret"), "{printed}");

    let settings: Settings = toml::from_str(&printed).unwrap();
    assert_eq!(settings.creation_timeout, Duration::from_secs(900));
    let converted = scene.provider_with(settings);
    assert_eq!(converted.groups().await.unwrap(), scene.provider().groups().await.unwrap());
    launch(&converted, 1).await.unwrap();
    assert_eq!(scene.fake.servers()[0].user_data, USER_DATA);
}

#[test]
fn the_manuals_example_is_valid() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/hetzner.md")).unwrap();
    let example: toml::Value =
        toml::from_str(manual.split("```toml").nth(1).unwrap().split("```").next().unwrap()).unwrap();
    let groups = offline_groups(&example["providers"]["hetzner"].clone().try_into().unwrap()).unwrap();
    assert!(groups.iter().flat_map(|group| &group.offerings).all(|offering| offering.disabled.is_none()));
    assert_eq!(groups[1].options.unneeded_time, Some(Duration::from_secs(120)));
}

#[test]
fn an_unknown_key_is_an_error() {
    for (text, key) in [
        ("firewall = 'a'".to_owned(), "firewall"),
        (format!("{WORKERS}spread = true"), "spread"),
        (format!("{WORKERS}options = {{ unneeded = '1m' }}"), "unneeded"),
        (format!("{WORKERS}taints = [{{ key = 'a', vaule = 'b', effect = 'NoSchedule' }}]"), "vaule"),
    ] {
        assert_mentions(&toml::from_str::<Settings>(&text).unwrap_err().to_string(), &["unknown field", key]);
    }
}

#[test]
fn what_a_launch_needs_is_asked_for_at_once() {
    let found = problems(WORKERS);
    assert_eq!(found.len(), 2);
    assert_mentions(&found.concat(), &["HCLOUD_TOKEN", "cloud_init_file"]);
}

#[test]
fn contradictions_are_refused() {
    let account = "token = 'two words'\ntoken_env = 'T'\nendpoint = 'http://me:hunter2@127.0.0.1:1'\n\
                   subnet = '10.0.0.0/24'\npublic_ipv4 = false\npublic_ipv6 = false\nreserved = { gpu = 1 }\n";
    let found = problems(&format!("{account}{WORKERS}{WORKERS}cloud_init_file = '/no/such/file'")).concat();
    let expected = [
        "only one of token",
        "one word",
        "must be a URL",
        "without a network",
        "no address",
        "reserved.gpu",
        "same name",
        "/no/such/file",
    ];
    assert_mentions(&found, &expected);
    assert!(!found.contains("hunter2") && !found.contains("two words"));
}

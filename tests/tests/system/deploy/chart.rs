//! The Helm chart and the alert rules.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tidewater_core::settings::ExpanderName;
use tidewater_core::{Settings, permissions};
use tidewater_tests::control_plane::User;
use tidewater_tests::port::Port;
use tidewater_tests::process::Process;
use tidewater_tests::tool::{Programs, Source, Tool};
use tidewater_tests::{Pod, QUICK_TIMERS, Scene, fetch};

use crate::support::{LEASE, STATUS, await_event, scene_granting, status_text, workers};

const HELM: Tool =
    Tool { name: "helm", programs: &["helm"], variable: "HELM_BIN", source: Source::Conda(&["kubernetes-helm"]) };
const ALERTS: &str = include_str!("../../../../deploy/chart/alerts.yaml");
const EVERY_OPTION: &str =
    "deleteClaims=true,serviceMonitor.enabled=true,serviceMonitor.labels.team=a,prometheusRule.enabled=true";

/// A helm command on the chart with the example's values. It knows no cluster unless one is added.
fn helm(programs: &Programs, verb: &[&str]) -> Command {
    let mut command = programs.command("helm");
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy")).env_clear().env("KUBECONFIG", "/dev/null");
    command.args(verb).args(["chart", "--values=example-values.yaml", "--set=image.repository=example.com/tidewater"]);
    command
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(status.success(), "{stdout}{}", String::from_utf8_lossy(&stderr));
    stdout
}

fn render(programs: &Programs, values: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&output_of(helm(programs, &["template"]).args(["--set", values]))).unwrap()
}

#[test]
fn the_chart_is_clean_and_keeps_secrets_out_of_its_config_map() {
    let Some(programs) = HELM.require() else { return };
    output_of(helm(&programs, &["lint", "--strict"]).args(["--set", EVERY_OPTION]));
    let objects = render(&programs, EVERY_OPTION);
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(of_kind("PrometheusRule")["spec"], serde_saphyr::from_str::<Value>(ALERTS).unwrap());
    assert_eq!(of_kind("ServiceMonitor")["metadata"]["labels"]["team"], "a");
    assert_eq!(of_kind("Deployment")["metadata"]["labels"]["app.kubernetes.io/version"], env!("CARGO_PKG_VERSION"));

    for secret in ["settings.providers.hetzner.token=x", "settings.providers.hetzner.pools[0].cloud_init=x"] {
        let refusal = helm(&programs, &["template"]).args(["--set", secret]).output().unwrap();
        assert!(String::from_utf8_lossy(&refusal.stderr).contains("would be stored in a ConfigMap"), "{secret}");
    }
}

#[test]
fn only_settings_that_need_a_restart_replace_the_pods() {
    let Some(programs) = HELM.require() else { return };
    let pods = |values: &str| {
        let deployment = render(&programs, values).into_iter().find(|object| object["kind"] == "Deployment");
        deployment.unwrap()["spec"]["template"].take()
    };
    let usual = pods("replicas=2");
    assert_eq!(pods("settings.limits.max_nodes=7,settings.log.verbosity=5,settings.providers.hetzner.image=a"), usual);
    for setting in ["namespace=a", "cluster_id=a", "dry_run=true", "leader_election.enabled=false", "log.format=json"] {
        assert_ne!(pods(&format!("settings.{setting}")), usual, "{setting}");
    }
    assert!(!usual.to_string().contains("secretKeyRef"), "a token in a variable could not change");
}

/// Verb, API group, resource, namespace and name.
type Grant = (String, String, String, Option<String>, Option<String>);

fn grants_of(role: &Value) -> Vec<Grant> {
    let texts = |list: &Value| serde_json::from_value::<Option<Vec<String>>>(list.clone()).unwrap().unwrap_or_default();
    let namespace = role["metadata"]["namespace"].as_str().map(str::to_owned);
    let mut grants = Vec::new();
    for rule in role["rules"].as_array().into_iter().flatten() {
        let (group, name) =
            (texts(&rule["apiGroups"]).concat(), texts(&rule["resourceNames"]).into_iter().reduce(|a, b| a + &b));
        for resource in texts(&rule["resources"]) {
            let grant = |verb| (verb, group.clone(), resource.clone(), namespace.clone(), name.clone());
            grants.extend(texts(&rule["verbs"]).into_iter().map(grant));
        }
    }
    grants
}

#[test]
fn the_roles_grant_exactly_what_the_autoscaler_uses() {
    let Some(programs) = HELM.require() else { return };
    let mut settings = Settings { namespace: "scaling".into(), ..Settings::default() };
    settings.leader_election.lease_name = "lock".into();
    settings.reporting.status_name = "report".into();
    settings.scale_up.expanders = vec![ExpanderName::Priority];
    settings.drain.surge_single_replicas = true;
    let used = permissions::used(&settings).into_iter().map(|need| need.permission);
    let used: BTreeSet<Grant> =
        used.map(|it| (it.verb.into(), it.group.into(), it.resource.into(), it.namespace, it.name)).collect();

    let names =
        "settings.namespace=scaling,settings.leader_election.lease_name=lock,settings.reporting.status_name=report";
    let granted = |values: &str| render(&programs, values).iter().flat_map(grants_of).collect::<BTreeSet<_>>();
    assert_eq!(granted(&format!("{names},deleteClaims=true,allowSurge=true")), used);
    assert_eq!(granted(&format!("{names},steerScaleIn=true")).difference(&granted(names)).count(), 1);
    assert!(granted(names).iter().all(|(verb, ..)| verb != "delete" && verb != "patch"));
}

/// Starts the program as the installed pod would run: with its settings file and its service account.
fn run_as_installed(scene: &Scene, port: &Port) -> Process {
    let (api, folder) = (scene.api(), scene.plane().folder().path());
    let settings = api.get("/api/v1/namespaces/scaling/configmaps/tidewater");
    fs::write(folder.join("tidewater.yaml"), settings["data"]["tidewater.yaml"].as_str().unwrap()).unwrap();
    fs::write(folder.join("cloud-init"), "#cloud-config\n").unwrap();
    let path = "/api/v1/namespaces/scaling/serviceaccounts/tidewater/token";
    let token = api.request(reqwest::Method::POST, path, Some(&json!({"spec": {}}))).unwrap();
    let kubeconfig = scene.plane().kubeconfig_with_token("chart", token["status"]["token"].as_str().unwrap());
    let launch = scene
        .bare_launch()
        .env("TIDEWATER_CONFIG", folder.join("tidewater.yaml").display())
        .env("TIDEWATER_PROVIDERS__HETZNER__CLOUD_INIT_FILE", folder.join("cloud-init").display())
        .args([format!("--kubeconfig={}", kubeconfig.display()), format!("--address={}", port.address())])
        .args(QUICK_TIMERS);
    Process::spawn(&mut launch.command(), folder.join("installed.log"))
}

#[test]
fn the_installed_chart_scales_a_cluster() {
    let Some(programs) = HELM.require() else { return };
    let Some(scene) = scene_granting(&[], [workers()]) else { return };
    let metadata = json!({"name": "scaling", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    scene.api().create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
    let mut install = helm(&programs, &["install", "tidewater", "--namespace=scaling"]);
    install.env("HOME", scene.plane().folder().path()).env("KUBECONFIG", scene.plane().kubeconfig(User::Admin));
    output_of(install.arg("--set=settings.scale_up.expanders={priority}"));
    scene.until("both pods are admitted and placed", || {
        let pods = scene.api().list("/api/v1/namespaces/scaling/pods");
        pods.iter().filter(|pod| pod["spec"]["nodeName"] == "control").count() == 2
    });

    scene.rank(&["workers"]);
    scene.deploy(Pod::big("web"), 1);
    let port = Port::reserve();
    let autoscaler = run_as_installed(&scene, &port);
    scene.await_running();
    await_event(&scene, "TriggeredScaleUp", "web");
    scene.until("the status is written", || status_text(&scene, STATUS).contains("workers"));
    assert!(scene.api().find(LEASE).is_some(), "it holds Cluster Autoscaler's Lease");
    assert_alerts_name_real_metrics(&fetch(&format!("http://{}/metrics", port.address())).unwrap());
    scene.scale("web", 0);
    scene.until("the server goes again", || scene.servers().is_empty());
    assert!(!autoscaler.log().contains("orbidden"), "{}", autoscaler.log());
}

fn assert_alerts_name_real_metrics(page: &str) {
    let words = ALERTS.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for metric in words.filter(|word| word.starts_with("tidewater_") || word.starts_with("cluster_autoscaler_")) {
        assert!(page.contains(&format!("# TYPE {} ", metric.trim_end_matches("_total"))), "there is no {metric}");
    }
}

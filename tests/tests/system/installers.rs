//! The five ways in which people install Cluster Autoscaler on Hetzner, with only the program changed.
//!
//! Each case has its installer's arguments, variables, configuration and permissions, on default timers and with
//! leader election. Only the configuration file's path differs, and the harness adds `--kubeconfig` and `--address`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tidewater_hetzner_fake::Order;
use tidewater_tests::rbac::{self, DRA, Grant, VOLUME_ATTACHMENTS};
use tidewater_tests::{Launch, Pod, Pool, Scene};

use crate::support::{await_event, scene_granting, status_text};

const LOGGING: [&str; 3] = ["--logtostderr=true", "--stderrthreshold=info", "--v=4"];

/// Where an installation keeps its Lease and its status.
#[derive(Clone, Copy)]
struct Names {
    namespace: &'static str,
    lease: &'static str,
    status: &'static str,
}

const DEFAULT: Names =
    Names { namespace: "kube-system", lease: "cluster-autoscaler", status: "cluster-autoscaler-status" };

impl Names {
    fn grants(self, more: &[Grant]) -> Vec<Grant> {
        [&rbac::base(self.namespace, self.lease, self.status), more].concat()
    }
}

fn with_config_file(scene: &Scene, config: &Value) -> Launch {
    let file = scene.plane().folder().write("config.json", config.to_string());
    scene.bare_launch().env("HCLOUD_CLUSTER_CONFIG_FILE", file.display())
}

/// Checks all that every installation relies on, and returns the order for the server that `pod` needed.
fn buys_a_server(scene: &Scene, launch: &Launch, names: Names, pod: Pod) -> Order {
    let Names { namespace, lease, status } = names;
    let autoscaler = scene.launch(launch);
    scene.until("the liveness probe passes", || autoscaler.page("/health-check").is_some());
    scene.deploy(pod, 1);
    scene.await_running();

    let order = scene.cloud().orders().pop().unwrap();
    await_event(scene, "TriggeredScaleUp", "web");
    scene.until("the status names the pool", || {
        status_text(scene, &format!("/api/v1/namespaces/{namespace}/configmaps/{status}"))
            .contains(order.server.pool().unwrap())
    });
    let lease = scene.api().get(&format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{lease}"));
    assert!(lease["spec"]["holderIdentity"].is_string());
    assert!(!autoscaler.log().to_lowercase().contains("forbidden"), "it asked for something that it was not granted");
    order
}

fn public_addresses(order: &Order) -> [bool; 2] {
    ["enable_ipv4", "enable_ipv6"].map(|family| order.body["public_net"][family] != false)
}

fn assert_has_key_and_firewall(order: &Order, firewall: u64) {
    assert_eq!(order.body["ssh_keys"].as_array().map(Vec::len), Some(1));
    assert_eq!(order.body["firewalls"], json!([{"firewall": firewall}]));
}

/// In its form with one Deployment for each network, where the Lease and the status have names of their own.
#[test]
fn kube_hetzner() {
    let names = Names { lease: "cluster-autoscaler-net-7", status: "cluster-autoscaler-net-7-status", ..DEFAULT };
    let gzipped_user_data = "H4sIAAAAAAACA1NOzskvTdFNzs9Ly0znAgAFVrO4DgAAAA==";
    let pool = Pool::new("k3s-autoscaled", "cx33")
        .with("cloudInit", gzipped_user_data)
        .with("labels", json!({}))
        .with("serverLabels", json!({"cluster": "k3s"}))
        .with("taints", json!([]));
    let Some(scene) = scene_granting(&names.grants(&[VOLUME_ATTACHMENTS, DRA]), [pool.clone()]) else { return };
    let cloud = scene.cloud();
    let (snapshot, network) = (cloud.add_snapshot("x86", &[]), cloud.add_network("k3s", &["10.255.0.0/16"]));
    let firewall = cloud.add_firewall("k3s");
    let config =
        json!({"imagesForArch": {"amd64": snapshot.to_string()}, "nodeConfigs": {"k3s-autoscaled": pool.config()}});
    let launch = with_config_file(&scene, &config)
        .args(["--v=4", "--logtostderr=true", "--stderrthreshold=INFO", "--cloud-provider=hetzner"])
        .args([
            format!("--leader-elect-resource-name={}", names.lease),
            format!("--status-config-map-name={}", names.status),
        ])
        .args(["--nodes=0:10:cx33:fsn1:k3s-autoscaled"])
        .env("HCLOUD_CLOUD_INIT", "")
        .env("HCLOUD_IMAGE", snapshot)
        .env("HCLOUD_SSH_KEY", cloud.add_ssh_key("k3s"))
        .env("HCLOUD_NETWORK", network)
        .env("HCLOUD_FIREWALL", firewall)
        .env("HCLOUD_PUBLIC_IPV4", true)
        .env("HCLOUD_PUBLIC_IPV6", true)
        .env("HCLOUD_SERVER_CREATION_TIMEOUT", 15);

    let order = buys_a_server(&scene, &launch, names, Pod::big("web"));
    assert_has_key_and_firewall(&order, firewall);
    let server = scene.servers().remove(0);
    assert_eq!((server.image, server.network), (Some(snapshot), Some(network)));
    assert_eq!((server.user_data.as_str(), server.labels["cluster"].as_str()), (gzipped_user_data, "k3s"));
}

/// With private networking off, when it still names a network that does not exist.
#[test]
fn hetzner_k3s() {
    let pools = [Pool::new("prod-standing", "cx23").min(1), Pool::new("prod-burst", "cx33").at("nbg1")]
        .map(|pool| pool.with("labels", json!({})).with("taints", json!([])));
    let Some(scene) = scene_granting(&DEFAULT.grants(&[VOLUME_ATTACHMENTS]), pools.clone()) else { return };
    let firewall = scene.cloud().add_firewall("prod");
    scene.cloud().add_ssh_key("prod");
    let config = json!({
        "imagesForArch": {"amd64": "ubuntu-24.04", "arm64": "ubuntu-24.04"},
        "nodeConfigs": {"prod-standing": pools[0].config(), "prod-burst": pools[1].config()},
    });
    let launch = with_config_file(&scene, &config)
        .args(["--cloud-provider=hetzner", "--enforce-node-group-min-size"])
        .args(["--nodes=1:10:CX23:FSN1:prod-standing", "--nodes=0:10:CX33:NBG1:prod-burst"])
        .args(["--scan-interval=10s", "--scale-down-delay-after-add=10m", "--scale-down-delay-after-delete=10s"])
        .args(["--scale-down-delay-after-failure=3m", "--max-node-provision-time=15m"])
        .env("HCLOUD_SSH_KEY", "prod")
        .env("HCLOUD_NETWORK", "prod")
        .env("HCLOUD_FIREWALL", "prod")
        .env("HCLOUD_PUBLIC_IPV4", true)
        .env("HCLOUD_PUBLIC_IPV6", true);

    let order = buys_a_server(&scene, &launch, DEFAULT, Pod::big("web"));
    assert_has_key_and_firewall(&order, firewall);
    assert_eq!(order.server.network, None);
    scene.until("the minimum is kept too", || scene.has_sizes(&[("prod-standing", 1), ("prod-burst", 1)]));
}

#[test]
fn hcloud_k8s() {
    let machine_config = "version: v1alpha1\nmachine:\n  type: worker\n  token: abcdef.0123456789abcdef\n";
    let pool = Pool::new("talos-batch", "cax21")
        .with("cloudInit", machine_config)
        .with("labels", json!({"nodepool": "batch"}))
        .with("taints", json!([{"key": "batch", "value": "", "effect": "NoSchedule"}]));
    let Some(scene) = scene_granting(&DEFAULT.grants(&[VOLUME_ATTACHMENTS]), [pool.clone()]) else { return };
    let cloud = scene.cloud();
    let [_older, newest, _other_architecture] =
        ["arm", "arm", "x86"].map(|arch| cloud.add_snapshot(arch, &[("os", "talos"), ("cluster", "talos")]));
    let (network, firewall) =
        (cloud.add_network("talos", &["10.0.64.0/25", "10.0.95.128/25"]), cloud.add_firewall("talos"));
    let config = json!({
        "imagesForArch": {"amd64": "os=talos,cluster=talos", "arm64": "os=talos,cluster=talos"},
        "defaultSubnetIPRange": "10.0.95.128/25",
        "nodeConfigs": {"talos-batch": pool.config()},
    });
    let launch = with_config_file(&scene, &config)
        .args(["--cloud-provider=hetzner", "--namespace=kube-system", "--nodes=0:10:cax21:fsn1:talos-batch"])
        .args(LOGGING)
        .env("POD_NAMESPACE", "kube-system")
        .env("SERVICE_ACCOUNT", "cluster-autoscaler-hetzner-cluster-autoscaler")
        .env("HCLOUD_SSH_KEY", cloud.add_ssh_key("talos"))
        .env("HCLOUD_NETWORK", network)
        .env("HCLOUD_FIREWALL", firewall)
        .env("HCLOUD_PUBLIC_IPV4", false)
        .env("HCLOUD_PUBLIC_IPV6", true)
        .env("HCLOUD_SERVER_CREATION_TIMEOUT", 10);

    let pod = Pod::big("web")
        .select("nodepool", "batch")
        .spec("tolerations", json!([{"key": "batch", "operator": "Exists"}]));
    let order = buys_a_server(&scene, &launch, DEFAULT, pod);
    assert_has_key_and_firewall(&order, firewall);
    assert_eq!(public_addresses(&order), [false, true]);
    let server = scene.servers().remove(0);
    assert_eq!((server.image, server.subnet.as_deref()), (Some(newest), Some("10.0.95.128/25")));
    assert_eq!(server.user_data, machine_config);
}

#[test]
fn kops() {
    let script = "#!/bin/bash\r\nset -o errexit \n\n\techo 'nodeup'\n\n";
    let pool = Pool::new("nodes-fsn1", "cx33")
        .with("cloudInit", script)
        .with("imagesForArch", json!({"amd64": "ubuntu-24.04", "arm64": "ubuntu-24.04"}))
        .with("labels", json!({"kops.k8s.io/instancegroup": "nodes-fsn1", "node-role.kubernetes.io/node": ""}))
        .with("serverLabels", json!({"kops.k8s.io/cluster": "demo.k8s.local", "kops.k8s.io/instance-role": "Node"}))
        .with("taints", json!([{"key": "spare", "effect": "PreferNoSchedule"}]));
    let Some(scene) = scene_granting(&DEFAULT.grants(&[VOLUME_ATTACHMENTS, DRA]), [pool.clone()]) else { return };
    let network = scene.cloud().add_network("demo.k8s.local", &["10.10.0.0/16"]);
    let launch = with_config_file(&scene, &json!({"nodeConfigs": {"nodes-fsn1": pool.config()}}))
        .args(["--balance-similar-node-groups=false", "--emit-per-nodegroup-metrics=false", "--cloud-provider=hetzner"])
        .args(["--expander=random", "--nodes=0:10:cx33:fsn1:nodes-fsn1", "--ignore-daemonsets-utilization=false"])
        .args(["--scale-down-utilization-threshold=0.5", "--skip-nodes-with-custom-controller-pods=true"])
        .args(["--skip-nodes-with-local-storage=true", "--skip-nodes-with-system-pods=true"])
        .args([
            "--scale-down-delay-after-add=10m0s",
            "--scale-down-unneeded-time=10m0s",
            "--scale-down-unready-time=20m0s",
        ])
        .args([
            "--new-pod-scale-up-delay=0s",
            "--max-node-provision-time=15m0s",
            "--cordon-node-before-terminating=true",
        ])
        .args(LOGGING)
        .env("HCLOUD_NETWORK", network)
        .env("HCLOUD_SSH_KEY", "")
        .env("HCLOUD_PUBLIC_IPV4", true)
        .env("HCLOUD_PUBLIC_IPV6", false);

    let order = buys_a_server(&scene, &launch, DEFAULT, Pod::big("web"));
    assert_eq!(public_addresses(&order), [true, false]);
    let server = scene.servers().remove(0);
    assert_eq!((server.user_data.as_str(), server.network), (script, Some(network)));
    assert_eq!(server.labels["kops.k8s.io/cluster"], "demo.k8s.local");
}

/// Released into a namespace of its own, with the oldest form of configuration in `extraEnv`.
#[test]
fn helm_chart() {
    let names = Names { namespace: "autoscaling", ..DEFAULT };
    let Some(scene) = scene_granting(&[], [Pool::new("pool1", "cx33")]) else { return };
    scene.api().create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": names.namespace}}));
    scene.grant(&names.grants(&[
        VOLUME_ATTACHMENTS,
        DRA,
        Grant::new("", &["podtemplates"], &["get", "list", "watch"]),
        Grant::new("autoscaling.x-k8s.io", &["provisioningrequests"], &["get", "list", "watch", "update"]),
    ]));
    let user_data = "#cloud-config\npackages: [curl]\n";
    let launch = scene
        .bare_launch()
        .args(["--cloud-provider=hetzner", "--namespace=autoscaling", "--nodes=0:10:CX33:FSN1:pool1"])
        .args(LOGGING)
        .env("POD_NAMESPACE", names.namespace)
        .env("SERVICE_ACCOUNT", "ca-hetzner-cluster-autoscaler")
        .env("HCLOUD_CLOUD_INIT", BASE64_STANDARD.encode(user_data))
        .env("HCLOUD_IMAGE", "ubuntu-24.04");

    let order = buys_a_server(&scene, &launch, names, Pod::big("web"));
    assert_eq!(order.server.user_data, user_data);
    assert_eq!(public_addresses(&order), [true, true]);
}

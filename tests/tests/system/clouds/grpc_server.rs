//! Runs `grpc_server.py`.

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tidewater_grpc::{ClusterAutoscalerFlags, Grpc, Settings};
use tidewater_tests::port::Port;
use tidewater_tests::process::{Folder, Process};

/// A server with one group, `workers`, of up to five machines with four cores.
pub struct GrpcServer {
    process: Process,
    port: Port,
    folder: Folder,
    behaviour: RefCell<Value>,
}

impl GrpcServer {
    /// `flags` may have `--old`, `--tls`, `--self-signed=HOST` and `--expired`.
    pub fn start(flags: &[&str]) -> Option<Self> {
        Self::run("grpc_server.py", flags)
    }

    /// One of the classes in `grpc_imitations.py`.
    pub fn imitating(name: &str) -> Option<Self> {
        Self::run("grpc_imitations.py", &[name])
    }

    fn run(script: &str, flags: &[&str]) -> Option<Self> {
        let mut python = super::python()?;
        let (folder, port) = (Folder::new("grpc"), Port::reserve());
        let script = format!("{}/tests/system/clouds/{script}", env!("CARGO_MANIFEST_DIR"));
        python.arg("-B").arg(script).arg(folder.path()).arg(port.address().to_string()).args(flags);
        let process = super::serve(&mut python, &folder, &port);
        let server = Self { process, port, folder, behaviour: RefCell::default() };
        server.set("groups", json!([{"id": "workers", "min": 0, "max": 5, "debug": "for people"}]));
        server.set("templates", json!({"workers": template("8Gi")}));
        server.set("hourly_prices", json!({"workers": 0.25}));
        Some(server)
    }

    /// Changes how the server behaves. Besides the keys that `start` sets, it reads:
    ///
    /// - `options` and `unneeded_seconds`: changes to the defaults that it is sent;
    /// - `fail`: a status code by method, or by method and group; `hold`: a method whose calls wait;
    /// - `makes_nothing`, `instance_error` and `lists_the_deleted`: what becomes of increases and deletions;
    /// - `disowns`: whether it counts no Node to any group.
    pub fn set(&self, key: &str, value: Value) {
        let mut behaviour = self.behaviour.borrow_mut();
        behaviour[key] = value;
        let written = self.folder.write("behaviour.new", behaviour.to_string());
        fs::rename(written, self.folder.path().join("behaviour.json")).unwrap();
    }

    /// The value of this key in each change that the server has reported.
    pub fn reported(&self, key: &str) -> Vec<Value> {
        let log = self.process.log();
        log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()?.get(key).cloned()).collect()
    }

    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    /// A provider with the settings of [`cloud_config`](Self::cloud_config).
    pub fn connect_as(&self, holder: &str, authority: &str) -> Grpc {
        let flags = ClusterAutoscalerFlags { cloud_config: Some(self.cloud_config(holder, authority)) };
        Grpc::new(Settings::from_cluster_autoscaler(&flags, &|_| None).unwrap()).unwrap()
    }

    /// A `--cloud-config` file with the certificate of `client` or `stranger`, which trusts either one's authority.
    pub fn cloud_config(&self, holder: &str, authority: &str) -> PathBuf {
        let (address, folder) = (self.address(), self.folder.path().display());
        let files =
            format!("cert: {folder}/{holder}.pem\nkey: {folder}/{holder}.key\ncacert: {folder}/{authority}-ca.pem");
        self.folder.write("cloud-config.yaml", format!("address: {address}\ngrpc_timeout: 1m\n{files}\n"))
    }
}

/// A template as a server makes it by copying a live Node.
pub fn template(memory: &str) -> Value {
    let labels = json!({"pool": "workers", "kubernetes.io/hostname": "template", "kubernetes.io/os": "linux"});
    let taints = json!([
        {"key": "batch", "value": "only", "effect": "PreferNoSchedule"},
        {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"},
    ]);
    let room = |cpu| json!({"cpu": {"string": cpu}, "memory": {"string": memory}, "pods": {"string": "110"}});
    json!({
        "metadata": {"name": "template", "generation": 3, "labels": labels},
        "spec": {"taints": taints},
        "status": {"capacity": room("4"), "allocatable": room("3900m")},
    })
}

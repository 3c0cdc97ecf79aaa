//! etcd, and putting its contents back as they were.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Client;
use serde_json::{Value, json};

use crate::port::Port;
use crate::process::Process;
use crate::runtime;
use crate::tool::Programs;
use crate::wait::PATIENCE;

/// etcd's default limit on the operations of one transaction.
const OPERATIONS_AT_ONCE: usize = 128;

/// Every Kubernetes object as etcd stores it: keys and values, both in base64.
pub(super) type Contents = BTreeMap<String, String>;

pub(super) struct Etcd {
    pub process: Process,
    pub url: String,
    client: Client,
    _ports: [Port; 2],
}

impl Etcd {
    pub fn start(programs: &Programs, folder: &Path) -> Self {
        let ports = [Port::reserve(), Port::reserve()];
        let [url, peer] = ports.each_ref().map(|port| format!("http://{}", port.address()));
        let mut command = programs.command("etcd");
        command
            .env_clear()
            .arg("--data-dir")
            .arg(folder.join("etcd"))
            .args(["--unsafe-no-fsync", "--election-timeout=500"]);
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.arg(format!("--initial-cluster=default={peer}"));
        let process = Process::spawn(&mut command, folder.join("etcd.log"));
        let client = Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().expect("a client");
        Self { process, url, client, _ports: ports }
    }

    pub fn contents(&self) -> Contents {
        let [start, end] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
        let answer = self.call("range", &json!({"key": start, "range_end": end}));
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        answer["kvs"].as_array().into_iter().flatten().map(|pair| (text(&pair["key"]), text(&pair["value"]))).collect()
    }

    /// Undoes every change since `earlier`. Unlike deleting through the API, no finalizer or grace period delays this.
    pub fn restore(&self, earlier: &Contents) {
        let now = self.contents();
        let added = now.keys().filter(|key| !earlier.contains_key(*key));
        let changed = earlier.iter().filter(|(key, value)| now.get(*key) != Some(value));
        let operations: Vec<_> = added
            .map(|key| json!({"request_delete_range": {"key": key}}))
            .chain(changed.map(|(key, value)| json!({"request_put": {"key": key, "value": value}})))
            .collect();
        for batch in operations.chunks(OPERATIONS_AT_ONCE) {
            self.call("txn", &json!({"success": batch}));
        }
    }

    fn call(&self, method: &str, body: &Value) -> Value {
        let request = self.client.post(format!("{}/v3/kv/{method}", self.url)).json(body);
        runtime::block_on(async { request.send().await?.error_for_status()?.json().await }).expect("etcd answers")
    }
}

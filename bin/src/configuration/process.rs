//! The settings that belong to the program, not to the autoscaler inside it.

use std::fmt;
use std::path::PathBuf;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::{Deserialize, Serialize};

/// Listeners, the way to the cluster, and the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Process {
    /// Where `/metrics` and `/health-check` are served.
    pub address: Address,
    /// Where the dashboard is served. By default on loopback, if that port is free.
    pub dashboard_address: Option<Address>,
    /// How to reach the cluster.
    pub kubernetes: Kubernetes,
    /// What is logged, and how.
    pub log: Log,
}

impl Default for Process {
    fn default() -> Self {
        let address = Address(":8085".to_owned());
        Self { address, dashboard_address: None, kubernetes: Kubernetes::default(), log: Log::default() }
    }
}

impl Process {
    /// The keys in which `wanted` differs, and that only a start reads.
    pub(crate) fn restart_keys(&self, wanted: &Self) -> impl Iterator<Item = &'static str> + use<> {
        let Self { address, dashboard_address, kubernetes, log: Log { format, verbosity: _ } } = wanted;
        let differences = [
            ("address", self.address != *address),
            ("dashboard_address", self.dashboard_address != *dashboard_address),
            ("kubernetes.kubeconfig", self.kubernetes.kubeconfig != kubernetes.kubeconfig),
            ("kubernetes.server", self.kubernetes.server != kubernetes.server),
            ("log.format", self.log.format != *format),
        ];
        differences.into_iter().filter_map(|(key, differs)| differs.then_some(key))
    }
}

/// Where to listen, in Go's form: `HOST:PORT`, or `:PORT` for every interface. Empty or `off` is nowhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(String);

impl Address {
    /// The host, which may be empty, and the port; or `None` for nowhere.
    pub fn host_and_port(&self) -> Option<(&str, u16)> {
        let (host, port) = self.0.rsplit_once(':')?;
        Some((host.trim_matches(['[', ']']), port.parse().ok()?))
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let address = Self(text);
        if matches!(address.0.as_str(), "" | "off") || address.host_and_port().is_some() {
            return Ok(address);
        }
        Err(format!("{:?} is not HOST:PORT, :PORT or off", address.0))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// How to reach the cluster. With neither key: as kubectl would, or else as the pod's service account.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    /// A kubeconfig file, whose current context is used.
    pub kubeconfig: Option<PathBuf>,
    /// The URL of an API server that asks for no credentials, such as `kubectl proxy`.
    pub server: Option<String>,
}

impl Kubernetes {
    /// The client's configuration.
    pub async fn config(&self) -> anyhow::Result<kube::Config> {
        if let Some(path) = &self.kubeconfig {
            let named = || format!("cannot use the kubeconfig {}", path.display());
            let file = Kubeconfig::read_from(path).map_err(without_quotation).with_context(named)?;
            let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
            return config.map_err(without_quotation).with_context(named);
        }
        if let Some(server) = &self.server {
            return Ok(kube::Config::new(server.parse().context("--kubernetes (kubernetes.server) is not a URL")?));
        }
        let inferred = kube::Config::infer().await.map_err(without_quotation);
        inferred.context("no cluster was found: run in a pod, or give --kubeconfig")
    }
}

/// A parser's error goes on to quote the lines around the fault, which in a kubeconfig are credentials.
fn without_quotation(error: impl fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

/// What is logged, and how.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// Up to 4, decisions and problems. From 5, details too; from 7, everything.
    pub verbosity: u32,
    /// The form of a line.
    pub format: LogFormat,
}

/// The form of a log line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    /// For people.
    #[default]
    Text,
    /// One JSON object a line.
    Json,
}

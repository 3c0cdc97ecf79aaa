//! A fake project with Cluster Autoscaler's settings for it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tidewater_hetzner::{Hetzner, Settings};
use tidewater_hetzner_fake::{Fake, TOKEN};
use tidewater_provider::{Amount, Instance, Order, Provider, ProviderError};

pub const CLUSTER: &str = "our-cluster";
pub const USER_DATA: &str = "#cloud-config\n# join-secret\n";
/// What `workers-1` bears for that user data, as worked out with Python's `hashlib`.
pub const DIGEST: &str = "v1-d6a0f9b25e860822-321ae828480c1d1d-1be0eef25be0ddd7";

pub struct Scene {
    pub fake: Fake,
    pub config: Value,
    nodes: Vec<String>,
    variables: BTreeMap<&'static str, String>,
}

impl Scene {
    /// A project without pools.
    pub async fn empty() -> Self {
        let fake = Fake::start().await;
        let variables = [("HCLOUD_ENDPOINT", fake.endpoint()), ("HCLOUD_TOKEN", TOKEN.to_owned())].into();
        let config = json!({"imagesForArch": {"amd64": "ubuntu-24.04", "arm64": "ubuntu-24.04"}});
        Self { fake, config, nodes: Vec::new(), variables }
    }

    /// One pool, `workers`, of up to 200 cx33 in fsn1.
    pub async fn new() -> Self {
        Self::with(json!({})).await
    }

    /// The same, with these keys in its `nodeConfigs` entry.
    pub async fn with(keys: Value) -> Self {
        Self::empty().await.pool("0:200:cx33:fsn1:workers", keys)
    }

    /// The same, in the subnet 10.0.8.0/24 of the network `net`.
    pub async fn in_a_subnet() -> Self {
        let scene = Self::with(json!({"subnetIPRange": "10.0.8.0/24"})).await.set("HCLOUD_NETWORK", "net");
        scene.fake.add_network("net", &["10.0.1.0/24", "10.0.8.0/24"]);
        scene
    }

    pub fn pool(mut self, flag: &str, mut keys: Value) -> Self {
        keys["cloudInit"] = json!(USER_DATA);
        self.config["nodeConfigs"][flag.rsplit(':').next().unwrap()] = keys;
        self.nodes.push(flag.to_owned());
        self
    }

    pub fn set(mut self, variable: &'static str, value: impl ToString) -> Self {
        self.variables.insert(variable, value.to_string());
        self
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let config = || (name == "HCLOUD_CLUSTER_CONFIG").then(|| BASE64_STANDARD.encode(self.config.to_string()));
        self.variables.get(name).cloned().or_else(config)
    }

    pub fn settings(&self) -> Settings {
        Settings::from_cluster_autoscaler(&self.nodes, &|name| self.variable(name)).unwrap().0
    }

    pub fn provider(&self) -> Hetzner {
        self.provider_with(self.settings())
    }

    pub fn provider_with(&self, settings: Settings) -> Hetzner {
        Hetzner::with_environment(settings, &|name| self.variable(name)).unwrap()
    }

    /// A provider that has made its first look, as the core has it do.
    pub async fn started(&self) -> Hetzner {
        let provider = self.provider();
        provider.groups().await.unwrap();
        provider.inventory().await.unwrap();
        provider
    }

    /// The message with which the start is refused.
    pub async fn refusal(&self) -> String {
        let error = self.provider().groups().await.unwrap_err();
        assert_eq!(error.kind, tidewater_provider::ErrorKind::Misconfigured, "{error}");
        error.message
    }

    /// The requests, such as `POST /servers`, that are made while `work` runs.
    pub async fn requests_during(&self, work: impl Future) -> Vec<String> {
        let before = self.fake.requests().len();
        work.await;
        self.fake.requests()[before..].iter().map(|request| format!("{} {}", request.method, request.path)).collect()
    }

    /// Returns once a POST to a path that ends so has had its effect.
    pub async fn until_request(&self, path: &str) {
        while !self.fake.requests().iter().any(|sent| sent.method == "POST" && sent.path.ends_with(path)) {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    }

    #[track_caller]
    pub fn assert_one_working_server(&self) {
        let states: Vec<_> = self.fake.servers().iter().map(|server| server.status).collect();
        assert_eq!(states, ["running"]);
    }
}

pub fn order(pool: &str, offering: &str, number: usize) -> Order {
    let amount = Amount::Named(format!("{pool}-{number:x}"));
    Order { group: pool.to_owned(), offering: offering.to_owned(), amount, cluster: CLUSTER.to_owned() }
}

/// Launches the `workers` pool's server of this number.
pub async fn launch(provider: &Hetzner, number: usize) -> Result<Instance, ProviderError> {
    Ok(provider.launch(&order("workers", "cx33/fsn1", number)).await?.remove(0))
}

/// Launches so many servers, sixteen at a time.
pub async fn launch_many(provider: &Hetzner, count: usize) -> Vec<Result<Instance, ProviderError>> {
    use futures::StreamExt;
    futures::stream::iter(0..count).map(|number| launch(provider, number)).buffer_unordered(16).collect().await
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

//! Tidewater with a provider and an expander of your own. `docs/writing-a-provider.md` is the guide.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use tidewater_core::{Candidate, Expander};
use tidewater_provider::{
    Amount, Group, Instance, Inventory, NodeMatch, NodeTemplate, Offering, Order, Owner, Price, Provider,
    ProviderError, async_trait,
};
use tokio::sync::Mutex;

fn main() -> ExitCode {
    tidewater::App::new().provider("acme", Acme::connect).expander(FewestNodes).run()
}

/// The `[providers.acme]` section of the settings file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct AcmeSettings {
    max: u32,
}

/// The server types, each with its cores and hourly price. Each has a group of its name.
const TYPES: [(&str, i64, f64); 2] = [("small", 2, 0.01), ("large", 8, 0.05)];

struct Acme {
    settings: AcmeSettings,
    /// Stands for your cloud's API: its servers, by name.
    servers: Mutex<BTreeMap<String, Instance>>,
}

impl Acme {
    fn connect(settings: AcmeSettings) -> Result<Self, Infallible> {
        Ok(Self { settings, servers: Mutex::default() })
    }
}

#[async_trait]
impl Provider for Acme {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        let group = |(name, cores, hourly): (&str, i64, f64)| {
            let template = NodeTemplate::linux("amd64", cores, cores * (2 << 30));
            Group::new(name, 0, self.settings.max, Offering::new(name, template, Some(Price::hourly(hourly, "EUR"))))
        };
        Ok(TYPES.map(group).into())
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        Ok(Vec::from_iter(self.servers.lock().await.values().cloned()).into())
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError> {
        let (Amount::Named(name), true) = (&order.amount, TYPES.iter().any(|(name, ..)| *name == order.group)) else {
            return Err(ProviderError::misconfigured(format!("Acme cannot fill {order:?}")));
        };
        let server = Instance {
            id: name.clone(),
            name: name.clone(),
            group: order.group.clone(),
            offering: order.offering.clone(),
            // Store this mark with the server, so that no other cluster takes it for its own.
            owner: Owner::Cluster(order.cluster.clone()),
            ..Instance::default()
        };
        // An order may be repeated: if the name exists, that is the server.
        Ok(vec![self.servers.lock().await.entry(name.clone()).or_insert(server).clone()])
    }

    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError> {
        // A server that is already gone is a success.
        self.servers.lock().await.remove(&instance.id);
        Ok(())
    }

    fn identify(&self, provider_id: &str) -> NodeMatch {
        match provider_id.strip_prefix("acme://") {
            Some(id) => NodeMatch::Instance(id.to_owned()),
            None if provider_id.is_empty() => NodeMatch::ByName,
            None => NodeMatch::Foreign,
        }
    }
}

/// Prefers the groups that put the most pods on a node, whatever they cost.
struct FewestNodes;

impl Expander for FewestNodes {
    fn keep(&self, options: &[Candidate<'_>]) -> Vec<usize> {
        let density = |option: &Candidate| f64::from(option.pods) / f64::from(option.nodes);
        let best = options.iter().map(density).fold(0.0, f64::max);
        (0..options.len()).filter(|place| density(&options[*place]) == best).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use tidewater_core::{Builder, Settings};
    use tidewater_sandbox::Workload;

    use super::*;

    fn acme() -> Acme {
        Acme::connect(AcmeSettings { max: 10 }).unwrap()
    }

    fn provider_id(instance: &Instance) -> String {
        format!("acme://{}", instance.id)
    }

    #[tokio::test]
    async fn it_keeps_the_contract() {
        tidewater_provider::conformance::run(&acme(), provider_id).await.unwrap();
    }

    #[test]
    fn it_grows_and_shrinks_a_cluster() {
        tidewater_sandbox::run(|sandbox| async move {
            sandbox.add_provider("acme", acme(), provider_id);
            sandbox.deploy(Workload::deployment("web", 16).requests(1000, 512));
            let (name, provider) = sandbox.providers().remove(0);
            let builder = Builder::with_cluster(Arc::new(sandbox.cluster().clone()), Settings::default());
            builder.shared_provider(name, provider).expander(FewestNodes).start_here(sandbox.clock()).await.unwrap();

            // Eight small servers would be cheaper, but the expander picks two large ones.
            tokio::time::sleep(Duration::from_mins(5)).await;
            assert_eq!((sandbox.nodes().len(), sandbox.pending_pods().len()), (2, 0));

            sandbox.scale("web", 0);
            tokio::time::sleep(Duration::from_hours(1)).await;
            assert_eq!(sandbox.nodes().len(), 0);
        });
    }
}

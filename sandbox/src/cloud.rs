//! Joins providers to the cluster, so that their instances become Nodes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidewater_provider::{
    Group, Instance, InstanceState, Inventory, NodeMatch, NodeTemplate, Order, Provider, ProviderError, Registry,
    async_trait,
};
use tidewater_simulated::{Event, SimulatedCloud};

use crate::{Machine, Sandbox, locked};

impl Sandbox {
    /// Adds a simulated cloud with these groups, on the sandbox's clock.
    pub fn add_cloud(&self, name: &str, groups: Vec<Group>) -> SimulatedCloud {
        let (sandbox, clock) = (self.clone(), self.clock);
        let cloud = SimulatedCloud::new(groups).with_clock(Arc::new(move || clock.now())).with_id_prefix(name);
        let mut events = cloud.subscribe();
        tokio::spawn(async move {
            while let Some(event) = events.recv().await {
                match event {
                    Event::Started { instance, template } => {
                        sandbox.power_on(&instance, template, tidewater_simulated::provider_id(&instance));
                    }
                    Event::Terminated { instance } => sandbox.destroy(node_name(&instance)),
                }
            }
        });
        locked(&self.setup).providers.push((name.to_owned(), Arc::new(cloud.clone())));
        cloud
    }

    /// Adds any provider that does no real I/O. A Node, with the `spec.providerID` that `provider_id` gives, joins
    /// for each running instance that the provider shows the autoscaler, and leaves when the instance does.
    pub fn add_provider(
        &self,
        name: &str,
        provider: impl Provider,
        provider_id: impl Fn(&Instance) -> String + Send + Sync + 'static,
    ) {
        let (sandbox, provider_id) = (self.clone(), Box::new(provider_id));
        let followed = Followed { provider, provider_id, sandbox, seen: Mutex::default() };
        locked(&self.setup).providers.push((name.to_owned(), Arc::new(followed)));
    }

    /// The providers that have been added, by name.
    pub fn providers(&self) -> Vec<(String, Arc<dyn Provider>)> {
        locked(&self.setup).providers.clone()
    }

    fn power_on(&self, instance: &Instance, template: NodeTemplate, provider_id: String) {
        let mut machine = Machine { provider_id, ..Machine::new(node_name(instance), template) };
        let hook = locked(&self.setup).boot_hook.clone();
        hook.iter().for_each(|hook| hook(instance, &mut machine));
        self.boot(machine);
    }

    fn destroy(&self, name: &str) {
        self.act(|world, _| world.nodes.destroy(name, &mut world.agenda));
    }
}

fn node_name(instance: &Instance) -> &str {
    if instance.name.is_empty() { &instance.id } else { &instance.name }
}

/// A provider whose replies the sandbox overhears.
struct Followed<P> {
    provider: P,
    provider_id: Box<dyn Fn(&Instance) -> String + Send + Sync>,
    sandbox: Sandbox,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    groups: Vec<Group>,
    /// The names of the machines that are on, by instance ID.
    machines: BTreeMap<String, String>,
}

impl<P> Followed<P> {
    fn boot_new(&self, instances: &[Instance]) {
        let Seen { groups, machines } = &mut *locked(&self.seen);
        for instance in instances.iter().filter(|instance| instance.state == InstanceState::Running) {
            let group = groups.iter().find(|group| group.name == instance.group);
            let Some(offering) = group.and_then(|group| group.offering(&instance.offering)) else { continue };
            if machines.insert(instance.id.clone(), node_name(instance).to_owned()).is_none() {
                self.sandbox.power_on(instance, offering.template.clone(), (self.provider_id)(instance));
            }
        }
    }

    fn destroy_where(&self, is_gone: impl Fn(&String) -> bool) {
        for (_, name) in locked(&self.seen).machines.extract_if(.., |id, _| is_gone(id)) {
            self.sandbox.destroy(&name);
        }
    }
}

#[async_trait]
impl<P: Provider> Provider for Followed<P> {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        self.provider.groups().await.inspect(|groups| locked(&self.seen).groups.clone_from(groups))
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        // An instance that is launched while the listing is under way may be missing from it.
        let mut missing = locked(&self.seen).machines.clone();
        let inventory = self.provider.inventory().await?;
        inventory.instances.iter().for_each(|instance| drop(missing.remove(&instance.id)));
        self.destroy_where(|id| missing.contains_key(id));
        self.boot_new(&inventory.instances);
        Ok(inventory)
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError> {
        self.provider.launch(order).await.inspect(|instances| self.boot_new(instances))
    }

    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError> {
        self.provider.terminate(instance).await.inspect(|()| self.destroy_where(|id| *id == instance.id))
    }

    fn identify(&self, provider_id: &str) -> NodeMatch {
        self.provider.identify(provider_id)
    }

    fn inventory_interval(&self, instances: usize) -> Duration {
        self.provider.inventory_interval(instances)
    }

    fn groups_interval(&self) -> Duration {
        self.provider.groups_interval()
    }

    fn register_metrics(&self, registry: &mut Registry) {
        self.provider.register_metrics(registry);
    }
}

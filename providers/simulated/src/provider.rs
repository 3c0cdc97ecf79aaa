//! The [`Provider`] itself. Where it says `self.request`, a real provider calls its cloud's API.

use tidewater_provider::{
    Amount, Group, Instance, InstanceState, Inventory, Launching, NodeMatch, Order, Owner, Provider, ProviderError,
    async_trait,
};

use crate::account::Account;
use crate::{Call, Fault, PROVIDER_ID_PREFIX, SimulatedCloud};

#[async_trait]
impl Provider for SimulatedCloud {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        self.request(Call::Groups, || Ok(self.account().groups.clone())).await
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        self.request(Call::Inventory, || {
            let mut account = self.account();
            Ok(Inventory { instances: account.listing(), limits: account.faults.shared_limits() })
        })
        .await
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError> {
        self.request(Call::Launch, || {
            let mut account = self.account();
            match (launching(&account, order)?, &order.amount) {
                (Launching::ByName, Amount::Named(name)) => Ok(vec![launch_named(&mut account, order, name)?]),
                (Launching::BySize, Amount::UpTo(size)) => Ok(grow(&mut account, order, *size)),
                (style, amount) => {
                    Err(ProviderError::misconfigured(format!("{} grows {style:?}, not by {amount:?}", order.group)))
                }
            }
        })
        .await
    }

    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError> {
        self.request(Call::Terminate, || {
            let mut account = self.account();
            if account.instances.get(&instance.id).is_some_and(|stored| stored.protected) {
                return Err(ProviderError::misconfigured(format!("{} is protected from deletion", instance.name)));
            }
            // One that is already gone is a success: the reply to an earlier attempt may have been lost.
            if let Some(removed) = account.remove(&instance.id) {
                let hooks = account.termination_hooks.clone();
                drop(account);
                hooks.iter().for_each(|hook| hook(&removed));
            }
            Ok(())
        })
        .await
    }

    fn identify(&self, provider_id: &str) -> NodeMatch {
        match provider_id.strip_prefix(PROVIDER_ID_PREFIX) {
            Some(id) => NodeMatch::Instance(id.to_owned()),
            None if provider_id.is_empty() || provider_id.starts_with("k3s://") => NodeMatch::ByName,
            None => NodeMatch::Foreign,
        }
    }
}

/// How the order's group grows, if what it asks for is on sale.
fn launching(account: &Account, order: &Order) -> Result<Launching, ProviderError> {
    let unknown = || ProviderError::misconfigured(format!("there is no offering {}/{}", order.group, order.offering));
    let group = account.group(&order.group).ok_or_else(unknown)?;
    match &group.offering(&order.offering).ok_or_else(unknown)?.disabled {
        Some(reason) => Err(ProviderError::misconfigured(reason)),
        None => Ok(group.launching),
    }
}

/// The name makes the order safe to repeat: what exists is finished, not made again.
fn launch_named(account: &mut Account, order: &Order, name: &str) -> Result<Instance, ProviderError> {
    let owner = Owner::Cluster(order.cluster.clone());
    let instance = match account.named(name) {
        Some(existing) if existing.owner == owner => existing.clone(),
        Some(_) => return Err(ProviderError::misconfigured(format!("the name {name} is another owner's"))),
        None => {
            account.admit(order)?;
            account.add(Instance { name: name.to_owned(), owner, state: InstanceState::Stopped, ..ordered(order) })
        }
    };
    if instance.state != InstanceState::Stopped || !account.faults.allow_start()? {
        return Ok(instance);
    }
    Ok(account.start(&instance.id).unwrap_or(instance))
}

/// The size makes the order safe to repeat. As in real groups, a refusal shows only afterwards, on the instance.
fn grow(account: &mut Account, order: &Order, size: u32) -> Vec<Instance> {
    if account.faults.strikes(&Fault::IgnoredResize) {
        return Vec::new();
    }
    let missing = account.size_of(&order.group)..size as usize;
    let add_one = |_| {
        let state = account.admit(order).map_or_else(InstanceState::Failed, |()| InstanceState::Placeholder);
        let instance = account.add(Instance { owner: Owner::Group, state, ..ordered(order) });
        if instance.state != InstanceState::Placeholder || account.faults.hold_placeholders() {
            return instance;
        }
        account.start(&instance.id).unwrap_or(instance)
    };
    let added = missing.map(add_one).collect();
    if account.faults.strikes(&Fault::CachedTargets) { Vec::new() } else { added }
}

fn ordered(order: &Order) -> Instance {
    Instance { group: order.group.clone(), offering: order.offering.clone(), ..Instance::default() }
}

//! The rules for what a provider does: launching, identifying and terminating instances.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{PATIENCE, Violation, answer, description, succeed};
use crate::{
    Amount, Drift, ErrorKind, Group, Instance, InstanceState, Inventory, LONGEST_LAG, Launching, NodeMatch, Offering,
    Order, Owner, Provider, ProviderError, Timestamp,
};

/// With three, the one to terminate is neither the oldest nor the newest.
pub(super) const INSTANCES_NEEDED: u32 = 3;
const CLUSTER: &str = "tidewater-conformance";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The life of a few instances in one group.
pub(super) struct Trial<'a> {
    provider: &'a dyn Provider,
    groups: &'a [Group],
    group: &'a Group,
    offering: &'a Offering,
    /// The IDs of the group's instances that were there first.
    earlier: BTreeSet<String>,
    /// Keeps this run's names apart from those of other runs.
    run_id: i64,
}

impl<'a> Trial<'a> {
    /// `None` if the group cannot grow by enough, or has instances whose IDs are yet to change.
    pub fn new(provider: &'a dyn Provider, groups: &'a [Group], group: &'a Group, before: &Inventory) -> Option<Self> {
        let offering = group.offerings.iter().find(|offering| offering.disabled.is_none())?;
        let members = before.instances.iter().filter(|instance| is_member(instance, group));
        let settled = members.clone().all(|instance| instance.state != InstanceState::Placeholder);
        let earlier: BTreeSet<_> = members.map(|instance| instance.id.clone()).collect();
        let has_room = earlier.len() + INSTANCES_NEEDED as usize <= group.max as usize;
        let run_id = Timestamp::now().as_second();
        (settled && has_room).then_some(Self { provider, groups, group, offering, earlier, run_id })
    }

    pub async fn run(&self, provider_id: &(dyn Fn(&Instance) -> String + Sync)) -> Result<(), Violation> {
        self.order_for_an_unknown_group().await?;
        for count in 1..=INSTANCES_NEEDED {
            self.launch(count).await?;
            self.repeat(count, count).await?;
        }
        self.repeat(1, INSTANCES_NEEDED).await?;

        let all_run = |added: &[Instance]| added.iter().all(|instance| instance.state == InstanceState::Running);
        let added = self.added_once(all_run).await?;
        require!(
            all_run(&added) && added.len() == INSTANCES_NEEDED as usize,
            "the {INSTANCES_NEEDED} new instances did not all reach InstanceState::Running: {added:?}"
        );
        added.iter().try_for_each(|instance| check_not_outdated("inventory()", instance))?;
        added.iter().try_for_each(|instance| self.identify(instance, &provider_id(instance)))?;
        self.terminate(&added[1], &[&added[0], &added[2]]).await
    }

    pub async fn clean_up(&self) -> Result<(), Violation> {
        for instance in self.added().await? {
            succeed(&format!("terminate() of {}", instance.id), self.provider.terminate(&instance)).await?;
        }
        Ok(())
    }

    async fn order_for_an_unknown_group(&self) -> Result<(), Violation> {
        let order = Order { group: "tidewater-conformance-no-such-group".into(), ..self.order(1) };
        let outcome = answer("launch()", self.provider.launch(&order)).await?;
        require!(
            outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Misconfigured),
            "launch() for an unknown group gave {outcome:?}: return ProviderError::misconfigured, as no retry can help"
        );
        Ok(())
    }

    async fn launch(&self, count: u32) -> Result<(), Violation> {
        let order = self.order(count);
        let launched = self.beside_a_listing("launch()", self.provider.launch(&order)).await?;
        let mut added = self.added().await?;
        let lags = self.group.launching == Launching::BySize && added.len() < count as usize;
        if lags {
            added = self.repeat_during_lag(&order, count).await?;
        }
        require!(
            added.len() >= count as usize,
            "after {:?}, inventory() lacks the new instance: list booting instances too, under their group's name, \
             and a placeholder for each that the cloud has yet to make, or they are bought twice",
            order.amount
        );
        require!(
            added.len() == count as usize,
            "{:?} bought too much: Named is one instance, and UpTo is the group's new size, not an increase",
            order.amount
        );
        require!(
            launched.len() == 1 || (lags && launched.is_empty()),
            "launch() added one instance but returned {}: return it alone",
            launched.len()
        );
        launched.iter().try_for_each(|instance| self.check_launched(instance, &order, &added))
    }

    /// Makes a call while a listing is under way, as the core does whenever a call is slow.
    async fn beside_a_listing<T>(
        &self,
        what: &str,
        call: impl Future<Output = Result<T, ProviderError>>,
    ) -> Result<T, Violation> {
        let (outcome, listing) = tokio::join!(succeed(what, call), succeed("inventory()", self.provider.inventory()));
        let listed = listing?.instances;
        require!(
            self.earlier.iter().all(|id| listed.iter().any(|instance| instance.id == *id)),
            "during {what}, inventory() lacked an instance, which would be taken to be gone: calls may overlap"
        );
        outcome
    }

    /// Repeats an order that the inventory does not show yet, and returns the new instances once it shows them all.
    async fn repeat_during_lag(&self, order: &Order, count: u32) -> Result<Vec<Instance>, Violation> {
        succeed("a repeated launch()", self.provider.launch(order)).await?;
        sleep(LONGEST_LAG).await;
        let added = self.added().await?;
        require!(
            added.len() <= count as usize,
            "{:?} was repeated before inventory() showed it, and bought twice: count an accepted change of size until \
             the cloud shows it",
            order.amount
        );
        Ok(added)
    }

    fn check_launched(&self, returned: &Instance, order: &Order, listed: &[Instance]) -> Result<(), Violation> {
        let mut views = vec![("launch()", returned)];
        if let Amount::Named(name) = &order.amount {
            let same = listed.iter().find(|instance| instance.id == returned.id && instance.name == *name);
            require!(
                same.is_some() && returned.name == *name,
                "the instance ordered as {name} must have that name, and one ID, in both launch() and inventory()"
            );
            views.extend(same.map(|instance| ("inventory()", instance)));
        }
        for (call, instance) in views {
            require!(
                instance.group == order.group && instance.offering == order.offering,
                "{call} reports the new instance as {}/{}: set its group and offering to the order's",
                instance.group,
                instance.offering
            );
            require!(
                instance.owner == Owner::Group || instance.owner == Owner::Cluster(order.cluster.clone()),
                "{call} gives the new instance the owner {:?}, so it would leak if it never joined: mark it with \
                 Order::cluster and report Owner::Cluster, or Owner::Group if the cloud has real groups",
                instance.owner
            );
            check_not_outdated(call, instance)?;
        }
        Ok(())
    }

    async fn repeat(&self, count: u32, expected: u32) -> Result<(), Violation> {
        let order = self.order(count);
        succeed("a repeated launch()", self.provider.launch(&order)).await?;
        let found = self.added().await?.len();
        require!(
            found == expected as usize,
            "repeating {:?} left {found} new instances where there were {expected}: orders are repeated after lost \
             replies, so look for the name, or compare the size, and change nothing if it is there",
            order.amount
        );
        Ok(())
    }

    fn identify(&self, instance: &Instance, provider_id: &str) -> Result<(), Violation> {
        let itself = NodeMatch::Instance(instance.id.clone());
        let found = self.provider.identify(provider_id);
        require!(
            found == itself || (found == NodeMatch::ByName && self.group.launching == Launching::ByName),
            "identify({provider_id:?}) gave {found:?}, so the Node would not be known as ours: return {itself:?}"
        );
        for other in [String::new(), format!("another-cloud://{}", instance.id)] {
            require!(
                self.provider.identify(&other) != itself,
                "identify({other:?}) gave {itself:?}, which takes another's Node for ours: check the scheme"
            );
        }
        Ok(())
    }

    async fn terminate(&self, victim: &Instance, others: &[&Instance]) -> Result<(), Violation> {
        let id = &victim.id;
        for call in ["terminate()", "terminate() of an instance that is already gone"] {
            self.beside_a_listing(call, self.provider.terminate(victim)).await?;
            if self.added().await?.iter().any(|instance| instance.id == *id) {
                succeed("terminate() of an instance that is still listed", self.provider.terminate(victim)).await?;
            }
            let left = self.added_once(|added| added.iter().all(|instance| instance.id != *id)).await?;
            let is_left = |wanted: &Instance| left.iter().any(|instance| instance.id == wanted.id);
            require!(
                others.iter().all(|other| is_left(other)),
                "{call} was given {id} and removed another: delete that very instance, never just lower the size"
            );
            require!(!is_left(victim), "after {call}, {id} is still listed: delete it, or list it as Terminating");
            require!(left.len() == others.len(), "after {call}, {id} was replaced: make its group one smaller too");
        }
        Ok(())
    }

    /// The order that makes this trial's instances number `count`.
    fn order(&self, count: u32) -> Order {
        let amount = match self.group.launching {
            Launching::ByName => {
                Amount::Named(format!("{}-{:x}{count:x}", self.group.name.to_lowercase(), self.run_id))
            }
            Launching::BySize => Amount::UpTo(self.earlier.len() as u32 + count),
        };
        Order { group: self.group.name.clone(), offering: self.offering.id.clone(), amount, cluster: CLUSTER.into() }
    }

    /// The group's instances that were not there first.
    async fn added(&self) -> Result<Vec<Instance>, Violation> {
        let inventory = succeed("inventory()", self.provider.inventory()).await?;
        description::check_inventory(&inventory, self.groups)?;
        let is_new = |instance: &Instance| is_member(instance, self.group) && !self.earlier.contains(&instance.id);
        Ok(inventory.instances.into_iter().filter(is_new).collect())
    }

    /// The same, once they satisfy `done` or patience runs out.
    async fn added_once(&self, done: impl Fn(&[Instance]) -> bool) -> Result<Vec<Instance>, Violation> {
        let started = Instant::now();
        loop {
            let added = self.added().await?;
            if done(&added) || started.elapsed() > PATIENCE {
                return Ok(added);
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn check_not_outdated(call: &str, new: &Instance) -> Result<(), Violation> {
    require!(
        !matches!(new.drift, Drift::Outdated(_)),
        "{call} reports a new instance as {:?}, so a rotation would never end: compare it with what launch() makes, \
         or report Drift::Unknown",
        new.drift
    );
    Ok(())
}

fn is_member(instance: &Instance, group: &Group) -> bool {
    instance.group == group.name && instance.state != InstanceState::Terminating
}

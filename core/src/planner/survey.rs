//! Who is who: every Node, instance and open order, its group, and where it is in its life.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_provider::{Group, Instance, InstanceState, NodeTemplate, Owner, Price};
use tidewater_sim::wire::{Kind, Volume};
use tidewater_sim::{Node, NodeId, Pod, Resources, Snapshot};

use super::local_data::{LocalData, Tie};
use super::money::Exchange;
use super::taints::Meaning;
use super::usage::{Usage, is_expendable, is_workload};
use crate::clock::after;
use crate::cluster::Unreadable;
use crate::memory::Culprit;
use crate::names::AUTOSCALER_ENABLED;
use crate::plan::{Halt, NodeState};
use crate::situation::instance_key;
use crate::{Account, InstanceRef, Settings, Situation};

/// How long a cloud controller has to delete the Node of an instance that is gone.
const LINGER_TIME: Duration = Duration::from_mins(2);

/// A group and its account.
pub struct Pool<'a> {
    pub account: &'a Account,
    pub group: &'a Group,
    pub provision_time: Duration,
    /// Its instances and orders, as places in [`Survey::members`].
    pub members: Vec<usize>,
    /// The Node of its oldest instance that has one.
    elder: Option<(Timestamp, NodeId)>,
}

/// An instance of ours, or an order for one.
pub struct Member<'a> {
    pub pool: usize,
    pub name: &'a str,
    pub offering: &'a str,
    pub instance: Option<&'a Instance>,
    /// Empty for an order.
    pub key: String,
    pub node: Option<NodeId>,
    pub created: Timestamp,
    /// When its provision time ends.
    pub deadline: Timestamp,
    /// Whether the order for it is still open.
    pub on_order: bool,
    pub state: NodeState,
    pub price: Option<Price>,
}

/// A Node.
pub struct Machine {
    pub id: NodeId,
    pub member: Option<usize>,
    pub state: NodeState,
    pub usage: Usage,
}

/// An instance of ours that is in none of the groups. It still costs money.
pub struct Orphan<'a> {
    pub instance: &'a Instance,
    pub node: Option<NodeId>,
    pub price: Option<Price>,
}

pub struct Survey<'a> {
    pub snapshot: &'a Snapshot,
    pub situation: &'a Situation,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub exchange: Exchange<'a>,
    pub pools: Vec<Pool<'a>>,
    pub members: Vec<Member<'a>>,
    pub machines: Vec<Machine>,
    /// Instances in our groups that are not ours, each after its pool.
    pub strangers: Vec<(usize, &'a Instance)>,
    /// Instances that this cluster ordered for groups that have left the settings.
    pub orphans: Vec<Orphan<'a>>,
    pub halt: Option<Halt>,
    local_data: OnceCell<LocalData>,
}

impl Pool<'_> {
    pub fn culprit<'a>(&'a self, offering: &'a str) -> Culprit<'a> {
        Culprit { provider: &self.account.name, group: &self.group.name, offering }
    }

    /// An offering's template; for one that the group no longer has, its first, which has the same taints.
    pub fn template(&self, offering: &str) -> Option<&NodeTemplate> {
        self.group.offering(offering).or(self.group.offerings.first()).map(|offering| &offering.template)
    }
}

impl Member<'_> {
    /// Whether it is part of its group's size.
    pub fn counts(&self) -> bool {
        self.instance.is_none_or(|instance| instance.state != InstanceState::Terminating)
    }
}

impl<'a> Survey<'a> {
    pub fn take(snapshot: &'a Snapshot, situation: &'a Situation, settings: &'a Settings) -> Self {
        let pools: Vec<_> = (situation.accounts.iter())
            .flat_map(|account| account.groups.iter().map(move |group| (account, group)))
            .map(|(account, group)| {
                let provision_time = group.options.provision_time.unwrap_or(settings.health.provision_time);
                Pool { account, group, provision_time, members: Vec::new(), elder: None }
            })
            .collect();
        let first_price = pools.iter().flat_map(|pool| &pool.group.offerings).find_map(|each| each.price.as_ref());
        let mut survey = Self {
            snapshot,
            situation,
            settings,
            now: situation.now,
            exchange: Exchange::new(&settings.prices, first_price),
            pools,
            members: Vec::new(),
            machines: Vec::new(),
            strangers: Vec::new(),
            orphans: Vec::new(),
            halt: None,
            local_data: OnceCell::new(),
        };
        survey.enrol();
        let states: Vec<_> = survey.members.iter().map(|member| survey.state_of(member)).collect();
        survey.members.iter_mut().zip(states).for_each(|(member, state)| member.state = state);
        survey.list_machines();
        survey.halt = situation.halt.clone().or_else(|| survey.find_halt());
        survey
    }

    /// Finds our instances and their Nodes, and adds the orders that are not listed yet.
    fn enrol(&mut self) {
        let situation = self.situation;
        let pool_named: FxHashMap<_, _> =
            self.pools.iter().enumerate().map(|(at, pool)| (pool.group.name.as_str(), at)).collect();
        let mut unlisted: FxHashSet<&str> = situation.orders.iter().map(|order| order.name.as_str()).collect();
        let mut taken = FxHashSet::default();
        for account in &situation.accounts {
            let nodes = self.nodes_by_instance(account);
            for instance in account.instances() {
                let node = nodes.get(instance.id.as_str()).copied().filter(|node| self.owns(instance, Some(*node)));
                let node = node.filter(|node| taken.insert(*node));
                let Some(&pool) = pool_named.get(instance.group.as_str()) else {
                    let is_marked = matches!(&instance.owner, Owner::Cluster(id) if *id == situation.cluster_id);
                    if is_marked && instance.state != InstanceState::Terminating {
                        self.orphans.push(Orphan {
                            instance,
                            node,
                            price: self.exchange.convert(instance.price.as_ref()),
                        });
                    }
                    continue;
                };
                if self.owns(instance, node) {
                    let member = self.member_for(pool, instance, node, unlisted.remove(instance.name.as_str()));
                    self.admit(member);
                } else {
                    self.strangers.push((pool, instance));
                }
            }
        }
        for order in situation.orders.iter().filter(|order| unlisted.contains(order.name.as_str())) {
            let Some(&pool) = pool_named.get(order.group.as_str()) else { continue };
            for _ in 0..order.count {
                self.admit(self.on_order(pool, &order.name, &order.offering, order.placed));
            }
        }
    }

    /// If two Nodes claim one instance, the ready one is the real one.
    fn nodes_by_instance(&self, account: &'a Account) -> FxHashMap<&'a str, NodeId> {
        let mut nodes = FxHashMap::default();
        for (name, instance) in &account.nodes {
            if let Some(id) = self.snapshot.node_id(name) {
                let known = nodes.entry(instance.as_str()).or_insert(id);
                if self.snapshot.node(id).ready {
                    *known = id;
                }
            }
        }
        nodes
    }

    fn owns(&self, instance: &Instance, node: Option<NodeId>) -> bool {
        match &instance.owner {
            Owner::Group => true,
            Owner::Cluster(cluster) if *cluster == self.situation.cluster_id => true,
            // A mere namesake of another cluster's server is not enough, but a Node with its ID is.
            Owner::Cluster(_) => node
                .and_then(|node| self.snapshot.node(node).provider_id.strip_suffix(&instance.id))
                .is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('/')),
            // A cloud controller may delete the Node before the provider has answered that the instance is gone.
            Owner::Unmarked => {
                node.is_some()
                    || self.situation.removing.contains_key(&instance.name)
                    || self.situation.memory.vacated.contains_key(&instance_key(&instance.group, &instance.id))
            }
        }
    }

    fn on_order(&self, pool: usize, name: &'a str, offering: &'a str, created: Timestamp) -> Member<'a> {
        let Pool { group, provision_time, .. } = self.pools[pool];
        Member {
            pool,
            name,
            offering,
            instance: None,
            key: String::new(),
            node: None,
            created,
            deadline: after(created, provision_time),
            on_order: true,
            state: NodeState::Booting,
            price: self.exchange.convert(group.offering(offering).and_then(|offering| offering.price.as_ref())),
        }
    }

    fn member_for(&self, pool: usize, instance: &'a Instance, node: Option<NodeId>, on_order: bool) -> Member<'a> {
        let key = instance_key(&instance.group, &instance.id);
        let real = node.map(|node| self.snapshot.node(node));
        let first_seen = || self.situation.memory.newcomers.get(&key).map(|newcomer| newcomer.seen);
        let created = instance.created.or_else(first_seen).or(real.and_then(|node| node.created)).unwrap_or(self.now);
        let former_name = self.situation.memory.vacated.get(&key).map(|vacated| vacated.node.as_str());
        let name = real.map(|node| node.name.as_str()).or(former_name).unwrap_or(&instance.name);
        let member = self.on_order(pool, name, &instance.offering, created);
        let price = self.exchange.convert(instance.price.as_ref()).or(member.price);
        Member { instance: Some(instance), key, node, on_order, price, ..member }
    }

    fn admit(&mut self, member: Member<'a>) {
        let pool = &mut self.pools[member.pool];
        pool.members.push(self.members.len());
        pool.elder = pool.elder.into_iter().chain(member.node.map(|node| (member.created, node))).min();
        self.members.push(member);
    }

    fn state_of(&self, member: &Member<'_>) -> NodeState {
        let Some(instance) = member.instance else { return NodeState::Booting };
        let memory = &self.situation.memory;
        if instance.state == InstanceState::Terminating
            || self.situation.removing.contains_key(member.name)
            || self.situation.busy.contains(&member.key)
        {
            return NodeState::Leaving;
        }
        if let Some(node) = member.node {
            return self.state_of_node(member, node);
        }
        let cannot_start = || {
            let failure = memory.failure_of(self.pools[member.pool].culprit(member.offering));
            let resumed = memory.newcomers.get(&member.key).and_then(|newcomer| newcomer.resumed);
            failure.is_some_and(|failure| resumed.is_some_and(|resumed| failure.at >= resumed))
        };
        let is_lost = match instance.state {
            InstanceState::Failed(_) => true,
            InstanceState::Stopped => cannot_start(),
            _ => false,
        };
        let is_late = is_lost || self.now >= member.deadline || memory.joined.contains(&member.key);
        if is_late && !member.on_order { NodeState::Overdue } else { NodeState::Booting }
    }

    fn state_of_node(&self, member: &Member<'_>, id: NodeId) -> NodeState {
        let node = self.snapshot.node(id);
        let works = node.ready && self.meanings(member, node).all(|meaning| meaning != Meaning::Startup);
        if self.now >= member.deadline {
            return if works { NodeState::Ready } else { NodeState::Unready };
        }
        if !works && self.now >= self.startup_deadline(node) {
            NodeState::Unready
        } else if !works || self.meanings(member, node).any(Meaning::passes) || self.lacks_what_will_come(member, id) {
            NodeState::Starting
        } else {
            NodeState::Ready
        }
    }

    pub fn startup_deadline(&self, node: &Node) -> Timestamp {
        after(node.created.unwrap_or(self.now), self.settings.health.node_startup_time)
    }

    /// What each of a member's taints means.
    pub fn meanings<'b>(&'b self, member: &Member<'_>, node: &'b Node) -> impl Iterator<Item = Meaning> + 'b {
        let pool = &self.pools[member.pool];
        let lesson = self.situation.memory.lesson(&pool.group.name, member.offering);
        let learned = lesson.map(|lesson| lesson.taints.as_slice()).filter(|taints| !taints.is_empty());
        let declared = learned.or(pool.template(member.offering).map(|template| template.taints.as_slice()));
        node.taints.iter().map(move |taint| Meaning::of(taint, declared.unwrap_or_default(), &self.settings.health))
    }

    /// Templates promise things that many clusters never get, such as a CSI driver. So a missing label or driver is
    /// awaited only if the group's oldest node has it.
    fn lacks_what_will_come(&self, member: &Member<'_>, id: NodeId) -> bool {
        let (pool, node) = (&self.pools[member.pool], self.snapshot.node(id));
        let Some(template) = pool.template(member.offering) else { return false };
        let promised = Resources::from_quantities(&template.allocatable);
        if promised.extended().any(|(name, _)| node.allocatable.get(name) == 0) {
            return true;
        }
        let Some((_, elder)) = pool.elder.filter(|(_, elder)| *elder != id) else { return node.provider_id.is_empty() };
        let (drivers, elders_drivers) = (self.snapshot.volume_limits(id), self.snapshot.volume_limits(elder));
        let elder = self.snapshot.node(elder);
        (node.provider_id.is_empty() && !elder.provider_id.is_empty())
            || template.labels.keys().any(|key| elder.labels.contains_key(key) && !node.labels.contains_key(key))
            || template
                .volume_limits
                .keys()
                .any(|name| elders_drivers.contains_key(&**name) && !drivers.contains_key(&**name))
    }

    fn list_machines(&mut self) {
        let member_of: FxHashMap<_, _> =
            self.members.iter().enumerate().filter_map(|(at, member)| Some((member.node?, at))).collect();
        let vanished = self.vanished_instances();
        let machines = self.snapshot.nodes().map(|(id, node)| {
            let member = member_of.get(&id).copied();
            let has_vanished = |account: &Account| {
                account
                    .nodes
                    .get(node.name.as_str())
                    .is_some_and(|instance| vanished.contains(&(&account.name, instance)))
            };
            let state = match member {
                Some(member) => self.members[member].state,
                None if self.situation.memory.gone.contains_key(node.name.as_str()) => NodeState::Gone,
                None if !vanished.is_empty() && self.situation.accounts.iter().any(has_vanished) => NodeState::Gone,
                None if node.ready => NodeState::Ready,
                None => NodeState::Unready,
            };
            let member =
                member.filter(|_| node.annotations.get(AUTOSCALER_ENABLED).is_none_or(|value| value != "false"));
            Machine { id, member, state, usage: Usage::of(self.snapshot, id, self.settings, self.now) }
        });
        self.machines = machines.collect();
    }

    /// The account and ID of each instance that has had a Node and is no longer listed.
    fn vanished_instances(&self) -> FxHashSet<(&'a String, &'a str)> {
        let listed: FxHashSet<_> = self.members.iter().map(|member| member.key.as_str()).collect();
        let missing = self.situation.memory.joined.iter().filter(|key| !listed.contains(key.as_str()));
        let pools = || self.pools.iter().filter(|pool| pool.account.inventory.is_some());
        let id_in = |key: &'a str, pool: &Pool<'a>| key.strip_prefix(pool.group.name.as_str())?.strip_prefix('/');
        missing.flat_map(|key| pools().filter_map(move |pool| Some((&pool.account.name, id_in(key, pool)?)))).collect()
    }

    fn find_halt(&self) -> Option<Halt> {
        let any_ready = self.machines.iter().any(|machine| machine.state == NodeState::Ready);
        let no_ready_node = (!any_ready && !self.settings.scale_up.from_zero).then_some(Halt::NoReadyNode);
        self.unhealthy(self.members.iter()).or(no_ready_node)
    }

    /// Whether too many of these members' nodes are unready.
    pub fn unhealthy<'b>(&self, members: impl Iterator<Item = &'b Member<'b>>) -> Option<Halt> {
        let (mut unready, mut total) = (0, 0);
        for member in members.filter(|member| member.node.is_some()) {
            total += 1;
            unready += u32::from(member.state == NodeState::Unready);
        }
        let health = &self.settings.health;
        let too_many = f64::from(unready) * 100.0 > health.max_unready_percent * f64::from(total);
        (unready > health.ok_unready_count && too_many).then_some(Halt::Unhealthy { unready, total })
    }

    pub fn members_of<'b>(&'b self, pool: &'b Pool<'_>) -> impl Iterator<Item = &'b Member<'a>> + Clone {
        pool.members.iter().map(|member| &self.members[*member])
    }

    /// The expendable pods that run, each with its node.
    pub fn expendables(&self) -> impl Iterator<Item = (&Arc<Pod>, NodeId)> {
        let hosting = self.machines.iter().filter(|machine| machine.usage.expendables > 0);
        let pods = hosting.flat_map(|machine| self.snapshot.pods_on(machine.id).map(|pod| (pod, machine.id)));
        pods.filter(|(pod, _)| is_workload(pod) && is_expendable(pod, self.settings))
    }

    /// When the wait for a cloud controller to delete this Node ends.
    pub fn linger_deadline(&self, node: &str) -> Timestamp {
        let since = self.situation.memory.gone.get(node).copied().unwrap_or(self.now);
        after(since, LINGER_TIME.min(self.settings.health.provision_time))
    }

    /// Whether a Node has outlived its instance for longer than a cloud controller would let it.
    pub fn lingers(&self, machine: &Machine) -> bool {
        machine.state == NodeState::Gone && self.now >= self.linger_deadline(&self.snapshot.node(machine.id).name)
    }

    pub fn local_data(&self) -> &LocalData {
        self.local_data.get_or_init(|| LocalData::locate(self))
    }

    /// The volumes whose data does or may lie on an instance.
    pub fn data_on(&self, member: &Member<'_>) -> Vec<(&Volume, Tie)> {
        self.local_data().on(member.name, member.created, self.snapshot)
    }

    /// An object that cannot be decoded and may be on this node. A volume may be on any.
    pub fn unreadable_on(&self, node: &str) -> Option<&'a Unreadable> {
        self.situation.unreadable.iter().find(|object| match object.kind {
            Kind::Volume => true,
            Kind::Node => object.key.name == node,
            _ => object.node.as_deref() == Some(node),
        })
    }

    /// The place in [`Self::machines`] of the Node with this name.
    pub fn machine_named(&self, name: &str) -> Option<usize> {
        let id = self.snapshot.node_id(name)?;
        self.machines.binary_search_by_key(&id, |machine| machine.id).ok()
    }

    pub fn reference(&self, member: &Member<'_>) -> InstanceRef {
        let pool = &self.pools[member.pool];
        InstanceRef {
            provider: pool.account.name.clone(),
            group: pool.group.name.clone(),
            offering: member.offering.to_owned(),
            id: member.instance.map(|instance| instance.id.clone()).unwrap_or_default(),
            name: member.instance.map_or(member.name, |instance| &instance.name).to_owned(),
        }
    }
}

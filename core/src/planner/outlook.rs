//! The cluster as it will be once the work under way is done: what is coming has come, and what is going has gone.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tidewater_sim::wire::Kind;
use tidewater_sim::{Node, NodeId, Pod, Snapshot};

use super::headroom;
use super::offers::Offers;
use super::survey::{Machine, Member, Survey};
use super::taints::{CORDON, Meaning};
use super::usage::{ends_soon, is_expendable, is_workload};
use crate::names::{CORDONED, REMOVAL_TAINT};
use crate::plan::NodeState;

/// A node that pods may be placed on.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub id: NodeId,
    /// Its place in [`Survey::machines`], if it has a Node.
    pub machine: Option<usize>,
    pub pool: Option<usize>,
    pub offer: Option<usize>,
    pub arrival: Arrival,
    /// Whether pods that have no node yet were placed on it, or are nominated to it.
    pub awaited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It works, and has outlived its provision time or is in no group.
    Settled,
    /// It works, and is younger.
    Recent,
    /// It is ordered, booting or starting.
    Coming,
    /// This plan buys it.
    Planned,
}

impl Host {
    pub fn works(&self) -> bool {
        matches!(self.arrival, Arrival::Settled | Arrival::Recent)
    }

    pub fn planned(id: NodeId, offers: &Offers<'_>, offer: usize) -> Self {
        let pool = Some(offers[offer].pool);
        Self { id, machine: None, pool, offer: Some(offer), arrival: Arrival::Planned, awaited: false }
    }
}

#[derive(Clone, Default)]
pub struct Outlook {
    pub snapshot: Snapshot,
    /// In the order in which pending pods should try them.
    pub hosts: Vec<Host>,
    /// Pods that buy nothing but will want room, such as the replacements for those on nodes that are going.
    pub expected: Vec<Arc<Pod>>,
    /// The pods that drains have yet to evict, each with the node on which scale-down has kept room for it.
    pub displaced: Vec<(Arc<Pod>, NodeId)>,
}

impl Outlook {
    pub fn project(survey: &Survey<'_>, offers: &Offers<'_>) -> Self {
        let mut outlook = Self { snapshot: survey.snapshot.clone(), ..Self::default() };
        let up = &survey.settings.scale_up;
        let schedulers = up.compatible_schedulers.iter().chain(&up.bypassed_schedulers).chain(&up.allowed_schedulers);
        outlook.snapshot.set_scheduler_names(Some(schedulers.map(Into::into).collect()));

        // Adding comes before removing, so that no new node takes over the ID of a real one.
        for (number, member) in
            survey.members.iter().enumerate().filter(|(_, member)| member.state == NodeState::Booting)
        {
            if let Some(offer) = offers.like_member(member) {
                let id = offers[offer].blank.add_to(&mut outlook.snapshot, &format!("booting node {number}"));
                outlook.hosts.push(Host { arrival: Arrival::Coming, ..Host::planned(id, offers, offer) });
            }
        }
        for number in 0..survey.machines.len() {
            outlook.project_machine(survey, offers, number);
        }
        // A pod that will not preempt cannot have their room.
        if survey.snapshot.unbound_pods().all(|pod| pod.may_preempt() || is_expendable(pod, survey.settings)) {
            outlook.drop_expendables(survey);
        }
        outlook.sort_hosts(survey);
        outlook
    }

    /// Pods should land where they keep no unneeded node alive, and take no spare node that would be bought again.
    /// Beyond that the offers take turns, because pods that are spread can fill one zone only as fast as the others.
    fn sort_hosts(&mut self, survey: &Survey<'_>) {
        let mut turns = FxHashMap::<_, u32>::default();
        let (unneeded, snapshot) = (&survey.situation.memory.unneeded, &self.snapshot);
        self.hosts.sort_by_cached_key(|host| {
            let keeps_spares = host.pool.is_some_and(|pool| survey.pools[pool].group.headroom.nodes > 0);
            let is_spare = keeps_spares && headroom::is_empty(snapshot, host.id);
            let rank = (!host.works(), is_spare, unneeded.contains_key(snapshot.node(host.id).name.as_str()));
            (rank, *turns.entry((rank, host.offer)).and_modify(|turn| *turn += 1).or_default())
        });
    }

    fn project_machine(&mut self, survey: &Survey<'_>, offers: &Offers<'_>, number: usize) {
        let Machine { id, member, state, .. } = survey.machines[number];
        let pods = survey.snapshot.pods_on(id);
        if state == NodeState::Leaving || (state == NodeState::Gone && !survey.lingers(&survey.machines[number])) {
            // Other controllers replace a pod as soon as it is terminating, so its replacement is already known.
            let is_unreplaced =
                |pod: &Pod| pod.deleted.is_none() || pod.owner().is_some_and(|it| it.kind == "StatefulSet");
            let moves = |pod: &&Arc<Pod>| {
                state == NodeState::Leaving
                    && is_workload(pod)
                    && !is_expendable(pod, survey.settings)
                    && is_unreplaced(pod)
            };
            self.expected.extend(pods.filter(moves).map(|pod| pod.replacement()));
            return self.snapshot.remove_node(id);
        }
        let member = member.map(|member| &survey.members[member]);
        let offer = member.and_then(|member| offers.of_member(member));
        let is_young = member.is_some_and(|member| survey.now < member.deadline);
        let arrival = match state {
            NodeState::Ready if is_young => Arrival::Recent,
            NodeState::Ready => Arrival::Settled,
            NodeState::Starting => Arrival::Coming,
            _ => return,
        };
        let node = survey.snapshot.node(id);
        // Nobody knows how much room is left beside a pod that cannot be read.
        if survey.unreadable_on(&node.name).is_some_and(|object| object.kind != Kind::Volume) {
            return;
        }
        if let Some(member) = member.filter(|_| is_young) {
            let template = offer.map(|offer| offers[offer].blank.node());
            self.snapshot.replace_node(id, Arc::new(completed(survey, member, node, template)));
            add_missing_daemons(&mut self.snapshot, id);
        } else if member.is_some() && has_removal_marks(node) {
            self.snapshot.replace_node(id, Arc::new(without_removal_marks(node)));
        }
        if survey.situation.memory.given_up.get(node.name.as_str()).is_some_and(|it| !it.too_tight) {
            // The room of the pods that an abandoned drain has evicted is back sooner than a new node would be.
            pods.filter(|pod| ends_soon(pod, survey.now)).for_each(|pod| self.snapshot.unplace(pod, id));
        }
        let pool = member.map(|member| member.pool);
        let awaited = survey.snapshot.nominated_to(&node.name).any(|pod| !is_expendable(pod, survey.settings));
        self.hosts.push(Host { id, machine: Some(number), pool, offer, arrival, awaited });
    }

    /// Takes the expendable pods out, since any other pod may push them aside.
    pub fn drop_expendables(&mut self, survey: &Survey<'_>) {
        survey.expendables().for_each(|(pod, node)| self.snapshot.unplace(pod, node));
    }

    /// Takes from young nodes that already work whatever their template promised and they do not have.
    pub fn forget_promises(&mut self, survey: &Survey<'_>) {
        for host in self.hosts.iter().filter(|host| host.arrival == Arrival::Recent) {
            self.snapshot.replace_node(host.id, Arc::new(without_removal_marks(survey.snapshot.node(host.id))));
        }
    }

    /// Makes a node the last resort of pending pods.
    pub fn use_last(&mut self, node: &str) {
        let id = self.snapshot.node_id(node);
        self.hosts.sort_by_key(|host| Some(host.id) == id);
    }
}

/// Keeps room on a node for the DaemonSets whose pods are not there yet.
pub fn add_missing_daemons(snapshot: &mut Snapshot, id: NodeId) {
    for daemon in snapshot.daemon_pods_for(snapshot.node(id)) {
        let runs = snapshot.pods_on(id).any(|pod| pod.is_daemon() && pod.owner_key() == daemon.owner_key());
        if !runs && snapshot.free(id).covers(daemon.requests()) {
            snapshot.place(&daemon, id);
        }
    }
}

/// Whether a node bears the marks of a removal.
pub fn has_removal_marks(node: &Node) -> bool {
    node.has_taint(REMOVAL_TAINT) || node.annotations.contains_key(CORDONED)
}

pub fn without_removal_marks(node: &Node) -> Node {
    let (mut node, our_cordon) = (node.clone(), node.annotations.contains_key(CORDONED));
    node.taints.retain(|taint| taint.key != REMOVAL_TAINT && !(our_cordon && taint.key == CORDON));
    node.unschedulable &= !our_cordon;
    node
}

/// A young node as it will be when everything on it has started.
fn completed(survey: &Survey<'_>, member: &Member<'_>, node: &Node, template: Option<&Node>) -> Node {
    let mut node = without_removal_marks(node);
    let lasting =
        node.taints.iter().zip(survey.meanings(member, &node)).filter(|(_, meaning)| !Meaning::passes(*meaning));
    node.taints = lasting.map(|(taint, _)| taint.clone()).collect();
    let Some(template) = template else { return node };
    // A wrong value counts as a missing one. Otherwise each such node would buy the next, until the lesson is learned.
    node.labels =
        node.labels.iter().chain(template.labels.iter()).map(|(key, value)| (key.clone(), value.clone())).collect();
    for (resource, amount) in template.allocatable.iter() {
        if node.allocatable.get(resource) == 0 {
            node.allocatable.set(resource, amount);
        }
    }
    node.volume_limits = template.volume_limits.clone();
    node.simulated = true;
    node
}

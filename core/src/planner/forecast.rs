//! The one picture of the future: the cluster once what is coming has come, and what is going has gone.
//!
//! Scale-up adds its purchases to it and places the pending pods. Scale-down, consolidation and the second look at a
//! removal all start from the result.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_sim::placement::{FirstFit, Placements, Placer, Preemptible};
use tidewater_sim::wire::Kind;
use tidewater_sim::{Node, NodeId, Pod, Resources, Snapshot};

use super::feedback::node_pods;
use super::needs;
use super::offers::{OfferIx, Offers};
use super::scale_down::volumes;
use super::scale_up::Market;
use super::state::taints::{CORDON, Meaning};
use super::state::usage::{ends_slowly, ends_soon, is_expendable, is_replaced_late, is_workload};
use super::state::{ClusterState, GroupIx, InstanceInfo, NodeInfo};
use crate::Memory;
use crate::names::{CORDONED, REMOVAL_TAINT};
use crate::plan::NodeState;

/// A node of the forecast.
#[derive(Clone, Copy, Debug)]
pub struct ForecastNode {
    pub id: NodeId,
    pub group: Option<GroupIx>,
    pub offer: Option<OfferIx>,
    pub arrival: Arrival,
    /// Whether pods that have no node yet were placed on it, or are nominated to it.
    pub awaited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It is there, but has no room for pods: it is unready, or has an object on it that cannot be decoded.
    Closed,
    /// It works, and has outlived its provision time or is in no group.
    Settled,
    /// It works, and is younger.
    Recent,
    /// It is ordered, booting or starting.
    Coming,
    /// This plan buys it.
    Planned,
}

impl ForecastNode {
    pub fn works(&self) -> bool {
        matches!(self.arrival, Arrival::Settled | Arrival::Recent)
    }

    pub fn is_to_come(&self) -> bool {
        matches!(self.arrival, Arrival::Coming | Arrival::Planned)
    }

    pub fn new(id: NodeId, offers: &Offers<'_>, offer: OfferIx, arrival: Arrival) -> Self {
        Self { id, group: Some(offers[offer].group), offer: Some(offer), arrival, awaited: false }
    }
}

#[derive(Clone, Default)]
pub struct Forecast {
    pub snapshot: Snapshot,
    /// By ascending ID.
    pub nodes: Vec<ForecastNode>,
    /// The expendable pods. They are off their nodes, so that they fill no node and take no headroom in any phase.
    pub expendables: Preemptible,
    /// Pods that buy nothing but will want room, such as the replacements for those on nodes that are going.
    pub expected: Vec<Arc<Pod>>,
    /// Those of them that drains have yet to evict, each with the node on which room is kept for it.
    pub displaced: Placements,
    /// The terminating pods whose room is free sooner than a server could boot. They are off their nodes.
    pub ending: Placements,
    /// A node that pods are placed on only if they fit no other, because its removal is being judged again.
    pub last_resort: Option<NodeId>,
}

impl Forecast {
    /// The forecast before scale-up.
    pub fn new(market: &Market<'_>, memory: &Memory) -> Self {
        let Market { state, offers, .. } = market;
        let mut forecast = Self { snapshot: state.snapshot.clone(), ..Self::default() };
        let up = &state.settings.scale_up;
        let schedulers = up.compatible_schedulers.iter().chain(&up.bypassed_schedulers).chain(&up.allowed_schedulers);
        let only = (!up.compatible_schedulers.is_empty()).then(|| schedulers.map(Into::into).collect());
        forecast.snapshot.set_scheduler_names(only);

        // Adding comes before removing, so that no new node takes over the ID of a real one.
        let mut booting = Vec::new();
        for instance in state.instances.iter().filter(|instance| instance.state == NodeState::Booting) {
            if let Some(offer) = offers.like_instance(instance) {
                let id =
                    offers[offer].template.add_to(&mut forecast.snapshot, &format!("booting node {}", booting.len()));
                booting.push(ForecastNode::new(id, offers, offer, Arrival::Coming));
            }
        }
        for node in &state.nodes {
            if node.state == NodeState::Leaving || (node.state == NodeState::Gone && !state.lingers(node)) {
                forecast.take_out(state, node);
            } else if node.state != NodeState::Gone {
                forecast.take_in(market, memory, node);
            }
        }
        forecast.nodes.extend(booting);

        let crowded = state.nodes.iter().filter(|node| node.usage.expendables > 0);
        let pods = crowded.flat_map(|node| forecast.snapshot.pods_on(node.id).map(|pod| (pod.clone(), node.id)));
        let pods: Vec<_> = pods.filter(|(pod, _)| is_workload(pod) && is_expendable(pod, state.settings)).collect();
        forecast.expendables = Preemptible::take_off(&mut forecast.snapshot, pods);
        forecast
    }

    fn take_out(&mut self, state: &ClusterState<'_>, node: &NodeInfo) {
        // The replacement of a pod that is terminating or released is mostly known already.
        let is_unreplaced = |pod: &Pod| pod.deleted.is_none() || is_replaced_late(pod);
        let moves = |pod: &&Arc<Pod>| {
            is_workload(pod) && !is_expendable(pod, state.settings) && is_unreplaced(pod) && pod.origin().is_none()
        };
        if node.state == NodeState::Leaving {
            self.expected.extend(state.snapshot.pods_on(node.id).filter(moves).map(|pod| pod.replacement()));
        }
        self.snapshot.remove_node(node.id);
    }

    fn take_in(&mut self, Market { state, offers, .. }: &Market<'_>, memory: &Memory, info: &NodeInfo) {
        let (id, node) = (info.id, state.snapshot.node(info.id));
        let instance = info.instance.map(|instance| &state.instances[instance]);
        let offer = instance.and_then(|instance| offers.of_instance(instance));
        let young = instance.filter(|instance| state.now < instance.deadline);
        let arrival = match info.state {
            _ if state.unreadable_on(&node.name).is_some_and(|object| object.kind != Kind::Volume) => Arrival::Closed,
            NodeState::Ready if young.is_some() => Arrival::Recent,
            NodeState::Ready => Arrival::Settled,
            NodeState::Starting => Arrival::Coming,
            _ => Arrival::Closed,
        };
        if arrival == Arrival::Closed {
            self.snapshot.replace_node(id, Arc::new(Node { allocatable: Resources::default(), ..node.clone() }));
        } else if let Some(instance) = young {
            let template = offer.map(|offer| offers[offer].template.node());
            self.snapshot.replace_node(id, Arc::new(completed(state, instance, node, template)));
            node_pods::add_missing(&mut self.snapshot, id, memory, &state.groups[instance.group].spec.name);
        } else if instance.is_some() && has_removal_marks(node) {
            self.snapshot.replace_node(id, Arc::new(without_removal_marks(node)));
        }
        if arrival != Arrival::Closed && state.snapshot.requested(id).terminating > 0 {
            for pod in state.snapshot.pods_on(id).filter(|pod| ends_soon(pod, state.now) && !is_replaced_late(pod)) {
                self.snapshot.unplace(pod, id);
                self.ending.push((pod.clone(), id));
            }
        }
        let awaited =
            node.ready && state.snapshot.nominated_to(&node.name).any(|pod| !is_expendable(pod, state.settings));
        self.nodes.push(ForecastNode { id, group: instance.map(|instance| instance.group), offer, arrival, awaited });
    }

    /// The nodes in the order in which pods without a node should try them. They should land where they keep no
    /// unneeded node alive, and take no spare node that would be bought again. Beyond that the offers take turns,
    /// because pods that are spread can fill one zone only as fast as the others.
    pub fn nodes_by_preference(&self, market: &Market<'_>, memory: &Memory) -> Vec<ForecastNode> {
        let (mut nodes, mut turns) = (self.nodes.clone(), FxHashMap::<_, u32>::default());
        nodes.sort_by_cached_key(|node| {
            let name = self.snapshot.node(node.id).name.as_str();
            let (is_last, is_spare) =
                (self.last_resort == Some(node.id), needs::is_spare(market, &self.snapshot, node));
            let rank = (is_last, !node.works(), is_spare, memory.unneeded.contains_key(name));
            (rank, *turns.entry((rank, node.offer)).and_modify(|turn| *turn += 1).or_default())
        });
        nodes
    }

    /// Keeps room for the expected pods, so that no removal counts on it. One that fits nowhere will become pending,
    /// and is then scale-up's business.
    pub fn place_expected(&mut self, market: &Market<'_>, memory: &Memory) {
        if self.expected.is_empty() {
            return;
        }
        let leaving = market.state.instances.iter().filter(|instance| instance.state == NodeState::Leaving);
        leaving
            .flat_map(|it| volumes::pinned_claims(market.state, it))
            .for_each(|claim| self.snapshot.reset_claim(&claim));
        let nodes = self.nodes_by_preference(market, memory).iter().map(|node| node.id).collect();
        let mut placer = FirstFit::new(&self.snapshot, nodes, self.expendables.clone());
        for pod in std::mem::take(&mut self.expected) {
            let _ = placer.place_all(&mut self.snapshot, vec![pod], &mut self.displaced);
        }
        let real = |pod: &Pod| market.state.snapshot.pod(&pod.key).filter(|real| real.node_name.is_some());
        self.displaced.retain(|(pod, _)| real(pod).is_some());
        // A soft taint now would turn those pods away from the room that their drains have counted on.
        let destinations: FxHashSet<_> = self.displaced.iter().map(|(_, node)| *node).collect();
        self.nodes.iter_mut().for_each(|node| node.awaited |= destinations.contains(&node.id));
        // One that takes long to end keeps its room, but does not compete with the pods of the next drain.
        self.displaced.retain(|(pod, _)| real(pod).is_some_and(|real| !ends_slowly(real, market.state.now)));
    }

    /// The same forecast if nothing more were to arrive: no coming node, nothing that a young node still lacks, and
    /// no room that is yet to be freed. A removal may rely on no more than this.
    pub fn without_arrivals(&self, state: &ClusterState<'_>) -> Self {
        let mut present = self.clone();
        present.nodes.retain(|node| !node.is_to_come());
        std::mem::take(&mut present.ending).iter().for_each(|(pod, node)| present.snapshot.place(pod, *node));
        for node in present.nodes.iter().filter(|node| node.arrival == Arrival::Recent) {
            present.snapshot.replace_node(node.id, Arc::new(without_removal_marks(state.snapshot.node(node.id))));
        }
        present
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
fn completed(state: &ClusterState<'_>, instance: &InstanceInfo<'_>, node: &Node, template: Option<&Node>) -> Node {
    let mut node = without_removal_marks(node);
    if state.may_be_starting(instance) {
        let lasting = state.taints_of(instance, &node).filter(|(_, meaning)| !Meaning::passes(*meaning));
        node.taints = lasting.map(|(taint, _)| taint.clone()).collect();
    }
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

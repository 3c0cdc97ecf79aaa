//! The one definition of what a forecast is short of.
//!
//! A pod without a node is short, and so is each group's [`Shortfall`]. Scale-up buys for exactly that, and the judge of
//! scale-down passes nothing that adds to it.

use tidewater_provider::Headroom;
use tidewater_sim::{NodeId, Resources, Snapshot};

use super::feedback::node_pods;
use super::forecast::{Arrival, Forecast, ForecastNode};
use super::scale_up::Market;
use super::state::usage::{is_scheduled_workload, is_workload};
use super::state::{GroupInfo, GroupIx, InstanceInfo};
use crate::plan::{Keep, Limit, NodeState};

/// What a group lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shortfall {
    /// The nodes that it has fewer than its minimum.
    pub minimum: u32,
    pub spare_nodes: u32,
    pub spare_slots: u32,
}

impl Shortfall {
    /// Of `nodes`, it reads those that are in the group and in the snapshot.
    pub fn of(market: &Market<'_>, group: GroupIx, snapshot: &Snapshot, nodes: &[ForecastNode]) -> Self {
        let spec = market.state.groups[group].spec;
        Self::among(market, group, (spec.min, &spec.headroom), snapshot, [nodes; 3])
    }

    /// The part of that which is bought now. Shortly before a scheduled change a group keeps more than it buys.
    pub fn due(market: &Market<'_>, group: GroupIx, snapshot: &Snapshot, nodes: &[ForecastNode]) -> Self {
        Self::among(market, group, due(&market.state.groups[group]), snapshot, [nodes; 3])
    }

    /// The same, given the nodes that may count toward each of the three. It reads only as many as it must.
    fn among(
        market: &Market<'_>,
        group: GroupIx,
        (min, headroom): (u32, &Headroom),
        snapshot: &Snapshot,
        nodes: [&[ForecastNode]; 3],
    ) -> Self {
        let lacks = |mut wanted: u32, nodes: &[ForecastNode], gives: &dyn Fn(&ForecastNode) -> u32| {
            let mut own = nodes.iter().filter(|node| node.group == Some(group) && snapshot.has_node(node.id));
            while wanted > 0
                && let Some(node) = own.next()
            {
                wanted = wanted.saturating_sub(gives(node));
            }
            wanted
        };
        let [all, empty, roomy] = nodes;
        Self {
            minimum: lacks(min, all, &|_| 1),
            spare_nodes: lacks(headroom.nodes, empty, &|node| is_spare(market, snapshot, node).into()),
            spare_slots: lacks(headroom.slots, roomy, &|node| slots_on(market, snapshot, node, headroom)),
        }
    }
}

/// The minimum and the headroom that are bought for.
pub fn due<'a>(group: &GroupInfo<'a>) -> (u32, &'a Headroom) {
    group.outlook.map_or((group.spec.min, &group.spec.headroom), |outlook| (outlook.due.min, &outlook.due.headroom))
}

pub fn keeps_headroom(headroom: &Headroom) -> bool {
    headroom.nodes > 0 || headroom.slots > 0
}

/// How many slots some room holds.
pub fn slots_in(room: &Resources, headroom: &Headroom) -> u32 {
    let needs = [(room.cpu, headroom.cpu.millis()), (room.memory, headroom.memory.units()), (room.pods, 1)];
    let fits = needs.into_iter().filter(|(_, each)| *each > 0).map(|(free, each)| free / each);
    fits.min().unwrap_or(0).clamp(0, u32::MAX.into()) as u32
}

/// Whether a node takes the pods that a new one of its group would, unlike one that an operator has closed.
fn is_open(market: &Market<'_>, snapshot: &Snapshot, node: &ForecastNode) -> bool {
    let offer = node.offer.or_else(|| market.offers.of_group(node.group?).next());
    let usual = offer.map_or(&[][..], |offer| &market.offers[offer].template.node().taints);
    let real = snapshot.node(node.id);
    let repels = real.taints.iter().any(|taint| taint.repels() && !usual.contains(taint));
    node.arrival != Arrival::Closed && !real.unschedulable && !repels
}

/// How many of its group's slots a node holds.
fn spare_slots(market: &Market<'_>, snapshot: &Snapshot, node: &ForecastNode) -> u32 {
    node.group.map_or(0, |group| slots_on(market, snapshot, node, &market.state.groups[group].spec.headroom))
}

fn slots_on(market: &Market<'_>, snapshot: &Snapshot, node: &ForecastNode, headroom: &Headroom) -> u32 {
    if headroom.slots > 0 && is_open(market, snapshot, node) { slots_in(snapshot.free(node.id), headroom) } else { 0 }
}

/// Whether the group's two newest nodes add nothing to its headroom although no scheduled pod has taken them, as when
/// each comes with a cordon. A third would be no better.
pub fn is_headroom_in_vain(market: &Market<'_>, group: GroupIx, forecast: &Forecast) -> bool {
    let (state, snapshot) = (market.state, &forecast.snapshot);
    let headroom = &state.groups[group].spec.headroom;
    let is_useless = |id: NodeId| {
        let node = forecast.nodes.iter().find(|node| node.id == id && node.arrival != Arrival::Coming);
        node.filter(|_| !state.snapshot.pods_on(id).any(|pod| is_scheduled_workload(pod))).is_some_and(|node| {
            (headroom.nodes > 0 && !is_spare(market, snapshot, node))
                || (headroom.slots > 0 && spare_slots(market, snapshot, node) == 0)
        })
    };
    let instances = state.instances_of(&state.groups[group]).filter(|_| keeps_headroom(headroom));
    let mut instances: Vec<_> = instances.filter(|instance| instance.counts()).collect();
    instances.sort_by_key(|instance| instance.created);
    let is_dud =
        |instance: &&InstanceInfo<'_>| instance.state == NodeState::Ready && instance.node.is_some_and(is_useless);
    instances.last_chunk::<2>().is_some_and(|newest| newest.iter().all(is_dud))
}

/// Whether a node counts as one of the empty nodes that its group keeps.
pub fn is_spare(market: &Market<'_>, snapshot: &Snapshot, node: &ForecastNode) -> bool {
    let Some(group) = node.group.filter(|group| market.state.groups[*group].spec.headroom.nodes > 0) else {
        return false;
    };
    let mut workloads = snapshot.pods_on(node.id).filter(|pod| is_workload(pod));
    workloads.all(|pod| node_pods::is_agent(pod, &market.agents[group])) && is_open(market, snapshot, node)
}

/// The groups that have a minimum or headroom, before a disruption.
pub struct Baseline(Vec<GroupBaseline>);

/// A disruption only takes room away, so no node outside these lists can make up for it.
struct GroupBaseline {
    group: GroupIx,
    short: Shortfall,
    all: Vec<ForecastNode>,
    empty: Vec<ForecastNode>,
    roomy: Vec<ForecastNode>,
}

impl Baseline {
    pub fn of(market: &Market<'_>, snapshot: &Snapshot, nodes: &[ForecastNode]) -> Self {
        let has_needs = |group: GroupIx| {
            let spec = market.state.groups[group].spec;
            spec.min > 0 || keeps_headroom(&spec.headroom)
        };
        let mut nodes: Vec<_> = nodes.iter().copied().filter(|node| node.group.is_some_and(has_needs)).collect();
        nodes.sort_by_key(|node| node.group);
        let of_group = |own: &[ForecastNode]| {
            let (group, present) = (own[0].group?, own.iter().copied().filter(|node| snapshot.has_node(node.id)));
            Some(GroupBaseline {
                group,
                short: Shortfall::of(market, group, snapshot, own),
                all: own.to_vec(),
                empty: present.clone().filter(|node| is_spare(market, snapshot, node)).collect(),
                roomy: present.filter(|node| spare_slots(market, snapshot, node) > 0).collect(),
            })
        };
        Self(nodes.chunk_by(|a, b| a.group == b.group).filter_map(of_group).collect())
    }

    /// Counts a node that the disruption buys.
    pub fn add(&mut self, node: ForecastNode) {
        if let Some(own) = self.0.iter_mut().find(|own| node.group == Some(own.group)) {
            [&mut own.all, &mut own.empty, &mut own.roomy].into_iter().for_each(|nodes| nodes.push(node));
        }
    }

    /// Checks that no group lacks more headroom than it did, and that none of `shrunk` is further from its minimum.
    /// The `exempt` groups may be.
    pub fn check(
        &self,
        market: &Market<'_>,
        snapshot: &Snapshot,
        shrunk: &[GroupIx],
        exempt: &[GroupIx],
    ) -> Result<(), Keep> {
        for GroupBaseline { group, short: before, all, empty, roomy } in &self.0 {
            let (spec, has_shrunk) = (market.state.groups[*group].spec, shrunk.contains(group));
            if exempt.contains(group) || (!has_shrunk && !keeps_headroom(&spec.headroom)) {
                continue;
            }
            let now = Shortfall::among(market, *group, (spec.min, &spec.headroom), snapshot, [all, empty, roomy]);
            if has_shrunk && now.minimum > before.minimum {
                return Err(Keep::Minimum { limit: Limit::GroupSize(spec.min) });
            } else if now.spare_nodes > before.spare_nodes || now.spare_slots > before.spare_slots {
                return Err(Keep::Headroom);
            }
        }
        Ok(())
    }

    /// The nodes that are the groups' empty ones, preferring those that come first by `rank`.
    pub fn spares<K: Ord>(&self, market: &Market<'_>, snapshot: &Snapshot, rank: impl Fn(NodeId) -> K) -> Vec<NodeId> {
        let of_group = |GroupBaseline { group, empty: nodes, .. }: &GroupBaseline| {
            let mut empty: Vec<_> =
                nodes.iter().filter(|node| is_spare(market, snapshot, node)).map(|node| node.id).collect();
            empty.sort_by_cached_key(|node| rank(*node));
            empty.into_iter().take(market.state.groups[*group].spec.headroom.nodes as usize)
        };
        self.0.iter().flat_map(of_group).collect()
    }
}

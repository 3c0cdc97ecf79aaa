//! The one definition of what a forecast is short of.
//!
//! A pod without a node is short, and so is each group's [`Shortfall`]. Scale-up buys for exactly that, and the judge of
//! scale-down passes nothing that adds to it.

use tidewater_provider::Headroom;
use tidewater_sim::{NodeId, Resources, Snapshot};

use super::feedback::node_pods;
use super::forecast::{Arrival, ForecastNode};
use super::scale_up::Market;
use super::state::GroupIx;
use super::state::usage::is_workload;
use crate::plan::{Keep, Limit};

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
        let mut short = Self { minimum: spec.min, spare_nodes: spec.headroom.nodes, spare_slots: spec.headroom.slots };
        let mut own = nodes.iter().filter(|node| node.group == Some(group) && snapshot.has_node(node.id));
        while short != Self::default()
            && let Some(node) = own.next()
        {
            short.minimum = short.minimum.saturating_sub(1);
            short.spare_nodes = short.spare_nodes.saturating_sub(is_spare(market, snapshot, node).into());
            if short.spare_slots > 0 && is_open(market, snapshot, node) {
                short.spare_slots = short.spare_slots.saturating_sub(slots_in(snapshot.free(node.id), &spec.headroom));
            }
        }
        short
    }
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

/// Whether a node counts as one of the empty nodes that its group keeps.
pub fn is_spare(market: &Market<'_>, snapshot: &Snapshot, node: &ForecastNode) -> bool {
    let Some(group) = node.group.filter(|group| market.state.groups[*group].spec.headroom.nodes > 0) else {
        return false;
    };
    let mut workloads = snapshot.pods_on(node.id).filter(|pod| is_workload(pod));
    workloads.all(|pod| node_pods::is_agent(pod, &market.agents[group])) && is_open(market, snapshot, node)
}

/// The groups that have a minimum or headroom, each with its nodes and what it lacks before a disruption.
pub struct Baseline(Vec<(GroupIx, Vec<ForecastNode>, Shortfall)>);

impl Baseline {
    pub fn of(market: &Market<'_>, snapshot: &Snapshot, nodes: &[ForecastNode]) -> Self {
        let has_needs = |group: GroupIx| {
            let spec = market.state.groups[group].spec;
            spec.min > 0 || keeps_headroom(&spec.headroom)
        };
        let mut nodes: Vec<_> = nodes.iter().copied().filter(|node| node.group.is_some_and(has_needs)).collect();
        nodes.sort_by_key(|node| node.group);
        let of_group = |own: &[ForecastNode]| {
            own[0].group.map(|group| (group, own.to_vec(), Shortfall::of(market, group, snapshot, own)))
        };
        Self(nodes.chunk_by(|a, b| a.group == b.group).filter_map(of_group).collect())
    }

    /// Counts a node that the disruption buys.
    pub fn add(&mut self, node: ForecastNode) {
        self.0.iter_mut().filter(|(group, ..)| node.group == Some(*group)).for_each(|(_, nodes, _)| nodes.push(node));
    }

    /// Checks that no group lacks more headroom than it did, and that none of `shrunk` is further from its minimum.
    pub fn check(&self, market: &Market<'_>, snapshot: &Snapshot, shrunk: &[GroupIx]) -> Result<(), Keep> {
        for (group, nodes, before) in &self.0 {
            let (spec, has_shrunk) = (market.state.groups[*group].spec, shrunk.contains(group));
            if !has_shrunk && !keeps_headroom(&spec.headroom) {
                continue;
            }
            let now = Shortfall::of(market, *group, snapshot, nodes);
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
        let of_group = |(group, nodes, _): &(GroupIx, Vec<ForecastNode>, _)| {
            let mut empty: Vec<_> =
                nodes.iter().filter(|node| is_spare(market, snapshot, node)).map(|node| node.id).collect();
            empty.sort_by_cached_key(|node| rank(*node));
            empty.into_iter().take(market.state.groups[*group].spec.headroom.nodes as usize)
        };
        self.0.iter().flat_map(of_group).collect()
    }
}

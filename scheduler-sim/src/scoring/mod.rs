//! The scoring plugins of kube-scheduler 1.34's default profile, with their rounding.
//!
//! Scoring registers no counter: a counter is updated by every placement, and tells apart pods that would otherwise be
//! packed as one class. What a pod's own rules count is added up from the topology index when it is asked for.

mod node;
mod pod_affinity;
mod spread;

use crate::snapshot::Slot;
use crate::{NodeId, Pod, Probe, Snapshot};

/// The most that a plugin gives a node, before its weight.
const MAX_SCORE: i64 = 100;

/// A plugin of the scheduler that scores nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Scorer {
    /// Prefers few `PreferNoSchedule` taints that the pod does not tolerate.
    TaintToleration,
    /// Follows the pod's preferred node affinity.
    NodeAffinity,
    /// Follows the pod's `ScheduleAnyway` constraints, or else spreads the pods of its controller.
    PodTopologySpread,
    /// Follows the preferred pod affinities of the pod and of the pods on nodes, and the latter's required affinity.
    InterPodAffinity,
    /// Prefers the largest share of free cpu and memory.
    NodeResourcesFit,
    /// Prefers equal shares of cpu and memory in use.
    NodeResourcesBalancedAllocation,
}

impl Scorer {
    /// Every plugin that is modelled.
    pub const ALL: &[Self] = &[
        Self::TaintToleration,
        Self::NodeAffinity,
        Self::PodTopologySpread,
        Self::InterPodAffinity,
        Self::NodeResourcesFit,
        Self::NodeResourcesBalancedAllocation,
    ];

    fn weight(self) -> i64 {
        match self {
            Self::TaintToleration => 3,
            Self::NodeAffinity | Self::PodTopologySpread | Self::InterPodAffinity => 2,
            Self::NodeResourcesFit | Self::NodeResourcesBalancedAllocation => 1,
        }
    }
}

/// One pod, and the feasible nodes that compete for it.
struct Contest<'a> {
    snapshot: &'a Snapshot,
    pod: &'a Pod,
    nodes: &'a [NodeId],
}

/// From 0 to [`MAX_SCORE`] for each node of a contest, or `None` if the plugin cannot tell them apart.
type Scores = Option<Vec<i64>>;

impl Snapshot {
    /// Those of `among` that pass the filters and tie for the highest total score, in the order of `among`. The
    /// scheduler would pick any one of them. Empty if none fits; nodes that have been removed are skipped.
    ///
    /// Like the scheduler, it stops looking once it has enough feasible nodes: 100 or a share of the cluster, whichever
    /// is more. It starts at the front of `among`.
    ///
    /// `probe` decides where the pod fits, and may be that of its class. `pod` gives the preferences. The pod should be
    /// on no node, or it counts as its own neighbour.
    pub fn best_nodes(&self, pod: &Pod, probe: &Probe, among: &[NodeId]) -> Vec<NodeId> {
        let feasible = among.iter().copied().filter(|&id| self.has_node(id) && self.fits(probe, id));
        let nodes: Vec<NodeId> = feasible.take(feasible_nodes_to_find(self.nodes.count())).collect();
        if nodes.len() < 2 {
            return nodes;
        }
        let mut totals = vec![0; nodes.len()];
        for scores in Scorer::ALL.iter().filter_map(|scorer| self.scores(*scorer, pod, &nodes)) {
            totals.iter_mut().zip(scores).for_each(|(total, score)| *total += score);
        }
        let best = totals.iter().copied().max();
        nodes.into_iter().zip(totals).filter(|(_, total)| Some(*total) == best).map(|(id, _)| id).collect()
    }

    /// What one plugin adds to the total of each of the `feasible` nodes, its weight included. `None` stands for the
    /// same score on every node.
    pub fn scores(&self, scorer: Scorer, pod: &Pod, feasible: &[NodeId]) -> Option<Vec<i64>> {
        let contest = Contest { snapshot: self, pod, nodes: feasible };
        let mut scores = match scorer {
            Scorer::TaintToleration => contest.taints(),
            Scorer::NodeAffinity => contest.node_affinity(),
            Scorer::PodTopologySpread => contest.spread(),
            Scorer::InterPodAffinity => contest.pod_affinity(),
            Scorer::NodeResourcesFit => contest.least_allocated(),
            Scorer::NodeResourcesBalancedAllocation => contest.balanced_allocation(),
        }?;
        scores.iter_mut().for_each(|score| *score *= scorer.weight());
        Some(scores)
    }
}

impl<'a> Contest<'a> {
    fn slots(&self) -> impl Iterator<Item = &'a Slot> + use<'a> {
        let all = &self.snapshot.nodes;
        self.nodes.iter().map(|id| &all[*id])
    }
}

/// How many feasible nodes the scheduler scores: half of a small cluster, falling to a twentieth of a huge one.
fn feasible_nodes_to_find(cluster_size: usize) -> usize {
    let percent = 50usize.saturating_sub(cluster_size / 125).max(5);
    (cluster_size * percent / 100).max(100)
}

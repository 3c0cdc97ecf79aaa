//! Picking a node for one pod at a time.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_sim::{NodeId, Pod, Probe, Resources, Snapshot};

use crate::planner::headroom;

/// Picks nodes for pods.
pub trait Chooser {
    fn choose(&mut self, snapshot: &Snapshot, pod: &Pod, probe: &Arc<Probe>) -> Option<NodeId>;

    /// Notes that a node's free room has changed.
    fn refresh(&mut self, _snapshot: &Snapshot, _node: NodeId) {}

    /// Some nodes that may have come near to taking a pod that fits none.
    fn near_misses(&self, snapshot: &Snapshot, probe: &Probe) -> Vec<NodeId>;
}

/// Chooses as the default scheduler does: the emptiest node, then one with a soft taint, and last one on which it
/// would have to preempt.
pub struct LikeTheScheduler<'a> {
    pub nodes: &'a [NodeId],
    pub shunned: &'a FxHashSet<NodeId>,
    /// The room that the snapshot shows as free and that expendable pods hold.
    pub lent: FxHashMap<NodeId, Resources>,
}

fn emptiness(free: &Resources, whole: &Resources, probe: &Probe) -> f64 {
    let asked = probe.requests();
    let left = |free: i64, asked: i64, whole: i64| free.saturating_sub(asked) as f64 / whole.max(1) as f64;
    left(free.cpu, asked.cpu, whole.cpu) + left(free.memory, asked.memory, whole.memory)
}

impl Chooser for LikeTheScheduler<'_> {
    fn choose(&mut self, snapshot: &Snapshot, _: &Pod, probe: &Arc<Probe>) -> Option<NodeId> {
        let mut best: Option<((bool, bool, f64), NodeId)> = None;
        for &node in self.nodes.iter().filter(|node| snapshot.free(**node).covers(probe.requests())) {
            let mut vacant = Cow::Borrowed(snapshot.free(node));
            self.lent.get(&node).into_iter().for_each(|lent| vacant.to_mut().sub(lent));
            let score = if vacant.covers(probe.requests()) {
                (true, !self.shunned.contains(&node), emptiness(&vacant, &snapshot.node(node).allocatable, probe))
            } else {
                // Preemption heeds no soft taint, so it may well pick a spare node.
                (false, headroom::is_empty(snapshot, node), 0.0)
            };
            if best.is_none_or(|(most, _)| score > most) && snapshot.fits(probe, node) {
                best = Some((score, node));
            }
        }
        best.map(|(_, node)| node)
    }

    fn near_misses(&self, snapshot: &Snapshot, _: &Probe) -> Vec<NodeId> {
        self.nodes.iter().copied().filter(|node| snapshot.has_node(*node)).collect()
    }
}

//! Finding new homes for the pods of nodes that go.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_sim::{NodeId, Pod, Probe, Rejection, Resources, Snapshot};

use super::screen::Candidate;
use crate::plan::Keep;
use crate::planner::usage::is_workload;

/// Picks nodes for pods.
pub trait Chooser {
    fn choose(&mut self, snapshot: &Snapshot, pod: &Pod, probe: &Arc<Probe>) -> Option<NodeId>;

    /// Notes that a node's free room has changed.
    fn refresh(&mut self, _snapshot: &Snapshot, _node: NodeId) {}

    /// Some nodes that may have come near to taking a pod that fits none.
    fn near_misses(&self, snapshot: &Snapshot, probe: &Probe) -> Vec<NodeId>;
}

/// Where pods went.
pub type Seats = Vec<(Arc<Pod>, NodeId)>;

/// Stand-ins for the pods that would replace those on a node.
pub fn replacements(snapshot: &Snapshot, node: NodeId) -> impl Iterator<Item = Arc<Pod>> + '_ {
    snapshot.pods_on(node).iter().filter(|pod| pod.deleted.is_none() && is_workload(pod)).map(|pod| pod.stand_in())
}

/// Takes nodes out of a snapshot, and returns the replacements for their pods, smallest first.
pub fn lift(snapshot: &mut Snapshot, nodes: &[&Candidate<'_>]) -> Vec<Arc<Pod>> {
    let mut pods = Vec::new();
    for candidate in nodes {
        pods.extend(replacements(snapshot, candidate.id()));
        snapshot.remove_node(candidate.id());
        candidate.releases.iter().for_each(|release| snapshot.reset_claim(&release.claim));
    }
    pods.sort_by_key(|pod| pod.requests().bulk());
    pods
}

/// Places every pod, in order, adding to `seats`. A pod that depends on others is tried again after them.
pub fn seat(
    snapshot: &mut Snapshot,
    mut pods: Vec<Arc<Pod>>,
    chooser: &mut impl Chooser,
    seats: &mut Seats,
) -> Result<(), Keep> {
    while !pods.is_empty() {
        let (tried, mut later) = (pods.len(), Vec::new());
        for pod in pods {
            let probe = snapshot.probe_unbound(&pod);
            if let Some(node) = probe.blocked().is_none().then(|| chooser.choose(snapshot, &pod, &probe)).flatten() {
                snapshot.place(&pod, node);
                chooser.refresh(snapshot, node);
                seats.push((pod, node));
            } else if (pod.has_hard_spread() || pod.has_pod_affinity()) && later.len() + 1 < tried {
                later.push(pod);
            } else {
                let missed = || nearest_miss(snapshot, &probe, chooser.near_misses(snapshot, &probe));
                return Err(Keep::NoRoom {
                    pod: pod.key.clone(),
                    rejection: probe.blocked().cloned().or_else(missed).map(Box::new),
                });
            }
        }
        pods = later;
    }
    Ok(())
}

/// The rejection by the node that passes most filters and has most room. The emptiest is often a tainted control plane.
fn nearest_miss(snapshot: &Snapshot, probe: &Probe, nodes: Vec<NodeId>) -> Option<Rejection> {
    let rejections = nodes.into_iter().filter_map(|node| Some((snapshot.check(probe, node).err()?, node)));
    rejections.max_by_key(|(rejection, node)| (rejection.filter(), snapshot.free(*node).cpu)).map(|(it, _)| it)
}

/// Chooses as the default scheduler does: the emptiest node, then one with a soft taint, and last one on which it
/// would have to preempt.
pub struct LikeTheScheduler<'a> {
    pub nodes: &'a [NodeId],
    pub shunned: &'a FxHashSet<NodeId>,
    /// The room that the snapshot shows as free and that expendable pods hold.
    pub lent: FxHashMap<NodeId, Resources>,
}

fn emptiness(snapshot: &Snapshot, node: NodeId, probe: &Probe) -> f64 {
    let (free, whole, asked) = (snapshot.free(node), &snapshot.node(node).allocatable, probe.requests());
    let left = |free: i64, asked: i64, whole: i64| free.saturating_sub(asked) as f64 / whole.max(1) as f64;
    left(free.cpu, asked.cpu, whole.cpu) + left(free.memory, asked.memory, whole.memory)
}

impl Chooser for LikeTheScheduler<'_> {
    fn choose(&mut self, snapshot: &Snapshot, _: &Pod, probe: &Arc<Probe>) -> Option<NodeId> {
        let mut best: Option<((bool, bool, f64), NodeId)> = None;
        for &node in self.nodes.iter().filter(|node| snapshot.free(**node).covers(probe.requests())) {
            let is_vacant = self.lent.get(&node).is_none_or(|lent| {
                let mut vacant = snapshot.free(node).clone();
                vacant.sub(lent);
                vacant.covers(probe.requests())
            });
            let score = (is_vacant, !self.shunned.contains(&node), emptiness(snapshot, node, probe));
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

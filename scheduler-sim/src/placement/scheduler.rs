//! The one imitation of where kube-scheduler puts a pod.

use std::sync::Arc;

use super::{Placements, Placer, Preemptible, Stranded, place_each};
use crate::{NodeId, Pod, Probe, Snapshot};

/// Picks the node with the highest score, and preempts only where no node has room.
pub struct Scheduler<'a> {
    /// The nodes that may take pods. The real scheduler breaks ties by chance; here the first node wins them.
    pub nodes: &'a [NodeId],
    /// [`Placer::place_all`] puts these pods back while it works, since the real scheduler sees them.
    pub preemptible: &'a Preemptible,
}

impl Placer for Scheduler<'_> {
    fn choose(&mut self, snapshot: &mut Snapshot, pod: &Pod, probe: &Arc<Probe>) -> Option<NodeId> {
        if let Some(node) = snapshot.best_nodes(pod, probe, self.nodes).first() {
            return Some(*node);
        }
        self.preemptible.nodes().next().filter(|_| pod.may_preempt())?;
        self.nodes.iter().copied().find(|&node| {
            let before = snapshot.checkpoint();
            self.preemptible.withdraw(snapshot, node);
            let fits = snapshot.has_node(node) && snapshot.fits(probe, node);
            if fits {
                snapshot.commit(before)
            } else {
                snapshot.rollback(before)
            }
            fits
        })
    }

    fn near_misses(&self, snapshot: &Snapshot, _: &Probe) -> Vec<NodeId> {
        self.nodes.iter().copied().filter(|node| snapshot.has_node(*node)).collect()
    }

    fn place_all(
        &mut self,
        snapshot: &mut Snapshot,
        pods: Vec<Arc<Pod>>,
        placed: &mut Placements,
    ) -> Result<(), Stranded> {
        let preemptible = self.preemptible;
        preemptible.nodes().for_each(|node| preemptible.restore(snapshot, node));
        let outcome = place_each(self, snapshot, pods, placed);
        preemptible.nodes().for_each(|node| preemptible.withdraw(snapshot, node));
        outcome
    }
}

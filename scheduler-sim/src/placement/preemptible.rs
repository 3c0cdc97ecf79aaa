//! Pods whose room is free for any pod that preempts, and taken for one that does not.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{NodeId, Pod, Probe, Snapshot};

/// Pods that have been taken off their nodes in a snapshot, since other pods may push them aside. `Clone` is cheap.
#[derive(Clone, Default)]
pub struct Preemptible(Arc<BTreeMap<NodeId, Vec<Arc<Pod>>>>);

impl Preemptible {
    /// Takes the pods off their nodes.
    pub fn take_off(snapshot: &mut Snapshot, pods: impl IntoIterator<Item = (Arc<Pod>, NodeId)>) -> Self {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (pod, node) in pods {
            snapshot.unplace(&pod, node);
            by_node.entry(node).or_default().push(pod);
        }
        Self(Arc::new(by_node))
    }

    /// Whether a pod fits on a node: in their room if it preempts, and else beside them.
    #[inline]
    pub fn fits(&self, snapshot: &mut Snapshot, pod: &Pod, probe: &Probe, node: NodeId) -> bool {
        if pod.may_preempt() || !self.0.contains_key(&node) {
            return snapshot.fits(probe, node);
        }
        let before = snapshot.checkpoint();
        self.restore(snapshot, node);
        let fits = snapshot.fits(probe, node);
        snapshot.rollback(before);
        fits
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.0.keys().copied()
    }

    pub(super) fn restore(&self, snapshot: &mut Snapshot, node: NodeId) {
        self.0.get(&node).into_iter().flatten().for_each(|pod| snapshot.place(pod, node));
    }

    pub(super) fn withdraw(&self, snapshot: &mut Snapshot, node: NodeId) {
        self.0.get(&node).into_iter().flatten().for_each(|pod| snapshot.unplace(pod, node));
    }
}

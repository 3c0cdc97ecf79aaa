//! The scheduler's filters, in its order.

mod node;
mod pods;
mod volumes;

use std::sync::Arc;

use crate::model::shape::Shape;
use crate::rejection::{Reason, forbid, require};
use crate::snapshot::Slot;
use crate::{Node, NodeId, Pod, Probe, Rejection, Snapshot};

/// One pod on one node.
struct Trial<'a> {
    snapshot: &'a Snapshot,
    probe: &'a Probe,
    shape: &'a Shape,
    id: NodeId,
    slot: &'a Slot,
    node: &'a Node,
    /// Pods that are nominated to the node, and that the scheduler therefore takes to be on it.
    nominees: Vec<&'a Pod>,
}

impl Snapshot {
    /// Whether the scheduler would accept the pod on the node, with the first reason if not.
    pub fn check(&self, probe: &Probe, node: NodeId) -> Result<(), Rejection> {
        Trial::new(self, probe, node).run(|verdict| verdict)
    }

    /// The verdict of [`Self::check`], without the cost of a reason.
    #[inline]
    pub fn fits(&self, probe: &Probe, node: NodeId) -> bool {
        self.free(node).covers(probe.requests()) && Trial::new(self, probe, node).run::<()>(|verdict| verdict).is_ok()
    }

    /// The first reason of every filter that rejects the pod on the node; empty if it fits.
    pub fn rejections(&self, probe: &Probe, node: NodeId) -> Vec<Rejection> {
        let mut all = Vec::new();
        let outcome = Trial::new(self, probe, node).run(|verdict| {
            all.extend(verdict.err().filter(|rejection| !all.contains(rejection)));
            Ok(())
        });
        all.extend(outcome.err());
        all
    }
}

impl<'a> Trial<'a> {
    #[inline]
    fn new(snapshot: &'a Snapshot, probe: &'a Probe, id: NodeId) -> Self {
        let (slot, shape) = (&snapshot.nodes[id], &*probe.demands.shape);
        let mut nominees = Vec::new();
        if snapshot.has_nominations() {
            let comes_first =
                |pod: &&Pod| pod.priority() >= shape.priority && probe.demands.nominee.as_deref() != Some(&pod.key);
            nominees.extend(snapshot.nominated_to(&slot.node.name).map(Arc::as_ref).filter(comes_first));
        }
        Self { snapshot, probe, shape, id, slot, node: &slot.node, nominees }
    }

    /// Hands each filter's verdict to `then`, and stops when that fails.
    #[inline]
    fn run<R: Reason>(&self, mut then: impl FnMut(Result<(), R>) -> Result<(), R>) -> Result<(), R> {
        require(self.slot.present, || Rejection::NodeRemoved)?;
        then(forbid(self.probe.refusal.as_ref(), Rejection::clone))?;
        let has_volumes = !self.probe.demands.needs.is_empty() || !self.shape.disks.is_empty();
        if has_volumes {
            then(self.claims())?;
        }
        then(self.cordon())?;
        then(self.node_name())?;
        then(self.taints())?;
        then(self.node_affinity())?;
        then(self.ports())?;
        then(self.resources())?;
        if has_volumes {
            then(self.volume_restrictions())?;
            then(self.volume_limits())?;
            then(self.volume_binding())?;
            then(self.volume_zones())?;
        }
        then(self.spread())?;
        then(self.pod_affinity())?;
        then(self.features())
    }

    fn residents(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.slot.pods.iter().map(Arc::as_ref)
    }

    fn neighbours(&self) -> impl Iterator<Item = &'a Pod> {
        self.residents().chain(self.nominees.iter().copied())
    }
}

//! Tries out changes, and takes them back.

use std::sync::Arc;

use super::residents::Residents;
use crate::collections::CowMap;
use crate::storage::Assumed;
use crate::{Key, Node, NodeId, Pod, Snapshot};

/// A state that [`Snapshot::rollback`] returns to. Checkpoints nest; closing one closes those made after it.
#[must_use = "roll back or commit, or the undo log grows"]
pub struct Checkpoint {
    steps: usize,
    depth: usize,
    assumed: Assumed,
    seated: CowMap<Key, ()>,
}

/// The changes since the oldest open checkpoint. They are undone one by one, not by restoring a fork, so that counters
/// which probes have registered in the meantime survive.
#[derive(Default)]
pub(super) struct Journal {
    steps: Vec<Step>,
    depth: usize,
}

enum Step {
    Added(NodeId),
    Replaced(NodeId, Arc<Node>),
    Removed(NodeId, Arc<Node>, Arc<Residents>),
    Placed(NodeId, Arc<Pod>),
    Unplaced(NodeId, Arc<Pod>, usize),
}

/// A fork has no history.
impl Clone for Journal {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Journal {
    #[inline]
    fn record(&mut self, step: impl FnOnce() -> Step) {
        if self.depth > 0 {
            self.steps.push(step());
        }
    }
}

/// Changing a node that has been removed does nothing.
impl Snapshot {
    /// Adds an empty node.
    pub fn add_node(&mut self, node: Arc<Node>) -> NodeId {
        let id = self.nodes.next_id();
        self.insert_node(id, node);
        self.journal.record(|| Step::Added(id));
        id
    }

    /// Changes a node under its pods.
    pub fn replace_node(&mut self, id: NodeId, node: Arc<Node>) {
        if self.has_node(id) {
            let old = self.swap_node(id, node);
            self.journal.record(|| Step::Replaced(id, old));
        }
    }

    /// Removes a node with its pods.
    pub fn remove_node(&mut self, id: NodeId) {
        if !self.has_node(id) {
            return;
        }
        let pods = self.extract_node(id);
        pods.iter().for_each(|pod| self.release(pod, id));
        let node = self.nodes[id].node.clone();
        if node.simulated {
            self.nodes.recycle(id);
        }
        self.journal.record(|| Step::Removed(id, node, pods));
    }

    /// Puts a pod on a node, whether or not it fits. Its unbound claims take volumes there, and its nomination lapses.
    pub fn place(&mut self, pod: &Arc<Pod>, id: NodeId) {
        if !self.has_node(id) {
            return;
        }
        if !pod.claims.is_empty() {
            self.storage.assume(pod, id, &self.nodes[id].node);
        }
        if pod.nominated_node.is_some() {
            self.seated.insert(pod.key.clone(), ());
        }
        self.attach(pod.clone(), id, usize::MAX);
        self.journal.record(|| Step::Placed(id, pod.clone()));
    }

    /// Takes a pod off a node, if it is there, and gives up what [`Self::place`] assumed for it.
    pub fn unplace(&mut self, pod: &Arc<Pod>, id: NodeId) {
        if let Some((pod, position)) = self.detach(pod, id) {
            self.release(&pod, id);
            self.journal.record(|| Step::Unplaced(id, pod, position));
        }
    }

    /// Treats a claim as deleted and made anew, without a volume.
    pub fn reset_claim(&mut self, key: &Key) {
        self.storage.remake_claim(key);
    }

    /// Starts a trial.
    pub fn checkpoint(&mut self) -> Checkpoint {
        let Journal { steps, depth } = &mut self.journal;
        *depth += 1;
        let (assumed, seated) = (self.storage.assumed.clone(), self.seated.clone());
        Checkpoint { steps: steps.len(), depth: *depth - 1, assumed, seated }
    }

    /// Undoes what has been simulated since `checkpoint`, at the cost of those changes alone.
    pub fn rollback(&mut self, checkpoint: Checkpoint) {
        while self.journal.steps.len() > checkpoint.steps
            && let Some(step) = self.journal.steps.pop()
        {
            self.undo(step);
        }
        self.journal.depth = checkpoint.depth;
        self.storage.assumed = checkpoint.assumed;
        self.seated = checkpoint.seated;
    }

    /// Keeps what has been simulated since `checkpoint`. An outer checkpoint can still undo it.
    pub fn commit(&mut self, checkpoint: Checkpoint) {
        self.journal.depth = checkpoint.depth;
        if checkpoint.depth == 0 {
            self.journal.steps.clear();
        }
    }

    fn undo(&mut self, step: Step) {
        match step {
            Step::Added(id) => {
                self.extract_node(id);
                self.nodes.recycle(id);
            }
            Step::Replaced(id, old) => drop(self.swap_node(id, old)),
            Step::Removed(id, node, pods) => {
                self.insert_node(id, node);
                pods.iter().for_each(|pod| self.attach(pod.clone(), id, usize::MAX));
            }
            Step::Placed(id, pod) => drop(self.detach(&pod, id)),
            Step::Unplaced(id, pod, position) => self.attach(pod, id, position),
        }
    }

    #[inline]
    fn release(&mut self, pod: &Pod, id: NodeId) {
        self.storage.release(pod, id);
        if pod.nominated_node.is_some() {
            self.seated.remove(&pod.key);
        }
    }
}

/// The steps that feeding and simulating are both made of. They keep the indexes right, and record nothing.
impl Snapshot {
    /// A position past the end appends.
    #[inline]
    pub(super) fn attach(&mut self, pod: Arc<Pod>, id: NodeId, position: usize) {
        self.count_pod(&pod, id, 1);
        self.nodes[id].insert(position, pod);
    }

    #[inline]
    pub(super) fn detach(&mut self, pod: &Arc<Pod>, id: NodeId) -> Option<(Arc<Pod>, usize)> {
        let position = self.nodes[id].pods.position(pod)?;
        let pod = self.nodes[id].remove(position);
        self.count_pod(&pod, id, -1);
        Some((pod, position))
    }

    pub(super) fn insert_node(&mut self, id: NodeId, node: Arc<Node>) {
        self.topology.join(id, &node);
        self.nodes.occupy(id, node);
    }

    /// Removes a node, and returns the pods that it had.
    pub(super) fn extract_node(&mut self, id: NodeId) -> Arc<Residents> {
        let pods = std::mem::take(&mut self.nodes[id].pods);
        pods.iter().for_each(|pod| self.count_pod(pod, id, -1));
        self.topology.leave(id, &self.nodes[id].node);
        self.nodes.vacate(id);
        pods
    }

    pub(super) fn swap_node(&mut self, id: NodeId, node: Arc<Node>) -> Arc<Node> {
        let Self { nodes, topology, .. } = self;
        let slot = &nodes[id];
        if !topology.same_domains(&slot.node, &node) {
            slot.pods.iter().for_each(|pod| topology.count_pod(pod, id, -1, nodes));
            topology.leave(id, &slot.node);
            topology.join(id, &node);
            slot.pods.iter().for_each(|pod| topology.count_pod(pod, id, 1, nodes));
        }
        nodes.replace(id, node)
    }

    #[inline]
    fn count_pod(&mut self, pod: &Pod, id: NodeId, by: i32) {
        self.topology.count_pod(pod, id, by, &self.nodes);
        self.storage.count_pod(pod, by);
    }
}

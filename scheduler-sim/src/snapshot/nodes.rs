//! The table of nodes and of the pods on them.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use smol_str::SmolStr;

use super::residents::Residents;
use crate::collections::{CowMap, CowVec};
use crate::{Node, NodeId, Pod, Resources};

#[derive(Clone, Default)]
pub(crate) struct Nodes {
    slots: CowVec<Slot>,
    by_name: CowMap<SmolStr, NodeId>,
    /// Numbers that a new node may take.
    spare: Arc<BTreeSet<NodeId>>,
}

#[derive(Clone)]
pub(crate) struct Slot {
    pub free: Resources,
    /// A removed node stays readable until its number is taken.
    pub present: bool,
    pub node: Arc<Node>,
    pub pods: Arc<Residents>,
}

impl Nodes {
    pub fn id(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// How many are present.
    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    pub fn id_limit(&self) -> usize {
        self.slots.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Slot)> + Clone {
        (0..).map(NodeId).zip(self.slots.iter()).filter(|(_, slot)| slot.present)
    }

    /// The lowest number that is not in use.
    pub fn next_id(&self) -> NodeId {
        self.spare.first().copied().unwrap_or(NodeId(self.slots.len() as u32))
    }

    /// Puts an empty node at `id`, which is [`Self::next_id`] or that of a removed node.
    pub fn occupy(&mut self, id: NodeId, node: Arc<Node>) {
        self.by_name.insert(node.name.clone(), id);
        let slot = Slot { free: node.allocatable.clone(), present: true, node, pods: Arc::default() };
        if id.index() == self.slots.len() {
            self.slots.push(slot);
        } else {
            Arc::make_mut(&mut self.spare).remove(&id);
            self[id] = slot;
        }
    }

    /// Removes a node that has no pods.
    pub fn vacate(&mut self, id: NodeId) {
        self[id].present = false;
        self.forget_name(id);
    }

    /// Lets a new node take the number of a removed one.
    pub fn recycle(&mut self, id: NodeId) {
        Arc::make_mut(&mut self.spare).insert(id);
    }

    /// Swaps the node under its pods, and returns the old one.
    pub fn replace(&mut self, id: NodeId, node: Arc<Node>) -> Arc<Node> {
        if self[id].node.name != node.name {
            self.forget_name(id);
            self.by_name.insert(node.name.clone(), id);
        }
        let slot = &mut self[id];
        let old = std::mem::replace(&mut slot.node, node);
        if old.allocatable != slot.node.allocatable {
            slot.recompute_free();
        }
        old
    }

    fn forget_name(&mut self, id: NodeId) {
        let name = &self.slots[id.index()].node.name;
        if self.id(name) == Some(id) {
            self.by_name.remove(name);
        }
    }
}

impl Slot {
    /// See [`Residents::insert`].
    #[inline]
    pub fn insert(&mut self, position: usize, pod: Arc<Pod>) {
        self.free.sub(pod.requests());
        Arc::make_mut(&mut self.pods).insert(position, pod);
    }

    #[inline]
    pub fn remove(&mut self, position: usize) -> Arc<Pod> {
        let pod = Arc::make_mut(&mut self.pods).remove(position);
        if self.free.has_saturated() {
            self.recompute_free();
        } else {
            self.free.add(pod.requests());
        }
        pod
    }

    fn recompute_free(&mut self) {
        self.free = self.node.allocatable.clone();
        self.pods.iter().for_each(|pod| self.free.sub(pod.requests()));
    }
}

impl Index<NodeId> for Nodes {
    type Output = Slot;

    #[inline]
    fn index(&self, id: NodeId) -> &Slot {
        &self.slots[id.index()]
    }
}

impl IndexMut<NodeId> for Nodes {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Slot {
        &mut self.slots[id.index()]
    }
}

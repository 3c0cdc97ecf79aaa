//! A cluster as scheduling sees it: fed by watches, forked for trials.

mod daemons;
mod feed;
mod nodes;
mod requested;
mod residents;
mod simulate;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use smol_str::SmolStr;

use self::daemons::Daemon;
pub(crate) use self::nodes::{Nodes, Slot};
pub use self::requested::Requested;
pub use self::simulate::Checkpoint;
use self::simulate::Journal;
use crate::collections::{CowMap, MultiMap};
use crate::model::index::SelectorIndex;
use crate::model::pod::PodParts;
use crate::model::selector::Selector;
use crate::probe::Probes;
use crate::storage::Storage;
use crate::topology::Topology;
use crate::wire::{self, Kind};
use crate::{Key, Node, NodeId, Pod, Resources};

/// An indexed view of a cluster, on which pods and nodes can be tried out.
///
/// Cloning is forking: it takes constant time, and each side then copies only the small pieces that it changes. A fork
/// starts with no open [`Checkpoint`].
///
/// A [`NodeId`] or [`Probe`](crate::Probe) belongs to the snapshot that gave it and to that snapshot's later forks.
/// Using it on another is a bug, and may panic.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub(crate) nodes: Nodes,
    pub(crate) topology: Topology,
    pub(crate) storage: Storage,
    pub(crate) probes: Probes,

    pods: CowMap<Key, Arc<Pod>>,
    unbound: CowMap<Key, Arc<Pod>>,
    /// Bound pods whose node is not known, by its name.
    homeless: MultiMap<SmolStr, Key>,
    /// Unbound pods by the name of the node that they are nominated to.
    nominated: MultiMap<SmolStr, Key>,
    /// Nominated pods that a simulation has placed, and that hold no other room any more.
    seated: CowMap<Key, ()>,
    /// The pods that are released from their ReplicaSets, and not terminating.
    released: CowMap<Key, Arc<Pod>>,

    daemons: CowMap<Key, Daemon>,
    controllers: CowMap<(Kind, Key), Arc<wire::Controller>>,
    deployments: CowMap<Key, Arc<wire::Deployment>>,
    budgets: CowMap<Key, (Arc<wire::Budget>, Arc<Selector>)>,
    budgets_by_label: SelectorIndex<Key>,

    /// Common to all forks, which is safe because it affects nothing but memory.
    parts: Arc<Mutex<PodParts>>,
    journal: Journal,
}

impl Snapshot {
    /// The nodes, by ascending ID.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> + Clone {
        self.nodes.iter().map(|(id, slot)| (id, &*slot.node))
    }

    /// A node. One that was removed stays readable until its ID is taken again.
    #[inline]
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id].node
    }

    /// The node with this name.
    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.nodes.id(name)
    }

    /// Whether the node has not been removed.
    pub fn has_node(&self, id: NodeId) -> bool {
        id.index() < self.nodes.id_limit() && self.nodes[id].present
    }

    /// More than every [`NodeId::index`] so far.
    pub fn node_id_limit(&self) -> usize {
        self.nodes.id_limit()
    }

    /// The pods on a node, placed ones included.
    #[inline]
    pub fn pods_on(&self, id: NodeId) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.nodes[id].pods.iter()
    }

    /// What the pods on a node ask for, placed ones included.
    pub fn requested(&self, id: NodeId) -> &Requested {
        &self.nodes[id].pods.requested
    }

    /// What is allocatable and not requested, which may be negative. Nominated pods are not subtracted.
    #[inline]
    pub fn free(&self, id: NodeId) -> &Resources {
        &self.nodes[id].free
    }

    /// A pod as the cluster has it, whatever has been simulated.
    pub fn pod(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.pods.get(key)
    }

    /// All pods as the cluster has them.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.pods.values()
    }

    /// The pods that the cluster has not bound, whatever has been simulated.
    pub fn unbound_pods(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.unbound.values()
    }

    /// The pods that have an [origin](Pod::origin), and are not terminating.
    pub fn released_pods(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.released.values()
    }

    /// The pods that are bound to a node of this name, while there is no such node.
    pub fn pods_without_node<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.homeless.get(node).filter_map(|key| self.pods.get(key))
    }

    /// The pods for which the scheduler keeps room on a node, unless they have been placed.
    pub fn nominated_to<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        let waiting = self.nominated.get(node).filter(|key| !self.seated.contains(*key));
        waiting.filter_map(|key| self.unbound.get(key))
    }

    #[inline]
    pub(crate) fn has_nominations(&self) -> bool {
        !self.nominated.is_empty()
    }

    /// A claim.
    pub fn claim(&self, key: &Key) -> Option<&wire::Claim> {
        self.storage.claim(key).map(|claim| &claim.object)
    }

    /// The cluster's pods that name a claim, bound or not.
    pub fn claim_users<'a>(&'a self, claim: &Key) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.storage.users.get(claim).filter_map(|key| self.pods.get(key))
    }

    /// A PersistentVolume.
    pub fn volume(&self, name: &str) -> Option<&wire::Volume> {
        self.storage.volume(name).map(|volume| &volume.object)
    }

    /// All PersistentVolumes.
    pub fn volumes(&self) -> impl Iterator<Item = &wire::Volume> + Clone {
        self.storage.volumes.values().map(|volume| &volume.object)
    }

    /// A storage class.
    pub fn storage_class(&self, name: &str) -> Option<&wire::StorageClass> {
        self.storage.class(name)
    }

    /// The class that a new claim gets if it names none.
    pub fn default_storage_class(&self) -> Option<&wire::StorageClass> {
        self.storage.default_class()
    }

    /// The volumes that are attached to a node. An inline volume has an empty name.
    pub fn attachments_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a SmolStr> + use<'a> {
        self.storage.attachments_on(node).map(|attachment| &attachment.source.persistent_volume_name)
    }

    /// How many volumes the node can attach, for each driver that has a limit.
    pub fn volume_limits(&self, id: NodeId) -> BTreeMap<SmolStr, u32> {
        self.storage.limits(self.node(id)).clone()
    }

    /// The CSI drivers that have registered on a node, with or without a limit.
    pub fn csi_drivers(&self, id: NodeId) -> &[SmolStr] {
        self.storage.csi_nodes.get(&self.node(id).name).map_or(&[], |node| &node.drivers)
    }

    /// A ReplicaSet, StatefulSet, Job or ReplicationController.
    pub fn controller(&self, kind: Kind, key: &Key) -> Option<&wire::Controller> {
        self.controllers.get(&(kind, key.clone())).map(Arc::as_ref)
    }

    /// The controller that manages a pod, if it is of one of those kinds.
    pub fn controller_of(&self, pod: &Pod) -> Option<&wire::Controller> {
        let owner = pod.owner()?;
        self.controller(Kind::from_name(&owner.kind)?, &pod.owner_key()?).filter(|it| it.metadata.uid == owner.uid)
    }

    /// All controllers of one of those kinds.
    pub fn controllers(&self, kind: Kind) -> impl Iterator<Item = &wire::Controller> {
        self.controllers.iter().filter(move |((of, _), _)| *of == kind).map(|(_, controller)| &**controller)
    }

    /// A Deployment.
    pub fn deployment(&self, key: &Key) -> Option<&wire::Deployment> {
        self.deployments.get(key).map(Arc::as_ref)
    }

    /// The disruption budgets that select a pod, by name.
    pub fn budgets_of<'a>(&'a self, pod: &Pod) -> impl Iterator<Item = &'a Arc<wire::Budget>> + use<'a> {
        let mut keys = self.budgets_by_label.candidates(&[&pod.key.namespace], pod.labels());
        keys.retain(|key| {
            key.namespace == pod.key.namespace && self.budgets.get(*key).is_some_and(|it| it.1.matches(pod.labels()))
        });
        keys.into_iter().filter_map(|key| self.budgets.get(key)).map(|(budget, _)| budget)
    }

    /// All disruption budgets.
    pub fn budgets(&self) -> impl Iterator<Item = &Arc<wire::Budget>> + Clone {
        self.budgets.values().map(|(budget, _)| budget)
    }

    /// Pods that are on no node now, but whose anti-affinity a later check may meet.
    pub(crate) fn expected_pods(&self) -> Vec<Arc<Pod>> {
        let nominated = self.nominated.values().filter_map(|key| self.unbound.get(key));
        let all = nominated.chain(self.daemons.values().map(|daemon| &daemon.pod));
        all.filter(|pod| !pod.shape.anti_affinity.is_empty()).cloned().collect()
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut summary = f.debug_struct("Snapshot");
        summary.field("nodes", &self.nodes().count()).field("pods", &self.pods.len()).finish_non_exhaustive()
    }
}

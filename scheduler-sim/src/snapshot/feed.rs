//! Keeps a snapshot in step with the cluster.

use std::sync::{Arc, PoisonError};

use smol_str::SmolStr;

use super::daemons::Daemon;
use crate::model::selector::Selector;
use crate::wire::{self, Kind, Object};
use crate::{Key, Labels, Node, Pod, Snapshot};

/// How many unused index entries and cached probes a small cluster may gather before they are dropped.
const UNUSED_ALLOWANCE: usize = 1024;

/// Objects may arrive in any order. These changes are not for use under an open [`Checkpoint`](crate::Checkpoint):
/// a rollback does not undo them.
impl Snapshot {
    /// Adds or updates an object, and says whether anything that planning reads has changed.
    pub fn apply(&mut self, mut object: Object) -> bool {
        object.meta_mut().resource_version = SmolStr::default();
        let (kind, key) = (object.kind(), object.key());
        let name = key.name.clone();
        match object {
            Object::Pod(pod) => self.set_pod(key, Some(&*pod).filter(|pod| !pod.status.is_finished())),
            Object::Node(node) => self.set_node(Node::from(*node)),
            Object::Namespace(namespace) => self.set_namespace(name, Some(*namespace)),
            Object::Claim(claim) => self.storage.set_claim(key, Some(*claim)),
            Object::Volume(volume) => self.storage.set_volume(name, Some(*volume)),
            Object::StorageClass(class) => self.storage.set_class(name, Some(*class)),
            Object::CsiNode(node) => self.storage.set_csi_node(name, Some(*node)),
            Object::CsiDriver(driver) => self.storage.drivers.set(name, Some(driver.spec.storage_capacity)),
            Object::StorageCapacity(capacity) => self.storage.set_capacity(key, Some(*capacity)),
            Object::VolumeAttachment(attachment) => self.storage.set_attachment(name, Some(attachment.spec)),
            Object::DaemonSet(set) => self.daemons.set(key, Some(Daemon::new(*set))),
            Object::Deployment(deployment) => self.deployments.set(key, Some(deployment.into())),
            Object::Budget(budget) => self.set_budget(key, Some(*budget)),
            Object::ReplicaSet(it) | Object::StatefulSet(it) | Object::Job(it) | Object::ReplicationController(it) => {
                self.set_controller(kind, key, *it)
            }
        }
    }

    /// Forgets an object, and says whether it was known.
    pub fn delete(&mut self, kind: Kind, key: &Key) -> bool {
        let (key, name) = (key.clone(), key.name.clone());
        match kind {
            Kind::Pod => self.set_pod(key, None),
            Kind::Node => self.delete_node(&name),
            Kind::Namespace => self.set_namespace(name, None),
            Kind::Claim => self.storage.set_claim(key, None),
            Kind::Volume => self.storage.set_volume(name, None),
            Kind::StorageClass => self.storage.set_class(name, None),
            Kind::CsiNode => self.storage.set_csi_node(name, None),
            Kind::CsiDriver => self.storage.drivers.set(name, None),
            Kind::StorageCapacity => self.storage.set_capacity(key, None),
            Kind::VolumeAttachment => self.storage.set_attachment(name, None),
            Kind::DaemonSet => self.daemons.set(key, None),
            Kind::Deployment => self.deployments.set(key, None),
            Kind::Budget => self.set_budget(key, None),
            Kind::ReplicaSet | Kind::StatefulSet | Kind::Job | Kind::ReplicationController => {
                self.controllers.set((kind, key), None)
            }
        }
    }

    /// Forgets the objects of a kind that fail `keep`, as after a new list, and says whether there were any.
    pub fn retain(&mut self, kind: Kind, keep: impl Fn(&Key) -> bool) -> bool {
        let gone: Vec<Key> = self.keys(kind).filter(|key| !keep(key)).collect();
        for key in &gone {
            self.delete(kind, key);
        }
        !gone.is_empty()
    }

    /// The objects of a kind that the snapshot holds.
    pub fn keys(&self, kind: Kind) -> impl Iterator<Item = Key> {
        fn global<'a>(names: impl Iterator<Item = &'a SmolStr> + 'a) -> Box<dyn Iterator<Item = Key> + 'a> {
            Box::new(names.cloned().map(Key::global))
        }
        let storage = &self.storage;
        match kind {
            Kind::Node => global(self.nodes().map(|(_, node)| &node.name)),
            Kind::Namespace => global(self.topology.namespaces.keys()),
            Kind::Volume => global(storage.volumes.keys()),
            Kind::StorageClass => global(storage.classes.keys()),
            Kind::CsiNode => global(storage.csi_nodes.keys()),
            Kind::CsiDriver => global(storage.drivers.keys()),
            Kind::VolumeAttachment => global(storage.attachments.keys()),
            Kind::Pod => Box::new(self.pods.keys().cloned()),
            Kind::Claim => Box::new(storage.claims.keys().cloned()),
            Kind::StorageCapacity => Box::new(storage.capacities.keys().cloned()),
            Kind::DaemonSet => Box::new(self.daemons.keys().cloned()),
            Kind::Deployment => Box::new(self.deployments.keys().cloned()),
            Kind::Budget => Box::new(self.budgets.keys().cloned()),
            Kind::ReplicaSet | Kind::StatefulSet | Kind::Job | Kind::ReplicationController => {
                Box::new(self.controllers.keys().filter(move |(of, _)| *of == kind).map(|(_, key)| key.clone()))
            }
        }
    }

    fn set_pod(&mut self, key: Key, pod: Option<&wire::Pod>) -> bool {
        let old = self.pods.get(&key).cloned();
        let new = pod.map(|pod| {
            let mut pod = Pod::from(pod);
            if let Some(old) = old.as_ref().filter(|old| old.uid == pod.uid) {
                pod.self_placed = old.self_placed;
            }
            self.parts.lock().unwrap_or_else(PoisonError::into_inner).share(&mut pod);
            Arc::new(pod)
        });
        if !self.pods.set(key, new.clone()) {
            return false;
        }
        old.inspect(|old| self.index_pod(old, false));
        new.as_ref().inspect(|new| self.index_pod(new, true));
        self.drop_unused();
        new.inspect(|new| self.topology.prepare_scoring(new, &self.nodes));
        true
    }

    fn index_pod(&mut self, pod: &Arc<Pod>, present: bool) {
        for claim in &pod.claims {
            self.storage.users.set(&claim.key, &pod.key, present);
        }
        if pod.deleted.is_none() && pod.origin().is_some() {
            self.released.set(pod.key.clone(), present.then(|| pod.clone()));
        }
        let Some(node_name) = &pod.node_name else {
            self.unbound.set(pod.key.clone(), present.then(|| pod.clone()));
            if let Some(node) = pod.nominated_node.as_ref().filter(|_| pod.deleted.is_none()) {
                self.nominated.set(node, &pod.key, present);
                self.seated.remove(&pod.key);
            }
            return;
        };
        match self.nodes.id(node_name) {
            Some(id) if present => self.attach(pod.clone(), id, usize::MAX),
            Some(id) => {
                self.detach(pod, id);
                self.homeless.remove(node_name, &pod.key);
            }
            None => self.homeless.set(node_name, &pod.key, present),
        }
    }

    fn set_node(&mut self, node: Node) -> bool {
        if let Some(id) = self.nodes.id(&node.name) {
            let changed = *self.node(id) != node;
            if changed {
                self.swap_node(id, Arc::new(node));
            }
            return changed;
        }
        let (id, name) = (self.nodes.next_id(), node.name.clone());
        self.insert_node(id, Arc::new(node));
        let waiting: Vec<_> = self.homeless.get(&name).filter_map(|key| self.pods.get(key)).cloned().collect();
        for pod in waiting {
            self.homeless.remove(&name, &pod.key);
            self.attach(pod, id, usize::MAX);
        }
        true
    }

    fn delete_node(&mut self, name: &SmolStr) -> bool {
        let Some(id) = self.nodes.id(name) else { return false };
        for pod in self.extract_node(id).iter().filter(|pod| pod.node_name.as_ref() == Some(name)) {
            self.homeless.insert(name.clone(), pod.key.clone());
        }
        self.nodes.recycle(id);
        true
    }

    fn set_namespace(&mut self, name: SmolStr, namespace: Option<wire::Namespace>) -> bool {
        let labels = namespace.map(|mut namespace| {
            // The API server adds this label, which a manifest lacks.
            namespace.metadata.labels.insert("kubernetes.io/metadata.name", name.clone());
            namespace.metadata.labels
        });
        let changed = self.topology.set_namespace(name, labels);
        if changed {
            self.probes.clear_cache();
        }
        changed
    }

    fn set_controller(&mut self, kind: Kind, key: Key, mut controller: wire::Controller) -> bool {
        if kind != Kind::StatefulSet {
            controller.spec.template = None;
        }
        // The selector only serves to spread new pods, and most ReplicaSets are old revisions that make none.
        if kind == Kind::Job || controller.spec.replicas == Some(0) {
            controller.spec.selector = None;
        }
        if controller.spec.replicas == Some(0) {
            controller.metadata.annotations = Labels::default();
        }
        self.controllers.set((kind, key), Some(Arc::new(controller)))
    }

    fn set_budget(&mut self, key: Key, budget: Option<wire::Budget>) -> bool {
        let entry = budget.map(|budget| {
            let selector = Selector::parse(budget.spec.selector.as_ref());
            (Arc::new(budget), Arc::new(selector))
        });
        self.budgets.set_indexed(key, entry, |key, (_, selector), present| {
            self.budgets_by_label.set(&key.namespace, selector, key, present);
        })
    }

    /// Rebuilds the topology index once churn has left enough in it to pay for that, unless a probe still needs it.
    fn drop_unused(&mut self) {
        if self.topology.unused() + self.probes.cached() <= UNUSED_ALLOWANCE + self.pods.len() / 16 {
            return;
        }
        self.probes.clear_cache();
        if self.probes.any_held() {
            return;
        }
        self.topology = self.topology.emptied();
        for (id, slot) in self.nodes.iter() {
            for pod in slot.pods.iter() {
                self.topology.count_pod(pod, id, 1, &self.nodes);
            }
        }
    }
}

impl Extend<Object> for Snapshot {
    fn extend<I: IntoIterator<Item = Object>>(&mut self, objects: I) {
        for object in objects {
            self.apply(object);
        }
    }
}

impl FromIterator<Object> for Snapshot {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        let mut snapshot = Self::default();
        snapshot.extend(objects);
        snapshot
    }
}

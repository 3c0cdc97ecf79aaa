//! The objects, and who is told when they change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use smol_str::{SmolStr, ToSmolStr, format_smolstr};
use tidewater_core::Clock;
use tidewater_core::cluster::Change;
use tidewater_sim::Key;
use tidewater_sim::wire::{self, Kind, Object};
use tokio::sync::mpsc;

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

/// The type of one kind's objects.
pub trait View: Clone + PartialEq {
    /// The kind.
    const KIND: Kind;

    /// The object, if it is of this kind.
    fn of(object: &Object) -> Option<&Self>;

    /// Wraps it.
    fn into_object(self) -> Object;
}

macro_rules! views {
    ($($name:ident),*) => {$(
        impl View for wire::$name {
            const KIND: Kind = Kind::$name;

            fn of(object: &Object) -> Option<&Self> {
                if let Object::$name(view) = object { Some(view) } else { None }
            }

            fn into_object(self) -> Object {
                Object::$name(Box::new(self))
            }
        }
    )*};
}

views!(
    Pod,
    Node,
    Namespace,
    Claim,
    Volume,
    StorageClass,
    CsiNode,
    CsiDriver,
    VolumeAttachment,
    DaemonSet,
    Budget,
    Deployment
);

/// One write.
#[derive(Clone, Debug)]
pub struct Delta {
    /// When it was made.
    pub at: Timestamp,
    /// The object before, unless it was created.
    pub old: Option<Arc<Object>>,
    /// The object after, unless it was removed.
    pub new: Option<Arc<Object>>,
}

impl Delta {
    /// The object before and after, both `None` if it is of another kind.
    pub fn views<T: View>(&self) -> (Option<&T>, Option<&T>) {
        (self.old.as_deref().and_then(T::of), self.new.as_deref().and_then(T::of))
    }
}

/// The objects of a [`MemoryCluster`](super::MemoryCluster), in the order of their names.
pub struct Store {
    clock: Clock,
    objects: BTreeMap<Kind, BTreeMap<Key, Arc<Object>>>,
    pods_by_node: BTreeMap<SmolStr, BTreeSet<Key>>,
    version: u64,
    watchers: Vec<(Kind, mpsc::UnboundedSender<Change>)>,
    subscribers: Vec<mpsc::UnboundedSender<Delta>>,
}

impl Store {
    pub(super) fn new(clock: Clock) -> Self {
        let (objects, pods_by_node) = (BTreeMap::new(), BTreeMap::new());
        Self { clock, objects, pods_by_node, version: 0, watchers: Vec::new(), subscribers: Vec::new() }
    }

    /// The time.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// An object of any kind.
    pub fn object(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.objects.get(&kind)?.get(key).map(Arc::as_ref)
    }

    /// An object.
    pub fn get<T: View>(&self, key: &Key) -> Option<&T> {
        self.object(T::KIND, key).and_then(T::of)
    }

    /// Every object of a kind.
    pub fn all<'a, T: View + 'a>(&'a self) -> impl Iterator<Item = &'a T> {
        self.of_kind(T::KIND).filter_map(|object| T::of(object))
    }

    /// The names of a kind's objects.
    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        self.of_kind(kind).map(|object| object.key()).collect()
    }

    /// The pods that are bound to a node.
    pub fn pods_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a wire::Pod> + use<'a> {
        self.pods_by_node.get(node).into_iter().flatten().filter_map(|key| self.get(key))
    }

    /// Creates or replaces an object.
    pub fn put(&mut self, view: impl View) {
        self.put_object(view.into_object());
    }

    /// Creates or replaces an object of any kind. It gets a version and, unless it has them, a UID and a creation time.
    pub fn put_object(&mut self, mut object: Object) {
        let (kind, key, now) = (object.kind(), object.key(), self.now());
        self.version += 1;
        let stored = self.object(kind, &key).map(Object::meta);
        let meta = object.meta_mut();
        meta.resource_version = self.version.to_smolstr();
        meta.creation_timestamp.get_or_insert(stored.and_then(|stored| stored.creation_timestamp).unwrap_or(now));
        if meta.uid.is_empty() {
            meta.uid = stored.map_or_else(|| format_smolstr!("uid-{}", self.version), |stored| stored.uid.clone());
        }
        let new = Arc::new(object);
        let old = self.objects.entry(kind).or_default().insert(key.clone(), new.clone());
        self.announce(kind, key, Delta { at: now, old, new: Some(new) });
    }

    /// Changes an object, if there is one. A change that leaves it as it was is no write.
    pub fn edit<T: View>(&mut self, key: &Key, change: impl FnOnce(&mut T)) {
        let Some(stored) = self.get::<T>(key) else { return };
        let mut edited = stored.clone();
        change(&mut edited);
        if edited != *stored {
            self.put(edited);
        }
    }

    /// Removes an object at once, if there is one.
    pub fn remove(&mut self, kind: Kind, key: &Key) {
        if let Some(old) = self.objects.get_mut(&kind).and_then(|objects| objects.remove(key)) {
            self.announce(kind, key.clone(), Delta { at: self.now(), old: Some(old), new: None });
        }
    }

    /// Deletes a pod with this grace period or its own. One that runs on a node stays until its kubelet removes it.
    pub fn delete_pod(&mut self, key: &Key, grace: Option<Duration>) {
        let Some(pod) = self.get::<wire::Pod>(key) else { return };
        let own = pod.spec.termination_grace_period_seconds.map(|seconds| seconds.max(0).unsigned_abs());
        let grace = grace.or(own.map(Duration::from_secs)).unwrap_or(DEFAULT_GRACE);
        if grace.is_zero() || pod.spec.node_name.is_empty() || pod.status.is_finished() {
            return self.remove(Kind::Pod, key);
        }
        let end = self.now().checked_add(grace).unwrap_or(Timestamp::MAX);
        self.edit(key, |pod: &mut wire::Pod| {
            if pod.metadata.deletion_timestamp.is_none_or(|earlier| end < earlier) {
                pod.metadata.deletion_timestamp = Some(end);
                pod.metadata.deletion_grace_period_seconds = grace.as_secs().try_into().ok();
            }
        });
    }

    /// The creation of every object that there is, and from then on every write, in order.
    pub fn subscribe(&mut self) -> mpsc::UnboundedReceiver<Delta> {
        let (sender, receiver) = mpsc::unbounded_channel();
        for object in self.objects.values().flat_map(BTreeMap::values) {
            sender.send(Delta { at: self.now(), old: None, new: Some(object.clone()) }).ok();
        }
        self.subscribers.push(sender);
        receiver
    }

    pub(super) fn watch(&mut self, kind: Kind) -> mpsc::UnboundedReceiver<Change> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let listed = self.of_kind(kind).filter_map(|object| as_watched(object));
        for change in [Change::Listing].into_iter().chain(listed).chain([Change::Listed]) {
            sender.send(change).ok();
        }
        self.watchers.push((kind, sender));
        receiver
    }

    pub(super) fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    fn announce(&mut self, kind: Kind, key: Key, delta: Delta) {
        self.index_pod(&key, &delta);
        let change = || delta.new.as_deref().and_then(as_watched).unwrap_or_else(|| Change::Deleted(key.clone()));
        self.watchers.retain(|(watched, watcher)| *watched != kind || watcher.send(change()).is_ok());
        self.subscribers.retain(|subscriber| subscriber.send(delta.clone()).is_ok());
    }

    fn index_pod(&mut self, key: &Key, delta: &Delta) {
        let (old, new) = delta.views::<wire::Pod>();
        if let Some(old) = old
            && let Some(pods) = self.pods_by_node.get_mut(&old.spec.node_name)
        {
            pods.remove(key);
            if pods.is_empty() {
                self.pods_by_node.remove(&old.spec.node_name);
            }
        }
        if let Some(new) = new.filter(|new| !new.spec.node_name.is_empty()) {
            self.pods_by_node.entry(new.spec.node_name.clone()).or_default().insert(key.clone());
        }
    }
}

/// The autoscaler's watches leave out pods that have ended.
fn as_watched(object: &Object) -> Option<Change> {
    wire::Pod::of(object).is_none_or(|pod| !pod.status.is_finished()).then(|| Change::Applied(object.clone()))
}

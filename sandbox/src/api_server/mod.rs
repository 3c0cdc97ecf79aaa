//! An API server in memory.
//!
//! It stores, watches and judges evictions, and no more: as in a real one, nothing schedules a pod or ends it. A
//! [`Sandbox`](crate::Sandbox) adds those parts.

mod eviction;
mod store;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
pub use store::{Delta, Store, View};
use tidewater_core::Clock;
use tidewater_core::cluster::{
    Change, Cluster, ClusterError, ConfigMap, Lease, NodeEdit, ObjectEvent, Permission, PodEdit, Scope,
};
use tidewater_provider::async_trait;
use tidewater_sim::wire::{self, Kind, Object};
use tidewater_sim::{Key, Origin, Owner};
use tokio::sync::mpsc;

use crate::locked;

/// A real API server forgets events too, after an hour.
const EVENTS_KEPT: usize = 10_000;

/// A handle on an API server in memory. Clones share it.
#[derive(Clone)]
pub struct MemoryCluster {
    store: Arc<Mutex<Store>>,
    extras: Arc<Mutex<Extras>>,
}

/// What planning does not watch.
#[derive(Default)]
struct Extras {
    config_maps: BTreeMap<Key, ConfigMap>,
    config_map_watchers: Vec<(Key, mpsc::UnboundedSender<Option<ConfigMap>>)>,
    leases: BTreeMap<Key, Lease>,
    lease_writes: u64,
    events: VecDeque<ObjectEvent>,
    denied: Vec<(String, String)>,
}

impl MemoryCluster {
    /// A cluster that holds only the namespaces `default` and `kube-system`, and permits everything.
    pub fn new(clock: Clock) -> Self {
        let mut store = Store::new(clock);
        for name in ["default", "kube-system"] {
            store.put(wire::Namespace { metadata: wire::Meta::named("", name) });
        }
        Self { store: Arc::new(Mutex::new(store)), extras: Arc::default() }
    }

    /// Reads or changes objects, all at one instant. `access` must not call the cluster.
    pub fn with<T>(&self, access: impl FnOnce(&mut Store) -> T) -> T {
        access(&mut locked(&self.store))
    }

    /// Takes away a permission, such as `delete` on `persistentvolumeclaims`.
    pub fn deny(&self, verb: &str, resource: &str) {
        locked(&self.extras).denied.push((verb.to_owned(), resource.to_owned()));
    }

    /// Deletes a ConfigMap, if there is one.
    pub fn delete_config_map(&self, key: &Key) {
        let Extras { config_maps, config_map_watchers, .. } = &mut *locked(&self.extras);
        if config_maps.remove(key).is_some() {
            config_map_watchers.retain(|(watched, watcher)| watched != key || watcher.send(None).is_ok());
        }
    }

    /// The latest 10,000 events, oldest first.
    pub fn events(&self) -> Vec<ObjectEvent> {
        locked(&self.extras).events.iter().cloned().collect()
    }

    fn authorize(&self, verb: &str, resource: &str) -> Result<(), ClusterError> {
        if locked(&self.extras).denied.iter().any(|denied| denied.0 == verb && denied.1 == resource) {
            return Err(ClusterError::Forbidden(format!("cannot {verb} {resource}")));
        }
        Ok(())
    }
}

#[async_trait]
impl Cluster for MemoryCluster {
    fn watch(&self, kind: Kind) -> BoxStream<'static, Change> {
        if let Err(error) = self.authorize("list", kind.plural()).and(self.authorize("watch", kind.plural())) {
            return stream::iter([Change::Broken(error)]).chain(stream::pending()).boxed();
        }
        endless(self.with(|store| store.watch(kind)))
    }

    fn watch_config_map(&self, key: &Key) -> BoxStream<'static, Option<ConfigMap>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut extras = locked(&self.extras);
        extras.config_map_watchers.push((key.clone(), sender));
        stream::iter([extras.config_maps.get(key).cloned()]).chain(endless(receiver)).boxed()
    }

    async fn allows(&self, permission: &Permission) -> Result<bool, ClusterError> {
        Ok(self.authorize(permission.verb, permission.resource).is_ok())
    }

    async fn node(&self, name: &str) -> Result<Option<wire::Node>, ClusterError> {
        self.authorize("get", "nodes")?;
        Ok(self.with(|store| store.get(&Key::global(name)).cloned()))
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<wire::Pod>, ClusterError> {
        self.authorize("list", "pods")?;
        Ok(self.with(|store| store.pods_on(node).filter(|pod| !pod.status.is_finished()).cloned().collect()))
    }

    async fn list(&self, kind: Kind, scope: &Scope) -> Result<Vec<Object>, ClusterError> {
        self.authorize("list", kind.plural())?;
        Ok(self.with(|store| {
            let all = store.of_kind(kind).map(|object| &**object);
            match scope {
                Scope::All => all.cloned().collect(),
                Scope::Namespace(name) => all.filter(|object| object.meta().namespace == *name).cloned().collect(),
                Scope::Named(key) => store.object(kind, key).cloned().into_iter().collect(),
                Scope::OnNode(node) => store.pods_on(node).map(|pod| pod.clone().into_object()).collect(),
            }
        }))
    }

    async fn edit_node(&self, name: &str, edit: &NodeEdit) -> Result<(), ClusterError> {
        self.authorize("update", "nodes")?;
        let failed = |error: serde_json::Error| ClusterError::Failed(error.to_string());
        self.with(|store| {
            let node = store.get::<wire::Node>(&Key::global(name)).ok_or(ClusterError::NotFound)?;
            let mut json = serde_json::to_value(node).map_err(failed)?;
            if edit.apply(&mut json) {
                store.put_object(Object::Node(serde_json::from_value(json).map_err(failed)?));
            }
            Ok(())
        })
    }

    async fn edit_pod(&self, pod: &Key, uid: &str, edit: &PodEdit) -> Result<(), ClusterError> {
        self.authorize("patch", "pods")?;
        self.with(|store| {
            store.edit(pod, |pod: &mut wire::Pod| {
                if pod.metadata.uid == uid {
                    apply(edit, &mut pod.metadata);
                }
            });
        });
        Ok(())
    }

    async fn evict(&self, pod: &Key, uid: &str, grace: Option<Duration>) -> Result<(), ClusterError> {
        self.authorize("create", "pods/eviction")?;
        self.with(|store| eviction::evict(store, pod, uid, grace))
    }

    async fn delete_claim(&self, claim: &Key, uid: &str) -> Result<(), ClusterError> {
        self.authorize("delete", "persistentvolumeclaims")?;
        self.with(|store| {
            let now = store.now();
            // A finalizer keeps every claim until a controller has seen that no pod uses it.
            store.edit(claim, |stored: &mut wire::Claim| {
                if stored.metadata.uid == uid {
                    stored.metadata.deletion_timestamp.get_or_insert(now);
                }
            });
        });
        Ok(())
    }

    async fn record(&self, event: &ObjectEvent) -> Result<(), ClusterError> {
        self.authorize("create", "events")?;
        let events = &mut locked(&self.extras).events;
        if events.len() == EVENTS_KEPT {
            events.pop_front();
        }
        events.push_back(event.clone());
        Ok(())
    }

    async fn config_map(&self, key: &Key) -> Result<Option<ConfigMap>, ClusterError> {
        self.authorize("get", "configmaps")?;
        Ok(locked(&self.extras).config_maps.get(key).cloned())
    }

    async fn merge_config_map(&self, key: &Key, changes: &ConfigMap) -> Result<(), ClusterError> {
        self.authorize("update", "configmaps")?;
        let Extras { config_maps, config_map_watchers, .. } = &mut *locked(&self.extras);
        let stored = config_maps.entry(key.clone()).or_default();
        stored.annotations.extend(changes.annotations.clone());
        stored.data.extend(changes.data.clone());
        config_map_watchers.retain(|(watched, watcher)| watched != key || watcher.send(Some(stored.clone())).is_ok());
        Ok(())
    }

    async fn lease(&self, key: &Key) -> Result<Option<Lease>, ClusterError> {
        self.authorize("get", "leases")?;
        Ok(locked(&self.extras).leases.get(key).cloned())
    }

    async fn put_lease(&self, key: &Key, lease: &Lease) -> Result<Lease, ClusterError> {
        self.authorize(if lease.version.is_some() { "update" } else { "create" }, "leases")?;
        let mut extras = locked(&self.extras);
        match extras.leases.get(key) {
            None if lease.version.is_some() => return Err(ClusterError::NotFound),
            Some(stored) if stored.version != lease.version => return Err(ClusterError::Conflict),
            _ => {}
        }
        extras.lease_writes += 1;
        let stored = Lease { version: Some(extras.lease_writes.to_string()), ..lease.clone() };
        extras.leases.insert(key.clone(), stored.clone());
        Ok(stored)
    }
}

fn apply(edit: &PodEdit, pod: &mut wire::Meta) {
    if let PodEdit::Release(origin) = edit {
        pod.labels.remove(Origin::LABEL);
        pod.annotations.insert(Origin::ANNOTATION, origin.annotation_for(&pod.uid));
    } else if let PodEdit::PutBack(origin) = edit {
        let Owner { api_version, kind, name, uid } = origin.owner.clone();
        pod.labels.insert(Origin::LABEL, origin.hash.clone());
        pod.annotations.remove(Origin::ANNOTATION);
        pod.owner_references = vec![wire::OwnerReference { api_version, kind, name, uid, controller: true }];
    } else if *edit == PodEdit::ScaleInFirst {
        pod.annotations.insert(wire::DELETION_COST, tidewater_core::names::LOW_DELETION_COST);
    } else if *edit == PodEdit::ScaleInAsUsual {
        pod.annotations.remove(wire::DELETION_COST);
    }
}

fn endless<T: Send + 'static>(mut receiver: mpsc::UnboundedReceiver<T>) -> BoxStream<'static, T> {
    stream::poll_fn(move |context| receiver.poll_recv(context)).chain(stream::pending()).boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_watch_lists_and_then_follows_real_changes() {
        let cluster = MemoryCluster::new(Clock::system());
        cluster.with(|store| store.put(wire::Node { metadata: wire::Meta::named("", "a"), ..wire::Node::default() }));
        let watch = cluster.watch(Kind::Node);
        cluster.edit_node("a", &NodeEdit::MarkNeeded).await.unwrap();
        cluster.edit_node("a", &NodeEdit::MarkUnneeded(jiff::Timestamp::UNIX_EPOCH)).await.unwrap();
        cluster.with(|store| store.remove(Kind::Node, &Key::global("a")));

        use Change::{Applied, Deleted, Listed, Listing};
        let seen: Vec<_> = watch.take(5).collect().await;
        let [Listing, Applied(_), Listed, Applied(Object::Node(node)), Deleted(_)] = &seen[..] else {
            panic!("{seen:?}")
        };
        assert_eq!(node.spec.taints.len(), 1);
    }

    #[tokio::test]
    async fn only_the_latest_version_of_a_lease_can_be_replaced() {
        let (cluster, key) = (MemoryCluster::new(Clock::system()), Key::new("kube-system", "lease"));
        let first = cluster.put_lease(&key, &Lease::default()).await.unwrap();
        assert_eq!(cluster.put_lease(&key, &Lease::default()).await, Err(ClusterError::Conflict));
        assert!(cluster.put_lease(&key, &first).await.is_ok());
        assert_eq!(cluster.put_lease(&key, &first).await, Err(ClusterError::Conflict));
    }
}

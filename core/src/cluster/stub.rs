//! For unit tests: a cluster without Nodes or pods, which keeps only the Lease, ConfigMaps and events.
//!
//! Tests that need objects belong beside `tidewater-sandbox`. Unit tests cannot use its cluster, because that one
//! implements the `Cluster` of the built library and not that of the copy under test.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use futures::channel::mpsc;
use futures::stream::{self, BoxStream, StreamExt};
use tidewater_sim::Key;
use tidewater_sim::wire::{self, Kind, Object};

use super::{Change, Cluster, ClusterError, ConfigMap, Lease, NodeEdit, ObjectEvent, Permission, Scope};

/// Clones share it.
#[derive(Clone, Default)]
pub struct StubCluster(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    config_maps: BTreeMap<Key, ConfigMap>,
    watchers: Vec<(Key, mpsc::UnboundedSender<Option<ConfigMap>>)>,
    lease: Option<Lease>,
    lease_writes: u64,
    events: Vec<ObjectEvent>,
    denied: Vec<(String, String)>,
}

impl StubCluster {
    pub fn deny(&self, verb: &str, resource: &str) {
        self.state().denied.push((verb.to_owned(), resource.to_owned()));
    }

    pub fn events(&self) -> Vec<ObjectEvent> {
        self.state().events.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn authorize(&self, verb: &str, resource: &str) -> Result<(), ClusterError> {
        if self.state().denied.iter().any(|denied| denied.0 == verb && denied.1 == resource) {
            return Err(ClusterError::Forbidden(format!("cannot {verb} {resource}")));
        }
        Ok(())
    }
}

#[async_trait]
impl Cluster for StubCluster {
    fn watch(&self, _: Kind) -> BoxStream<'static, Change> {
        stream::iter([Change::Listing, Change::Listed]).chain(stream::pending()).boxed()
    }

    fn watch_config_map(&self, key: &Key) -> BoxStream<'static, Option<ConfigMap>> {
        let (sender, changes) = mpsc::unbounded();
        let mut state = self.state();
        state.watchers.push((key.clone(), sender));
        stream::iter([state.config_maps.get(key).cloned()]).chain(changes).boxed()
    }

    async fn allows(&self, permission: &Permission) -> Result<bool, ClusterError> {
        Ok(self.authorize(permission.verb, permission.resource).is_ok())
    }

    async fn node(&self, _: &str) -> Result<Option<wire::Node>, ClusterError> {
        Ok(None)
    }

    async fn pods_on(&self, _: &str) -> Result<Vec<wire::Pod>, ClusterError> {
        Ok(Vec::new())
    }

    async fn list(&self, _: Kind, _: &Scope) -> Result<Vec<Object>, ClusterError> {
        Ok(Vec::new())
    }

    async fn edit_node(&self, _: &str, _: &NodeEdit) -> Result<(), ClusterError> {
        Err(ClusterError::NotFound)
    }

    async fn evict(&self, _: &Key, _: &str, _: Option<Duration>) -> Result<(), ClusterError> {
        Ok(())
    }

    async fn delete_claim(&self, _: &Key, _: &str) -> Result<(), ClusterError> {
        Ok(())
    }

    async fn record(&self, event: &ObjectEvent) -> Result<(), ClusterError> {
        self.authorize("create", "events")?;
        self.state().events.push(event.clone());
        Ok(())
    }

    async fn config_map(&self, key: &Key) -> Result<Option<ConfigMap>, ClusterError> {
        self.authorize("get", "configmaps")?;
        Ok(self.state().config_maps.get(key).cloned())
    }

    async fn merge_config_map(&self, key: &Key, changes: &ConfigMap) -> Result<(), ClusterError> {
        self.authorize("update", "configmaps")?;
        let State { config_maps, watchers, .. } = &mut *self.state();
        let stored = config_maps.entry(key.clone()).or_default();
        stored.annotations.extend(changes.annotations.clone());
        stored.data.extend(changes.data.clone());
        watchers.retain(|(watched, watcher)| watched != key || watcher.unbounded_send(Some(stored.clone())).is_ok());
        Ok(())
    }

    async fn lease(&self, _: &Key) -> Result<Option<Lease>, ClusterError> {
        Ok(self.state().lease.clone())
    }

    async fn put_lease(&self, _: &Key, lease: &Lease) -> Result<Lease, ClusterError> {
        let mut state = self.state();
        if state.lease.as_ref().and_then(|stored| stored.version.as_ref()) != lease.version.as_ref() {
            return Err(ClusterError::Conflict);
        }
        state.lease_writes += 1;
        let stored = Lease { version: Some(state.lease_writes.to_string()), ..lease.clone() };
        Ok(state.lease.insert(stored).clone())
    }
}

//! The seam that hides the API server.

mod kube;
mod node_edit;
mod pod_edit;
#[cfg(test)]
pub(crate) mod stub;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

#[cfg(test)]
pub(crate) use self::kube::script;
pub use self::kube::{KubeCluster, client};
use async_trait::async_trait;
use futures::stream::BoxStream;
use jiff::Timestamp;
pub use node_edit::NodeEdit;
pub use pod_edit::PodEdit;
use serde::{Deserialize, Serialize};
use tidewater_sim::Key;
use tidewater_sim::wire::{self, Kind, Object};

/// All that the autoscaler asks of Kubernetes. Every call ends within a deadline, and no write is repeated unasked.
#[async_trait]
pub trait Cluster: Send + Sync + 'static {
    /// Lists a kind and then follows it, for ever, reconnecting as needed.
    fn watch(&self, kind: Kind) -> BoxStream<'static, Change>;

    /// A ConfigMap as it is now, or `None` while there is none, and then whenever it changes. It never ends.
    fn watch_config_map(&self, key: &Key) -> BoxStream<'static, Option<ConfigMap>>;

    /// Whether we have a permission.
    async fn allows(&self, permission: &Permission) -> Result<bool, ClusterError>;

    /// A Node as it is now, not from a cache.
    async fn node(&self, name: &str) -> Result<Option<wire::Node>, ClusterError>;

    /// The pods bound to a Node now, not from a cache.
    async fn pods_on(&self, node: &str) -> Result<Vec<wire::Pod>, ClusterError>;

    /// Some objects as they are now, not from a cache. Unlike a watch, it includes the pods that have finished.
    async fn list(&self, kind: Kind, scope: &Scope) -> Result<Vec<Object>, ClusterError>;

    /// Reads a Node, edits it and, if that changed it, updates it, keeping every field that we do not know. It reads
    /// again after a conflict.
    async fn edit_node(&self, name: &str, edit: &NodeEdit) -> Result<(), ClusterError>;

    /// Edits the pod of this UID. A pod that is gone is a success. Only `drain.surge_single_replicas` needs this.
    async fn edit_pod(&self, pod: &Key, uid: &str, edit: &PodEdit) -> Result<(), ClusterError> {
        let _ = (pod, uid, edit);
        Err(ClusterError::Forbidden("this cluster's client cannot edit pods".to_owned()))
    }

    /// Asks the Eviction API to evict the pod of this UID, with its own grace period or the one given. A pod that is
    /// gone is a success.
    async fn evict(&self, pod: &Key, uid: &str, grace: Option<Duration>) -> Result<(), ClusterError>;

    /// Deletes the claim of this UID. A claim that is gone is a success.
    async fn delete_claim(&self, claim: &Key, uid: &str) -> Result<(), ClusterError>;

    /// Creates a `core/v1` event.
    async fn record(&self, event: &ObjectEvent) -> Result<(), ClusterError>;

    /// Reads a ConfigMap.
    async fn config_map(&self, key: &Key) -> Result<Option<ConfigMap>, ClusterError>;

    /// Sets these keys and annotations of a ConfigMap, creating it if need be, and keeps its others.
    async fn merge_config_map(&self, key: &Key, changes: &ConfigMap) -> Result<(), ClusterError>;

    /// Reads a Lease.
    async fn lease(&self, key: &Key) -> Result<Option<Lease>, ClusterError>;

    /// Creates a Lease that has no version, or replaces that version of it. Returns what was stored.
    async fn put_lease(&self, key: &Key, lease: &Lease) -> Result<Lease, ClusterError>;
}

/// Which objects of a kind to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All of them.
    All,
    /// Those in one namespace.
    Namespace(String),
    /// The one of this name. Listing it needs no permission to `get`.
    Named(Key),
    /// The pods that are bound to this node.
    OnNode(String),
}

/// An object that the API server holds and that we cannot decode.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unreadable {
    /// Its kind.
    pub kind: Kind,
    /// Its namespace and name.
    pub key: Key,
    /// The node that it is bound to, if it is a pod.
    pub node: Option<String>,
    /// What could not be decoded.
    pub cause: String,
}

impl Unreadable {
    /// Its kind and name, such as `Pod shop/web`.
    pub fn name(&self) -> String {
        format!("{} {}", self.kind.name(), self.key)
    }

    /// For a Node, one that has only its name. So it still counts toward the limits, and its server is not taken for lost.
    pub(crate) fn stand_in(&self) -> Option<Object> {
        let mut node = wire::Node { metadata: wire::Meta::named("", self.key.name.clone()), ..wire::Node::default() };
        node.status.conditions.push(wire::Condition::new("Ready", true));
        (self.kind == Kind::Node).then(|| Object::Node(Box::new(node)))
    }
}

/// What a watch reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// A full listing begins. Its objects follow as `Applied`.
    Listing,
    /// The listing is whole: what it did not bring is gone, and the view is current.
    Listed,
    /// An object was listed, added or changed.
    Applied(Object),
    /// An object was listed, added or changed, and cannot be decoded. The watch goes on.
    Unreadable(Unreadable),
    /// An object is gone, readable or not.
    Deleted(Key),
    /// The view is stale until the next `Listed` or `Resumed`.
    Broken(ClusterError),
    /// The watch goes on from where it broke.
    Resumed,
}

/// A failed call to the API server.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterError {
    /// The object does not exist.
    #[error("not found")]
    NotFound,
    /// Somebody else wrote first.
    #[error("somebody else changed it first")]
    Conflict,
    /// We lack the permission.
    #[error("{0}")]
    Forbidden(String),
    /// A disruption budget does not allow the eviction now.
    #[error("{0}")]
    Refused(String),
    /// Anything else. A write may have had its effect.
    #[error("{0}")]
    Failed(String),
}

/// A verb on a resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    /// Such as `update`.
    pub verb: &'static str,
    /// The API group; empty for the core one.
    pub group: &'static str,
    /// The plural, with any subresource after a slash.
    pub resource: &'static str,
    /// The namespace, or `None` for all.
    pub namespace: Option<String>,
    /// The one object, or `None` for all.
    pub name: Option<String>,
}

impl Permission {
    /// The permission to delete claims, in one namespace or in all.
    pub fn delete_claims(namespace: Option<&str>) -> Self {
        Self {
            verb: "delete",
            group: "",
            resource: Kind::Claim.plural(),
            namespace: namespace.map(str::to_owned),
            name: None,
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        if let Some(name) = &self.name {
            write!(f, " {name:?}")?;
        }
        self.namespace.iter().try_for_each(|namespace| write!(f, " in namespace {namespace}"))
    }
}

/// The parts of a ConfigMap that we use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigMap {
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
    /// Its text entries.
    pub data: BTreeMap<String, String>,
}

/// A `coordination.k8s.io` Lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// Its `resourceVersion`, once stored.
    pub version: Option<String>,
    /// Who holds it; empty when released.
    pub holder: String,
    /// How long after a renewal it may be taken.
    pub duration: Duration,
    /// When the holder took it.
    pub acquired: Option<Timestamp>,
    /// When the holder last renewed it.
    pub renewed: Option<Timestamp>,
    /// How often it has changed hands.
    pub transitions: i32,
}

/// A Kubernetes event about one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectEvent {
    /// The object's kind: `Pod`, `Node` or `ConfigMap`.
    pub kind: &'static str,
    /// The object.
    pub object: Key,
    /// Its UID, by which `kubectl describe` finds the event; may be empty.
    pub uid: String,
    /// Such as `TriggeredScaleUp`.
    pub reason: &'static str,
    /// For people.
    pub message: String,
    /// Whether its type is `Warning`.
    pub warning: bool,
    /// When it happened.
    pub at: Timestamp,
}

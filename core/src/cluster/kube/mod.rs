//! [`Cluster`] on a real API server, within the permissions that Cluster Autoscaler's installations grant.

mod http;
mod list;
mod objects;
#[cfg(test)]
pub(crate) mod script;
#[cfg(test)]
mod tests;
mod watch;

use std::future::ready;
use std::marker::PhantomData;
use std::time::Duration;

use async_trait::async_trait;
use dashmap::DashMap;
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{DeleteParams, EvictParams, GetParams, PostParams, Preconditions};
use kube::core::Request;
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny};
use serde_json::Value;
use tidewater_sim::Key;
use tidewater_sim::wire::{self, Kind, Object};

use self::http::{DEADLINE, Failure, call, collection, collection_of, found, within};
use self::list::Query;
use self::objects::Stored;
use self::watch::{Update, Versioned, follow};
use super::{Change, Cluster, ClusterError, ConfigMap, Lease, NodeEdit, ObjectEvent, Permission, Scope};

/// Finished pods take no room and need no eviction, and a cluster that runs jobs has many.
const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
/// How often an object is read again after somebody else wrote it first.
const CONFLICT_RETRIES: usize = 8;

/// A client for [`KubeCluster`]. It repeats no request by itself, as kube's default one does for minutes.
///
/// Call it in a tokio runtime, which then runs the client's connections.
pub fn client(mut config: kube::Config) -> Result<kube::Client, kube::Error> {
    config.default_retry = false;
    kube::Client::try_from(config)
}

/// A real cluster. It leaves out pods that have finished.
pub struct KubeCluster {
    client: kube::Client,
    /// Each Lease as last seen, so that a renewal keeps its labels and unknown fields without reading it again.
    leases: DashMap<Key, Value>,
}

impl KubeCluster {
    /// Deadlines hold with any client. With one that retries, unlike [`client`], an eviction that a disruption budget
    /// refuses takes its whole deadline and is reported as failed.
    pub fn new(client: kube::Client) -> Self {
        Self { client, leases: DashMap::new() }
    }

    fn query(&self, collection: Request, fields: Option<String>) -> Query {
        Query { client: self.client.clone(), collection, fields }
    }

    async fn get<T: DeserializeOwned>(&self, collection: &Request, name: &str) -> Result<Option<T>, Failure> {
        found(call(&self.client, collection.get(name, &GetParams::default())).await)
    }

    async fn create<T: DeserializeOwned>(&self, collection: &Request, object: &Value) -> Result<T, Failure> {
        call(&self.client, collection.create(&PostParams::default(), object.to_string().into())).await
    }

    /// Replaces the version that the object names, or creates it if it names none.
    async fn put<T: DeserializeOwned>(&self, collection: &Request, name: &str, object: &Value) -> Result<T, Failure> {
        if object["metadata"]["resourceVersion"].is_null() {
            return self.create(collection, object).await;
        }
        call(&self.client, collection.replace(name, &PostParams::default(), object.to_string().into())).await
    }

    /// Reads an object, starting from `blank` if there is none, and writes it back if `edit` says that it changed.
    async fn update(
        &self,
        collection: &Request,
        name: &str,
        blank: Option<&Value>,
        edit: impl Fn(&mut Value) -> bool + Sync,
    ) -> Result<(), ClusterError> {
        let attempt = || async {
            let missing = || Failure { code: Some(Failure::NOT_FOUND), message: String::new() };
            let mut object = self.get(collection, name).await?.or_else(|| blank.cloned()).ok_or_else(missing)?;
            if edit(&mut object) {
                self.put::<IgnoredAny>(collection, name, &object).await?;
            }
            Ok::<_, Failure>(())
        };
        let attempts = async {
            for _ in 0..CONFLICT_RETRIES {
                match attempt().await {
                    Err(Failure { code: Some(Failure::CONFLICT), .. }) => {}
                    outcome => return outcome,
                }
            }
            attempt().await
        };
        Ok(within(DEADLINE, attempts).await?)
    }

    async fn pods(&self, namespace: &str, fields: String) -> Result<Vec<wire::Pod>, Failure> {
        let (query, mut pods) = (self.query(collection_of(Kind::Pod, namespace), Some(fields)), Vec::new());
        within(DEADLINE, query.list(PhantomData::<wire::Pod>, &mut pods)).await?;
        Ok(pods)
    }

    async fn pod_is_gone(&self, pod: &Key, uid: &str) -> bool {
        let namesakes = self.pods(&pod.namespace, format!("metadata.name={}", pod.name)).await;
        namesakes.is_ok_and(|pods| pods.iter().all(|pod| pod.metadata.uid != uid))
    }

    /// The UID under which `kubectl describe` looks for the object's events.
    async fn event_uid(&self, event: &ObjectEvent) -> String {
        let Key { namespace, name } = &event.object;
        match event.kind {
            "Node" if event.uid.is_empty() => name.to_string(),
            "ConfigMap" if event.uid.is_empty() => {
                let stored =
                    call::<Stored>(&self.client, config_maps(namespace).get_metadata(name, &GetParams::default()));
                stored.await.map(|stored| stored.metadata.uid).unwrap_or_default()
            }
            _ => event.uid.clone(),
        }
    }

    fn remember_lease(&self, key: &Key, object: Value) -> Lease {
        let lease = objects::read_lease(&object);
        self.leases.insert(key.clone(), object);
        lease
    }
}

#[async_trait]
impl Cluster for KubeCluster {
    fn watch(&self, kind: Kind) -> BoxStream<'static, Change> {
        let query = self.query(collection_of(kind, ""), (kind == Kind::Pod).then(|| UNFINISHED.to_owned()));
        let changes = follow(query, OfKind(kind)).map(|update| match update {
            Update::Listing => Change::Listing,
            Update::Listed => Change::Listed,
            Update::Applied(object) => Change::Applied(object),
            Update::Deleted(object) => Change::Deleted(object.key()),
            Update::Broken(failure) => Change::Broken(failure.into()),
            Update::Resumed => Change::Resumed,
        });
        changes.boxed()
    }

    fn watch_config_map(&self, key: &Key) -> BoxStream<'static, Option<ConfigMap>> {
        let query = self.query(config_maps(&key.namespace), Some(format!("metadata.name={}", key.name)));
        let (key, mut listed) = (key.clone(), false);
        let states = follow(query, PhantomData::<Stored>).filter_map(move |update| {
            ready(match update {
                Update::Listing => {
                    listed = false;
                    None
                }
                Update::Applied(stored) => {
                    listed = true;
                    Some(Some(stored.into()))
                }
                Update::Listed => (!listed).then_some(None),
                Update::Deleted(_) => Some(None),
                Update::Broken(failure) => {
                    tracing::debug!(config_map = %key, "cannot watch the ConfigMap: {}", failure.message);
                    None
                }
                Update::Resumed => None,
            })
        });
        states.boxed()
    }

    async fn allows(&self, permission: &Permission) -> Result<bool, ClusterError> {
        let reviews = collection("authorization.k8s.io", "selfsubjectaccessreviews", "");
        let review: Value = self.create(&reviews, &objects::access_review(permission)).await?;
        Ok(review["status"]["allowed"] == true)
    }

    async fn node(&self, name: &str) -> Result<Option<wire::Node>, ClusterError> {
        Ok(self.get(&collection_of(Kind::Node, ""), name).await?)
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<wire::Pod>, ClusterError> {
        Ok(self.pods("", format!("spec.nodeName={node},{UNFINISHED}")).await?)
    }

    async fn list(&self, kind: Kind, scope: &Scope) -> Result<Vec<Object>, ClusterError> {
        let (namespace, fields) = match scope {
            Scope::All => ("", None),
            Scope::Namespace(namespace) => (namespace.as_str(), None),
            Scope::Named(key) => (key.namespace.as_str(), Some(format!("metadata.name={}", key.name))),
            Scope::OnNode(node) => ("", Some(format!("spec.nodeName={node}"))),
        };
        let mut objects = Vec::new();
        self.query(collection_of(kind, namespace), fields).list(OfKind(kind), &mut objects).await?;
        Ok(objects)
    }

    async fn edit_node(&self, name: &str, edit: &NodeEdit) -> Result<(), ClusterError> {
        self.update(&collection_of(Kind::Node, ""), name, None, |node| edit.apply(node)).await
    }

    async fn evict(&self, pod: &Key, uid: &str, grace: Option<Duration>) -> Result<(), ClusterError> {
        let grace_period_seconds = grace.map(|grace| grace.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX));
        let delete_options = Some(DeleteParams { grace_period_seconds, ..only(uid) });
        let params = EvictParams { delete_options, ..EvictParams::default() };
        let request = collection_of(Kind::Pod, &pod.namespace).evict(&pod.name, &params);
        let Err(failure) = found(call::<IgnoredAny>(&self.client, request).await) else { return Ok(()) };
        match failure.code {
            // Either may be about a newer pod of the same name. A conflict may also be a race on the budget.
            Some(Failure::CONFLICT | Failure::TOO_MANY_REQUESTS) if self.pod_is_gone(pod, uid).await => Ok(()),
            Some(Failure::TOO_MANY_REQUESTS) => Err(ClusterError::Refused(failure.message)),
            _ => Err(failure.into()),
        }
    }

    async fn delete_claim(&self, claim: &Key, uid: &str) -> Result<(), ClusterError> {
        let request = collection_of(Kind::Claim, &claim.namespace).delete(&claim.name, &only(uid));
        match call::<IgnoredAny>(&self.client, request).await {
            // A conflict says that the name now belongs to another claim.
            Ok(_) | Err(Failure { code: Some(Failure::NOT_FOUND | Failure::CONFLICT), .. }) => Ok(()),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn record(&self, event: &ObjectEvent) -> Result<(), ClusterError> {
        let namespace = if event.object.namespace.is_empty() { "default" } else { &event.object.namespace };
        let object = objects::event(event, &self.event_uid(event).await);
        self.create::<IgnoredAny>(&collection("", "events", namespace), &object).await?;
        Ok(())
    }

    async fn config_map(&self, key: &Key) -> Result<Option<ConfigMap>, ClusterError> {
        Ok(self.get::<Stored>(&config_maps(&key.namespace), &key.name).await?.map(ConfigMap::from))
    }

    async fn merge_config_map(&self, key: &Key, changes: &ConfigMap) -> Result<(), ClusterError> {
        let merge = |object: &mut Value| {
            objects::merge_config_map(object, changes);
            true
        };
        self.update(&config_maps(&key.namespace), &key.name, Some(&objects::blank("v1", "ConfigMap", key)), merge).await
    }

    async fn lease(&self, key: &Key) -> Result<Option<Lease>, ClusterError> {
        Ok(self.get(&leases(&key.namespace), &key.name).await?.map(|object| self.remember_lease(key, object)))
    }

    async fn put_lease(&self, key: &Key, lease: &Lease) -> Result<Lease, ClusterError> {
        let seen = self.leases.get(key).map(|seen| seen.clone());
        let seen = seen.filter(|seen| objects::read_lease(seen).version == lease.version);
        let mut object = seen.unwrap_or_else(|| objects::blank("coordination.k8s.io/v1", "Lease", key));
        objects::write_lease(&mut object, lease);
        Ok(self.remember_lease(key, self.put(&leases(&key.namespace), &key.name, &object).await?))
    }
}

fn config_maps(namespace: &str) -> Request {
    collection("", "configmaps", namespace)
}

fn leases(namespace: &str) -> Request {
    collection("coordination.k8s.io", "leases", namespace)
}

/// Deletes the object of this UID, and no later one of its name.
fn only(uid: &str) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None })
}

#[derive(Clone, Copy)]
struct OfKind(Kind);

impl<'de> DeserializeSeed<'de> for OfKind {
    type Value = Object;

    fn deserialize<D: serde::Deserializer<'de>>(self, deserializer: D) -> Result<Object, D::Error> {
        self.0.decode(deserializer)
    }
}

impl Versioned for Object {
    fn version(&self) -> &str {
        &self.meta().resource_version
    }
}

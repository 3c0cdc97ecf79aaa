//! The JSON of the objects that are not part of a snapshot.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tidewater_sim::Key;

use super::watch::Versioned;
use crate::cluster::{ConfigMap, Lease, ObjectEvent, Permission};

/// Cluster Autoscaler's, since event filters and exporters select by it.
const EVENT_SOURCE: &str = "cluster-autoscaler";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub uid: String,
    resource_version: String,
    annotations: Option<BTreeMap<String, String>>,
}

/// A ConfigMap, or the metadata of anything.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Stored {
    pub metadata: Metadata,
    data: Option<BTreeMap<String, String>>,
}

impl Versioned for Stored {
    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl From<Stored> for ConfigMap {
    fn from(stored: Stored) -> Self {
        Self { annotations: stored.metadata.annotations.unwrap_or_default(), data: stored.data.unwrap_or_default() }
    }
}

pub(super) fn blank(api_version: &str, kind: &str, key: &Key) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": key.namespace, "name": key.name}})
}

/// Sets a field, and makes an object of whatever is in the way.
fn set(object: &mut Value, path: &[&str], value: Value) {
    let field = path.iter().fold(object, |parent, name| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[*name]
    });
    *field = value;
}

pub(super) fn merge_config_map(object: &mut Value, changes: &ConfigMap) {
    for (key, value) in &changes.annotations {
        set(object, &["metadata", "annotations", key], json!(value));
    }
    for (key, value) in &changes.data {
        set(object, &["data", key], json!(value));
    }
}

pub(super) fn read_lease(object: &Value) -> Lease {
    let spec = &object["spec"];
    let time = |field: &str| spec[field].as_str().and_then(|text| text.parse().ok());
    Lease {
        version: object["metadata"]["resourceVersion"].as_str().map(str::to_owned),
        holder: spec["holderIdentity"].as_str().unwrap_or_default().to_owned(),
        duration: Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or_default()),
        acquired: time("acquireTime"),
        renewed: time("renewTime"),
        transitions: spec["leaseTransitions"].as_i64().and_then(|count| count.try_into().ok()).unwrap_or_default(),
    }
}

pub(super) fn write_lease(object: &mut Value, lease: &Lease) {
    // The API server takes exactly six decimals.
    let time = |time: Option<Timestamp>| json!(time.map(|time| format!("{time:.6}")));
    // Rounded up, so that others never wait less than we count on.
    let seconds = i32::try_from(lease.duration.as_millis().div_ceil(1000)).unwrap_or(i32::MAX).max(1);
    set(object, &["metadata", "resourceVersion"], json!(lease.version));
    set(object, &["spec", "holderIdentity"], json!(lease.holder));
    set(object, &["spec", "leaseDurationSeconds"], json!(seconds));
    set(object, &["spec", "acquireTime"], time(lease.acquired));
    set(object, &["spec", "renewTime"], time(lease.renewed));
    set(object, &["spec", "leaseTransitions"], json!(lease.transitions));
}

pub(super) fn event(event: &ObjectEvent, uid: &str) -> Value {
    let Key { namespace, name } = &event.object;
    let time = format!("{:.0}", event.at);
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": format!("{name}-")},
        "involvedObject": {"apiVersion": "v1", "kind": event.kind, "namespace": namespace, "name": name, "uid": uid},
        "reason": event.reason,
        "message": event.message,
        "type": if event.warning { "Warning" } else { "Normal" },
        "source": {"component": EVENT_SOURCE},
        "reportingComponent": EVENT_SOURCE,
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    })
}

pub(super) fn access_review(permission: &Permission) -> Value {
    let Permission { verb, group, resource, namespace, name } = permission;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({
        "verb": verb, "group": group, "resource": resource, "subresource": subresource,
        "namespace": namespace, "name": name,
    });
    json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": attributes},
    })
}

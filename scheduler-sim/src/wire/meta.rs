//! What all objects share.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use smol_str::SmolStr;
use tidewater_base::Quantity;

use super::{field, is_default};
use crate::{Key, Labels};

/// On a pod: a ReplicaSet that scales in deletes the pods with the lowest value first.
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// On a ReplicaSet: how many pods its Deployment wants in all.
pub const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
/// On a ReplicaSet: a number that is highest for the one that its Deployment rolls out.
pub const REVISION: &str = "deployment.kubernetes.io/revision";

/// Quantities by resource name.
pub type Quantities = BTreeMap<SmolStr, Quantity>;

/// An object's metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    /// The object's name.
    #[serde(deserialize_with = "field::read", skip_serializing_if = "is_default")]
    pub name: SmolStr,
    /// Empty for cluster-wide objects.
    #[serde(deserialize_with = "field::read", skip_serializing_if = "is_default")]
    pub namespace: SmolStr,
    /// Empty for an object that no API server has created.
    #[serde(deserialize_with = "field::read", skip_serializing_if = "is_default")]
    pub uid: SmolStr,
    /// Where a watch resumes.
    #[serde(deserialize_with = "field::read", skip_serializing_if = "is_default")]
    pub resource_version: SmolStr,
    /// All labels.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Only the annotations that pass [`is_used_annotation`].
    #[serde(deserialize_with = "used_annotations", skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
    /// The objects that this one depends on.
    #[serde(deserialize_with = "field::read", skip_serializing_if = "is_default")]
    pub owner_references: Vec<OwnerReference>,
    /// When it was created.
    #[serde(deserialize_with = "field::read", skip_serializing_if = "is_default")]
    pub creation_timestamp: Option<Timestamp>,
    /// When its grace period ends, once it is being deleted.
    #[serde(deserialize_with = "field::read", skip_serializing_if = "is_default")]
    pub deletion_timestamp: Option<Timestamp>,
    /// The grace period that its deletion was given.
    #[serde(deserialize_with = "field::read", skip_serializing_if = "is_default")]
    pub deletion_grace_period_seconds: Option<i64>,
    /// Counts the changes to its spec.
    #[serde(deserialize_with = "field::read", skip_serializing_if = "is_default")]
    pub generation: i64,
}

impl Meta {
    /// Metadata with nothing but a name. The namespace is empty for cluster-wide objects.
    pub fn named(namespace: impl Into<SmolStr>, name: impl Into<SmolStr>) -> Self {
        Self { namespace: namespace.into(), name: name.into(), ..Self::default() }
    }

    /// The namespace and name.
    pub fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }

    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(SmolStr::as_str)
    }

    /// The owner that manages this object.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

/// Whether planning reads this annotation. Others can hold secrets, and are dropped while decoding.
pub fn is_used_annotation(key: &str) -> bool {
    const PREFIXES: [&str; 8] = [
        "tidewater.dev/",
        "kubernetes.io/config.mirror",
        "pv.kubernetes.io/",
        "volume.kubernetes.io/",
        "volume.beta.kubernetes.io/storage-",
        "storageclass.kubernetes.io/is-default-class",
        "storageclass.beta.kubernetes.io/is-default-class",
        "storage.alpha.kubernetes.io/migrated-plugins",
    ];
    key.contains("cluster-autoscaler")
        || PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        || [DELETION_COST, DESIRED_REPLICAS, REVISION].contains(&key)
}

fn used_annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    Labels::decode(deserializer, is_used_annotation)
}

views! {
    /// An object that another depends on.
    struct OwnerReference {
        /// Its group and version, such as `apps/v1`.
        api_version: SmolStr,
        /// Its kind.
        kind: SmolStr,
        /// Its name, in the dependent's namespace.
        name: SmolStr,
        /// Its UID.
        uid: SmolStr,
        /// Whether it manages the dependent.
        controller: bool,
    }

    /// A condition of a pod or a node.
    struct Condition {
        /// Such as `Ready`.
        r#type: SmolStr,
        /// `True`, `False` or `Unknown`.
        status: SmolStr,
        /// A word for the cause.
        reason: SmolStr,
        /// When the status last changed.
        last_transition_time: Option<Timestamp>,
    }

    /// What a container, a pod or a claim asks for.
    struct Requirements {
        /// What the scheduler sets aside.
        requests: Quantities,
        /// Read only to default missing requests.
        limits: Quantities,
    }
}

impl Condition {
    /// A condition that is `True` or `False`.
    pub fn new(r#type: &str, holds: bool) -> Self {
        Self { r#type: r#type.into(), status: if holds { "True" } else { "False" }.into(), ..Self::default() }
    }

    /// Whether the status is `True`.
    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

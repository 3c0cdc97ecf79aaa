//! The kinds that planning reads, and an object of any of them.

use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Budget, Claim, Controller, CsiDriver, CsiNode, DaemonSet, Deployment, Meta, Namespace, Node, Pod, StorageCapacity,
    StorageClass, Volume, VolumeAttachment,
};
use crate::Key;

macro_rules! kinds {
    ($($variant:ident($view:ty): $name:literal, $group:literal, $plural:literal, namespaced: $scoped:literal;)*) => {
        /// A kind of API object.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Kind {
            $(#[doc = concat!("`", $name, "`.")] #[serde(rename = $name)] $variant,)*
        }

        /// An API object, tagged by `kind` when serialized.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "kind")]
        #[non_exhaustive]
        pub enum Object {
            $(#[doc = concat!("A `", $name, "`.")] #[serde(rename = $name)] $variant(Box<$view>),)*
        }

        impl Kind {
            /// Every kind.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// The API's name for the kind.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Its API group; empty for the core group.
            pub fn group(self) -> &'static str {
                match self { $(Self::$variant => $group,)* }
            }

            /// Its name in paths and permissions.
            pub fn plural(self) -> &'static str {
                match self { $(Self::$variant => $plural,)* }
            }

            /// Whether its objects live in namespaces.
            pub fn namespaced(self) -> bool {
                match self { $(Self::$variant => $scoped,)* }
            }

            /// Decodes an object of this kind, such as a list's item, which does not say its kind itself.
            pub fn decode<'de, D: Deserializer<'de>>(self, deserializer: D) -> Result<Object, D::Error> {
                match self { $(Self::$variant => Box::deserialize(deserializer).map(Object::$variant),)* }
            }
        }

        impl Object {
            /// Its kind.
            pub fn kind(&self) -> Kind {
                match self { $(Self::$variant(_) => Kind::$variant,)* }
            }

            /// Its metadata.
            pub fn meta(&self) -> &Meta {
                match self { $(Self::$variant(object) => &object.metadata,)* }
            }

            /// Its metadata, to change.
            pub fn meta_mut(&mut self) -> &mut Meta {
                match self { $(Self::$variant(object) => &mut object.metadata,)* }
            }
        }
    };
}

kinds! {
    Pod(Pod): "Pod", "", "pods", namespaced: true;
    Node(Node): "Node", "", "nodes", namespaced: false;
    Namespace(Namespace): "Namespace", "", "namespaces", namespaced: false;
    Claim(Claim): "PersistentVolumeClaim", "", "persistentvolumeclaims", namespaced: true;
    Volume(Volume): "PersistentVolume", "", "persistentvolumes", namespaced: false;
    StorageClass(StorageClass): "StorageClass", "storage.k8s.io", "storageclasses", namespaced: false;
    CsiNode(CsiNode): "CSINode", "storage.k8s.io", "csinodes", namespaced: false;
    CsiDriver(CsiDriver): "CSIDriver", "storage.k8s.io", "csidrivers", namespaced: false;
    StorageCapacity(StorageCapacity): "CSIStorageCapacity", "storage.k8s.io", "csistoragecapacities", namespaced: true;
    VolumeAttachment(VolumeAttachment): "VolumeAttachment", "storage.k8s.io", "volumeattachments", namespaced: false;
    DaemonSet(DaemonSet): "DaemonSet", "apps", "daemonsets", namespaced: true;
    Budget(Budget): "PodDisruptionBudget", "policy", "poddisruptionbudgets", namespaced: true;
    ReplicaSet(Controller): "ReplicaSet", "apps", "replicasets", namespaced: true;
    StatefulSet(Controller): "StatefulSet", "apps", "statefulsets", namespaced: true;
    Job(Controller): "Job", "batch", "jobs", namespaced: true;
    ReplicationController(Controller): "ReplicationController", "", "replicationcontrollers", namespaced: true;
    Deployment(Deployment): "Deployment", "apps", "deployments", namespaced: true;
}

impl Kind {
    /// The kind with this API name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// Its API version within its group.
    pub fn version(self) -> &'static str {
        "v1"
    }
}

impl Object {
    /// Its namespace and name. A namespace on a cluster-wide object is ignored, as the API server ignores it.
    pub fn key(&self) -> Key {
        if self.kind().namespaced() { self.meta().key() } else { Key::global(self.meta().name.clone()) }
    }
}

//! Claims, volumes and what CSI drivers publish.

use smol_str::SmolStr;
use tidewater_base::Quantity;

use super::{Disk, LabelSelector, Meta, NodeSelector, Present, Quantities, Requirements};
use crate::Key;

/// On a claim: the volume controller has finished binding it.
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// On a claim: the node for which its volume is being provisioned.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a claim or a volume: overrides `storageClassName`.
const CLASS_OVERRIDE: &str = "volume.beta.kubernetes.io/storage-class";

views! {
    /// A PersistentVolumeClaim.
    struct Claim {
        /// Its metadata.
        metadata: Meta,
        /// What it asks for.
        spec: ClaimSpec,
        /// Its phase: `Pending`, `Bound` or `Lost`.
        status: PhaseStatus,
    }

    /// What a StatefulSet or an ephemeral volume makes claims from.
    struct ClaimTemplate {
        /// The name, labels and annotations of its claims.
        metadata: Meta,
        /// Their spec.
        spec: ClaimSpec,
    }

    /// What a claim asks for.
    struct ClaimSpec {
        /// Such as `ReadWriteOnce`.
        access_modes: Vec<SmolStr>,
        /// The existing volumes that may serve it.
        selector: Option<LabelSelector>,
        /// Its `storage` request.
        resources: Requirements,
        /// Its volume, or empty.
        volume_name: SmolStr,
        /// Absent asks for the default class, and empty for none.
        storage_class_name: Option<SmolStr>,
        /// Empty means `Filesystem`.
        volume_mode: SmolStr,
        /// Its attributes class, or empty.
        volume_attributes_class_name: SmolStr,
    }

    /// The status of a claim or a volume.
    struct PhaseStatus {
        /// Its phase.
        phase: SmolStr,
    }

    /// A PersistentVolume.
    struct Volume {
        /// Its metadata.
        metadata: Meta,
        /// What it offers.
        spec: VolumeSpec,
        /// Its phase: `Pending`, `Available`, `Bound`, `Released` or `Failed`.
        status: PhaseStatus,
    }

    /// What a volume offers.
    struct VolumeSpec {
        /// Its `storage` size.
        capacity: Quantities,
        /// Such as `ReadWriteOnce`.
        access_modes: Vec<SmolStr>,
        /// The claim that it is bound to or reserved for.
        claim_ref: Option<ClaimRef>,
        /// `Retain`, `Delete` or `Recycle`; empty means `Retain`.
        #[serde(rename = "persistentVolumeReclaimPolicy")]
        reclaim_policy: SmolStr,
        /// Its class, or empty.
        storage_class_name: SmolStr,
        /// Empty means `Filesystem`.
        volume_mode: SmolStr,
        /// Its attributes class, or empty.
        volume_attributes_class_name: SmolStr,
        /// The nodes that can reach it.
        node_affinity: VolumeNodeAffinity,
        /// A folder on whichever node it is used on.
        host_path: Option<Present>,
        /// A disk or folder of a node.
        local: Option<Present>,
        /// Its CSI source.
        csi: Option<CsiSource>,
        /// An in-tree EBS volume.
        aws_elastic_block_store: Option<Box<Disk>>,
        /// An in-tree GCE disk.
        gce_persistent_disk: Option<Box<Disk>>,
        /// An in-tree Azure disk.
        azure_disk: Option<Box<Disk>>,
        /// An in-tree Cinder volume.
        cinder: Option<Box<Disk>>,
        /// An in-tree Portworx volume.
        portworx_volume: Option<Box<Disk>>,
    }

    /// The claim that a volume belongs to.
    struct ClaimRef {
        /// The claim's namespace.
        namespace: SmolStr,
        /// Its name.
        name: SmolStr,
        /// Its UID; empty in a reservation.
        uid: SmolStr,
    }

    /// The nodes that can reach a volume.
    struct VolumeNodeAffinity {
        /// Absent, it allows every node.
        required: Option<NodeSelector>,
    }

    /// A volume of a CSI driver.
    struct CsiSource {
        /// The driver's name.
        driver: SmolStr,
        /// The driver's name for the volume.
        volume_handle: SmolStr,
    }

    /// A StorageClass.
    struct StorageClass {
        /// Its metadata.
        metadata: Meta,
        /// What makes its volumes.
        provisioner: SmolStr,
        /// `WaitForFirstConsumer` or `Immediate`, the default.
        volume_binding_mode: SmolStr,
        /// What its volumes get; empty means `Delete`.
        reclaim_policy: SmolStr,
        /// Where volumes can be made: one term must match, unless there are none.
        allowed_topologies: Vec<TopologyTerm>,
    }

    /// One alternative of a class's allowed topologies.
    struct TopologyTerm {
        /// All must match.
        match_label_expressions: Vec<TopologyRequirement>,
    }

    /// A node label, and its allowed values.
    struct TopologyRequirement {
        /// The label.
        key: SmolStr,
        /// Its allowed values.
        values: Vec<SmolStr>,
    }

    /// A CSINode, which is named like its node.
    struct CsiNode {
        /// Its metadata.
        metadata: Meta,
        /// Its drivers.
        spec: CsiNodeSpec,
    }

    /// The drivers of a node.
    struct CsiNodeSpec {
        /// The drivers that have registered.
        drivers: Vec<CsiNodeDriver>,
    }

    /// A driver on a node.
    struct CsiNodeDriver {
        /// The driver's name.
        name: SmolStr,
        /// Its limit.
        allocatable: VolumeCount,
        /// The node labels that it has set.
        topology_keys: Vec<SmolStr>,
    }

    /// How many volumes a driver can attach to a node.
    struct VolumeCount {
        /// Absent means no limit.
        count: Option<u32>,
    }

    /// A CSIDriver.
    struct CsiDriver {
        /// Its metadata.
        metadata: Meta,
        /// Its abilities.
        spec: CsiDriverSpec,
    }

    /// The abilities of a driver.
    struct CsiDriverSpec {
        /// Whether it publishes [`StorageCapacity`] objects for the scheduler to obey.
        storage_capacity: bool,
    }

    /// A CSIStorageCapacity.
    struct StorageCapacity {
        /// Its metadata.
        metadata: Meta,
        /// The class that it describes.
        storage_class_name: SmolStr,
        /// The nodes that it describes; absent, none.
        node_topology: Option<LabelSelector>,
        /// The free space.
        capacity: Option<Quantity>,
        /// The largest volume that can be made.
        maximum_volume_size: Option<Quantity>,
    }

    /// A VolumeAttachment.
    struct VolumeAttachment {
        /// Its metadata.
        metadata: Meta,
        /// What is attached where.
        spec: AttachmentSpec,
    }

    /// What is attached where.
    struct AttachmentSpec {
        /// The driver.
        attacher: SmolStr,
        /// The node.
        node_name: SmolStr,
        /// The volume.
        source: AttachmentSource,
    }

    /// The volume of an attachment.
    struct AttachmentSource {
        /// Empty for an inline volume.
        persistent_volume_name: SmolStr,
    }
}

impl Claim {
    /// The name of its class, or empty.
    pub fn class(&self) -> &str {
        self.metadata.annotation(CLASS_OVERRIDE).or(self.spec.storage_class_name.as_deref()).unwrap_or_default()
    }

    /// Whether the scheduler takes it as bound, which its phase does not decide.
    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty() && self.metadata.annotations.contains_key(BIND_COMPLETED)
    }

    /// The storage that it requests.
    pub fn size(&self) -> Option<Quantity> {
        self.spec.resources.requests.get("storage").copied()
    }

    /// Whether it leaves the choice of class to the cluster.
    pub fn wants_default_class(&self) -> bool {
        self.spec.storage_class_name.is_none() && !self.metadata.annotations.contains_key(CLASS_OVERRIDE)
    }
}

impl Volume {
    /// The name of its class, or empty.
    pub fn class(&self) -> &str {
        self.metadata.annotation(CLASS_OVERRIDE).unwrap_or(&self.spec.storage_class_name)
    }

    /// Whether its source is the file system of a node.
    pub fn is_on_host(&self) -> bool {
        self.spec.host_path.is_some() || self.spec.local.is_some()
    }

    /// Its size.
    pub fn size(&self) -> Quantity {
        self.spec.capacity.get("storage").copied().unwrap_or_default()
    }
}

impl ClaimRef {
    /// The claim's namespace and name.
    pub fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }
}

impl StorageClass {
    /// Whether its claims are bound only once a pod needs them.
    pub fn waits_for_consumer(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    /// Whether anything makes new volumes of this class.
    pub fn provisions(&self) -> bool {
        !matches!(self.provisioner.as_str(), "" | "kubernetes.io/no-provisioner")
    }

    /// Whether it is marked as the class for claims that name none.
    pub fn is_default(&self) -> bool {
        ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"]
            .iter()
            .any(|key| self.metadata.annotation(key) == Some("true"))
    }
}

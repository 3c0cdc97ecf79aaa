//! A node, real or simulated.

use std::collections::BTreeMap;

use jiff::Timestamp;
use smol_str::SmolStr;
use tidewater_base::Taint;

use crate::{Labels, Resources, wire};

/// A node's place in a snapshot and its forks. A node that is deleted, or was simulated and is removed, gives its
/// number to a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) u32);

impl NodeId {
    /// A small number, for indexing tables. See [`Snapshot::node_id_limit`](crate::Snapshot::node_id_limit).
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What planning knows of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// Its name, which must be unique.
    pub name: SmolStr,
    /// Its labels.
    pub labels: Labels,
    /// The annotations that planning reads.
    pub annotations: Labels,
    /// Its taints.
    pub taints: Vec<Taint>,
    /// Whether it is cordoned.
    pub unschedulable: bool,
    /// What the machine has.
    pub capacity: Resources,
    /// What pods may have of it.
    pub allocatable: Resources,
    /// The features that its kubelet declares.
    pub features: Vec<SmolStr>,
    /// How many volumes each driver will attach, for a simulated node. A real one has a CSINode.
    pub volume_limits: BTreeMap<SmolStr, u32>,
    /// The cloud's name for the machine, or empty.
    pub provider_id: SmolStr,
    /// When it registered.
    pub created: Option<Timestamp>,
    /// Whether the Node object is being deleted.
    pub deleting: bool,
    /// Ready, with neither disk pressure nor an unavailable network, by its conditions and its taints.
    pub ready: bool,
    /// When the last of those conditions changed.
    pub ready_changed: Option<Timestamp>,
    /// Its conditions, without `Ready` and those of the kubelet's own that are `False`.
    pub conditions: Vec<wire::Condition>,
    /// Whether it stands for a node that does not exist yet.
    pub simulated: bool,
}

impl Node {
    /// Whether it has a taint with this key.
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}

/// Whether a condition is one that every healthy node has.
fn is_routine(condition: &wire::Condition) -> bool {
    const KUBELETS: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];
    condition.r#type == "Ready" || (condition.status == "False" && KUBELETS.contains(&&*condition.r#type))
}

impl From<wire::Node> for Node {
    fn from(wire::Node { metadata, spec, status }: wire::Node) -> Self {
        const TROUBLES: [&str; 2] = ["DiskPressure", "NetworkUnavailable"];
        const TROUBLE_TAINTS: [&str; 3] = ["not-ready", "disk-pressure", "network-unavailable"];
        let conditions = |types: &'static [&str]| status.conditions.iter().filter(|it| types.contains(&&*it.r#type));
        let mut taints = spec.taints.iter().filter_map(|taint| taint.key.strip_prefix("node.kubernetes.io/"));
        let ready = conditions(&["Ready"]).any(wire::Condition::holds)
            && !conditions(&TROUBLES).any(wire::Condition::holds)
            && !taints.any(|taint| TROUBLE_TAINTS.contains(&taint));
        let changes = conditions(&["Ready"]).chain(conditions(&TROUBLES));
        Self {
            ready,
            ready_changed: changes.filter_map(|condition| condition.last_transition_time).max(),
            conditions: status.conditions.iter().filter(|condition| !is_routine(condition)).cloned().collect(),
            name: metadata.name,
            labels: metadata.labels,
            annotations: metadata.annotations,
            taints: spec.taints,
            unschedulable: spec.unschedulable,
            capacity: Resources::from_quantities(&status.capacity),
            allocatable: Resources::from_quantities(&status.allocatable),
            features: status.declared_features,
            volume_limits: BTreeMap::new(),
            provider_id: spec.provider_id,
            created: metadata.creation_timestamp,
            deleting: metadata.deletion_timestamp.is_some(),
            simulated: false,
        }
    }
}

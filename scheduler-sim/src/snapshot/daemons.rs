//! The pods that DaemonSets would put on a node.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::{Key, Node, Pod, Snapshot, wire};

/// What the DaemonSet controller makes every pod tolerate.
const TOLERATED: [(&str, &str); 6] = [
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
];
const TOLERATED_WITH_HOST_NETWORK: (&str, &str) = ("node.kubernetes.io/network-unavailable", "NoSchedule");

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Daemon {
    /// Named like the DaemonSet, and tied to no node.
    pub pod: Arc<Pod>,
    /// The template's `nodeName`, or empty.
    only_node: SmolStr,
    deleting: bool,
}

impl Daemon {
    pub fn new(wire::DaemonSet { metadata, spec }: wire::DaemonSet) -> Self {
        let mut pod = spec.template.instantiate(metadata.namespace, metadata.name.clone());
        let tolerated = TOLERATED.into_iter().chain(pod.spec.host_network.then_some(TOLERATED_WITH_HOST_NETWORK));
        pod.spec.tolerations.extend(tolerated.map(|(key, effect)| wire::Toleration::exists(key, effect)));
        pod.metadata.owner_references.push(wire::OwnerReference {
            api_version: "apps/v1".into(),
            kind: "DaemonSet".into(),
            name: metadata.name,
            uid: metadata.uid,
            controller: true,
        });
        let only_node = std::mem::take(&mut pod.spec.node_name);
        Self { pod: Arc::new(Pod::from(&pod)), only_node, deleting: metadata.deletion_timestamp.is_some() }
    }

    fn wants(&self, node: &Node) -> bool {
        !self.deleting
            && (self.only_node.is_empty() || self.only_node == node.name)
            && self.pod.node_rule.accepts(node)
            && self.pod.shape.tolerations.first_obstacle(&node.taints).is_none()
    }
}

impl Snapshot {
    /// Whether this DaemonSet exists.
    pub fn has_daemon_set(&self, key: &Key) -> bool {
        self.daemons.contains(key)
    }

    /// A pod as this DaemonSet's template has it.
    pub fn daemon_template(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.daemons.get(key).map(|daemon| &daemon.pod)
    }

    /// The pods that DaemonSets would make for a node, whether or not they fit. Each has the key of its DaemonSet, and
    /// may be placed on any number of nodes.
    pub fn daemon_pods_for(&self, node: &Node) -> Vec<Arc<Pod>> {
        let mut pods: Vec<_> = self.daemons.values().filter(|it| it.wants(node)).map(|it| it.pod.clone()).collect();
        pods.sort_by(|a, b| a.key.cmp(&b.key));
        pods
    }
}

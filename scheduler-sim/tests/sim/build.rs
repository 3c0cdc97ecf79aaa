//! Short ways to write clusters.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tidewater_sim::{Key, Node, NodeId, Pod, Snapshot, wire};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub trait Manifest {
    /// Sets the field at a dotted path.
    fn with(self, path: &str, value: impl Into<Value>) -> Value;
    fn label(self, key: &str, value: &str) -> Value;
    fn on(self, node: &str) -> Value;
}

impl Manifest for Value {
    fn with(mut self, path: &str, value: impl Into<Value>) -> Value {
        *path.split('.').fold(&mut self, |parent, field| &mut parent[field]) = value.into();
        self
    }

    fn label(mut self, key: &str, value: &str) -> Value {
        self["metadata"]["labels"][key] = value.into();
        self
    }

    fn on(self, node: &str) -> Value {
        self.with("spec.nodeName", node)
    }
}

pub fn object(kind: &str, name: &str) -> Value {
    json!({"kind": kind, "metadata": {"namespace": "shop", "name": name, "uid": format!("uid-{name}")}})
}

pub fn node(name: &str) -> Value {
    let allocatable = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
    object("Node", name).label(HOSTNAME, name).with("status.allocatable", allocatable)
}

/// Labelled `app` with its name up to the first dash.
pub fn pod(name: &str) -> Value {
    object("Pod", name).label("app", name.split('-').next().unwrap_or_default())
}

pub fn requesting(requests: Value) -> Value {
    json!([{"name": "main", "resources": {"requests": requests}}])
}

pub fn term(app: &str, topology_key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key})
}

pub fn avoiding(pod: Value, term: Value) -> Value {
    pod.with("spec.affinity.podAntiAffinity", json!({REQUIRED: [term]}))
}

pub fn one_of(key: &str, values: &[&str]) -> Value {
    json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]})
}

pub fn mounting(pod: Value, claim: &str) -> Value {
    pod.with("spec.volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]))
}

pub fn class(name: &str, provisioner: &str) -> Value {
    object("StorageClass", name).with("provisioner", provisioner).with("volumeBindingMode", "WaitForFirstConsumer")
}

pub fn claim(name: &str, class: &str) -> Value {
    let spec = json!({"storageClassName": class, "resources": {"requests": {"storage": "5Gi"}}});
    object("PersistentVolumeClaim", name).with("spec", spec)
}

pub fn volume(name: &str, affinity: Value) -> Value {
    let spec = json!({"capacity": {"storage": "5Gi"}, "nodeAffinity": {"required": affinity}});
    object("PersistentVolume", name).with("spec", spec)
}

pub fn decode(manifest: &Value) -> wire::Object {
    wire::Object::deserialize(manifest).expect("the manifest is well formed")
}

pub fn cluster(manifests: impl IntoIterator<Item = Value>) -> Snapshot {
    manifests.into_iter().map(|manifest| decode(&manifest)).collect()
}

pub fn key(name: &str) -> Key {
    Key::new("shop", name)
}

pub trait Questions {
    fn get(&self, pod: &str) -> Arc<Pod>;
    fn id(&self, node: &str) -> NodeId;
    fn simulate(&mut self, node: Value) -> NodeId;
    fn put(&mut self, pod: &str, node: &str);
    /// The names of the nodes that the pod would fit if it were made anew, with spaces between.
    fn feasible(&mut self, pod: &str) -> String;
    fn why(&mut self, pod: &str, node: &str) -> String;
}

impl Questions for Snapshot {
    fn get(&self, pod: &str) -> Arc<Pod> {
        self.pod(&key(pod)).expect("the pod exists").clone()
    }

    fn id(&self, node: &str) -> NodeId {
        self.node_id(node).expect("the node exists")
    }

    fn simulate(&mut self, node: Value) -> NodeId {
        let node = Node::from(wire::Node::deserialize(node).expect("the node is well formed"));
        self.add_node(Arc::new(Node { simulated: true, ..node }))
    }

    fn put(&mut self, pod: &str, node: &str) {
        self.place(&self.get(pod), self.id(node));
    }

    fn feasible(&mut self, pod: &str) -> String {
        let pod = self.get(pod);
        let probe = self.probe(&if pod.node_name.is_some() { pod.replacement() } else { pod });
        let fitting = self.nodes().filter(|(id, _)| self.fits(&probe, *id));
        fitting.map(|(_, node)| node.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    fn why(&mut self, pod: &str, node: &str) -> String {
        let probe = self.probe(&self.get(pod));
        self.check(&probe, self.id(node)).expect_err("the pod does not fit").to_string()
    }
}

//! Nodes coming and going, as kubelet, the cloud controller and the CSI driver make them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::storage::{CSI_DRIVER, VOLUMES_PER_NODE};
use super::{Outcome, PodState, StandIns, Step, items};
use crate::control_plane::ApiError;
use crate::label::{CSI_LOCATION, HOSTNAME};

/// Amounts of a node's resources.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    /// CPU, in thousandths of a core.
    pub millicores: u64,
    /// Memory, in bytes.
    pub memory: u64,
    /// Ephemeral storage, in bytes.
    pub disk: u64,
}

impl Room {
    /// What is left after `taken`.
    pub fn less(self, taken: Self) -> Self {
        Self {
            millicores: self.millicores.saturating_sub(taken.millicores),
            memory: self.memory.saturating_sub(taken.memory),
            disk: self.disk.saturating_sub(taken.disk),
        }
    }

    fn quantities(self) -> Value {
        json!({
            "cpu": format!("{}m", self.millicores),
            "memory": self.memory.to_string(),
            "ephemeral-storage": self.disk.to_string(),
            "pods": "110",
        })
    }
}

/// A server of any cloud, as its Node will describe it.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The Node's name.
    pub name: String,
    /// The provider ID that the cloud controller sets.
    pub provider_id: String,
    /// The labels that kubelet registers with.
    pub labels: BTreeMap<String, String>,
    /// The labels that the cloud controller adds.
    pub cloud_labels: BTreeMap<String, String>,
    /// The location that Hetzner's CSI driver reports, if it runs here.
    pub csi_location: Option<String>,
    /// The taints that kubelet registers with.
    pub taints: Vec<Value>,
    /// What the guest sees.
    pub capacity: Room,
    /// What is left of that for pods.
    pub allocatable: Room,
}

/// How far a Node has come.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Registered,
    Initialised,
    Complete,
}

impl Machine {
    /// An amd64 Linux machine that reserves nothing.
    pub fn new(name: &str, provider_id: &str, capacity: Room) -> Self {
        let labels = [(HOSTNAME, name), ("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "amd64")];
        Self {
            name: name.to_owned(),
            provider_id: provider_id.to_owned(),
            labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            cloud_labels: BTreeMap::new(),
            csi_location: None,
            taints: Vec::new(),
            capacity,
            allocatable: capacity,
        }
    }

    /// Adds or replaces one of kubelet's labels.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    fn node(&self, stage: Stage) -> Value {
        let (mut labels, mut spec) = (self.labels.clone(), json!({"taints": self.taints}));
        if stage == Stage::Registered {
            let key = "node.cloudprovider.kubernetes.io/uninitialized";
            spec["taints"] =
                [&self.taints[..], &[json!({"key": key, "value": "true", "effect": "NoSchedule"})]].concat().into();
        } else {
            labels.extend(self.cloud_labels.clone());
            spec["providerID"] = self.provider_id.clone().into();
        }
        if stage == Stage::Complete {
            labels.extend(self.csi_location.clone().map(|location| (CSI_LOCATION.to_owned(), location)));
        }
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": labels},
            "spec": spec,
            "status": {
                "capacity": self.capacity.quantities(),
                "allocatable": self.allocatable.quantities(),
                "conditions": [ready_condition("True")],
            },
        })
    }
}

fn ready_condition(status: &str) -> Value {
    let now = jiff::Timestamp::now();
    json!({"type": "Ready", "status": status, "lastHeartbeatTime": now, "lastTransitionTime": now})
}

fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

impl StandIns {
    /// Makes a complete Node at once.
    pub fn join(&self, machine: &Machine) -> Outcome {
        self.register_driver(machine)?;
        self.create(&machine.node(Stage::Complete))
    }

    /// Makes a Node in the background: in stages if a test has made any of them take time, else all at once.
    pub fn boot(&self, machine: Machine) {
        self.state().powered.insert(machine.name.clone());
        if self.takes_time(Step::Initialise) || self.takes_time(Step::RegisterDriver) {
            self.while_powered(Step::Boot, machine, Self::register);
        } else {
            self.while_powered(Step::Boot, machine, |this, machine| this.join(&machine));
        }
    }

    fn while_powered(&self, step: Step, machine: Machine, act: fn(&Self, Machine) -> Outcome) {
        self.schedule(step, move |this| {
            let powered = this.state().powered.contains(&machine.name);
            if powered { act(this, machine) } else { Ok(()) }
        });
    }

    fn register(&self, machine: Machine) -> Outcome {
        self.create(&machine.node(Stage::Registered))?;
        self.while_powered(Step::Initialise, machine, Self::initialise);
        Ok(())
    }

    fn initialise(&self, machine: Machine) -> Outcome {
        self.patch(&node_path(&machine.name), &machine.node(Stage::Initialised))?;
        self.while_powered(Step::RegisterDriver, machine, |this, machine| {
            this.register_driver(&machine)?;
            this.patch(&node_path(&machine.name), &json!({"metadata": machine.node(Stage::Complete)["metadata"]}))
        });
        Ok(())
    }

    fn register_driver(&self, machine: &Machine) -> Outcome {
        if machine.csi_location.is_none() {
            return Ok(());
        }
        let driver = json!({
            "name": CSI_DRIVER,
            "nodeID": machine.name,
            "topologyKeys": [CSI_LOCATION],
            "allocatable": {"count": VOLUMES_PER_NODE},
        });
        self.create(&json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "CSINode",
            "metadata": {"name": machine.name},
            "spec": {"drivers": [driver]},
        }))
    }

    /// The kubelet dies, and the Node is marked as the node controller would mark it.
    pub fn silence(&self, name: &str) -> Outcome {
        self.state().silent.insert(name.to_owned());
        let unreachable = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"});
        self.patch(&node_path(name), &json!({"spec": {"taints": [unreachable]}}))?;
        self.patch(
            &format!("{}/status", node_path(name)),
            &json!({"status": {"conditions": [ready_condition("Unknown")]}}),
        )
    }

    /// The server is gone. Its Node and pods follow, and a pod that was still alive there is a violation.
    pub fn leave(&self, name: &str) {
        let name = name.to_owned();
        self.state().powered.remove(&name);
        self.after(Duration::ZERO, move |this| {
            let alive = this.pods_on(&name)?.into_iter().filter(|pod| !pod.daemon && !pod.finished);
            let mut state = this.state();
            if !state.silent.contains(&name) {
                state.violations.extend(alive.map(|pod| format!("{name} was deleted under the live pod {}", pod.name)));
            }
            drop(state);
            this.schedule(Step::DeleteNode, move |this| this.delete_node(&name));
            Ok(())
        });
    }

    fn delete_node(&self, name: &str) -> Outcome {
        self.delete(&node_path(name))?;
        self.delete(&format!("/apis/storage.k8s.io/v1/csinodes/{name}"))?;
        self.pods_on(name)?.iter().try_for_each(|pod| self.end_pod(pod))
    }

    /// Asks the server, since our watch may lag behind the autoscaler's.
    fn pods_on(&self, node: &str) -> Result<Vec<PodState>, ApiError> {
        let list = self.get(&format!("/api/v1/pods?fieldSelector=spec.nodeName={node}"))?;
        Ok(items(&list["items"]).iter().map(PodState::of).collect())
    }
}

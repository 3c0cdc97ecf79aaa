//! Building a cluster and its cloud in memory.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tidewater_core::{Account, Settings, Situation};
use tidewater_provider::{Group, Instance, NodeMatch, NodeTemplate, Offering, Owner, Price, Quantity};
use tidewater_sim::Snapshot;
use tidewater_sim::wire::{self, Object};

pub const ZONE: &str = "topology.kubernetes.io/zone";
const HOSTNAME: &str = "kubernetes.io/hostname";
pub const GPU: &str = "nvidia.com/gpu";
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// What keeps an app's pods apart.
#[derive(Clone, Copy)]
pub enum Rule {
    None,
    OneANode,
    SpreadOverZones,
}

/// What a plan is made from.
pub struct Scene {
    pub snapshot: Snapshot,
    pub situation: Situation,
    pub settings: Settings,
}

#[derive(Default)]
pub struct Stage {
    snapshot: Snapshot,
    groups: Vec<Group>,
    instances: Vec<Instance>,
    pods: usize,
}

fn object(json: Value) -> Object {
    serde_json::from_value(json).expect("the benchmark's own objects are valid")
}

impl Stage {
    /// Adds a group, and returns its number.
    pub fn group(&mut self, zone: usize, cores: i64, memory_mib: i64, gpus: i64, hourly: f64) -> usize {
        let mut template = NodeTemplate::linux("amd64", cores, memory_mib << 20);
        template.labels.insert(ZONE.to_owned(), format!("zone-{zone}"));
        template.allocatable.insert(GPU.to_owned(), Quantity::from_units(gpus));
        template.capacity = template.allocatable.clone();
        let name = format!("group-{}", self.groups.len());
        let offering = Offering::new(&name, template, Some(Price::hourly(hourly, "EUR")));
        self.groups.push(Group::new(name, 0, 100_000, offering));
        self.groups.len() - 1
    }

    /// Adds a working node of a group, and returns its name.
    pub fn node(&mut self, group: usize) -> String {
        let (name, group) = (format!("node-{}", self.instances.len()), &self.groups[group]);
        let NodeTemplate { mut labels, allocatable, .. } = group.offerings[0].template.clone();
        labels.insert(HOSTNAME.to_owned(), name.clone());
        self.snapshot.apply(object(json!({
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"providerID": name},
            "status": {"capacity": allocatable, "allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
        })));
        self.instances.push(Instance {
            id: name.clone(),
            name: name.clone(),
            group: group.name.clone(),
            offering: group.name.clone(),
            owner: Owner::Group,
            created: Some(Timestamp::UNIX_EPOCH),
            ..Instance::default()
        });
        name
    }

    /// Adds a ReplicaSet, and returns the pattern for its pods.
    pub fn app(&mut self, name: &str, requests: Value, rule: Rule) -> wire::Pod {
        self.snapshot.apply(object(json!({"kind": "ReplicaSet", "metadata": {"namespace": "default", "name": name}})));
        let mut spec = json!({"containers": [{"resources": {"requests": requests}}]});
        let own_pods = json!({"matchLabels": {"app": name}});
        match rule {
            Rule::None => {}
            Rule::OneANode => {
                let term = json!({"labelSelector": own_pods, "topologyKey": HOSTNAME});
                spec["affinity"] =
                    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            }
            Rule::SpreadOverZones => {
                let rule = json!({"labelSelector": own_pods, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
                spec["topologySpreadConstraints"] = json!([rule]);
            }
        }
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "controller": true});
        let metadata =
            json!({"namespace": "default", "name": name, "labels": {"app": name}, "ownerReferences": [owner]});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).expect("the benchmark's own pods are valid")
    }

    /// Adds a pod that runs on a node, or is pending if that is `None`.
    pub fn pod(&mut self, pattern: &wire::Pod, node: Option<&str>) {
        let mut pod = pattern.clone();
        self.pods += 1;
        pod.metadata.name = format!("{}-{}", pattern.metadata.name, self.pods).into();
        pod.metadata.uid = format!("00000000-0000-0000-0000-{:012}", self.pods).into();
        pod.spec.node_name = node.unwrap_or_default().into();
        pod.status.phase = if node.is_some() { "Running" } else { "Pending" }.into();
        pod.status.conditions = vec![match node {
            Some(_) => wire::Condition::new("Ready", true),
            None => wire::Condition { reason: "Unschedulable".into(), ..wire::Condition::new("PodScheduled", false) },
        }];
        self.snapshot.apply(Object::Pod(Box::new(pod)));
    }

    /// Nothing caps the purchase, and unneeded nodes are due at once.
    pub fn into_scene(self) -> Scene {
        let (groups, inventory) = (Arc::new(self.groups), Some(Arc::new(self.instances.into())));
        let mut account = Account { name: "cloud".to_owned(), groups, inventory, ..Account::default() };
        account.pair(&self.snapshot, |id| NodeMatch::Instance(id.to_owned()));
        let mut settings = Settings::default();
        settings.scale_up.max_nodes_per_plan = None;
        settings.scale_down.unneeded_time = Some(Duration::ZERO);
        Scene {
            snapshot: self.snapshot,
            situation: Situation { now: NOW, accounts: vec![account], ..Situation::default() },
            settings,
        }
    }
}

//! Writes small, valid, seeded clusters that mix everything the filters read.
//!
//! The property tests and the differential test share this. Menus are short, so that pods collide and amounts land
//! exactly on limits. Objects carry their status, and a made-up UID that others refer to.

mod placement;
mod pod;
#[allow(dead_code, reason = "not every test that shares this module scores")]
pub mod soft;
mod storage;

use serde_json::{Value, json};

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
const EBS_ZONE: &str = "topology.ebs.csi.aws.com/zone";
const ZONES: [&str; 3] = ["a", "b", "c"];
const NAMESPACES: [&str; 3] = ["shop", "blog", "lab"];
const PRIORITIES: [i32; 3] = [0, 10, 20];
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// A cluster with `probes` unbound pods. An object comes after those whose UID it names.
pub fn cluster(seed: u64, probes: usize) -> Vec<Value> {
    let mut rng = fastrand::Rng::with_seed(seed);
    // Each cluster stresses some topics and neglects others, which finds more than an even mix does.
    let emphasis = [(); Topic::COUNT].map(|()| [30, 100, 100, 250][rng.usize(..4)]);
    let mut writer = Writer { nodes: rng.usize(8..=13), rng, emphasis, objects: Vec::new(), claims: Vec::new() };
    writer.namespaces_and_classes();
    (0..writer.nodes).for_each(|index| writer.node(index));
    writer.storage();
    (0..writer.rng.usize(5..40)).for_each(|index| writer.resident(index));
    (0..probes).for_each(|index| writer.probe(index));
    let rank = |object: &Value| {
        ["Pod", "PersistentVolumeClaim", "PersistentVolume"].iter().position(|it| object["kind"] == *it)
    };
    writer.objects.sort_by_key(rank);
    writer.objects
}

/// Whether this is a pod that waits for the scheduler.
pub fn is_probe(object: &Value) -> bool {
    object["kind"] == "Pod" && object["spec"]["nodeName"].is_null()
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Resident,
    /// A probe that is nominated to a node.
    Nominee,
    Probe,
}

#[derive(Clone, Copy)]
enum Topic {
    Resources,
    Taints,
    NodeAffinity,
    Ports,
    Disks,
    Claims,
    Spread,
    PodAffinity,
    Nomination,
}

impl Topic {
    const COUNT: usize = Self::Nomination as usize + 1;
}

struct Writer {
    rng: fastrand::Rng,
    /// For each topic, a percentage that scales its chances.
    emphasis: [u32; Topic::COUNT],
    nodes: usize,
    objects: Vec<Value>,
    /// The namespace and name of each claim that later pods may share.
    claims: Vec<(&'static str, String)>,
}

impl Writer {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    fn involves(&mut self, topic: Topic, percent: u32) -> bool {
        self.chance(percent * self.emphasis[topic as usize] / 100)
    }

    fn pick<T: Clone>(&mut self, menu: &[T]) -> T {
        menu[self.rng.usize(..menu.len())].clone()
    }

    /// One item of the menu, or more rarely none.
    fn maybe(&mut self, percent: u32, menu: &[&str]) -> Value {
        if self.chance(percent) { self.pick(menu).into() } else { Value::Null }
    }

    /// One or two different items.
    fn some<T: Clone>(&mut self, menu: &[T]) -> Vec<T> {
        let mut items = menu.to_vec();
        self.rng.shuffle(&mut items);
        items.truncate(self.pick(&[1, 1, 2]));
        items
    }

    fn several(&mut self, counts: &[usize], mut make: impl FnMut(&mut Self) -> Value) -> Value {
        (0..self.pick(counts)).map(|_| make(self)).collect()
    }

    fn node_name(&mut self) -> String {
        format!("n{}", self.rng.usize(..self.nodes))
    }

    fn add(&mut self, api_version: &str, kind: &str, name: &str, mut object: Value) {
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.into();
        object["metadata"]["name"] = name.into();
        object["metadata"]["uid"] = uid(kind, name).into();
        drop_nulls(&mut object);
        self.objects.push(object);
    }

    fn namespaces_and_classes(&mut self) {
        for name in NAMESPACES {
            let labels = json!({"team": self.maybe(75, &["red", "blue"])});
            self.add("v1", "Namespace", name, json!({"metadata": {"labels": labels}}));
        }
        for value in PRIORITIES {
            // Preemption would change the cluster under the probes that follow.
            let class = json!({"value": value, "preemptionPolicy": "Never"});
            self.add("scheduling.k8s.io/v1", "PriorityClass", &format!("p{value}"), class);
        }
        let runtime = json!({"handler": "sandbox", "overhead": {"podFixed": pod::overhead()}});
        self.add("node.k8s.io/v1", "RuntimeClass", "sandbox", runtime);
    }

    fn node(&mut self, index: usize) {
        let name = format!("n{index}");
        let zone = self.maybe(88, &ZONES);
        let labels = json!({
            HOSTNAME: if self.chance(92) { name.clone().into() } else { self.maybe(50, &["n0", "other"]) },
            ZONE: zone,
            EBS_ZONE: if self.chance(70) { zone.clone() } else { Value::Null },
            BETA_ZONE: self.maybe(15, &ZONES),
            REGION: self.maybe(60, &["north", "north", "south"]),
            "disk": self.maybe(75, &["ssd", "hdd"]),
            "rack": self.maybe(75, &["", "r1", "r2", "r3"]),
            "cores": self.maybe(80, &["4", "007", "8", "16", "many"]),
        });
        let allocatable = json!({
            "cpu": self.pick(&["2", "3", "3500m", "4", "8"]),
            "memory": self.pick(&["3Gi", "4Gi", "4G", "6.5Gi", "16Gi"]),
            "pods": self.pick(&["3", "5", "110", "110", "110", "110", "110", "110"]),
            "ephemeral-storage": self.maybe(80, &["10G", "20Gi"]),
            "example.com/gpu": self.maybe(50, &["1", "2"]),
            "hugepages-2Mi": self.maybe(50, &["4Mi", "8Mi"]),
        });
        let tainted = self.involves(Topic::Taints, 16);
        let keys = if tainted { self.some(&["dedicated", "gpu", "node.kubernetes.io/not-ready"]) } else { Vec::new() };
        let taints: Vec<_> = keys.into_iter().map(|key| self.taint(key)).collect();
        let spec = json!({"taints": taints, "unschedulable": self.involves(Topic::Taints, 7)});
        let status = json!({"allocatable": allocatable, "capacity": allocatable});
        self.add("v1", "Node", &name, json!({"metadata": {"labels": labels}, "spec": spec, "status": status}));
    }

    fn taint(&mut self, key: &str) -> Value {
        let effect = self.pick(&["NoSchedule", "NoSchedule", "NoExecute", "PreferNoSchedule"]);
        json!({"key": key, "value": self.maybe(60, &["x", "y"]), "effect": effect})
    }
}

fn uid(kind: &str, name: &str) -> String {
    format!("uid:{kind}:{name}")
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

//! Short ways to write groups and pods, and to read plans.

use jiff::Timestamp;
use tidewater_provider::NodeTemplate;

use crate::manifests::{self, REQUIRED};
use crate::prelude::*;

pub const GPU: &str = "nvidia.com/gpu";

/// The time so many minutes after every scenario's start.
pub fn minute(minutes: i64) -> Timestamp {
    Timestamp::from_second(1_798_761_600 + minutes * 60).unwrap()
}

/// With two GiB a core, and a price in euros an hour.
pub fn offering(id: &str, cores: i64, hourly: f64) -> Offering {
    Offering::new(id, NodeTemplate::linux("amd64", cores, cores << 31), Some(Price::hourly(hourly, "EUR")))
}

/// Up to ten nodes of one offering, which has the group's name.
pub fn group(name: &str, cores: i64, hourly: f64) -> Group {
    Group::new(name, 0, 10, offering(name, cores, hourly))
}

/// The group of most scenarios.
pub fn pool() -> Group {
    group("pool", 4, 1.0)
}

pub trait GroupExt: Sized {
    fn template(self, edit: impl FnOnce(&mut NodeTemplate)) -> Group;
    fn sized(self, min: u32, max: u32) -> Group;
    fn priced(self, price: Option<Price>) -> Group;
    fn or_else(self, fallback: Offering) -> Group;
    fn billed_hourly(self) -> Group;

    fn labelled(self, key: &str, value: &str) -> Group {
        self.template(|template| drop(template.labels.insert(key.to_owned(), value.to_owned())))
    }

    fn having(self, resource: &str, units: i64) -> Group {
        self.template(|template| {
            template.capacity.insert(resource.to_owned(), Quantity::from_units(units));
            template.allocatable = template.capacity.clone();
        })
    }
}

impl GroupExt for Group {
    fn template(mut self, edit: impl FnOnce(&mut NodeTemplate)) -> Group {
        edit(&mut self.offerings[0].template);
        self
    }

    fn sized(self, min: u32, max: u32) -> Group {
        Group { min, max, ..self }
    }

    fn priced(mut self, price: Option<Price>) -> Group {
        self.offerings[0].price = price;
        self
    }

    fn or_else(mut self, fallback: Offering) -> Group {
        self.offerings.push(Offering { fallback: true, ..fallback });
        self
    }

    fn billed_hourly(self) -> Group {
        Group { billing_period: Some(Duration::from_hours(1)), ..self }
    }
}

/// An unschedulable pod of the ReplicaSet `set`, a day old, that asks for a MiB with each millicore.
pub fn pending(name: &str, millicores: i64) -> Value {
    let refused = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    manifests::pod(name)
        .owned_by("apps/v1", "ReplicaSet", "set")
        .created(-24 * 60)
        .with("spec.containers", manifests::requesting(json!({})))
        .asking("cpu", &format!("{millicores}m"))
        .asking("memory", &format!("{millicores}Mi"))
        .with("status.conditions", refused)
}

pub fn running(name: &str, millicores: i64, node: &str) -> Value {
    pending(name, millicores).started_on(node)
}

/// `<app>-0` and so on.
pub fn replicas(app: &str, count: usize, millicores: i64) -> impl Iterator<Item = Value> {
    (0..count).map(move |number| pending(&format!("{app}-{number}"), millicores))
}

pub fn daemon_set(name: &str, millicores: i64) -> Value {
    object("DaemonSet", name).with("spec.template.spec", pending(name, millicores)["spec"].take())
}

/// A budget for an app's pods, of which `healthy` out of `expected` are and `desired` must be.
pub fn budget(app: &str, desired: i32, healthy: i32, expected: i32) -> Value {
    let status = json!({
        "desiredHealthy": desired,
        "currentHealthy": healthy,
        "expectedPods": expected,
        "disruptionsAllowed": (healthy - desired).max(0),
    });
    object("PodDisruptionBudget", &format!("{app}-budget"))
        .with("spec.selector.matchLabels.app", app)
        .with("status", status)
}

/// A claim and the volume that it is bound to, `pv-<claim>`, of the class `class`.
pub fn bound_claim(name: &str, class: &str, affinity: Value) -> [Value; 2] {
    let claim = manifests::claim(name, class)
        .with("spec.volumeName", format!("pv-{name}"))
        .annotated("pv.kubernetes.io/bind-completed", "yes");
    let volume = manifests::volume(&format!("pv-{name}"), affinity)
        .with("spec.claimRef", claim["metadata"].clone())
        .with("spec.storageClassName", class);
    [claim, volume].map(|object| object.with("status.phase", "Bound"))
}

pub trait Edits: Manifest + Sized {
    fn annotated(self, key: &str, value: &str) -> Value;
    fn asking(self, resource: &str, amount: &str) -> Value;
    fn tainted(self, key: &str) -> Value;
    fn spread_over(self, topology_key: &str) -> Value;

    fn created(self, minutes: i64) -> Value {
        self.with("metadata.creationTimestamp", json!(minute(minutes)))
    }

    fn owned_by(self, api_version: &str, kind: &str, name: &str) -> Value {
        let uid = format!("uid-{name}");
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true});
        self.with("metadata.ownerReferences", json!([owner]))
    }

    fn bare(self) -> Value {
        self.with("metadata.ownerReferences", json!([]))
    }

    fn started_on(self, node: &str) -> Value {
        self.on(node).with("status.phase", "Running").ready(true)
    }

    fn ready(self, ready: bool) -> Value {
        self.with("status.conditions", json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]))
    }

    fn selecting(self, key: &str, value: &str) -> Value {
        self.with("spec.nodeSelector", json!({key: value}))
    }

    fn near(self, app: &str, topology_key: &str) -> Value {
        self.with("spec.affinity.podAffinity", json!({REQUIRED: [term(app, topology_key)]}))
    }

    fn expendable(self) -> Value {
        self.with("spec.priority", -11)
    }
}

impl Edits for Value {
    fn annotated(mut self, key: &str, value: &str) -> Value {
        self["metadata"]["annotations"][key] = value.into();
        self
    }

    fn asking(mut self, resource: &str, amount: &str) -> Value {
        self["spec"]["containers"][0]["resources"]["requests"][resource] = amount.into();
        self
    }

    fn tainted(self, key: &str) -> Value {
        self.with("spec.taints", json!([{"key": key, "effect": "NoSchedule"}]))
    }

    fn spread_over(self, topology_key: &str) -> Value {
        let spread = term(self["metadata"]["labels"]["app"].as_str().unwrap(), topology_key);
        let spread = spread.with("maxSkew", 1).with("whenUnsatisfiable", "DoNotSchedule");
        self.with("spec.topologySpreadConstraints", json!([spread]))
    }
}

pub trait Reading {
    /// Such as `2 small, 1 large`, by offering.
    fn bought(&self) -> String;
    /// The nodes' names in order, with spaces between.
    fn removed(&self) -> String;
    fn fate(&self, node: &str) -> Fate;
    fn state(&self, node: &str) -> NodeState;
    fn outcome(&self, pod: &str) -> Outcome;
    /// What stands in a pod's way in the first offering.
    fn obstacle(&self, pod: &str) -> Option<Obstacle>;
    fn hold(&self, offering: &str) -> Option<Hold>;
    fn notes(&self, kind: NoticeKind) -> bool;
}

impl Reading for Plan {
    fn bought(&self) -> String {
        self.purchases.iter().map(|it| format!("{} {}", it.count, it.offering)).collect::<Vec<_>>().join(", ")
    }

    fn removed(&self) -> String {
        let mut names: Vec<_> = self.removals.iter().map(|removal| removal.node.as_str()).collect();
        names.sort_unstable();
        names.join(" ")
    }

    fn fate(&self, node: &str) -> Fate {
        self.node(node).unwrap().fate.clone()
    }

    fn state(&self, node: &str) -> NodeState {
        self.node(node).unwrap().state
    }

    fn outcome(&self, pod: &str) -> Outcome {
        self.pod(&key(pod)).unwrap().outcome.clone()
    }

    fn obstacle(&self, pod: &str) -> Option<Obstacle> {
        self.pod(&key(pod)).unwrap().verdicts[0].obstacle.clone()
    }

    fn hold(&self, offering: &str) -> Option<Hold> {
        self.groups.iter().flat_map(|group| &group.offerings).find(|it| it.id == offering).unwrap().hold.clone()
    }

    fn notes(&self, kind: NoticeKind) -> bool {
        self.notices.iter().any(|notice| notice.kind == kind)
    }
}

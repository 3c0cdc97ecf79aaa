//! What the API server adds to a new pod from LimitRanges, PriorityClasses and RuntimeClasses.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use smol_str::SmolStr;
use tidewater_sim::wire::{Container, Pod, PodSpec, Quantities, Toleration};
use tidewater_sim::{Key, Labels};

const BUILT_IN_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PriorityClass {
    value: i32,
    global_default: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RuntimeClass {
    overhead: Option<Overhead>,
    scheduling: Option<Scheduling>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Overhead {
    pod_fixed: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    node_selector: Labels,
    tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LimitRangeSpec {
    limits: Vec<Limits>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Limits {
    r#type: SmolStr,
    default_request: Quantities,
    default: Quantities,
    max: Quantities,
    min: Quantities,
}

/// The objects that shape new pods.
#[derive(Default)]
pub struct Admission {
    priorities: BTreeMap<SmolStr, i32>,
    default_priority: i32,
    runtimes: BTreeMap<SmolStr, RuntimeClass>,
    /// The runtime class of each bare pod that has one, which the pod's view leaves out.
    pod_runtimes: BTreeMap<Key, SmolStr>,
    /// The default requests of containers, by namespace.
    default_requests: BTreeMap<SmolStr, Quantities>,
    /// The classes that pods named and nothing declared.
    pub unknown: BTreeSet<String>,
}

impl Admission {
    pub fn add_priority_class(&mut self, name: SmolStr, class: PriorityClass) {
        self.priorities.insert(name, class.value);
        if class.global_default {
            self.default_priority = class.value;
        }
    }

    pub fn add_runtime_class(&mut self, name: SmolStr, class: RuntimeClass) {
        self.runtimes.insert(name, class);
    }

    pub fn add_limit_range(&mut self, key: Key, spec: LimitRangeSpec) {
        let defaults = self.default_requests.entry(key.namespace).or_default();
        for limits in spec.limits.into_iter().filter(|limits| limits.r#type == "Container") {
            // The API server fills a range's missing default request from these, in this order.
            for (name, quantity) in
                [limits.default_request, limits.default, limits.max, limits.min].into_iter().flatten()
            {
                defaults.entry(name).or_insert(quantity);
            }
        }
    }

    pub fn note_runtime(&mut self, pod: Key, class: SmolStr) {
        self.pod_runtimes.insert(pod, class);
    }

    /// Learns priority classes from the pods that have them, as the classes themselves are not read from a cluster.
    pub fn learn_from<'a>(&mut self, pods: impl Iterator<Item = &'a Pod>) {
        let seen = pods.map(|pod| (pod.spec.priority_class_name.as_str(), pod.spec.priority));
        for (name, priority) in seen.chain(BUILT_IN_PRIORITIES) {
            self.priorities.entry(name.into()).or_insert(priority);
        }
    }

    /// Shapes a bare pod.
    pub fn admit_pod(&mut self, pod: &mut Pod) {
        let runtime = self.pod_runtimes.remove(&pod.metadata.key()).unwrap_or_default();
        self.admit(&mut pod.spec, &pod.metadata.namespace, &runtime);
        pod.apply_defaults();
    }

    /// Shapes the spec of a pod or a template.
    pub fn admit(&mut self, spec: &mut PodSpec, namespace: &str, runtime: &str) {
        if let Some(defaults) = self.default_requests.get(namespace) {
            spec.containers
                .iter_mut()
                .chain(&mut spec.init_containers)
                .for_each(|each| default_requests(each, defaults));
        }
        match (spec.priority_class_name.as_str(), self.priorities.get(&spec.priority_class_name)) {
            ("", _) if spec.priority == 0 => spec.priority = self.default_priority,
            ("", _) => {}
            (_, Some(priority)) => spec.priority = *priority,
            (name, None) => self.unknown.extend([format!("PriorityClass {name}")]),
        }
        match self.runtimes.get(runtime) {
            Some(class) => class.shape(spec),
            None if runtime.is_empty() => {}
            None => self.unknown.extend([format!("RuntimeClass {runtime}")]),
        }
    }
}

/// A container's own limit comes first: it has become the request before a LimitRange is looked at.
fn default_requests(container: &mut Container, defaults: &Quantities) {
    let resources = &mut container.resources;
    for (name, quantity) in defaults.iter().filter(|(name, _)| !resources.limits.contains_key(*name)) {
        resources.requests.entry(name.clone()).or_insert(*quantity);
    }
}

impl RuntimeClass {
    fn shape(&self, spec: &mut PodSpec) {
        if let Some(overhead) = &self.overhead {
            spec.overhead.clone_from(&overhead.pod_fixed);
        }
        if let Some(scheduling) = &self.scheduling {
            let selector = spec.node_selector.iter().chain(scheduling.node_selector.iter());
            spec.node_selector = selector.map(|(key, value)| (key.clone(), value.clone())).collect();
            spec.tolerations.extend(scheduling.tolerations.iter().cloned());
        }
    }
}

//! What the API server adds to a pod when it is created, and never to a template.

use smol_str::SmolStr;

use super::{LabelSelector, Meta, Pod, PodSpec, PodStatus, PodTemplate, Requirement, Toleration};
use crate::Labels;
use crate::model::requests::{container_total, is_pod_level};

impl PodTemplate {
    /// The pod that creating this template would give, short of what depends on other objects or on webhooks.
    pub fn instantiate(&self, namespace: impl Into<SmolStr>, name: impl Into<SmolStr>) -> Pod {
        let metadata = Meta {
            labels: self.metadata.labels.clone(),
            annotations: self.metadata.annotations.clone(),
            ..Meta::named(namespace, name)
        };
        let status = PodStatus { phase: "Pending".into(), ..PodStatus::default() };
        let mut pod = Pod { metadata, spec: self.spec.clone(), status };
        pod.apply_defaults();
        pod
    }
}

impl Pod {
    /// Applies the defaults of creation to a pod from a manifest. Applying them twice changes nothing.
    pub fn apply_defaults(&mut self) {
        default_containers(&mut self.spec);
        default_pod_requests(&mut self.spec);
        default_tolerations(&mut self.spec.tolerations);
        merge_label_keys(&mut self.spec, &self.metadata.labels);
    }
}

fn default_containers(spec: &mut PodSpec) {
    for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
        for (name, limit) in &container.resources.limits {
            container.resources.requests.entry(name.clone()).or_insert(*limit);
        }
        for port in container.ports.iter_mut().filter(|port| spec.host_network && port.host_port == 0) {
            port.host_port = port.container_port;
        }
    }
}

fn default_pod_requests(spec: &mut PodSpec) {
    if spec.resources.limits.is_empty() {
        return;
    }
    let of_containers = container_total(spec, None).into_iter().filter(|(name, _)| name == "cpu" || name == "memory");
    let of_limits = spec.resources.limits.clone().into_iter().filter(|(name, _)| is_pod_level(name));
    for (name, quantity) in of_containers.chain(of_limits) {
        spec.resources.requests.entry(name).or_insert(quantity);
    }
}

fn default_tolerations(tolerations: &mut Vec<Toleration>) {
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let covers = |own: &Toleration| ["", key].contains(&&*own.key) && ["", "NoExecute"].contains(&&*own.effect);
        if !tolerations.iter().any(covers) {
            tolerations.push(Toleration::exists(key, "NoExecute"));
        }
    }
}

fn merge_label_keys(spec: &mut PodSpec, labels: &Labels) {
    let terms = [&mut spec.affinity.pod_affinity, &mut spec.affinity.pod_anti_affinity].into_iter().flat_map(|it| {
        it.required.iter_mut().chain(it.preferred.iter_mut().map(|preferred| &mut preferred.pod_affinity_term))
    });
    for term in terms {
        if let Some(selector) = &mut term.label_selector {
            selector.require_own_values(&term.match_label_keys, "In", labels);
            selector.require_own_values(&term.mismatch_label_keys, "NotIn", labels);
        }
    }
    for constraint in &mut spec.topology_spread_constraints {
        if let Some(selector) = &mut constraint.label_selector {
            selector.require_own_values(&constraint.match_label_keys, "In", labels);
        }
    }
}

impl LabelSelector {
    /// Adds `key operator (value)` for each of `keys` that `labels` has.
    pub(crate) fn require_own_values(&mut self, keys: &[SmolStr], operator: &str, labels: &Labels) {
        for (key, value) in keys.iter().filter_map(|key| Some((key, labels.get(key)?))) {
            let requirement = Requirement::new(key, operator, [value.clone()]);
            if !self.match_expressions.contains(&requirement) {
                self.match_expressions.push(requirement);
            }
        }
    }
}

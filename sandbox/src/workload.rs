//! Describes what runs in a sandbox.

use std::time::Duration;

use smol_str::SmolStr;
use tidewater_core::names::HOSTNAME;
use tidewater_provider::Quantity;
use tidewater_sim::wire::{
    ClaimSource, Container, LabelSelector, NodeSelectorTerm, PodAffinityTerm, PodTemplate, PodVolume,
    PreferredNodeTerm, PreferredPodTerm, Requirement, SpreadConstraint, Toleration,
};

use crate::Disk;

/// The label of a pod that starts, and fails its readiness probe for ever.
pub(crate) const NEVER_READY: &str = "sandbox.tidewater.dev/never-ready";

/// Pods of one template in one namespace, by default `default`, and the controller that keeps them. Each has the label `app`.
///
/// ```
/// # use tidewater_sandbox::Workload;
/// let web = Workload::deployment("web", 6).requests(500, 1024).one_per_node().max_unavailable(1);
/// ```
#[derive(Clone, Debug)]
pub struct Workload {
    pub(crate) name: SmolStr,
    pub(crate) namespace: SmolStr,
    pub(crate) style: Style,
    pub(crate) replicas: u32,
    pub(crate) template: PodTemplate,
    /// What admission adds to each pod.
    pub(crate) injected: Option<Container>,
    pub(crate) budget: Option<Demand>,
    /// Whether a Deployment's strategy is `Recreate`.
    pub(crate) recreates: bool,
    /// How many of its pods there may be.
    pub(crate) quota: Option<usize>,
}

/// What a disruption budget asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Demand {
    MaxUnavailable(i32),
    MinAvailable(i32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Style {
    Deployment,
    StatefulSet(Disk),
    Job(Duration),
    DaemonSet,
    NodeAgent,
    Bare,
}

impl Workload {
    /// The kind of the custom resource that owns the pods of [`Workload::node_agent`].
    pub const AGENT_KIND: &str = "NodeAgent";

    /// Pods that are replaced as soon as they are deleted.
    pub fn deployment(name: &str, replicas: u32) -> Self {
        Self::new(name, Style::Deployment, replicas)
    }

    /// Pods with lasting names and a volume `data` each, that are replaced once they are gone.
    pub fn stateful_set(name: &str, replicas: u32, disk: Disk) -> Self {
        Self::new(name, Style::StatefulSet(disk), replicas)
    }

    /// Pods that each end after running for `work`. An evicted one is replaced by one that does the rest.
    pub fn job(name: &str, pods: u32, work: Duration) -> Self {
        Self::new(name, Style::Job(work), pods)
    }

    /// A pod on every node that its selector allows, whatever the node's taints and load.
    pub fn daemon_set(name: &str) -> Self {
        Self::new(name, Style::DaemonSet, 0).tolerating("")
    }

    /// Like a DaemonSet, but an operator makes the pods, so no template in the cluster foretells them.
    pub fn node_agent(name: &str) -> Self {
        Self::new(name, Style::NodeAgent, 0).tolerating("")
    }

    /// Pods that nothing replaces.
    pub fn bare(name: &str, pods: u32) -> Self {
        Self::new(name, Style::Bare, pods)
    }

    fn new(name: &str, style: Style, replicas: u32) -> Self {
        let mut template = PodTemplate::default();
        template.metadata.labels.insert("app", name);
        template.spec.containers.push(Container { name: "main".into(), ..Container::default() });
        let (name, namespace) = (name.into(), "default".into());
        Self { name, namespace, style, replicas, template, injected: None, budget: None, recreates: false, quota: None }
    }

    /// How many pods it wants.
    pub fn replicas(&self) -> u32 {
        self.replicas
    }

    /// What its pods are made from.
    pub fn template(&self) -> &PodTemplate {
        &self.template
    }

    /// The pods are in this namespace. Workloads need different names even in different namespaces.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Admission gives each pod a container that asks for this much CPU, which the template does not show.
    pub fn injected_with(self, millicores: u32) -> Self {
        let mut container = Container { name: "injected".into(), ..Container::default() };
        container.resources.requests.insert("cpu".into(), Quantity::from_millis(millicores.into()));
        Self { injected: Some(container), ..self }
    }

    /// The pods mount an existing claim, as a volume that is named like it.
    pub fn mounting(self, claim: &str) -> Self {
        let persistent_volume_claim = Some(ClaimSource { claim_name: claim.into() });
        let volume = PodVolume { name: claim.into(), persistent_volume_claim, ..PodVolume::default() };
        self.with(|template| template.spec.volumes.push(volume))
    }

    /// Each pod asks for this much CPU and memory.
    pub fn requests(self, millicores: u32, mebibytes: u32) -> Self {
        self.request("cpu", Quantity::from_millis(millicores.into()))
            .request("memory", Quantity::from_units(i64::from(mebibytes) << 20))
    }

    /// Each pod asks for this much of any resource.
    pub fn request(mut self, resource: &str, amount: Quantity) -> Self {
        if let Some(container) = self.template.spec.containers.first_mut() {
            container.resources.requests.insert(resource.into(), amount);
        }
        self
    }

    /// The pods run only on nodes with this label.
    pub fn selecting(self, key: &str, value: &str) -> Self {
        self.with(|template| template.spec.node_selector.insert(key, value))
    }

    /// The pods tolerate taints with this key, or all if it is empty.
    pub fn tolerating(self, key: &str) -> Self {
        self.with(|template| template.spec.tolerations.push(Toleration::exists(key, "")))
    }

    /// The pods have this annotation.
    pub fn annotated(self, key: &str, value: &str) -> Self {
        self.with(|template| template.metadata.annotations.insert(key, value))
    }

    /// No two of the pods share a node.
    pub fn one_per_node(self) -> Self {
        let term = self.same_node();
        self.with(|template| template.spec.affinity.pod_anti_affinity.required.push(term))
    }

    /// The pods are spread over the values of this node label, with a skew of one at most.
    pub fn spread_over(self, topology_key: &str) -> Self {
        let constraint = SpreadConstraint {
            max_skew: 1,
            topology_key: topology_key.into(),
            when_unsatisfiable: "DoNotSchedule".into(),
            label_selector: Some(self.selector()),
            ..SpreadConstraint::default()
        };
        self.with(|template| template.spec.topology_spread_constraints.push(constraint))
    }

    /// The pods would rather be spread over the values of this node label.
    pub fn preferably_spread_over(self, topology_key: &str) -> Self {
        self.spread_over(topology_key).with(|template| {
            if let Some(constraint) = template.spec.topology_spread_constraints.last_mut() {
                constraint.when_unsatisfiable = "ScheduleAnyway".into();
            }
        })
    }

    /// The pods would rather not share a node.
    pub fn preferably_apart(self) -> Self {
        let term = PreferredPodTerm { weight: 100, pod_affinity_term: self.same_node() };
        self.with(|template| template.spec.affinity.pod_anti_affinity.preferred.push(term))
    }

    /// The pods would rather run on nodes with this label.
    pub fn preferring(self, key: &str, value: &str) -> Self {
        let preference = NodeSelectorTerm {
            match_expressions: vec![Requirement::new(key, "In", [value])],
            match_fields: Vec::new(),
        };
        self.with(|template| {
            template.spec.affinity.node_affinity.preferred.push(PreferredNodeTerm { weight: 100, preference })
        })
    }

    /// A disruption budget lets this many of the pods be unavailable.
    pub fn max_unavailable(self, pods: u16) -> Self {
        Self { budget: Some(Demand::MaxUnavailable(pods.into())), ..self }
    }

    /// A disruption budget keeps this many of the pods available.
    pub fn min_available(self, pods: u16) -> Self {
        Self { budget: Some(Demand::MinAvailable(pods.into())), ..self }
    }

    /// A Deployment's strategy is `Recreate`, which allows no surge.
    pub fn recreating(self) -> Self {
        Self { recreates: true, ..self }
    }

    /// No pod is made while there are this many that are not terminating.
    pub fn quota(self, pods: usize) -> Self {
        Self { quota: Some(pods), ..self }
    }

    /// The pods start, but never get ready.
    pub fn never_ready(self) -> Self {
        self.with(|template| template.metadata.labels.insert(NEVER_READY, "true"))
    }

    /// Changes the pods' template in any other way.
    pub fn with(mut self, change: impl FnOnce(&mut PodTemplate)) -> Self {
        change(&mut self.template);
        self
    }

    fn same_node(&self) -> PodAffinityTerm {
        let label_selector = Some(self.selector());
        PodAffinityTerm { label_selector, topology_key: HOSTNAME.into(), ..PodAffinityTerm::default() }
    }

    pub(crate) fn selector(&self) -> LabelSelector {
        LabelSelector { match_labels: [("app", self.name.clone())].into_iter().collect(), ..LabelSelector::default() }
    }
}

//! Describes what runs in a sandbox.

use std::time::Duration;

use smol_str::SmolStr;
use tidewater_core::names::HOSTNAME;
use tidewater_provider::Quantity;
use tidewater_sim::wire::{Container, LabelSelector, PodAffinityTerm, PodTemplate, SpreadConstraint, Toleration};

use crate::Disk;

/// Pods of one template in the namespace `default`, and the controller that keeps them. Each has the label `app`.
///
/// ```
/// # use tidewater_sandbox::Workload;
/// let web = Workload::deployment("web", 6).requests(500, 1024).one_per_node().max_unavailable(1);
/// ```
#[derive(Clone, Debug)]
pub struct Workload {
    pub(crate) name: SmolStr,
    pub(crate) style: Style,
    pub(crate) replicas: u32,
    pub(crate) template: PodTemplate,
    pub(crate) max_unavailable: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Style {
    Deployment,
    StatefulSet(Disk),
    Job(Duration),
    DaemonSet,
    Bare,
}

impl Workload {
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

    /// Pods that nothing replaces.
    pub fn bare(name: &str, pods: u32) -> Self {
        Self::new(name, Style::Bare, pods)
    }

    fn new(name: &str, style: Style, replicas: u32) -> Self {
        let mut template = PodTemplate::default();
        template.metadata.labels.insert("app", name);
        template.spec.containers.push(Container { name: "main".into(), ..Container::default() });
        Self { name: name.into(), style, replicas, template, max_unavailable: None }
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
        let label_selector = Some(self.selector());
        let term = PodAffinityTerm { label_selector, topology_key: HOSTNAME.into(), ..PodAffinityTerm::default() };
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

    /// A disruption budget lets this many of the pods be unavailable.
    pub fn max_unavailable(self, pods: u16) -> Self {
        Self { max_unavailable: Some(pods.into()), ..self }
    }

    /// Changes the pods' template in any other way.
    pub fn with(mut self, change: impl FnOnce(&mut PodTemplate)) -> Self {
        change(&mut self.template);
        self
    }

    pub(crate) fn selector(&self) -> LabelSelector {
        LabelSelector { match_labels: [("app", self.name.clone())].into_iter().collect(), ..LabelSelector::default() }
    }
}

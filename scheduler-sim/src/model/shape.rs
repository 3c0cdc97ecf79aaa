//! What a pod asks of a node and of its neighbours. Replicas share one shape.

use std::borrow::Cow;

use smol_str::SmolStr;
use tidewater_base::{Effect, Taint};

use super::requests::pod_requests;
use super::selector::{Selector, sorted};
use crate::collections::Shared;
use crate::storage::InTree;
use crate::{Resources, Unmodelled, wire};

pub(crate) const DEFAULT_SCHEDULER: &str = "default-scheduler";
pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
const ANY_ADDRESS: &str = "0.0.0.0";

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    /// By its spec alone.
    pub requests: Resources,
    pub anti_affinity: Vec<Shared<Term>>,
    pub affinity: Vec<Term>,
    pub spread: Vec<Spread>,
    pub tolerations: Tolerations,
    pub ports: Vec<HostPort>,
    pub disks: Vec<InlineDisk>,
    pub features: Vec<&'static str>,
    pub priority: i32,
    pub preempts: bool,
    pub scheduler: SmolStr,
    pub gates: Vec<SmolStr>,
    pub unmodelled: Option<Unmodelled>,
}

impl Shape {
    pub fn of(pod: &wire::Pod) -> Self {
        let (spec, meta) = (&pod.spec, &pod.metadata);
        let term = |term| Term::parse(term, &meta.namespace);
        let hard = spec.topology_spread_constraints.iter().filter(|it| it.when_unsatisfiable == "DoNotSchedule");
        let lasting = spec.containers.iter().chain(spec.init_containers.iter().filter(|it| it.is_sidecar()));
        Self {
            requests: pod_requests(spec, None),
            anti_affinity: spec.affinity.pod_anti_affinity.required.iter().map(term).map(Shared::new).collect(),
            affinity: spec.affinity.pod_affinity.required.iter().map(term).collect(),
            spread: hard.map(|constraint| Spread::parse(constraint, meta)).collect(),
            tolerations: Tolerations(spec.tolerations.clone()),
            ports: lasting.flat_map(|container| &container.ports).filter_map(HostPort::parse).collect(),
            disks: spec.volumes.iter().filter_map(InlineDisk::parse).collect(),
            features: features(spec),
            priority: spec.priority,
            preempts: spec.preemption_policy != "Never",
            scheduler: or(&spec.scheduler_name, DEFAULT_SCHEDULER),
            gates: spec.scheduling_gates.iter().map(|gate| gate.name.clone()).collect(),
            unmodelled: unmodelled(spec),
        }
    }
}

fn features(spec: &wire::PodSpec) -> Vec<&'static str> {
    let mut rules = spec.containers.iter().chain(&spec.init_containers).flat_map(|it| &it.restart_policy_rules);
    let needs = [
        ("RestartAllContainersOnContainerExits", rules.any(|rule| rule.action == "RestartAllContainers")),
        ("UserNamespacesHostNetworkSupport", spec.host_network && spec.host_users == Some(false)),
    ];
    needs.into_iter().filter_map(|(feature, needed)| needed.then_some(feature)).collect()
}

fn unmodelled(spec: &wire::PodSpec) -> Option<Unmodelled> {
    let in_gang = spec.scheduling_group.is_some() || spec.workload_ref.is_some();
    let claim = spec.resource_claims.first().map(|claim| Unmodelled::ResourceClaim(claim.name.clone()));
    claim.or(in_gang.then_some(Unmodelled::Gang))
}

/// `text`, or `default` if it is empty.
pub(crate) fn or(text: &SmolStr, default: &'static str) -> SmolStr {
    if text.is_empty() { SmolStr::new_static(default) } else { text.clone() }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tolerations(Vec<wire::Toleration>);

impl Tolerations {
    pub fn tolerate(&self, taint: &Taint) -> bool {
        let effect = match taint.effect {
            Effect::NoSchedule => "NoSchedule",
            Effect::PreferNoSchedule => "PreferNoSchedule",
            Effect::NoExecute => "NoExecute",
        };
        self.0.iter().any(|own| {
            (own.key.is_empty() || own.key == taint.key)
                && (own.effect.is_empty() || own.effect == effect)
                && (own.operator == "Exists" || (matches!(&*own.operator, "" | "Equal") && own.value == taint.value))
        })
    }

    /// The first of `taints` that keeps the pod away.
    #[inline]
    pub fn first_obstacle<'a>(&self, taints: &'a [Taint]) -> Option<&'a Taint> {
        taints.iter().find(|taint| taint.repels() && !self.tolerate(taint))
    }
}

/// Selects pods by namespace and labels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodSelector {
    pub namespaces: Vec<SmolStr>,
    /// Selects more namespaces.
    pub namespace_selector: Option<Selector>,
    pub labels: Selector,
}

/// A pod affinity or anti-affinity term.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub pods: PodSelector,
    pub topology_key: SmolStr,
}

impl AsRef<Term> for Term {
    fn as_ref(&self) -> &Term {
        self
    }
}

impl Term {
    pub fn parse(term: &wire::PodAffinityTerm, own_namespace: &SmolStr) -> Self {
        let namespace_selector = term.namespace_selector.as_ref().map(|selector| Selector::parse(Some(selector)));
        let unspecified = term.namespaces.is_empty() && namespace_selector.is_none();
        let namespaces = sorted(term.namespaces.iter().chain(unspecified.then_some(own_namespace)).cloned());
        let labels = Selector::parse(term.label_selector.as_ref());
        Self { pods: PodSelector { namespaces, namespace_selector, labels }, topology_key: term.topology_key.clone() }
    }
}

/// A topology spread constraint.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spread {
    pub pods: PodSelector,
    pub topology_key: SmolStr,
    pub max_skew: i32,
    pub min_domains: usize,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

impl Spread {
    pub fn parse(constraint: &wire::SpreadConstraint, pod: &wire::Meta) -> Self {
        let mut selector = constraint.label_selector.clone();
        if let Some(selector) = &mut selector {
            selector.require_own_values(&constraint.match_label_keys, "In", &pod.labels);
        }
        let labels = Selector::parse(selector.as_ref());
        Self {
            pods: PodSelector { namespaces: vec![pod.namespace.clone()], namespace_selector: None, labels },
            topology_key: constraint.topology_key.clone(),
            max_skew: constraint.max_skew,
            min_domains: constraint.min_domains.and_then(|count| count.try_into().ok()).unwrap_or(1),
            honours_affinity: constraint.node_affinity_policy != "Ignore",
            honours_taints: constraint.node_taints_policy == "Honor",
        }
    }

    /// The pods that are counted. Unlike in pod affinity, an empty selector counts none.
    pub fn counted(&self) -> Cow<'_, PodSelector> {
        if self.pods.labels.is_empty() {
            Cow::Owned(PodSelector { labels: Selector::nothing(), ..self.pods.clone() })
        } else {
            Cow::Borrowed(&self.pods)
        }
    }

    /// Whether scoring takes each node for a domain of its own, whatever the label's value.
    pub fn is_by_node(&self) -> bool {
        self.topology_key == HOSTNAME
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostPort {
    pub number: i32,
    pub protocol: SmolStr,
    address: SmolStr,
}

impl HostPort {
    fn parse(port: &wire::Port) -> Option<Self> {
        (port.host_port > 0).then(|| Self {
            number: port.host_port,
            protocol: or(&port.protocol, "TCP"),
            address: or(&port.host_ip, ANY_ADDRESS),
        })
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.number == other.number
            && self.protocol == other.protocol
            && (self.address == other.address || self.address == ANY_ADDRESS || other.address == ANY_ADDRESS)
    }
}

/// A disk that a pod names itself, without a claim.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct InlineDisk {
    pub kind: DiskKind,
    pub disk: wire::Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum DiskKind {
    Cloud(InTree),
    Iscsi,
    Rbd,
}

impl InlineDisk {
    fn parse(volume: &wire::PodVolume) -> Option<Self> {
        let cloud = InTree::of_pod_volume(volume).map(|(plugin, disk)| (DiskKind::Cloud(plugin), disk));
        let iscsi = volume.iscsi.as_deref().map(|disk| (DiskKind::Iscsi, disk));
        let rbd = volume.rbd.as_deref().map(|disk| (DiskKind::Rbd, disk));
        cloud.or(iscsi).or(rbd).map(|(kind, disk)| Self { kind, disk: disk.clone() })
    }

    /// Whether disks of its kind can conflict at all.
    pub fn is_restricted(&self) -> bool {
        matches!(self.kind, DiskKind::Cloud(InTree::Ebs | InTree::Gce) | DiskKind::Iscsi | DiskKind::Rbd)
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.disk, &other.disk);
        let written = !(own.read_only && theirs.read_only);
        let same_pool = || {
            or(&own.pool, "rbd") == or(&theirs.pool, "rbd")
                && own.monitors.iter().any(|it| theirs.monitors.contains(it))
        };
        self.kind == other.kind
            && own.id == theirs.id
            && match self.kind {
                DiskKind::Cloud(InTree::Ebs) => true,
                DiskKind::Cloud(InTree::Gce) | DiskKind::Iscsi => written,
                DiskKind::Rbd => written && same_pool(),
                DiskKind::Cloud(_) => false,
            }
    }
}

//! A pod: a few fields of its own, and parts that it shares with its replicas.

use std::sync::Arc;

use jiff::Timestamp;
use smol_str::{SmolStr, format_smolstr};
use tidewater_base::Taint;

use super::node_rule::NodeRule;
use super::origin::Origin;
use super::padding::{Padding, resident_padding};
use super::preferences::Preferences;
use super::requests::{is_resizing, pod_requests};
use super::shape::Shape;
use crate::collections::{Interner, Shared};
use crate::storage::Request;
use crate::{Key, Labels, Resources, wire};

const DEFAULT_GRACE_SECONDS: i64 = 30;
/// The API server raises a negative grace period to this.
const NEGATIVE_GRACE_SECONDS: i64 = 1;
/// The longest that Kubernetes can wait, 292 years. It can be added to any present time.
const MOST_GRACE_SECONDS: i64 = i64::MAX / 1_000_000_000;

/// What planning knows of a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    /// Its namespace and name.
    pub key: Key,
    /// Empty for a pod that no API server has created.
    pub uid: SmolStr,
    /// The node that it is bound to.
    pub node_name: Option<SmolStr>,
    /// The node on which the scheduler is making room for it, while it is unbound.
    pub nominated_node: Option<SmolStr>,
    /// When it was created.
    pub created: Option<Timestamp>,
    /// When its grace period ends, once it is terminating.
    pub deleted: Option<Timestamp>,
    /// Whether the scheduler has tried it and found no node.
    pub unschedulable: bool,
    /// Whether its Ready condition holds.
    pub ready: bool,
    /// Whether its phase is Running.
    pub running: bool,
    pub(crate) identity: Shared<Identity>,
    pub(crate) shape: Shared<Shape>,
    /// Apart from the shape, because each pod of a DaemonSet has its own.
    pub(crate) node_rule: Shared<NodeRule>,
    pub(crate) claims: Box<[PodClaim]>,
    /// Its ephemeral claims are yet to be made from their templates.
    uncreated: bool,
    /// These two are asked of every pod in every plan.
    daemon: bool,
    mirror: bool,
    /// It was made with its node's name, and so never saw a scheduler.
    pub(crate) self_placed: bool,
    conduct: Shared<Conduct>,
    /// What it holds during a resize.
    resized: Option<Box<Resized>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Resized {
    requests: Resources,
    padding: Padding,
}

/// All that other pods' selectors can see of a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Identity {
    pub namespace: SmolStr,
    pub labels: Labels,
    pub terminating: bool,
}

/// What draining and scoring read, and the filters do not.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Conduct {
    annotations: Labels,
    owner: Option<Owner>,
    grace_seconds: i64,
    preferences: Preferences,
    host_paths: Vec<SmolStr>,
    empty_dirs: Vec<SmolStr>,
}

/// The controller that manages a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    /// Its group and version, such as `apps/v1`.
    pub api_version: SmolStr,
    /// Its kind.
    pub kind: SmolStr,
    /// Its name, in the pod's namespace.
    pub name: SmolStr,
    /// Its UID.
    pub uid: SmolStr,
}

/// A pod's use of a claim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClaimUse {
    /// The volume's name within the pod.
    pub volume: SmolStr,
    /// The claim.
    pub claim: Key,
    /// Whether the claim lives and dies with the pod.
    pub ephemeral: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodClaim {
    pub volume: SmolStr,
    pub key: Key,
    /// Present for an ephemeral volume.
    pub template: Option<Shared<Request>>,
}

impl Pod {
    /// Its labels.
    pub fn labels(&self) -> &Labels {
        &self.identity.labels
    }

    /// One of the annotations that planning reads.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.conduct.annotations.get(key).map(SmolStr::as_str)
    }

    /// Its controller or, while it is released, the one that it would be put back in.
    pub fn owner(&self) -> Option<&Owner> {
        self.conduct.owner.as_ref()
    }

    /// Where it belongs, if it is released from its ReplicaSet. Its replacement is then made already.
    pub fn origin(&self) -> Option<Origin> {
        Origin::parse(self.annotation(Origin::ANNOTATION)?, &self.uid)
    }

    /// The namespace and name of its controller.
    pub fn owner_key(&self) -> Option<Key> {
        self.owner().map(|owner| Key::new(self.identity.namespace.clone(), owner.name.clone()))
    }

    /// Its priority.
    pub fn priority(&self) -> i32 {
        self.shape.priority
    }

    /// Whether the scheduler may evict pods of lower priority to make room for it.
    pub fn may_preempt(&self) -> bool {
        self.shape.preempts
    }

    /// How long it may take to stop: from zero to 292 years.
    pub fn grace_seconds(&self) -> i64 {
        self.conduct.grace_seconds
    }

    /// What it holds on a node, including one pod slot.
    #[inline]
    pub fn requests(&self) -> &Resources {
        self.resized.as_ref().map_or(&self.shape.requests, |held| &held.requests)
    }

    /// Whether it stands for a static pod of a kubelet.
    pub fn is_mirror(&self) -> bool {
        self.mirror
    }

    /// Whether a DaemonSet owns it, or it is annotated to be treated so.
    pub fn is_daemon(&self) -> bool {
        self.daemon
    }

    /// The scheduler that places it.
    pub fn scheduler_name(&self) -> &str {
        &self.shape.scheduler
    }

    /// The names of its `hostPath` volumes.
    pub fn host_paths(&self) -> impl Iterator<Item = &SmolStr> {
        self.conduct.host_paths.iter()
    }

    /// The names of its `emptyDir` volumes that are not in memory.
    pub fn empty_dirs(&self) -> impl Iterator<Item = &SmolStr> {
        self.conduct.empty_dirs.iter()
    }

    /// The IDs of the disks that it names itself, without a claim.
    pub fn inline_disks(&self) -> impl Iterator<Item = &SmolStr> {
        self.shape.disks.iter().map(|inline| &inline.disk.id)
    }

    /// The claims that it uses.
    pub fn claims(&self) -> impl Iterator<Item = ClaimUse> {
        self.claims.iter().map(|claim| ClaimUse {
            volume: claim.volume.clone(),
            claim: claim.key.clone(),
            ephemeral: claim.template.is_some(),
        })
    }

    /// Whether one of its tolerations matches.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.shape.tolerations.tolerate(taint)
    }

    /// Whether it has required pod affinity, required anti-affinity or hard spread of its own.
    pub fn has_pod_constraints(&self) -> bool {
        self.has_pod_affinity() || !self.shape.anti_affinity.is_empty() || self.has_hard_spread()
    }

    /// Whether it must run near other pods, so that placing those can make it fit.
    pub fn has_pod_affinity(&self) -> bool {
        !self.shape.affinity.is_empty()
    }

    /// Whether it has a `DoNotSchedule` topology spread constraint.
    pub fn has_hard_spread(&self) -> bool {
        !self.shape.spread.is_empty()
    }

    /// Whether placing other pods can make it fit.
    pub fn depends_on_other_pods(&self) -> bool {
        self.has_hard_spread() || self.has_pod_affinity()
    }

    /// Whether it was made for one particular node, which it names.
    pub fn is_tied_to_a_node(&self) -> bool {
        self.self_placed || self.node_rule.names_one_node()
    }

    /// A pod that stands for whatever runs on every node and asks for this much.
    pub fn daemon(name: &str, requests: Resources) -> Arc<Self> {
        let pod = Self::from(&wire::Pod { metadata: wire::Meta::named("", name), ..wire::Pod::default() });
        Self { daemon: true, ..pod }.asking(requests)
    }

    /// The same pod, holding this much on its node.
    pub fn asking(&self, requests: Resources) -> Arc<Self> {
        Arc::new(Self { resized: Some(Box::new(Resized { requests, padding: Padding::default() })), ..self.clone() })
    }

    /// The pod that a controller would make after an eviction. It keeps the key and UID, to say which it replaces.
    pub fn replacement(&self) -> Arc<Self> {
        let mut pod = Self {
            node_name: None,
            nominated_node: None,
            deleted: None,
            unschedulable: false,
            ready: false,
            running: false,
            uncreated: true,
            resized: None,
            ..self.clone()
        };
        if pod.identity.terminating {
            pod.identity = Shared::new(Identity { terminating: false, ..Identity::clone(&pod.identity) });
        }
        Arc::new(pod)
    }

    /// A pod that has the effect of the [`replacement`](Self::replacement) when placed, for use with
    /// [`Snapshot::probe_unbound`](crate::Snapshot::probe_unbound). Mostly that is this very pod, which saves a copy.
    pub fn stand_in(self: &Arc<Self>) -> Arc<Self> {
        let is_plain = self.claims.is_empty() && self.resized.is_none() && self.deleted.is_none();
        if is_plain && self.nominated_node.is_none() { self.clone() } else { self.replacement() }
    }

    #[inline]
    pub(crate) fn preferences(&self) -> &Preferences {
        &self.conduct.preferences
    }

    /// What scoring adds to its requests while it is on a node.
    #[inline]
    pub(crate) fn padding(&self) -> Padding {
        self.resized.as_ref().map_or(self.preferences().resident_padding, |held| held.padding)
    }

    /// The template of `claim`, if the claim is yet to be made from it.
    pub(crate) fn unmade<'a>(&self, claim: &'a PodClaim) -> Option<&'a Shared<Request>> {
        claim.template.as_ref().filter(|_| self.uncreated)
    }
}

impl From<&wire::Pod> for Pod {
    fn from(pod: &wire::Pod) -> Self {
        let wire::Pod { metadata: meta, spec, status } = pod;
        let given = |name: &SmolStr| (!name.is_empty()).then(|| name.clone());
        let bound = !spec.node_name.is_empty();
        let refused = |scheduled: &wire::Condition| scheduled.status == "False" && scheduled.reason == "Unschedulable";
        let identity = Identity {
            namespace: meta.namespace.clone(),
            labels: meta.labels.clone(),
            terminating: meta.deletion_timestamp.is_some(),
        };
        let (shape, conduct) = (Shape::of(pod), Conduct::of(pod));
        let held = (bound && is_resizing(spec, status)).then(|| Resized {
            requests: pod_requests(spec, Some(status)),
            padding: resident_padding(spec, Some(status)),
        });
        let differs =
            |held: &Resized| held.requests != shape.requests || held.padding != conduct.preferences.resident_padding;
        Self {
            key: meta.key(),
            uid: meta.uid.clone(),
            node_name: given(&spec.node_name),
            nominated_node: given(&status.nominated_node_name).filter(|_| !bound),
            created: meta.creation_timestamp,
            deleted: meta.deletion_timestamp,
            unschedulable: status.condition("PodScheduled").is_some_and(refused),
            ready: status.condition("Ready").is_some_and(wire::Condition::holds),
            running: status.phase == "Running",
            resized: held.filter(differs).map(Box::new),
            identity: Shared::new(identity),
            shape: Shared::new(shape),
            node_rule: Shared::new(NodeRule::of_pod(spec)),
            claims: spec.volumes.iter().filter_map(|volume| PodClaim::parse(volume, meta)).collect(),
            uncreated: meta.uid.is_empty(),
            daemon: meta.controller().is_some_and(|owner| owner.kind == "DaemonSet")
                || meta.annotation("cluster-autoscaler.kubernetes.io/daemonset-pod") == Some("true"),
            mirror: meta.annotation("kubernetes.io/config.mirror").is_some(),
            conduct: Shared::new(conduct),
            // A scheduler's binding sets the condition at once. A kubelet sets it later, so the snapshot carries this on.
            self_placed: bound && status.phase == "Pending" && status.condition("PodScheduled").is_none(),
        }
    }
}

impl Conduct {
    fn of(pod: &wire::Pod) -> Self {
        let named = |is_of_kind: fn(&wire::PodVolume) -> bool| {
            pod.spec.volumes.iter().filter(|volume| is_of_kind(volume)).map(|volume| volume.name.clone()).collect()
        };
        let owner = pod.metadata.controller().cloned();
        let owner = owner.map(|it| Owner { api_version: it.api_version, kind: it.kind, name: it.name, uid: it.uid });
        Self {
            annotations: pod.metadata.annotations.clone(),
            owner: owner.or_else(|| Some(Origin::of(&pod.metadata)?.owner)),
            grace_seconds: match pod.spec.termination_grace_period_seconds {
                None => DEFAULT_GRACE_SECONDS,
                Some(..0) => NEGATIVE_GRACE_SECONDS,
                Some(seconds) => seconds.min(MOST_GRACE_SECONDS),
            },
            preferences: Preferences::of(pod),
            host_paths: named(|volume| volume.host_path.is_some()),
            empty_dirs: named(|volume| volume.empty_dir.as_ref().is_some_and(|dir| dir.medium != "Memory")),
        }
    }
}

impl PodClaim {
    fn parse(volume: &wire::PodVolume, pod: &wire::Meta) -> Option<Self> {
        let (name, template) = match (&volume.persistent_volume_claim, &volume.ephemeral) {
            (Some(source), _) => (source.claim_name.clone(), None),
            (None, Some(source)) => {
                let wire::ClaimTemplate { metadata, spec } = source.volume_claim_template.clone();
                let request = Request::of(&wire::Claim { metadata, spec, ..wire::Claim::default() }, true);
                (format_smolstr!("{}-{}", pod.name, volume.name), Some(Shared::new(request)))
            }
            (None, None) => return None,
        };
        Some(Self { volume: volume.name.clone(), key: Key::new(pod.namespace.clone(), name), template })
    }
}

/// The parts that pods share.
#[derive(Default)]
pub(crate) struct PodParts {
    identities: Interner<Identity>,
    shapes: Interner<Shape>,
    node_rules: Interner<NodeRule>,
    conducts: Interner<Conduct>,
}

impl PodParts {
    pub fn share(&mut self, pod: &mut Pod) {
        self.identities.share(&mut pod.identity);
        self.shapes.share(&mut pod.shape);
        self.node_rules.share(&mut pod.node_rule);
        self.conducts.share(&mut pod.conduct);
        pod.key.namespace = pod.identity.namespace.clone();
    }
}

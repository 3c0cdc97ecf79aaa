//! Objects that make pods: how many, and what they look like.

use std::fmt;

use anyhow::Result;
use serde_json::Value;
use smol_str::{SmolStr, format_smolstr};
use tidewater_sim::Key;
use tidewater_sim::wire::{
    Claim, ClaimSource, ClaimTemplate, Condition, Container, Meta, OwnerReference, Pod, PodSpec, PodTemplate, PodVolume,
};

use super::decode::Item;

/// The most pods that manifests may ask for, which is the most that Kubernetes supports in a cluster.
pub const MAX_PODS: usize = 150_000;
/// On a Deployment's pods: the end of their ReplicaSet's name.
pub const TEMPLATE_HASH: &str = tidewater_sim::Origin::LABEL;

/// StatefulSets come first, since their pods cannot take other names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkloadKind {
    StatefulSet,
    Deployment,
    ReplicaSet,
    ReplicationController,
    CronJob,
    Job,
    DaemonSet,
}

impl WorkloadKind {
    pub const ALL: [Self; 7] = [
        Self::StatefulSet,
        Self::Deployment,
        Self::ReplicaSet,
        Self::ReplicationController,
        Self::CronJob,
        Self::Job,
        Self::DaemonSet,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::StatefulSet => "StatefulSet",
            Self::Deployment => "Deployment",
            Self::ReplicaSet => "ReplicaSet",
            Self::ReplicationController => "ReplicationController",
            Self::CronJob => "CronJob",
            Self::Job => "Job",
            Self::DaemonSet => "DaemonSet",
        }
    }
}

pub type WorkloadId = (WorkloadKind, Key);

/// The workload that controls an object, if it is of a built-in kind.
pub fn controller_of(meta: &Meta) -> Option<WorkloadId> {
    let owner = meta.controller()?;
    let kind = WorkloadKind::ALL.into_iter().find(|kind| kind.name() == owner.kind)?;
    Some((kind, Key::new(meta.namespace.clone(), owner.name.clone())))
}

/// A HorizontalPodAutoscaler's spec.
pub struct ReplicaRange {
    pub scale_target_ref: OwnerReference,
    min_replicas: Option<usize>,
    max_replicas: Option<usize>,
}

impl ReplicaRange {
    pub fn decode(spec: &Item<'_>) -> Result<Self> {
        Ok(Self {
            scale_target_ref: spec.child("scaleTargetRef").decode()?,
            // Unlike the maximum, the minimum makes pods.
            min_replicas: pod_count(&spec.child("minReplicas"))?,
            max_replicas: spec.child("maxReplicas").decode()?,
        })
    }
}

/// Any object that makes pods from a template.
pub struct Workload {
    pub kind: WorkloadKind,
    pub meta: Meta,
    /// Its file and line.
    pub place: String,
    pub template: PodTemplate,
    pub runtime_class: SmolStr,
    claim_templates: Vec<ClaimTemplate>,
    /// How many pods it wants at once, if it says.
    replicas: Option<usize>,
    pub first_ordinal: usize,
}

impl Workload {
    pub fn decode(item: &Item<'_>, kind: WorkloadKind, meta: Meta, place: String) -> Result<Self> {
        let own_spec = item.child("spec");
        let spec = match kind {
            WorkloadKind::CronJob => own_spec.child("jobTemplate").child("spec"),
            _ => item.child("spec"),
        };
        spec.require_camel_case()?;
        let replicas = match kind {
            WorkloadKind::Job | WorkloadKind::CronJob if own_spec.child("suspend").decode()? => Some(0),
            WorkloadKind::Job | WorkloadKind::CronJob => Some(job_pods(&spec, &item.child("status"))?),
            _ => pod_count(&spec.child("replicas"))?,
        };
        let template: PodTemplate = spec.child("template").decode()?;
        let pod_spec = spec.child("template").child("spec");
        pod_spec.check_pod_spec(&template.spec)?;
        Ok(Self {
            kind,
            meta,
            place,
            template,
            runtime_class: pod_spec.child("runtimeClassName").decode()?,
            claim_templates: spec.child("volumeClaimTemplates").decode()?,
            replicas,
            first_ordinal: spec.child("ordinals").child("start").decode::<u32>()? as usize,
        })
    }

    pub fn id(&self) -> WorkloadId {
        (self.kind, self.meta.key())
    }

    /// How many pods it will have. With no count of its own it keeps those that run, as under `kubectl apply`.
    pub fn wanted(&self, running: usize, range: Option<&ReplicaRange>) -> usize {
        match (self.replicas.unwrap_or(running.max(1)), range) {
            // An autoscaler leaves a workload at zero alone.
            (count @ 1.., Some(range)) => {
                count.min(range.max_replicas.unwrap_or(count)).max(range.min_replicas.unwrap_or(1))
            }
            (count, _) => count,
        }
    }

    /// About how many bytes each of its pods takes, with its claims.
    pub fn pod_size(&self) -> usize {
        serde_json::to_vec(&(&self.template, &self.claim_templates)).map_or(0, |text| text.len())
    }

    pub fn pod_key(&self, suffix: impl fmt::Display) -> Key {
        Key::new(self.meta.namespace.clone(), format_smolstr!("{}-{suffix}", self.meta.name))
    }

    /// Adds the labels that its controller would, which spread and affinity rules can refer to.
    pub fn label_template(&mut self) {
        let labels = &mut self.template.metadata.labels;
        match self.kind {
            WorkloadKind::Deployment => labels.insert(TEMPLATE_HASH, "planned"),
            WorkloadKind::StatefulSet | WorkloadKind::DaemonSet => labels.insert("controller-revision-hash", "planned"),
            WorkloadKind::Job | WorkloadKind::CronJob => {
                labels.insert("job-name", self.meta.name.clone());
                labels.insert("batch.kubernetes.io/job-name", self.meta.name.clone());
            }
            WorkloadKind::ReplicaSet | WorkloadKind::ReplicationController => {}
        }
    }

    /// Takes from one of its running pods what admission added there, such as injected sidecars.
    pub fn imitate(&mut self, sibling: &Pod) {
        self.template.metadata.labels = sibling.metadata.labels.clone();
        let PodSpec { containers, init_containers, overhead, priority, tolerations, .. } = sibling.spec.clone();
        let rest = std::mem::take(&mut self.template.spec);
        self.template.spec = PodSpec { containers, init_containers, overhead, priority, tolerations, ..rest };
    }

    /// A new pod, and the claims that are made for it.
    pub fn pod(&self, key: &Key) -> (Pod, Vec<Claim>) {
        let mut pod = self.template.instantiate(key.namespace.clone(), key.name.clone());
        let (api_version, kind) = match self.kind {
            WorkloadKind::Deployment => ("apps/v1", WorkloadKind::ReplicaSet),
            WorkloadKind::Job | WorkloadKind::CronJob => ("batch/v1", WorkloadKind::Job),
            WorkloadKind::ReplicationController => ("v1", self.kind),
            _ => ("apps/v1", self.kind),
        };
        pod.metadata.owner_references = vec![OwnerReference {
            api_version: api_version.into(),
            kind: kind.name().into(),
            name: self.meta.name.clone(),
            uid: self.meta.uid.clone(),
            controller: true,
        }];
        let claims = self.claim_templates.iter().map(|template| mount_claim(&mut pod, template)).collect();
        (pod, claims)
    }

    /// Whether a running pod asks of a node what the template does.
    pub fn describes(&self, pod: &Pod) -> bool {
        let metadata = Meta { labels: pod.metadata.labels.clone(), ..Meta::default() };
        let mut wanted = PodTemplate { metadata, spec: self.template.spec.clone() }.instantiate("", "").spec;
        // Which tolerations are added by default differs between clusters and kinds.
        wanted.tolerations.clone_from(&self.template.spec.tolerations);
        if self.kind == WorkloadKind::DaemonSet {
            // The controller replaces it with the name of the pod's node.
            wanted.affinity.node_affinity = pod.spec.affinity.node_affinity.clone();
        }
        schedules_alike(&wanted, &pod.spec)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.meta.key())
    }
}

/// Whether a running pod has all that a spec asks for. Admission may have given it more.
///
/// Preferred affinities are not compared: they take no room, and the first release's snapshots do not hold them.
pub fn schedules_alike(wanted: &PodSpec, running: &PodSpec) -> bool {
    let runs = |wanted: &Container| {
        let has_requests = |own: &Container| {
            wanted.resources.requests.iter().all(|(name, amount)| own.resources.requests.get(name) == Some(amount))
        };
        let mut containers = running.containers.iter().chain(&running.init_containers);
        containers.any(|own| own.name == wanted.name && own.ports == wanted.ports && has_requests(own))
    };
    wanted.containers.iter().chain(&wanted.init_containers).all(runs)
        && wanted.resources.requests == running.resources.requests
        && wanted.node_selector == running.node_selector
        && wanted.affinity.node_affinity.required == running.affinity.node_affinity.required
        && wanted.affinity.pod_affinity.required == running.affinity.pod_affinity.required
        && wanted.affinity.pod_anti_affinity.required == running.affinity.pod_anti_affinity.required
        && wanted.topology_spread_constraints == running.topology_spread_constraints
        && wanted.tolerations.iter().all(|toleration| running.tolerations.contains(toleration))
}

fn mount_claim(pod: &mut Pod, template: &ClaimTemplate) -> Claim {
    let volume = &template.metadata.name;
    let name = format_smolstr!("{volume}-{}", pod.metadata.name);
    pod.spec.volumes.retain(|own| own.name != *volume);
    let source = Some(ClaimSource { claim_name: name.clone() });
    pod.spec.volumes.push(PodVolume { name: volume.clone(), persistent_volume_claim: source, ..PodVolume::default() });
    let metadata = Meta { name, namespace: pod.metadata.namespace.clone(), ..template.metadata.clone() };
    Claim { metadata, spec: template.spec.clone(), ..Claim::default() }
}

fn pod_count(item: &Item<'_>) -> Result<Option<usize>> {
    let count = item.decode::<Option<Value>>()?;
    let in_range = |count: Value| count.as_u64().filter(|count| *count <= MAX_PODS as u64).map(|count| count as usize);
    let problem = || item.error(format!("must be a whole number from 0 to {MAX_PODS}, without quotes"));
    count.map(|count| in_range(count).ok_or_else(problem)).transpose()
}

/// How many pods a Job runs at once from now on.
fn job_pods(spec: &Item<'_>, status: &Item<'_>) -> Result<usize> {
    let conditions: Vec<Condition> = status.child("conditions").decode()?;
    let ends = |condition: &Condition| condition.holds() && ["Complete", "Failed"].contains(&&*condition.r#type);
    if spec.child("suspend").decode()? || conditions.iter().any(ends) {
        return Ok(0);
    }
    let succeeded: usize = status.child("succeeded").decode()?;
    let completions: Option<usize> = spec.child("completions").decode()?;
    let left = completions.map_or(usize::MAX, |completions| completions.saturating_sub(succeeded));
    Ok(pod_count(&spec.child("parallelism"))?.unwrap_or(1).min(left))
}

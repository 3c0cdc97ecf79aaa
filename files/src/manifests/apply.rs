//! The cluster as it would be once the manifests are applied and the controllers have made their pods.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use smol_str::SmolStr;
use tidewater_core::plan::counted;
use tidewater_sim::wire::{Condition, Kind, Meta, Namespace, Object, Pod, PodStatus};
use tidewater_sim::{Key, Snapshot};

use super::objects::Objects;
use super::storage::Storage;
use super::workload::{MAX_PODS, TEMPLATE_HASH, Workload, WorkloadId, WorkloadKind, controller_of, schedules_alike};
use super::{Manifests, listing};

/// The most that the templates of all new pods may add up to, in bytes.
const MAX_POD_BYTES: usize = 256 << 20;

/// What manifests are applied to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A real cluster, where a missing claim or class really is missing.
    Cluster,
    /// Nothing, so whatever the manifests take for granted is made up.
    Offline,
}

/// The result of [`Manifests::apply`].
pub struct Applied {
    /// By kind and name.
    pub objects: Vec<Object>,
    /// What was changed, assumed or left out.
    pub notes: Vec<String>,
}

impl Manifests {
    /// Adds what is new to a cluster's objects, and scales or replaces the pods of workloads that it already has.
    pub fn apply(mut self, cluster: Vec<Object>, target: Target) -> Result<Applied> {
        let mut objects = Objects::from_iter(cluster);
        self.admission.learn_from(objects.pods().chain(self.objects.pods()));
        let (pods, claims) = (self.objects.take(Kind::Pod), self.objects.take(Kind::Claim));
        std::mem::take(&mut self.objects).into_vec().into_iter().for_each(|object| add_plain(&mut objects, object));

        let mut cluster = Cluster::new(objects, target);
        for object in claims.chain(pods) {
            match object {
                Object::Claim(claim) => cluster.storage.add_claim(&mut cluster.objects, *claim),
                Object::Pod(mut pod) if pod.metadata.uid.is_empty() => {
                    self.admission.admit_pod(&mut pod);
                    cluster.add_declared(*pod);
                }
                Object::Pod(pod) => cluster.add_declared(*pod),
                _ => {}
            }
        }
        self.run_workloads(&mut cluster)?;

        let notes = [
            listing("changed", &cluster.changes),
            listing("these request no CPU or memory, so they take almost no room", &cluster.weightless),
            listing("assumed to exist", &cluster.storage.assumed),
            listing("not in the manifests, so without effect", &self.admission.unknown),
        ];
        let notes = notes.into_iter().flatten().chain(self.notes()).collect();
        Ok(Applied { objects: cluster.objects.into_vec(), notes })
    }

    fn run_workloads(&mut self, cluster: &mut Cluster) -> Result<()> {
        let mut owned = pods_by_workload(&cluster.objects);
        let mut daemon_nodes = self.daemon_nodes(&cluster.objects);
        let declared: BTreeSet<_> = self.workloads.keys().cloned().collect();
        for (id, mut workload) in std::mem::take(&mut self.workloads) {
            // A listing has both a Deployment and its ReplicaSets, or a CronJob and its Jobs.
            if controller_of(&workload.meta).is_some_and(|owner| declared.contains(&owner)) {
                continue;
            }
            self.admission.admit(&mut workload.template.spec, &id.1.namespace, &workload.runtime_class);
            workload.label_template();
            let pods = owned.remove(&id).unwrap_or_default();
            if workload.kind == WorkloadKind::DaemonSet {
                cluster.run_daemons(&workload, pods, daemon_nodes.remove(&id.1).unwrap_or_default())?;
            } else {
                let wanted = workload.wanted(pods.len(), self.ranges.get(&(id.0.name().into(), id.1)));
                cluster.run_replicas(workload, pods, wanted)?;
            }
        }
        Ok(())
    }

    /// The existing nodes on which each declared DaemonSet wants a pod.
    fn daemon_nodes(&self, objects: &Objects) -> BTreeMap<Key, Vec<SmolStr>> {
        let declared = |set: &&Object| self.workloads.contains_key(&(WorkloadKind::DaemonSet, set.key()));
        let sets = objects.of(Kind::DaemonSet).filter(declared);
        let snapshot: Snapshot = sets.chain(objects.of(Kind::Node)).cloned().collect();
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        for (_, node) in snapshot.nodes() {
            for pod in snapshot.daemon_pods_for(node) {
                nodes.entry(pod.key.clone()).or_default().push(node.name.clone());
            }
        }
        nodes
    }
}

/// Adds an object that makes no pods itself. Where the cluster has one of that name, its own has the status that
/// planning needs, and stays.
fn add_plain(objects: &mut Objects, mut object: Object) {
    if let Object::Node(node) = &mut object {
        let status = &mut node.status;
        if status.conditions.is_empty() {
            status.conditions.push(Condition::new("Ready", true));
        }
        if status.allocatable.is_empty() {
            status.allocatable.clone_from(&status.capacity);
        }
    }
    if object.kind() == Kind::DaemonSet || !objects.has(object.kind(), &object.key()) {
        objects.insert(object);
    }
}

/// The pods that count towards each workload, directly or through a ReplicaSet or a Job.
fn pods_by_workload(objects: &Objects) -> BTreeMap<WorkloadId, Vec<Key>> {
    let mut owned = BTreeMap::<_, Vec<_>>::new();
    for pod in objects.pods().filter(|pod| !pod.status.is_finished() && pod.metadata.deletion_timestamp.is_none()) {
        let Some(owner) = controller_of(&pod.metadata) else { continue };
        for workload in owner_above(objects, &owner, pod).into_iter().chain([owner]) {
            owned.entry(workload).or_default().push(pod.metadata.key());
        }
    }
    owned
}

/// The Deployment or CronJob above a pod's controller. If that controller is not at hand, its name tells.
fn owner_above(objects: &Objects, (kind, key): &WorkloadId, pod: &Pod) -> Option<WorkloadId> {
    if let Some(controller) = objects.get(Kind::from_name(kind.name())?, key) {
        return controller_of(controller.meta());
    }
    let (name, suffix) = key.name.rsplit_once('-')?;
    let above = match kind {
        WorkloadKind::ReplicaSet if pod.metadata.labels.get(TEMPLATE_HASH)? == suffix => WorkloadKind::Deployment,
        WorkloadKind::Job if suffix.parse::<u64>().is_ok() => WorkloadKind::CronJob,
        _ => return None,
    };
    Some((above, Key::new(key.namespace.clone(), name)))
}

/// A cluster in the middle of being changed.
struct Cluster {
    objects: Objects,
    storage: Storage,
    /// What became of workloads that had pods.
    changes: Vec<String>,
    /// The workloads whose new pods request nothing.
    weightless: Vec<String>,
    pods_made: usize,
    bytes_made: usize,
}

impl Cluster {
    fn new(objects: Objects, target: Target) -> Self {
        let storage = Storage::new(&objects, target);
        Self { objects, storage, changes: Vec::new(), weightless: Vec::new(), pods_made: 0, bytes_made: 0 }
    }

    /// Adds a pod from a manifest or a listing, unless the cluster runs it already.
    fn add_declared(&mut self, mut pod: Pod) {
        let key = pod.metadata.key();
        if self.objects.pod(&key).is_some_and(|own| schedules_alike(&pod.spec, &own.spec)) || pod.status.is_finished() {
            return;
        }
        if self.has_node(&pod.spec.node_name) {
            return self.add_pod(pod);
        }
        // Without its node, a pod needs a new one, unless it would end with the old.
        let model = tidewater_sim::Pod::from(&pod);
        if !model.is_daemon() && !model.is_mirror() && model.deleted.is_none() {
            (pod.metadata.uid, pod.status) = (SmolStr::default(), PodStatus::default());
            self.note_if_weightless(&pod, format!("Pod {key}"));
            self.add_pod(pod);
        }
    }

    fn has_node(&self, name: &SmolStr) -> bool {
        self.objects.has(Kind::Node, &Key::global(name.clone()))
    }

    fn add_pod(&mut self, mut pod: Pod) {
        if !self.has_node(&pod.spec.node_name) {
            pod.spec.node_name = SmolStr::default();
            self.storage.serve(&mut self.objects, &mut pod);
        }
        let namespace = &pod.metadata.namespace;
        if !self.objects.has(Kind::Namespace, &Key::global(namespace.clone())) {
            let mut metadata = Meta::named("", namespace.clone());
            metadata.labels.insert("kubernetes.io/metadata.name", namespace.clone());
            self.objects.insert(Object::Namespace(Box::new(Namespace { metadata })));
        }
        self.objects.insert(Object::Pod(Box::new(pod)));
    }

    fn run_replicas(&mut self, mut workload: Workload, pods: Vec<Key>, wanted: usize) -> Result<()> {
        let before = pods.len();
        let mut kept = self.drop_outdated(&workload, pods);
        let replaced = before - kept.len();
        if let Some(sibling) = kept.first().and_then(|key| self.objects.pod(key)) {
            workload.imitate(sibling);
        }
        let names = (workload.first_ordinal..).map(|ordinal| workload.pod_key(ordinal));
        let (new, surplus): (Vec<_>, _) = if workload.kind == WorkloadKind::StatefulSet {
            let (names, kept) = (BTreeSet::from_iter(names.take(wanted)), BTreeSet::from_iter(kept));
            (names.difference(&kept).cloned().collect(), kept.difference(&names).cloned().collect())
        } else {
            // A controller gives up pending pods first, and then the youngest.
            let worth = |pod: &Pod| (!pod.spec.node_name.is_empty(), Reverse(pod.metadata.creation_timestamp));
            kept.sort_by_cached_key(|key| Reverse(self.objects.pod(key).map(worth)));
            let free = names.filter(|key| !self.objects.has(Kind::Pod, key));
            (free.take(wanted.saturating_sub(kept.len())).collect(), kept.split_off(wanted.min(kept.len())))
        };
        surplus.iter().for_each(|key| self.objects.remove(Kind::Pod, key));
        self.note_change(&workload, before, wanted, replaced);
        self.make_pods(&workload, new.into_iter().map(|key| (key, None)).collect())
    }

    /// Puts a new or changed DaemonSet on the existing nodes. The planner puts it on new ones.
    fn run_daemons(&mut self, workload: &Workload, pods: Vec<Key>, nodes: Vec<SmolStr>) -> Result<()> {
        let before = pods.len();
        let kept = self.drop_outdated(workload, pods);
        if before > 0 && kept.len() == before {
            return Ok(());
        }
        kept.iter().for_each(|key| self.objects.remove(Kind::Pod, key));
        self.note_change(workload, before, nodes.len(), before);
        self.make_pods(workload, nodes.into_iter().map(|node| (workload.pod_key(&node), Some(node))).collect())
    }

    /// Removes the pods that a rollout of the template would replace, and returns the others.
    fn drop_outdated(&mut self, workload: &Workload, pods: Vec<Key>) -> Vec<Key> {
        let is_current = |key: &Key| self.objects.pod(key).is_some_and(|pod| workload.describes(pod));
        let (current, outdated): (Vec<_>, Vec<_>) = pods.into_iter().partition(is_current);
        outdated.iter().for_each(|key| self.objects.remove(Kind::Pod, key));
        current
    }

    /// Makes pods of these names, each on its node if it has one.
    fn make_pods(&mut self, workload: &Workload, pods: Vec<(Key, Option<SmolStr>)>) -> Result<()> {
        self.pods_made += pods.len();
        self.bytes_made += pods.len() * workload.pod_size();
        let (place, mebibytes) = (&workload.place, MAX_POD_BYTES >> 20);
        ensure!(self.pods_made <= MAX_PODS, "{place}: with {workload}, the manifests make more than {MAX_PODS} pods");
        ensure!(self.bytes_made <= MAX_POD_BYTES, "{place}: with {workload}, the pods' specs exceed {mebibytes} MiB");
        for (index, (key, node)) in pods.into_iter().enumerate() {
            let (mut pod, claims) = workload.pod(&key);
            if index == 0 {
                self.note_if_weightless(&pod, workload.to_string());
            }
            pod.spec.node_name = node.unwrap_or(pod.spec.node_name);
            claims.into_iter().for_each(|claim| self.storage.add_claim(&mut self.objects, claim));
            self.add_pod(pod);
        }
        Ok(())
    }

    fn note_change(&mut self, workload: &Workload, before: usize, after: usize, replaced: usize) {
        if before > 0 && (before != after || replaced > 0) {
            let template = if replaced > 0 { ", new template" } else { "" };
            self.changes.push(format!("{workload} ({before} -> {}{template})", counted(after, "pod")));
        }
    }

    fn note_if_weightless(&mut self, pod: &Pod, name: String) {
        let model = tidewater_sim::Pod::from(pod);
        if model.requests().cpu == 0 && model.requests().memory == 0 {
            self.weightless.push(name);
        }
    }
}

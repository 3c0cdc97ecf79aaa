//! How much of a node its pods ask for.

use std::time::Duration;

use jiff::Timestamp;
use tidewater_provider::GroupOptions;
use tidewater_sim::{NodeId, Pod, Resources, Snapshot};

use crate::Settings;
use crate::clock::after;
use crate::plan::Keep;

/// The extended resources that stand for GPUs.
pub const GPUS: [&str; 5] =
    ["nvidia.com/gpu", "amd.com/gpu", "gpu.intel.com/xe", "habana.ai/gaudi", "microsoft.com/directx"];

/// A node's requests, by the kind of pod.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub workloads: Resources,
    pub daemons: Resources,
    pub mirrors: Resources,
    /// How many expendable pods there are. They count nowhere else.
    pub expendables: u32,
}

/// Whether a pod could run on another node, unlike those of DaemonSets and static manifests.
pub fn is_workload(pod: &Pod) -> bool {
    !pod.is_daemon() && !pod.is_mirror()
}

pub fn is_expendable(pod: &Pod, settings: &Settings) -> bool {
    pod.priority() < settings.scale_up.expendable_priority_cutoff
}

/// Whether a terminating pod is so far past its grace period that only its record can be left. A dead node never
/// reports the end of a pod, so there is less point in waiting.
pub fn has_had_its_time(pod: &Pod, now: Timestamp, node_is_dead: bool) -> bool {
    let margin = if node_is_dead { Duration::from_secs(5) } else { Duration::from_mins(1) };
    pod.deleted.is_some_and(|grace_ends| now > after(grace_ends, margin))
}

impl Usage {
    pub fn of(snapshot: &Snapshot, node: NodeId, settings: &Settings, now: Timestamp) -> Self {
        let mut usage = Self::default();
        for pod in snapshot.pods_on(node).iter().filter(|pod| !has_had_its_time(pod, now, false)) {
            if pod.is_mirror() {
                usage.mirrors.add(pod.requests());
            } else if pod.is_daemon() {
                usage.daemons.add(pod.requests());
            } else if is_expendable(pod, settings) {
                usage.expendables += 1;
            } else {
                usage.workloads.add(pod.requests());
            }
        }
        usage
    }

    /// How many pods a drain would evict, apart from daemons.
    pub fn pods(&self) -> u32 {
        self.workloads.pods as u32 + self.expendables
    }

    /// The share of one resource that is requested, with nothing ignored.
    pub fn share(&self, resource: &str, allocatable: &Resources) -> f64 {
        self.share_without(resource, allocatable, false, false)
    }

    fn share_without(&self, resource: &str, allocatable: &Resources, daemons: bool, mirrors: bool) -> f64 {
        let (mut counted, mut whole) = (self.workloads.get(resource) as f64, allocatable.get(resource) as f64);
        for (part, ignored) in [(&self.daemons, daemons), (&self.mirrors, mirrors)] {
            if ignored {
                whole -= part.get(resource) as f64;
            } else {
                counted += part.get(resource) as f64;
            }
        }
        if whole > 0.0 { counted / whole } else { 0.0 }
    }

    /// Cluster Autoscaler's rule: GPUs alone count on a node that has some, else the busier of cpu and memory.
    pub fn within_threshold(
        &self,
        allocatable: &Resources,
        options: &GroupOptions,
        settings: &Settings,
    ) -> Result<(), Keep> {
        let down = &settings.scale_down;
        let without_daemons = options.ignore_daemon_sets_utilization.unwrap_or(down.ignore_daemon_sets_utilization);
        let share =
            |resource| self.share_without(resource, allocatable, without_daemons, down.ignore_mirror_pods_utilization);
        let (resource, own, usual) = match GPUS.into_iter().find(|gpu| allocatable.get(gpu) > 0) {
            Some(gpu) => (gpu, options.gpu_utilization_threshold, down.gpu_utilization_threshold),
            None => {
                let busier = if share("cpu") >= share("memory") { "cpu" } else { "memory" };
                (busier, options.utilization_threshold, down.utilization_threshold)
            }
        };
        let (share, threshold) = (share(resource), own.filter(|own| own.is_finite()).unwrap_or(usual));
        if share <= threshold { Ok(()) } else { Err(Keep::Utilized { resource: resource.into(), share, threshold }) }
    }
}

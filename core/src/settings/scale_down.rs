//! Settings for removing.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidewater_base::duration;

/// Which nodes to remove, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScaleDown {
    /// Whether nodes are removed at all.
    pub enabled: bool,
    /// Whether unready nodes are.
    pub unready_enabled: bool,
    /// A node whose pods request at most this share of its CPU and of its memory may go.
    pub utilization_threshold: f64,
    /// The same for the GPUs of a node that has some.
    pub gpu_utilization_threshold: f64,
    /// Leave DaemonSet pods out of utilisation.
    pub ignore_daemon_sets_utilization: bool,
    /// Leave mirror pods out of utilisation.
    pub ignore_mirror_pods_utilization: bool,
    /// How long a ready node must be unneeded. If unset, it goes shortly before its paid period ends, or after ten
    /// minutes where billing is by the second.
    #[serde(with = "duration::optional")]
    pub unneeded_time: Option<Duration>,
    /// How long an unready node must be unneeded.
    #[serde(with = "duration")]
    pub unready_time: Duration,
    /// The pause after a scale-up.
    #[serde(with = "duration")]
    pub delay_after_add: Duration,
    /// Where that pause holds.
    pub delay_after_add_scope: Scope,
    /// The pause after a removal.
    #[serde(with = "duration")]
    pub delay_after_delete: Duration,
    /// The pause after a failed removal.
    #[serde(with = "duration")]
    pub delay_after_failure: Duration,
    /// Where those two pauses hold.
    pub delay_after_removal_scope: Scope,
    /// How long a node whose removal was given up is left alone.
    #[serde(with = "duration")]
    pub recheck_time: Duration,
    /// A `kube-system` pod without a disruption budget holds its node, until it is `system_pod_hold_time` old.
    pub skip_nodes_with_system_pods: bool,
    /// See `skip_nodes_with_system_pods`.
    #[serde(with = "duration")]
    pub system_pod_hold_time: Duration,
    /// A pod with a `hostPath` or a disk-backed `emptyDir` holds its node.
    pub skip_nodes_with_local_storage: bool,
    /// A pod of a controller that is not built into Kubernetes holds its node.
    pub skip_nodes_with_custom_controller_pods: bool,
    /// A pod of a ReplicaSet or ReplicationController with fewer replicas holds its node.
    pub min_replica_count: u32,
    /// The most removals at once.
    pub max_parallel_removals: u32,
    /// The most of those that have pods to evict.
    pub max_parallel_drains: u32,
    /// Taint unneeded nodes so that the scheduler prefers others.
    pub soft_taints: bool,
    /// Give the pods on unneeded nodes a low deletion cost, if pods may be patched.
    pub steer_scale_in: bool,
}

impl Default for ScaleDown {
    fn default() -> Self {
        Self {
            enabled: true,
            unready_enabled: true,
            utilization_threshold: 0.5,
            gpu_utilization_threshold: 0.5,
            ignore_daemon_sets_utilization: false,
            ignore_mirror_pods_utilization: false,
            unneeded_time: None,
            unready_time: Duration::from_mins(20),
            delay_after_add: Duration::from_mins(10),
            delay_after_add_scope: Scope::Group,
            delay_after_delete: Duration::ZERO,
            delay_after_failure: Duration::from_mins(3),
            delay_after_removal_scope: Scope::Cluster,
            recheck_time: Duration::from_mins(5),
            skip_nodes_with_system_pods: true,
            system_pod_hold_time: Duration::from_hours(1),
            skip_nodes_with_local_storage: true,
            skip_nodes_with_custom_controller_pods: true,
            min_replica_count: 0,
            max_parallel_removals: 10,
            max_parallel_drains: 1,
            soft_taints: true,
            steer_scale_in: true,
        }
    }
}

/// Where a pause holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// In the group that caused it.
    Group,
    /// In every group.
    Cluster,
}

/// How a node is emptied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// Cordon the node as well as tainting it.
    pub cordon: bool,
    /// The wait between the taint and the second look, in which the scheduler learns of the taint.
    #[serde(with = "duration")]
    pub delay_after_taint: Duration,
    /// A cap on pods' grace periods. If unset, each gets its own in full.
    #[serde(with = "duration::optional")]
    pub max_grace: Option<Duration>,
    /// If not empty, pods are evicted tier by tier, lowest priority first, each tier with its own cap.
    pub grace_tiers: Vec<GraceTier>,
    /// How long refused evictions are retried with none succeeding.
    #[serde(with = "duration")]
    pub eviction_timeout: Duration,
    /// Evict the DaemonSet pods of a node that has no others.
    pub evict_daemons_from_empty_nodes: bool,
    /// Evict the DaemonSet pods of a node that has others, after those.
    pub evict_daemons_from_occupied_nodes: bool,
    /// Start a Deployment's only pod elsewhere, and wait until it is ready, before the old one goes.
    pub surge_single_replicas: bool,
    /// How long to wait for volumes to detach.
    #[serde(with = "duration")]
    pub detach_timeout: Duration,
    /// How long to wait for `delay-deletion.cluster-autoscaler.kubernetes.io/` annotations to be taken off.
    #[serde(with = "duration")]
    pub deletion_delay_timeout: Duration,
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            cordon: true,
            delay_after_taint: Duration::from_secs(5),
            max_grace: None,
            grace_tiers: Vec::new(),
            eviction_timeout: Duration::from_mins(2),
            evict_daemons_from_empty_nodes: false,
            evict_daemons_from_occupied_nodes: true,
            surge_single_replicas: false,
            detach_timeout: Duration::from_mins(2),
            deletion_delay_timeout: Duration::from_mins(2),
        }
    }
}

/// The pods from one priority up to the next tier's. The lowest tier also takes those below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GraceTier {
    /// The tier's lowest priority.
    pub priority: i32,
    /// The cap on its pods' grace periods.
    #[serde(with = "duration")]
    pub max_grace: Duration,
}

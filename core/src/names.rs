//! The annotations, taints and labels that users and other tools rely on.

/// On a pod: `true`, `false` or `on-completion`.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// On a pod: the names of its volumes whose data may be lost, separated by commas.
pub const SAFE_TO_EVICT_LOCAL_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
/// On a DaemonSet pod: whether it is evicted, whatever the settings say.
pub const ENABLE_DAEMON_EVICTION: &str = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";
/// On a pod: how old it must be to buy a node.
pub const POD_SCALE_UP_DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";
/// On a node: `true` keeps it.
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/// On a node: an annotation that begins so delays the deletion after a drain.
pub const DELAY_DELETION_PREFIX: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/";
/// On a node: `false` takes it out of its group.
pub const AUTOSCALER_ENABLED: &str = "k8s.io/cluster-autoscaler-enabled";

/// On a claim or volume: `true` lets its node be removed, and its data with it.
pub const DISPOSABLE: &str = "tidewater.dev/disposable";
/// On a node: the cordon is ours, so undoing a removal lifts it.
pub const CORDONED: &str = "tidewater.dev/cordoned";
/// On a node: the volumes whose claims a removal has begun to delete, with consent, separated by commas.
pub const RELEASED_VOLUMES: &str = "tidewater.dev/released-volumes";
/// On a node: `true` asks for it to be replaced.
pub const REPLACE: &str = "tidewater.dev/replace";
/// On the status ConfigMap: `true` stops all buying and removing.
pub const PAUSED: &str = "tidewater.dev/paused";

/// The deletion cost of a pod on an unneeded node. The value tells it from a cost that somebody else has set.
pub const LOW_DELETION_COST: &str = "-1000000007";

/// The taint on a node that is being removed.
pub const REMOVAL_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// The soft taint on an unneeded node.
pub const CANDIDATE_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";
/// A soft taint that is on a node for a moment, to make the scheduler try its pending pods again.
pub const RETRY_TAINT: &str = "tidewater.dev/retry-pods";
/// Taints whose keys begin so mean that a node is not ready yet.
pub const STARTUP_TAINT_PREFIXES: [&str; 2] =
    ["startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"];
/// Taints whose keys begin so come and go on a working node.
pub const STATUS_TAINT_PREFIX: &str = "status-taint.cluster-autoscaler.kubernetes.io/";

/// The label that names a node's host.
pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// The priority expander's ConfigMap.
pub const PRIORITY_CONFIG_MAP: &str = "cluster-autoscaler-priority-expander";
/// The key of the priorities in it.
pub const PRIORITIES_KEY: &str = "priorities";
/// The key in the status ConfigMap that holds [`Memory`](crate::Memory).
pub const STATE_KEY: &str = "tidewater-state";

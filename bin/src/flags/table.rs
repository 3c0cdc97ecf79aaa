//! The one table: every flag of Cluster Autoscaler 1.36, those removed since 1.31 or added later, and our own.

use serde_json::Value;

use super::Kind::{self, Duration, Integer, List, Number, Repeated, Switch, Text};
use super::translate::{
    bounds, bounds_by_gpu, expanders, grace_tiers, largest_if_zero, off_if_zero, seconds, unset_if_empty, unset_if_zero,
};
use super::{Fate, Flag};

/// The rows, under the manual's headings.
pub const TABLE: &[(&str, &[Flag])] = &[
    ("Tidewater's own", OWN),
    ("Provider and groups", PROVIDER),
    ("Process and API client", PROCESS),
    ("Logging", LOGGING),
    ("Limits", LIMITS),
    ("Scale-up", SCALE_UP),
    ("Scheduler simulation", SCHEDULER),
    ("Health", HEALTH),
    ("Scale-down", SCALE_DOWN),
    ("Drains", DRAINS),
    ("Custom resources", CUSTOM_RESOURCES),
];

const INTERNAL: &str = "it tunes Cluster Autoscaler's internals";
const KLOG: &str = "it tunes Go's logger";
const NO_LOOP: &str = "changes start a plan, not a clock";
const EVERY_NODE: &str = "every node is considered";
const OTHER_CLOUDS: &str = "it is for another cloud";
const REFUSED_FEATURE: &str = "it tunes a feature that cannot be turned on";

const OWN: &[Flag] = &[
    read("config", Text, "names the settings file"),
    sets("dry-run", Switch, "dry_run"),
    sets("dashboard-address", Text, "dashboard_address"),
    converts("cluster-id", Text, "cluster_id", unset_if_empty, "empty means the default"),
    sets("max-monthly-price", Number, "limits.max_monthly_price"),
    sets("consolidate", Switch, "consolidation.enabled"),
    sets("consolidation-window", Repeated, "consolidation.windows"),
    sets("consolidation-min-saving", Number, "consolidation.min_saving"),
    sets("consolidation-max-nodes", Integer, "consolidation.max_nodes"),
    sets("replace-outdated", Switch, "rotation.replace_outdated"),
    sets("max-node-age", Duration, "rotation.max_node_age"),
    sets("replace-created-before", Text, "rotation.created_before"),
    sets("replace-sick", List, "rotation.sicknesses"),
    sets("replace-pace", Text, "rotation.pace"),
    sets("replace-window", Repeated, "rotation.windows"),
    sets("surge-single-replicas", Switch, "drain.surge_single_replicas"),
];

const PROVIDER: &[Flag] = &[
    read("cloud-provider", Text, "adds a provider of this type, set up as Cluster Autoscaler's is"),
    read("nodes", Repeated, "adds a node group to that provider"),
    read("node-group-auto-discovery", Repeated, "finds AWS groups by tag"),
    read("cloud-config", Text, "names that provider's own file"),
    inert("cluster-name", Text, "none of the providers uses it; see `--cluster-id`"),
    inert("aws-use-static-instance-list", Switch, "the built-in list is used whenever EC2 cannot be asked"),
    inert("regional bulk-mig-instances-listing-enabled clusterapi-cloud-config-authoritative", Switch, OTHER_CLOUDS),
    inert("gce-concurrent-refreshes gce-mig-instances-min-refresh-wait-time", Text, OTHER_CLOUDS),
    inert("gce-expander-ephemeral-storage-support node-autoprovisioning-enabled", Switch, OTHER_CLOUDS),
    inert("max-autoprovisioned-node-group-count", Text, OTHER_CLOUDS),
    inert("cloud-provider-gce-lb-src-cidrs cloud-provider-gce-l7lb-src-cidrs", Text, OTHER_CLOUDS),
];

const PROCESS: &[Flag] = &[
    sets("namespace", Text, "namespace"),
    converts("kubeconfig", Text, "kubernetes.kubeconfig", unset_if_empty, "empty means unset"),
    converts("kubernetes", Text, "kubernetes.server", unset_if_empty, "empty means unset"),
    sets("address", Text, "address"),
    sets("max-inactivity", Duration, "health.max_inactivity"),
    sets("max-failing-time", Duration, "health.max_failing_time"),
    sets("max-startup-time", Duration, "health.max_startup_time"),
    sets("write-status-configmap", Switch, "reporting.write_status"),
    sets("status-config-map-name", Text, "reporting.status_name"),
    sets("emit-per-nodegroup-metrics", Switch, "reporting.per_group_metrics"),
    sets("record-duplicated-events", Switch, "reporting.duplicate_events"),
    sets("leader-elect", Switch, "leader_election.enabled"),
    sets("leader-elect-resource-name lease-resource-name", Text, "leader_election.lease_name"),
    sets("leader-elect-lease-duration", Duration, "leader_election.lease_duration"),
    sets("leader-elect-renew-deadline", Duration, "leader_election.renew_deadline"),
    sets("leader-elect-retry-period", Duration, "leader_election.retry_period"),
    only("leader-elect-resource-lock", Text, "leases", "the lock is always a Lease"),
    inert("leader-elect-resource-namespace", Text, "the Lease is in `--namespace`, as Cluster Autoscaler's is"),
    inert("scan-interval", Text, NO_LOOP),
    inert("frequent-loops-enabled", Switch, NO_LOOP),
    inert("kube-api-content-type kube-client-qps kube-client-burst user-agent", Text, INTERNAL),
    inert("feature-gates", Text, "no scheduler is embedded"),
    inert("enable-graceful-degradation", Switch, INTERNAL),
    inert("profiling", Switch, "there is no Go profiler"),
    inert("debugging-snapshot-enabled", Switch, "`tidewater snapshot` needs no switch"),
];

const LOGGING: &[Flag] = &[
    sets("v", Integer, "log.verbosity"),
    sets("logging-format", Text, "log.format"),
    read("logtostderr", Switch, "the log always goes to standard error; `false` together with a log file is refused"),
    inert("log-file log-dir log-file-max-size stderrthreshold", Text, "the log goes to standard error"),
    inert("alsologtostderr add-dir-header one-output skip-headers skip-log-headers", Switch, KLOG),
    inert("log-json-split-stream log-text-split-stream legacy-stderr-threshold-behavior", Switch, KLOG),
    inert("log-flush-frequency log-json-info-buffer-size log-text-info-buffer-size", Text, KLOG),
    inert("vmodule log-backtrace-at alsologtostderrthreshold scheduler-verbosity", Text, KLOG),
];

const LIMITS: &[Flag] = &[
    converts("max-nodes-total", Integer, "limits.max_nodes", unset_if_zero, "0 means no limit"),
    converts("cores-total", Text, "limits.cores", bounds, "`MIN:MAX`"),
    converts("memory-total", Text, "limits.memory_gib", bounds, "`MIN:MAX`"),
    converts("gpu-total", Repeated, "limits.gpus", bounds_by_gpu, "`TYPE:MIN:MAX`"),
    sets("enforce-node-group-min-size", Switch, "scale_up.enforce_min_size"),
];

const SCALE_UP: &[Flag] = &[
    converts("expander", Text, "scale_up.expanders", expanders, "a chain; `price` is `cheapest`; `grpc` is refused"),
    sets("new-pod-scale-up-delay", Duration, "scale_up.new_pod_delay"),
    sets("expendable-pods-priority-cutoff", Integer, "scale_up.expendable_priority_cutoff"),
    sets("scale-up-from-zero", Switch, "scale_up.from_zero"),
    converts("max-nodes-per-scaleup", Integer, "scale_up.max_nodes_per_plan", largest_if_zero, "0 means no limit"),
    sets("balance-similar-node-groups", Switch, "scale_up.balancing.enabled"),
    sets("balancing-ignore-label", Repeated, "scale_up.balancing.ignored_labels"),
    sets("balancing-label", Repeated, "scale_up.balancing.deciding_labels"),
    sets("memory-difference-ratio", Number, "scale_up.balancing.memory_tolerance"),
    sets("max-allocatable-difference-ratio", Number, "scale_up.balancing.allocatable_tolerance"),
    sets("max-free-difference-ratio", Number, "scale_up.balancing.free_tolerance"),
    only("estimator", Text, "binpacking", "there is no other estimator"),
    inert("grpc-expander-url grpc-expander-cert", Text, "only `--expander=grpc` would use it"),
    inert("scale-from-unschedulable", Switch, "templates are never cordoned"),
    inert("force-ds", Switch, "every matching DaemonSet always counts"),
    inert(
        "parallel-scale-up salvo-scale-up async-node-groups",
        Switch,
        "one plan grows all the groups that it needs, at once",
    ),
    inert("enable-proactive-scaleup", Switch, "planning starts within moments of a pod's rejection"),
    inert("fastpath-binpacking-enabled scaleup-simulation-for-skipped-node-groups-enabled", Switch, INTERNAL),
    inert("max-binpacking-time max-nodegroup-binpacking-duration salvo-scale-up-budget", Text, INTERNAL),
    inert("node-info-cache-expire-time pod-injection-limit pending-pods-batching-timeout", Text, INTERNAL),
];

const SCHEDULER: &[Flag] = &[
    sets("bypassed-scheduler-names", List, "scale_up.bypassed_schedulers"),
    sets("allowed-scheduler-names", List, "scale_up.allowed_schedulers"),
    only("scheduler-config-file", Text, "", "only the default scheduler profile's filters are simulated"),
    inert("enable-dynamic-resource-allocation", Switch, "resource claims are never simulated"),
    inert("enable-csi-node-aware-scheduling", Switch, "attach limits always count"),
    inert("enable-inter-pod-affinity-hostname-fast-path", Switch, INTERNAL),
    inert("predicate-parallelism cluster-snapshot-parallelism", Text, INTERNAL),
];

const HEALTH: &[Flag] = &[
    sets("max-node-provision-time", Duration, "health.provision_time"),
    sets("max-node-startup-time", Duration, "health.node_startup_time"),
    sets("ok-total-unready-count", Integer, "health.ok_unready_count"),
    sets("max-total-unready-percentage", Number, "health.max_unready_percent"),
    sets("initial-node-group-backoff-duration", Duration, "scale_up.backoff.initial"),
    sets("max-node-group-backoff-duration", Duration, "scale_up.backoff.max"),
    sets("node-group-backoff-reset-timeout", Duration, "scale_up.backoff.reset"),
    sets("startup-taint ignore-taint", Repeated, "health.startup_taints"),
    sets("startup-taint-prefix", Repeated, "health.startup_taint_prefixes"),
    sets("status-taint", Repeated, "health.status_taints"),
    inert(
        "force-delete-unregistered-nodes force-delete-failed-nodes",
        Switch,
        "a minimum never keeps a failed instance",
    ),
];

const SCALE_DOWN: &[Flag] = &[
    sets("scale-down-enabled", Switch, "scale_down.enabled"),
    sets("scale-down-unready-enabled", Switch, "scale_down.unready_enabled"),
    sets("scale-down-utilization-threshold", Number, "scale_down.utilization_threshold"),
    sets("scale-down-gpu-utilization-threshold", Number, "scale_down.gpu_utilization_threshold"),
    sets("scale-down-unneeded-time", Duration, "scale_down.unneeded_time"),
    sets("scale-down-unready-time", Duration, "scale_down.unready_time"),
    sets("scale-down-delay-after-add", Duration, "scale_down.delay_after_add"),
    sets("scale-down-delay-after-delete", Duration, "scale_down.delay_after_delete"),
    sets("scale-down-delay-after-failure", Duration, "scale_down.delay_after_failure"),
    read(
        "scale-down-delay-type-local",
        Switch,
        "those three pauses hold in one group; without it, each that is given holds in all",
    ),
    sets("unremovable-node-recheck-timeout", Duration, "scale_down.recheck_time"),
    sets("ignore-daemonsets-utilization", Switch, "scale_down.ignore_daemon_sets_utilization"),
    sets("ignore-mirror-pods-utilization", Switch, "scale_down.ignore_mirror_pods_utilization"),
    sets("skip-nodes-with-system-pods", Switch, "scale_down.skip_nodes_with_system_pods"),
    sets("blocking-system-pod-distruption-timeout", Duration, "scale_down.system_pod_hold_time"),
    sets("skip-nodes-with-local-storage", Switch, "scale_down.skip_nodes_with_local_storage"),
    sets("skip-nodes-with-custom-controller-pods", Switch, "scale_down.skip_nodes_with_custom_controller_pods"),
    sets("min-replica-count", Integer, "scale_down.min_replica_count"),
    converts("max-bulk-soft-taint-count", Integer, "scale_down.soft_taints", off_if_zero, "0 turns them off"),
    inert("scale-down-non-empty-candidates-count scale-down-simulation-timeout", Text, EVERY_NODE),
    inert("scale-down-candidates-pool-ratio scale-down-candidates-pool-min-count", Text, EVERY_NODE),
    inert("max-bulk-soft-taint-time node-deletion-candidate-ttl", Text, INTERNAL),
    inert("node-removal-latency-tracking-enabled max-node-skip-eval-time-tracker-enabled", Switch, INTERNAL),
];

const DRAINS: &[Flag] = &[
    sets("max-scale-down-parallelism max-empty-bulk-delete", Integer, "scale_down.max_parallel_removals"),
    sets("max-drain-parallelism", Integer, "scale_down.max_parallel_drains"),
    converts("max-graceful-termination-sec", Integer, "drain.max_grace", seconds, "seconds"),
    converts("drain-priority-config", Text, "drain.grace_tiers", grace_tiers, "`PRIORITY:SECONDS,...`"),
    sets("max-pod-eviction-time", Duration, "drain.eviction_timeout"),
    sets("cordon-node-before-terminating", Switch, "drain.cordon"),
    sets("daemonset-eviction-for-empty-nodes", Switch, "drain.evict_daemons_from_empty_nodes"),
    sets("daemonset-eviction-for-occupied-nodes", Switch, "drain.evict_daemons_from_occupied_nodes"),
    sets("node-delete-delay-after-taint", Duration, "drain.delay_after_taint"),
    sets("node-deletion-delay-timeout", Duration, "drain.deletion_delay_timeout"),
    inert("dynamic-node-delete-delay-after-taint-enabled parallel-drain", Switch, INTERNAL),
    inert("node-deletion-batcher-interval", Text, INTERNAL),
];

const CUSTOM_RESOURCES: &[Flag] = &[
    only("enable-provisioning-requests", Switch, "false", "ProvisioningRequests are not served"),
    only(
        "capacity-buffer-controller-enabled capacity-buffer-pod-injection-enabled",
        Switch,
        "false",
        "CapacityBuffers are not served; give a pool headroom instead",
    ),
    only("capacity-quotas-enabled", Switch, "false", "CapacityQuotas are not enforced; use the limits instead"),
    inert("check-capacity-batch-processing capacity-buffer-pod-dry-run-enabled", Switch, REFUSED_FEATURE),
    inert("provisioning-request-initial-backoff-time provisioning-request-max-backoff-time", Text, REFUSED_FEATURE),
    inert("provisioning-request-max-backoff-cache-size check-capacity-processor-instance", Text, REFUSED_FEATURE),
    inert("check-capacity-provisioning-request-max-batch-size", Text, REFUSED_FEATURE),
    inert("check-capacity-provisioning-request-batch-timebox", Text, REFUSED_FEATURE),
];

type Words = &'static str;

const fn sets(names: Words, kind: Kind, key: Words) -> Flag {
    Flag { names, kind, fate: Fate::Sets(key) }
}

const fn converts(names: Words, kind: Kind, key: Words, by: fn(&Value) -> Result<Value, String>, how: Words) -> Flag {
    Flag { names, kind, fate: Fate::Converts(key, by, how) }
}

const fn read(names: Words, kind: Kind, effect: Words) -> Flag {
    Flag { names, kind, fate: Fate::Read(effect) }
}

const fn inert(names: Words, kind: Kind, why: Words) -> Flag {
    Flag { names, kind, fate: Fate::Inert(why) }
}

const fn only(names: Words, kind: Kind, allowed: Words, why: Words) -> Flag {
    Flag { names, kind, fate: Fate::Only(allowed, why) }
}

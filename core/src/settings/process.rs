//! Settings for health, leadership and reporting.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidewater_base::duration;

/// When nodes, the cluster and the process count as broken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Health {
    /// How long an instance has to become a working node.
    #[serde(with = "duration")]
    pub provision_time: Duration,
    /// How long after registering a Node may be unready and still count as starting.
    #[serde(with = "duration")]
    pub node_startup_time: Duration,
    /// Scaling halts when more of the groups' nodes than this are unready, and more than `max_unready_percent`.
    pub ok_unready_count: u32,
    /// See `ok_unready_count`.
    pub max_unready_percent: f64,
    /// Keys of taints under which a node is not ready yet.
    pub startup_taints: Vec<String>,
    /// Beginnings of such keys.
    pub startup_taint_prefixes: Vec<String>,
    /// Keys of taints that come and go on a working node.
    pub status_taints: Vec<String>,
    /// The process is unhealthy when its orchestrator has been stuck for this long.
    #[serde(with = "duration")]
    pub max_inactivity: Duration,
    /// Or when its view of the cluster has been stale for this long.
    #[serde(with = "duration")]
    pub max_failing_time: Duration,
    /// Or when it has led for this long without a first plan.
    #[serde(with = "duration")]
    pub max_startup_time: Duration,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            provision_time: Duration::from_mins(15),
            node_startup_time: Duration::from_mins(15),
            ok_unready_count: 3,
            max_unready_percent: 45.0,
            startup_taints: Vec::new(),
            startup_taint_prefixes: Vec::new(),
            status_taints: Vec::new(),
            max_inactivity: Duration::from_mins(2),
            max_failing_time: Duration::from_mins(15),
            max_startup_time: Duration::from_mins(20),
        }
    }
}

/// How replicas agree on which of them acts. The defaults are Cluster Autoscaler's, so the two never act together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LeaderElection {
    /// Hold a Lease before acting.
    pub enabled: bool,
    /// The Lease's name.
    pub lease_name: String,
    /// How long others wait for a renewal before they take over.
    #[serde(with = "duration")]
    pub lease_duration: Duration,
    /// How long the leader goes on without one.
    #[serde(with = "duration")]
    pub renew_deadline: Duration,
    /// The pause between attempts.
    #[serde(with = "duration")]
    pub retry_period: Duration,
}

impl Default for LeaderElection {
    fn default() -> Self {
        Self {
            enabled: true,
            lease_name: "cluster-autoscaler".to_owned(),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }
}

/// Status, events and metrics.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reporting {
    /// Write the status ConfigMap. Without it, nothing that was learned survives a restart.
    pub write_status: bool,
    /// Its name.
    pub status_name: String,
    /// Add Cluster Autoscaler's gauges for each group.
    pub per_group_metrics: bool,
    /// Repeat events, instead of sending one for each object and reason in five minutes.
    pub duplicate_events: bool,
}

impl Default for Reporting {
    fn default() -> Self {
        Self {
            write_status: true,
            status_name: "cluster-autoscaler-status".to_owned(),
            per_group_metrics: false,
            duplicate_events: false,
        }
    }
}

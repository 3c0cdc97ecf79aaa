//! Settings for buying.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidewater_base::duration;

/// When and what to buy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScaleUp {
    /// Each narrows the options that the one before left. Ties go to the cheapest.
    pub expanders: Vec<ExpanderName>,
    /// Planning starts once no pod has become unschedulable for this long, or in a burst for up to six times that.
    #[serde(with = "duration")]
    pub batch_idle: Duration,
    /// Or, in a steady stream of them, this long after the first.
    #[serde(with = "duration")]
    pub batch_limit: Duration,
    /// Younger pods buy nothing.
    #[serde(with = "duration")]
    pub new_pod_delay: Duration,
    /// Pods of a lower priority buy nothing, take no room and need no new home.
    pub expendable_priority_cutoff: i32,
    /// Grow groups to their minimum, instead of only not shrinking them below it.
    pub enforce_min_size: bool,
    /// Act even when the cluster has no ready node.
    pub from_zero: bool,
    /// The most nodes that one plan buys.
    pub max_nodes_per_plan: Option<u32>,
    /// If not empty, only these other schedulers are taken to filter nodes as the default one does. The pods of any
    /// other then buy nothing and stay put.
    pub compatible_schedulers: Vec<String>,
    /// Schedulers whose pods count before they have been rejected. They are taken to be compatible.
    pub bypassed_schedulers: Vec<String>,
    /// If not empty, only these schedulers' pods buy nodes. They are taken to be compatible.
    pub allowed_schedulers: Vec<String>,
    /// A pod backs off once it has not fitted this many nodes that were bought for it. Zero turns that off.
    pub breaker_threshold: u32,
    /// How long a failing group is left alone.
    pub backoff: Backoff,
    /// Keeping similar groups the same size.
    pub balancing: Balancing,
}

impl ScaleUp {
    /// Whether a scheduler's pods count before it has rejected them.
    pub(crate) fn bypasses(&self, scheduler: &str) -> bool {
        self.bypassed_schedulers.iter().any(|name| name == scheduler)
    }
}

impl Default for ScaleUp {
    fn default() -> Self {
        Self {
            expanders: vec![ExpanderName::Cheapest],
            batch_idle: Duration::from_millis(150),
            batch_limit: Duration::from_secs(10),
            new_pod_delay: Duration::ZERO,
            expendable_priority_cutoff: -10,
            enforce_min_size: false,
            from_zero: true,
            max_nodes_per_plan: Some(1000),
            compatible_schedulers: Vec::new(),
            bypassed_schedulers: Vec::new(),
            allowed_schedulers: Vec::new(),
            breaker_threshold: 2,
            backoff: Backoff::default(),
            balancing: Balancing::default(),
        }
    }
}

/// A built-in way to choose among the groups that could serve the pending pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ExpanderName {
    /// The mix of groups with the lowest price; the least waste where prices are unknown or do not compare.
    #[serde(alias = "price")]
    Cheapest,
    /// The least unused CPU and memory.
    LeastWaste,
    /// The most pods served.
    MostPods,
    /// The fewest nodes added.
    LeastNodes,
    /// Any one.
    Random,
    /// The highest priority in the ConfigMap `cluster-autoscaler-priority-expander`.
    Priority,
}

/// How long a failing group is left alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Backoff {
    /// After the first failure. It doubles with each further one.
    #[serde(with = "duration")]
    pub initial: Duration,
    /// The same for a stock-out, a quota or an order that broke off, which often pass soon and cost little to retry.
    #[serde(with = "duration")]
    pub initial_for_shortages: Duration,
    /// At most. For a stock-out it is five minutes, if that is less.
    #[serde(with = "duration")]
    pub max: Duration,
    /// Failures are forgotten this long after the last.
    #[serde(with = "duration")]
    pub reset: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            initial: Duration::from_mins(5),
            initial_for_shortages: Duration::from_secs(15),
            max: Duration::from_mins(30),
            reset: Duration::from_hours(3),
        }
    }
}

/// Keeping similar groups the same size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Balancing {
    /// Give each new node to the smallest of the similar groups.
    pub enabled: bool,
    /// Labels that may differ, besides those that name a place or a group.
    pub ignored_labels: Vec<String>,
    /// If not empty, groups are similar when these labels are equal, whatever else differs.
    pub deciding_labels: Vec<String>,
    /// By what share memory capacity may differ.
    pub memory_tolerance: f64,
    /// By what share allocatable resources may differ.
    pub allocatable_tolerance: f64,
    /// By what share the room left by DaemonSets may differ.
    pub free_tolerance: f64,
}

impl Default for Balancing {
    fn default() -> Self {
        Self {
            enabled: false,
            ignored_labels: Vec::new(),
            deciding_labels: Vec::new(),
            memory_tolerance: 0.015,
            allocatable_tolerance: 0.05,
            free_tolerance: 0.05,
        }
    }
}

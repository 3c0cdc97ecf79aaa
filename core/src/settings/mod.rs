//! The one settings model. Cluster Autoscaler's flags and the settings file both fill it.

mod consolidation;
mod groups;
mod process;
mod rotation;
mod scale_down;
mod scale_up;
mod schedule;
mod validate;
mod window;

use std::collections::BTreeMap;

pub use consolidation::Consolidation;
pub use groups::GroupSettings;
pub use process::{Health, LeaderElection, Reporting};
pub use rotation::{Pace, Rotation, Sickness};
pub use scale_down::{Drain, GraceTier, ScaleDown, Scope};
pub use scale_up::{Backoff, Balancing, ExpanderName, ScaleUp};
pub use schedule::Scheduled;
use serde::{Deserialize, Serialize};
pub use validate::InvalidSettings;
pub use window::Window;

/// Everything that shapes the autoscaler's behaviour, apart from its providers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The mark on the instances that this cluster orders. By default the UID of the `kube-system` namespace.
    pub cluster_id: Option<String>,
    /// Holds the Lease, the status ConfigMap and the priority expander's ConfigMap.
    pub namespace: String,
    /// Plan, but write nothing to the cluster or a cloud.
    pub dry_run: bool,
    /// Bounds on the whole cluster.
    pub limits: Limits,
    /// How prices in several currencies compare.
    pub prices: Prices,
    /// When and what to buy.
    pub scale_up: ScaleUp,
    /// Which nodes to remove, and when.
    pub scale_down: ScaleDown,
    /// How a node is emptied.
    pub drain: Drain,
    /// Replacing nodes by cheaper ones.
    pub consolidation: Consolidation,
    /// Replacing nodes that are outdated, old or sick.
    pub rotation: Rotation,
    /// What single groups have in place of these settings.
    pub groups: Vec<GroupSettings>,
    /// When nodes, the cluster and the process count as broken.
    pub health: Health,
    /// How replicas agree on which of them acts.
    pub leader_election: LeaderElection,
    /// Status, events and metrics.
    pub reporting: Reporting,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_id: None,
            namespace: "kube-system".to_owned(),
            dry_run: false,
            limits: Limits::default(),
            prices: Prices::default(),
            scale_up: ScaleUp::default(),
            scale_down: ScaleDown::default(),
            drain: Drain::default(),
            consolidation: Consolidation::default(),
            rotation: Rotation::default(),
            groups: Vec::new(),
            health: Health::default(),
            leader_election: LeaderElection::default(),
            reporting: Reporting::default(),
        }
    }
}

/// Bounds on the whole cluster. Nodes outside any group count too, except in the price.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The most nodes.
    pub max_nodes: Option<u32>,
    /// Cores in all.
    pub cores: Bounds,
    /// GiB of memory in all.
    pub memory_gib: Bounds,
    /// GPUs in all, by the value of the nodes' GPU label.
    pub gpus: BTreeMap<String, Bounds>,
    /// The most that the groups' instances may cost a month, in [`Prices::currency`]. While it is set, nothing
    /// without a price in that currency is bought.
    pub max_monthly_price: Option<f64>,
}

/// Scale-down stops at `min`, and scale-up at `max`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bounds {
    /// The least.
    pub min: u32,
    /// The most, if there is a limit.
    pub max: Option<u32>,
}

/// How prices in several currencies compare.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Prices {
    /// The currency of plans and limits. By default that of the first group with a price.
    pub currency: Option<String>,
    /// What one unit of each other currency is worth in it. Codes match in any letter case.
    pub rates: BTreeMap<String, f64>,
}

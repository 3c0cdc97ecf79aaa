//! The result of planning: every action, and the reason for every pod and node that is left alone.
//!
//! Logs, events, status, pages and commands all render this one value. Each reason has its wording in its `Display`.

mod actions;
mod groups;
mod nodes;
mod pods;
mod rotation;
mod surge;
mod wording;

pub use actions::{
    ClaimRelease, Cleanup, CleanupCause, Consent, Move, Purchase, PurchaseCause, Removal, RemovalCause, Replacement,
};
pub use groups::{GroupReport, Hold, HoldCause, Limit, NodeCounts, OfferingReport, ScheduledChange};
use jiff::Timestamp;
pub use nodes::{Blocker, Fate, Keep, NodeReport, NodeState, VolumeHold, Wait};
pub use pods::{Obstacle, Outcome, PendingPods, PodRef, Verdict};
pub use rotation::{Rotation, Snag, Step, Turn};
use serde::{Deserialize, Serialize};
pub use surge::{NoSurge, SingleReplica};
use tidewater_provider::Price;
pub use wording::{counted, monthly, time};

/// What to do now, and why nothing more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The time that was planned for.
    pub at: Timestamp,
    /// Why the plan has no purchases or removals, if something stops them all.
    pub halt: Option<Halt>,
    /// Instances to buy.
    pub purchases: Vec<Purchase>,
    /// Nodes to begin removing.
    pub removals: Vec<Removal>,
    /// Instances without a Node to terminate.
    pub cleanups: Vec<Cleanup>,
    /// Stopped instances that never joined, whose orders are to be repeated.
    pub resumptions: Vec<crate::InstanceRef>,
    /// Changes to our taints on nodes that stay.
    pub marks: Vec<Mark>,
    /// The consolidation that this plan begins or that is under way.
    pub replacement: Option<Replacement>,
    /// The groups that have nodes to replace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rotations: Vec<Rotation>,
    /// Every pod that waits for a node, in sets that share an outcome.
    pub pods: Vec<PendingPods>,
    /// Every Node, and every instance or order that has none.
    pub nodes: Vec<NodeReport>,
    /// Every group.
    pub groups: Vec<GroupReport>,
    /// What the operator should know. A notice stays for as long as it holds.
    pub notices: Vec<Notice>,
    /// Figures for the whole cluster.
    pub totals: Totals,
    /// When the plan would change by the mere passing of time.
    pub next_due: Option<Timestamp>,
}

impl Plan {
    /// Whether it neither buys nor deletes anything.
    pub fn is_idle(&self) -> bool {
        self.purchases.is_empty() && self.removals.is_empty() && self.cleanups.is_empty()
    }

    /// The report on a node.
    pub fn node(&self, name: &str) -> Option<&NodeReport> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// The report on a pending pod.
    pub fn pod(&self, key: &tidewater_sim::Key) -> Option<&PendingPods> {
        self.pods.iter().find(|set| set.pods.iter().any(|pod| pod.key == *key))
    }
}

/// What stops all buying and removing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Halt {
    /// An operator has paused the autoscaler.
    Paused,
    /// A watch is broken.
    StaleView {
        /// Which, and how.
        cause: String,
    },
    /// Too many of the groups' nodes are unready, as a share of those and of the ready nodes outside them.
    Unhealthy {
        /// How many.
        unready: u32,
        /// Of how many.
        total: u32,
    },
    /// The cluster has no ready node, and the settings forbid acting then.
    NoReadyNode,
}

/// A change to our taints on a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The node.
    pub node: String,
    /// The change.
    pub change: MarkChange,
}

/// See [`Mark`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MarkChange {
    /// Add the soft taint.
    Unneeded,
    /// Take it off.
    Needed,
    /// Take off the taint of a removal that nobody is carrying out.
    UndoRemoval,
    /// Call off a removal, because a pending pod needs the node.
    CallOff,
    /// Add a soft taint for a moment. The change makes the scheduler try its pending pods again.
    RetryPods,
    /// Take that one off.
    EndRetry,
}

/// Something that the operator should know.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Notice {
    /// What it is about.
    pub kind: NoticeKind,
    /// For people.
    pub message: String,
}

/// What a [`Notice`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoticeKind {
    /// Real nodes turned out worse than their template.
    TemplateCorrected,
    /// New nodes have a taint that nobody declared.
    UndeclaredTaint,
    /// An offering cannot be ordered.
    GroupDisabled,
    /// An instance did not become a working node in time.
    ProvisioningTimedOut,
    /// A pod keeps not fitting the nodes that are bought for it.
    BreakerOpen,
    /// A provider cannot be listed.
    ProviderUnavailable,
    /// An instance is left alone that has no Node, or whose group has left the settings.
    StrayInstance,
    /// A Node outlives its instance.
    NodeLingers,
    /// Prices are in currencies that have no rate.
    PricesDoNotCompare,
    /// The priority expander's ConfigMap is missing or cannot be read.
    PrioritiesInvalid,
    /// It does not match a group.
    PrioritiesMissGroup,
    /// It matches none.
    PrioritiesMatchNothing,
    /// The limit on nodes in all keeps pods pending.
    MaxNodesReached,
    /// An object cannot be decoded, and is set aside.
    UnreadableObject,
    /// A pod has room on a working node, and the scheduler does not put it there.
    PodStaysPending,
    /// Moving some workloads did not work out, so they are left alone for a while.
    DisruptionRegretted,
    /// A group is below a minimum that is not enforced.
    BelowMinimum,
    /// A group's new nodes add nothing to its headroom, so no more are bought for that.
    HeadroomInVain,
    /// The replacement of a node has failed, so its group replaces no more for now.
    RotationStopped,
    /// A schedule asks for a size that its group cannot have.
    ScheduleLimited,
    /// The settings have an entry for a group that does not exist.
    UnknownGroup,
}

/// Figures for the whole cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// All nodes, in groups or not.
    pub nodes: NodeCounts,
    /// Their cores.
    pub cores: u64,
    /// Their memory in bytes.
    pub memory: u64,
    /// What the groups' instances cost now: one sum for each currency that has no rate.
    pub price: Vec<Price>,
    /// What they will cost once the plan's actions, and the removals under way, are done.
    pub planned_price: Vec<Price>,
}

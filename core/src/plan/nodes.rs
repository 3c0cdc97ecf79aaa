//! What a plan says about nodes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tidewater_provider::{Drift, Price};
use tidewater_sim::{Key, Rejection};

use super::{Halt, Limit, NoSurge, RemovalCause};

/// A Node, or an instance or order that has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    /// The Node's name, or else the instance's.
    pub name: SmolStr,
    /// Its group, if it is in one.
    pub group: Option<SmolStr>,
    /// Its offering.
    pub offering: Option<SmolStr>,
    /// Where it is in its life.
    pub state: NodeState,
    /// What it costs.
    pub price: Option<Price>,
    /// When its paid period ends.
    pub paid_until: Option<Timestamp>,
    /// How many pods it runs, apart from DaemonSet and mirror pods.
    pub pods: u32,
    /// The share of its CPU that is requested.
    pub cpu: f64,
    /// The share of its memory that is requested.
    pub memory: f64,
    /// Whether it is still what its group should have.
    #[serde(default)]
    pub drift: Drift,
    /// What becomes of it.
    pub fate: Fate,
}

/// Where a node is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    /// Ordered or booting, with no Node yet.
    Booting,
    /// Registered and still coming up.
    Starting,
    /// Working.
    Ready,
    /// Not working.
    Unready,
    /// Being removed.
    Leaving,
    /// An instance without a Node after the provision time.
    Overdue,
    /// A Node whose instance is gone.
    Gone,
    /// An instance that has no Node here and is not ours.
    Foreign,
}

/// What becomes of a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It stays.
    Kept(Keep),
    /// It is not needed, and goes when the wait is over.
    Unneeded {
        /// Since when.
        since: Timestamp,
        /// The earliest time at which it goes.
        due: Timestamp,
        /// What it waits for.
        wait: Wait,
    },
    /// This plan begins its removal.
    Removed(RemovalCause),
    /// It is already on its way out.
    Leaving,
}

/// What holds a node. `Display` says what, and [`Keep::remedy`] what would release it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[allow(missing_docs, reason = "each field is explained by its variant")]
#[non_exhaustive]
pub enum Keep {
    /// It is in none of our groups.
    Unmanaged,
    /// It is an instance of another cluster's, or nobody's.
    Foreign,
    /// It has no Node, but holds volumes or is not known to have been empty.
    MayHoldData,
    /// It has no Node, and nothing shows that its group belongs to this cluster.
    UnprovenGroup,
    /// This cluster ordered it, for a group that has left the settings.
    GroupGone,
    /// An object that may be on it cannot be decoded.
    Unreadable { object: String },
    /// It is still coming up, and has until then to do so.
    Coming { until: Timestamp },
    /// Scale-down is off, altogether or for unready nodes.
    Disabled,
    /// It has the `scale-down-disabled` annotation.
    Annotated,
    /// The cloud protects it from deletion.
    Protected,
    /// Nothing is removed at present.
    Halted { halt: Halt },
    /// Its provider's latest listing failed.
    StaleInventory { cause: String },
    /// More of a resource is requested than the threshold allows.
    Utilized { resource: SmolStr, share: f64, threshold: f64 },
    /// Pending pods are about to land on it.
    Awaited,
    /// It takes the pods of other nodes that go.
    Destination,
    /// Its pods could land on a new node of its group that has yet to show that it works.
    Canary,
    /// A minimum would be passed.
    Minimum { limit: Limit },
    /// It is the group's spare room.
    Headroom,
    /// One of its pods may not be evicted.
    Pod { pod: Key, blocker: Blocker },
    /// A volume is pinned to it.
    Volume { volume: SmolStr, claim: Option<Key>, hold: VolumeHold },
    /// One of its pods fits on no node that stays; the rejection is from the nearest miss.
    NoRoom { pod: Key, rejection: Option<Box<Rejection>> },
    /// Its removal was given up, and is not tried again until then.
    GaveUp { cause: String, until: Timestamp },
}

/// Why a pod may not be evicted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Blocker {
    /// It is annotated `safe-to-evict: "false"`.
    NotSafeToEvict,
    /// No controller would replace it.
    NotReplicated,
    /// Its controller is of this kind, which is not built in.
    CustomController(SmolStr),
    /// Its controller is gone.
    ControllerMissing,
    /// Its controller wants fewer replicas than this.
    FewReplicas(u32),
    /// It is in `kube-system` and has an `emptyDir` or no disruption budget; that holds until this time.
    SystemPod(Timestamp),
    /// It keeps data in this `emptyDir` or `hostPath` volume.
    LocalStorage(SmolStr),
    /// This disruption budget allows no eviction, even with every pod healthy.
    Budget(Key),
    /// This budget allows no eviction, and for this cause the pod cannot be started elsewhere first.
    BudgetWithoutSurge(Key, NoSurge),
    /// It is to be started elsewhere first, which has to wait until its Deployment has rolled out.
    RollingOut,
    /// Several budgets select it, which the Eviction API refuses.
    SeveralBudgets,
    /// It would not run again before the node is gone, and this budget would stop the drain until it does.
    BudgetDeadlock(Key),
    /// Its replacement has to wait until the Node is deleted, and nothing here deletes Nodes.
    NodesLinger,
    /// It has a claim and tolerates the removal taint, so its replacement could take the volume to the same node.
    ToleratesRemoval,
    /// Moving its workload did not work out, and is not tried again until this time.
    Regretted(Timestamp),
}

/// Why a pinned volume holds its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum VolumeHold {
    /// Its owner has not marked it disposable.
    NoConsent,
    /// It needs a label that only this node has, so it may or may not be local.
    PerhapsLocal,
    /// It keeps its data on whichever node it was used on, and which that was is not known.
    WhereaboutsUnknown,
    /// Its claim is gone, and its data is retained.
    Retained,
    /// We may not delete its claim.
    NoPermission,
    /// Nothing would make a new claim.
    NotRecreated,
}

/// What an unneeded node waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// To have been unneeded for long enough.
    UnneededTime,
    /// To have been unready for long enough.
    UnreadyTime,
    /// The end of the period that is already paid for.
    PaidTime,
    /// The pause after a scale-up.
    AfterScaleUp,
    /// The pause after a removal.
    AfterRemoval,
    /// The pause after a failed removal.
    AfterFailure,
    /// Other removals to finish.
    Turn,
    /// This disruption budget to allow an eviction.
    Budget(Key),
    /// This pod to finish.
    Completion(Key),
    /// Its replacement to be ready.
    Replacement,
    /// Its group's next window for replacements.
    Window,
}

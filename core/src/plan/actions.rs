//! What a plan does.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewater_provider::{Price, ProviderError};
use tidewater_sim::Key;

use super::{PodRef, SingleReplica};
use crate::InstanceRef;

/// New instances of one offering.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Purchase {
    /// The provider's name.
    pub provider: String,
    /// The group.
    pub group: String,
    /// The offering.
    pub offering: String,
    /// How many.
    pub count: u32,
    /// The group's size before.
    pub size: u32,
    /// The group's maximum.
    pub max: u32,
    /// What each costs.
    pub price: Option<Price>,
    /// Why.
    pub cause: PurchaseCause,
    /// The pods that each new node is meant for.
    pub loads: Vec<Vec<Key>>,
}

/// Why instances are bought.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PurchaseCause {
    /// Pods are pending.
    Pods,
    /// The scheduler, which spreads pods, would otherwise strand some of them.
    Slack,
    /// The group is below its minimum.
    Minimum,
    /// The group is short of its spare room.
    Headroom,
    /// Real nodes have fallen short of what a pending pod needs, and a new one is to show whether they still do.
    Retest,
    /// They replace dearer nodes.
    Replacement,
    /// They replace nodes that are outdated, old, sick or asked for.
    Rotation,
}

impl PurchaseCause {
    /// Whether the instances are for pods that still run elsewhere.
    pub fn is_ahead_of_a_drain(self) -> bool {
        matches!(self, Self::Replacement | Self::Rotation)
    }
}

/// A node to drain and terminate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    /// The node.
    pub node: String,
    /// Its instance.
    pub instance: InstanceRef,
    /// What it costs.
    pub price: Option<Price>,
    /// Why.
    pub cause: RemovalCause,
    /// The pods to evict, apart from those of DaemonSets.
    pub moves: Vec<Move>,
    /// Local volumes that go with the node by their owners' consent, and whose claims are deleted.
    pub releases: Vec<ClaimRelease>,
    /// Those whose claims are left alone, since they go with their pods or work on other nodes too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandoned: Vec<ClaimRelease>,
    /// The pods among the moves that are the only ones of their Deployments, if those are to move without a gap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub single_replicas: Vec<SingleReplica>,
}

/// Why a node goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RemovalCause {
    /// It has no pod to move.
    Empty,
    /// Its pods fit elsewhere.
    Underused,
    /// It has been unready for too long.
    Unready,
    /// Cheaper nodes take its pods.
    Replaced,
    /// Somebody has asked for it to be replaced.
    Requested,
    /// A condition has lasted too long.
    Sick,
    /// It is no longer as its group would make it, or its group should not have it.
    Outdated,
    /// It has reached its age.
    Old,
}

impl RemovalCause {
    /// Whether the node goes for its own sake, and not to save money or because it is dead.
    pub fn is_rotation(self) -> bool {
        matches!(self, Self::Requested | Self::Sick | Self::Outdated | Self::Old)
    }

    /// Whether new nodes may be bought first.
    pub fn is_replacement(self) -> bool {
        self == Self::Replaced || self.is_rotation()
    }
}

/// A pod to evict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The pod.
    pub pod: PodRef,
    /// Its controller or, if it has none, the pod itself.
    pub workload: Key,
    /// A node on which its replacement fits; the scheduler may pick another. `None` if it needs none.
    pub to: Option<String>,
}

/// A claim whose data goes with its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimRelease {
    /// The claim.
    pub claim: Key,
    /// Its UID.
    pub uid: String,
    /// Its volume.
    pub volume: String,
    /// Where its owner has agreed to that.
    #[serde(default)]
    pub consent: Consent,
}

/// Where the consent to lose a volume's data is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Consent {
    /// On the volume.
    Volume,
    /// On the claim.
    #[default]
    Claim,
    /// On every pod that uses it, and in the template of the StatefulSet that owns it.
    Pods,
}

/// An instance without a Node to terminate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cleanup {
    /// The instance.
    pub instance: InstanceRef,
    /// What it costs.
    pub price: Option<Price>,
    /// Why.
    pub cause: CleanupCause,
}

/// Why an instance without a Node is terminated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CleanupCause {
    /// It did not join within the provision time.
    NeverJoined,
    /// Its Node was deleted while nothing kept it, and has not come back within the provision time.
    NodeDeleted,
    /// The cloud gave up making it.
    Failed(ProviderError),
}

/// A consolidation: some nodes give way to a cheaper set, which may be empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    /// The nodes that go.
    pub nodes: Vec<String>,
    /// The group and offering of each node that is bought.
    pub bought: Vec<(String, String)>,
    /// What the fleet costs less afterwards.
    pub saving: Price,
    /// The time already paid for that is thrown away, in the same currency.
    pub forfeit: f64,
    /// When it began.
    pub began: Timestamp,
}

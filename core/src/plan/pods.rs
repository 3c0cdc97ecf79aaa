//! What a plan says about pending pods.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tidewater_provider::Price;
use tidewater_sim::{Key, Pod, Rejection};

use super::{Halt, Hold, Limit};

/// One pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodRef {
    /// Its namespace and name.
    pub key: Key,
    /// Its UID.
    pub uid: SmolStr,
    /// When it was made.
    pub created: Option<Timestamp>,
}

impl From<&Pod> for PodRef {
    fn from(pod: &Pod) -> Self {
        Self { key: pod.key.clone(), uid: pod.uid.clone(), created: pod.created }
    }
}

/// Pending pods that schedule alike and share an outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingPods {
    /// The pods; at least one.
    pub pods: Vec<PodRef>,
    /// The millicores that each asks for.
    pub cpu: i64,
    /// The bytes of memory that each asks for.
    pub memory: i64,
    /// What becomes of them.
    pub outcome: Outcome,
    /// What a new node of each offering would do for one of them. A very large plan keeps only the first few, except
    /// for [`Situation::explain`](crate::Situation::explain).
    pub verdicts: Vec<Verdict>,
}

/// What becomes of a pending pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// This plan buys a node for it.
    Bought {
        /// In this group.
        group: String,
        /// Of this offering.
        offering: String,
    },
    /// A node that is on its way has room for it.
    Coming {
        /// That node's group.
        group: String,
    },
    /// Working nodes have room for it, at the latest once those being removed are gone.
    Fits {
        /// One such node.
        node: String,
    },
    /// No group can help; the verdicts say why.
    Unserved,
    /// No node could help.
    Blocked {
        /// Why.
        rejection: Rejection,
    },
    /// It is too young to buy a node, new nodes are still being filled, or it has not fitted those bought for it.
    Delayed {
        /// Until when.
        until: Timestamp,
    },
    /// Its Deployment is rolling, and ends old pods whose room it can take.
    RollingOut {
        /// When it buys a node after all.
        until: Timestamp,
    },
    /// Its priority is below the cutoff.
    Expendable,
    /// Its scheduler is not among the allowed ones.
    SchedulerNotAllowed,
    /// The scheduler is preempting other pods for it.
    Nominated {
        /// On this node.
        node: String,
    },
    /// It belongs to a DaemonSet, and so to one existing node.
    Daemon,
    /// Nothing is bought at present.
    Halted {
        /// Why.
        halt: Halt,
    },
}

/// What a new node of one offering would do for a pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// The group.
    pub group: SmolStr,
    /// The offering.
    pub offering: SmolStr,
    /// What one costs.
    pub price: Option<Price>,
    /// What stands in the way; `None` if it would serve.
    pub obstacle: Option<Obstacle>,
}

/// Why an offering does not serve a pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Obstacle {
    /// The scheduler would not put it on a new node that runs only DaemonSets.
    Rejected(Rejection),
    /// It would fit, but the offering is not bought for now.
    Held(Hold),
    /// It would fit, but a limit is reached.
    Limit(Limit),
    /// It would fit, but the host's expander declined every option.
    Declined,
}

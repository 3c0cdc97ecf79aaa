//! What one plan leaves for the next. Most of it is stored in the status ConfigMap, to survive a restart.

mod disruptions;
mod failures;
mod format;
mod lessons;
mod lifetimes;
mod peaks;
mod punctuality;
mod rotation;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewater_sim::Key;

pub(crate) use self::disruptions::{Disruption, GivenUp, Phase, Regret};
pub(crate) use self::failures::{Culprit, Failure};
pub use self::format::UnreadableState;
pub(crate) use self::lessons::{Lesson, Misses, Quantities, Refutation, Retest};
pub(crate) use self::lifetimes::Lifetimes;
pub(crate) use self::peaks::Peaks;
pub(crate) use self::punctuality::Punctuality;
pub(crate) use self::rotation::{RotationMemory, Wave};

/// Lessons, back-offs and timers. Only the autoscaler reads inside it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct Memory {
    /// By group.
    pub(crate) groups: BTreeMap<String, GroupMemory>,
    /// By [`Culprit::key`].
    pub(crate) failures: BTreeMap<String, Failure>,
    /// The keys of the instances that have had a Node.
    pub(crate) joined: BTreeSet<String>,
    /// Set when stored state was missing or unreadable: any instance from before then may have had a Node.
    pub(crate) lost_at: Option<Timestamp>,
    /// When it was read back from where it was stored. Nobody may have watched for a long time before that.
    #[serde(skip)]
    pub(crate) restored_at: Option<Timestamp>,
    /// The instances whose Node was deleted while nothing kept it, by key.
    pub(crate) vacated: BTreeMap<String, Vacated>,
    /// Where the data of each volume lies that keeps it on whichever node uses it.
    pub(crate) whereabouts: BTreeMap<String, Whereabouts>,
    /// The instances that have yet to come up and run a pod, by key.
    pub(crate) newcomers: BTreeMap<String, Newcomer>,
    /// Since when each Node has been unfit for pods that calls itself ready, as one with a start-up taint does.
    pub(crate) unfit: BTreeMap<String, Timestamp>,
    /// Since when each node has been unneeded.
    pub(crate) unneeded: BTreeMap<String, Timestamp>,
    /// Those that evict pods or buy nodes, from their start until shortly after their end.
    pub(crate) disruptions: Vec<Disruption>,
    /// By workload.
    pub(crate) regrets: BTreeMap<Key, Regret>,
    /// Nodes whose removal was given up.
    pub(crate) given_up: BTreeMap<String, GivenUp>,
    /// Since when each Node has been without its instance.
    pub(crate) gone: BTreeMap<String, Timestamp>,
    /// Whether a Node has lingered, and none has been deleted promptly since.
    pub(crate) nodes_linger: bool,
    pub(crate) sweep: Sweep,
    /// The pods that each node on its way was bought for, so that later plans need not find that packing again.
    pub(crate) loads: Vec<Load>,
    /// The pending pods that did not fit the node which was bought for them.
    pub(crate) misses: BTreeMap<Key, Misses>,
    /// What the pods of a DaemonSet really ask for, where that is more than its template says.
    pub(crate) admitted: BTreeMap<Key, Quantities>,
    /// The pods that fit a working node and stay pending, each with since when, and when it is next retried.
    pub(crate) overlooked: BTreeMap<Key, (Timestamp, Timestamp)>,
    /// The Deployments that are rolling and have pending pods, each with since when it has stood still, if it does.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) rollouts: BTreeMap<Key, Option<Timestamp>>,
    #[serde(skip_serializing_if = "Lifetimes::is_empty")]
    pub(crate) lifetimes: Lifetimes,
    /// Of the CPU and the memory that the workloads on the groups' nodes ask for, while consolidation is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) peaks: Option<[Peaks; 2]>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GroupMemory {
    /// A digest of the group's settings.
    pub revision: String,
    /// When we first saw them.
    pub revised: Timestamp,
    /// Whether we have seen others, so that older nodes are known to be out of date.
    pub changed: bool,
    /// By offering.
    pub lessons: BTreeMap<String, Lesson>,
    /// The labels, taints and agents that all its nodes have, of whichever offering.
    pub shared: Lesson,
    /// When the newest of its settled nodes was made.
    pub witnessed: Timestamp,
    pub retest: Option<Retest>,
    #[serde(skip_serializing_if = "Punctuality::is_empty")]
    pub punctuality: Punctuality,
    /// Whether it has had a Node in this cluster.
    pub has_had_node: bool,
    /// When we first ordered from it.
    pub first_order: Option<Timestamp>,
    pub scaled_up: Option<Timestamp>,
    pub removed: Option<Timestamp>,
    pub removal_failed: Option<Timestamp>,
    /// The size to get back to, after dead or replaced nodes were removed below a minimum that is not enforced.
    pub restore_to: u32,
    #[serde(skip_serializing_if = "RotationMemory::is_blank")]
    pub rotation: RotationMemory,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Newcomer {
    pub group: String,
    /// When we first saw it.
    pub seen: Timestamp,
    /// Whether its Node has been fit for pods.
    pub came_up: bool,
    /// Whether its failure to come up has been held against its group.
    pub blamed: bool,
    pub resumed: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Vacated {
    /// The name that its Node had.
    pub node: String,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Whereabouts {
    /// It has not been seen in use, so it may be on any node that was there when we first saw it, at this time.
    UnknownBefore(Timestamp),
    /// On these nodes.
    On(BTreeSet<String>),
}

/// Where consolidation is in its round of all nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sweep {
    pub next: Timestamp,
    pub position: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Load {
    pub group: String,
    pub offering: String,
    /// Instead of those two, for a node that is no longer like a new one.
    pub node: Option<String>,
    pub pods: Vec<Key>,
}

impl Memory {
    /// A memory that knows that it has forgotten everything before `now`.
    pub fn lost(now: Timestamp) -> Self {
        Self { lost_at: Some(now), ..Self::default() }
    }

    pub(crate) fn group(&mut self, name: &str) -> &mut GroupMemory {
        self.groups.entry(name.to_owned()).or_default()
    }

    pub(crate) fn lesson(&self, group: &str, offering: &str) -> Option<&Lesson> {
        self.groups.get(group)?.lessons.get(offering)
    }
}

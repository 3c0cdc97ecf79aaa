//! What one plan leaves for the next. Most of it is stored in the status ConfigMap, to survive a restart.

mod failures;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewater_provider::{Quantity, Taint};
use tidewater_sim::Key;

pub(crate) use self::failures::{Culprit, Failure};
use crate::clock::after;
use crate::plan::{Removal, Replacement};
use crate::settings::Settings;

const FORMAT_VERSION: u32 = 1;
/// The loads of a larger burst are not stored: the whole state must fit a ConfigMap.
const MOST_STORED_PODS: usize = 3000;

/// Lessons, back-offs and timers. Only the autoscaler reads inside it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// By group.
    pub(crate) groups: BTreeMap<String, GroupMemory>,
    /// By [`Culprit::key`].
    pub(crate) failures: BTreeMap<String, Failure>,
    /// The keys of the instances that have had a Node.
    pub(crate) joined: BTreeSet<String>,
    /// Set when stored state was missing or unreadable: any instance from before then may have had a Node.
    pub(crate) lost_at: Option<Timestamp>,
    /// The instances whose Node was deleted while nothing kept it, by key.
    pub(crate) vacated: BTreeMap<String, Vacated>,
    /// Where the data of each volume lies that keeps it on whichever node uses it.
    pub(crate) whereabouts: BTreeMap<String, Whereabouts>,
    /// The instances that have yet to run a pod, by key.
    pub(crate) newcomers: BTreeMap<String, Newcomer>,
    /// Since when each node has been unneeded.
    pub(crate) unneeded: BTreeMap<String, Timestamp>,
    /// The controllers whose pods each drain evicts, for the drains that may be called off if one is stranded.
    pub(crate) drains: BTreeMap<String, BTreeSet<Key>>,
    /// Nodes whose removal was given up.
    pub(crate) given_up: BTreeMap<String, GivenUp>,
    /// Since when each Node has been without its instance.
    pub(crate) gone: BTreeMap<String, Timestamp>,
    /// Whether a Node has lingered, and none has been deleted promptly since.
    pub(crate) nodes_linger: bool,
    pub(crate) replacement: Option<Replacement>,
    /// Nodes whose consolidation was called off, each with when another may be tried.
    pub(crate) unreplaceable: BTreeMap<String, Timestamp>,
    pub(crate) sweep: Sweep,
    /// The pods that each node on its way was bought for, so that later plans need not find that packing again.
    pub(crate) loads: Vec<Load>,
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
    /// Whether it has had a Node in this cluster.
    pub has_had_node: bool,
    /// When we first ordered from it.
    pub first_order: Option<Timestamp>,
    pub scaled_up: Option<Timestamp>,
    pub removed: Option<Timestamp>,
    pub removal_failed: Option<Timestamp>,
    /// How many purchases in a row were removed unused, and when that was last counted.
    pub wasted: Option<(u32, Timestamp)>,
}

/// How an offering's real nodes differ from its template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Lesson {
    pub confirmed: Timestamp,
    pub capacity: BTreeMap<String, Quantity>,
    /// What is left after static pods.
    pub allocatable: BTreeMap<String, Quantity>,
    /// `None` for a label that does not arrive.
    pub labels: BTreeMap<String, Option<String>>,
    /// Only for an offering that has no template.
    pub taints: Vec<Taint>,
    pub volume_limits: BTreeMap<String, u32>,
    pub features: Vec<String>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GivenUp {
    pub cause: String,
    pub until: Timestamp,
    /// Whether it was only for want of room to spare, which a consolidation can buy.
    pub too_tight: bool,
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

/// Stored state that cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum UnreadableState {
    /// It is not what Tidewater writes.
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    /// A later release wrote it.
    #[error("it has format {0}, and this release reads up to {FORMAT_VERSION}")]
    TooNew(u32),
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    state: T,
}

impl Memory {
    /// The text to store. It leaves out what is cheap to lose and changes often.
    pub fn to_stored(&self) -> String {
        let mut state = Self { sweep: Sweep::default(), drains: BTreeMap::new(), ..self.clone() };
        if state.loads.iter().map(|load| load.pods.len()).sum::<usize>() > MOST_STORED_PODS {
            state.loads.clear();
        }
        serde_json::to_string(&Stored { version: FORMAT_VERSION, state }).unwrap_or_default()
    }

    /// Reads what [`Memory::to_stored`] wrote.
    pub fn from_stored(text: &str) -> Result<Self, UnreadableState> {
        match serde_json::from_str::<Stored<serde::de::IgnoredAny>>(text)?.version {
            ..=FORMAT_VERSION => Ok(serde_json::from_str::<Stored<Self>>(text)?.state),
            later => Err(UnreadableState::TooNew(later)),
        }
    }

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

    pub(crate) fn removal_done(&mut self, removal: &Removal, now: Timestamp) {
        self.group(&removal.instance.group).removed = Some(now);
        self.gone.insert(removal.node.clone(), now);
        let crate::InstanceRef { provider, group, offering, .. } = &removal.instance;
        self.quota_freed(Culprit { provider, group, offering }, now);
    }

    pub(crate) fn give_up(&mut self, node: &str, cause: String, now: Timestamp, settings: &Settings) {
        self.unneeded.remove(node);
        self.given_up.insert(
            node.to_owned(),
            GivenUp { cause, until: after(now, settings.scale_down.recheck_time), too_tight: false },
        );
    }
}

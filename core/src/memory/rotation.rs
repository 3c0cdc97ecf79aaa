//! How far each group's rotation has come.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewater_sim::Key;

use super::Regret;
use crate::plan::Snag;

/// What makes a disruption one step of a rotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Wave {
    /// The group of the nodes that go.
    pub group: String,
    /// The workloads that had a ready pod on those, each with how many ready pods it had in all.
    pub ready: BTreeMap<Key, u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RotationMemory {
    /// When the first wave began whose pods became ready again, since the last failure or change of settings.
    pub first_success: Option<Timestamp>,
    /// The last failure, until a new node has proven itself.
    pub stop: Option<Regret>,
    /// The nodes that failed waves have bought, until then.
    pub suspects: BTreeSet<String>,
    /// No wave begins before then, because one has just come to nothing.
    pub rests_until: Timestamp,
    /// For each node whose replacement has been rehearsed, when that was and what stood in its way.
    pub rehearsals: BTreeMap<String, (Timestamp, Option<Snag>)>,
}

impl RotationMemory {
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}

//! The memory as text, in the status ConfigMap and in snapshot files.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tidewater_sim::Key;

use super::{Disruption, Memory, Regret, Sweep};
use crate::plan::{RemovalCause, Replacement};

/// Fields may come and go within a format, as long as all that a release has written keeps its meaning.
const FORMAT_VERSION: u32 = 1;
/// The whole state must fit a ConfigMap, so records of pods or workloads are left out above this many.
const MOST_STORED_KEYS: usize = 3000;

/// Stored state that cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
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
        let mut state = Self { sweep: Sweep::default(), overlooked: BTreeMap::new(), peaks: None, ..self.clone() };
        state.rollouts.clear();
        // A restart undoes a drain, so only a replacement has anything to go on with.
        state.disruptions.retain(|disruption| disruption.reason.is_replacement());
        let mut room = MOST_STORED_KEYS;
        for disruption in state.disruptions.iter_mut().rev() {
            let Some(wave) = &mut disruption.wave else { continue };
            disruption.workloads = std::mem::take(&mut disruption.workloads).into_iter().take(room / 2).collect();
            wave.ready = std::mem::take(&mut wave.ready).into_iter().take(room / 2).collect();
            room -= disruption.workloads.len() + wave.ready.len();
        }
        state.groups.values_mut().for_each(|group| group.rotation.rehearsals.clear());
        let pods = state.loads.iter().map(|load| load.pods.len()).sum::<usize>() + state.misses.len();
        if pods > MOST_STORED_KEYS {
            (state.loads, state.misses) = Default::default();
        }
        if state.regrets.len() > MOST_STORED_KEYS / 3 {
            state.regrets.clear();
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
}

impl Serialize for Memory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// A memory, with the fields in which the first release kept its disruptions.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AnyRelease {
    #[serde(flatten, with = "Memory")]
    memory: Memory,
    replacement: Option<Replacement>,
    /// The controllers whose pods the drain of each node evicts.
    drains: BTreeMap<String, BTreeSet<Key>>,
    /// Until when each node is left alone whose consolidation was called off.
    unreplaceable: BTreeMap<String, Timestamp>,
}

impl<'de> Deserialize<'de> for Memory {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let AnyRelease { mut memory, replacement, drains, unreplaceable } = AnyRelease::deserialize(deserializer)?;
        if let Some(Replacement { nodes, bought, saving, forfeit, began }) = replacement {
            let begun = Disruption::new(RemovalCause::Replaced, BTreeSet::from_iter(nodes), bought, began);
            memory.disruptions.push(Disruption { gain: Some((saving, forfeit)), ..begun });
        }
        for (node, workloads) in drains {
            let begun = Disruption::new(RemovalCause::Underused, [node].into(), Vec::new(), Timestamp::UNIX_EPOCH);
            memory.disruptions.push(Disruption { workloads, ..begun });
        }
        // A key without a namespace stands for all the workloads on the node of that name.
        for (node, until) in unreplaceable {
            let cause = "a consolidation was called off".to_owned();
            memory.regrets.insert(Key::global(node), Regret { cause, count: 1, at: until, until });
        }
        Ok(memory)
    }
}

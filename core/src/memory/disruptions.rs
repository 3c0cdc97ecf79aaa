//! The removals under way, and the ones that did not work out.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewater_provider::Price;
use tidewater_sim::Key;

use super::{Culprit, Memory, Wave};
use crate::clock::after;
use crate::plan::{Removal, RemovalCause, Replacement};
use crate::{InstanceRef, Settings};

/// A change to the fleet that takes working nodes away.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Disruption {
    pub reason: RemovalCause,
    /// The nodes that go.
    pub remove: BTreeSet<String>,
    /// The group and offering of each node that is bought first.
    pub buy: Vec<(String, String)>,
    pub phase: Phase,
    pub began: Timestamp,
    /// The workloads whose pods it moves.
    pub workloads: BTreeSet<Key>,
    /// For a consolidation: what the fleet costs less afterwards, and the paid time that is thrown away.
    pub gain: Option<(Price, f64)>,
    /// For a step of a rotation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wave: Option<Wave>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// The new nodes do not work yet.
    Buying,
    Draining,
    /// It was given up, having evicted pods or bought nodes in vain.
    CalledOff,
    /// The nodes went at this time. What is bought soon after may be its doing.
    Done(Timestamp),
}

impl Disruption {
    /// One that has just begun, and is not known to move any workload.
    pub fn new(reason: RemovalCause, remove: BTreeSet<String>, buy: Vec<(String, String)>, began: Timestamp) -> Self {
        let phase = if buy.is_empty() { Phase::Draining } else { Phase::Buying };
        Self { reason, remove, buy, phase, began, workloads: BTreeSet::new(), gain: None, wave: None }
    }

    pub fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::Buying | Phase::Draining)
    }

    pub fn removes(&self, node: &str) -> bool {
        self.is_under_way() && self.remove.contains(node)
    }

    /// The nodes that go, for a message.
    pub fn names(&self) -> String {
        Vec::from_iter(self.remove.iter().map(String::as_str)).join(", ")
    }

    /// A consolidation, as a plan shows it.
    pub fn as_replacement(&self) -> Option<Replacement> {
        let (saving, forfeit) = self.gain.clone()?;
        Some(Replacement {
            nodes: self.remove.iter().cloned().collect(),
            bought: self.buy.clone(),
            saving,
            forfeit,
            began: self.began,
        })
    }
}

/// Moving a workload has not worked out, so it is left where it is for a while.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Regret {
    pub cause: String,
    pub count: u32,
    pub at: Timestamp,
    pub until: Timestamp,
}

/// A node that is left alone for a while.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GivenUp {
    pub cause: String,
    pub until: Timestamp,
    /// Whether its removal was refused for want of room, which a consolidation can buy. It then stays on record until
    /// a removal would pass.
    pub too_tight: bool,
}

impl Memory {
    /// The consolidation under way. There is one at a time.
    pub(crate) fn consolidation(&self) -> Option<&Disruption> {
        self.disruptions
            .iter()
            .find(|disruption| disruption.reason == RemovalCause::Replaced && disruption.is_under_way())
    }

    /// The consolidation or wave under way that replaces a node.
    pub(crate) fn replacing(&self, node: &str) -> Option<&Disruption> {
        self.disruptions.iter().find(|disruption| disruption.reason.is_replacement() && disruption.removes(node))
    }

    /// The waves of a group's rotation that are under way, or whose pods are still watched.
    pub(crate) fn waves_of(&self, group: &str) -> impl Iterator<Item = &Disruption> {
        self.disruptions.iter().filter(move |it| it.wave.as_ref().is_some_and(|wave| wave.group == group))
    }

    pub(crate) fn removal_done(&mut self, removal: &Removal, now: Timestamp) {
        let InstanceRef { provider, group, offering, .. } = &removal.instance;
        self.group(group).removed = Some(now);
        self.gone.insert(removal.node.clone(), now);
        self.quota_freed(Culprit { provider, group, offering }, now);
    }

    /// Notes that the drain of a node was undone after it had evicted pods.
    pub(crate) fn call_off(&mut self, node: &str) {
        self.disruptions.iter_mut().filter(|it| it.removes(node)).for_each(|it| it.phase = Phase::CalledOff);
    }

    pub(crate) fn give_up(&mut self, node: &str, cause: String, now: Timestamp, settings: &Settings) {
        let until = after(now, settings.scale_down.recheck_time);
        self.unneeded.remove(node);
        self.given_up.insert(node.to_owned(), GivenUp { cause, until, too_tight: false });
    }
}

//! The rules for replacing working nodes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tidewater_core::Happening;
use tidewater_core::names::REPLACE;
use tidewater_core::plan::{Removal, RemovalCause};
use tidewater_provider::{Drift, Instance};
use tidewater_sim::Key;
use tidewater_sim::wire::Node;

use super::{Referee, locked};
use crate::rig::mins;

#[derive(Default)]
pub struct Rotations {
    /// The nodes that are being drained to replace them, each with its group.
    draining: BTreeMap<String, String>,
    /// Whether each node's group was full when its last replacement began, so that it could only go first.
    goes_first: BTreeMap<String, bool>,
    /// When each group last got a new image. A listing may still show that after the image has been put back.
    revised: BTreeMap<String, Timestamp>,
    /// The most servers that each group has had.
    largest: BTreeMap<String, u32>,
}

impl Referee {
    pub(super) fn follow_rotation(&self, what: &Happening) {
        match what {
            Happening::Leading => locked(&self.rotations).draining.clear(),
            Happening::Removing { removal } if removal.cause.is_replacement() => self.judge_replacement(removal),
            Happening::Removing { removal } => _ = locked(&self.rotations).goes_first.remove(&removal.node),
            Happening::Removed { removal } | Happening::RemovalAborted { removal, .. } => {
                locked(&self.rotations).draining.remove(&removal.node);
            }
            _ => {}
        }
    }

    pub fn note_revision(&self, group: &str) {
        locked(&self.rotations).revised.insert(group.into(), self.now());
    }

    /// Whether a server may take its group below its minimum, until a new one comes.
    pub(super) fn may_go_first(&self, server: &str) -> bool {
        locked(&self.rotations).goes_first.get(server) == Some(&true)
    }

    fn judge_replacement(&self, removal: &Removal) {
        let (name, group, now) = (&removal.node, &removal.instance.group, self.now());
        let (rules, fleet) = (self.settings().rotation_of(group), self.fleet());
        let is_settled = !self.rules().is_reloading;
        let is_open = rules.windows.iter().any(|window| window.opens_in(now).is_zero());
        let is_allowed = rules.windows.is_empty() || is_open || !is_settled;
        self.require(is_allowed, || format!("a node is replaced outside its windows: {name}"));
        if let Some(server) = fleet.iter().find(|server| server.name == *name).filter(|_| is_settled) {
            let is_due = !removal.cause.is_rotation() || self.is_due(server, Some(removal.cause));
            self.require(is_due, || format!("a node is replaced unasked: {name}, {:?}", removal.cause));
        }

        let lost = self.rules().losses.iter().filter(|(at, of)| of == group && *at > now - mins(2)).count();
        let size = (fleet.iter().filter(|server| server.group == *group).count() + lost) as u32;
        let is_full = size >= self.least_maximum(group);
        let mut rotations = locked(&self.rotations);
        rotations.goes_first.insert(name.clone(), removal.cause.is_rotation() && is_full);
        rotations.draining.insert(name.clone(), group.clone());
        let largest =
            *rotations.largest.entry(group.clone()).and_modify(|most| *most = size.max(*most)).or_insert(size);
        let draining = rotations.draining.iter().filter(|(_, of)| *of == group);
        let at_once = draining.filter(|(node, _)| fleet.iter().any(|server| server.name == **node)).count() as u32;
        drop(rotations);
        let keeps_pace = at_once <= rules.pace.nodes(largest + 1) || !is_settled;
        self.require(keeps_pace, || format!("{at_once} nodes of {group} are replaced at once"));
    }

    /// The lowest maximum that a group has had in the last minute.
    fn least_maximum(&self, group: &str) -> u32 {
        let bounds = self.group(group).map(|group| self.bounds(&group, self.now() - mins(1), self.now()));
        bounds.into_iter().flatten().map(|(_, max)| max).min().unwrap_or(0)
    }

    /// Whether a server is to be replaced for this cause, or for any that does not depend on which nodes are chosen.
    pub fn is_due(&self, server: &Instance, cause: Option<RemovalCause>) -> bool {
        let (rules, now) = (self.settings().rotation_of(&server.group), self.now());
        let node = self.sandbox.cluster().with(|store| store.get::<Node>(&Key::global(server.name.as_str())).cloned());
        let (Some(node), Some(created)) = (node, server.created) else { return cause.is_some() };
        let size = self.fleet().iter().filter(|other| other.group == server.group).count() as u32;
        let may_be_surplus = cause.is_some() && size > self.least_maximum(&server.group);
        let was_revised = locked(&self.rotations).revised.get(&server.group).is_some_and(|at| created <= *at);
        let is_outdated = matches!(server.drift, Drift::Outdated(_))
            || self.is_retired(&server.group)
            || may_be_surplus
            || (cause.is_some() && was_revised);
        let is_sick = rules.sicknesses.iter().any(|sickness| {
            let mut conditions = node.status.conditions.iter().filter(|it| it.r#type == sickness.condition);
            conditions.any(|it| it.last_transition_time.is_some_and(|since| since + sickness.lasting <= now))
        });
        let is_old = rules.max_node_age.is_some_and(|age| created + age <= now)
            || rules.created_before.is_some_and(|limit| created < limit && limit <= now);
        let causes = [
            (RemovalCause::Requested, node.metadata.annotations.contains_key(REPLACE)),
            (RemovalCause::Sick, is_sick),
            (RemovalCause::Outdated, rules.replace_outdated && is_outdated),
            (RemovalCause::Old, is_old),
        ];
        // Of a group that has left the settings, nothing is touched unless it is asked for or replaced as outdated.
        let is_touched = !self.is_retired(&server.group) || causes[0].1 || causes[2].1 || cause.is_some();
        is_touched && causes.into_iter().any(|(each, holds)| holds && cause.is_none_or(|cause| cause == each))
    }
}

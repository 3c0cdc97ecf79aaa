//! The removals that begin with this plan.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_sim::{Key, NodeId};

use super::evictions::budget_drawn_on;
use super::rehearsal::rehearse;
use super::rehome::Seats;
use super::screen::{Candidate, evictees};
use crate::plan::{Keep, Move, NodeState, PodRef, Removal, RemovalCause, Wait};
use crate::planner::outlook::Outlook;
use crate::planner::survey::Survey;

/// Rehearsals cost pods times nodes, so a plan stops after this many have failed. The next goes on.
const MOST_FAILED_REHEARSALS: u32 = 16;

/// Why a node that is due does not join the batch.
pub enum Refusal {
    Wait(Wait),
    /// It would not work out even alone.
    TooTight(Keep),
}

pub struct Batch<'a> {
    survey: &'a Survey<'a>,
    outlook: &'a Outlook,
    shunned: &'a FxHashSet<NodeId>,
    members: Vec<(&'a Candidate<'a>, RemovalCause)>,
    seats: Seats,
    /// What the drains under way and in the batch have yet to take from each budget.
    promised: FxHashMap<Key, i32>,
    failed_rehearsals: u32,
}

impl<'a> Batch<'a> {
    pub fn new(survey: &'a Survey<'a>, outlook: &'a Outlook, shunned: &'a FxHashSet<NodeId>) -> Self {
        let promised = promised_to_drains(survey);
        Self { survey, outlook, shunned, members: Vec::new(), seats: Seats::new(), promised, failed_rehearsals: 0 }
    }

    pub fn admit(&mut self, candidate: &'a Candidate<'a>, cause: RemovalCause) -> Result<(), Refusal> {
        if let Some(wait) = candidate.wait(&self.promised) {
            return Err(Refusal::Wait(wait));
        }
        if !self.has_room_for(candidate) {
            return Err(Refusal::Wait(Wait::Turn));
        }
        let leaving: Vec<_> = self.members.iter().map(|(member, _)| *member).chain([candidate]).collect();
        match rehearse(self.survey, self.outlook, self.shunned, &leaving) {
            Ok(seats) => self.seats = seats,
            Err(keep) => {
                self.failed_rehearsals += 1;
                let is_alone = self.members.is_empty() && self.survey.situation.removing.is_empty();
                return Err(if is_alone { Refusal::TooTight(keep) } else { Refusal::Wait(Wait::Turn) });
            }
        }
        for (budget, needed) in &candidate.budgets {
            *self.promised.entry(budget.metadata.key()).or_default() += needed;
        }
        self.members.push((candidate, cause));
        Ok(())
    }

    fn has_room_for(&self, candidate: &Candidate<'_>) -> bool {
        let (down, removing) = (&self.survey.settings.scale_down, &self.survey.situation.removing);
        let drains = removing.values().filter(|evicts| **evicts).count()
            + self.members.iter().filter(|(each, _)| !each.is_empty()).count();
        removing.len() + self.members.len() < down.max_parallel_removals as usize
            && (candidate.is_empty() || drains < down.max_parallel_drains as usize)
            && self.failed_rehearsals < MOST_FAILED_REHEARSALS
    }

    /// The removals that may yet be called off for want of room, each with the controllers of its pods. Not one that
    /// deletes claims: its pods are meant to wait for that.
    pub fn drains(&self) -> impl Iterator<Item = (String, BTreeSet<Key>)> {
        let plain = self
            .members
            .iter()
            .filter(|(it, cause)| *cause == RemovalCause::Underused && it.losses.releases.is_empty());
        let controllers = |node| evictees(self.survey, node).filter_map(|pod| pod.owner_key()).collect();
        plain.map(move |(candidate, _)| (candidate.node.name.to_string(), controllers(candidate.id())))
    }

    pub fn into_removals(self) -> Vec<Removal> {
        let homes: FxHashMap<_, _> = self.seats.iter().map(|(pod, node)| (&pod.key, *node)).collect();
        let removal = |(candidate, cause): &(&Candidate<'_>, RemovalCause)| {
            let moves = evictees(self.survey, candidate.id()).map(|pod| Move {
                pod: PodRef::from(&**pod),
                to: homes.get(&pod.key).map(|node| self.outlook.snapshot.node(*node).name.to_string()),
            });
            Removal {
                node: candidate.node.name.to_string(),
                instance: self.survey.reference(candidate.member),
                price: candidate.member.price.clone(),
                cause: *cause,
                moves: moves.collect(),
                releases: candidate.losses.releases.clone(),
                abandoned: candidate.losses.abandoned.clone(),
            }
        };
        self.members.iter().map(removal).collect()
    }
}

fn promised_to_drains(survey: &Survey<'_>) -> FxHashMap<Key, i32> {
    let mut promised = FxHashMap::default();
    let leaving = survey.machines.iter().filter(|machine| machine.state == NodeState::Leaving);
    for pod in leaving.flat_map(|machine| evictees(survey, machine.id)) {
        if let Ok(Some(budget)) = budget_drawn_on(survey.snapshot, pod) {
            *promised.entry(budget.metadata.key()).or_default() += 1;
        }
    }
    promised
}

//! Which nodes the cluster can do without, all together.
//!
//! Candidates are taken out of a fork one after the other, dearest first. Their pods go to the nodes that stay anyway,
//! and only then to the candidates at the other end of the line, which then stay too. So no pod is planned onto a node
//! that is about to go, and no two removals count on the same room.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tidewater_base::{Effect, Taint};
use tidewater_sim::{Checkpoint, Node, NodeId, Pod, Snapshot};

use super::first_fit::FirstFit;
use super::rehome::{self, Seats};
use super::screen::{Candidate, evictees};
use super::spare_room::{SpareRoom, lacks_a_node};
use crate::names::REMOVAL_TAINT;
use crate::plan::{Blocker, Keep};
use crate::planner::chooser::Chooser;
use crate::planner::ledger::Floor;
use crate::planner::survey::Survey;

/// The cluster without the nodes found unneeded so far.
pub struct Surplus<'a> {
    survey: &'a Survey<'a>,
    pub snapshot: Snapshot,
    pub floor: Floor<'a>,
    spare_room: &'a SpareRoom<'a>,
    chooser: FirstFit,
    destinations: FxHashSet<NodeId>,
    nodes_linger: bool,
}

impl<'a> Surplus<'a> {
    /// `homes` are the nodes that may take pods, in the order in which they should.
    pub fn new(survey: &'a Survey<'a>, snapshot: Snapshot, homes: Vec<NodeId>, spare_room: &'a SpareRoom<'a>) -> Self {
        Self {
            survey,
            chooser: FirstFit::new(&snapshot, homes),
            snapshot,
            floor: Floor::new(survey),
            spare_room,
            destinations: FxHashSet::default(),
            nodes_linger: survey.situation.memory.nodes_linger
                || survey.machines.iter().any(|machine| survey.lingers(machine)),
        }
    }

    /// Takes a node out, or says why it is needed.
    pub fn remove(&mut self, candidate: &Candidate<'_>) -> Result<(), Keep> {
        let (id, pool) = (candidate.id(), candidate.member.pool);
        // A dead node at the minimum is of use to nobody, if the minimum will bring a new one.
        if candidate.is_ready() || !self.survey.settings.scale_up.enforce_min_size {
            self.floor.allows(pool, candidate.node).map_err(|limit| Keep::Minimum { limit })?;
        }
        if self.destinations.contains(&id) {
            return Err(Keep::Destination);
        }
        self.chooser.close(id);
        let moved = self.check_drain(candidate).and_then(|()| self.move_pods(candidate));
        match &moved {
            Ok(()) => self.floor.remove(pool, candidate.node),
            Err(_) => self.chooser.refresh(&self.snapshot, id),
        }
        moved
    }

    fn move_pods(&mut self, candidate: &Candidate<'_>) -> Result<(), Keep> {
        let (before, spare_before) = (self.snapshot.checkpoint(), self.spare_room.shortfalls(&self.snapshot));
        let (mut pods, mut seats) = (rehome::lift(&mut self.snapshot, &[candidate]), Seats::new());
        pods.reverse();
        let moved = (rehome::seat(&mut self.snapshot, pods, &mut self.chooser, &mut seats))
            .and_then(|()| self.spare_room.is_kept(&self.snapshot, &spare_before));
        if moved.is_ok() {
            self.snapshot.commit(before);
            self.destinations.extend(seats.iter().map(|(_, node)| *node));
        } else {
            self.undo(before, &seats);
        }
        moved
    }

    fn undo(&mut self, before: Checkpoint, seats: &Seats) {
        self.snapshot.rollback(before);
        seats.iter().for_each(|(_, node)| self.chooser.refresh(&self.snapshot, *node));
    }

    /// A draining node still counts as a domain, so a spread pod may have to wait until the Node is gone. That is
    /// fine, unless the drain waits for the pod, the Node never goes, or the pod would take a spare node that
    /// joins meanwhile.
    fn check_drain(&mut self, candidate: &Candidate<'_>) -> Result<(), Keep> {
        let (id, real, lingering) =
            (candidate.id(), self.survey.snapshot, self.nodes_linger.then_some(Blocker::NodesLinger));
        let if_it_waits = |pod: &Pod| candidate.deadlock_without(pod, real).or(lingering.clone());
        let would_take_spare = || lacks_a_node(&self.spare_room.shortfalls(&self.snapshot));
        let urgent = evictees(self.survey, id)
            .filter(|pod| pod.has_hard_spread() && (if_it_waits(pod).is_some() || would_take_spare()));
        let urgent: Vec<_> = urgent.map(|pod| pod.replacement()).collect();
        if urgent.is_empty() {
            return Ok(());
        }
        let (before, mut seats) = (self.snapshot.checkpoint(), Seats::new());
        let mut draining = Node::clone(self.snapshot.node(id));
        draining.taints.push(Taint::new(REMOVAL_TAINT, "", Effect::NoSchedule));
        self.snapshot.replace_node(id, Arc::new(draining));
        evictees(self.survey, id).for_each(|pod| self.snapshot.unplace(pod, id));
        let seated = rehome::seat(&mut self.snapshot, urgent, &mut self.chooser, &mut seats);
        self.undo(before, &seats);
        let Err(Keep::NoRoom { pod, .. }) = seated else { return seated };
        let blocker = real.pod(&pod).and_then(|pod| if_it_waits(pod));
        Err(blocker.map_or(Keep::Headroom, |blocker| Keep::Pod { pod, blocker }))
    }
}

//! Scale-down: gives every Node its fate.

mod batch;
mod consolidation;
pub mod evictions;
mod first_fit;
mod marks;
mod order;
mod prepare;
mod rehearsal;
mod rehome;
mod replacing;
pub mod screen;
mod second_look;
mod spare_room;
mod surplus;
mod timing;
pub mod volumes;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
pub use second_look::is_still_unneeded;
use tidewater_sim::NodeId;

use self::batch::{Batch, Refusal};
use self::consolidation::Consolidator;
use self::prepare::prepare;
use self::rehearsal::rehearse;
use self::replacing::Replacing;
use self::screen::Candidate;
use self::spare_room::SpareRoom;
use self::surplus::Surplus;
use self::timing::Timing;
use super::draft::{Draft, SOON};
use super::outlook::{Host, Outlook, has_removal_marks};
use super::survey::{Member, Survey};
use super::up::Market;
use crate::clock::after;
use crate::memory::GivenUp;
use crate::plan::{Blocker, Fate, Keep, NodeState, RemovalCause, Wait};

struct Shrinker<'a> {
    market: &'a Market<'a>,
    survey: &'a Survey<'a>,
    outlook: &'a Outlook,
    replacing: Option<Replacing>,
    /// For each of the survey's machines.
    fates: Vec<Fate>,
    /// The empty nodes that are a group's headroom.
    spares: FxHashSet<NodeId>,
}

/// Returns the fate of each of the survey's machines.
pub fn shrink(market: &Market<'_>, mut outlook: Outlook, draft: &mut Draft) -> Vec<Fate> {
    let survey = market.survey;
    prepare(survey, &mut outlook);
    let spare_room = SpareRoom::new(survey, &outlook.hosts);
    let replacing = Replacing::resume(survey, draft);
    let mut shrinker =
        Shrinker { market, survey, outlook: &outlook, replacing, fates: Vec::new(), spares: FxHashSet::default() };

    shrinker.set_spares_aside(&spare_room);
    let line = shrinker.line_up(draft);
    let mut surplus = Surplus::new(survey, outlook.snapshot.clone(), shrinker.homes(&line), &spare_room);
    let mut unneeded = shrinker.find_unneeded(line, &mut surplus);
    unneeded.sort_by_cached_key(|candidate| shrinker.turn(candidate));
    shrinker.schedule(&unneeded, draft);
    match &shrinker.replacing {
        Some(replacing) => replacing.call_off_if_stuck(survey, &shrinker.fates, draft),
        None if consolidation::is_time(survey, &outlook.hosts, draft) => shrinker.consolidate(&surplus, draft),
        None => {}
    }
    draft.plan.replacement = draft.memory.replacement.clone();
    marks::update(survey, &shrinker.fates, &shrinker.spares, draft);
    shrinker.fates
}

impl<'a> Shrinker<'a> {
    fn is_replaced(&self, node: &str) -> bool {
        self.replacing.as_ref().is_some_and(|replacing| replacing.replaces(node))
    }

    fn is_replacement(&self, member: &Member<'_>) -> bool {
        self.replacing.as_ref().is_some_and(|replacing| replacing.has_bought(self.survey, member))
    }

    fn member_of(&self, host: &Host) -> Option<&'a Member<'a>> {
        Some(&self.survey.members[self.survey.machines[host.machine?].member?])
    }

    fn set_spares_aside(&mut self, spare_room: &SpareRoom<'_>) {
        let rank = |member: &'a Member<'a>| {
            (self.is_replacement(member), member.price.as_ref().map(|price| price.hourly.to_bits()), member.name)
        };
        let spares = spare_room.empty_nodes(&self.outlook.snapshot, |host| self.member_of(host).map(rank));
        self.spares = spares.into_iter().collect();
    }

    /// Screens every node, and returns the candidates in the order in which they should go.
    fn line_up(&mut self, draft: &mut Draft) -> Vec<Candidate<'a>> {
        let awaited: FxHashSet<_> = self.outlook.hosts.iter().filter(|host| host.awaited).map(|host| host.id).collect();
        let mut line = Vec::new();
        for (number, machine) in self.survey.machines.iter().enumerate() {
            // A candidate's own fate is decided later.
            let mut fate = Fate::Leaving;
            if !matches!(machine.state, NodeState::Leaving | NodeState::Gone) {
                match self.screen(number, awaited.contains(&machine.id), draft) {
                    Ok(candidate) => line.push(candidate),
                    Err(keep) => fate = kept(keep, draft),
                }
            }
            self.fates.push(fate);
        }
        if let Some(replacing) = self.replacing.as_ref().filter(|replacing| !replacing.is_ready) {
            for old in line.extract_if(.., |candidate| replacing.replaces(&candidate.node.name)) {
                self.fates[old.number] = Fate::Unneeded {
                    since: replacing.replacement.began,
                    due: self.survey.now,
                    wait: Wait::Replacement,
                };
            }
        }
        line.sort_by_cached_key(|candidate| self.place_in_line(candidate));
        line
    }

    fn screen(&self, number: usize, is_awaited: bool, draft: &mut Draft) -> Result<Candidate<'a>, Keep> {
        let (survey, machine) = (self.survey, &self.survey.machines[number]);
        let (member, node) = (screen::standing(survey, machine)?, survey.snapshot.node(machine.id));
        if machine.state == NodeState::Starting {
            return Err(Keep::Coming { until: member.deadline });
        }
        let is_replaced = self.is_replaced(member.name);
        if machine.state == NodeState::Ready && !is_replaced {
            machine.usage.within_threshold(
                &node.allocatable,
                &survey.pools[member.pool].group.options,
                survey.settings,
            )?;
        }
        let candidate = screen::contents(survey, number, member)?;
        if draft.memory.given_up.get(member.name).is_some_and(|given_up| given_up.until <= survey.now) {
            self.rehearse_again(&candidate, draft);
        }
        if let Some(GivenUp { cause, until, .. }) =
            draft.memory.given_up.get(member.name).filter(|it| !(it.too_tight && is_replaced))
        {
            Err(Keep::GaveUp { cause: cause.clone(), until: *until })
        } else if has_removal_marks(node) {
            Err(Keep::GaveUp { cause: "an interrupted removal is being undone".to_owned(), until: survey.now })
        } else if is_awaited {
            Err(Keep::Awaited)
        } else if self.spares.contains(&machine.id) {
            Err(Keep::Headroom)
        } else if self.is_replacement(member) {
            Err(Keep::Destination)
        } else {
            Ok(candidate)
        }
    }

    /// Leaves a node whose rehearsal has failed alone for a while.
    fn set_aside(&self, candidate: &Candidate<'_>, failure: &Keep, draft: &mut Draft) -> Keep {
        let cause = format!("the scheduler, which spreads pods, might not find the room: {failure}");
        let until = after(self.survey.now, self.survey.settings.scale_down.recheck_time.max(SOON));
        let given_up = GivenUp { cause: cause.clone(), until, too_tight: true };
        draft.memory.given_up.insert(candidate.member.name.to_owned(), given_up);
        Keep::GaveUp { cause, until }
    }

    /// Such a node counts as unneeded again only once it passes, or its soft taint would come and go for ever. It must
    /// pass whether or not the nodes that are unneeded now stay so.
    fn rehearse_again(&self, candidate: &Candidate<'_>, draft: &mut Draft) {
        let unneeded = draft.memory.unneeded.keys().filter_map(|name| self.outlook.snapshot.node_id(name));
        let mut cases = vec![self.shunned(unneeded), self.shunned(std::iter::empty())];
        cases.dedup();
        match cases.iter().try_for_each(|shunned| rehearse(self.survey, self.outlook, shunned, &[candidate]).map(drop))
        {
            Ok(()) => drop(draft.memory.given_up.remove(candidate.member.name)),
            Err(failure) => drop(self.set_aside(candidate, &failure, draft)),
        }
    }

    fn unneeded_since(&self, member: &Member<'_>) -> Option<Timestamp> {
        self.survey.situation.memory.unneeded.get(member.name).copied()
    }

    /// The nodes that may take pods: those that stay anyway, then the line from its far end.
    fn homes(&self, line: &[Candidate<'_>]) -> Vec<NodeId> {
        let working = self.outlook.hosts.iter().filter(|host| host.works() && !self.spares.contains(&host.id));
        let staying =
            working.filter(|host| host.machine.is_some_and(|number| matches!(self.fates[number], Fate::Kept(_))));
        let last_resorts =
            line.iter().rev().filter(|candidate| candidate.is_ready() && !self.is_replaced(&candidate.node.name));
        staying.map(|host| host.id).chain(last_resorts.map(Candidate::id)).collect()
    }

    fn find_unneeded(&mut self, mut line: Vec<Candidate<'a>>, surplus: &mut Surplus<'_>) -> Vec<Candidate<'a>> {
        line.retain(|candidate| {
            surplus.remove(candidate).map_err(|keep| self.fates[candidate.number] = Fate::Kept(keep)).is_ok()
        });
        line
    }

    /// Begins the removals that are due and have their turn, and says when the others are.
    fn schedule(&mut self, unneeded: &[Candidate<'a>], draft: &mut Draft) {
        let (survey, timing) = (self.survey, Timing::new(self.survey));
        let shunned = self.shunned(unneeded.iter().map(Candidate::id));
        let mut batch = Batch::new(survey, self.outlook, &shunned);
        for candidate in unneeded {
            let since = self.unneeded_since(candidate.member).unwrap_or(survey.now);
            let cause = self.cause_of(candidate);
            let (due, wait) =
                if cause == RemovalCause::Replaced { (since, Wait::Turn) } else { timing.due(candidate, since) };
            let admitted = if survey.now < due { Err(Refusal::Wait(wait)) } else { batch.admit(candidate, cause) };
            draft.wake_at(due);
            self.fates[candidate.number] = match admitted {
                Ok(()) => Fate::Removed(cause),
                Err(Refusal::Wait(wait)) => Fate::Unneeded { since, due, wait },
                Err(Refusal::TooTight(keep)) => {
                    draft.wake_soon();
                    Fate::Kept(self.set_aside(candidate, &keep, draft))
                }
            };
        }
        draft.memory.drains.extend(batch.drains());
        draft.plan.removals = batch.into_removals();
    }

    fn shunned(&self, unneeded: impl Iterator<Item = NodeId>) -> FxHashSet<NodeId> {
        unneeded.chain(self.spares.iter().copied()).filter(|_| self.survey.settings.scale_down.soft_taints).collect()
    }

    fn cause_of(&self, candidate: &Candidate<'_>) -> RemovalCause {
        if !candidate.is_ready() {
            RemovalCause::Unready
        } else if self.is_replaced(&candidate.node.name) {
            RemovalCause::Replaced
        } else if candidate.is_empty() {
            RemovalCause::Empty
        } else {
            RemovalCause::Underused
        }
    }

    /// A node that stays only because its pods need the room, and that nothing else holds.
    fn replaceable(&self, host: &Host, draft: &Draft) -> Option<Candidate<'a>> {
        let (number, member) = (host.machine?, self.member_of(host)?);
        let for_room = matches!(
            self.fates[number],
            Fate::Kept(Keep::Utilized { .. } | Keep::NoRoom { .. } | Keep::Minimum { .. } | Keep::GaveUp { .. })
        );
        let is_held_back = draft.memory.unreplaceable.contains_key(member.name)
            || draft.memory.given_up.get(member.name).is_some_and(|given_up| !given_up.too_tight);
        (for_room && !is_held_back && !host.awaited).then(|| screen::contents(self.survey, number, member).ok())?
    }

    fn consolidate(&mut self, surplus: &Surplus<'_>, draft: &mut Draft) {
        let survey = self.survey;
        let hosts: Vec<_> =
            self.outlook.hosts.iter().copied().filter(|host| surplus.snapshot.has_node(host.id)).collect();
        let candidates = hosts.iter().filter_map(|host| self.replaceable(host, draft)).collect();
        let shunned = self.shunned(std::iter::empty());
        let consolidator = Consolidator {
            market: self.market,
            snapshot: &surplus.snapshot,
            floor: &surplus.floor,
            hosts,
            shunned: &shunned,
        };
        let Some((replacement, purchases)) = consolidator.propose(candidates, draft) else { return };
        for (machine, fate) in survey.machines.iter().zip(&mut self.fates) {
            if replacement.nodes.iter().any(|node| *node == survey.snapshot.node(machine.id).name) {
                *fate = Fate::Unneeded { since: survey.now, due: survey.now, wait: Wait::Replacement };
            }
        }
        draft.plan.purchases = purchases;
        draft.memory.replacement = Some(replacement);
    }
}

/// A fate for a node that is kept, with a new plan for when the reason runs out.
fn kept(keep: Keep, draft: &mut Draft) -> Fate {
    if let Keep::GaveUp { until, .. } | Keep::Pod { blocker: Blocker::SystemPod(until), .. } = keep {
        draft.wake_at(until);
    }
    Fate::Kept(keep)
}

//! Looking for nodes that a cheaper set could replace.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tidewater_provider::Price;
use tidewater_sim::packing::Class;
use tidewater_sim::{NodeId, Snapshot};

use super::rehearsal::rehearse;
use super::rehome;
use super::screen::{Candidate, evictees};
use super::spare_room::SpareRoom;
use super::surplus::Surplus;
use super::timing::Timing;
use crate::clock::{after, between};
use crate::memory::Sweep;
use crate::plan::{Purchase, Replacement};
use crate::planner::draft::Draft;
use crate::planner::ledger::Floor;
use crate::planner::money::paid_until;
use crate::planner::outlook::{Arrival, Host, Outlook};
use crate::planner::survey::Survey;
use crate::planner::up::{Basket, Market, buy_replacements};

/// How many nodes one plan starts a trial from. A sweep of a large cluster takes several plans.
const NODES_A_PLAN: usize = 24;
const BETWEEN_STEPS: Duration = Duration::from_secs(1);
const BETWEEN_SWEEPS: Duration = Duration::from_secs(30);
/// A move must earn back the paid time that it throws away within this many hours.
const REPAY_HOURS: f64 = 24.0;
/// A move that failed only on that rule is tried again after this long, when less paid time is left.
const REPAY_RECHECK: Duration = Duration::from_mins(5);

/// The cluster without its unneeded nodes.
pub struct Consolidator<'a> {
    pub market: &'a Market<'a>,
    pub snapshot: &'a Snapshot,
    pub floor: &'a Floor<'a>,
    /// The nodes that stay.
    pub hosts: Vec<Host>,
    /// Those of them that pods should keep off.
    pub shunned: &'a FxHashSet<NodeId>,
}

/// Whether this plan should look. It does so only while nothing else is changing the fleet.
pub fn is_time(survey: &Survey<'_>, hosts: &[Host], draft: &mut Draft) -> bool {
    let rules = &survey.settings.consolidation;
    // Evicted pods would take the room on a new node before the pods that it was bought for.
    let is_settling = |host: &Host| !host.works() || (host.awaited && host.arrival == Arrival::Recent);
    let is_quiet = draft.plan.is_idle() && survey.situation.removing.is_empty() && !hosts.iter().any(is_settling);
    if !rules.enabled || !is_quiet || survey.halt.is_some() {
        return false;
    }
    let opens_in = rules.windows.iter().map(|window| window.opens_in(survey.now)).min().unwrap_or_default();
    let next = after(survey.now, opens_in).max(draft.memory.sweep.next);
    draft.wake_at(next);
    next <= survey.now
}

impl Consolidator<'_> {
    /// The best move among the next stretch of the sweep.
    pub fn propose(
        &self,
        mut candidates: Vec<Candidate<'_>>,
        draft: &mut Draft,
    ) -> Option<(Replacement, Vec<Purchase>)> {
        let (survey, timing) = (self.market.survey, Timing::new(self.market.survey));
        candidates.retain(|candidate| {
            let from = self.eligible_from(candidate, &timing);
            draft.wake_at(from);
            from <= survey.now && candidate.member.price.is_some() && candidate.wait(&Default::default()).is_none()
        });
        candidates.sort_by_cached_key(|candidate| Reverse(price_of_use(candidate).to_bits()));
        let between_sweeps =
            BETWEEN_SWEEPS.min(timing.settling_time(candidates.first()?.member.pool)).max(BETWEEN_STEPS);

        let first = Some(draft.memory.sweep.position).filter(|position| *position < candidates.len()).unwrap_or(0);
        let end = candidates.len().min(first + NODES_A_PLAN);
        let mut best: Option<(Replacement, Vec<Purchase>)> = None;
        for start in first..end {
            let longest: Vec<_> =
                candidates[start..].iter().take(survey.settings.consolidation.max_nodes as usize).collect();
            for proposal in (1..=longest.len()).filter_map(|count| self.try_replacing(&longest[..count], draft)) {
                if best.as_ref().is_none_or(|(best, _)| merit(&proposal.0) > merit(best)) {
                    best = Some(proposal);
                }
            }
        }
        draft.memory.sweep = if best.is_none() && end == candidates.len() {
            // Only a change brings the next sweep on.
            Sweep { next: after(survey.now, between_sweeps), position: 0 }
        } else {
            draft.wake_at(after(survey.now, BETWEEN_STEPS));
            Sweep { next: after(survey.now, BETWEEN_STEPS), position: if best.is_some() { 0 } else { end } }
        };
        best
    }

    /// A node is left alone while it or any of its pods is new, and during the pauses of scale-down.
    fn eligible_from(&self, candidate: &Candidate<'_>, timing: &Timing<'_>) -> Timestamp {
        let pods = evictees(self.market.survey, candidate.id()).filter_map(|pod| pod.created);
        let settled =
            after(pods.fold(candidate.member.created, Timestamp::max), timing.settling_time(candidate.member.pool));
        timing.pause(candidate.member.pool).map_or(settled, |(end, _)| end.max(settled))
    }

    /// Tries to use the room on other nodes, and then, since that may be too tight, to do without it.
    fn try_replacing(&self, old: &[&Candidate<'_>], draft: &mut Draft) -> Option<(Replacement, Vec<Purchase>)> {
        let mut snapshot = self.snapshot.clone();
        let pods: Vec<_> = rehome::lift(&mut snapshot, old).iter().map(|pod| pod.replacement()).collect();
        let classes: Vec<_> = snapshot.classify(&pods).into_iter().map(|(probe, pods)| Class { probe, pods }).collect();
        let stays = |host: &Host| self.may_take_pods(host.id, old);
        [self.hosts.iter().copied().filter(stays).collect(), Vec::new()].into_iter().find_map(|hosts| {
            let mut basket = Basket::new(self.market, snapshot.clone(), hosts, classes.clone());
            basket.fill_hosts();
            buy_replacements(&mut basket);
            let replacement = self.price(old, &basket).filter(|_| basket.packer.demand.is_met())?;
            if !self.would_work(old, &basket) {
                return None;
            }
            if replacement.forfeit > replacement.saving.hourly * REPAY_HOURS {
                draft.wake_at(after(replacement.began, REPAY_RECHECK));
                return None;
            }
            Some((replacement, basket.purchases()))
        })
    }

    /// What the move saves, if that is certain and enough.
    fn price(&self, old: &[&Candidate<'_>], basket: &Basket<'_>) -> Option<Replacement> {
        let survey = self.market.survey;
        let currency = &old.first()?.member.price.as_ref()?.currency;
        let comparable = |price: &Option<Price>| price.clone().filter(|price| price.currency == *currency);
        let (mut saving, mut forfeit) = (Price::hourly(0.0, currency), 0.0);
        for member in old.iter().map(|old| old.member) {
            let price = comparable(&member.price)?;
            if member.instance?.may_cost_less && !basket.bought.is_empty() {
                return None;
            }
            let period = survey.pools[member.pool].group.billing_period;
            let paid = period.map(|period| between(survey.now, paid_until(member.created, period, survey.now)));
            forfeit += price.hourly * paid.unwrap_or_default().as_secs_f64() / 3600.0;
            (saving.hourly, saving.monthly) = (saving.hourly + price.hourly, saving.monthly + price.monthly);
        }
        let least = saving.hourly * survey.settings.consolidation.min_saving;
        let new = basket.bought.iter().map(|bought| &self.market.offers[bought.offer]);
        for offer in new.clone() {
            let price = comparable(&offer.price)?;
            (saving.hourly, saving.monthly) = (saving.hourly - price.hourly, saving.monthly - price.monthly);
        }
        (saving.hourly > 1e-9 && saving.hourly >= least).then(|| Replacement {
            nodes: old.iter().map(|old| old.node.name.to_string()).collect(),
            bought: new.map(|offer| (offer.group.name.clone(), offer.offering.id.clone())).collect(),
            saving,
            forfeit,
            began: survey.now,
        })
    }

    /// Judges the removals as a later plan will, with the new nodes in place, so that none is bought in vain.
    fn would_work(&self, old: &[&Candidate<'_>], basket: &Basket<'_>) -> bool {
        let (survey, offers) = (self.market.survey, self.market.offers);
        let (mut snapshot, mut hosts, mut floor) = (self.snapshot.clone(), self.hosts.clone(), self.floor.clone());
        for (number, bought) in basket.bought.iter().enumerate() {
            let offer = &offers[bought.offer];
            let id = offer.blank.add_to(&mut snapshot, &format!("replacement node {number}"));
            hosts.push(Host { arrival: Arrival::Recent, ..Host::planned(id, offers, bought.offer) });
            floor.add(offer.pool, offer.blank.node());
        }
        let spare_room = SpareRoom::new(survey, &hosts);
        let homes = hosts.iter().map(|host| host.id).filter(|node| self.may_take_pods(*node, old)).collect();
        let mut surplus = Surplus::new(survey, snapshot.clone(), homes, &spare_room);
        surplus.floor = floor;
        old.iter().all(|old| surplus.remove(old).is_ok())
            && rehearse(survey, &Outlook { snapshot, hosts, ..Outlook::default() }, self.shunned, old).is_ok()
    }

    fn may_take_pods(&self, node: NodeId, old: &[&Candidate<'_>]) -> bool {
        old.iter().all(|old| old.id() != node) && !self.shunned.contains(&node)
    }
}

/// What a node costs for what its pods ask of it.
fn price_of_use(candidate: &Candidate<'_>) -> f64 {
    let used = candidate.machine.usage.workloads.bulk().max(1) as f64;
    candidate.member.price.as_ref().map_or(0.0, |price| price.hourly / used)
}

/// Of moves that save the same but for rounding, the one that disturbs fewest nodes is best.
fn merit(replacement: &Replacement) -> (i64, Reverse<usize>) {
    ((replacement.saving.hourly * 1e9).round() as i64, Reverse(replacement.nodes.len()))
}

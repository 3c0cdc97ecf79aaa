//! Which nodes to do without, and in which order they go. In both, those being replaced and the dead come first.

use std::cmp::Reverse;

use super::Shrinker;
use super::screen::Candidate;

/// The share of a node's room that one eviction is taken to be worth.
const EVICTION_COST: f64 = 0.05;

impl<'a> Shrinker<'a> {
    /// The nodes that save most for the room and the evictions that they take are tried first. One that is unneeded
    /// already has a head start, so that the choice is steady.
    pub(super) fn place_in_line(&self, candidate: &Candidate<'a>) -> impl Ord + use<'a> {
        let usage = &candidate.machine.usage;
        let used = usage.workloads.dominant_share(&candidate.node.allocatable);
        let head_start = if self.unneeded_since(candidate.member).is_some() { 1.5 } else { 1.0 };
        let urgency = self.weight(candidate) * head_start / (0.1 + used + EVICTION_COST * f64::from(usage.pods()));
        (self.class(candidate), Reverse(urgency.to_bits()), candidate.member.name)
    }

    /// Of the unneeded nodes the dearest go first. Among equals the large pods move first, before the scheduler has
    /// spread the small ones over all the room.
    pub(super) fn turn(&self, candidate: &Candidate<'_>) -> impl Ord + use<> {
        (
            self.class(candidate),
            Reverse((self.weight(candidate).to_bits(), candidate.is_empty(), candidate.largest_pod)),
        )
    }

    fn class(&self, candidate: &Candidate<'_>) -> (bool, bool) {
        (!self.is_replaced(&candidate.node.name), candidate.is_ready())
    }

    /// Its hourly price, where prices compare.
    fn weight(&self, candidate: &Candidate<'_>) -> f64 {
        let offers = self.market.offers;
        let price = candidate.member.price.as_ref().filter(|_| offers.comparable).map(|price| price.hourly);
        price.or(offers.of_member(candidate.member).map(|offer| offers.weight(offer))).unwrap_or(1.0)
    }
}

//! Choosing among the groups that could serve the pending pods.

use rustc_hash::FxHashMap;
use tidewater_provider::{Group, Offering, Price};
use tidewater_sim::Resources;
use tidewater_sim::fit::Fit;
use typed_index_collections::TiVec;

use super::priorities;
use crate::planner::draft::Draft;
use crate::planner::offers::{OfferIx, Offers};
use crate::planner::state::{ClusterState, GroupIx};
use crate::settings::ExpanderName;

/// A host's own way to choose among groups. It runs before the expanders in the settings, which break its ties.
///
/// It is called on the planner's thread, perhaps many times a plan, so it must be quick and must not block.
pub trait Expander: Send + Sync + 'static {
    /// The places in `options` of those to keep. Keeping none buys nothing.
    fn keep(&self, options: &[Candidate<'_>]) -> Vec<usize>;
}

/// What one group would do for the pending pods.
#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    /// The group.
    pub group: &'a Group,
    /// The offering that it would buy.
    pub offering: &'a Offering,
    /// How many nodes.
    pub nodes: u32,
    /// How many pods they would serve.
    pub pods: u32,
    /// What those pods ask for.
    pub requests: &'a Resources,
    /// One node's capacity.
    pub capacity: &'a Resources,
    /// One node's price, in the main currency if there is a rate.
    pub price: Option<&'a Price>,
    place: usize,
    group_ix: GroupIx,
    value: f64,
}

impl Candidate<'_> {
    /// The share of the new nodes' CPU that would be unused, plus that of their memory.
    pub fn waste(&self) -> f64 {
        let unused = |asked: i64, each: i64| 1.0 - asked as f64 / (each.max(1) as f64 * f64::from(self.nodes));
        unused(self.requests.cpu, self.capacity.cpu) + unused(self.requests.memory, self.capacity.memory)
    }

    fn price_for_value(&self) -> Option<f64> {
        Some(self.price?.hourly * f64::from(self.nodes) / self.value)
    }
}

/// The expanders, in order.
pub(super) struct Chain<'a> {
    own: Option<&'a dyn Expander>,
    names: &'a [ExpanderName],
    /// For each group.
    priorities: TiVec<GroupIx, Option<i64>>,
}

impl<'a> Chain<'a> {
    pub fn new(state: &ClusterState<'a>, own: Option<&'a dyn Expander>, draft: &mut Draft) -> Self {
        let names = &state.settings.scale_up.expanders;
        let priorities =
            if names.contains(&ExpanderName::Priority) { priorities::of_groups(state, draft) } else { TiVec::new() };
        Self { own, names, priorities }
    }

    /// Whether price comes first, so that groups may be mixed node by node.
    pub fn mixes(&self) -> bool {
        self.own.is_none() && self.names.first().is_none_or(|first| *first == ExpanderName::Cheapest)
    }

    pub fn pick<'b>(
        &self,
        offers: &Offers<'_>,
        options: &'b [(OfferIx, Fit)],
        rng: &mut fastrand::Rng,
    ) -> Option<&'b (OfferIx, Fit)> {
        let mut left = candidates(offers, options);
        if let Some(own) = self.own.filter(|_| !left.is_empty()) {
            let kept = own.keep(&left);
            left.retain(|candidate| kept.contains(&candidate.place));
        }
        for name in self.names.iter().chain([&ExpanderName::Cheapest]) {
            match name {
                _ if left.len() < 2 => break,
                ExpanderName::Cheapest => keep_cheapest(&mut left),
                ExpanderName::LeastWaste => keep_least(&mut left, Candidate::waste),
                ExpanderName::MostPods => keep_least(&mut left, |candidate| -f64::from(candidate.pods)),
                ExpanderName::LeastNodes => keep_least(&mut left, |candidate| candidate.nodes.into()),
                ExpanderName::Random => left = vec![left.swap_remove(rng.usize(..left.len()))],
                ExpanderName::Priority => {
                    let priority =
                        |candidate: &Candidate<'_>| self.priorities.get(candidate.group_ix).copied().flatten();
                    let highest = left.iter().map(priority).max().flatten();
                    left.retain(|candidate| priority(candidate) == highest);
                }
            }
        }
        left.first().map(|candidate| &options[candidate.place])
    }

    /// Expanders choose among groups. Within a group, price decides.
    pub fn cheapest_of_each_group(&self, offers: &Offers<'_>, options: Vec<(OfferIx, Fit)>) -> Vec<(OfferIx, Fit)> {
        let cheapest = |group: &[(OfferIx, Fit)]| {
            let mut left = candidates(offers, group);
            keep_cheapest(&mut left);
            left.first().map(|candidate| group[candidate.place].clone())
        };
        options.chunk_by(|a, b| offers[a.0].group == offers[b.0].group).filter_map(cheapest).collect()
    }
}

fn candidates<'a>(offers: &'a Offers<'_>, options: &'a [(OfferIx, Fit)]) -> Vec<Candidate<'a>> {
    let candidate = |(place, (offer, fit)): (usize, &'a (OfferIx, Fit))| {
        let offer = &offers[*offer];
        Candidate {
            group: offer.spec,
            offering: offer.offering,
            nodes: fit.nodes,
            pods: fit.requests.pods as u32,
            requests: &fit.requests,
            capacity: &offer.template.node().capacity,
            price: offer.price.as_ref(),
            place,
            group_ix: offer.group,
            value: fit.value,
        }
    };
    options.iter().enumerate().map(candidate).collect()
}

/// Sums of the same values in another order differ by rounding, and must still tie.
fn ties(score: f64, least: f64) -> bool {
    score <= least + least.abs() * 1e-9
}

fn keep_least<'a>(left: &mut Vec<Candidate<'a>>, score: impl Fn(&Candidate<'a>) -> f64) {
    let least = left.iter().map(&score).fold(f64::INFINITY, f64::min);
    left.retain(|candidate| ties(score(candidate), least));
}

/// Keeps the cheapest in each currency. Among those, and the ones without a price, the least waste decides.
fn keep_cheapest(left: &mut Vec<Candidate<'_>>) {
    let mut least: FxHashMap<&str, f64> = FxHashMap::default();
    for (price, score) in left.iter().filter_map(|candidate| candidate.price.zip(candidate.price_for_value())) {
        least.entry(&price.currency).and_modify(|least| *least = least.min(score)).or_insert(score);
    }
    let is_cheapest = |(price, score): (&Price, f64)| ties(score, least[price.currency.as_str()]);
    left.retain(|candidate| candidate.price.zip(candidate.price_for_value()).is_none_or(is_cheapest));
    if least.len() > 1 || left.iter().any(|candidate| candidate.price.is_none()) {
        keep_least(left, Candidate::waste);
    }
}

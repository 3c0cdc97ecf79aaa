//! Fitting a large purchase to the real scheduler: a node or two more, or nodes of one kind, where that is cheaper
//! than what it would strand.
//!
//! The scheduler takes pods as they came and spreads them, so the large ones that come last find every node nearly
//! full. Serving those takes a second round of ill-filled nodes, and a second boot.

use std::cmp::Reverse;

use super::{Packing, buyer, spares};
use crate::plan::PurchaseCause;
use crate::planner::offers::OfferIx;

/// In a smaller purchase one more node is a large share, and a second round a small loss.
const FEWEST_NODES: usize = 8;
/// A rehearsal costs pods times nodes, and is left out above this.
const MOST_PAIRS: usize = 250_000;
const MOST_EXTRA_NODES: usize = 8;

/// Whether the pods and nodes are few enough to rehearse.
pub fn is_affordable(packing: &Packing<'_>) -> bool {
    let pods: usize = packing.packer.demand.classes().iter().map(|class| class.pods.len()).sum();
    pods > 0 && pods * packing.nodes.len().max(FEWEST_NODES) <= MOST_PAIRS
}

/// Changes a tight purchase into the one that is cheapest in the end. `start` is the packing from before it.
pub fn suit_the_scheduler<'a>(packing: &mut Packing<'a>, start: Packing<'a>) {
    let is_worthwhile =
        packing.bought.len() >= FEWEST_NODES && is_affordable(packing) && packing.packer.demand.is_met();
    let Some(offer) = main_offer(packing).filter(|_| is_worthwhile) else { return };
    let (price, mut extra) = best_slack(packing, offer);
    if let Some(uniform) = uniform_fleet(packing, start, offer) {
        let (other_price, other_extra) = best_slack(&uniform, offer);
        if other_price < price - 1e-9 {
            (*packing, extra) = (uniform, other_extra);
        }
    }
    packing.cause = PurchaseCause::Slack;
    (0..extra).for_each(|_| packing.buy_empty(offer));
}

/// The purchase with one offer wherever it will do. A mix gains by a few well-matched nodes, which the scheduler will
/// not reproduce, and each small node is one more place for scraps.
fn uniform_fleet<'a>(mixed: &Packing<'a>, mut start: Packing<'a>, offer: OfferIx) -> Option<Packing<'a>> {
    let price_decides = mixed.market.chain.mixes() && mixed.market.offers.comparable;
    if !price_decides || mixed.bought[start.bought.len()..].iter().all(|bought| bought.offer == offer) {
        return None;
    }
    buyer::buy_mostly(&mut start, offer);
    spares::buy(&mut start);
    start.packer.demand.is_met().then_some(start)
}

/// The lowest price in the end, and the number of extra nodes that gives it.
fn best_slack(packing: &Packing<'_>, offer: OfferIx) -> (f64, usize) {
    let offers = packing.market.offers;
    // A second boot is worth about one node to avoid.
    let total_price = |fleet: &Packing<'_>| {
        let mut outcome = rehearse(fleet);
        let wait = if outcome.packer.demand.is_met() { 0.0 } else { offers.weight(offer) };
        buyer::buy(&mut outcome, buyer::Retries::Last);
        outcome.spent() + wait
    };
    let mut fleet = packing.emptied();
    let mut best = (total_price(&fleet), 0);
    for extra in 1..=MOST_EXTRA_NODES {
        if fleet.spent() + offers.weight(offer) >= best.0 || fleet.ceiling.allows(&offers[offer]).is_err() {
            break;
        }
        fleet.buy_empty(offer);
        let price = total_price(&fleet);
        if price < best.0 - 1e-9 {
            best = (price, extra);
        }
    }
    best
}

/// The offer on which most is spent.
fn main_offer(packing: &Packing<'_>) -> Option<OfferIx> {
    let mut spent = typed_index_collections::ti_vec![0.0_f64; packing.market.offers.len()];
    packing.bought.iter().for_each(|bought| spent[bought.offer] += packing.market.offers.weight(bought.offer));
    packing.bought.iter().map(|bought| bought.offer).max_by_key(|offer| spent[*offer].to_bits())
}

/// Places the pods as the scheduler would if all the nodes arrived together.
fn rehearse<'a>(empty: &Packing<'a>) -> Packing<'a> {
    let classes = empty.packer.demand.classes().iter().enumerate();
    let mut queue: Vec<_> = classes.flat_map(|(id, class)| class.pods.iter().map(move |pod| (pod, id))).collect();
    queue.sort_by_key(|(pod, _)| (Reverse(pod.priority()), pod.created));

    let nodes: Vec<_> = empty.nodes.iter().map(|node| node.id).collect();
    let mut packing = empty.clone();
    for (pod, class) in queue {
        if let Some(&node) =
            packing.packer.snapshot.best_nodes(pod, &empty.packer.demand.class(class).probe, &nodes).first()
        {
            packing.packer.grant(vec![(node, class, 1)]);
        }
    }
    // Whatever only had to wait for other pods gets its place in the end.
    packing.fill_nodes();
    packing
}

//! Fitting a large purchase to the real scheduler: a node or two more, or nodes of one kind, where that is cheaper
//! than what it would strand.
//!
//! The scheduler takes pods as they came and spreads them, so the large ones that come last find every node nearly
//! full. Serving those takes a second round of ill-filled nodes, and a second boot.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Basket, buyer, spares};
use crate::plan::PurchaseCause;
use crate::planner::chooser::{Chooser, LikeTheScheduler};

/// In a smaller purchase one more node is a large share, and a second round a small loss.
const FEWEST_NODES: usize = 8;
/// A rehearsal costs pods times nodes, and is left out above this.
const MOST_PAIRS: usize = 250_000;
const MOST_EXTRA_NODES: usize = 8;

/// Whether the pods and hosts are few enough to rehearse.
pub fn is_affordable(basket: &Basket<'_>) -> bool {
    let pods: usize = basket.packer.demand.classes().iter().map(|class| class.pods.len()).sum();
    pods > 0 && pods * basket.hosts.len().max(FEWEST_NODES) <= MOST_PAIRS
}

/// Changes a tight purchase into the one that is cheapest in the end. `start` is the basket from before it.
pub fn suit_the_scheduler<'a>(basket: &mut Basket<'a>, start: Basket<'a>) {
    let is_worthwhile = basket.bought.len() >= FEWEST_NODES && is_affordable(basket) && basket.packer.demand.is_met();
    let Some(offer) = main_offer(basket).filter(|_| is_worthwhile) else { return };
    let (price, mut extra) = best_slack(basket, offer);
    if let Some(uniform) = uniform_fleet(basket, start, offer) {
        let (other_price, other_extra) = best_slack(&uniform, offer);
        if other_price < price - 1e-9 {
            (*basket, extra) = (uniform, other_extra);
        }
    }
    basket.cause = PurchaseCause::Slack;
    (0..extra).for_each(|_| basket.buy_empty(offer));
}

/// The purchase with one offer wherever it will do. A mix gains by a few well-matched nodes, which the scheduler will
/// not reproduce, and each small node is one more place for scraps.
fn uniform_fleet<'a>(mixed: &Basket<'a>, mut start: Basket<'a>, offer: usize) -> Option<Basket<'a>> {
    let price_decides = mixed.market.chain.mixes() && mixed.market.offers.comparable;
    if !price_decides || mixed.bought[start.bought.len()..].iter().all(|bought| bought.offer == offer) {
        return None;
    }
    buyer::buy_mostly(&mut start, offer);
    spares::buy(&mut start);
    start.packer.demand.is_met().then_some(start)
}

/// The lowest price in the end, and the number of extra nodes that gives it.
fn best_slack(basket: &Basket<'_>, offer: usize) -> (f64, usize) {
    let offers = basket.market.offers;
    // A second boot is worth about one node to avoid.
    let total_price = |fleet: &Basket<'_>| {
        let mut outcome = rehearse(fleet);
        let wait = if outcome.packer.demand.is_met() { 0.0 } else { offers.weight(offer) };
        buyer::buy(&mut outcome, buyer::Retries::Last);
        outcome.spent() + wait
    };
    let mut fleet = basket.emptied();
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
fn main_offer(basket: &Basket<'_>) -> Option<usize> {
    let mut spent = vec![0.0_f64; basket.market.offers.len()];
    basket.bought.iter().for_each(|bought| spent[bought.offer] += basket.market.offers.weight(bought.offer));
    basket.bought.iter().map(|bought| bought.offer).max_by_key(|offer| spent[*offer].to_bits())
}

/// Places the pods as the scheduler would if all the nodes arrived together.
fn rehearse<'a>(empty: &Basket<'a>) -> Basket<'a> {
    let classes = empty.packer.demand.classes().iter().enumerate();
    let mut queue: Vec<_> = classes.flat_map(|(id, class)| class.pods.iter().map(move |pod| (pod, id))).collect();
    queue.sort_by_key(|(pod, _)| (Reverse(pod.priority()), pod.created));

    let nodes: Vec<_> = empty.hosts.iter().map(|host| host.id).collect();
    let mut scheduler = LikeTheScheduler { nodes: &nodes, shunned: &FxHashSet::default(), lent: FxHashMap::default() };
    let mut basket = empty.clone();
    for (pod, class) in queue {
        if let Some(node) = scheduler.choose(&basket.packer.snapshot, pod, &empty.packer.demand.class(class).probe) {
            basket.packer.grant(vec![(node, class, 1)]);
        }
    }
    // Whatever only had to wait for other pods gets its place in the end.
    basket.fill_hosts();
    basket
}

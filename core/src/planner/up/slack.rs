//! A node or two more in a large purchase, where that is cheaper than what the real scheduler would strand.
//!
//! The scheduler takes pods as they came and spreads them, so the large ones that come last find every node nearly
//! full. Serving those takes a second round of ill-filled nodes, and a second boot.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Basket, buyer};
use crate::plan::PurchaseCause;
use crate::planner::chooser::{Chooser, LikeTheScheduler};

/// In a smaller purchase one more node is a large share, and a second round a small loss.
const FEWEST_NODES: usize = 8;
/// A rehearsal costs pods times nodes, and is left out above this.
const MOST_PAIRS: usize = 250_000;
const MOST_EXTRA_NODES: usize = 8;

pub fn buy(basket: &mut Basket<'_>) {
    let pods: usize = basket.packer.demand.classes().iter().map(|class| class.pods.len()).sum();
    let is_worthwhile = basket.bought.len() >= FEWEST_NODES && pods * basket.hosts.len() <= MOST_PAIRS;
    let Some(offer) = main_offer(basket).filter(|_| is_worthwhile && basket.packer.demand.is_met()) else { return };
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
    basket.cause = PurchaseCause::Slack;
    (0..best.1).for_each(|_| basket.buy_empty(offer));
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

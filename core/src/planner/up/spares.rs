//! Purchases that no pod asks for: a group's minimum and its headroom.

use super::Basket;
use crate::plan::PurchaseCause;
use crate::planner::headroom::{self, Shortfall};

pub fn buy(basket: &mut Basket<'_>) {
    let survey = basket.market.survey;
    for (pool, group) in survey.pools.iter().map(|pool| pool.group).enumerate() {
        basket.cause = PurchaseCause::Minimum;
        while survey.settings.scale_up.enforce_min_size && basket.ceiling.size(pool) < group.min {
            let Some(offer) = cheapest(basket, pool, |_| 1) else { break };
            basket.buy_empty(offer);
        }
        basket.cause = PurchaseCause::Headroom;
        while headroom::is_kept(&group.headroom) {
            let nodes = basket.hosts.iter().filter(|host| host.pool == Some(pool)).map(|host| host.id);
            let short = Shortfall::of(&group.headroom, &basket.packer.snapshot, nodes);
            let for_slots = |offer: usize| {
                headroom::slots_in(basket.market.offers[offer].blank.room(), &group.headroom).min(short.slots)
            };
            let Some(offer) =
                cheapest(basket, pool, for_slots).or_else(|| cheapest(basket, pool, |_| short.nodes.min(1)))
            else {
                break;
            };
            basket.buy_empty(offer);
        }
    }
}

/// The pool's offer that gives most for its price, with its fallbacks last.
fn cheapest(basket: &Basket<'_>, pool: usize, gain: impl Fn(usize) -> u32) -> Option<usize> {
    let offers = basket.market.offers;
    let helps = |offer: &usize| {
        offers[*offer].hold.is_none() && gain(*offer) > 0 && basket.ceiling.allows(&offers[*offer]).is_ok()
    };
    let rank =
        |offer: &usize| (offers[*offer].offering.fallback, (offers.weight(*offer) / f64::from(gain(*offer))).to_bits());
    offers.of_pool(pool).filter(helps).min_by_key(rank)
}

//! Purchases that no pod asks for: a group's minimum and its headroom.

use tidewater_sim::packing::Menu;

use super::Basket;
use crate::plan::PurchaseCause;
use crate::planner::headroom::{self, Shortfall};

/// Nodes that a minimum will bring in any case take pending pods before another group is bought for them. A group
/// with a choice of offerings waits, so that the pods can make that choice.
pub fn fill_minima(basket: &mut Basket<'_>) {
    for pool in (0..basket.market.survey.pools.len()).filter(|pool| basket.market.offers.of_pool(*pool).len() == 1) {
        let mut menu = Menu::default();
        while for_minimum(basket, pool).and_then(|offer| basket.buy_filled(offer, &mut menu, |_| true)).is_some() {}
    }
}

pub fn buy(basket: &mut Basket<'_>) {
    for pool in 0..basket.market.survey.pools.len() {
        basket.cause = PurchaseCause::Minimum;
        while let Some(offer) = for_minimum(basket, pool) {
            basket.buy_empty(offer);
        }
        basket.cause = PurchaseCause::Headroom;
        while let Some(offer) = for_headroom(basket, pool) {
            basket.buy_empty(offer);
        }
    }
}

/// What to buy next, while a pool is below a minimum that is enforced.
fn for_minimum(basket: &Basket<'_>, pool: usize) -> Option<usize> {
    let survey = basket.market.survey;
    let is_short = basket.ceiling.size(pool) < survey.pools[pool].group.min;
    (is_short && survey.settings.scale_up.enforce_min_size).then(|| cheapest(basket, pool, |_| 1))?
}

/// What to buy next, while a pool is short of its headroom.
fn for_headroom(basket: &Basket<'_>, pool: usize) -> Option<usize> {
    let wanted = Some(&basket.market.survey.pools[pool].group.headroom).filter(|it| headroom::is_kept(it))?;
    let nodes = basket.hosts.iter().filter(|host| host.pool == Some(pool)).map(|host| host.id);
    let short = Shortfall::of(wanted, &basket.packer.snapshot, nodes);
    let slots = |offer: usize| headroom::slots_in(basket.market.offers[offer].blank.room(), wanted).min(short.slots);
    cheapest(basket, pool, slots).or_else(|| cheapest(basket, pool, |_| short.nodes.min(1)))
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

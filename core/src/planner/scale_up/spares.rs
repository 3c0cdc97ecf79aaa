//! Purchases that no pod asks for: a group's minimum and its headroom.

use tidewater_sim::packing::Menu;

use super::{Market, Packing};
use crate::plan::{NoticeKind, PurchaseCause};
use crate::planner::draft::Draft;
use crate::planner::forecast::Forecast;
use crate::planner::needs::{Shortfall, due, is_headroom_in_vain, keeps_headroom, slots_in};
use crate::planner::offers::OfferIx;
use crate::planner::state::GroupIx;

/// Nodes that a minimum will bring in any case take pending pods before another group is bought for them. A group
/// with a choice of offerings waits, so that the pods can make that choice.
pub fn fill_minima(packing: &mut Packing<'_>) {
    for group in packing.market.state.groups.keys().filter(|group| packing.market.offers.of_group(*group).len() == 1) {
        let mut menu = Menu::default();
        while for_minimum(packing, group).and_then(|offer| packing.buy_filled(offer, &mut menu, |_| true)).is_some() {}
    }
}

/// The groups whose new nodes have turned out to add no headroom. The operator is told of each.
pub fn groups_with_useless_spares(market: &Market<'_>, forecast: &Forecast, draft: &mut Draft) -> Vec<GroupIx> {
    let groups: Vec<_> = market.state.groups.keys().filter(|it| is_headroom_in_vain(market, *it, forecast)).collect();
    for group in &groups {
        let name = &market.state.groups[*group].spec.name;
        let message = format!(
            "the two newest nodes of {name} are unused, but closed or too full to be its headroom; no more is bought"
        );
        draft.notice(NoticeKind::HeadroomInVain, message);
    }
    groups
}

pub fn buy(packing: &mut Packing<'_>) {
    for group in packing.market.state.groups.keys() {
        packing.cause = PurchaseCause::Minimum;
        while let Some(offer) = for_minimum(packing, group) {
            packing.buy_empty(offer);
        }
        packing.cause = PurchaseCause::Headroom;
        while let Some(offer) = for_headroom(packing, group) {
            packing.buy_empty(offer);
        }
    }
}

fn shortfall(packing: &Packing<'_>, group: GroupIx) -> Shortfall {
    Shortfall::due(packing.market, group, &packing.packer.snapshot, &packing.nodes)
}

/// What to buy next, while a group is below as much of its minimum as is enforced.
fn for_minimum(packing: &Packing<'_>, group: GroupIx) -> Option<OfferIx> {
    let info = &packing.market.state.groups[group];
    let (min, is_scheduled) = (due(info).0, info.outlook.is_some_and(|outlook| outlook.enforces_min));
    let least = if is_scheduled { min } else { min.min(packing.market.least_sizes[group]) };
    (least > 0 && shortfall(packing, group).minimum > min - least).then(|| cheapest(packing, group, |_| 1))?
}

/// What to buy next, while a group is short of its headroom.
fn for_headroom(packing: &Packing<'_>, group: GroupIx) -> Option<OfferIx> {
    let wanted = Some(due(&packing.market.state.groups[group]).1).filter(|it| keeps_headroom(it))?;
    let short = (!packing.useless_spares.contains(&group)).then(|| shortfall(packing, group))?;
    let slots = |offer: OfferIx| slots_in(packing.market.offers[offer].template.room(), wanted).min(short.spare_slots);
    cheapest(packing, group, slots).or_else(|| cheapest(packing, group, |_| short.spare_nodes.min(1)))
}

/// The group's offer that gives most for its price, with its fallbacks last.
pub fn cheapest(packing: &Packing<'_>, group: GroupIx, gain: impl Fn(OfferIx) -> u32) -> Option<OfferIx> {
    let offers = packing.market.offers;
    let helps = |offer: &OfferIx| {
        offers[*offer].hold.is_none() && gain(*offer) > 0 && packing.ceiling.allows(&offers[*offer]).is_ok()
    };
    let rank = |offer: &OfferIx| {
        (offers[*offer].offering.fallback, (offers.weight(*offer) / f64::from(gain(*offer))).to_bits())
    };
    offers.of_group(group).filter(helps).min_by_key(rank)
}

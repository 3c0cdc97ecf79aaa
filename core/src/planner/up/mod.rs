//! Scale-up: finds room for the pending pods, first on what exists or is coming, and buys the rest.

mod balancing;
mod basket;
mod buyer;
pub mod expander;
mod outcomes;
mod priorities;
mod recall;
mod reservations;
mod respread;
mod slack;
mod spares;
mod triage;

use std::time::Duration;

pub use basket::Basket;
use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tidewater_sim::Snapshot;

use self::expander::Chain;
use self::triage::Triage;
use super::Planner;
use super::draft::Draft;
use super::ledger::Ceiling;
use super::offers::Offers;
use super::outlook::{Arrival, Outlook};
use super::survey::Survey;
use crate::clock::after;
use crate::plan::PurchaseCause;

/// How long the scheduler gets to fill a node that has just joined.
const FILLING_TIME: Duration = Duration::from_secs(2);
/// How often a plan buys more because its own nodes have changed a spread. The next plan goes on from there.
const MOST_RESPREADS: u32 = 8;

/// All that is needed to choose what to buy.
pub struct Market<'a> {
    pub planner: &'a Planner<'a>,
    pub survey: &'a Survey<'a>,
    pub offers: &'a Offers<'a>,
    /// The limits before this plan's purchases.
    pub ceiling: Ceiling<'a>,
    chain: Chain<'a>,
}

impl<'a> Market<'a> {
    pub fn open(planner: &'a Planner<'a>, survey: &'a Survey<'a>, offers: &'a Offers<'a>, draft: &mut Draft) -> Self {
        let chain = Chain::new(survey, planner.expander, draft);
        Self { planner, survey, offers, ceiling: Ceiling::new(survey, offers), chain }
    }
}

/// Plans the purchases, and returns the outlook with the new nodes in it and the pending pods placed.
pub fn serve(market: &Market<'_>, outlook: Outlook, draft: &mut Draft) -> Outlook {
    let (mut basket, triage, unplaced) = use_existing_room(market, outlook, draft);
    recall::take_back_nodes(&mut basket, draft);
    let delayed_until = still_filling_until(&basket, draft);
    if let Some(until) = delayed_until {
        draft.wake_at(until);
    } else if market.survey.halt.is_none() {
        // The pods that were provided for may have to make way, as for new ones that each need a node of their own.
        let repacked = (!basket.packer.demand.is_met() && !draft.memory.loads.is_empty()).then(|| basket.emptied());
        buy_all(&mut basket);
        if let Some(mut repacked) = repacked.filter(|_| !basket.bought.is_empty()) {
            repacked.fill_hosts();
            buy_all(&mut repacked);
            if repacked.is_better_than(&basket) {
                basket = repacked;
            }
        }
        draft.plan.purchases = basket.purchases();
        draft.memory.loads = reservations::record(&basket);
    }
    draft.plan.pods = triage.reports;
    outcomes::report(&basket, unplaced, delayed_until, draft);
    basket.into_outlook(triage.expected)
}

fn buy_all(basket: &mut Basket<'_>) {
    spares::fill_minima(basket);
    for round in 0..=MOST_RESPREADS {
        basket.cause = PurchaseCause::Pods;
        let start = (round == 0 && slack::is_affordable(basket)).then(|| basket.clone());
        buyer::buy(basket, buyer::Retries::Last);
        spares::buy(basket);
        if let Some(start) = start {
            slack::suit_the_scheduler(basket, start);
        }
        if round == MOST_RESPREADS || !respread::changes_needs(basket) {
            return;
        }
    }
}

/// Places the pending pods on what exists or is coming, and buys nothing.
pub fn settle(market: &Market<'_>, outlook: Outlook, draft: &mut Draft) -> Outlook {
    let (basket, triage, _) = use_existing_room(market, outlook, draft);
    basket.into_outlook(triage.expected)
}

/// Buys for pods that are not pending yet, as consolidation needs to.
pub fn buy_replacements(basket: &mut Basket<'_>) {
    basket.cause = PurchaseCause::Replacement;
    buyer::buy(basket, buyer::Retries::Alike);
}

/// Also returns the snapshot from before anything was placed.
fn use_existing_room<'a>(
    market: &'a Market<'a>,
    outlook: Outlook,
    draft: &mut Draft,
) -> (Basket<'a>, Triage, Snapshot) {
    let Outlook { mut snapshot, hosts, expected, .. } = outlook;
    let (classes, mut triage) = triage::sort_out(market.survey, &mut snapshot, draft);
    triage.expected.extend(expected);
    let mut basket = Basket::new(market, snapshot.clone(), hosts, classes);
    reservations::honour(&mut basket, &draft.memory.loads);
    basket.fill_hosts();
    (basket, triage, snapshot)
}

/// While the scheduler is filling new nodes in its own way, what is left over changes from moment to moment. Pods
/// that nodes were already bought for do not buy again until it is done.
fn still_filling_until(basket: &Basket<'_>, draft: &Draft) -> Option<Timestamp> {
    let (demand, snapshot) = (&basket.packer.demand, &basket.packer.snapshot);
    if demand.is_met() {
        return None;
    }
    let fresh = basket.hosts.iter().filter(|host| host.arrival == Arrival::Recent && basket.has_load(host.id));
    let until = after(fresh.filter_map(|host| snapshot.node(host.id).created).max()?, FILLING_TIME);
    let provided_for: FxHashSet<_> = draft.memory.loads.iter().flat_map(|load| &load.pods).collect();
    let has_newcomers = |class| demand.class(class).pods.iter().any(|pod| !provided_for.contains(&pod.key));
    let now = basket.market.survey.now;
    (now < until && until <= after(now, FILLING_TIME) && !demand.open_classes().any(has_newcomers)).then_some(until)
}

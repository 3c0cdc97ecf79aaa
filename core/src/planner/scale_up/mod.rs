//! Scale-up: finds room for the pending pods, first on what exists or is coming, and buys the rest.

mod balancing;
mod buyer;
pub mod expander;
pub mod likeness;
mod outcomes;
mod packing;
mod priorities;
mod recall;
mod reservations;
mod respread;
mod retest;
mod rollouts;
mod slack;
mod spares;
mod triage;

use std::time::Duration;

use jiff::Timestamp;
pub use packing::Packing;
use rustc_hash::FxHashSet;
use tidewater_sim::{NodeId, Snapshot};
use typed_index_collections::TiVec;

use self::expander::Chain;
use self::triage::Triage;
use super::Planner;
use super::draft::Draft;
use super::feedback::node_pods::{Agents, agents_of};
use super::forecast::{Arrival, Forecast};
use super::limits::Ceiling;
use super::offers::{OfferIx, Offers};
use super::state::usage::overdue_at;
use super::state::{ClusterState, GroupInfo, GroupIx};
use crate::clock::after;
use crate::plan::{PendingPods, PurchaseCause};

/// How long the scheduler gets to fill a node that has just joined.
const FILLING_TIME: Duration = Duration::from_secs(2);
/// How often a plan buys more because its own nodes have changed a spread. The next plan goes on from there.
const MOST_RESPREADS: u32 = 8;

/// All that is needed to choose what to buy.
pub struct Market<'a> {
    pub planner: &'a Planner<'a>,
    pub state: &'a ClusterState<'a>,
    pub offers: &'a Offers<'a>,
    /// The limits before this plan's purchases.
    pub ceiling: Ceiling<'a>,
    pub agents: TiVec<GroupIx, Agents>,
    chain: Chain<'a>,
    /// For each group, the size that it is brought up to without any pod asking.
    least_sizes: TiVec<GroupIx, u32>,
}

impl<'a> Market<'a> {
    pub fn open(
        planner: &'a Planner<'a>,
        state: &'a ClusterState<'a>,
        offers: &'a Offers<'a>,
        draft: &mut Draft,
    ) -> Self {
        let chain = Chain::new(state, planner.expander, draft);
        let least_size = |GroupInfo { spec, .. }: &GroupInfo<'_>| {
            let owed = draft.memory.groups.get(&spec.name).map_or(0, |memory| memory.restore_to);
            if state.settings.scale_up.enforce_min_size { spec.min } else { spec.min.min(owed) }
        };
        let least_sizes = state.groups.iter().map(least_size).collect();
        let agents = state.groups.iter().map(|group| agents_of(&draft.memory, &group.spec.name).clone()).collect();
        Self { planner, state, offers, ceiling: Ceiling::new(state, offers), agents, chain, least_sizes }
    }
}

/// Plans the purchases, and returns the forecast with the new nodes in it and the pending pods placed.
pub fn plan(market: &Market<'_>, mut forecast: Forecast, draft: &mut Draft) -> Forecast {
    let useless_spares = spares::groups_with_useless_spares(market, &forecast, draft);
    let (mut packing, reports, unplaced) = use_existing_room(market, &mut forecast, None, draft);
    packing.useless_spares = useless_spares;
    recall::take_back_nodes(&mut packing, draft);
    let delayed_until = still_filling_until(&packing, draft);
    if let Some(until) = delayed_until {
        draft.wake_at(until);
    } else if market.state.halt.is_none() {
        // The pods that were provided for may have to make way, as for new ones that each need a node of their own.
        let repacked = (!packing.packer.demand.is_met() && !draft.memory.loads.is_empty()).then(|| packing.emptied());
        buy_all(&mut packing);
        if let Some(mut repacked) = repacked.filter(|_| !packing.bought.is_empty()) {
            repacked.fill_nodes();
            buy_all(&mut repacked);
            if repacked.is_better_than(&packing) {
                packing = repacked;
            }
        }
        retest::buy(&mut packing, draft);
        draft.plan.purchases = packing.purchases();
        draft.memory.loads = reservations::record(&packing);
    }
    draft.plan.pods = reports;
    outcomes::report(&packing, unplaced, delayed_until, draft);
    if !draft.plan.pods.is_empty() {
        // A pod that outstays its grace period takes its room back.
        forecast.ending.iter().filter_map(|(pod, _)| overdue_at(pod, false)).for_each(|time| draft.wake_at(time));
    }
    packing.finish(forecast, &draft.memory)
}

fn buy_all(packing: &mut Packing<'_>) {
    spares::fill_minima(packing);
    for round in 0..=MOST_RESPREADS {
        packing.cause = PurchaseCause::Pods;
        let start = (round == 0 && slack::is_affordable(packing)).then(|| packing.clone());
        buyer::buy(packing, buyer::Retries::Last);
        spares::buy(packing);
        if let Some(start) = start {
            slack::suit_the_scheduler(packing, start);
        }
        if round == MOST_RESPREADS || !respread::changes_needs(packing) {
            return;
        }
    }
}

/// Places the pending pods on what exists or is coming, and on `last_resort` only if they fit nowhere else.
pub fn without_buying(market: &Market<'_>, mut forecast: Forecast, last_resort: NodeId, draft: &mut Draft) -> Forecast {
    let (packing, ..) = use_existing_room(market, &mut forecast, Some(last_resort), draft);
    packing.finish(forecast, &draft.memory)
}

/// Buys for pods that are not pending yet, as a replacement needs to.
pub fn buy_replacements(packing: &mut Packing<'_>, cause: PurchaseCause) {
    packing.cause = cause;
    buyer::buy(packing, buyer::Retries::Alike);
}

/// The cheapest node that a group can buy now.
pub fn cheapest_offer(packing: &Packing<'_>, group: GroupIx) -> Option<OfferIx> {
    spares::cheapest(packing, group, |_| 1)
}

/// Also returns the reports on the pods that may not buy, and the snapshot from before anything was placed.
fn use_existing_room<'a>(
    market: &'a Market<'a>,
    forecast: &mut Forecast,
    last_resort: Option<NodeId>,
    draft: &mut Draft,
) -> (Packing<'a>, Vec<PendingPods>, Snapshot) {
    let (classes, Triage { reports, expected }) = triage::sort_out(market.state, forecast, draft);
    forecast.expected.splice(..0, expected);
    forecast.last_resort = last_resort;
    let nodes = forecast.nodes_by_preference(market, &draft.memory);
    let mut packing = Packing::new(market, forecast.snapshot.clone(), nodes, classes, forecast.expendables.clone());
    reservations::honour(&mut packing, &draft.memory.loads);
    packing.fill_nodes();
    (packing, reports, forecast.snapshot.clone())
}

/// While the scheduler is filling new nodes in its own way, what is left over changes from moment to moment. Pods
/// that nodes were already bought for do not buy again until it is done.
fn still_filling_until(packing: &Packing<'_>, draft: &Draft) -> Option<Timestamp> {
    let (demand, snapshot) = (&packing.packer.demand, &packing.packer.snapshot);
    if demand.is_met() {
        return None;
    }
    let fresh = packing.nodes.iter().filter(|node| node.arrival == Arrival::Recent && packing.has_load(node.id));
    let until = after(fresh.filter_map(|node| snapshot.node(node.id).created).max()?, FILLING_TIME);
    let provided_for: FxHashSet<_> = draft.memory.loads.iter().flat_map(|load| &load.pods).collect();
    let has_newcomers = |class| demand.class(class).pods.iter().any(|pod| !provided_for.contains(&pod.key));
    let now = packing.market.state.now;
    (now < until && until <= after(now, FILLING_TIME) && !demand.open_classes().any(has_newcomers)).then_some(until)
}

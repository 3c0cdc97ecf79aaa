//! Whether a consolidation is expected to pay.
//!
//! It costs at once: the old nodes' paid time, the minutes in which old and new run side by side, and its evictions. It
//! saves by the hour, but only until the old nodes would have gone anyway. And the part of the saving that comes from
//! having less room ends as soon as pods need that room again. Both times are estimated from this cluster's past.

use std::time::Duration;

use tidewater_provider::Price;
use tidewater_sim::wire::Kind;
use tidewater_sim::{Pod, Resources};

use crate::Memory;
use crate::clock::between;
use crate::plan::NodeState;
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::scale_up::Packing;
use crate::planner::state::ClusterState;
use crate::planner::state::money::paid_until;
use crate::planner::state::usage::{BOOT_TIME, evictees};

/// No saving is counted on for longer.
const LONGEST_SAVING: Duration = Duration::from_hours(24);
/// An eviction is taken to cost as much as its node does in this time.
const EVICTION: Duration = Duration::from_mins(6);
/// How long the new nodes are paid for before the old ones have gone.
const OVERLAP: Duration = BOOT_TIME.saturating_mul(2);
/// The share of the free room that pods can use. The rest is in scraps.
const USABLE_ROOM: f64 = 0.5;

/// The sums of one move.
pub struct Payback {
    /// What the fleet costs less afterwards.
    pub saving: Price,
    /// The paid time that is thrown away.
    pub forfeit: f64,
    /// Whether the saving is expected to outlast the costs.
    pub pays: bool,
}

impl Payback {
    /// For replacing `old` by the packing's purchases. `None` if the saving is uncertain, or too small at any time.
    pub fn of(old: &[&Candidate<'_>], packing: &Packing<'_>, memory: &Memory) -> Option<Self> {
        let state = packing.market.state;
        let currency = &old.first()?.instance.price.as_ref()?.currency;
        let comparable = |price: &Option<Price>| price.clone().filter(|price| price.currency == *currency);
        let (mut saving, mut forfeit, mut evictions) = (Price::hourly(0.0, currency), 0.0, 0.0);
        for Candidate { instance, info, .. } in old {
            let price = comparable(&instance.price)?;
            if instance.listing?.may_cost_less && !packing.bought.is_empty() {
                return None;
            }
            let period = state.groups[instance.group].spec.billing_period;
            let paid = period.map(|period| between(state.now, paid_until(instance.created, period, state.now)));
            forfeit += price.hourly * hours(paid.unwrap_or_default());
            evictions += price.hourly * hours(EVICTION) * f64::from(info.usage.pods());
            (saving.hourly, saving.monthly) = (saving.hourly + price.hourly, saving.monthly + price.monthly);
        }
        let (least, mut new_price) = (saving.hourly * state.settings.consolidation.min_saving, 0.0);
        for bought in &packing.bought {
            let price = comparable(&packing.market.offers[bought.offer].price)?;
            new_price += price.hourly;
            (saving.hourly, saving.monthly) = (saving.hourly - price.hourly, saving.monthly - price.monthly);
        }
        let costs = evictions + new_price * hours(OVERLAP);
        if saving.hourly <= 1e-9 || saving.hourly < least || saving.hourly * hours(LONGEST_SAVING) < costs {
            return None;
        }

        let lasts = old.iter().map(|old| time_left(state, old, memory)).min()?;
        let lost = LostRoom::of(old, packing, memory);
        // That is what it would cost to buy the room back at the new nodes' rate.
        let for_room =
            if packing.bought.is_empty() { saving.hourly } else { saving.hourly.min(new_price * lost.share) };
        let expected = (saving.hourly - for_room) * hours(lasts) + for_room * hours(lasts.min(lost.unneeded_for));
        Some(Self { pays: expected >= costs + forfeit, saving, forfeit })
    }
}

fn hours(time: Duration) -> f64 {
    time.as_secs_f64() / 3600.0
}

/// How long a node is expected to be needed as it is: no longer than other nodes were at its age, and only until one
/// of its Jobs ends. A Job is taken to be half done.
fn time_left(state: &ClusterState<'_>, node: &Candidate<'_>, memory: &Memory) -> Duration {
    let like_others = memory.lifetimes.remaining_at(between(node.instance.created, state.now));
    let is_job = |pod: &Pod| pod.owner().is_some_and(|owner| owner.kind == Kind::Job.name());
    let jobs = evictees(state.snapshot, node.id()).filter(|pod| is_job(pod));
    let ages = jobs.filter_map(|pod| Some(between(pod.created?, state.now)));
    ages.chain(like_others).fold(LONGEST_SAVING, Duration::min)
}

/// The room that a move gives up, and that pods have needed before.
struct LostRoom {
    /// As a share of the new nodes' room.
    share: f64,
    /// Half the time since the pods last asked for more than the fleet would hold after the move.
    unneeded_for: Duration,
}

impl LostRoom {
    fn of(old: &[&Candidate<'_>], packing: &Packing<'_>, memory: &Memory) -> Self {
        let (state, snapshot) = (packing.market.state, &packing.packer.snapshot);
        let new = packing.bought.iter().map(|bought| bought.id);
        let old_room = cpu_and_memory(old.iter().map(|old| &old.node.allocatable));
        let new_room = cpu_and_memory(new.clone().map(|id| &snapshot.node(id).allocatable));
        let staying = state.nodes.iter().filter(|node| node.instance.is_some() && snapshot.has_node(node.id));
        let free = cpu_and_memory(staying.map(|node| node.id).chain(new).map(|id| snapshot.free(id)));

        let mut lost = Self { share: 0.0, unneeded_for: Duration::MAX };
        for (resource, peaks) in memory.peaks.iter().flatten().enumerate() {
            let needed = peaks.last_above((free[resource].max(0) as f64 * USABLE_ROOM) as i64);
            if let Some(needed) = needed.filter(|_| old_room[resource] > new_room[resource]) {
                lost.share = lost.share.max(old_room[resource] as f64 / new_room[resource].max(1) as f64 - 1.0);
                lost.unneeded_for = lost.unneeded_for.min(between(needed, state.now) / 2);
            }
        }
        lost
    }
}

fn cpu_and_memory<'a>(amounts: impl Iterator<Item = &'a Resources>) -> [i64; 2] {
    amounts.fold([0, 0], |[cpu, memory], it| [cpu.saturating_add(it.cpu), memory.saturating_add(it.memory)])
}

/// Notes what the pods on the groups' nodes ask for. Those of a node that is leaving count where they arrive.
pub fn watch_demand(state: &ClusterState<'_>, memory: &mut Memory) {
    if !state.settings.consolidation.enabled {
        memory.peaks = None;
    } else if state.is_all_listed() && !state.is_stale() {
        let working = state.nodes.iter().filter(|node| node.instance.is_some() && node.state == NodeState::Ready);
        let demand = cpu_and_memory(working.map(|node| &node.usage.workloads));
        let peaks = memory.peaks.get_or_insert_default();
        peaks.iter_mut().zip(demand).for_each(|(peaks, amount)| peaks.record(amount, state.now));
    }
}

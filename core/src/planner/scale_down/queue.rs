//! Planning the removals backwards from the ends of their paid periods.
//!
//! Nodes that were bought together are paid until the same time, but only so many can be removed at once. So each
//! begins early enough for all those that come after it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use jiff::Timestamp;

use super::eligibility::Candidate;
use super::evictions::allowed_now;
use super::timing::{Due, LEAD, longest_grace};
use crate::clock::before;
use crate::planner::state::ClusterState;
use crate::planner::state::usage::BOOT_TIME;

/// For the looks, the volumes' detaching and the call to the cloud.
const OVERHEAD: Duration = Duration::from_secs(15);

/// Brings the starts forward as far as needed. Of nodes that are paid until the same time, the first starts first.
pub fn leave_time_for_all(state: &ClusterState<'_>, removals: &mut [(&Candidate<'_>, &mut Due)]) {
    let down = &state.settings.scale_down;
    removals.reverse();
    removals.sort_by_key(|(_, due)| Reverse(due.paid.map(|paid| paid.ends)));
    // For each removal that can run at once, when the one that is planned next in its place begins.
    let places = |most: u32| BinaryHeap::from(vec![Timestamp::MAX; removals.len().min(most as usize)]);
    let (mut all, mut drains) = (places(down.max_parallel_removals), places(down.max_parallel_drains));
    for (candidate, due) in removals {
        let Some(paid) = &mut due.paid else { continue };
        let next_drain = (!candidate.is_empty()).then(|| drains.pop()).flatten();
        let end = all.pop().into_iter().chain(next_drain).fold(before(paid.ends, LEAD / 2), Timestamp::min);
        let start = before(end, duration_of(state, candidate));
        all.push(start);
        drains.extend(next_drain.map(|_| start));
        paid.start = paid.start.min(start);
    }
}

/// About how long a removal keeps the next from beginning. A pod that ends slowly does so only for its last minute.
fn duration_of(state: &ClusterState<'_>, candidate: &Candidate<'_>) -> Duration {
    let rounds = candidate
        .budgets
        .iter()
        .map(|(budget, needed)| needed.unsigned_abs().div_ceil(allowed_now(budget).max(1).unsigned_abs()));
    let round = longest_grace(state, candidate.id()).unwrap_or_default().min(BOOT_TIME);
    let pauses = state.settings.drain.delay_after_taint.saturating_add(state.settings.scale_down.delay_after_delete);
    round.saturating_mul(rounds.max().unwrap_or(1)).saturating_add(pauses).saturating_add(OVERHEAD)
}

//! The order in which a group's nodes go, and when. The first wave is what happens next, and the rest is a preview.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use jiff::Timestamp;

use super::Queue;
use super::due::Member;
use crate::clock::{after, between};
use crate::plan::RemovalCause;
use crate::planner::scale_down::timing::{LEAD, Timing, closing, longest_grace, next_start};
use crate::planner::state::ClusterState;
use crate::planner::state::money::paid_until;
use crate::planner::state::usage::BOOT_TIME;

/// What a preview allows for a node's looks and deletion, and for its pods to be ready again.
const ALLOWANCE: Duration = Duration::from_mins(1);

pub struct Timetable<'a> {
    /// Each with when it begins.
    pub waves: Vec<(Timestamp, Vec<&'a Member<'a>>)>,
    ends: Timestamp,
}

/// The nodes that have no wave yet.
struct Waiting<'a> {
    /// Those that go as soon as they can.
    hasty: VecDeque<&'a Member<'a>>,
    /// Those that use up their paid time, and their places by how far into each period their last chance comes.
    thrifty: Vec<&'a Member<'a>>,
    by_last_chance: BTreeSet<(i64, usize)>,
    period: Duration,
}

impl<'a> Timetable<'a> {
    /// The waves from a time on. Only the first has a size of its own.
    pub fn draw(
        state: &ClusterState<'_>,
        timing: &Timing<'_>,
        queue: &Queue<'_>,
        members: Vec<&'a Member<'a>>,
        from: Timestamp,
        first_wave: u32,
    ) -> Self {
        let (mut waiting, mut size) = (Waiting::new(members, timing.paid_period(queue.group)), first_wave);
        let (mut timetable, pace) = (Self { waves: Vec::new(), ends: from }, queue.pace(state));
        let provision_time = state.groups[queue.group].provision_time;
        loop {
            let opens = next_start(&queue.rules.windows, timetable.ends);
            let Some(first) = waiting.take_if(opens, |_| true) else { return timetable };
            let (at, mut wave) = (waiting.start_of(first, opens, state, queue), vec![first]);
            while wave.len() < size as usize {
                let are_twins = |a: &Member<'_>, b: &Member<'_>| {
                    let gap = a.instance.created.duration_since(b.instance.created).unsigned_abs();
                    [a.cause, b.cause] == [RemovalCause::Old; 2] && gap < provision_time
                };
                let next = waiting.next(at).filter(|next| waiting.start_of(next, at, state, queue) == at);
                let joins = next.is_some_and(|next| !wave.iter().any(|other| are_twins(next, other)));
                match waiting.take_if(at, |_| joins) {
                    Some(next) => wave.push(next),
                    None => break,
                }
            }
            timetable.ends = after(at, length_of(&wave, state));
            timetable.waves.push((at, wave));
            size = pace;
        }
    }

    /// The same, behind a wave that is under way.
    pub fn after(
        state: &ClusterState<'_>,
        timing: &Timing<'_>,
        queue: &Queue<'_>,
        under_way: Vec<&'a Member<'a>>,
        members: Vec<&'a Member<'a>>,
    ) -> Self {
        let from = after(state.now, length_of(&under_way, state));
        let mut timetable = Self::draw(state, timing, queue, members, from, queue.pace(state));
        timetable.waves.insert(0, (state.now, under_way));
        timetable
    }

    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        self.waves.first().map(|(from, _)| (*from, self.ends))
    }

    /// What the old nodes are billed after their waves begin. If each is replaced by a new one, that is paid twice.
    pub fn extra_cost(&self, state: &ClusterState<'_>) -> Option<(f64, String)> {
        let currency = &self.waves.first()?.1.first()?.instance.price.as_ref()?.currency;
        let mut cost = 0.0;
        for (at, wave) in &self.waves {
            let gone = after(*at, length_of(wave, state));
            for instance in wave.iter().map(|member| member.instance) {
                let period = state.groups[instance.group].spec.billing_period;
                let billed = between(*at, period.map_or(gone, |period| paid_until(instance.created, period, gone)));
                cost += instance.price.as_ref().filter(|it| it.currency == *currency)?.hourly * billed.as_secs_f64();
            }
        }
        Some((cost / 3600.0, currency.clone()))
    }
}

/// One boot, and then the drains, as many at once as are allowed.
fn length_of(wave: &[&Member<'_>], state: &ClusterState<'_>) -> Duration {
    let grace = wave.iter().filter_map(|member| longest_grace(state, member.info.id)).max().unwrap_or_default();
    let rounds = (wave.len() as u32).div_ceil(state.settings.scale_down.max_parallel_drains.max(1));
    BOOT_TIME.saturating_add(grace.saturating_add(ALLOWANCE).saturating_mul(rounds))
}

fn is_hasty(member: &Member<'_>) -> bool {
    matches!(member.cause, RemovalCause::Requested | RemovalCause::Sick)
}

impl<'a> Waiting<'a> {
    fn new(members: Vec<&'a Member<'a>>, period: Option<Duration>) -> Self {
        let (hasty, thrifty): (Vec<_>, _) = members.into_iter().partition(|it| period.is_none() || is_hasty(it));
        let mut waiting =
            Self { hasty: hasty.into(), thrifty, by_last_chance: BTreeSet::new(), period: period.unwrap_or_default() };
        let last_chance = |member: &Member<'_>| after(member.instance.created, waiting.period.saturating_sub(LEAD));
        let places = waiting.thrifty.iter().enumerate();
        waiting.by_last_chance = places.map(|(place, member)| (waiting.phase(last_chance(member)), place)).collect();
        waiting
    }

    fn phase(&self, time: Timestamp) -> i64 {
        time.as_second().rem_euclid(self.period.as_secs().clamp(1, i64::MAX as u64) as i64)
    }

    /// Of the thrifty nodes, the one whose last chance comes next.
    fn next_thrifty(&self, at: Timestamp) -> Option<(i64, usize)> {
        self.by_last_chance.range((self.phase(at) + 1, 0)..).next().or(self.by_last_chance.first()).copied()
    }

    fn next(&self, at: Timestamp) -> Option<&'a Member<'a>> {
        self.hasty.front().copied().or_else(|| Some(self.thrifty[self.next_thrifty(at)?.1]))
    }

    fn take_if(&mut self, at: Timestamp, accept: impl FnOnce(&Member<'_>) -> bool) -> Option<&'a Member<'a>> {
        let next = self.next(at).filter(|next| accept(next))?;
        if self.hasty.pop_front().is_none() {
            self.by_last_chance.remove(&self.next_thrifty(at)?);
        }
        Some(next)
    }

    /// When a node's wave should begin, so that it has gone shortly before its paid time ends. It does not wait for
    /// that if the window closes first, because the next window may fit no better.
    fn start_of(&self, member: &Member<'_>, from: Timestamp, state: &ClusterState<'_>, queue: &Queue<'_>) -> Timestamp {
        if self.period.is_zero() || is_hasty(member) {
            return from;
        }
        let ends = paid_until(member.instance.created, self.period, after(from, LEAD));
        let lead = longest_grace(state, member.info.id).unwrap_or_default().saturating_add(3 * LEAD);
        let start = after(from, between(from, ends).saturating_sub(lead.min(self.period / 2)));
        if after(start, LEAD) <= closing(&queue.rules.windows, from) { start } else { from }
    }
}

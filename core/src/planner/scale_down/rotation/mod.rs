//! Rotation: replacing the nodes that are outdated, old, sick or asked for. `docs/rotation.md` has the rules.
//!
//! Each group has a queue of the nodes that are `due`, in the order of its `timetable`. They go in waves, one wave at a
//! time. A wave is a disruption: `rehearsal` finds what must be bought for it and has the judge pass that, and `waves`
//! follows it. If the `canary` finds that new nodes do not work, the group's rotation stops, and no other's.

mod canary;
mod due;
mod rehearsal;
mod timetable;
mod waves;

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_sim::NodeId;

use self::due::Member;
pub use self::due::{drift_of, is_asked_for};
use self::rehearsal::{Rehearsal, Verdict};
use self::timetable::Timetable;
use super::judge::Judge;
use super::timing::{Timing, next_opening};
use super::{Fates, marks};
use crate::clock::after;
use crate::memory::RotationMemory;
use crate::plan::{Fate, Keep, NoticeKind, RemovalCause, Rotation, Snag, Step, Turn, Wait, time};
use crate::planner::draft::{Draft, SOON};
use crate::planner::forecast::Forecast;
use crate::planner::state::{ClusterState, GroupIx};
use crate::settings;

/// A rehearsal costs about as much as a small scale-up, so a plan holds no more than this for each group.
const REHEARSALS_A_PLAN: usize = 32;
/// The longest time for which a rehearsal's verdict stands.
const BETWEEN_REHEARSALS: Duration = Duration::from_secs(30);

/// The groups that have nodes to replace, or have just replaced some.
pub struct Queues<'a>(Vec<Queue<'a>>);

struct Queue<'a> {
    group: GroupIx,
    name: &'a str,
    rules: &'a settings::Rotation,
    members: Vec<Member<'a>>,
    /// Why each of them is due.
    causes: FxHashMap<NodeId, RemovalCause>,
    progress: Progress,
}

/// What has come of a group's waves.
#[derive(Default)]
struct Progress {
    is_under_way: bool,
    /// While pods that were moved are not ready again, the nodes that they are on.
    unready_on: Option<FxHashSet<NodeId>>,
    /// The nodes that failed waves have bought.
    suspects: Vec<NodeId>,
    /// Whether a wave's pods have become ready again, since the last failure or change of settings.
    has_succeeded: bool,
    /// Whether a new node has shown that pods work on it.
    is_proven: bool,
    /// Why the last wave failed, and the end of the back-off.
    stopped: Option<(String, Timestamp)>,
}

impl<'a> Queues<'a> {
    /// Finds the nodes that are due, and holds the earlier waves against what has happened since.
    pub fn survey(state: &'a ClusterState<'a>, draft: &mut Draft) -> Self {
        let mut queues = Vec::new();
        for (ix, group) in state.groups.iter_enumerated() {
            let (name, rules) = (group.spec.name.as_str(), &group.rotation);
            let members = due::members(state, group, draft);
            if members.is_empty() && draft.memory.waves_of(name).next().is_none() {
                if group.account.inventory.is_some() && !state.is_stale() {
                    draft.memory.groups.get_mut(name).into_iter().for_each(|it| it.rotation = Default::default());
                }
                continue;
            }
            let causes = members.iter().map(|member| (member.info.id, member.cause)).collect();
            let mut queue = Queue { group: ix, name, rules, members, causes, progress: Progress::default() };
            queue.progress = waves::follow(state, &queue, draft);
            queues.push(queue);
        }
        waves::forget_those_of_departed_groups(state, draft);
        Self(queues)
    }

    /// Why a node is due.
    pub fn cause_of(&self, node: NodeId) -> Option<RemovalCause> {
        self.0.iter().find_map(|queue| queue.causes.get(&node).copied())
    }

    /// The nodes that pods should keep away from: those that are about to go, and those that have failed as canaries.
    pub fn shunned(&self, state: &ClusterState<'_>) -> FxHashSet<NodeId> {
        let mut nodes = FxHashSet::default();
        for queue @ Queue { rules, progress, .. } in &self.0 {
            let is_stopped = progress.stopped.is_some();
            let failed = progress.unready_on.iter().flatten().filter(|_| is_stopped).chain(&progress.suspects);
            nodes.extend(failed.filter(|id| state.instance_of(**id).is_some()));
            if progress.is_under_way || (!is_stopped && next_opening(&rules.windows, state.now) == state.now) {
                nodes.extend(queue.going(state));
            }
        }
        nodes
    }

    /// The groups whose new nodes have just failed, and from which nothing is bought to move pods onto it.
    pub fn failing(&self, now: Timestamp) -> Vec<GroupIx> {
        let is_failing = |Queue { progress, .. }: &&Queue<'_>| {
            progress.stopped.as_ref().is_some_and(|(_, until)| now < *until || progress.unready_on.is_some())
        };
        self.0.iter().filter(is_failing).map(|queue| queue.group).collect()
    }

    /// The groups whose new nodes are on trial. An ordinary drain could move more pods onto one that turns out broken.
    pub fn on_trial(&self) -> Vec<GroupIx> {
        let is_on_trial = |Queue { progress, members, .. }: &&Queue<'_>| {
            !members.is_empty() && !progress.is_proven && (progress.is_under_way || progress.unready_on.is_some())
        };
        self.0.iter().filter(is_on_trial).map(|queue| queue.group).collect()
    }

    /// Begins the waves that are due, and writes what is to come into the plan.
    pub fn advance(&self, judge: &Judge<'_>, forecast: &Forecast, fates: &mut Fates, draft: &mut Draft) {
        if self.0.is_empty() {
            return;
        }
        let state = judge.market.state;
        let (timing, failing, mut shunned) = (Timing::new(state), self.failing(state.now), self.shunned(state));
        shunned.extend(self.0.iter().flat_map(|queue| queue.going(state)));
        shunned.extend(state.snapshot.nodes().filter(|(_, node)| due::is_ailing(state, node)).map(|(id, _)| id));
        for queue in &self.0 {
            let rest = BETWEEN_REHEARSALS.min(timing.settling_time(queue.group)).max(SOON);
            if queue.progress.is_under_way {
                waves::end_if_stuck(state, queue, fates, rest, draft);
            } else {
                let rehearsal = Rehearsal::new(judge, forecast, queue, &shunned, &failing, fates, &draft.memory);
                queue.rehearse(&rehearsal, rest, fates, draft);
                queue.begin(&rehearsal, &timing, fates, draft);
            }
            let report = queue.report(state, &timing, fates, draft);
            if let Some(cause) = &report.stopped {
                let message = format!("the rotation of {} has stopped: {cause}", queue.name);
                draft.notice(NoticeKind::RotationStopped, message);
            }
            draft.plan.rotations.push(report);
        }
    }
}

impl<'a> Queue<'a> {
    fn memory<'b>(&self, draft: &'b mut Draft) -> &'b mut RotationMemory {
        &mut draft.memory.group(self.name).rotation
    }

    /// Whether what is seen of the group and its pods is current.
    fn is_seen(&self, state: &ClusterState<'_>) -> bool {
        state.groups[self.group].account.inventory.is_some() && !state.is_stale()
    }

    /// The nodes that are due, and that nothing lasting keeps.
    fn going(&self, state: &ClusterState<'_>) -> impl Iterator<Item = NodeId> {
        let may_go = |member: &&Member<'_>| match &member.candidate {
            Err(Snag::Kept(keep)) => marks::is_passing(keep, state),
            candidate => candidate.is_ok(),
        };
        self.members.iter().filter(may_go).map(|member| member.info.id)
    }

    /// `None` for a node that is free to go as far as is known.
    fn standing(&self, member: &Member<'_>, fates: &Fates, draft: &Draft) -> Option<Turn> {
        let (name, Progress { unready_on, stopped, .. }) = (member.instance.name, &self.progress);
        if draft.memory.replacing(name).is_some()
            || matches!(fates.get(&member.info.id), Some(Fate::Leaving | Fate::Removed(_)))
        {
            return Some(Turn::UnderWay);
        }
        let given_up = draft.memory.given_up.get(name).filter(|it| !it.too_tight);
        let snag = match &member.candidate {
            Err(snag) => snag.clone(),
            // Only the nodes on which those pods are stuck may go, since that can cost no other.
            _ if stopped.is_some() && unready_on.as_ref().is_some_and(|nodes| !nodes.contains(&member.info.id)) => {
                Snag::Stopped
            }
            _ if let Some(it) = given_up => Snag::Kept(Keep::GaveUp { cause: it.cause.clone(), until: it.until }),
            // While pods are on the move, their budgets are drawn on as a matter of course.
            Ok(_) if self.progress.is_under_way || (unready_on.is_some() && stopped.is_none()) => return None,
            Ok(candidate) => Snag::Waits(candidate.wait(&Default::default())?),
        };
        Some(Turn::Blocked(snag))
    }

    /// The same, with what each one's rehearsal has shown.
    fn turns(&self, fates: &Fates, draft: &Draft) -> Vec<Option<Turn>> {
        let rehearsals = draft.memory.groups.get(self.name).map(|group| &group.rotation.rehearsals);
        let rehearsed = |member: &Member<'_>| rehearsals?.get(member.instance.name)?.1.clone().map(Turn::Blocked);
        self.members.iter().map(|it| self.standing(it, fates, draft).or_else(|| rehearsed(it))).collect()
    }

    /// Rehearses the nodes whose verdicts are oldest, so that the plan can say early what will block.
    fn rehearse(&self, rehearsal: &Rehearsal<'_>, rest: Duration, fates: &Fates, draft: &mut Draft) {
        let now = draft.plan.at;
        let mut free: Vec<_> = self.members.iter().filter(|it| self.standing(it, fates, draft).is_none()).collect();
        let mut earlier = std::mem::take(&mut self.memory(draft).rehearsals);
        let known = &mut self.memory(draft).rehearsals;
        known.extend(free.iter().filter_map(|member| earlier.remove_entry(member.instance.name)));
        free.sort_by_key(|member| known.get(member.instance.name).map(|(at, _)| *at));

        let is_complete = known.len() == free.len();
        let next = known.values().map(|(at, _)| after(*at, rest)).max().filter(|next| is_complete && now < *next);
        if let Some(next) = next {
            // Whatever has brought this plan on may have lifted a snag.
            let has_snag = known.values().any(|(_, snag)| snag.is_some());
            return draft.wake_at(if has_snag { next } else { now });
        }
        for member in free.iter().take(REHEARSALS_A_PLAN) {
            let snag = if let Verdict::Blocked(snag) = rehearsal.of(&[member]) { Some(snag) } else { None };
            known.insert(member.instance.name.to_owned(), (now, snag));
        }
        if known.len() < free.len() {
            draft.wake_soon();
        }
    }

    fn timetable(&self, state: &ClusterState<'_>, timing: &Timing<'_>, members: Vec<&'a Member<'a>>) -> Timetable<'a> {
        let backs_off_until = self.progress.stopped.as_ref().map(|(_, until)| *until);
        let from = backs_off_until.map_or(state.now, |until| until.max(state.now));
        // A group that only shrinks may never buy a node that could prove itself.
        let may_hurry = self.progress.is_proven || (self.progress.has_succeeded && state.is_above_maximum(self.group));
        let first_wave = if may_hurry { self.pace(state) } else { 1 };
        Timetable::draw(state, timing, self, members, from, first_wave)
    }

    fn pace(&self, state: &ClusterState<'_>) -> u32 {
        self.rules.pace.nodes(state.size_of(self.group))
    }

    /// Begins the first wave of the timetable, or as much of it as passes, if its time has come.
    fn begin(&'a self, rehearsal: &Rehearsal<'a>, timing: &Timing<'_>, fates: &mut Fates, draft: &mut Draft) {
        let (market, Progress { unready_on, stopped, .. }) = (rehearsal.judge.market, &self.progress);
        let free = self.members.iter().zip(self.turns(fates, draft)).filter(|(_, turn)| turn.is_none());
        let timetable = self.timetable(market.state, timing, free.map(|(member, _)| member).collect());
        let Some((at, old)) = timetable.waves.first().filter(|_| unready_on.is_none() || stopped.is_some()) else {
            return;
        };
        let at = self.memory(draft).rests_until.max(*at);
        if market.state.now < at {
            return draft.wake_at(at);
        }
        // The limits were counted before this plan's purchases, and the room before its removals.
        if !draft.plan.is_idle() {
            // A dry run's next plan would be just as busy.
            if !market.state.settings.dry_run {
                draft.wake_soon();
            }
            return;
        }
        let will_do = |verdict: &Verdict<'_>| matches!(verdict, Verdict::Passes(_, purchases) if purchases.is_empty() || self.progress.is_proven);
        let mut sizes = std::iter::successors(Some(old.len()), |size| (*size > 1).then_some(size / 2));
        match sizes.find_map(|size| Some(rehearsal.of(&old[..size])).filter(|it| size == 1 || will_do(it))) {
            Some(Verdict::Passes(proposal, purchases)) => {
                for candidate in &proposal.remove {
                    let (now, wait) =
                        (market.state.now, if purchases.is_empty() { Wait::Turn } else { Wait::Replacement });
                    fates.insert(candidate.id(), Fate::Unneeded { since: now, due: now, wait });
                }
                // A dry run buys nothing, so it has nothing to wait for.
                if purchases.is_empty() || !market.state.settings.dry_run {
                    draft.memory.disruptions.push(waves::begin(market, self, &proposal));
                    self.memory(draft).rehearsals.clear();
                    draft.wake_soon();
                }
                draft.plan.purchases = purchases;
            }
            Some(Verdict::Blocked(snag)) => {
                self.memory(draft).rehearsals.insert(old[0].instance.name.to_owned(), (market.state.now, Some(snag)));
                draft.wake_soon();
            }
            Some(Verdict::Waits) | None => {}
        }
    }

    fn report(&'a self, state: &ClusterState<'_>, timing: &Timing<'_>, fates: &Fates, draft: &Draft) -> Rotation {
        let mut turns = self.turns(fates, draft);
        if turns.iter().any(|turn| matches!(turn, None | Some(Turn::UnderWay))) {
            // The first node to go leaves room under the limit for the replacements of the others.
            turns.iter_mut().for_each(|turn| _ = turn.take_if(|it| matches!(it, Turn::Blocked(Snag::Limit(_)))));
        }
        let step = |member: &Member<'_>, turn| Step {
            node: member.instance.name.to_owned(),
            cause: member.cause,
            reason: member.reason.clone(),
            evictions: member.info.usage.pods(),
            turn,
        };
        let (mut under_way, mut free, mut blocked) = (Vec::new(), Vec::new(), Vec::new());
        for (member, turn) in self.members.iter().zip(turns) {
            match turn {
                Some(Turn::UnderWay) => under_way.push(member),
                Some(turn) => blocked.push(step(member, turn)),
                None => free.push(member),
            }
        }
        let timetable = if under_way.is_empty() {
            self.timetable(state, timing, free)
        } else {
            Timetable::after(state, timing, self, under_way.clone(), free)
        };
        let queued = timetable.waves.iter().skip(usize::from(!under_way.is_empty()));
        let queued = queued.flat_map(|(at, wave)| wave.iter().map(|member| step(member, Turn::Queued(*at))));
        let under_way = under_way.iter().map(|member| step(member, Turn::UnderWay));
        let stopped = self.progress.stopped.as_ref().map(|(cause, until)| match state.now < *until {
            true => format!("{cause}; nothing is tried before {}", time(until)),
            false => cause.clone(),
        });
        Rotation {
            group: self.name.to_owned(),
            pace: self.pace(state),
            steps: under_way.chain(queued).chain(blocked).collect(),
            stopped,
            span: timetable.span(),
            extra_cost: timetable.extra_cost(state),
        }
    }
}

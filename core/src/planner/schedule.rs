//! The groups as their schedules want them now. All the other steps see only these.
//!
//! What a change asks for counts before it comes, in two steps. First the nodes that it will need are no longer removed.
//! Then, a boot's time ahead, those that are missing are bought. What a change takes away counts only once it has come.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidewater_provider::{Group, Headroom, Launching};

use super::draft::Draft;
use super::needs::keeps_headroom;
use super::state::{ClusterState, GroupInfo};
use crate::clock::{after, before, between};
use crate::memory::Punctuality;
use crate::plan::{NodeState, NoticeKind, ScheduledChange};
use crate::settings::Scheduled;
use crate::{Settings, Situation};

/// Added to the slowest recent boot and a quarter of it, for the order itself and for bad luck.
const MARGIN: Duration = Duration::from_mins(1);
/// Until a boot has been timed the provision time stands in for it, but a generous one would pay for idle hours.
const LONGEST_GUESS: Duration = Duration::from_mins(30);
const BOOTS_REMEMBERED: usize = 8;
/// A node is not removed this soon before it would be ordered again.
const NOT_WORTH_REMOVING: Duration = Duration::from_mins(10);
/// Every window comes round within this, even if a change of the clocks skips it once.
const FORESIGHT: Duration = Duration::from_hours(15 * 24);

/// The groups that have a schedule, by name.
pub struct Outlooks(BTreeMap<String, Outlook>);

/// One group by its schedule.
pub struct Outlook {
    /// The group with the minimum and the headroom that are kept.
    pub spec: Group,
    /// What is bought for, which is never more than what is kept.
    pub due: Size,
    /// Whether the schedule governs the minimum. Somebody has asked for that one, so it is always bought.
    pub enforces_min: bool,
    present: Size,
    /// Up to the first change that is too far off to matter yet.
    changes: Vec<(Timestamp, Size)>,
    /// How long before a change its nodes are ordered.
    lead: Duration,
    /// The latest change that is being bought for.
    buying_for: Option<Timestamp>,
    /// Where the schedule asks for more than can be, now or at one of those changes.
    excess: Option<String>,
}

/// All that a schedule can change.
#[derive(Clone, PartialEq)]
pub struct Size {
    pub min: u32,
    pub max: u32,
    pub headroom: Headroom,
}

impl Outlooks {
    pub fn new(situation: &Situation, settings: &Settings) -> Self {
        let outlook = |group: &Group| {
            let schedule = Some(&settings.group(&group.name)?.schedule).filter(|it| !it.is_empty())?;
            let memory = situation.memory.groups.get(&group.name).map(|memory| memory.punctuality.clone());
            let provision_time = group.options.provision_time.unwrap_or(settings.health.provision_time);
            let outlook = Outlook::new(group, schedule, situation.now, &memory.unwrap_or_default(), provision_time);
            Some((group.name.clone(), outlook))
        };
        Self(situation.accounts.iter().flat_map(|account| account.groups.iter()).filter_map(outlook).collect())
    }

    pub fn of(&self, group: &Group) -> Option<&Outlook> {
        self.0.get(&group.name)
    }
}

impl Outlook {
    fn new(group: &Group, schedule: &[Scheduled], now: Timestamp, memory: &Punctuality, provision: Duration) -> Self {
        let slowest = memory.boot_seconds.iter().max().map(|seconds| Duration::from_secs((*seconds).into()));
        let lead = slowest.map_or(LONGEST_GUESS, |boot| boot + boot / 4 + MARGIN).min(provision);
        // The first nodes may turn out quick and shorten the lead. What they were bought for must not lapse then.
        let begun = memory.buying_for.filter(|at| *at <= after(now, provision));
        let buys_until = after(now, lead).max(begun.unwrap_or(now));
        let keeps_until = after(now, lead + NOT_WORTH_REMOVING).max(buys_until);

        let (present, mut excess) = size_at(group, schedule, now);
        let mut changes: Vec<(Timestamp, Size)> = Vec::new();
        for time in edges(schedule, now) {
            let (size, too_much) = size_at(group, schedule, time);
            excess = excess.or(too_much);
            if size != *changes.last().map_or(&present, |(_, last)| last) {
                changes.push((time, size));
                if time > keeps_until {
                    break;
                }
            }
        }
        let until = |end: Timestamp| changes.iter().filter(move |(at, _)| *at <= end);
        let [due, kept] = [buys_until, keeps_until]
            .map(|end| until(end).fold(present.clone(), |size, (_, next)| size.ready_for(next)));
        // Room for slots of another size may lack some for the present ones, which would be bought again at once.
        let slot = |size: &Size| (size.headroom.cpu, size.headroom.memory);
        let slots = if due.headroom.slots > 0 && slot(&due) != slot(&kept) { &due.headroom } else { &kept.headroom };
        let headroom = Headroom { nodes: kept.headroom.nodes, ..slots.clone() };
        Self {
            spec: Group { min: kept.min.min(due.max), max: due.max, headroom, ..group.clone() },
            enforces_min: schedule.iter().any(|it| it.min.is_some() || it.max.is_some_and(|max| max < group.min)),
            buying_for: until(buys_until).map(|(at, _)| *at).max(),
            due,
            present,
            changes,
            lead,
            excess,
        }
    }

    pub fn next_change(&self) -> Option<ScheduledChange> {
        let (at, size) = self.changes.first()?;
        let orders_from = (self.present.ready_for(size) != self.present).then(|| before(*at, self.lead));
        Some(ScheduledChange { at: *at, orders_from, min: size.min, max: size.max, headroom: size.headroom.clone() })
    }
}

impl Size {
    /// Enough for now and for what is coming. The maximum rises early only as far as that may need.
    fn ready_for(&self, next: &Self) -> Self {
        let total = |it: &Headroom| [it.cpu, it.memory].map(|each| i128::from(each.millis()) * i128::from(it.slots));
        let ([own_cpu, own_memory], [cpu, memory]) = (total(&self.headroom), total(&next.headroom));
        // Slots of two sizes cannot be added up, so the larger room stands for both.
        let slots = if cpu > own_cpu || memory > own_memory { &next.headroom } else { &self.headroom };
        let headroom = Headroom { nodes: self.headroom.nodes.max(next.headroom.nodes), ..slots.clone() };
        let needed = if keeps_headroom(&next.headroom) { next.max } else { next.min };
        Self { min: self.min.max(next.min), max: self.max.max(needed), headroom }
    }
}

/// What holds at a time, and how the schedule asks for too much then, if it does.
fn size_at(group: &Group, schedule: &[Scheduled], time: Timestamp) -> (Size, Option<String>) {
    let open: Vec<_> = schedule.iter().rev().filter(|entry| entry.window.opens_in(time).is_zero()).collect();
    let (asked_min, asked_max) = (open.iter().find_map(|it| it.min), open.iter().find_map(|it| it.max));
    let allowed = |size: u32| match group.launching {
        Launching::ByName => size,
        // Such a cloud holds the group to its own bounds.
        Launching::BySize => size.max(group.min).min(group.max),
    };
    let max = asked_max.map_or(group.max, allowed);
    let min = asked_min.map_or(group.min, allowed).min(max);
    let headroom = open.iter().find_map(|it| it.headroom.as_ref()).unwrap_or(&group.headroom).clone();
    let excess =
        [("maximum", asked_max, max), ("minimum", asked_min, min)].into_iter().find_map(|(what, asked, got)| {
            let why = match group.launching {
                Launching::BySize if asked.map(allowed) != asked => {
                    format!("its cloud allows {} to {}", group.min, group.max)
                }
                _ => format!("its maximum is {max} then"),
            };
            let asked = asked.filter(|asked| *asked != got)?;
            Some(format!("the schedule of {} asks for a {what} of {asked}, and gets {got}: {why}", group.name))
        });
    (Size { min, max, headroom }, excess)
}

/// The times at which a window opens or closes, in order.
fn edges(schedule: &[Scheduled], now: Timestamp) -> impl Iterator<Item = Timestamp> {
    let next = |time: &Timestamp| {
        let waits = schedule.iter().filter_map(|Scheduled { window, .. }| {
            Some(window.opens_in(*time)).filter(|wait| !wait.is_zero()).or_else(|| window.closes_in(*time))
        });
        Some(after(*time, waits.min()?)).filter(|next| next > time)
    };
    std::iter::successors(next(&now), next).take_while(move |time| *time <= after(now, FORESIGHT))
}

/// Times the boots, asks for a plan at each step of each change, and tells of settings that have no effect.
pub fn follow(state: &ClusterState<'_>, draft: &mut Draft) {
    for group in &state.groups {
        let Some(outlook) = group.outlook else { continue };
        let memory = &mut draft.memory.group(&group.spec.name).punctuality;
        memory.buying_for = outlook.buying_for;
        time_boots(state, group, memory);
        for (at, _) in &outlook.changes {
            for ahead in [Duration::ZERO, outlook.lead, outlook.lead + NOT_WORTH_REMOVING] {
                draft.wake_at(before(*at, ahead));
            }
        }
        if let Some(excess) = &outlook.excess {
            draft.notice(NoticeKind::ScheduleLimited, excess.clone());
        }
    }
    let unknown = state.settings.groups.iter().filter(|it| state.group_named(&it.name).is_none());
    for group in unknown.filter(|_| state.is_all_listed()) {
        let message = format!("the settings have an entry in groups for {:?}, but no group has that name", group.name);
        draft.notice(NoticeKind::UnknownGroup, message);
    }
}

/// Only a node that was seen on its way is timed. Any other may have been ready long before we looked.
fn time_boots(state: &ClusterState<'_>, group: &GroupInfo<'_>, memory: &mut Punctuality) {
    let were_coming = std::mem::take(&mut memory.coming);
    for instance in state.instances_of(group).filter(|instance| instance.listing.is_some()) {
        match instance.state {
            NodeState::Booting | NodeState::Starting => _ = memory.coming.insert(instance.key.clone()),
            NodeState::Ready if were_coming.contains(&instance.key) => {
                memory.boot_seconds.push(between(instance.created, state.now).as_secs().try_into().unwrap_or(u32::MAX));
            }
            _ => {}
        }
    }
    memory.boot_seconds.drain(..memory.boot_seconds.len().saturating_sub(BOOTS_REMEMBERED));
}

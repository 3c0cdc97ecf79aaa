//! Following new instances until they work, and dealing with those that never do.

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tidewater_provider::{InstanceState, Launching, Owner};

use super::draft::Draft;
use super::survey::{Member, Survey};
use super::taints::Meaning;
use crate::clock::after;
use crate::memory::Newcomer;
use crate::plan::{Cleanup, CleanupCause, HoldCause, Keep, NodeState, NoticeKind};

/// A resumption that a crash interrupted is repeated after this long.
const RESUME_AGAIN: Duration = Duration::from_secs(30);

pub fn tend(survey: &Survey<'_>, draft: &mut Draft) {
    // A stale view would show Nodes as missing that are not.
    if matches!(survey.halt, Some(crate::plan::Halt::StaleView { .. })) {
        return;
    }
    forget_the_departed(survey, draft);
    for member in survey.members.iter().filter(|member| member.instance.is_some()) {
        let has_joined = draft.memory.joined.contains(&member.key);
        if !has_joined && (member.node.is_none() || survey.now < member.deadline) {
            let group = survey.pools[member.pool].group.name.clone();
            let newcomer = Newcomer { group, seen: survey.now, ..Newcomer::default() };
            draft.memory.newcomers.entry(member.key.clone()).or_insert(newcomer);
        }
        draft.wake_at(member.deadline);
        if member.node.is_some() {
            draft.memory.vacated.remove(&member.key);
            draft.memory.group(&survey.pools[member.pool].group.name).has_had_node = true;
        }
        match member.node {
            Some(_) if has_joined && !draft.memory.newcomers.contains_key(&member.key) => {}
            Some(node) => {
                draft.memory.joined.insert(member.key.clone());
                follow_node(survey, member, node, draft);
            }
            None if member.state == NodeState::Overdue => clear_away(survey, member, draft),
            None if member.state == NodeState::Booting => resume(survey, member, draft),
            None => {}
        }
    }
    watch_gone_nodes(survey, draft);
}

/// Drops what is remembered of instances that are gone, and trips the breaker if they keep going unused.
fn forget_the_departed(survey: &Survey<'_>, draft: &mut Draft) {
    let listed: FxHashSet<_> = survey.members.iter().map(|member| member.key.as_str()).collect();
    // Until every account has been listed, an instance that is missing may only be unseen.
    let all_listed = survey.situation.accounts.iter().all(|account| account.inventory.is_some());
    if !all_listed {
        return;
    }
    let departed: Vec<_> = draft.memory.newcomers.extract_if(.., |key, _| !listed.contains(key.as_str())).collect();
    for (key, newcomer) in departed {
        if draft.memory.joined.contains(&key) && !newcomer.blamed {
            count_waste(survey, &newcomer, draft);
        }
    }
    draft.memory.joined.retain(|key| listed.contains(key.as_str()));
    draft.memory.vacated.retain(|key, _| listed.contains(key.as_str()));
}

/// Nodes that were bought together count once: a purchase is new if it came after the last waste was counted.
fn count_waste(survey: &Survey<'_>, newcomer: &Newcomer, draft: &mut Draft) {
    let Some(pool) = survey.pools.iter().find(|pool| pool.group.name == newcomer.group) else { return };
    let wasted = &mut draft.memory.group(&newcomer.group).wasted;
    if wasted.is_some_and(|(_, counted)| newcomer.seen < counted) {
        return;
    }
    let streak = wasted.map_or(1, |(streak, _)| streak.saturating_add(1));
    *wasted = Some((streak, survey.now));
    let up = &survey.settings.scale_up;
    if up.breaker_threshold > 0 && streak >= up.breaker_threshold {
        let message = format!("{streak} purchases in a row were removed without having run a pod");
        draft.memory.fail(pool.culprit(""), HoldCause::Unused, &message, survey.now, &up.backoff);
    }
}

/// Follows a node from its registration to its first pod.
fn follow_node(survey: &Survey<'_>, member: &Member<'_>, id: tidewater_sim::NodeId, draft: &mut Draft) {
    let Some(newcomer) = draft.memory.newcomers.get_mut(&member.key) else { return };
    let (pool, node) = (&survey.pools[member.pool], survey.snapshot.node(id));
    let mut taints = node.taints.iter().zip(survey.meanings(member, node));
    let undeclared = taints.find(|(_, meaning)| *meaning == Meaning::Undeclared).map(|(taint, _)| taint);
    newcomer.came_up |= node.ready && !survey.meanings(member, node).any(Meaning::passes);

    if !super::headroom::is_empty(survey.snapshot, id) {
        let seen = newcomer.seen;
        draft.memory.newcomers.remove(&member.key);
        draft.memory.group(&pool.group.name).wasted.take_if(|(_, counted)| seen >= *counted);
    } else if newcomer.came_up || member.state == NodeState::Leaving {
    } else if member.state != NodeState::Starting {
        let trouble = undeclared.map_or("is not ready".to_owned(), |taint| format!("still has the taint {taint}"));
        blame(survey, member, &format!("{} {trouble} after its time to start", member.name), draft);
    } else {
        draft.wake_at(survey.startup_deadline(node));
        if let Some(taint) = undeclared {
            let message = format!(
                "new nodes of {} have the taint {}, which nobody declared; they are given time to lose it",
                pool.group.name, taint.key
            );
            draft.notice(NoticeKind::UndeclaredTaint, message);
        }
    }
}

/// Backs an offering off for an instance that did not come up, once for each instance.
fn blame(survey: &Survey<'_>, member: &Member<'_>, message: &str, draft: &mut Draft) {
    let Some(newcomer) = draft.memory.newcomers.get_mut(&member.key).filter(|newcomer| !newcomer.blamed) else {
        return;
    };
    newcomer.blamed = true;
    let (culprit, backoff) = (survey.pools[member.pool].culprit(member.offering), &survey.settings.scale_up.backoff);
    match member.instance.map(|instance| &instance.state) {
        Some(InstanceState::Failed(error)) => draft.memory.launch_failed(culprit, error, survey.now, backoff),
        _ => draft.memory.fail(culprit, HoldCause::NeverJoined, message, survey.now, backoff),
    }
}

/// Checks that nothing can be lost with an instance that has no Node.
pub fn check_disposable(survey: &Survey<'_>, member: &Member<'_>) -> Result<(), Keep> {
    let (Some(instance), memory) = (member.instance, &survey.situation.memory) else { return Ok(()) };
    let group = memory.groups.get(&instance.group);
    if instance.owner == Owner::Group
        && !group.is_some_and(|group| group.has_had_node || group.first_order.or(group.scaled_up).is_some())
    {
        return Err(Keep::UnprovenGroup);
    }
    if let Some(object) = survey.unreadable_on(member.name) {
        return Err(Keep::Unreadable { object: object.name() });
    }
    let is_named = !survey.data_on(member).is_empty()
        || survey.snapshot.pods_without_node(member.name).next().is_some()
        // A Node of its name that was not recognised as its own.
        || survey.snapshot.node_id(member.name).is_some();
    let is_known_empty = memory.vacated.contains_key(&member.key) || is_known_never_to_have_joined(survey, member);
    if is_known_empty && !is_named && !instance.has_volumes && !instance.protected {
        Ok(())
    } else {
        Err(Keep::MayHoldData)
    }
}

/// That takes having followed it from its start. A record that is missing proves nothing: the state may have been
/// lost, or stored before the instance came and its Node was deleted.
fn is_known_never_to_have_joined(survey: &Survey<'_>, member: &Member<'_>) -> bool {
    let memory = &survey.situation.memory;
    let state = member.instance.map(|instance| &instance.state);
    let was_never_made = matches!(state, Some(InstanceState::Placeholder | InstanceState::Failed(_)));
    let first_seen = memory.newcomers.get(&member.key).map_or(survey.now, |newcomer| newcomer.seen);
    // Clouds give the time of creation in whole seconds.
    let is_remembered = memory.lost_at.is_none_or(|lost| member.created.as_second() >= lost.as_second());
    // An instance with no time of its own is dated by when it was first seen, which proves nothing unless we had
    // ordered one by then.
    let first_order = memory.groups.get(&survey.pools[member.pool].group.name).and_then(|group| group.first_order);
    let is_dated = member.instance.is_some_and(|instance| instance.created.is_some())
        || memory.lost_at.is_none()
        || first_order.is_some_and(|ordered| first_seen > ordered);
    !memory.joined.contains(&member.key)
        && (was_never_made || (is_remembered && is_dated && first_seen < member.deadline))
}

/// Until when an instance without a Node is given time to get one.
pub fn last_chance(survey: &Survey<'_>, member: &Member<'_>) -> Timestamp {
    let vacated = survey.situation.memory.vacated.get(&member.key);
    vacated.map_or(member.deadline, |vacated| after(vacated.at, survey.pools[member.pool].provision_time))
}

fn clear_away(survey: &Survey<'_>, member: &Member<'_>, draft: &mut Draft) {
    let pool = &survey.pools[member.pool];
    if let Err(keep) = check_disposable(survey, member) {
        return draft.notice(
            NoticeKind::StrayInstance,
            format!("{} of {} is left alone: {keep}", member.name, pool.group.name),
        );
    }
    let cause = match member.instance.map(|instance| &instance.state) {
        _ if draft.memory.vacated.contains_key(&member.key) => CleanupCause::NodeDeleted,
        Some(InstanceState::Failed(error)) => CleanupCause::Failed(error.clone()),
        _ => CleanupCause::NeverJoined,
    };
    if cause != CleanupCause::NodeDeleted {
        blame(survey, member, &format!("{} did not join within the provision time", member.name), draft);
    } else if survey.now < last_chance(survey, member) {
        return draft.wake_at(last_chance(survey, member));
    }
    if let Some(given_up) = draft.memory.given_up.get(member.name) {
        return draft.wake_at(given_up.until);
    }
    if survey.halt.is_none() && pool.account.failure.is_none() {
        draft.plan.cleanups.push(Cleanup { instance: survey.reference(member), price: member.price.clone(), cause });
    }
}

fn resume(survey: &Survey<'_>, member: &Member<'_>, draft: &mut Draft) {
    let is_stopped = member.instance.is_some_and(|instance| instance.state == InstanceState::Stopped);
    let by_name = survey.pools[member.pool].group.launching == Launching::ByName;
    if !is_stopped || !by_name || member.on_order || survey.halt.is_some() {
        return;
    }
    let Some(newcomer) = draft.memory.newcomers.get_mut(&member.key) else { return };
    match newcomer.resumed.map(|resumed| after(resumed, RESUME_AGAIN)) {
        Some(again) if survey.now < again => draft.wake_at(again),
        _ => {
            newcomer.resumed = Some(survey.now);
            draft.plan.resumptions.push(survey.reference(member));
        }
    }
}

fn watch_gone_nodes(survey: &Survey<'_>, draft: &mut Draft) {
    let earlier = std::mem::take(&mut draft.memory.gone);
    let went_promptly =
        |name: &String| survey.snapshot.node_id(name).is_none() && survey.now < survey.linger_deadline(name);
    draft.memory.nodes_linger &= !earlier.keys().any(went_promptly);
    for machine in survey.machines.iter().filter(|machine| machine.state == NodeState::Gone) {
        let name = survey.snapshot.node(machine.id).name.as_str();
        draft.memory.gone.insert(name.to_owned(), earlier.get(name).copied().unwrap_or(survey.now));
        draft.wake_at(survey.linger_deadline(name));
        if survey.lingers(machine) {
            draft.memory.nodes_linger = true;
            let message = format!("Node {name} lingers though its instance is gone: is a cloud controller running?");
            draft.notice(NoticeKind::NodeLingers, message);
        }
    }
}

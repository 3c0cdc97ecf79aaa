//! Following new instances until they work, and dealing with those that never do.

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_provider::{InstanceState, Launching, Owner};
use tidewater_sim::{NodeId, Taint};

use crate::clock::after;
use crate::memory::Newcomer;
use crate::plan::{Cleanup, CleanupCause, HoldCause, Keep, NodeState, NoticeKind};
use crate::planner::draft::Draft;
use crate::planner::state::taints::Meaning;
use crate::planner::state::{ClusterState, GroupIx, InstanceInfo};
use crate::situation::instance_key;

/// A resumption that a crash interrupted is repeated after this long.
const RESUME_AGAIN: Duration = Duration::from_secs(30);

pub fn follow(state: &ClusterState<'_>, draft: &mut Draft) {
    forget_the_departed(state, draft);
    for instance in state.instances.iter().filter(|instance| instance.listing.is_some()) {
        let has_joined = draft.memory.joined.contains(&instance.key);
        if !has_joined && (instance.node.is_none() || state.now < instance.deadline) {
            let group = state.groups[instance.group].spec.name.clone();
            let newcomer = Newcomer { group, seen: state.now, ..Newcomer::default() };
            draft.memory.newcomers.entry(instance.key.clone()).or_insert(newcomer);
        }
        draft.wake_at(instance.deadline);
        if instance.node.is_some() {
            draft.memory.vacated.remove(&instance.key);
            draft.memory.group(&state.groups[instance.group].spec.name).has_had_node = true;
        }
        match instance.node {
            Some(_) if has_joined && !draft.memory.newcomers.contains_key(&instance.key) => {}
            Some(node) => {
                let culprit = state.groups[instance.group].culprit(instance.offering);
                if draft.memory.joined.insert(instance.key.clone())
                    && draft.memory.failure_of(culprit).is_some_and(|failure| failure.at < instance.created)
                {
                    draft.memory.launch_succeeded(culprit, state.now);
                }
                follow_node(state, instance, node, draft);
            }
            None if instance.state == NodeState::Overdue => clear_away(state, instance, draft),
            None if instance.state == NodeState::Booting => resume(state, instance, draft),
            None => {}
        }
    }
    for group in &state.groups {
        let ready = state.instances_of(group).filter(|instance| instance.state == NodeState::Ready);
        let owed = &mut draft.memory.group(&group.spec.name).restore_to;
        if *owed > 0 && ready.count() as u32 >= (*owed).min(group.spec.min) {
            *owed = 0;
        }
    }
    let unready = state.nodes.iter().filter(|node| node.state == NodeState::Unready);
    let unfit = unready.map(|node| state.snapshot.node(node.id)).filter(|node| node.ready);
    draft.memory.unfit = unfit.map(|node| (node.name.to_string(), state.unready_since(node))).collect();
    watch_gone_nodes(state, draft);
}

/// Drops what is remembered of instances that are gone.
fn forget_the_departed(state: &ClusterState<'_>, draft: &mut Draft) {
    if state.is_all_listed() {
        let listed: FxHashSet<_> = state.instances.iter().map(|instance| instance.key.as_str()).collect();
        draft.memory.newcomers.retain(|key, _| listed.contains(key.as_str()));
        draft.memory.vacated.retain(|key, _| listed.contains(key.as_str()));
        // An instance whose group has left the settings is not followed, but the group may come back.
        let orphans: FxHashMap<_, _> =
            state.orphans.iter().map(|it| (instance_key(&it.listing.group, &it.listing.id), it.node)).collect();
        draft.memory.joined.retain(|key| listed.contains(key.as_str()) || orphans.contains_key(key));
        draft.memory.joined.extend(orphans.into_iter().filter_map(|(key, node)| node.map(|_| key)));
    }
}

/// Follows a node from its registration until it has come up and run a pod.
fn follow_node(state: &ClusterState<'_>, instance: &InstanceInfo<'_>, id: NodeId, draft: &mut Draft) {
    let Some(newcomer) = draft.memory.newcomers.get_mut(&instance.key) else { return };
    let (group, node) = (&state.groups[instance.group].spec.name, state.snapshot.node(id));
    let undeclared = state.taints_of(instance, node).find(|(_, it)| *it == Meaning::Undeclared).map(|(taint, _)| taint);
    let is_tainted = state.taints_of(instance, node).any(|(_, meaning)| meaning.passes());
    newcomer.came_up |= node.ready && !is_tainted;

    let has_pods = state.snapshot.requested(id).workloads.pods > 0;
    if has_pods && instance.state == NodeState::Ready {
        draft.memory.newcomers.remove(&instance.key);
    } else if instance.state == NodeState::Starting {
        draft.wake_at(state.startup_deadline(node));
        if let Some(Taint { key, .. }) = undeclared {
            let message = format!(
                "new nodes of {group} have the taint {key}, which nobody declared; they are given time to lose it"
            );
            draft.notice(NoticeKind::UndeclaredTaint, message);
        }
    } else if !newcomer.came_up && !has_pods && instance.state != NodeState::Leaving {
        let trouble = undeclared.map_or("is not ready".to_owned(), |taint| format!("still has the taint {taint}"));
        blame(state, instance, &format!("{} {trouble} after its time to start", instance.name), draft);
    }
}

/// A group that loses a dead or replaced node at its minimum gets a new one, even if that is not otherwise enforced.
pub fn owe_a_replacement(state: &ClusterState<'_>, group: GroupIx, draft: &mut Draft) {
    let (size, group) = (state.size_of(group), &state.groups[group]);
    let memory = draft.memory.group(&group.spec.name);
    memory.restore_to = memory.restore_to.max(size.min(group.spec.min));
}

/// Backs an offering off for an instance that did not come up, once for each instance.
fn blame(state: &ClusterState<'_>, instance: &InstanceInfo<'_>, message: &str, draft: &mut Draft) {
    let Some(newcomer) = draft.memory.newcomers.get_mut(&instance.key).filter(|newcomer| !newcomer.blamed) else {
        return;
    };
    newcomer.blamed = true;
    let (culprit, backoff) =
        (state.groups[instance.group].culprit(instance.offering), &state.settings.scale_up.backoff);
    match instance.listing.map(|listing| &listing.state) {
        Some(InstanceState::Failed(error)) => draft.memory.launch_failed(culprit, error, state.now, backoff),
        _ => draft.memory.fail(culprit, HoldCause::NeverJoined, message, state.now, backoff),
    }
}

/// Checks that nothing can be lost with an instance that has no Node.
pub fn check_disposable(state: &ClusterState<'_>, instance: &InstanceInfo<'_>) -> Result<(), Keep> {
    let (Some(listing), memory) = (instance.listing, &state.situation.memory) else { return Ok(()) };
    let group = memory.groups.get(&listing.group);
    if listing.owner == Owner::Group
        && !group.is_some_and(|group| group.has_had_node || group.first_order.or(group.scaled_up).is_some())
    {
        return Err(Keep::UnprovenGroup);
    }
    if let Some(object) = state.unreadable_on(instance.name) {
        return Err(Keep::Unreadable { object: object.name() });
    }
    let is_named = !state.data_on(instance).is_empty()
        || state.snapshot.pods_without_node(instance.name).next().is_some()
        // A Node of its name that was not recognised as its own.
        || state.snapshot.node_id(instance.name).is_some();
    let is_known_empty = memory.vacated.contains_key(&instance.key) || is_known_never_to_have_joined(state, instance);
    if is_known_empty && !is_named && !listing.has_volumes && !listing.protected {
        Ok(())
    } else {
        Err(Keep::MayHoldData)
    }
}

/// That takes having followed it from its start. A record that is missing proves nothing: the state may have been
/// lost, or stored before the instance came and its Node was deleted.
fn is_known_never_to_have_joined(state: &ClusterState<'_>, instance: &InstanceInfo<'_>) -> bool {
    let memory = &state.situation.memory;
    let was_never_made = matches!(
        instance.listing.map(|listing| &listing.state),
        Some(InstanceState::Placeholder | InstanceState::Failed(_))
    );
    let first_seen = memory.newcomers.get(&instance.key).map_or(state.now, |newcomer| newcomer.seen);
    // A cloud gives the time of creation in whole seconds, or none at all. Where that leaves open whether the instance
    // came after the loss, it did only if we had ordered one by the time that it was first seen.
    let first_order = memory.groups.get(&state.groups[instance.group].spec.name).and_then(|group| group.first_order);
    let is_remembered = memory.lost_at.is_none_or(|lost| match instance.listing.and_then(|listing| listing.created) {
        Some(created) if created.as_second() != lost.as_second() => created > lost,
        _ => first_order.is_some_and(|ordered| first_seen > ordered),
    });
    // It would have been deleted by then, had anybody been watching.
    let long_overdue = after(instance.deadline, state.groups[instance.group].provision_time);
    let was_followed = first_seen < instance.deadline && memory.restored_at.is_none_or(|at| at < long_overdue);
    !memory.joined.contains(&instance.key) && (was_never_made || (is_remembered && was_followed))
}

/// Until when an instance without a Node is given time to get one.
pub fn last_chance(state: &ClusterState<'_>, instance: &InstanceInfo<'_>) -> Timestamp {
    let vacated = state.situation.memory.vacated.get(&instance.key);
    vacated.map_or(instance.deadline, |vacated| after(vacated.at, state.groups[instance.group].provision_time))
}

fn clear_away(state: &ClusterState<'_>, instance: &InstanceInfo<'_>, draft: &mut Draft) {
    let group = &state.groups[instance.group];
    if let Err(keep) = check_disposable(state, instance) {
        return draft.notice(
            NoticeKind::StrayInstance,
            format!("{} of {} is left alone: {keep}", instance.name, group.spec.name),
        );
    }
    let cause = match instance.listing.map(|listing| &listing.state) {
        _ if draft.memory.vacated.contains_key(&instance.key) => CleanupCause::NodeDeleted,
        Some(InstanceState::Failed(error)) => CleanupCause::Failed(error.clone()),
        _ => CleanupCause::NeverJoined,
    };
    if cause != CleanupCause::NodeDeleted {
        blame(state, instance, &format!("{} did not join within the provision time", instance.name), draft);
    } else if state.now < last_chance(state, instance) {
        return draft.wake_at(last_chance(state, instance));
    }
    let reference = state.reference(instance);
    if let Some(given_up) = draft.memory.given_up.get(&reference.name) {
        return draft.wake_at(given_up.until);
    }
    if state.halt.is_none() && group.account.failure.is_none() {
        if cause == CleanupCause::NodeDeleted {
            owe_a_replacement(state, instance.group, draft);
        }
        draft.plan.cleanups.push(Cleanup { instance: reference, price: instance.price.clone(), cause });
    }
}

fn resume(state: &ClusterState<'_>, instance: &InstanceInfo<'_>, draft: &mut Draft) {
    let is_stopped = instance.listing.is_some_and(|listing| listing.state == InstanceState::Stopped);
    let by_name = state.groups[instance.group].spec.launching == Launching::ByName;
    if !is_stopped || !by_name || instance.on_order || state.halt.is_some() {
        return;
    }
    let Some(newcomer) = draft.memory.newcomers.get_mut(&instance.key) else { return };
    match newcomer.resumed.map(|resumed| after(resumed, RESUME_AGAIN)) {
        Some(again) if state.now < again => draft.wake_at(again),
        _ => {
            newcomer.resumed = Some(state.now);
            draft.plan.resumptions.push(state.reference(instance));
        }
    }
}

fn watch_gone_nodes(state: &ClusterState<'_>, draft: &mut Draft) {
    let earlier = std::mem::take(&mut draft.memory.gone);
    let went_promptly =
        |name: &String| state.snapshot.node_id(name).is_none() && state.now < state.linger_deadline(name);
    draft.memory.nodes_linger &= !earlier.keys().any(went_promptly);
    for node in state.nodes.iter().filter(|node| node.state == NodeState::Gone) {
        let name = state.snapshot.node(node.id).name.as_str();
        draft.memory.gone.insert(name.to_owned(), earlier.get(name).copied().unwrap_or(state.now));
        draft.wake_at(state.linger_deadline(name));
        if state.lingers(node) {
            draft.memory.nodes_linger = true;
            let message = format!("Node {name} lingers though its instance is gone: is a cloud controller running?");
            draft.notice(NoticeKind::NodeLingers, message);
        }
    }
}

//! Following a group's waves, from their purchases until the pods that they moved are ready again.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tidewater_provider::LONGEST_LAG;
use tidewater_sim::{Key, Pod};

use super::due::flaw_of;
use super::{Progress, Queue};
use crate::clock::{after, doubling};
use crate::memory::{Disruption, Phase, Wave};
use crate::plan::{Fate, HoldCause, Keep, NodeState, counted};
use crate::planner::draft::Draft;
use crate::planner::feedback::disruptions::{bought_for, deadline_of};
use crate::planner::scale_down::judge::Proposal;
use crate::planner::scale_down::timing::next_opening;
use crate::planner::scale_down::{Fates, marks};
use crate::planner::scale_up::Market;
use crate::planner::state::ClusterState;
use crate::planner::state::usage::{evictees, is_expendable, workload_of};

pub fn begin(market: &Market<'_>, queue: &Queue<'_>, proposal: &Proposal<'_>) -> Disruption {
    let state = market.state;
    let pods = proposal.remove.iter().flat_map(|old| evictees(state.snapshot, old.id()));
    // Nothing promises an expendable pod a new place.
    let watched = pods.filter(|pod| pod.ready && !is_expendable(pod, state.settings));
    let mut ready: BTreeMap<_, _> = watched.map(|pod| (workload_of(pod), 0)).collect();
    count_ready_pods(state, &mut ready);
    Disruption { wave: Some(Wave { group: queue.name.to_owned(), ready }), ..proposal.begin(market) }
}

fn count_ready_pods(state: &ClusterState<'_>, counts: &mut BTreeMap<Key, u32>) {
    let ready = state.snapshot.pods().filter(|pod| pod.ready && pod.deleted.is_none());
    ready.for_each(|pod| counts.get_mut(&workload_of(pod)).into_iter().for_each(|count| *count += 1));
}

/// The pods made since a wave began that are not ready, in those of its workloads that have fewer ready pods than
/// before. So neither a workload that has been scaled in is waited for, nor the extra pods of one that has grown.
fn unready_pods<'a>(state: &ClusterState<'a>, wave: &Wave, began: Timestamp) -> Vec<&'a Pod> {
    let is_new = |pod: &Pod| pod.created.is_some_and(|created| created.as_second() >= began.as_second());
    let pods = state.snapshot.pods().map(|pod| &**pod).filter(|pod| !pod.ready && pod.deleted.is_none() && is_new(pod));
    let mut pods: Vec<_> = pods.filter(|pod| wave.ready.contains_key(&workload_of(pod))).collect();
    if !pods.is_empty() {
        let mut ready = pods.iter().map(|pod| (workload_of(pod), 0)).collect();
        count_ready_pods(state, &mut ready);
        pods.retain(|pod| ready.get(&workload_of(pod)) < wave.ready.get(&workload_of(pod)));
    }
    pods.sort_by_key(|pod| &pod.key);
    pods
}

/// Moves the group's waves on, and stops its rotation if one has failed.
pub fn follow(state: &ClusterState<'_>, queue: &Queue<'_>, draft: &mut Draft) -> Progress {
    let mut progress = Progress::default();
    let is_seen = state.is_all_listed() && !state.is_stale();
    note_new_settings(queue, draft);
    let is_own = |disruption: &mut Disruption| disruption.wave.as_ref().is_some_and(|wave| wave.group == queue.name);
    let waves: Vec<_> = draft.memory.disruptions.extract_if(.., is_own).collect();
    stop_if_new_nodes_do_not_join(state, queue, &waves, draft);
    for mut disruption in waves {
        if is_seen {
            let Some(phase) = next_phase(state, queue, &disruption, draft) else { continue };
            disruption.phase = phase;
        }
        progress.is_under_way |= disruption.is_under_way();
        if !matches!(disruption.phase, Phase::Done(at) if is_seen && !watch(state, queue, &disruption, at, &mut progress, draft))
        {
            draft.memory.disruptions.push(disruption);
        }
    }

    let memory = queue.memory(draft);
    progress.is_proven = memory.first_success.is_some_and(|since| has_proven_node(state, queue, since));
    memory.stop.take_if(|_| progress.is_proven);
    let stop = memory.stop.clone().filter(|_| memory.first_success.is_none());
    progress.stopped = stop.map(|stop| (stop.cause, stop.until));
    progress
}

/// Whether the group only shrinks, or a node that stays has been made since then and runs a pod that is ready.
fn has_proven_node(state: &ClusterState<'_>, queue: &Queue<'_>, since: Timestamp) -> bool {
    let group = &state.groups[queue.group];
    let new = state.instances_of(group).filter(|instance| instance.created.as_second() >= since.as_second());
    let mut in_use = new.filter_map(|it| it.node).filter(|node| evictees(state.snapshot, *node).any(|pod| pod.ready));
    state.size_of(queue.group) > group.spec.max || in_use.any(|node| queue.is_fresh(node, state))
}

/// New settings may have mended what failed, or broken what worked. So a canary goes first, and at once.
fn note_new_settings(queue: &Queue<'_>, draft: &mut Draft) {
    let group = draft.memory.group(queue.name);
    let (revised, memory) = (group.revised, &mut group.rotation);
    memory.first_success.take_if(|since| *since < revised);
    if let Some(stop) = memory.stop.as_mut().filter(|stop| stop.at < revised) {
        (stop.count, stop.until) = (0, stop.until.min(revised));
    }
}

/// Stops for a time that doubles, once for all that has gone wrong by `at`.
fn stop(state: &ClusterState<'_>, queue: &Queue<'_>, cause: String, at: Timestamp, draft: &mut Draft) {
    let memory = queue.memory(draft);
    let stop = memory.stop.get_or_insert_default();
    if stop.at < at {
        stop.count = stop.count.saturating_add(1);
        (stop.cause, stop.at) = (cause, state.now.max(at));
        stop.until = after(state.now, doubling(state.settings.scale_up.backoff.initial, stop.count));
        memory.first_success = None;
    }
}

/// It does not matter who ordered the node that failed: the next one would fail as well.
fn stop_if_new_nodes_do_not_join(state: &ClusterState<'_>, queue: &Queue<'_>, waves: &[Disruption], draft: &mut Draft) {
    let own = &state.groups[queue.group];
    let bought = waves.iter().filter(|wave| wave.is_under_way()).flat_map(|wave| &wave.buy);
    let bought = bought.filter_map(|(group, offering)| Some(state.group_named(group)?.culprit(offering)));
    let culprits = own.spec.offerings.iter().map(|offering| own.culprit(&offering.id)).chain(bought);
    let failures = culprits.filter_map(|culprit| draft.memory.failure_of(culprit));
    let failures = failures.filter(|failure| failure.cause == HoldCause::NeverJoined && state.now < failure.until);
    if let Some(failure) = failures.max_by_key(|failure| failure.at).cloned() {
        stop(state, queue, failure.message, failure.at, draft);
    }
}

/// `None` for a wave that has come to nothing before it moved a pod.
fn next_phase(state: &ClusterState<'_>, queue: &Queue<'_>, wave: &Disruption, draft: &mut Draft) -> Option<Phase> {
    let old = wave.remove.iter().filter_map(|name| state.node_named(name));
    let staying: Vec<_> = old.clone().filter(|node| node.state == NodeState::Ready).map(|node| node.id).collect();
    let is_draining = old.clone().any(|node| node.state == NodeState::Leaving);
    let (done, names) = (Phase::Done(state.now), wave.remove.join(", "));
    let ended = Some(done).filter(|_| staying.len() < wave.remove.len());
    match wave.phase {
        Phase::Done(at) => return Some(Phase::Done(at)),
        Phase::CalledOff => {
            stop(state, queue, format!("the drain of {names} was called off"), state.now, draft);
            return Some(done);
        }
        _ if is_draining => return Some(Phase::Draining),
        _ if staying.is_empty() => return Some(done),
        Phase::Buying | Phase::Draining => {}
    }

    let new = bought_for(state, wave, &draft.memory);
    if let Some(flaw) = new.iter().find_map(|instance| flaw_of(state, instance, &draft.memory)) {
        stop(state, queue, flaw, state.now, draft);
    }
    let has_failed = wave.buy.iter().any(|(group, offering)| {
        let failure = state.group_named(group).and_then(|group| draft.memory.failure_of(group.culprit(offering)));
        failure.is_some_and(|failure| failure.at >= wave.began)
    });
    let is_lacking = new.len() < wave.buy.len();
    // A cloud may not list what was ordered just before a restart.
    let shown_by = after(wave.began, LONGEST_LAG);
    let is_wanted = staying.iter().all(|node| queue.members.iter().any(|member| member.info.id == *node));
    if queue.memory(draft).stop.as_ref().is_some_and(|stop| stop.at >= wave.began)
        || draft.memory.group(queue.name).revised > wave.began
        || (is_lacking && (has_failed || state.now >= shown_by))
        || !is_wanted
        || next_opening(&queue.rules.windows, state.now) > state.now
    {
        return ended;
    }
    let deadline = deadline_of(state, wave);
    if state.now >= deadline {
        if !wave.buy.is_empty() && state.halt.is_none() {
            stop(state, queue, format!("{names} could not be drained in time"), state.now, draft);
        }
        return ended;
    }
    draft.wake_at(if is_lacking { shown_by } else { deadline });
    let has_arrived = !is_lacking && new.iter().all(|instance| instance.state == NodeState::Ready);
    Some(if has_arrived { Phase::Draining } else { Phase::Buying })
}

/// Watches the pods that a wave has moved: for the provision time, and for as long as any is not ready. Returns whether
/// there is more to watch.
fn watch(
    state: &ClusterState<'_>,
    queue: &Queue<'_>,
    disruption: &Disruption,
    ended: Timestamp,
    progress: &mut Progress,
    draft: &mut Draft,
) -> bool {
    let Some(wave) = &disruption.wave else { return false };
    let ready_by = after(ended, state.groups[queue.group].provision_time);
    draft.wake_at(ready_by);
    let unready = unready_pods(state, wave, disruption.began);
    let Some(first) = unready.first() else {
        let group = draft.memory.group(queue.name);
        let since = group.rotation.stop.as_ref().map_or(group.revised, |stop| stop.at.max(group.revised));
        let is_after_the_stop = group.rotation.stop.as_ref().is_none_or(|stop| stop.at < disruption.began);
        if disruption.began >= since && is_after_the_stop {
            group.rotation.first_success.get_or_insert(disruption.began);
        }
        return state.now < ready_by;
    };
    let nodes = unready.iter().filter_map(|pod| state.snapshot.node_id(pod.node_name.as_ref()?));
    progress.unready_on.get_or_insert_with(FxHashSet::default).extend(nodes);
    // Whatever has succeeded since does not count while these pods are down.
    queue.memory(draft).first_success.take_if(|_| state.now >= ready_by);
    if state.now >= ready_by {
        let place = first.node_name.as_ref().map_or("has no node".to_owned(), |node| format!("is not ready on {node}"));
        let more = (unready.len() > 1).then(|| format!(", like {}", counted(unready.len() - 1, "other moved pod")));
        stop(state, queue, format!("moved pod {} {place}{}", first.key, more.unwrap_or_default()), ready_by, draft);
    }
    true
}

/// Ends a wave whose nodes cannot go after all. Its purchases are wasted unless other pods have taken them.
pub fn end_if_stuck(state: &ClusterState<'_>, queue: &Queue<'_>, fates: &Fates, rest: Duration, draft: &mut Draft) {
    let Some(wave) = draft.memory.waves_of(queue.name).find(|wave| wave.is_under_way()).cloned() else { return };
    let old = wave.remove.iter().filter_map(|name| state.node_named(name)).filter(|it| it.state != NodeState::Gone);
    let keeps: Option<Vec<_>> = (old.clone())
        .map(|node| match fates.get(&node.id) {
            Some(Fate::Kept(keep)) if !marks::is_passing(keep, state) && *keep != Keep::Awaited => Some(keep),
            _ => None,
        })
        .collect();
    let Some(keep) = keeps.as_ref().and_then(|keeps| keeps.first()) else { return };
    let is_unused = |node| evictees(state.snapshot, node).next().is_none();
    let new = bought_for(state, &wave, &draft.memory);
    let is_partly_done = old.count() < wave.remove.len();
    if !is_partly_done && !new.is_empty() && new.iter().all(|instance| instance.node.is_none_or(is_unused)) {
        stop(state, queue, format!("{} cannot go after all: {keep}", wave.remove.join(", ")), state.now, draft);
    }
    draft.memory.disruptions.retain(|other| *other != wave);
    draft.memory.disruptions.extend(is_partly_done.then_some(Disruption { phase: Phase::Done(state.now), ..wave }));
    queue.memory(draft).rests_until = after(state.now, rest);
    draft.wake_soon();
}

pub fn forget_those_of_departed_groups(state: &ClusterState<'_>, draft: &mut Draft) {
    let has_group = |wave: &Wave| !state.is_all_listed() || state.group_named(&wave.group).is_some();
    draft.memory.disruptions.retain(|disruption| disruption.wave.as_ref().is_none_or(has_group));
}

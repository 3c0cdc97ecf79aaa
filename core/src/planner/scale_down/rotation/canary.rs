//! Whether a group's new nodes work: watching the pods that were moved, and stopping the rotation if they do not.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tidewater_sim::{Key, Pod};

use super::{Progress, Queue};
use crate::clock::{after, doubling};
use crate::memory::{Disruption, Phase, Wave};
use crate::plan::{HoldCause, NodeState, counted};
use crate::planner::draft::Draft;
use crate::planner::feedback::disruptions::bought_for;
use crate::planner::scale_down::judge::Proposal;
use crate::planner::state::usage::{evictees, is_expendable, workload_of};
use crate::planner::state::{ClusterState, InstanceInfo};

/// See [`Wave::ready`].
pub fn ready_pods_before(state: &ClusterState<'_>, proposal: &Proposal<'_>) -> BTreeMap<Key, u32> {
    let pods = proposal.remove.iter().flat_map(|old| evictees(state.snapshot, old.id()));
    // Nothing promises an expendable pod a new place.
    count_ready_pods(state, pods.map(|pod| &**pod).filter(|pod| pod.ready && !is_expendable(pod, state.settings)))
}

/// How many ready pods each of these pods' workloads has.
fn count_ready_pods<'a>(state: &ClusterState<'_>, of: impl Iterator<Item = &'a Pod>) -> BTreeMap<Key, u32> {
    let mut counts: BTreeMap<_, _> = of.map(|pod| (workload_of(pod), 0)).collect();
    if !counts.is_empty() {
        let ready = state.snapshot.pods().filter(|pod| pod.ready && pod.deleted.is_none());
        ready.for_each(|pod| counts.get_mut(&workload_of(pod)).into_iter().for_each(|count| *count += 1));
    }
    counts
}

/// Watches the pods of each wave that has ended: for the provision time, and for as long as any is not ready. Drops
/// the waves of which there is no more to watch.
pub fn judge(state: &ClusterState<'_>, queue: &Queue<'_>, waves: &mut Vec<Disruption>, draft: &mut Draft) -> Progress {
    let mut progress = Progress { is_under_way: waves.iter().any(Disruption::is_under_way), ..Progress::default() };
    let has_ended = waves.iter().any(|wave| !wave.is_under_way());
    let all_pods = state.snapshot.pods().take_while(|_| has_ended).map(|pod| &**pod);
    let unready: Vec<_> = all_pods.filter(|pod| !pod.ready && pod.deleted.is_none()).collect();
    let (mut successes, mut is_overdue) = (Vec::new(), false);
    waves.retain(|disruption| {
        let (Some(wave), Phase::Done(ended)) = (&disruption.wave, disruption.phase) else { return true };
        let ready_by = after(ended, state.groups[queue.group].provision_time);
        draft.wake_at(ready_by);
        let laggards = laggards(state, &unready, wave, disruption.began);
        let Some(first) = laggards.iter().min_by_key(|pod| &pod.key) else {
            // A wave that moved no ready pod has shown nothing.
            successes.extend((!wave.ready.is_empty() && queue.is_seen(state)).then_some(disruption.began));
            return state.now < ready_by || !queue.is_seen(state);
        };
        let nodes = laggards.iter().filter_map(|pod| state.snapshot.node_id(pod.node_name.as_ref()?));
        progress.unready_on.get_or_insert_default().extend(nodes);
        if state.now >= ready_by && queue.is_seen(state) {
            let place = first.node_name.as_ref().map_or("has no node".into(), |node| format!("is not ready on {node}"));
            let more = (laggards.len() > 1).then(|| format!(", like {}", counted(laggards.len() - 1, "other")));
            stop(state, queue, format!("moved pod {} {place}{}", first.key, more.unwrap_or_default()), ready_by, draft);
            is_overdue = true;
        }
        true
    });

    let group = draft.memory.group(queue.name);
    let (revised, memory) = (group.revised, &mut group.rotation);
    let counts = |began: &Timestamp| *began >= revised && memory.stop.as_ref().is_none_or(|stop| stop.at < *began);
    let earliest = memory.first_success.into_iter().chain(successes).filter(counts).min();
    memory.first_success = earliest.filter(|_| !is_overdue);
    progress.has_succeeded = memory.first_success.is_some();
    progress.is_proven = memory.first_success.is_some_and(|since| has_proven_node(state, queue, since));
    memory.stop.take_if(|_| progress.is_proven);
    memory.suspects.retain(|name| !queue.is_seen(state) || (memory.stop.is_some() && state.node_named(name).is_some()));

    // The record of a failure stays until a wave has proven a node, so that the next back-off is longer.
    let is_over = |at, until| !is_overdue && until <= state.now && has_proven_node(state, queue, at);
    let stop = memory.stop.clone().filter(|stop| !progress.has_succeeded && !is_over(stop.at, stop.until));
    progress.stopped = stop.map(|stop| (stop.cause, stop.until));
    progress.suspects = memory.suspects.iter().filter_map(|name| state.snapshot.node_id(name)).collect();
    progress
}

/// Of the pods that are not ready, those made since a wave began whose workloads have fewer ready pods than before it.
/// So neither a workload that has been scaled in is waited for, nor the extra pods of one that has grown. But growth
/// must not hide a new node on which no pod at all is ready.
fn laggards<'a>(state: &ClusterState<'_>, unready: &[&'a Pod], wave: &Wave, began: Timestamp) -> Vec<&'a Pod> {
    let is_new = |pod: &Pod| pod.created.is_some_and(|created| created.as_second() >= began.as_second());
    let moved = unready.iter().copied().filter(|pod| is_new(pod) && wave.ready.contains_key(&workload_of(pod)));
    let ready = count_ready_pods(state, moved.clone());
    let is_on_barren_node = |pod: &Pod| {
        let node = pod.node_name.as_ref().and_then(|name| state.snapshot.node_id(name));
        node.filter(|node| state.instance_of(*node).is_some_and(|it| it.created.as_second() >= began.as_second()))
            .is_some_and(|node| !evictees(state.snapshot, node).any(|other| other.ready))
    };
    moved
        .filter(|pod| ready.get(&workload_of(pod)) < wave.ready.get(&workload_of(pod)) || is_on_barren_node(pod))
        .collect()
}

/// Whether a node that stays has been made since then and runs a ready pod. If the group is to shrink, its successors
/// are in other groups.
fn has_proven_node(state: &ClusterState<'_>, queue: &Queue<'_>, since: Timestamp) -> bool {
    let is_too_large = state.is_above_maximum(queue.group);
    let is_successor = |instance: &&InstanceInfo<'_>| {
        (instance.group == queue.group || is_too_large)
            && instance.state == NodeState::Ready
            && instance.created.as_second() >= since.as_second()
    };
    let new = state.instances.iter().filter(is_successor).filter_map(|instance| instance.node);
    new.filter(|node| !queue.causes.contains_key(node)).any(|node| evictees(state.snapshot, node).any(|pod| pod.ready))
}

/// New settings may have mended what failed, so the next canary goes at once.
pub fn note_new_settings(queue: &Queue<'_>, draft: &mut Draft) {
    let group = draft.memory.group(queue.name);
    if let Some(stop) = group.rotation.stop.as_mut().filter(|stop| stop.at < group.revised) {
        (stop.count, stop.until) = (0, stop.until.min(group.revised));
    }
}

/// Stops for a time that doubles, once for all that has gone wrong by `at`.
pub fn stop(state: &ClusterState<'_>, queue: &Queue<'_>, cause: String, at: Timestamp, draft: &mut Draft) {
    let stop = queue.memory(draft).stop.get_or_insert_default();
    if stop.at < at {
        stop.count = stop.count.saturating_add(1);
        (stop.cause, stop.at) = (cause, state.now.max(at));
        stop.until = after(state.now, doubling(state.settings.scale_up.backoff.initial, stop.count));
    }
}

/// Keeps later waves off the nodes that a failed one has bought.
pub fn suspect_new_nodes(state: &ClusterState<'_>, queue: &Queue<'_>, wave: &Disruption, draft: &mut Draft) {
    let new = bought_for(state, wave, &draft.memory);
    queue.memory(draft).suspects.extend(new.iter().map(|instance| instance.name.to_owned()));
}

/// It does not matter who ordered the node that failed: the next one would fail as well.
pub fn stop_if_new_nodes_do_not_join(
    state: &ClusterState<'_>,
    queue: &Queue<'_>,
    waves: &[Disruption],
    draft: &mut Draft,
) {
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

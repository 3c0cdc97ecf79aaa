//! Pods that stay pending although a plan has provided for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tidewater_sim::{Filter, NodeId, Pod, Snapshot};

use crate::clock::{after, between, doubling};
use crate::memory::Misses;
use crate::names::RETRY_TAINT;
use crate::plan::{Mark, MarkChange, NodeState, NoticeKind, Outcome};
use crate::planner::draft::Draft;
use crate::planner::forecast::Forecast;
use crate::planner::scale_up::Market;
use crate::planner::state::ClusterState;
use crate::planner::state::usage::is_scheduled_workload;
use crate::{Memory, Settings};

/// How long a pod that fits may stay pending before the scheduler is made to try it again. The wait then doubles.
const FIRST_RETRY: Duration = Duration::from_secs(5);
/// When the operator is told instead. By then the cause is not a race.
const LAST_RETRY: Duration = Duration::from_mins(2);

/// Counts, for each pod that waits for a new node, whether the newest node of that offering has turned out not to take
/// it. Usually a lesson explains that, and the next purchase is a better one. This count bounds the cases that none does.
///
/// The node is judged as it will be once it has started, and without the pods that the scheduler has put on it. So it is
/// no miss if others have taken the room, or if the pod has gone or found another place. An order is missed only once.
pub fn count_misses(market: &Market<'_>, forecast: &Forecast, draft: &mut Draft) {
    let (state, memory) = (market.state, &mut draft.memory);
    let pending = |key| state.snapshot.pod(key).filter(|pod| pod.node_name.is_none());
    memory.misses.retain(|key, misses| {
        state.snapshot.pod(key).is_some_and(|pod| pod.node_name.is_none() && pod.uid == misses.uid)
    });

    let mut by_offering = BTreeMap::<_, Vec<_>>::new();
    for load in &memory.loads {
        by_offering.entry((&load.group, &load.offering)).or_default().extend(load.pods.iter().filter_map(pending));
    }
    for ((group, offering), pods) in by_offering {
        let instances = state.group_named(group).into_iter().flat_map(|group| state.instances_of(group));
        let own = instances.filter(|it| {
            it.offering == offering && matches!(it.state, NodeState::Booting | NodeState::Starting | NodeState::Ready)
        });
        // While the newest is still booting, it may be the one that these pods wait for.
        let newest = own.max_by_key(|instance| instance.created);
        let Some((instance, id)) = newest.and_then(|instance| Some((instance, instance.node?))) else { continue };
        let (node, mut snapshot) = (state.snapshot.node(id), forecast.snapshot.clone());
        // A cordon on a node that has worked is an operator's, and says nothing about the next node.
        if node.unschedulable && !memory.newcomers.contains_key(&instance.key) {
            continue;
        }
        let scheduled = state.snapshot.pods_on(id).filter(|pod| is_scheduled_workload(pod));
        scheduled.for_each(|pod| snapshot.unplace(pod, id));
        let mut bare = snapshot.clone();
        snapshot.pods_on(id).for_each(|pod| bare.unplace(pod, id));
        for pod in pods.into_iter().filter(|pod| pod.created <= node.created) {
            let is_missed = match rejecting_filter(&mut snapshot, pod, id) {
                None | Some(Filter::PodTopologySpread) => false,
                // Only the pods that come with the node will be on the next one too.
                Some(Filter::InterPodAffinity) => rejecting_filter(&mut bare, pod, id).is_none(),
                Some(_) => true,
            };
            if is_missed {
                let misses = memory.misses.entry(pod.key.clone()).or_default();
                if misses.node != node.name && (misses.count == 0 || misses.has_reordered) {
                    let (uid, node, count) =
                        (pod.uid.to_string(), node.name.to_string(), misses.count.saturating_add(1));
                    *misses = Misses { uid, count, node, at: state.now, has_reordered: false };
                }
            }
        }
    }
    let backs_off = |key| pending(key).and_then(|pod| backs_off_until(pod, memory, state.settings)) > Some(state.now);
    if let Some((pod, misses)) = memory.misses.iter().find(|(key, _)| backs_off(key)) {
        let message = format!(
            "pod {pod} has not fitted {} nodes that were bought for it, the last being {}; it buys no other for a while",
            misses.count, misses.node
        );
        draft.notice(NoticeKind::BreakerOpen, message);
    }
}

fn rejecting_filter(snapshot: &mut Snapshot, pod: &Arc<Pod>, node: NodeId) -> Option<Filter> {
    let probe = snapshot.probe(pod);
    snapshot.check(&probe, node).err().filter(|_| probe.blocked().is_none()).map(|rejection| rejection.filter())
}

/// Notes the pods that have missed a node and get another.
pub fn note_reorders(draft: &mut Draft) {
    for pod in draft.plan.purchases.iter().flat_map(|purchase| purchase.loads.iter().flatten()) {
        draft.memory.misses.get_mut(pod).into_iter().for_each(|misses| misses.has_reordered = true);
    }
}

/// Until when a pod buys nothing, because it has missed too many nodes.
pub fn backs_off_until(pod: &Pod, memory: &Memory, settings: &Settings) -> Option<Timestamp> {
    let (up, misses) = (&settings.scale_up, memory.misses.get(&pod.key)?);
    let beyond = misses.count.checked_sub(up.breaker_threshold).filter(|_| up.breaker_threshold > 0)?;
    Some(after(misses.at, doubling(up.backoff.max, beyond + 1)))
}

/// Gets the scheduler to try again the pods that fit a working node, and tells the operator if that does not help.
///
/// kube-scheduler requeues pods for a deleted Node before it takes that Node out of its cache. A pod whose spread was
/// waiting for just that can be refused once more, and then waits five minutes for the scheduler's sweep. Any change
/// to a node's taints requeues it, and updating Nodes is within Cluster Autoscaler's permissions.
pub fn retry_the_overlooked(state: &ClusterState<'_>, draft: &mut Draft) {
    let (earlier, mut real) = (std::mem::take(&mut draft.memory.overlooked), state.snapshot.clone());
    let fitting = draft.plan.pods.iter().filter_map(|set| match &set.outcome {
        Outcome::Fits { node } => Some((state.snapshot.pod(&set.pods.first()?.key)?, state.snapshot.node_id(node)?)),
        _ => None,
    });
    // The forecast may count on room that is still to be freed.
    let fitting: Vec<_> = fitting
        .filter(|(pod, node)| {
            pod.unschedulable && {
                let probe = real.probe(pod);
                real.fits(&probe, *node)
            }
        })
        .collect();

    let mut retry_on = None;
    for (pod, node) in fitting {
        let node = &state.snapshot.node(node).name;
        let (since, mut due) = earlier.get(&pod.key).copied().unwrap_or((state.now, after(state.now, FIRST_RETRY)));
        let waited = between(since, state.now);
        if waited >= LAST_RETRY {
            let message = format!(
                "pod {} fits on a working node, but scheduler {} does not place it",
                pod.key,
                pod.scheduler_name()
            );
            draft.notice(NoticeKind::PodStaysPending, message);
        } else if state.now >= due {
            (retry_on, due) = (Some(node), after(since, (waited * 2).min(LAST_RETRY)));
        }
        draft.wake_at(due);
        draft.memory.overlooked.insert(pod.key.clone(), (since, due));
    }
    let tainted = state.snapshot.nodes().filter(|(_, node)| node.has_taint(RETRY_TAINT)).map(|(_, node)| &node.name);
    let changes = tainted.map(|node| (node, MarkChange::EndRetry));
    let changes = changes.chain(retry_on.filter(|_| state.halt.is_none()).map(|node| (node, MarkChange::RetryPods)));
    draft.plan.marks.extend(changes.map(|(node, change)| Mark { node: node.to_string(), change }));
}

//! Following each disruption through its phases, and regretting those that did not work out.
//!
//! A regret is held against the workloads that were moved, and not against the node, which is a new one each time.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use tidewater_sim::{Key, Pod};

use crate::Memory;
use crate::clock::{after, between, doubling};
use crate::memory::{Disruption, Phase};
use crate::plan::{NodeState, NoticeKind, Outcome, PurchaseCause, RemovalCause, time};
use crate::planner::draft::{Draft, SOON};
use crate::planner::state::ClusterState;
use crate::planner::state::usage::workload_of;

/// How long the old nodes of a consolidation have to go, once the new ones are due.
const PATIENCE: Duration = Duration::from_hours(1);
/// For how long after its nodes have gone a purchase may still be a disruption's doing.
const AFTERMATH: Duration = Duration::from_mins(1);
/// The first hold, in recheck times. Each try takes about an unneeded time and a boot, and the hold should outlast it.
const FIRST_HOLD: u32 = 6;
/// A regret is forgotten this long after its hold, or as long after as that lasted.
const REMEMBERED: Duration = Duration::from_hours(24);

pub fn follow(state: &ClusterState<'_>, draft: &mut Draft) {
    draft.memory.regrets.retain(|_, it| state.now < after(it.until, REMEMBERED.max(between(it.at, it.until))));
    for mut disruption in std::mem::take(&mut draft.memory.disruptions) {
        match next_phase(state, &disruption, draft) {
            Some(Phase::CalledOff) => {
                regret(state, &disruption, &disruption.workloads, "was called off", &mut draft.memory)
            }
            Some(phase) => {
                disruption.phase = phase;
                draft.memory.disruptions.push(disruption);
            }
            None => {}
        }
    }
}

/// `None` once there is nothing more to follow.
fn next_phase(state: &ClusterState<'_>, disruption: &Disruption, draft: &mut Draft) -> Option<Phase> {
    let nodes = disruption.remove.iter().filter_map(|name| state.node_named(name));
    let remains = nodes.clone().any(|node| matches!(node.state, NodeState::Ready | NodeState::Leaving));
    match disruption.phase {
        Phase::CalledOff => Some(Phase::CalledOff),
        Phase::Done(at) => Some(Phase::Done(at)).filter(|_| state.now < after(at, AFTERMATH)),
        _ if !remains => Some(Phase::Done(state.now)),
        _ if disruption.reason == RemovalCause::Replaced => phase_of_consolidation(state, disruption, draft),
        // One that was given up before its first eviction has done no harm.
        _ => nodes.clone().any(|node| node.state == NodeState::Leaving).then_some(Phase::Draining),
    }
}

fn phase_of_consolidation(state: &ClusterState<'_>, disruption: &Disruption, draft: &mut Draft) -> Option<Phase> {
    let bought = disruption.buy.iter().filter_map(|(group, offering)| Some((state.group_named(group)?, offering)));
    let has_failed = bought.clone().any(|(group, offering)| {
        draft.memory.failure_of(group.culprit(offering)).is_some_and(|failure| failure.at >= disruption.began)
    });
    if has_failed || !state.settings.consolidation.enabled {
        return None;
    }
    let deadline = after(disruption.began, state.settings.health.provision_time.saturating_add(PATIENCE));
    draft.wake_at(deadline);
    let mut instances = bought.flat_map(|(group, _)| state.instances_of(group));
    Some(if state.now >= deadline {
        Phase::CalledOff
    } else if instances.any(|instance| matches!(instance.state, NodeState::Booting | NodeState::Starting)) {
        Phase::Buying
    } else {
        Phase::Draining
    })
}

/// Regrets the disruptions whose pods have found no room, or may have taken the headroom that this plan buys again.
pub fn regret_what_led_to_purchases(state: &ClusterState<'_>, draft: &mut Draft) {
    let Draft { plan, memory } = draft;
    let buys_headroom = plan.purchases.iter().any(|purchase| purchase.cause == PurchaseCause::Headroom);
    for disruption in memory.disruptions.clone().iter().filter(|disruption| disruption.phase != Phase::Buying) {
        // Until the node is gone, a pod may only be waiting for its claim to be deleted.
        let has_no_room = |outcome: &Outcome| {
            matches!(outcome, Outcome::Bought { .. }) || (*outcome == Outcome::Unserved && !disruption.is_under_way())
        };
        let pods = plan.pods.iter().filter(|set| has_no_room(&set.outcome)).flat_map(|set| &set.pods);
        let is_new =
            |pod: &&Pod| pod.created.is_some_and(|created| created.as_second() >= disruption.began.as_second());
        let stranded =
            pods.filter_map(|pod| state.snapshot.pod(&pod.key).map(|pod| &**pod)).filter(is_new).map(workload_of);
        let stranded: BTreeSet<_> = stranded.filter(|workload| disruption.workloads.contains(workload)).collect();
        regret(state, disruption, &stranded, "left a pod without room", memory);
        if buys_headroom {
            regret(state, disruption, &disruption.workloads, "led to a purchase of headroom", memory);
        }
    }
    let held = memory.regrets.iter().filter(|(_, regret)| state.now < regret.until);
    let held = held.map(|(workload, it)| format!("{workload} is not moved before {}: {}", time(&it.until), it.cause));
    held.collect::<Vec<_>>().into_iter().for_each(|message| draft.notice(NoticeKind::DisruptionRegretted, message));
}

/// Holds workloads for a time that doubles, once for each disruption.
fn regret(
    state: &ClusterState<'_>,
    disruption: &Disruption,
    workloads: &BTreeSet<Key>,
    what: &str,
    memory: &mut Memory,
) {
    let first = state.settings.scale_down.recheck_time.max(SOON).saturating_mul(FIRST_HOLD);
    for workload in workloads {
        let regret = memory.regrets.entry(workload.clone()).or_default();
        if regret.count == 0 || regret.at < disruption.began {
            regret.cause = format!("the removal of {} {what}", disruption.remove.join(", "));
            regret.count = regret.count.saturating_add(1);
            (regret.at, regret.until) = (state.now, after(state.now, doubling(first, regret.count)));
        }
    }
}

/// Until when a pod is not to be moved to save money.
pub fn held_until(pod: &Pod, memory: &Memory) -> Option<Timestamp> {
    let keys = [Some(workload_of(pod)), pod.node_name.clone().map(Key::global)];
    keys.iter().flatten().filter_map(|key| memory.regrets.get(key)).map(|regret| regret.until).max()
}

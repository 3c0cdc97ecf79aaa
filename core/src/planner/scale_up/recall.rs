//! Calling off a drain for a pending pod, instead of buying a node like the one that goes. The node is still there, and
//! paid for.
//!
//! That is done for the drain's own pods, if the scheduler has not found the room that the judge found. It is done for
//! any pod if the drain only waits for a slow one, since the node would stay for long anyway.

use std::sync::Arc;

use tidewater_sim::packing::ClassId;
use tidewater_sim::{NodeId, Pod};

use super::Packing;
use crate::Memory;
use crate::plan::{Mark, MarkChange, NodeState};
use crate::planner::draft::Draft;
use crate::planner::feedback::node_pods;
use crate::planner::forecast::{Arrival, ForecastNode, without_removal_marks};
use crate::planner::scale_down::volumes;
use crate::planner::state::InstanceInfo;
use crate::planner::state::usage::{ends_soon, waits_for_a_slow_pod, workload_of};

/// Takes back the cheapest nodes that serve such pods.
pub fn take_back_nodes(packing: &mut Packing<'_>, draft: &mut Draft) {
    let state = packing.market.state;
    if packing.packer.demand.is_met() || state.halt.is_some() {
        return;
    }
    let mut leaving: Vec<_> =
        state.instances.iter().filter(|it| it.state == NodeState::Leaving && it.counts()).collect();
    leaving.sort_by_key(|instance| instance.price.as_ref().map(|price| price.hourly.to_bits()));
    for instance in leaving {
        if let Some(id) = take_back(packing, instance, &draft.memory) {
            let (group, arrival) = (Some(instance.group), Arrival::Coming);
            packing.nodes.push(ForecastNode { id, group, offer: None, arrival, awaited: true });
            draft.plan.marks.push(Mark { node: instance.name.to_owned(), change: MarkChange::CallOff });
        }
    }
}

/// Puts a node back into the forecast, if it takes such a pod.
fn take_back(packing: &mut Packing<'_>, instance: &InstanceInfo<'_>, memory: &Memory) -> Option<NodeId> {
    let (state, demand, snapshot) = (packing.market.state, &packing.packer.demand, &mut packing.packer.snapshot);
    let leaving = instance.node.filter(|node| state.snapshot.node(*node).ready)?;
    let drain = memory.disruptions.iter().find(|disruption| disruption.removes(instance.name));
    let is_slow = waits_for_a_slow_pod(state.snapshot, leaving, state.now);
    // A pod whose claim goes with the node is meant to wait for that.
    let claims: Vec<_> = volumes::pinned_claims(state, instance).collect();
    let may_recall = |pod: &Arc<Pod>| {
        (is_slow || drain.is_some_and(|drain| drain.workloads.contains(&workload_of(pod))))
            && pod.claims().all(|used| !claims.contains(&used.claim))
    };
    let stranded: Vec<ClassId> =
        demand.open_classes().filter(|class| demand.class(*class).pods.iter().any(may_recall)).collect();
    if stranded.is_empty() {
        return None;
    }

    let before = snapshot.checkpoint();
    let id = snapshot.add_node(Arc::new(without_removal_marks(state.snapshot.node(leaving))));
    // Of a released pod and its successor, only one is left once the drain is off.
    let stays = |pod: &&Arc<Pod>| !ends_soon(pod, state.now) && pod.origin().is_none();
    state.snapshot.pods_on(leaving).filter(stays).for_each(|pod| snapshot.place(pod, id));
    node_pods::add_missing(snapshot, id, memory, &state.groups[instance.group].spec.name);
    packing.grant(stranded.into_iter().map(|class| (id, class, u32::MAX)).collect());
    if packing.has_load(id) {
        packing.packer.snapshot.commit(before);
        Some(id)
    } else {
        packing.packer.snapshot.rollback(before);
        None
    }
}

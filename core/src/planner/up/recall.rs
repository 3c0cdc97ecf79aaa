//! Calling off a drain that has stranded one of its own pods, instead of buying a node like the one that goes.
//!
//! The scheduler does not always find the room that the rehearsal found. The node is still there, and paid for.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidewater_sim::{Key, NodeId};

use super::Basket;
use crate::plan::{Mark, MarkChange, NodeState};
use crate::planner::draft::Draft;
use crate::planner::outlook::{Arrival, Host, add_missing_daemons, without_removal_marks};
use crate::planner::usage::ends_soon;

/// Takes back the cheapest nodes that serve such pods.
pub fn take_back_nodes(basket: &mut Basket<'_>, draft: &mut Draft) {
    let survey = basket.market.survey;
    if draft.memory.drains.is_empty() || survey.halt.is_some() {
        return;
    }
    let mut leaving: Vec<_> =
        survey.members.iter().filter(|it| it.state == NodeState::Leaving && it.counts()).collect();
    leaving.sort_by_key(|member| member.price.as_ref().map(|price| price.hourly.to_bits()));
    for member in leaving {
        if let Some((node, controllers)) = member.node.zip(draft.memory.drains.get(member.name))
            && let Some(id) = serve_from(basket, node, controllers)
        {
            let (pool, arrival) = (Some(member.pool), Arrival::Coming);
            basket.hosts.push(Host { id, machine: None, pool, offer: None, arrival, awaited: true });
            draft.plan.marks.push(Mark { node: member.name.to_owned(), change: MarkChange::UndoRemoval });
        }
    }
}

/// Puts a node back into the outlook, if it takes a pending pod of one of these controllers.
fn serve_from(basket: &mut Basket<'_>, leaving: NodeId, controllers: &BTreeSet<Key>) -> Option<NodeId> {
    let (survey, demand, snapshot) = (basket.market.survey, &basket.packer.demand, &mut basket.packer.snapshot);
    let is_evicted = |class: &usize| {
        demand.class(*class).pods.iter().any(|pod| pod.owner_key().is_some_and(|key| controllers.contains(&key)))
    };
    let stranded: Vec<_> = demand.open_classes().filter(is_evicted).collect();
    let node = Some(survey.snapshot.node(leaving)).filter(|node| node.ready && !stranded.is_empty())?;

    let before = snapshot.checkpoint();
    let id = snapshot.add_node(Arc::new(without_removal_marks(node)));
    survey.snapshot.pods_on(leaving).filter(|pod| !ends_soon(pod, survey.now)).for_each(|pod| snapshot.place(pod, id));
    add_missing_daemons(snapshot, id);
    basket.grant(stranded.into_iter().map(|class| (id, class, u32::MAX)).collect());
    if basket.has_load(id) {
        basket.packer.snapshot.commit(before);
        Some(id)
    } else {
        basket.packer.snapshot.rollback(before);
        None
    }
}

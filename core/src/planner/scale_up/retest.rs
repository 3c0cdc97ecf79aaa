//! Putting a lesson to the test with one order, when nothing else keeps a pod pending.
//!
//! A lesson may rest on one bad node, which must not disable its group. So the first test comes after the usual
//! back-off. If that node is no better, the lesson is probably right, and further tests are hours and then days apart.

use jiff::Timestamp;

use super::Packing;
use crate::clock::{after, doubling};
use crate::memory::Retest;
use crate::plan::{NodeState, PurchaseCause};
use crate::planner::draft::Draft;
use crate::planner::feedback::templates;
use crate::planner::state::ClusterState;

pub fn buy(packing: &mut Packing<'_>, draft: &mut Draft) {
    let (state, offers) = (packing.market.state, packing.market.offers);
    let (demand, backoff) = (&packing.packer.demand, &state.settings.scale_up.backoff);
    follow_earlier_orders(state, draft);

    let (mut snapshot, mut doubted) = (packing.packer.snapshot.clone(), Vec::new());
    let may_be_bought = |offer: &_| !demand.is_met() && packing.ceiling.allows(offer).is_ok() && offer.hold.is_none();
    for (ix, offer) in offers.iter_enumerated().filter(|(_, offer)| may_be_bought(offer)) {
        let hoped_for = templates::hoped_for(state, &draft.memory, &state.groups[offer.group], offer.offering);
        let before = snapshot.checkpoint();
        let (hope, expectation) =
            (hoped_for.add_to(&mut snapshot, "hoped for"), offer.template.add_to(&mut snapshot, "expected"));
        let mut classes = demand.open_classes().map(|class| demand.class(class));
        let class =
            classes.find(|class| snapshot.fits(&class.probe, hope) && !snapshot.fits(&class.probe, expectation));
        snapshot.rollback(before);
        if let Some(pod) = class.map(|class| &class.example().key) {
            let first = || Retest { due: after(state.now, backoff.initial), count: 0, ordered: None, pod: pod.clone() };
            let Retest { due, count, .. } = *draft.memory.group(&offer.spec.name).retest.get_or_insert_with(first);
            draft.wake_at(due);
            doubted.push((ix, pod, due, count));
        }
    }

    doubted.sort_by(|a, b| offers.weight(a.0).total_cmp(&offers.weight(b.0)));
    let Some(&(cheapest, pod, _, count)) = doubted.iter().find(|(_, _, due, _)| *due <= state.now) else { return };
    // One order goes out at a time, since its node may serve the pods that wait for the other groups too.
    for (offer, ..) in &doubted {
        let retest = draft.memory.group(&offers[*offer].spec.name).retest.as_mut();
        retest.into_iter().for_each(|retest| retest.due = retest.due.max(after(state.now, backoff.initial)));
    }
    // An order that brings no node has tested nothing, and is repeated.
    let due = after(state.now, state.groups[offers[cheapest].group].provision_time.saturating_add(backoff.initial));
    let next = Retest { due, count, ordered: Some(state.now), pod: pod.clone() };
    draft.memory.group(&offers[cheapest].spec.name).retest = Some(next);
    // A group's offerings take turns.
    let own = doubted.iter().map(|(offer, ..)| *offer).filter(|offer| offers[*offer].group == offers[cheapest].group);
    packing.cause = PurchaseCause::Retest;
    packing.buy_empty(own.cycle().nth(count as usize).unwrap_or(cheapest));
}

/// Forgets a test whose pod runs, and puts the next one off if a node has come and the pod still waits.
fn follow_earlier_orders(state: &ClusterState<'_>, draft: &mut Draft) {
    for group in &state.groups {
        let Some(memory) = draft.memory.groups.get_mut(&group.spec.name) else { continue };
        memory.retest.take_if(|retest| state.snapshot.pod(&retest.pod).is_some_and(|pod| pod.node_name.is_some()));
        let Some(retest) = &mut memory.retest else { continue };
        let has_come = |ordered: &mut Timestamp| {
            state
                .instances_of(group)
                .any(|it| it.state == NodeState::Ready && it.created.as_second() >= ordered.as_second())
        };
        if let Some(ordered) = retest.ordered.take_if(has_come) {
            retest.count = retest.count.saturating_add(1);
            retest.due = after(ordered, doubling(state.settings.scale_up.backoff.reset, retest.count));
        }
    }
}

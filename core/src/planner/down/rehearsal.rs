//! The last check before a removal: would the real scheduler find the room that we found?
//!
//! It spreads pods and takes them as they come. So the rehearsal places them its way and in the worst order, smallest
//! first. A removal that passes is unlikely to strand a pod and buy its node back.

use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_sim::{NodeId, Resources, Snapshot};

use super::rehome::{self, Seats};
use super::screen::Candidate;
use super::spare_room::{SpareRoom, lacks_a_node};
use crate::plan::Keep;
use crate::planner::chooser::LikeTheScheduler;
use crate::planner::headroom;
use crate::planner::outlook::Host;
use crate::planner::survey::Survey;

/// `shunned` are the nodes that will have the soft taint.
pub fn rehearse(
    survey: &Survey<'_>,
    snapshot: &Snapshot,
    hosts: &[Host],
    shunned: &FxHashSet<NodeId>,
    leaving: &[&Candidate<'_>],
) -> Result<Seats, Keep> {
    let spare_room = SpareRoom::new(survey, hosts);
    let (mut snapshot, spare_before, mut seats) = (snapshot.clone(), spare_room.shortfalls(snapshot), Seats::new());
    let pods = rehome::lift(&mut snapshot, leaving);
    if !pods.is_empty() {
        let mut lent = FxHashMap::<_, Resources>::default();
        if pods.iter().any(|pod| !pod.may_preempt()) {
            restore_expendables(survey, &mut snapshot);
        } else {
            survey.expendables().for_each(|(pod, node)| lent.entry(node).or_default().add(pod.requests()));
        }
        // The scheduler breaks ties by chance, and the first node wins them here, so the worst choice comes first.
        let mut working: Vec<_> = hosts.iter().filter(|host| host.works()).collect();
        working
            .sort_by_key(|host| !host.pool.is_some_and(|pool| headroom::is_kept(&survey.pools[pool].group.headroom)));
        let nodes: Vec<_> = working.into_iter().map(|host| host.id).collect();
        let mut scheduler = LikeTheScheduler { nodes: &nodes, shunned, lent };
        rehome::seat(&mut snapshot, pods, &mut scheduler, &mut seats)?;
        if lacks_a_node(&spare_before) && seats.iter().any(|(_, node)| scheduler.lent.contains_key(node)) {
            // A pod that waits for its victims to end would take the spare node if that joined meanwhile.
            return Err(Keep::Headroom);
        }
    }
    spare_room.is_kept(&snapshot, &spare_before).map(|()| seats)
}

/// A pod that will not preempt cannot have their room.
fn restore_expendables(survey: &Survey<'_>, snapshot: &mut Snapshot) {
    survey.expendables().for_each(|(pod, node)| snapshot.place(pod, node));
}

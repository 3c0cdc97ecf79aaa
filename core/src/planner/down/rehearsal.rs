//! The last check before a removal: would the real scheduler find the room that we found?
//!
//! It spreads pods and takes them as they come. So the rehearsal places them its way, together with the pods of the
//! drains under way: first in the worst order for room, smallest first, and then in a few shuffled orders, which is
//! what catches pods that keep apart. A removal that passes is unlikely to strand a pod.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_sim::{NodeId, Pod, Resources, Snapshot};

use super::rehome::{self, Seats};
use super::screen::Candidate;
use super::spare_room::{SpareRoom, lacks_a_node};
use crate::plan::Keep;
use crate::planner::chooser::LikeTheScheduler;
use crate::planner::headroom;
use crate::planner::outlook::{Host, Outlook};
use crate::planner::survey::Survey;

const SHUFFLES: usize = 4;
/// Each order costs pods times nodes, and the shuffled ones end at this many in all.
const MOST_SHUFFLED_PAIRS: usize = 20_000;

/// `shunned` are the nodes that will have the soft taint.
pub fn rehearse(
    survey: &Survey<'_>,
    outlook: &Outlook,
    shunned: &FxHashSet<NodeId>,
    leaving: &[&Candidate<'_>],
) -> Result<Seats, Keep> {
    let spare_room = SpareRoom::new(survey, &outlook.hosts);
    let (mut snapshot, spare_before) = (outlook.snapshot.clone(), spare_room.shortfalls(&outlook.snapshot));
    outlook.displaced.iter().for_each(|(pod, node)| snapshot.unplace(pod, *node));
    let mut pods = rehome::lift(&mut snapshot, leaving);
    pods.extend(outlook.displaced.iter().map(|(pod, _)| pod.clone()));
    pods.sort_by_key(|pod| pod.requests().bulk());

    let mut seats = Seats::new();
    if !pods.is_empty() {
        let nodes = worst_first(survey, &outlook.hosts);
        let lent = lend_room(survey, &mut snapshot, &pods);
        let mut scheduler = LikeTheScheduler { nodes: &nodes, shunned, lent };
        let mut unseated = snapshot.clone();
        rehome::seat(&mut snapshot, pods.clone(), &mut scheduler, &mut seats)?;
        if lacks_a_node(&spare_before) && seats.iter().any(|(_, node)| scheduler.lent.contains_key(node)) {
            // A pod that waits for its victims to end would take the spare node if that joined meanwhile.
            return Err(Keep::Headroom);
        }
        seat_shuffled(&mut unseated, pods, &mut scheduler)?;
    }
    spare_room.is_kept(&snapshot, &spare_before).map(|()| seats)
}

fn seat_shuffled(
    snapshot: &mut Snapshot,
    mut pods: Vec<Arc<Pod>>,
    scheduler: &mut LikeTheScheduler<'_>,
) -> Result<(), Keep> {
    // The same orders in every plan, or a node would come and go with the dice.
    let mut dice = fastrand::Rng::with_seed(0);
    pods.sort_by(|a, b| a.key.cmp(&b.key));
    for _ in 0..SHUFFLES.min(MOST_SHUFFLED_PAIRS / (pods.len() * scheduler.nodes.len()).max(1)) {
        dice.shuffle(&mut pods);
        let before = snapshot.checkpoint();
        rehome::seat(snapshot, pods.clone(), scheduler, &mut Seats::new())?;
        snapshot.rollback(before);
    }
    Ok(())
}

/// The scheduler breaks ties by chance, and the first node wins them here.
fn worst_first(survey: &Survey<'_>, hosts: &[Host]) -> Vec<NodeId> {
    let mut working: Vec<_> = hosts.iter().filter(|host| host.works()).collect();
    working.sort_by_key(|host| !host.pool.is_some_and(|pool| headroom::is_kept(&survey.pools[pool].group.headroom)));
    working.into_iter().map(|host| host.id).collect()
}

/// The room of the expendable pods. If some pod will not preempt, and so cannot have it, they are put back instead.
fn lend_room(survey: &Survey<'_>, snapshot: &mut Snapshot, pods: &[Arc<Pod>]) -> FxHashMap<NodeId, Resources> {
    let mut lent = FxHashMap::<_, Resources>::default();
    if pods.iter().all(|pod| pod.may_preempt()) {
        survey.expendables().for_each(|(pod, node)| lent.entry(node).or_default().add(pod.requests()));
    } else {
        survey.expendables().for_each(|(pod, node)| snapshot.place(pod, node));
    }
    lent
}

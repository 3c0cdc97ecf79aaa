//! Keeping the unneeded timers, and our taints, in step with the nodes' fates.

use rustc_hash::FxHashSet;
use tidewater_sim::NodeId;

use super::Fates;
use crate::names::CANDIDATE_TAINT;
use crate::plan::{Fate, Keep, Mark, MarkChange};
use crate::planner::draft::Draft;
use crate::planner::forecast::has_removal_marks;
use crate::planner::state::ClusterState;

/// Whether a node is kept for a reason that says nothing about its being needed, so that its timer should run on.
pub fn is_passing(keep: &Keep, state: &ClusterState<'_>) -> bool {
    match keep {
        Keep::Halted { .. } | Keep::StaleInventory { .. } => true,
        Keep::GaveUp { until, .. } => *until <= state.now,
        // While pods are on the move, some are counted twice.
        Keep::NoRoom { .. } | Keep::Awaited => state.active_removals().next().is_some(),
        // Its provider may not have been listed yet.
        Keep::Unmanaged => !state.is_all_listed(),
        _ => false,
    }
}

/// Returns the nodes that should have the soft taint: those with a timer, and the `shunned`, so that pods prefer others.
///
/// A node that the judge has refused keeps both. The verdict depends on the soft taints, so it would otherwise change
/// its own grounds, and the taint would come and go for ever.
pub fn update_timers(
    state: &ClusterState<'_>,
    fates: &Fates,
    shunned: &FxHashSet<NodeId>,
    draft: &mut Draft,
) -> FxHashSet<NodeId> {
    let mut soft_tainted = shunned.clone();
    let mut earlier = std::mem::take(&mut draft.memory.unneeded);
    for (id, fate) in fates {
        let name = state.snapshot.node(*id).name.as_str();
        let was_refused = || draft.memory.given_up.get(name).is_some_and(|given_up| given_up.too_tight);
        let timer = match (fate, earlier.remove_entry(name)) {
            (Fate::Unneeded { since, .. }, None) => Some((name.to_owned(), *since)),
            (Fate::Kept(Keep::GaveUp { .. }), timer) if was_refused() => timer,
            (Fate::Kept(keep), _) if !is_passing(keep, state) => None,
            (_, timer) => timer,
        };
        soft_tainted.extend(timer.as_ref().map(|_| *id));
        draft.memory.unneeded.extend(timer);
    }
    soft_tainted.retain(|_| state.settings.scale_down.soft_taints);
    soft_tainted
}

pub fn update_taints(state: &ClusterState<'_>, fates: &Fates, soft_tainted: &FxHashSet<NodeId>, draft: &mut Draft) {
    if state.is_stale() {
        return;
    }
    // A removal undoes its own taint, also once its node is no longer ours to remove. Until then it may still write.
    let stays = |id| {
        !matches!(fates.get(&id), Some(Fate::Leaving | Fate::Removed(_)))
            && !state.situation.removing.contains_key(state.snapshot.node(id).name.as_str())
    };
    // A node whose group has left the settings may still bear our taints.
    let ours = state.nodes.iter().filter(|node| node.instance.is_some()).map(|node| node.id);
    for id in ours.chain(state.orphans.iter().filter_map(|orphan| orphan.node)).filter(|id| stays(*id)) {
        let node = state.snapshot.node(id);
        let change = match (soft_tainted.contains(&id), node.has_taint(CANDIDATE_TAINT)) {
            _ if has_removal_marks(node) => MarkChange::UndoRemoval,
            _ if state.halt.is_some() => continue,
            (true, false) => MarkChange::Unneeded,
            (false, true) => MarkChange::Needed,
            _ => continue,
        };
        draft.plan.marks.push(Mark { node: node.name.to_string(), change });
    }
}

//! Keeping the unneeded timers, and our taints, in step with the nodes' fates.

use rustc_hash::FxHashSet;
use tidewater_sim::NodeId;

use crate::names::CANDIDATE_TAINT;
use crate::plan::{Fate, Halt, Keep, Mark, MarkChange, NodeState};
use crate::planner::draft::Draft;
use crate::planner::outlook::has_removal_marks;
use crate::planner::survey::Survey;

/// Whether a node is kept for a reason that says nothing about its being needed, so that its timer should run on.
pub fn is_passing(keep: &Keep, survey: &Survey<'_>) -> bool {
    match keep {
        Keep::Halted { .. } | Keep::StaleInventory { .. } => true,
        Keep::GaveUp { until, .. } => *until <= survey.now,
        // While pods are on the move, some are counted twice.
        Keep::NoRoom { .. } | Keep::Awaited => !survey.situation.removing.is_empty(),
        // Its provider may not have been listed yet.
        Keep::Unmanaged => survey.situation.accounts.iter().any(|account| account.inventory.is_none()),
        _ => false,
    }
}

/// `spares` get the soft taint too, so that only pods with nowhere else to go take the headroom.
pub fn update(survey: &Survey<'_>, fates: &[Fate], spares: &FxHashSet<NodeId>, draft: &mut Draft) {
    if matches!(survey.halt, Some(Halt::StaleView { .. })) {
        return;
    }
    let mut earlier = std::mem::take(&mut draft.memory.unneeded);
    for (machine, fate) in survey.machines.iter().zip(fates) {
        let node = survey.snapshot.node(machine.id);
        let earlier = earlier.remove_entry(node.name.as_str());
        let timer = match fate {
            Fate::Unneeded { since, .. } => earlier.or_else(|| Some((node.name.to_string(), *since))),
            Fate::Removed(_) | Fate::Leaving => earlier,
            Fate::Kept(keep) => earlier.filter(|_| is_passing(keep, survey)),
        };
        let is_shunned = survey.settings.scale_down.soft_taints && (timer.is_some() || spares.contains(&machine.id));
        draft.memory.unneeded.extend(timer);

        if machine.member.is_none() || machine.state == NodeState::Leaving || matches!(fate, Fate::Removed(_)) {
            continue;
        }
        let change = match (is_shunned, node.has_taint(CANDIDATE_TAINT)) {
            _ if has_removal_marks(node) => MarkChange::UndoRemoval,
            _ if survey.halt.is_some() => continue,
            (true, false) => MarkChange::Unneeded,
            (false, true) => MarkChange::Needed,
            _ => continue,
        };
        draft.plan.marks.push(Mark { node: node.name.to_string(), change });
    }
}

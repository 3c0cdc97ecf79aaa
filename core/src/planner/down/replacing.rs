//! Following a consolidation from its purchase to its last removal.

use std::time::Duration;

use super::marks::is_passing;
use crate::clock::after;
use crate::plan::{Fate, NodeState, Replacement};
use crate::planner::draft::Draft;
use crate::planner::survey::{Member, Survey};

/// How long the old nodes have to go once the new ones are due.
const PATIENCE: Duration = Duration::from_hours(1);
/// Old nodes that could not go are not tried again for this long, since each try pays for new ones.
const AFTER_CALLING_OFF: Duration = Duration::from_hours(24);

/// The consolidation under way.
pub struct Replacing {
    pub replacement: Replacement,
    /// Whether the new nodes work, so that the old ones may go.
    pub is_ready: bool,
}

impl Replacing {
    /// Picks up the remembered consolidation, or forgets it if it is done or has failed.
    pub fn resume(survey: &Survey<'_>, draft: &mut Draft) -> Option<Self> {
        let replacement = draft.memory.replacement.take()?;
        let pools = replacement.bought.iter().filter_map(|(group, offering)| {
            Some((survey.pools.iter().find(|pool| pool.group.name == *group)?, offering))
        });
        let has_failed = pools.clone().any(|(pool, offering)| {
            draft.memory.failure_of(pool.culprit(offering)).is_some_and(|failure| failure.at >= replacement.began)
        });
        let is_coming = |member: &Member<'_>| matches!(member.state, NodeState::Booting | NodeState::Starting);
        let is_ready = !pools.clone().any(|(pool, _)| survey.members_of(pool).any(is_coming));
        let remains = |member: &Member<'_>| {
            matches!(member.state, NodeState::Ready | NodeState::Leaving)
                && replacement.nodes.iter().any(|node| node == member.name)
        };
        let deadline = after(replacement.began, survey.settings.health.provision_time.saturating_add(PATIENCE));
        if !survey.settings.consolidation.enabled
            || has_failed
            || survey.now >= deadline
            || !survey.members.iter().any(remains)
        {
            return None;
        }
        draft.wake_at(deadline);
        draft.memory.replacement = Some(replacement.clone());
        Some(Self { replacement, is_ready })
    }

    pub fn replaces(&self, node: &str) -> bool {
        self.replacement.nodes.iter().any(|old| old == node)
    }

    /// Whether a member is one of the new nodes, and still empty.
    pub fn has_bought(&self, survey: &Survey<'_>, member: &Member<'_>) -> bool {
        let newcomer = survey.situation.memory.newcomers.get(&member.key);
        newcomer.is_some_and(|newcomer| newcomer.seen >= self.replacement.began)
    }

    /// Ends the consolidation if its old nodes cannot go after all, and leaves them alone for a good while.
    pub fn call_off_if_stuck(&self, survey: &Survey<'_>, fates: &[Fate], draft: &mut Draft) {
        let names = survey.machines.iter().map(|machine| survey.snapshot.node(machine.id).name.as_str());
        let old: Vec<_> = names.zip(fates).filter(|(name, _)| self.replaces(name)).collect();
        if old.iter().all(|(_, fate)| matches!(fate, Fate::Kept(keep) if !is_passing(keep, survey))) {
            draft.memory.replacement = None;
            draft.wake_soon();
            let until = after(survey.now, AFTER_CALLING_OFF);
            draft.memory.unreplaceable.extend(old.into_iter().map(|(name, _)| (name.to_owned(), until)));
        }
    }
}

//! What holds of every plan. Debug builds assert it.

use super::draft::Draft;
use super::state::ClusterState;
use crate::plan::{Fate, Outcome, PurchaseCause, RemovalCause};

pub fn assert_all(state: &ClusterState<'_>, Draft { plan, memory, .. }: &Draft) {
    assert!(plan.halt.is_none() || plan.is_idle(), "a halted plan buys or deletes nothing");
    for purchase in &plan.purchases {
        assert!(purchase.size + purchase.count <= purchase.max, "a purchase stays within its group's maximum");
        let is_for_pods = purchase.cause == PurchaseCause::Pods;
        assert!(!is_for_pods || purchase.loads.iter().all(|pods| !pods.is_empty()), "a node bought for pods has some");
    }
    for removal in &plan.removals {
        let fate = plan.node(&removal.node).map(|node| &node.fate);
        assert_eq!(fate, Some(&Fate::Removed(removal.cause)), "a removal and its node's fate agree");
        let is_counted_on =
            plan.pods.iter().any(|set| matches!(&set.outcome, Outcome::Fits { node } if *node == removal.node))
                || plan.removals.iter().flat_map(|other| &other.moves).any(|it| it.to.as_ref() == Some(&removal.node));
        assert!(!is_counted_on, "no pod is planned onto a node that goes");
        assert!(!state.situation.removing.contains_key(&removal.node), "a node is removed once");
    }
    let consolidations =
        memory.disruptions.iter().filter(|it| it.reason == RemovalCause::Replaced && it.is_under_way());
    assert!(consolidations.count() <= 1, "one consolidation runs at a time");
    for group in &plan.groups {
        let waves = memory.waves_of(&group.name).filter(|wave| wave.is_under_way());
        assert!(waves.count() <= 1, "one wave of a group's rotation runs at a time");
    }
}

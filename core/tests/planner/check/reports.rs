//! Everything has exactly one report, and the reports agree with the actions.

use std::collections::BTreeMap;

use super::Case;
use crate::prelude::*;

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

impl Case<'_> {
    pub(super) fn check_reports(&self) {
        self.check_pod_reports();
        self.check_node_reports();
        let plan = self.plan;
        assert!(plan.next_due.is_none_or(|due| due > plan.at), "the next plan is due in the past");
        assert!(plan.halt.is_none() || (plan.is_idle() && plan.resumptions.is_empty()), "a halted plan acts");
    }

    fn check_pod_reports(&self) {
        let reported = tally(self.plan.pods.iter().flat_map(|set| &set.pods).map(|pod| &pod.key));
        assert!(reported.values().all(|count| *count == 1), "a pod has several reports: {reported:?}");
        for pod in self.snapshot.unbound_pods().filter(|pod| pod.unschedulable && pod.deleted.is_none()) {
            assert!(reported.contains_key(&pod.key), "{} has no report", pod.key);
        }

        let bought_for = self.plan.pods.iter().filter_map(|set| match &set.outcome {
            Outcome::Bought { group, offering } => Some(set.pods.iter().map(move |pod| (&pod.key, group, offering))),
            _ => None,
        });
        let for_pods = self.plan.purchases.iter().filter(|it| !it.cause.is_ahead_of_a_drain());
        let loaded = for_pods.flat_map(|it| it.loads.iter().flatten().map(|pod| (pod, &it.group, &it.offering)));
        assert_eq!(tally(bought_for.flatten()), tally(loaded), "the reports differ from the loads");

        for set in self.plan.pods.iter().filter(|set| set.outcome == Outcome::Unserved) {
            let is_explained = |verdict: &Verdict| match verdict.obstacle {
                Some(Obstacle::Declined) => self.planner.expander.is_some(),
                ref other => other.is_some(),
            };
            assert!(set.verdicts.iter().all(is_explained), "a pod is left though an offering would serve: {set:#?}");
        }
    }

    fn check_node_reports(&self) {
        let nodes = self.snapshot.nodes().map(|(_, node)| node.name.as_str());
        let without_node = self.instances().filter(|(instance, node)| node.is_none() || !self.is_ours(instance, *node));
        let is_listed = |name: &str| self.instances().any(|(instance, _)| instance.name == name);
        let orders = self.situation.orders.iter().filter(|order| !is_listed(&order.name));
        let expected = nodes
            .chain(without_node.map(|(instance, _)| instance.name.as_str()))
            .chain(orders.flat_map(|order| (0..order.count).map(|_| order.name.as_str())));
        assert_eq!(tally(self.plan.nodes.iter().map(|node| node.name.as_str())), tally(expected), "node reports");

        let removed = self.plan.nodes.iter().filter(|node| matches!(node.fate, Fate::Removed(_)));
        let removals = self.plan.removals.iter().map(|removal| removal.node.as_str());
        assert_eq!(tally(removed.map(|node| node.name.as_str())), tally(removals), "fates differ from the removals");
    }
}

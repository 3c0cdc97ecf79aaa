//! Counts of the pods that a selector matches, added up from the families when they are asked for.

use super::Topology;
use super::counts::Tally;
use super::domains::Domains;
use crate::NodeId;
use crate::model::shape::PodSelector;

/// The pods that a selector matches: for each of their families, how many are on each node.
pub(crate) struct Matching<'a>(Vec<&'a Tally<NodeId>>);

impl Topology {
    /// The pods on nodes that `selector` matches.
    pub fn matching(&self, selector: &PodSelector, counts_terminating: bool) -> Matching<'_> {
        debug_assert!(!self.sealed, "a sealed index would count wrongly");
        let matching = self
            .candidate_families(selector)
            .filter(|pod| (counts_terminating || !pod.terminating) && selector.matches(pod, &self.namespaces));
        Matching(matching.filter_map(|pod| self.families.get(pod)).map(|family| &*family.nodes).collect())
    }
}

impl Matching<'_> {
    /// How many are on each of `nodes`. Of a family's nodes and these, it reads whichever are fewer.
    pub fn on(&self, nodes: &[NodeId]) -> Vec<u32> {
        let mut counts = vec![0; nodes.len()];
        let mut of_small_families = Tally::default();
        let mut add = |tally: &Tally<NodeId>| counts.iter_mut().zip(nodes).for_each(|(sum, id)| *sum += tally.get(*id));
        for family in &self.0 {
            if family.len() > nodes.len() {
                add(family);
            } else {
                family.iter().for_each(|(node, pods)| of_small_families.add(node, pods));
            }
        }
        add(&of_small_families);
        counts
    }

    /// How many are in the domain of each of `nodes`, if it is in one, counting only the nodes that pass `admits`.
    pub fn near(&self, nodes: &[NodeId], domains: &Domains, admits: impl Fn(NodeId) -> bool) -> Vec<Option<u32>> {
        if domains.has_one_node_each() {
            let count = |(id, pods): (&NodeId, u32)| domains.of(*id).map(|_| if admits(*id) { pods } else { 0 });
            return nodes.iter().zip(self.on(nodes)).map(count).collect();
        }
        let mut by_domain = Tally::default();
        for (node, pods) in self.0.iter().flat_map(|family| family.iter()) {
            if let Some(domain) = domains.of(node).filter(|_| admits(node)) {
                by_domain.add(domain, pods);
            }
        }
        nodes.iter().map(|id| domains.of(*id).map(|domain| by_domain.get(domain))).collect()
    }
}

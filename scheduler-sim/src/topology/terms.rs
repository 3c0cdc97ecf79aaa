//! Counts of the pods that *have* an affinity term, for the rules by which pods on nodes judge a newcomer.

use std::hash::Hash;

use super::domains::Divisions;
use super::namespaces::{ANY_NAMESPACE, Namespaces};
use super::{Counter, Ids};
use crate::NodeId;
use crate::collections::{CowMap, CowVec, Shared};
use crate::model::index::SelectorIndex;
use crate::model::pod::Identity;
use crate::model::shape::Term;
use crate::snapshot::Nodes;

/// One counter for each distinct term.
#[derive(Clone)]
pub(super) struct TermIndex<T> {
    pub counters: CowVec<Counter<T>>,
    by_term: CowMap<Shared<T>, usize>,
    by_label: SelectorIndex<usize>,
    /// Terms that no pod on a node has.
    pub vacant: usize,
}

impl<T> Default for TermIndex<T> {
    fn default() -> Self {
        Self { counters: CowVec::default(), by_term: CowMap::default(), by_label: SelectorIndex::default(), vacant: 0 }
    }
}

impl<T: AsRef<Term> + Clone + Eq + Hash> TermIndex<T> {
    /// The terms that match such a pod.
    pub fn matching(&self, pod: &Identity, namespaces: &Namespaces) -> Ids {
        let candidates = self.by_label.candidates(&[&pod.namespace, ANY_NAMESPACE], &pod.labels);
        let matches = |id: &usize| T::as_ref(&self.counters[*id].subject).pods.matches(pod, namespaces);
        candidates.into_iter().copied().filter(matches).collect()
    }

    /// Finds or makes the counter for `subject`.
    #[inline]
    pub fn register(&mut self, subject: &Shared<T>, divisions: &mut Divisions, nodes: &Nodes) -> usize {
        if let Some(id) = self.by_term.get(subject) {
            return *id;
        }
        let Term { pods, topology_key } = T::as_ref(subject);
        let id = self.counters.push(Counter::new(subject, divisions.register_key(topology_key, nodes)));
        for scope in pods.scopes() {
            self.by_label.insert(scope, &pods.labels, &id);
        }
        self.by_term.insert(subject.clone(), id);
        self.vacant += 1;
        id
    }

    /// Counts a pod that has the term in (`by` is 1) or out (-1).
    #[inline]
    pub fn count(&mut self, subject: &Shared<T>, node: NodeId, by: i32, divisions: &mut Divisions, nodes: &Nodes) {
        let id = self.register(subject, divisions, nodes);
        let counter = &mut self.counters[id];
        self.vacant -= usize::from(counter.owners == 0);
        counter.owners = counter.owners.saturating_add_signed(by);
        self.vacant += usize::from(counter.owners == 0);
        counter.change(node, by, divisions);
    }
}

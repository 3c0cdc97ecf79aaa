//! Counts of pods by topology domain, kept up to date as pods and nodes come and go.
//!
//! Pods with one namespace and one set of labels are a *family*. A *counter* counts the pods that some selectors match,
//! and is made when a probe first needs it. Each family knows its nodes and the counters that match it, so placing a
//! pod matches no selector. A *repeller* counts the pods that *have* one anti-affinity term, for the symmetry rule.
//!
//! Nothing here is ever removed, which is what keeps probes valid. The snapshot rebuilds the whole when too much of it
//! is unused.

mod counts;
mod domains;
mod namespaces;

use std::sync::Arc;

use smallvec::SmallVec;
use smol_str::SmolStr;

use self::counts::{Counts, Tally};
pub(crate) use self::domains::Division;
use self::domains::Domains;
use self::namespaces::ANY_NAMESPACE;
use self::namespaces::Namespaces;
use crate::collections::{CowMap, CowVec, Shared};
use crate::model::index::{LabelIndex, SelectorIndex};
use crate::model::pod::Identity;
use crate::model::selector::sorted;
use crate::model::shape::{PodSelector, Term};
use crate::snapshot::Nodes;
use crate::{Labels, Node, NodeId, Pod};

/// Positions of counters or repellers.
pub(crate) type Ids = SmallVec<[usize; 2]>;

#[derive(Clone, Default)]
pub(crate) struct Topology {
    pub namespaces: Namespaces,

    domains: CowVec<Domains>,
    domains_by_division: CowMap<Shared<Division>, usize>,

    families: CowMap<Shared<Identity>, Family>,
    families_by_label: LabelIndex<Shared<Identity>>,
    family_namespaces: CowMap<SmolStr, ()>,

    counters: CowVec<Counter<Census>>,
    counters_by_census: CowMap<Shared<Census>, usize>,
    counters_by_label: SelectorIndex<usize>,

    repellers: CowVec<Counter<Term>>,
    repellers_by_term: CowMap<Shared<Term>, usize>,
    repellers_by_label: SelectorIndex<usize>,

    /// Families and repellers that have no pod.
    vacant: usize,
    /// Whether the families are no longer kept up to date, so that no counter may be added.
    sealed: bool,
}

#[derive(Clone, Default)]
struct Family {
    nodes: Arc<Tally<NodeId>>,
    /// In ascending order.
    counters: Ids,
}

/// What a counter counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Census {
    pub selector: PodSelector,
    /// More selectors that a pod must match.
    pub also: Vec<PodSelector>,
    pub counts_terminating: bool,
    pub division: Shared<Division>,
}

impl Census {
    pub fn selectors(&self) -> impl Iterator<Item = &PodSelector> {
        [&self.selector].into_iter().chain(&self.also)
    }

    pub fn matches(&self, pod: &Identity, namespaces: &Namespaces) -> bool {
        (self.counts_terminating || !pod.terminating) && self.selectors().all(|it| it.matches(pod, namespaces))
    }
}

#[derive(Clone)]
pub(crate) struct Counter<T> {
    pub subject: Shared<T>,
    pub counts: Arc<Counts>,
    domains: usize,
    /// For a repeller, the pods that have its term, on whatever node.
    owners: u32,
}

impl Topology {
    /// An empty index that knows the same namespaces.
    pub fn emptied(&self) -> Self {
        Self { namespaces: self.namespaces.clone(), ..Self::default() }
    }

    /// Stops keeping what only new counters need, which is most of what a fork has to copy to place a pod. Before
    /// the seal is lifted, every pod must be back where it was.
    pub fn set_sealed(&mut self, sealed: bool) {
        self.sealed = sealed;
    }

    /// How many entries a rebuild would drop.
    pub fn unused(&self) -> usize {
        self.vacant + self.counters.len()
    }

    #[inline]
    pub fn counter(&self, id: usize) -> &Counter<Census> {
        &self.counters[id]
    }

    #[inline]
    pub fn repeller(&self, id: usize) -> &Counter<Term> {
        &self.repellers[id]
    }

    pub fn repeller_count(&self) -> usize {
        self.repellers.len()
    }

    /// The count in the node's domain, or `None` if it is in none.
    #[inline]
    pub fn count_at<T>(&self, counter: &Counter<T>, node: NodeId) -> Option<u32> {
        self.domains[counter.domains].of(node).map(|domain| counter.counts.by_domain.get(domain))
    }

    pub fn domain_count<T>(&self, counter: &Counter<T>) -> usize {
        self.domains[counter.domains].count()
    }

    /// The counters that count such a pod.
    pub fn counters_matching(&self, pod: &Shared<Identity>) -> Ids {
        if let Some(family) = self.families.get(pod) {
            return family.counters.clone();
        }
        let candidates = self.counters_by_label.candidates(&[&pod.namespace, ANY_NAMESPACE], &pod.labels);
        candidates.into_iter().copied().filter(|&id| self.counters[id].subject.matches(pod, &self.namespaces)).collect()
    }

    /// The anti-affinity terms that match such a pod.
    pub fn repellers_matching(&self, pod: &Identity) -> Ids {
        let candidates = self.repellers_by_label.candidates(&[&pod.namespace, ANY_NAMESPACE], &pod.labels);
        let matches = |id: &usize| self.repellers[*id].subject.pods.matches(pod, &self.namespaces);
        candidates.into_iter().copied().filter(matches).collect()
    }

    /// Finds or makes the counter for `census`.
    pub fn register_counter(&mut self, census: Census, nodes: &Nodes) -> usize {
        debug_assert!(!self.sealed, "a sealed index would count wrongly");
        let census = Shared::new(census);
        if let Some(id) = self.counters_by_census.get(&census) {
            return *id;
        }
        let counter = self.new_counter(&census, census.division.clone(), nodes);
        let id = self.counters.push(counter);
        for scope in census.selector.scopes() {
            self.counters_by_label.insert(scope, &census.selector.labels, &id);
        }
        self.counters_by_census.insert(census, id);
        self.take_census(id);
        id
    }

    /// Finds or makes the repeller for `term`.
    #[inline]
    pub fn register_repeller(&mut self, term: &Shared<Term>, nodes: &Nodes) -> usize {
        if let Some(id) = self.repellers_by_term.get(term) {
            return *id;
        }
        let repeller = self.new_counter(term, Shared::new(Division::by(&term.topology_key)), nodes);
        let id = self.repellers.push(repeller);
        for scope in term.pods.scopes() {
            self.repellers_by_label.insert(scope, &term.pods.labels, &id);
        }
        self.repellers_by_term.insert(term.clone(), id);
        self.vacant += 1;
        id
    }

    /// Counts a pod in (`by` is 1) or out (-1).
    pub fn count_pod(&mut self, pod: &Pod, node: NodeId, by: i32, nodes: &Nodes) {
        let counters =
            if self.sealed { self.counters_matching(&pod.identity) } else { self.count_in_family(pod, node, by) };
        for id in counters {
            self.counters[id].change(node, by, &self.domains);
        }
        for term in &pod.shape.anti_affinity {
            let id = self.register_repeller(term, nodes);
            let repeller = &mut self.repellers[id];
            self.vacant -= usize::from(repeller.owners == 0);
            repeller.owners = repeller.owners.saturating_add_signed(by);
            self.vacant += usize::from(repeller.owners == 0);
            repeller.change(node, by, &self.domains);
        }
    }

    /// Returns the family's counters.
    fn count_in_family(&mut self, pod: &Pod, node: NodeId, by: i32) -> Ids {
        let Some(family) = self.families.get_mut(&pod.identity) else {
            self.found_family(&pod.identity);
            return self.count_in_family(pod, node, by);
        };
        self.vacant -= usize::from(family.nodes.is_empty());
        Arc::make_mut(&mut family.nodes).change(node, by);
        self.vacant += usize::from(family.nodes.is_empty());
        family.counters.clone()
    }

    /// Puts a node that has no counted pods into its domains.
    pub fn join(&mut self, id: NodeId, node: &Node) {
        for index in 0..self.domains.len() {
            self.domains[index].join(id, node);
        }
    }

    /// Takes a node that has no counted pods out of its domains.
    pub fn leave(&mut self, id: NodeId, node: &Node) {
        for index in 0..self.domains.len() {
            self.domains[index].leave(id, node);
        }
    }

    /// Whether one node can replace the other without any count changing.
    pub fn same_domains(&self, old: &Node, new: &Node) -> bool {
        self.domains.iter().all(|domains| domains.value_of(old) == domains.value_of(new))
    }

    /// Sets or forgets a namespace's labels, and says whether that is a change.
    pub fn set_namespace(&mut self, name: SmolStr, labels: Option<Labels>) -> bool {
        let changed = self.namespaces.set(name, labels);
        let reads_namespaces = |id: &usize| {
            changed && self.counters[*id].subject.selectors().any(|selector| selector.namespace_selector.is_some())
        };
        let stale: Vec<usize> = (0..self.counters.len()).filter(reads_namespaces).collect();
        if !stale.is_empty() {
            self.recount(&stale);
        }
        changed
    }

    fn recount(&mut self, stale: &[usize]) {
        for identity in self.families.clone().keys() {
            if let Some(family) = self.families.get_mut(identity) {
                family.counters.retain(|id| stale.binary_search(id).is_err());
            }
        }
        for &id in stale {
            self.take_census(id);
        }
    }

    fn new_counter<T>(&mut self, subject: &Shared<T>, division: Shared<Division>, nodes: &Nodes) -> Counter<T> {
        let domains = self.domains_by_division.get(&division).copied().unwrap_or_else(|| {
            let mut domains = Domains::new(division.clone());
            for (id, slot) in nodes.iter() {
                domains.join(id, &slot.node);
            }
            self.domains_by_division.insert(division, self.domains.len());
            self.domains.push(domains)
        });
        Counter { subject: subject.clone(), counts: Arc::default(), domains, owners: 0 }
    }

    /// Counts from nothing, and tells the matching families about the counter.
    fn take_census(&mut self, id: usize) {
        let members = self.families_matching(&self.counters[id].subject);
        let counter = &mut self.counters[id];
        counter.counts = Arc::default();
        for identity in members {
            let Some(family) = self.families.get_mut(&identity) else { continue };
            family.counters.insert(family.counters.partition_point(|other| *other < id), id);
            for (node, pods) in family.nodes.iter() {
                counter.change(node, pods.try_into().unwrap_or(i32::MAX), &self.domains);
            }
        }
    }

    fn families_matching(&self, census: &Census) -> Vec<Shared<Identity>> {
        let selector = &census.selector;
        let scopes: Vec<&SmolStr> = match selector.namespace_selector {
            Some(_) => self.family_namespaces.keys().filter(|name| selector.reaches(name, &self.namespaces)).collect(),
            None => selector.namespaces.iter().collect(),
        };
        let candidates = scopes.into_iter().flat_map(|it| self.families_by_label.candidates(it, &selector.labels));
        sorted(candidates.filter(|identity| census.matches(identity, &self.namespaces)).cloned())
    }

    fn found_family(&mut self, identity: &Shared<Identity>) {
        let family = Family { counters: self.counters_matching(identity), ..Family::default() };
        self.families.insert(identity.clone(), family);
        self.families_by_label.insert(&identity.namespace, &identity.labels, identity);
        self.family_namespaces.set(identity.namespace.clone(), Some(()));
        self.vacant += 1;
    }
}

impl<T> Counter<T> {
    #[inline]
    fn change(&mut self, node: NodeId, by: i32, domains: &CowVec<Domains>) {
        if let Some(domain) = domains[self.domains].of(node) {
            Arc::make_mut(&mut self.counts).change(domain, by);
        }
    }
}

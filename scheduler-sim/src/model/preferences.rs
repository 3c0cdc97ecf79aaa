//! What only scoring reads of a pod. It is kept apart from the shape, so that pods which differ in nothing else are
//! packed as one class.

use smol_str::SmolStr;

use super::node_rule::NodeTerm;
use super::padding::{Padding, incoming_padding, resident_padding};
use super::shape::{Spread, Term};
use crate::collections::Shared;
use crate::wire;

/// The default profile's `hardPodAffinityWeight`.
const HARD_POD_AFFINITY_WEIGHT: i64 = 1;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Preferences {
    /// What is added to its requests while it is being scheduled.
    pub incoming_padding: Padding,
    /// What is added to them once it is on a node.
    pub resident_padding: Padding,
    /// Whether it has no spread constraint, hard or soft, so that the scheduler's own apply.
    pub spreads_by_default: bool,
    /// Most pods have none.
    rules: Option<Box<SoftRules>>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct SoftRules {
    node_terms: Vec<(NodeTerm, i64)>,
    pod_terms: Vec<Shared<WeightedTerm>>,
    required_affinity: Vec<Shared<WeightedTerm>>,
    spread: Vec<Spread>,
}

/// A pod affinity term, and what each pair of pods that it brings together adds to a node's score.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WeightedTerm {
    pub term: Term,
    /// Negative for anti-affinity.
    pub weight: i64,
}

impl AsRef<Term> for WeightedTerm {
    fn as_ref(&self) -> &Term {
        &self.term
    }
}

impl Preferences {
    pub fn of(pod: &wire::Pod) -> Self {
        let rules = SoftRules::of(pod);
        Self {
            incoming_padding: incoming_padding(&pod.spec),
            resident_padding: resident_padding(&pod.spec, None),
            spreads_by_default: pod.spec.topology_spread_constraints.is_empty(),
            rules: (rules != SoftRules::default()).then(|| Box::new(rules)),
        }
    }

    /// Its preferred node affinity terms, each with its weight.
    pub fn node_terms(&self) -> &[(NodeTerm, i64)] {
        self.rules.as_ref().map_or(&[], |rules| &rules.node_terms)
    }

    /// Its preferred pod affinity and anti-affinity terms.
    pub fn pod_terms(&self) -> &[Shared<WeightedTerm>] {
        self.rules.as_ref().map_or(&[], |rules| &rules.pod_terms)
    }

    /// The terms by which it draws later pods near or keeps them away: the preferred ones, and its required affinity.
    #[inline]
    pub fn terms_for_others(&self) -> impl Iterator<Item = &Shared<WeightedTerm>> {
        self.rules.iter().flat_map(|rules| rules.pod_terms.iter().chain(&rules.required_affinity))
    }

    /// Its `ScheduleAnyway` constraints.
    pub fn spread(&self) -> &[Spread] {
        self.rules.as_ref().map_or(&[], |rules| &rules.spread)
    }

    /// The node labels by which its own rules count pods.
    pub fn topology_keys(&self) -> impl Iterator<Item = &SmolStr> {
        let of_terms = self.pod_terms().iter().map(|it| &it.term.topology_key);
        of_terms.chain(self.spread().iter().filter(|it| !it.is_by_node()).map(|it| &it.topology_key))
    }
}

impl SoftRules {
    fn of(wire::Pod { metadata, spec, .. }: &wire::Pod) -> Self {
        let wire::Affinity { node_affinity, pod_affinity, pod_anti_affinity } = &spec.affinity;
        let weighted =
            |term, weight| Shared::new(WeightedTerm { term: Term::parse(term, &metadata.namespace), weight });
        let near = pod_affinity.preferred.iter().map(|it| weighted(&it.pod_affinity_term, weight(it.weight)));
        let apart = pod_anti_affinity.preferred.iter().map(|it| weighted(&it.pod_affinity_term, -weight(it.weight)));
        let node_term = |it: &wire::PreferredNodeTerm| Some((NodeTerm::parse(&it.preference)?, weight(it.weight)));
        let soft = spec.topology_spread_constraints.iter().filter(|it| it.when_unsatisfiable == "ScheduleAnyway");
        Self {
            node_terms: node_affinity.preferred.iter().filter_map(node_term).collect(),
            pod_terms: near.chain(apart).collect(),
            required_affinity: pod_affinity.required.iter().map(|it| weighted(it, HARD_POD_AFFINITY_WEIGHT)).collect(),
            spread: soft.map(|constraint| Spread::parse(constraint, metadata)).collect(),
        }
    }
}

/// The API server accepts no weight above 100. Holding manifests to that keeps every sum of weights small.
fn weight(written: i32) -> i64 {
    written.clamp(0, 100).into()
}

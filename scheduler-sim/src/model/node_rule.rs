//! Which nodes a pod or a volume accepts.

use smol_str::SmolStr;

use super::selector::{Operator, Selector, Test, sorted};
use crate::{Mismatch, Node, wire};

const NAME_FIELD: &str = "metadata.name";

/// A node selector together with a required node affinity. The default accepts every node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeRule {
    selector: Selector,
    /// One must match. Empty and malformed terms are left out, since they match nothing.
    terms: Option<Vec<NodeTerm>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeTerm {
    pub labels: Selector,
    /// Tests of the node's name.
    pub names: Vec<Test>,
}

impl NodeRule {
    pub fn of_pod(spec: &wire::PodSpec) -> Self {
        let affinity = Self::of_affinity(spec.affinity.node_affinity.required.as_ref());
        Self { selector: Selector::of_labels(&spec.node_selector), ..affinity }
    }

    pub fn of_affinity(required: Option<&wire::NodeSelector>) -> Self {
        let terms = required.map(|required| {
            let mut terms: Vec<_> = required.node_selector_terms.iter().filter_map(NodeTerm::parse).collect();
            terms.shrink_to_fit();
            terms
        });
        Self { selector: Selector::default(), terms }
    }

    /// The affinity's alternatives; `None` if there is no affinity.
    pub fn terms(&self) -> Option<&[NodeTerm]> {
        self.terms.as_deref()
    }

    /// Whether it asks for a node by its name or host name.
    pub fn names_one_node(&self) -> bool {
        let is_single = |test: &Test| test.values().is_some_and(|values| values.len() == 1);
        let by_label = |selector: &Selector| {
            selector.tests().iter().any(|test| test.key == super::shape::HOSTNAME && is_single(test))
        };
        by_label(&self.selector)
            || matches!(self.terms(), Some([term]) if by_label(&term.labels) || term.names.iter().any(is_single))
    }

    #[inline]
    pub fn accepts(&self, node: &Node) -> bool {
        let passes = |term: &NodeTerm| term.first_failure(node).is_none();
        self.selector.matches(&node.labels) && self.terms().is_none_or(|terms| terms.iter().any(passes))
    }

    /// As the scheduler reads a volume's affinity: without the tests of the name.
    pub fn accepts_labels(&self, node: &Node) -> bool {
        self.terms().is_none_or(|terms| terms.iter().any(|term| term.labels.matches(&node.labels)))
    }

    /// Why a node that is not accepted is not: the selector's first failure, or the first alternative's.
    pub fn mismatch(&self, node: &Node) -> Mismatch {
        let failure = self.selector.first_failure(&node.labels).or_else(|| self.terms()?.first()?.first_failure(node));
        failure.map_or(Mismatch::NoValidTerm, |test| Mismatch::of(test, node))
    }

    /// Whether every term asks for node names that exclude each other.
    pub fn is_contradictory(&self) -> bool {
        let contradicts = |term: &NodeTerm| sorted(term.names.iter().filter_map(Test::values)).len() > 1;
        self.terms().is_some_and(|terms| !terms.is_empty() && terms.iter().all(contradicts))
    }
}

impl NodeTerm {
    /// `None` if the term is empty or malformed.
    pub fn parse(term: &wire::NodeSelectorTerm) -> Option<Self> {
        let name_test = |field: &wire::Requirement| {
            let operator = match (field.key.as_str(), field.operator.as_str(), field.values.len()) {
                (NAME_FIELD, "In", 1) => Operator::In(field.values.clone()),
                (NAME_FIELD, "NotIn", 1) => Operator::NotIn(field.values.clone()),
                _ => return None,
            };
            Some(Test { key: SmolStr::new_static(NAME_FIELD), operator })
        };
        let labels: Selector = term.match_expressions.iter().map(Test::parse).collect::<Option<_>>()?;
        let names = sorted(term.match_fields.iter().map(name_test).collect::<Option<Vec<_>>>()?);
        (!labels.is_empty() || !names.is_empty()).then_some(Self { labels, names })
    }

    #[inline]
    pub fn first_failure(&self, node: &Node) -> Option<&Test> {
        let by_name = || self.names.iter().find(|test| !test.passes(Some(&node.name)));
        self.labels.first_failure(&node.labels).or_else(by_name)
    }
}

impl Mismatch {
    pub(crate) fn of(test: &Test, node: &Node) -> Self {
        let found = if test.key == NAME_FIELD { Some(&node.name) } else { node.labels.get(&test.key) };
        Self::Label { key: test.key.clone(), wanted: smol_str::format_smolstr!("{test}"), found: found.cloned() }
    }
}

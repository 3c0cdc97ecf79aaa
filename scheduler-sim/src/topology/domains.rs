//! The division of nodes into topology domains.

use smol_str::SmolStr;

use crate::collections::{CowMap, CowVec, Shared};
use crate::model::node_rule::NodeRule;
use crate::model::shape::Tolerations;
use crate::{Node, NodeId};

/// Stands for one value of the topology key, within one [`Domains`].
pub(crate) type Domain = u64;

/// Which nodes take part, and which label divides them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Division {
    pub key: SmolStr,
    /// More labels that a node must have.
    pub other_keys: Vec<SmolStr>,
    pub node_rule: Option<Shared<NodeRule>>,
    pub tolerations: Option<Tolerations>,
}

impl Division {
    /// All nodes that have `key`.
    pub fn by(key: &SmolStr) -> Self {
        Self { key: key.clone(), ..Self::default() }
    }

    fn value_of<'a>(&self, node: &'a Node) -> Option<&'a SmolStr> {
        node.labels.get(&self.key).filter(|_| {
            self.other_keys.iter().all(|key| node.labels.contains_key(key))
                && self.node_rule.as_ref().is_none_or(|rule| rule.accepts(node))
                && self.tolerations.as_ref().is_none_or(|own| own.first_obstacle(&node.taints).is_none())
        })
    }
}

/// A division applied to the present nodes. All counters with that division share it, so that adding a node costs
/// nothing for each counter.
#[derive(Clone)]
pub(crate) struct Domains {
    division: Shared<Division>,
    of_node: CowVec<Option<Domain>>,
    /// Each value's domain, and how many nodes it has.
    by_value: CowMap<SmolStr, (Domain, u32)>,
    next: Domain,
}

impl Domains {
    pub fn new(division: Shared<Division>) -> Self {
        Self { division, of_node: CowVec::default(), by_value: CowMap::default(), next: 0 }
    }

    pub fn count(&self) -> usize {
        self.by_value.len()
    }

    #[inline]
    pub fn of(&self, node: NodeId) -> Option<Domain> {
        if node.index() < self.of_node.len() { self.of_node[node.index()] } else { None }
    }

    pub fn value_of<'a>(&self, node: &'a Node) -> Option<&'a SmolStr> {
        self.division.value_of(node)
    }

    pub fn join(&mut self, id: NodeId, node: &Node) {
        let Some(value) = self.value_of(node) else { return };
        let domain = if let Some((domain, members)) = self.by_value.get_mut(value) {
            *members += 1;
            *domain
        } else {
            self.next += 1;
            self.by_value.insert(value.clone(), (self.next, 1));
            self.next
        };
        while self.of_node.len() <= id.index() {
            self.of_node.push(None);
        }
        self.of_node[id.index()] = Some(domain);
    }

    pub fn leave(&mut self, id: NodeId, node: &Node) {
        let Some(value) = self.of(id).and(node.labels.get(&self.division.key)) else { return };
        self.of_node[id.index()] = None;
        match self.by_value.get_mut(value) {
            Some((_, members @ 2..)) => *members -= 1,
            _ => drop(self.by_value.remove(value)),
        }
    }
}

//! The division of nodes into topology domains.

use std::borrow::Cow;
use std::ops::Index;

use smol_str::SmolStr;

use crate::collections::{CowMap, CowVec, Shared};
use crate::model::node_rule::NodeRule;
use crate::model::selector::sorted;
use crate::model::shape::{Spread, Tolerations};
use crate::snapshot::Nodes;
use crate::{Node, NodeId, Pod};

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

    /// The nodes that count for one of a pod's spread constraints. They must have the keys of all of `together`.
    pub fn of_spread(spread: &Spread, together: &[Spread], pod: &Pod) -> Self {
        let keys = together.iter().map(|other| &other.topology_key);
        Self {
            key: spread.topology_key.clone(),
            other_keys: sorted(keys.filter(|key| **key != spread.topology_key).cloned()),
            node_rule: (spread.honours_affinity && *pod.node_rule != NodeRule::default())
                .then(|| pod.node_rule.clone()),
            tolerations: spread.honours_taints.then(|| pod.shape.tolerations.clone()),
        }
    }

    /// Whether a node takes part, if it has the key.
    #[inline]
    pub fn admits(&self, node: &Node) -> bool {
        self.other_keys.iter().all(|key| node.labels.contains_key(key))
            && self.node_rule.as_ref().is_none_or(|rule| rule.accepts(node))
            && self.tolerations.as_ref().is_none_or(|own| own.first_obstacle(&node.taints).is_none())
    }

    fn value_of<'a>(&self, node: &'a Node) -> Option<&'a SmolStr> {
        node.labels.get(&self.key).filter(|_| self.admits(node))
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
    /// The nodes that are in a domain.
    members: usize,
    next: Domain,
}

impl Domains {
    fn new(division: Shared<Division>, nodes: &Nodes) -> Self {
        let mut domains =
            Self { division, of_node: CowVec::default(), by_value: CowMap::default(), members: 0, next: 0 };
        nodes.iter().for_each(|(id, slot)| domains.join(id, &slot.node));
        domains
    }

    pub fn count(&self) -> usize {
        self.by_value.len()
    }

    /// As with host names, unless nodes share one.
    pub fn has_one_node_each(&self) -> bool {
        self.members == self.count()
    }

    #[inline]
    pub fn of(&self, node: NodeId) -> Option<Domain> {
        if node.index() < self.of_node.len() { self.of_node[node.index()] } else { None }
    }

    fn value_of<'a>(&self, node: &'a Node) -> Option<&'a SmolStr> {
        self.division.value_of(node)
    }

    fn join(&mut self, id: NodeId, node: &Node) {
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
        self.members += 1;
    }

    fn leave(&mut self, id: NodeId, node: &Node) {
        let Some(value) = self.of(id).and(node.labels.get(&self.division.key)) else { return };
        self.of_node[id.index()] = None;
        self.members -= 1;
        match self.by_value.get_mut(value) {
            Some((_, members @ 2..)) => *members -= 1,
            _ => drop(self.by_value.remove(value)),
        }
    }
}

/// The divisions that are kept up to date as nodes come and go.
#[derive(Clone, Default)]
pub(super) struct Divisions {
    all: CowVec<Domains>,
    by_division: CowMap<Shared<Division>, usize>,
    /// Finds those of all nodes by one key without building a [`Division`].
    by_key: CowMap<SmolStr, usize>,
}

impl Divisions {
    /// Finds or applies a division, and returns its position.
    pub fn register(&mut self, division: Shared<Division>, nodes: &Nodes) -> usize {
        self.by_division.get(&division).copied().unwrap_or_else(|| {
            self.by_division.insert(division.clone(), self.all.len());
            self.all.push(Domains::new(division, nodes))
        })
    }

    /// As [`Self::register`], for all nodes that have `key`.
    pub fn register_key(&mut self, key: &SmolStr, nodes: &Nodes) -> usize {
        self.by_key.get(key).copied().unwrap_or_else(|| {
            let id = self.register(Shared::new(Division::by(key)), nodes);
            self.by_key.insert(key.clone(), id);
            id
        })
    }

    /// All nodes that have `key`. Unless the key is registered, this reads every node.
    pub fn by(&self, key: &SmolStr, nodes: &Nodes) -> Cow<'_, Domains> {
        match self.by_key.get(key) {
            Some(id) => Cow::Borrowed(&self.all[*id]),
            None => Cow::Owned(Domains::new(Shared::new(Division::by(key)), nodes)),
        }
    }

    pub fn join(&mut self, id: NodeId, node: &Node) {
        (0..self.all.len()).for_each(|index| self.all[index].join(id, node));
    }

    pub fn leave(&mut self, id: NodeId, node: &Node) {
        (0..self.all.len()).for_each(|index| self.all[index].leave(id, node));
    }

    pub fn agree_on(&self, old: &Node, new: &Node) -> bool {
        self.all.iter().all(|domains| domains.value_of(old) == domains.value_of(new))
    }
}

impl Index<usize> for Divisions {
    type Output = Domains;

    #[inline]
    fn index(&self, id: usize) -> &Domains {
        &self.all[id]
    }
}

//! Finds the volumes whose data would go with a node.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::volume::Volume;
use crate::model::node_rule::NodeTerm;
use crate::model::selector::{Test, sorted};
use crate::{Node, Snapshot};

/// Drivers name their topology labels freely, but end them in a word that says what the label stands for.
const WORDS_FOR_A_NODE: [&str; 6] = ["hostname", "host", "node", "nodename", "nodeid", "machine"];
const WORDS_FOR_A_PLACE: [&str; 9] =
    ["zone", "az", "region", "location", "datacenter", "dc", "site", "rack", "cluster"];

/// The volumes that keep their data on nodes, in any phase. Each list is in the order of their names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LocalVolumes {
    /// By node name, those that only this node can reach. Names that volumes give for nodes that do not exist are
    /// listed too.
    pub pinned: BTreeMap<SmolStr, Vec<SmolStr>>,
    /// The same for those that need a label which one node has today, and which may or may not stand for a place.
    pub perhaps_pinned: BTreeMap<SmolStr, Vec<SmolStr>>,
    /// The `hostPath` and `local` volumes that name no single node. Their data lies wherever they were used. One that
    /// only one node matches today is pinned as well.
    pub roaming: Vec<SmolStr>,
}

impl Snapshot {
    /// Sorts out the volumes that keep their data on nodes.
    ///
    /// A `hostPath` or `local` volume always does. Any other does if its node affinity names a node, and does not if it
    /// names a place, such as a zone, or a label for which `new_nodes_have(key, value)` holds.
    ///
    /// A driver's volume that names several existing nodes is replicated among them. It is pinned to none while a pod
    /// uses it, since that pod keeps one alive. Otherwise it is pinned to the last by name, so that they are not all
    /// removed together.
    pub fn local_volumes(&self, new_nodes_have: impl Fn(&str, &str) -> bool) -> LocalVolumes {
        let is_shared = |key: &str, value: &str| names_a_place(key) || new_nodes_have(key, value);
        let names_no_node =
            |key: &str, value: &str| !names_a_node(key) && (is_shared(key, value) || self.node_id(value).is_none());
        let mut by_any_label = Finder::new(self, &|_, _| false);
        let mut by_node_label = Finder::new(self, &names_no_node);
        let mut by_unknown_label = Finder::new(self, &is_shared);

        let mut found = LocalVolumes::default();
        for volume in self.storage.volumes.values() {
            let (nodes, into) = if volume.object.is_on_host() {
                let only_node = by_any_label.named_nodes(volume).filter(|names| names.len() == 1);
                let is_named = only_node.is_some() && by_node_label.named_nodes(volume).is_some();
                found.roaming.extend((!is_named).then(|| volume.name().clone()));
                (only_node, &mut found.pinned)
            } else if let Some(nodes) = by_node_label.keepers(volume) {
                (Some(nodes), &mut found.pinned)
            } else {
                (by_unknown_label.keepers(volume), &mut found.perhaps_pinned)
            };
            for node in nodes.unwrap_or_default() {
                into.entry(node.clone()).or_default().push(volume.name().clone());
            }
        }
        let lists = found.pinned.values_mut().chain(found.perhaps_pinned.values_mut()).chain([&mut found.roaming]);
        lists.for_each(|volumes| volumes.sort());
        found
    }

    /// Whether a volume's node affinity allows this node.
    pub fn volume_allows(&self, volume: &str, node: &Node) -> bool {
        self.storage.volume(volume).is_some_and(|volume| volume.affinity.accepts(node))
    }
}

/// Whether a label with this key is meant to tell one node from all others.
pub fn names_a_node(key: &str) -> bool {
    ends_in(key, &WORDS_FOR_A_NODE)
}

/// Whether a label with this key is meant to say where a node is, as that of a zone is.
pub fn names_a_place(key: &str) -> bool {
    ends_in(key, &WORDS_FOR_A_PLACE)
}

/// Whether one of the words ends a label's key, as `zone` ends `example.com/disk-zone` and `example.com/zone-id`.
fn ends_in(key: &str, words: &[&str]) -> bool {
    let mut parts = key.rsplit(['/', '.', '-', '_']).skip_while(|part| ["id", "name"].contains(part));
    parts.next().is_some_and(|last| words.iter().any(|word| last.eq_ignore_ascii_case(word)))
}

/// Node names, or `None` where other nodes would do as well.
type Names<'a> = Option<Vec<&'a SmolStr>>;

type IsShared<'a> = &'a dyn Fn(&str, &str) -> bool;

struct Finder<'a> {
    snapshot: &'a Snapshot,
    is_shared: IsShared<'a>,
    /// The nodes by label key and value, for the keys that have come up.
    holders: FxHashMap<&'a str, FxHashMap<&'a str, Vec<&'a Node>>>,
    terms: FxHashMap<&'a NodeTerm, Names<'a>>,
}

impl<'a> Finder<'a> {
    fn new(snapshot: &'a Snapshot, is_shared: IsShared<'a>) -> Self {
        Self { snapshot, is_shared, holders: FxHashMap::default(), terms: FxHashMap::default() }
    }

    /// All the nodes that the volume's affinity allows, if it singles each of them out.
    fn named_nodes(&mut self, volume: &'a Volume) -> Names<'a> {
        let mut names = Vec::<&SmolStr>::new();
        for term in volume.affinity.terms()? {
            if !self.terms.contains_key(term) {
                let found = self.named_by(term).or_else(|| self.only_match(term));
                self.terms.insert(term, found);
            }
            names.extend(self.terms.get(term)?.as_ref()?);
        }
        Some(sorted(names))
    }

    /// Those of them that have to stay for the data of a volume that is replicated among them all.
    fn keepers(&mut self, volume: &'a Volume) -> Names<'a> {
        let names = self.named_nodes(volume)?;
        let (mut existing, absent): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| self.exists(name));
        let claim = volume.object.spec.claim_ref.as_ref();
        let in_use = claim.is_some_and(|claim| self.snapshot.storage.is_in_use(&claim.key()));
        let several = existing.len() > 1;
        Some(absent.into_iter().chain(existing.pop().filter(|_| !(several && in_use))).collect())
    }

    fn exists(&self, name: &str) -> bool {
        self.snapshot.node_id(name).is_some()
    }

    /// The nodes that the term lists one by one, by name or by a label.
    fn named_by(&mut self, term: &'a NodeTerm) -> Names<'a> {
        let by_name = term.names.iter().filter_map(Test::values).map(|names| names.iter().collect());
        let by_label: Vec<_> = term.labels.tests().iter().filter_map(|test| self.listed_by(test)).collect();
        by_name.chain(by_label).min_by_key(|names| (!names.iter().any(|name| self.exists(name)), names.len()))
    }

    fn listed_by(&mut self, test: &'a Test) -> Names<'a> {
        let values = test.values().filter(|values| !values.iter().any(|value| (self.is_shared)(&test.key, value)))?;
        let holders = self.holders.entry(&test.key).or_insert_with(|| {
            let mut holders = FxHashMap::<&str, Vec<&Node>>::default();
            for (_, node) in self.snapshot.nodes() {
                if let Some(value) = node.labels.get(&test.key) {
                    holders.entry(value).or_default().push(node);
                }
            }
            holders
        });
        let name = |value: &'a SmolStr| match holders.get(value.as_str()).map(Vec::as_slice) {
            None => Some(value),
            Some(&[node]) => Some(&node.name),
            Some(_) => None,
        };
        values.iter().map(name).collect()
    }

    /// The one node that matches the whole term, if it does so by a label that is not shared.
    fn only_match(&self, term: &NodeTerm) -> Names<'a> {
        let mut matching =
            self.snapshot.nodes().map(|(_, node)| node).filter(|node| term.first_failure(node).is_none());
        let node = matching.next().filter(|_| matching.next().is_none())?;
        let is_own = |test: &Test| node.labels.get(&test.key).is_some_and(|value| !(self.is_shared)(&test.key, value));
        term.labels.tests().iter().any(is_own).then(|| vec![&node.name])
    }
}

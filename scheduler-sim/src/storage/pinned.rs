//! Finds the volumes whose data would go with one node.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::volume::{Volume, ZONE_KEYS};
use crate::model::node_rule::NodeTerm;
use crate::model::selector::{Test, sorted};
use crate::{Node, Snapshot};

impl Snapshot {
    /// For each node name, the volumes whose node affinity singles that node out, in any phase. Names that volumes give
    /// for nodes that do not exist are listed too.
    ///
    /// A label for which `is_shared(key, value)` holds singles out nothing, even if one node has it today. The standard
    /// zone and region labels are shared too. But for a volume without a CSI or cloud driver, such as a `local` or
    /// `hostPath` one, no label is: it lives on one machine whatever its affinity says.
    ///
    /// A volume that names several existing nodes is pinned to none of them while a pod uses it, since that pod keeps
    /// one alive. Otherwise it is pinned to the last by name, so that they are not all removed together.
    pub fn pinned_volumes(&self, is_shared: impl Fn(&str, &str) -> bool) -> BTreeMap<SmolStr, Vec<SmolStr>> {
        let is_shared = |key: &str, value: &str| ZONE_KEYS.contains(&key) || is_shared(key, value);
        let mut for_drivers = Finder::new(self, &is_shared);
        let mut for_local = Finder::new(self, &|_, _| false);
        let mut pinned = BTreeMap::<SmolStr, Vec<SmolStr>>::new();
        for volume in self.storage.volumes.values() {
            let finder = if volume.has_driver() { &mut for_drivers } else { &mut for_local };
            for node in finder.nodes_of(volume).unwrap_or_default() {
                pinned.entry(node.clone()).or_default().push(volume.name().clone());
            }
        }
        pinned.values_mut().for_each(|volumes| volumes.sort());
        pinned
    }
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

    fn nodes_of(&mut self, volume: &'a Volume) -> Names<'a> {
        let mut names = Vec::<&SmolStr>::new();
        for term in volume.affinity.terms()? {
            if !self.terms.contains_key(term) {
                let found = self.named_by(term).or_else(|| self.only_match(term));
                self.terms.insert(term, found);
            }
            names.extend(self.terms.get(term)?.as_ref()?);
        }
        let (mut existing, absent): (Vec<_>, Vec<_>) = sorted(names).into_iter().partition(|name| self.exists(name));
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

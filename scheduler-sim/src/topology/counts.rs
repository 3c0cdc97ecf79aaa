//! Sparse counts of pods.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::domains::Domain;

/// Counts by key. Zeros are not stored.
#[derive(Clone)]
pub(crate) struct Tally<K>(FxHashMap<K, u32>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Copy + Eq + Hash> Tally<K> {
    #[inline]
    pub fn get(&self, key: K) -> u32 {
        self.0.get(&key).copied().unwrap_or(0)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, u32)> {
        self.0.iter().map(|(key, count)| (*key, *count))
    }

    #[inline]
    pub fn add(&mut self, key: K, count: u32) {
        if count > 0 {
            *self.0.entry(key).or_default() += count;
        }
    }

    /// Returns the count before and after.
    #[inline]
    pub fn change(&mut self, key: K, by: i32) -> (u32, u32) {
        let entry = self.0.entry(key);
        let before = if let Entry::Occupied(count) = &entry { *count.get() } else { 0 };
        let after = before.saturating_add_signed(by);
        match entry {
            Entry::Occupied(count) if after == 0 => drop(count.remove()),
            Entry::Vacant(_) if after == 0 => {}
            entry => drop(entry.insert_entry(after)),
        }
        (before, after)
    }
}

/// Pods by domain, with the minimum at hand.
#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub by_domain: Tally<Domain>,
    /// How many domains have each count above zero.
    levels: BTreeMap<u32, usize>,
}

impl Counts {
    pub fn change(&mut self, domain: Domain, by: i32) {
        let (before, after) = self.by_domain.change(domain, by);
        if after > 0 {
            *self.levels.entry(after).or_default() += 1;
        }
        match self.levels.get_mut(&before) {
            Some(domains @ 2..) => *domains -= 1,
            Some(_) => drop(self.levels.remove(&before)),
            None => {}
        }
    }

    /// The smallest count among `domains` domains, leaving out one whose count is `own`.
    #[inline]
    pub fn minimum_of_others(&self, own: u32, domains: usize) -> Option<u32> {
        let empty = domains.saturating_sub(self.by_domain.len());
        if empty > usize::from(own == 0) {
            return Some(0);
        }
        self.levels.iter().find(|(level, domains)| **domains > usize::from(**level == own)).map(|(level, _)| *level)
    }
}

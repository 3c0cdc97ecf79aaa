//! A copy-on-write map from a key to an ordered set.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use super::CowMap;

#[derive(Clone)]
pub(crate) struct MultiMap<K, V>(CowMap<K, Few<V>>);

/// Most keys have one value, which then needs no allocation.
#[derive(Clone)]
enum Few<V> {
    One(V),
    Many(Arc<BTreeSet<V>>),
}

impl<K, V> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(CowMap::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Ord> MultiMap<K, V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get<'a, Q: Eq + Hash + ?Sized>(&'a self, key: &Q) -> impl Iterator<Item = &'a V> + use<'a, K, V, Q>
    where
        K: Borrow<Q>,
    {
        self.0.get(key).into_iter().flat_map(Few::iter)
    }

    pub fn count(&self, key: &K) -> usize {
        match self.0.get(key) {
            None => 0,
            Some(Few::One(_)) => 1,
            Some(Few::Many(values)) => values.len(),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values().flat_map(Few::iter)
    }

    pub fn insert(&mut self, key: K, value: V) {
        let Some(few) = self.0.get_mut(&key) else {
            self.0.insert(key, Few::One(value));
            return;
        };
        match few {
            Few::One(first) => *few = Few::Many(Arc::new([first.clone(), value].into())),
            Few::Many(values) => drop(Arc::make_mut(values).insert(value)),
        }
    }

    pub fn remove(&mut self, key: &K, value: &V) {
        let emptied = match self.0.get_mut(key) {
            None => false,
            Some(Few::One(only)) => only == value,
            Some(Few::Many(values)) => Arc::make_mut(values).remove(value) && values.is_empty(),
        };
        if emptied {
            self.0.remove(key);
        }
    }

    /// Inserts the pair or removes it, so that one function can both index and unindex an object.
    pub fn set(&mut self, key: &K, value: &V, present: bool) {
        if present { self.insert(key.clone(), value.clone()) } else { self.remove(key, value) }
    }
}

impl<V> Few<V> {
    fn iter(&self) -> impl Iterator<Item = &V> {
        let (one, many) = match self {
            Self::One(value) => (Some(value), None),
            Self::Many(values) => (None, Some(values.iter())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }
}

//! A copy-on-write hash map.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::hash_of;

/// The mean size of a shard at which the shards are split.
const SHARD: usize = 96;

#[derive(Clone)]
pub(crate) struct CowMap<K, V> {
    /// None, or a power of two.
    shards: Arc<[Arc<FxHashMap<K, V>>]>,
    len: usize,
}

impl<K, V> Default for CowMap<K, V> {
    fn default() -> Self {
        Self { shards: Arc::default(), len: 0 }
    }
}

impl<K: Clone + Eq + Hash, V: Clone> CowMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        if self.is_empty() { None } else { self.shards[shard_of(key, self.shards.len())].get(key) }
    }

    pub fn contains<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }

    #[inline]
    pub fn get_mut<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        if self.is_empty() { None } else { self.shard_mut(key).get_mut(key) }
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if self.len >= self.shards.len() * SHARD {
            self.split();
        }
        let old = self.shard_mut(&key).insert(key, value);
        self.len += usize::from(old.is_none());
        old
    }

    /// Stores a value, or removes the key if given `None`, and says whether that is a change.
    pub fn set(&mut self, key: K, value: Option<V>) -> bool
    where
        V: PartialEq,
    {
        self.set_indexed(key, value, |_, _, _| {})
    }

    /// Like [`Self::set`]; on a change, calls `index` with the old value and `false`, then the new one and `true`.
    pub fn set_indexed(&mut self, key: K, value: Option<V>, mut index: impl FnMut(&K, &V, bool)) -> bool
    where
        V: PartialEq,
    {
        let old = self.get(&key);
        if old == value.as_ref() {
            return false;
        }
        if let Some(old) = old {
            index(&key, old, false);
        }
        if let Some(new) = value {
            index(&key, &new, true);
            self.insert(key, new);
        } else {
            self.remove(&key);
        }
        true
    }

    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.get(key)?;
        self.len -= 1;
        self.shard_mut(key).remove(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> + Clone {
        self.shards.iter().flat_map(|shard| shard.iter())
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.iter().map(|(_, value)| value)
    }

    #[inline]
    fn shard_mut<Q: Hash + ?Sized>(&mut self, key: &Q) -> &mut FxHashMap<K, V> {
        let shard = shard_of(key, self.shards.len());
        Arc::make_mut(&mut Arc::make_mut(&mut self.shards)[shard])
    }

    fn split(&mut self) {
        let count = (self.shards.len() * 2).max(1);
        let mut shards = vec![FxHashMap::default(); count];
        for (key, value) in self.iter() {
            shards[shard_of(key, count)].insert(key.clone(), value.clone());
        }
        self.shards = shards.into_iter().map(Arc::new).collect();
    }
}

/// Mixes again, since the shard's own table uses both ends of the same hash.
#[inline]
fn shard_of<Q: Hash + ?Sized>(key: &Q, shards: usize) -> usize {
    if shards == 1 { 0 } else { (hash_of(key).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize & (shards - 1) }
}

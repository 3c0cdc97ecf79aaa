//! A cluster's objects, by kind and name.

use std::collections::BTreeMap;

use tidewater_sim::Key;
use tidewater_sim::wire::{Kind, Object, Pod};

/// At most one object of each kind and name, in that order.
#[derive(Default)]
pub struct Objects(BTreeMap<Kind, BTreeMap<Key, Object>>);

impl Objects {
    pub fn insert(&mut self, object: Object) {
        self.0.entry(object.kind()).or_default().insert(object.key(), object);
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.0.get(&kind)?.get(key)
    }

    pub fn get_mut(&mut self, kind: Kind, key: &Key) -> Option<&mut Object> {
        self.0.get_mut(&kind)?.get_mut(key)
    }

    pub fn has(&self, kind: Kind, key: &Key) -> bool {
        self.get(kind, key).is_some()
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        self.0.entry(kind).or_default().remove(key);
    }

    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.0.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    /// Takes out all objects of a kind.
    pub fn take(&mut self, kind: Kind) -> impl Iterator<Item = Object> + use<> {
        self.0.remove(&kind).unwrap_or_default().into_values()
    }

    pub fn pod(&self, key: &Key) -> Option<&Pod> {
        self.get(Kind::Pod, key).and_then(as_pod)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.of(Kind::Pod).filter_map(as_pod)
    }

    pub fn into_vec(self) -> Vec<Object> {
        self.0.into_values().flat_map(BTreeMap::into_values).collect()
    }
}

fn as_pod(object: &Object) -> Option<&Pod> {
    if let Object::Pod(pod) = object { Some(pod) } else { None }
}

impl FromIterator<Object> for Objects {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        let mut all = Self::default();
        objects.into_iter().for_each(|object| all.insert(object));
        all
    }
}

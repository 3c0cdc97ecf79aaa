//! A short memory of our own requests, for the time that a server takes to show their effect.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// A map whose entries expire.
pub(crate) struct Recent<T> {
    lifetime: Duration,
    entries: Mutex<BTreeMap<String, (Instant, T)>>,
}

impl<T: Clone> Recent<T> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, entries: Mutex::default() }
    }

    pub fn insert(&self, key: &str, value: T) {
        let mut entries = self.entries();
        entries.retain(|_, (since, _)| since.elapsed() < self.lifetime);
        entries.insert(key.to_owned(), (Instant::now(), value));
    }

    pub fn get(&self, key: &str) -> Option<T> {
        self.entries().get(key).filter(|(since, _)| since.elapsed() < self.lifetime).map(|(_, value)| value.clone())
    }

    pub fn retain(&self, keep: impl Fn(&str, &T) -> bool) {
        self.entries().retain(|key, (_, value)| keep(key, value));
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<String, (Instant, T)>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

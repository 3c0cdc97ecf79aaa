//! How long nodes are needed in this cluster.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const REMEMBERED: usize = 64;

/// The ages, in seconds, at which the latest nodes were no longer needed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lifetimes(VecDeque<u64>);

impl Lifetimes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn record(&mut self, age: Duration) {
        self.0.push_front(age.as_secs());
        self.0.truncate(REMEMBERED);
    }

    /// The median of the time that those which reached this age had left. `None` if none has.
    pub fn remaining_at(&self, age: Duration) -> Option<Duration> {
        let mut left: Vec<_> = self.0.iter().filter_map(|lifetime| lifetime.checked_sub(age.as_secs() + 1)).collect();
        left.sort_unstable();
        left.get(left.len() / 2).copied().map(Duration::from_secs)
    }
}

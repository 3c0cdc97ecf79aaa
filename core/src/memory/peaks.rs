//! How much pods have lately asked for.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const MOST_STEPS: usize = 64;

/// The peaks of one resource that no later one has reached, oldest first, each with when it last held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Peaks(Vec<(i64, Timestamp)>);

impl Peaks {
    pub fn record(&mut self, amount: i64, now: Timestamp) {
        self.0.last_mut().into_iter().for_each(|(_, last_held)| *last_held = now);
        self.0.retain(|(peak, _)| *peak > amount);
        self.0.push((amount, now));
        if self.0.len() > MOST_STEPS {
            // The two that are nearest in time become one, which is as high as the first and as late as the second.
            let gap = |at: &usize| self.0[*at].1.duration_since(self.0[at - 1].1);
            let second = (1..MOST_STEPS).min_by_key(gap).unwrap_or(1);
            self.0[second - 1].1 = self.0.remove(second).1;
        }
    }

    /// When it was last more than `margin` above what it is now.
    pub fn last_above(&self, margin: i64) -> Option<Timestamp> {
        let level = self.0.last()?.0.saturating_add(margin);
        self.0.iter().rfind(|(peak, _)| *peak > level).map(|(_, last_held)| *last_held)
    }
}

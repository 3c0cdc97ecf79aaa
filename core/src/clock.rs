//! The time of day, real or virtual.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

/// Tells the time of day.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    origin: Option<(Timestamp, Instant)>,
}

impl Clock {
    /// The machine's clock.
    pub fn system() -> Self {
        Self::default()
    }

    /// A clock that reads `start` now and follows tokio's time, which can be paused and skipped.
    pub fn starting_at(start: Timestamp) -> Self {
        Self { origin: Some((start, Instant::now())) }
    }

    /// The time now.
    pub fn now(&self) -> Timestamp {
        self.origin.map_or_else(Timestamp::now, |(start, began)| after(start, began.elapsed()))
    }
}

/// `time + wait`, or the end of time.
pub(crate) fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// `time - wait`, or the beginning of time.
pub(crate) fn before(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_sub(wait).unwrap_or(Timestamp::MIN)
}

/// A wait that is `first` the first time, and doubles each further time, up to a week.
pub(crate) fn doubling(first: Duration, count: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(count.saturating_sub(1))).min(Duration::from_hours(7 * 24))
}

/// `to - from`, or zero if that is negative.
pub(crate) fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

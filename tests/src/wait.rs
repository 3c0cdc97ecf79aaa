//! Waiting for conditions, so that a slow machine makes a test slower and never makes it fail.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take. Far above what is needed, since only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

const POLL: Duration = Duration::from_millis(100);

/// Whether `condition` comes to hold within `limit`.
pub fn within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > limit {
            return false;
        }
        sleep(POLL);
    }
    true
}

/// Waits for `condition`, and panics with `what` if [`PATIENCE`] runs out first.
#[track_caller]
pub fn until(what: &str, condition: impl FnMut() -> bool) {
    assert!(within(PATIENCE, condition), "gave up waiting until {what}");
}

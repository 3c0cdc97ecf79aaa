//! Calling a provider: within a deadline, with its panics contained, and no faster than it allows.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use tidewater_base::duration;
use tidewater_provider::{ErrorKind, LONGEST_RETRY_AFTER, ProviderError};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The wait after so many failures in a row.
pub fn wait_after(failures: u32) -> Duration {
    FIRST_WAIT.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST_WAIT)
}

/// Holds back all of an account's calls while it is rate-limited or down, and then lets them go one by one.
pub struct Throttle {
    line: Mutex<()>,
    not_before: Cell<Instant>,
    /// How many refusals in a row, and when the last came.
    refusals: Cell<(u32, Instant)>,
}

impl Throttle {
    pub fn new() -> Self {
        Self { line: Mutex::new(()), not_before: Cell::new(Instant::now()), refusals: Cell::new((0, Instant::now())) }
    }

    /// Waits until a call may go.
    pub async fn turn(&self) {
        let _front = self.line.lock().await;
        while Instant::now() < self.not_before.get() {
            sleep_until(self.not_before.get()).await;
        }
        if self.refusals.get().0 > 0 {
            self.not_before.set(Instant::now() + FIRST_WAIT);
        }
    }

    /// Makes a call whose turn has come.
    pub async fn call<T>(
        &self,
        deadline: Duration,
        call: impl AsyncFnOnce() -> Result<T, ProviderError>,
    ) -> Result<T, ProviderError> {
        let began = Instant::now();
        let outcome = match timeout(deadline, AssertUnwindSafe(async { call().await }).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(ProviderError::outcome_unknown("the provider panicked")),
            Err(_) => Err(ProviderError::outcome_unknown(format!("no answer within {}", duration::format(deadline)))),
        };
        // Calls that were under way together count as one.
        let (refusals, refused) = self.refusals.get();
        if began > refused || refusals == 0 {
            self.note(outcome.as_ref().err(), refusals);
        }
        if let Err(ProviderError {
            kind: ErrorKind::RateLimited | ErrorKind::OutcomeUnknown,
            retry_after: Some(wait),
            ..
        }) = &outcome
        {
            self.hold_for(LONGEST_RETRY_AFTER.min(*wait));
        }
        outcome
    }

    fn hold_for(&self, wait: Duration) {
        self.not_before.set(self.not_before.get().max(Instant::now() + wait));
    }

    fn note(&self, error: Option<&ProviderError>, refusals: u32) {
        let now = Instant::now();
        match error.filter(|error| error.kind == ErrorKind::RateLimited) {
            Some(_) => {
                self.refusals.set((refusals.saturating_add(1), now));
                self.hold_for(wait_after(refusals.saturating_add(1)));
            }
            None => self.refusals.set((0, now)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_longest_wait_that_calls_under_way_together_ask_for_is_kept() {
        let (throttle, began) = (Throttle::new(), Instant::now());
        let refused = |seconds| {
            throttle.call(LONGEST_WAIT, async move || {
                tokio::task::yield_now().await;
                Err::<(), _>(ProviderError::rate_limited("later", Some(Duration::from_secs(seconds))))
            })
        };
        futures::future::join_all([2, 40, 3].map(refused)).await;
        throttle.turn().await;
        assert_eq!(began.elapsed(), Duration::from_secs(40));
    }
}

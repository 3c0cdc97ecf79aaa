//! Calling a provider: within a deadline, with its panics contained, and no faster than it allows.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use tidewater_base::duration;
use tidewater_provider::{ErrorKind, ProviderError};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// However long a cloud asks us to wait, we ask again after this.
const LONGEST_REQUESTED_WAIT: Duration = Duration::from_mins(5);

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
        outcome
    }

    fn note(&self, error: Option<&ProviderError>, refusals: u32) {
        let now = Instant::now();
        match error.filter(|error| error.kind == ErrorKind::RateLimited) {
            Some(error) => {
                let requested = error.retry_after.unwrap_or_default().min(LONGEST_REQUESTED_WAIT);
                self.refusals.set((refusals.saturating_add(1), now));
                self.not_before.set(now + wait_after(refusals.saturating_add(1)).max(requested));
            }
            None => self.refusals.set((0, now)),
        }
    }
}

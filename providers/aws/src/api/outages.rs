//! Keeps a service that scaling can do without from slowing it down.
//!
//! In a private cluster, packets to EC2 or EKS are often just dropped, so each call would wait out all of its timeouts.

use std::collections::BTreeMap;
use std::time::Duration;

use tidewater_provider::{ErrorKind, ProviderError};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::Call;
use crate::Service;

/// For a call and all of its retries.
const PATIENCE: Duration = Duration::from_secs(10);
/// A little less than the time between two readings of the groups, so that each of those tries once.
const REST: Duration = Duration::from_secs(50);

/// The services that have lately been unreachable or throttled, with the error and until when they are left alone.
#[derive(Default)]
pub(super) struct Outages(Mutex<BTreeMap<Service, (Instant, ProviderError)>>);

impl Outages {
    /// Makes the call, unless its service is being left alone.
    pub async fn guard<T>(
        &self,
        call: Call,
        sending: impl Future<Output = Result<T, ProviderError>>,
    ) -> Result<T, ProviderError> {
        if let Some((_, error)) = self.0.lock().await.get(&call.service).filter(|(until, _)| Instant::now() < *until) {
            return Err(error.clone());
        }
        let unanswered = || ProviderError::rate_limited(format!("{call} got no answer"), None);
        let outcome = timeout(PATIENCE, sending).await.unwrap_or_else(|_| Err(unanswered()));
        if let Some(error) = outcome.as_ref().err().filter(|error| error.kind == ErrorKind::RateLimited) {
            let until = Instant::now() + REST.max(error.retry_after.unwrap_or_default());
            self.0.lock().await.insert(call.service, (until, error.clone()));
        }
        outcome
    }
}

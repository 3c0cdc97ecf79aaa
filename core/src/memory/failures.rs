//! Back-offs after failed purchases, each for no more than the failure was about.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewater_provider::{ErrorKind, ProviderError};

use super::Memory;
use crate::clock::after;
use crate::plan::{Hold, HoldCause};
use crate::settings::Backoff;

/// Stock often returns within minutes.
const LONGEST_STOCK_BACKOFF: Duration = Duration::from_mins(5);
const OUTAGE_BACKOFF: (Duration, Duration) = (Duration::from_secs(10), Duration::from_mins(1));

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub cause: HoldCause,
    pub message: String,
    pub count: u32,
    pub at: Timestamp,
    pub until: Timestamp,
}

impl Failure {
    pub fn hold(&self) -> Hold {
        Hold { cause: self.cause, message: self.message.clone(), until: Some(self.until) }
    }
}

/// An offering that has failed, and so perhaps its account or its like in other groups.
#[derive(Clone, Copy)]
pub(crate) struct Culprit<'a> {
    pub provider: &'a str,
    pub group: &'a str,
    pub offering: &'a str,
}

impl Culprit<'_> {
    /// Names all that a failure of this kind holds back.
    fn key(self, cause: HoldCause) -> String {
        let Self { provider, group, offering } = self;
        match cause {
            HoldCause::Quota | HoldCause::Unavailable => format!("account {provider}"),
            HoldCause::OutOfStock => format!("stock {provider} {offering}"),
            HoldCause::Unused | HoldCause::Unhealthy => format!("group {group} "),
            HoldCause::Failed | HoldCause::Misconfigured | HoldCause::NeverJoined => {
                format!("group {group} {offering}")
            }
        }
    }
}

impl Memory {
    /// The failure that holds an offering back for longest, which may be over.
    pub(crate) fn failure_of(&self, culprit: Culprit<'_>) -> Option<&Failure> {
        if self.failures.is_empty() {
            return None;
        }
        let scopes = [HoldCause::Quota, HoldCause::OutOfStock, HoldCause::Unused, HoldCause::Misconfigured];
        scopes.iter().filter_map(|cause| self.failures.get(&culprit.key(*cause))).max_by_key(|failure| failure.until)
    }

    /// Backs off. Failures during a back-off are part of the same trouble, so they do not lengthen it.
    pub(crate) fn fail(
        &mut self,
        who: Culprit<'_>,
        cause: HoldCause,
        message: &str,
        now: Timestamp,
        backoff: &Backoff,
    ) {
        let key = who.key(cause);
        let earlier = self.failures.get(&key).filter(|earlier| earlier.cause == cause);
        if earlier.is_some_and(|earlier| now < earlier.until) {
            return;
        }
        let count = earlier.map_or(1, |earlier| earlier.count.saturating_add(1));
        let soon = backoff.initial_for_shortages.min(backoff.initial);
        let (first, most) = match cause {
            HoldCause::OutOfStock => (soon, LONGEST_STOCK_BACKOFF.max(soon).min(backoff.max)),
            HoldCause::Quota | HoldCause::Failed => (soon, backoff.max),
            HoldCause::Unavailable => OUTAGE_BACKOFF,
            _ => (backoff.initial, backoff.max),
        };
        let until = after(now, first.saturating_mul(2u32.saturating_pow(count - 1)).min(most));
        self.failures.insert(key, Failure { cause, message: message.to_owned(), count, at: now, until });
    }

    pub(crate) fn launch_failed(&mut self, who: Culprit<'_>, error: &ProviderError, now: Timestamp, backoff: &Backoff) {
        let cause = match error.kind {
            ErrorKind::OutOfStock => HoldCause::OutOfStock,
            ErrorKind::Quota => HoldCause::Quota,
            ErrorKind::RateLimited => HoldCause::Unavailable,
            ErrorKind::Misconfigured => HoldCause::Misconfigured,
            ErrorKind::OutcomeUnknown => HoldCause::Failed,
        };
        self.fail(who, cause, &error.message, now, backoff);
    }

    /// A success after a back-off shows that the stock, quota or cloud is back. It says nothing about joining.
    pub(crate) fn launch_succeeded(&mut self, who: Culprit<'_>, now: Timestamp) {
        for key in [HoldCause::OutOfStock, HoldCause::Quota].map(|cause| who.key(cause)) {
            if self.failures.get(&key).is_some_and(|failure| failure.until <= now) {
                self.failures.remove(&key);
            }
        }
    }

    /// Lets go of the holds that an operator ends by mending something, such as a token, and restarting.
    pub(crate) fn forget_misconfigurations(&mut self) {
        self.failures.retain(|_, failure| failure.cause != HoldCause::Misconfigured);
    }

    pub(crate) fn forget_failures_of(&mut self, group: &str) {
        let prefix = format!("group {group} ");
        self.failures.retain(|key, _| !key.starts_with(&prefix));
    }

    /// An instance is gone, so the account has room again.
    pub(super) fn quota_freed(&mut self, who: Culprit<'_>, now: Timestamp) {
        if let Some(failure) = self.failures.get_mut(&who.key(HoldCause::Quota)) {
            failure.until = failure.until.min(now);
        }
    }
}

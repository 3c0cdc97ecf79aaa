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
/// In bytes. A message is stored, and shown for every offering that its failure holds back.
const LONGEST_MESSAGE: usize = 600;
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

/// What a failure holds back.
#[derive(Clone, Copy)]
enum Scope {
    Account,
    /// The offering in every group of the account.
    Stock,
    /// The same, for a quota, which an instance that goes may free.
    OfferingQuota,
    GroupQuota,
    Group,
    /// The offering in this group alone.
    Offering,
}

impl Scope {
    const ALL: [Self; 6] =
        [Self::Account, Self::Stock, Self::OfferingQuota, Self::GroupQuota, Self::Group, Self::Offering];

    fn of(cause: HoldCause) -> Self {
        match cause {
            HoldCause::Quota | HoldCause::Unavailable => Self::Account,
            HoldCause::OutOfStock => Self::Stock,
            HoldCause::Unused | HoldCause::Unhealthy => Self::Group,
            HoldCause::Failed | HoldCause::Misconfigured | HoldCause::NeverJoined => Self::Offering,
        }
    }
}

impl Culprit<'_> {
    /// Names all that is held back. These keys are stored, so their forms must stay.
    fn key(self, scope: Scope) -> String {
        let Self { provider, group, offering } = self;
        match scope {
            Scope::Account => format!("account {provider}"),
            Scope::Stock => format!("stock {provider} {offering}"),
            Scope::OfferingQuota => format!("quota {provider} offering {offering}"),
            Scope::GroupQuota => format!("quota {provider} group {group}"),
            Scope::Group => format!("group {group} "),
            Scope::Offering => format!("group {group} {offering}"),
        }
    }
}

impl Memory {
    /// The failure that holds an offering back for longest, which may be over.
    pub(crate) fn failure_of(&self, culprit: Culprit<'_>) -> Option<&Failure> {
        if self.failures.is_empty() {
            return None;
        }
        Scope::ALL
            .iter()
            .filter_map(|scope| self.failures.get(&culprit.key(*scope)))
            .max_by_key(|failure| failure.until)
    }

    /// Backs off from all that this cause is usually about.
    pub(crate) fn fail(
        &mut self,
        who: Culprit<'_>,
        cause: HoldCause,
        message: &str,
        now: Timestamp,
        backoff: &Backoff,
    ) {
        self.back_off(who.key(Scope::of(cause)), cause, message, now, backoff);
    }

    /// Failures during a back-off are part of the same trouble, so they do not lengthen it.
    fn back_off(&mut self, key: String, cause: HoldCause, message: &str, now: Timestamp, backoff: &Backoff) {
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
        let message = message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned();
        self.failures.insert(key, Failure { cause, message, count, at: now, until });
    }

    pub(crate) fn launch_failed(&mut self, who: Culprit<'_>, error: &ProviderError, now: Timestamp, backoff: &Backoff) {
        let (cause, scope) = match error.kind {
            ErrorKind::OutOfStock => (HoldCause::OutOfStock, Scope::Stock),
            ErrorKind::Quota => (HoldCause::Quota, Scope::Account),
            ErrorKind::OfferingQuota => (HoldCause::Quota, Scope::OfferingQuota),
            ErrorKind::GroupQuota => (HoldCause::Quota, Scope::GroupQuota),
            ErrorKind::RateLimited => (HoldCause::Unavailable, Scope::Account),
            ErrorKind::Misconfigured => (HoldCause::Misconfigured, Scope::Offering),
            _ => (HoldCause::Failed, Scope::Offering),
        };
        self.back_off(who.key(scope), cause, &error.message, now, backoff);
    }

    /// A success after a back-off shows that the stock, quota or cloud is back. It says nothing about joining.
    pub(crate) fn launch_succeeded(&mut self, who: Culprit<'_>, now: Timestamp) {
        for key in [Scope::Account, Scope::Stock, Scope::OfferingQuota, Scope::GroupQuota].map(|scope| who.key(scope)) {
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

    /// An instance is gone. Only the cloud knows which of the account's quotas it counted in, so all are tried again.
    pub(super) fn quota_freed(&mut self, who: Culprit<'_>, now: Timestamp) {
        let (account, narrower) = (who.key(Scope::Account), format!("quota {} ", who.provider));
        for (_, failure) in self.failures.iter_mut().filter(|(key, _)| **key == account || key.starts_with(&narrower)) {
            failure.until = failure.until.min(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;
    /// The refused offering, its like in another group, another of its group, an unrelated one, and another account's.
    const OFFERINGS: [Culprit<'_>; 5] = [
        Culprit { provider: "cloud", group: "db", offering: "large" },
        Culprit { provider: "cloud", group: "web", offering: "large" },
        Culprit { provider: "cloud", group: "db", offering: "small" },
        Culprit { provider: "cloud", group: "web", offering: "small" },
        Culprit { provider: "other", group: "far", offering: "large" },
    ];

    fn over_quota(memory: &Memory) -> [bool; 5] {
        OFFERINGS.map(|who| memory.failure_of(who).is_some_and(|it| it.cause == HoldCause::Quota && NOW < it.until))
    }

    #[test]
    fn a_quota_holds_only_what_it_is_about_until_an_instance_of_the_account_goes() {
        for (kind, held) in [
            (ErrorKind::Quota, [true, true, true, true, false]),
            (ErrorKind::OfferingQuota, [true, true, false, false, false]),
            (ErrorKind::GroupQuota, [true, false, true, false, false]),
        ] {
            let mut memory = Memory::default();
            memory.launch_failed(OFFERINGS[0], &ProviderError::new(kind, "no"), NOW, &Backoff::default());
            memory.quota_freed(OFFERINGS[4], NOW);
            assert_eq!(over_quota(&memory), held, "{kind:?}");
            memory.quota_freed(OFFERINGS[3], NOW);
            assert_eq!(over_quota(&memory), [false; 5], "{kind:?}");
        }
    }
}

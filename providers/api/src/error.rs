//! Errors, typed by what the core should do next.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What the core does about a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// This offering cannot be had for now: take another at once, and come back later.
    OutOfStock,
    /// The account may have no more: stop asking it, for every group.
    Quota,
    /// The account may have no more of this kind of instance, as at a limit on dedicated cores: take another offering.
    OfferingQuota,
    /// This group may have no more, as when its subnet is full: take another group.
    GroupQuota,
    /// Nothing was done, because the account is rate-limited or the cloud is down: wait, then ask again.
    RateLimited,
    /// Repeating the request cannot help: disable the offering and say why.
    Misconfigured,
    /// The request may or may not have had its effect, or has had part of it: repeat the same order.
    OutcomeUnknown,
}

/// A failed call to a cloud.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ProviderError {
    /// What to do about it.
    pub kind: ErrorKind,
    /// What happened, for the operator.
    pub message: String,
    /// The least time to wait before asking again, if the cloud said.
    pub retry_after: Option<Duration>,
}

impl ProviderError {
    /// Makes an error of any kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), retry_after: None }
    }

    /// Makes an [`ErrorKind::OutOfStock`] error.
    pub fn out_of_stock(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::OutOfStock, message)
    }

    /// Makes an [`ErrorKind::Quota`] error.
    pub fn quota(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Quota, message)
    }

    /// Makes an [`ErrorKind::OfferingQuota`] error.
    pub fn offering_quota(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::OfferingQuota, message)
    }

    /// Makes an [`ErrorKind::GroupQuota`] error.
    pub fn group_quota(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::GroupQuota, message)
    }

    /// Makes an [`ErrorKind::RateLimited`] error.
    pub fn rate_limited(message: impl fmt::Display, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..Self::new(ErrorKind::RateLimited, message) }
    }

    /// Makes an [`ErrorKind::Misconfigured`] error.
    pub fn misconfigured(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Misconfigured, message)
    }

    /// Makes an [`ErrorKind::OutcomeUnknown`] error.
    pub fn outcome_unknown(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::OutcomeUnknown, message)
    }
}

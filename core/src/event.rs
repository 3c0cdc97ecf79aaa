//! What the running autoscaler has done.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use tidewater_provider::ProviderError;

use crate::Reloaded;
use crate::plan::{Cleanup, Notice, PodRef, Purchase, Removal, Replacement};

/// Something that happened, and when. `Display` gives it as one line.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Event {
    /// When.
    pub at: Timestamp,
    /// What.
    pub what: Happening,
}

/// See [`Event`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[allow(missing_docs, reason = "each field is explained by its variant")]
#[non_exhaustive]
pub enum Happening {
    /// This replica now acts.
    Leading,
    /// A purchase was decided and its orders are going out.
    Ordering { purchase: Purchase },
    /// The cloud has accepted an order.
    Launched { group: String, offering: String, count: u32 },
    /// It has not. Orders that were dropped unsent for the same cause are reported with `sent` false.
    LaunchFailed { group: String, offering: String, count: u32, error: ProviderError, sent: bool },
    /// A consolidation has begun.
    Replacing { replacement: Replacement },
    /// A node's removal has begun.
    Removing { removal: Removal },
    /// A pod was evicted, or could not be.
    Evicted { pod: PodRef, node: String, error: Option<String> },
    /// A node's instance was terminated.
    Removed { removal: Removal },
    /// A removal was given up and undone. `failed` is false if the node merely turned out to be needed.
    RemovalAborted { removal: Removal, cause: String, failed: bool },
    /// An instance without a Node was terminated, or could not be.
    CleanedUp { cleanup: Cleanup, error: Option<String> },
    /// The taint of an interrupted removal was taken off, or could not be.
    TaintCleared { node: String, error: Option<String> },
    /// A plan has a notice that the one before had not.
    Noticed { notice: Notice },
    /// New settings are in effect.
    Reloaded { reloaded: Reloaded },
    /// New settings are wrong, and the last good ones hold.
    ReloadRefused { cause: String },
    /// New settings cannot be checked yet. That is tried again, and the last good ones hold meanwhile.
    ReloadDelayed { cause: String },
}

impl Happening {
    /// Whether an operator should look at it.
    pub fn is_warning(&self) -> bool {
        match self {
            Self::LaunchFailed { .. } | Self::Noticed { .. } => true,
            Self::ReloadRefused { .. } | Self::ReloadDelayed { .. } => true,
            Self::Reloaded { reloaded } => !reloaded.needs_restart.is_empty(),
            Self::RemovalAborted { failed, .. } => *failed,
            Self::Evicted { error, .. } | Self::CleanedUp { error, .. } | Self::TaintCleared { error, .. } => {
                error.is_some()
            }
            _ => false,
        }
    }

    /// Whether it is a step of a decision rather than a decision or its outcome.
    pub fn is_detail(&self) -> bool {
        matches!(
            self,
            Self::Launched { .. } | Self::LaunchFailed { sent: false, .. } | Self::Evicted { error: None, .. }
        )
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.what.fmt(f)
    }
}

impl fmt::Display for Happening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leading => f.write_str("this replica is in charge"),
            Self::Ordering { purchase } => purchase.fmt(f),
            Self::Launched { group, offering, count } => write!(f, "launched {count} x {offering} in {group}"),
            Self::LaunchFailed { group, offering, error, .. } => write!(f, "cannot buy {offering} in {group}: {error}"),
            Self::Replacing { replacement } => replacement.fmt(f),
            Self::Removing { removal } => removal.fmt(f),
            Self::Evicted { pod, node, error: None } => write!(f, "evicted {} from {node}", pod.key),
            Self::Evicted { pod, node, error: Some(error) } => {
                write!(f, "cannot evict {} from {node}: {error}", pod.key)
            }
            Self::Removed { removal } => write!(f, "removed {} from {}", removal.node, removal.instance.group),
            Self::RemovalAborted { removal, cause, .. } => write!(f, "keeping {} after all: {cause}", removal.node),
            Self::CleanedUp { cleanup, error: None } => cleanup.fmt(f),
            Self::CleanedUp { cleanup, error: Some(error) } => write!(f, "cannot {cleanup}: {error}"),
            Self::TaintCleared { node, error: None } => write!(f, "undid the interrupted removal of {node}"),
            Self::TaintCleared { node, error: Some(error) } => write!(f, "cannot undo the removal of {node}: {error}"),
            Self::Noticed { notice } => f.write_str(&notice.message),
            Self::Reloaded { reloaded } => reloaded.fmt(f),
            Self::ReloadRefused { cause } => {
                write!(f, "the new settings are refused, and the last good ones hold: {cause}")
            }
            Self::ReloadDelayed { cause } => write!(f, "the new settings wait until they can be checked: {cause}"),
        }
    }
}

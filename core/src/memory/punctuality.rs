//! What a group with a schedule remembers, so that its nodes are ready in time.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Punctuality {
    /// How long its latest instances took to become working nodes, oldest first.
    pub boot_seconds: Vec<u32>,
    /// The keys of those that were on their way at the last plan.
    pub coming: BTreeSet<String>,
    /// The time of the latest change that is yet to come and is being bought for.
    pub buying_for: Option<Timestamp>,
}

impl Punctuality {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

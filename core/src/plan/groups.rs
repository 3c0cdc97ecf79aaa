//! What a plan says about groups.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewater_provider::{Headroom, Price};

/// A group as it is before the plan's actions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupReport {
    /// Its name.
    pub name: String,
    /// Its provider's name.
    pub provider: String,
    /// Its minimum.
    pub min: u32,
    /// Its maximum.
    pub max: u32,
    /// Its instances and open orders.
    pub size: u32,
    /// Those by state.
    pub nodes: NodeCounts,
    /// What they cost together.
    pub price: Option<Price>,
    /// The spare room that it keeps.
    pub headroom: Headroom,
    /// What else its provider says of it.
    pub remark: Option<String>,
    /// What it can buy.
    pub offerings: Vec<OfferingReport>,
    /// What its schedule changes next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_change: Option<ScheduledChange>,
}

/// A group's bounds and headroom from some time on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduledChange {
    /// When they begin to hold.
    pub at: Timestamp,
    /// From when nodes are ordered for them, if they ask for more than the present ones.
    pub orders_from: Option<Timestamp>,
    /// The minimum.
    pub min: u32,
    /// The maximum.
    pub max: u32,
    /// The spare room.
    pub headroom: Headroom,
}

/// One thing that a group can buy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OfferingReport {
    /// Its ID.
    pub id: String,
    /// What one costs.
    pub price: Option<Price>,
    /// Whether it is a fallback.
    pub fallback: bool,
    /// The millicores that a new node has for pods, after DaemonSets.
    pub cpu: i64,
    /// The same for bytes of memory.
    pub memory: i64,
    /// Why it is not bought for now.
    pub hold: Option<Hold>,
}

/// Nodes by [`NodeState`](super::NodeState).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCounts {
    /// Ordered or booting, with no Node yet.
    pub booting: u32,
    /// Registered and still coming up.
    pub starting: u32,
    /// Working.
    pub ready: u32,
    /// Not working.
    pub unready: u32,
    /// Being removed.
    pub leaving: u32,
    /// Without a Node after the provision time.
    pub overdue: u32,
    /// Of the ready and unready ones, those that are unneeded.
    pub unneeded: u32,
}

/// Why an offering is not bought for now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// The kind of trouble.
    pub cause: HoldCause,
    /// The details.
    pub message: String,
    /// When it is tried again; `None` if that waits for the trouble to be mended.
    pub until: Option<Timestamp>,
}

/// See [`Hold`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HoldCause {
    /// The cloud has none.
    OutOfStock,
    /// The account may have no more.
    Quota,
    /// The cloud does not answer, or asks us to wait.
    Unavailable,
    /// Its orders break off.
    Failed,
    /// Its settings do not work.
    Misconfigured,
    /// Its instances do not become working nodes.
    NeverJoined,
    /// Its new nodes keep being removed unused. Only stored state of the first release holds a group for that.
    Unused,
    /// Too many of the group's nodes are unready.
    Unhealthy,
}

/// A bound that a purchase or removal would pass.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// The group's size.
    GroupSize(u32),
    /// Nodes in all.
    Nodes(u32),
    /// Cores in all.
    Cores(u32),
    /// GiB of memory in all.
    MemoryGib(u32),
    /// GPUs of one type in all.
    Gpus(String, u32),
    /// The fleet's monthly price.
    MonthlyPrice(f64),
    /// The same, for an offering that has no price in that currency.
    UnknownPrice,
    /// Any limit on the whole cluster, while the instances of this provider have never been listed.
    Uncounted(String),
    /// Nodes bought by one plan.
    PerPlan(u32),
    /// A limit of the cloud's.
    Shared(String),
}

//! What a plan says about replacing nodes that are outdated, old, sick or asked for.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Hold, Keep, Limit, RemovalCause, Wait, counted, time};
use crate::clock::between;
use crate::names::REPLACE;

/// The nodes of one group that are to be replaced. Its times and costs are estimates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rotation {
    /// The group.
    pub group: String,
    /// How many nodes go at once, after the first has shown that new ones work.
    pub pace: u32,
    /// Its nodes, in the order in which they go. Those that are blocked come last.
    pub steps: Vec<Step>,
    /// Why it does not go on, if a replacement has failed.
    pub stopped: Option<String>,
    /// When the first node's replacement begins, and when the last that is not blocked has gone.
    pub span: Option<(Timestamp, Timestamp)>,
    /// What is paid for old nodes after their replacements are ordered, and its currency.
    pub extra_cost: Option<(f64, String)>,
}

/// One node of a [`Rotation`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The node.
    pub node: String,
    /// Why it goes.
    pub cause: RemovalCause,
    /// The details of that.
    pub reason: String,
    /// The pods that it has to evict, apart from those of DaemonSets.
    pub evictions: u32,
    /// When it goes.
    pub turn: Turn,
}

/// When a node is replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Turn {
    /// That has begun.
    UnderWay,
    /// That begins at about this time.
    Queued(Timestamp),
    /// Not while this holds.
    Blocked(Snag),
}

/// What keeps a node from being replaced. `Display` says what, and [`Snag::remedy`] what would help.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Snag {
    /// A rule of every removal.
    Kept(Keep),
    /// A budget or a pod that would hold up its drain.
    Waits(Wait),
    /// Its pods need a new node, which would pass this limit.
    Limit(Limit),
    /// Its pods need a new node, and none can be bought for now.
    Held(Hold),
    /// Its group is at its maximum, and this node of it does not work.
    Unsound(String),
    /// So many nodes have its condition that the nodes are unlikely to be the cause.
    Widespread(u32),
    /// Its group's rotation has stopped, and pods that it moved are still not ready.
    Stopped,
}

impl Rotation {
    /// The step for a node.
    pub fn step(&self, node: &str) -> Option<&Step> {
        self.steps.iter().find(|step| step.node == node)
    }

    /// The steps that are blocked.
    pub fn blocked(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| matches!(step.turn, Turn::Blocked(_)))
    }
}

impl Display for Rotation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (blocked, evictions) = (self.blocked().count(), |step: &Step| step.evictions as usize);
        let evictions = self.steps.iter().map(evictions).sum::<usize>() - self.blocked().map(evictions).sum::<usize>();
        write!(f, "{} replaces {}", self.group, counted(self.steps.len() - blocked, "node"))?;
        if let Some((from, to)) = self.span {
            let minutes = between(from, to).as_secs().div_ceil(60);
            let length = tidewater_base::duration::format(std::time::Duration::from_mins(minutes));
            write!(f, ", {} at a time, from {} for about {length}", self.pace, time(&from))?;
            write!(f, ", with {}", counted(evictions, "eviction"))?;
            self.extra_cost
                .iter()
                .try_for_each(|(cost, currency)| write!(f, " and up to {cost:.2} {currency} extra"))?;
        }
        if blocked > 0 {
            write!(f, "; {blocked} {} blocked", if blocked == 1 { "is" } else { "are" })?;
        }
        self.stopped.iter().try_for_each(|cause| write!(f, "; it has stopped: {cause}"))
    }
}

impl Display for Turn {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnderWay => f.write_str("under way"),
            Self::Queued(at) => write!(f, "at about {}", time(at)),
            Self::Blocked(snag) => write!(f, "blocked: {snag}; {}", snag.remedy()),
        }
    }
}

impl Display for Snag {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kept(keep) => keep.fmt(f),
            Self::Waits(wait) => write!(f, "it can go only {wait}"),
            Self::Limit(limit) => write!(f, "its pods need a new node, and the limit is {limit}"),
            Self::Held(hold) => write!(f, "its pods need a new node, and none can be bought: {hold}"),
            Self::Unsound(node) => write!(f, "its group is at its maximum, and {node} does not work"),
            Self::Widespread(nodes) => write!(f, "{nodes} nodes have the same condition"),
            Self::Stopped => f.write_str("pods that were moved earlier are not ready"),
        }
    }
}

impl Snag {
    /// What would let the node be replaced.
    pub fn remedy(&self) -> String {
        match self {
            Self::Kept(keep) => keep.remedy(),
            Self::Waits(_) | Self::Held(Hold { until: Some(_), .. }) => "wait".into(),
            Self::Limit(Limit::GroupSize(_)) => {
                "raise the group's maximum by one, or make room for its pods on other nodes".into()
            }
            Self::Limit(_) => "raise that limit, or make room for its pods on other nodes".into(),
            Self::Held(_) => "mend the group, or make room for its pods on other nodes".into(),
            Self::Unsound(_) => "mend or remove that node, or raise the group's maximum by one".into(),
            Self::Widespread(_) => {
                format!("look for a common cause, or annotate the node {REPLACE}=true")
            }
            Self::Stopped => format!("mend those pods, or mend the group and annotate their node {REPLACE}=true"),
        }
    }
}

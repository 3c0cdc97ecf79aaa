//! The words for what becomes of a pending pod.

use std::fmt::{self, Display, Formatter};

use super::{time, with_price};
use crate::plan::{Obstacle, Outcome, Verdict};

impl Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bought { group, offering } => write!(f, "gets a new {offering} in {group}"),
            Self::Coming { group } => write!(f, "waits for a node of {group} that is on its way"),
            Self::Fits { node } => write!(f, "fits on existing nodes, such as {node}"),
            Self::Unserved => f.write_str("no group can serve it"),
            Self::Blocked { rejection } => write!(f, "no new node can help: {rejection}"),
            Self::Delayed { until } => write!(f, "buys nothing before {}", time(until)),
            Self::RollingOut { until } => {
                write!(f, "waits for the room that its rollout frees, and buys nothing before {}", time(until))
            }
            Self::Expendable => f.write_str("buys nothing: its priority is below the expendable cutoff"),
            Self::SchedulerNotAllowed => f.write_str("buys nothing: its scheduler is not among the allowed ones"),
            Self::Nominated { node } => write!(f, "is about to take the place of other pods on {node}"),
            Self::Daemon => f.write_str("buys nothing: a DaemonSet pod can run only on its own node"),
            Self::Halted { halt } => write!(f, "buys nothing while {halt}"),
        }
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}): ", self.group, self.offering)?;
        match &self.obstacle {
            Some(obstacle) => obstacle.fmt(f),
            None => f.write_str("would fit").and_then(|()| with_price(f, "costs", self.price.as_ref(), 1)),
        }
    }
}

impl Display for Obstacle {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejection) if rejection.filter() == tidewater_sim::Filter::NodeResourcesFit => {
                write!(f, "{rejection} after DaemonSets")
            }
            Self::Rejected(rejection) => rejection.fmt(f),
            Self::Held(hold) => hold.fmt(f),
            Self::Limit(limit) => write!(f, "at the limit of {limit}"),
            Self::Declined => f.write_str("the expander declined it"),
        }
    }
}

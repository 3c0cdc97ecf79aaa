//! The words for every action and reason, so that logs, events, pages and commands say the same.

mod actions;
mod nodes;
mod pods;

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use tidewater_provider::Price;

use super::{Halt, Hold, HoldCause, Limit};

/// A price for some instances, such as `16.98 EUR a month`.
pub fn monthly(price: &Price, count: u32) -> String {
    format!("{:.2} {} a month", price.monthly * f64::from(count), price.currency)
}

/// A number with its noun, such as `1 pod` or `2 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A time, such as `2027-01-02 09:30:00 UTC`.
pub fn time(at: &Timestamp) -> impl Display + use<> {
    at.strftime("%Y-%m-%d %H:%M:%S UTC")
}

fn with_price(f: &mut Formatter<'_>, verb: &str, price: Option<&Price>, count: u32) -> fmt::Result {
    price.map_or(Ok(()), |price| write!(f, " ({verb} {})", monthly(price, count)))
}

impl Display for Halt {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => f.write_str("the autoscaler is paused"),
            Self::StaleView { cause } => write!(f, "the view of the cluster is stale: {cause}"),
            Self::Unhealthy { unready, total } => write!(f, "{unready} of {total} nodes are unready"),
            Self::NoReadyNode => f.write_str("the cluster has no ready node, and scale-up from zero is off"),
        }
    }
}

impl Display for Hold {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.cause, self.message)?;
        self.until.iter().try_for_each(|until| write!(f, ", in backoff until {}", time(until)))
    }
}

impl Display for HoldCause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfStock => "sold out",
            Self::Quota => "over the account's quota",
            Self::Unavailable => "provider unavailable",
            Self::Failed => "orders fail",
            Self::Misconfigured => "disabled",
            Self::NeverJoined => "new nodes do not come up",
            Self::Unused => "new nodes go unused",
            Self::Unhealthy => "not ready",
        })
    }
}

impl Display for Limit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::GroupSize(size) => write!(f, "{} in the group", counted(*size as usize, "node")),
            Self::Nodes(count) => write!(f, "{} in the cluster", counted(*count as usize, "node")),
            Self::Cores(cores) => write!(f, "{cores} cores in the cluster"),
            Self::MemoryGib(memory) => write!(f, "{memory} GiB of memory in the cluster"),
            Self::Gpus(kind, count) => write!(f, "{count} {kind} GPUs in the cluster"),
            Self::MonthlyPrice(price) => write!(f, "{price:.2} a month for the fleet"),
            Self::Uncounted(provider) => {
                write!(f, "the whole cluster's size, which is unknown until {provider} can be listed")
            }
            Self::UnknownPrice => f.write_str("the fleet's price, since this offering has none in that currency"),
            Self::PerPlan(count) => write!(f, "{} bought at once", counted(*count as usize, "node")),
            Self::Shared(name) => f.write_str(name),
        }
    }
}

//! The words for purchases, removals and replacements.

use std::fmt::{self, Display, Formatter};

use super::{counted, monthly, with_price};
use crate::plan::{Cleanup, CleanupCause, Purchase, PurchaseCause, Removal, RemovalCause, Replacement};

impl Display for Purchase {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { count, offering, group, size, .. } = self;
        write!(f, "buy {count} x {offering} in {group}, {size} -> {}, ", size + count)?;
        let mut pods = self.loads.iter().flatten();
        match (self.cause, pods.next(), pods.count()) {
            (PurchaseCause::Pods, Some(pod), 0) => write!(f, "for {pod}")?,
            (PurchaseCause::Pods, Some(pod), more) => write!(f, "for {pod} and {}", counted(more, "other pod"))?,
            (cause, ..) => cause.fmt(f)?,
        }
        with_price(f, "costs", self.price.as_ref(), *count)
    }
}

impl Display for PurchaseCause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pods => "for pending pods",
            Self::Slack => "so that the scheduler, which spreads pods, finds room for all",
            Self::Minimum => "to reach the group's minimum",
            Self::Headroom => "to keep spare room",
            Self::Retest => "to see whether new nodes still fall short of a pending pod",
            Self::Replacement => "to replace dearer nodes",
            Self::Rotation => "to take over from nodes that are being replaced",
        })
    }
}

impl Display for Removal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "remove {} from {}: {}", self.node, self.instance.group, self.cause)?;
        if !self.moves.is_empty() {
            write!(f, "; evicts {}", counted(self.moves.len(), "pod"))?;
        }
        self.single_replicas.iter().try_for_each(|replica| write!(f, "; {replica}"))?;
        self.releases.iter().try_for_each(|release| write!(f, "; deletes the disposable claim {}", release.claim))?;
        self.abandoned
            .iter()
            .try_for_each(|it| write!(f, "; gives up the data of the disposable claim {}", it.claim))?;
        with_price(f, "saves", self.price.as_ref(), 1)
    }
}

impl Display for RemovalCause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "it is empty",
            Self::Underused => "its pods fit elsewhere",
            Self::Unready => "it has been unready for too long",
            Self::Replaced => "its pods can run for less",
            Self::Requested => "its replacement was asked for",
            Self::Sick => "it is sick",
            Self::Outdated => "it is outdated",
            Self::Old => "it is too old",
        })
    }
}

impl Display for Cleanup {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "delete {} from {}: ", self.instance.name, self.instance.group)?;
        self.cause.fmt(f)?;
        with_price(f, "saves", self.price.as_ref(), 1)
    }
}

impl Display for CleanupCause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverJoined => f.write_str("it never joined the cluster"),
            Self::NodeDeleted => f.write_str("its Node was deleted, and it held nothing that keeps a node"),
            Self::Failed(error) => write!(f, "it could not be made: {error}"),
        }
    }
}

impl Display for Replacement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let bought: Vec<_> = self.bought.iter().map(|(group, offering)| format!("{offering} in {group}")).collect();
        let by = if bought.is_empty() { "room on other nodes".to_owned() } else { bought.join(", ") };
        let Self { saving, forfeit, .. } = self;
        write!(f, "replace {} by {by} (saves {}", self.nodes.join(", "), monthly(saving, 1))?;
        write!(f, ", gives up {forfeit:.2} {} of paid time)", saving.currency)
    }
}

//! The words for every action and reason, so that logs, events, pages and commands say the same.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use tidewater_provider::Price;

use super::*;
use crate::names::{DISPOSABLE, REPLACE, SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES, SCALE_DOWN_DISABLED};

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

impl Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bought { group, offering } => write!(f, "gets a new {offering} in {group}"),
            Self::Coming { group } => write!(f, "waits for a node of {group} that is on its way"),
            Self::Fits { node } => write!(f, "fits on existing nodes, such as {node}"),
            Self::Unserved => f.write_str("no group can serve it"),
            Self::Blocked { rejection } => write!(f, "no new node can help: {rejection}"),
            Self::Delayed { until } => write!(f, "buys nothing before {}", time(until)),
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

impl Display for NodeState {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Display for Fate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kept(keep) => write!(f, "stays: {keep}"),
            Self::Unneeded { due, wait, .. } if wait.is_timed() => write!(f, "unneeded; goes at {}, {wait}", time(due)),
            Self::Unneeded { wait, .. } => write!(f, "unneeded; goes {wait}"),
            Self::Removed(cause) => write!(f, "goes now: {cause}"),
            Self::Leaving => f.write_str("is being removed"),
        }
    }
}

impl Wait {
    /// Whether it ends at a known time.
    pub fn is_timed(&self) -> bool {
        !matches!(self, Self::Turn | Self::Budget(_) | Self::Completion(_) | Self::Replacement)
    }
}

impl Display for Wait {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnneededTime => f.write_str("when it has been unneeded for long enough"),
            Self::UnreadyTime => f.write_str("when it has been unready for long enough"),
            Self::PaidTime => f.write_str("shortly before its paid time ends"),
            Self::AfterScaleUp => f.write_str("after the pause that follows a scale-up"),
            Self::AfterRemoval => f.write_str("after the pause that follows a removal"),
            Self::AfterFailure => f.write_str("after the pause that follows a failed removal"),
            Self::Turn => f.write_str("when the removals ahead of it are done"),
            Self::Budget(budget) => write!(f, "when disruption budget {budget} allows"),
            Self::Completion(pod) => write!(f, "when pod {pod} has finished"),
            Self::Replacement => f.write_str("when its replacement is ready"),
            Self::Window => f.write_str("when its group's window opens"),
        }
    }
}

impl Display for Keep {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmanaged => f.write_str("it is in no group"),
            Self::Foreign => f.write_str("it has no Node here, and this cluster did not order it"),
            Self::MayHoldData => f.write_str("it has no Node, but may hold data or protected pods"),
            Self::UnprovenGroup => {
                f.write_str("its group has never had a Node in this cluster, and was not grown by it")
            }
            Self::GroupGone => f.write_str("its group has left the settings"),
            Self::Unreadable { object } => write!(f, "{object} cannot be decoded, and may concern it"),
            Self::Coming { until } => write!(f, "it is still coming up, and has until {}", time(until)),
            Self::Disabled => f.write_str("scale-down is turned off for it"),
            Self::Annotated => write!(f, "it is annotated {SCALE_DOWN_DISABLED}"),
            Self::Protected => f.write_str("the cloud protects it from deletion"),
            Self::Halted { halt } => halt.fmt(f),
            Self::StaleInventory { cause } => write!(f, "its provider cannot be listed: {cause}"),
            Self::Utilized { resource, share, threshold } => {
                write!(f, "{:.0}% of its {resource} is requested, above {:.0}%", share * 100.0, threshold * 100.0)
            }
            Self::Awaited => f.write_str("pending pods are about to land on it"),
            Self::Destination => f.write_str("it takes the pods of nodes that go"),
            Self::Canary => f.write_str("its pods could land on a new node that has yet to show that it works"),
            Self::Minimum { limit } => write!(f, "the minimum is {limit}"),
            Self::Headroom => f.write_str("it is the group's spare room"),
            Self::Pod { pod, blocker } => write!(f, "pod {pod} {blocker}"),
            Self::Volume { volume, claim, hold } => {
                write!(f, "{}volume {volume}", if *hold == VolumeHold::PerhapsLocal { "" } else { "local " })?;
                claim.iter().try_for_each(|claim| write!(f, " of claim {claim}"))?;
                write!(f, " {hold}")
            }
            Self::NoRoom { pod, rejection } => {
                write!(f, "pod {pod} fits on no node that stays")?;
                rejection.iter().try_for_each(|rejection| write!(f, " ({rejection})"))
            }
            Self::GaveUp { cause, until } => write!(f, "{cause}; it is looked at again at {}", time(until)),
        }
    }
}

impl Keep {
    /// What would release the node.
    pub fn remedy(&self) -> String {
        match self {
            Self::Unmanaged => "only nodes of a configured group are removed".into(),
            Self::Foreign | Self::MayHoldData => "delete it by hand if nobody needs it".into(),
            Self::UnprovenGroup => "if the group is another cluster's, take it out of the settings".into(),
            Self::GroupGone => format!("pass --replace-outdated, or annotate the node {REPLACE}=true"),
            Self::Unreadable { .. } => "mend or delete that object".into(),
            Self::Coming { .. } | Self::GaveUp { .. } | Self::Awaited | Self::Canary => "wait".into(),
            Self::Disabled => "turn scale-down on".into(),
            Self::Annotated => "take the annotation off".into(),
            Self::Protected => "lift the protection in the cloud".into(),
            Self::Halted { halt: Halt::Paused } => "resume the autoscaler".into(),
            Self::Halted { .. } | Self::StaleInventory { .. } => "mend the cause; scaling resumes by itself".into(),
            Self::Utilized { .. } => "lower its pods' requests, raise the threshold, or turn consolidation on".into(),
            Self::Destination => "it can go once its own pods and theirs fit elsewhere".into(),
            Self::Minimum { .. } => "lower the minimum".into(),
            Self::Headroom => "lower the group's headroom".into(),
            Self::Pod { blocker, .. } => blocker.remedy(),
            Self::Volume { hold, .. } => hold.remedy(),
            Self::NoRoom { .. } => "make room for that pod on another node, or loosen its constraints".into(),
        }
    }
}

impl Display for Blocker {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSafeToEvict => f.write_str("is annotated as not safe to evict"),
            Self::NotReplicated => f.write_str("has no controller to replace it"),
            Self::CustomController(kind) => write!(f, "belongs to a {kind}, which may not replace it"),
            Self::ControllerMissing => f.write_str("belongs to a controller that is gone"),
            Self::FewReplicas(least) => write!(f, "belongs to a controller with fewer than {least} replicas"),
            Self::SystemPod(until) => {
                write!(f, "is a system pod with an emptyDir or without a disruption budget, held until {}", time(until))
            }
            Self::LocalStorage(volume) => write!(f, "keeps data on the node, in volume {volume}"),
            Self::Budget(budget) => write!(f, "is under disruption budget {budget}, which allows no eviction"),
            Self::BudgetWithoutSurge(budget, cause) => {
                write!(f, "{}, and cannot be started elsewhere first, as {cause}", Self::Budget(budget.clone()))
            }
            Self::RollingOut => f.write_str("is the single replica of a Deployment that is rolling out"),
            Self::SeveralBudgets => f.write_str("is under several disruption budgets, so it cannot be evicted"),
            Self::BudgetDeadlock(budget) => {
                write!(
                    f,
                    "can run again only once the node is gone, and disruption budget {budget} would stop the drain"
                )
            }
            Self::Regretted(until) => write!(f, "was moved in vain before, and is left alone until {}", time(until)),
            Self::NodesLinger => {
                f.write_str("can run again only once the Node is deleted, and nothing deletes Nodes here")
            }
            Self::ToleratesRemoval => {
                f.write_str("has a claim and tolerates the removal taint, so it could come straight back")
            }
        }
    }
}

impl Blocker {
    fn remedy(&self) -> String {
        match self {
            Self::NotSafeToEvict => format!("take {SAFE_TO_EVICT} off the pod, or let it finish"),
            Self::NotReplicated | Self::CustomController(_) => format!("annotate the pod {SAFE_TO_EVICT}=true"),
            Self::ControllerMissing => "delete the pod".into(),
            Self::FewReplicas(_) => "add replicas, or lower the minimum replica count".into(),
            Self::SystemPod(_) => format!("wait, or annotate the pod {SAFE_TO_EVICT}=true"),
            Self::LocalStorage(volume) => format!("annotate the pod {SAFE_TO_EVICT_LOCAL_VOLUMES}={volume}"),
            Self::Budget(_) | Self::BudgetDeadlock(_) | Self::BudgetWithoutSurge(..) => {
                "loosen the budget, or add replicas".into()
            }
            Self::RollingOut => "let the rollout finish, or undo it".into(),
            Self::SeveralBudgets => "make the budgets' selectors distinct".into(),
            Self::NodesLinger => "run a cloud controller; this holds until it has deleted a Node promptly".into(),
            Self::Regretted(_) => "wait".into(),
            Self::ToleratesRemoval => "give the pod's tolerations keys".into(),
        }
    }
}

impl Display for VolumeHold {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoConsent => "is not marked as disposable",
            Self::PerhapsLocal => "needs a label that only this node has, so its data may lie on it",
            Self::WhereaboutsUnknown => "has not been seen in use, so its data may lie on this node",
            Self::Retained => "is released, and its data is retained",
            Self::NoPermission => "is disposable, but the autoscaler may not delete claims",
            Self::NotRecreated => "is disposable, but nothing would make a new claim",
        })
    }
}

impl VolumeHold {
    fn remedy(self) -> String {
        match self {
            Self::NoConsent => format!(
                "if the data may be lost, annotate the claim {DISPOSABLE}=true, or name the volume in \
                 {SAFE_TO_EVICT_LOCAL_VOLUMES} in its owner's template and on each pod that uses it"
            ),
            Self::PerhapsLocal => "if new nodes get that label too, declare it among the group's labels".into(),
            Self::WhereaboutsUnknown => {
                format!("give the volume a node affinity or, if the data may be lost, annotate it {DISPOSABLE}=true")
            }
            Self::Retained => format!("delete the volume, or annotate it {DISPOSABLE}=true"),
            Self::NoPermission => "grant delete on persistentvolumeclaims".into(),
            Self::NotRecreated => "make the claim from a StatefulSet's template, or delete it".into(),
        }
    }
}

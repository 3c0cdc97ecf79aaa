//! The words for what becomes of a node, and for what would release one that stays.

use std::fmt::{self, Display, Formatter};

use super::time;
use crate::names::{DISPOSABLE, REPLACE, SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES, SCALE_DOWN_DISABLED};
use crate::plan::{Blocker, Fate, Halt, Keep, NodeState, VolumeHold, Wait};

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

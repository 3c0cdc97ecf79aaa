//! What a plan says about the pods that are the only ones of their Deployments.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tidewater_sim::Key;

/// A Deployment's only pod, on a node that is drained with `drain.surge_single_replicas`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SingleReplica {
    /// The pod.
    pub pod: Key,
    /// Why it is evicted like any other. `None` if its successor is ready first.
    pub gap: Option<NoSurge>,
}

/// Why a Deployment's only pod cannot be started elsewhere first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoSurge {
    /// The Deployment's strategy is `Recreate`, or has a `maxSurge` of zero.
    Strategy,
    /// Two nodes cannot use this volume of the pod's at once.
    Volume(SmolStr),
    /// Its required affinity, anti-affinity or spread lets no second pod run while it does.
    Constraints,
    /// Its successor could land on the same node.
    SameNode,
    /// It is expendable, so no room is kept for its successor.
    Expendable,
}

impl Display for SingleReplica {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.gap {
            None => write!(f, "starts {} elsewhere first", self.pod),
            Some(cause) => write!(f, "cannot start {} elsewhere first, as {cause}", self.pod),
        }
    }
}

impl Display for NoSurge {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Strategy => f.write_str("its Deployment's strategy allows no surge"),
            Self::Volume(volume) => write!(f, "two nodes cannot share its volume {volume}"),
            Self::Constraints => f.write_str("its affinity or spread leaves no place for a second pod"),
            Self::SameNode => f.write_str("a second pod could land on the same node"),
            Self::Expendable => f.write_str("its priority is below the expendable cutoff"),
        }
    }
}

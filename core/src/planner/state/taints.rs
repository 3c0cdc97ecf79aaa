//! What a taint on a real node means.

use tidewater_base::Taint;

use crate::names::{CANDIDATE_TAINT, REMOVAL_TAINT, STARTUP_TAINT_PREFIXES, STATUS_TAINT_PREFIX};
use crate::settings::Health;

/// Kubernetes mirrors a cordon with this taint.
pub const CORDON: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// We put it there.
    Ours,
    /// It is declared to mean that the node is not ready yet.
    Startup,
    /// It comes and goes on a working node, or repels nothing.
    Status,
    /// The group's template has it, or all its settled nodes do.
    Declared,
    /// Kubernetes or a cloud controller sets it while the node is not fit for pods.
    System,
    /// Nobody told us about it.
    Undeclared,
}

impl Meaning {
    /// `is_expected` says whether the group's nodes are known to have it.
    pub fn of(taint: &Taint, is_expected: bool, health: &Health) -> Self {
        let key = taint.key.as_str();
        let listed = |keys: &[String]| keys.iter().any(|listed| listed == key);
        let mut prefixes =
            STARTUP_TAINT_PREFIXES.into_iter().chain(health.startup_taint_prefixes.iter().map(String::as_str));
        if key == REMOVAL_TAINT || key == CANDIDATE_TAINT {
            Self::Ours
        } else if listed(&health.startup_taints) || prefixes.any(|prefix| key.starts_with(prefix)) {
            Self::Startup
        } else if listed(&health.status_taints) || key.starts_with(STATUS_TAINT_PREFIX) || key == CORDON {
            Self::Status
        } else if is_expected {
            Self::Declared
        } else if !taint.repels() {
            Self::Status
        } else if key.starts_with("node.kubernetes.io/") || key.starts_with("node.cloudprovider.kubernetes.io/") {
            Self::System
        } else {
            Self::Undeclared
        }
    }

    /// Whether a young node is expected to lose it.
    pub fn passes(self) -> bool {
        matches!(self, Self::Startup | Self::System | Self::Undeclared)
    }
}

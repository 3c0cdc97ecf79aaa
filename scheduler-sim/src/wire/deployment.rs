//! Deployments, as far as they say whether a pod may be started before the one that it replaces has gone.

use smol_str::SmolStr;

use super::{IntOrString, Meta};

views! {
    /// A Deployment, without its pod template.
    struct Deployment {
        /// Its metadata.
        metadata: Meta,
        /// What it wants.
        spec: DeploymentSpec,
        /// What it has.
        status: DeploymentStatus,
    }

    /// What a Deployment wants.
    struct DeploymentSpec {
        /// Absent means 1.
        replicas: Option<i32>,
        /// How it replaces pods.
        strategy: Strategy,
        /// How long a new pod must have been ready to count.
        min_ready_seconds: i32,
        /// How long a new pod may take. Absent means 600.
        progress_deadline_seconds: Option<i32>,
    }

    /// How a Deployment replaces pods.
    struct Strategy {
        /// `Recreate`, or empty or `RollingUpdate`.
        r#type: SmolStr,
        /// The limits of a rolling update.
        rolling_update: RollingUpdate,
    }

    /// The limits of a rolling update.
    struct RollingUpdate {
        /// How many pods there may be beyond those wanted. Absent means 25%, rounded up.
        max_surge: Option<IntOrString>,
    }

    /// What a Deployment has.
    struct DeploymentStatus {
        /// The generation that this is for.
        observed_generation: i64,
        /// The pods of all its ReplicaSets.
        replicas: i32,
    }
}

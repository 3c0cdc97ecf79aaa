//! Why the autoscaler cannot start, or has stopped.

use tidewater_provider::ProviderError;

use crate::cluster::ClusterError;
use crate::permissions::Missing;
use crate::settings::InvalidSettings;

/// Why the autoscaler cannot start, has stopped, or refuses a request.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings are invalid.
    #[error(transparent)]
    Settings(#[from] InvalidSettings),
    /// There is no provider, or a name is used twice.
    #[error("{0}")]
    Providers(String),
    /// A provider refuses its settings, or cannot be read.
    #[error("provider {name}: {error}")]
    Provider {
        /// Its name.
        name: String,
        /// What it said.
        error: ProviderError,
    },
    /// Permissions that it cannot do without are missing.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Permissions(Vec<Missing>),
    /// The API server cannot be read.
    #[error("cannot read the cluster: {0}")]
    Cluster(ClusterError),
    /// The cluster has no `kube-system` namespace to take its identity from.
    #[error("the cluster has no kube-system namespace, so cluster_id must be set")]
    NoIdentity,
    /// Another replica may be in charge now.
    #[error("no longer the leader: {0}")]
    LeadershipLost(String),
    /// A part of the autoscaler has panicked or could not be started.
    #[error("{0} has failed")]
    Crashed(String),
    /// Limits were given for a group that does not exist, or the minimum is above the maximum.
    #[error("cannot set the limits of {group}: {problem}")]
    Limits {
        /// The group.
        group: String,
        /// What is wrong.
        problem: &'static str,
    },
}

impl From<ClusterError> for Error {
    fn from(error: ClusterError) -> Self {
        Self::Cluster(error)
    }
}

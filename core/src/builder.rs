//! Putting an autoscaler together and starting it.

use std::sync::Arc;

use tidewater_provider::Provider;
use tokio::sync::oneshot;

use crate::actors::{Parts, Threads, supervisor};
use crate::cluster::{Cluster, KubeCluster};
use crate::{Clock, Error, Expander, Handle, Settings, leader};

/// Collects what an autoscaler needs, and starts it.
///
/// It installs no logger, signal handler or metrics registry, so several can run in one process.
#[must_use]
pub struct Builder(Parts);

impl Builder {
    /// An autoscaler for a real cluster. The client's runtime must keep running.
    pub fn new(client: kube::Client, settings: Settings) -> Self {
        Self::with_cluster(Arc::new(KubeCluster::new(client)), settings)
    }

    /// An autoscaler for any [`Cluster`].
    pub fn with_cluster(cluster: Arc<dyn Cluster>, settings: Settings) -> Self {
        let (identity, seed) = (leader::default_identity(), fastrand::u64(..));
        Self(Parts { cluster, settings: Arc::new(settings), providers: Vec::new(), expander: None, identity, seed })
    }

    /// Adds a provider under a name of its own.
    pub fn provider(self, name: impl Into<String>, provider: impl Provider) -> Self {
        self.shared_provider(name, Arc::new(provider))
    }

    /// Adds a provider that others hold too.
    pub fn shared_provider(mut self, name: impl Into<String>, provider: Arc<dyn Provider>) -> Self {
        self.0.providers.push((name.into(), provider));
        self
    }

    /// Puts the host's own expander before those in the settings.
    pub fn expander(self, expander: impl Expander) -> Self {
        self.shared_expander(Arc::new(expander))
    }

    /// The same, for one that others hold too.
    pub fn shared_expander(mut self, expander: Arc<dyn Expander>) -> Self {
        self.0.expander = Some(expander);
        self
    }

    /// Sets the name under which it holds the Lease. By default that is the host name with a random suffix.
    pub fn identity(mut self, identity: impl Into<String>) -> Self {
        self.0.identity = identity.into();
        self
    }

    /// Fixes its random choices, for a run that can be replayed.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.seed = seed;
        self
    }

    /// Checks the settings and the permissions, and starts the autoscaler on threads of its own.
    ///
    /// It does not wait for the providers. One that refuses its settings ends the run: see [`Handle::stopped`].
    pub async fn start(self) -> Result<Handle, Error> {
        let (started, outcome) = oneshot::channel();
        let run = move || {
            actix::System::new().block_on(async move {
                let result = supervisor::start(self.0, Clock::system(), Threads::Own).await;
                let handle = result.as_ref().ok().cloned();
                let abandoned = started.send(result).is_err();
                if let Some(handle) = handle {
                    if abandoned {
                        handle.abort();
                    }
                    let _ = handle.stopped().await;
                }
            });
        };
        let crashed = || Error::Crashed("the autoscaler's thread".to_owned());
        std::thread::Builder::new().name("tidewater".to_owned()).spawn(run).map_err(|_| crashed())?;
        outcome.await.map_err(|_| crashed())?
    }

    /// Like [`Builder::start`], but everything runs on this thread, which must be inside an actix `System`.
    /// The crate `tidewater-sandbox` provides one on virtual time.
    pub async fn start_here(self, clock: Clock) -> Result<Handle, Error> {
        supervisor::start(self.0, clock, Threads::Current).await
    }
}

//! Leader election on a Lease, by client-go's protocol, so that it also keeps Cluster Autoscaler and us apart.
//!
//! No replica trusts another's clock. The others wait for the Lease's duration from when they *saw* it change. A
//! leader's term ends well within that duration from when it *sent* the change, so the leader always stops first.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tidewater_sim::Key;
use tokio::time::{Instant, sleep, timeout};

use crate::Clock;
use crate::cluster::{Cluster, ClusterError, Lease};
use crate::settings::LeaderElection;

/// The host's name and a random suffix, since pods on the host network share a name.
pub fn default_identity() -> String {
    let host = hostname::get().map_or_else(|_| "tidewater".into(), |name| name.to_string_lossy().into_owned());
    format!("{host}_{:08x}", fastrand::u32(..))
}

/// Whether this replica may act. Ask before every write.
#[derive(Clone, Debug)]
pub struct Leadership(Option<Arc<Term>>);

impl Leadership {
    /// Always holds: for running without an election.
    pub fn unelected() -> Self {
        Self(None)
    }

    /// Turns false by itself at the renew deadline, even if the elector is stuck.
    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|term| !term.left().is_zero())
    }
}

/// When this replica stops leading, if it leads.
#[derive(Debug, Default)]
struct Term(Mutex<Option<Instant>>);

impl Term {
    fn end(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn left(&self) -> Duration {
        self.end().map_or(Duration::ZERO, |end| end.saturating_duration_since(Instant::now()))
    }
}

/// Takes, keeps and gives up the Lease. Each of its futures may be dropped at any point, and called again.
pub struct Elector {
    cluster: Arc<dyn Cluster>,
    key: Key,
    settings: LeaderElection,
    identity: String,
    clock: Clock,
    term: Arc<Term>,
    /// The Lease as last seen, and when it was first seen so.
    seen: Option<(Lease, Instant)>,
    /// When the last attempt that ran to its end began.
    attempted: Option<Instant>,
}

impl Elector {
    /// An elector that does not yet hold the Lease. No two replicas may share an identity.
    pub fn new(cluster: Arc<dyn Cluster>, key: Key, settings: LeaderElection, identity: String, clock: Clock) -> Self {
        let term = Arc::default();
        Self { cluster, key, settings, identity, clock, term, seen: None, attempted: None }
    }

    /// Follows this elector's fortunes.
    pub fn leadership(&self) -> Leadership {
        Leadership(Some(self.term.clone()))
    }

    /// Waits until this replica leads.
    pub async fn acquire(&mut self) {
        let mut reported = String::new();
        while self.term.left().is_zero() {
            sleep(self.pause()).await;
            let began = Instant::now();
            let outcome = self.try_acquire().await;
            self.attempted = Some(began);
            let news = match &outcome {
                Ok(()) | Err(Setback::Error(ClusterError::Conflict)) => continue,
                Err(Setback::HeldBy(holder)) => format!("standing by while {holder} leads"),
                Err(Setback::Error(error)) => format!("cannot take part in the election: {error}"),
            };
            match outcome {
                _ if news == reported => {}
                Err(Setback::Error(_)) => tracing::warn!(lease = %self.key, "{news}"),
                _ => tracing::info!(lease = %self.key, "{news}"),
            }
            reported = news;
        }
    }

    /// Renews the Lease for as long as it can, and then says why it could not.
    pub async fn keep(&mut self) -> String {
        let mut last_error = None;
        let cause = loop {
            sleep(self.pause().min(self.term.left())).await;
            let (began, left) = (Instant::now(), self.term.left());
            if left.is_zero() {
                let late = format!("the Lease {} was not renewed within {:?}", self.key, self.settings.renew_deadline);
                break last_error.map_or_else(|| late.clone(), |error| format!("{late}: {error}"));
            }
            let outcome = within(left, self.try_renew()).await;
            self.attempted = Some(began);
            last_error = match outcome {
                Ok(()) => None,
                Err(Setback::HeldBy(holder)) => break format!("the Lease {} is now held by {holder}", self.key),
                Err(Setback::Error(error)) => {
                    tracing::warn!(lease = %self.key, "cannot renew the Lease: {error}");
                    Some(error)
                }
            };
        };
        *self.term.end() = None;
        cause
    }

    /// Stops leading and, if the Lease is ours, frees it, so that another replica need not wait for it to expire.
    pub async fn release(&mut self) {
        *self.term.end() = None;
        let attempts = async {
            // A renewal that was dropped half-way may still land first.
            match self.try_release().await {
                Err(Setback::Error(ClusterError::Conflict)) => self.try_release().await,
                outcome => outcome,
            }
        };
        if let Err(Setback::Error(error)) = within(self.settings.renew_deadline / 2, attempts).await {
            tracing::warn!(lease = %self.key, "cannot release the Lease, so it has to expire: {error}");
        }
    }

    fn pause(&self) -> Duration {
        self.attempted.map_or(Duration::ZERO, |began| self.settings.retry_period.saturating_sub(began.elapsed()))
    }

    /// Makes a call, and the same again beside it if half the renew deadline passes without an answer.
    ///
    /// The first may hang on a dead connection, or the API server may just be slow, and we cannot tell which. Both are
    /// safe together, since only one write of a version can succeed.
    async fn hedged<T, F>(&self, call: impl Fn() -> F) -> Result<T, ClusterError>
    where
        F: Future<Output = Result<T, ClusterError>>,
    {
        let deadline = self.settings.renew_deadline;
        let second = async {
            sleep(deadline / 2).await;
            call().await
        };
        tokio::select! {
            biased;
            outcome = call() => outcome,
            outcome = second => outcome,
            () = sleep(deadline) => Err(late()),
        }
    }

    async fn try_acquire(&mut self) -> Result<(), Setback> {
        let current = self.read().await?;
        // This is the last one seen even if the Lease has since been deleted: its holder may not know yet.
        if let Some((lease, since)) = &self.seen {
            let duration = if lease.duration.is_zero() { self.settings.lease_duration } else { lease.duration };
            if !lease.holder.is_empty() && lease.holder != self.identity && since.elapsed() < duration {
                return Err(Setback::HeldBy(lease.holder.clone()));
            }
        }
        self.claim(current).await
    }

    async fn try_renew(&mut self) -> Result<(), Setback> {
        let ours = self.seen.clone().map(|(lease, _)| lease);
        match self.claim(ours).await {
            Err(Setback::Error(ClusterError::Conflict | ClusterError::NotFound)) => {}
            outcome => return outcome,
        }
        match self.read().await? {
            Some(lease) if lease.holder.is_empty() => Err(Setback::HeldBy("nobody".into())),
            Some(lease) if lease.holder != self.identity => Err(Setback::HeldBy(lease.holder)),
            current => self.claim(current).await,
        }
    }

    async fn try_release(&self) -> Result<(), Setback> {
        if let Some(ours) = self.cluster.lease(&self.key).await?.filter(|lease| lease.holder == self.identity) {
            let renewed = Some(self.clock.now());
            let freed = Lease { holder: String::new(), duration: Duration::from_secs(1), renewed, ..ours };
            self.cluster.put_lease(&self.key, &freed).await?;
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<Option<Lease>, ClusterError> {
        let current = self.hedged(|| self.cluster.lease(&self.key)).await?;
        if let Some(lease) = current.as_ref().filter(|lease| self.seen.as_ref().is_none_or(|(seen, _)| seen != *lease))
        {
            self.seen = Some((lease.clone(), Instant::now()));
        }
        Ok(current)
    }

    /// Writes our name over this version of the Lease.
    async fn claim(&mut self, current: Option<Lease>) -> Result<(), Setback> {
        let now = Some(self.clock.now());
        let (version, acquired, transitions) = match current {
            Some(lease) if lease.holder == self.identity => (lease.version, lease.acquired, lease.transitions),
            Some(lease) => (lease.version, now, lease.transitions.saturating_add(1)),
            None => (None, now, 0),
        };
        let (holder, duration) = (self.identity.clone(), self.settings.lease_duration);
        let lease = Lease { version, holder, duration, acquired, renewed: now, transitions };
        let sent = Instant::now();
        let stored = self.hedged(|| self.cluster.put_lease(&self.key, &lease)).await?;
        let (answered, deadline) = (sent.elapsed(), self.settings.renew_deadline);
        self.seen = Some((stored, Instant::now()));
        // As in client-go, the renew deadline runs from the answer, or a slow API server would leave no time for the
        // next renewal. But however slow it was, half of the margin before another may take over is kept.
        let term = deadline.saturating_add(answered.min(duration.saturating_sub(deadline) / 2));
        *self.term.end() = sent.checked_add(term);
        Ok(())
    }
}

enum Setback {
    HeldBy(String),
    Error(ClusterError),
}

impl From<ClusterError> for Setback {
    fn from(error: ClusterError) -> Self {
        Self::Error(error)
    }
}

async fn within(limit: Duration, attempt: impl Future<Output = Result<(), Setback>>) -> Result<(), Setback> {
    timeout(limit, attempt).await.map_err(|_| late())?
}

fn late() -> ClusterError {
    ClusterError::Failed("the API server did not answer in time".into())
}

#[cfg(test)]
mod tests;

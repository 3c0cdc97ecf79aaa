//! Keeps the status ConfigMap up to date: the memory promptly, the status at a slower pace.

use std::sync::Arc;
use std::time::Duration;

use tidewater_sim::Key;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ReporterSetup;
use super::status::{Stamper, Status};
use crate::cluster::{ClusterError, ConfigMap};
use crate::names::STATE_KEY;
use crate::{Memory, Plan};

/// Changes that follow each other this closely share a write.
const GATHER: Duration = Duration::from_millis(150);
/// A change to the status alone waits until this long after the last write.
const STATUS_INTERVAL: Duration = Duration::from_secs(3);
/// An unchanged status is written this often, for its times.
const HEARTBEAT: Duration = Duration::from_mins(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(10);
const FLUSH_LIMIT: Duration = Duration::from_secs(3);
/// In bytes: a ConfigMap's 1 MiB, less room for keys that others add.
const CAPACITY: usize = 1_000_000;
/// What is left for the status however large the state is: enough for its part on the whole cluster.
const LEAST_STATUS_ROOM: usize = 10_000;

#[derive(Clone, Default)]
struct Latest {
    plan: Option<Arc<Plan>>,
    memory: Option<Arc<Memory>>,
}

pub(super) struct Store {
    latest: watch::Sender<Latest>,
    flushes: mpsc::Sender<oneshot::Sender<()>>,
}

impl Store {
    pub fn update(&self, plan: Option<Arc<Plan>>, memory: Arc<Memory>) {
        self.latest.send_replace(Latest { plan, memory: Some(memory) });
    }

    pub fn flush(&self) -> impl Future<Output = ()> + use<> {
        let (flushes, (done, flushed)) = (self.flushes.clone(), oneshot::channel());
        async move {
            // If there is no writer, `done` is dropped, which also ends the wait.
            let waiting = async { (flushes.send(done).await.ok(), flushed.await) };
            if timeout(FLUSH_LIMIT, waiting).await.is_err() {
                tracing::warn!("the latest lessons and back-offs could not be stored in time");
            }
        }
    }
}

/// A store, and the task that writes for it.
pub(super) fn open(setup: ReporterSetup) -> (Store, impl Future<Output = ()>) {
    let ((latest, updates), (flushes, requests)) = (watch::channel(Latest::default()), mpsc::channel(1));
    let writing = async move {
        if setup.settings.reporting.write_status && !setup.settings.dry_run {
            Writer { setup, stamper: Stamper::default(), written: None, failures: 0 }.run(updates, requests).await;
        }
    };
    (Store { latest, flushes }, writing)
}

struct Written {
    at: Instant,
    state: String,
    status: Option<Status>,
}

struct Writer {
    setup: ReporterSetup,
    stamper: Stamper,
    /// What the ConfigMap is known to hold.
    written: Option<Written>,
    /// How many writes in a row have failed.
    failures: u32,
}

impl Writer {
    async fn run(mut self, mut updates: watch::Receiver<Latest>, mut flushes: mpsc::Receiver<oneshot::Sender<()>>) {
        let mut due = Instant::now() + HEARTBEAT;
        let mut flushing: Vec<oneshot::Sender<()>> = Vec::new();
        loop {
            tokio::select! {
                biased;
                Some(done) = flushes.recv() => flushing.push(done),
                () = sleep_until(due) => {}
                Ok(()) = updates.changed(), if self.failures == 0 => sleep(GATHER).await,
            }
            flushing.retain(|done| !done.is_closed());
            let (latest, hurry) = (updates.borrow_and_update().clone(), !flushing.is_empty());
            due = match self.write_if_due(latest, hurry).await {
                Ok(next) => {
                    flushing.clear();
                    next
                }
                Err(error) => Instant::now() + self.failed(&error, hurry),
            };
        }
    }

    /// Returns when to look again if nothing changes.
    async fn write_if_due(&mut self, latest: Latest, hurry: bool) -> Result<Instant, ClusterError> {
        let Some(memory) = latest.memory else { return Ok(Instant::now() + HEARTBEAT) };
        if !self.setup.may_write() {
            return Ok(Instant::now() + STATUS_INTERVAL);
        }
        let (state, status) = (memory.to_stored(), latest.plan.as_deref().map(Status::of));
        let due = self.written.as_ref().filter(|written| written.state == state).map(|written| {
            let changed_pause = if hurry { Duration::ZERO } else { STATUS_INTERVAL };
            written.at + if written.status == status { HEARTBEAT } else { changed_pause }
        });
        if let Some(due) = due.filter(|due| Instant::now() < *due) {
            return Ok(due);
        }
        let ReporterSetup { cluster, settings, clock, .. } = &self.setup;
        let stored = if state.len() <= CAPACITY - LEAST_STATUS_ROOM {
            state.clone()
        } else {
            // Left in place, older state would pass for current after a restart.
            tracing::warn!("the state has {} bytes and does not fit a ConfigMap, so a restart loses it", state.len());
            Memory::lost(clock.now()).to_stored()
        };
        let stamped = status.as_ref().map(|status| self.stamper.stamp(status, clock.now(), CAPACITY - stored.len()));
        let mut changes: ConfigMap = stamped.unwrap_or_default();
        changes.data.insert(STATE_KEY.to_owned(), stored);
        // A write that fails may still have had its effect.
        self.written = None;
        let key = Key::new(settings.namespace.as_str(), settings.reporting.status_name.as_str());
        cluster.merge_config_map(&key, &changes).await?;
        (self.written, self.failures) = (Some(Written { at: Instant::now(), state, status }), 0);
        Ok(Instant::now() + HEARTBEAT)
    }

    /// Returns how long to wait before the next attempt.
    fn failed(&mut self, error: &ClusterError, hurry: bool) -> Duration {
        if self.failures == 0 {
            tracing::warn!("cannot write the status ConfigMap, and will keep trying: {error}");
        }
        self.setup.metrics.write_failed("status");
        let pause = FIRST_RETRY.saturating_mul(2u32.saturating_pow(self.failures)).min(LAST_RETRY);
        self.failures = self.failures.saturating_add(1);
        match error {
            _ if hurry => FIRST_RETRY,
            ClusterError::Forbidden(_) => HEARTBEAT,
            _ => pause,
        }
    }
}

//! Kubernetes events on their way to the API server. Any of them may be lost, and none is repeated.

use std::time::Duration;

use futures::StreamExt;
use tokio::sync::mpsc;

use super::ReporterSetup;
use crate::cluster::ObjectEvent;

/// Of each of the two queues.
pub(super) const CAPACITY: usize = 2048;
/// Events go out in bunches, since waking for one costs more than sending it.
const BUNCH: usize = 20;
const SENDERS: usize = 5;
/// The rest after a bunch, for each of its events. It leaves the API server to the scheduler during a burst.
const REST: Duration = Duration::from_millis(25);

/// Which queue an event joins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    /// Actions and their outcomes, which go first.
    Action,
    /// Explanations, of which one plan can have thousands.
    Bulk,
}

pub(super) struct Outbox {
    actions: mpsc::Sender<ObjectEvent>,
    bulk: mpsc::Sender<ObjectEvent>,
}

impl Outbox {
    /// A place in a queue, unless it is full.
    pub fn reserve(&self, lane: Lane) -> Option<mpsc::Permit<'_, ObjectEvent>> {
        if lane == Lane::Action { &self.actions } else { &self.bulk }.try_reserve().ok()
    }
}

/// An outbox, and the task that empties it.
pub(super) fn open(setup: ReporterSetup) -> (Outbox, impl Future<Output = ()>) {
    let (actions, mut queued_actions) = mpsc::channel(CAPACITY);
    let (bulk, mut queued_bulk) = mpsc::channel(CAPACITY);
    let queued = futures::stream::poll_fn(move |context| {
        let action = queued_actions.poll_recv(context);
        if action.is_ready() { action } else { queued_bulk.poll_recv(context) }
    });
    let sending = async move {
        let mut bunches = queued.ready_chunks(BUNCH);
        while let Some(bunch) = bunches.next().await {
            let rest = REST * bunch.len() as u32;
            futures::stream::iter(bunch).for_each_concurrent(SENDERS, |event| send(&setup, event)).await;
            tokio::time::sleep(rest).await;
        }
    };
    (Outbox { actions, bulk }, sending)
}

async fn send(setup: &ReporterSetup, event: ObjectEvent) {
    if !setup.may_write() {
        return;
    }
    if let Err(error) = setup.cluster.record(&event).await {
        tracing::debug!(object = %event.object, reason = event.reason, "cannot record an event: {error}");
        setup.metrics.write_failed("event");
    }
}

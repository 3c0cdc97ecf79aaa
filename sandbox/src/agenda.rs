//! What is to happen later.

use std::collections::BTreeMap;
use std::time::Duration;

use smol_str::SmolStr;
use tidewater_sim::Key;
use tidewater_sim::wire::Pod;
use tokio::time::Instant;

use crate::nodes::Stage;

/// Something to do. By then its object may be gone or changed, so each step looks first.
pub(crate) enum Step {
    Node { name: SmolStr, boot: u64, stage: Stage },
    StartPod(PodId),
    StopPod(PodId),
    FinishJob(PodId),
    Detach { volume: SmolStr, node: SmolStr },
}

/// Tells a pod from a later one of the same name.
pub(crate) struct PodId {
    pub key: Key,
    pub uid: SmolStr,
}

impl From<&Pod> for PodId {
    fn from(pod: &Pod) -> Self {
        Self { key: pod.metadata.key(), uid: pod.metadata.uid.clone() }
    }
}

/// Steps by time, and then in the order in which they were added.
#[derive(Default)]
pub(crate) struct Agenda {
    steps: BTreeMap<(Instant, u64), Step>,
    added: u64,
}

impl Agenda {
    pub fn add(&mut self, wait: Duration, step: Step) {
        // What lies past the end of time never happens.
        if let Some(due) = Instant::now().checked_add(wait) {
            self.added += 1;
            self.steps.insert((due, self.added), step);
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.steps.first_key_value().map(|((due, _), _)| *due)
    }

    pub fn take_due(&mut self) -> Option<Step> {
        self.steps.first_entry().filter(|first| first.key().0 <= Instant::now()).map(|first| first.remove())
    }
}

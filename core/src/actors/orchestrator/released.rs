//! Putting back the pods that are released from their ReplicaSets while no drain of ours is under way on their nodes.
//!
//! A crash leaves such pods, and so does a write that fails or arrives late. This goes by the pods alone, and so works
//! without stored state and whatever the settings say.

use std::collections::BTreeMap;
use std::time::Duration;

use smol_str::SmolStr;
use tokio::time::Instant;

use super::Orchestrator;
use crate::actors::removal::put_back;

/// A pod that the watch still shows as released is put back again after this long.
const AGAIN: Duration = Duration::from_secs(30);

/// By a pod's UID, when it may be put back again.
pub type PutBack = BTreeMap<SmolStr, Instant>;

impl Orchestrator {
    pub(super) fn put_back_released_pods(&mut self) {
        let now = Instant::now();
        self.put_back.retain(|_, again| now < *again);
        for pod in self.view.snapshot.released_pods() {
            let is_draining = pod.node_name.as_ref().is_some_and(|node| self.removals.contains_key(node.as_str()));
            let Some(origin) = pod.origin().filter(|_| !is_draining) else { continue };
            let again = self.put_back.entry(pod.uid.clone()).or_insert_with(|| {
                let (shared, pod) = (self.shared.clone(), pod.clone());
                self.tasks.spawn(async move { put_back(&shared, &pod, origin).await });
                now + AGAIN
            });
            self.agenda.within(again.saturating_duration_since(now));
        }
    }
}

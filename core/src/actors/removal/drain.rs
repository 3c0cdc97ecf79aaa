//! Evicting a node's pods and waiting for them to end.

use std::cmp::Reverse;
use std::time::Duration;

use futures::StreamExt;
use tidewater_sim::Pod;
use tokio::time::{Instant, sleep};

use super::{Abort, Job};
use crate::Happening;
use crate::cluster::ClusterError;
use crate::names::ENABLE_DAEMON_EVICTION;
use crate::plan::PodRef;
use crate::planner::{has_had_its_time, is_workload};
use crate::settings::{self, GraceTier};

const EVICTIONS_AT_ONCE: usize = 8;
/// Most pods end at once, so the first looks come quickly.
const FIRST_POLL: Duration = Duration::from_millis(200);
const SLOWEST_POLL: Duration = Duration::from_secs(3);

pub struct Drain<'a> {
    job: &'a Job,
    rules: &'a settings::Drain,
}

impl<'a> Drain<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, rules: &job.shared.settings.drain }
    }

    /// The pods on the node that may still be running.
    async fn living(&self, keep: impl Fn(&Pod) -> bool) -> Result<Vec<Pod>, Abort> {
        let pods = self.job.pods().await?;
        let now = self.job.shared.clock.now();
        Ok(pods
            .iter()
            .map(Pod::from)
            .filter(|pod| keep(pod) && !has_had_its_time(pod, now, self.job.is_dead()))
            .collect())
    }

    /// A pod's tier is the highest that starts at or below its priority, or else the lowest.
    fn tier_of(&self, pod: &Pod) -> Option<&GraceTier> {
        let tiers = || self.rules.grace_tiers.iter();
        let reached = tiers().filter(|tier| tier.priority <= pod.priority()).max_by_key(|tier| tier.priority);
        reached.or_else(|| tiers().min_by_key(|tier| tier.priority))
    }

    /// The shorter grace period that the settings impose on a pod, if any.
    fn shortened_grace(&self, pod: &Pod) -> Option<Duration> {
        let cap = self.tier_of(pod).map(|tier| tier.max_grace).or(self.rules.max_grace);
        // Zero would delete the pod without stopping it.
        cap.map(|cap| cap.max(Duration::from_secs(1))).filter(|cap| cap.as_secs() < pod.grace_seconds().unsigned_abs())
    }

    async fn evict(&self, pod: &Pod) -> Result<(), ClusterError> {
        self.job.shared.may_act().map_err(|cause| ClusterError::Failed(cause.to_owned()))?;
        self.job.shared.cluster.evict(&pod.key, &pod.uid, self.shortened_grace(pod)).await
    }

    fn tell(&self, pod: &Pod, error: Option<String>) {
        self.job.shared.tell(Happening::Evicted { pod: PodRef::from(pod), node: self.job.removal.node.clone(), error });
    }

    /// Returns when no workload is left. It gives up when no eviction has succeeded for the eviction timeout.
    pub async fn evict_workloads(&self) -> Result<(), Abort> {
        let (mut progressed, mut poll) = (Instant::now(), FIRST_POLL);
        loop {
            let pods = self.living(is_workload).await?;
            if pods.is_empty() {
                break;
            }
            let due = self.due_for_eviction(&pods)?;
            let attempts = futures::stream::iter(due).map(async |pod| (pod, self.evict(pod).await));
            let mut refusal = None;
            for (pod, outcome) in attempts.buffered(EVICTIONS_AT_ONCE).collect::<Vec<_>>().await {
                match outcome {
                    Ok(()) => {
                        self.tell(pod, None);
                        (progressed, poll) = (Instant::now(), FIRST_POLL);
                    }
                    Err(error) => refusal = Some((pod, error)),
                }
            }
            self.job.may_act()?;
            // A budget cannot recover before the pods that it has let go are replaced, which may wait for their end.
            let is_ending = pods.iter().any(|pod| pod.deleted.is_some());
            match refusal {
                Some((pod, error))
                    if matches!(error, ClusterError::Forbidden(_))
                        || (!is_ending && progressed.elapsed() >= self.rules.eviction_timeout) =>
                {
                    self.tell(pod, Some(error.to_string()));
                    return Err(Abort::failure(format!("cannot evict {}: {error}", pod.key)));
                }
                _ if is_ending => progressed = Instant::now(),
                _ => {}
            }
            sleep(poll).await;
            poll = (poll * 2).min(SLOWEST_POLL);
        }
        Ok(())
    }

    /// Those of the lowest tier, largest first, since a large pod needs the room most.
    fn due_for_eviction<'p>(&self, pods: &'p [Pod]) -> Result<Vec<&'p Pod>, Abort> {
        let staying = || pods.iter().filter(|pod| pod.deleted.is_none());
        if let Some(pod) = staying().find(|pod| self.job.removal.moves.iter().all(|known| known.pod.uid != pod.uid)) {
            return Err(Abort::needed(format!("pod {} has landed on it", pod.key)));
        }
        let tier = |pod: &Pod| self.tier_of(pod).map(|tier| tier.priority);
        let lowest = pods.iter().map(tier).min();
        let mut due: Vec<_> = staying().filter(|pod| Some(tier(pod)) == lowest).collect();
        due.sort_by_key(|pod| Reverse(pod.requests().bulk()));
        Ok(due)
    }

    /// Gives the daemons the chance to stop in good order. Their DaemonSets may put new ones there, which are let be.
    pub async fn evict_daemons(&self) -> Result<(), Abort> {
        let is_empty = self.job.removal.moves.is_empty();
        let by_default = if is_empty {
            self.rules.evict_daemons_from_empty_nodes
        } else {
            self.rules.evict_daemons_from_occupied_nodes
        };
        let is_due = |pod: &Pod| {
            pod.is_daemon() && pod.annotation(ENABLE_DAEMON_EVICTION).map_or(by_default, |value| value == "true")
        };
        let mut evicted = Vec::new();
        for pod in self.living(is_due).await? {
            if self.evict(&pod).await.is_ok() {
                evicted.push(pod.uid);
            }
        }
        let mut poll = FIRST_POLL;
        while !evicted.is_empty() {
            sleep(poll).await;
            poll = (poll * 2).min(SLOWEST_POLL);
            let ending = self.living(|pod| pod.deleted.is_some() && evicted.contains(&pod.uid)).await?;
            evicted = ending.into_iter().map(|pod| pod.uid).collect();
        }
        Ok(())
    }
}

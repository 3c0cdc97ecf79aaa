//! Evicting a node's pods and waiting for them to end.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use smol_str::SmolStr;
use tidewater_sim::Pod;
use tokio::time::{Instant, sleep};

use super::surge::{Eviction, Surges};
use super::{Abort, Job, Setback};
use crate::Happening;
use crate::actors::orchestrator::PodsOn;
use crate::cluster::ClusterError;
use crate::names::ENABLE_DAEMON_EVICTION;
use crate::plan::PodRef;
use crate::planner::{has_had_its_time, is_workload};
use crate::settings::{self, GraceTier};

const EVICTIONS_AT_ONCE: usize = 8;
/// Most pods end at once, so the first looks come quickly.
const FIRST_POLL: Duration = Duration::from_millis(200);
const SLOWEST_POLL: Duration = Duration::from_secs(3);
/// How long a drain goes by the watch alone, which may have fallen silent.
const TRUST_IN_THE_WATCH: Duration = Duration::from_secs(30);

pub struct Drain<'a> {
    job: &'a Job,
    rules: &'a settings::Drain,
    /// The pods on the node, as far as is known.
    pods: Vec<Arc<Pod>>,
    /// When they were last listed.
    listed: Instant,
    /// The UIDs of those that we have evicted.
    evicted: BTreeSet<SmolStr>,
}

impl<'a> Drain<'a> {
    /// `pods` are those on the node, which have just been listed and judged.
    pub fn new(job: &'a Job, pods: Vec<Arc<Pod>>) -> Self {
        Self { job, rules: &job.settings.drain, pods, listed: Instant::now(), evicted: BTreeSet::new() }
    }

    /// The pods of some kind that may still be running.
    fn living(&self, is_of_kind: impl Fn(&Pod) -> bool) -> Vec<Arc<Pod>> {
        let (now, is_dead) = (self.job.shared.clock.now(), self.job.is_dead());
        self.pods.iter().filter(|pod| is_of_kind(pod) && !has_had_its_time(pod, now, is_dead)).cloned().collect()
    }

    /// Brings the pods up to date. Before Kubernetes 1.31, listing one node's pods makes the API server read all pods
    /// from etcd. So it goes by the watch, and lists only now and then, and to confirm that the awaited pods are gone.
    async fn refresh(&mut self, is_awaited: impl Fn(&Pod) -> bool) -> Result<(), Abort> {
        let job = self.job;
        self.pods = job.orchestrator.send(PodsOn(job.removal.node.clone())).await.map_err(Abort::failure)?;
        if self.living(is_awaited).is_empty() || self.listed.elapsed() >= TRUST_IN_THE_WATCH {
            let list =
                async || job.shared.cluster.pods_on(&job.removal.node).await.map_err(Setback::of("list its pods"));
            self.pods = job.patiently(list).await?.iter().map(|pod| Arc::new(Pod::from(pod))).collect();
            self.listed = Instant::now();
        }
        Ok(())
    }

    fn is_ending(&self, pod: &Pod) -> bool {
        pod.deleted.is_some() || self.evicted.contains(&pod.uid)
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

    /// Returns when no workload is left, but for replacements that tolerate the taint and have come back. It gives up
    /// when no eviction has succeeded for the eviction timeout.
    pub async fn evict_workloads(&mut self, surges: &mut Surges<'_>) -> Result<(), Abort> {
        let job = self.job;
        let is_planned = |pod: &Pod| job.removal.moves.iter().any(|planned| planned.pod.uid == pod.uid);
        let is_awaited = |pod: &Pod| is_workload(pod) && (is_planned(pod) || pod.deleted.is_some());
        let has_consents = !job.removal.releases.is_empty() || !job.removal.abandoned.is_empty();
        let (mut progressed, mut poll) = (Instant::now(), FIRST_POLL);
        loop {
            let pods = self.living(is_awaited);
            if pods.is_empty() {
                return Ok(());
            }
            let evicted_before = self.evicted.len();
            let refusal = self.evict_in_turn(&self.due_for_eviction(&pods), surges).await?;
            if self.evicted.len() > evicted_before {
                poll = FIRST_POLL;
            }
            job.may_act()?;
            // A budget cannot recover before the pods that it has let go are replaced, which may wait for their end.
            if pods.iter().any(|pod| self.is_ending(pod)) {
                progressed = Instant::now();
            }
            // Not even a 403 is final: a namespace that is being deleted answers so, until it has deleted the pod.
            if let Some((pod, error)) = refusal.filter(|_| progressed.elapsed() >= self.rules.eviction_timeout) {
                self.tell(&pod, Some(error.to_string()));
                return Err(Abort::failure(format!("cannot evict {}: {error}", pod.key)));
            }
            sleep(poll).await;
            poll = (poll * 2).min(SLOWEST_POLL);
            if has_consents {
                job.patiently(async || job.look_while_waiting().await).await?;
            }
            self.refresh(is_awaited).await?;
        }
    }

    /// Those of the lowest tier, largest first, since a large pod needs the room most.
    fn due_for_eviction(&self, pods: &[Arc<Pod>]) -> Vec<Arc<Pod>> {
        let tier = |pod: &Arc<Pod>| self.tier_of(pod).map(|tier| tier.priority);
        let lowest = pods.iter().map(tier).min();
        let mut due: Vec<_> =
            pods.iter().filter(|pod| !self.is_ending(pod) && Some(tier(pod)) == lowest).cloned().collect();
        due.sort_by_key(|pod| Reverse(pod.requests().bulk()));
        due
    }

    /// Returns right after a look which finds that the pods may go, and that those which need a successor have one.
    async fn clear_for_eviction(&self, pods: &[Arc<Pod>], surges: &mut Surges<'_>) -> Result<(), Abort> {
        loop {
            let look = async || futures::try_join!(self.job.look_before_evicting(pods), surges.are_ready(pods));
            let (mut due, are_ready) = self.job.patiently(look).await?;
            // The verdict on other pods rests on the watch, which may not show yet what we have done to them.
            due.retain(|surge| pods.iter().any(|pod| pod.uid == surge.pod.uid) && !surges.has_released(&surge.pod));
            if due.is_empty() && are_ready {
                return Ok(());
            }
            surges.start(due).await?;
            surges.await_successors(pods).await?;
        }
    }

    /// Evicts a few pods at a time, each time having looked whether they or the node are protected by now. Returns the
    /// last refusal.
    async fn evict_in_turn(
        &mut self,
        due: &[Arc<Pod>],
        surges: &mut Surges<'_>,
    ) -> Result<Option<(Arc<Pod>, ClusterError)>, Abort> {
        let mut refusal = None;
        for pods in due.chunks(EVICTIONS_AT_ONCE) {
            self.clear_for_eviction(pods, surges).await?;
            pods.iter().for_each(|pod| surges.note(pod, Eviction::InDoubt));
            for (pod, outcome) in pods.iter().zip(join_all(pods.iter().map(|pod| self.evict(pod))).await) {
                match outcome {
                    Ok(()) => {
                        surges.note(pod, Eviction::Done);
                        self.tell(pod, None);
                        self.job.has_evicted.set(true);
                        self.evicted.insert(pod.uid.clone());
                    }
                    Err(error) => {
                        if !matches!(error, ClusterError::Failed(_)) {
                            surges.note(pod, Eviction::None);
                        }
                        refusal = Some((pod.clone(), error));
                    }
                }
            }
        }
        Ok(refusal)
    }

    /// Gives the daemons the chance to stop in good order. Their DaemonSets may put new ones there, which are let be.
    pub async fn evict_daemons(&mut self) -> Result<(), Abort> {
        let is_empty = self.job.removal.moves.is_empty();
        let by_default = if is_empty {
            self.rules.evict_daemons_from_empty_nodes
        } else {
            self.rules.evict_daemons_from_occupied_nodes
        };
        let is_due = |pod: &Pod| {
            pod.is_daemon() && pod.annotation(ENABLE_DAEMON_EVICTION).map_or(by_default, |value| value == "true")
        };
        let (daemons, mut evicted) = (self.living(is_due), Vec::new());
        if !daemons.is_empty() {
            self.job.patiently(async || self.job.look_before_evicting(&[]).await).await?;
        }
        for pod in daemons {
            if self.evict(&pod).await.is_ok() {
                evicted.push(pod.uid.clone());
            }
        }
        let (is_awaited, mut poll) = (|pod: &Pod| evicted.contains(&pod.uid), FIRST_POLL);
        while !self.living(is_awaited).is_empty() {
            sleep(poll).await;
            poll = (poll * 2).min(SLOWEST_POLL);
            self.refresh(is_awaited).await?;
        }
        Ok(())
    }
}

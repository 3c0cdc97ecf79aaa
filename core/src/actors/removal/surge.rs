//! Starting a Deployment's only pod elsewhere before it is evicted.
//!
//! The pod is released from its ReplicaSet and goes on serving, while the ReplicaSet makes its successor. Nothing that
//! an HPA or a GitOps controller owns is written. To undo it, the pod is put back: the ReplicaSet then has one pod too
//! many, and deletes one that is not ready before one that is.

use std::sync::Arc;
use std::time::Duration;

use tidewater_sim::wire::{Kind, Object};
use tidewater_sim::{Key, Origin, Pod};
use tokio::time::{Instant, sleep};

use super::{Abort, Job, POLL, Setback};
use crate::actors::Shared;
use crate::actors::orchestrator::Successors;
use crate::cluster::{ClusterError, PodEdit, Scope};
use crate::names::REMOVAL_TAINT;
use crate::planner::Surge;

/// The time for an eviction whose answer we did not get to take effect.
const SETTLING: Duration = Duration::from_secs(3);

/// The surges of one drain.
pub struct Surges<'a> {
    job: &'a Job,
    released: Vec<Released>,
}

struct Released {
    surge: Surge,
    at: Instant,
    /// The successor that was ready at the last look, and since when it has been seen so.
    ready: Option<(Arc<Pod>, Instant)>,
    eviction: Eviction,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Eviction {
    /// It was not asked for, or refused.
    None,
    /// It was asked for, and may have been granted.
    InDoubt,
    Done,
}

impl<'a> Surges<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, released: Vec::new() }
    }

    pub fn has_released(&self, pod: &Pod) -> bool {
        self.released.iter().any(|it| it.surge.pod.uid == pod.uid)
    }

    pub fn note(&mut self, pod: &Pod, eviction: Eviction) {
        self.released.iter_mut().filter(|it| it.surge.pod.uid == pod.uid).for_each(|it| it.eviction = eviction);
    }

    /// Releases the pods, and returns when their successors are ready.
    pub async fn start(&mut self, surges: Vec<Surge>) -> Result<(), Abort> {
        if surges.is_empty() {
            return Ok(());
        }
        let pods: Vec<_> = surges.iter().map(|surge| surge.pod.clone()).collect();
        for surge in surges {
            self.release(surge).await?;
        }
        self.await_successors(&pods).await
    }

    async fn release(&mut self, surge: Surge) -> Result<(), Abort> {
        let job = self.job;
        let confirmed = job.patiently(async || job.look_before_releasing(&surge).await).await?;
        let Some(surge) = confirmed.filter(|surge| !self.has_released(&surge.pod)) else { return Ok(()) };
        let (pod, edit) = (surge.pod.clone(), PodEdit::Release(surge.origin.clone()));
        // On record before the write, which may take effect even if it fails or is called off.
        self.released.push(Released { surge, at: Instant::now(), ready: None, eviction: Eviction::None });
        let release = async || {
            job.shared.cluster.edit_pod(&pod.key, &pod.uid, &edit).await.map_err(|error| {
                let cause = format!("cannot release {} from its ReplicaSet: {error}", pod.key);
                match error {
                    ClusterError::Forbidden(_) => Abort::failure(cause).into(),
                    _ => Setback::Passing(cause),
                }
            })
        };
        job.patiently(release).await?;
        // A pod that was started in vain is regretted like one that was evicted in vain.
        job.has_evicted.set(true);
        tracing::info!(node = job.removal.node, pod = %pod.key, "starting the pod elsewhere before it is evicted");
        Ok(())
    }

    /// Returns when the watch shows a ready successor for each of these pods that is released.
    pub async fn await_successors(&mut self, pods: &[Arc<Pod>]) -> Result<(), Abort> {
        let job = self.job;
        loop {
            sleep(POLL).await;
            let mut all_ready = true;
            for released in self.released.iter_mut().filter(|it| it.is_among(pods)) {
                all_ready &= released.follow(job).await?;
            }
            if all_ready {
                return Ok(());
            }
            job.patiently(async || job.look_while_waiting().await).await?;
        }
    }

    /// Whether those successors are ready now, on nodes that are not being drained. A watch may have fallen silent.
    pub async fn are_ready(&self, pods: &[Arc<Pod>]) -> Result<bool, Setback> {
        for released in self.released.iter().filter(|it| it.is_among(pods)) {
            let Some((successor, _)) = &released.ready else { return Ok(false) };
            if !self.is_serving(successor).await? {
                return released.check_deadline().map(|()| false).map_err(Setback::Final);
            }
        }
        Ok(true)
    }

    async fn is_serving(&self, pod: &Pod) -> Result<bool, Setback> {
        let cluster = &self.job.shared.cluster;
        let (name, node) = (Scope::Named(pod.key.clone()), pod.node_name.as_deref().unwrap_or_default());
        let (pods, node) = futures::try_join!(cluster.list(Kind::Pod, &name), cluster.node(node))
            .map_err(Setback::of("read a new pod and its Node"))?;
        let Some(Object::Pod(fresh)) = pods.first() else { return Ok(false) };
        let fresh = Pod::from(&**fresh);
        let stays = node.is_some_and(|node| node.spec.taints.iter().all(|taint| taint.key != REMOVAL_TAINT));
        Ok(stays && fresh.uid == pod.uid && fresh.ready && fresh.deleted.is_none())
    }

    /// Puts back the pods that were not evicted. Where that fails, the orchestrator finds them and tries again.
    pub async fn undo(self) {
        // Otherwise the ReplicaSet could delete the successor just before the eviction takes the pod.
        if self.released.iter().any(|it| it.eviction == Eviction::InDoubt) {
            sleep(SETTLING).await;
        }
        let left = self.released.into_iter().filter(|it| it.eviction != Eviction::Done);
        let put_back = async |Released { surge, .. }| put_back(&self.job.shared, &surge.pod, surge.origin).await;
        futures::future::join_all(left.map(put_back)).await;
    }
}

impl Released {
    fn is_among(&self, pods: &[Arc<Pod>]) -> bool {
        pods.iter().any(|pod| pod.uid == self.surge.pod.uid)
    }

    /// Whether a successor has been ready for long enough. Fails if there is no use in waiting for that.
    async fn follow(&mut self, job: &Job) -> Result<bool, Abort> {
        let Surge { pod, origin, min_ready, .. } = &self.surge;
        let set = Key::new(pod.key.namespace.clone(), origin.owner.name.clone());
        let successors = job.orchestrator.send(Successors { set, of: pod.clone() }).await.map_err(Abort::failure)?;
        let successors =
            successors.ok_or_else(|| Abort::needed(format!("the ReplicaSet of {} wants no pod any more", pod.key)))?;

        let is_still_ready = |(known, _): &(Arc<Pod>, _)| successors.iter().any(|it| it.ready && it.uid == known.uid);
        let newly_ready = || successors.iter().find(|it| it.ready).map(|it| (it.clone(), Instant::now()));
        self.ready = self.ready.take().filter(is_still_ready).or_else(newly_ready);
        if self.ready.as_ref().is_some_and(|(_, since)| since.elapsed() >= *min_ready) {
            return Ok(true);
        }
        let is_placed = successors.iter().any(|it| it.node_name.is_some());
        if !is_placed && self.at.elapsed() >= job.settings.drain.eviction_timeout {
            let what = if successors.is_empty() { "was made, as when a quota is used up" } else { "has found a node" };
            return Err(Abort::failure(format!("no new pod for {} {what}", pod.key)));
        }
        self.check_deadline().map(|()| false)
    }

    fn check_deadline(&self) -> Result<(), Abort> {
        let Surge { pod, deadline, min_ready, .. } = &self.surge;
        if self.at.elapsed() < *deadline + (*min_ready).min(*deadline) {
            return Ok(());
        }
        Err(Abort::failure(format!("the new pod for {} was not ready within {}s", pod.key, deadline.as_secs())))
    }
}

/// Gives a released pod back to its ReplicaSet.
pub async fn put_back(shared: &Shared, pod: &Pod, origin: Origin) {
    if !shared.may_write() {
        return;
    }
    match shared.cluster.edit_pod(&pod.key, &pod.uid, &PodEdit::PutBack(origin)).await {
        Ok(()) => tracing::info!(pod = %pod.key, "put the pod back in its ReplicaSet"),
        Err(error) => tracing::warn!(pod = %pod.key, "cannot put the pod back in its ReplicaSet yet: {error}"),
    }
}

//! The one task that runs every part of the cluster.

use tidewater_sim::wire::Pod;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

use crate::agenda::{Agenda, PodId, Step};
use crate::api_server::{Delta, Store};
use crate::controllers::Controllers;
use crate::nodes::Nodes;
use crate::scheduler::Scheduler;
use crate::{Sandbox, kubelet, locked, storage};

#[derive(Default)]
pub(crate) struct World {
    pub agenda: Agenda,
    pub controllers: Controllers,
    pub nodes: Nodes,
    pub scheduler: Scheduler,
}

pub(crate) async fn live(sandbox: Sandbox) {
    let mut deltas = sandbox.cluster.with(Store::subscribe);
    let mut received = None;
    loop {
        let due = sandbox.cluster.with(|store| locked(&sandbox.world).settle(received.take(), &mut deltas, store));
        tokio::select! {
            biased;
            delta = deltas.recv() => received = delta,
            () = sandbox.wake.notified() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
    }
}

impl World {
    pub fn set_answering(&mut self, name: &str, answering: bool, store: &mut Store) {
        self.nodes.set_answering(name, answering, &mut self.agenda);
        if answering {
            store.pods_on(name).for_each(|pod| kubelet::take_up(pod, store, &mut self.agenda));
        }
    }

    /// Does all that can be done at this instant, and tells when there is more.
    fn settle(
        &mut self,
        mut received: Option<Delta>,
        deltas: &mut UnboundedReceiver<Delta>,
        store: &mut Store,
    ) -> Option<Instant> {
        loop {
            if let Some(delta) = received.take().or_else(|| deltas.try_recv().ok()) {
                self.observe(&delta, store);
            } else if let Some(step) = self.agenda.take_due() {
                self.take(step, store);
            } else if !self.controllers.reconcile_one(store) && !self.scheduler.schedule_one(store) {
                return self.agenda.next_due();
            }
        }
    }

    fn observe(&mut self, delta: &Delta, store: &mut Store) {
        self.scheduler.observe(delta);
        self.controllers.observe(delta, &mut self.agenda);
        kubelet::observe(delta, store, &mut self.agenda);
        storage::observe(delta, store, &mut self.agenda);
    }

    fn take(&mut self, step: Step, store: &mut Store) {
        match step {
            Step::Node { name, boot, stage } => self.nodes.advance(&name, boot, stage, store),
            Step::StartPod(pod) if self.is_tended(&pod, store) => kubelet::start(&pod.key, store),
            Step::StopPod(pod) if self.is_tended(&pod, store) => kubelet::stop(&pod.key, store),
            Step::FinishJob(pod) if self.is_tended(&pod, store) => kubelet::finish(&pod.key, store),
            Step::StartPod(_) | Step::StopPod(_) | Step::FinishJob(_) => {}
            Step::Detach { volume, node } => storage::detach(&volume, &node, store),
        }
    }

    /// Whether the pod is still there, under a kubelet that answers.
    fn is_tended(&self, id: &PodId, store: &Store) -> bool {
        let pod = store.get::<Pod>(&id.key).filter(|pod| pod.metadata.uid == id.uid);
        pod.is_some_and(|pod| self.nodes.is_answering(&pod.spec.node_name))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use tidewater_core::cluster::Cluster;
    use tidewater_provider::NodeTemplate;
    use tidewater_sim::Key;
    use tidewater_sim::wire::{Claim, Volume};
    use tokio::time::sleep;

    use super::*;
    use crate::{Disk, Machine, Scoring, Workload, run};

    async fn boot(sandbox: &Sandbox, names: &[&str]) {
        names.iter().for_each(|name| sandbox.boot(Machine::new(*name, NodeTemplate::linux("amd64", 2, 4 << 30))));
        sleep(Duration::from_mins(2)).await;
    }

    fn pods(sandbox: &Sandbox) -> Vec<Pod> {
        sandbox.cluster().with(|store| store.all().cloned().collect())
    }

    fn homes(sandbox: &Sandbox) -> Vec<String> {
        pods(sandbox).iter().map(|pod| pod.spec.node_name.to_string()).collect()
    }

    async fn evict(sandbox: &Sandbox, pod: &Pod) -> bool {
        sandbox.cluster().evict(&pod.metadata.key(), &pod.metadata.uid, None).await.is_ok()
    }

    #[test]
    fn pods_go_to_the_emptiest_node_and_a_budget_paces_their_eviction() {
        run(|sandbox| async move {
            sandbox.deploy(Workload::deployment("web", 2).requests(500, 512).max_unavailable(1));
            boot(&sandbox, &["a", "b"]).await;
            assert_eq!(homes(&sandbox), ["a", "b"]);

            let old = pods(&sandbox);
            assert_eq!([evict(&sandbox, &old[0]).await, evict(&sandbox, &old[1]).await], [true, false]);
            sleep(Duration::from_secs(5)).await;
            assert!(evict(&sandbox, &old[1]).await);
            sleep(Duration::from_secs(1)).await;
            assert_eq!(pods(&sandbox).len(), 4);
            sleep(Duration::from_secs(31)).await;
            assert_eq!(pods(&sandbox).len(), 2);
        });
    }

    #[test]
    fn each_scoring_shares_pods_out_in_its_own_way() {
        let shares = |scoring, seed| {
            run(|sandbox| async move {
                sandbox.set_scoring(scoring, seed);
                boot(&sandbox, &["a", "b"]).await;
                sandbox.deploy(Workload::deployment("web", 4).requests(500, 512));
                sleep(Duration::from_secs(1)).await;
                homes(&sandbox).iter().filter(|home| *home == "a").count()
            })
        };
        let all_shares = |scoring| BTreeSet::from_iter((0..50).map(|seed| shares(scoring, seed)));
        assert_eq!(all_shares(Scoring::Default), [2].into());
        assert_eq!(all_shares(Scoring::Packing), [0, 4].into());
        assert_eq!(all_shares(Scoring::Random), [0, 1, 2, 3, 4].into());
    }

    #[test]
    fn an_evicted_job_does_the_rest_of_its_work() {
        run(|sandbox| async move {
            boot(&sandbox, &["a"]).await;
            sandbox.deploy(Workload::job("sum", 1, Duration::from_mins(10)));
            sleep(Duration::from_mins(6)).await;
            assert!(evict(&sandbox, &pods(&sandbox)[0]).await);
            sleep(Duration::from_mins(4)).await;
            assert_eq!(homes(&sandbox), ["a"]);
            sleep(Duration::from_secs(5)).await;
            assert!(pods(&sandbox).is_empty());
        });
    }

    #[test]
    fn a_local_volume_ties_its_pod_down_until_the_claim_is_deleted() {
        run(|sandbox| async move {
            sandbox.deploy(Workload::stateful_set("db", 1, Disk::Local));
            boot(&sandbox, &["a", "b"]).await;
            sandbox.set_answering("a", false);
            sleep(Duration::from_mins(30)).await;
            assert!(pods(&sandbox)[0].metadata.deletion_timestamp.is_some(), "a dead node's pod never ends");

            let key = Key::new("default", "data-db-0");
            sandbox.cluster().with(|store| store.delete_pod(&Key::new("default", "db-0"), Some(Duration::ZERO)));
            sleep(Duration::from_mins(1)).await;
            assert_eq!(homes(&sandbox), [""]);

            let claim: Claim = sandbox.cluster().with(|store| store.get(&key).cloned()).unwrap();
            sandbox.cluster().delete_claim(&key, &claim.metadata.uid).await.unwrap();
            sleep(Duration::from_mins(1)).await;
            assert_eq!(homes(&sandbox), ["b"]);
            assert_eq!(sandbox.cluster().with(|store| store.all::<Volume>().count()), 1);
        });
    }
}

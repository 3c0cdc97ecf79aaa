//! Putting workloads in a cluster, and seeing what became of them.

use serde_json::{Value, json};

use super::{Cluster, Pod};
use crate::control_plane::path_of;
use crate::{PodState, Storage};

impl Cluster {
    /// Creates a Deployment.
    pub fn deploy(&self, pod: Pod, replicas: usize) {
        self.create_replicated(&pod, pod.workload("Deployment"), replicas);
    }

    /// Creates a Deployment of one pod, which is free to move, and waits until it runs on `node`.
    #[track_caller]
    pub fn deploy_on(&self, node: &str, pod: Pod) {
        let app = pod.app().to_owned();
        self.deploy(pod.prefer(node), 1);
        self.until(&format!("{app} runs on {node}"), || {
            let Some(pod) = self.pods(&app).into_iter().find(|pod| pod.running) else { return false };
            let in_place = pod.node.as_deref() == Some(node);
            if !in_place {
                // The scheduler saw the pod before it saw the node.
                self.api().delete(&format!("/api/v1/namespaces/default/pods?fieldSelector=metadata.name={}", pod.name));
            }
            in_place
        });
    }

    /// Changes the size of a Deployment.
    pub fn scale(&self, app: &str, replicas: usize) {
        let path = format!("/apis/apps/v1/namespaces/default/deployments/{app}");
        self.api().patch(&path, &json!({"spec": {"replicas": replicas}}));
        self.wanted.borrow_mut().insert(app.to_owned(), replicas);
    }

    /// Creates a StatefulSet whose pods each claim a volume named `data`.
    pub fn stateful_set(&self, pod: Pod, replicas: usize, storage: Storage) {
        let mut set = pod.workload("StatefulSet");
        set["spec"]["podManagementPolicy"] = "Parallel".into();
        set["spec"]["volumeClaimTemplates"] = json!([storage.claim("data")]);
        self.create_replicated(&pod, set, replicas);
    }

    fn create_replicated(&self, pod: &Pod, mut workload: Value, replicas: usize) {
        workload["spec"]["replicas"] = replicas.into();
        self.api().create(&workload);
        self.wanted.borrow_mut().insert(pod.app().to_owned(), replicas);
    }

    /// Creates a DaemonSet.
    pub fn daemon_set(&self, pod: Pod) {
        self.api().create(&pod.workload("DaemonSet"));
    }

    /// Creates a pod without an owner, already bound to `node`.
    pub fn bare_pod(&self, node: &str, pod: Pod) {
        let app = pod.app().to_owned();
        self.api().create(&pod.spec("nodeName", node.into()).object(&app));
        self.wanted.borrow_mut().insert(app, 1);
    }

    /// Creates a claim and its volume at `place`, a location or a node, and waits until they are bound.
    #[track_caller]
    pub fn bound_claim(&self, name: &str, storage: Storage, place: &str) {
        let claim = self.api().create(&storage.claim(name));
        self.api().create(&storage.volume(&claim, place));
        self.until("the claim is bound", || self.api().get(&path_of(&claim))["status"]["phase"] == "Bound");
    }

    /// Creates a disruption budget for an app, and waits until its controller has counted the app's pods.
    #[track_caller]
    pub fn budget(&self, app: &str, min_available: usize) {
        let budget = self.api().create(&json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": app},
            "spec": {"selector": Pod::small(app).selector(), "minAvailable": min_available},
        }));
        self.until("the budget is counted", || {
            self.api().get(&path_of(&budget))["status"]["currentHealthy"] == self.running(app)
        });
    }

    /// Fails the test if, after any change to one of an app's pods from now on, fewer than `least` of them run.
    pub fn require_running(&self, app: &str, least: usize) {
        self.stand_ins.state().floors.insert(app.to_owned(), least);
    }

    /// An app's pods, in no order.
    pub fn pods(&self, app: &str) -> Vec<PodState> {
        self.stand_ins.state().pods.values().filter(|pod| pod.app == app).cloned().collect()
    }

    /// How many of an app's pods run.
    pub fn running(&self, app: &str) -> usize {
        self.stand_ins.state().pods.values().filter(|pod| pod.running && pod.app == app).count()
    }

    /// Whether every workload but the DaemonSets has all its pods running.
    pub fn all_running(&self) -> bool {
        self.wanted.borrow().iter().all(|(app, &replicas)| self.running(app) == replicas)
    }

    /// Waits until [`all_running`](Self::all_running).
    #[track_caller]
    pub fn await_running(&self) {
        self.until("every pod runs", || self.all_running());
    }

    /// Waits until the scheduler has rejected `count` of an app's pods.
    #[track_caller]
    pub fn await_unschedulable(&self, app: &str, count: usize) {
        self.until(&format!("{count} pods of {app} are unschedulable"), || {
            self.pods(app).iter().filter(|pod| pod.unschedulable).count() == count
        });
    }

    /// The names of the pods that were evicted through the Eviction API, in order, without DaemonSets' pods.
    pub fn evicted(&self) -> Vec<String> {
        self.stand_ins.state().evicted.clone()
    }
}

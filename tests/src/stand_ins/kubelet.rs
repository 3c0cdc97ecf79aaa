//! Starts the pods that are bound, and ends those that are deleted.

use serde_json::{Value, json};

use super::{Outcome, StandIns, Step, items, text};
use crate::control_plane::{Change, Event, Method, name_of};

/// What tests need to know of a pod.
#[derive(Clone, Debug)]
pub struct PodState {
    /// Its name.
    pub name: String,
    /// Its `app` label.
    pub app: String,
    /// The node that it is bound to.
    pub node: Option<String>,
    /// Whether it has started and has not been deleted.
    pub running: bool,
    /// Whether the scheduler has found no node for it.
    pub unschedulable: bool,
    /// Whether it has been deleted and has yet to end.
    pub leaving: bool,
    pub(super) daemon: bool,
    pub(super) finished: bool,
    pub(super) namespace: String,
    pub(super) uid: String,
    pub(super) claims: Vec<String>,
    evicted: bool,
}

impl PodState {
    pub(super) fn of(pod: &Value) -> Self {
        let (meta, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
        let has_reason = |reason: &str| items(&status["conditions"]).iter().any(|each| each["reason"] == reason);
        let leaving = !meta["deletionTimestamp"].is_null();
        let claims =
            items(&spec["volumes"]).iter().filter_map(|each| each["persistentVolumeClaim"]["claimName"].as_str());
        Self {
            name: name_of(pod).to_owned(),
            app: text(&meta["labels"]["app"]),
            node: spec["nodeName"].as_str().map(str::to_owned),
            running: status["phase"] == "Running" && !leaving,
            unschedulable: has_reason("Unschedulable"),
            leaving,
            daemon: items(&meta["ownerReferences"]).iter().any(|owner| owner["kind"] == "DaemonSet"),
            finished: status["phase"] == "Succeeded" || status["phase"] == "Failed",
            namespace: text(&meta["namespace"]),
            uid: text(&meta["uid"]),
            claims: claims.map(str::to_owned).collect(),
            evicted: has_reason("EvictionByEvictionAPI"),
        }
    }

    fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }
}

impl StandIns {
    pub(super) fn on_pod(&self, Event { change, object }: Event) {
        let pod = PodState::of(&object);
        let before = self.record(change, &pod);
        if change == Change::Deleted {
            return self.detach(&pod);
        }
        if pod.node.as_ref().is_none_or(|node| self.state().silent.contains(node)) {
            return;
        }
        if pod.leaving && !before.as_ref().is_some_and(|before| before.leaving) {
            self.schedule(Step::EndPod, move |this| this.end_pod(&pod));
        } else if before.is_none_or(|before| before.node.is_none()) {
            self.schedule(Step::StartPod, move |this| this.start_pod(&pod));
        }
    }

    /// Notes the pod's new state and returns its last.
    fn record(&self, change: Change, pod: &PodState) -> Option<PodState> {
        let mut state = self.state();
        let before = match change {
            Change::Deleted => state.pods.remove(&pod.uid),
            Change::Added | Change::Modified => state.pods.insert(pod.uid.clone(), pod.clone()),
        };
        if pod.evicted && !pod.daemon && !before.as_ref().is_some_and(|before| before.evicted) {
            state.evicted.push(pod.name.clone());
        }
        if let Some(&least) = state.floors.get(&pod.app) {
            let running = state.pods.values().filter(|other| other.running && other.app == pod.app).count();
            state.violations.extend((running < least).then(|| format!("only {running} pods of {} run", pod.app)));
        }
        before
    }

    fn start_pod(&self, pod: &PodState) -> Outcome {
        self.attach(pod)?;
        let conditions = ["PodScheduled", "Ready"].map(|kind| json!({"type": kind, "status": "True"}));
        let running = json!({"metadata": {"uid": pod.uid}, "status": {"phase": "Running", "conditions": conditions}});
        self.patch(&format!("{}/status", pod.path()), &running)
    }

    pub(super) fn end_pod(&self, pod: &PodState) -> Outcome {
        let at_once = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}});
        self.attempt(Method::DELETE, &pod.path(), Some(&at_once)).map(drop)
    }
}

//! The rules for a Deployment's only pod: it has no gap, and nothing is left of a surge.

use tidewater_core::cluster::PodEdit;
use tidewater_core::names::REMOVAL_TAINT;
use tidewater_sandbox::Store;
use tidewater_sim::wire::{Deployment, Node, Pod, Toleration};
use tidewater_sim::{Key, Origin};

use super::{Referee, has_taint, is_ready, mounts};
use crate::rig::mins;

pub fn is_released(pod: &Pod) -> bool {
    pod.metadata.annotation(Origin::ANNOTATION).is_some()
}

pub fn is_serving(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && pod.status.condition("Ready").is_some_and(|ready| ready.holds())
}

pub fn app_of(pod: &Pod) -> Key {
    Key::new(pod.metadata.namespace.clone(), pod.metadata.labels.get("app").cloned().unwrap_or_default())
}

/// Whether the pod's Deployment wants one pod, and lets there be two.
fn may_surge(pod: &Pod, store: &Store) -> bool {
    let deployment = store.get::<Deployment>(&app_of(pod));
    deployment.is_some_and(|it| it.spec.replicas == Some(1) && it.spec.strategy.r#type != "Recreate")
        && mounts(pod).count() == 0
}

impl Referee {
    pub(super) fn judge_pod_edit(&self, key: &Key, edit: &PodEdit, store: &Store) {
        let (PodEdit::Release(_), Some(pod)) = (edit, store.get::<Pod>(key)) else { return };
        self.require(self.settings().drain.surge_single_replicas, || format!("a surge was not asked for: {key}"));
        let node = store.get::<Node>(&Key::global(pod.spec.node_name.clone()));
        let is_draining = node.is_none_or(|node| has_taint(node, REMOVAL_TAINT));
        self.require(is_draining, || format!("a pod was released on a node without the taint: {key}"));
        // A write that fails is repeated for the eviction timeout.
        let has_changed = self.history().has_deployment_changed_since(&app_of(pod), self.now() - mins(3));
        self.require(may_surge(pod, store) || has_changed, || format!("a pod was released that may not surge: {key}"));
    }

    /// To be called for a pod that is about to be evicted.
    pub(super) fn judge_gap(&self, pod: &Pod, store: &Store) {
        if !is_released(pod) && !self.is_owed_a_surge(pod, store) {
            return;
        }
        let (app, horizon) = (app_of(pod), self.sight().horizon(self.now()));
        let succeeds =
            |other: &Pod| app_of(other) == app && other.spec.node_name != pod.spec.node_name && is_serving(other);
        let has_successor = store.all().any(succeeds) || self.history().has_lost_a_pod_since(&app, horizon);
        self.require(has_successor, || format!("a single replica has a gap: {}", pod.metadata.name));
    }

    /// Whether plainly nothing forbids a surge, and the autoscaler has had the time to see that.
    fn is_owed_a_surge(&self, pod: &Pod, store: &Store) -> bool {
        let (settings, since, spec) = (self.settings(), self.now() - mins(1), &pod.spec);
        let is_plain = spec.affinity.pod_anti_affinity.required.is_empty()
            && spec.topology_spread_constraints.is_empty()
            && !spec.tolerations.contains(&Toleration::exists("", ""))
            && spec.priority >= settings.scale_up.expendable_priority_cutoff
            && pod.status.condition("PodScheduled").is_some();
        let has_served = pod.status.condition("Ready").is_some_and(|it| it.last_transition_time < Some(since));
        let works = store.get::<Node>(&Key::global(spec.node_name.clone())).is_some_and(|node| {
            is_ready(node) && node.status.conditions.iter().all(|it| it.last_transition_time < Some(since))
        });
        let is_known =
            self.sight().is_clear_since(since) && !self.history().has_deployment_changed_since(&app_of(pod), since);
        let is_in_doubt = self.rules().is_reloading;
        let is_on = settings.drain.surge_single_replicas && !self.rules().may_not_surge && !is_in_doubt;
        is_on && may_surge(pod, store) && is_plain && is_serving(pod) && has_served && works && is_known
    }

    /// Takes away the permission that surges need.
    pub fn forbid_surges(&self) {
        self.sandbox.cluster().deny("patch", "pods");
        self.rules().may_not_surge = true;
    }

    /// To be called when no drain is under way.
    pub fn judge_what_surges_left(&self) {
        self.sandbox.cluster().with(|store| {
            let live = || store.all::<Pod>().filter(|pod| pod.metadata.deletion_timestamp.is_none());
            for pod in live() {
                let Some(deployment) = store.get::<Deployment>(&app_of(pod)) else { continue };
                let (meta, name) = (&pod.metadata, &pod.metadata.name);
                let is_whole =
                    !is_released(pod) && meta.labels.contains_key(Origin::LABEL) && meta.controller().is_some();
                self.require(is_whole, || format!("a pod is left outside its ReplicaSet: {name}"));
                let count = live().filter(|other| app_of(other) == app_of(pod)).count() as i32;
                self.require(Some(count) <= deployment.spec.replicas, || format!("a pod too many is left: {name}"));
            }
        });
    }
}

//! Which pods may be evicted: Cluster Autoscaler's drain rules, and budgets as the Eviction API judges them.
//!
//! The order differs from Cluster Autoscaler's so that no permission overrides a protection: an old system pod is still
//! held by its annotation or a `hostPath`, and every pod, safe to evict or expendable, by its budget.

use smol_str::SmolStr;
use tidewater_base::{Effect, Taint};
use tidewater_sim::wire::{Budget, Kind};
use tidewater_sim::{Pod, Snapshot};

use crate::clock::after;
use crate::names::{REMOVAL_TAINT, SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES};
use crate::plan::Blocker;
use crate::planner::state::ClusterState;
use crate::planner::state::taints::CORDON;
use crate::planner::state::usage::is_expendable;
use crate::planner::surge;

pub struct Rules<'a> {
    state: &'a ClusterState<'a>,
    /// What keeps replacements off a draining node; nothing is needed for one that is not ready.
    fences: Vec<Taint>,
}

impl<'a> Rules<'a> {
    pub fn new(state: &'a ClusterState<'a>, node_is_ready: bool) -> Self {
        let keys = [Some(REMOVAL_TAINT), state.settings.drain.cordon.then_some(CORDON)];
        let fence = |key| Taint::new(SmolStr::new_static(key), "", Effect::NoSchedule);
        Self { state, fences: keys.into_iter().flatten().filter(|_| node_is_ready).map(fence).collect() }
    }

    /// Whether the pod's replacement may land on the draining node.
    pub fn may_come_back(&self, pod: &Pod) -> bool {
        pod.owner().is_some() && !self.fences.is_empty() && self.fences.iter().all(|fence| pod.tolerates(fence))
    }

    pub fn allow(&self, pod: &Pod) -> Result<(), Blocker> {
        let safe_to_evict = pod.annotation(SAFE_TO_EVICT);
        if safe_to_evict.is_some_and(|value| value.eq_ignore_ascii_case("false")) {
            return Err(Blocker::NotSafeToEvict);
        }
        // A replacement that comes back is switched off with the server, which a mounted volume would not forgive.
        if self.may_come_back(pod) && pod.claims().next().is_some() {
            return Err(Blocker::ToleratesRemoval);
        }
        if is_expendable(pod, self.state.settings) {
            return Ok(());
        }
        let built_in = self.built_in_controller(pod)?;
        if safe_to_evict == Some("true") {
            return Ok(());
        }
        let down = &self.state.settings.scale_down;
        let owner = pod.owner().ok_or(Blocker::NotReplicated)?;
        if !built_in && down.skip_nodes_with_custom_controller_pods {
            return Err(Blocker::CustomController(owner.kind.clone()));
        }
        let is_system = down.skip_nodes_with_system_pods && pod.key.namespace == "kube-system";
        let hold_ends = after(pod.created.unwrap_or(self.state.now), down.system_pod_hold_time);
        let is_old_system_pod = is_system && self.state.now >= hold_ends;
        let mut on_disk = pod.empty_dirs().filter(|_| !is_old_system_pod).chain(pod.host_paths());
        if let Some(volume) = on_disk.find(|volume| down.skip_nodes_with_local_storage && !gives_up(pod, volume)) {
            let ends_with_the_hold = is_system && pod.host_paths().all(|volume| gives_up(pod, volume));
            return Err(if ends_with_the_hold {
                Blocker::SystemPod(hold_ends)
            } else {
                Blocker::LocalStorage(volume.clone())
            });
        }
        if is_system && !is_old_system_pod && self.state.snapshot.budgets_of(pod).next().is_none() {
            return Err(Blocker::SystemPod(hold_ends));
        }
        Ok(())
    }

    /// Whether one of Kubernetes' own controllers manages the pod, having checked that it would replace it.
    fn built_in_controller(&self, pod: &Pod) -> Result<bool, Blocker> {
        let Some(owner) = pod.owner() else { return Ok(false) };
        let kind = match (owner.api_version.as_str(), owner.kind.as_str()) {
            ("apps/v1", "ReplicaSet") => Kind::ReplicaSet,
            ("apps/v1", "StatefulSet") => Kind::StatefulSet,
            ("batch/v1", "Job") => Kind::Job,
            ("v1", "ReplicationController") => Kind::ReplicationController,
            _ => return Ok(false),
        };
        let down = &self.state.settings.scale_down;
        if down.skip_nodes_with_custom_controller_pods {
            let controller = pod.owner_key().and_then(|key| self.state.snapshot.controller(kind, &key));
            let controller = controller.ok_or(Blocker::ControllerMissing)?;
            let is_counted = matches!(kind, Kind::ReplicaSet | Kind::ReplicationController);
            if is_counted && i64::from(controller.spec.replicas.unwrap_or(1)) < i64::from(down.min_replica_count) {
                return Err(Blocker::FewReplicas(down.min_replica_count));
            }
        }
        Ok(true)
    }
}

/// Whether a pod says that the data in one of its volumes may be lost.
pub fn gives_up(pod: &Pod, volume: &str) -> bool {
    names_volume(pod.annotation(SAFE_TO_EVICT_LOCAL_VOLUMES), volume)
}

/// Whether the value of that annotation names a volume.
pub fn names_volume(names: Option<&str>, volume: &str) -> bool {
    names.is_some_and(|names| names.split(',').any(|name| name.trim() == volume))
}

/// The budget that evicting a pod would take one from.
pub fn budget_drawn_on<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Result<Option<&'a Budget>, Blocker> {
    if !pod.running {
        return Ok(None);
    }
    let mut budgets = snapshot.budgets_of(pod);
    let Some(budget) = budgets.next() else { return Ok(None) };
    if budgets.next().is_some() {
        return Err(Blocker::SeveralBudgets);
    }
    let status = &budget.status;
    let is_met = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
    if !pod.ready && (is_met || budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow") {
        return Ok(None);
    }
    if status.disruptions_allowed < 1 && status.expected_pods <= status.desired_healthy {
        return Err(Blocker::Budget(budget.metadata.key()));
    }
    Ok(Some(budget))
}

/// The same for a pod whose successor is ready first.
pub fn budget_drawn_on_after_surge<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Result<Option<&'a Budget>, Blocker> {
    let mut budgets = snapshot.budgets_of(pod);
    match (budgets.next(), budgets.next()) {
        (Some(budget), None) if surge::is_covered(budget) => Ok(None),
        _ => budget_drawn_on(snapshot, pod),
    }
}

/// A budget whose status is behind its spec allows nothing.
pub fn allowed_now(budget: &Budget) -> i32 {
    if budget.status.observed_generation < budget.metadata.generation { 0 } else { budget.status.disruptions_allowed }
}

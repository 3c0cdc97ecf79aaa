//! Names and scenes that several groups of cases share.

use serde_json::Value;
use tidewater_tests::control_plane::Components;
use tidewater_tests::label::HOSTNAME;
use tidewater_tests::rbac::Grant;
use tidewater_tests::{Autoscaler, Cluster, Pod, Pool, Scene};

use crate::TIDEWATER;

// Written out rather than imported from the product, since users rely on these exact strings.
pub const REMOVAL_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
pub const CANDIDATE_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const STATUS: &str = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status";
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler";

/// Servers of four cores and 8 GB: each takes one [`Pod::big`].
pub fn workers() -> Pool {
    Pool::new("workers", "cx33")
}

#[track_caller]
pub fn scene(pools: impl IntoIterator<Item = Pool>) -> Option<Scene> {
    Scene::start(TIDEWATER, pools)
}

#[track_caller]
pub fn scene_granting(grants: &[Grant], pools: impl IntoIterator<Item = Pool>) -> Option<Scene> {
    Some(Scene::on(Cluster::start_with(Components::default(), grants)?, TIDEWATER, pools))
}

/// Adds the worker `busy`, which is too full to be removed but has a core to spare.
pub fn add_busy_server(scene: &Scene) {
    scene.server("workers", "busy");
    scene.deploy(Pod::big("anchor").select(HOSTNAME, "busy"), 1);
    scene.await_running();
}

/// `pod` runs alone on the worker `thin`, and would fit on `busy`.
#[track_caller]
pub fn thin_and_busy(pod: Pod) -> Option<Scene> {
    let scene = scene([workers()])?;
    scene.server("workers", "thin");
    scene.deploy(pod, 1);
    scene.await_running();
    add_busy_server(&scene);
    Some(scene)
}

/// Waits until an autoscaler has made a plan, after which doing nothing is its decision.
#[track_caller]
pub fn await_plan(scene: &Scene, autoscaler: &Autoscaler) {
    scene.until("it has made a plan", || autoscaler.metric("cluster_autoscaler_nodes_count") > Some(0.0));
}

/// Whether a node is neither tainted for removal nor cordoned.
pub fn is_open(scene: &Scene, node: &str) -> bool {
    !scene.has_taint(node, REMOVAL_TAINT) && scene.node(node)["spec"]["unschedulable"] != true
}

/// Waits for an event with this reason about an object whose name begins so, and returns it.
#[track_caller]
pub fn await_event(scene: &Scene, reason: &str, about: &str) -> Value {
    let is_about = |event: &Value| event["involvedObject"]["name"].as_str().is_some_and(|name| name.starts_with(about));
    let find = || scene.events(reason).into_iter().find(is_about);
    scene.until(&format!("{about} has a {reason} event"), || find().is_some());
    find().unwrap()
}

/// The text of the status ConfigMap at `path`, or nothing before it is written.
pub fn status_text(scene: &Scene, path: &str) -> String {
    scene.api().find(path).unwrap_or_default()["data"]["status"].as_str().unwrap_or_default().to_owned()
}

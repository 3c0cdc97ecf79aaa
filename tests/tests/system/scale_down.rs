//! Which nodes go, and how they are drained through the real Eviction API.

use serde_json::json;
use tidewater_tests::control_plane::{Method, name_of};
use tidewater_tests::{Pod, Scene, Step, Storage};

use crate::support::{
    REMOVAL_TAINT, SAFE_TO_EVICT, add_busy_server, await_event, await_plan, is_open, scene, thin_and_busy, workers,
};

/// Time enough for a test on a busy machine to act between the taint and the second look.
const LONG_TAINT: &str = "--node-delete-delay-after-taint=12s";

fn both_stay(scene: &Scene) {
    scene.stays("both servers stay", || scene.has_servers(&["thin", "busy"]));
}

#[test]
fn idle_and_underused_servers_go_and_their_pods_are_evicted() {
    let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
    let web = scene.pods("web").remove(0).name;
    scene.server("workers", "idle");
    scene.daemon_set(Pod::small("agent"));
    scene.until("the agents run", || scene.running("agent") == 3);
    scene.autoscale(&[]);
    scene.shrinks_to(&["busy"]);
    assert_eq!(scene.evicted(), [web]);
}

#[test]
fn protected_pods_and_nodes_stay() {
    let Some(scene) = scene([workers()]) else { return };
    add_busy_server(&scene);
    for name in ["annotated", "scratch", "bare", "disabled", "free"] {
        scene.server("workers", name);
    }
    scene.deploy_on("annotated", Pod::small("annotated").annotation(SAFE_TO_EVICT, "false"));
    scene.deploy_on("scratch", Pod::small("scratch").spec("volumes", json!([{"name": "tmp", "emptyDir": {}}])));
    scene.deploy_on("free", Pod::small("free"));
    scene.bare_pod("bare", Pod::small("bare"));
    let disabled = json!({"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"});
    scene.patch_node("disabled", &json!({"metadata": {"annotations": disabled}}));
    scene.autoscale(&[]);
    scene.shrinks_to(&["busy", "annotated", "scratch", "bare", "disabled"]);
}

#[test]
fn a_budget_holds_its_node_until_it_allows_an_eviction() {
    let Some(scene) = thin_and_busy(Pod::small("web").annotation(SAFE_TO_EVICT, "true")) else { return };
    scene.budget("web", 1);
    scene.server("workers", "idle");
    scene.autoscale(&[]);
    scene.until("the idle server goes", || scene.has_servers(&["thin", "busy"]));
    scene.stays("no drain begins", || is_open(&scene, "thin"));

    scene
        .api()
        .patch("/apis/policy/v1/namespaces/default/poddisruptionbudgets/web", &json!({"spec": {"minAvailable": 0}}));
    scene.shrinks_to(&["busy"]);
}

#[test]
fn a_budget_that_appears_after_the_taint_undoes_the_removal() {
    let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
    scene.autoscale(&[LONG_TAINT]);
    scene.until("the node is tainted", || scene.has_taint("thin", REMOVAL_TAINT));
    scene.budget("web", 1);
    scene.until("the node is open again", || is_open(&scene, "thin"));
    both_stay(&scene);
    assert_eq!(scene.evicted(), [""; 0]);
}

/// A scheduler that has not yet seen the taint can still bind a pod, as this test does by hand.
#[test]
fn a_pod_that_lands_with_the_taint_undoes_the_removal() {
    let Some(scene) = scene([workers()]) else { return };
    scene.server("workers", "idle");
    scene.autoscale(&[LONG_TAINT]);
    scene.until("the node is tainted", || scene.has_taint("idle", REMOVAL_TAINT));
    scene.bare_pod("idle", Pod::small("late"));
    scene.until("the node is open again", || is_open(&scene, "idle"));
    scene.shrinks_to(&["idle"]);
}

/// Has the API server refuse every eviction, as an admission webhook may.
fn forbid_evictions(scene: &Scene, pod: &str) {
    let object = |kind: &str, spec| {
        let version = "admissionregistration.k8s.io/v1";
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": "no-evictions"}, "spec": spec})
    };
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let policy = scene.api().create(&object("ValidatingAdmissionPolicy", spec));
    let binding = json!({"policyName": name_of(&policy), "validationActions": ["Deny"]});
    scene.api().create(&object("ValidatingAdmissionPolicyBinding", binding));

    let path = format!("/api/v1/namespaces/default/pods/{pod}/eviction?dryRun=All");
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    scene.until("the policy is in force", || scene.api().request(Method::POST, &path, Some(&eviction)).is_err());
}

#[test]
fn a_refused_eviction_undoes_the_removal_and_is_reported() {
    let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
    forbid_evictions(&scene, &scene.pods("web")[0].name);
    scene.autoscale(&["--max-pod-eviction-time=2s", "--scale-down-delay-after-failure=10m"]);
    await_event(&scene, "ScaleDownFailed", "thin");
    scene.until("the node is open again", || is_open(&scene, "thin"));
    both_stay(&scene);
}

#[test]
fn a_server_outlives_its_pods_their_volumes_and_a_delay_annotation() {
    const DELAY: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/backup";
    let Some(scene) = scene([workers()]) else { return };
    scene.server("workers", "thin");
    scene.stateful_set(Pod::small("db"), 1, Storage::Network);
    scene.await_running();
    add_busy_server(&scene);
    scene.stall(Step::EndPod);
    scene.stall(Step::Detach);
    scene.autoscale(&[]);
    scene.until("the pod is evicted", || scene.evicted() == ["db-0"]);
    // The API server marks an evicted pod first, and deletes it in a second write.
    let pod = || scene.api().get("/api/v1/namespaces/default/pods/db-0");
    scene.until("it is ending", || !pod()["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(pod()["metadata"]["deletionGracePeriodSeconds"], pod()["spec"]["terminationGracePeriodSeconds"]);
    both_stay(&scene);

    scene.resume(Step::EndPod);
    both_stay(&scene);

    scene.patch_node("thin", &json!({"metadata": {"annotations": {DELAY: "running"}}}));
    scene.stays("the annotation has time to be seen", || scene.has_servers(&["thin", "busy"]));
    scene.resume(Step::Detach);
    both_stay(&scene);

    scene.patch_node("thin", &json!({"metadata": {"annotations": {DELAY: null}}}));
    scene.shrinks_to(&["busy"]);
}

#[test]
fn a_dead_node_goes_though_its_pods_never_end() {
    let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
    scene.silence("thin");
    scene.autoscale(&[
        "--scale-down-unready-time=2s",
        "--max-node-startup-time=1s",
        "--max-graceful-termination-sec=2",
    ]);
    scene.shrinks_to(&["busy"]);
}

#[test]
fn a_drain_is_finished_after_a_crash() {
    let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
    scene.stall(Step::EndPod);
    let first = scene.autoscale(&[]);
    scene.until("the pod is evicted", || scene.evicted().len() == 1);
    first.kill();

    await_plan(&scene, &scene.autoscale(&[]));
    both_stay(&scene);
    scene.resume(Step::EndPod);
    scene.shrinks_to(&["busy"]);
}

#[test]
fn a_restart_lifts_its_own_cordon_and_leaves_an_operators() {
    let Some(scene) = scene([workers()]) else { return };
    let nodes = ["open", "cordoned"];
    for name in nodes {
        scene.server("workers", name);
    }
    scene.patch_node("cordoned", &json!({"spec": {"unschedulable": true}}));
    let first = scene.autoscale(&["--node-delete-delay-after-taint=10m"]);
    scene.until("both are tainted", || nodes.iter().all(|node| scene.has_taint(node, REMOVAL_TAINT)));
    assert_eq!(scene.node("open")["spec"]["unschedulable"], true);
    first.kill();

    scene.autoscale(&["--scale-down-enabled=false"]);
    scene.until("both removals are undone", || is_open(&scene, "open") && !scene.has_taint("cordoned", REMOVAL_TAINT));
    scene.stays("the operator's cordon stays", || scene.node("cordoned")["spec"]["unschedulable"] == true);
}

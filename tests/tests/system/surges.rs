//! Single replicas move without a gap, under the real controllers and the real Eviction API.

use serde_json::{Value, json};
use tidewater_tests::control_plane::name_of;
use tidewater_tests::rbac::Grant;
use tidewater_tests::{Autoscaler, Pod, Scene, Step};

use crate::support::{await_event, await_plan, is_open, thin_and_busy};

const FLAG: &str = "--surge-single-replicas";
const GRANTS: [Grant; 2] =
    [Grant::new("", &["pods"], &["patch"]), Grant::new("apps", &["deployments"], &["list", "watch"])];
const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/default/deployments/web";
const RELEASED: &str = "tidewater.dev/released-from";

fn pods(scene: &Scene) -> Vec<Value> {
    scene.api().list("/api/v1/namespaces/default/pods?labelSelector=app=web")
}

/// The parts of a pod's metadata that a surge changes.
fn belonging(pod: &Value) -> [Value; 4] {
    ["uid", "labels", "annotations", "ownerReferences"].map(|field| pod["metadata"][field].clone())
}

/// Returns once `web` is released and its successor is on a node, where it does not start yet.
fn begin_surge(scene: &Scene) -> Autoscaler {
    scene.grant(&GRANTS);
    scene.stall(Step::StartPod);
    let autoscaler = scene.autoscale(&[FLAG]);
    scene.until("the new pod is on the other node", || {
        scene.pods("web").iter().any(|pod| pod.node.as_deref() == Some("busy"))
    });
    autoscaler
}

#[track_caller]
fn until_undone(scene: &Scene, before: &Value) {
    scene.until("the old pod is as it was, and alone", || {
        assert_eq!(scene.running("web"), 1);
        matches!(&pods(scene)[..], [only] if belonging(only) == belonging(before)) && is_open(scene, "thin")
    });
    assert!(scene.evicted().is_empty() && scene.bought() == 0);
}

#[test]
fn the_old_pod_is_evicted_once_the_new_one_is_ready_under_every_kind_of_budget() {
    for mut spec in [json!({"minAvailable": 1}), json!({"minAvailable": "100%"}), json!({"maxUnavailable": 0})] {
        let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
        spec["selector"] = Pod::small("web").selector();
        scene.api().create(&json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec}));
        let (old, generation) = (pods(&scene).remove(0), scene.api().get(DEPLOYMENT)["metadata"]["generation"].take());
        begin_surge(&scene);
        scene.stays("the old pod serves", || scene.running("web") == 1 && scene.evicted().is_empty());
        scene.resume(Step::StartPod);
        scene.until("the thin node goes", || {
            assert!(scene.running("web") > 0, "there is a gap");
            scene.has_servers(&["busy"])
        });
        assert_eq!(scene.evicted(), [name_of(&old)]);
        assert_eq!((pods(&scene).len(), scene.bought()), (1, 0));
        assert_eq!(scene.api().get(DEPLOYMENT)["metadata"]["generation"], generation, "the Deployment was written");
    }
}

#[test]
fn after_a_kill_in_mid_surge_a_start_without_the_flag_puts_the_pod_back() {
    let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
    scene.budget("web", 1);
    let before = pods(&scene).remove(0);
    begin_surge(&scene).kill();
    assert!(pods(&scene).iter().any(|pod| pod["metadata"]["annotations"][RELEASED].is_string()));
    scene.autoscale(&[]);
    until_undone(&scene, &before);
}

#[test]
fn a_pod_whose_deployment_was_deleted_in_mid_surge_does_not_outlive_it() {
    let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
    begin_surge(&scene).kill();
    scene.api().delete(DEPLOYMENT);
    scene.until("only the released pod is left", || pods(&scene).len() == 1);
    scene.autoscale(&[FLAG]);
    scene.until("it goes too", || pods(&scene).is_empty());
    assert!(scene.evicted().is_empty());
}

#[test]
fn a_new_pod_that_misses_the_progress_deadline_calls_the_drain_off() {
    let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
    scene.api().patch(DEPLOYMENT, &json!({"spec": {"progressDeadlineSeconds": 8}}));
    let before = pods(&scene).remove(0);
    begin_surge(&scene);
    until_undone(&scene, &before);
    let event = await_event(&scene, "ScaleDownFailed", "thin");
    assert!(event["message"].as_str().unwrap().contains("was not ready within 8s"), "{event}");
    scene.stays("it is not tried again for now", || is_open(&scene, "thin"));
}

#[test]
fn a_rollout_in_mid_surge_ends_with_one_pod_of_the_new_template() {
    let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
    begin_surge(&scene);
    scene.api().patch(DEPLOYMENT, &json!({"spec": {"template": {"metadata": {"labels": {"edition": "2"}}}}}));
    scene.until("the rollout has made its pod", || pods(&scene).len() == 3);
    scene.resume(Step::StartPod);
    scene.until("only that is left", || {
        assert!(scene.running("web") > 0, "there is a gap");
        matches!(&pods(&scene)[..], [only] if only["metadata"]["labels"]["edition"] == "2")
    });
}

#[test]
fn without_the_permission_check_says_so_and_a_budget_holds_as_before() {
    let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
    scene.budget("web", 1);
    let run = |verb: &str| {
        let output = scene.command(&scene.with_pools(scene.bare_launch().args([verb, FLAG]))).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let report = run("check");
    assert!(report.contains("warning: may not patch pods: --surge-single-replicas has no effect"), "{report}");
    assert!(run("plan").contains("which allows no eviction"));
    let autoscaler = scene.autoscale(&[FLAG]);
    await_plan(&scene, &autoscaler);
    scene.stays("no drain begins", || is_open(&scene, "thin"));
    autoscaler.kill();

    scene.grant(&GRANTS);
    assert!(!run("check").contains(FLAG) && !run("plan").contains("which allows no eviction"));
}

//! No server is deleted with data that nobody has given up.

use serde_json::{Value, json};
use tidewater_tests::{Pod, Scene, Step, Storage, rbac};

use crate::support::{STATUS, add_busy_server, await_plan, is_open, scene, workers};

const CLAIM: &str = "/api/v1/namespaces/default/persistentvolumeclaims/data-db-0";

/// `db-0` has a local volume on `holder` and would fit on `busy`, and claims may be deleted. Returns the claim.
fn local_data() -> Option<(Scene, Value)> {
    let scene = scene([workers()])?;
    scene.server("workers", "holder");
    scene.stateful_set(Pod::small("db"), 1, Storage::Local);
    scene.await_running();
    add_busy_server(&scene);
    scene.grant(&[rbac::DELETE_CLAIMS]);
    let claim = scene.api().get(CLAIM);
    Some((scene, claim))
}

#[track_caller]
fn assert_data_stays(scene: &Scene, claim: &Value) {
    scene.stays("the claim and its server stay", || {
        let now = scene.api().find(CLAIM).unwrap_or_default();
        let is_intact =
            now["metadata"]["uid"] == claim["metadata"]["uid"] && now["metadata"]["deletionTimestamp"].is_null();
        is_intact && scene.has_servers(&["holder", "busy"])
    });
}

#[test]
fn consent_that_is_withdrawn_from_the_volume_during_the_drain_keeps_the_data() {
    let Some((scene, claim)) = local_data() else { return };
    let volume = format!("/api/v1/persistentvolumes/{}", claim["spec"]["volumeName"].as_str().unwrap());
    let consent = |value: Value| {
        scene.api().patch(&volume, &json!({"metadata": {"annotations": {"tidewater.dev/disposable": value}}}))
    };
    consent(json!("true"));
    scene.stall(Step::EndPod);
    scene.autoscale(&[]);
    scene.until("the pod is evicted", || scene.evicted() == ["db-0"]);
    consent(Value::Null);
    scene.resume(Step::EndPod);
    scene.until("the removal is undone", || is_open(&scene, "holder"));
    assert_data_stays(&scene, &claim);
}

#[test]
fn a_pod_that_borrows_a_claim_cannot_give_it_up() {
    let Some((scene, claim)) = local_data() else { return };
    scene.api().delete("/apis/apps/v1/namespaces/default/statefulsets/db");
    scene.until("the owner is gone", || scene.pods("db").is_empty());
    let consenting =
        Pod::small("backup").annotation("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", "data");
    scene.api().create(&consenting.claim("data-db-0").workload("StatefulSet"));
    scene.until("the borrower runs", || scene.running("backup") == 1);
    scene.server("workers", "idle");
    scene.autoscale(&[]);
    scene.until("the idle server goes", || scene.has_servers(&["holder", "busy"]));
    assert_data_stays(&scene, &claim);
}

#[test]
fn a_host_path_volume_without_an_affinity_keeps_its_server() {
    let Some(scene) = scene([workers()]) else { return };
    scene.server("workers", "holder");
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "10Gi"}));
    let object =
        |kind: &str, spec| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "data"}, "spec": spec});
    let volume = json!({"accessModes": modes, "storageClassName": "manual", "capacity": size, "hostPath": {"path": "/mnt/data"}});
    let claim = json!({"accessModes": modes, "storageClassName": "manual", "resources": {"requests": size}});
    scene.api().create(&object("PersistentVolume", volume));
    scene.api().create(&object("PersistentVolumeClaim", claim));
    scene.deploy(Pod::small("db").claim("data"), 1);
    scene.await_running();
    add_busy_server(&scene);
    scene.server("workers", "idle");
    scene.autoscale(&[]);
    scene.shrinks_to(&["holder", "busy"]);
}

#[test]
fn a_server_that_lost_its_node_outlives_the_stored_state() {
    let Some(scene) = scene([workers()]) else { return };
    scene.deploy(Pod::big("web"), 1);
    let first = scene.autoscale(&[]);
    scene.await_running();
    first.kill();
    let name = scene.servers().remove(0).name;
    scene.scale("web", 0);
    scene.until("the pod is gone", || scene.pods("web").is_empty());
    scene.leave(&name);
    if scene.api().find(STATUS).is_some() {
        scene.api().delete(STATUS);
    }

    let second = scene.autoscale(&["--max-node-provision-time=1s"]);
    await_plan(&scene, &second);
    scene.until("it is reported", || second.metric("tidewater_stray_instance") == Some(1.0));
    scene.stays("the server stays", || scene.has_servers(&[&name]));
}

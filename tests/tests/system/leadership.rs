//! One replica acts at a time, under the Lease that Cluster Autoscaler uses too.

use serde_json::{Value, json};
use tidewater_tests::{Autoscaler, Pod, Scene};

use crate::support::{LEASE, REMOVAL_TAINT, is_open, scene, workers};

/// Longer than any test waits, so that only a release can explain a change of leader.
const LONG_LEASE: [&str; 2] = ["--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=5m"];

fn replica(scene: &Scene, flags: &[&str]) -> Autoscaler {
    let replica = scene.launch(&scene.quick_launch().args(["--leader-elect=true"]).args(flags));
    scene.until("the replica is healthy", || replica.page("/health-check").is_some());
    replica
}

fn holder(scene: &Scene) -> Option<String> {
    let lease = scene.api().find(LEASE)?;
    lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty()).map(str::to_owned)
}

fn leader_and_standby(scene: &Scene, flags: &[&str]) -> (Autoscaler, Autoscaler) {
    let leader = replica(scene, flags);
    scene.until("the first replica leads", || holder(scene).is_some());
    (leader, replica(scene, flags))
}

/// What Cluster Autoscaler writes when it takes or renews the Lease.
fn held_by_cluster_autoscaler(seconds: u32) -> Value {
    let now = format!("{:.6}", jiff::Timestamp::now());
    json!({"holderIdentity": "ca-0", "leaseDurationSeconds": seconds, "acquireTime": now, "renewTime": now})
}

#[test]
fn only_the_leader_acts_and_a_standby_takes_over_after_a_crash() {
    let Some(scene) = scene([workers()]) else { return };
    let (leader, standby) = leader_and_standby(&scene, &[]);
    scene.deploy(Pod::big("web"), 2);
    scene.grows_to(&[("workers", 2)]);
    assert_eq!(standby.metric("cluster_autoscaler_scaled_up_nodes_total").unwrap_or_default(), 0.0);

    leader.kill();
    scene.scale("web", 3);
    scene.grows_to(&[("workers", 3)]);
}

#[test]
fn sigterm_hands_over_at_once() {
    let Some(scene) = scene([workers()]) else { return };
    let (leader, _standby) = leader_and_standby(&scene, &LONG_LEASE);
    let first_holder = holder(&scene);
    assert!(leader.terminate().success());
    scene.deploy(Pod::big("web"), 1);
    scene.await_running();
    assert!(holder(&scene).is_some() && holder(&scene) != first_holder);
}

#[test]
fn sighup_leaves_the_leader_at_work() {
    let Some(scene) = scene([workers()]) else { return };
    let leader = replica(&scene, &LONG_LEASE);
    leader.hang_up();
    scene.until("it has heard", || leader.log().contains("SIGHUP"));
    scene.deploy(Pod::big("web"), 1);
    scene.await_running();
}

#[test]
fn sigterm_undoes_a_removal_that_has_evicted_nothing() {
    let Some(scene) = scene([workers()]) else { return };
    scene.server("workers", "idle");
    let leader = replica(&scene, &["--node-delete-delay-after-taint=10m"]);
    scene.until("the node is tainted", || scene.has_taint("idle", REMOVAL_TAINT));
    assert!(leader.terminate().success());
    assert!(is_open(&scene, "idle"));
    assert_eq!(holder(&scene), None);
}

#[test]
fn nothing_happens_while_cluster_autoscaler_holds_the_lease() {
    let Some(scene) = scene([workers()]) else { return };
    scene.api().create(&json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "cluster-autoscaler", "namespace": "kube-system"},
        "spec": held_by_cluster_autoscaler(600),
    }));
    scene.deploy(Pod::big("web"), 1);
    scene.await_unschedulable("web", 1);
    replica(&scene, &[]);
    scene.stays("it stands by", || scene.bought() == 0 && holder(&scene).as_deref() == Some("ca-0"));

    // Cluster Autoscaler never releases its Lease: the last renewal just runs out.
    scene.api().patch(LEASE, &json!({"spec": held_by_cluster_autoscaler(2)}));
    scene.await_running();
    let spec = &scene.api().get(LEASE)["spec"];
    assert_eq!((&spec["leaseDurationSeconds"], &spec["leaseTransitions"]), (&json!(15), &json!(1)));
    scene.until("it renews the Lease", || scene.api().get(LEASE)["spec"]["renewTime"] != spec["renewTime"]);
}

#[test]
fn a_leader_that_loses_the_lease_exits() {
    let Some(scene) = scene([workers()]) else { return };
    let leader = replica(&scene, &[]);
    scene.until("it leads", || holder(&scene).is_some());
    scene.api().patch(LEASE, &json!({"spec": held_by_cluster_autoscaler(600)}));
    assert!(!leader.await_exit().success());
    assert_eq!(holder(&scene).as_deref(), Some("ca-0"));
}

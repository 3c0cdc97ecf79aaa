//! Missing permissions. Every other case runs with exactly what Cluster Autoscaler is granted.

use tidewater_tests::{Pod, rbac};

use crate::support::{add_busy_server, is_open, scene_granting, workers};

#[test]
fn every_missing_permission_is_named_at_start() {
    let Some(scene) = scene_granting(&[], [workers()]) else { return };
    scene.autoscale(&[]).refuses_to_start(&["nodes", "pods", "poddisruptionbudgets", "persistentvolumes"]);
}

/// Cluster Autoscaler waits for these for ever, while it calls itself healthy.
#[test]
fn it_works_without_dra_and_volume_attachments() {
    let grants = rbac::usual_without(&[rbac::DRA, rbac::VOLUME_ATTACHMENTS]);
    let Some(scene) = scene_granting(&grants, [workers()]) else { return };
    scene.deploy(Pod::big("web"), 1);
    let autoscaler = scene.autoscale(&[]);
    scene.await_running();
    scene.scale("web", 0);
    scene.until("the server goes again", || scene.servers().is_empty());
    assert!(autoscaler.log().contains("volumeattachments"), "the missing permission is not named");
}

#[test]
fn without_leave_to_evict_it_does_not_start() {
    let Some(scene) = scene_granting(&rbac::usual_without(&[rbac::EVICT]), [workers()]) else { return };
    add_busy_server(&scene);
    scene.server("workers", "thin");
    scene.deploy_on("thin", Pod::small("web"));
    scene.autoscale(&[]).refuses_to_start(&["pods/eviction"]);
    assert!(is_open(&scene, "thin"));
}

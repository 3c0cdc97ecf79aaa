//! Real clusters differ from their settings, and real workloads from the simplest ones.

use tidewater_tests::Pod;

use crate::support::{add_busy_server, scene, workers};

#[test]
fn a_label_that_the_pools_only_node_has_is_expected_on_the_next() {
    let pool = workers().min(1).bootstrap(|machine| *machine = machine.clone().label("role", "build"));
    let Some(scene) = scene([pool]) else { return };
    add_busy_server(&scene);
    scene.deploy(Pod::big("job").select("role", "build"), 1);
    scene.autoscale(&[]);
    scene.grows_to(&[("workers", 2)]);
}

#[test]
fn a_node_with_only_heavy_daemons_goes() {
    let Some(scene) = scene([workers()]) else { return };
    scene.server("workers", "idle");
    scene.daemon_set(Pod::big("agent"));
    scene.until("the agent runs", || scene.running("agent") == 1);
    scene.autoscale(&[]);
    scene.shrinks_to(&[]);
}

#[test]
fn a_dead_node_in_a_pool_of_fixed_size_is_replaced() {
    let Some(scene) = scene([workers().min(2).max(2)]) else { return };
    add_busy_server(&scene);
    scene.server("workers", "dead");
    scene.silence("dead");
    scene.deploy(Pod::big("web"), 1);
    scene.autoscale(&["--scale-down-unready-time=2s", "--max-node-startup-time=1s"]);
    scene.until("a new server takes its place", || scene.all_running() && scene.cloud().deletes().len() == 1);
}

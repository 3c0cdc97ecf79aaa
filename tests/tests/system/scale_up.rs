//! What is bought must be what the real scheduler then uses, and no more.

use serde_json::json;
use tidewater_tests::label::{HOSTNAME, REGION, ZONE};
use tidewater_tests::{Machine, Pod, Pool, Room, Step, Storage};

use crate::support::{STATUS, await_event, scene, workers};

fn small_and_large() -> [Pool; 2] {
    [Pool::new("small", "cx33"), Pool::new("large", "cx43")]
}

#[test]
fn each_pod_finds_its_pool_by_labels_and_taints_from_zero() {
    let taint = json!([{"key": "dedicated", "value": "ci", "effect": "NoSchedule"}]);
    let pools = [
        Pool::new("arm", "cax21"),
        Pool::new("nuremberg", "cx33").at("nbg1"),
        Pool::new("ci", "cx23").at("nbg1").with("taints", taint.clone()).with("labels", json!({"role": "ci"})),
    ];
    let Some(scene) = scene(pools) else { return };
    scene.deploy(Pod::small("edge").select("kubernetes.io/arch", "arm64"), 1);
    scene.deploy(Pod::small("web").select(ZONE, "nbg1-dc3").select("kubernetes.io/os", "linux"), 1);
    scene.deploy(Pod::small("runner").select("role", "ci").spec("tolerations", taint), 1);
    scene.autoscale(&[]);
    scene.grows_to(&[("arm", 1), ("nuremberg", 1), ("ci", 1)]);
}

#[test]
fn daemon_sets_and_sidecars_take_their_share() {
    let Some(scene) = scene(small_and_large()) else { return };
    let sidecar = json!({"name": "mesh", "image": "mesh:1", "restartPolicy": "Always", "resources": {"requests": {"cpu": "600m"}}});
    scene.daemon_set(Pod::small("agent").cpu("600m"));
    scene.deploy(Pod::big("web").spec("initContainers", json!([sidecar])), 1);
    scene.autoscale(&[]);
    scene.grows_to(&[("large", 1)]);
}

#[test]
fn anti_affinity_and_spread_buy_exactly_enough() {
    let Some(scene) = scene(["fsn1", "nbg1", "hel1"].map(|at| Pool::new(at, "cx23").at(at))) else { return };
    scene.deploy(Pod::small("web").apart(HOSTNAME).spread(REGION).spread_option("minDomains", 3), 6);
    scene.await_unschedulable("web", 6);
    scene.autoscale(&[]);
    scene.grows_to(&[("fsn1", 2), ("nbg1", 2), ("hel1", 2)]);
}

#[test]
fn the_volume_limit_is_known_before_the_first_node() {
    let Some(scene) = scene([workers()]) else { return };
    scene.stall(Step::Boot);
    scene.stateful_set(Pod::small("shard"), 17, Storage::Network);
    scene.await_unschedulable("shard", 17);
    scene.autoscale(&[]);
    scene.until("two servers are ordered", || scene.bought() == 2);
    scene.resume(Step::Boot);
    scene.grows_to(&[("workers", 2)]);
}

#[test]
fn a_node_is_waited_for_through_every_stage_of_joining() {
    let Some(scene) = scene([workers()]) else { return };
    let stages = [Step::Boot, Step::Initialise, Step::RegisterDriver];
    stages.into_iter().for_each(|stage| scene.stall(stage));
    scene.bound_claim("data", Storage::Network, "fsn1");
    scene.deploy(Pod::big("db").claim("data"), 1);
    scene.autoscale(&[]);
    scene.until("a server is ordered", || scene.bought() > 0);
    for stage in stages {
        scene
            .stays(&format!("it is waited for before {stage:?}"), || scene.bought() == 1 && scene.servers().len() == 1);
        scene.resume(stage);
    }
    scene.grows_to(&[("workers", 1)]);
}

#[test]
fn a_start_up_taint_that_nobody_declared_is_waited_out() {
    const TAINT: &str = "node.cilium.io/agent-not-ready";
    let tainted = |machine: &mut Machine| machine.taints.push(json!({"key": TAINT, "effect": "NoSchedule"}));
    let Some(scene) = scene([workers().bootstrap(tainted)]) else { return };
    scene.deploy(Pod::big("web"), 1);
    scene.autoscale(&[]);
    scene.until("a Node registers", || scene.servers().iter().any(|server| scene.has_taint(&server.name, TAINT)));
    let name = scene.servers().remove(0).name;
    scene.stays("it is neither removed nor bought again", || scene.has_servers(&[&name]));
    scene.patch_node(&name, &json!({"spec": {"taints": null}}));
    scene.grows_to(&[("workers", 1)]);
}

#[test]
fn a_lesson_about_reserved_memory_survives_a_crash() {
    let reserving = |machine: &mut Machine| {
        machine.allocatable = machine.allocatable.less(Room { memory: 1 << 30, ..Room::default() });
    };
    let Some(scene) = scene(small_and_large().map(|pool| pool.bootstrap(reserving))) else { return };
    scene.deploy(Pod::big("heap").memory("7Gi").apart(HOSTNAME), 1);
    let first = scene.autoscale(&[]);
    scene.until("the server that was too small has gone", || scene.has_sizes(&[("large", 1)]) && scene.all_running());
    scene.until("the lesson is stored", || {
        let status = scene.api().find(STATUS).unwrap_or_default();
        status["data"]["tidewater-state"].as_str().is_some_and(|state| state.contains("small"))
    });
    first.kill();

    scene.scale("heap", 2);
    scene.autoscale(&[]);
    scene.await_running();
    assert!(scene.has_sizes(&[("large", 2)]));
    assert_eq!(scene.bought(), 3);
}

#[test]
fn priorities_and_limits_hold() {
    let Some(scene) = scene([Pool::new("cheap", "cx33"), Pool::new("preferred", "cpx32").max(2)]) else { return };
    scene.rank(&["preferred", "cheap"]);
    scene.deploy(Pod::big("web"), 6);
    scene.autoscale(&["--expander=priority", "--max-nodes-total=4"]);
    scene.until("three pods run", || scene.running("web") == 3);
    scene
        .stays("with the control plane's, there are four nodes", || scene.has_sizes(&[("preferred", 2), ("cheap", 1)]));
}

#[test]
fn similar_groups_are_balanced_across_locations() {
    let Some(scene) = scene(["fsn1", "nbg1"].map(|at| Pool::new(at, "cx33").at(at))) else { return };
    scene.deploy(Pod::big("web"), 4);
    scene.autoscale(&["--balance-similar-node-groups"]);
    scene.grows_to(&[("fsn1", 2), ("nbg1", 2)]);
}

#[test]
fn hopeless_and_expendable_pods_buy_nothing() {
    let Some(scene) = scene([workers()]) else { return };
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"}, "value": -20});
    scene.api().create(&class);
    scene.deploy(Pod::small("filler").spec("priorityClassName", "low".into()), 1);
    scene.deploy(Pod::small("giant").cpu("100"), 1);
    scene.await_unschedulable("filler", 1);
    scene.autoscale(&[]);
    let event = await_event(&scene, "NotTriggerScaleUp", "giant");
    assert!(event["message"].as_str().unwrap().contains("cpu"), "{event}");
    scene.stays("nothing is bought", || scene.bought() == 0);
}

//! When the cloud or the process fails, nothing is leaked, bought twice or taken from someone else.

use std::time::{Duration, Instant};

use tidewater_hetzner_fake::Refusal;
use tidewater_tests::{Machine, Pod, Pool, Room, Step};

use crate::support::{add_busy_server, await_event, await_plan, is_open, scene, workers};

#[test]
fn sold_out_and_retired_pools_give_way_to_the_next() {
    let pools = [
        Pool::new("retired", "cx11"),
        Pool::new("refused", "cx33"),
        Pool::new("failing", "cx33").at("nbg1"),
        Pool::new("stocked", "cx33").at("hel1"),
    ];
    let Some(scene) = scene(pools) else { return };
    scene.rank(&["retired", "refused", "failing", "stocked"]);
    scene.cloud().faults(|faults| {
        faults.sell_out("cx33", "fsn1");
        faults.sell_out_in_action("cx33", "nbg1");
    });
    scene.deploy(Pod::big("web"), 2);
    scene.autoscale(&["--expander=priority"]);
    scene.until("only the stocked pool has servers", || scene.has_sizes(&[("stocked", 2)]) && scene.all_running());
    scene.stays("it stays so", || scene.has_sizes(&[("stocked", 2)]));
}

#[test]
fn a_server_that_never_joins_is_deleted_and_its_pool_backs_off() {
    let Some(scene) = scene([Pool::new("broken", "cx33").min(1).never_joins(), Pool::new("sound", "cx43")]) else {
        return;
    };
    scene.deploy(Pod::big("web"), 1);
    scene.autoscale(&["--max-node-provision-time=12s"]);
    scene.until("the pod runs on the sound pool alone", || scene.has_sizes(&[("sound", 1)]) && scene.all_running());
    scene.stays("the broken pool was tried once", || scene.bought() == 2);
}

#[test]
fn a_lost_reply_and_a_crash_buy_no_second_server() {
    let Some(scene) = scene([workers(), Pool::new("dearer", "cx43")]) else { return };
    scene.stall(Step::Boot);
    scene.cloud().faults(|faults| faults.lost_create_replies = 1);
    scene.deploy(Pod::big("web"), 1);
    let first = scene.autoscale(&[]);
    scene.until("a server is ordered", || scene.bought() > 0);
    scene.stays("the lost reply buys nothing", || scene.bought() == 1);
    first.kill();

    await_plan(&scene, &scene.autoscale(&[]));
    scene.stays("the restart buys nothing", || scene.bought() == 1);
    scene.resume(Step::Boot);
    scene.grows_to(&[("workers", 1)]);
}

#[test]
fn a_crash_before_power_on_ends_with_one_working_server() {
    let Some(scene) = scene([workers().with("subnetIPRange", "10.0.4.0/24")]) else { return };
    scene.cloud().add_network("private", &["10.0.4.0/24"]);
    scene.cloud().faults(|faults| faults.latency = Duration::from_secs(1));
    scene.deploy(Pod::big("web"), 1);
    let launch = scene.quick_launch().env("HCLOUD_NETWORK", "private");
    let first = scene.launch(&launch);
    scene.until("a server is ordered", || scene.bought() > 0);
    first.kill();

    scene.cloud().faults(|faults| faults.latency = Duration::ZERO);
    scene.launch(&launch);
    scene.await_running();
    scene.stays("there is one server", || scene.servers().len() == 1);
    assert_eq!(scene.servers()[0].subnet.as_deref(), Some("10.0.4.0/24"));
}

#[test]
fn a_rate_limit_is_waited_out_without_a_storm() {
    let Some(scene) = scene([workers()]) else { return };
    scene.deploy(Pod::big("web"), 1);
    scene.autoscale(&[]);
    scene.await_running();

    scene.cloud().faults(|faults| faults.outage = Some(Refusal::rate_limited()));
    let (before, began) = (scene.cloud().requests().len(), Instant::now());
    scene.scale("web", 4);
    scene.await_unschedulable("web", 3);
    scene.stays("requests come at a few a second at most", || {
        (scene.cloud().requests().len() - before) as u64 <= 5 + 2 * began.elapsed().as_secs()
    });
    scene.cloud().faults(|faults| faults.outage = None);
    scene.grows_to(&[("workers", 4)]);
}

#[test]
fn a_full_quota_is_reported_and_no_other_pool_is_tried() {
    let Some(scene) = scene(["fsn1", "nbg1", "hel1"].map(|at| Pool::new(at, "cx33").at(at))) else { return };
    scene.cloud().faults(|faults| faults.server_limit = Some(1));
    scene.deploy(Pod::big("web"), 1);
    scene.autoscale(&[]);
    await_event(&scene, "FailedToScaleUpGroup", "cluster-autoscaler-status");
    scene.stays("one order was tried", || {
        scene.cloud().requests().iter().filter(|request| request.method == "POST").count() == 1
    });
}

#[test]
fn what_is_not_ours_is_never_drained_or_deleted() {
    let Some(scene) = scene([workers()]) else { return };
    add_busy_server(&scene);
    scene.server_without_node("workers", "of-another-cluster");
    let protected = scene.server("workers", "protected");
    scene.cloud().change_server(protected.id, |server| server.protected = true);
    scene.join(&Machine::new("dedicated", "hrobot://7", Room { millicores: 16_000, memory: 64 << 30, disk: 1 << 40 }));
    scene.deploy_on("protected", Pod::small("web"));
    scene.server("workers", "idle");
    scene.autoscale(&["--max-node-provision-time=2s"]);
    scene.shrinks_to(&["busy", "of-another-cluster", "protected"]);
    assert!(is_open(&scene, "protected") && is_open(&scene, "dedicated"));
    assert_eq!(scene.evicted(), [""; 0]);
}

#[test]
fn a_node_with_a_foreign_provider_id_is_matched_by_name() {
    let k3s = |machine: &mut Machine| machine.provider_id = format!("k3s://{}", machine.name);
    let Some(scene) = scene([workers().bootstrap(k3s)]) else { return };
    scene.deploy(Pod::big("web"), 1);
    let first = scene.autoscale(&[]);
    scene.await_running();
    first.kill();

    scene.server("workers", "idle");
    scene.autoscale(&["--max-node-provision-time=1s"]);
    scene.until("the idle server goes", || scene.servers().len() == 1);
    scene.stays("the server in use stays", || scene.bought() == 1 && scene.servers().len() == 1 && scene.all_running());
}

#[test]
fn a_mistyped_firewall_stops_the_start() {
    let Some(scene) = scene([workers()]) else { return };
    scene.cloud().add_firewall("nodes");
    scene.deploy(Pod::small("web"), 1);
    scene.launch(&scene.quick_launch().env("HCLOUD_FIREWALL", "ndoes")).refuses_to_start(&["ndoes"]);
    assert_eq!(scene.bought(), 0);
}

//! Flexible pools, consolidation, paid hours, rollouts, scale-in, placement groups past ten, and headroom.

use std::time::Duration;

use serde_json::json;
use tidewater_tests::rbac::Grant;
use tidewater_tests::{Pod, Pool, Step, Storage};

use crate::support::{await_plan, is_open, scene, thin_and_busy, workers};

#[test]
fn a_pool_falls_back_to_the_cheapest_offering_that_suits_the_volume() {
    let pool = workers().with("fallbackServerTypes", ["cpx32", "cx43"]).with("fallbackLocations", ["hel1", "nbg1"]);
    let Some(scene) = scene([pool]) else { return };
    scene.cloud().faults(|faults| faults.sell_out("cx33", "nbg1"));
    scene.bound_claim("data", Storage::Network, "nbg1");
    scene.deploy(Pod::big("db").claim("data"), 1);
    scene.autoscale(&[]);
    scene.grows_to(&[("workers", 1)]);
    let server = scene.servers().remove(0);
    assert_eq!((server.server_type.name.as_str(), server.location.as_str()), ("cx43", "nbg1"));
}

#[test]
fn a_spread_pool_makes_and_clears_its_own_placement_groups() {
    let Some(scene) = scene([workers().max(20).with("spreadServers", true)]) else { return };
    scene.deploy(Pod::big("web"), 12);
    scene.autoscale(&[]);
    scene.grows_to(&[("workers", 12)]);
    let members: Vec<_> = scene.cloud().placement_groups().iter().map(|group| group.servers.len()).collect();
    assert_eq!((members.len(), members.iter().sum()), (2, 12), "{members:?}");

    scene.scale("web", 0);
    scene.until("servers and groups are gone", || {
        scene.servers().is_empty() && scene.cloud().placement_groups().is_empty()
    });
}

#[test]
fn a_dear_server_is_replaced_once_and_only_when_its_replacement_is_ready() {
    let Some(scene) = scene([Pool::new("dear", "cpx32"), Pool::new("cheap", "cx33")]) else { return };
    scene.server("dear", "old");
    scene.deploy(Pod::big("web"), 1);
    scene.await_running();
    scene.stall(Step::Boot);
    scene.autoscale(&["--consolidate"]);
    scene.until("a replacement is ordered", || scene.bought() > 0);
    scene.stays("nothing is disturbed while it boots", || scene.evicted().is_empty() && is_open(&scene, "old"));

    scene.resume(Step::Boot);
    scene.until("the pod has moved", || scene.has_sizes(&[("cheap", 1)]) && scene.all_running());
    scene.stays("that was the only move", || scene.bought() == 1 && scene.evicted().len() == 1);
}

#[test]
fn a_rolling_update_on_a_full_pool_buys_only_if_it_cannot_go_on() {
    for (unavailable, bought) in [(1, 0), (0, 1)] {
        let Some(scene) = scene([workers()]) else { return };
        ["a", "b", "c"].into_iter().for_each(|name| drop(scene.server("workers", name)));
        scene.deploy(Pod::big("web").spec("terminationGracePeriodSeconds", 30.into()), 3);
        scene.await_running();
        scene.delay(Step::EndPod, Duration::from_secs(1));
        let autoscaler = scene.autoscale(&["--scale-down-enabled=false"]);
        await_plan(&scene, &autoscaler);

        let names = || scene.pods("web").into_iter().map(|pod| pod.name).collect::<Vec<_>>();
        let (old, template) = (names(), json!({"metadata": {"annotations": {"edition": "2"}}}));
        let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": unavailable}});
        let patch = json!({"spec": {"template": template, "strategy": strategy}});
        scene.api().patch("/apis/apps/v1/namespaces/default/deployments/web", &patch);
        scene.until("the rollout ends", || names().iter().all(|name| !old.contains(name)) && scene.running("web") == 3);
        assert_eq!(scene.bought(), bought);
    }
}

#[test]
fn a_deployment_scales_in_on_the_unneeded_node() {
    let Some(scene) = thin_and_busy(Pod::small("web")) else { return };
    // Left to itself, the ReplicaSet would delete one of the two pods that share a node.
    scene.patch_node("thin", &json!({"spec": {"unschedulable": true}}));
    scene.scale("web", 3);
    scene.await_running();
    scene.patch_node("thin", &json!({"spec": {"unschedulable": false}}));
    scene.grant(&[Grant::new("", &["pods"], &["patch"])]);
    scene.autoscale(&["--scale-down-unneeded-time=1h"]);
    scene.until("a pod has a deletion cost", || {
        let pods = scene.api().list("/api/v1/namespaces/default/pods?labelSelector=app=web");
        pods.iter().any(|pod| pod["metadata"]["annotations"]["controller.kubernetes.io/pod-deletion-cost"].is_string())
    });
    scene.scale("web", 2);
    scene.until("the thin node is empty", || scene.pods("web").iter().all(|pod| pod.node.as_deref() == Some("busy")));
    assert_eq!(scene.evicted(), [""; 0]);
}

#[test]
fn an_unneeded_server_stays_until_its_paid_hour_nearly_ends() {
    let Some(scene) = scene([workers()]) else { return };
    for (name, minutes) in [("early", 20), ("late", 54)] {
        let created = jiff::Timestamp::now() - Duration::from_mins(minutes);
        scene.cloud().change_server(scene.server("workers", name).id, |server| server.created = created);
    }
    scene.launch(&scene.default_launch());
    scene.until_within(Duration::from_mins(5), "a server goes", || scene.servers().len() < 2);
    scene.shrinks_to(&["early"]);

    scene.deploy(Pod::big("web"), 1);
    scene.await_running();
    assert_eq!(scene.bought(), 0, "the server that was kept can be used");
}

#[test]
fn headroom_is_used_at_once_and_then_restored() {
    let Some(scene) = scene([workers().with("headroom", json!({"nodes": 1}))]) else { return };
    scene.autoscale(&[]);
    scene.until("the spare node has joined", || scene.api().list("/api/v1/nodes").len() == 2);
    scene.grows_to(&[("workers", 1)]);

    scene.stall(Step::Boot);
    scene.deploy(Pod::big("web"), 1);
    scene.await_running();
    scene.until("another spare is ordered", || scene.bought() == 2);
    scene.resume(Step::Boot);
    scene.grows_to(&[("workers", 2)]);
}

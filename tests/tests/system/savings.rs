//! Flexible pools, consolidation, paid hours, placement groups past ten, and headroom.

use std::time::Duration;

use serde_json::json;
use tidewater_tests::{Pod, Pool, Step, Storage};

use crate::support::{is_open, scene, workers};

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

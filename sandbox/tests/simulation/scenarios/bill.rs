//! Flexible pools, paid hours, consolidation and headroom.

use tidewater_core::Settings;
use tidewater_provider::{Group, Headroom, Quantity};
use tidewater_sandbox::{Disk, Workload};
use tidewater_simulated::{Fault, SimulatedCloud};

use super::{between, big, brisk, fleet, small};
use crate::rig::catalogue::{fallback, group, offering, pool};
use crate::rig::{Rig, hours, mins, play, secs, settings, sleep};

const OWN: &str = "own/east";
const DEAR: &str = "dear/east";

fn flexible(dear_price: f64) -> Group {
    group("workers", 4, vec![offering("own", "east", 4, 8.0), fallback(offering("dear", "east", 4, dear_price))])
}

fn consolidating() -> Settings {
    let mut settings = settings();
    settings.consolidation.enabled = true;
    settings
}

/// One busy server of the dear fallback, bought while the pool's own type is sold out, as it still is.
async fn on_the_fallback(rig: &Rig, dear_price: f64, settings: Settings) -> SimulatedCloud {
    let cloud = rig.add_cloud("a", vec![flexible(dear_price)]);
    cloud.inject(Fault::SoldOut(OWN.into()));
    rig.start(settings);
    rig.sandbox.deploy(big("web", 1));
    rig.until_all_run(mins(2)).await;
    assert_eq!(fleet(&cloud), [DEAR]);
    cloud
}

#[test]
fn a_pool_prefers_its_own_type_and_then_the_cheapest_fallback_under_one_maximum() {
    play(|rig| async move {
        let mut workers = flexible(35.0);
        workers.offerings.push(fallback(offering("bargain", "east", 4, 5.0)));
        let (cloud, _) = rig.usual(vec![workers]);
        rig.sandbox.deploy(big("web", 1));
        rig.until_all_run(mins(2)).await;
        cloud.inject(Fault::SoldOut(OWN.into()));
        rig.sandbox.scale("web", 6);
        sleep(mins(30)).await;
        assert_eq!(fleet(&cloud), [OWN, "bargain/east", "bargain/east", "bargain/east"]);
    });
}

#[test]
fn a_fallback_must_be_where_the_volume_is() {
    play(|rig| async move {
        let mut workers = flexible(35.0);
        workers.offerings.push(fallback(offering("own", "west", 4, 8.0)));
        let cloud = rig.add_cloud("a", vec![workers]);
        rig.start(brisk());
        rig.sandbox.deploy(Workload::stateful_set("db", 1, Disk::Network).requests(3000, 1024));
        rig.until_all_run(mins(2)).await;
        rig.sandbox.scale("db", 0);
        rig.within(mins(5), "the server goes", || rig.sandbox.nodes().is_empty()).await;
        cloud.inject(Fault::SoldOut(OWN.into()));
        rig.sandbox.scale("db", 1);
        rig.until_all_run(mins(2)).await;
        assert_eq!(fleet(&cloud), [DEAR]);
    });
}

#[test]
fn an_unneeded_server_stays_usable_until_shortly_before_its_paid_hour_ends() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![pool("cheap", 8.0)]);
        for name in ["first", "second"] {
            rig.sandbox.deploy(Workload::job(name, 1, mins(2)).requests(3000, 1024));
            sleep(mins(35)).await;
        }
        assert_eq!((cloud.bill().hours, cloud.instances().len(), rig.launches().len()), (1.0, 0, 1));
        assert!(between(rig.launches()[0], rig.terminations()[0]) > mins(50));
    });
}

#[test]
fn an_explicit_unneeded_time_is_obeyed_instead() {
    play(|rig| async move {
        rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        rig.start(brisk());
        rig.sandbox.deploy(Workload::job("sum", 1, mins(2)).requests(3000, 1024));
        sleep(mins(10)).await;
        assert!((mins(4)..mins(5)).contains(&between(rig.launches()[0], rig.terminations()[0])));
    });
}

#[test]
fn consolidation_returns_from_a_dear_fallback_and_the_new_node_is_ready_first() {
    play(|rig| async move {
        let cloud = on_the_fallback(&rig, 35.0, consolidating()).await;
        cloud.heal_all();
        sleep(hours(2)).await;
        assert_eq!((fleet(&cloud), rig.pending()), (vec![OWN.into()], 0));
        assert!(between(cloud.instances()[0].created.unwrap(), rig.evictions()[0]) >= mins(1));
    });
}

#[test]
fn nothing_is_disturbed_if_the_replacement_cannot_be_had() {
    for fault in [Fault::SoldOut(OWN.into()), Fault::NeverBoots(OWN.into())] {
        play(|rig| async move {
            let cloud = on_the_fallback(&rig, 35.0, consolidating()).await;
            cloud.heal_all();
            cloud.inject(fault);
            sleep(hours(4)).await;
            assert!(rig.launches_of(OWN).len() > 1);
            assert_eq!(rig.removals_begun(), 0);
        });
    }
}

#[test]
fn a_move_must_save_the_stated_minimum() {
    play(|rig| async move {
        let cloud = on_the_fallback(&rig, 8.5, consolidating()).await;
        cloud.heal_all();
        sleep(hours(4)).await;
        assert_eq!(fleet(&cloud), [DEAR]);
    });
}

#[test]
fn a_server_that_may_cost_less_than_its_list_price_stays() {
    play(|rig| async move {
        let cloud = on_the_fallback(&rig, 35.0, consolidating()).await;
        cloud.edit(&cloud.instances()[0].id, |server| server.may_cost_less = true);
        sleep(mins(2)).await;
        cloud.heal_all();
        sleep(hours(4)).await;
        assert_eq!(fleet(&cloud), [DEAR]);
    });
}

#[test]
fn consolidation_keeps_to_its_windows() {
    play(|rig| async move {
        let mut settings = consolidating();
        settings.consolidation.windows = vec!["Mon 05:00-07:00".parse().unwrap()];
        let cloud = on_the_fallback(&rig, 35.0, settings).await;
        cloud.heal_all();
        sleep(hours(5) - rig.elapsed() - secs(1)).await;
        assert_eq!(fleet(&cloud), [DEAR]);
        sleep(hours(3)).await;
        assert_eq!(fleet(&cloud), [OWN]);
    });
}

#[test]
fn several_nodes_give_way_to_a_cheaper_one_and_a_steady_workload_then_stays_put() {
    play(|rig| async move {
        let large = group("large", 4, vec![offering("large", "east", 16, 30.0)]);
        let cloud = rig.add_cloud("a", vec![pool("dear", 20.0), large]);
        (0..6).for_each(|number| drop(rig.add_server(&cloud, "dear", &format!("old-{number}"))));
        rig.sandbox.deploy(big("web", 6).max_unavailable(1));
        rig.start(consolidating());
        sleep(hours(12)).await;
        let price: f64 = rig.plan().totals.price[0].monthly;
        assert!(price <= 60.0 && rig.pending() == 0, "{price} for {:?}", fleet(&cloud));

        let changes = (rig.launches(), rig.terminations());
        sleep(hours(48)).await;
        assert_eq!((rig.launches(), rig.terminations()), changes);
    });
}

#[test]
fn headroom_lets_a_burst_start_at_once_and_is_then_restored() {
    let slots = Headroom { slots: 3, cpu: Quantity::from_units(1), memory: Quantity::from_units(1 << 30), nodes: 0 };
    for headroom in [Headroom { nodes: 1, ..Headroom::default() }, slots] {
        play(|rig| async move {
            let cloud = rig.add_cloud("a", vec![Group { headroom, ..pool("cheap", 8.0) }]);
            rig.start(brisk());
            sleep(hours(2)).await;
            assert_eq!((cloud.instances().len(), cloud.bill().instances), (1, 1));

            rig.sandbox.deploy(small("burst", 3).requests(1000, 1024));
            rig.until_all_run(secs(0)).await;
            sleep(hours(2)).await;
            assert_eq!((cloud.instances().len(), cloud.bill().instances), (2, 2));

            rig.sandbox.scale("burst", 0);
            sleep(hours(2)).await;
            assert_eq!((cloud.instances().len(), cloud.bill().instances), (1, 2));
        });
    }
}

#[test]
fn a_removal_is_not_begun_if_the_scheduler_would_take_the_headroom_rather_than_preempt() {
    play(|rig| async move {
        let headroom = Headroom { nodes: 1, ..Headroom::default() };
        let cloud = rig.add_cloud("a", vec![Group { headroom, ..pool("cheap", 8.0) }]);
        ["full", "underused", "empty"].into_iter().for_each(|name| drop(rig.add_server(&cloud, "cheap", name)));
        sleep(mins(2)).await;
        rig.land(Workload::bare("anchor", 1).requests(2100, 1024), "full");
        rig.land(Workload::bare("filler", 1).requests(1800, 1024).with(|pod| pod.spec.priority = -100), "full");
        rig.land(small("web", 1), "underused");
        sleep(secs(5)).await;
        rig.sandbox.deploy(small("web", 1));
        rig.start(brisk());
        sleep(hours(1)).await;
        assert_eq!((rig.removals_begun(), rig.launches().len()), (0, 0));
    });
}

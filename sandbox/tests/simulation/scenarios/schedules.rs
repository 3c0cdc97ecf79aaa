//! Groups that follow the clock. Time starts on a Monday, at midnight UTC.

use std::time::Duration;

use tidewater_core::Settings;
use tidewater_core::settings::{GroupSettings, Scheduled};
use tidewater_provider::{Group, Headroom, Launching};
use tidewater_sandbox::{Boot, START};
use tidewater_simulated::Fault;

use super::{between, big, brisk};
use crate::rig::catalogue::pool;
use crate::rig::{Rig, hours, is_ready, mins, play, secs, settings, sleep};

fn during(window: &str) -> Scheduled {
    Scheduled { window: window.parse().unwrap(), min: None, max: None, headroom: None }
}

fn with_schedule(settings: Settings, entry: Scheduled) -> Settings {
    let group = GroupSettings { name: "ci".into(), schedule: vec![entry], ..GroupSettings::default() };
    Settings { groups: vec![group], ..settings }
}

impl Rig {
    async fn ready_nodes_at(&self, elapsed: Duration) -> usize {
        sleep(elapsed - self.elapsed()).await;
        self.sandbox.nodes().iter().filter(|node| is_ready(node)).count()
    }
}

#[test]
fn nodes_are_ready_when_the_window_opens_and_a_restart_keeps_what_boots_took() {
    for launching in [Launching::ByName, Launching::BySize] {
        play(|rig| async move {
            let cloud = rig.add_cloud("a", vec![Group { launching, ..pool("ci", 8.0) }]);
            rig.sandbox.on_boot(|_, machine| machine.boot = Boot::taking(mins(4)));
            let office = Scheduled { min: Some(3), ..during("Mon-Fri 09:00-17:30 Europe/Berlin") };
            let replica = rig.start(with_schedule(settings(), office));
            for day in [hours(0), hours(24)] {
                assert_eq!(rig.ready_nodes_at(day + hours(7) + mins(44)).await, 0);
                assert_eq!(rig.ready_nodes_at(day + hours(8)).await, 3);
                assert_eq!(rig.ready_nodes_at(day + hours(16) + mins(30)).await, 3);
                assert_eq!(rig.ready_nodes_at(day + hours(17)).await, 0);
                replica.kill(mins(1));
            }
            let lead = between(*rig.launches().last().unwrap(), START + hours(32));
            assert!(lead > mins(5) && lead < mins(7), "{lead:?}");
            assert_eq!(cloud.bill().hours, 2.0 * 3.0 * 9.0, "the fewest that cover eight and a half");
        });
    }
}

#[test]
fn a_window_keeps_its_local_time_across_a_change_of_the_clocks() {
    play(|rig| async move {
        rig.add_cloud("a", vec![pool("ci", 8.0)]);
        // New York's clocks go forward on the 69th day, a Sunday.
        let saturday = hours(68 * 24);
        sleep(saturday).await;
        rig.start(with_schedule(brisk(), Scheduled { min: Some(1), ..during("08:00-09:00 America/New_York") }));
        for opening in [saturday + hours(13), saturday + hours(24 + 12)] {
            assert_eq!(rig.ready_nodes_at(opening - mins(16)).await, 0);
            assert_eq!(rig.ready_nodes_at(opening).await, 1);
            assert_eq!(rig.ready_nodes_at(opening + mins(65)).await, 0);
        }
    });
}

#[test]
fn a_burst_at_the_opening_starts_at_once_on_scheduled_headroom() {
    play(|rig| async move {
        rig.add_cloud("a", vec![pool("ci", 8.0)]);
        let headroom = Some(Headroom { nodes: 2, ..Headroom::default() });
        rig.start(with_schedule(brisk(), Scheduled { headroom, ..during("01:00-02:00") }));
        assert_eq!(rig.ready_nodes_at(hours(1)).await, 2);
        rig.sandbox.deploy(big("build", 2));
        rig.until_all_run(secs(2)).await;
        assert_eq!(rig.ready_nodes_at(hours(1) + mins(30)).await, 4);
        assert_eq!(rig.ready_nodes_at(hours(2) + mins(5)).await, 2);
    });
}

#[test]
fn nodes_that_empty_just_before_a_window_are_not_bought_twice() {
    play(|rig| async move {
        rig.add_cloud("a", vec![pool("ci", 8.0)]);
        rig.start(with_schedule(brisk(), Scheduled { min: Some(2), ..during("01:00-02:00") }));
        rig.sandbox.deploy(big("build", 3));
        assert_eq!(rig.ready_nodes_at(mins(50)).await, 3);
        rig.sandbox.scale("build", 0);
        assert_eq!((rig.ready_nodes_at(hours(1)).await, rig.launches().len()), (2, 3));
    });
}

#[test]
fn pods_wait_out_a_lowered_maximum() {
    play(|rig| async move {
        rig.add_cloud("a", vec![pool("ci", 8.0)]);
        rig.start(with_schedule(settings(), Scheduled { max: Some(1), ..during("Sun 20:00-06:00") }));
        rig.sandbox.deploy(big("build", 3));
        assert_eq!((rig.ready_nodes_at(hours(6)).await, rig.pending()), (1, 2));
        rig.until_all_run(mins(3)).await;
    });
}

#[test]
fn a_minimum_that_is_sold_out_at_the_opening_is_bought_once_it_can_be() {
    play(|rig| async move {
        let (cloud, sold_out) = (rig.add_cloud("a", vec![pool("ci", 8.0)]), Fault::SoldOut("ci/east".into()));
        cloud.inject(sold_out.clone());
        rig.start(with_schedule(settings(), Scheduled { min: Some(2), ..during("01:00-04:00") }));
        assert_eq!(rig.ready_nodes_at(mins(70)).await, 0);
        cloud.heal(&sold_out);
        assert_eq!(rig.ready_nodes_at(mins(105)).await, 2);
    });
}

//! Replacing nodes, with the real actors, boots, budgets and restarts.

use tidewater_core::Settings;
use tidewater_core::plan::NoticeKind;
use tidewater_provider::{Drift, Group, Launching};
use tidewater_sandbox::Workload;
use tidewater_simulated::{Fault, SimulatedCloud};

use super::{big, brisk, names};
use crate::rig::catalogue::pool;
use crate::rig::{Replica, Rig, hours, mins, play, secs, settings, sleep};

fn renewing(mut settings: Settings) -> Settings {
    settings.rotation.replace_outdated = true;
    settings
}

impl Rig {
    /// A server for each pod of `web`.
    async fn fleet_for(&self, web: Workload, group: Group, settings: Settings) -> (SimulatedCloud, Replica) {
        let (cloud, replica) = (self.add_cloud("a", vec![group]), self.start(settings));
        self.sandbox.deploy(web);
        self.until_all_run(mins(5)).await;
        sleep(mins(1)).await;
        (cloud, replica)
    }

    async fn until_renewed(&self, cloud: &SimulatedCloud, size: usize, limit: std::time::Duration) {
        let is_renewed = || {
            assert!(self.pending() == 0, "a pod waits for a node");
            let servers = cloud.instances();
            servers.len() == size && servers.iter().all(|server| server.drift == Drift::Current)
        };
        self.within(limit, "every server is new", is_renewed).await;
    }
}

#[test]
fn each_node_is_replaced_once_and_no_pod_ever_waits() {
    for launching in [Launching::ByName, Launching::BySize] {
        play(|rig| async move {
            let (web, group) = (big("web", 4).max_unavailable(1), Group { launching, ..pool("cheap", 8.0) });
            let (cloud, _) = rig.fleet_for(web, group, renewing(brisk())).await;
            let before = rig.launches().len();
            rig.revise(&cloud, "cheap");
            rig.until_renewed(&cloud, 4, mins(20)).await;
            sleep(hours(3)).await;
            assert_eq!((rig.launches().len() - before, rig.evictions().len()), (4, 4));
        });
    }
}

#[test]
fn every_old_server_goes_in_the_last_quarter_of_a_paid_hour() {
    play(|rig| async move {
        let group = Group { billing_period: Some(hours(1)), ..pool("cheap", 8.0) };
        let (cloud, _) = rig.fleet_for(big("web", 6), group, renewing(settings())).await;
        let born = cloud.instances()[0].created.unwrap();
        rig.revise(&cloud, "cheap");
        sleep(mins(2)).await;
        let (_, promised) = rig.plan().rotations[0].span.unwrap();
        rig.until_renewed(&cloud, 6, hours(4)).await;
        let minutes = Vec::from_iter(rig.terminations().iter().map(|at| at.duration_since(born).as_mins() % 60));
        assert!(minutes.iter().all(|minute| *minute >= 45), "{minutes:?}");
        assert!(rig.now() <= promised, "the preview promised {promised}, and it is {}", rig.now());
    });
}

#[test]
fn a_crash_at_any_step_buys_nothing_twice() {
    for (steps, stores_state) in (0..40).flat_map(|steps| [(steps, true), (steps, false)]) {
        play(|rig| async move {
            let mut settings = renewing(brisk());
            settings.reporting.write_status = stores_state;
            let (cloud, replica) = rig.fleet_for(big("web", 2), pool("cheap", 8.0), settings).await;
            replica.kill_after(steps);
            rig.revise(&cloud, "cheap");
            rig.until_renewed(&cloud, 2, hours(1)).await;
            sleep(hours(1)).await;
            assert_eq!(cloud.bill().instances, 4, "after {steps} steps");
        });
    }
}

#[test]
fn an_image_that_does_not_boot_costs_no_pod_and_ever_fewer_servers() {
    play(|rig| async move {
        let group = pool("cheap", 8.0);
        let fault = Fault::NeverBoots(group.offerings[0].id.clone());
        let (cloud, _) = rig.fleet_for(big("web", 3), group, renewing(brisk())).await;
        let old = names(&cloud);
        cloud.inject(fault.clone());
        rig.revise(&cloud, "cheap");
        sleep(hours(24)).await;
        assert!(rig.has_noticed(NoticeKind::RotationStopped) && rig.evictions().is_empty());
        assert!(names(&cloud).starts_with(&old) && rig.launches().len() <= 3 + 9, "{:?}", rig.launches());

        cloud.heal(&fault);
        rig.revise(&cloud, "cheap");
        rig.until_renewed(&cloud, 3, mins(40)).await;
    });
}

#[test]
fn an_image_on_which_pods_fail_costs_the_canarys_pods_and_no_other_even_across_restarts() {
    play(|rig| async move {
        let mut settings = renewing(brisk());
        settings.rotation.pace = "100%".parse().unwrap();
        let (cloud, replica) = rig.fleet_for(big("web", 4), pool("cheap", 8.0), settings).await;
        let image = rig.revise_badly(&cloud, "cheap");
        for _ in 0..6 {
            sleep(hours(2)).await;
            replica.kill(secs(30));
        }
        sleep(mins(5)).await;
        assert!(rig.plan().notices.iter().any(|notice| notice.kind == NoticeKind::RotationStopped));
        assert_eq!((rig.evictions().len(), image.victims.lock().unwrap().len()), (1, 1));

        drop(image);
        rig.revise(&cloud, "cheap");
        rig.until_renewed(&cloud, 4, mins(20)).await;
    });
}

#[test]
fn a_pool_of_fixed_size_is_renewed_through_its_own_spare_room() {
    play(|rig| async move {
        let (group, mut settings) = (Group { min: 3, max: 3, ..pool("cheap", 8.0) }, renewing(brisk()));
        settings.scale_up.enforce_min_size = true;
        let (cloud, _) = rig.fleet_for(big("web", 2), group, settings).await;
        rig.revise(&cloud, "cheap");
        rig.until_renewed(&cloud, 3, mins(30)).await;
        assert_eq!(cloud.bill().instances, 6);
    });
}

#[test]
fn a_pool_that_has_left_the_settings_is_emptied_into_another() {
    play(|rig| async move {
        let (cloud, _) = rig.fleet_for(big("web", 3), pool("old", 8.0), renewing(brisk())).await;
        rig.referee.oversee_too(pool("new", 9.0));
        rig.retire(&cloud, "old", vec![pool("new", 9.0)]);
        rig.until_renewed(&cloud, 3, mins(20)).await;
        assert!(cloud.instances().iter().all(|server| server.group == "new"));
    });
}

#[test]
fn a_dry_run_shows_the_rotation_and_does_nothing() {
    play(|rig| async move {
        let cloud = rig.two_servers(big("web", 1)).await;
        rig.ask_for("spare");
        rig.start(Settings { dry_run: true, ..brisk() });
        sleep(hours(1)).await;
        assert_eq!((rig.plan().purchases.len(), rig.plan().rotations[0].steps.len(), names(&cloud).len()), (1, 1, 2));
    });
}

//! Groups that grow by size, in clouds that are slow and whose listings lag.

use tidewater_core::Happening;
use tidewater_provider::{Group, Launching};
use tidewater_simulated::{Call, Fault, SimulatedCloud};

use super::{big, brisk, fleet};
use crate::rig::catalogue::pool;
use crate::rig::{Rig, mins, play, secs, sleep};

fn sized(name: &str, monthly: f64) -> Group {
    Group { launching: Launching::BySize, billing_period: None, ..pool(name, monthly) }
}

impl Rig {
    /// Returns as the termination of one of a group's two servers is sent, with this fault in force.
    async fn terminating_under(&self, fault: Fault) -> SimulatedCloud {
        let cloud = self.add_cloud("a", vec![sized("cheap", 8.0)]);
        self.add_server(&cloud, "cheap", "one");
        self.add_server(&cloud, "cheap", "two");
        self.sandbox.deploy(big("web", 1));
        sleep(mins(2)).await;
        cloud.inject_times(fault, 1);
        self.start(brisk());
        self.within(mins(30), "a termination is sent", || !self.terminations().is_empty()).await;
        cloud
    }

    fn successes(&self) -> usize {
        self.times_of(|what| matches!(what, Happening::Launched { .. })).len()
    }
}

#[test]
fn a_slow_termination_holds_up_no_launch_and_is_not_replaced() {
    let call = Call::Terminate;
    for fault in [Fault::Hang(call), Fault::SlowEffect(call, mins(4)), Fault::SlowReply(call, mins(4))] {
        play(|rig| async move {
            let cloud = rig.terminating_under(fault).await;
            rig.sandbox.deploy(big("api", 1));
            rig.within(secs(20), "a server is bought", || cloud.bill().instances == 3).await;
            sleep(mins(10)).await;
            assert_eq!((cloud.instances().len(), cloud.bill().instances, rig.pending()), (2, 3, 0));
        });
    }
}

#[test]
fn a_repeated_order_does_not_replace_a_server_that_has_left_meanwhile() {
    play(|rig| async move {
        let cloud = rig.terminating_under(Fault::SlowEffect(Call::Terminate, secs(30))).await;
        cloud.inject_times(Fault::LostReply(Call::Launch), 1);
        cloud.inject_times(Fault::SlowReply(Call::Launch, secs(40)), 1);
        rig.sandbox.deploy(big("api", 1));
        sleep(mins(10)).await;
        assert_eq!((rig.launches().len(), cloud.bill().instances, rig.pending()), (2, 3, 0));
    });
}

#[test]
fn a_removal_that_the_listing_does_not_show_yet_is_not_replaced() {
    play(|rig| async move {
        let cloud = rig.terminating_under(Fault::LaggingListings(secs(45))).await;
        rig.sandbox.deploy(big("api", 1));
        sleep(mins(10)).await;
        assert_eq!((rig.terminations().len(), cloud.bill().instances, rig.pending()), (1, 3, 0));
    });
}

#[test]
fn an_accepted_order_counts_until_the_cloud_shows_it() {
    for is_cached in [false, true] {
        play(|rig| async move {
            let (cloud, _) = rig.usual(vec![sized("cheap", 8.0)]);
            cloud.inject(Fault::LaggingListings(secs(45)));
            cloud.inject_times(Fault::CachedTargets, is_cached.into());
            rig.sandbox.deploy(big("web", 2));
            sleep(secs(20)).await;
            rig.sandbox.deploy(big("api", 1));
            rig.until_all_run(mins(4)).await;
            assert_eq!((rig.launches().len(), rig.successes(), cloud.bill().instances), (2, 2, 3));
        });
    }
}

#[test]
fn a_launch_that_adds_nothing_fails_and_another_group_is_tried() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![sized("cheap", 8.0), pool("dear", 16.0)]);
        cloud.inject(Fault::IgnoredResize);
        rig.sandbox.deploy(big("web", 1));
        rig.until_all_run(mins(4)).await;
        assert_eq!((rig.launches_of("cheap/east").len(), rig.successes()), (1, 1));
        assert_eq!(fleet(&cloud), ["dear/east"]);
    });
}

#[test]
fn a_hosts_limits_stay_within_the_clouds_own() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![Group { min: 1, max: 2, ..sized("cheap", 8.0) }, pool("named", 99.0)]);
        sleep(mins(1)).await;
        let handle = rig.leader().unwrap();
        handle.set_limits("cheap", 0, 5).unwrap();
        handle.set_limits("named", 0, 20).unwrap();
        rig.sandbox.deploy(big("web", 3));
        rig.until_all_run(mins(4)).await;
        let limits: Vec<_> = handle.groups().iter().map(|group| (group.min, group.max)).collect();
        assert_eq!(limits, [(1, 2), (0, 20)]);
        assert_eq!(fleet(&cloud).iter().filter(|offering| *offering == "cheap/east").count(), 2);
    });
}

#[test]
fn a_quota_that_shows_only_after_the_order_is_accepted_backs_off_for_longer_each_time() {
    play(|rig| async move {
        let group = Group { launching: Launching::BySize, ..pool("cheap", 8.0) };
        let quota = Fault::OfferingQuota(group.offerings[0].id.clone());
        let (cloud, _) = rig.usual(vec![group]);
        cloud.inject(quota.clone());
        rig.sandbox.deploy(big("web", 1));
        sleep(mins(60)).await;
        assert!(rig.launches().len() < 12, "{:?}", rig.launches());
        cloud.heal(&quota);
        rig.until_all_run(mins(35)).await;
    });
}

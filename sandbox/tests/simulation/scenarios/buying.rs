//! Orders that fail, and what is done next.

use tidewater_core::plan::NoticeKind;
use tidewater_provider::{Group, InstanceState, Launching, SharedLimit};
use tidewater_sandbox::Boot;
use tidewater_simulated::{Call, Fault, SimulatedCloud};

use super::{between, big, fleet};
use crate::rig::catalogue::pool;
use crate::rig::{hours, mins, play, secs, settings, sleep};

const CHEAP: &str = "cheap/east";
const DEAR: &str = "dear/east";

fn cheap_and_dear() -> Vec<Group> {
    vec![pool("dear", 35.0), pool("cheap", 8.0)]
}

#[test]
fn a_stock_out_takes_the_next_option_within_a_second_and_the_preferred_one_when_it_returns() {
    for launching in [Launching::ByName, Launching::BySize] {
        play(|rig| async move {
            let (cloud, _) =
                rig.usual(cheap_and_dear().into_iter().map(|group| Group { launching, ..group }).collect());
            cloud.inject(Fault::SoldOut(CHEAP.into()));
            rig.sandbox.deploy(big("web", 1));
            rig.until_all_run(mins(2)).await;
            assert!(between(rig.launches_of(CHEAP)[0], rig.launches_of(DEAR)[0]) < secs(1));

            cloud.heal_all();
            sleep(mins(5)).await;
            rig.sandbox.scale("web", 2);
            rig.until_all_run(mins(2)).await;
            assert_eq!(fleet(&cloud), [DEAR, CHEAP]);
        });
    }
}

#[test]
fn a_quota_stops_that_account_without_running_through_its_pools() {
    play(|rig| async move {
        let full = rig.add_cloud("a", cheap_and_dear());
        let other = rig.add_cloud("b", vec![pool("dearest", 50.0)]);
        full.inject(Fault::Quota(0));
        rig.start(settings());
        rig.sandbox.deploy(big("web", 1));
        rig.until_all_run(mins(2)).await;
        assert_eq!((full.calls(Call::Launch), other.instances().len()), (1, 1));
    });
}

#[test]
fn a_rate_limit_is_waited_out() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(cheap_and_dear());
        sleep(secs(10)).await;
        cloud.inject_times(Fault::RateLimited(secs(90)), 1);
        rig.sandbox.deploy(big("web", 1));
        rig.until_all_run(mins(4)).await;
        let [refused, accepted] = rig.launches()[..] else { panic!("{:?}", rig.launches()) };
        assert!(between(refused, accepted) >= secs(90));
        assert_eq!(fleet(&cloud), [CHEAP]);
    });
}

#[test]
fn a_misconfigured_or_retired_pool_disables_only_itself() {
    play(|rig| async move {
        let mut retired = pool("retired", 1.0);
        retired.offerings[0].disabled = Some("the type is retired".into());
        let (cloud, _) = rig.usual([vec![retired], cheap_and_dear()].concat());
        cloud.inject(Fault::Misconfigured(CHEAP.into()));
        rig.sandbox.deploy(big("web", 1));
        rig.until_all_run(mins(2)).await;
        assert_eq!((fleet(&cloud), rig.launches().len()), (vec![DEAR.into()], 2));
        assert!(rig.has_noticed(NoticeKind::GroupDisabled));
    });
}

#[test]
fn an_untried_pool_comes_before_a_retry() {
    play(|rig| async move {
        let (cloud, _) = rig.usual([vec![pool("dearest", 50.0)], cheap_and_dear()].concat());
        // Finding that out takes longer than the first pool's back-off.
        [CHEAP, DEAR].into_iter().for_each(|id| cloud.inject(Fault::NeverBoots(id.into())));
        rig.sandbox.deploy(big("web", 1));
        rig.until_all_run(mins(35)).await;
        assert_eq!((fleet(&cloud), rig.launches().len()), (vec!["dearest/east".into()], 3));
    });
}

fn assert_exactly_one_working_server(cloud: &SimulatedCloud) {
    let states: Vec<_> = cloud.instances().into_iter().map(|instance| (instance.offering, instance.state)).collect();
    assert_eq!(states, [(CHEAP.into(), InstanceState::Running)]);
}

#[test]
fn a_lost_reply_or_a_failed_start_ends_with_exactly_one_server_at_once() {
    let faults =
        [Fault::LostReply(Call::Launch), Fault::Failing(Call::Launch), Fault::FailedStart, Fault::InterruptedLaunch];
    for fault in faults {
        play(|rig| async move {
            let (cloud, _) = rig.usual(cheap_and_dear());
            cloud.inject_times(fault, 1);
            rig.sandbox.deploy(big("web", 1));
            rig.until_all_run(secs(90)).await;
            sleep(mins(20)).await;
            assert_exactly_one_working_server(&cloud);
            assert_eq!(cloud.bill().instances, 1);
        });
    }
}

#[test]
fn a_crash_at_any_step_of_a_purchase_ends_with_exactly_one_server() {
    for step in 0..8 {
        play(|rig| async move {
            let (cloud, replica) = rig.usual(cheap_and_dear());
            sleep(mins(1)).await;
            cloud.inject_times(Fault::InterruptedLaunch, 1);
            replica.kill_after(step);
            rig.sandbox.deploy(big("web", 1));
            rig.until_all_run(mins(2)).await;
            sleep(mins(20)).await;
            assert_exactly_one_working_server(&cloud);
            assert_eq!(cloud.bill().instances, 1);
        });
    }
}

#[test]
fn a_restart_buys_nothing_twice() {
    for launching in [Launching::ByName, Launching::BySize] {
        play(|rig| async move {
            let (cloud, replica) = rig.usual(vec![Group { launching, ..pool("cheap", 8.0) }]);
            rig.sandbox.deploy(big("web", 3));
            for _ in 0..5 {
                sleep(secs(10)).await;
                replica.kill(secs(1));
            }
            rig.until_all_run(mins(1)).await;
            assert_eq!((cloud.bill().instances, replica.exits().len()), (3, 5));
        });
    }
}

#[test]
fn a_back_off_survives_a_restart() {
    play(|rig| async move {
        let (cloud, replica) = rig.usual(vec![pool("cheap", 8.0)]);
        cloud.inject(Fault::NeverBoots(CHEAP.into()));
        rig.sandbox.deploy(big("web", 1));
        sleep(mins(16)).await;
        replica.kill(secs(1));
        sleep(mins(3)).await;
        assert_eq!((rig.launches().len(), cloud.instances().len()), (1, 0));
    });
}

#[test]
fn a_restart_with_mended_settings_buys_at_once() {
    play(|rig| async move {
        let (cloud, replica) = rig.usual(vec![pool("cheap", 8.0)]);
        cloud.inject(Fault::Misconfigured(CHEAP.into()));
        rig.sandbox.deploy(big("web", 1));
        sleep(secs(30)).await;
        cloud.heal_all();
        replica.kill(secs(1));
        rig.until_all_run(mins(2)).await;
    });
}

#[test]
fn a_slow_server_is_waited_for() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(cheap_and_dear());
        rig.sandbox.on_boot(|_, machine| machine.boot = Boot::taking(mins(14)));
        rig.sandbox.deploy(big("web", 1));
        rig.until_all_run(mins(15)).await;
        assert_eq!(cloud.bill().instances, 1);
    });
}

#[test]
fn a_server_that_never_joins_is_deleted_even_below_the_minimum_and_its_pool_backs_off() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![Group { min: 2, ..pool("cheap", 8.0) }]);
        cloud.inject(Fault::NeverBoots(CHEAP.into()));
        rig.sandbox.deploy(big("web", 1));
        sleep(mins(17)).await;
        assert_eq!((cloud.instances().len(), rig.launches().len()), (0, 1));

        cloud.heal_all();
        rig.until_all_run(mins(6)).await;
    });
}

#[test]
fn the_servers_that_did_arrive_stay_when_the_rest_of_their_order_times_out() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![Group { launching: Launching::BySize, ..pool("cheap", 8.0) }]);
        cloud.inject_times(Fault::NeverBoots(CHEAP.into()), 1);
        rig.sandbox.deploy(big("web", 3));
        rig.until_all_run(mins(25)).await;
        assert_eq!((cloud.instances().len(), cloud.bill().instances), (3, 4));
    });
}

#[test]
fn a_full_network_is_a_limit_and_not_a_failure_to_retry() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(cheap_and_dear());
        let groups = vec!["cheap".into(), "dear".into()];
        cloud.inject(Fault::SharedLimit(SharedLimit { name: "the network".into(), groups, most: 2 }));
        rig.sandbox.deploy(big("web", 5));
        sleep(hours(2)).await;
        assert_eq!((rig.launches().len(), rig.pending()), (2, 3));
    });
}

#[test]
fn a_server_that_nobody_watched_for_long_is_not_known_never_to_have_joined() {
    play(|rig| async move {
        let (cloud, replica) = rig.usual(vec![pool("cheap", 8.0)]);
        cloud.inject_times(Fault::NeverBoots(CHEAP.into()), 1);
        rig.sandbox.deploy(big("web", 1));
        sleep(mins(5)).await;
        let server = cloud.instances()[0].name.clone();
        replica.kill(mins(60));
        sleep(mins(90)).await;
        assert!(rig.terminations().is_empty() && rig.is_named_as_stray(&server));
    });
}

#[test]
fn a_member_that_joins_under_another_name_while_the_watches_stall_is_not_deleted() {
    play(|rig| async move {
        rig.sandbox.on_boot(|_, machine| {
            machine.name = format!("node-of-{}", machine.name);
            machine.boot = Boot::taking(secs(14 * 60 + 50));
        });
        let (_, replica) = rig.usual(vec![Group { launching: Launching::BySize, ..pool("cheap", 8.0) }]);
        rig.sandbox.deploy(big("web", 1));
        sleep(mins(14)).await;
        replica.stall_watches(mins(2));
        sleep(mins(10)).await;
        assert_eq!((rig.terminations().len(), rig.pending()), (0, 0));
    });
}

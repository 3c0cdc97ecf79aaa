//! Spending no paid hour, eviction or plan that can be saved.

use std::time::Duration;

use tidewater_core::cluster::PodEdit;
use tidewater_provider::Group;
use tidewater_sandbox::Workload;
use tidewater_sim::wire::DELETION_COST;

use super::{between, big, names, small};
use crate::rig::catalogue::pool;
use crate::rig::{Deed, Rig, hours, mins, play, secs, settings, sleep};

fn steered(rig: &Rig) -> usize {
    rig.pods_of("web").iter().filter(|pod| pod.metadata.annotation(DELETION_COST).is_some()).count()
}

/// `web` has two pods on `spare` and two younger ones on `busy`.
async fn web_on_both(rig: &Rig, web: Workload) -> tidewater_simulated::SimulatedCloud {
    let cloud = rig.two_servers(web).await;
    rig.edit_node("spare", |node| node.spec.unschedulable = true);
    rig.sandbox.scale("web", 4);
    sleep(secs(5)).await;
    rig.edit_node("spare", |node| node.spec.unschedulable = false);
    cloud
}

#[test]
fn servers_that_were_bought_together_are_all_drained_within_their_hour() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![Group { max: 30, ..pool("cheap", 8.0) }]);
        rig.sandbox.deploy(big("burst", 30));
        rig.until_all_run(mins(2)).await;
        rig.sandbox.deploy(Workload::deployment("web", 30).requests(50, 64));
        sleep(mins(5)).await;
        rig.sandbox.scale("burst", 0);
        sleep(mins(80)).await;
        assert_eq!((cloud.instances().len(), cloud.bill().hours), (1, 31.0));
    });
}

#[test]
fn a_deployment_that_scales_in_empties_the_unneeded_node_without_an_eviction() {
    play(|rig| async move {
        let cloud = web_on_both(&rig, small("web", 2)).await;
        rig.start(settings());
        sleep(mins(1)).await;
        rig.sandbox.scale("web", 2);
        sleep(hours(1)).await;
        assert_eq!((names(&cloud), rig.evictions().len()), (vec!["busy".to_owned()], 0));
    });
}

#[test]
fn the_deletion_cost_is_taken_off_when_the_node_is_needed_even_by_the_next_leader() {
    play(|rig| async move {
        web_on_both(&rig, small("web", 2)).await;
        let replica = rig.start(settings());
        sleep(mins(1)).await;
        assert_eq!(steered(&rig), 2);
        replica.kill(mins(1));
        rig.land(Workload::bare("lodger", 1).requests(2000, 64), "spare");
        sleep(mins(2)).await;
        assert_eq!(steered(&rig), 0);
    });
}

#[test]
fn no_deletion_cost_is_set_over_another_or_without_the_permission_or_the_setting() {
    for case in ["own cost", "forbidden", "off"] {
        play(|rig| async move {
            let web = if case == "own cost" { small("web", 2).annotated(DELETION_COST, "5") } else { small("web", 2) };
            let (cloud, mut settings) = (web_on_both(&rig, web).await, settings());
            settings.scale_down.steer_scale_in = case != "off";
            if case == "forbidden" {
                rig.referee.forbid_surges();
            }
            rig.start(settings);
            sleep(hours(1)).await;
            let edits = rig.times_did(|deed| matches!(deed, Deed::EditPod { edit: PodEdit::ScaleInFirst, .. }));
            assert_eq!((edits.len(), cloud.instances().len()), (0, 1), "{case}");
        });
    }
}

#[test]
fn only_a_pod_whose_controller_wants_no_more_skips_the_window() {
    for (web, skips) in [(big("web", 1), true), (big("web", 2).quota(1), false), (Workload::bare("web", 1), false)] {
        play(|rig| async move {
            rig.usual(vec![pool("cheap", 8.0)]);
            sleep(mins(1)).await;
            let asked = rig.now();
            rig.sandbox.deploy(web);
            sleep(secs(5)).await;
            assert_eq!(between(asked, rig.launches()[0]) < Duration::from_millis(150), skips);
        });
    }
}

#[test]
fn pods_that_come_and_go_on_a_fleet_at_rest_share_a_plan_every_ten_seconds() {
    play(|rig| async move {
        rig.usual(vec![pool("cheap", 8.0)]);
        rig.sandbox.deploy(big("web", 1));
        sleep(mins(20)).await;
        let mut plans = std::collections::BTreeSet::new();
        for second in 0..60 {
            rig.sandbox.deploy(Workload::job(&format!("job{second}"), 1, secs(1)).requests(10, 16));
            sleep(secs(1)).await;
            plans.insert(rig.plan().at);
        }
        assert!((5..=7).contains(&plans.len()), "{plans:?}");
    });
}

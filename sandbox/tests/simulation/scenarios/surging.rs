//! A Deployment's only pod moves without a gap.

use std::cell::Cell;
use std::rc::Rc;

use tidewater_core::cluster::PodEdit;
use tidewater_core::names::REPLACE;
use tidewater_core::plan::{Blocker, NoSurge};
use tidewater_sim::Key;
use tidewater_sim::wire::{Deployment, Kind, Pod};

use super::*;
use crate::rig::{Break, Providers, hours, is_released, is_serving, play};

fn surging() -> Settings {
    let mut settings = brisk();
    settings.drain.surge_single_replicas = true;
    settings
}

fn web() -> Workload {
    small("web", 1)
}

impl Rig {
    /// The fewest pods of `web` that have served at any instant from now on.
    fn fewest_serving(&self) -> Rc<Cell<usize>> {
        let (fewest, mut deltas) = (Rc::new(Cell::new(usize::MAX)), self.sandbox.cluster().with(|it| it.subscribe()));
        let (noted, mut serving) = (fewest.clone(), 0);
        tokio::task::spawn_local(async move {
            let counts =
                |pod: Option<&Pod>| pod.is_some_and(|it| it.metadata.name.starts_with("web") && is_serving(it));
            while let Some(delta) = deltas.recv().await {
                let (old, new) = delta.views::<Pod>();
                if counts(old) != counts(new) {
                    serving = if counts(new) { serving + 1 } else { serving - 1 };
                    noted.set(noted.get().min(serving));
                }
            }
        });
        fewest
    }

    fn releases(&self) -> Vec<Timestamp> {
        self.times_did(|deed| matches!(deed, Deed::EditPod { edit: PodEdit::Release(_), .. }))
    }

    async fn until_released(&self) {
        self.within(mins(30), "the pod is released", || self.pods_of("web").iter().any(is_released)).await;
    }

    /// The first pod is the only one, as it was, and its node is open.
    async fn until_undone(&self, limit: Duration) {
        let live = || self.pods_of("web").into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let is_undone =
            || live().all(|pod| pod.metadata.name == "web-0" && !is_released(&pod)) && !self.is_tainted("spare");
        self.within(limit, "the surge is undone", is_undone).await;
        assert_eq!(live().count(), 1);
        self.referee.judge_what_surges_left();
    }
}

#[test]
fn a_reload_switches_surges_on() {
    play(|rig| async move {
        rig.two_servers(web().min_available(1)).await;
        let fewest = rig.fewest_serving();
        rig.start(brisk());
        sleep(hours(1)).await;
        assert!(rig.node("spare").is_some());
        rig.reload(surging(), Providers::Kept);
        rig.until_gone("spare", mins(10)).await;
        assert_eq!(fewest.get(), 1);
    });
}

#[test]
fn the_new_pod_is_ready_before_the_old_one_goes_under_any_budget() {
    let budgets = [web(), web().min_available(1), web().max_unavailable(0), web().max_unavailable(1)];
    for workload in budgets.into_iter().chain([web().one_per_node(), web().spread_over("kubernetes.io/hostname")]) {
        play(|rig| async move {
            rig.two_servers(workload).await;
            let fewest = rig.fewest_serving();
            rig.start(surging());
            rig.until_gone("spare", mins(5)).await;
            assert_eq!((fewest.get(), rig.releases().len(), rig.launches().len()), (1, 1, 0));
            rig.referee.judge_what_surges_left();
        });
    }
}

#[test]
fn without_the_flag_the_permission_or_the_strategy_a_drain_is_as_before() {
    for (settings, is_permitted, workload) in
        [(brisk(), true, web()), (surging(), false, web()), (surging(), true, web().recreating())]
    {
        play(|rig| async move {
            rig.two_servers(workload).await;
            if !is_permitted {
                rig.referee.forbid_surges();
            }
            let fewest = rig.fewest_serving();
            rig.start(settings);
            rig.until_gone("spare", mins(5)).await;
            assert_eq!((fewest.get(), rig.releases().len()), (0, 0));
        });
    }
}

#[test]
fn a_volume_that_cannot_be_shared_leaves_the_budget_in_force() {
    play(|rig| async move {
        rig.sandbox.add_claim("data", Disk::Network);
        rig.two_servers(web().mounting("data").min_available(1)).await;
        rig.start(surging());
        sleep(mins(20)).await;
        let blocker = Blocker::BudgetWithoutSurge("default/web".into(), NoSurge::Volume("data".into()));
        assert_eq!(rig.keep_of("spare"), Keep::Pod { pod: "default/web-0".into(), blocker });
    });
}

#[test]
fn a_consolidation_surges_onto_the_one_node_that_it_buys() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0), pool("dear", 35.0)]);
        rig.add_server(&cloud, "dear", "old");
        rig.sandbox.deploy(big("web", 1).min_available(1));
        sleep(mins(2)).await;
        let (fewest, mut settings) = (rig.fewest_serving(), surging());
        settings.consolidation.enabled = true;
        rig.start(settings);
        rig.until_gone("old", hours(2)).await;
        sleep(hours(2)).await;
        assert_eq!((fewest.get(), rig.launches().len(), cloud.instances().len()), (1, 1, 1));
    });
}

#[test]
fn a_rotation_surges_onto_the_one_node_that_it_buys_or_stops_with_the_old_pod_in_place() {
    for gets_ready in [true, false] {
        play(|rig| async move {
            let (cloud, web) =
                (rig.add_cloud("a", vec![pool("cheap", 8.0)]), big("web", 1).one_per_node().min_available(1));
            rig.add_server(&cloud, "cheap", "spare");
            rig.sandbox.deploy(web.clone());
            sleep(mins(2)).await;
            rig.sandbox.deploy(if gets_ready { web } else { web.never_ready() });
            let fewest = rig.fewest_serving();
            rig.start(surging());
            rig.edit_node("spare", |node| node.metadata.annotations.insert(REPLACE, "true"));
            rig.until_released().await;
            if gets_ready {
                rig.until_gone("spare", mins(2)).await;
                sleep(hours(2)).await;
            } else {
                rig.until_undone(mins(11)).await;
                sleep(mins(1)).await;
                assert!(rig.has_noticed(NoticeKind::RotationStopped));
            }
            assert_eq!((fewest.get(), rig.launches().len(), rig.evictions().len()), (1, 1, usize::from(gets_ready)));
        });
    }
}

#[test]
fn a_new_pod_that_never_comes_costs_no_pod_and_is_tried_ever_more_seldom() {
    for broken in [web().never_ready(), web().quota(1)] {
        play(|rig| async move {
            rig.sandbox.deploy(small("other", 2));
            rig.two_servers(web()).await;
            rig.sandbox.deploy(broken);
            let fewest = rig.fewest_serving();
            rig.start(surging());
            rig.until_released().await;
            rig.until_undone(mins(11)).await;
            sleep(hours(6)).await;
            let pauses: Vec<_> = rig.releases().windows(2).map(|pair| between(pair[0], pair[1])).collect();
            assert!(matches!(pauses[..], [a, b, c] if a > mins(30) && b > hours(1) && c > hours(2)), "{pauses:?}");
            assert_eq!((fewest.get(), rig.evictions().len(), rig.launches().len()), (1, 0, 0));
        });
    }
}

#[test]
fn a_new_pod_whose_room_was_taken_calls_the_drain_off_and_buys_nothing() {
    play(|rig| async move {
        // Two of these do not fit one server.
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        rig.add_server(&cloud, "cheap", "spare");
        rig.sandbox.deploy(web().requests(2100, 256));
        sleep(mins(2)).await;
        rig.add_server(&cloud, "cheap", "busy");
        sleep(mins(2)).await;
        rig.land(Workload::bare("anchor", 1).requests(1000, 256), "busy");
        let (mut deltas, mut settings) = (rig.sandbox.cluster().with(|store| store.subscribe()), surging());
        settings.scale_down.utilization_threshold = 0.8;
        // The new pod asks for more than the old one did, as after a change to admission.
        rig.sandbox.deploy(web().requests(2100, 256).injected_with(1000));
        rig.start(settings);
        while !deltas.recv().await.unwrap().views::<Pod>().1.is_some_and(is_released) {}
        rig.until_undone(secs(20)).await;
        sleep(mins(20)).await;
        assert_eq!((rig.launches().len(), rig.releases().len()), (0, 1));
    });
}

#[test]
fn a_crash_at_any_step_leaves_no_gap_and_nothing_behind() {
    let mut crashed_in_mid_surge = 0;
    for steps in 0..16 {
        let was_released = Cell::new(false);
        let noted = &was_released;
        play(|rig| async move {
            rig.two_servers(web().min_available(1)).await;
            let (fewest, replica) = (rig.fewest_serving(), rig.start(surging()));
            rig.until_tainted("spare").await;
            replica.kill_after(steps);
            rig.within(mins(5), "it crashes or is done", || !replica.exits().is_empty() || rig.node("spare").is_none())
                .await;
            noted.set(rig.pods_of("web").iter().any(|pod| is_released(pod) && is_serving(pod)));
            rig.until_gone("spare", mins(45)).await;
            assert_eq!((fewest.get(), rig.launches().len()), (1, 0), "after {steps} steps");
            rig.referee.judge_what_surges_left();
        });
        crashed_in_mid_surge += u32::from(was_released.get());
    }
    assert!(crashed_in_mid_surge >= 2, "{crashed_in_mid_surge}");
}

#[test]
fn a_leader_without_the_flag_or_any_memory_puts_the_pod_back() {
    play(|rig| async move {
        rig.two_servers(web().min_available(1)).await;
        rig.sandbox.deploy(web().min_available(1).never_ready());
        let (fewest, replica) = (rig.fewest_serving(), rig.start(surging()));
        rig.until_released().await;
        replica.kill(hours(100));
        rig.sandbox.cluster().delete_config_map(&rig.referee.status_key());
        rig.start(brisk());
        rig.until_undone(secs(10)).await;
        assert_eq!(fewest.get(), 1);
    });
}

#[test]
fn a_lost_lease_sigterm_and_a_pause_each_undo_the_surge() {
    for trouble in ["partition", "sigterm", "pause"] {
        play(|rig| async move {
            rig.two_servers(web()).await;
            rig.sandbox.deploy(web().never_ready());
            let (fewest, mut settings) = (rig.fewest_serving(), surging());
            settings.leader_election.enabled = true;
            let leader = rig.start(settings.clone());
            rig.until_released().await;
            match trouble {
                "partition" => {
                    leader.partition(hours(1));
                    rig.start(settings);
                }
                "sigterm" => leader.terminate(hours(1)),
                _ => leader.handle().unwrap().pause(true),
            }
            rig.until_undone(secs(if trouble == "partition" { 40 } else { 2 })).await;
            assert_eq!((fewest.get(), rig.releases().len()), (1, 1));
        });
    }
}

#[test]
fn a_dry_run_plans_the_surge_and_writes_nothing() {
    play(|rig| async move {
        rig.two_servers(web().min_available(1)).await;
        rig.start(Settings { dry_run: true, ..surging() });
        sleep(mins(5)).await;
        assert_eq!(rig.plan().removals[0].single_replicas[0].to_string(), "starts default/web-0 elsewhere first");
        assert!(rig.referee.record().deeds.is_empty());
    });
}

#[test]
fn scaling_in_mid_surge_is_obeyed() {
    for replicas in [0, 3] {
        play(|rig| async move {
            rig.two_servers(web()).await;
            rig.start(surging());
            rig.until_released().await;
            rig.sandbox.scale("web", replicas);
            sleep(mins(2)).await;
            assert_eq!(rig.pods_of("web").len(), replicas as usize);
            rig.referee.judge_what_surges_left();
        });
    }
}

#[test]
fn a_silent_watch_that_shows_a_ready_successor_is_not_believed() {
    play(|rig| async move {
        rig.two_servers(web()).await;
        let wait = |deployment: &mut Deployment| deployment.spec.min_ready_seconds = 30;
        rig.sandbox.cluster().with(|store| store.edit(&"default/web".into(), wait));
        let (fewest, replica) = (rig.fewest_serving(), rig.start(surging()));
        rig.until_released().await;
        sleep(secs(20)).await;
        assert!(rig.evictions().is_empty(), "the new pod has not been ready for long enough");
        replica.break_watch(Kind::Pod, mins(20), Break::Stall);
        rig.sandbox.deploy(web().never_ready());
        rig.sandbox.cluster().with(|store| store.delete_pod(&Key::new("default", "web-1"), None));
        rig.until_undone(mins(11)).await;
        assert_eq!((fewest.get(), rig.evictions().len()), (1, 0));
    });
}

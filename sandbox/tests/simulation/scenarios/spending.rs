//! The guards on spending.

use tidewater_core::cluster::{Cluster, ConfigMap};
use tidewater_core::names::PAUSED;
use tidewater_core::plan::NoticeKind;
use tidewater_sandbox::Workload;
use tidewater_sim::Key;
use tidewater_simulated::Fault;

use super::{big, brisk};
use crate::rig::catalogue::pool;
use crate::rig::{Rig, mins, play, record, secs, settings, sleep};

#[test]
fn the_price_cap_holds() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        let mut settings = settings();
        settings.limits.max_monthly_price = Some(30.0);
        rig.start(settings);
        rig.sandbox.deploy(big("web", 6));
        sleep(mins(30)).await;
        assert_eq!((cloud.instances().len(), rig.pending()), (3, 3));
    });
}

#[test]
fn a_cap_on_the_whole_cluster_is_not_guessed_at_while_a_provider_has_never_been_listed() {
    play(|rig| async move {
        let unlisted = rig.add_cloud("a", vec![pool("dear", 25.0)]);
        rig.add_cloud("b", vec![pool("cheap", 8.0)]);
        rig.add_server(&unlisted, "dear", "old");
        unlisted.inject(Fault::Outage);
        let mut settings = settings();
        settings.limits.max_monthly_price = Some(35.0);
        rig.start(settings);
        rig.sandbox.deploy(big("web", 3));
        sleep(mins(10)).await;
        assert!(rig.launches().is_empty());
        unlisted.heal_all();
        sleep(mins(10)).await;
        assert_eq!((rig.launches().len(), rig.pending()), (1, 1));
    });
}

#[test]
fn short_jobs_that_do_run_leave_the_breaker_closed() {
    play(|rig| async move {
        rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        rig.start(brisk());
        for round in 0..8 {
            rig.sandbox.deploy(Workload::job(&format!("job{round}"), 1, secs(1)).requests(3000, 1024));
            rig.until_all_run(secs(70)).await;
            sleep(mins(5)).await;
        }
        assert_eq!((rig.launches().len(), rig.has_noticed(NoticeKind::BreakerOpen)), (8, false));
    });
}

async fn annotate_paused(rig: &Rig, paused: bool) {
    let changes = ConfigMap { annotations: [(PAUSED.into(), paused.to_string())].into(), ..ConfigMap::default() };
    let key = Key::new("kube-system", settings().reporting.status_name);
    rig.sandbox.cluster().merge_config_map(&key, &changes).await.unwrap();
}

#[test]
fn a_paused_autoscaler_neither_buys_nor_removes_even_after_a_restart() {
    play(|rig| async move {
        rig.two_servers(big("idle", 0)).await;
        let replica = rig.start(brisk());
        sleep(secs(10)).await;
        annotate_paused(&rig, true).await;
        sleep(mins(10)).await;
        replica.kill(secs(1));
        rig.sandbox.deploy(big("web", 3));
        sleep(mins(10)).await;
        assert_eq!((rig.launches().len(), rig.removals_begun()), (0, 0));

        annotate_paused(&rig, false).await;
        rig.until_all_run(mins(2)).await;
    });
}

#[test]
fn a_dry_run_plans_and_writes_nothing() {
    let record = record(|rig| async move {
        rig.two_servers(big("idle", 0)).await;
        let mut settings = brisk();
        (settings.dry_run, settings.leader_election.enabled) = (true, true);
        let replica = rig.start(settings);
        sleep(mins(10)).await;
        rig.sandbox.deploy(big("web", 3));
        sleep(mins(1)).await;
        assert_eq!(replica.handle().unwrap().plan().unwrap().purchases[0].count, 2);
        let lease = rig.sandbox.cluster().lease(&Key::new("kube-system", "cluster-autoscaler")).await;
        assert_eq!((lease, rig.sandbox.cluster().events()), (Ok(None), Vec::new()));
    });
    assert_eq!((record.deeds, record.violations), (Vec::new(), Vec::new()));
}

#[test]
fn a_host_can_change_a_groups_limits() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![pool("cheap", 8.0)]);
        sleep(mins(1)).await;
        let handle = rig.leader().unwrap();
        assert!(handle.set_limits("typo", 0, 2).is_err() && handle.set_limits("cheap", 3, 2).is_err());
        handle.set_limits("cheap", 0, 2).unwrap();
        rig.sandbox.deploy(big("web", 3));
        sleep(mins(5)).await;
        assert_eq!((cloud.instances().len(), rig.pending()), (2, 1));

        handle.set_limits("cheap", 0, 3).unwrap();
        rig.until_all_run(mins(2)).await;
    });
}

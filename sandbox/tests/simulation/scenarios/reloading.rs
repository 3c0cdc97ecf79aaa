//! Settings and providers that change while the autoscaler runs.

use std::time::Duration;

use tidewater_core::settings::ExpanderName;
use tidewater_core::{Happening, Reload, ReloadError, Settings};
use tidewater_provider::{Group, Launching};
use tidewater_simulated::{Call, Fault, SimulatedCloud};

use super::{big, brisk, fleet, names, small};
use crate::rig::catalogue::pool;
use crate::rig::{Providers, Replica, Rig, mins, play, secs, settings, sleep};

fn with_max_nodes(most: u32, mut settings: Settings) -> Settings {
    settings.limits.max_nodes = Some(most);
    settings
}

fn has_metric(replica: &Replica, line: &str) -> bool {
    replica.handle().unwrap().metrics().lines().any(|known| known.trim_end_matches(".0") == line)
}

impl Rig {
    fn reloads_applied(&self) -> usize {
        self.times_of(|what| matches!(what, Happening::Reloaded { .. })).len()
    }

    async fn until_ordering(&self) {
        while self.launches().is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
    }
}

#[test]
fn a_raised_limit_is_used_at_once_and_a_lowered_one_stops_growth() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        let replica = rig.start(with_max_nodes(1, settings()));
        rig.sandbox.deploy(big("web", 3));
        sleep(mins(5)).await;
        rig.reload(with_max_nodes(3, settings()), Providers::Kept);
        rig.within(secs(2), "two more are bought", || cloud.instances().len() == 3).await;
        assert!(has_metric(&replica, "cluster_autoscaler_max_nodes_count 3"));

        rig.reload(with_max_nodes(2, settings()), Providers::Kept);
        rig.sandbox.scale("web", 4);
        sleep(mins(30)).await;
        rig.sandbox.scale("web", 1);
        rig.within(mins(90), "the fleet shrinks", || cloud.instances().len() == 1).await;
        rig.sandbox.scale("web", 4);
        sleep(mins(10)).await;
        assert_eq!((cloud.instances().len(), cloud.bill().instances, replica.exits().len()), (2, 4, 0));
    });
}

#[test]
fn a_standby_has_the_new_settings_when_it_takes_over_and_the_lease_never_moves_for_a_reload() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        let mut elected = with_max_nodes(1, settings());
        elected.leader_election.enabled = true;
        let leader = rig.start(elected.clone());
        sleep(secs(5)).await;
        let standby = rig.start(elected.clone());
        sleep(secs(5)).await;
        let other = rig.add_cloud("b", vec![pool("dear", 35.0)]);
        rig.reload(with_max_nodes(2, elected), Providers::Remade);
        sleep(mins(1)).await;
        assert_eq!(rig.times_of(|what| *what == Happening::Leading).len(), 1);
        assert!(has_metric(&standby, "tidewater_settings_reloads_total{result=\"applied\"} 1"));

        leader.kill(mins(60));
        rig.sandbox.deploy(big("web", 3).selecting("pool", "dear"));
        sleep(mins(5)).await;
        assert_eq!((cloud.instances().len(), other.instances().len(), standby.exits().len()), (0, 2, 0));
    });
}

#[test]
fn an_open_order_is_bought_once_whatever_becomes_of_its_provider() {
    let faults = [
        Fault::SlowEffect(Call::Launch, secs(40)),
        Fault::SlowReply(Call::Launch, secs(40)),
        Fault::LostReply(Call::Launch),
        Fault::LaggingListings(secs(8)),
    ];
    for (fault, launching) in faults.iter().flat_map(|it| [Launching::ByName, Launching::BySize].map(|how| (it, how))) {
        for name in ["a", "renamed"] {
            play(|rig| async move {
                let (cloud, _) = rig.usual(vec![Group { launching, ..pool("cheap", 8.0) }]);
                sleep(mins(1)).await;
                cloud.inject_times(fault.clone(), if matches!(fault, Fault::LaggingListings(_)) { 99 } else { 1 });
                rig.sandbox.deploy(big("web", 1));
                rig.until_ordering().await;
                rig.rename_provider("a", Some(name));
                rig.reload(settings(), Providers::Remade);
                rig.until_all_run(mins(5)).await;
                sleep(mins(5)).await;
                assert_eq!((cloud.bill().instances, rig.reloads_applied()), (1, 1), "{fault:?} {launching:?} {name}");
            });
        }
    }
}

#[test]
fn an_order_that_waits_for_its_turn_is_not_sent_past_a_new_limit() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![pool("cheap", 8.0)]);
        sleep(secs(10)).await;
        cloud.inject(Fault::RateLimited(secs(10)));
        rig.sandbox.deploy(big("web", 5));
        sleep(secs(2)).await;
        cloud.heal_all();
        rig.reload(with_max_nodes(2, settings()), Providers::Kept);
        sleep(mins(5)).await;
        assert_eq!(cloud.bill().instances, 2);
    });
}

#[test]
fn a_drain_goes_on_through_reloads_that_add_and_remove_a_pool() {
    play(|rig| async move {
        let cloud = rig.two_servers(small("web", 2)).await;
        rig.start(brisk());
        rig.until_tainted("spare").await;
        cloud.inject(Fault::SlowReply(Call::Inventory, secs(2)));
        for round in 0..6 {
            let extra = (round % 2 == 0).then(|| pool("extra", 9.0));
            cloud.set_groups([pool("cheap", 8.0)].into_iter().chain(extra).collect());
            rig.reload(brisk(), Providers::Remade);
            sleep(secs(3)).await;
        }
        rig.until_gone("spare", mins(2)).await;
        assert_eq!((rig.removals_begun(), rig.reloads_applied(), cloud.bill().instances), (1, 6, 2));
    });
}

#[test]
fn the_drain_of_a_removed_providers_node_is_undone_and_its_servers_are_left_alone() {
    play(|rig| async move {
        let cloud = rig.two_servers(small("web", 1)).await;
        let other = rig.add_cloud("b", vec![pool("dear", 35.0)]);
        let replica = rig.start(brisk());
        rig.until_tainted("spare").await;
        rig.rename_provider("a", None);
        rig.reload(brisk(), Providers::Remade);
        rig.within(secs(15), "the taint is off", || !rig.is_tainted("spare")).await;
        let calls = || [Call::Groups, Call::Inventory].map(|call| cloud.calls(call));
        let before = calls();
        rig.sandbox.deploy(big("more", 2));
        rig.until_all_run(mins(3)).await;
        sleep(mins(30)).await;
        assert_eq!((names(&cloud).len(), other.instances().len(), calls()), (2, 1, before));
        assert!(replica.exits().is_empty() && replica.handle().unwrap().health().is_ok());
    });
}

#[test]
fn a_back_off_outlasts_a_reload_unless_it_is_for_bad_settings() {
    for (fault, launches) in
        [(Fault::NeverBoots("cheap/east".into()), 1), (Fault::Misconfigured("cheap/east".into()), 2)]
    {
        play(|rig| async move {
            let (cloud, _) = rig.usual(vec![pool("cheap", 8.0)]);
            cloud.inject(fault);
            rig.sandbox.deploy(big("web", 1));
            sleep(mins(if launches == 1 { 16 } else { 1 })).await;
            cloud.heal_all();
            rig.reload(settings(), Providers::Remade);
            sleep(secs(10)).await;
            assert_eq!(rig.launches().len(), launches);
        });
    }
}

#[test]
fn settings_wait_for_a_cloud_that_is_down_and_newer_ones_overtake_them() {
    play(|rig| async move {
        let (cloud, replica) = rig.usual(vec![pool("cheap", 8.0)]);
        sleep(mins(1)).await;
        let max_nodes = || replica.handle().unwrap().settings().limits.max_nodes;
        cloud.inject(Fault::Outage);
        for most in [3, 4] {
            rig.reload(with_max_nodes(most, settings()), Providers::Remade);
            sleep(mins(10)).await;
        }
        assert!(max_nodes().is_none() && has_metric(&replica, "tidewater_settings_stale 1"));
        cloud.heal_all();
        rig.within(secs(10), "the newest take effect", || max_nodes() == Some(4)).await;
        assert!(rig.reloads_applied() == 1 && has_metric(&replica, "tidewater_settings_stale 0"));
    });
}

#[test]
fn wrong_settings_are_refused_whole() {
    play(|rig| async move {
        rig.sandbox.cluster().deny("watch", "configmaps");
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        let replica = rig.start(with_max_nodes(1, settings()));
        rig.sandbox.deploy(big("web", 2));
        sleep(mins(1)).await;
        let (mut invalid, mut ranked, mut disabled) = (settings(), settings(), pool("cheap", 8.0));
        invalid.scale_down.utilization_threshold = 2.0;
        ranked.scale_up.expanders = vec![ExpanderName::Priority];
        disabled.offerings[0].disabled = Some("there is no such type".into());
        let with = |name, group| Reload::new(settings()).provider(name, SimulatedCloud::new(vec![group]));
        for (reload, cause) in [
            (Reload::new(invalid), "scale_down.utilization_threshold"),
            (Reload::new(ranked), "may not watch configmaps"),
            (Reload::new(Settings { dry_run: true, ..settings() }), "needs a restart"),
            (Reload::new(settings()).without_provider("a"), "there is no provider"),
            (with("b", pool("cheap", 9.0)), "two groups are named cheap"),
            (with("a", disabled), "cheap could no longer grow: there is no such type"),
        ] {
            let refusal = replica.handle().unwrap().reload(reload).await.unwrap_err();
            assert!(matches!(refusal, ReloadError::Refused(_)) && refusal.to_string().contains(cause), "{refusal}");
        }
        sleep(mins(5)).await;
        assert_eq!((cloud.instances().len(), replica.exits().len()), (1, 0));
        assert!(has_metric(&replica, "tidewater_settings_reloads_total{result=\"refused\"} 6"));
    });
}

#[test]
fn the_priority_expander_can_be_switched_on_and_off() {
    play(|rig| async move {
        use tidewater_core::cluster::{Cluster, ConfigMap};
        let ranking = ConfigMap { data: [("priorities".into(), "10: [dear]".into())].into(), ..ConfigMap::default() };
        let key = "kube-system/cluster-autoscaler-priority-expander".into();
        rig.sandbox.cluster().merge_config_map(&key, &ranking).await.unwrap();
        let (cloud, _) = rig.usual(vec![pool("cheap", 8.0), pool("dear", 35.0)]);
        let mut ranked = settings();
        ranked.scale_up.expanders = vec![ExpanderName::Priority];
        for (name, settings) in [("first", ranked), ("second", settings())] {
            sleep(mins(1)).await;
            rig.reload(settings, Providers::Kept);
            rig.sandbox.deploy(big(name, 1));
            rig.until_all_run(mins(3)).await;
        }
        assert_eq!(fleet(&cloud), ["dear/east", "cheap/east"]);
    });
}

//! What is unknown, unreadable or newly protected stays, and holds up nothing else.

use std::time::Duration;

use tidewater_core::names::SAFE_TO_EVICT;
use tidewater_core::plan::NoticeKind;
use tidewater_provider::{Group, Instance, Launching};
use tidewater_sandbox::{Disk, Workload};
use tidewater_sim::Key;
use tidewater_sim::wire::Kind;
use tidewater_simulated::Fault;

use super::{big, brisk, database, names, small};
use crate::rig::catalogue::pool;
use crate::rig::{Break, Hiccup, PROVISION_TIME, Rig, UNREADABLE, hours, mins, play, secs, sleep};

fn lose_node_and_state(workload: fn() -> Workload, write_status: bool) {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        let mut settings = brisk();
        settings.reporting.write_status = write_status;
        let replica = rig.start(settings);
        rig.sandbox.deploy(workload());
        sleep(mins(10)).await;
        let name = names(&cloud).remove(0);
        rig.delete_node(&name);
        sleep(mins(1)).await;
        replica.kill(secs(5));
        rig.delete_stored_state();
        sleep(hours(2)).await;
        assert!(names(&cloud).contains(&name) && rig.is_named_as_stray(&name));
    });
}

#[test]
fn a_server_that_lost_its_node_under_a_protected_pod_outlives_the_stored_state() {
    for write_status in [true, false] {
        lose_node_and_state(|| big("web", 1).annotated(SAFE_TO_EVICT, "false"), write_status);
    }
}

#[test]
fn a_server_that_lost_its_node_under_data_outlives_the_stored_state() {
    for write_status in [true, false] {
        lose_node_and_state(|| database(Disk::HostPath), write_status);
    }
}

#[test]
fn a_server_that_lost_its_node_and_is_known_to_hold_nothing_goes_after_the_provision_time() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![Group { max: 1, ..pool("cheap", 8.0) }]);
        rig.sandbox.deploy(big("web", 1));
        sleep(mins(30)).await;
        let name = names(&cloud).remove(0);
        rig.delete_node(&name);
        sleep(PROVISION_TIME - secs(5)).await;
        assert_eq!(names(&cloud), [name]);
        rig.until_all_run(mins(10)).await;
    });
}

#[test]
fn a_server_stays_whose_node_was_deleted_with_something_unreadable_or_behind_a_silent_watch() {
    let doubts: [fn(&Rig, &str); 3] = [
        |rig, node| rig.set_unreadable(Kind::Node, &Key::global(node), true),
        |rig, _| rig.set_unreadable(Kind::Pod, &rig.pods_of("web")[0].metadata.key(), true),
        |rig, _| {
            rig.protect_pod(&rig.pods_of("web")[0].metadata.key());
            rig.replicas()[0].break_watch(Kind::Node, mins(12), Break::Stall);
        },
    ];
    for doubt in doubts {
        play(|rig| async move {
            let (cloud, _) = rig.usual(vec![Group { max: 1, ..pool("cheap", 8.0) }]);
            rig.sandbox.deploy(big("web", 1));
            sleep(mins(30)).await;
            let name = names(&cloud).remove(0);
            doubt(&rig, &name);
            sleep(secs(10)).await;
            rig.delete_node(&name);
            sleep(hours(2)).await;
            assert_eq!(names(&cloud), [name]);
        });
    }
}

/// A budget lets one of three pods go at a time. `protect` is called after the first.
fn protect_during_the_drain(protect: fn(&Rig)) {
    for stall in [Duration::ZERO, mins(5)] {
        play(|rig| async move {
            rig.two_servers(small("web", 3).max_unavailable(1)).await;
            let replica = rig.start(brisk());
            rig.until_evicting().await;
            replica.stall_watches(stall);
            protect(&rig);
            sleep(hours(1)).await;
            let stayed = rig.pods_of("web").iter().filter(|pod| pod.spec.node_name == "spare").count();
            assert_eq!((stayed, rig.is_tainted("spare")), (2, false));
        });
    }
}

#[test]
fn pods_that_are_protected_during_the_drain_stay() {
    protect_during_the_drain(|rig| rig.pods_of("web").iter().for_each(|pod| rig.protect_pod(&pod.metadata.key())));
}

#[test]
fn a_node_that_is_protected_during_the_drain_keeps_its_other_pods() {
    protect_during_the_drain(|rig| rig.protect_node("spare"));
}

#[test]
fn nothing_is_cleared_away_from_a_group_that_has_never_had_a_node_here() {
    play(|rig| async move {
        let theirs = Group { launching: Launching::BySize, max: 4, ..pool("theirs", 8.0) };
        let cloud = rig.add_cloud("a", vec![theirs.clone()]);
        rig.add_other_clusters_servers(&cloud, &theirs);
        let replica = rig.start(brisk());
        sleep(hours(1)).await;
        // The other cluster replaces a server while we watch, so this one is known not to have joined us.
        cloud.remove(&cloud.instances()[0].id);
        let fresh = Instance { id: String::new(), name: String::new(), created: None, ..cloud.instances().remove(0) };
        rig.referee.disown(&cloud.add(fresh).name);
        sleep(hours(1)).await;
        replica.kill(secs(5));
        sleep(hours(1)).await;
        assert_eq!(cloud.instances().len(), 4);
    });
}

#[test]
fn an_unreadable_object_of_any_kind_is_named_and_stops_no_scale_up() {
    let objects = [(Kind::Pod, "default/db-0"), (Kind::Claim, "default/data-db-0"), (Kind::StatefulSet, "default/db")];
    for (kind, key) in objects.into_iter().chain([(Kind::Node, "spare")]) {
        play(|rig| async move {
            rig.two_servers(database(Disk::Network).requests(3000, 1024)).await;
            rig.set_unreadable(kind, &key.into(), true);
            rig.start(brisk());
            rig.sandbox.deploy(big("web", 1));
            rig.until_all_run(mins(3)).await;
            assert!(rig.has_noticed(NoticeKind::UnreadableObject), "{kind:?}");
        });
    }
}

#[test]
fn an_unreadable_pod_or_node_keeps_its_server_until_it_is_mended() {
    for (kind, key) in [(Kind::Pod, Key::new("default", "web-0")), (Kind::Node, Key::global("spare"))] {
        play(|rig| async move {
            let cloud = rig.two_servers(small("web", 1)).await;
            rig.set_unreadable(kind, &key, true);
            rig.start(brisk());
            sleep(hours(2)).await;
            assert_eq!((cloud.instances().len(), rig.removals_begun()), (2, 0));
            rig.set_unreadable(kind, &key, false);
            rig.until_gone("spare", mins(10)).await;
        });
    }
}

#[test]
fn an_unreadable_pod_without_a_node_holds_up_no_removal() {
    play(|rig| async move {
        rig.two_servers(small("web", 1)).await;
        let odd = Workload::bare("odd", 1).selecting("no", "where");
        rig.sandbox.deploy(odd.with(|template| template.metadata.labels.insert(UNREADABLE, "true")));
        rig.start(brisk());
        rig.until_gone("spare", mins(10)).await;
    });
}

#[test]
fn an_unreadable_local_volume_keeps_its_server() {
    play(|rig| async move {
        let cloud = rig.two_servers(database(Disk::Local)).await;
        rig.sandbox.scale("db", 0);
        let volume = rig.claim("data-db-0").unwrap().spec.volume_name;
        rig.set_unreadable(Kind::Volume, &Key::global(volume), true);
        rig.start(brisk());
        sleep(hours(2)).await;
        assert_eq!(cloud.instances().len(), 2);
    });
}

#[test]
fn a_refusal_about_one_offering_or_group_starves_no_other() {
    for fault in [Fault::OfferingQuota("dedicated/east".into()), Fault::GroupQuota("dedicated".into())] {
        play(|rig| async move {
            let (cloud, _) = rig.usual(vec![pool("dedicated", 5.0), pool("shared", 8.0)]);
            cloud.inject(fault);
            rig.sandbox.deploy(big("db", 1).selecting("pool", "dedicated"));
            sleep(hours(1)).await;
            rig.sandbox.deploy(big("web", 1).selecting("pool", "shared"));
            sleep(secs(75)).await;
            assert_eq!((cloud.instances().len(), rig.pending()), (1, 1));
        });
    }
}

fn hiccup_during_the_drain(hiccup: Hiccup) {
    play(|rig| async move {
        rig.two_servers(small("web", 3).max_unavailable(1)).await;
        let replica = rig.start(brisk());
        rig.until_evicting().await;
        replica.hiccup(hiccup, secs(8));
        rig.until_gone("spare", mins(3)).await;
        assert_eq!(rig.removals_begun(), 1);
    });
}

#[test]
fn seconds_of_failed_reads_do_not_undo_a_drain() {
    hiccup_during_the_drain(Hiccup::Reads);
}

#[test]
fn a_forbidden_eviction_that_passes_does_not_undo_a_drain() {
    hiccup_during_the_drain(Hiccup::Evictions);
}

#[test]
fn servers_of_a_group_that_left_the_settings_are_named_and_count_toward_the_price_cap() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("old", 8.0), pool("new", 10.0)]);
        let mut settings = brisk();
        settings.limits.max_monthly_price = Some(30.0);
        rig.start(settings);
        rig.sandbox.deploy(big("web", 2));
        rig.until_all_run(mins(2)).await;
        let strays = names(&cloud);
        rig.retire(&cloud, "old", vec![pool("new", 10.0)]);
        sleep(mins(5)).await;
        rig.sandbox.scale("web", 5);
        sleep(mins(30)).await;
        assert_eq!((cloud.instances().len(), rig.plan().totals.price[0].monthly.round()), (3, 26.0));
        assert!(strays.iter().all(|name| rig.is_named_as_stray(name)));
    });
}

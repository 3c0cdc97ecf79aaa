//! Data stays unless its owner's consent stands at the last moment.

use tidewater_core::cluster::{Cluster, NodeEdit};
use tidewater_core::names::{RELEASED_VOLUMES, SAFE_TO_EVICT_LOCAL_VOLUMES};
use tidewater_sandbox::{Disk, Workload};
use tidewater_sim::Key;
use tidewater_sim::wire::{Volume, VolumeNodeAffinity};
use tidewater_simulated::SimulatedCloud;

use super::{brisk, database, small};
use crate::rig::catalogue::{pool, with_drivers_zone};
use crate::rig::{Consent, Deed, Rig, hours, mins, play, secs, sleep};

const CLAIM: &str = "data-db-0";

/// `db-0` has a local volume on `spare`. A slow neighbour makes a drain last after `db-0` has been replaced.
async fn consenting_scene(rig: &Rig, place: Consent) -> SimulatedCloud {
    let by_pods = matches!(place, Consent::Pods | Consent::Template);
    let set = database(Disk::Local).annotated(SAFE_TO_EVICT_LOCAL_VOLUMES, if by_pods { "data" } else { "" });
    rig.sandbox.deploy(small("slow", 1).with(|template| template.spec.termination_grace_period_seconds = Some(90)));
    let cloud = rig.two_servers(set).await;
    rig.set_consent(CLAIM, place, true);
    cloud
}

fn claims_deleted(rig: &Rig) -> usize {
    rig.times_did(|deed| matches!(deed, Deed::DeleteClaim { .. })).len()
}

async fn assert_data_stays(rig: &Rig) {
    sleep(hours(1)).await;
    assert!(rig.node("spare").is_some() && !rig.is_tainted("spare"), "the server does not stay");
    assert_eq!(claims_deleted(rig), 0);
}

#[test]
fn consent_in_any_place_lets_the_claim_and_its_server_go() {
    for place in [Consent::Claim, Consent::Volume, Consent::Template] {
        play(|rig| async move {
            consenting_scene(&rig, place).await;
            rig.start(brisk());
            rig.until_gone("spare", mins(10)).await;
            assert_eq!((claims_deleted(&rig), rig.pending()), (1, 0));
        });
    }
}

fn withdraw_during_the_drain(place: Consent) {
    for wait in [secs(5), secs(60), secs(88)] {
        // Once `db-0` is replaced, a pod that was changed before that no longer has a say.
        if place == Consent::Pods && wait < secs(30) {
            continue;
        }
        play(|rig| async move {
            consenting_scene(&rig, place).await;
            rig.start(brisk());
            rig.until_evicting().await;
            sleep(wait).await;
            rig.set_consent(CLAIM, place, false);
            sleep(mins(3)).await;
            assert_eq!((claims_deleted(&rig), rig.terminations().len()), (0, 0));
        });
    }
}

#[test]
fn consent_that_is_withdrawn_from_the_claim_during_the_drain_keeps_the_data() {
    withdraw_during_the_drain(Consent::Claim);
}

#[test]
fn consent_that_is_withdrawn_from_the_volume_during_the_drain_keeps_the_data() {
    withdraw_during_the_drain(Consent::Volume);
}

#[test]
fn consent_that_is_withdrawn_from_the_pod_during_the_drain_keeps_the_data() {
    withdraw_during_the_drain(Consent::Pods);
}

#[test]
fn consent_that_is_withdrawn_from_the_template_during_the_drain_keeps_the_data() {
    withdraw_during_the_drain(Consent::Template);
}

#[test]
fn consent_that_is_withdrawn_while_the_claim_waits_its_turn_keeps_that_claim() {
    play(|rig| async move {
        rig.two_servers(Workload::stateful_set("db", 8, Disk::Local).requests(100, 128)).await;
        let claims: Vec<_> = (0..8).map(|number| format!("data-db-{number}")).collect();
        claims.iter().for_each(|claim| rig.set_consent(claim, Consent::Claim, true));
        rig.weather().latency = secs(1) / 10;
        rig.start(brisk());
        while claims_deleted(&rig) == 0 && rig.elapsed() < mins(30) {
            sleep(secs(1) / 100).await;
        }
        claims.iter().for_each(|claim| rig.set_consent(claim, Consent::Claim, false));
        sleep(mins(10)).await;
        assert!((1..8).contains(&claims_deleted(&rig)) && rig.terminations().is_empty());
    });
}

#[test]
fn a_claim_that_is_replaced_by_a_namesake_is_judged_anew() {
    for (place, keeps_consent) in [(Consent::Claim, false), (Consent::Claim, true), (Consent::Template, true)] {
        play(|rig| async move {
            consenting_scene(&rig, place).await;
            rig.start(brisk());
            rig.until_evicting().await;
            sleep(secs(60)).await;
            rig.replace_claim(CLAIM, keeps_consent);
            sleep(hours(2)).await;
            assert_eq!((rig.node("spare").is_none(), rig.pending()), (keeps_consent, 0));
        });
    }
}

#[test]
fn a_borrower_cannot_give_consent() {
    play(|rig| async move {
        rig.two_servers(database(Disk::Local)).await;
        rig.sandbox.scale("db", 0);
        rig.borrow_claim("backup", CLAIM);
        sleep(mins(1)).await;
        rig.start(brisk());
        assert_data_stays(&rig).await;
    });
}

#[test]
fn a_pod_that_only_has_the_owners_name_cannot_give_consent() {
    play(|rig| async move {
        rig.two_servers(database(Disk::Local)).await;
        rig.sandbox.scale("db", 0);
        sleep(mins(1)).await;
        rig.plant_namesake("db");
        rig.start(brisk());
        assert_data_stays(&rig).await;
    });
}

fn keep_data_of(disk: Disk) {
    play(|rig| async move {
        rig.two_servers(database(disk)).await;
        let replica = rig.start(brisk());
        assert_data_stays(&rig).await;
        rig.sandbox.scale("db", 0);
        assert_data_stays(&rig).await;
        replica.kill(secs(5));
        assert_data_stays(&rig).await;
    });
}

#[test]
fn a_host_path_volume_without_an_affinity_keeps_its_server_even_after_its_pod() {
    keep_data_of(Disk::HostPath);
}

#[test]
fn a_local_volume_with_a_broad_affinity_keeps_its_server_even_after_its_pod() {
    keep_data_of(Disk::LocalInZone);
}

#[test]
fn a_host_path_volume_keeps_every_server_that_it_was_used_on_and_no_other() {
    play(|rig| async move {
        let cloud = rig.two_servers(database(Disk::HostPath)).await;
        let mut settings = brisk();
        settings.scale_down.unneeded_time = Some(mins(10));
        rig.start(settings);
        ["second", "unused"].into_iter().for_each(|name| drop(rig.add_server(&cloud, "cheap", name)));
        sleep(mins(3)).await;
        rig.land(database(Disk::HostPath), "second");
        rig.sandbox.cluster().with(|store| store.delete_pod(&Key::new("default", "db-0"), None));
        sleep(mins(3)).await;
        rig.sandbox.scale("db", 0);
        sleep(hours(1)).await;
        assert_eq!(super::names(&cloud), ["spare", "busy", "second"]);
    });
}

#[test]
fn a_network_volume_in_a_zone_of_its_drivers_keeps_no_idle_server_and_never_loses_its_claim() {
    for is_called_disposable in [false, true] {
        play(|rig| async move {
            let cloud = rig.add_cloud("a", vec![with_drivers_zone(pool("cheap", 8.0))]);
            rig.start(brisk());
            rig.sandbox.deploy(database(Disk::NetworkInDriversZone));
            rig.until_all_run(mins(2)).await;
            rig.set_consent(CLAIM, Consent::Claim, is_called_disposable);
            rig.sandbox.scale("db", 0);
            rig.within(mins(30), "the idle server goes", || cloud.instances().is_empty()).await;
            sleep(mins(1)).await;
            rig.sandbox.scale("db", 1);
            rig.until_all_run(mins(2)).await;
            assert_eq!(claims_deleted(&rig), 0);
        });
    }
}

#[test]
fn a_stalled_watch_hides_no_new_local_volume() {
    play(|rig| async move {
        rig.two_servers(small("web", 0)).await;
        let replica = rig.start(brisk());
        sleep(secs(20)).await;
        replica.stall_watches(mins(10));
        rig.leave_results("results", "spare");
        assert_data_stays(&rig).await;
    });
}

#[test]
fn a_claim_stays_if_its_volume_is_freed_from_the_node_during_the_drain() {
    play(|rig| async move {
        consenting_scene(&rig, Consent::Claim).await;
        rig.start(brisk());
        rig.until_evicting().await;
        rig.sandbox.cluster().with(|store| {
            let mut volume = store.all::<Volume>().next().unwrap().clone();
            volume.spec.node_affinity = VolumeNodeAffinity::default();
            store.put(volume);
        });
        sleep(mins(3)).await;
        assert_eq!(claims_deleted(&rig), 0);
    });
}

#[test]
fn a_consent_that_an_interrupted_removal_recorded_is_taken_back() {
    play(|rig| async move {
        rig.two_servers(database(Disk::Local)).await;
        let volume = rig.sandbox.cluster().with(|store| store.all::<Volume>().next().unwrap().metadata.name.clone());
        let begin = NodeEdit::BeginRemoval { at: rig.now(), cordon: true };
        for edit in [begin, NodeEdit::ReleaseVolume(volume.into())] {
            rig.sandbox.cluster().edit_node("spare", &edit).await.unwrap();
        }
        rig.start(brisk());
        assert_data_stays(&rig).await;
        assert_eq!(rig.node("spare").unwrap().metadata.annotation(RELEASED_VOLUMES), Some(""));
    });
}

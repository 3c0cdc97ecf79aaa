//! Replicas, signals, permissions and providers that misbehave.

use tidewater_core::Settings;
use tidewater_core::cluster::{Cluster, Lease};
use tidewater_sandbox::Workload;
use tidewater_sim::Key;
use tidewater_sim::wire::Kind;
use tidewater_simulated::{Call, Fault, SimulatedCloud, provider_id};

use super::{big, brisk, small};
use crate::rig::catalogue::pool;
use crate::rig::{Break, Replica, Rig, mins, play, secs, settings, sleep};

fn elected() -> Settings {
    let mut settings = brisk();
    settings.leader_election.enabled = true;
    settings
}

fn leads(replica: &Replica) -> bool {
    replica.handle().is_some_and(|handle| handle.status().leading)
}

async fn leader_and_standby(rig: &Rig) -> (Replica, Replica) {
    let leader = rig.start(elected());
    sleep(secs(5)).await;
    let standby = rig.start(elected());
    sleep(secs(5)).await;
    assert!(leads(&leader) && !leads(&standby));
    (leader, standby)
}

#[test]
fn nothing_is_done_while_cluster_autoscaler_renews_the_lease() {
    play(|rig| async move {
        rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        let (cluster, key) = (rig.sandbox.cluster(), Key::new("kube-system", "cluster-autoscaler"));
        let mut lease = Lease { holder: "cluster-autoscaler-0".into(), duration: secs(15), ..Lease::default() };
        rig.sandbox.deploy(big("web", 1));
        for round in 0..100 {
            lease = cluster.put_lease(&key, &Lease { renewed: Some(rig.now()), ..lease }).await.unwrap();
            if round == 0 {
                rig.start(elected());
            }
            sleep(secs(2)).await;
        }
        assert!(rig.launches().is_empty());
        rig.until_all_run(secs(90)).await;
    });
}

#[test]
fn a_leader_that_cannot_renew_stops_before_its_lease_ends() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        let (leader, standby) = leader_and_standby(&rig).await;
        // The leader goes on repeating this order for as long as it believes that it may.
        cloud.inject(Fault::RateLimited(secs(1)));
        rig.sandbox.deploy(big("web", 1));
        sleep(secs(1)).await;
        leader.partition(mins(5));
        rig.within(secs(11), "the leader stops", || !leader.exits().is_empty()).await;
        assert!(!leads(&standby));
        cloud.heal_all();
        rig.until_all_run(mins(3)).await;
        assert_eq!(cloud.bill().instances, 1);
    });
}

#[test]
fn sigterm_undoes_the_drain_and_hands_over_at_once() {
    play(|rig| async move {
        rig.two_servers(small("web", 1)).await;
        let (leader, standby) = leader_and_standby(&rig).await;
        rig.until_tainted("spare").await;
        standby.kill(secs(3));
        leader.terminate(mins(10));
        sleep(secs(2)).await;
        assert!(!rig.is_tainted("spare"));
        rig.within(secs(4), "the standby leads", || leads(&standby)).await;
        rig.until_gone("spare", mins(10)).await;
    });
}

#[test]
fn a_provider_that_hangs_or_panics_delays_no_other_and_is_used_again_once_it_works() {
    let calls = [Call::Groups, Call::Inventory, Call::Launch];
    for fault in calls.map(Fault::Hang).into_iter().chain(calls.map(Fault::Panic)) {
        play(|rig| async move {
            let broken = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
            rig.add_cloud("b", vec![pool("dear", 35.0)]);
            broken.inject(fault);
            let replica = rig.start(settings());
            rig.sandbox.deploy(big("stuck", 1).selecting("pool", "cheap"));
            sleep(mins(1)).await;
            rig.sandbox.deploy(big("web", 1).selecting("pool", "dear"));
            sleep(secs(65)).await;
            assert_eq!(rig.pending(), 1);

            broken.heal_all();
            rig.until_all_run(mins(30)).await;
            assert_eq!((broken.bill().instances, replica.exits().len()), (1, 0));
        });
    }
}

#[test]
fn a_view_that_stays_stale_is_unhealthy() {
    play(|rig| async move {
        let (_, replica) = rig.usual(vec![pool("cheap", 8.0)]);
        sleep(mins(30)).await;
        let health = || replica.handle().unwrap().health();
        assert_eq!(health(), Ok(()));
        replica.break_watch(Kind::Pod, mins(20), Break::Resume);
        sleep(mins(17)).await;
        assert!(health().is_err());
        sleep(mins(4)).await;
        assert_eq!(health(), Ok(()));
    });
}

#[test]
fn a_missing_permission_is_named_at_start() {
    play(|rig| async move {
        rig.sandbox.cluster().deny("watch", "pods");
        let (_, replica) = rig.usual(vec![pool("cheap", 8.0)]);
        sleep(secs(2)).await;
        assert!(replica.exits()[0].contains("watch pods"), "{:?}", replica.exits());
    });
}

#[test]
fn any_provider_scales_the_sandbox() {
    tidewater_sandbox::run(|sandbox| async move {
        let clock = tidewater_simulated::tokio_clock(tidewater_sandbox::START);
        sandbox.add_provider("mine", SimulatedCloud::new(vec![pool("cheap", 8.0)]).with_clock(clock), provider_id);
        let _autoscaler = sandbox.start(Settings::default()).await.unwrap();
        sandbox.deploy(Workload::job("sum", 2, mins(10)).requests(3000, 1024));
        sleep(mins(2)).await;
        assert_eq!((sandbox.nodes().len(), sandbox.pending_pods().len()), (2, 0));
        sleep(mins(60)).await;
        assert!(sandbox.nodes().is_empty());
    });
}

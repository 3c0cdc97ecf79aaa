use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::cluster::script::{Reply, serve};
use crate::cluster::stub::StubCluster;

const SECOND: Duration = Duration::from_secs(1);

fn key() -> Key {
    Key::new("kube-system", "lease")
}

fn elector(cluster: impl Cluster, identity: &str) -> Elector {
    let clock = Clock::starting_at(Timestamp::UNIX_EPOCH);
    Elector::new(Arc::new(cluster), key(), LeaderElection::default(), identity.into(), clock)
}

async fn leader_and_standby() -> (StubCluster, Elector, Elector) {
    let cluster = StubCluster::default();
    let (mut leader, standby) = (elector(cluster.clone(), "a"), elector(cluster.clone(), "b"));
    assert!(!leader.leadership().holds());
    leader.acquire().await;
    assert!(leader.leadership().holds());
    (cluster, leader, standby)
}

async fn stored(cluster: &StubCluster) -> Lease {
    cluster.lease(&key()).await.unwrap().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_standby_waits_while_the_leader_renews_however_often_both_are_interrupted() {
    let (_, mut leader, mut standby) = leader_and_standby().await;
    for _ in 0..200 {
        let (kept, acquired) = tokio::join!(timeout(SECOND / 3, leader.keep()), timeout(SECOND / 3, standby.acquire()));
        assert!(kept.is_err() && acquired.is_err() && leader.leadership().holds());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_leader_stops_before_the_standby_takes_over() {
    let (cluster, mut leader, mut standby) = leader_and_standby().await;
    assert!(timeout(10 * SECOND, standby.acquire()).await.is_err());
    assert!(!leader.leadership().holds());
    assert!(timeout(4 * SECOND, standby.acquire()).await.is_err());
    timeout(3 * SECOND, standby.acquire()).await.unwrap();
    assert_eq!(leader.keep().await, "the Lease kube-system/lease was not renewed within 10s");
    let lease = stored(&cluster).await;
    assert_eq!((lease.holder.as_str(), lease.transitions), ("b", 1));
}

#[tokio::test(start_paused = true)]
async fn the_holders_clock_plays_no_part_but_its_duration_does() {
    for renewed in [Timestamp::MIN, Timestamp::MAX] {
        let (cluster, began) = (StubCluster::default(), Instant::now());
        let theirs =
            Lease { holder: "other".into(), duration: 40 * SECOND, renewed: Some(renewed), ..Lease::default() };
        cluster.put_lease(&key(), &theirs).await.unwrap();
        elector(cluster, "a").acquire().await;
        assert_eq!(began.elapsed(), 40 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn a_released_lease_is_taken_at_once_and_only_its_holder_can_release_it() {
    let (cluster, mut leader, mut standby) = leader_and_standby().await;
    standby.release().await;
    assert_eq!(stored(&cluster).await.holder, "a");
    leader.release().await;
    assert!(!leader.leadership().holds());
    timeout(SECOND, standby.acquire()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_leader_survives_an_edit_of_the_lease_but_not_a_new_holder() {
    let (cluster, mut leader, _) = leader_and_standby().await;
    cluster.put_lease(&key(), &stored(&cluster).await).await.unwrap();
    assert!(timeout(31 * SECOND, leader.keep()).await.is_err());
    cluster.put_lease(&key(), &Lease { holder: "b".into(), ..stored(&cluster).await }).await.unwrap();
    assert_eq!(timeout(2 * SECOND, leader.keep()).await.unwrap(), "the Lease kube-system/lease is now held by b");
    assert!(!leader.leadership().holds());
}

#[tokio::test(start_paused = true)]
async fn a_slow_answer_lengthens_the_term_by_half_the_margin_at_most() {
    let (mut leader, began) = (elector(serve([Reply::error(404), ours_after(4)]).0, "a"), Instant::now());
    leader.acquire().await;
    assert!(leader.keep().await.ends_with("not renewed within 10s: the API server did not answer in time"));
    assert_eq!(began.elapsed(), Duration::from_millis(12_500));
}

fn ours_after(seconds: u64) -> Reply {
    Reply::stream().then(seconds, json!({"metadata": {"resourceVersion": "1"}, "spec": {"holderIdentity": "a"}}))
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_kept_through_slow_answers_a_dead_connection_and_throttling() {
    let troubles: [(fn() -> Reply, usize); 3] =
        [(|| ours_after(6), 40), (|| Reply::stream().then_silence(), 1), (|| Reply::throttled(3), 2)];
    for (trouble, count) in troubles {
        let replies = (0..count).map(|_| trouble()).chain((0..40).map(|_| ours_after(0)));
        let mut leader = elector(serve([Reply::error(404), ours_after(0)].into_iter().chain(replies)).0, "a");
        leader.acquire().await;
        assert!(timeout(60 * SECOND, leader.keep()).await.is_err(), "{count}");
    }
}

#[tokio::test(start_paused = true)]
async fn deleting_the_lease_does_not_cut_its_holders_term_short() {
    let held = Reply::ok(json!({"spec": {"holderIdentity": "other", "leaseDurationSeconds": 15}}));
    let (cluster, requests) = serve([held].into_iter().chain((0..10).map(|_| Reply::error(404))));
    assert!(timeout(15 * SECOND, elector(cluster, "a").acquire()).await.is_err());
    assert!(requests.lines().iter().all(|line| line.starts_with("GET")));
}

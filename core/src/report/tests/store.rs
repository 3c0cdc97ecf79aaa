use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};

use super::*;
use crate::cluster::ConfigMap;
use crate::cluster::script::{Reply, serve};
use crate::names::STATE_KEY;
use crate::report::status::LAST_UPDATED;

/// Each call returns the writes since the last.
fn writes(bench: &Bench) -> impl FnMut() -> Vec<ConfigMap> + use<> {
    let mut watch = bench.cluster.watch_config_map(&"kube-system/cluster-autoscaler-status".into());
    move || std::iter::from_fn(|| watch.next().now_or_never().flatten()).flatten().collect()
}

fn document(written: &ConfigMap) -> Value {
    serde_saphyr::from_str(&written.data["status"]).unwrap()
}

fn lost(second: i64) -> Arc<Memory> {
    Arc::new(Memory::lost(Timestamp::from_second(second).unwrap()))
}

#[test]
fn the_status_has_cluster_autoscalers_schema() {
    Bench::run(Settings::default(), async |bench| {
        let mut writes = writes(&bench);
        bench.plan(&buying(1)).await;
        pass(0.2).await;
        let written = &writes()[0];
        assert_eq!(written.annotations[LAST_UPDATED], "2027-01-15 08:00:00.15 +0000 UTC");
        let (status, time) = (document(written), "2027-01-15T08:00:00Z");
        assert_eq!(status["autoscalerStatus"], "Running");
        assert_eq!(status["clusterWide"]["scaleUp"]["status"], "InProgress");
        let unready = json!({"total": 0, "resourceUnready": 0});
        let registered = json!({"total": 1, "ready": 1, "notStarted": 0, "suspended": 0, "unready": unready});
        let health = json!({
            "status": "Healthy", "cloudProviderTarget": 3, "minSize": 0, "maxSize": 9,
            "nodeCounts": {"registered": registered, "unregistered": 0, "longUnregistered": 0},
            "lastProbeTime": time, "lastTransitionTime": time,
        });
        assert_eq!(
            (&status["nodeGroups"][0]["name"], &status["nodeGroups"][0]["health"]),
            (&json!("workers"), &health)
        );
    });
}

#[test]
fn the_status_is_written_when_it_changes_and_otherwise_once_a_minute() {
    Bench::run(Settings::default(), async |bench| {
        let mut writes = writes(&bench);
        for _ in 0..90 {
            bench.plan(&quiet()).await;
            pass(0.7).await;
        }
        assert_eq!(writes().len(), 2);

        let mut held = quiet();
        held.groups[0].offerings[0].hold =
            Some(Hold { cause: HoldCause::OutOfStock, message: "none".into(), until: None });
        bench.plan(&buying(1)).await;
        bench.plan(&held).await;
        pass(3.0).await;
        let [written] = &writes()[..] else { panic!("one write was due") };
        let group = &document(written)["nodeGroups"][0];
        assert_eq!(group["scaleUp"]["backoffInfo"], json!({"errorCode": "outOfStock", "errorMessage": "none"}));
        assert_eq!(group["scaleUp"]["lastTransitionTime"], "2027-01-15T08:01:03Z");
        assert_eq!(group["health"]["lastTransitionTime"], "2027-01-15T08:00:00Z");
    });
}

#[test]
fn the_status_gives_way_to_the_state_and_both_fit_a_config_map() {
    Bench::run(Settings::default(), async |bench| {
        let mut writes = writes(&bench);
        let mut plan = quiet();
        let group = plan.groups.remove(0);
        plan.groups.extend((0..1500).map(|number| GroupReport { name: format!("pool-{number:04}"), ..group.clone() }));
        plan.groups[1499].offerings[0].hold = Some(Hold { cause: HoldCause::Quota, message: "no".into(), until: None });
        bench.plan(&plan).await;
        for (name_length, fits) in [(500_000, true), (2_000_000, false)] {
            let mut memory = Memory::default();
            memory.group(&"x".repeat(name_length));
            bench.reporter.do_send(Remember(Arc::new(memory.clone())));
            pass(1.0).await;
            let written = writes().pop().unwrap();
            assert!(written.data.values().map(String::len).sum::<usize>() < 1 << 20);
            let stored = Memory::from_stored(&written.data[STATE_KEY]).unwrap();
            assert_eq!((stored.groups == memory.groups, stored.lost_at.is_none()), (fits, fits));
            assert!(written.data["status"].contains("pool-1499") && written.data["status"].contains("are left out"));
        }
    });
}

#[test]
fn changes_to_the_memory_are_gathered_and_written_promptly() {
    Bench::run(Settings::default(), async |bench| {
        let mut states = {
            let mut writes = writes(&bench);
            move || writes().into_iter().map(|written| written.data[STATE_KEY].clone()).collect::<Vec<_>>()
        };
        for round in [10, 20] {
            for second in 1..=round {
                bench.reporter.do_send(Remember(lost(second)));
                pass(0.005).await;
            }
            pass(0.2).await;
            assert_eq!(states(), [lost(round).to_stored()]);
        }
        bench.reporter.do_send(Remember(lost(99)));
        bench.reporter.send(Flush).await.unwrap();
        assert_eq!(states(), [lost(99).to_stored()]);

        bench.reporter.do_send(Remember(lost(100)));
        bench.reporter.do_send(Stop);
        pass(100.0).await;
        assert!(states().is_empty());
    });
}

#[test]
fn a_failed_write_is_repeated_and_a_flush_does_not_hang() {
    Bench::run(Settings::default(), async |mut bench| {
        let (cluster, requests) =
            serve([Reply::error(500), Reply::error(500), Reply::error(404), Reply::ok(json!({}))]);
        bench.restart(|setup| setup.cluster = Arc::new(cluster));
        bench.reporter.do_send(Remember(lost(1)));
        pass(1.0).await;
        assert_eq!(requests.body(3)["data"][STATE_KEY], lost(1).to_stored());
        assert!(bench.setup.metrics.encode().contains("tidewater_failed_reports_total{kind=\"status\"} 2\n"));

        bench.reporter.do_send(Remember(lost(2)));
        assert!(tokio::time::timeout(Duration::from_secs(4), bench.reporter.send(Flush)).await.is_ok());
    });
}

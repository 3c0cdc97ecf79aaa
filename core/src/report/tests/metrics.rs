use prometheus_client::metrics::counter::Counter;
use tidewater_provider::{
    Group, Instance, Inventory, NodeMatch, Order, Provider, ProviderError, Registry, async_trait,
};

use super::*;

#[track_caller]
fn assert_serves(metrics: &Metrics, expected: &[&str]) {
    let text = metrics.encode();
    for line in expected {
        assert!(text.lines().any(|served| served == *line), "{line} is not in\n{text}");
    }
}

/// Every metric has a series after this.
async fn a_busy_day(bench: &Bench) {
    let (group, offering, error) = (|| "workers".into(), || "cx33".into(), ProviderError::out_of_stock("none"));
    bench.happen(Happening::Launched { group: group(), offering: offering(), count: 2 }).await;
    for sent in [true, false] {
        let error = error.clone();
        bench.happen(Happening::LaunchFailed { group: group(), offering: offering(), count: 1, error, sent }).await;
    }
    bench.happen(Happening::Removed { removal: removal() }).await;
    bench
        .plan(&Plan { nodes: [Keep::Annotated, Keep::GroupGone].map(|keep| keeping(keep).nodes).concat(), ..buying(3) })
        .await;
}

#[test]
fn counters_follow_happenings_and_gauges_the_latest_plan() {
    let mut settings = Settings::default();
    settings.reporting.per_group_metrics = true;
    Bench::run(settings, async |bench| {
        a_busy_day(&bench).await;
        let metrics = &bench.setup.metrics;
        assert_serves(
            metrics,
            &[
                "cluster_autoscaler_scaled_up_nodes_total 2",
                "tidewater_stray_instance{name=\"old\",cause=\"group_gone\"} 1",
                "cluster_autoscaler_scaled_down_nodes_total{reason=\"empty\"} 1",
                "cluster_autoscaler_failed_scale_ups_total{reason=\"cloudProviderError\"} 1",
                "cluster_autoscaler_nodes_count{state=\"ready\"} 1",
                "cluster_autoscaler_unschedulable_pods_count{type=\"unschedulable\"} 3",
                "cluster_autoscaler_unremovable_nodes_count{reason=\"1\"} 1",
                "cluster_autoscaler_node_group_max_count{node_group=\"workers\"} 9",
                "tidewater_stock_outs_total{group=\"workers\",offering=\"cx33\"} 1",
                "tidewater_fleet_price_hourly{currency=\"EUR\"} 0.5",
                "tidewater_reaction_seconds_count 3",
                "tidewater_leader 1",
            ],
        );
        bench.plan(&Plan::default()).await;
        assert!(!metrics.encode().contains("node_group=\"workers\""));
    });
}

#[test]
fn a_stale_view_is_activity_but_no_success() {
    Bench::run(Settings::default(), async |bench| {
        bench.plan(&quiet()).await;
        bench.plan(&Plan { halt: Some(Halt::StaleView { cause: "pods".into() }), ..quiet() }).await;
        bench.setup.metrics.touch(START + Duration::from_secs(5));
        assert_serves(
            &bench.setup.metrics,
            &[
                "cluster_autoscaler_last_activity{activity=\"main\"} 1800000005",
                "cluster_autoscaler_last_activity{activity=\"mainSuccessful\"} 1800000000",
                "cluster_autoscaler_cluster_safe_to_autoscale 0",
                "tidewater_halted{cause=\"stale_view\"} 1",
            ],
        );
    });
}

#[test]
fn each_metric_is_in_the_classic_format_and_in_the_manual() {
    let mut settings = Settings::default();
    settings.reporting.per_group_metrics = true;
    Bench::run(settings, async |bench| {
        a_busy_day(&bench).await;
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/monitoring.md")).unwrap();
        let sample = regex::Regex::new(r#"^[a-z_]+(\{([a-z_]+="[^"]*",?)+\})? [0-9.e]+$"#).unwrap();
        for line in bench.setup.metrics.encode().lines() {
            match line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
                Some((name, kind)) => {
                    assert!(["counter", "gauge", "histogram"].contains(&kind), "{line}");
                    let short = name.trim_start_matches("cluster_autoscaler_").trim_start_matches("tidewater_");
                    assert!(manual.contains(&format!("`{short}")), "{name} is not in the manual");
                }
                None => assert!(line.starts_with('#') || sample.is_match(line), "{line}"),
            }
        }
    });
}

/// A cloud with nothing but a metric.
struct Counting;

#[async_trait]
impl Provider for Counting {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        Ok(Vec::new())
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        Ok(Inventory::default())
    }

    async fn launch(&self, _: &Order) -> Result<Vec<Instance>, ProviderError> {
        Ok(Vec::new())
    }

    async fn terminate(&self, _: &Instance) -> Result<(), ProviderError> {
        Ok(())
    }

    fn identify(&self, _: &str) -> NodeMatch {
        NodeMatch::Foreign
    }

    fn register_metrics(&self, registry: &mut Registry) {
        registry.register("calls", "Calls", Counter::<u64>::default());
        registry.register("waits", "Waits", Counter::<u64>::default());
    }
}

#[test]
fn two_accounts_of_one_cloud_share_a_family() {
    let providers = ["a", "b \"2\""].map(|name| (name.to_owned(), Arc::new(Counting) as Arc<dyn Provider>));
    let text = Metrics::new(&Settings::default(), &providers).encode();
    let family =
        "# TYPE calls counter\ncalls_total{provider=\"a\"} 0\ncalls_total{provider=\"b \\\"2\\\"\"} 0\n# HELP waits";
    assert!(text.contains(family) && text.ends_with("} 0\n# EOF\n"), "{text}");
    assert_eq!(text.matches("# HELP calls").count(), 1);
}

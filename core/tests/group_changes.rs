//! What the planner is shown while a provider's groups change.

use std::time::Duration;

use tidewater_core::Settings;
use tidewater_provider::{Group, NodeTemplate, Offering, Price};
use tidewater_sandbox::Workload;

fn group(name: &str, hourly: f64) -> Group {
    let price = Some(Price::hourly(hourly, "EUR"));
    Group::new(name, 0, 10, Offering::new(name, NodeTemplate::linux("amd64", 2, 4 << 30), price))
}

#[test]
fn the_instances_of_a_group_that_leaves_count_toward_the_price_limit_at_once() {
    tidewater_sandbox::run(|sandbox| async move {
        let cloud = sandbox.add_cloud("cloud", vec![group("old", 1.0), group("new", 1.1)]);
        let mut settings = Settings::default();
        settings.limits.max_monthly_price = Some(1.5 * 730.0);
        sandbox.deploy(Workload::deployment("web", 2).requests(1500, 512));
        let _autoscaler = sandbox.start(settings).await.unwrap();
        tokio::time::sleep(Duration::from_secs(310)).await;
        let groups = || cloud.instances().into_iter().map(|instance| instance.group).collect::<Vec<_>>();
        assert_eq!(groups(), ["old"]);

        cloud.set_groups(vec![group("new", 1.1)]);
        tokio::time::sleep(Duration::from_mins(5)).await;
        assert_eq!(groups(), ["old"]);
    });
}

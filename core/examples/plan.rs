//! The planner alone: no runtime, no cluster and no cloud. Prints what it would buy for some pending pods.

use std::sync::Arc;

use serde_json::json;
use tidewater_core::{Account, Plan, Settings, Situation, planner};
use tidewater_provider::{Group, Inventory, NodeTemplate, Offering, Price};
use tidewater_sim::{Snapshot, wire};

fn main() -> serde_json::Result<()> {
    let plan = plan()?;
    plan.purchases.iter().for_each(|purchase| println!("{purchase}"));
    plan.pods.iter().for_each(|set| println!("{} x {}m: {}", set.pods.len(), set.cpu, set.outcome));
    Ok(())
}

fn plan() -> serde_json::Result<Plan> {
    let pods = [("web-1", "1"), ("web-2", "1"), ("db", "7"), ("huge", "64")].map(|(name, cpu)| pod(name, cpu));
    let snapshot: Snapshot = pods.into_iter().collect::<Result<_, _>>()?;
    let account = Account {
        name: "acme".into(),
        groups: Arc::new(vec![group("small", 2, 0.01), group("large", 8, 0.05)]),
        inventory: Some(Arc::new(Inventory::default())),
        ..Account::default()
    };
    // No scheduler has seen these pods, so none is marked unschedulable.
    let situation = Situation { accounts: vec![account], assume_unschedulable: true, ..Situation::default() };
    Ok(planner::plan(&snapshot, &situation, &Settings::default()))
}

/// Objects are read from the API's own JSON.
fn pod(name: &str, cpu: &str) -> serde_json::Result<wire::Object> {
    let spec = json!({"containers": [{"resources": {"requests": {"cpu": cpu}}}]});
    serde_json::from_value(json!({"kind": "Pod", "metadata": {"namespace": "shop", "name": name}, "spec": spec}))
}

fn group(name: &str, cores: i64, hourly: f64) -> Group {
    let template = NodeTemplate::linux("amd64", cores, cores * (2 << 30));
    Group::new(name, 0, 10, Offering::new(name, template, Some(Price::hourly(hourly, "EUR"))))
}

#[test]
fn it_buys_one_node_of_each_group() {
    let mut bought: Vec<_> = plan().unwrap().purchases.into_iter().map(|each| (each.group, each.count)).collect();
    bought.sort();
    assert_eq!(bought, [("large".into(), 1), ("small".into(), 1)]);
}

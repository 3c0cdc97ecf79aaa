//! An autoscaler inside an ordinary tokio program, with the host's own expander.
//!
//! It makes a dry run on a cluster in memory or, with `--real`, on the current kubeconfig's.

use std::error::Error;
use std::sync::Arc;

use serde_json::json;
use tidewater_core::{Builder, Candidate, Clock, Expander, Plan, Settings};
use tidewater_provider::{Group, NodeTemplate, Offering, Price};
use tidewater_sandbox::MemoryCluster;
use tidewater_simulated::SimulatedCloud;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    let settings = Settings { dry_run: true, ..Settings::default() };
    let builder = if std::env::args().any(|argument| argument == "--real") {
        Builder::new(kube::Client::try_default().await?, settings)
    } else {
        Builder::with_cluster(cluster_with_a_pending_pod()?, settings)
    };
    let plan = first_plan(builder, cloud()).await?;
    println!("{} nodes, {} kinds of pending pod", plan.nodes.len(), plan.pods.len());
    plan.purchases.iter().for_each(|purchase| println!("{purchase}"));
    Ok(())
}

async fn first_plan(builder: Builder, cloud: SimulatedCloud) -> Result<Arc<Plan>> {
    let handle = builder.provider("acme", cloud).expander(ReservedFirst).start().await?;

    let mut events = handle.events();
    tokio::spawn(async move {
        while let Ok(event) = events.recv().await {
            println!("{event}");
        }
    });

    let mut plans = handle.plans();
    let plan = tokio::select! {
        plan = plans.wait_for(Option::is_some) => plan?.clone(),
        outcome = handle.stopped() => outcome.map(|()| None)?,
    };

    handle.set_limits("reserved", 0, 20)?;
    handle.pause(true);
    println!("{:?}", handle.status());
    handle.shutdown().await;
    Ok(plan.ok_or("it stopped before its first plan")?)
}

/// Uses capacity that is already paid for before any other, although its list price is higher.
struct ReservedFirst;

impl Expander for ReservedFirst {
    fn keep(&self, options: &[Candidate<'_>]) -> Vec<usize> {
        let reserved = options.iter().position(|option| option.group.name == "reserved");
        reserved.map_or_else(|| (0..options.len()).collect(), |place| vec![place])
    }
}

fn cloud() -> SimulatedCloud {
    let group = |(name, hourly)| {
        let template = NodeTemplate::linux("amd64", 4, 8 << 30);
        Group::new(name, 0, 10, Offering::new(name, template, Some(Price::hourly(hourly, "EUR"))))
    };
    SimulatedCloud::new([("on-demand", 0.02), ("reserved", 0.03)].map(group).into())
}

fn cluster_with_a_pending_pod() -> Result<Arc<MemoryCluster>> {
    let rejected = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    let pod = json!({
        "kind": "Pod",
        "metadata": {"namespace": "shop", "name": "web"},
        "spec": {"containers": [{"resources": {"requests": {"cpu": "1"}}}]},
        "status": {"phase": "Pending", "conditions": [rejected]},
    });
    let cluster = MemoryCluster::new(Clock::system());
    for object in [pod, json!({"kind": "Namespace", "metadata": {"name": "kube-system"}})] {
        let object = serde_json::from_value(object)?;
        cluster.with(|store| store.put_object(object));
    }
    Ok(Arc::new(cluster))
}

#[tokio::test(flavor = "multi_thread")]
async fn two_autoscalers_run_side_by_side_and_obey_the_expander() {
    let run = async || {
        let settings = Settings { dry_run: true, ..Settings::default() };
        let builder = Builder::with_cluster(cluster_with_a_pending_pod().unwrap(), settings);
        let plan = first_plan(builder, cloud()).await.unwrap();
        plan.purchases.iter().map(|purchase| (purchase.group.clone(), purchase.count)).collect::<Vec<_>>()
    };
    let expected = vec![("reserved".to_owned(), 1)];
    assert_eq!(tokio::join!(run(), run()), (expected.clone(), expected));
}

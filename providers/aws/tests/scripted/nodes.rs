//! Matching instances with Nodes, and dating them.

use tidewater_provider::{NodeMatch, Provider, Timestamp};

use crate::script::*;

const INSTANCES: &str = "DescribeInstances";
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// What EC2 knows of the group's first three instances.
fn launched_long_ago() -> Reply {
    let instance = |n| {
        format!(
            "<item><instanceId>i-workers-{n}</instanceId><privateDnsName>ip-10-0-0-{n}.ec2.internal</privateDnsName>
             <launchTime>{LONG_AGO}</launchTime></item>"
        )
    };
    let instances: String = (0..3).map(instance).collect();
    ec2("reservationSet", &format!("<instancesSet>{instances}</instancesSet>"))
}

#[tokio::test]
async fn an_instance_that_may_be_a_node_without_a_provider_id_is_not_taken_for_unused() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(1, &["InService"])]);
    for (provider_id, may_hold_data) in [("aws:///a/i-1", false), ("hcloud://1", false), ("k3s://ip-10-0-0-1", true)] {
        provider.identify(provider_id);
        assert_eq!(provider.inventory().await.unwrap().instances[0].has_volumes, may_hold_data, "{provider_id}");
    }
}

#[tokio::test]
async fn a_node_that_is_given_its_provider_id_late_stops_no_clean_up_for_good() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(1, &["InService"])]);
    let is_guarded = async || provider.inventory().await.unwrap().instances[0].has_volumes;
    provider.identify("");
    // Inventories without a plan between them say nothing of the Node.
    for _ in 0..5 {
        assert!(is_guarded().await);
    }
    for expected in [true, false] {
        provider.identify("aws:///a/i-workers-0");
        assert_eq!(is_guarded().await, expected);
    }
}

#[tokio::test]
async fn a_k3s_node_is_found_by_its_full_host_name() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(1, &["InService"])]);
    aws.on(INSTANCES, [launched_long_ago()]);
    assert_eq!(provider.inventory().await.unwrap().instances[0].name, "ip-10-0-0-0");
    assert_eq!(provider.identify("k3s://ip-10-0-0-0.ec2.internal"), NodeMatch::Instance("i-workers-0".into()));
    assert_eq!(provider.identify("k3s://ip-10-0-0-9.ec2.internal"), NodeMatch::ByName);
}

#[tokio::test]
async fn an_instance_from_a_warm_pool_is_as_old_as_its_membership() {
    let (aws, provider) = Script::start().await;
    aws.on(INSTANCES, [launched_long_ago()]);
    let began = Timestamp::now();
    let are_new = async |states: &[&str]| {
        aws.on(LIST, [workers(0, states)]);
        let instances = provider.inventory().await.unwrap().instances;
        instances.iter().map(|instance| instance.created.is_some_and(|created| created >= began)).collect::<Vec<_>>()
    };
    assert_eq!(are_new(&["InService", "Pending:Wait"]).await, [false, true]);
    assert_eq!(are_new(&["Warmed:Pending", "InService", "InService"]).await, [false, true, true]);
    assert_eq!(are_new(&["InService"]).await, [true]);
}

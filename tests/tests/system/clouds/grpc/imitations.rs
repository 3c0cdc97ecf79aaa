//! The externalgrpc provider against imitations of public servers: see `grpc_imitations.py`.

use std::time::Duration;

use serde_json::{Value, json};
use tidewater_grpc::{Grpc, Settings};
use tidewater_provider::{Instance, InstanceState, NodeMatch, Provider, conformance};
use tidewater_tests::wait;

use super::{connect, with_node};
use crate::clouds::grpc_server::GrpcServer;
use crate::clouds::{group, instances, up_to};

#[tokio::test]
async fn a_server_that_shows_changes_only_after_a_refresh_conforms() {
    let Some(server) = GrpcServer::imitating("Talos") else { return };
    conformance::run(&connect(&server), |instance| instance.id.clone()).await.unwrap();
    assert_eq!(server.reported("increased"), [1, 1, 1]);
}

#[tokio::test]
async fn nothing_is_read_while_a_refresh_has_emptied_the_cache() {
    let Some(server) = GrpcServer::imitating("Talos") else { return };
    let provider = connect(&server);
    provider.launch(&up_to(3, &group(&provider, "workers").await)).await.unwrap();
    let count = async || instances(&provider).await.len();
    let (first, _, second, third) = tokio::join!(count(), provider.groups(), count(), count());
    assert_eq!([first, second, third], [3; 3]);
}

#[tokio::test]
async fn an_increase_that_is_made_one_machine_at_a_time_counts_in_full() {
    let Some(server) = GrpcServer::imitating("Talos") else { return };
    let provider = Grpc::new(Settings::new(server.address())).unwrap();
    let order = up_to(4, &group(&provider, "workers").await);
    server.set("stalls_after", json!(1));
    assert_eq!(provider.launch(&order).await.unwrap().len(), 4);
    assert_eq!(provider.launch(&order).await.unwrap(), []);
    assert_eq!((server.reported("running").len(), instances(&provider).await.len()), (1, 4));

    server.set("stalls_after", json!(4));
    wait::until("the machines are made", || server.reported("running").len() == 4);
    let states: Vec<_> = instances(&provider).await.into_iter().map(|instance| instance.state).collect();
    assert_eq!((states, server.reported("increased")), (vec![InstanceState::Running; 4], vec![json!(4)]));
}

#[tokio::test]
async fn a_server_that_goes_by_an_annotation_deletes_the_node_and_its_place_is_not_refilled() {
    let Some(server) = GrpcServer::imitating("Annotated") else { return };
    let provider = connect(&server);
    let made = provider.launch(&up_to(2, &group(&provider, "workers").await)).await.unwrap();
    provider.terminate(&with_node(&made[0], "node-1")).await.unwrap();
    let mut counted = instances(&provider).await;
    counted.retain(|instance| instance.state != InstanceState::Terminating);
    assert_eq!(counted, made[1..]);
    wait::until("the machine is deleted", || server.reported("deleted") == [json!(made[0].id)]);
    assert_eq!(server.reported("node")[0]["annotations"], json!({"cluster.autoscaler.nodegroup/name": "workers"}));

    // Without a Node the server would answer, and do nothing.
    let error = provider.terminate(&made[1]).await.unwrap_err();
    assert!(error.message.contains("NodeGroupForNode does not count"), "{error}");
}

#[tokio::test]
async fn a_server_that_goes_by_names_has_its_nodes_matched_and_its_machines_deleted_by_name() {
    let Some(server) = GrpcServer::imitating("Containarium") else { return };
    let provider = connect(&server);
    let made = provider.launch(&up_to(2, &group(&provider, "workers").await)).await.unwrap();
    assert_eq!((made[0].name.as_str(), provider.identify("k3s://1")), ("1", NodeMatch::ByName));
    assert_eq!(provider.identify(&made[0].id), NodeMatch::Instance(made[0].id.clone()));
    provider.terminate(&with_node(&made[0], "1")).await.unwrap();
    provider.terminate(&made[1]).await.unwrap();
    assert_eq!(server.reported("deleted"), ["containarium://1", "containarium://2"]);
}

#[tokio::test]
async fn a_list_that_is_longer_than_the_target_does_not_inflate_an_increase() {
    let Some(server) = GrpcServer::imitating("Homelab") else { return };
    let provider = connect(&server);
    let order = up_to(instances(&provider).await.len() as u32 + 1, &group(&provider, "workers").await);
    for _ in 0..2 {
        provider.launch(&order).await.unwrap();
    }
    assert_eq!(server.reported("increased"), [1]);
}

#[tokio::test]
async fn a_deletion_that_outlasts_the_timeout_is_sent_once() {
    let Some(server) = GrpcServer::imitating("Talos") else { return };
    let provider = Grpc::new(Settings { timeout: Duration::from_secs(4), ..Settings::new(server.address()) }).unwrap();
    let made: Vec<Instance> = provider.launch(&up_to(1, &group(&provider, "workers").await)).await.unwrap();
    server.set("hold", json!("NodeGroupDeleteNodes"));
    for _ in 0..3 {
        provider.terminate(&made[0]).await.unwrap();
    }
    server.set("hold", Value::Null);
    wait::until("the machine is deleted", || !server.reported("deleted").is_empty());
    assert_eq!((server.reported("held").len(), instances(&provider).await), (1, Vec::new()));
}

//! The externalgrpc provider alone.

mod cluster;
mod imitations;

use std::time::Duration;

use serde_json::{Value, json};
use tidewater_grpc::{ClusterAutoscalerFlags, Grpc, Settings};
use tidewater_provider::{
    Effect, ErrorKind, GroupOptions, Instance, InstanceState, NodeTemplate, Price, Provider, ProviderError, Taint,
    conformance,
};
use tidewater_tests::port::Port;
use tidewater_tests::wait;

use super::grpc_server::{GrpcServer, template};
use super::{group, instances, up_to};

/// The instance as the core hands it to `terminate` when it has a Node.
fn with_node(instance: &Instance, name: &str) -> Instance {
    Instance { name: name.into(), node_labels: [("pool".into(), "workers".into())].into(), ..instance.clone() }
}

fn connect(server: &GrpcServer) -> Grpc {
    Grpc::new(Settings { timeout: wait::PATIENCE, ..Settings::new(server.address()) }).unwrap()
}

#[tokio::test]
async fn both_generations_conform_and_describe_a_group_alike() {
    for flags in [&[][..], &["--old"]] {
        let Some(server) = GrpcServer::start(flags) else { return };
        let provider = connect(&server);
        conformance::run(&provider, |instance| instance.id.clone()).await.unwrap();

        let workers = group(&provider, "workers").await;
        let template = &workers.offerings[0].template;
        assert_eq!((workers.min, workers.max), (0, 5));
        assert_eq!(workers.offerings[0].price, Some(Price::hourly(0.25, "XXX")));
        assert_eq!(Vec::from_iter(template.labels.keys()), ["kubernetes.io/os", "pool"]);
        assert_eq!(template.taints, [Taint::new("batch", "only", Effect::PreferNoSchedule)]);
        assert_eq!((template.allocatable["cpu"].millis(), template.capacity["memory"].units()), (3900, 8 << 30));

        // What the server leaves unset keeps our default, and does not become zero.
        assert_eq!(workers.options, GroupOptions::default());
        server.set("options", json!({"threshold": 0.7}));
        server.set("unneeded_seconds", json!(90));
        let (utilization_threshold, unneeded_time) = (Some(0.7), Some(Duration::from_secs(90)));
        let expected = GroupOptions { utilization_threshold, unneeded_time, ..GroupOptions::default() };
        assert_eq!(group(&provider, "workers").await.options, expected);
    }
}

#[tokio::test]
async fn mutual_tls_checks_both_sides() {
    let Some(server) = GrpcServer::start(&["--tls"]) else { return };
    conformance::run(&server.connect_as("client", "client"), |instance| instance.id.clone()).await.unwrap();
    server.connect_as("stranger", "client").groups().await.unwrap_err();
    connect(&server).groups().await.unwrap_err();
    let error = server.connect_as("client", "stranger").groups().await.unwrap_err();
    assert!(error.message.contains("certificate"), "{error}");
}

#[tokio::test]
async fn a_failed_listing_is_an_error_and_never_an_empty_list() {
    let Some(server) = GrpcServer::start(&[]) else { return };
    let provider = connect(&server);
    for method in ["Refresh", "NodeGroups", "NodeGroupNodes", "NodeGroupTargetSize"] {
        server.set("fail", json!({method: "UNKNOWN"}));
        assert!(provider.inventory().await.unwrap_err().message.contains(method));
    }
    server.set("fail", json!({"NodeGroups": "UNAVAILABLE"}));
    assert!(provider.groups().await.unwrap_err().message.contains("NodeGroups"));
}

#[tokio::test]
async fn a_server_that_is_not_up_yet_is_waited_for() {
    let closed = Port::reserve();
    let error = Grpc::new(Settings::new(closed.address().to_string())).unwrap().groups().await.unwrap_err();
    assert!(error.kind == ErrorKind::RateLimited && error.message.contains("refused"), "{error:?}");
}

#[tokio::test]
async fn optional_calls_may_be_missing_and_a_bad_group_disables_only_itself() {
    let Some(server) = GrpcServer::start(&[]) else { return };
    let provider = connect(&server);
    let listed = ["workers", "bad-memory", "no-template"].map(|id| json!({"id": id, "max": 5}));
    server.set("groups", [&listed[..], &[json!({"id": "upside-down", "min": 3, "max": -1})]].concat().into());
    server.set(
        "templates",
        json!({"workers": template("8Gi"), "bad-memory": template("8GB"), "upside-down": template("1")}),
    );
    let problems = provider.check().await;
    assert_eq!(problems.len(), 3, "{problems:?}");
    for (problem, cause) in problems.iter().zip(["memory: \"8GB\"", "NodeGroupTemplateNodeInfo", "3 to -1"]) {
        assert!(problem.contains(cause), "{problem}");
    }

    server.set("options", json!({"zero_or_max": true}));
    let all_or_nothing = group(&provider, "workers").await;
    assert!(all_or_nothing.offerings[0].disabled.is_some() && all_or_nothing.min == all_or_nothing.max);

    server.set("fail", json!({"NodeGroupTemplateNodeInfo": "UNIMPLEMENTED", "NodeGroupGetOptions": "UNIMPLEMENTED"}));
    let offering = group(&connect(&server), "workers").await.offerings.remove(0);
    assert_eq!((offering.template, offering.price, offering.disabled), (NodeTemplate::default(), None, None));
}

#[tokio::test]
async fn what_the_server_has_yet_to_make_is_counted_and_can_be_withdrawn_once() {
    let Some(server) = GrpcServer::start(&[]) else { return };
    let provider = connect(&server);
    server.set("makes_nothing", json!(true));
    let order = up_to(2, &group(&provider, "workers").await);
    let waiting = provider.launch(&order).await.unwrap();
    assert_eq!(provider.launch(&order).await.unwrap(), []);
    assert!(waiting.iter().all(|instance| instance.state == InstanceState::Placeholder));
    for _ in 0..2 {
        provider.terminate(&waiting[1]).await.unwrap();
    }
    assert_eq!(instances(&provider).await, waiting[..1]);
    assert_eq!((server.reported("increased"), server.reported("decreased")), (vec![json!(2)], vec![json!(-1)]));
}

#[tokio::test]
async fn deletions_name_the_node_and_happen_once_although_the_server_lags() {
    let Some(server) = GrpcServer::start(&[]) else { return };
    let provider = connect(&server);
    let workers = group(&provider, "workers").await;
    let running = provider.launch(&up_to(1, &workers)).await.unwrap().remove(0);
    server.set("instance_error", json!({"code": "SOLD_OUT", "message": "none left", "class": 1}));
    let failed = provider.launch(&up_to(2, &workers)).await.unwrap().remove(0);
    assert_eq!(failed.state, InstanceState::Failed(ProviderError::out_of_stock("SOLD_OUT: none left")));

    server.set("lists_the_deleted", json!(true));
    let joined = with_node(&running, "node-1");
    for instance in [&joined, &failed, &joined] {
        provider.terminate(instance).await.unwrap();
    }
    let reason = json!({"k8s.io/cluster-autoscaler/fake-node-reason": "create-error"});
    let expected = [
        json!({"providerId": "python://1", "name": "node-1", "labels": {"pool": "workers"}}),
        json!({"providerId": "python://2", "name": "python://2", "annotations": reason}),
    ];
    assert_eq!(server.reported("node"), expected);
    assert!(instances(&provider).await.iter().all(|instance| instance.state == InstanceState::Terminating));
}

#[tokio::test]
async fn an_increase_that_times_out_is_not_sent_twice() {
    let Some(server) = GrpcServer::start(&[]) else { return };
    let provider = Grpc::new(Settings::new(server.address())).unwrap();
    let order = up_to(2, &group(&provider, "workers").await);
    server.set("hold", json!("NodeGroupIncreaseSize"));
    let coming = provider.launch(&order).await.unwrap();
    assert_eq!((coming.len(), instances(&provider).await), (2, coming));
    // An error here would have the core hold back the server's other groups too.
    assert_eq!(provider.launch(&order).await.unwrap(), []);

    server.set("hold", Value::Null);
    wait::until("the first increase takes effect", || server.reported("running").len() == 2);
    assert_eq!(provider.launch(&order).await.unwrap(), []);
    assert_eq!(server.reported("increased"), [2]);
}

#[tokio::test]
async fn a_server_may_present_a_trusted_authoritys_certificate_if_it_is_valid_for_the_host() {
    for (flags, authority, problem) in [
        (&["--self-signed=127.0.0.1"][..], "own", None),
        (&["--self-signed=127.0.0.1"], "stranger", Some("put that very certificate in cacert")),
        (&["--self-signed=127.0.0.2"], "own", Some("not valid for name")),
        (&["--self-signed=127.0.0.1", "--expired"], "own", Some("expired")),
    ] {
        let Some(server) = GrpcServer::start(flags) else { return };
        match (server.connect_as("client", authority).groups().await, problem) {
            (Ok(_), None) => {}
            (Err(error), Some(problem)) if error.message.contains(problem) => {}
            (outcome, _) => panic!("{flags:?} against {authority}: {outcome:?}"),
        }
    }
}

#[tokio::test]
async fn a_failing_template_call_stops_no_group_that_has_a_node_or_had_a_template() {
    let Some(server) = GrpcServer::start(&[]) else { return };
    let provider = connect(&server);
    server.set("options", json!({"threshold": 0.2}));
    let before = group(&provider, "workers").await;
    provider.launch(&up_to(1, &before)).await.unwrap();
    for code in ["UNKNOWN", "UNAVAILABLE"] {
        server.set("fail", json!({"NodeGroupTemplateNodeInfo": code}));
        let fresh = group(&connect(&server), "workers").await;
        assert_eq!((&fresh.offerings[0].template, &fresh.offerings[0].disabled), (&NodeTemplate::default(), &None));
        assert!(fresh.remark.unwrap().contains("cannot grow from zero"));
    }
    for method in ["NodeGroupTemplateNodeInfo", "NodeGroupGetOptions", "PricingNodePrice"] {
        server.set("fail", json!({method: "UNAVAILABLE"}));
        assert_eq!(group(&provider, "workers").await, before);
    }
}

#[tokio::test]
async fn a_group_that_cannot_be_listed_keeps_its_instances_and_stops_no_other() {
    let Some(server) = GrpcServer::start(&[]) else { return };
    server.set("groups", json!([{"id": "workers", "max": 5}, {"id": "broken", "max": 5}]));
    server.set("templates", json!({"workers": template("8Gi"), "broken": template("8Gi")}));
    let provider = connect(&server);
    let made = provider.launch(&up_to(1, &group(&provider, "broken").await)).await.unwrap().remove(0);
    server.set("fail", json!({"NodeGroupNodes broken": "INTERNAL"}));
    assert_eq!(instances(&provider).await, [Instance { protected: true, ..made.clone() }]);
    assert!(group(&provider, "broken").await.offerings[0].disabled.is_some());
    assert_eq!(provider.terminate(&made).await.unwrap_err().kind, ErrorKind::OutcomeUnknown);
    assert_eq!(provider.launch(&up_to(1, &group(&provider, "workers").await)).await.unwrap().len(), 1);

    let restarted = connect(&server);
    assert_eq!(restarted.groups().await.unwrap().len(), 1);
    assert!(restarted.check().await[0].starts_with("broken: externalgrpc NodeGroupNodes failed"));
}

#[tokio::test]
async fn what_the_server_does_not_count_to_the_group_is_not_deleted() {
    let Some(server) = GrpcServer::start(&[]) else { return };
    let provider = connect(&server);
    let made = provider.launch(&up_to(1, &group(&provider, "workers").await)).await.unwrap().remove(0);
    server.set("disowns", json!(true));
    for instance in [&made, &with_node(&made, "node-1")] {
        assert_eq!(provider.terminate(instance).await.unwrap_err().kind, ErrorKind::Misconfigured);
    }
    assert_eq!(server.reported("deleted").len(), 0);
    server.set("fail", json!({"NodeGroupForNode": "UNIMPLEMENTED"}));
    provider.terminate(&made).await.unwrap();
    assert_eq!(server.reported("deleted").len(), 1);
}

#[tokio::test]
async fn a_threshold_of_zero_and_counting_daemon_sets_override_the_installation() {
    let Some(server) = GrpcServer::start(&[]) else { return };
    server.set("options", json!({"threshold": 0, "ignoreDaemons": false}));
    let (utilization_threshold, ignore_daemon_sets_utilization) = (Some(0.0), Some(false));
    let expected = GroupOptions { utilization_threshold, ignore_daemon_sets_utilization, ..GroupOptions::default() };
    assert_eq!(group(&connect(&server), "workers").await.options, expected);
}

#[test]
fn a_client_certificate_of_version_1_is_refused_with_the_fix() {
    let Some(server) = GrpcServer::start(&["--tls"]) else { return };
    let flags = ClusterAutoscalerFlags { cloud_config: Some(server.cloud_config("version-1", "client")) };
    let error = Grpc::new(Settings::from_cluster_autoscaler(&flags, &|_| None).unwrap()).err().unwrap();
    assert!(error.to_string().contains("version 1; issue it again"), "{error}");
}

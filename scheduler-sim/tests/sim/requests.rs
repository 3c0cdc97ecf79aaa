//! What a pod requests, and what fits.

use serde::Deserialize;
use serde_json::{Value, json};
use tidewater_sim::{Pod, Resources, human_amount, wire};

use crate::build::*;

fn requests_of_template(spec: Value) -> Resources {
    let template = wire::PodTemplate::deserialize(json!({"spec": spec})).expect("the template is well formed");
    Pod::from(&template.instantiate("shop", "web")).requests().clone()
}

fn cpu(amount: &str) -> Value {
    json!({"resources": {"requests": {"cpu": amount}}})
}

#[test]
fn an_init_container_runs_beside_the_sidecars_before_it() {
    let sidecar = |amount| cpu(amount).with("restartPolicy", "Always");
    let spec = json!({"initContainers": [sidecar("1"), cpu("4"), sidecar("2")], "containers": [cpu("1")]});
    assert_eq!(requests_of_template(spec).cpu, 5000);
}

#[test]
fn a_limit_stands_in_for_a_missing_request_but_not_for_a_zero() {
    let resources = json!({"requests": {"cpu": "0"}, "limits": {"cpu": "2", "memory": "1Ki"}});
    let requests = requests_of_template(json!({"containers": [{"resources": resources}]}));
    assert_eq!((requests.cpu, requests.memory, requests.pods), (0, 1024, 1));
}

#[test]
fn pod_level_requests_replace_the_containers_and_overhead_comes_on_top() {
    let spec = json!({"containers": [cpu("1")], "resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "250m"}});
    assert_eq!(requests_of_template(spec).cpu, 3250);
}

#[test]
fn pod_level_limits_default_only_what_no_container_requests() {
    let spec = json!({"containers": [cpu("1")], "resources": {"limits": {"cpu": "3", "memory": "1k"}}});
    let requests = requests_of_template(spec);
    assert_eq!((requests.cpu, requests.memory), (1000, 1000));
}

#[test]
fn the_total_is_rounded_once() {
    let half_a_byte = json!({"resources": {"requests": {"memory": "500m"}}});
    assert_eq!(requests_of_template(json!({"containers": vec![half_a_byte; 3]})).memory, 2);
}

#[test]
fn a_resizing_pod_holds_the_larger_size_and_its_replacement_the_wanted_one() {
    let resizing = |name, wanted: &str, reason| {
        let status = json!({
            "containerStatuses": [cpu("2").with("name", "main")],
            "conditions": [{"type": "PodResizePending", "reason": reason}],
        });
        pod(name).on("a").with("spec.containers", requesting(json!({"cpu": wanted}))).with("status", status)
    };
    let pods = [("down", "1", "Deferred"), ("up", "3", "Deferred"), ("never", "64", "Infeasible")];
    let snapshot = cluster(pods.map(|(name, wanted, reason)| resizing(name, wanted, reason)));
    assert_eq!(pods.map(|(name, ..)| snapshot.get(name).requests().cpu), [2000, 3000, 2000]);
    assert_eq!(snapshot.get("down").replacement().requests().cpu, 1000);
}

#[test]
fn a_shortage_names_the_resource_and_both_amounts() {
    for (requests, reason) in [
        (json!({"cpu": "64"}), "needs 64 cpu, 4 is free"),
        (json!({"memory": "8.7Gi"}), "needs 8.7 GiB of memory, 8 GiB is free"),
        (json!({"memory": "8200Mi"}), "needs 8.01 GiB of memory, 8 GiB is free"),
        (json!({"memory": "8589934593"}), "needs 8589934593 B of memory, 8589934592 B is free"),
        (json!({"ephemeral-storage": "120G"}), "needs 111.8 GiB of ephemeral-storage, 0 B is free"),
        (json!({"nvidia.com/gpu": "1"}), "needs 1 nvidia.com/gpu, 0 is free"),
    ] {
        assert_eq!(
            cluster([node("a"), pod("web").with("spec.containers", requesting(requests))]).why("web", "a"),
            reason
        );
    }
    assert_eq!([250, 1500].map(|millicores| human_amount("cpu", millicores)), ["250m", "1.5"]);
}

#[test]
fn an_overcommitted_resource_blocks_only_those_who_ask_for_it() {
    let mut snapshot = cluster([
        node("a"),
        pod("hog").on("a").with("spec.containers", requesting(json!({"cpu": "5"}))),
        pod("exact").with("spec.containers", requesting(json!({"memory": "8Gi"}))),
        pod("small").with("spec.containers", requesting(json!({"cpu": "1m"}))),
    ]);
    assert_eq!(snapshot.free(snapshot.id("a")).cpu, -1000);
    assert_eq!([snapshot.feasible("exact"), snapshot.feasible("small")], ["a", ""]);
}

#[test]
fn absurd_requests_leave_no_trace_once_their_pods_are_gone() {
    let huge = |name| pod(name).on("a").with("spec.containers", requesting(json!({"memory": "7Ei"})));
    let mut snapshot = cluster([node("a"), huge("x"), huge("y"), huge("z")]);
    snapshot.retain(wire::Kind::Pod, |_| false);
    assert_eq!(snapshot.free(snapshot.id("a")).memory, 8 << 30);
}

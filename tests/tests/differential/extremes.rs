//! Extreme values that the real API server accepts must decode in the form in which it hands them back.

use serde_json::json;
use tidewater_sim::{Key, Snapshot};
use tidewater_tests::control_plane::{Components, ControlPlane, path_of};

use crate::compare::decode;

const TIMES: [&str; 5] = [
    "9999-12-31T23:59:59Z",
    "9999-12-31T23:59:59-23:00",
    "0000-01-01T00:00:00Z",
    "0000-01-01T00:00:00+01:00",
    "0001-01-01T00:00:00Z",
];
const QUANTITIES: [&str; 8] = ["1e4294967299", "1e30", "99999999999999999999999Ei", "1.G", "+1Ki", "Gi", ".", "1e-30"];

#[test]
fn what_the_api_server_accepts_decodes() {
    let Some(plane) = ControlPlane::start(Components::default().without_scheduler().without_controllers()) else {
        return;
    };
    let api = plane.api();
    let object = |api_version, kind, spec| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "odd"}, "spec": spec});

    let container = |(index, memory)| json!({"name": format!("c{index}"), "image": "none", "resources": {"requests": {"memory": memory}}});
    let containers: Vec<_> = QUANTITIES.into_iter().enumerate().map(container).collect();
    let pod = object(
        "v1",
        "Pod",
        json!({"nodeName": "odd", "terminationGracePeriodSeconds": i64::MAX, "containers": containers}),
    );
    api.create(&pod);
    api.delete(&path_of(&pod));

    let mut node = object("v1", "Node", json!({}));
    let conditions = TIMES.map(|time| json!({"type": time, "status": "True", "lastTransitionTime": time}));
    node["status"] = json!({"conditions": conditions});
    api.create(&node);

    let budget = object("policy/v1", "PodDisruptionBudget", json!({"minAvailable": i32::MAX}));
    api.create(&budget);
    let evicted: serde_json::Map<_, _> = TIMES.into_iter().map(|time| (time.to_owned(), time.into())).collect();
    api.patch(&format!("{}/status", path_of(&budget)), &json!({"status": {"disruptedPods": evicted}}));

    let snapshot: Snapshot = [pod, node, budget].iter().filter_map(|it| decode(&api.get(&path_of(it)))).collect();
    assert_eq!(snapshot.pod(&Key::new("default", "odd")).map(|pod| pod.requests().memory), Some(i64::MAX));
    assert_eq!(snapshot.nodes().count(), 1);
    assert_eq!(snapshot.budgets().map(|budget| budget.status.disrupted_pods.len()).sum::<usize>(), TIMES.len());
}

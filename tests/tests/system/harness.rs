//! The harness's own promises, on which every other case relies.

use serde_json::json;
use tidewater_tests::control_plane::{Components, ControlPlane, path_of};
use tidewater_tests::wait;

#[test]
fn each_control_plane_begins_empty() {
    for _ in 0..2 {
        let Some(plane) = ControlPlane::start(Components::default()) else { return };
        let api = plane.api();
        assert!(api.list("/api/v1/pods").is_empty());
        assert!(api.get("/api/v1/namespaces/default")["metadata"]["labels"]["used"].is_null());

        api.patch("/api/v1/namespaces/default", &json!({"metadata": {"labels": {"used": "yes"}}}));
        let mut pods = api.watch("/api/v1/pods");
        let template =
            json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        let spec = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template});
        api.create(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec}));
        let pod = pods.next_within(wait::PATIENCE).expect("the controllers make a pod").object;
        wait::until("the scheduler rejects it", || {
            api.get(&path_of(&pod))["status"]["conditions"][0]["reason"] == "Unschedulable"
        });
    }
}

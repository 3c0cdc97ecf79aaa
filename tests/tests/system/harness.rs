//! The harness's own promises, on which every other case relies.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::json;
use tidewater_tests::control_plane::{Components, ControlPlane, path_of};
use tidewater_tests::{Cluster, Machine, Pod, Room, Step, Storage, wait};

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

fn machine(name: &str) -> Machine {
    let room = Room { millicores: 4000, memory: 8 << 30, disk: 80 << 30 };
    Machine { csi_location: Some("fsn1".into()), ..Machine::new(name, &format!("test://{name}"), room) }
}

#[test]
fn a_machine_joins_in_stages_and_gets_its_volume_attached() {
    let Some(cluster) = Cluster::start() else { return };
    let attachments = || cluster.api().list("/apis/storage.k8s.io/v1/volumeattachments").len();
    cluster.stall(Step::Initialise);
    cluster.boot(machine("a"));
    cluster.bound_claim("data", Storage::Network, "fsn1");
    cluster.deploy(Pod::small("db").claim("data"), 1);
    cluster.until("the Node registers", || cluster.has_taint("a", "node.cloudprovider.kubernetes.io/uninitialized"));
    cluster.await_unschedulable("db", 1);

    cluster.resume(Step::Initialise);
    cluster.await_running();
    assert_eq!(attachments(), 1);
    cluster.scale("db", 0);
    cluster.until("the volume is detached", || attachments() == 0);
}

#[test]
fn deleting_a_machine_under_a_live_pod_fails_the_test() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.join(&machine("a"));
    cluster.stateful_set(Pod::small("db"), 1, Storage::Local);
    cluster.await_running();
    cluster.leave("a");

    let folder = cluster.plane().folder().path().to_owned();
    let panic = catch_unwind(AssertUnwindSafe(move || cluster.until("the harness objects", || false))).unwrap_err();
    assert_eq!(panic.downcast_ref::<String>().unwrap(), "a was deleted under the live pod db-0");
    assert!(folder.join("kube-apiserver.log").exists(), "the logs of a failure are kept");
    std::fs::remove_dir_all(folder).unwrap();
}

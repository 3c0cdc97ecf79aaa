//! No single object, refusal or pool stops the rest.

use serde_json::json;
use tidewater_tests::{Pod, Pool};

use crate::support::{STATUS, await_plan, scene, status_text, workers};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

#[test]
fn a_core_quota_holds_only_its_own_type() {
    let Some(scene) = scene([Pool::new("dedicated", "ccx23"), workers()]) else { return };
    scene.cloud().faults(|faults| faults.over_core_quota = ["ccx23".to_owned()].into());
    scene.deploy(Pod::big("db").select(INSTANCE_TYPE, "ccx23"), 1);
    scene.autoscale(&[]);
    scene.until("the status speaks of a quota", || status_text(&scene, STATUS).contains("errorCode: quota"));
    assert_eq!(status_text(&scene, STATUS).matches("errorCode").count(), 1);
    scene.deploy(Pod::big("web").select(INSTANCE_TYPE, "cx33"), 1);
    scene.until("the other pool's pod runs", || scene.running("web") == 1);
}

#[test]
fn a_pool_with_too_much_user_data_stops_no_other() {
    let Some(scene) = scene([Pool::new("cheaper", "cx23").with("cloudInit", "x".repeat(33 << 10)), workers()]) else {
        return;
    };
    scene.deploy(Pod::small("web"), 1);
    let autoscaler = scene.autoscale(&[]);
    scene.grows_to(&[("workers", 1)]);
    assert!(autoscaler.log().contains("its user data has 33792 bytes"));
}

#[test]
fn odd_and_oversized_pods_stop_nobody_else() {
    let Some(scene) = scene([workers()]) else { return };
    let nowhere = |pod: Pod| pod.select("no", "where");
    scene.api().create(&nowhere(Pod::small("odd").memory("1e4294967299")).object("odd"));
    // JSON takes six bytes for each of these characters, and etcd one.
    let containers = json!([{"name": "main", "image": "app:1", "args": ["<".repeat(1_450_000)]}]);
    let oversized = |name| nowhere(Pod::small("oversized").spec("containers", containers.clone())).object(name);
    scene.api().create(&oversized("listed"));
    let autoscaler = scene.autoscale(&[]);
    await_plan(&scene, &autoscaler);
    scene.api().create(&oversized("watched"));
    scene.deploy(Pod::big("web"), 1);
    scene.until("the sound pod runs", || scene.running("web") == 1);
    for name in ["listed", "watched"] {
        scene.until("it is named", || autoscaler.log().contains(&format!("Pod default/{name} cannot be decoded")));
        scene.api().delete_now(&format!("/api/v1/namespaces/default/pods/{name}"));
    }
    scene.until("both are forgotten", || !autoscaler.page("/metrics").unwrap().contains("unreadable_object"));
}

//! The five faults of Cluster Autoscaler on Hetzner that Tidewater was founded on.

use serde_json::json;
use tidewater_tests::label::HOSTNAME;
use tidewater_tests::{Pod, Pool, Scene, Storage, rbac};

use crate::support::{SAFE_TO_EVICT, add_busy_server, scene, workers};

#[test]
fn a_volume_scales_the_pool_in_its_location_from_zero() {
    let Some(scene) = scene([Pool::new("cheaper", "cx23"), Pool::new("helsinki", "cx33").at("hel1")]) else { return };
    scene.bound_claim("data", Storage::Network, "hel1");
    scene.deploy(Pod::small("db").claim("data"), 1);
    scene.autoscale(&[]);
    scene.grows_to(&[("helsinki", 1)]);
}

#[test]
fn ephemeral_storage_scales_a_pool_with_enough_disk_from_zero() {
    let Some(scene) = scene([Pool::new("80gb", "cax21"), Pool::new("320gb", "cax41")]) else { return };
    scene.deploy(Pod::small("build").request("ephemeral-storage", "120G"), 1);
    scene.autoscale(&[]);
    scene.grows_to(&[("320gb", 1)]);
}

mod local_volumes {
    use super::*;

    const CLAIM: &str = "/api/v1/namespaces/default/persistentvolumeclaims/data-cache-0";

    fn consenting() -> Pod {
        Pod::small("cache").annotation("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", "data")
    }

    /// The pod has a local volume on `holder`, and would fit on `busy`. That `idle` goes shows scale-down at work.
    fn pinned(pod: Pod) -> Option<Scene> {
        let scene = scene([workers()])?;
        scene.server("workers", "holder");
        scene.stateful_set(pod, 1, Storage::Local);
        scene.await_running();
        add_busy_server(&scene);
        scene.server("workers", "idle");
        Some(scene)
    }

    fn assert_untouched(scene: &Scene) {
        let claim = scene.api().get(CLAIM);
        scene.autoscale(&[]);
        scene.shrinks_to(&["holder", "busy"]);
        assert_eq!(scene.evicted(), [""; 0]);
        assert_eq!(scene.api().get(CLAIM)["metadata"]["uid"], claim["metadata"]["uid"]);
    }

    #[test]
    fn a_node_goes_when_the_pod_calls_its_volume_disposable() {
        let Some(scene) = pinned(consenting()) else { return };
        scene.grant(&[rbac::DELETE_CLAIMS]);
        scene.autoscale(&[]);
        scene.shrinks_to(&["busy"]);
    }

    #[test]
    fn a_node_goes_when_the_claim_is_marked_disposable() {
        let Some(scene) = pinned(Pod::small("cache")) else { return };
        scene.api().patch(CLAIM, &json!({"metadata": {"annotations": {"tidewater.dev/disposable": "true"}}}));
        scene.grant(&[rbac::DELETE_CLAIMS]);
        scene.autoscale(&[]);
        scene.shrinks_to(&["busy"]);
    }

    #[test]
    fn a_node_and_its_data_stay_without_consent() {
        let Some(scene) = pinned(Pod::small("cache").annotation(SAFE_TO_EVICT, "true")) else { return };
        scene.grant(&[rbac::DELETE_CLAIMS]);
        assert_untouched(&scene);
    }

    #[test]
    fn a_node_stays_when_its_claim_may_not_be_deleted() {
        let Some(scene) = pinned(consenting()) else { return };
        assert_untouched(&scene);
    }

    #[test]
    fn a_node_stays_for_a_claim_that_no_pod_uses_now() {
        let Some(scene) = pinned(Pod::small("cache")) else { return };
        scene.api().delete("/apis/apps/v1/namespaces/default/statefulsets/cache");
        scene.until("the pod is gone", || scene.pods("cache").is_empty());
        scene.autoscale(&[]);
        scene.until("the idle server goes", || scene.has_servers(&["holder", "busy"]));
        scene.stays("the data's server stays", || scene.has_servers(&["holder", "busy"]));
    }
}

mod hard_spread {
    use super::*;

    /// One pod on each of three servers comes down to `left` servers, with no purchase on the way.
    fn assert_shrinks(pool: Pool, pod: Pod, left: usize) {
        let Some(scene) = scene([pool]) else { return };
        for name in ["a", "b", "c"] {
            scene.server("workers", name);
        }
        scene.deploy(pod, 3);
        scene.await_running();
        scene.autoscale(&[]);
        scene.until("the pool has shrunk", || scene.has_sizes(&[("workers", left)]) && scene.all_running());
        scene.stays("nothing is bought", || scene.bought() == 0);
    }

    #[test]
    fn does_not_keep_a_node_whose_removal_changes_the_minimum() {
        let pod = Pod::small("web").spread(HOSTNAME).spread_option("nodeTaintsPolicy", "Honor");
        assert_shrinks(workers().min(2), pod, 2);
    }

    /// By default the draining node still counts as an empty domain, so its evicted pod waits until the Node is gone.
    #[test]
    fn buys_nothing_for_a_pod_that_waits_on_the_draining_node() {
        let pod = Pod::small("web").spread(HOSTNAME).select("role", "web");
        assert_shrinks(workers().with("labels", json!({"role": "web"})), pod, 1);
    }
}

mod placement_groups {
    use super::*;

    #[test]
    fn servers_join_the_group_that_their_pool_names() {
        let Some(scene) = scene([workers().with("placementGroup", "racks")]) else { return };
        scene.cloud().add_placement_group("racks");
        scene.deploy(Pod::big("web"), 3);
        scene.autoscale(&[]);
        scene.grows_to(&[("workers", 3)]);
        assert_eq!(scene.cloud().placement_groups()[0].servers.len(), 3);
    }

    #[test]
    fn a_missing_group_stops_the_start() {
        let Some(scene) = scene([workers().min(1).with("placementGroup", "nowhere")]) else { return };
        scene.autoscale(&["--enforce-node-group-min-size"]).refuses_to_start(&["nowhere", "workers"]);
        assert_eq!(scene.bought(), 0);
    }

    #[test]
    fn pools_that_could_overfill_a_group_stop_the_start() {
        let pools = [("first", 7), ("second", 4)].map(|(name, max)| Pool::new(name, "cx33").max(max));
        let Some(scene) = scene(pools.map(|pool| pool.with("placementGroup", "racks"))) else { return };
        scene.cloud().add_placement_group("racks");
        scene.autoscale(&[]).refuses_to_start(&["racks", "first", "second"]);
    }
}

//! Templates, prices, and which offerings a pool has.

use std::time::Duration;

use serde_json::json;
use tidewater_hetzner::{Architecture, Settings, TypeRule, offline_groups};
use tidewater_hetzner_fake::server_types;
use tidewater_provider::{Effect, Group, NodeTemplate, Provider, Taint};

use crate::scene::{Scene, assert_mentions};

async fn groups(scene: &Scene) -> Vec<Group> {
    scene.provider().groups().await.unwrap()
}

fn template_of(server_type: &str) -> NodeTemplate {
    let (settings, _) = Settings::from_cluster_autoscaler(&[format!("0:1:{server_type}:fsn1:p")], &|_| None).unwrap();
    offline_groups(&settings).unwrap().remove(0).offerings.remove(0).template
}

/// Each offering's ID, marked with `+` if it is a fallback and `!` if it is disabled.
fn outline(group: &Group) -> Vec<String> {
    let mark = |holds: bool, mark| if holds { mark } else { "" };
    let marked = |each: &tidewater_provider::Offering| {
        format!("{}{}{}", each.id, mark(each.fallback, "+"), mark(each.disabled.is_some(), "!"))
    };
    group.offerings.iter().map(marked).collect()
}

fn reason(group: &Group) -> &str {
    group.offerings[0].disabled.as_deref().unwrap()
}

#[test]
fn capacity_lies_just_under_what_real_nodes_report() {
    let reported_kib = [("cpx22", 3_905_948), ("cax11", 3_907_112), ("cx33", 7_937_224), ("cx53", 32_089_152)];
    for (server_type, kib) in reported_kib {
        let template = template_of(server_type);
        let shortfall = kib * 1024 - template.capacity["memory"].units();
        assert!((0..75 << 20).contains(&shortfall), "{server_type}: {shortfall}");
        assert_eq!(template.capacity["memory"].units() - template.allocatable["memory"].units(), 100 << 20);
    }
    assert!((35_000_000_000..37_818_813_820).contains(&template_of("cax11").allocatable["ephemeral-storage"].units()));
}

#[test]
fn a_template_has_the_volume_limit_and_assumes_no_pod() {
    let template = template_of("cx33");
    assert_eq!(template.volume_limits["csi.hetzner.cloud"], 16);
    assert_eq!((template.allocatable["cpu"].millis(), template.allocatable["pods"].units()), (4000, 110));
}

#[tokio::test]
async fn a_template_has_every_label_of_a_real_node() {
    let keys = json!({"labels": {"role": "ci"}, "taints": [{"key": "ci", "effect": "NoSchedule"}]});
    let scene = Scene::empty().await.pool("0:3:CAX21:NBG1:arm", keys);
    let template = groups(&scene).await.remove(0).offerings.remove(0).template;
    let expected = json!({
        "kubernetes.io/os": "linux", "beta.kubernetes.io/os": "linux",
        "kubernetes.io/arch": "arm64", "beta.kubernetes.io/arch": "arm64",
        "node.kubernetes.io/instance-type": "cax21", "beta.kubernetes.io/instance-type": "cax21",
        "topology.kubernetes.io/region": "nbg1", "failure-domain.beta.kubernetes.io/region": "nbg1",
        "topology.kubernetes.io/zone": "nbg1-dc3", "failure-domain.beta.kubernetes.io/zone": "nbg1-dc3",
        "instance.hetzner.cloud/provided-by": "cloud", "csi.hetzner.cloud/location": "nbg1",
        "hcloud/node-group": "arm", "role": "ci",
    });
    assert_eq!(json!(template.labels), expected);
    assert_eq!(template.taints, [Taint::new("ci", "", Effect::NoSchedule)]);
    assert_eq!(
        template.placement_labels,
        ["csi.hetzner.cloud/location", "instance.hetzner.cloud/provided-by", "hcloud/node-group"]
    );

    let without_zones = groups(&scene.set("HCLOUD_INSTANCES_ZONE_LABEL_ENABLED", false)).await;
    assert!(without_zones[0].offerings[0].template.labels.keys().all(|key| !key.ends_with("/zone")));
}

#[tokio::test]
async fn declared_reservations_come_off_the_allocatable() {
    let reserved = json!({"cpu": "400m", "memory": "1Gi", "ephemeral-storage": "1Ei"});
    let scene = Scene::with(json!({"reserved": reserved, "maxPods": 250})).await;
    let allocatable = groups(&scene).await.remove(0).offerings.remove(0).template.allocatable;
    assert_eq!(template_of("cx33").allocatable["memory"].units() - allocatable["memory"].units(), 1 << 30);
    let amounts = ["cpu", "ephemeral-storage", "pods"].map(|name| allocatable[name].amount_of(name));
    assert_eq!(amounts, [3600, 0, 250]);
}

#[tokio::test]
async fn a_price_includes_the_ipv4_address_if_there_is_one() {
    for (ipv4, hourly, monthly) in [(true, 0.0144, 8.99), (false, 0.0136, 8.49)] {
        let group = groups(&Scene::new().await.set("HCLOUD_PUBLIC_IPV4", ipv4)).await.remove(0);
        let price = group.offerings[0].price.clone().unwrap();
        assert_eq!((price.hourly, price.monthly, price.currency.as_str()), (hourly, monthly, "EUR"));
        assert_eq!(group.billing_period, Some(Duration::from_secs(3600)));
    }
}

#[tokio::test]
async fn offline_groups_equal_those_from_the_api() {
    let every_type: Vec<&str> = server_types().iter().map(|each| each.name.as_str()).collect();
    let scene = Scene::with(json!({"fallbackServerTypes": every_type, "fallbackLocations": ["ash", "sin"]})).await;
    let online = groups(&scene).await.remove(0);
    assert!(online.offerings.len() > every_type.len());
    assert_eq!(offline_groups(&scene.settings()).unwrap(), [Group { revision: String::new(), ..online }]);
}

#[tokio::test]
async fn a_retired_type_disables_only_its_pool_and_a_stock_out_none() {
    let scene = Scene::new().await.pool("0:3:cx11:fsn1:gone", json!({})).pool("0:3:cx43:nbg1:priced", json!({}));
    scene.fake.faults(|faults| {
        faults.retired.insert(("cx43".to_owned(), "nbg1".to_owned()));
        faults.sell_out("cx33", "fsn1");
    });
    let groups = groups(&scene).await;
    assert_eq!(groups.iter().flat_map(outline).collect::<Vec<_>>(), ["cx33/fsn1", "cx11/fsn1!", "cx43/nbg1!"]);
    assert_mentions(reason(&groups[2]), &["not on sale in \"nbg1\"", "fsn1, hel1"]);
}

#[tokio::test]
async fn a_pool_name_unfit_for_a_host_name_is_found_before_any_order() {
    let groups = groups(&Scene::new().await.pool("0:3:cx33:fsn1:big_ones", json!({}))).await;
    assert_eq!(groups[0].offerings[0].disabled, None);
    assert_mentions(reason(&groups[1]), &["big_ones", "host name"]);
}

#[tokio::test]
async fn a_subnet_must_be_one_of_the_networks() {
    let scene = Scene::in_a_subnet().await.pool("0:3:cx33:fsn1:wide", json!({"subnetIPRange": "10.0.0.0/7"}));
    let groups = groups(&scene).await;
    assert_eq!(groups[0].offerings[0].disabled, None);
    assert_mentions(reason(&groups[1]), &["10.0.0.0/7", "10.0.1.0/24, 10.0.8.0/24"]);
}

#[tokio::test]
async fn fallbacks_combine_types_and_locations_that_are_on_sale() {
    let keys = json!({"fallbackServerTypes": ["cpx32", "cx33", "cx99"], "fallbackLocations": ["sin", "nbg2"]});
    let group = groups(&Scene::with(keys).await).await.remove(0);
    assert_eq!(outline(&group), ["cx33/fsn1", "cx33/nbg2+!", "cpx32/fsn1+", "cpx32/sin+", "cx99/fsn1+!"]);
}

#[tokio::test]
async fn a_fallback_needs_an_image_that_fits_and_the_networks_zone() {
    let keys = json!({"fallbackServerTypes": ["cax21", "cx23", "cpx32"], "fallbackLocations": ["sin"]});
    let mut scene = Scene::with(keys).await.set("HCLOUD_NETWORK", "net");
    scene.fake.add_network("net", &["10.0.1.0/24"]);
    let image = json!({"type": "snapshot", "status": "available", "architecture": "x86", "disk_size": 80});
    scene.config["imagesForArch"] = json!({"amd64": scene.fake.add("images", image)});
    let group = groups(&scene).await.remove(0);
    assert_eq!(outline(&group), ["cx33/fsn1", "cx33/sin+!", "cax21/fsn1+!", "cx23/fsn1+!", "cpx32/fsn1+"]);
}

#[tokio::test]
async fn a_rule_offers_every_type_that_matches() {
    let scene = Scene::new().await;
    let by_rule = async |rule: TypeRule| {
        let mut settings = scene.settings();
        (settings.pools[0].server_type, settings.pools[0].type_rule) = (None, Some(rule));
        outline(&scene.provider_with(settings).groups().await.unwrap()[0])
    };
    let four_cores = TypeRule { min_cores: Some(4), max_cores: Some(4), ..TypeRule::default() };
    let shared_x86 = TypeRule { architecture: Some(Architecture::Amd64), dedicated: Some(false), ..four_cores.clone() };
    assert_eq!(by_rule(shared_x86).await, ["cpx32/fsn1", "cx33/fsn1"]);
    assert_eq!(by_rule(TypeRule { min_memory_gb: Some(16), ..four_cores.clone() }).await, ["ccx23/fsn1"]);
    assert_eq!(by_rule(TypeRule { max_memory_gb: Some(1), ..four_cores }).await, ["any/fsn1!"]);
}

#[tokio::test]
async fn the_revision_follows_the_user_data_and_the_image() {
    let mut scene = Scene::new().await;
    let mut revisions = vec![groups(&scene).await.remove(0).revision];
    assert_eq!(groups(&scene).await[0].revision, revisions[0]);
    scene.fake.add_image("debian-13", "x86");
    for (key, value) in [("cloudInit", json!("other")), ("imagesForArch", json!({"amd64": "debian-13"}))] {
        scene.config["nodeConfigs"]["workers"][key] = value;
        let revision = groups(&scene).await.remove(0).revision;
        assert!(!revisions.contains(&revision), "{key}");
        revisions.push(revision);
    }
}

//! The Node that a server becomes.

use std::collections::BTreeMap;

use tidewater_provider::{NodeTemplate, Quantity};

use crate::catalogue::ServerType;
use crate::labels::POOL_LABEL;
use crate::settings::{Pool, Settings};

const MIB: f64 = (1u64 << 20) as f64;
const GIB: f64 = (1u64 << 30) as f64;
const CSI_DRIVER: &str = "csi.hetzner.cloud";
const CSI_LOCATION: &str = "csi.hetzner.cloud/location";
const PROVIDED_BY: &str = "instance.hetzner.cloud/provided-by";
const VOLUMES_PER_SERVER: u32 = 16;

pub fn node_template(settings: &Settings, pool: &Pool, name: &str, shape: &ServerType, location: &str) -> NodeTemplate {
    // A guest sees less than is advertised. Both fits lie just under every figure that real nodes have reported.
    let memory = 0.958 * shape.memory_gb * GIB - 128.0 * MIB;
    let disk = 0.92 * shape.disk_gb * GIB;
    let mut template = NodeTemplate::linux(&shape.architecture.to_string(), shape.cores as i64, 0);

    // Beside each capacity, what a stock kubelet keeps back before it evicts.
    let resources = [
        ("cpu", shape.cores * 1000.0, 0.0),
        ("memory", memory, 100.0 * MIB),
        ("ephemeral-storage", disk, disk / 10.0),
        ("pods", pool.max_pods.unwrap_or(110).into(), 0.0),
    ];
    for (resource, capacity, threshold) in resources {
        let declared = pool.reserved.get(resource).or(settings.reserved.get(resource));
        let allocatable = capacity - threshold - declared.map_or(0.0, |amount| amount.amount_of(resource) as f64);
        let quantity = |amount: f64| Quantity::from_amount(resource, amount.max(0.0) as i64);
        template.capacity.insert(resource.to_owned(), quantity(capacity));
        template.allocatable.insert(resource.to_owned(), quantity(allocatable));
    }

    template.labels.extend(cloud_labels(settings, pool, name, location));
    template.labels.extend(pool.labels.clone());
    NodeTemplate {
        taints: pool.taints.clone(),
        volume_limits: BTreeMap::from([(CSI_DRIVER.to_owned(), VOLUMES_PER_SERVER)]),
        placement_labels: [CSI_LOCATION, PROVIDED_BY, POOL_LABEL].map(str::to_owned).into(),
        ..template
    }
}

/// What the cloud controller and the CSI driver add.
fn cloud_labels(settings: &Settings, pool: &Pool, server_type: &str, location: &str) -> Vec<(String, String)> {
    let mut labels = vec![
        ("node.kubernetes.io/instance-type", server_type),
        ("beta.kubernetes.io/instance-type", server_type),
        ("topology.kubernetes.io/region", location),
        ("failure-domain.beta.kubernetes.io/region", location),
        (PROVIDED_BY, "cloud"),
        (CSI_LOCATION, location),
        // Only user data can set this one, but Cluster Autoscaler's users select on it.
        (POOL_LABEL, &pool.name),
    ];
    if settings.zone_label {
        let keys = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
        labels.extend(keys.map(|key| (key, zone_of(location))));
    }
    labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The cloud controller's fixed table.
fn zone_of(location: &str) -> &str {
    match location {
        "fsn1" => "fsn1-dc14",
        "nbg1" => "nbg1-dc3",
        "hel1" => "hel1-dc2",
        "ash" => "ash-dc1",
        "hil" => "hil-dc1",
        "sin" => "sin-dc1",
        other => other,
    }
}

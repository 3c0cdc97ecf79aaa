//! The private network: whether its absence matters, and whether a server could join it.

use futures::try_join;
use ipnet::{IpNet, Ipv4Net};

use crate::api::wire::{Network, Server};
use crate::api::{Api, ApiError};
use crate::inventory::list_pool_servers;
use crate::settings::{Reference, Settings, near_match};

/// Hetzner's limit.
pub const SERVERS_PER_NETWORK: usize = 100;

pub async fn find(api: &Api, settings: &Settings) -> Result<Option<Network>, ApiError> {
    match &settings.network {
        Some(reference) => api.find(reference).await,
        None => Ok(None),
    }
}

/// The problem with the named network being absent, unless the cluster evidently runs without one.
///
/// hetzner-k3s names a network even when private networking is off. A mistyped name, on the other hand, would give
/// servers that cannot reach the cluster, or that reach it over the public internet.
pub async fn judge_absence(api: &Api, settings: &Settings, reference: &Reference) -> Result<Option<String>, ApiError> {
    let (networks, servers) = try_join!(api.all::<Network>(), list_pool_servers(api, settings))?;
    if may_do_without(settings, reference, &networks, &servers) {
        tracing::warn!("the project has no network {reference} and the cluster seems to use none: servers get none");
        return Ok(None);
    }
    let hint = near_match(reference.as_str(), networks.iter().map(|network| network.name.as_str()));
    Ok(Some(format!("the project has no network {reference}{hint}: correct HCLOUD_NETWORK or network, or unset it")))
}

fn may_do_without(settings: &Settings, reference: &Reference, networks: &[Network], servers: &[Server]) -> bool {
    let has_subnet = settings.pools.iter().any(|pool| settings.subnet_of(pool).is_some());
    if !settings.network_optional || has_subnet || !(settings.public_ipv4 || settings.public_ipv6) {
        return false;
    }
    if !servers.is_empty() {
        return servers.iter().all(|server| server.private_net.is_empty());
    }
    // hetzner-k3s gives its network, firewall and key the cluster's name. The other two must exist, so it is no typo.
    let is_cluster_name = settings.firewalls.contains(reference) || settings.ssh_keys.contains(reference);
    reference.id().is_none() && (is_cluster_name || networks.is_empty())
}

/// Why a server in this network zone cannot be attached.
pub fn subnet_obstacle(network: &Network, wanted: Option<Ipv4Net>, zone: &str) -> Option<String> {
    let mut in_zone = network.subnets.iter().filter(|subnet| subnet.network_zone == zone).peekable();
    let name = &network.name;
    if in_zone.peek().is_none() {
        return Some(format!("the network {name:?} has no subnet in the zone {zone}: use a location in its zone"));
    }
    let wanted = IpNet::from(wanted?);
    let ranges: Vec<IpNet> = in_zone.filter_map(|subnet| subnet.ip_range).collect();
    (!ranges.iter().any(|range| range.contains(&wanted))).then(|| {
        let ranges: Vec<String> = ranges.iter().map(IpNet::to_string).collect();
        format!("{wanted} is no subnet of the network {name:?}: add it, or use one of {}", ranges.join(", "))
    })
}

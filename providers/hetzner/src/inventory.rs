//! Lists the pools' servers and the strays, and the limits that they share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream, try_join};
use jiff::Timestamp;
use tidewater_provider::{Instance, InstanceState, Inventory, NodeMatch, Owner, ProviderError, SharedLimit};

use crate::api::wire::{Network, PlacementGroup, Server};
use crate::api::{Api, ApiError, Listing, PAGE_SIZE};
use crate::catalogue::Catalogue;
use crate::drift::Comparison;
use crate::groups::offering_id;
use crate::labels::POOL_LABEL;
use crate::network::{self, SERVERS_PER_NETWORK};
use crate::placement::{GROUPS_PER_PROJECT, SERVERS_PER_GROUP, sharing};
use crate::project::{Project, all_if};
use crate::settings::{Pool, Settings};
use crate::strays::is_stray;
use crate::{Hetzner, lock};

/// 2026-06-15, end of day. Servers ordered before this rise kept their old price.
const LAST_PRICE_RISE: Timestamp = Timestamp::constant(1_781_568_000, 0);
/// Past this the selector asks for the label alone, to keep the URL short.
const LONGEST_SELECTOR: usize = 1000;
const OTHER_CLOUDS: [&str; 6] = ["hrobot", "external", "aws", "azure", "gce", "openstack"];
const LOOKUPS_AT_ONCE: usize = 8;
/// With the lookups for `groups`, this pace stays under 150 requests an hour.
const TIME_PER_REQUEST: Duration = Duration::from_secs(32);

/// Which server a Node with this `spec.providerID` is. It needs no token and no request.
pub fn offline_identify(provider_id: &str) -> NodeMatch {
    match provider_id.split_once("://") {
        // Dedicated servers once had IDs of the form `hcloud://bm-1`.
        Some(("hcloud", id)) => id.parse::<u64>().map_or(NodeMatch::Foreign, |id| NodeMatch::Instance(id.to_string())),
        Some((scheme, _)) if OTHER_CLOUDS.contains(&scheme) => NodeMatch::Foreign,
        // Distributions such as k3s make up an ID of their own. A working server must not pass for one that never
        // joined, so an ID that we do not know is no evidence against the name.
        _ => NodeMatch::ByName,
    }
}

pub async fn list_pool_servers(api: &Api, settings: &Settings) -> Result<Vec<Server>, ApiError> {
    let servers = list_by_pool(api, settings, &BTreeSet::new()).await?.entries;
    Ok(servers.into_iter().filter(|server| pool_of(settings, server).is_some()).collect())
}

/// The servers of the pools in the settings and of these former ones, and perhaps others.
async fn list_by_pool(api: &Api, settings: &Settings, former: &BTreeSet<String>) -> Result<Listing<Server>, ApiError> {
    let names: Vec<&str> = settings.pools.iter().map(|pool| &pool.name).chain(former).map(String::as_str).collect();
    let exact = format!("{POOL_LABEL} in ({})", names.join(","));
    let is_usable = !names.is_empty() && !names.contains(&"") && exact.len() <= LONGEST_SELECTOR;
    list_servers(api, if is_usable { exact } else { POOL_LABEL.to_owned() }).await
}

pub async fn list_servers(api: &Api, selector: String) -> Result<Listing<Server>, ApiError> {
    api.list("servers", &[("label_selector", selector), ("sort", "id:asc".to_owned())]).await
}

pub fn pool_of<'a>(settings: &'a Settings, server: &Server) -> Option<&'a Pool> {
    settings.pool(server.labels.pool()?)
}

fn uses_placement_groups(settings: &Settings) -> bool {
    settings.pools.iter().any(|pool| pool.placement_group.is_some() || pool.spread_servers)
}

pub fn interval(settings: &Settings, instances: usize) -> Duration {
    let lookups = usize::from(settings.network.is_some()) + usize::from(uses_placement_groups(settings));
    let requests = (instances.div_ceil(PAGE_SIZE).max(1) + lookups).clamp(2, 10);
    TIME_PER_REQUEST * requests as u32
}

impl Hetzner {
    pub(crate) async fn take_inventory(&self) -> Result<Inventory, ApiError> {
        let known = lock(&self.memory).servers.clone();
        let (servers, network, placement_groups, _) = try_join!(
            self.every_server(&known),
            network::find(&self.api, &self.settings),
            all_if(&self.api, uses_placement_groups(&self.settings)),
            self.project(),
        )?;
        let project = self.project_behind(&servers).await?;
        let (mut comparison, mut drifts) = (Comparison::new(self, &project), Vec::new());
        for server in servers.values() {
            drifts.push(comparison.drift(server).await);
        }

        let mut memory = lock(&self.memory);
        memory.has_listed = true;
        memory.servers.extend(servers.keys());
        memory.dead.retain(|id, _| servers.contains_key(id) || !known.contains(id));
        let instance = |(server, drift): (&Server, _)| {
            let listed = instance(&self.settings, &project.catalogue, server);
            let failure = memory.dead.get(&server.id).filter(|_| listed.state != InstanceState::Terminating);
            Instance { state: failure.cloned().map_or(listed.state, InstanceState::Failed), drift, ..listed }
        };
        let instances = servers.values().zip(drifts).map(instance).collect();
        memory.listed = servers.values().map(|server| server.name.clone()).collect();
        let census = Census { settings: &self.settings, servers: &servers, earlier: &known, later: &memory.servers };
        Ok(Inventory { instances, limits: census.limits(network.as_ref(), &placement_groups) })
    }

    /// A look at the project that is no older than those which these servers were ordered after. Otherwise one that
    /// has a newer snapshot than we know of would pass for outdated.
    async fn project_behind(&self, servers: &BTreeMap<u64, Server>) -> Result<Arc<Project>, ApiError> {
        // A launch of ours may have looked again during the listing.
        let project = self.project().await?;
        let is_in_doubt = {
            let (memory, comparison) = (lock(&self.memory), Comparison::new(self, &project));
            let mut made_by_others = servers.values().filter(|server| !memory.servers.contains(&server.id));
            memory.has_listed && made_by_others.any(|server| comparison.has_another_image(server))
        };
        if is_in_doubt { self.look_again(Some(project)).await } else { Ok(project) }
    }

    /// Pages are positional, so a deletion during the listing can hide another server. A server that we know of is
    /// therefore gone only once Hetzner says so of that very server.
    async fn every_server(&self, known: &BTreeSet<u64>) -> Result<BTreeMap<u64, Server>, ApiError> {
        let (former_pools, unlabelled) = self.look_for_strays().await?;
        let listed = self.trusted_listing(&former_pools).await?.into_iter().chain(unlabelled);
        let mut servers: BTreeMap<_, _> = listed.map(|each| (each.id, each)).collect();
        let absent: Vec<u64> = known.iter().copied().filter(|id| !servers.contains_key(id)).collect();
        let lookups = stream::iter(absent).map(|id| async move { (id, self.api.by_id::<Server>(id).await) });
        let mut lookups = lookups.buffer_unordered(LOOKUPS_AT_ONCE);
        while let Some((id, found)) = lookups.next().await {
            match found?.filter(|server| self.is_ours_to_list(server)) {
                Some(server) => drop(servers.insert(id, server)),
                None => lock(&self.memory).forget(id),
            }
        }
        lock(&self.memory).strays.note(&self.settings, servers.values());
        Ok(servers)
    }

    fn is_ours_to_list(&self, server: &Server) -> bool {
        pool_of(&self.settings, server).is_some() || is_stray(&self.settings, server)
    }

    /// The first listing has nothing to be checked against, so it is repeated until it holds still.
    async fn trusted_listing(&self, former_pools: &BTreeSet<String>) -> Result<Vec<Server>, ApiError> {
        for _ in 0..3 {
            let mut listing = list_by_pool(&self.api, &self.settings, former_pools).await?;
            if listing.steady || lock(&self.memory).has_listed {
                listing.entries.retain(|server| self.is_ours_to_list(server));
                return Ok(listing.entries);
            }
        }
        Err(ProviderError::rate_limited("the project's servers keep changing while they are listed", None).into())
    }
}

pub fn instance(settings: &Settings, catalogue: &Catalogue, server: &Server) -> Instance {
    let (server_type, location) = (&server.server_type.name, &server.location.name);
    let is_pools_own = |pool: &Pool| pool.server_type.as_ref() == Some(server_type) && pool.location == *location;
    let price = catalogue.price(server_type, location, settings.public_ipv4);
    Instance {
        id: server.id.to_string(),
        name: server.name.clone(),
        group: server.labels.pool().unwrap_or_default().to_owned(),
        offering: offering_id(server_type, location),
        state: match server.status.as_str() {
            "off" => InstanceState::Stopped,
            "deleting" => InstanceState::Terminating,
            _ => InstanceState::Running,
        },
        owner: server.labels.cluster().map_or(Owner::Unmarked, |cluster| Owner::Cluster(cluster.to_owned())),
        created: server.created,
        price: price.filter(|_| !pool_of(settings, server).is_some_and(is_pools_own)),
        may_cost_less: server.created.is_some_and(|created| created < LAST_PRICE_RISE),
        protected: server.protection.delete,
        has_volumes: !server.volumes.is_empty(),
        ..Instance::default()
    }
}

/// One inventory's servers, with the IDs that were known to be the pools' before and after it was taken.
struct Census<'a> {
    settings: &'a Settings,
    servers: &'a BTreeMap<u64, Server>,
    earlier: &'a BTreeSet<u64>,
    later: &'a BTreeSet<u64>,
}

impl Census<'_> {
    fn limits(&self, network: Option<&Network>, placement_groups: &[PlacementGroup]) -> Vec<SharedLimit> {
        let mut limits = Vec::new();
        if let Some(network) = network {
            let name = format!("network {:?} ({SERVERS_PER_NETWORK} servers)", network.name);
            let pools: Vec<&Pool> = self.settings.pools.iter().collect();
            limits
                .push(self.limit(name, SERVERS_PER_NETWORK, &network.servers, &pools, |s| s.is_in_network(network.id)));
        }
        for (group, pools) in sharing(self.settings, placement_groups) {
            let name = format!("placement group {:?} ({SERVERS_PER_GROUP} servers)", group.name);
            limits.push(
                self.limit(name, SERVERS_PER_GROUP, &group.servers, &pools, |s| s.is_in_placement_group(group.id)),
            );
        }
        let spreading: Vec<&Pool> = self.settings.pools.iter().filter(|pool| pool.spread_servers).collect();
        if !spreading.is_empty() {
            let is_theirs =
                |group: &&PlacementGroup| spreading.iter().any(|pool| group.labels.pool() == Some(&pool.name));
            let others = placement_groups.iter().filter(|group| !is_theirs(group)).count();
            let cap = GROUPS_PER_PROJECT.saturating_sub(others) * SERVERS_PER_GROUP;
            let name = format!("the project's {GROUPS_PER_PROJECT} placement groups");
            limits.push(self.limit(name, cap, &[], &spreading, |server| server.placement_group.is_some()));
        }
        limits
    }

    /// The cap, less the members that are not these pools', plus these pools' servers that are no members.
    fn limit(
        &self,
        name: String,
        cap: usize,
        members: &[u64],
        pools: &[&Pool],
        is_member: impl Fn(&Server) -> bool,
    ) -> SharedLimit {
        let groups: Vec<String> = pools.iter().map(|pool| pool.name.clone()).collect();
        let in_pools = |server: &Server| groups.iter().any(|name| server.labels.pool() == Some(name));
        // The members were read at another moment than the servers, so one of ours may be in just one of the two.
        let was_ours = |id: &u64| self.earlier.contains(id) || self.later.contains(id);
        let others = members.iter().filter(|id| !self.servers.get(id).map_or_else(|| was_ours(id), in_pools)).count();
        let is_outside = |server: &&Server| in_pools(server) && server.status == "running" && !is_member(server);
        let outside = self.servers.values().filter(is_outside).count();
        SharedLimit { name, most: (cap.saturating_sub(others) + outside) as u32, groups }
    }
}

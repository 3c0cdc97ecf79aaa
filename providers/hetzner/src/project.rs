//! Looks up what the settings name in the Hetzner project, and finds what is wrong with it.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream, try_join};
use jiff::Timestamp;

use crate::api::wire::{Firewall, Image, Listed, Location, Network, PlacementGroup, SshKey};
use crate::api::{Api, ApiError};
use crate::catalogue::{Catalogue, ServerType};
use crate::groups::choices;
use crate::images::{ImageKey, find_image};
use crate::network::{self, subnet_obstacle};
use crate::placement::{self, named_group};
use crate::settings::{Pool, Reference, Settings, near_match};

const LOOKUPS_AT_ONCE: usize = 8;
/// Hetzner's limit.
const FIREWALLS_PER_SERVER: usize = 5;

/// The project as it was at the last look. Launches use it, and so need no lookups of their own.
pub struct Project {
    pub catalogue: Catalogue,
    pub network: Option<Network>,
    /// Each location's network zone; read only if there is a network.
    zones: BTreeMap<String, String>,
    firewalls: Vec<(u64, String)>,
    ssh_keys: Vec<(u64, String)>,
    placement_groups: Vec<PlacementGroup>,
    images: BTreeMap<ImageKey, Result<Image, String>>,
    /// What makes it wrong or unsafe to order anything.
    pub problems: Vec<String>,
}

/// Tries the reference as an ID, then as a name.
pub fn pick<'a, T>(all: &'a [T], reference: &Reference, key: impl Fn(&T) -> (u64, &str)) -> Option<&'a T> {
    let by_id = all.iter().find(|each| Some(key(each).0) == reference.id());
    by_id.or_else(|| all.iter().find(|each| key(each).1 == reference.as_str()))
}

fn id_of(all: &[(u64, String)], reference: &Reference) -> Option<u64> {
    pick(all, reference, |(id, name)| (*id, name)).map(|(id, _)| *id)
}

pub async fn all_if<T: Listed>(api: &Api, needed: bool) -> Result<Vec<T>, ApiError> {
    if needed { api.all().await } else { Ok(Vec::new()) }
}

impl Project {
    pub async fn look_up(api: &Api, settings: &Settings) -> Result<Self, ApiError> {
        let pools = &settings.pools;
        let has_firewalls = !settings.firewalls.is_empty() || pools.iter().any(|pool| !pool.firewalls.is_empty());
        let ((catalogue, images), network, locations, firewalls, ssh_keys, placement_groups) = try_join!(
            catalogue_and_images(api, settings),
            network::find(api, settings),
            all_if::<Location>(api, settings.network.is_some()),
            all_if::<Firewall>(api, has_firewalls),
            all_if::<SshKey>(api, !settings.ssh_keys.is_empty()),
            all_if(api, pools.iter().any(|pool| pool.placement_group.is_some())),
        )?;
        let mut project = Self {
            catalogue,
            network,
            zones: locations.into_iter().map(|location| (location.name, location.network_zone)).collect(),
            firewalls: firewalls.into_iter().map(|firewall| (firewall.id, firewall.name)).collect(),
            ssh_keys: ssh_keys.into_iter().map(|key| (key.id, key.name)).collect(),
            placement_groups,
            images,
            problems: Vec::new(),
        };
        project.problems = project.find_problems(settings);
        if let (Some(reference), None) = (&settings.network, &project.network) {
            project.problems.extend(network::judge_absence(api, settings, reference).await?);
        }
        Ok(project)
    }

    fn find_problems(&self, settings: &Settings) -> Vec<String> {
        let mut problems = missing("firewall", "HCLOUD_FIREWALL or firewalls", &settings.firewalls, &self.firewalls);
        problems.extend(missing("SSH key", "HCLOUD_SSH_KEY or ssh_keys", &settings.ssh_keys, &self.ssh_keys));
        // A pool without an image is merely disabled, unless the installation has no image at all.
        let has_no_image = self.images.values().all(Result::is_err);
        for pool in &settings.pools {
            let found = missing("firewall", "its firewalls", &pool.firewalls, &self.firewalls);
            let found = found.into_iter().chain(self.image_problem(settings, pool).filter(|_| has_no_image));
            problems.extend(found.map(|problem| format!("pool {:?}: {problem}", pool.name)));
        }
        problems.extend(placement::problems(settings, &self.placement_groups));
        problems
    }

    /// Why none of a pool's own types has an image, if that is so.
    fn image_problem(&self, settings: &Settings, pool: &Pool) -> Option<String> {
        let own = choices(pool, &self.catalogue).into_iter().filter(|choice| !choice.fallback);
        let shapes = own.filter_map(|choice| self.catalogue.types.get(&choice.server_type));
        let problems: Option<Vec<String>> = shapes.map(|shape| self.image(settings, pool, shape).err()).collect();
        problems?.into_iter().next()
    }

    pub fn image(&self, settings: &Settings, pool: &Pool, shape: &ServerType) -> Result<&Image, String> {
        let architecture = shape.architecture;
        let key = settings.image_of(pool, architecture).map(|reference| (reference.clone(), architecture));
        let found = key.and_then(|key| self.images.get(&key)).ok_or_else(|| {
            let keys = format!("imagesForArch.{architecture}, HCLOUD_IMAGE or images.{architecture}");
            format!("no image is set for {architecture}: set {keys}")
        })?;
        found.as_ref().map_err(Clone::clone)
    }

    pub fn firewalls_of(&self, settings: &Settings, pool: &Pool) -> BTreeSet<u64> {
        settings.firewalls.iter().chain(&pool.firewalls).filter_map(|each| id_of(&self.firewalls, each)).collect()
    }

    pub fn ssh_keys(&self, settings: &Settings) -> BTreeSet<u64> {
        settings.ssh_keys.iter().filter_map(|each| id_of(&self.ssh_keys, each)).collect()
    }

    pub fn placement_group_of(&self, pool: &Pool) -> Option<u64> {
        named_group(pool, &self.placement_groups).map(|group| group.id)
    }

    /// Why this pool cannot have this type in this location, although it is on sale there.
    pub fn obstacle(&self, settings: &Settings, pool: &Pool, shape: &ServerType, location: &str) -> Option<String> {
        let needed_gb = match self.image(settings, pool, shape) {
            Ok(image) => image.disk_size.unwrap_or_default(),
            Err(problem) => return Some(problem),
        };
        if needed_gb > shape.disk_gb {
            let disk_gb = shape.disk_gb;
            return Some(format!(
                "the image needs {needed_gb} GB of disk and the type has {disk_gb}: use a smaller image"
            ));
        }
        if self.firewalls_of(settings, pool).len() > FIREWALLS_PER_SERVER {
            return Some(format!("a server can have {FIREWALLS_PER_SERVER} firewalls at most: name fewer"));
        }
        subnet_obstacle(self.network.as_ref()?, settings.subnet_of(pool), self.zones.get(location)?)
    }
}

fn missing(kind: &str, setting: &str, wanted: &[Reference], all: &[(u64, String)]) -> Vec<String> {
    let describe = |reference: &Reference| {
        let hint = near_match(reference.as_str(), all.iter().map(|(_, name)| name.as_str()));
        format!("the project has no {kind} {reference}{hint}: create it, or correct {setting}")
    };
    wanted.iter().filter(|reference| id_of(all, reference).is_none()).map(describe).collect()
}

/// Only the images of architectures that some pool can use are looked up, each once.
async fn catalogue_and_images(
    api: &Api,
    settings: &Settings,
) -> Result<(Catalogue, BTreeMap<ImageKey, Result<Image, String>>), ApiError> {
    let (types, pricing) = try_join!(api.all(), api.get("pricing", &[]))?;
    let catalogue = Catalogue::from_api(types, pricing.field("pricing")?, Timestamp::now());
    let mut keys = BTreeSet::new();
    for pool in &settings.pools {
        for shape in choices(pool, &catalogue).iter().filter_map(|choice| catalogue.types.get(&choice.server_type)) {
            keys.extend(settings.image_of(pool, shape.architecture).map(|image| (image.clone(), shape.architecture)));
        }
    }
    let lookups = stream::iter(keys).map(|key| async move { find_image(api, &key).await.map(|found| (key, found)) });
    Ok((catalogue, lookups.buffer_unordered(LOOKUPS_AT_ONCE).try_collect().await?))
}

//! Placement groups that the settings name.

use std::collections::BTreeMap;

use crate::api::wire::PlacementGroup;
use crate::project::pick;
use crate::settings::{Pool, Settings, near_match};

/// Hetzner's limits.
pub const SERVERS_PER_GROUP: usize = 10;
pub const GROUPS_PER_PROJECT: usize = 50;

pub fn named_group<'a>(pool: &Pool, groups: &'a [PlacementGroup]) -> Option<&'a PlacementGroup> {
    pick(groups, pool.placement_group.as_ref()?, |group| (group.id, &group.name))
}

/// Each named group with the pools that share it, whether they give its name or its ID.
pub fn sharing<'a>(settings: &'a Settings, groups: &'a [PlacementGroup]) -> Vec<(&'a PlacementGroup, Vec<&'a Pool>)> {
    let mut shared = BTreeMap::new();
    for pool in &settings.pools {
        if let Some(group) = named_group(pool, groups) {
            shared.entry(group.id).or_insert((group, Vec::new())).1.push(pool);
        }
    }
    shared.into_values().collect()
}

pub fn problems(settings: &Settings, groups: &[PlacementGroup]) -> Vec<String> {
    let missing = settings.pools.iter().filter(|pool| named_group(pool, groups).is_none()).filter_map(|pool| {
        let (name, reference) = (&pool.name, pool.placement_group.as_ref()?);
        let hint = near_match(reference.as_str(), groups.iter().map(|group| group.name.as_str()));
        Some(format!(
            "pool {name:?}: the project has no placement group {reference}{hint}: create it, or correct the name"
        ))
    });
    let oversubscribed = sharing(settings, groups).into_iter().filter_map(|(group, pools)| {
        let total: u64 = pools.iter().map(|pool| u64::from(pool.max)).sum();
        let maxima: Vec<String> = pools.iter().map(|pool| format!("{} ({})", pool.name, pool.max)).collect();
        (total > SERVERS_PER_GROUP as u64).then(|| {
            format!(
                "the placement group {:?} holds {SERVERS_PER_GROUP} servers, but the maxima of its pools {} come to \
                 {total}: lower them, or use spreadServers (spread_servers) instead",
                group.name,
                maxima.join(", "),
            )
        })
    });
    missing.chain(oversubscribed).collect()
}

//! Turns pools into node groups: which types in which locations, and why some cannot be had.

use std::collections::BTreeSet;
use std::time::Duration;

use tidewater_provider::{Group, Headroom, Launching, NodeTemplate, Offering};

use crate::catalogue::{Catalogue, ServerType};
use crate::settings::{MOST_FALLBACKS, Pool, Settings, SettingsError, TypeRule, near_match};
use crate::template::node_template;

/// The groups that these settings give on the built-in catalogue, with no token and no request.
pub fn offline_groups(settings: &Settings) -> Result<Vec<Group>, SettingsError> {
    settings.validate()?;
    let catalogue = Catalogue::built_in();
    Ok(settings.pools.iter().map(|pool| group(settings, pool, &catalogue, |_, _| None)).collect())
}

pub fn offering_id(server_type: &str, location: &str) -> String {
    format!("{server_type}/{location}")
}

/// One type in one location that a pool may use.
pub struct Choice {
    pub server_type: String,
    pub location: String,
    pub fallback: bool,
    /// Whether the settings name the type, as opposed to a rule finding it.
    pub named: bool,
}

/// The pool's own type and location come first.
pub fn choices(pool: &Pool, catalogue: &Catalogue) -> Vec<Choice> {
    let clean = |name: &String| name.trim().to_lowercase();
    let matches = |shape| pool.type_rule.as_ref().is_some_and(|rule| allows(rule, shape));
    let own = pool.server_type.iter().map(|name| (clean(name), false, true));
    let ruled =
        catalogue.types.iter().filter(|(_, shape)| matches(shape)).map(|(name, _)| (name.clone(), false, false));
    let spare = pool.fallback_server_types.iter().take(MOST_FALLBACKS).map(|name| (clean(name), true, true));
    let elsewhere = pool.fallback_locations.iter().take(MOST_FALLBACKS);
    let locations: Vec<String> = [&pool.location].into_iter().chain(elsewhere).map(clean).collect();

    let (mut choices, mut seen) = (Vec::new(), BTreeSet::new());
    for (server_type, is_spare, named) in own.chain(ruled).chain(spare) {
        for (index, location) in locations.iter().enumerate() {
            if seen.insert(offering_id(&server_type, location)) {
                let (server_type, location) = (server_type.clone(), location.clone());
                choices.push(Choice { server_type, location, fallback: is_spare || index > 0, named });
            }
        }
    }
    choices
}

fn allows(rule: &TypeRule, shape: &ServerType) -> bool {
    let within = |value: f64, least: Option<u32>, most: Option<u32>| {
        least.is_none_or(|least| value >= least.into()) && most.is_none_or(|most| value <= most.into())
    };
    rule.architecture.is_none_or(|architecture| architecture == shape.architecture)
        && rule.dedicated.is_none_or(|dedicated| dedicated == shape.dedicated)
        && within(shape.cores, rule.min_cores, rule.max_cores)
        && within(shape.memory_gb, rule.min_memory_gb, rule.max_memory_gb)
}

/// `obstacle` says what else, in the project, keeps a type that is on sale from being ordered in a location.
pub fn group(
    settings: &Settings,
    pool: &Pool,
    catalogue: &Catalogue,
    obstacle: impl Fn(&ServerType, &str) -> Option<String>,
) -> Group {
    let pool_obstacle = pool.obstacle(settings);
    let offer = |choice: Choice| {
        let Choice { server_type: name, location, .. } = &choice;
        let shape = catalogue.types.get(name);
        let template = shape.map(|shape| node_template(settings, pool, name, shape, location));
        let disabled =
            pool_obstacle.clone().or_else(|| not_on_sale(&choice, catalogue)).or_else(|| obstacle(shape?, location));
        let offering = Offering {
            id: offering_id(name, location),
            template: template.unwrap_or_default(),
            price: catalogue.price(name, location, settings.public_ipv4),
            fallback: choice.fallback,
            disabled,
        };
        (choice, offering)
    };
    let mut offerings = worth_listing(choices(pool, catalogue).into_iter().map(offer).collect());
    if offerings.is_empty() {
        let disabled = pool_obstacle.or(Some("no server type matches its type_rule: widen the rule".to_owned()));
        let id = offering_id("any", &pool.location);
        offerings.push(Offering { disabled, ..Offering::new(id, NodeTemplate::default(), None) });
    }
    Group {
        name: pool.name.clone(),
        min: pool.min,
        max: pool.max,
        offerings,
        launching: Launching::ByName,
        billing_period: Some(Duration::from_secs(3600)),
        headroom: if pool.headroom_problem().is_none() { pool.headroom.clone() } else { Headroom::default() },
        remark: match (&pool.placement_group, pool.spread_servers) {
            (Some(name), _) => Some(format!("in placement group {name}, at no charge")),
            (None, spreads) => spreads.then(|| "spread over placement groups of ten, at no charge".to_owned()),
        },
        options: pool.options.clone(),
        revision: String::new(),
    }
}

/// Not every type is sold in every location, and that is no mistake. A disabled offering is kept only if it is the
/// pool's own, or shows why a type or location that the settings name is of no use at all.
fn worth_listing(offers: Vec<(Choice, Offering)>) -> Vec<Offering> {
    let usable = offers.iter().filter(|(_, offering)| offering.disabled.is_none());
    let (mut types, mut locations): (BTreeSet<_>, BTreeSet<_>) =
        usable.map(|(choice, _)| (choice.server_type.clone(), choice.location.clone())).unzip();
    let keep = |(choice, offering): (Choice, Offering)| {
        let is_own = choice.named && !choice.fallback;
        let explains_type = choice.named && types.insert(choice.server_type);
        let explains_location = locations.insert(choice.location);
        (offering.disabled.is_none() || is_own || explains_type || explains_location).then_some(offering)
    };
    offers.into_iter().filter_map(keep).collect()
}

fn not_on_sale(Choice { server_type, location, .. }: &Choice, catalogue: &Catalogue) -> Option<String> {
    match catalogue.types.get(server_type) {
        None => {
            let hint = near_match(server_type, catalogue.types.keys().map(String::as_str));
            Some(format!("Hetzner has no server type {server_type:?}{hint}: choose one that is on sale"))
        }
        Some(shape) if shape.locations.contains(location) => None,
        Some(shape) if shape.locations.is_empty() => Some(format!("{server_type} is retired: choose another type")),
        Some(shape) => {
            let elsewhere = shape.locations.join(", ");
            Some(format!("{server_type} is not on sale in {location:?}: choose another type, or one of {elsewhere}"))
        }
    }
}

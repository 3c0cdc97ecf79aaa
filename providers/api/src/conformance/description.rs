//! The rules for what a provider says: its groups and its inventory.

use std::collections::BTreeSet;

use super::Violation;
use crate::{Group, Inventory, NodeTemplate, Owner, Price};

pub(super) fn check_groups(groups: &[Group]) -> Result<(), Violation> {
    let mut names = BTreeSet::new();
    for Group { name, min, max, offerings, .. } in groups {
        require!(!name.is_empty() && names.insert(name), "the group name {name:?} is empty or taken: make it unique");
        require!(min <= max, "group {name} has a minimum of {min}: it must not exceed the maximum of {max}");
        require!(!offerings.is_empty(), "group {name} has no offering: list one, as disabled if it cannot be ordered");
        let mut ids = BTreeSet::new();
        for offering in offerings {
            let place = format!("offering {:?} of group {name}", offering.id);
            require!(!offering.id.is_empty() && ids.insert(&offering.id), "{place} needs an ID of its own");
            if offering.disabled.is_none() {
                check_template(&place, &offering.template)?;
            }
            offering.price.iter().try_for_each(|price| check_price(&place, price))?;
        }
    }
    Ok(())
}

fn check_template(place: &str, template: &NodeTemplate) -> Result<(), Violation> {
    for resource in ["cpu", "memory", "pods"] {
        require!(
            template.allocatable.get(resource).is_some_and(|amount| amount.millis() > 0),
            "{place} has no allocatable {resource}, so no pod would fit: set it in the template"
        );
    }
    for (resource, allocatable) in &template.allocatable {
        require!(
            template.capacity.get(resource).is_some_and(|capacity| capacity >= allocatable),
            "{place} has more allocatable {resource} than capacity: allocatable is what is left of the capacity"
        );
    }
    require!(
        !template.labels.contains_key("kubernetes.io/hostname"),
        "{place} has the label kubernetes.io/hostname, so all its nodes would count as one: leave it out"
    );
    Ok(())
}

fn check_price(place: &str, Price { hourly, monthly, currency }: &Price) -> Result<(), Violation> {
    require!(
        [hourly, monthly].iter().all(|amount| amount.is_finite() && **amount >= 0.0),
        "{place} costs {hourly} an hour and {monthly} a month: give no price at all if it is not known"
    );
    require!(
        currency.len() == 3 && currency.bytes().all(|letter| letter.is_ascii_uppercase()),
        "{place} is priced in {currency:?}: use an ISO 4217 code, such as EUR"
    );
    Ok(())
}

pub(super) fn check_inventory(inventory: &Inventory, groups: &[Group]) -> Result<(), Violation> {
    let mut ids = BTreeSet::new();
    for instance in &inventory.instances {
        let id = &instance.id;
        require!(!id.is_empty() && ids.insert(id), "the instance ID {id:?} is empty or listed twice: make it unique");
    }
    // An instance with a cluster's mark is listed even after its group has left the settings.
    let unmarked = inventory.instances.iter().filter(|instance| !matches!(instance.owner, Owner::Cluster(_)));
    let of_instances = unmarked.map(|instance| &instance.group);
    for name in of_instances.chain(inventory.limits.iter().flat_map(|limit| &limit.groups)) {
        require!(
            groups.iter().any(|group| group.name == *name),
            "inventory() names the group {name:?}, which groups() does not have: list only your groups' instances"
        );
    }
    Ok(())
}

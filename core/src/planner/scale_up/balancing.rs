//! Which groups are similar enough to be kept the same size.

use tidewater_sim::Resources;

use crate::planner::offers::Offer;
use crate::settings::Balancing;

const PLACE_LABELS: [&str; 4] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

pub fn are_similar(a: &Offer<'_>, b: &Offer<'_>, rules: &Balancing) -> bool {
    if a.group == b.group {
        return false;
    }
    if !rules.deciding_labels.is_empty() {
        let (first, second) = (&a.template.node().labels, &b.template.node().labels);
        return rules.deciding_labels.iter().all(|key| first.contains_key(key) && first.get(key) == second.get(key));
    }
    // Only a group with nodes has lessons, so equal templates settle it: else an empty group would never get its turn.
    let (first, second) = (&a.offering.template, &b.offering.template);
    let same_machine =
        !first.capacity.is_empty() && (&first.capacity, &first.allocatable) == (&second.capacity, &second.allocatable);
    (same_machine || have_close_resources(a, b, rules)) && telling_labels(a, rules).eq(telling_labels(b, rules))
}

fn have_close_resources(a: &Offer<'_>, b: &Offer<'_>, rules: &Balancing) -> bool {
    let (first, second) = (a.template.node(), b.template.node());
    are_close(&first.capacity, &second.capacity, |name| if name == "memory" { rules.memory_tolerance } else { 0.0 })
        && are_close(&first.allocatable, &second.allocatable, |_| rules.allocatable_tolerance)
        && are_close(a.template.room(), b.template.room(), |_| rules.free_tolerance)
}

fn are_close(a: &Resources, b: &Resources, tolerance: impl Fn(&str) -> f64) -> bool {
    a.iter().chain(b.iter()).all(|(name, _)| {
        let (a, b) = (a.get(name), b.get(name));
        a.abs_diff(b) as f64 <= a.max(b) as f64 * tolerance(name)
    })
}

/// A template's labels, without those that only name its place or its group.
fn telling_labels<'a>(offer: &'a Offer<'_>, rules: &'a Balancing) -> impl Iterator<Item = (&'a String, &'a String)> {
    let template = &offer.offering.template;
    template.labels.iter().filter(|(key, value)| {
        !PLACE_LABELS.contains(&key.as_str())
            && !template.placement_labels.contains(key)
            && !rules.ignored_labels.contains(key)
            && **value != offer.spec.name
    })
}

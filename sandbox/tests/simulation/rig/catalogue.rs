//! Server types for tests.

use tidewater_provider::{Group, NodeTemplate, Offering, Price};
use tidewater_sandbox::Disk;

use super::hours;

/// A taint that nobody has declared, and that is lifted once a node has started.
pub const STARTUP_TAINT: &str = "agent-not-ready";

/// A server with 2 GiB a core. Its ID is `<name>/<zone>`.
pub fn offering(name: &str, zone: &str, cores: i64, monthly: f64) -> Offering {
    let mut template = NodeTemplate::linux("amd64", cores, cores << 31);
    template.labels.insert(Disk::ZONE.into(), zone.into());
    template.labels.insert("node.kubernetes.io/instance-type".into(), name.into());
    template.volume_limits.insert(Disk::DRIVER.into(), 4);
    Offering::new(format!("{name}/{zone}"), template, Some(Price::hourly(monthly / 730.0, "EUR")))
}

/// A group that is billed by the hour, and whose nodes have the label `pool`.
pub fn group(name: &str, max: u32, mut offerings: Vec<Offering>) -> Group {
    for offering in &mut offerings {
        offering.template.labels.insert("pool".into(), name.into());
    }
    Group { name: name.into(), max, offerings, billing_period: Some(hours(1)), ..Group::default() }
}

/// Up to ten servers of four cores, of a type that is named like the group.
pub fn pool(name: &str, monthly: f64) -> Group {
    group(name, 10, vec![offering(name, "east", 4, monthly)])
}

/// Gives the group's nodes the zone label of the second network driver.
pub fn with_drivers_zone(mut group: Group) -> Group {
    for labels in group.offerings.iter_mut().map(|offering| &mut offering.template.labels) {
        labels.insert(Disk::DRIVERS_ZONE.into(), labels[Disk::ZONE].clone());
    }
    group
}

pub fn fallback(offering: Offering) -> Offering {
    Offering { fallback: true, ..offering }
}

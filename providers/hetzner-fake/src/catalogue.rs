//! What the fake sells, and where.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::Faults;

/// Each location with its network zone.
pub const LOCATIONS: [(&str, &str); 6] = [
    ("fsn1", "eu-central"),
    ("nbg1", "eu-central"),
    ("hel1", "eu-central"),
    ("ash", "us-east"),
    ("hil", "us-west"),
    ("sin", "ap-southeast"),
];

#[derive(Deserialize)]
struct Catalogue {
    ipv4: (f64, f64),
    server_types: Vec<ServerType>,
}

static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../hetzner/catalogue.json")).expect("the bundled catalogue is valid")
});

/// A server type, as advertised.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ServerType {
    /// Such as `cx33`.
    pub name: String,
    /// `x86` or `arm`.
    pub architecture: String,
    /// Whether its cores are its own.
    pub dedicated: bool,
    /// Its cores.
    pub cores: u32,
    /// Its nominal memory.
    pub memory_gb: u32,
    /// Its nominal disk.
    pub disk_gb: u32,
    prices: Vec<(Vec<String>, f64, f64)>,
}

/// Every type on sale.
pub fn server_types() -> &'static [ServerType] {
    &CATALOGUE.server_types
}

/// The type of this name.
pub fn server_type(name: &str) -> Option<&'static ServerType> {
    server_types().iter().find(|each| each.name == name)
}

impl ServerType {
    /// Euros an hour with an IPv4 address, if it is sold there.
    pub fn hourly_price(&self, location: &str) -> Option<f64> {
        self.sales().find(|(at, ..)| *at == location).map(|(_, hourly, _)| hourly + CATALOGUE.ipv4.0)
    }

    fn sales(&self) -> impl Iterator<Item = (&str, f64, f64)> {
        self.prices.iter().flat_map(|(places, hourly, monthly)| places.iter().map(|at| (&**at, *hourly, *monthly)))
    }

    pub(crate) fn to_json(&self, faults: &Faults) -> Value {
        let location = |(at, ..): (&str, f64, f64)| {
            let offering = (self.name.clone(), String::from(at));
            let past = json!({"announced": "2025-10-01T00:00:00Z", "unavailable_after": "2026-01-01T00:00:00Z"});
            let deprecation = faults.retired.contains(&offering).then_some(past);
            json!({"name": at, "available": !faults.sold_out.contains(&offering), "deprecation": deprecation})
        };
        json!({
            "id": server_types().iter().position(|each| each.name == self.name).map(|index| index + 1),
            "name": self.name, "architecture": self.architecture,
            "cores": self.cores, "memory": f64::from(self.memory_gb), "disk": self.disk_gb,
            "cpu_type": if self.dedicated { "dedicated" } else { "shared" },
            "prices": self.sales().map(price).collect::<Value>(),
            "locations": self.sales().map(location).collect::<Value>(),
        })
    }
}

fn price((location, hourly, monthly): (&str, f64, f64)) -> Value {
    let amount = |net: f64| json!({"net": format!("{net:.10}"), "gross": format!("{:.10}", net * 1.19)});
    json!({"location": location, "price_hourly": amount(hourly), "price_monthly": amount(monthly)})
}

pub fn pricing() -> Value {
    let (hourly, monthly) = CATALOGUE.ipv4;
    let ipv4 = LOCATIONS.map(|(location, _)| price((location, hourly, monthly)));
    json!({"currency": "EUR", "vat_rate": "19.00", "primary_ips": [{"type": "ipv4", "prices": ipv4}]})
}

pub fn locations() -> Vec<Value> {
    (1..).zip(LOCATIONS).map(|(id, (name, zone))| json!({"id": id, "name": name, "network_zone": zone})).collect()
}

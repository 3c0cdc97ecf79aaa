//! What Hetzner sells, where, and at what price: from the API, or from the copy that is built in.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use tidewater_provider::Price;

use crate::api::wire;
use crate::settings::Architecture;

/// The day on which the built-in catalogue's prices were noted.
pub const CATALOGUE_DATE: &str = "2026-10-11";

/// An hourly and a monthly amount.
type Rate = (f64, f64);

pub struct Catalogue {
    pub types: BTreeMap<String, ServerType>,
    currency: String,
    /// By location.
    ipv4: BTreeMap<String, Rate>,
}

pub struct ServerType {
    pub architecture: Architecture,
    pub dedicated: bool,
    pub cores: f64,
    pub memory_gb: f64,
    pub disk_gb: f64,
    /// Where it can be ordered. The API's `available` flag is left aside, as it does not predict an order's fate.
    pub locations: Vec<String>,
    /// By location. A retired type keeps its prices.
    rates: BTreeMap<String, Rate>,
}

impl Catalogue {
    /// Types of an architecture that we do not know are left out.
    pub fn from_api(types: Vec<wire::ServerType>, pricing: wire::Pricing, now: Timestamp) -> Self {
        let convert = |listed: wire::ServerType| {
            let on_sale = listed.locations.into_iter().filter(|location| {
                location.deprecation.as_ref().and_then(|notice| notice.unavailable_after).is_none_or(|end| now < end)
            });
            let server_type = ServerType {
                architecture: Architecture::from_api(&listed.architecture)?,
                dedicated: listed.cpu_type == "dedicated",
                cores: listed.cores,
                memory_gb: listed.memory,
                disk_gb: listed.disk,
                locations: on_sale.map(|location| location.name).collect(),
                rates: rates(listed.prices).collect(),
            };
            Some((listed.name, server_type))
        };
        let ipv4 = pricing.primary_ips.into_iter().filter(|address| address.kind == "ipv4");
        Self {
            types: types.into_iter().filter_map(convert).collect(),
            currency: pricing.currency,
            ipv4: ipv4.flat_map(|address| rates(address.prices)).collect(),
        }
    }

    pub fn built_in() -> Self {
        let file: File = serde_json::from_str(include_str!("../catalogue.json")).expect("a test reads this file");
        let types: BTreeMap<_, _> = file.server_types.into_iter().map(Row::into_entry).collect();
        let ipv4 = types.values().flat_map(|each| &each.locations).map(|at| (at.clone(), file.ipv4)).collect();
        Self { types, currency: file.currency, ipv4 }
    }

    pub fn price(&self, server_type: &str, location: &str, with_ipv4: bool) -> Option<Price> {
        let server = self.types.get(server_type)?.rates.get(location)?;
        let address = self.ipv4.get(location).filter(|_| with_ipv4).unwrap_or(&(0.0, 0.0));
        let sum = |first: f64, second: f64| ((first + second) * 1e8).round() / 1e8;
        Some(Price {
            hourly: sum(server.0, address.0),
            monthly: sum(server.1, address.1),
            currency: self.currency.clone(),
        })
    }
}

fn rates(prices: Vec<wire::LocalPrice>) -> impl Iterator<Item = (String, Rate)> {
    let net = |amount: &wire::Amount| amount.net.parse().ok().filter(|net: &f64| net.is_finite() && *net >= 0.0);
    prices
        .into_iter()
        .filter_map(move |each| Some((each.location, (net(&each.price_hourly)?, net(&each.price_monthly)?))))
}

#[derive(Deserialize)]
struct File {
    currency: String,
    ipv4: Rate,
    server_types: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    architecture: Architecture,
    dedicated: bool,
    cores: f64,
    memory_gb: f64,
    disk_gb: f64,
    prices: Vec<(Vec<String>, f64, f64)>,
}

impl Row {
    fn into_entry(self) -> (String, ServerType) {
        let Self { name, architecture, dedicated, cores, memory_gb, disk_gb, prices } = self;
        let spread = |(locations, hourly, monthly): (Vec<String>, f64, f64)| {
            locations.into_iter().map(move |location| (location, (hourly, monthly)))
        };
        let rates: BTreeMap<_, _> = prices.into_iter().flat_map(spread).collect();
        let locations = rates.keys().cloned().collect();
        (name, ServerType { architecture, dedicated, cores, memory_gb, disk_gb, locations, rates })
    }
}

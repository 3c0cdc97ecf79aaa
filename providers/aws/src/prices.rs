//! What instances cost: by the settings, else by AWS, else by the built-in list.
//!
//! Where AWS has a choice of type, zone or market, the dearest counts, so that a cap on spending holds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidewater_provider::{Price, ProviderError};
use tokio::time::Instant;

use crate::api::Api;
use crate::api::autoscaling::Asg;
use crate::catalogue::Facts;
use crate::{Settings, built_in};

/// Spot prices move a few times a day.
const RENEWAL: Duration = Duration::from_hours(1);
const BUILT_IN_CURRENCY: &str = "USD";

/// AWS's latest prices in one region.
#[derive(Default)]
pub struct Prices {
    currency: &'static str,
    on_demand: Quotes<String>,
    /// By type and zone.
    spot: Quotes<(String, String)>,
}

/// The answers to one call. They are kept when it fails.
#[derive(Default)]
struct Quotes<Key> {
    hourly: BTreeMap<Key, f64>,
    /// When it was last made, and for which types.
    asked: Option<(Instant, BTreeSet<String>)>,
    error: Option<ProviderError>,
}

/// What one group's instances cost.
#[derive(Clone, Debug, Default)]
pub struct Tariff {
    of_group: Option<Price>,
    by_type: BTreeMap<String, Price>,
    /// Whether any of them is from the built-in list.
    pub is_estimate: bool,
}

impl Tariff {
    /// The price of an instance that may be of any of these types.
    pub fn of(&self, types: &[String]) -> Option<Price> {
        let of_types: Option<Vec<_>> = types.iter().map(|name| self.by_type.get(name)).collect();
        self.of_group.as_ref().or_else(|| of_types?.into_iter().max_by(|a, b| a.hourly.total_cmp(&b.hourly))).cloned()
    }
}

impl Prices {
    /// Asks for the prices that these groups need, if any is new or it is time to.
    pub async fn renew(&mut self, api: &Api, region: &str, settings: &Settings, groups: &[(&Asg, Facts)]) {
        self.currency = if region.starts_with("cn-") { "CNY" } else { "USD" };
        let (mut on_demand, mut spot) = (BTreeSet::new(), BTreeSet::new());
        for (asg, facts) in groups {
            let unpriced = self.left_to_aws(asg, facts, settings);
            spot.extend(unpriced.iter().filter(|_| buys_only_spot(asg, facts)));
            on_demand.extend(unpriced);
        }
        let (on_demand, spot) = (Vec::from_iter(on_demand), Vec::from_iter(spot));
        tokio::join!(
            self.on_demand.renew(&on_demand, api.on_demand_prices(&on_demand, self.currency)),
            self.spot.renew(&spot, api.spot_prices(&spot)),
        );
    }

    /// The group's types for which the settings have no price. Prices in two currencies could not be compared, so
    /// there are none if the settings' are in another than AWS's.
    fn left_to_aws<'a>(&self, asg: &'a Asg, facts: &'a Facts, settings: &Settings) -> BTreeSet<&'a str> {
        let is_comparable = settings.prices.is_empty() || settings.currency == self.currency;
        let is_open = is_comparable && !settings.prices.contains_key(&asg.name);
        types_of(asg, facts).filter(|name| is_open && !settings.prices.contains_key(*name)).collect()
    }

    /// The group's prices, and what could not be read of them.
    pub fn tariff(&self, asg: &Asg, facts: &Facts, settings: &Settings) -> (Tariff, Vec<String>) {
        let set = |name: &str| Some(Price::hourly(*settings.prices.get(name)?, &settings.currency));
        let by_type = types_of(asg, facts).filter_map(|name| Some((name.to_owned(), set(name)?))).collect();
        let mut tariff = Tariff { of_group: set(&asg.name), by_type, is_estimate: false };
        let (is_spot, mut gaps) = (buys_only_spot(asg, facts), BTreeSet::new());
        for name in self.left_to_aws(asg, facts, settings) {
            let in_zone = |zone: &String| self.spot.hourly.get(&(name.to_owned(), zone.clone())).copied();
            let spot = asg.availability_zones.iter().filter(|_| is_spot).filter_map(in_zone).reduce(f64::max);
            if is_spot && spot.is_none() {
                gaps.insert(format!("its Spot instances are priced as on demand, since {}", self.spot.excuse()));
            }
            let hourly = spot.or_else(|| self.on_demand.hourly.get(name).copied()).or_else(|| {
                let listed = built_in::price(name).filter(|_| self.currency == BUILT_IN_CURRENCY);
                let origin = built_in::price_origin();
                let lost = listed.map_or("it has no price".to_owned(), |_| format!("it is priced as in {origin}"));
                gaps.insert(format!("{lost}, since {}", self.on_demand.excuse()));
                tariff.is_estimate |= listed.is_some();
                listed
            });
            tariff.by_type.extend(hourly.map(|hourly| (name.to_owned(), Price::hourly(hourly, self.currency))));
        }
        (tariff, gaps.into_iter().collect())
    }
}

impl<Key: Ord> Quotes<Key> {
    async fn renew(&mut self, types: &[&str], ask: impl Future<Output = Result<Vec<(Key, f64)>, ProviderError>>) {
        let is_current = |(at, asked): &(Instant, BTreeSet<String>)| {
            at.elapsed() < RENEWAL && types.iter().all(|name| asked.contains(*name))
        };
        if !self.asked.as_ref().is_some_and(is_current) {
            self.error = ask.await.map(|prices| self.hourly.extend(prices)).err();
            self.asked = Some((Instant::now(), types.iter().map(ToString::to_string).collect()));
        }
    }

    /// Why a price is missing.
    fn excuse(&self) -> &str {
        self.error.as_ref().map_or("AWS lists no such price for one of its types", |error| &error.message)
    }
}

/// Those that it launches, and those that it has.
fn types_of<'a>(asg: &'a Asg, facts: &'a Facts) -> impl Iterator<Item = &'a str> {
    let of_members = asg.instances.iter().map(|member| &member.instance_type);
    facts.types.iter().chain(of_members).map(String::as_str).filter(|name| !name.is_empty())
}

fn buys_only_spot(asg: &Asg, facts: &Facts) -> bool {
    (asg.on_demand_percentage == Some(0) && asg.on_demand_base == 0) || facts.launch.is_spot()
}

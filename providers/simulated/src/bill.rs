//! What instances cost.

use std::time::Duration;

use tidewater_provider::Price;

const HOURS_A_MONTH: f64 = 730.0;

/// The charges for every instance that the cloud has made. Subtract two bills for the cost of the time between them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bill {
    /// In the currency of the prices. Each 730 hours of an instance's life cost its monthly price at most.
    pub total: f64,
    /// The hours that were billed, with every started billing period in full.
    pub hours: f64,
    /// How many instances were billed, present and past.
    pub instances: u64,
}

impl Bill {
    pub(crate) fn with_instance(self, age: Duration, period: Option<Duration>, price: Option<&Price>) -> Self {
        let billed_seconds = match period.filter(|period| !period.is_zero()) {
            Some(period) => age.as_nanos().div_ceil(period.as_nanos()).max(1) as f64 * period.as_secs_f64(),
            None => age.as_secs_f64(),
        };
        let hours = billed_seconds / 3600.0;
        let cost = price.map_or(0.0, |price| {
            let within_a_month = |hours: f64| (hours * price.hourly).min(price.monthly);
            (hours / HOURS_A_MONTH).floor() * within_a_month(HOURS_A_MONTH) + within_a_month(hours % HOURS_A_MONTH)
        });
        Self { total: self.total + cost, hours: self.hours + hours, instances: self.instances + 1 }
    }
}

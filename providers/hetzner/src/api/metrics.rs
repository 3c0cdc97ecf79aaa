//! Cluster Autoscaler's three metrics of the Hetzner API, and the remaining budget.

use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use reqwest::Method;
use tidewater_provider::Registry;

type Labels = Vec<(&'static str, String)>;

const SECONDS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
/// Assumed until the first answer, so that no alert sees an empty budget at start.
const USUAL_BUDGET: i64 = 3600;

pub struct Metrics {
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    in_flight: Gauge,
    pub budget: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let budget = Gauge::default();
        budget.set(USUAL_BUDGET);
        Self {
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            in_flight: Gauge::default(),
            budget,
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("hcloud_api_requests", "Requests to the Hetzner API", self.requests.clone());
        registry.register("hcloud_api_request_duration_seconds", "Time until the answer", self.durations.clone());
        registry.register("hcloud_api_in_flight_requests", "Requests that await an answer", self.in_flight.clone());
        registry.register("tidewater_api_budget_remaining", "Requests left at the last answer", self.budget.clone());
    }

    pub fn begin(&self) -> InFlight<'_> {
        self.in_flight.inc();
        InFlight { metrics: self, since: Instant::now() }
    }
}

/// A request under way. It may be dropped unanswered.
pub struct InFlight<'a> {
    metrics: &'a Metrics,
    since: Instant,
}

impl InFlight<'_> {
    pub fn answered(&self, method: &Method, path: &str, status: u16) {
        let method = ("method", method.as_str().to_lowercase());
        let without_ids: Vec<&str> = path.split('/').filter(|part| part.parse::<u64>().is_err()).collect();
        let endpoint = ("api_endpoint", format!("/{}", without_ids.join("/")));
        self.metrics.requests.get_or_create(&vec![endpoint, ("code", status.to_string()), method.clone()]).inc();
        self.metrics.durations.get_or_create(&vec![method]).observe(self.since.elapsed().as_secs_f64());
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.metrics.in_flight.dec();
    }
}

//! Prometheus metrics: Cluster Autoscaler's names, our own and the providers'.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use tidewater_provider::{ErrorKind, Provider, ProviderError};

use super::gauges::Gauges;
use crate::clock::between;
use crate::leader::Leadership;
use crate::plan::{Cleanup, CleanupCause, Halt, NoticeKind, Outcome, RemovalCause};
use crate::{Happening, InstanceRef, Plan, Settings};

/// All that `/metrics` serves.
pub struct Metrics {
    registry: Registry,
    /// The providers' own, which come and go with them.
    providers: Mutex<Registry>,
    gauges: Arc<Gauges>,
    scaled_up: Counter,
    scaled_down: Counters<1>,
    failed_scale_ups: Counters<1>,
    evictions: Counters<1>,
    errors: Counters<1>,
    launched: Counters<2>,
    removed: Counters<2>,
    stock_outs: Counters<2>,
    aborted: Counters<1>,
    failed_writes: Counters<1>,
    reloads: Counters<1>,
    settings_stale: Gauge,
    settings_awaiting_restart: Gauge,
    planning: Histogram,
    reaction: Histogram,
}

impl Metrics {
    /// Registers everything, and each provider's own metrics under the label `provider`.
    pub fn new(settings: &Settings, providers: &[(String, Arc<dyn Provider>)]) -> Self {
        let (mut registry, gauges) = (Registry::default(), Arc::new(Gauges::new(settings)));
        registry.register_collector(Box::new(gauges.clone()));
        let mut book = Book(&mut registry);
        let timings = Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 15)));
        let planning = timings.get_or_create_owned(&[("function", "main")]);
        book.0.register("cluster_autoscaler_function_duration_seconds", "How long planning takes", timings);
        Self {
            scaled_up: book.add("cluster_autoscaler_scaled_up_nodes", "Instances launched", Counter::default()),
            scaled_down: book
                .counters("cluster_autoscaler_scaled_down_nodes", "Nodes removed", ["reason"])
                .starting(&["underutilized", "empty", "unready"]),
            failed_scale_ups: book
                .counters("cluster_autoscaler_failed_scale_ups", "Orders that brought no node", ["reason"])
                .starting(&["cloudProviderError", "apiCallError", "timeout"]),
            evictions: book
                .counters("cluster_autoscaler_evicted_pods", "Evictions", ["eviction_result"])
                .starting(&["succeeded", "failed"]),
            errors: book
                .counters("cluster_autoscaler_errors", "Times that a cloud or the cluster went out of sight", ["type"])
                .starting(&["cloudProviderError", "apiCallError"]),
            launched: book.counters("tidewater_launched_nodes", "Instances launched", ["group", "offering"]),
            removed: book.counters("tidewater_removed_nodes", "Nodes removed", ["group", "offering"]),
            stock_outs: book.counters("tidewater_stock_outs", "Orders refused as sold out", ["group", "offering"]),
            aborted: book
                .counters("tidewater_aborted_removals", "Removals that were undone", ["cause"])
                .starting(&["failed", "needed"]),
            failed_writes: book
                .counters("tidewater_failed_reports", "Failed writes of events and status", ["kind"])
                .starting(&["event", "status"]),
            reloads: book
                .counters("tidewater_settings_reloads", "Times that new settings were read", ["result"])
                .starting(&["applied", "refused", "delayed"]),
            settings_stale: book.add(
                "tidewater_settings_stale",
                "Whether the latest settings were refused or still wait, so that older ones hold",
                Gauge::default(),
            ),
            settings_awaiting_restart: book.add(
                "tidewater_settings_awaiting_restart",
                "Changed settings that only a restart applies",
                Gauge::default(),
            ),
            reaction: book.add(
                "tidewater_reaction_seconds",
                "A pod's age when a node is bought for it",
                Histogram::new(exponential_buckets(0.5, 2.0, 12)),
            ),
            planning,
            gauges,
            registry,
            providers: Mutex::new(registry_of(providers)),
        }
    }

    /// Follows a reload.
    pub(crate) fn reconfigure(&self, settings: &Settings, providers: &[(String, Arc<dyn Provider>)]) {
        self.gauges.reconfigure(settings);
        *self.providers.lock().unwrap_or_else(PoisonError::into_inner) = registry_of(providers);
    }

    /// OpenMetrics text, which is also valid in Prometheus' classic format.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        for registry in [&self.registry, &self.providers.lock().unwrap_or_else(PoisonError::into_inner)] {
            if prometheus_client::encoding::text::encode_registry(&mut text, registry).is_err() {
                tracing::warn!("a provider's metrics cannot be encoded");
            }
        }
        merge_families(&text) + "# EOF\n"
    }

    /// Notes that the orchestrator is alive. It plans only on changes, so plans alone would not show that.
    pub fn touch(&self, now: Timestamp) {
        let mut present = self.gauges.present();
        present.alive = Some(now);
        if present.plan.as_deref().is_some_and(|plan| !is_stale(plan)) {
            present.seeing = Some(now);
        }
    }

    pub(super) fn follow(&self, leadership: Leadership) {
        self.gauges.present().leadership = Some(leadership);
    }

    pub(super) fn write_failed(&self, kind: &str) {
        self.failed_writes.add([kind], 1);
    }

    pub(super) fn planned(&self, plan: &Arc<Plan>, took: Duration) {
        let before = self.gauges.present().plan.replace(plan.clone());
        self.touch(plan.at);
        self.planning.observe(took.as_secs_f64());
        if is_stale(plan) && !before.as_deref().is_some_and(is_stale) {
            self.errors.add(["apiCallError"], 1);
        }
        // A dry run buys for the same pods in every plan.
        if !self.gauges.is_dry_run() {
            let served = plan.pods.iter().filter(|set| matches!(set.outcome, Outcome::Bought { .. }));
            for created in served.flat_map(|set| &set.pods).filter_map(|pod| pod.created) {
                self.reaction.observe(between(created, plan.at).as_secs_f64());
            }
        }
    }

    pub(super) fn happened(&self, what: &Happening) {
        match what {
            Happening::Launched { group, offering, count } => {
                self.scaled_up.inc_by((*count).into());
                self.launched.add([group, offering], *count);
            }
            Happening::LaunchFailed { group, offering, error, sent: true, .. } => {
                self.order_failed(group, offering, error)
            }
            Happening::Evicted { error, .. } => {
                self.evictions.add([if error.is_none() { "succeeded" } else { "failed" }], 1)
            }
            Happening::Removed { removal } => {
                let reason = match removal.cause {
                    RemovalCause::Empty => "empty",
                    RemovalCause::Underused | RemovalCause::Replaced => "underutilized",
                    RemovalCause::Unready => "unready",
                    RemovalCause::Requested => "requested",
                    RemovalCause::Sick => "sick",
                    RemovalCause::Outdated => "outdated",
                    RemovalCause::Old => "old",
                };
                self.scaled_down.add([reason], 1);
                self.removed.add([&removal.instance.group, &removal.instance.offering], 1);
            }
            Happening::RemovalAborted { failed, .. } => {
                self.aborted.add([if *failed { "failed" } else { "needed" }], 1)
            }
            Happening::CleanedUp { cleanup, error: None } => self.cleaned_up(cleanup),
            Happening::Noticed { notice } => match notice.kind {
                NoticeKind::ProvisioningTimedOut => self.failed_scale_ups.add(["timeout"], 1),
                NoticeKind::ProviderUnavailable => self.errors.add(["cloudProviderError"], 1),
                _ => {}
            },
            Happening::Reloaded { reloaded } => {
                self.count_reload("applied", false);
                self.settings_awaiting_restart.set(reloaded.needs_restart.len() as i64);
            }
            Happening::ReloadRefused { .. } => self.count_reload("refused", true),
            Happening::ReloadDelayed { .. } => self.count_reload("delayed", true),
            _ => {}
        }
    }

    fn count_reload(&self, result: &str, leaves_stale: bool) {
        self.reloads.add([result], 1);
        self.settings_stale.set(leaves_stale.into());
    }

    fn cleaned_up(&self, cleanup: &Cleanup) {
        let InstanceRef { group, offering, .. } = &cleanup.instance;
        match &cleanup.cause {
            CleanupCause::NeverJoined | CleanupCause::NodeDeleted => self.gauges.present().unregistered_removed += 1,
            CleanupCause::Failed(error) => self.order_failed(group, offering, error),
        }
    }

    fn order_failed(&self, group: &str, offering: &str, error: &ProviderError) {
        let unanswered = matches!(error.kind, ErrorKind::RateLimited | ErrorKind::OutcomeUnknown);
        self.failed_scale_ups.add([if unanswered { "apiCallError" } else { "cloudProviderError" }], 1);
        if error.kind == ErrorKind::OutOfStock {
            self.stock_outs.add([group, offering], 1);
        }
    }
}

fn registry_of(providers: &[(String, Arc<dyn Provider>)]) -> Registry {
    let mut registry = Registry::default();
    for (name, provider) in providers {
        provider.register_metrics(registry.sub_registry_with_label(("provider".into(), name.clone().into())));
    }
    registry
}

fn is_stale(plan: &Plan) -> bool {
    matches!(plan.halt, Some(Halt::StaleView { .. }))
}

/// Two accounts of one cloud register the same names, and the formats allow each to be described only once.
fn merge_families(text: &str) -> String {
    let mut families: Vec<(&str, String)> = Vec::new();
    let (mut current, mut is_repeat) = (0, false);
    for line in text.split_inclusive('\n') {
        if let Some(name) = line.strip_prefix("# HELP ").and_then(|rest| rest.split(' ').next()) {
            current = families.iter().position(|(known, _)| *known == name).unwrap_or(families.len());
            is_repeat = current < families.len();
            families.extend((!is_repeat).then(|| (name, String::new())));
        }
        if let Some((_, lines)) = families.get_mut(current).filter(|_| !(is_repeat && line.starts_with('#'))) {
            lines.push_str(line);
        }
    }
    families.into_iter().map(|(_, lines)| lines).collect()
}

/// Registers metrics and hands them back.
struct Book<'a>(&'a mut Registry);

impl Book<'_> {
    fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }

    fn counters<const N: usize>(&mut self, name: &str, help: &str, keys: [&'static str; N]) -> Counters<N> {
        Counters { keys, family: self.add(name, help, Family::default()) }
    }
}

struct Counters<const N: usize> {
    keys: [&'static str; N],
    family: Family<Vec<(&'static str, String)>, Counter>,
}

impl<const N: usize> Counters<N> {
    fn add(&self, values: [&str; N], count: u32) {
        let labels = self.keys.into_iter().zip(values.map(str::to_owned)).collect();
        self.family.get_or_create(&labels).inc_by(count.into());
    }
}

impl Counters<1> {
    /// Starts these series at zero, without which `increase` misses their first step.
    fn starting(self, values: &[&str]) -> Self {
        values.iter().for_each(|value| self.add([value], 0));
        self
    }
}

//! Replays a recorded workload through the real actors, and measures what it cost.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use smol_str::SmolStr;
use tidewater_core::{Error, Expander, Settings};
use tidewater_provider::{Group, Quantity};
use tidewater_sim::wire::Pod;
use tidewater_simulated::{Event, Fault, SimulatedCloud};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

use crate::api_server::Delta;
use crate::{Boot, Sandbox, Workload, virtual_time};

/// The resource that a trace's GPUs are.
pub const GPU: &str = "nvidia.com/gpu";
/// How many times a replay samples the fleet and reports its progress.
pub const SAMPLES: u32 = 1440;
const DAY: Duration = Duration::from_hours(24);

/// One pod of a trace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TracedPod {
    /// When it is created, from the replay's start.
    pub arrival: Duration,
    /// How long it runs once it has a node; `None` for ever.
    pub work: Option<Duration>,
    /// Its CPU request.
    pub millicores: u32,
    /// Its memory request.
    pub mebibytes: u32,
    /// Its request for [`GPU`].
    pub gpus: u32,
}

/// What is the same for all the settings that are compared.
#[derive(Clone)]
pub struct Replay {
    /// The workload.
    pub pods: Vec<TracedPod>,
    /// What the clock reads at first, which windows and schedules go by.
    pub start: Timestamp,
    /// How long to go on.
    pub length: Duration,
    /// How long a new server takes to become a working node.
    pub boot_time: Duration,
    /// When the offerings of these IDs cannot be had.
    pub sold_out: Vec<(String, Range<Duration>)>,
    /// The host's own expander.
    pub expander: Option<Arc<dyn Expander>>,
}

/// What a replay measured.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// The money billed, by currency.
    pub billed: BTreeMap<String, f64>,
    /// The server hours billed.
    pub hours: f64,
    /// Purchases and removals on each day.
    pub days: Vec<Day>,
    /// How long each pod went without a node, evictions included, shortest first. Unplaced pods are left out.
    pub waits: Vec<Duration>,
    /// The pods that were without a node at the end.
    pub unplaced: usize,
    /// How many pods were evicted.
    pub evictions: u64,
    /// The fleet at [`SAMPLES`] evenly spaced times.
    pub samples: Vec<Sample>,
}

/// What was done on one day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Day {
    /// Servers bought.
    pub bought: u64,
    /// Servers removed.
    pub removed: u64,
}

/// The fleet at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    /// Its servers.
    pub servers: usize,
    /// Their cores.
    pub cores: f64,
}

enum Cue<'a> {
    Arrive(usize, &'a TracedPod),
    SellOut(&'a str),
    Restock(&'a str),
    Sample,
}

impl Replay {
    /// Scales an empty cluster with these settings and these groups of each provider, on a virtual time that begins
    /// at `start`. It calls `progress` [`SAMPLES`] times.
    ///
    /// # Panics
    ///
    /// As [`run`](crate::run) does.
    pub fn run(
        &self,
        mut settings: Settings,
        providers: &[(String, Vec<Group>)],
        progress: impl Fn(),
    ) -> Result<Outcome, Error> {
        // One replica that never restarts needs neither a lease nor stored state.
        (settings.dry_run, settings.leader_election.enabled, settings.reporting.write_status) = (false, false, false);
        virtual_time::run(self.start, |clock| async move {
            let sandbox = Sandbox::new(clock);
            let (began, boot) = (Instant::now(), Boot::taking(self.boot_time));
            sandbox.on_boot(move |_, machine| machine.boot = boot);
            let mut meter = Meter::new(&sandbox, providers, self.length);
            let builder = self
                .expander
                .iter()
                .cloned()
                .fold(sandbox.builder(settings), |builder, own| builder.shared_expander(own));
            let autoscaler = builder.start_here(sandbox.clock()).await?;
            for (time, cue) in self.cues() {
                tokio::select! {
                    biased;
                    () = sleep_until(began + time) => {}
                    Err(error) = autoscaler.stopped() => return Err(error),
                }
                match cue {
                    Cue::Arrive(number, pod) => sandbox.deploy(workload(number, pod)),
                    Cue::SellOut(id) => meter.clouds().for_each(|cloud| cloud.inject(Fault::SoldOut(id.into()))),
                    Cue::Restock(id) => meter.clouds().for_each(|cloud| cloud.heal(&Fault::SoldOut(id.into()))),
                    Cue::Sample => {
                        meter.sample();
                        progress();
                    }
                }
            }
            Ok(meter.finish())
        })
    }

    fn cues(&self) -> Vec<(Duration, Cue<'_>)> {
        let mut cues = Vec::new();
        for (id, time) in merged(&self.sold_out) {
            cues.extend([(time.start, Cue::SellOut(id)), (time.end, Cue::Restock(id))]);
        }
        cues.extend(self.pods.iter().enumerate().map(|(number, pod)| (pod.arrival, Cue::Arrive(number, pod))));
        cues.extend((1..=SAMPLES).map(|count| (self.length.saturating_mul(count) / SAMPLES, Cue::Sample)));
        cues.retain(|(time, _)| *time <= self.length);
        cues.sort_by_key(|(time, _)| *time);
        cues
    }
}

/// Joins an offering's overlapping spans, so that the end of one does not end the other.
fn merged(spans: &[(String, Range<Duration>)]) -> Vec<(&str, Range<Duration>)> {
    let mut spans: Vec<_> = spans.iter().map(|(id, time)| (id.as_str(), time.clone())).collect();
    spans.sort_by_key(|(id, time)| (*id, time.start));
    spans.dedup_by(|(id, later), (earlier_id, earlier)| {
        let overlaps = id == earlier_id && later.start <= earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    spans
}

fn workload(number: usize, pod: &TracedPod) -> Workload {
    let name = format!("pod{number}");
    let workload = pod.work.map_or_else(|| Workload::deployment(&name, 1), |work| Workload::job(&name, 1, work));
    workload.requests(pod.millicores, pod.mebibytes).request(GPU, Quantity::from_units(pod.gpus.into())).tolerating(GPU)
}

/// Measures from the cluster and the clouds themselves, never from what the autoscaler says.
struct Meter<'a> {
    accounts: Vec<(SimulatedCloud, &'a [Group], UnboundedReceiver<Event>)>,
    deltas: UnboundedReceiver<Delta>,
    /// By workload: the time that it has waited, and since when it is waiting.
    waits: BTreeMap<SmolStr, (Duration, Option<Timestamp>)>,
    removals: UnboundedReceiver<Timestamp>,
    start: Timestamp,
    outcome: Outcome,
}

impl<'a> Meter<'a> {
    fn new(sandbox: &Sandbox, providers: &'a [(String, Vec<Group>)], length: Duration) -> Self {
        let (remove, removals) = tokio::sync::mpsc::unbounded_channel();
        let account = |(name, groups): &'a (String, Vec<Group>)| {
            let (cloud, remove, clock) = (sandbox.add_cloud(name, groups.clone()), remove.clone(), sandbox.clock());
            cloud.on_terminate(move |_| remove.send(clock.now()).unwrap_or_default());
            let events = cloud.subscribe();
            (cloud, groups.as_slice(), events)
        };
        let days = vec![Day::default(); length.as_secs().div_ceil(DAY.as_secs()) as usize];
        Self {
            accounts: providers.iter().map(account).collect(),
            deltas: sandbox.cluster().with(|store| store.subscribe()),
            waits: BTreeMap::new(),
            removals,
            start: sandbox.clock().now(),
            outcome: Outcome { days, ..Outcome::default() },
        }
    }

    fn clouds(&self) -> impl Iterator<Item = &SimulatedCloud> {
        self.accounts.iter().map(|(cloud, ..)| cloud)
    }

    fn sample(&mut self) {
        while let Ok(delta) = self.deltas.try_recv() {
            self.count_pod(&delta);
        }
        while let Ok(time) = self.removals.try_recv() {
            self.outcome.day_of(self.start, time).into_iter().for_each(|day| day.removed += 1);
        }
        let mut sample = Sample::default();
        for (cloud, groups, events) in &mut self.accounts {
            while let Ok(event) = events.try_recv() {
                if let Event::Started { instance, .. } = event {
                    instance
                        .created
                        .and_then(|time| self.outcome.day_of(self.start, time))
                        .into_iter()
                        .for_each(|day| day.bought += 1);
                }
            }
            for instance in cloud.instances() {
                let group = groups.iter().find(|group| group.name == instance.group);
                let cores = group.and_then(|group| group.offering(&instance.offering)?.template.capacity.get("cpu"));
                sample.servers += 1;
                sample.cores += cores.map_or(0.0, |cores| cores.millis() as f64 / 1000.0);
            }
        }
        self.outcome.samples.push(sample);
    }

    fn count_pod(&mut self, delta: &Delta) {
        let (old, Some(pod)) = delta.views::<Pod>() else { return };
        let Some(workload) = pod.metadata.labels.get("app") else { return };
        let (waited, since) = self.waits.entry(workload.clone()).or_default();
        if pod.metadata.deletion_timestamp.is_some() {
            self.outcome.evictions += u64::from(old.is_some_and(|old| old.metadata.deletion_timestamp.is_none()));
        } else if pod.spec.node_name.is_empty() {
            since.get_or_insert(delta.at);
        } else if let Some(since) = since.take() {
            *waited += delta.at.duration_since(since).unsigned_abs();
        }
    }

    fn finish(mut self) -> Outcome {
        for (cloud, groups, _) in &self.accounts {
            let (bill, mut offerings) = (cloud.bill(), groups.iter().flat_map(|group| &group.offerings));
            self.outcome.hours += bill.hours;
            if let Some(price) = offerings.find_map(|offering| offering.price.as_ref()) {
                *self.outcome.billed.entry(price.currency.clone()).or_default() += bill.total;
            }
        }
        let placed = self.waits.values().filter(|(_, since)| since.is_none());
        let mut waits: Vec<_> = placed.map(|(waited, _)| *waited).collect();
        waits.sort_unstable();
        Outcome { unplaced: self.waits.len() - waits.len(), waits, ..self.outcome }
    }
}

impl Outcome {
    fn day_of(&mut self, start: Timestamp, time: Timestamp) -> Option<&mut Day> {
        let day = time.duration_since(start).unsigned_abs().as_secs() / DAY.as_secs();
        let last = self.days.len().checked_sub(1)?;
        self.days.get_mut(last.min(day as usize))
    }
}

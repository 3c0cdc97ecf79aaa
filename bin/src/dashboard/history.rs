//! What the dashboard remembers: the fleet over time, and recent decisions.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use tidewater_core::{Event, Plan};
use tokio::time::Instant;

use crate::describe::Monthly;

const WINDOW: SignedDuration = SignedDuration::from_hours(24);
pub const MAX_SAMPLES: usize = 600;
pub const MAX_DECISIONS: usize = 200;

/// A bounded record of the past.
#[derive(Clone, Default, Serialize)]
pub struct History {
    /// A sample for each change, oldest first.
    #[serde(rename = "history")]
    pub samples: VecDeque<Sample>,
    /// Newest first.
    pub decisions: VecDeque<Decision>,
    /// The latest plan's time, and when it arrived.
    #[serde(skip)]
    latest: Option<(Timestamp, Instant)>,
}

/// The fleet from one moment on.
#[derive(Clone, Serialize)]
pub struct Sample {
    pub at: Timestamp,
    pub nodes: u64,
    pub monthly_price: Monthly,
}

/// An event in words, which unlike the event do not list every pod of a purchase.
#[derive(Clone, Serialize)]
pub struct Decision {
    pub at: Timestamp,
    pub message: String,
    pub warning: bool,
    /// How often it happened in a row.
    pub times: u32,
}

impl History {
    pub fn sample(&mut self, plan: &Plan) {
        self.latest = Some((plan.at, Instant::now()));
        let nodes = plan.groups.iter().map(|group| u64::from(group.size)).sum();
        let monthly_price = Monthly::of(&plan.totals.price);
        if self.samples.back().is_some_and(|last| last.nodes == nodes && last.monthly_price == monthly_price) {
            return;
        }
        self.samples.push_back(Sample { at: plan.at, nodes, monthly_price });
        // The newest sample from before the window still holds at its start.
        while self.samples.get(1).is_some_and(|second| plan.at.duration_since(second.at) >= WINDOW) {
            self.samples.pop_front();
        }
        if self.samples.len() > MAX_SAMPLES {
            self.merge_briefest();
        }
    }

    /// Merges the two neighbours that together last least. The larger fleet stands for both, so that peaks stay.
    fn merge_briefest(&mut self) {
        let samples = &mut self.samples;
        let briefest =
            (0..samples.len() - 2).min_by_key(|place| samples[place + 2].at.duration_since(samples[*place].at));
        let Some(place) = briefest else { return };
        if let Some(second) = samples.remove(place + 1).filter(|second| second.nodes > samples[place].nodes) {
            samples[place] = Sample { at: samples[place].at, ..second };
        }
    }

    pub fn note(&mut self, event: Event) {
        if event.what.is_detail() {
            return;
        }
        let message = event.to_string();
        let repeated = self.decisions.pop_front_if(|last| last.message == message);
        let times = repeated.map_or(1, |last| last.times.saturating_add(1));
        self.decisions.truncate(MAX_DECISIONS - 1);
        self.decisions.push_front(Decision { at: event.at, message, warning: event.what.is_warning(), times });
    }

    /// The time that the charts cover, by the autoscaler's clock, which may be virtual.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        let (planned, arrived) = self.latest?;
        let now = planned.checked_add(arrived.elapsed()).ok()?;
        Some((self.samples.front()?.at.max(now.checked_sub(WINDOW).ok()?), now))
    }
}

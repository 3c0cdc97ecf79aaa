//! When the next plan is due.

use std::time::Duration;

use tokio::time::Instant;

use super::urgency::Urgency;
use crate::Settings;
use crate::actors::tasks::instant_in;
use crate::settings::ScaleUp;

/// How long a change that no pod waits for may go unplanned.
const ROUTINE_DELAY: Duration = Duration::from_secs(1);
/// Routine plans take at most one part in this many of the time, however busy the cluster.
const ROUTINE_SHARE: u32 = 50;
const LONGEST_ROUTINE_DELAY: Duration = Duration::from_secs(10);

/// A change in the background delays a removal by at most one part in this many of the unneeded time.
const BACKGROUND_SHARE: u32 = 10;

/// A burst packs far better whole, so the wait for more pods grows by steps.
const PODS_A_STEP: u32 = 3;
const MOST_STEPS: u32 = 5;

/// Pending pods that are being gathered.
#[derive(Clone, Copy)]
struct Batch {
    pods: u32,
    /// Its end if no more come.
    idle: Instant,
    /// Its end regardless.
    limit: Instant,
}

#[derive(Default)]
pub struct Agenda {
    /// Nothing postpones this.
    firm: Option<Instant>,
    /// A batch of pending pods postpones this, so as not to be cut in two.
    routine: Option<Instant>,
    batch: Option<Batch>,
    /// How long the last plan took.
    pub effort: Duration,
}

impl Agenda {
    pub fn within(&mut self, wait: Duration) {
        let at = instant_in(wait);
        self.firm = Some(self.firm.map_or(at, |firm| firm.min(at)));
    }

    pub fn routine(&mut self) {
        self.routine_after(Duration::ZERO);
    }

    pub fn change(&mut self, urgency: Urgency, settings: &Settings) {
        match urgency {
            Urgency::Alone if self.batch.is_none() => self.within(Duration::ZERO),
            Urgency::Alone | Urgency::Pending => self.pending_pod(&settings.scale_up),
            Urgency::Routine => self.routine(),
            Urgency::Background => {
                self.routine_after(settings.scale_down.unneeded_time.unwrap_or(Duration::MAX) / BACKGROUND_SHARE)
            }
        }
    }

    fn routine_after(&mut self, least: Duration) {
        let delay = self.effort.saturating_mul(ROUTINE_SHARE).max(least).clamp(ROUTINE_DELAY, LONGEST_ROUTINE_DELAY);
        self.routine = self.routine.into_iter().chain([instant_in(delay)]).min();
    }

    fn pending_pod(&mut self, rules: &ScaleUp) {
        let (pods, limit) = self.batch.map_or_else(|| (1, instant_in(rules.batch_limit)), |it| (it.pods + 1, it.limit));
        let patience = 1 + (pods / PODS_A_STEP).min(MOST_STEPS);
        self.batch = Some(Batch { pods, idle: instant_in(rules.batch_idle.saturating_mul(patience)), limit });
    }

    pub fn due(&self) -> Option<Instant> {
        let changes = self.batch.map(|batch| batch.idle.min(batch.limit)).or(self.routine);
        changes.into_iter().chain(self.firm).min()
    }

    /// A plan is beginning, which sees everything up to now.
    pub fn clear(&mut self) {
        *self = Self { effort: self.effort, ..Self::default() };
    }
}

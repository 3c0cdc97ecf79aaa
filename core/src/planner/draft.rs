//! The plan and the next memory, while they are being written.

use std::time::Duration;

use jiff::Timestamp;

use super::survey::Survey;
use crate::clock::after;
use crate::plan::{Notice, NoticeKind};
use crate::{Memory, Plan};

/// When a plan has changed its mind about something, the next follows this soon.
pub const SOON: Duration = Duration::from_secs(1);

pub struct Draft {
    pub plan: Plan,
    pub memory: Memory,
}

impl Draft {
    pub fn new(survey: &Survey<'_>) -> Self {
        let now = survey.now;
        let mut memory = survey.situation.memory.clone();
        let reset = survey.settings.scale_up.backoff.reset;
        memory.failures.retain(|_, failure| now < after(failure.at, reset).max(failure.until));
        // Only another rehearsal ends the hold on a node that was too tight.
        memory.given_up.retain(|node, it| now < it.until || (it.too_tight && survey.snapshot.node_id(node).is_some()));
        memory.unreplaceable.retain(|_, until| now < *until);
        memory.drains.retain(|node, _| survey.situation.removing.contains_key(node));
        let holds_end = memory.given_up.values().filter(|it| !it.too_tight).map(|it| it.until).min();
        Self { plan: Plan { at: now, halt: survey.halt.clone(), next_due: holds_end, ..Plan::default() }, memory }
    }

    /// Asks for another plan at this time, unless it has passed.
    pub fn wake_at(&mut self, time: Timestamp) {
        if time > self.plan.at {
            self.plan.next_due = Some(self.plan.next_due.map_or(time, |due| due.min(time)));
        }
    }

    pub fn wake_soon(&mut self) {
        self.wake_at(after(self.plan.at, SOON));
    }

    pub fn notice(&mut self, kind: NoticeKind, message: String) {
        self.plan.notices.push(Notice { kind, message });
    }
}

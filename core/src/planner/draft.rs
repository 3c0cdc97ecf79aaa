//! The plan and the next memory, while they are being written.

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tidewater_sim::NodeId;

use super::state::ClusterState;
use crate::clock::after;
use crate::plan::{Notice, NoticeKind};
use crate::{Memory, Plan};

/// When a plan has changed its mind about something, the next follows this soon.
pub const SOON: Duration = Duration::from_secs(1);

/// Each phase reads the memory from here, and so sees what the phases before it have learned.
pub struct Draft {
    pub plan: Plan,
    pub memory: Memory,
    /// The nodes that their groups should not have, each with why.
    pub surplus: FxHashMap<NodeId, String>,
}

impl Draft {
    pub fn new(state: &ClusterState<'_>) -> Self {
        let now = state.now;
        let mut memory = state.situation.memory.clone();
        let reset = state.settings.scale_up.backoff.reset;
        memory.failures.retain(|_, failure| now < after(failure.at, reset).max(failure.until));
        memory.given_up.retain(|node, it| now < it.until || (it.too_tight && state.snapshot.node_id(node).is_some()));
        let holds_end: Vec<_> = memory.given_up.values().map(|it| it.until).chain(state.health.changes_at).collect();
        let plan = Plan { at: now, halt: state.halt.clone(), ..Plan::default() };
        let mut draft = Self { plan, memory, surplus: FxHashMap::default() };
        holds_end.into_iter().for_each(|end| draft.wake_at(end));
        draft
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

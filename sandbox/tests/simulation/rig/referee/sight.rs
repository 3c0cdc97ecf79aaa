//! What the autoscaler has had the chance to know.
//!
//! Most promises hold however blind it is, because it can read afresh before it acts. A few are about the past, such
//! as where a `hostPath` volume was once used. Those bind it only for what it could have seen and stored.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidewater_provider::Instance;

use crate::rig::{mins, secs};

/// Long enough for the latest watch event to arrive, be planned on and be stored.
const GLANCE: Duration = mins(1);
/// The calls that one last look and the write after it may take.
const LAST_CALLS: u32 = 8;
/// What an autoscaler may spend between its calls.
const DELIBERATION: Duration = Duration::from_millis(600);

#[derive(Default)]
pub struct Sight {
    leader: Option<String>,
    term_began: Timestamp,
    /// Whether what one replica knew has been lost to the next.
    pub has_forgotten: bool,
    blind_until: Timestamp,
    /// The end of the last clear spell that is over and was longer than a glance.
    last_clear: Option<Timestamp>,
    /// When a replica last took over without stored state.
    forgot_at: Timestamp,
    /// When a leader that could store what it saw first listed each instance.
    first_listed: BTreeMap<String, Timestamp>,
    /// The longest that one way of a call could take of late, and when that was last so.
    slowest: (Duration, Timestamp),
}

impl Sight {
    pub fn begin_term(&mut self, replica: &str, is_state_stored: bool, now: Timestamp) {
        self.blind(now, Duration::ZERO);
        self.has_forgotten |= !is_state_stored && self.term_began != Timestamp::default();
        (self.leader, self.term_began) = (Some(replica.into()), now);
        if !is_state_stored {
            self.forgot_at = now;
        }
    }

    pub fn end_process(&mut self, replica: &str, now: Timestamp) {
        if self.leader.as_deref() == Some(replica) {
            self.blind(now, Duration::ZERO);
            self.leader = None;
        }
    }

    /// A watch is broken or stalled for this long, or a call has failed.
    pub fn blind(&mut self, now: Timestamp, time: Duration) {
        self.last_clear = self.last_glance(now);
        self.blind_until = self.blind_until.max(now + time);
    }

    pub fn note_listing(&mut self, replica: &str, instances: &[Instance], now: Timestamp) {
        if self.leader.as_deref() == Some(replica) && self.is_clear_since(now - GLANCE) {
            for instance in instances {
                self.first_listed.entry(instance.name.clone()).or_insert(now);
            }
        }
    }

    pub fn note_latency(&mut self, most: Duration, now: Timestamp) {
        if most >= self.slowest.0 || now > self.slowest.1 + secs(30) {
            self.slowest = (most, now);
        }
    }

    /// The latest change that a write which is sent at `sent` must have taken into account.
    pub fn horizon(&self, sent: Timestamp) -> Timestamp {
        sent - self.slowest.0 * 2 * LAST_CALLS - DELIBERATION
    }

    /// Whether one leader has seen everything since then.
    pub fn is_clear_since(&self, time: Timestamp) -> bool {
        self.leader.is_some() && self.blind_until <= time
    }

    /// When something that has been in place from `since` until `now` was last seen for certain.
    pub fn seen_at(&self, since: Timestamp, now: Timestamp) -> Option<Timestamp> {
        self.last_glance(now).filter(|end| since + GLANCE <= *end)
    }

    /// Whether a replica has taken over since then.
    pub fn has_changed_hands_since(&self, time: Timestamp) -> bool {
        self.term_began >= time
    }

    /// Whether no state has been lost since then.
    pub fn remembers(&self, time: Timestamp) -> bool {
        self.forgot_at < time
    }

    pub fn first_listed(&self, instance: &str) -> Option<Timestamp> {
        self.first_listed.get(instance).copied()
    }

    fn last_glance(&self, now: Timestamp) -> Option<Timestamp> {
        if self.is_clear_since(now - GLANCE) { Some(now) } else { self.last_clear }
    }
}

//! What comes back from the work that was handed out.

use std::sync::Arc;
use std::time::Duration;

use actix::{Context, Handler};
use tokio::time::Instant;

use super::{AT_ONCE, Orchestrator};
use crate::actors::message;
use crate::actors::provider::Unfilled;
use crate::actors::removal::Abort;
use crate::cluster::ClusterError;
use crate::memory::{Culprit, Vacated};
use crate::plan::{Cleanup, MarkChange, Removal};
use crate::report::Remember;
use crate::{Happening, OpenOrder};

/// The time for an evicted pod's replacement to show in the watch, before its room is counted again.
const AFTER_REMOVAL: Duration = Duration::from_millis(300);
const AFTER_FAILED_MARK: Duration = Duration::from_secs(10);

pub enum Outcome {
    Order {
        provider: String,
        order: OpenOrder,
        result: Result<(), Unfilled>,
    },
    Removal(Box<Removal>, Result<(), Abort>),
    Cleanup(Box<Cleanup>, Result<(), String>),
    Mark {
        node: String,
        change: MarkChange,
        result: Result<(), ClusterError>,
    },
    MayDeleteClaims {
        namespace: String,
        allowed: bool,
    },
    /// With its instance's key, if nothing kept it.
    NodeDeleted(Option<(String, Vacated)>),
}
message!(Outcome => ());

impl Handler<Outcome> for Orchestrator {
    type Result = ();

    fn handle(&mut self, outcome: Outcome, context: &mut Context<Self>) {
        match &mut self.in_planning {
            Some((_, held_back)) => held_back.push(outcome),
            None => {
                self.take_outcome(outcome);
                self.after_outcomes(context);
            }
        }
    }
}

impl Orchestrator {
    pub(super) fn take_outcome(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Order { provider, order, result } => self.order_answered(&provider, order, result),
            Outcome::Removal(removal, result) => self.removal_ended(*removal, result),
            Outcome::Cleanup(cleanup, result) => {
                self.cleanups.remove(&cleanup.instance.key());
                if let Err(error) = &result {
                    self.memory.give_up(
                        &cleanup.instance.name,
                        error.clone(),
                        self.shared.clock.now(),
                        &self.shared.settings(),
                    );
                }
                self.shared.tell(Happening::CleanedUp { cleanup: *cleanup, error: result.err() });
                self.agenda.within(AT_ONCE);
            }
            Outcome::Mark { node, change, result } => {
                self.marks.remove(&node);
                let error =
                    result.err().filter(|error| *error != ClusterError::NotFound).map(|error| error.to_string());
                match &error {
                    Some(error) => {
                        self.unseen_marks.remove(&node);
                        tracing::debug!(node, "cannot change its taints: {error}");
                        self.agenda.within(AFTER_FAILED_MARK);
                    }
                    // A plan made meanwhile may have wanted another mark.
                    None => self.agenda.routine(),
                }
                if change == MarkChange::UndoRemoval {
                    self.shared.tell(Happening::TaintCleared { node, error });
                }
            }
            Outcome::NodeDeleted(vacated) => {
                self.memory.vacated.extend(vacated);
                self.agenda.routine();
            }
            Outcome::MayDeleteClaims { namespace, allowed } => {
                if allowed {
                    self.claim_namespaces.insert(namespace, (Instant::now(), true));
                    self.agenda.routine();
                }
            }
        }
    }

    fn order_answered(&mut self, provider: &str, order: OpenOrder, result: Result<(), Unfilled>) {
        self.orders.retain(|open| open.name != order.name);
        let (now, OpenOrder { group, offering, count, .. }) = (self.shared.clock.now(), order);
        let culprit = Culprit { provider, group: &group, offering: &offering };
        let (error, sent) = match result {
            Ok(()) => {
                // A cloud that sets a size accepts the order before it knows whether it can fill it.
                if !self.launches_by_size(provider, &group) {
                    self.memory.launch_succeeded(culprit, now);
                }
                self.memory.group(&group).scaled_up = Some(now);
                self.shared.tell(Happening::Launched { group, offering, count });
                return self.agenda.routine();
            }
            Err(Unfilled::Withdrawn) => return self.agenda.routine(),
            Err(Unfilled::Failed(error)) => (error, true),
            Err(Unfilled::Spared(error)) => (error, false),
        };
        self.memory.launch_failed(culprit, &error, now, &self.shared.settings().scale_up.backoff);
        self.shared.tell(Happening::LaunchFailed { group, offering, count, error, sent });
        self.agenda.within(AT_ONCE);
    }

    fn removal_ended(&mut self, removal: Removal, result: Result<(), Abort>) {
        self.removals.remove(&removal.node);
        self.agenda.within(AFTER_REMOVAL);
        let now = self.shared.clock.now();
        let Err(Abort { cause, failed, has_evicted }) = result else {
            self.memory.removal_done(&removal, now);
            return self.shared.tell(Happening::Removed { removal });
        };
        if failed {
            self.memory.group(&removal.instance.group).removal_failed = Some(now);
        }
        // A pause or a shutdown says nothing about the node.
        if self.shared.may_act().is_ok() {
            if has_evicted {
                self.memory.call_off(&removal.node);
            }
            self.memory.give_up(
                &removal.node,
                format!("its removal was given up: {cause}"),
                now,
                &self.shared.settings(),
            );
        }
        self.shared.tell(Happening::RemovalAborted { removal, cause, failed });
    }

    /// Ends a wind-down that has nothing left to wait for, and sets the alarm.
    pub(super) fn after_outcomes(&mut self, context: &mut Context<Self>) {
        if let Some(reporter) = self.shared.reporter.get().filter(|_| self.wound_down.is_some()) {
            reporter.do_send(Remember(Arc::new(self.memory.clone())));
        }
        let is_idle = self.orders.is_empty()
            && self.removals.is_empty()
            && self.cleanups.is_empty()
            && self.in_planning.is_none();
        if let Some(done) = self.wound_down.take_if(|_| is_idle) {
            let _ = done.send(());
        }
        self.set_alarm(context);
    }
}

//! What the actors and the handles all see.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use actix::Addr;
use dashmap::DashMap;
use tokio::sync::{broadcast, mpsc, watch};

use super::provider::{Link, Providers};
use super::pulse::Pulse;
use super::{Parts, ReloadRequest};
use crate::cluster::Cluster;
use crate::leader::Leadership;
use crate::permissions::Missing;
use crate::report::{self, Happened, Metrics, Reporter};
use crate::{Account, Clock, Error, Event, Happening, Plan, Settings};

const EVENT_BACKLOG: usize = 1024;

/// A request to the supervisor.
pub enum Command {
    /// Something that the planner reads here has changed.
    Replan,
    Shutdown,
    Abort,
    Fail(Error),
}

/// All that a reload replaces.
pub struct InEffect {
    pub settings: Arc<Settings>,
    pub providers: Providers,
    /// The permissions that these settings would use, and that can be done without.
    pub missing: Vec<Missing>,
}

/// The ends at which the supervisor listens.
pub struct Inboxes {
    pub commands: mpsc::UnboundedReceiver<Command>,
    pub reloads: mpsc::UnboundedReceiver<ReloadRequest>,
}

pub struct Shared {
    pub cluster: Arc<dyn Cluster>,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    /// Each provider's fleet, by its name, once its groups are known.
    pub accounts: DashMap<String, Account>,
    /// The host's own minimum and maximum, by group.
    pub limits: DashMap<String, (u32, u32)>,
    pub plans: watch::Sender<Option<Arc<Plan>>>,
    pub events: broadcast::Sender<Event>,
    pub outcome: watch::Sender<Option<Result<(), Error>>>,
    pub pulse: Pulse,
    /// Set once this replica is in charge.
    pub reporter: OnceLock<Addr<Reporter>>,
    pub leadership: Leadership,
    in_effect: watch::Sender<Arc<InEffect>>,
    commands: mpsc::UnboundedSender<Command>,
    reloads: mpsc::UnboundedSender<ReloadRequest>,
    follows_fleets: AtomicBool,
    paused_by_host: AtomicBool,
    paused_by_annotation: AtomicBool,
    winding_down: AtomicBool,
    stopped: AtomicBool,
}

impl Shared {
    pub fn new(parts: &Parts, clock: Clock, leadership: Leadership) -> (Arc<Self>, Inboxes) {
        let (commands, command_inbox) = mpsc::unbounded_channel();
        let (reloads, reload_inbox) = mpsc::unbounded_channel();
        let in_effect =
            InEffect { settings: parts.settings.clone(), providers: Providers::default(), missing: Vec::new() };
        let shared = Self {
            cluster: parts.cluster.clone(),
            clock,
            metrics: Arc::new(Metrics::new(&parts.settings, &[])),
            accounts: DashMap::new(),
            limits: DashMap::new(),
            plans: watch::Sender::new(None),
            events: broadcast::Sender::new(EVENT_BACKLOG),
            outcome: watch::Sender::new(None),
            pulse: Pulse::default(),
            reporter: OnceLock::new(),
            leadership,
            in_effect: watch::Sender::new(Arc::new(in_effect)),
            commands,
            reloads,
            follows_fleets: false.into(),
            paused_by_host: false.into(),
            paused_by_annotation: false.into(),
            winding_down: false.into(),
            stopped: false.into(),
        };
        (Arc::new(shared), Inboxes { commands: command_inbox, reloads: reload_inbox })
    }

    pub fn in_effect(&self) -> Arc<InEffect> {
        self.in_effect.borrow().clone()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.in_effect.borrow().settings.clone()
    }

    pub fn providers(&self) -> Providers {
        self.in_effect.borrow().providers.clone()
    }

    /// Only on the orchestrator's thread, which relies on seeing no change between two of its own steps.
    pub fn put_in_effect(&self, in_effect: InEffect) {
        self.metrics.reconfigure(&in_effect.settings, &in_effect.providers.by_name());
        self.in_effect.send_replace(Arc::new(in_effect));
    }

    /// A request that nobody is left to answer is dropped, and its reply with it.
    pub fn request_reload(&self, request: ReloadRequest) {
        let _ = self.reloads.send(request);
    }

    /// Has the providers list their instances from now on. A standby does not, to spare their request budgets.
    pub fn follow_fleets(&self) {
        self.follows_fleets.store(true, Ordering::SeqCst);
        self.providers().0.iter().for_each(Link::follow_fleet);
    }

    pub fn follows_fleets(&self) -> bool {
        self.follows_fleets.load(Ordering::SeqCst)
    }

    pub fn command(&self, command: Command) {
        // Once the supervisor has ended there is nothing left to command.
        let _ = self.commands.send(command);
    }

    pub fn tell(&self, what: Happening) {
        let event = Event { at: self.clock.now(), what };
        if self.events.receiver_count() > 0 {
            let _ = self.events.send(event.clone());
        }
        match self.reporter.get() {
            Some(reporter) => reporter.do_send(Happened(event)),
            None => report::on_standby(&self.metrics, &event.what),
        }
    }

    pub fn is_leading(&self) -> bool {
        self.reporter.get().is_some() && self.leadership.holds() && !self.is_stopped()
    }

    pub fn is_paused(&self) -> bool {
        self.paused_by_host.load(Ordering::SeqCst) || self.paused_by_annotation.load(Ordering::SeqCst)
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Checked before every write, even one that only undoes.
    pub fn may_write(&self) -> bool {
        self.is_leading() && !self.settings().dry_run
    }

    /// Checked before every step that buys, evicts or deletes.
    pub fn may_act(&self) -> Result<(), &'static str> {
        if !self.may_write() {
            Err("this replica is no longer in charge")
        } else if self.winding_down.load(Ordering::SeqCst) {
            Err("the autoscaler is shutting down")
        } else if self.is_paused() {
            Err("the autoscaler is paused")
        } else {
            Ok(())
        }
    }

    pub fn pause_by_host(&self, paused: bool) {
        self.set_pause(&self.paused_by_host, paused);
    }

    pub fn pause_by_annotation(&self, paused: bool) {
        self.set_pause(&self.paused_by_annotation, paused);
    }

    fn set_pause(&self, switch: &AtomicBool, paused: bool) {
        if switch.swap(paused, Ordering::SeqCst) != paused {
            self.command(Command::Replan);
        }
    }

    pub fn wind_down(&self) {
        self.winding_down.store(true, Ordering::SeqCst);
    }

    pub fn stop_writing(&self) {
        self.stopped.store(true, Ordering::SeqCst);
    }
}

/// Held by a part that the autoscaler cannot do without. If that part ends early, as by a panic, so does the whole.
pub struct Vital(pub Arc<Shared>, pub &'static str);

impl Drop for Vital {
    fn drop(&mut self) {
        if !self.0.is_stopped() {
            self.0.stop_writing();
            self.0.command(Command::Fail(Error::Crashed(self.1.to_owned())));
        }
    }
}

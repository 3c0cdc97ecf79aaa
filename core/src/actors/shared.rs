//! What the actors and the handles all see.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use actix::Addr;
use dashmap::DashMap;
use tokio::sync::{broadcast, mpsc, watch};

use super::Parts;
use super::pulse::Pulse;
use crate::cluster::Cluster;
use crate::leader::Leadership;
use crate::report::{Happened, Metrics, Reporter};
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

pub struct Shared {
    pub cluster: Arc<dyn Cluster>,
    pub settings: Arc<Settings>,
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
    commands: mpsc::UnboundedSender<Command>,
    paused_by_host: AtomicBool,
    paused_by_annotation: AtomicBool,
    winding_down: AtomicBool,
    stopped: AtomicBool,
}

impl Shared {
    pub fn new(parts: &Parts, clock: Clock, leadership: Leadership) -> (Arc<Self>, mpsc::UnboundedReceiver<Command>) {
        let (commands, inbox) = mpsc::unbounded_channel();
        let shared = Self {
            cluster: parts.cluster.clone(),
            settings: parts.settings.clone(),
            clock,
            metrics: Arc::new(Metrics::new(&parts.settings, &parts.providers)),
            accounts: DashMap::new(),
            limits: DashMap::new(),
            plans: watch::Sender::new(None),
            events: broadcast::Sender::new(EVENT_BACKLOG),
            outcome: watch::Sender::new(None),
            pulse: Pulse::default(),
            reporter: OnceLock::new(),
            leadership,
            commands,
            paused_by_host: false.into(),
            paused_by_annotation: false.into(),
            winding_down: false.into(),
            stopped: false.into(),
        };
        (Arc::new(shared), inbox)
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
        if let Some(reporter) = self.reporter.get() {
            reporter.do_send(Happened(event));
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
        self.is_leading() && !self.settings.dry_run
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

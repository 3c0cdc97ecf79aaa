//! A cloud in memory, for Tidewater's demo, its simulations and its tests.
//!
//! [`SimulatedCloud`] is a whole [`Provider`](tidewater_provider::Provider), and `provider.rs` is the example to copy
//! when writing one. It starts no thread or task and draws no random number, so on tokio's paused time a run replays
//! exactly.
//!
//! ```
//! use tidewater_provider::{Group, NodeTemplate, Offering, Price};
//! use tidewater_simulated::{Fault, SimulatedCloud};
//!
//! let small = Offering::new("small", NodeTemplate::linux("amd64", 2, 4 << 30), Some(Price::hourly(0.01, "EUR")));
//! let cloud = SimulatedCloud::new(vec![Group::new("workers", 0, 10, small)]);
//! cloud.inject(Fault::SoldOut("small".into()));
//! ```

mod account;
mod bill;
mod faults;
mod provider;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use account::Account;
pub use bill::Bill;
pub use faults::{Call, Fault};
use tidewater_provider::{Group, Instance, NodeTemplate, Timestamp};
use tokio::sync::mpsc;

const PROVIDER_ID_PREFIX: &str = "simulated://";

/// The source of the cloud's time.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// A clock that reads `start` now and then follows tokio's time, paused or not.
pub fn tokio_clock(start: Timestamp) -> Clock {
    let origin = tokio::time::Instant::now();
    Arc::new(move || start.checked_add(origin.elapsed()).unwrap_or(Timestamp::MAX))
}

/// The `spec.providerID` of this instance's Node.
pub fn provider_id(instance: &Instance) -> String {
    format!("{PROVIDER_ID_PREFIX}{}", instance.id)
}

/// What a cluster needs to hear in order to make and remove Nodes.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// An instance was switched on. How long it takes to boot is the listener's to decide.
    Started {
        /// The instance.
        instance: Instance,
        /// Its offering's template.
        template: NodeTemplate,
    },
    /// An instance is gone.
    Terminated {
        /// The instance as it last was.
        instance: Instance,
    },
}

/// A handle on one account of the cloud. Clones share it.
#[derive(Clone)]
pub struct SimulatedCloud {
    account: Arc<Mutex<Account>>,
}

impl SimulatedCloud {
    /// An account with these groups and no instances, on the system's clock. It enforces no group's limits, so that a
    /// test can see them broken.
    pub fn new(groups: Vec<Group>) -> Self {
        Self { account: Arc::new(Mutex::new(Account::new(groups))) }
    }

    /// Takes the time from `clock`, which must not call the cloud.
    pub fn with_clock(self, clock: Clock) -> Self {
        self.account().clock = clock;
        self
    }

    /// Begins instance IDs with `prefix`. Clouds that serve one cluster need different ones.
    pub fn with_id_prefix(self, prefix: impl Into<String>) -> Self {
        self.account().id_prefix = prefix.into();
        self
    }

    /// Makes every later call take this long: half before its effect and half after.
    pub fn set_latency(&self, latency: Duration) {
        self.account().latency = latency;
    }

    /// Replaces the groups. Instances stay, and those whose offering goes are listed with its price from then on.
    /// They are outdated, and so are those that were made under another revision of their group.
    pub fn set_groups(&self, groups: Vec<Group>) {
        self.account().set_groups(groups);
    }

    /// Changes one group's revision, as a new image or new user data would.
    pub fn set_revision(&self, group: &str, revision: &str) {
        let mut account = self.account();
        let mut groups = account.groups.clone();
        groups.iter_mut().filter(|each| each.name == group).for_each(|each| revision.clone_into(&mut each.revision));
        account.set_groups(groups);
    }

    /// Every event from now on, in order.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Event> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.account().subscribers.push(sender);
        receiver
    }

    /// Calls `hook` at the instant when `terminate` deletes an instance, before any task can see the event. The hook
    /// may call the cloud.
    pub fn on_terminate(&self, hook: impl Fn(&Instance) + Send + Sync + 'static) {
        self.account().termination_hooks.push(Arc::new(hook));
    }

    /// Adds an instance that was there before, or is foreign or protected, and returns it as stored: an empty ID,
    /// name, offering or creation time is filled in. No event is sent unless you [`start`](Self::start) it. It is
    /// of its group's present revision, unless it is given as outdated, which it then stays.
    pub fn add(&self, instance: Instance) -> Instance {
        self.account().add(instance)
    }

    /// Switches an instance on and announces it. Returns it, unless there is none with this ID.
    pub fn start(&self, id: &str) -> Option<Instance> {
        self.account().start(id)
    }

    /// Changes an instance, but not its ID or name, without an event. Returns whether there is one with this ID.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Instance)) -> bool {
        self.account().instances.get_mut(id).map(change).is_some()
    }

    /// Deletes an instance as somebody else would: there is an event, but no hook is called.
    pub fn remove(&self, id: &str) -> Option<Instance> {
        self.account().remove(id)
    }

    /// Every instance, whatever faults are in force.
    pub fn instances(&self) -> Vec<Instance> {
        self.account().instances.values().cloned().collect()
    }

    /// What all instances have cost since each was made.
    pub fn bill(&self) -> Bill {
        self.account().bill()
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

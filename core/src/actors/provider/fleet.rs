//! Keeping an account's groups and instances published.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tidewater_provider::{ErrorKind, Group, Instance, InstanceState, Inventory, Launching, Provider, ProviderError};
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::calls::{Throttle, wait_after};
use super::unshown::{Unshown, members};
use crate::actors::{Command, Shared};
use crate::{Account, Error};

const READ_DEADLINE: Duration = Duration::from_secs(90);
/// The least time between two listings that nobody waits for, and the interval while a group has unfilled places.
pub const QUICKEST_INTERVAL: Duration = Duration::from_secs(5);
/// For this long, a cloud's listings may not show what it has just confirmed.
const SETTLING_TIME: Duration = Duration::from_secs(10);

/// Something that we did to the fleet.
enum Edit {
    Added(Box<Instance>),
    Removed(String),
}

pub struct Fleet {
    name: String,
    pub provider: Arc<dyn Provider>,
    pub shared: Arc<Shared>,
    pub throttle: Throttle,
    /// When the latest good listing began. Held during a listing, so that there is one at a time.
    listed: Mutex<Option<Instant>>,
    /// Our latest edits, each with the time from which listings show it.
    edits: RefCell<Vec<(Instant, Edit)>>,
    unshown: RefCell<Unshown>,
    failed_listings: Cell<u32>,
    has_groups: Notify,
    is_suspect: Notify,
}

impl Edit {
    /// With `confirmed`, the cloud's own account of an instance stands.
    fn apply(&self, inventory: &mut Inventory, confirmed: bool) {
        match self {
            Self::Removed(id) => inventory.instances.retain(|instance| instance.id != *id),
            Self::Added(new) => match inventory.instances.iter_mut().find(|instance| instance.id == new.id) {
                Some(known) if !confirmed || known.state == InstanceState::Stopped => known.clone_from(new),
                Some(_) => {}
                None => inventory.instances.push(Instance::clone(new)),
            },
        }
    }
}

impl Fleet {
    pub fn new(name: String, provider: Arc<dyn Provider>, shared: Arc<Shared>) -> Self {
        Self {
            name,
            provider,
            shared,
            throttle: Throttle::new(),
            listed: Mutex::new(None),
            edits: RefCell::default(),
            unshown: RefCell::default(),
            failed_listings: Cell::new(0),
            has_groups: Notify::new(),
            is_suspect: Notify::new(),
        }
    }

    /// Reads something from the published account. It must not look at the accounts again.
    pub fn read<T: Default>(&self, read: impl FnOnce(&Account) -> T) -> T {
        self.shared.accounts.get(&self.name).map(|account| read(&account)).unwrap_or_default()
    }

    /// Changes the published account, and asks for a plan if `change` says that it has.
    fn publish(&self, change: impl FnOnce(&mut Account) -> bool) {
        let new = || Account { name: self.name.clone(), ..Account::default() };
        if change(&mut self.shared.accounts.entry(self.name.clone()).or_insert_with(new)) {
            self.shared.command(Command::Replan);
        }
    }

    fn publish_failure(&self, error: &ProviderError) {
        tracing::debug!(provider = self.name, "cannot be read: {error}");
        // The first message stays, or one that names a request would be news every time.
        self.publish(|account| account.failure.is_none() && account.failure.replace(error.to_string()).is_none());
    }

    pub async fn follow_groups(self: Rc<Self>) {
        let (mut is_first, mut failures) = (true, 0);
        loop {
            self.throttle.turn().await;
            let problem = match self.throttle.call(READ_DEADLINE, async || self.provider.groups().await).await {
                Ok(groups) => self.adopt(groups).err(),
                Err(error) => Some(error),
            };
            match problem {
                None => (is_first, failures) = (false, 0),
                Some(error) if is_first && error.kind == ErrorKind::Misconfigured => {
                    return self.shared.command(Command::Fail(Error::Provider { name: self.name.clone(), error }));
                }
                Some(error) if is_first => {
                    failures += 1;
                    self.publish_failure(&error);
                }
                Some(error) => tracing::warn!(
                    provider = self.name,
                    "cannot read the groups again, so they stay as they were: {error}"
                ),
            }
            sleep(if failures > 0 {
                wait_after(failures)
            } else {
                self.provider.groups_interval().max(QUICKEST_INTERVAL)
            })
            .await;
        }
    }

    fn adopt(&self, groups: Vec<Group>) -> Result<(), ProviderError> {
        let mut names = BTreeSet::new();
        for account in self.shared.accounts.iter().filter(|account| account.name != self.name) {
            names.extend(account.groups.iter().map(|group| group.name.clone()));
        }
        if let Some(group) = groups.iter().find(|group| !names.insert(group.name.clone())) {
            return Err(ProviderError::misconfigured(format!("two groups are named {}", group.name)));
        }
        self.publish(|account| {
            let names = |groups: &[Group]| groups.iter().map(|group| group.name.clone()).collect::<BTreeSet<_>>();
            if names(&groups) != names(&account.groups) && account.inventory.take().is_some() {
                // Nothing is known yet of a new group's instances, nor what those of a group that has left cost.
                self.refresh_soon();
            }
            *std::mem::replace(&mut account.groups, Arc::new(groups)) != *account.groups
        });
        self.has_groups.notify_one();
        Ok(())
    }

    pub async fn follow_inventory(self: Rc<Self>) {
        self.has_groups.notified().await;
        loop {
            let began = Instant::now();
            let _ = self.refresh(Duration::ZERO).await;
            let (size, is_filling) = self.read(|account| {
                (
                    account.instances().count(),
                    account.instances().any(|instance| instance.state == InstanceState::Placeholder),
                )
            });
            match self.failed_listings.get() {
                0 => {
                    let interval = if is_filling { Duration::ZERO } else { self.provider.inventory_interval(size) };
                    let _ = timeout(interval, self.is_suspect.notified()).await;
                    sleep_until(began + QUICKEST_INTERVAL).await;
                }
                failures => sleep(wait_after(failures)).await,
            }
        }
    }

    pub fn refresh_soon(&self) {
        self.is_suspect.notify_one();
    }

    /// Lists the instances, unless a good listing began less than `max_age` ago.
    pub async fn refresh(&self, max_age: Duration) -> Result<(), ProviderError> {
        let asked = Instant::now();
        let mut listed = self.listed.lock().await;
        if self.failed_listings.get() == 0 && listed.is_some_and(|listed| listed + max_age > asked) {
            return Ok(());
        }
        self.throttle.turn().await;
        let began = Instant::now();
        let mut inventory =
            self.throttle.call(READ_DEADLINE, async || self.provider.inventory().await).await.inspect_err(|error| {
                self.failed_listings.set(self.failed_listings.get().saturating_add(1));
                self.publish_failure(error);
                self.refresh_soon();
            })?;
        let mut edits = self.edits.borrow_mut();
        edits.retain(|(shown, _)| *shown >= began);
        let listed_count = inventory.instances.len();
        self.unshown.borrow_mut().correct(&mut inventory);
        edits.iter().for_each(|(_, edit)| edit.apply(&mut inventory, true));
        if inventory.instances.len() > listed_count {
            // What the listing lacks may be late, or deleted already. A later one tells which.
            self.refresh_soon();
        }
        self.publish(|account| {
            let is_news = account.failure.take().is_some() || account.inventory.as_deref() != Some(&inventory);
            account.inventory = Some(Arc::new(inventory));
            is_news
        });
        *listed = Some(began);
        self.failed_listings.set(0);
        Ok(())
    }

    /// The IDs of the published instances that make up a group's size.
    pub fn members_of(&self, group: &str) -> Vec<String> {
        self.read(|account| {
            let listed = account.inventory.iter().flat_map(|inventory| members(&inventory.instances, group));
            listed.map(|instance| instance.id.clone()).collect()
        })
    }

    pub fn record_launch(&self, group: &str, added: Vec<Instance>, launching: Launching) {
        added.iter().for_each(|instance| self.record(Edit::Added(Box::new(instance.clone())), launching));
        if launching == Launching::BySize && !added.is_empty() {
            self.unshown.borrow_mut().grew(group, self.members_of(group).len(), added);
        }
    }

    pub fn record_termination(&self, instance: &Instance, launching: Launching) {
        self.record(Edit::Removed(instance.id.clone()), launching);
        if launching == Launching::BySize {
            self.unshown.borrow_mut().shrank(instance);
            self.refresh_soon();
        }
    }

    /// Publishes what we have just done, and keeps a listing that missed it from undoing it.
    fn record(&self, edit: Edit, launching: Launching) {
        self.publish(|account| {
            account.inventory.iter_mut().for_each(|inventory| edit.apply(Arc::make_mut(inventory), false));
            // The order's answer brings on a plan in its own time, but a refusal should not wait for that.
            matches!(&edit, Edit::Added(instance) if matches!(instance.state, InstanceState::Failed(_)))
        });
        // A placeholder gives way to an instance with another ID, so from the next listing on `unshown` takes over.
        let lag = if launching == Launching::ByName { SETTLING_TIME } else { Duration::ZERO };
        self.edits.borrow_mut().push((Instant::now() + lag, edit));
    }
}

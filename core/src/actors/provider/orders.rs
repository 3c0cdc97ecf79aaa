//! Launching, so that nothing is bought twice and nothing is asked for in vain.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tidewater_provider::{Amount, ErrorKind, Instance, InstanceState, Launching, Order, ProviderError};
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::calls::wait_after;
use super::fleet::{Edit, Fleet};

/// A launch may last as long as its server takes to start, so many must be under way together.
const LAUNCHES_AT_ONCE: usize = 64;
/// How long an order waits for a provider that refuses to be asked, before the planner looks elsewhere.
const PATIENCE: Duration = Duration::from_secs(30);
/// How often an order of unknown outcome is repeated before the inventory is asked what became of it.
pub const REPEATS: u32 = 2;
/// How long the first order after a refusal goes alone, to find out for its like whether the refusal still holds.
const PROBE_TIME: Duration = Duration::from_secs(2);

/// An order, as the orchestrator places it.
pub struct Launch {
    pub group: String,
    pub offering: String,
    /// The instance's name, if the group is launched by name.
    pub name: String,
    pub count: u32,
    pub max: u32,
    pub cluster: String,
    pub provision_time: Duration,
}

/// Why an order was not filled.
#[derive(Debug)]
pub enum Unfilled {
    Failed(ProviderError),
    /// It was not sent, since another had just failed in a way that it would have too.
    Spared(ProviderError),
    /// It was dropped, since the autoscaler may no longer act.
    Withdrawn,
}

pub struct Clerk {
    pub fleet: Rc<Fleet>,
    counters: Semaphore,
    /// A group that is launched by size changes by one call at a time.
    sized_groups: RefCell<BTreeMap<String, std::sync::Arc<Mutex<()>>>>,
    /// The latest refusal of each group's offering.
    ///
    /// A refusal spares only orders for that very offering of that group, whatever it says that it is about. If it is
    /// in truth narrower, sparing others would starve them: after each back-off the refused order may come first.
    refusals: RefCell<BTreeMap<(String, String), Refusal>>,
}

struct Refusal {
    at: Instant,
    error: ProviderError,
    /// Held by the order that finds out whether the refusal still stands.
    probe: Rc<Mutex<()>>,
}

fn refusal_key(order: &Order) -> (String, String) {
    (order.group.clone(), order.offering.clone())
}

impl Clerk {
    pub fn new(fleet: Rc<Fleet>) -> Self {
        Self {
            fleet,
            counters: Semaphore::new(LAUNCHES_AT_ONCE),
            sized_groups: RefCell::default(),
            refusals: RefCell::default(),
        }
    }

    pub fn launching(&self, group: &str) -> Launching {
        self.fleet.read(|account| {
            account.groups.iter().find(|known| known.name == group).map(|group| group.launching).unwrap_or_default()
        })
    }

    pub async fn claim_group(&self, group: &str) -> Option<OwnedMutexGuard<()>> {
        if self.launching(group) == Launching::ByName {
            return None;
        }
        let lock = self.sized_groups.borrow_mut().entry(group.to_owned()).or_default().clone();
        Some(lock.lock_owned().await)
    }

    pub async fn launch(&self, launch: Launch) -> Result<(), Unfilled> {
        let placed = Instant::now();
        let sized = self.claim_group(&launch.group).await;
        let _counter = self.counters.acquire().await;
        let amount = if sized.is_some() { self.size_after(&launch).await? } else { Amount::Named(launch.name.clone()) };
        let order = Order { group: launch.group, offering: launch.offering, amount, cluster: launch.cluster };
        let mut placing = pin!(async {
            let outcome = self.place(&order, placed, launch.provision_time).await;
            self.note(&order, &outcome);
            outcome
        });
        if let Some(probe) = self.probe_for(&order) {
            let _alone = probe.lock().await;
            if self.probe_for(&order).is_some() {
                match timeout(PROBE_TIME, &mut placing).await {
                    Ok(outcome) => return outcome,
                    Err(_) => self.forget_refusal(&order),
                }
            }
        }
        placing.await
    }

    fn note(&self, order: &Order, outcome: &Result<(), Unfilled>) {
        use ErrorKind::{GroupQuota, OfferingQuota, OutOfStock, Quota};
        match outcome {
            Err(Unfilled::Failed(error)) if matches!(error.kind, OutOfStock | Quota | OfferingQuota | GroupQuota) => {
                let probe = self.probe_for(order).unwrap_or_default();
                let refusal = Refusal { at: Instant::now(), error: error.clone(), probe };
                self.refusals.borrow_mut().insert(refusal_key(order), refusal);
            }
            Err(Unfilled::Spared(_)) => {}
            Ok(()) if matches!(order.amount, Amount::Named(_)) => self.forget_refusal(order),
            _ => self.fleet.refresh_soon(),
        }
    }

    /// Somebody else may have resized the group, so its size is read first.
    async fn size_after(&self, launch: &Launch) -> Result<Amount, Unfilled> {
        let unread = |error: ProviderError| Unfilled::Failed(ProviderError::rate_limited(error, None));
        self.fleet.refresh(Duration::ZERO).await.map_err(unread)?;
        Ok(Amount::UpTo(self.size_of(&launch.group).saturating_add(launch.count).min(launch.max)))
    }

    fn size_of(&self, group: &str) -> u32 {
        let counts = |instance: &&Instance| instance.group == group && instance.state != InstanceState::Terminating;
        self.fleet.read(|account| account.instances().filter(counts).count() as u32)
    }

    fn probe_for(&self, order: &Order) -> Option<Rc<Mutex<()>>> {
        self.refusals.borrow().get(&refusal_key(order)).map(|refusal| refusal.probe.clone())
    }

    fn forget_refusal(&self, order: &Order) {
        self.refusals.borrow_mut().remove(&refusal_key(order));
    }

    fn refusal_since(&self, placed: Instant, order: &Order) -> Option<ProviderError> {
        let refusals = self.refusals.borrow();
        refusals.get(&refusal_key(order)).filter(|refusal| refusal.at >= placed).map(|refusal| refusal.error.clone())
    }

    /// Repeats the very same order until its outcome is known. Meanwhile it counts as capacity that is coming.
    async fn place(&self, order: &Order, placed: Instant, provision_time: Duration) -> Result<(), Unfilled> {
        let Fleet { throttle, provider, shared, .. } = &*self.fleet;
        let deadline = provision_time.max(Duration::from_mins(5));
        let mut doubts = 0;
        loop {
            throttle.turn().await;
            shared.may_act().map_err(|_| Unfilled::Withdrawn)?;
            if let Some(error) = self.refusal_since(placed, order).filter(|_| doubts == 0) {
                return Err(Unfilled::Spared(error));
            }
            let error = match throttle.call(deadline, async || provider.launch(order).await).await {
                Ok(instances) => {
                    let launching = self.launching(&order.group);
                    instances
                        .into_iter()
                        .for_each(|instance| self.fleet.record(Edit::Added(Box::new(instance)), launching));
                    // A repeated resize reports nothing that the first attempt added.
                    if doubts > 0 && launching == Launching::BySize && !self.is_filled(order) {
                        self.await_listing().await;
                    }
                    return Ok(());
                }
                Err(error) => error,
            };
            match error.kind {
                ErrorKind::RateLimited if doubts == 0 && placed.elapsed() < PATIENCE => continue,
                ErrorKind::OutcomeUnknown => doubts += 1,
                _ if doubts == 0 => return Err(Unfilled::Failed(error)),
                ErrorKind::RateLimited => doubts += 1,
                // The refusal may be for the very instance that an earlier attempt made.
                _ => doubts += REPEATS,
            }
            if doubts > REPEATS && self.fleet.refresh(Duration::ZERO).await.is_ok() {
                if self.is_filled(order) {
                    return Ok(());
                }
                if error.kind != ErrorKind::RateLimited {
                    return Err(Unfilled::Failed(error));
                }
            }
            if placed.elapsed() >= deadline {
                return Err(Unfilled::Failed(error));
            }
            if doubts > 1 {
                sleep(wait_after(doubts - 1)).await;
            }
        }
    }

    /// Returns once a new listing has succeeded.
    pub async fn await_listing(&self) {
        let mut failures = 0;
        while self.fleet.refresh(Duration::ZERO).await.is_err() {
            failures += 1;
            sleep(wait_after(failures)).await;
        }
    }

    fn is_filled(&self, order: &Order) -> bool {
        match &order.amount {
            Amount::UpTo(size) => self.size_of(&order.group) >= *size,
            Amount::Named(name) => self
                .fleet
                .read(|account| account.instances().any(|it| it.name == *name && it.state == InstanceState::Running)),
        }
    }
}

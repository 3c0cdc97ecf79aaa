//! One actor an account. It keeps the account's fleet published, and carries out its orders.

mod calls;
mod fleet;
mod orders;
mod seat;
mod termination;
mod unshown;

use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use actix::{Actor, ActorContext, Addr, Arbiter, Context, Handler};
use tidewater_provider::{Group, Instance, Provider, ProviderError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::calls::Throttle;
pub use self::fleet::SETTLING_TIME;
use self::fleet::{Fleet, READ_DEADLINE};
use self::orders::Clerk;
pub use self::orders::{Launch, Unfilled};
use self::seat::Seat;
use self::termination::Guard;
use super::shared::Vital;
use super::tasks::Tasks;
use super::{Parts, Shared, Threads, message};
use crate::Account;

struct ProviderActor {
    fleet: Rc<Fleet>,
    clerk: Rc<Clerk>,
    tasks: Tasks,
    has_own_thread: bool,
}

enum Request {
    Examine { provider: Arc<dyn Provider>, lists: bool, reply: oneshot::Sender<Result<Vec<Group>, ProviderError>> },
    FollowGroups,
    FollowFleet,
    RefreshSoon,
    Refresh(Duration, oneshot::Sender<Result<(), ProviderError>>),
    Launch(Launch, oneshot::Sender<Result<(), Unfilled>>),
    Ping(Arc<Mutex<Option<Instant>>>),
    Terminate(Box<Instance>, Guard, oneshot::Sender<Result<(), String>>),
    Stop,
}
message!(Request => ());

impl Actor for ProviderActor {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        if self.has_own_thread {
            Arbiter::current().stop();
        }
    }
}

/// One without a provider ends when the last link to it is dropped. Any other is vital.
impl Drop for ProviderActor {
    fn drop(&mut self) {
        if self.fleet.seat.provider().is_some() {
            drop(Vital(self.fleet.shared.clone(), "a provider's actor"));
        }
    }
}

/// Reads what a start would. The listing also teaches some providers which Nodes are theirs.
async fn examine(provider: &dyn Provider, lists: bool) -> Result<Vec<Group>, ProviderError> {
    // What it is told must not hold back the provider that is in use.
    let throttle = Throttle::new();
    let groups = throttle.call(READ_DEADLINE, async || provider.groups().await).await?;
    if lists {
        throttle.call(READ_DEADLINE, async || provider.inventory().await).await?;
    }
    Ok(groups)
}

impl ProviderActor {
    /// A provider's panics are contained in each call, so one that gets this far is ours, and ends the run.
    fn spawn(&mut self, task: impl Future<Output = ()> + 'static) {
        let shared = self.fleet.shared.clone();
        self.tasks.spawn(async move {
            if futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(task)).await.is_err() {
                drop(Vital(shared, "a provider's actor"));
            }
        });
    }
}

impl Handler<Request> for ProviderActor {
    type Result = ();

    fn handle(&mut self, request: Request, context: &mut Context<Self>) {
        let (fleet, clerk) = (self.fleet.clone(), self.clerk.clone());
        match request {
            Request::Examine { provider, lists, mut reply } => self.spawn(async move {
                tokio::select! {
                    biased;
                    () = reply.closed() => {}
                    found = examine(&*provider, lists) => drop(reply.send(found)),
                }
            }),
            Request::FollowGroups => self.spawn(fleet.follow_groups()),
            Request::FollowFleet => self.spawn(fleet.follow_inventory()),
            Request::RefreshSoon => fleet.refresh_soon(),
            Request::Refresh(max_age, reply) => {
                self.spawn(async move { drop(reply.send(fleet.refresh(max_age).await)) })
            }
            Request::Launch(launch, reply) => self.spawn(async move { drop(reply.send(clerk.launch(launch).await)) }),
            Request::Ping(pinged) => *pinged.lock().unwrap_or_else(PoisonError::into_inner) = None,
            Request::Terminate(instance, guard, reply) => {
                self.spawn(async move { drop(reply.send(clerk.terminate(&instance, guard).await)) })
            }
            Request::Stop => context.stop(),
        }
    }
}

/// The way to one provider's actor.
#[derive(Clone)]
pub struct Link {
    pub name: String,
    /// The one in effect when this link was handed out. The actor calls the latest.
    pub provider: Arc<dyn Provider>,
    seat: Arc<Seat>,
    actor: Addr<ProviderActor>,
    pinged: Arc<Mutex<Option<Instant>>>,
}

const STOPPED: &str = "the autoscaler has stopped";

impl Link {
    /// Starts an actor that does nothing but examine providers, until one is seated.
    pub fn idle(name: &str, provider: &Arc<dyn Provider>, shared: &Arc<Shared>, threads: Threads) -> Self {
        Self::start(name, provider, Seat::new(None), shared, threads)
    }

    fn start(name: &str, provider: &Arc<dyn Provider>, seat: Seat, shared: &Arc<Shared>, threads: Threads) -> Self {
        let (seat, has_own_thread) = (Arc::new(seat), threads == Threads::Own);
        let (own_name, own_seat, shared) = (name.to_owned(), seat.clone(), shared.clone());
        let create = move |_: &mut Context<ProviderActor>| {
            let fleet = Rc::new(Fleet::new(own_name, own_seat, shared));
            ProviderActor { clerk: Rc::new(Clerk::new(fleet.clone())), fleet, tasks: Tasks::default(), has_own_thread }
        };
        let actor = if has_own_thread {
            ProviderActor::start_in_arbiter(&Arbiter::new().handle(), create)
        } else {
            ProviderActor::create(create)
        };
        Self { name: name.to_owned(), provider: provider.clone(), seat, actor, pinged: Arc::default() }
    }

    /// Reads a provider's groups, and with `lists` its instances, on the thread that would call it. Publishes nothing.
    pub async fn examine(&self, provider: Arc<dyn Provider>, lists: bool) -> Result<Vec<Group>, ProviderError> {
        let answer = self.ask(|reply| Request::Examine { provider, lists, reply }).await;
        answer.unwrap_or_else(|_| Err(ProviderError::outcome_unknown(STOPPED)))
    }

    /// Has the actor use a provider that was examined, and publishes its groups.
    pub fn seat(self, provider: Arc<dyn Provider>, groups: Vec<Group>, shared: &Shared) -> Self {
        let new = || Account { name: self.name.clone(), ..Account::default() };
        // While the account is held, the actor cannot publish what the earlier provider has said.
        let mut account = shared.accounts.entry(self.name.clone()).or_insert_with(new);
        (account.groups, account.failure) = (Arc::new(groups), None);
        self.seat.give_to(provider.clone());
        Self { provider, ..self }
    }

    /// Unpublishes the account. The calls that have been sent are seen through, and no others are made.
    pub fn retire(&self, shared: &Shared) {
        self.seat.vacate();
        shared.accounts.remove(&self.name);
    }

    /// Whether a reload has brought a provider that has yet to list its instances.
    pub fn awaits_listing(&self) -> bool {
        self.seat.awaits_listing()
    }

    pub fn shares_actor_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.seat, &other.seat)
    }

    pub fn follow_groups(&self) {
        self.actor.do_send(Request::FollowGroups);
    }

    pub fn follow_fleet(&self) {
        self.actor.do_send(Request::FollowFleet);
    }

    fn ask<T: 'static>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        self.actor.do_send(request(reply));
        answer
    }

    /// Says that the inventory may be out of date.
    pub fn refresh_soon(&self) {
        self.actor.do_send(Request::RefreshSoon);
    }

    /// Makes sure that the published inventory is no older than this.
    pub async fn refresh(&self, max_age: Duration) -> Result<(), String> {
        self.ask(|reply| Request::Refresh(max_age, reply))
            .await
            .map_err(|_| STOPPED)?
            .map_err(|error| error.to_string())
    }

    /// What it adds is published before it returns.
    pub async fn launch(&self, launch: Launch) -> Result<(), Unfilled> {
        self.ask(|reply| Request::Launch(launch, reply)).await.unwrap_or(Err(Unfilled::Withdrawn))
    }

    /// The instance is unpublished before it returns. Before any attempt that is late or repeated, `may_still_go` is
    /// asked again, since pods may have landed meanwhile.
    pub async fn terminate(
        &self,
        instance: Instance,
        may_still_go: impl AsyncFn() -> Result<(), String>,
    ) -> Result<(), String> {
        let (guard, mut questions) = mpsc::channel(1);
        let answer = self.ask(|reply| Request::Terminate(Box::new(instance), Guard(guard), reply));
        while let Some(reply) = questions.recv().await {
            let _ = reply.send(may_still_go().await);
        }
        answer.await.map_err(|_| STOPPED)?
    }

    /// Returns since when the actor has left such a call unanswered, as it does if the provider blocks its thread.
    pub fn ping(&self) -> Instant {
        *self.pinged.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| {
            self.actor.do_send(Request::Ping(self.pinged.clone()));
            Instant::now()
        })
    }
}

/// The ways to all of them, in the host's order.
#[derive(Clone, Default)]
pub struct Providers(pub Arc<[Link]>);

impl Providers {
    /// Starts the actors, which read their groups and wait.
    pub fn start(parts: &Parts, shared: &Arc<Shared>, threads: Threads) -> Self {
        let start = |(name, provider): &(String, Arc<dyn Provider>)| {
            let link = Link::start(name, provider, Seat::new(Some(provider.clone())), shared, threads);
            link.follow_groups();
            link
        };
        Self(parts.providers.iter().map(start).collect())
    }

    pub fn by_name(&self) -> Vec<(String, Arc<dyn Provider>)> {
        self.0.iter().map(|link| (link.name.clone(), link.provider.clone())).collect()
    }

    pub fn stop(&self) {
        self.0.iter().for_each(|link| link.actor.do_send(Request::Stop));
    }

    pub fn named(&self, name: &str) -> Option<&Link> {
        self.0.iter().find(|link| link.name == name)
    }
}

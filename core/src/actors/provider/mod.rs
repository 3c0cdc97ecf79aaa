//! One actor an account. It keeps the account's fleet published, and carries out its orders.

mod calls;
mod fleet;
mod orders;
mod termination;
mod unshown;

use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use actix::{Actor, ActorContext, Addr, Arbiter, Context, Handler};
use tidewater_provider::{Instance, Provider, ProviderError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::fleet::Fleet;
use self::orders::Clerk;
pub use self::orders::{Launch, Unfilled};
use self::termination::Guard;
use super::shared::Vital;
use super::tasks::Tasks;
use super::{Parts, Shared, Threads, message};

struct ProviderActor {
    fleet: Rc<Fleet>,
    clerk: Rc<Clerk>,
    tasks: Tasks,
    has_own_thread: bool,
    _vital: Vital,
}

enum Request {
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

    fn started(&mut self, _: &mut Context<Self>) {
        self.spawn(self.fleet.clone().follow_groups());
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        if self.has_own_thread {
            Arbiter::current().stop();
        }
    }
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
    pub provider: Arc<dyn Provider>,
    actor: Addr<ProviderActor>,
    pinged: Arc<Mutex<Option<Instant>>>,
}

const STOPPED: &str = "the autoscaler has stopped";

impl Link {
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
#[derive(Clone)]
pub struct Providers(pub Vec<Link>);

impl Providers {
    /// Starts the actors, which read their groups and wait.
    pub fn start(parts: &Parts, shared: &Arc<Shared>, threads: Threads) -> Self {
        let start = |(name, provider): &(String, Arc<dyn Provider>)| {
            let (own_name, own_provider, shared) = (name.clone(), provider.clone(), shared.clone());
            let has_own_thread = threads == Threads::Own;
            let create = move |_: &mut Context<ProviderActor>| {
                let fleet = Rc::new(Fleet::new(own_name, own_provider, shared.clone()));
                let (clerk, _vital) = (Rc::new(Clerk::new(fleet.clone())), Vital(shared, "a provider's actor"));
                ProviderActor { fleet, clerk, tasks: Tasks::default(), has_own_thread, _vital }
            };
            let actor = if has_own_thread {
                ProviderActor::start_in_arbiter(&Arbiter::new().handle(), create)
            } else {
                ProviderActor::create(create)
            };
            Link { name: name.clone(), provider: provider.clone(), actor, pinged: Arc::default() }
        };
        Self(parts.providers.iter().map(start).collect())
    }

    /// Has them list their instances from now on. A standby does not, to spare the accounts' request budgets.
    pub fn follow_fleets(&self) {
        self.0.iter().for_each(|link| link.actor.do_send(Request::FollowFleet));
    }

    pub fn stop(&self) {
        self.0.iter().for_each(|link| link.actor.do_send(Request::Stop));
    }

    pub fn named(&self, name: &str) -> Option<&Link> {
        self.0.iter().find(|link| link.name == name)
    }
}

//! Running the planner off the orchestrator's thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use actix::{Actor, Addr, Handler, SyncArbiter, SyncContext};
use tidewater_sim::Snapshot;
use tidewater_sim::fit::{FitActors, Fitter, Inline};
use tokio::sync::oneshot;

use super::{Parts, Shared, Threads, message};
use crate::planner::Planner;
use crate::{Expander, Situation};

/// More would mostly wait: a round has a few dozen short trials.
const MOST_FIT_THREADS: usize = 4;

#[derive(Clone)]
struct Desk {
    expander: Option<Arc<dyn Expander>>,
    fit_actors: Option<FitActors>,
}

struct Job(Box<dyn FnOnce(&Desk) + Send>);
message!(Job => ());

impl Actor for Desk {
    type Context = SyncContext<Self>;
}

impl Handler<Job> for Desk {
    type Result = ();

    fn handle(&mut self, job: Job, _: &mut Self::Context) {
        job.0(self);
    }
}

pub struct Planning {
    shared: Arc<Shared>,
    place: Place,
}

enum Place {
    Here(Desk),
    OwnThread(Addr<Desk>),
}

impl Planning {
    pub fn start(parts: &Parts, shared: Arc<Shared>, threads: Threads) -> Self {
        let desk = Desk { expander: parts.expander.clone(), fit_actors: None };
        if threads == Threads::Current {
            return Self { shared, place: Place::Here(desk) };
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_FIT_THREADS);
        let desk = Desk { fit_actors: (cores > 1).then(|| FitActors::start(cores).ok()).flatten(), ..desk };
        Self { shared, place: Place::OwnThread(SyncArbiter::start(1, move || desk.clone())) }
    }

    /// Pairs Nodes with instances and asks the planner something. The answer is `None` if that panicked.
    pub fn ask<T: Send + 'static>(
        &self,
        snapshot: Snapshot,
        mut situation: Situation,
        question: impl FnOnce(&Planner<'_>, &Snapshot, &Situation) -> T + Send + 'static,
    ) -> impl Future<Output = Option<T>> + 'static {
        let (reply, answer) = oneshot::channel();
        let (settings, providers) = (self.shared.settings(), self.shared.providers().by_name());
        let job = move |desk: &Desk| {
            let work = || {
                for (account, (_, provider)) in situation.accounts.iter_mut().zip(&providers) {
                    account.pair(&snapshot, |provider_id| provider.identify(provider_id));
                }
                let fitter = desk.fit_actors.as_ref().map_or(&Inline as &dyn Fitter, |actors| actors);
                question(
                    &Planner { settings: &settings, expander: desk.expander.as_deref(), fitter },
                    &snapshot,
                    &situation,
                )
            };
            let _ = reply.send(catch_unwind(AssertUnwindSafe(work)).ok());
        };
        match &self.place {
            Place::Here(desk) => job(desk),
            Place::OwnThread(desk) => desk.do_send(Job(Box::new(job))),
        }
        async { answer.await.ok().flatten() }
    }
}

//! Trying node groups against the pending pods, side by side.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use actix::{Actor, Addr, Handler, Message, MessageResult, SyncArbiter, SyncContext, System};

use crate::Resources;
use crate::packing::{Blank, Menu, Packer};

/// A question: what would new nodes of one kind take?
pub struct Trial {
    /// Where packing stands. The trial works on a fork.
    pub packer: Arc<Packer>,
    /// The kind of node.
    pub blank: Arc<Blank>,
    /// The pods that it may take. [`Menu::first`] holds for the first node alone.
    pub menu: Menu,
    /// The most nodes to add.
    pub most_nodes: u32,
}

impl Message for Trial {
    type Result = Fit;
}

/// The answer to a [`Trial`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fit {
    /// How many nodes were added.
    pub nodes: u32,
    /// What the pods on them are worth.
    pub value: f64,
    /// What those ask for; `pods` is their number.
    pub requests: Resources,
}

impl Trial {
    /// Works out the answer on the calling thread.
    pub fn run(mut self) -> Fit {
        let (mut packer, mut fit) = (Packer::clone(&self.packer), Fit::default());
        while fit.nodes < self.most_nodes && !packer.demand.is_met() {
            let Some((_, load)) = packer.fill_new(&self.blank, &mut self.menu, |_| true) else { break };
            self.menu.first = None;
            fit.nodes += 1;
            fit.value += load.value;
            fit.requests.add(&load.requests);
        }
        fit
    }
}

/// Runs trials. Every implementation gives the same answers.
pub trait Fitter {
    /// Answers each trial, in order.
    fn run(&self, trials: Vec<Trial>) -> Vec<Fit>;
}

/// Runs trials one after the other on the calling thread. It needs no runtime.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inline;

impl Fitter for Inline {
    fn run(&self, trials: Vec<Trial>) -> Vec<Fit> {
        trials.into_iter().map(Trial::run).collect()
    }
}

/// Runs trials on a pool of actors, each with a thread of its own, and blocks until all are answered.
#[derive(Clone)]
pub struct FitActors(Arc<Pool>);

struct Pool {
    actors: Addr<FitActor>,
    system: System,
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.system.stop();
    }
}

impl FitActors {
    /// Starts the pool, which needs no runtime of the caller's and ends with its last handle.
    pub fn start(threads: usize) -> io::Result<Self> {
        let (started, pool) = mpsc::channel();
        // The pool's mailbox is served by a task, which must not share a thread with whoever blocks on it.
        thread::Builder::new().name("fit".to_owned()).spawn(move || {
            let runner = System::new();
            let actors = runner.block_on(async { SyncArbiter::start(threads.max(1), || FitActor) });
            if started.send(Pool { actors, system: System::current() }).is_ok() {
                let _ = runner.run();
            }
        })?;
        Ok(Self(Arc::new(pool.recv().map_err(io::Error::other)?)))
    }
}

impl Fitter for FitActors {
    /// # Panics
    /// If a trial did, as it would have on the calling thread.
    fn run(&self, trials: Vec<Trial>) -> Vec<Fit> {
        if trials.len() == 1 {
            return Inline.run(trials);
        }
        let answers = futures::future::try_join_all(trials.into_iter().map(|trial| self.0.actors.send(trial)));
        futures::executor::block_on(answers).expect("a fit actor has panicked")
    }
}

struct FitActor;

impl Actor for FitActor {
    type Context = SyncContext<Self>;
}

impl Handler<Trial> for FitActor {
    type Result = MessageResult<Trial>;

    fn handle(&mut self, trial: Trial, _: &mut Self::Context) -> Self::Result {
        MessageResult(trial.run())
    }
}

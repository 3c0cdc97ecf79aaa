//! Trying node groups against the pending pods, side by side.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use actix::{Actor, Addr, Handler, Message, MessageResult, SyncArbiter, SyncContext, System};

use crate::Resources;
use crate::packing::{Load, Menu, Packer, TemplateNode};

/// A question: what would new nodes of one kind take?
pub struct Trial {
    /// The kind of node.
    pub template: Arc<TemplateNode>,
    /// The pods that it may take. [`Menu::first`] holds for the first node alone.
    pub menu: Menu,
    /// The most nodes to add.
    pub most_nodes: u32,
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
    /// Leaves the packer as it found it.
    fn run(mut self, packer: &mut Packer) -> Fit {
        let mut fit = Fit::default();
        let mut count = |load: &Load| {
            fit.nodes += 1;
            fit.value += load.value;
            fit.requests.add(&load.requests);
        };
        packer.snapshot.topology.set_sealed(true);
        if self.most_nodes == 1 {
            // Refusing the load undoes it, which is much cheaper than a fork.
            packer.fill_new(&self.template, &mut self.menu, |load| {
                count(load);
                false
            });
        } else {
            let mut fork = packer.clone();
            for _ in 0..self.most_nodes {
                let Some((_, load)) = fork.fill_new(&self.template, &mut self.menu, |_| true) else { break };
                self.menu.first = None;
                count(&load);
            }
        }
        packer.snapshot.topology.set_sealed(false);
        fit
    }
}

/// Runs trials. Every implementation gives the same answers.
pub trait Fitter {
    /// Answers each trial, in order, starting each from where `packer` stands, and leaves it there.
    fn run(&self, packer: &mut Packer, trials: Vec<Trial>) -> Vec<Fit>;
}

/// Runs trials one after the other on the calling thread. It needs no runtime.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inline;

impl Fitter for Inline {
    fn run(&self, packer: &mut Packer, trials: Vec<Trial>) -> Vec<Fit> {
        trials.into_iter().map(|trial| trial.run(packer)).collect()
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
    fn run(&self, packer: &mut Packer, trials: Vec<Trial>) -> Vec<Fit> {
        // A trial of one node takes less time than the fork and the message that another thread needs.
        if trials.iter().filter(|trial| trial.most_nodes > 1).count() < 2 {
            return Inline.run(packer, trials);
        }
        let answers = trials.into_iter().map(|trial| self.0.actors.send(Errand(trial, packer.clone())));
        futures::executor::block_on(futures::future::try_join_all(answers)).expect("a fit actor has panicked")
    }
}

/// A trial, and the fork to run it on.
struct Errand(Trial, Packer);

impl Message for Errand {
    type Result = Fit;
}

struct FitActor;

impl Actor for FitActor {
    type Context = SyncContext<Self>;
}

impl Handler<Errand> for FitActor {
    type Result = MessageResult<Errand>;

    fn handle(&mut self, Errand(trial, mut fork): Errand, _: &mut Self::Context) -> Self::Result {
        MessageResult(trial.run(&mut fork))
    }
}

//! Trying node groups against the pending pods, side by side.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use actix::{Actor, Addr, Handler, Message, MessageResult, SyncArbiter, SyncContext, System};

use crate::Resources;
use crate::packing::{Blank, Load, Menu, Packer};

/// Fewer trials of one node are over before another thread has woken.
const FEWEST_SHORT_TRIALS: usize = 16;

/// A question: what would new nodes of one kind take?
pub struct Trial {
    /// The kind of node.
    pub blank: Arc<Blank>,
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
        if self.most_nodes == 1 {
            // Refusing the load undoes it, which is much cheaper than a fork.
            packer.fill_new(&self.blank, &mut self.menu, |load| {
                count(load);
                false
            });
        } else {
            let mut fork = packer.clone();
            for _ in 0..self.most_nodes {
                let Some((_, load)) = fork.fill_new(&self.blank, &mut self.menu, |_| true) else { break };
                self.menu.first = None;
                count(&load);
            }
        }
        fit
    }
}

/// Runs trials. Every implementation gives the same answers.
pub trait Fitter {
    /// Answers each trial, in order, starting each from where `packer` stands.
    fn run(&self, packer: &Packer, trials: Vec<Trial>) -> Vec<Fit>;
}

/// Runs trials one after the other on the calling thread. It needs no runtime.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inline;

impl Fitter for Inline {
    fn run(&self, packer: &Packer, trials: Vec<Trial>) -> Vec<Fit> {
        Batch { packer: packer.clone(), trials }.run()
    }
}

/// Trials that share a fork.
struct Batch {
    packer: Packer,
    trials: Vec<Trial>,
}

impl Batch {
    fn run(mut self) -> Vec<Fit> {
        self.packer.snapshot.topology.seal();
        self.trials.into_iter().map(|trial| trial.run(&mut self.packer)).collect()
    }
}

impl Message for Batch {
    type Result = Vec<Fit>;
}

/// Runs trials on a pool of actors, each with a thread of its own, and blocks until all are answered.
#[derive(Clone)]
pub struct FitActors(Arc<Pool>);

struct Pool {
    actors: Addr<FitActor>,
    threads: usize,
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
        let ((started, pool), threads) = (mpsc::channel(), threads.max(1));
        // The pool's mailbox is served by a task, which must not share a thread with whoever blocks on it.
        thread::Builder::new().name("fit".to_owned()).spawn(move || {
            let runner = System::new();
            let actors = runner.block_on(async { SyncArbiter::start(threads, || FitActor) });
            if started.send(Pool { actors, threads, system: System::current() }).is_ok() {
                let _ = runner.run();
            }
        })?;
        Ok(Self(Arc::new(pool.recv().map_err(io::Error::other)?)))
    }
}

impl Fitter for FitActors {
    /// # Panics
    /// If a trial did, as it would have on the calling thread.
    fn run(&self, packer: &Packer, trials: Vec<Trial>) -> Vec<Fit> {
        // A trial of one node takes less time than a message, so those travel together, or not at all if few.
        let are_short = trials.iter().all(|trial| trial.most_nodes == 1);
        if trials.len() < if are_short { FEWEST_SHORT_TRIALS } else { 2 } {
            return Inline.run(packer, trials);
        }
        let batch_size = if are_short { trials.len().div_ceil(self.0.threads) } else { 1 };
        let mut trials = trials.into_iter().peekable();
        let batches = std::iter::from_fn(|| {
            trials.peek()?;
            Some(Batch { packer: packer.clone(), trials: trials.by_ref().take(batch_size).collect() })
        });
        let answers = futures::future::try_join_all(batches.map(|batch| self.0.actors.send(batch)));
        futures::executor::block_on(answers).expect("a fit actor has panicked").concat()
    }
}

struct FitActor;

impl Actor for FitActor {
    type Context = SyncContext<Self>;
}

impl Handler<Batch> for FitActor {
    type Result = MessageResult<Batch>;

    fn handle(&mut self, batch: Batch, _: &mut Self::Context) -> Self::Result {
        MessageResult(batch.run())
    }
}

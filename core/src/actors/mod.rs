//! The running autoscaler. Actors own state and timing; every decision is the planner's.
//!
//! - `supervisor` takes the Lease, starts the others and stops them.
//! - `orchestrator` follows the cluster, asks `planning` for a plan when something has changed, and hands out the work.
//! - `provider` is one actor an account: it keeps that account's fleet published, and carries out its orders.
//! - `removal` is one actor a node that is being drained.
//! - `reloading` checks new settings and puts them into effect.

mod orchestrator;
mod planning;
mod provider;
mod pulse;
mod reloading;
mod removal;
mod shared;
pub mod supervisor;
mod tasks;

use std::sync::Arc;

pub use reloading::ReloadRequest;
pub use shared::{Command, InEffect, Shared};
use tidewater_provider::Provider;

use crate::cluster::Cluster;
use crate::{Expander, Settings};

/// What a host hands over at the start. A reload does not change it: see [`InEffect`].
pub struct Parts {
    pub cluster: Arc<dyn Cluster>,
    pub settings: Arc<Settings>,
    pub providers: Vec<(String, Arc<dyn Provider>)>,
    pub expander: Option<Arc<dyn Expander>>,
    pub identity: String,
    pub seed: u64,
}

/// Where the actors run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    /// Planning and each provider have threads of their own, so that none can hold up another.
    Own,
    /// Everything shares the calling thread, so that a seed replays exactly.
    Current,
}

/// Declares an actix message.
macro_rules! message {
    ($name:ty => $result:ty) => {
        impl actix::Message for $name {
            type Result = $result;
        }
    };
}
use message;

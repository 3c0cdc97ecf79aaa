//! What runs on and around real servers, in outline: kubelets, the cloud controller and two storage drivers.
//!
//! Each thing that they do is a [`Step`], which a test can slow down or hold back.

mod kubelet;
mod machine;
mod storage;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tokio::task::AbortHandle;

pub use self::kubelet::PodState;
pub use self::machine::{Machine, Room};
pub use self::storage::Storage;
use crate::control_plane::{Api, ApiError, Event, Method, collection_of};
use crate::runtime;

/// Something that takes time in a real cluster. Here it takes none, unless a test says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// A new server boots, and its kubelet registers a Node.
    Boot,
    /// The cloud controller gives that Node its labels and provider ID, and lifts its start-up taint.
    Initialise,
    /// The CSI driver registers on it.
    RegisterDriver,
    /// A bound pod gets its volumes attached and starts.
    StartPod,
    /// A deleted pod ends.
    EndPod,
    /// The volumes of a pod that has ended are detached.
    Detach,
    /// A volume is made for a claim, or deleted after it.
    Provision,
    /// The cloud controller deletes the Node of a server that is gone.
    DeleteNode,
}

type Outcome = Result<(), ApiError>;
type Chore = Box<dyn FnOnce(&StandIns) -> Outcome + Send>;

#[derive(Default)]
pub(crate) struct State {
    /// By UID.
    pub pods: HashMap<String, PodState>,
    pub evicted: Vec<String>,
    /// The fewest running pods that each app may have.
    pub floors: HashMap<String, usize>,
    /// Broken invariants, and failures of the stand-ins themselves.
    pub violations: Vec<String>,
    /// The paths of VolumeAttachments, by the UID of their pod.
    attachments: HashMap<String, Vec<String>>,
    /// Machines that have been started and not removed.
    powered: BTreeSet<String>,
    /// Nodes whose kubelet has died.
    silent: BTreeSet<String>,
    delays: BTreeMap<Step, Duration>,
    stalled: BTreeMap<Step, Vec<Chore>>,
    watches: Vec<AbortHandle>,
}

#[derive(Clone)]
pub(crate) struct StandIns {
    api: Api,
    state: Arc<Mutex<State>>,
    /// Chores hold this for reading, so that stopping waits for those under way.
    running: Arc<RwLock<bool>>,
}

impl StandIns {
    pub fn start(api: &Api) -> Self {
        let stand_ins = Self { api: api.clone(), state: Arc::default(), running: Arc::new(RwLock::new(true)) };
        stand_ins.follow("/api/v1/pods", Self::on_pod);
        stand_ins.follow("/api/v1/persistentvolumeclaims", Self::on_claim);
        stand_ins.follow("/api/v1/persistentvolumes", Self::on_volume);
        stand_ins
    }

    pub fn stop(&self) {
        *self.running.write().unwrap_or_else(PoisonError::into_inner) = false;
        self.state().watches.iter().for_each(AbortHandle::abort);
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn follow(&self, path: &'static str, handle: fn(&Self, Event)) {
        let (watch, this) = (self.api.watch(path), self.clone());
        self.state().watches.push(watch.stopper());
        thread::spawn(move || {
            watch.for_each(|event| handle(&this, event));
            this.run(|_| Err(ApiError { status: None, message: format!("the watch of {path} broke") }));
        });
    }

    pub fn delay(&self, step: Step, delay: Duration) {
        self.state().delays.insert(step, delay);
    }

    pub fn stall(&self, step: Step) {
        self.state().stalled.entry(step).or_default();
    }

    pub fn resume(&self, step: Step) {
        let waiting = self.state().stalled.remove(&step);
        waiting.into_iter().flatten().for_each(|chore| self.schedule(step, chore));
    }

    fn takes_time(&self, step: Step) -> bool {
        let state = self.state();
        state.delays.contains_key(&step) || state.stalled.contains_key(&step)
    }

    fn schedule(&self, step: Step, chore: impl FnOnce(&Self) -> Outcome + Send + 'static) {
        let mut state = self.state();
        match state.stalled.get_mut(&step) {
            Some(waiting) => waiting.push(Box::new(chore)),
            None => self.after(state.delays.get(&step).copied().unwrap_or_default(), chore),
        }
    }

    fn after(&self, delay: Duration, chore: impl FnOnce(&Self) -> Outcome + Send + 'static) {
        let this = self.clone();
        runtime::spawn(async move {
            tokio::time::sleep(delay).await;
            tokio::task::spawn_blocking(move || this.run(chore));
        });
    }

    fn run(&self, chore: impl FnOnce(&Self) -> Outcome) {
        let running = self.running.read().unwrap_or_else(PoisonError::into_inner);
        if *running && let Err(error) = chore(self) {
            self.state().violations.push(format!("a stand-in failed: {error}"));
        }
    }

    /// A request whose object may have gone, been replaced or been made already. Any of those gives null.
    fn attempt(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        match self.api.request(method, path, body) {
            Err(ApiError { status: Some(404 | 409), .. }) => Ok(Value::Null),
            answer => answer,
        }
    }

    fn get(&self, path: &str) -> Result<Value, ApiError> {
        self.attempt(Method::GET, path, None)
    }

    fn create(&self, object: &Value) -> Outcome {
        self.attempt(Method::POST, &collection_of(object), Some(object)).map(drop)
    }

    fn patch(&self, path: &str, patch: &Value) -> Outcome {
        self.attempt(Method::PATCH, path, Some(patch)).map(drop)
    }

    fn delete(&self, path: &str) -> Outcome {
        self.attempt(Method::DELETE, path, None).map(drop)
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

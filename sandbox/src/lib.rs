//! A Kubernetes cluster in memory for Tidewater to scale, on virtual time.
//!
//! A [`Sandbox`] has a scheduler, workload controllers, kubelets, a cloud controller and storage around a
//! [`MemoryCluster`], and a Node joins it for each instance of its providers. It polls nothing and draws only seeded
//! numbers, so days pass in moments and a run replays exactly.
//!
//! ```
//! use std::time::Duration;
//! use tidewater_core::Settings;
//! use tidewater_provider::{Group, NodeTemplate, Offering};
//! use tidewater_sandbox::Workload;
//!
//! tidewater_sandbox::run(|sandbox| async move {
//!     let small = Offering::new("small", NodeTemplate::linux("amd64", 2, 4 << 30), None);
//!     sandbox.add_cloud("cloud", vec![Group::new("workers", 0, 10, small)]);
//!     let _autoscaler = sandbox.start(Settings::default()).await?;
//!
//!     sandbox.deploy(Workload::deployment("web", 6).requests(1000, 512));
//!     tokio::time::sleep(Duration::from_mins(2)).await;
//!     assert_eq!((sandbox.nodes().len(), sandbox.pending_pods().len()), (3, 0));
//!     Ok::<(), tidewater_core::Error>(())
//! })?;
//! # Ok::<(), tidewater_core::Error>(())
//! ```

mod agenda;
mod api_server;
mod cloud;
mod controllers;
mod kubelet;
mod machine;
mod nodes;
pub mod replay;
mod scheduler;
mod storage;
pub mod virtual_time;
mod workload;
mod world;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use api_server::{Delta, MemoryCluster, Store, View};
use jiff::Timestamp;
pub use machine::{Boot, Machine};
pub use scheduler::Scoring;
pub use storage::Disk;
use tidewater_core::{Builder, Clock, Error, Handle, Settings};
use tidewater_provider::{Instance, Provider};
use tidewater_sim::wire::{Claim, Meta, Node, Pod};
use tokio::sync::Notify;
pub use workload::Workload;
use world::World;

/// When every sandbox's time begins: a Monday, at midnight UTC.
pub const START: Timestamp = Timestamp::constant(1_799_020_800, 0);

type BootHook = Arc<dyn Fn(&Instance, &mut Machine) + Send + Sync>;

/// Runs `scenario` on virtual time, in an empty sandbox. Use `tokio::time::sleep` to let time pass.
///
/// # Panics
///
/// If this thread is already running a tokio runtime: call it from a plain `#[test]`.
pub fn run<F: Future>(scenario: impl FnOnce(Sandbox) -> F) -> F::Output {
    virtual_time::run(START, |clock| scenario(Sandbox::new(clock)))
}

/// A handle on a living cluster. Clones share it.
#[derive(Clone)]
pub struct Sandbox {
    clock: Clock,
    cluster: MemoryCluster,
    world: Arc<Mutex<World>>,
    wake: Arc<Notify>,
    setup: Arc<Mutex<Setup>>,
}

#[derive(Default)]
struct Setup {
    providers: Vec<(String, Arc<dyn Provider>)>,
    boot_hook: Option<BootHook>,
}

impl Sandbox {
    fn new(clock: Clock) -> Self {
        let cluster = MemoryCluster::new(clock);
        cluster.with(storage::install);
        let sandbox = Self { clock, cluster, world: Arc::default(), wake: Arc::default(), setup: Arc::default() };
        tokio::spawn(world::live(sandbox.clone()));
        sandbox
    }

    /// An autoscaler for this cluster and the providers that have been added, to start with `start_here`.
    pub fn builder(&self, settings: Settings) -> Builder {
        let builder = Builder::with_cluster(Arc::new(self.cluster.clone()), settings).identity("sandbox".to_owned());
        self.providers()
            .into_iter()
            .fold(builder.seed(0), |builder, (name, cloud)| builder.shared_provider(name, cloud))
    }

    /// Starts that autoscaler.
    pub async fn start(&self, settings: Settings) -> Result<Handle, Error> {
        self.builder(settings).start_here(self.clock).await
    }

    /// The virtual clock.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// The API server, through which any object can be read or written.
    pub fn cluster(&self) -> &MemoryCluster {
        &self.cluster
    }

    /// Lets `hook` change each machine that an instance is about to become, in place of any earlier hook.
    pub fn on_boot(&self, hook: impl Fn(&Instance, &mut Machine) + Send + Sync + 'static) {
        locked(&self.setup).boot_hook = Some(Arc::new(hook));
    }

    /// Sets how the scheduler chooses among the nodes that fit. From now on `seed`, and not the nodes' names, breaks ties.
    pub fn set_scoring(&self, scoring: Scoring, seed: u64) {
        self.act(|world, _| world.scheduler.set_scoring(scoring, seed));
    }

    /// Switches a machine on. Do this yourself only for a node that belongs to no provider.
    pub fn boot(&self, machine: Machine) {
        self.act(|world, store| world.nodes.boot(machine, store, &mut world.agenda));
    }

    /// Makes a machine stop answering, or answer again. While it is silent, its pods neither start nor end.
    pub fn set_answering(&self, name: &str, answering: bool) {
        self.act(|world, store| world.set_answering(name, answering, store));
    }

    /// Whether this machine is on and answering.
    pub fn is_answering(&self, name: &str) -> bool {
        locked(&self.world).nodes.is_answering(name)
    }

    /// Creates a workload, or replaces the one of its name. Pods that exist stay as they are.
    pub fn deploy(&self, workload: Workload) {
        self.act(|world, store| world.controllers.deploy(workload, store));
    }

    /// Sets how many pods a workload wants, if there is one of this name.
    pub fn scale(&self, name: &str, replicas: u32) {
        self.act(|world, store| world.controllers.scale(name, replicas, store));
    }

    /// The workload of this name, as it was last deployed or scaled.
    pub fn workload(&self, name: &str) -> Option<Workload> {
        locked(&self.world).controllers.workload(name).cloned()
    }

    /// Creates a claim in the namespace `default` that belongs to no workload. See [`Workload::mounting`].
    pub fn add_claim(&self, name: &str, disk: Disk) {
        let (metadata, spec) = (Meta::named("default", name), disk.claim_template().spec);
        self.cluster.with(|store| store.put(Claim { metadata, spec, ..Claim::default() }));
    }

    /// Every Node.
    pub fn nodes(&self) -> Vec<Node> {
        self.cluster.with(|store| store.all().cloned().collect())
    }

    /// Every pod that waits for a node.
    pub fn pending_pods(&self) -> Vec<Pod> {
        self.cluster.with(|store| store.all::<Pod>().filter(|pod| pod.spec.node_name.is_empty()).cloned().collect())
    }

    fn act(&self, action: impl FnOnce(&mut World, &mut Store)) {
        self.cluster.with(|store| action(&mut locked(&self.world), store));
        self.wake.notify_one();
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

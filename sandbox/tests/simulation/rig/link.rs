//! One process's unreliable way to the cluster and the clouds.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::stream::BoxStream;
use tidewater_core::cluster::{
    Change, Cluster, ClusterError, ConfigMap, Lease, NodeEdit, ObjectEvent, Permission, Scope,
};
use tidewater_provider::{Group, Instance, Inventory, NodeMatch, Order, Provider, ProviderError, async_trait};
use tidewater_sandbox::MemoryCluster;
use tidewater_sim::Key;
use tidewater_sim::wire::{Kind, Node, Object, Pod};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;

use super::relay::{Break, relay};
use super::{Deed, Referee, Rig, secs, sleep};

/// How the API server behaves, for every replica.
pub struct Weather {
    pub dice: fastrand::Rng,
    /// A call takes up to this long, each way.
    pub latency: Duration,
    /// A watch event is up to this late, so that kinds overtake each other.
    pub lag: Duration,
    /// The share of calls that fail: half before their effect, half after.
    pub failures: f64,
}

impl Default for Weather {
    fn default() -> Self {
        let brief = Duration::from_millis(5);
        Self { dice: fastrand::Rng::with_seed(0), latency: brief, lag: brief, failures: 0.0 }
    }
}

impl Weather {
    fn up_to(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.dice.f64())
    }
}

#[derive(Clone)]
pub struct Link {
    identity: Arc<str>,
    pub(super) cluster: MemoryCluster,
    referee: Referee,
    weather: Arc<Mutex<Weather>>,
    /// Closed when the process dies.
    life: Arc<Semaphore>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    fuse: Option<u32>,
    cut_until: Option<Instant>,
    watches: Vec<(Kind, mpsc::UnboundedSender<Break>)>,
}

impl Link {
    pub fn new(identity: &str, rig: &Rig) -> Self {
        Self {
            identity: identity.into(),
            cluster: rig.sandbox.cluster().clone(),
            referee: rig.referee.clone(),
            weather: rig.weather.clone(),
            life: Arc::new(Semaphore::new(0)),
            state: Arc::default(),
        }
    }

    pub fn kill(&self) {
        self.life.close();
    }

    pub async fn killed(&self) {
        self.life.acquire().await.ok();
    }

    pub fn light_fuse(&self, steps: u32) {
        self.state().fuse = Some(steps);
    }

    pub fn partition(&self, time: Duration) {
        self.state().cut_until = Some(Instant::now() + time);
        self.break_watches(|_| true, time, true);
    }

    pub fn break_watches(&self, which: impl Fn(Kind) -> bool, time: Duration, relist: bool) {
        for (_, watch) in self.state().watches.iter().filter(|(kind, _)| which(*kind)) {
            watch.send(Break { until: Instant::now() + time, relist }).ok();
        }
    }

    pub(super) fn lag(&self) -> Duration {
        let mut weather = self.weather.lock().unwrap();
        let most = weather.lag;
        weather.up_to(most)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A dead process gets no further.
    async fn halt_if_dead(&self) {
        if self.life.is_closed() {
            std::future::pending::<()>().await;
        }
    }

    async fn step(&self) {
        let steps_left = self.state().fuse.take();
        match steps_left {
            Some(0) => self.kill(),
            Some(left) => self.light_fuse(left - 1),
            None => {}
        }
        self.halt_if_dead().await;
    }

    /// One way of a call to the API server.
    async fn travel(&self) -> Result<(), ClusterError> {
        let (latency, fails) = {
            let mut weather = self.weather.lock().unwrap();
            let most = weather.latency;
            (weather.up_to(most), weather.dice.f64() < weather.failures / 2.0)
        };
        let is_cut = self.state().cut_until.is_some_and(|until| Instant::now() < until);
        sleep(if is_cut { secs(20) } else { latency }).await;
        self.halt_if_dead().await;
        if is_cut || fails { Err(ClusterError::Failed("the connection was lost".into())) } else { Ok(()) }
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, ClusterError>>) -> Result<T, ClusterError> {
        self.travel().await?;
        let reply = call.await;
        self.travel().await.and(reply)
    }

    async fn write(
        &self,
        deed: Deed,
        call: impl Future<Output = Result<(), ClusterError>>,
    ) -> Result<(), ClusterError> {
        self.step().await;
        let judged = async {
            self.referee.judge(&self.identity, deed).await;
            call.await
        };
        let reply = self.call(judged).await;
        self.step().await;
        reply
    }

    async fn order<T>(&self, deed: Deed, call: impl Future<Output = T>) -> T {
        self.step().await;
        self.referee.judge(&self.identity, deed).await;
        let reply = call.await;
        self.step().await;
        reply
    }
}

#[async_trait]
impl Cluster for Link {
    fn watch(&self, kind: Kind) -> BoxStream<'static, Change> {
        let (sender, breaks) = mpsc::unbounded_channel();
        self.state().watches.push((kind, sender));
        relay(self.clone(), kind, breaks)
    }

    fn watch_config_map(&self, key: &Key) -> BoxStream<'static, Option<ConfigMap>> {
        self.cluster.watch_config_map(key)
    }

    async fn allows(&self, permission: &Permission) -> Result<bool, ClusterError> {
        self.cluster.allows(permission).await
    }

    async fn node(&self, name: &str) -> Result<Option<Node>, ClusterError> {
        self.call(self.cluster.node(name)).await
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<Pod>, ClusterError> {
        self.call(self.cluster.pods_on(node)).await
    }

    async fn list(&self, kind: Kind, scope: &Scope) -> Result<Vec<Object>, ClusterError> {
        self.call(self.cluster.list(kind, scope)).await
    }

    async fn edit_node(&self, name: &str, edit: &NodeEdit) -> Result<(), ClusterError> {
        self.write(Deed::Edit { node: name.into(), edit: edit.clone() }, self.cluster.edit_node(name, edit)).await
    }

    async fn evict(&self, pod: &Key, uid: &str, grace: Option<Duration>) -> Result<(), ClusterError> {
        self.write(Deed::Evict { pod: pod.clone(), uid: uid.into(), grace }, self.cluster.evict(pod, uid, grace)).await
    }

    async fn delete_claim(&self, claim: &Key, uid: &str) -> Result<(), ClusterError> {
        self.write(Deed::DeleteClaim { claim: claim.clone(), uid: uid.into() }, self.cluster.delete_claim(claim, uid))
            .await
    }

    async fn record(&self, event: &ObjectEvent) -> Result<(), ClusterError> {
        self.call(self.cluster.record(event)).await
    }

    async fn config_map(&self, key: &Key) -> Result<Option<ConfigMap>, ClusterError> {
        self.call(self.cluster.config_map(key)).await
    }

    async fn merge_config_map(&self, key: &Key, changes: &ConfigMap) -> Result<(), ClusterError> {
        self.write(Deed::Store, self.cluster.merge_config_map(key, changes)).await
    }

    async fn lease(&self, key: &Key) -> Result<Option<Lease>, ClusterError> {
        self.call(self.cluster.lease(key)).await
    }

    async fn put_lease(&self, key: &Key, lease: &Lease) -> Result<Lease, ClusterError> {
        self.call(self.cluster.put_lease(key, lease)).await
    }
}

pub struct LinkedProvider {
    pub link: Link,
    pub provider: Arc<dyn Provider>,
}

#[async_trait]
impl Provider for LinkedProvider {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        self.link.halt_if_dead().await;
        self.provider.groups().await
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        self.link.halt_if_dead().await;
        self.provider.inventory().await
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError> {
        self.link.order(Deed::Launch(order.clone()), self.provider.launch(order)).await
    }

    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError> {
        self.link.order(Deed::Terminate(instance.name.clone()), self.provider.terminate(instance)).await
    }

    fn identify(&self, provider_id: &str) -> NodeMatch {
        self.provider.identify(provider_id)
    }
}

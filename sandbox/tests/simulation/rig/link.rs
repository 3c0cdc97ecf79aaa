//! One process's unreliable way to the cluster and the clouds.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::stream::BoxStream;
use tidewater_core::Clock;
use tidewater_core::cluster::{
    Change, Cluster, ClusterError, ConfigMap, Lease, NodeEdit, ObjectEvent, Permission, PodEdit, Scope,
};
use tidewater_provider::{Group, Instance, Inventory, NodeMatch, Order, Provider, ProviderError, async_trait};
use tidewater_sandbox::MemoryCluster;
use tidewater_sim::Key;
use tidewater_sim::wire::{Kind, Meta, Node, Object, Pod};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;

use super::relay::{Break, relay};
use super::{Deed, Referee, Rig, secs, sleep};

/// An object on which this label is `true` cannot be decoded.
pub const UNREADABLE: &str = "unreadable";
/// In the message of each error that a [`Hiccup`] causes.
pub const HICCUP: &str = "a passing hiccup";

pub fn is_unreadable(object: &Meta) -> bool {
    object.labels.get(UNREADABLE).is_some_and(|value| value == "true")
}

/// A refusal by the API server that is over in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hiccup {
    /// Reads of Nodes, pods and other watched objects fail, as when we are throttled.
    Reads,
    /// Evictions are forbidden, as in a namespace that is being deleted.
    Evictions,
}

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
    clock: Clock,
    weather: Arc<Mutex<Weather>>,
    /// Closed when the process dies.
    life: Arc<Semaphore>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    fuse: Option<u32>,
    cut_until: Option<Instant>,
    hiccup: Option<(Hiccup, Instant)>,
    watches: Vec<(Kind, mpsc::UnboundedSender<(Break, Instant)>)>,
}

impl Link {
    pub fn new(identity: &str, rig: &Rig) -> Self {
        Self {
            identity: identity.into(),
            cluster: rig.sandbox.cluster().clone(),
            referee: rig.referee.clone(),
            clock: rig.sandbox.clock(),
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
        self.break_watches(|_| true, time, Break::Relist);
    }

    pub fn break_watches(&self, which: impl Fn(Kind) -> bool, time: Duration, how: Break) {
        self.blind(time);
        for (_, watch) in self.state().watches.iter().filter(|(kind, _)| which(*kind)) {
            watch.send((how, Instant::now() + time)).ok();
        }
    }

    pub fn hiccup(&self, hiccup: Hiccup, time: Duration) {
        self.state().hiccup = Some((hiccup, Instant::now() + time));
    }

    fn has_hiccup(&self, wanted: Hiccup) -> bool {
        self.state().hiccup.is_some_and(|(hiccup, until)| hiccup == wanted && Instant::now() < until)
    }

    fn blind(&self, time: Duration) {
        self.referee.sight().blind(self.clock.now(), time);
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
            self.referee.sight().note_latency(most, self.clock.now());
            (weather.up_to(most), weather.dice.f64() < weather.failures / 2.0)
        };
        let is_cut = self.state().cut_until.is_some_and(|until| Instant::now() < until);
        sleep(if is_cut { secs(20) } else { latency }).await;
        self.halt_if_dead().await;
        if is_cut || fails {
            self.blind(Duration::ZERO);
            return Err(ClusterError::Failed("the connection was lost".into()));
        }
        Ok(())
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, ClusterError>>) -> Result<T, ClusterError> {
        self.travel().await?;
        let reply = call.await;
        self.travel().await.and(reply)
    }

    /// Reads objects, which fails as a whole if one of them cannot be decoded.
    async fn read<T, R>(
        &self,
        call: impl Future<Output = Result<R, ClusterError>>,
        meta: fn(&T) -> &Meta,
    ) -> Result<R, ClusterError>
    where
        for<'a> &'a R: IntoIterator<Item = &'a T>,
    {
        let objects = self.call(call).await?;
        if self.has_hiccup(Hiccup::Reads) {
            return Err(ClusterError::Failed(format!("too many requests: {HICCUP}")));
        }
        let unreadable = (&objects).into_iter().map(meta).find(|meta| is_unreadable(meta)).map(Meta::key);
        unreadable.map_or(Ok(objects), |key| Err(ClusterError::Failed(format!("{key} cannot be decoded"))))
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
        self.read(self.cluster.node(name), |node: &Node| &node.metadata).await
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<Pod>, ClusterError> {
        self.read(self.cluster.pods_on(node), |pod: &Pod| &pod.metadata).await
    }

    async fn list(&self, kind: Kind, scope: &Scope) -> Result<Vec<Object>, ClusterError> {
        self.read(self.cluster.list(kind, scope), Object::meta).await
    }

    async fn edit_node(&self, name: &str, edit: &NodeEdit) -> Result<(), ClusterError> {
        self.write(Deed::Edit { node: name.into(), edit: edit.clone() }, self.cluster.edit_node(name, edit)).await
    }

    async fn edit_pod(&self, pod: &Key, uid: &str, edit: &PodEdit) -> Result<(), ClusterError> {
        self.write(Deed::EditPod { pod: pod.clone(), edit: edit.clone() }, self.cluster.edit_pod(pod, uid, edit)).await
    }

    async fn evict(&self, pod: &Key, uid: &str, grace: Option<Duration>) -> Result<(), ClusterError> {
        if self.has_hiccup(Hiccup::Evictions) {
            return self.call(async { Err(ClusterError::Forbidden(format!("it is forbidden: {HICCUP}"))) }).await;
        }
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
        let inventory = self.provider.inventory().await.inspect_err(|_| self.link.blind(Duration::ZERO))?;
        self.link.referee.sight().note_listing(&self.link.identity, &inventory.instances, self.link.clock.now());
        Ok(inventory)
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

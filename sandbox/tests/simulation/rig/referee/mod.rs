//! What must always hold. Each rule is judged on the true state, at the instant of the deed, and without the planner.

mod history;
mod limits;
mod purchases;
mod removals;
mod rotation;
mod sight;
mod surges;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use self::purchases::depends_on_the_unreadable;
use futures::FutureExt;
use history::History;
pub use history::mounts;
use jiff::Timestamp;
pub use limits::HAND_MADE;
use purchases::Purchases;
use rotation::Rotations;
use sight::Sight;
pub use surges::{is_released, is_serving};
use tidewater_core::cluster::{Cluster, NodeEdit, PodEdit};
use tidewater_core::names::STATE_KEY;
use tidewater_core::{Event, Happening, Settings};
use tidewater_provider::{Group, Order};
use tidewater_sandbox::{Sandbox, Store, Workload};
use tidewater_sim::Key;
use tidewater_sim::wire::{Node, Pod};
use tidewater_simulated::{Event as CloudEvent, SimulatedCloud};

use super::{Record, mins};

/// How long a server has to become a working node, in all of these runs.
pub const PROVISION_TIME: Duration = mins(15);

/// A write that the autoscaler has sent.
#[derive(Clone, Debug, PartialEq)]
pub enum Deed {
    Launch(Order),
    Terminate(String),
    Edit { node: String, edit: NodeEdit },
    EditPod { pod: Key, edit: PodEdit },
    Evict { pod: Key, uid: String, grace: Option<Duration> },
    DeleteClaim { claim: Key, uid: String },
    Store,
}

#[derive(Clone)]
pub struct Referee {
    sandbox: Sandbox,
    record: Arc<Mutex<Record>>,
    rules: Arc<Mutex<Rules>>,
    history: Arc<Mutex<History>>,
    sight: Arc<Mutex<Sight>>,
    purchases: Arc<Mutex<Purchases>>,
    rotations: Arc<Mutex<Rotations>>,
}

#[derive(Default)]
struct Rules {
    settings: Arc<Settings>,
    clouds: Vec<SimulatedCloud>,
    /// Every group that a cloud has had.
    groups: Vec<Group>,
    /// Those that have left the settings.
    retired: BTreeSet<String>,
    /// Servers and nodes that may be neither drained nor deleted.
    untouchable: BTreeSet<String>,
    /// Those of them that are another cluster's, and count toward no limit.
    foreign: BTreeSet<String>,
    /// When somebody else deleted a server, and of which group.
    losses: Vec<(Timestamp, String)>,
    /// The names of those servers.
    lost_servers: BTreeSet<String>,
    /// Whether the permission that surges need is taken away.
    may_not_surge: bool,
    /// Whether a replica may still be acting on older settings.
    is_reloading: bool,
}

/// Whether the pod is one of those that every node gets.
pub fn is_daemon(pod: &Pod) -> bool {
    pod.metadata.controller().is_some_and(|owner| ["DaemonSet", Workload::AGENT_KIND].contains(&&*owner.kind))
}

pub fn has_taint(node: &Node, key: &str) -> bool {
    node.spec.taints.iter().any(|taint| taint.key == key)
}

pub fn is_ready(node: &Node) -> bool {
    node.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.holds())
}

/// The pods on a node that are not there merely because the node is.
pub fn workloads_on<'a>(node: &str, store: &'a Store) -> impl Iterator<Item = &'a Pod> + use<'a> {
    store.pods_on(node).filter(|pod| !is_daemon(pod) && !pod.status.is_finished())
}

impl Referee {
    pub fn new(sandbox: &Sandbox) -> Self {
        let referee = Self {
            sandbox: sandbox.clone(),
            record: Arc::default(),
            rules: Arc::default(),
            history: Arc::default(),
            sight: Arc::default(),
            purchases: Arc::default(),
            rotations: Arc::default(),
        };
        let (watcher, mut deltas) = (referee.clone(), sandbox.cluster().with(Store::subscribe));
        tokio::spawn(async move {
            while let Some(delta) = deltas.recv().await {
                watcher.sandbox.cluster().with(|store| watcher.chronicle(&delta, store));
                watcher.follow_arrival(&delta);
            }
        });
        referee
    }

    pub fn enforce(&self, settings: &Settings) {
        self.rules().settings = Arc::new(settings.clone());
    }

    pub fn oversee(&self, cloud: &SimulatedCloud, groups: Vec<Group>) {
        self.rules().clouds.push(cloud.clone());
        self.rules().groups.extend(groups);
        let referee = self.clone();
        cloud.on_terminate(move |instance| referee.judge_deletion(instance));
        let (referee, mut events) = (self.clone(), cloud.subscribe());
        tokio::spawn(async move {
            while let Some(event) = events.recv().await {
                match event {
                    CloudEvent::Started { instance, .. } => {
                        referee.note(format_args!("cloud: {} starts", instance.name));
                        referee.follow_start(&instance);
                    }
                    CloudEvent::Terminated { instance } => {
                        referee.note(format_args!("cloud: {} is gone", instance.name));
                        referee.history().forget_machine(&instance.name);
                    }
                }
                referee.judge_fleet();
            }
        });
    }

    /// Adds a group that a cloud is about to get.
    pub fn oversee_too(&self, group: Group) {
        self.rules().groups.push(group);
    }

    pub fn set_reloading(&self, is_reloading: bool) {
        self.rules().is_reloading = is_reloading;
    }

    pub fn protect(&self, name: &str) {
        self.rules().untouchable.insert(name.into());
    }

    pub fn disown(&self, name: &str) {
        self.protect(name);
        self.rules().foreign.insert(name.into());
    }

    pub fn is_untouchable(&self, name: &str) -> bool {
        self.rules().untouchable.contains(name)
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        locked(&self.record)
    }

    pub fn note(&self, text: impl Display) {
        self.record().journal.push(format!("{} {text}", self.now().strftime("%a %T%.3f")));
    }

    pub fn hear(&self, replica: &str, event: Event) {
        self.note(format_args!("{replica}: {event}"));
        self.follow_rotation(&event.what);
        match &event.what {
            Happening::Leading => self.sight().begin_term(replica, self.is_state_stored(), self.now()),
            Happening::RemovalAborted { removal, cause, .. } => self.judge_abort(&removal.node, cause),
            other => self.follow_purchases(other),
        }
        self.record().events.push(event);
    }

    pub fn require(&self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            let violation = violation();
            self.note(format_args!("VIOLATION: {violation}"));
            self.record().violations.push(violation);
        }
    }

    pub async fn judge(&self, replica: &str, deed: Deed) {
        let Settings { namespace, leader_election, dry_run, .. } = &*self.settings();
        self.require(!dry_run, || format!("a dry run wrote: {deed:?}"));
        if leader_election.enabled {
            let lease = self.sandbox.cluster().lease(&Key::new(namespace, &leader_election.lease_name)).await;
            let holder = lease.unwrap().unwrap_or_default().holder;
            self.require(holder == replica, || format!("a write without the lease: {replica}, {deed:?}"));
        }
        if deed != Deed::Store {
            self.note(format_args!("{replica} sends {deed:?}"));
        }
        self.sandbox.cluster().with(|store| match &deed {
            Deed::Edit { node, edit: NodeEdit::BeginRemoval { .. } } => {
                self.require(!self.is_untouchable(node), || format!("an untouchable node was tainted: {node}"));
            }
            Deed::EditPod { pod, edit } => self.judge_pod_edit(pod, edit, store),
            Deed::Evict { pod, uid, grace } => self.judge_eviction(pod, uid, *grace, store),
            Deed::DeleteClaim { claim, uid } => self.judge_claim_deletion(claim, uid, store),
            _ => {}
        });
        self.record().deeds.push((self.now(), deed));
    }

    /// The ConfigMap in which the autoscaler stores its state.
    pub fn status_key(&self) -> Key {
        let settings = self.settings();
        Key::new(&settings.namespace, &settings.reporting.status_name)
    }

    fn is_state_stored(&self) -> bool {
        let status = self.sandbox.cluster().config_map(&self.status_key()).now_or_never();
        status.and_then(Result::ok).flatten().is_some_and(|status| status.data.contains_key(STATE_KEY))
    }

    /// When a matching write was last sent.
    fn last_did(&self, wanted: impl Fn(&Deed) -> bool) -> Option<Timestamp> {
        self.record().deeds.iter().rfind(|(_, deed)| wanted(deed)).map(|(at, _)| *at)
    }

    fn removal_began(&self, name: &str) -> Option<Timestamp> {
        self.last_did(|deed| matches!(deed, Deed::Edit { node, edit: NodeEdit::BeginRemoval { .. } } if node == name))
    }

    fn now(&self) -> Timestamp {
        self.sandbox.clock().now()
    }

    fn settings(&self) -> Arc<Settings> {
        self.rules().settings.clone()
    }

    fn rules(&self) -> MutexGuard<'_, Rules> {
        locked(&self.rules)
    }

    fn history(&self) -> MutexGuard<'_, History> {
        locked(&self.history)
    }

    pub fn sight(&self) -> MutexGuard<'_, Sight> {
        locked(&self.sight)
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

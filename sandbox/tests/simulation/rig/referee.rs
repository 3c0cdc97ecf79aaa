//! What must always hold. Each rule is judged on the true state, at the instant of the deed, and without the planner.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use tidewater_core::cluster::{Cluster, NodeEdit};
use tidewater_core::names::{DISPOSABLE, HOSTNAME, REMOVAL_TAINT, SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES};
use tidewater_core::{Event, Settings};
use tidewater_provider::{Group, Instance, InstanceState, Offering, Order};
use tidewater_sandbox::{Sandbox, Store};
use tidewater_sim::Key;
use tidewater_sim::wire::{Claim, Condition, Node, Pod, Volume, VolumeAttachment};
use tidewater_simulated::{Event as CloudEvent, SimulatedCloud};

use super::Record;

/// The longest that the calls between the last look at a Node and its server's deletion take in these runs.
const LAST_CALLS: Duration = Duration::from_millis(3100);

/// A write that the autoscaler has sent.
#[derive(Clone, Debug, PartialEq)]
pub enum Deed {
    Launch(Order),
    Terminate(String),
    Edit { node: String, edit: NodeEdit },
    Evict { pod: Key, uid: String, grace: Option<Duration> },
    DeleteClaim { claim: Key, uid: String },
    Store,
}

#[derive(Clone)]
pub struct Referee {
    sandbox: Sandbox,
    record: Arc<Mutex<Record>>,
    rules: Arc<Mutex<Rules>>,
}

#[derive(Default)]
struct Rules {
    settings: Settings,
    clouds: Vec<(SimulatedCloud, Vec<Group>)>,
    /// Servers and nodes that may be neither drained nor deleted.
    untouchable: BTreeSet<String>,
    /// Those of them that are another cluster's, and count toward no limit.
    foreign: BTreeSet<String>,
    /// The claims that a pod has given up, by its annotation.
    given_up: BTreeSet<String>,
    /// When somebody else deleted a server, and of which group.
    losses: Vec<(Timestamp, String)>,
}

pub fn is_daemon(pod: &Pod) -> bool {
    pod.metadata.controller().is_some_and(|owner| owner.kind == "DaemonSet")
}

pub fn has_taint(node: &Node, key: &str) -> bool {
    node.spec.taints.iter().any(|taint| taint.key == key)
}

/// The volumes on a node's own disk.
pub fn pinned_volumes<'a>(node: &'a str, store: &'a Store) -> impl Iterator<Item = &'a Volume> {
    store.all::<Volume>().filter(move |volume| {
        let terms = volume.spec.node_affinity.required.iter().flat_map(|selector| &selector.node_selector_terms);
        terms.flat_map(|term| &term.match_expressions).any(|test| test.key == HOSTNAME && test.values == [node])
    })
}

impl Referee {
    pub fn new(sandbox: &Sandbox) -> Self {
        Self { sandbox: sandbox.clone(), record: Arc::default(), rules: Arc::default() }
    }

    pub fn enforce(&self, settings: &Settings) {
        self.rules().settings = settings.clone();
    }

    pub fn oversee(&self, cloud: &SimulatedCloud, groups: Vec<Group>) {
        self.rules().clouds.push((cloud.clone(), groups));
        let referee = self.clone();
        cloud.on_terminate(move |instance| referee.judge_deletion(instance));
        let (referee, mut events) = (self.clone(), cloud.subscribe());
        tokio::spawn(async move {
            while let Some(event) = events.recv().await {
                match event {
                    CloudEvent::Started { instance, .. } => {
                        referee.note(format_args!("cloud: {} starts", instance.name))
                    }
                    CloudEvent::Terminated { instance } => {
                        referee.note(format_args!("cloud: {} is gone", instance.name))
                    }
                }
                referee.judge_fleet();
            }
        });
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
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, text: impl Display) {
        self.record().journal.push(format!("{} {text}", self.sandbox.clock().now().strftime("%a %T%.3f")));
    }

    pub fn hear(&self, replica: &str, event: Event) {
        self.note(format_args!("{replica}: {event}"));
        self.record().events.push(event);
    }

    pub fn require(&self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            let violation = violation();
            self.note(format_args!("VIOLATION: {violation}"));
            self.record().violations.push(violation);
        }
    }

    pub fn groups(&self) -> Vec<Group> {
        self.rules().clouds.iter().flat_map(|(_, groups)| groups.clone()).collect()
    }

    /// This cluster's instances.
    pub fn fleet(&self) -> Vec<Instance> {
        let rules = self.rules();
        let instances = rules.clouds.iter().flat_map(|(cloud, _)| cloud.instances());
        instances.filter(|instance| !rules.foreign.contains(&instance.name)).collect()
    }

    /// The limit that the fleet passes, or would pass with one more instance.
    pub fn limit_passed(&self, more: Option<(&Group, &Offering)>) -> Option<String> {
        let (groups, fleet, limits) = (self.groups(), self.fleet(), self.rules().settings.limits.clone());
        let made = fleet.iter().filter(|instance| !matches!(instance.state, InstanceState::Failed(_)));
        let kind_of = |instance: &Instance| {
            let group = groups.iter().find(|group| group.name == instance.group)?;
            Some((group, group.offering(&instance.offering)?))
        };
        let kinds: Vec<_> = made.filter_map(kind_of).chain(more).collect();
        let size = |group: &Group| kinds.iter().filter(|(own, _)| own.name == group.name).count();
        if let Some(group) = groups.iter().find(|group| size(group) > group.max as usize) {
            return Some(format!("{} has {} servers", group.name, size(group)));
        }
        let is_hand_made = |node: &&Node| node.metadata.labels.contains_key("hand-made");
        let nodes = kinds.len() + self.sandbox.cluster().with(|store| store.all().filter(is_hand_made).count());
        if limits.max_nodes.is_some_and(|most| nodes > most as usize) {
            return Some(format!("the cluster has {nodes} nodes"));
        }
        let price: f64 = kinds.iter().filter_map(|(_, offering)| Some(offering.price.as_ref()?.monthly)).sum();
        limits.max_monthly_price.filter(|most| price > most + 1e-6).map(|_| format!("the fleet costs {price:.2}"))
    }

    pub async fn judge(&self, replica: &str, deed: Deed) {
        let Settings { namespace, leader_election, dry_run, .. } = self.rules().settings.clone();
        self.require(!dry_run, || format!("a dry run wrote: {deed:?}"));
        if leader_election.enabled {
            let lease = self.sandbox.cluster().lease(&Key::new(namespace, leader_election.lease_name)).await;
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
            Deed::Evict { pod, uid, grace } => {
                let live = |pod: &&Pod| pod.metadata.uid == uid && pod.metadata.deletion_timestamp.is_none();
                store.get(pod).filter(live).into_iter().for_each(|pod| self.judge_eviction(pod, *grace, store));
            }
            Deed::DeleteClaim { claim, uid } => {
                let named = store.get::<Claim>(claim).filter(|claim| claim.metadata.uid == uid);
                named.into_iter().for_each(|claim| self.judge_claim_deletion(claim));
            }
            _ => {}
        });
        self.record().deeds.push((self.sandbox.clock().now(), deed));
    }

    /// Records that the pods of a StatefulSet name their volume in the annotation that gives it up.
    pub fn note_consent(&self, stateful_set: &str) {
        self.rules().given_up.insert(stateful_set.into());
    }

    pub fn note_loss(&self, server: &Instance) {
        self.rules().losses.push((self.sandbox.clock().now(), server.group.clone()));
    }

    /// The group's servers that somebody else deleted after the listing on which this removal rests.
    fn lost_meanwhile(&self, server: &Instance) -> usize {
        let begins = |deed: &Deed| matches!(deed, Deed::Edit { node, edit: NodeEdit::BeginRemoval { .. } } if *node == server.name);
        let began = self.record().deeds.iter().rfind(|(_, deed)| begins(deed)).map(|(at, _)| *at);
        let is_unseen = |at: Timestamp| began.is_some_and(|began| at + Duration::from_secs(35) > began);
        self.rules().losses.iter().filter(|(at, group)| *group == server.group && is_unseen(*at)).count()
    }

    fn rules(&self) -> MutexGuard<'_, Rules> {
        self.rules.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn judge_fleet(&self) {
        let passed = self.limit_passed(None);
        self.require(passed.is_none(), || format!("a limit is passed: {}", passed.unwrap_or_default()));
    }

    fn judge_eviction(&self, pod: &Pod, grace: Option<Duration>, store: &Store) {
        let name = &pod.metadata.name;
        let tainted =
            store.get(&Key::global(pod.spec.node_name.clone())).is_none_or(|node| has_taint(node, REMOVAL_TAINT));
        self.require(tainted, || format!("a pod was evicted from a node without the taint: {name}"));
        let is_expendable = pod.spec.priority < self.rules().settings.scale_up.expendable_priority_cutoff;
        let is_replaced = pod.metadata.controller().is_some() || is_expendable;
        let may_go = pod.metadata.annotation(SAFE_TO_EVICT).map_or(is_replaced, |safe| safe == "true");
        self.require(may_go || pod.status.is_finished(), || format!("a pod that must stay was evicted: {name}"));
        let own = Duration::from_secs(pod.spec.termination_grace_period_seconds.unwrap_or(30).unsigned_abs());
        self.require(grace.is_none_or(|grace| grace >= own), || format!("a grace period was cut short: {name}"));
    }

    fn judge_claim_deletion(&self, claim: &Claim) {
        let by_pod = claim.metadata.labels.get("app").is_some_and(|app| self.rules().given_up.contains(app.as_str()));
        let consent = by_pod || claim.metadata.annotation(DISPOSABLE) == Some("true");
        let violation =
            || format!("a claim without {SAFE_TO_EVICT_LOCAL_VOLUMES} was deleted: {}", claim.metadata.name);
        self.require(consent && claim.class() == "local", violation);
    }

    fn judge_deletion(&self, instance: &Instance) {
        let name = instance.name.as_str();
        self.require(!self.is_untouchable(name), || format!("an untouchable server was deleted: {name}"));
        let is_alive = self.sandbox.is_answering(name);
        let size =
            self.fleet().iter().filter(|other| other.group == instance.group).count() + self.lost_meanwhile(instance);
        let min = self.groups().iter().find(|group| group.name == instance.group).map_or(0, |group| group.min);
        self.sandbox.cluster().with(|store| {
            for volume in pinned_volumes(name, store) {
                let claim = volume.spec.claim_ref.as_ref().and_then(|claim| store.get::<Claim>(&claim.key()));
                let released = claim.is_some_and(|claim| claim.metadata.deletion_timestamp.is_some());
                self.require(released, || format!("a volume was lost: {} on {name}", volume.metadata.name));
            }
            // Until its kubelet has reported again, nobody can know that a silent machine is back.
            let is_heard = |node: &&Node| is_alive && node.status.conditions.iter().all(|it| it.status != "Unknown");
            let Some(node) = store.get::<Node>(&Key::global(name)).filter(is_heard) else { return };
            for pod in store.pods_on(name).filter(|pod| !is_daemon(pod) && !pod.status.is_finished()) {
                self.require(false, || format!("a server was deleted under a pod: {} on {name}", pod.metadata.name));
            }
            let attached = store.all::<VolumeAttachment>().any(|attachment| attachment.spec.node_name == name);
            self.require(!attached, || format!("a server was deleted with a volume attached: {name}"));
            let is_known = |it: &Condition| it.last_transition_time.is_none_or(|at| at + LAST_CALLS <= store.now());
            let works = node.status.conditions.iter().any(|it| it.holds() && is_known(it));
            self.require(!works || size >= min as usize, || format!("a minimum is passed: {name}"));
        });
    }
}

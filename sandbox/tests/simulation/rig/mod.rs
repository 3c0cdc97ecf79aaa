//! A sandbox with supervised replicas of the autoscaler, and a referee who sees all that they do.

pub mod catalogue;
mod link;
mod meddling;
mod referee;
mod relay;
mod reloading;
mod renewal;
mod replica;

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, Once};
use std::time::Duration;

use jiff::Timestamp;
pub use link::{Hiccup, UNREADABLE, Weather, is_unreadable};
pub use meddling::Consent;
pub use referee::{
    Deed, PROVISION_TIME, Referee, depends_on_the_unreadable, has_taint, is_daemon, is_ready, is_released, is_serving,
    mounts, workloads_on,
};
pub use relay::Break;
pub use reloading::Providers;
use reloading::Reloads;
pub use renewal::DEADLOCK;
pub use replica::Replica;
use tidewater_core::plan::NoticeKind;
use tidewater_core::{Event, Handle, Happening, Plan, Settings};
use tidewater_provider::{Group, Instance, Owner};
use tidewater_sandbox::{START, Sandbox};
use tidewater_sim::Key;
use tidewater_sim::wire::{Node, Pod};
use tidewater_simulated::SimulatedCloud;
pub use tokio::time::sleep;

pub const CLUSTER_ID: &str = "ours";

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn mins(count: u64) -> Duration {
    Duration::from_mins(count)
}

pub const fn hours(count: u64) -> Duration {
    Duration::from_hours(count)
}

/// What happened in one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub journal: Vec<String>,
    pub violations: Vec<String>,
    pub events: Vec<Event>,
    pub deeds: Vec<(Timestamp, Deed)>,
}

#[derive(Clone)]
pub struct Rig {
    pub sandbox: Sandbox,
    pub referee: Referee,
    pub weather: Arc<Mutex<Weather>>,
    replicas: Rc<RefCell<Vec<Replica>>>,
    reloads: Rc<Reloads>,
}

thread_local! {
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Runs a scenario and returns its record. A panic in any task is a violation, unless it was injected.
pub fn record<F: Future<Output = ()>>(scenario: impl FnOnce(Rig) -> F) -> Record {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !panic.to_string().contains("was told to panic") {
                PANICS.with_borrow_mut(|panics| panics.push(panic.to_string()));
                usual(panic);
            }
        }));
    });
    let mut record = tidewater_sandbox::run(|sandbox| async move {
        let referee = Referee::new(&sandbox);
        let _journal = JournalOnPanic(referee.clone());
        let (weather, replicas, reloads) = Default::default();
        scenario(Rig { sandbox, referee: referee.clone(), weather, replicas, reloads }).await;
        std::mem::take(&mut *referee.record())
    });
    record.violations.extend(PANICS.take());
    record
}

/// Runs a scenario, which must also keep every rule of the referee's.
pub fn play<F: Future<Output = ()>>(scenario: impl FnOnce(Rig) -> F) {
    let record = record(scenario);
    assert!(record.violations.is_empty(), "{}\n{:#?}", record.journal.join("\n"), record.violations);
}

struct JournalOnPanic(Referee);

impl Drop for JournalOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0.record().journal.join("\n"));
        }
    }
}

/// The defaults, without the lease, whose renewals would be most of a long run's work.
pub fn settings() -> Settings {
    let mut settings = Settings { cluster_id: Some(CLUSTER_ID.into()), ..Settings::default() };
    settings.leader_election.enabled = false;
    settings
}

impl Rig {
    pub fn add_cloud(&self, name: &str, groups: Vec<Group>) -> SimulatedCloud {
        let cloud = self.sandbox.add_cloud(name, groups.clone());
        cloud.set_latency(Duration::from_millis(100));
        self.referee.oversee(&cloud, groups);
        cloud
    }

    /// Adds a replica, which is restarted whenever it ends.
    pub fn start(&self, settings: Settings) -> Replica {
        let mut replicas = self.replicas.borrow_mut();
        let replica = Replica::supervise(format!("replica-{}", replicas.len()), self, settings);
        replicas.push(replica.clone());
        replica
    }

    /// One cloud with these groups, and one replica with the usual settings.
    pub fn usual(&self, groups: Vec<Group>) -> (SimulatedCloud, Replica) {
        (self.add_cloud("a", groups), self.start(settings()))
    }

    /// Adds a server of ours that was bought three hours ago and is booting now.
    pub fn add_server(&self, cloud: &SimulatedCloud, group: &str, name: &str) -> Instance {
        let (owner, created) = (Owner::Cluster(CLUSTER_ID.into()), Some(self.now() - hours(3)));
        let instance =
            cloud.add(Instance { name: name.into(), group: group.into(), owner, created, ..Instance::default() });
        cloud.start(&instance.id).unwrap()
    }

    pub fn replicas(&self) -> Vec<Replica> {
        self.replicas.borrow().clone()
    }

    pub fn leader(&self) -> Option<Handle> {
        self.replicas().iter().filter_map(Replica::handle).find(|handle| handle.status().leading)
    }

    pub fn plan(&self) -> Arc<Plan> {
        self.leader().and_then(|handle| handle.plan()).expect("there is a plan")
    }

    pub fn is_named_as_stray(&self, server: &str) -> bool {
        let notices = &self.plan().notices;
        notices.iter().any(|notice| notice.kind == NoticeKind::StrayInstance && notice.message.contains(server))
    }

    pub fn weather(&self) -> MutexGuard<'_, Weather> {
        self.weather.lock().unwrap()
    }

    pub fn now(&self) -> Timestamp {
        self.sandbox.clock().now()
    }

    pub fn elapsed(&self) -> Duration {
        self.now().duration_since(START).unsigned_abs()
    }

    pub fn note(&self, text: impl Display) {
        self.referee.note(text);
    }

    pub fn pending(&self) -> usize {
        self.sandbox.pending_pods().len()
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.sandbox.cluster().with(|store| store.get(&Key::global(name)).cloned())
    }

    pub fn edit_node(&self, name: &str, change: impl FnOnce(&mut Node)) {
        self.sandbox.cluster().with(|store| store.edit(&Key::global(name), change));
    }

    pub fn pods_of(&self, app: &str) -> Vec<Pod> {
        let is_of_app = |pod: &&Pod| pod.metadata.labels.get("app").is_some_and(|own| own == app);
        self.sandbox.cluster().with(|store| store.all().filter(is_of_app).cloned().collect())
    }

    /// When each matching event happened.
    pub fn times_of(&self, wanted: impl Fn(&Happening) -> bool) -> Vec<Timestamp> {
        self.referee.record().events.iter().filter(|event| wanted(&event.what)).map(|event| event.at).collect()
    }

    /// When each matching request was sent.
    pub fn times_did(&self, wanted: impl Fn(&Deed) -> bool) -> Vec<Timestamp> {
        self.referee.record().deeds.iter().filter(|(_, deed)| wanted(deed)).map(|(at, _)| *at).collect()
    }

    /// Waits until something holds, looking every second.
    pub async fn within(&self, limit: Duration, what: &str, holds: impl Fn() -> bool) {
        let deadline = self.now() + limit;
        while !holds() {
            assert!(self.now() < deadline, "not within {limit:?}: {what}");
            sleep(secs(1)).await;
        }
    }
}

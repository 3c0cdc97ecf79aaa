//! The reporter as a whole, on virtual time.

mod events;
mod log;
mod metrics;
mod store;

use jiff::Timestamp;
use tidewater_provider::Price;
use tidewater_sim::{Key, Rejection};

use super::*;
use crate::cluster::stub::StubCluster;
use crate::plan::*;
use crate::{Happening, InstanceRef};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

struct Bench {
    cluster: StubCluster,
    setup: ReporterSetup,
    reporter: Addr<Reporter>,
}

impl Bench {
    fn run(settings: Settings, test: impl AsyncFnOnce(Self)) {
        // A log statement that is first reached on a thread without a subscriber may stay off for the other tests too.
        static SUBSCRIBER: std::sync::Once = std::sync::Once::new();
        SUBSCRIBER.call_once(|| tracing_subscriber::fmt().with_writer(std::io::sink).init());
        let paused = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        actix::System::with_tokio_rt(paused).block_on(async move {
            let clock = Clock::starting_at(START);
            let (cluster, metrics) = (StubCluster::default(), Arc::new(Metrics::new(&settings, &[])));
            let (settings, leadership) = (Arc::new(settings), Leadership::unelected());
            let setup = ReporterSetup { cluster: Arc::new(cluster.clone()), settings, clock, leadership, metrics };
            test(Self { cluster, reporter: Reporter::start(setup.clone()), setup }).await;
        });
    }

    fn restart(&mut self, change: impl FnOnce(&mut ReporterSetup)) {
        self.reporter.do_send(Stop);
        change(&mut self.setup);
        self.reporter = Reporter::start(self.setup.clone());
    }

    async fn plan(&self, plan: &Plan) {
        let planned = Planned { plan: Arc::new(plan.clone()), memory: Arc::default(), took: Duration::from_millis(3) };
        self.reporter.send(planned).await.unwrap();
    }

    async fn happen(&self, what: Happening) {
        self.reporter.send(Happened(Event { at: self.setup.clock.now(), what })).await.unwrap();
    }
}

async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

fn pods(app: &str, count: usize, outcome: Outcome) -> PendingPods {
    let pod = |n| PodRef {
        key: Key::new("shop", format!("{app}-{n}")),
        uid: format!("uid-{n}").into(),
        created: Some(START),
    };
    PendingPods { pods: (0..count).map(pod).collect(), cpu: 1000, memory: 0, outcome, verdicts: Vec::new() }
}

fn purchase() -> Purchase {
    let (provider, group, offering) = ("cloud".into(), "workers".into(), "cx33".into());
    Purchase {
        provider,
        group,
        offering,
        count: 2,
        size: 1,
        max: 9,
        price: None,
        cause: PurchaseCause::Pods,
        loads: vec![],
    }
}

fn removal() -> Removal {
    let (provider, group, offering) = ("cloud".into(), "workers".into(), "cx33".into());
    let instance = InstanceRef { provider, group, offering, id: "1".into(), name: "old".into() };
    Removal {
        node: "old".into(),
        instance,
        price: None,
        cause: RemovalCause::Empty,
        moves: vec![],
        releases: vec![],
        abandoned: vec![],
        single_replicas: vec![],
    }
}

/// One ready node in one group, and nothing to do.
fn quiet() -> Plan {
    let (nodes, price) = (NodeCounts { ready: 1, ..NodeCounts::default() }, Price::hourly(0.5, "EUR"));
    let offerings = vec![OfferingReport { id: "cx33".into(), ..OfferingReport::default() }];
    let group = GroupReport { name: "workers".into(), max: 9, size: 1, nodes, offerings, ..GroupReport::default() };
    let totals = Totals { nodes, price: vec![price], ..Totals::default() };
    Plan { at: START, groups: vec![group], totals, ..Plan::default() }
}

fn buying(count: usize) -> Plan {
    let bought = Outcome::Bought { group: "workers".into(), offering: "cx33".into() };
    Plan { purchases: vec![purchase()], pods: vec![pods("web", count, bought)], ..quiet() }
}

/// A pod that four groups reject alike, and that fits a fifth which is full.
fn stuck() -> Plan {
    let verdict = |group: &str, obstacle| Verdict { group: group.into(), offering: "x".into(), price: None, obstacle };
    let mut set = pods("giant", 1, Outcome::Unserved);
    set.verdicts
        .extend(["a", "b", "c", "d"].map(|group| verdict(group, Some(Obstacle::Rejected(Rejection::Cordoned)))));
    set.verdicts.push(verdict("big", Some(Obstacle::Limit(Limit::GroupSize(2)))));
    Plan { pods: vec![set], ..quiet() }
}

fn keeping(keep: Keep) -> Plan {
    let node = NodeReport {
        name: "old".into(),
        group: None,
        offering: None,
        state: NodeState::Ready,
        price: None,
        paid_until: None,
        pods: 1,
        cpu: 0.1,
        memory: 0.1,
        drift: Default::default(),
        fate: Fate::Kept(keep),
    };
    Plan { nodes: vec![node], ..quiet() }
}

#[test]
fn nothing_is_written_in_a_dry_run_or_without_the_lease() {
    for dry_run in [true, false] {
        Bench::run(Settings { dry_run, ..Settings::default() }, async |mut bench| {
            let ReporterSetup { cluster, settings, clock, .. } = bench.setup.clone();
            if !dry_run {
                let election = settings.leader_election.clone();
                let elector = crate::leader::Elector::new(cluster.clone(), "a/b".into(), election, "a".into(), clock);
                bench.restart(|setup| setup.leadership = elector.leadership());
            }
            bench.plan(&buying(1)).await;
            bench.happen(Happening::Removing { removal: removal() }).await;
            bench.reporter.send(Flush).await.unwrap();
            pass(200.0).await;
            assert_eq!(bench.cluster.events(), []);
            assert_eq!(cluster.config_map(&"kube-system/cluster-autoscaler-status".into()).await, Ok(None));
        });
    }
}

//! The large trial: start-up on a full cluster, a quiet minute, a busy one, and a burst of constrained pods.
//!
//! It writes pods itself and lets no server join, so that the control plane leaves the machine to the autoscaler.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tidewater_tests::control_plane::{Api, Components, name_of};
use tidewater_tests::label::{HOSTNAME, REGION};
use tidewater_tests::{Autoscaler, Pod, Pool, Scene, Step};

use crate::trials::{Figures, LIMIT, SETTLED, Setup, last_order, seconds, with_usage};

const POOLS: [&str; 2] = ["fsn1", "nbg1"];
const RESIDENTS_PER_NODE: usize = 30;
const NEWCOMERS_PER_NODE: usize = 7;
const WRITERS: usize = 6;
/// In the busy minute.
const REPLACED: u32 = 600;

/// A ReplicaSet whose pods we write, as no controller does.
struct App {
    pod: Pod,
    owner: Value,
}

impl App {
    fn create(api: &Api, pod: Pod) -> Self {
        let mut set = pod.workload("ReplicaSet");
        set["spec"]["replicas"] = 100.into();
        let uid = api.create(&set)["metadata"]["uid"].take();
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": pod.app(), "uid": uid, "controller": true});
        Self { pod, owner }
    }

    fn replica(&self, number: usize) -> Value {
        let mut pod = self.pod.object(&format!("{}-{number}", self.pod.app()));
        pod["metadata"]["ownerReferences"] = json!([self.owner]);
        pod
    }
}

fn newcomer(app: &str) -> Pod {
    Pod::small(app).cpu("1100m").memory("1Gi")
}

/// Fills the nodes with pods of ordinary weight, a tenth of which keep apart. Returns what makes each by its number.
fn fill(scene: &Scene, nodes: usize) -> impl Fn(usize) -> Value + use<> {
    for number in 0..nodes {
        scene.server(POOLS[number % 2], &format!("old-{number}"));
    }
    let (api, pods) = (scene.api(), nodes * RESIDENTS_PER_NODE);
    let resident = |number: usize| {
        let pod = Pod::small(&format!("app-{number}")).cpu("250m").memory("400Mi");
        App::create(api, if number.is_multiple_of(10) { pod.apart(HOSTNAME) } else { pod })
    };
    let apps: Vec<_> = (0..(pods / 100).max(RESIDENTS_PER_NODE)).map(resident).collect();
    let env: Value = (0..12).map(|n| json!({"name": format!("OPTION_{n}"), "value": "x".repeat(22)})).collect();
    let make = move |number: usize| {
        let mut pod = apps[number % apps.len()].replica(number);
        pod["spec"]["nodeName"] = format!("old-{}", number / RESIDENTS_PER_NODE).into();
        pod["spec"]["containers"][0]["env"] = env.clone();
        pod
    };
    let write = |number| drop(api.create(&make(number)));
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || (writer..pods).step_by(WRITERS).for_each(write));
        }
    });
    make
}

/// Replaces ten of those pods a second, for a minute.
fn churn(scene: &Scene, pods: usize, make: impl Fn(usize) -> Value) {
    let began = Instant::now();
    for step in 1..=REPLACED {
        let pod = make(step as usize * pods / (REPLACED as usize + 1));
        scene.api().delete_now(&format!("/api/v1/namespaces/default/pods/{}", name_of(&pod)));
        scene.api().create(&pod);
        sleep((Duration::from_mins(1) * step / REPLACED).saturating_sub(began.elapsed()));
    }
}

fn cpu_during(autoscaler: &Autoscaler, phase: impl FnOnce()) -> Duration {
    let before = autoscaler.usage().cpu;
    phase();
    autoscaler.usage().cpu - before
}

/// Writes ten apps whose pods keep apart and spread, and waits until the last server for them is ordered.
fn burst(scene: &Scene, replicas: usize) {
    for number in 0..10 {
        let app = App::create(scene.api(), newcomer(&format!("new-{number}")).apart(HOSTNAME).spread(REGION));
        for number in 0..replicas {
            scene.api().create(&app.replica(number));
        }
    }
    let needed = (10 * replicas).div_ceil(NEWCOMERS_PER_NODE);
    scene.until_within(LIMIT, &format!("{needed} servers are ordered, and then no more"), || {
        scene.bought() >= needed && last_order(scene).elapsed() > SETTLED
    });
}

pub fn run(setup: &Setup) -> Figures {
    let pools = POOLS.map(|at| Pool::new(at, "cx43").at(at).max(5000).never_joins());
    let scene = setup.scene(Components::default().without_controllers(), pools);
    scene.stall(Step::StartPod);
    let nodes = setup.scaled(1000);
    let resident = fill(&scene, nodes);
    scene.api().create(&App::create(scene.api(), newcomer("first")).replica(0));
    scene.await_unschedulable("first", 1);
    sleep(Duration::from_secs(10));

    let autoscaler = setup.launch(&scene, scene.default_launch());
    scene.until_within(LIMIT, "a first order", || scene.bought() > 0);
    let (first_order, start_cpu) = (scene.cloud().orders()[0].at - autoscaler.started(), autoscaler.usage().cpu);
    sleep(Duration::from_secs(10));
    let quiet_cpu = cpu_during(&autoscaler, || sleep(Duration::from_mins(1)));
    let busy_cpu = cpu_during(&autoscaler, || churn(&scene, nodes * RESIDENTS_PER_NODE, resident));
    let asked = Instant::now();
    let burst_cpu = cpu_during(&autoscaler, || burst(&scene, setup.scaled(100)));

    let figures = vec![
        ("start to first order", seconds(first_order)),
        ("CPU to start", seconds(start_cpu)),
        ("CPU in a quiet minute", seconds(quiet_cpu)),
        ("CPU in a busy minute", seconds(busy_cpu)),
        ("burst fully ordered", seconds(last_order(&scene) - asked)),
        ("CPU for the burst", seconds(burst_cpu)),
        ("servers ordered", scene.bought().to_string()),
    ];
    with_usage(figures, &scene, &autoscaler)
}

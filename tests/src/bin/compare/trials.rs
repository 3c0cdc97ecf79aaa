//! The trials, and the figures that each gives.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use tidewater_tests::control_plane::Components;
use tidewater_tests::{Autoscaler, Cluster, Launch, Pod, Pool, Scene, Step, rbac};

use crate::{day, large, mix};

/// How long any one phase of a trial may take.
pub const LIMIT: Duration = Duration::from_mins(10);
/// A fleet that has not changed for this long has settled.
pub const SETTLED: Duration = Duration::from_secs(30);

/// Names and values, in the same order for every autoscaler.
pub type Figures = Vec<(&'static str, String)>;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Trial {
    /// Single pods arrive at an empty pool
    Reaction,
    /// 1,000 pods of 40 apps arrive at 12 empty pools
    Burst,
    /// 200 pods lie thinly on 60 servers
    Shrink,
    /// 20 apps rise, roll and fall
    Day,
    /// 1,000 nodes with 30,000 pods, then a burst
    Large,
}

impl Trial {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn run(self, setup: &Setup) -> Figures {
        match self {
            Self::Reaction => reaction(setup),
            Self::Burst => burst(setup),
            Self::Shrink => shrink(setup),
            Self::Day => day::run(setup),
            Self::Large => large::run(setup),
        }
    }
}

pub struct Setup {
    pub program: PathBuf,
    pub flags: Vec<String>,
    pub seed: u64,
    pub percent: usize,
}

impl Setup {
    pub fn scaled(&self, full: usize) -> usize {
        (full * self.percent).div_ceil(100)
    }

    pub fn scene(&self, components: Components, pools: impl IntoIterator<Item = Pool>) -> Scene {
        let cluster = Cluster::start_with(components.fresh(), &rbac::usual()).expect("the programs were found");
        Scene::on(cluster, &self.program, pools)
    }

    /// The contender's own flags come last, so they win.
    pub fn launch(&self, scene: &Scene, launch: Launch) -> Autoscaler {
        scene.launch(&launch.args(&self.flags))
    }
}

pub fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f64())
}

pub fn last_order(scene: &Scene) -> Instant {
    scene.cloud().orders().last().expect("a server was ordered").at
}

pub fn with_usage(mut figures: Figures, scene: &Scene, autoscaler: &Autoscaler) -> Figures {
    let usage = autoscaler.usage();
    figures.extend([
        ("CPU in all", seconds(usage.cpu)),
        ("peak memory", format!("{} MiB", usage.peak_memory >> 20)),
        ("cloud requests", scene.cloud().requests().len().to_string()),
    ]);
    figures
}

fn with_fleet(mut figures: Figures, scene: &Scene, floor: f64) -> Figures {
    let price = mix::fleet_price(scene);
    figures.extend([
        ("servers", scene.servers().len().to_string()),
        ("fleet price", format!("{price:.3} EUR/h")),
        ("fleet price over the floor", format!("{:.2}", price / floor)),
    ]);
    figures
}

fn reaction(setup: &Setup) -> Figures {
    let rounds = setup.scaled(7);
    let scene = setup.scene(Components::default(), [Pool::new("workers", "cx33").max(rounds)]);
    let autoscaler = setup.launch(&scene, scene.default_launch());
    let mut random = fastrand::Rng::with_seed(setup.seed);
    let mut waits = Vec::new();
    for round in 0..rounds {
        // Uneven pauses, so that pods meet an autoscaler's loop at any point of it.
        sleep(Duration::from_millis(random.u64(4000..9000)));
        let asked = Instant::now();
        scene.deploy(Pod::big(&format!("web-{round}")), 1);
        scene.await_running();
        waits.push(last_order(&scene) - asked);
    }
    waits.sort();
    let figures =
        vec![("pod to order, median", seconds(waits[rounds / 2])), ("pod to order, worst", seconds(waits[rounds - 1]))];
    with_usage(figures, &scene, &autoscaler)
}

fn burst(setup: &Setup) -> Figures {
    let scene = setup.scene(Components::default(), mix::pools());
    scene.delay(Step::Boot, Duration::from_secs(20));
    scene.daemon_set(mix::agent());
    let autoscaler = setup.launch(&scene, scene.default_launch());
    sleep(Duration::from_secs(6));

    let asked = Instant::now();
    let floor = mix::deploy(&scene, setup.seed, 40, setup.scaled(25));
    scene.until_within(LIMIT, "every pod runs", || scene.all_running());
    let figures =
        vec![("every pod running", seconds(asked.elapsed())), ("last order", seconds(last_order(&scene) - asked))];
    with_usage(with_fleet(figures, &scene, floor), &scene, &autoscaler)
}

fn shrink(setup: &Setup) -> Figures {
    let scene = setup.scene(Components::default(), mix::pools());
    scene.daemon_set(mix::agent());
    let replicas = setup.scaled(10);
    let pools = ["cx43-fsn1", "cx43-nbg1", "cpx42-fsn1", "cpx42-nbg1"];
    for (number, pool) in pools.iter().cycle().take(6 * replicas).enumerate() {
        scene.server(pool, &format!("old-{number}"));
    }
    let floor = mix::deploy(&scene, setup.seed, 20, replicas);
    scene.await_running();

    let flags =
        ["--scale-down-unneeded-time=3s", "--max-drain-parallelism=10", "--scale-down-utilization-threshold=0.8"];
    let autoscaler = setup.launch(&scene, scene.quick_launch().args(flags));
    let last_deletion = || scene.cloud().deletes().last().map(|deletion| deletion.at);
    scene.until_within(LIMIT, "the fleet settles", || {
        last_deletion().is_some_and(|at| at.elapsed() > SETTLED) && scene.all_running()
    });
    let figures = vec![
        ("settled", seconds(last_deletion().expect("a server was deleted") - autoscaler.started())),
        ("evictions", scene.evicted().len().to_string()),
        ("servers bought", scene.bought().to_string()),
    ];
    with_usage(with_fleet(figures, &scene, floor), &scene, &autoscaler)
}

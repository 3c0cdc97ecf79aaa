//! The day trial: apps that rise, roll and fall, with a day's changes packed into four minutes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use tidewater_tests::Step;
use tidewater_tests::control_plane::Components;

use crate::mix;
use crate::trials::{Figures, Setup, with_usage};

/// The replicas of every app at the start, and then in each phase.
const FIRST_REPLICAS: usize = 4;
const PHASES: [usize; 8] = [8, 16, 16, 10, 5, 5, 3, 3];
const SECONDS_A_PHASE: u64 = 30;
const ROLLOUTS_A_PHASE: usize = 3;
const TIMERS: [&str; 3] =
    ["--max-drain-parallelism=10", "--scale-down-unneeded-time=10s", "--scale-down-delay-after-add=10s"];

pub fn run(setup: &Setup) -> Figures {
    let (scene, apps) = (setup.scene(Components::default(), mix::pools()), setup.scaled(20));
    scene.delay(Step::Boot, Duration::from_secs(10));
    scene.daemon_set(mix::agent());
    let autoscaler = setup.launch(&scene, scene.default_launch().args(TIMERS));
    let floor_a_replica = mix::deploy(&scene, setup.seed, apps, FIRST_REPLICAS) / FIRST_REPLICAS as f64;
    scene.await_running();

    let (mut random, mut bill, mut floor, mut missing) = (fastrand::Rng::with_seed(setup.seed), 0.0, 0.0, 0);
    for (phase, replicas) in PHASES.into_iter().enumerate() {
        let rolling = random.choose_multiple(0..apps, ROLLOUTS_A_PHASE);
        for app in 0..apps {
            let mut patch = json!({"spec": {"replicas": replicas}});
            if rolling.contains(&app) {
                patch["spec"]["template"] = json!({"metadata": {"annotations": {"phase": phase.to_string()}}});
            }
            scene.api().patch(&format!("/apis/apps/v1/namespaces/default/deployments/{}", mix::app(app)), &patch);
        }
        let began = Instant::now();
        for second in 1..=SECONDS_A_PHASE {
            sleep(Duration::from_secs(second).saturating_sub(began.elapsed()));
            missing += (0..apps).map(|app| replicas.saturating_sub(scene.running(&mix::app(app)))).sum::<usize>();
            bill += mix::fleet_price(&scene);
            floor += floor_a_replica * replicas as f64;
        }
    }
    let figures = vec![
        ("bill over the floor", format!("{:.2}", bill / floor)),
        ("evictions", scene.evicted().len().to_string()),
        ("pod-seconds missing", missing.to_string()),
        ("servers bought", scene.bought().to_string()),
    ];
    with_usage(figures, &scene, &autoscaler)
}

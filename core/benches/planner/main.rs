//! The planner alone, through the library: from a snapshot to a plan, the grouping of pods included.
//!
//! `ALIBABA_TRACE` names the folder with that trace's two CSV files. Each benchmark also prints what its plan does and
//! the process's peak memory so far, which is its own if it is run alone.

mod scene;
mod scenes;

use std::cell::LazyCell;
use std::path::PathBuf;
use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use tidewater_core::Plan;
use tidewater_core::plan::Outcome;
use tidewater_core::planner::Planner;
use tidewater_core::settings::ExpanderName;
use tidewater_sim::fit::{FitActors, Fitter, Inline};

use self::scene::Scene;

fn describe(plan: &Plan) -> String {
    let bought: u32 = plan.purchases.iter().map(|purchase| purchase.count).sum();
    let price = plan
        .purchases
        .iter()
        .filter_map(|it| Some(it.price.as_ref()?.hourly * f64::from(it.count)))
        .fold(0.0, |a, b| a + b);
    let unserved: usize =
        plan.pods.iter().filter(|set| set.outcome == Outcome::Unserved).map(|set| set.pods.len()).sum();
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
    let unneeded = plan.totals.nodes.unneeded;
    format!(
        "buys {bought} nodes for {price:.2} an hour, leaves {unserved} pods, finds {unneeded} nodes unneeded; peak memory {peak}"
    )
}

fn measure(criterion: &mut Criterion, name: &str, fitter: &dyn Fitter, build: impl FnOnce() -> Scene) {
    let plan =
        |scene: &Scene| Planner { fitter, ..Planner::new(&scene.settings) }.plan(&scene.snapshot, &scene.situation);
    let scene = LazyCell::new(|| {
        let scene = build();
        println!("\n{name} {}", describe(&plan(&scene).0));
        scene
    });
    criterion.benchmark_group("plan").sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
        let scene = &*scene;
        bencher.iter(|| plan(scene));
    });
}

fn by_least_waste(mut scene: Scene) -> Scene {
    scene.settings.scale_up.expanders = vec![ExpanderName::LeastWaste];
    scene
}

fn main() {
    let two = &FitActors::start(2).expect("threads can be started");
    let quick = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(500));
    let criterion = &mut quick.measurement_time(Duration::from_secs(3)).configure_from_args();

    measure(criterion, "equal_pods", two, scenes::equal_pods);
    measure(criterion, "thin_nodes", two, scenes::thin_nodes);
    for nodes in [500, 5000] {
        measure(criterion, &format!("burst/{nodes}_nodes"), two, || scenes::large_burst(nodes));
        measure(criterion, &format!("lull/{nodes}_nodes"), two, || scenes::large_lull(nodes));
    }
    for (pods, groups) in [(1000, 50), (10_000, 50), (10_000, 500)] {
        measure(criterion, &format!("distinct/{pods}_pods_{groups}_groups"), two, || {
            scenes::distinct_pods(pods, groups)
        });
    }
    match std::env::var_os("ALIBABA_TRACE").map(PathBuf::from) {
        Some(folder) => [815, 8152].into_iter().for_each(|pods| {
            measure(criterion, &format!("alibaba/{pods}_pods"), two, || scenes::alibaba(&folder, pods));
        }),
        None => println!("plan/alibaba is not run: ALIBABA_TRACE does not name the trace's folder"),
    }
    for (threads, fitter) in [("one_thread", &Inline as &dyn Fitter), ("two_actors", two)] {
        measure(criterion, &format!("cheapest/{threads}"), fitter, || scenes::large_burst(5000));
        measure(criterion, &format!("least_waste/{threads}"), fitter, || by_least_waste(scenes::large_burst(5000)));
    }
    criterion.final_summary();
}

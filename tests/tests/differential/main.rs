//! The simulator and the real kube-scheduler must find the same nodes feasible, and score them alike.
//! `docs/scheduling.md` has the method.

mod choices;
mod compare;
mod extremes;
#[path = "../../../scheduler-sim/tests/sim/generate/mod.rs"]
mod generate;
mod real;
mod shrink;

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;
use tidewater_sim::Filter;
use tidewater_tests::control_plane::name_of;

use crate::compare::{Outcome, Report, compare};
use crate::real::RealScheduler;

const PROBES_IN_A_CLUSTER: usize = 50;
const QUICK_CLUSTERS: u64 = 8;

/// NodeName is missing because a pod with a node never reaches the scheduler, and NodeDeclaredFeatures because 1.34
/// does not have it.
const FILTERS: [Filter; 12] = [
    Filter::SchedulingGates,
    Filter::NodeUnschedulable,
    Filter::TaintToleration,
    Filter::NodeAffinity,
    Filter::NodePorts,
    Filter::NodeResourcesFit,
    Filter::VolumeRestrictions,
    Filter::NodeVolumeLimits,
    Filter::VolumeBinding,
    Filter::VolumeZone,
    Filter::PodTopologySpread,
    Filter::InterPodAffinity,
];

/// One test for all filters, so that the clusters take turns on one API server.
#[test]
fn the_simulator_agrees_with_the_scheduler() {
    let Some(scheduler) = RealScheduler::find() else { return };
    replay_fixtures(&scheduler);

    let mut report = Report::default();
    for seed in seeds() {
        let objects = generate::cluster(seed, PROBES_IN_A_CLUSTER);
        let outcomes = judge(&scheduler, &objects);
        report.add(&outcomes);
        if let Some(outcome) = outcomes.iter().find(|outcome| !outcome.agrees(None)) {
            println!("{report}\nseed {seed} disagrees; shrinking\n{outcome}");
            let fixture = keep_shrunk(&scheduler, seed, &objects, &outcome.pod);
            panic!("the simulator disagrees with the scheduler on {}", fixture.display());
        }
    }
    println!("{report}");

    // A single cluster, as when replaying a seed, need not involve every filter.
    for filter in FILTERS.into_iter().filter(|_| report.clusters as u64 >= QUICK_CLUSTERS) {
        assert!(report.disagreements_if_broken(filter) > 0, "the test would pass with {filter:?} broken");
    }
}

fn judge(scheduler: &RealScheduler, objects: &[Value]) -> Vec<Outcome> {
    compare(objects, &scheduler.ask(objects))
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/differential/fixtures")
}

fn replay_fixtures(scheduler: &RealScheduler) {
    for entry in fs::read_dir(fixtures()).expect("the fixtures are readable") {
        let path = entry.expect("the fixtures are readable").path();
        let text = fs::read_to_string(&path).expect("the fixture is readable");
        let outcomes = judge(scheduler, &serde_json::from_str::<Vec<Value>>(&text).expect("a fixture is a JSON list"));
        assert!(!outcomes.is_empty(), "{} has no probe or no node", path.display());
        for outcome in outcomes {
            assert!(outcome.agrees(None), "{}: {outcome}", path.display());
        }
    }
}

/// Writes the smallest cluster on which `pod` still disagrees, one object a line.
fn keep_shrunk(scheduler: &RealScheduler, seed: u64, objects: &[Value], pod: &str) -> PathBuf {
    let small = shrink::shrink(objects, |objects| {
        objects.iter().any(|object| name_of(object) == pod)
            && judge(scheduler, objects).iter().any(|outcome| outcome.pod == pod && !outcome.agrees(None))
    });
    let lines: Vec<_> = small.iter().map(Value::to_string).collect();
    let path = fixtures().join(format!("seed-{seed}.json"));
    fs::write(&path, format!("[\n{}\n]\n", lines.join(",\n"))).expect("the fixture is writable");
    path
}

fn seeds() -> impl Iterator<Item = u64> {
    let first = setting("DIFFERENTIAL_SEED", 0);
    (0..setting("DIFFERENTIAL_CLUSTERS", QUICK_CLUSTERS)).map(move |offset| first.wrapping_add(offset))
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

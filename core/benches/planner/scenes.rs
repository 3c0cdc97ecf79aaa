//! The clusters that are planned for. `SEED` draws others of the same kinds.

use std::collections::BTreeSet;
use std::path::Path;

use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::scene::{GPU, Rule, Scene, Stage};

const PODS_A_NODE: usize = 30;
const ZONES: usize = 3;
/// Two fifths have a rule.
const RULES: [Rule; 5] = [Rule::OneANode, Rule::SpreadOverZones, Rule::None, Rule::None, Rule::None];

fn rng() -> Rng {
    Rng::with_seed(std::env::var("SEED").ok().and_then(|seed| seed.parse().ok()).unwrap_or(1))
}

fn requests(millicores: i64, memory_mib: i64) -> Value {
    json!({"cpu": format!("{millicores}m"), "memory": format!("{memory_mib}Mi")})
}

/// Between a tenth of a core and two cores, with half a GiB to four GiB a core.
fn any_requests(rng: &mut Rng) -> Value {
    let millicores = rng.i64(100..=2000);
    requests(millicores, millicores * rng.i64(50..=400) / 100)
}

/// Groups of 4 to 32 cores with 2 to 8 GiB each, whose prices follow their size only roughly.
fn mixed_groups(stage: &mut Stage, count: usize, rng: &mut Rng) {
    for number in 0..count {
        let (cores, gib_a_core) = (4 << rng.u32(0..4), 2 << rng.u32(0..3));
        let hourly = cores as f64 * (0.002 + 0.0005 * gib_a_core as f64) * (1.0 + rng.f64());
        stage.group(number % ZONES, cores, cores * gib_a_core * 1024, 0, hourly);
    }
}

/// Cluster Autoscaler's scale-up benchmark: 10,000 equal pods without an owner, for 200 new nodes.
pub fn equal_pods() -> Scene {
    let mut stage = Stage::default();
    stage.group(0, 10, 10_000, 0, 0.1);
    let mut pod = stage.app("job", requests(200, 200), Rule::None);
    pod.metadata.owner_references.clear();
    (0..10_000).for_each(|_| stage.pod(&pod, None));
    stage.into_scene()
}

/// Its scale-down benchmark: 400 nodes that each hold 40 pods of 1%, of which 240 can go.
pub fn thin_nodes() -> Scene {
    let mut stage = Stage::default();
    let group = stage.group(0, 10, 10_000, 0, 0.1);
    let pod = stage.app("web", requests(100, 100), Rule::None);
    for _ in 0..400 {
        let node = stage.node(group);
        (0..40).for_each(|_| stage.pod(&pod, Some(&node)));
    }
    stage.into_scene()
}

/// 50 groups, and nodes of 30 pods each that are about `percent` full. Each app has 30 pods, on 30 nodes.
fn running_cluster(nodes: usize, percent: i64, rng: &mut Rng) -> Stage {
    let mut stage = Stage::default();
    let homes: Vec<_> = (0..ZONES).map(|zone| stage.group(zone, 16, 32 * 1024, 0, 0.06)).collect();
    mixed_groups(&mut stage, 50 - ZONES, rng);
    let names: Vec<_> = (0..nodes).map(|number| stage.node(homes[number % ZONES])).collect();
    let mean = 16_000 * percent / 100 / PODS_A_NODE as i64;
    for number in 0..nodes {
        let size = requests(rng.i64(mean * 3 / 4..=mean * 5 / 4), rng.i64(mean..=mean * 5 / 2));
        let pod = stage.app(&format!("running-{number}"), size, RULES[number % RULES.len()]);
        (0..PODS_A_NODE).for_each(|replica| stage.pod(&pod, Some(&names[(number + replica) % nodes])));
    }
    stage
}

/// A full cluster, with two pending pods for each node, twenty of a shape.
pub fn large_burst(nodes: usize) -> Scene {
    let mut rng = rng();
    let mut stage = running_cluster(nodes, 95, &mut rng);
    for number in 0..nodes / 10 {
        let pod = stage.app(&format!("new-{number}"), any_requests(&mut rng), RULES[number % RULES.len()]);
        (0..20).for_each(|_| stage.pod(&pod, None));
    }
    stage.into_scene()
}

/// A cluster in which every node is underused.
pub fn large_lull(nodes: usize) -> Scene {
    running_cluster(nodes, 40, &mut rng()).into_scene()
}

/// Pending pods that all differ.
pub fn distinct_pods(pods: usize, groups: usize) -> Scene {
    let (mut stage, mut rng) = (Stage::default(), rng());
    mixed_groups(&mut stage, groups, &mut rng);
    for number in 0..pods {
        let pod = stage.app(&format!("new-{number}"), any_requests(&mut rng), RULES[number % RULES.len()]);
        stage.pod(&pod, None);
    }
    stage.into_scene()
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct TraceRow {
    cpu_milli: i64,
    memory_mib: i64,
    #[serde(alias = "num_gpu")]
    gpu: i64,
}

/// The first pods of Alibaba's 2023 GPU trace, all pending at once, with a group for each of its node shapes. A part of
/// a GPU counts as a whole one. The trace has no prices, so they follow the shapes.
pub fn alibaba(folder: &Path, pods: usize) -> Scene {
    let rows = |file: &str| {
        let reader = csv::Reader::from_path(folder.join(file)).expect("the trace can be opened");
        reader.into_deserialize::<TraceRow>().map(|row| row.expect("the trace can be read"))
    };
    let mut stage = Stage::default();
    for TraceRow { cpu_milli, memory_mib, gpu } in rows("openb_node_list_all_node.csv").collect::<BTreeSet<_>>() {
        stage.group(
            0,
            cpu_milli / 1000,
            memory_mib,
            gpu,
            cpu_milli as f64 * 3e-5 + memory_mib as f64 * 4e-6 + gpu as f64,
        );
    }
    for (number, row) in rows("openb_pod_list_default.csv").take(pods).enumerate() {
        let mut size = requests(row.cpu_milli, row.memory_mib);
        size[GPU] = row.gpu.into();
        let pod = stage.app(&format!("pod-{number}"), size, Rule::None);
        stage.pod(&pod, None);
    }
    stage.into_scene()
}

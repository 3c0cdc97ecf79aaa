//! The indexed, incremental snapshot gives the verdicts and scores of one that is built from nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use tidewater_sim::wire::{self, Kind, Object};
use tidewater_sim::{Checkpoint, Filter, Key, Node, Pod, Probe, Requested, Resources, Scorer, Snapshot};

use crate::build::decode;
use crate::generate;

const PROBES: usize = 20;

type Objects = BTreeMap<(Kind, Key), Object>;

fn generated(seed: u64) -> Vec<Value> {
    let generate = if seed.is_multiple_of(3) { generate::soft::cluster } else { generate::cluster };
    let mut manifests = generate(seed, PROBES);
    manifests.retain(|manifest| manifest["kind"].as_str().and_then(Kind::from_name).is_some());
    manifests
}

fn by_key(manifests: &[Value]) -> Objects {
    manifests.iter().map(decode).map(|object| ((object.kind(), object.key()), object)).collect()
}

fn unbound(snapshot: &Snapshot) -> Vec<Arc<Pod>> {
    let mut pods: Vec<_> = snapshot.unbound_pods().cloned().collect();
    pods.sort_by(|a, b| a.key.cmp(&b.key));
    pods
}

fn probe_all(snapshot: &mut Snapshot, pods: &[Arc<Pod>]) -> Vec<Arc<Probe>> {
    pods.iter().map(|pod| snapshot.probe(pod)).collect()
}

/// For each node by name: what is free, its pods, and the filters that reject each probe.
type View = BTreeMap<String, (Resources, Vec<Key>, Vec<Vec<Filter>>)>;

fn view(snapshot: &Snapshot, probes: &[Arc<Probe>]) -> View {
    let of_node = |(id, node): (_, &Node)| {
        let mut pods: Vec<_> = snapshot.pods_on(id).map(|pod| pod.key.clone()).collect();
        pods.sort();
        assert_eq!(*snapshot.requested(id), Requested::by(snapshot.pods_on(id).map(Arc::as_ref)));
        let filters = |probe: &Arc<Probe>| {
            let rejections = snapshot.rejections(probe, id);
            assert_eq!(snapshot.check(probe, id).err().as_ref(), rejections.first());
            assert_eq!(snapshot.fits(probe, id), rejections.is_empty());
            rejections.iter().map(|rejection| rejection.filter()).collect()
        };
        (node.name.to_string(), (snapshot.free(id).clone(), pods, probes.iter().map(filters).collect()))
    };
    snapshot.nodes().map(of_node).collect()
}

fn fresh_view(snapshot: &Snapshot, pods: &[Arc<Pod>]) -> View {
    let mut snapshot = snapshot.clone();
    let probes = probe_all(&mut snapshot, pods);
    view(&snapshot, &probes)
}

/// What each plugin gives the nodes, in the order of their names, for each pod.
fn scores(snapshot: &Snapshot, pods: &[Arc<Pod>]) -> Vec<Option<Vec<i64>>> {
    let by_name: BTreeMap<_, _> = snapshot.nodes().map(|(id, node)| (&node.name, id)).collect();
    let nodes: Vec<_> = by_name.into_values().collect();
    pods.iter().flat_map(|pod| Scorer::ALL.iter().map(|scorer| snapshot.scores(*scorer, pod, &nodes))).collect()
}

/// A snapshot under simulation, beside the plain objects that describe the same state.
struct Simulation {
    rng: Rng,
    snapshot: Snapshot,
    objects: Objects,
    open: Vec<(Checkpoint, Objects)>,
    /// Nodes and pods to draw from, made by another seed.
    spare_nodes: Vec<wire::Node>,
    spare_pods: Vec<wire::Pod>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let objects = by_key(&generated(seed));
        let (mut spare_nodes, mut spare_pods) = (Vec::new(), Vec::new());
        for object in by_key(&generated(!seed)).into_values() {
            match object {
                Object::Node(node) => spare_nodes.push(*node),
                Object::Pod(pod) => spare_pods.push(*pod),
                _ => {}
            }
        }
        let snapshot = objects.values().cloned().collect();
        Self { rng: Rng::with_seed(seed), snapshot, objects, open: Vec::new(), spare_nodes, spare_pods }
    }

    fn step(&mut self, number: usize) {
        let nodes: Vec<_> = self.snapshot.nodes().map(|(id, node)| (id, node.name.clone())).collect();
        let Some((id, name)) = self.rng.choice(nodes) else { return };
        match self.rng.u8(..14) {
            0 => {
                let node = self.spare_node(&format!("added-{number}"));
                self.snapshot.add_node(node);
            }
            1 => {
                let node = self.spare_node(&name);
                self.snapshot.replace_node(id, node);
            }
            2 => {
                self.objects.remove(&(Kind::Node, Key::global(name)));
                self.snapshot.remove_node(id);
            }
            3..=6 => {
                let pod = self.spare_pod(&format!("placed-{number}"), &name);
                self.snapshot.place(&pod, id);
            }
            7 | 8 => {
                if let Some(pod) = self.rng.choice(self.snapshot.pods_on(id).cloned().collect::<Vec<_>>()) {
                    self.objects.remove(&(Kind::Pod, pod.key.clone()));
                    self.snapshot.unplace(&pod, id);
                }
            }
            9 | 10 => self.open.push((self.snapshot.checkpoint(), self.objects.clone())),
            _ => self.close_a_checkpoint(),
        }
    }

    fn close_a_checkpoint(&mut self) {
        let Some(depth) = self.rng.choice(0..self.open.len()) else { return };
        let Some((checkpoint, objects)) = self.open.drain(depth..).next() else { return };
        if self.rng.u8(..3) == 0 {
            self.snapshot.commit(checkpoint);
        } else {
            self.snapshot.rollback(checkpoint);
            self.objects = objects;
        }
    }

    fn spare_node(&mut self, name: &str) -> Arc<Node> {
        let mut node = self.spare_nodes[self.rng.usize(..self.spare_nodes.len())].clone();
        node.metadata.name = name.into();
        self.objects.insert((Kind::Node, Key::global(name)), Object::Node(node.clone().into()));
        Arc::new(node.into())
    }

    /// Without claims, since plain objects cannot say what a placed pod has been promised.
    fn spare_pod(&mut self, name: &str, node: &str) -> Arc<Pod> {
        let mut pod = self.spare_pods[self.rng.usize(..self.spare_pods.len())].clone();
        pod.spec.volumes.retain(|volume| volume.name == "inline");
        (pod.metadata.name, pod.spec.node_name, pod.status.phase) = (name.into(), node.into(), "Running".into());
        self.objects.insert((Kind::Pod, pod.metadata.key()), Object::Pod(pod.clone().into()));
        Arc::new(Pod::from(&pod))
    }
}

/// Places each pod on a random node that its probe accepts, and returns the verdicts that each one met.
fn place_in_turn(snapshot: &mut Snapshot, turns: &[(Arc<Pod>, Option<Arc<Probe>>)], seed: u64) -> Vec<View> {
    let mut rng = Rng::with_seed(seed);
    let place = |(pod, probe): &(Arc<Pod>, Option<Arc<Probe>>)| {
        let probe = probe.clone().unwrap_or_else(|| snapshot.probe(pod));
        let met = view(snapshot, std::slice::from_ref(&probe));
        let fitting: Vec<_> = snapshot.nodes().map(|(id, _)| id).filter(|id| snapshot.fits(&probe, *id)).collect();
        if let Some(id) = rng.choice(fitting) {
            snapshot.place(pod, id);
        }
        met
    };
    turns.iter().map(place).collect()
}

/// Adds a copy of every probe, with claims of its own and one more label, as a StatefulSet would.
fn with_siblings(mut manifests: Vec<Value>) -> Vec<Value> {
    let is_copied = |it: &&Value| generate::is_probe(it) || it["kind"] == "PersistentVolumeClaim";
    let copy = |manifest: &Value| {
        let mut copy: Value = manifest.to_string().replace("probe-", "sibling-").parse().expect("it is still JSON");
        copy["metadata"]["labels"]["sibling"] = "yes".into();
        copy
    };
    let copies: Vec<_> = manifests.iter().filter(is_copied).map(copy).collect();
    manifests.extend(copies);
    manifests
}

/// A failure prints its seed, and a smaller seed is no simpler case.
fn config() -> ProptestConfig {
    let base = ProptestConfig::with_cases(32);
    ProptestConfig { rng_seed: RngSeed::Fixed(1), max_shrink_iters: 0, failure_persistence: None, ..base }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn simulating_equals_rebuilding(seed: u64) {
        let mut simulation = Simulation::new(seed);
        let pods = unbound(&simulation.snapshot);
        let mut probes = Vec::new();
        let mut forks = Vec::new();
        for number in 0..60 {
            // Probes are made at different times, some in trials that are rolled back, and are never refreshed.
            if let Some(pod) = pods.get(probes.len()).filter(|_| number % 2 == 0) {
                probes.push(simulation.snapshot.probe(pod));
            }
            simulation.step(number);
            if number % 20 == 19 {
                forks.push((simulation.snapshot.clone(), probes.clone(), simulation.objects.clone()));
            }
        }
        for (fork, probes, objects) in forks {
            let rebuilt = objects.into_values().collect();
            prop_assert_eq!(view(&fork, &probes), fresh_view(&rebuilt, &pods[..probes.len()]));
            prop_assert_eq!(scores(&fork, &pods), scores(&rebuilt, &pods));
        }
    }

    #[test]
    fn following_changes_in_any_order_equals_rebuilding(seed: u64) {
        let (before, after) = (by_key(&generated(seed)), by_key(&generated(!seed)));
        let mut snapshot: Snapshot = before.values().cloned().collect();
        let pods = unbound(&snapshot);
        let old_probes = probe_all(&mut snapshot, &pods);
        let (fork, fork_view) = (snapshot.clone(), view(&snapshot, &old_probes));

        let deletions = before.keys().map(|key| (key, None));
        let mut changes: Vec<_> = deletions.chain(after.iter().map(|(key, it)| (key, Some(it)))).collect();
        Rng::with_seed(seed).shuffle(&mut changes);
        let mut objects = before.clone();
        for (key, object) in changes {
            match object {
                Some(object) => (snapshot.apply(object.clone()), objects.insert(key.clone(), object.clone())),
                None => (snapshot.delete(key.0, &key.1), objects.remove(key)),
            };
        }

        let rebuilt: Snapshot = objects.into_values().collect();
        prop_assert_eq!(unbound(&snapshot), unbound(&rebuilt));
        prop_assert_eq!(fresh_view(&snapshot, &pods), fresh_view(&rebuilt, &pods));
        prop_assert_eq!(scores(&snapshot, &pods), scores(&rebuilt, &pods));
        prop_assert_eq!(view(&fork, &old_probes), fork_view);
    }

    #[test]
    fn a_class_probe_serves_every_member_and_a_rollback_restores_all(seed: u64) {
        let mut snapshot: Snapshot = by_key(&with_siblings(generated(seed))).into_values().collect();
        let mut one_by_one = snapshot.clone();
        let pods = unbound(&snapshot);
        let before = fresh_view(&snapshot, &pods);
        let classes = snapshot.classify(&pods);
        prop_assert!(classes.len() < pods.len());

        let turns = classes.iter().flat_map(|(probe, pods)| pods.iter().map(|pod| (pod.clone(), Some(probe.clone()))));
        let (by_class, unprobed): (Vec<_>, Vec<_>) = turns.map(|turn| (turn.clone(), (turn.0, None))).unzip();
        let trial = snapshot.checkpoint();
        prop_assert_eq!(place_in_turn(&mut snapshot, &by_class, seed), place_in_turn(&mut one_by_one, &unprobed, seed));
        snapshot.rollback(trial);
        prop_assert_eq!(fresh_view(&snapshot, &pods), before);
    }
}

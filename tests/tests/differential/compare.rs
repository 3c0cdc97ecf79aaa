//! Sets the simulator's verdicts beside the scheduler's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use tidewater_sim::{Filter, Pod, Probe, Rejection, Snapshot, wire};

use crate::generate::is_probe;
use crate::real::Answer;

/// One pod on one node.
pub struct Outcome {
    pub pod: String,
    node: String,
    feasible: bool,
    message: Arc<str>,
    /// The simulator's reasons, from every filter.
    rejections: Vec<Rejection>,
    /// Whether every other way of asking the simulator gave the same verdict.
    consistent: bool,
}

impl Outcome {
    /// Whether a simulator in which `broken` accepts everything would agree with the scheduler.
    pub fn agrees(&self, broken: Option<Filter>) -> bool {
        self.consistent && self.rejections.iter().all(|rejection| Some(rejection.filter()) == broken) == self.feasible
    }

    fn filters(&self) -> BTreeSet<Filter> {
        self.rejections.iter().map(Rejection::filter).collect()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod, node, feasible, message, rejections, consistent } = self;
        writeln!(f, "{pod} on {node}")?;
        writeln!(f, "  scheduler: feasible = {feasible} ({message})")?;
        write!(f, "  simulator: {rejections:?}, consistent = {consistent}")
    }
}

/// Judges each probe three ways: as stored, through its class, and from its manifest with our own defaulting.
pub fn compare(manifests: &[Value], answer: &Answer) -> Vec<Outcome> {
    let mut snapshot: Snapshot = answer.stored.iter().filter_map(decode).collect();
    let pods: Vec<_> = snapshot.unbound_pods().cloned().collect();
    let mut outcomes = Vec::new();
    for (of_class, members) in snapshot.classify(&pods) {
        for pod in members {
            let from_manifest = snapshot.probe(&from_manifest(manifests, &pod));
            let probes = [snapshot.probe(&pod), of_class.clone(), from_manifest];
            outcomes.extend(on_every_node(&snapshot, &pod.key.name, &probes, answer));
        }
    }
    outcomes
}

fn on_every_node(snapshot: &Snapshot, pod: &str, probes: &[Arc<Probe>; 3], answer: &Answer) -> Vec<Outcome> {
    let verdict = &answer.verdicts[pod];
    let message = Arc::<str>::from(verdict.message.as_str());
    let outcome = |(id, node): (_, &tidewater_sim::Node)| {
        let rejections = snapshot.rejections(&probes[0], id);
        let fits = rejections.is_empty();
        Outcome {
            pod: pod.to_owned(),
            node: node.name.to_string(),
            feasible: verdict.feasible.contains(node.name.as_str()),
            message: message.clone(),
            consistent: probes.iter().all(|it| snapshot.fits(it, id) == fits && snapshot.check(it, id).is_ok() == fits),
            rejections,
        }
    };
    snapshot.nodes().map(outcome).collect()
}

fn from_manifest(manifests: &[Value], stored: &Pod) -> Arc<Pod> {
    let manifest = manifests.iter().find(|it| is_probe(it) && it["metadata"]["name"] == stored.key.name.as_str());
    let mut pod = wire::Pod::deserialize(manifest.expect("a stored pod has a manifest")).expect("a manifest decodes");
    pod.metadata.uid = stored.uid.clone();
    pod.apply_defaults();
    Arc::new(Pod::from(&pod))
}

/// `None` for a kind that planning does not read.
pub fn decode(object: &Value) -> Option<wire::Object> {
    let kind = wire::Kind::from_name(object["kind"].as_str()?)?;
    Some(kind.decode(object).expect("what the API server stores decodes"))
}

/// The figures of a run.
#[derive(Default)]
pub struct Report {
    pub clusters: usize,
    probes: usize,
    verdicts: usize,
    feasible: usize,
    pub disagreements: usize,
    filters: BTreeMap<Filter, FilterFigures>,
}

#[derive(Default)]
struct FilterFigures {
    rejected: usize,
    /// Disagreements once the filter is broken: the verdicts that it alone decided.
    decided: usize,
}

impl Report {
    pub fn add(&mut self, outcomes: &[Outcome]) {
        self.clusters += 1;
        self.probes += outcomes.iter().map(|outcome| &outcome.pod).collect::<BTreeSet<_>>().len();
        for outcome in outcomes {
            self.verdicts += 1;
            self.feasible += usize::from(outcome.feasible);
            self.disagreements += usize::from(!outcome.agrees(None));
            for filter in outcome.filters() {
                let figures = self.filters.entry(filter).or_default();
                figures.rejected += 1;
                figures.decided += usize::from(outcome.agrees(None) && !outcome.agrees(Some(filter)));
            }
        }
    }

    pub fn disagreements_if_broken(&self, filter: Filter) -> usize {
        self.filters.get(&filter).map_or(0, |figures| figures.decided)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { clusters, probes, verdicts, feasible, disagreements, filters } = self;
        writeln!(f, "{clusters} clusters, {probes} probes, {verdicts} verdicts, {feasible} of them feasible")?;
        writeln!(f, "{disagreements} disagreements\n\n{:<22}{:>10}{:>15}", "filter", "rejected", "decided alone")?;
        for (filter, FilterFigures { rejected, decided }) in filters {
            writeln!(f, "{:<22}{rejected:>10}{decided:>15}", format!("{filter:?}"))?;
        }
        Ok(())
    }
}

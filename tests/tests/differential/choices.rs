//! The node that the real scheduler chooses must be among the simulator's best, and each plugin's scores the same.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;
use tidewater_sim::{Key, NodeId, Scorer, Snapshot};

use crate::compare::decode;
use crate::real::{Choice, RealScheduler};
use crate::{PROBES_IN_A_CLUSTER, QUICK_CLUSTERS, generate, seeds};

#[test]
fn the_scheduler_chooses_among_the_simulators_best_nodes() {
    let Some(scheduler) = RealScheduler::find() else { return };
    let mut report = Report::default();
    for seed in seeds() {
        let (stored, choices) = scheduler.schedule(&generate::soft::cluster(seed, PROBES_IN_A_CLUSTER));
        let mut snapshot: Snapshot = stored.iter().filter_map(decode).collect();
        report.clusters += 1;
        for choice in &choices {
            report.judge(seed, &mut snapshot, choice);
        }
    }
    println!("{report}");
    assert!(report.disagreements.is_empty(), "{}", report.disagreements.join("\n"));

    // A single cluster, as when replaying a seed, need not involve every plugin.
    for scorer in Scorer::ALL.iter().filter(|_| report.clusters as u64 >= QUICK_CLUSTERS) {
        assert!(report.scorers[scorer].decided > 0, "the choices would agree with {scorer:?} broken");
    }
}

/// The figures of a run. Only pods that had several feasible nodes count as contests.
#[derive(Default)]
struct Report {
    clusters: usize,
    pods: usize,
    contests: usize,
    feasible: usize,
    /// Contests whose winner is among the simulator's best nodes.
    foreseen: usize,
    /// How many contests had each number of best nodes.
    ties: BTreeMap<usize, usize>,
    scorers: BTreeMap<Scorer, ScorerFigures>,
    disagreements: Vec<String>,
}

#[derive(Default)]
struct ScorerFigures {
    /// Contests in which it told nodes apart.
    discerned: usize,
    /// Contests in which it scored some node otherwise than the scheduler did.
    differed: usize,
    /// Contests whose winner would not be among the best without it.
    decided: usize,
}

impl Report {
    /// Compares one choice, and then binds the pod in the snapshot as the scheduler did.
    fn judge(&mut self, seed: u64, snapshot: &mut Snapshot, choice: &Choice) {
        let unbound = decode(&choice.pod).expect("a pod is a known kind");
        let key: Key = unbound.key();
        snapshot.apply(unbound);
        let pod = snapshot.pod(&key).expect("the pod was just added").clone();
        let probe = snapshot.probe(&pod);
        let nodes: Vec<NodeId> = snapshot.nodes().map(|(id, _)| id).collect();
        let feasible: Vec<NodeId> = nodes.iter().copied().filter(|id| snapshot.fits(&probe, *id)).collect();
        let best = snapshot.best_nodes(&pod, &probe, &nodes);
        let chosen = choice.node.as_deref().map(|name| snapshot.node_id(name).expect("the chosen node exists"));
        let is_foreseen = chosen.map_or(best.is_empty(), |node| best.contains(&node));

        let mut problems = Vec::new();
        if !is_foreseen {
            let names: Vec<_> = best.iter().map(|id| &snapshot.node(*id).name).collect();
            problems.push(format!("the scheduler chose {:?}, and the simulator one of {names:?}", choice.node));
        }
        self.pods += 1;
        if let Some(winner) = feasible.iter().position(|id| Some(*id) == chosen).filter(|_| feasible.len() > 1) {
            self.contests += 1;
            self.feasible += feasible.len();
            self.foreseen += usize::from(is_foreseen);
            *self.ties.entry(best.len()).or_default() += 1;
            let names: Vec<&str> = feasible.iter().map(|id| snapshot.node(*id).name.as_str()).collect();
            let scores =
                Scorer::ALL.iter().map(|scorer| (*scorer, snapshot.scores(*scorer, &pod, &feasible))).collect();
            problems.extend(self.compare_scores(choice, &names, &scores, winner));
        }
        self.disagreements.extend(problems.into_iter().map(|problem| format!("seed {seed}, {key}: {problem}")));

        if let Some(node) = &choice.node {
            let mut bound = choice.pod.clone();
            bound["spec"]["nodeName"] = Value::from(node.as_str());
            snapshot.extend(decode(&bound));
        }
    }

    /// Describes each plugin whose scores differ. `winner` is the position of the chosen node among `nodes`.
    fn compare_scores(
        &mut self,
        choice: &Choice,
        nodes: &[&str],
        scores: &BTreeMap<Scorer, Option<Vec<i64>>>,
        winner: usize,
    ) -> Vec<String> {
        let mut problems = Vec::new();
        for (scorer, own) in scores {
            let real: Vec<i64> = nodes.iter().map(|node| choice.score(&format!("{scorer:?}"), node)).collect();
            let discerns = real.iter().any(|score| *score != real[0]);
            let differs = own.as_ref().map_or(discerns, |own| *own != real);
            if differs {
                problems.push(format!("{scorer:?} gave {nodes:?} {real:?}, and in the simulator {own:?}"));
            }

            let others = scores.iter().filter(|(other, _)| *other != scorer).filter_map(|(_, scores)| scores.as_ref());
            let total_without = |node: usize| others.clone().map(|scores| scores[node]).sum::<i64>();
            let figures = self.scorers.entry(*scorer).or_default();
            figures.discerned += usize::from(discerns);
            figures.differed += usize::from(differs);
            figures.decided += usize::from((0..nodes.len()).any(|node| total_without(node) > total_without(winner)));
        }
        problems
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { clusters, pods, contests, feasible, foreseen, ties, scorers, disagreements } = self;
        writeln!(f, "{clusters} clusters, {pods} pods, {} disagreements", disagreements.len())?;
        writeln!(f, "{contests} pods had a choice, of {feasible} nodes in all; {foreseen} went to one of the best")?;
        writeln!(f, "pods by the number of best nodes: {ties:?}\n")?;
        writeln!(f, "{:<33}{:>12}{:>10}{:>10}", "plugin", "told apart", "differed", "decided")?;
        for (scorer, ScorerFigures { discerned, differed, decided }) in scorers {
            writeln!(f, "{:<33}{discerned:>12}{differed:>10}{decided:>10}", format!("{scorer:?}"))?;
        }
        Ok(())
    }
}

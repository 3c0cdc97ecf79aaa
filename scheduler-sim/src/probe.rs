//! Prepares pods for checking, and groups those that schedule alike.

use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use crate::collections::{CowMap, Shared};
use crate::model::node_rule::NodeRule;
use crate::model::pod::Identity;
use crate::model::shape::{DEFAULT_SCHEDULER, Shape, Spread, Term};
use crate::storage::Need;
use crate::topology::{Census, Division, Ids};
use crate::{Key, Mismatch, Pod, Rejection, Resources, Snapshot, Unmodelled};

/// A pod made ready for [`Snapshot::check`].
///
/// It stays valid on the snapshot that made it and on that snapshot's later forks, through everything that can be
/// simulated, rollbacks included, and through news of pods and nodes. After other news, probe again.
#[derive(Debug)]
pub struct Probe {
    pub(crate) demands: Demands,
    pub(crate) identity: Shared<Identity>,
    pub(crate) counters: Counters,
    /// Whether the pod is one of those that it must be near, so that it may be the first.
    pub(crate) attracts_itself: bool,
    /// For each spread constraint, whether it selects the pod itself.
    pub(crate) spreads_itself: Vec<bool>,
    /// Other pods' anti-affinity terms that match the pod, among the first `repellers_seen`.
    pub(crate) repellers: Ids,
    pub(crate) repellers_seen: usize,
    /// Why no node will ever do.
    pub(crate) refusal: Option<Rejection>,
    _hold: Arc<()>,
}

/// All that decides a pod's verdicts, but for its labels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Demands {
    pub shape: Shared<Shape>,
    pub node_rule: Shared<NodeRule>,
    pub needs: Vec<Need>,
    pub node_name: Option<SmolStr>,
    /// The pod's key if it is nominated, since it does not stand in its own way.
    pub nominee: Option<Box<Key>>,
    /// What was wrong with a claim when the pod was probed.
    claim_problem: Option<Box<Rejection>>,
}

/// The counter for each of the shape's terms and constraints.
#[derive(Debug)]
pub(crate) struct Counters {
    pub affinity: Ids,
    pub anti_affinity: Ids,
    pub spread: Ids,
}

impl Probe {
    /// What no node could cure when the pod was probed: a gate, an unusable claim, or something that is not modelled.
    pub fn blocked(&self) -> Option<&Rejection> {
        self.refusal.as_ref().or(self.demands.claim_problem.as_deref())
    }

    /// What the pod needs free on a node.
    #[inline]
    pub fn requests(&self) -> &Resources {
        &self.demands.shape.requests
    }
}

#[derive(Clone, Default)]
pub(crate) struct Probes {
    cache: CowMap<(Shared<Identity>, Demands), Arc<Probe>>,
    /// Alive while any probe is, because probes point into the topology index.
    hold: Weak<()>,
    other_schedulers: Option<Arc<[SmolStr]>>,
}

impl Probes {
    pub fn cached(&self) -> usize {
        self.cache.len()
    }

    pub fn clear_cache(&mut self) {
        self.cache = CowMap::default();
    }

    pub fn any_held(&self) -> bool {
        self.hold.strong_count() > 0
    }

    fn hold(&mut self) -> Arc<()> {
        let hold = self.hold.upgrade().unwrap_or_default();
        self.hold = Arc::downgrade(&hold);
        hold
    }
}

impl Snapshot {
    /// Names the other schedulers that work like the default one, so that the pods of any other are not modelled.
    /// With `None`, as at first, every scheduler is taken to work like it.
    pub fn set_scheduler_names(&mut self, names: Option<Vec<SmolStr>>) {
        if self.probes.other_schedulers.as_deref() != names.as_deref() {
            self.probes.other_schedulers = names.map(Arc::from);
            self.probes.clear_cache();
        }
    }

    /// Prepares a pod for checking. A bound pod fits only its own node: to try a move, probe its
    /// [`replacement`](Pod::replacement).
    pub fn probe(&mut self, pod: &Arc<Pod>) -> Arc<Probe> {
        self.probe_with(pod, self.demands(pod))
    }

    /// Prepares a pod for checking as if it were bound to no node.
    pub fn probe_unbound(&mut self, pod: &Arc<Pod>) -> Arc<Probe> {
        self.probe_with(pod, Demands { node_name: None, ..self.demands(pod) })
    }

    fn probe_with(&mut self, pod: &Arc<Pod>, demands: Demands) -> Arc<Probe> {
        let key = (pod.identity.clone(), demands);
        let is_current = |probe: &&Arc<Probe>| probe.repellers_seen == self.topology.repeller_count();
        if let Some(probe) = self.probes.cache.get(&key).filter(is_current) {
            return probe.clone();
        }
        let probe = Arc::new(self.new_probe(pod, key.1.clone()));
        self.probes.cache.insert(key, probe.clone());
        probe
    }

    /// Groups pods that get the same verdicts and have the same effect when placed, in order of first appearance.
    ///
    /// Labels are compared only through the selectors of these pods, of DaemonSets, and of the pods that are on nodes,
    /// nominated or probed. So pass together all the pods that will be placed together.
    pub fn classify(&mut self, pods: &[Arc<Pod>]) -> Vec<(Arc<Probe>, Vec<Arc<Pod>>)> {
        for pod in self.expected_pods() {
            self.register_repellers(&pod);
        }
        let mut registered = FxHashSet::default();
        for pod in pods.iter().filter(|pod| pod.has_pod_constraints()) {
            if registered.insert((&pod.shape, &pod.node_rule)) {
                self.register_counters(pod);
            }
        }
        let mut appearances = FxHashMap::default();
        let mut positions = FxHashMap::default();
        let mut classes: Vec<(Arc<Probe>, Vec<Arc<Pod>>)> = Vec::new();
        for pod in pods {
            let identity = &pod.identity;
            let appearance = appearances.entry(identity).or_insert_with(|| {
                Shared::new((self.topology.counters_matching(identity), self.topology.repellers_matching(identity)))
            });
            let position = *positions.entry((appearance.clone(), self.demands(pod))).or_insert_with(|| {
                classes.push((self.probe(pod), Vec::new()));
                classes.len() - 1
            });
            classes[position].1.push(pod.clone());
        }
        classes
    }

    fn demands(&self, pod: &Pod) -> Demands {
        let needs = self.storage.needs(pod);
        let problem = needs.iter().find_map(|need| self.storage.state(need).err().map(|it| need.rejection(it)));
        Demands {
            shape: pod.shape.clone(),
            node_rule: pod.node_rule.clone(),
            claim_problem: problem.map(Box::new),
            needs,
            node_name: pod.node_name.clone(),
            nominee: pod.nominated_node.as_ref().map(|_| Box::new(pod.key.clone())),
        }
    }

    fn new_probe(&mut self, pod: &Pod, demands: Demands) -> Probe {
        let counters = self.register_counters(pod);
        self.topology.prepare_scoring(pod, &self.nodes);
        let topology = &self.topology;
        let counts_the_pod = |id: &usize| topology.counter(*id).subject.matches(&pod.identity, &topology.namespaces);
        Probe {
            attracts_itself: counters.affinity.first().is_some_and(counts_the_pod),
            spreads_itself: pod.shape.spread.iter().map(|spread| spread.pods.labels.matches(pod.labels())).collect(),
            repellers: topology.repellers_matching(&pod.identity),
            repellers_seen: topology.repeller_count(),
            refusal: self.refusal(pod),
            identity: pod.identity.clone(),
            demands,
            counters,
            _hold: self.probes.hold(),
        }
    }

    fn refusal(&self, pod: &Pod) -> Option<Rejection> {
        let Shape { scheduler, gates, unmodelled, .. } = &*pod.shape;
        let is_unlisted = self.probes.other_schedulers.as_ref().is_some_and(|names| !names.contains(scheduler));
        if scheduler != DEFAULT_SCHEDULER && is_unlisted {
            Some(Rejection::Unmodelled(Unmodelled::Scheduler(scheduler.clone())))
        } else if let Some(unmodelled) = unmodelled {
            Some(Rejection::Unmodelled(unmodelled.clone()))
        } else if !gates.is_empty() {
            Some(Rejection::Gated(gates.clone()))
        } else {
            pod.node_rule.is_contradictory().then(|| Rejection::NodeAffinity(Box::new(Mismatch::NoValidTerm)))
        }
    }

    fn register_counters(&mut self, pod: &Pod) -> Counters {
        self.register_repellers(pod);
        let shape = &*pod.shape;
        let mut register = |census| self.topology.register_counter(census, &self.nodes);
        Counters {
            affinity: shape.affinity.iter().map(|term| register(term_census(term, &shape.affinity))).collect(),
            anti_affinity: shape.anti_affinity.iter().map(|term| register(term_census(term, &[]))).collect(),
            spread: shape.spread.iter().map(|spread| register(spread_census(spread, pod))).collect(),
        }
    }

    /// Registering a pod's terms before it is placed keeps the probes that are made meanwhile on their fast path.
    fn register_repellers(&mut self, pod: &Pod) {
        for term in &pod.shape.anti_affinity {
            self.topology.register_repeller(term, &self.nodes);
        }
    }
}

/// Counts the pods that match `term`, and all of `together` as well.
fn term_census(term: &Term, together: &[Term]) -> Census {
    Census {
        selector: term.pods.as_incoming(),
        also: together.iter().filter(|other| other.pods != term.pods).map(|other| other.pods.as_incoming()).collect(),
        counts_terminating: true,
        division: Shared::new(Division::by(&term.topology_key)),
    }
}

fn spread_census(spread: &Spread, pod: &Pod) -> Census {
    Census {
        selector: spread.counted().into_owned(),
        also: Vec::new(),
        counts_terminating: false,
        division: Shared::new(Division::of_spread(spread, &pod.shape.spread, pod)),
    }
}

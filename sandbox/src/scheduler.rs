//! Binds pods. It filters and preempts as kube-scheduler does, and chooses among the nodes that fit in one of three ways.

use std::cmp::Reverse;
use std::collections::VecDeque;

use smol_str::SmolStr;
use tidewater_sim::wire::{self, Condition, Kind};
use tidewater_sim::{Key, NodeId, Pod, Probe, Snapshot};

use crate::api_server::{Delta, Store};
use crate::kubelet::set_condition;

/// How the scheduler chooses among the nodes on which a pod fits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scoring {
    /// As kube-scheduler does by default.
    #[default]
    Default,
    /// The fullest node, whatever the soft taints and the pod's preferences. Pods that name another scheduler are
    /// always placed so.
    Packing,
    /// Any node.
    Random,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    scoring: Scoring,
    /// Without them, ties go to the first name.
    dice: Option<fastrand::Rng>,
    attempts: usize,
    snapshot: Snapshot,
    queue: VecDeque<Key>,
    /// Whether something has changed that may let a rejected pod fit.
    retry: bool,
    /// The lowest priority that any pod has had, or zero. No pod of that priority can preempt.
    lowest_priority: i32,
}

impl Scheduler {
    pub fn set_scoring(&mut self, scoring: Scoring, seed: u64) {
        (self.scoring, self.dice) = (scoring, Some(fastrand::Rng::with_seed(seed)));
    }

    pub fn observe(&mut self, delta: &Delta) {
        let Some(object) = delta.new.as_deref().or(delta.old.as_deref()) else { return };
        let changed = match delta.new {
            Some(_) => self.snapshot.apply(object.clone()),
            None => self.snapshot.delete(object.kind(), &object.key()),
        };
        let presence = |pod: &wire::Pod| {
            (pod.spec.node_name.clone(), pod.status.nominated_node_name.clone(), pod.metadata.deletion_timestamp)
        };
        if let (_, Some(pod)) = delta.views::<wire::Pod>() {
            self.lowest_priority = self.lowest_priority.min(pod.spec.priority);
        }
        match delta.views::<wire::Pod>() {
            (None, Some(new)) if new.spec.node_name.is_empty() => self.queue.push_back(new.metadata.key()),
            (Some(old), Some(new)) if presence(old) == presence(new) && !new.status.is_finished() => {}
            _ => {
                self.retry |=
                    changed && !matches!(object.kind(), Kind::Budget | Kind::Job | Kind::ReplicaSet | Kind::Deployment)
            }
        }
    }

    /// Binds or rejects one pod. Returns whether there was any to try.
    pub fn schedule_one(&mut self, store: &mut Store) -> bool {
        if self.queue.is_empty() && std::mem::take(&mut self.retry) {
            let mut waiting: Vec<_> = self.snapshot.unbound_pods().collect();
            waiting.sort_by_key(|pod| (Reverse(pod.priority()), pod.created, &pod.key));
            self.queue.extend(waiting.into_iter().map(|pod| pod.key.clone()));
        }
        let Some(key) = self.queue.pop_front() else { return false };
        let Some(stored) = store.get::<wire::Pod>(&key).filter(|pod| pod.spec.node_name.is_empty()) else {
            return true;
        };
        let scoring = if stored.spec.scheduler_name.is_empty() { self.scoring } else { Scoring::Packing };
        let Some(pod) = self.snapshot.pod(&key).cloned() else { return true };
        let probe = self.snapshot.probe(&pod);
        let best = self.choose(&pod, &probe, scoring);
        let may_preempt = best.is_none() && pod.may_preempt() && pod.priority() > self.lowest_priority;
        let nominated = if may_preempt { self.preempt(&pod, &probe, store) } else { None };
        if best.is_none() && pod.unschedulable && pod.nominated_node == nominated {
            return true;
        }
        let now = store.now();
        store.edit(&key, |pod: &mut wire::Pod| {
            let reason = if best.is_some() { "" } else { "Unschedulable" }.into();
            let condition = Condition { reason, ..Condition::new("PodScheduled", best.is_some()) };
            set_condition(&mut pod.status.conditions, condition, now);
            pod.spec.node_name = best.unwrap_or_default();
            pod.status.nominated_node_name = nominated.unwrap_or_default();
        });
        true
    }

    fn choose(&mut self, pod: &Pod, probe: &Probe, scoring: Scoring) -> Option<SmolStr> {
        let mut nodes: Vec<_> = self.snapshot.nodes().map(|(id, _)| id).collect();
        // In a large cluster the scheduler scores only some nodes, and begins elsewhere each time.
        self.attempts += 1;
        let first = self.attempts.checked_rem(nodes.len())?;
        nodes.rotate_left(first);
        let fitting = nodes.iter().copied().filter(|id| self.snapshot.fits(probe, *id));
        let best = match scoring {
            Scoring::Default => self.snapshot.best_nodes(pod, probe, &nodes),
            Scoring::Packing => {
                let least = fitting.clone().map(|id| self.room_left(pod, id)).min();
                fitting.filter(|id| Some(self.room_left(pod, *id)) == least).collect()
            }
            Scoring::Random => fitting.collect(),
        };
        let names = best.into_iter().map(|id| &self.snapshot.node(id).name);
        match &mut self.dice {
            Some(dice) => dice.choice(names).cloned(),
            None => names.min().cloned(),
        }
    }

    /// Deletes the pods of a lower priority on a node that would then have room, and names that node.
    fn preempt(&mut self, pod: &Pod, probe: &Probe, store: &mut Store) -> Option<SmolStr> {
        let lesser = |id| self.snapshot.pods_on(id).filter(|other| other.priority() < pod.priority()).cloned();
        let nodes = self.snapshot.nodes().map(|(id, node)| (id, node.name.clone(), Vec::from_iter(lesser(id))));
        let mut options: Vec<_> = nodes.filter(|(.., victims)| !victims.is_empty()).collect();
        options.sort_by_key(|(_, name, victims)| (pod.nominated_node.as_ref() != Some(name), victims.len()));
        let (_, name, victims) = options.into_iter().find(|(id, _, victims)| {
            let before = self.snapshot.checkpoint();
            victims.iter().for_each(|victim| self.snapshot.unplace(victim, *id));
            let fits = self.snapshot.fits(probe, *id);
            self.snapshot.rollback(before);
            fits
        })?;
        victims.iter().for_each(|victim| store.delete_pod(&victim.key, None));
        Some(name)
    }

    /// The thousandths of its CPU and of its memory that the node would have left with the pod on it.
    fn room_left(&self, pod: &Pod, id: NodeId) -> i128 {
        let (node, free) = (self.snapshot.node(id), self.snapshot.free(id));
        let permille_left = |resource| {
            let left = i128::from(free.get(resource)) - i128::from(pod.requests().get(resource));
            left * 1000 / i128::from(node.allocatable.get(resource).max(1))
        };
        permille_left("cpu") + permille_left("memory")
    }
}

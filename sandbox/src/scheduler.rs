//! Binds pods. It filters as kube-scheduler does, and scores by its two weightiest rules.

use std::cmp::Reverse;
use std::collections::VecDeque;

use smol_str::SmolStr;
use tidewater_sim::wire::{self, Condition, Kind};
use tidewater_sim::{Effect, Key, NodeId, Pod, Probe, Snapshot};

use crate::api_server::{Delta, Store};
use crate::kubelet::set_condition;

#[derive(Default)]
pub(crate) struct Scheduler {
    snapshot: Snapshot,
    queue: VecDeque<Key>,
    /// Whether something has changed that may let a rejected pod fit.
    retry: bool,
}

impl Scheduler {
    pub fn observe(&mut self, delta: &Delta) {
        let Some(object) = delta.new.as_deref().or(delta.old.as_deref()) else { return };
        let changed = match delta.new {
            Some(_) => self.snapshot.apply(object.clone()),
            None => self.snapshot.delete(object.kind(), &object.key()),
        };
        let presence = |pod: &wire::Pod| {
            (pod.spec.node_name.clone(), pod.status.nominated_node_name.clone(), pod.metadata.deletion_timestamp)
        };
        match delta.views::<wire::Pod>() {
            (None, Some(new)) if new.spec.node_name.is_empty() => self.queue.push_back(new.metadata.key()),
            (Some(old), Some(new)) if presence(old) == presence(new) && !new.status.is_finished() => {}
            _ => self.retry |= changed && !matches!(object.kind(), Kind::Budget | Kind::Job | Kind::ReplicaSet),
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
        let is_unbound = store.get::<wire::Pod>(&key).is_some_and(|pod| pod.spec.node_name.is_empty());
        let Some(pod) = self.snapshot.pod(&key).filter(|_| is_unbound).cloned() else { return true };
        let probe = self.snapshot.probe(&pod);
        let fitting = self.snapshot.nodes().filter(|(id, _)| self.snapshot.fits(&probe, *id));
        let best = fitting.min_by_key(|(id, node)| (self.penalty(&pod, *id), &node.name));
        let best = best.map(|(_, node)| node.name.clone());
        let nominated = if best.is_none() { self.preempt(&pod, &probe, store) } else { None };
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

    /// The soft taints that the pod does not tolerate, and then how full the node would be.
    fn penalty(&self, pod: &Pod, id: NodeId) -> (usize, i128) {
        let (node, free) = (self.snapshot.node(id), self.snapshot.free(id));
        let soft = node.taints.iter().filter(|taint| taint.effect == Effect::PreferNoSchedule && !pod.tolerates(taint));
        let permille_left = |resource| {
            let left = i128::from(free.get(resource)) - i128::from(pod.requests().get(resource));
            left * 1000 / i128::from(node.allocatable.get(resource).max(1))
        };
        (soft.count(), -permille_left("cpu") - permille_left("memory"))
    }
}

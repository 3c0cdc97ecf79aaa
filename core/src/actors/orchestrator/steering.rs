//! Steering each Deployment's own scale-in to the unneeded nodes, which then empty without an eviction.
//!
//! A ReplicaSet deletes the pods with the lowest deletion cost first. The pods on an unneeded node get a low one, and
//! lose it if the node turns out to be needed. A cost that somebody else has set is left alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use smol_str::SmolStr;
use tidewater_sim::wire::DELETION_COST;
use tidewater_sim::{Pod, Snapshot};
use tokio::time::Instant;

use super::Orchestrator;
use crate::Plan;
use crate::cluster::PodEdit;
use crate::names::LOW_DELETION_COST;
use crate::permissions::may_edit_pods;
use crate::plan::Fate;
use crate::planner::replica_set_of;

/// An edit that the watch does not show is made again after this long.
const AGAIN: Duration = Duration::from_mins(2);
const EDITS_AT_ONCE: usize = 4;
/// Each edit is a write to etcd, so a lull in a large cluster is marked over some time.
const MOST_UNSEEN_EDITS: usize = 500;

#[derive(Default)]
pub struct Steering {
    /// The nodes on which a pod may have our cost. `None` until all have been looked at.
    nodes: Option<BTreeSet<SmolStr>>,
    /// By a pod's UID, the edit that the watch has yet to show, and when it may be made again.
    unseen: BTreeMap<SmolStr, (PodEdit, Instant)>,
}

impl Orchestrator {
    pub(super) fn steer_scale_in(&mut self, plan: &Plan) {
        if plan.halt.is_some() || !may_edit_pods(&self.followed.missing) {
            // A listing tells of no single pod, so all are looked at afterwards.
            self.steering = Steering::default();
            return;
        }
        let is_on = self.followed.settings.scale_down.steer_scale_in;
        let edits = self.steering.edits(&self.view.snapshot, plan, is_on);
        if let Some(again) = self.steering.unseen.values().map(|(_, again)| *again).min() {
            self.agenda.within(again.saturating_duration_since(Instant::now()));
        }
        if edits.is_empty() {
            return;
        }
        let shared = self.shared.clone();
        self.tasks.spawn(async move {
            let edit = async |(pod, edit): (Arc<Pod>, PodEdit)| {
                if shared.may_write()
                    && let Err(error) = shared.cluster.edit_pod(&pod.key, &pod.uid, &edit).await
                {
                    tracing::debug!(pod = %pod.key, "cannot change its deletion cost: {error}");
                }
            };
            futures::stream::iter(edits).for_each_concurrent(EDITS_AT_ONCE, edit).await;
        });
    }
}

impl Steering {
    /// Notes a pod that has changed. An edit may show long after the plan that it was made for.
    pub fn note(&mut self, pod: &Pod) {
        if let Some(nodes) = self.nodes.as_mut().filter(|_| has_our_cost(pod)) {
            nodes.extend(pod.node_name.clone());
        }
    }

    /// The edits to make now.
    fn edits(&mut self, snapshot: &Snapshot, plan: &Plan, is_on: bool) -> Vec<(Arc<Pod>, PodEdit)> {
        let (earlier, mut nodes, mut wanted) = (self.nodes.take(), BTreeSet::new(), Vec::new());
        for node in &plan.nodes {
            let should_empty = is_on && matches!(node.fate, Fate::Unneeded { .. });
            if !should_empty && earlier.as_ref().is_some_and(|earlier| !earlier.contains(&node.name)) {
                continue;
            }
            let pods = snapshot.node_id(&node.name).into_iter().flat_map(|id| snapshot.pods_on(id));
            for pod in pods.filter(|pod| pod.deleted.is_none()) {
                let is_ours = has_our_cost(pod);
                if is_ours && (!is_on || matches!(node.fate, Fate::Kept(_))) {
                    wanted.push((pod, PodEdit::ScaleInAsUsual));
                } else if should_empty && pod.annotation(DELETION_COST).is_none() && has_siblings(snapshot, pod) {
                    wanted.push((pod, PodEdit::ScaleInFirst));
                }
                if is_ours {
                    nodes.insert(node.name.clone());
                }
            }
        }
        self.nodes = Some(nodes);

        let (now, mut unseen) = (Instant::now(), std::mem::take(&mut self.unseen));
        wanted.retain(|(pod, edit)| {
            let under_way = unseen.remove_entry(&pod.uid).filter(|(_, (made, again))| made == edit && now < *again);
            under_way.map(|(uid, entry)| self.unseen.insert(uid, entry)).is_none()
        });
        wanted.truncate(MOST_UNSEEN_EDITS.saturating_sub(self.unseen.len()));
        self.unseen.extend(wanted.iter().map(|(pod, edit)| (pod.uid.clone(), (edit.clone(), now + AGAIN))));
        wanted.into_iter().map(|(pod, edit)| (pod.clone(), edit)).collect()
    }
}

fn has_our_cost(pod: &Pod) -> bool {
    pod.annotation(DELETION_COST) == Some(LOW_DELETION_COST)
}

/// Whether the pod's ReplicaSet has a choice when it scales in.
fn has_siblings(snapshot: &Snapshot, pod: &Pod) -> bool {
    replica_set_of(snapshot, pod).is_some_and(|set| set.spec.replicas > Some(1))
}

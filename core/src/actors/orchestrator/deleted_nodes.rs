//! Finding out whether anything kept a Node that somebody else has deleted, so that its server may go too.
//!
//! The Node's pods are deleted soon after it, and the watches do not keep their order. The deletion of a pod may reach
//! us before that of its Node, and the creation of one after it. So the Node is judged a little later, as it last was,
//! with every pod that has vanished from it around that time.

use std::sync::Arc;
use std::time::Duration;

use actix::{AsyncContext, Context};
use tidewater_sim::Snapshot;

use super::{Orchestrator, Outcome};
use crate::memory::Vacated;

/// How long the watch on pods gets to catch up.
const CATCHING_UP: Duration = Duration::from_mins(2);

impl Orchestrator {
    /// Call it while the view still has the Node.
    pub(super) fn note_deleted_node(&mut self, node: &str, context: &mut Context<Self>) {
        if self.removals.contains_key(node) || self.memory.gone.contains_key(node) || self.view.doubt().is_some() {
            return;
        }
        let (last_seen, vacated) =
            (self.view.snapshot.clone(), Vacated { node: node.to_owned(), at: self.shared.clock.now() });
        let wait = CATCHING_UP.min(self.shared.settings().health.provision_time / 2);
        context.run_later(wait, |this, context| this.judge_deleted_node(last_seen, vacated, context));
    }

    fn judge_deleted_node(&mut self, mut last_seen: Snapshot, vacated: Vacated, context: &mut Context<Self>) {
        let (view, node) = (&self.view, vacated.node.as_str());
        let is_back = view.snapshot.node_id(node).is_some();
        let is_known = view.doubt().is_none() && !view.has_lost_unreadable(node);
        let Some(id) = last_seen.node_id(node).filter(|_| !is_back && is_known) else { return };
        let pods: Vec<Arc<_>> =
            view.vanished_from(node).chain(view.snapshot.pods_without_node(node)).cloned().collect();
        for pod in pods {
            if last_seen.pods_on(id).all(|known| **known != *pod) {
                last_seen.place(&pod, id);
            }
        }
        let situation = self.situation();
        let judged = self.planning.ask(last_seen, situation, move |planner, snapshot, situation| {
            Some((planner.vacant_instance(snapshot, situation, &vacated.node)?, vacated))
        });
        self.spawn(context, async move { Outcome::NodeDeleted(judged.await.flatten()) });
    }
}

//! What the removal actors and the supervisor ask of the orchestrator.

use actix::{Context, Handler, ResponseFuture};
use rustc_hash::FxHashSet;
use tidewater_sim::wire::{self, Kind, Object};
use tokio::sync::oneshot;

use super::Orchestrator;
use crate::actors::message;
use crate::plan::Removal;
use crate::planner::Look;

/// May this node still go, given the Node and its pods as the API server has them now?
pub struct LookAgain {
    pub look: Look,
    pub removal: Removal,
    pub node: wire::Node,
    pub pods: Vec<wire::Pod>,
}
message!(LookAgain => Result<(), String>);

impl Handler<LookAgain> for Orchestrator {
    type Result = ResponseFuture<Result<(), String>>;

    fn handle(&mut self, LookAgain { look, removal, node, pods }: LookAgain, _: &mut Context<Self>) -> Self::Result {
        let mut snapshot = self.view.snapshot.clone();
        let known = self.view.snapshot.node_id(&removal.node);
        for pod in known.into_iter().flat_map(|id| self.view.snapshot.pods_on(id)) {
            snapshot.delete(Kind::Pod, &pod.key);
        }
        snapshot.apply(Object::Node(Box::new(node)));
        snapshot.extend(pods.into_iter().map(|pod| Object::Pod(Box::new(pod))));
        let situation = self.situation();
        let verdict = self.planning.ask(snapshot, situation, move |planner, snapshot, situation| {
            planner.confirm(snapshot, situation, &removal, look)
        });
        Box::pin(async { verdict.await.unwrap_or_else(|| Err("the planner has failed".to_owned())) })
    }
}

/// Is a volume attached to this node that no pod there still uses?
pub struct Attachments {
    pub node: String,
    /// How many the Node's own status lists, which is all there is to go by if attachments cannot be watched.
    pub reported: usize,
}
message!(Attachments => bool);

impl Handler<Attachments> for Orchestrator {
    type Result = bool;

    fn handle(&mut self, Attachments { node, reported }: Attachments, _: &mut Context<Self>) -> bool {
        let snapshot = &self.view.snapshot;
        let pods = snapshot.node_id(&node).into_iter().flat_map(|id| snapshot.pods_on(id));
        let claims = pods.filter(|pod| !crate::planner::is_workload(pod)).flat_map(|pod| pod.claims());
        let in_use: FxHashSet<_> =
            claims.filter_map(|used| Some(&snapshot.claim(&used.claim)?.spec.volume_name)).collect();
        reported > in_use.len() || snapshot.attachments_on(&node).any(|volume| !in_use.contains(volume))
    }
}

/// Undo the drains, and answer when nothing is under way.
pub struct WindDown;
message!(WindDown => ());

impl Handler<WindDown> for Orchestrator {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: WindDown, context: &mut Context<Self>) -> Self::Result {
        let (done, wound_down) = oneshot::channel();
        self.wound_down = Some(done);
        self.call_off_removals();
        self.after_outcomes(context);
        Box::pin(async { drop(wound_down.await) })
    }
}

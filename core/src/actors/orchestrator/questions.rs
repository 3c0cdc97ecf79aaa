//! What the removal actors and the supervisor ask of the orchestrator.

use std::sync::Arc;

use actix::{Context, Handler, MessageResult, ResponseFuture};
use rustc_hash::FxHashSet;
use tidewater_sim::wire::{Kind, Object};
use tidewater_sim::{Key, Pod, Snapshot};
use tokio::sync::oneshot;

use super::Orchestrator;
use super::view::claims_used_by;
use crate::actors::message;
use crate::cluster::Scope;
use crate::planner::{Look, Objection, Surge};

/// May this deletion go on, given some objects as the API server has them now? Which pods need a surge first?
pub struct LookAgain {
    pub look: Look,
    /// Each listing replaces all that the watches have told of its scope.
    pub listings: Vec<(Kind, Scope, Vec<Object>)>,
}
message!(LookAgain => Result<Vec<Surge>, Objection>);

impl Handler<LookAgain> for Orchestrator {
    type Result = ResponseFuture<Result<Vec<Surge>, Objection>>;

    fn handle(&mut self, LookAgain { look, listings }: LookAgain, _: &mut Context<Self>) -> Self::Result {
        let mut snapshot = self.view.snapshot.clone();
        for (kind, scope, objects) in listings {
            for object in &objects {
                // A snapshot has no place for a finished pod, whose data may still be on the node.
                if let Object::Pod(pod) = object
                    && pod.status.is_finished()
                {
                    self.view.claims_used.extend(claims_used_by(&Pod::from(&**pod)));
                }
            }
            let listed: FxHashSet<_> = objects.iter().map(Object::key).collect();
            for gone in keys_in(&snapshot, kind, &scope).into_iter().filter(|key| !listed.contains(key)) {
                snapshot.delete(kind, &gone);
            }
            snapshot.extend(objects);
        }
        let situation = self.situation();
        let verdict = self
            .planning
            .ask(snapshot, situation, move |planner, snapshot, situation| planner.confirm(snapshot, situation, &look));
        Box::pin(async { verdict.await.unwrap_or_else(|| Err(Objection::Final("the planner has failed".to_owned()))) })
    }
}

fn keys_in(snapshot: &Snapshot, kind: Kind, scope: &Scope) -> Vec<Key> {
    match scope {
        Scope::All => snapshot.keys(kind).collect(),
        Scope::Namespace(namespace) => snapshot.keys(kind).filter(|key| key.namespace == *namespace).collect(),
        Scope::Named(key) => vec![key.clone()],
        Scope::OnNode(node) => pods_on(snapshot, node).map(|pod| pod.key.clone()).collect(),
    }
}

fn pods_on<'a>(snapshot: &'a Snapshot, node: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    snapshot.node_id(node).into_iter().flat_map(|id| snapshot.pods_on(id)).chain(snapshot.pods_without_node(node))
}

/// Which pods does the watch show on this node?
pub struct PodsOn(pub String);
message!(PodsOn => Vec<Arc<Pod>>);

impl Handler<PodsOn> for Orchestrator {
    type Result = MessageResult<PodsOn>;

    fn handle(&mut self, PodsOn(node): PodsOn, _: &mut Context<Self>) -> Self::Result {
        MessageResult(pods_on(&self.view.snapshot, &node).cloned().collect())
    }
}

/// Which pods does the watch show that could take over from a released one? `None` if its ReplicaSet wants none.
pub struct Successors {
    pub set: Key,
    pub of: Arc<Pod>,
}
message!(Successors => Option<Vec<Arc<Pod>>>);

impl Handler<Successors> for Orchestrator {
    type Result = Option<Vec<Arc<Pod>>>;

    fn handle(&mut self, Successors { set, of: old }: Successors, _: &mut Context<Self>) -> Self::Result {
        let snapshot = &self.view.snapshot;
        snapshot.controller(Kind::ReplicaSet, &set).filter(|set| set.spec.replicas != Some(0))?;
        let succeeds = |pod: &&Arc<Pod>| {
            pod.owner() == old.owner()
                && pod.node_name != old.node_name
                && pod.deleted.is_none()
                && pod.origin().is_none()
        };
        Some(snapshot.pods().filter(succeeds).cloned().collect())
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
        let claims =
            pods_on(snapshot, &node).filter(|pod| !crate::planner::is_workload(pod)).flat_map(|pod| pod.claims());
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

//! Finding new homes for the pods of nodes that go.

use std::sync::Arc;

use tidewater_sim::{NodeId, Pod, Probe, Rejection, Snapshot};

use super::screen::Candidate;
use crate::plan::Keep;
use crate::planner::chooser::Chooser;
use crate::planner::usage::is_workload;

/// Where pods went.
pub type Seats = Vec<(Arc<Pod>, NodeId)>;

/// Stand-ins for the pods that would replace those on a node.
pub fn replacements(snapshot: &Snapshot, node: NodeId) -> impl Iterator<Item = Arc<Pod>> + '_ {
    snapshot.pods_on(node).filter(|pod| pod.deleted.is_none() && is_workload(pod)).map(|pod| pod.stand_in())
}

/// Takes nodes out of a snapshot, and returns the replacements for their pods, smallest first.
pub fn lift(snapshot: &mut Snapshot, nodes: &[&Candidate<'_>]) -> Vec<Arc<Pod>> {
    let mut pods = Vec::new();
    for candidate in nodes {
        // A dead node's pods lose nothing by going. Only then are they replaced, and can buy what they need.
        pods.extend(replacements(snapshot, candidate.id()).filter(|_| candidate.is_ready()));
        snapshot.remove_node(candidate.id());
        candidate.losses.releases.iter().for_each(|release| snapshot.reset_claim(&release.claim));
    }
    pods.sort_by_key(|pod| pod.requests().bulk());
    pods
}

/// Places every pod, in order, adding to `seats`. A pod that depends on others is tried again after them.
pub fn seat(
    snapshot: &mut Snapshot,
    mut pods: Vec<Arc<Pod>>,
    chooser: &mut impl Chooser,
    seats: &mut Seats,
) -> Result<(), Keep> {
    while !pods.is_empty() {
        let (tried, mut later) = (pods.len(), Vec::new());
        for pod in pods {
            let probe = snapshot.probe_unbound(&pod);
            if let Some(node) = probe.blocked().is_none().then(|| chooser.choose(snapshot, &pod, &probe)).flatten() {
                snapshot.place(&pod, node);
                chooser.refresh(snapshot, node);
                seats.push((pod, node));
            } else if (pod.has_hard_spread() || pod.has_pod_affinity()) && later.len() + 1 < tried {
                later.push(pod);
            } else {
                let missed = || nearest_miss(snapshot, &probe, chooser.near_misses(snapshot, &probe));
                return Err(Keep::NoRoom {
                    pod: pod.key.clone(),
                    rejection: probe.blocked().cloned().or_else(missed).map(Box::new),
                });
            }
        }
        pods = later;
    }
    Ok(())
}

/// The rejection by the node that passes most filters and has most room. The emptiest is often a tainted control plane.
fn nearest_miss(snapshot: &Snapshot, probe: &Probe, nodes: Vec<NodeId>) -> Option<Rejection> {
    let rejections = nodes.into_iter().filter_map(|node| Some((snapshot.check(probe, node).err()?, node)));
    rejections.max_by_key(|(rejection, node)| (rejection.filter(), snapshot.free(*node).cpu)).map(|(it, _)| it)
}

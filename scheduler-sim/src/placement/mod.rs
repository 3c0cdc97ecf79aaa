//! Places pods one at a time on nodes that exist, as a scheduler does.

mod first_fit;
mod preemptible;
mod room;
mod scheduler;

use std::sync::Arc;

pub use self::first_fit::FirstFit;
pub use self::preemptible::Preemptible;
pub use self::room::RoomIndex;
pub use self::scheduler::Scheduler;
use crate::{Key, NodeId, Pod, Probe, Rejection, Snapshot};

/// Where pods went.
pub type Placements = Vec<(Arc<Pod>, NodeId)>;

/// A pod that found no node.
#[derive(Clone, Debug)]
pub struct Stranded {
    /// The pod.
    pub pod: Key,
    /// Why the node that came nearest refused it.
    pub rejection: Option<Box<Rejection>>,
}

/// A way to pick nodes for pods.
pub trait Placer {
    /// A node that the pod fits.
    fn choose(&mut self, snapshot: &mut Snapshot, pod: &Pod, probe: &Arc<Probe>) -> Option<NodeId>;

    /// Some nodes that may have come near to taking a pod that fits none.
    fn near_misses(&self, snapshot: &Snapshot, probe: &Probe) -> Vec<NodeId>;

    /// Notes that a node's free room has changed.
    fn refresh(&mut self, _snapshot: &Snapshot, _node: NodeId) {}

    /// Places every pod, in order, and adds to `placed`. A pod that depends on others is tried again after them.
    fn place_all(
        &mut self,
        snapshot: &mut Snapshot,
        pods: Vec<Arc<Pod>>,
        placed: &mut Placements,
    ) -> Result<(), Stranded> {
        place_each(self, snapshot, pods, placed)
    }
}

fn place_each(
    placer: &mut (impl Placer + ?Sized),
    snapshot: &mut Snapshot,
    mut pods: Vec<Arc<Pod>>,
    placed: &mut Placements,
) -> Result<(), Stranded> {
    while !pods.is_empty() {
        let (tried, mut later) = (pods.len(), Vec::new());
        for pod in pods {
            let probe = snapshot.probe_unbound(&pod);
            if let Some(node) = probe.blocked().is_none().then(|| placer.choose(snapshot, &pod, &probe)).flatten() {
                snapshot.place(&pod, node);
                placer.refresh(snapshot, node);
                placed.push((pod, node));
            } else if pod.depends_on_other_pods() && later.len() + 1 < tried {
                later.push(pod);
            } else {
                let missed = || nearest_miss(snapshot, &probe, placer.near_misses(snapshot, &probe));
                let rejection = probe.blocked().cloned().or_else(missed).map(Box::new);
                return Err(Stranded { pod: pod.key.clone(), rejection });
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

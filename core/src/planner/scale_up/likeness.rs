//! Which pods the scheduler need not be waited for.
//!
//! It refuses a few dozen pods a second in a large cluster. Once it has refused one, those like it that it has not
//! reached are planned for as well. Like any pending pod, they buy a node only if no other has room for them.

use rustc_hash::FxHashSet;
use smol_str::SmolStr;
use tidewater_sim::{Pod, Resources, Snapshot};

/// What pods have in common that compete for the same room on the same terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Likeness {
    scheduler: SmolStr,
    priority: i32,
    requests: Resources,
}

impl Likeness {
    /// `None` for a pod that says nothing of others, and of which they say nothing. One with a claim may have its node
    /// already and wait for the volume. One that is nominated is getting its room by preemption.
    pub fn of(pod: &Pod) -> Option<Self> {
        (pod.claims().next().is_none() && pod.nominated_node.is_none()).then(|| Self {
            scheduler: pod.scheduler_name().into(),
            priority: pod.priority(),
            requests: pod.requests().clone(),
        })
    }

    /// Those of the pods that the scheduler has refused.
    pub fn refused_in(snapshot: &Snapshot) -> FxHashSet<Self> {
        let refused = snapshot.unbound_pods().filter(|pod| pod.unschedulable && pod.deleted.is_none());
        refused.filter_map(|pod| Self::of(pod)).collect()
    }
}

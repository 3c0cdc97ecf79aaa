//! Holding earlier plans against what really happened.
//!
//! No model predicts a cluster exactly, so the fleet comes to rest only because the planner notices when it was wrong.
//! It then either learns why (`lessons`, `node_pods`), or does not repeat the step before a pause that doubles each time
//! (`pods` for purchases, `disruptions` for removals).

pub mod disruptions;
pub mod instances;
mod lessons;
pub mod node_pods;
mod pods;
pub mod templates;

pub use self::pods::{backs_off_until, count_misses};
use super::draft::Draft;
use super::state::{ClusterState, local_data};

pub fn before_planning(state: &ClusterState<'_>, draft: &mut Draft) {
    lessons::learn(state, draft);
    local_data::remember(state, draft);
    if !state.is_stale() {
        instances::follow(state, draft);
        disruptions::follow(state, draft);
    }
}

pub fn after_scale_up(state: &ClusterState<'_>, draft: &mut Draft) {
    pods::note_reorders(draft);
    if !state.is_stale() {
        disruptions::regret_what_led_to_purchases(state, draft);
        pods::retry_the_overlooked(state, draft);
    }
}

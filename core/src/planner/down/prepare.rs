//! Turning the outlook that scale-up leaves into one that scale-down may rely on.

use rustc_hash::FxHashSet;

use super::first_fit::FirstFit;
use super::{rehome, volumes};
use crate::planner::outlook::Outlook;
use crate::planner::survey::Survey;

/// A pod may be moved only to what a node is now, and not into room that other pods are about to take.
pub fn prepare(survey: &Survey<'_>, outlook: &mut Outlook) {
    outlook.forget_promises(survey);
    outlook.drop_expendables(survey);
    if !outlook.expected.is_empty() {
        volumes::leaving_claims(survey).for_each(|claim| outlook.snapshot.reset_claim(&claim));
        let mut chooser = FirstFit::new(&outlook.snapshot, outlook.hosts.iter().map(|host| host.id).collect());
        for pod in std::mem::take(&mut outlook.expected) {
            // One that fits nowhere will become pending, and is then scale-up's business.
            let _ = rehome::seat(&mut outlook.snapshot, vec![pod], &mut chooser, &mut outlook.displaced);
        }
        outlook.displaced.retain(|(pod, _)| survey.snapshot.pod(&pod.key).is_some_and(|real| real.node_name.is_some()));
        // A soft taint now would turn those pods away from the room that their drains have counted on.
        let destinations: FxHashSet<_> = outlook.displaced.iter().map(|(_, node)| *node).collect();
        outlook.hosts.iter_mut().for_each(|host| host.awaited |= destinations.contains(&host.id));
    }
    // Scale-up's order depends on which nodes are unneeded, so one plan's verdicts would overturn themselves in the next.
    outlook.hosts.sort_by_key(|host| host.machine);
}

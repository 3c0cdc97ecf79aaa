//! Which unbound pods may buy a node.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use tidewater_base::duration;
use tidewater_sim::packing::Class;
use tidewater_sim::{Pod, Snapshot};

use super::likeness::Likeness;
use super::rollouts;
use crate::Memory;
use crate::clock::after;
use crate::names::POD_SCALE_UP_DELAY;
use crate::plan::{Outcome, PendingPods, PodRef};
use crate::planner::draft::Draft;
use crate::planner::feedback::backs_off_until;
use crate::planner::forecast::Forecast;
use crate::planner::state::ClusterState;
use crate::planner::state::usage::is_expendable;
use crate::planner::surge::Leftovers;

/// How long the successor of a surge that is being undone may take to go, before it is looked at again.
const LEFTOVER_TIME: Duration = Duration::from_mins(1);

/// The unbound pods that may not.
#[derive(Default)]
pub struct Triage {
    pub reports: Vec<PendingPods>,
    /// Those that will want room all the same.
    pub expected: Vec<Arc<Pod>>,
}

impl Triage {
    fn report(&mut self, pod: &Pod, outcome: Outcome) {
        let new = report_on(pod, outcome);
        let is_alike =
            |last: &&mut PendingPods| (last.cpu, last.memory, &last.outcome) == (new.cpu, new.memory, &new.outcome);
        match self.reports.last_mut().filter(is_alike) {
            Some(last) => last.pods.extend(new.pods),
            None => self.reports.push(new),
        }
    }
}

pub fn report_on(pod: &Pod, outcome: Outcome) -> PendingPods {
    let (cpu, memory) = (pod.requests().cpu, pod.requests().memory);
    PendingPods { pods: vec![PodRef::from(pod)], cpu, memory, outcome, verdicts: Vec::new() }
}

/// Returns the classes of the pods that may, oldest first.
pub fn sort_out(state: &ClusterState<'_>, forecast: &mut Forecast, draft: &mut Draft) -> (Vec<Class>, Triage) {
    let mut unbound: Vec<_> = state.snapshot.unbound_pods().filter(|pod| pod.deleted.is_none()).collect();
    unbound.sort_unstable_by_key(|pod| (pod.created, &pod.key));
    let (mut triage, mut wanting) = (Triage::default(), Vec::new());
    let leftovers = Leftovers::new(state);
    let rolling = rollouts::waiting_pods(state, forecast, &unbound, draft);
    let (refused, snapshot) = (LazyCell::new(|| Likeness::refused_in(state.snapshot)), &mut forecast.snapshot);
    for pod in unbound {
        let is_pending = pod.unschedulable
            || state.situation.assume_unschedulable
            || state.settings.scale_up.bypasses(pod.scheduler_name())
            || Likeness::of(pod).is_some_and(|likeness| refused.contains(&likeness));
        let is_left_over =
            || leftovers.contains(pod).then(|| Outcome::Delayed { until: after(state.now, LEFTOVER_TIME) });
        let is_rolling = || rolling.get(&pod.key).map(|until| Outcome::RollingOut { until: *until });
        match excuse(state, snapshot, pod, &draft.memory).or_else(is_left_over).or_else(is_rolling) {
            None if is_pending => wanting.push(pod.clone()),
            // A gated pod, or one of another scheduler, may never be marked, yet its owner will ask why it waits.
            None => match snapshot.probe(pod).blocked() {
                Some(rejection) => triage.report(pod, Outcome::Blocked { rejection: rejection.clone() }),
                None => triage.expected.push(pod.clone()),
            },
            Some(outcome) => {
                if let Outcome::Delayed { until } | Outcome::RollingOut { until } = outcome {
                    draft.wake_at(until);
                }
                if !matches!(outcome, Outcome::Daemon | Outcome::Expendable) {
                    triage.expected.push(pod.clone());
                }
                if is_pending {
                    triage.report(pod, outcome);
                }
            }
        }
    }
    let mut classes = Vec::new();
    for (probe, pods) in snapshot.classify(&wanting) {
        match probe.blocked() {
            Some(rejection) => {
                pods.iter().for_each(|pod| triage.report(pod, Outcome::Blocked { rejection: rejection.clone() }))
            }
            None => classes.push(Class { probe, pods }),
        }
    }
    (classes, triage)
}

/// Why a pod buys nothing, whatever there is to buy.
fn excuse(state: &ClusterState<'_>, snapshot: &Snapshot, pod: &Pod, memory: &Memory) -> Option<Outcome> {
    let up = &state.settings.scale_up;
    if pod.owner().is_some_and(|owner| owner.kind == "DaemonSet") {
        return Some(Outcome::Daemon);
    }
    if is_expendable(pod, state.settings) {
        return Some(Outcome::Expendable);
    }
    if !up.allowed_schedulers.is_empty() && up.allowed_schedulers.iter().all(|name| name != pod.scheduler_name()) {
        return Some(Outcome::SchedulerNotAllowed);
    }
    // The pods that are preempted on a dead node never end.
    let is_ready = |node: &str| snapshot.node_id(node).is_some_and(|id| snapshot.node(id).ready);
    if let Some(node) = pod.nominated_node.as_ref().filter(|node| is_ready(node)) {
        return Some(Outcome::Nominated { node: node.to_string() });
    }
    let own_delay = pod.annotation(POD_SCALE_UP_DELAY).and_then(|text| duration::parse(text).ok());
    let delay = up.new_pod_delay.max(own_delay.unwrap_or_default());
    let old_enough = pod.created.filter(|_| !delay.is_zero()).map(|created| after(created, delay));
    let until = old_enough.max(backs_off_until(pod, memory, state.settings))?;
    (state.now < until).then_some(Outcome::Delayed { until })
}

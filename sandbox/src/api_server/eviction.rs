//! The Eviction API's judgement. It shares no logic with the planner's, which it is there to check.

use std::time::Duration;

use tidewater_core::cluster::ClusterError;
use tidewater_sim::wire::{Budget, Condition, LabelSelector, Pod};
use tidewater_sim::{Key, Labels};

use super::Store;

pub(super) fn evict(store: &mut Store, key: &Key, uid: &str, grace: Option<Duration>) -> Result<(), ClusterError> {
    let Some(pod) = store.get::<Pod>(key).filter(|pod| pod.metadata.uid == uid) else { return Ok(()) };
    if let Some(budget) = budget_to_charge(store, pod)? {
        let now = store.now();
        store.edit(&budget, |budget: &mut Budget| {
            budget.status.disruptions_allowed -= 1;
            budget.status.disrupted_pods.insert(key.name.clone(), now);
        });
    }
    store.delete_pod(key, grace);
    Ok(())
}

fn budget_to_charge(store: &Store, pod: &Pod) -> Result<Option<Key>, ClusterError> {
    if pod.status.is_finished() || pod.status.phase == "Pending" || pod.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    let mut covering = store.all::<Budget>().filter(|budget| {
        budget.metadata.namespace == pod.metadata.namespace
            && budget.spec.selector.as_ref().is_some_and(|selector| selects(selector, &pod.metadata.labels))
    });
    let Some(Budget { metadata, spec, status }) = covering.next() else { return Ok(None) };
    if covering.next().is_some() {
        return Err(ClusterError::Failed("the pod has more than one disruption budget".into()));
    }
    let is_met = status.current_healthy >= status.desired_healthy && status.desired_healthy > 0;
    let is_ready = pod.status.condition("Ready").is_some_and(Condition::holds);
    if !is_ready && (is_met || spec.unhealthy_pod_eviction_policy == "AlwaysAllow") {
        return Ok(None);
    }
    if status.observed_generation < metadata.generation || status.disruptions_allowed <= 0 {
        return Err(ClusterError::Refused(format!("the disruption budget {} allows no eviction now", metadata.name)));
    }
    Ok(Some(metadata.key()))
}

fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    selector.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
        && selector.match_expressions.iter().all(|test| match (test.operator.as_str(), labels.get(&test.key)) {
            ("In", Some(value)) => test.values.contains(value),
            ("NotIn", Some(value)) => !test.values.contains(value),
            ("Exists", Some(_)) | ("NotIn" | "DoesNotExist", None) => true,
            _ => false,
        })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};
    use tidewater_core::Clock;

    use super::*;

    /// Evicts two pods in turn from under these budgets, and tells which evictions were granted.
    fn granted(phase: &str, ready: bool, budgets: &[Value]) -> [bool; 2] {
        let mut store = Store::new(Clock::system());
        for (name, status) in ["x", "y"].iter().zip(budgets) {
            let budget = json!({"metadata": {"name": name}, "spec": {"selector": {}}, "status": status});
            store.put(from_value::<Budget>(budget).unwrap());
        }
        ["a", "b"].map(|name| {
            let status = json!({"phase": phase, "conditions": [Condition::new("Ready", ready)]});
            let pod = json!({"metadata": {"name": name, "uid": name}, "spec": {"nodeName": "n"}, "status": status});
            store.put(from_value::<Pod>(pod).unwrap());
            let granted = evict(&mut store, &Key::global(name), name, None).is_ok();
            assert_eq!(store.get::<Pod>(&Key::global(name)).unwrap().metadata.deletion_timestamp.is_some(), granted);
            granted
        })
    }

    #[test]
    fn budgets_are_judged_as_by_the_api_server() {
        let healthy =
            |count: i32| json!({"disruptionsAllowed": count - 2, "currentHealthy": count, "desiredHealthy": 2});
        assert_eq!(granted("Running", true, &[]), [true, true]);
        assert_eq!(granted("Running", true, &[healthy(3)]), [true, false]);
        assert_eq!(granted("Running", true, &[healthy(9), healthy(9)]), [false, false]);
        assert_eq!(granted("Running", false, &[healthy(2)]), [true, true]);
        assert_eq!(granted("Running", false, &[healthy(1)]), [false, false]);
        assert_eq!(granted("Pending", false, &[healthy(1)]), [true, true]);
    }
}

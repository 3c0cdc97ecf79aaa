//! Starts pods and ends them. A deleted pod takes its whole grace period.

use std::time::Duration;

use jiff::Timestamp;
use tidewater_sim::Key;
use tidewater_sim::wire::{Condition, Kind, Node, Pod};

use crate::agenda::{Agenda, Step};
use crate::api_server::{Delta, Store};
use crate::workload::NEVER_READY;

const START_TIME: Duration = Duration::from_secs(2);

pub(crate) fn observe(delta: &Delta, store: &mut Store, agenda: &mut Agenda) {
    let duty = |pod: &Pod| (pod.spec.node_name.clone(), pod.metadata.deletion_timestamp);
    if let (old, Some(pod)) = delta.views::<Pod>()
        && !pod.spec.node_name.is_empty()
        && old.map(duty) != Some(duty(pod))
    {
        take_up(pod, store, agenda);
    }
    if let (Some(node), None) = delta.views::<Node>() {
        for orphan in keys_on(&node.metadata.name, store) {
            stop(&orphan, store);
        }
    }
}

/// Plans the next step of a pod that has been bound or deleted.
pub(crate) fn take_up(pod: &Pod, store: &Store, agenda: &mut Agenda) {
    match pod.metadata.deletion_timestamp {
        Some(end) => {
            agenda.add(end.duration_since(store.now()).try_into().unwrap_or_default(), Step::StopPod(pod.into()))
        }
        None => agenda.add(START_TIME, Step::StartPod(pod.into())),
    }
}

pub(crate) fn start(key: &Key, store: &mut Store) {
    let gets_ready = store.get::<Pod>(key).is_some_and(|pod| !pod.metadata.labels.contains_key(NEVER_READY));
    edit_live(key, store, "Running", gets_ready);
}

pub(crate) fn finish(key: &Key, store: &mut Store) {
    edit_live(key, store, "Succeeded", false);
}

pub(crate) fn stop(key: &Key, store: &mut Store) {
    store.remove(Kind::Pod, key);
}

pub(crate) fn keys_on(node: &str, store: &Store) -> Vec<Key> {
    store.pods_on(node).map(|pod| pod.metadata.key()).collect()
}

pub(crate) fn is_healthy(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && pod.status.condition("Ready").is_some_and(Condition::holds)
}

/// Sets a condition. Its time changes only with its status.
pub(crate) fn set_condition(conditions: &mut Vec<Condition>, new: Condition, now: Timestamp) {
    if !conditions.iter().any(|old| old.r#type == new.r#type && old.status == new.status) {
        conditions.retain(|old| old.r#type != new.r#type);
        conditions.push(Condition { last_transition_time: Some(now), ..new });
    }
}

fn edit_live(key: &Key, store: &mut Store, phase: &str, ready: bool) {
    let now = store.now();
    store.edit(key, |pod: &mut Pod| {
        if pod.metadata.deletion_timestamp.is_none() && !pod.status.is_finished() {
            pod.status.phase = phase.into();
            set_condition(&mut pod.status.conditions, Condition::new("Ready", ready), now);
        }
    });
}

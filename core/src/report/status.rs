//! The status document, in Cluster Autoscaler's schema.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::Plan;
use crate::cluster::ConfigMap;
use crate::plan::{GroupReport, Halt, Hold, HoldCause, NodeCounts};

pub(super) const STATUS_KEY: &str = "status";
pub(super) const LAST_UPDATED: &str = "cluster-autoscaler.kubernetes.io/last-updated";
const CONDITIONS: [&str; 3] = ["health", "scaleUp", "scaleDown"];

/// What the document says, without its times, so that two can be compared.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Status {
    message: Option<String>,
    /// Each of [`CONDITIONS`], for the cluster under `None` and then for each group.
    conditions: BTreeMap<Option<String>, [Value; 3]>,
}

impl Status {
    pub fn of(plan: &Plan) -> Self {
        let nodes = &plan.totals.nodes;
        let health = health(is_healthy(plan), nodes);
        let growing = !plan.purchases.is_empty() || plan.groups.iter().any(|group| is_growing(&group.nodes));
        let cluster = [health, json!({"status": activity(growing)}), scale_down(nodes)];
        let groups = plan.groups.iter().map(|group| (Some(group.name.clone()), group_conditions(group, plan)));
        let message = plan.halt.as_ref().map(super::verdicts::halted);
        Self { message, conditions: groups.chain([(None, cluster)]).collect() }
    }
}

/// Adds the times to each status.
#[derive(Default)]
pub(super) struct Stamper {
    /// Each condition's status, and since when it has been that.
    transitions: FxHashMap<(Option<String>, &'static str), (Value, Timestamp)>,
}

impl Stamper {
    /// The changes that put this status in the ConfigMap. Groups are left out if it would take more than `room` bytes.
    pub fn stamp(&mut self, status: &Status, now: Timestamp, room: usize) -> ConfigMap {
        let time = now.strftime("%Y-%m-%d %H:%M:%S%.f +0000 UTC").to_string();
        let mut document = json!({"time": time, "autoscalerStatus": "Running"});
        if let Some(message) = &status.message {
            document["message"] = json!(message);
        }
        self.transitions.retain(|(group, _), _| status.conditions.contains_key(group));
        let mut groups = Vec::new();
        for (group, conditions) in &status.conditions {
            let mut section = self.section(group, conditions, now);
            if let Some(name) = group {
                section["name"] = json!(name);
                groups.push(section);
            } else {
                document["clusterWide"] = section;
            }
        }
        let text = fit(document, groups, room);
        ConfigMap { annotations: [(LAST_UPDATED.into(), time)].into(), data: [(STATUS_KEY.into(), text)].into() }
    }

    fn section(&mut self, group: &Option<String>, conditions: &[Value; 3], now: Timestamp) -> Value {
        let stamped = CONDITIONS.into_iter().zip(conditions.clone()).map(|(name, mut condition)| {
            let (status, since) = self.transitions.entry((group.clone(), name)).or_default();
            if *status != condition["status"] {
                (*status, *since) = (condition["status"].clone(), now);
            }
            condition["lastProbeTime"] = json!(format!("{now:.0}"));
            condition["lastTransitionTime"] = json!(format!("{since:.0}"));
            (name, condition)
        });
        stamped.collect()
    }
}

/// The document with as many of its groups as there is room for. Those with nothing to tell are left out first.
fn fit(mut document: Value, mut groups: Vec<Value>, room: usize) -> String {
    let (all, message) =
        (groups.len(), document.get("message").and_then(Value::as_str).map(|text| format!("{text}; ")));
    loop {
        document["nodeGroups"] = groups.clone().into();
        document.sort_all_objects();
        let text = serde_saphyr::to_string(&document).unwrap_or_else(|_| document.to_string());
        if text.len() <= room || groups.is_empty() {
            return text;
        }
        groups
            .sort_by_key(|group| group["scaleUp"]["status"] == "NoActivity" && group["health"]["status"] == "Healthy");
        groups.truncate(groups.len() * room / text.len());
        let (before, left_out) = (message.as_deref().unwrap_or_default(), all - groups.len());
        document["message"] = json!(format!("{before}{left_out} of {all} groups are left out, to fit a ConfigMap"));
    }
}

pub(super) fn is_healthy(plan: &Plan) -> bool {
    !matches!(plan.halt, Some(Halt::Unhealthy { .. } | Halt::StaleView { .. } | Halt::NoReadyNode))
}

/// Why nothing of a group is bought for now, if that is so.
pub(super) fn hold_on(group: &GroupReport) -> Option<&Hold> {
    let all_held = group.offerings.iter().all(|offering| offering.hold.is_some());
    group.offerings.first().and_then(|offering| offering.hold.as_ref()).filter(|_| all_held)
}

pub(super) fn is_group_healthy(group: &GroupReport) -> bool {
    hold_on(group).is_none_or(|hold| hold.cause != HoldCause::Unhealthy)
}

/// A word for the cause: Cluster Autoscaler's for a timeout, and ours for the causes that it does not tell apart.
pub(super) fn error_code(cause: HoldCause) -> &'static str {
    match cause {
        HoldCause::OutOfStock => "outOfStock",
        HoldCause::Quota => "quota",
        HoldCause::Unavailable => "unavailable",
        HoldCause::Failed => "cloudProviderError",
        HoldCause::Misconfigured => "misconfigured",
        HoldCause::NeverJoined => "timeout",
        HoldCause::Unused => "unused",
        HoldCause::Unhealthy => "unhealthy",
    }
}

fn group_conditions(group: &GroupReport, plan: &Plan) -> [Value; 3] {
    let purchases = plan.purchases.iter().filter(|purchase| purchase.group == group.name);
    let bought: u64 = purchases.map(|purchase| u64::from(purchase.count)).sum();
    let mut health = health(is_group_healthy(group), &group.nodes);
    health["cloudProviderTarget"] = json!(u64::from(group.size) + bought);
    health["minSize"] = json!(group.min);
    health["maxSize"] = json!(group.max);
    let scale_up = match hold_on(group) {
        Some(_) if !is_group_healthy(group) => json!({"status": "Unhealthy", "backoffInfo": {}}),
        Some(Hold { cause, message, .. }) => {
            json!({"status": "Backoff", "backoffInfo": {"errorCode": error_code(*cause), "errorMessage": message}})
        }
        None => json!({"status": activity(bought > 0 || is_growing(&group.nodes)), "backoffInfo": {}}),
    };
    [health, scale_up, scale_down(&group.nodes)]
}

fn health(healthy: bool, nodes: &NodeCounts) -> Value {
    let total: u64 = [nodes.ready, nodes.unready, nodes.starting, nodes.leaving].map(u64::from).iter().sum();
    let mut registered = json!({
        "total": total,
        "ready": nodes.ready,
        "notStarted": nodes.starting,
        "suspended": 0,
        "unready": {"total": nodes.unready, "resourceUnready": 0},
    });
    if nodes.leaving > 0 {
        registered["beingDeleted"] = json!(nodes.leaving);
    }
    let counts = json!({"registered": registered, "unregistered": nodes.booting, "longUnregistered": nodes.overdue});
    json!({"status": if healthy { "Healthy" } else { "Unhealthy" }, "nodeCounts": counts})
}

fn is_growing(nodes: &NodeCounts) -> bool {
    nodes.booting > 0 || nodes.starting > 0
}

fn activity(growing: bool) -> &'static str {
    if growing { "InProgress" } else { "NoActivity" }
}

fn scale_down(nodes: &NodeCounts) -> Value {
    match nodes.unneeded {
        0 => json!({"status": "NoCandidates"}),
        candidates => json!({"status": "CandidatesPresent", "candidates": candidates}),
    }
}

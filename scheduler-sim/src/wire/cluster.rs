//! Nodes, namespaces, controllers and disruption budgets.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use smol_str::SmolStr;
use tidewater_base::{Effect, Taint};

use super::{ClaimTemplate, Condition, LabelSelector, Meta, PodTemplate, Quantities, field, is_default};
use crate::Labels;

views! {
    /// A Node.
    struct Node {
        /// Its metadata.
        metadata: Meta,
        /// What has been decided about it.
        spec: NodeSpec,
        /// What its kubelet reports.
        status: NodeStatus,
    }

    /// What a kubelet reports.
    struct NodeStatus {
        /// What the machine has.
        capacity: Quantities,
        /// What pods may have of it.
        allocatable: Quantities,
        /// Its conditions.
        conditions: Vec<Condition>,
        /// The kubelet's features that pods can depend on.
        declared_features: Vec<SmolStr>,
        /// The volumes that are attached to it.
        volumes_attached: Vec<AttachedVolume>,
    }

    /// A volume in a Node's status.
    struct AttachedVolume {
        /// Its driver and handle.
        name: SmolStr,
    }

    /// A Namespace.
    struct Namespace {
        /// Its metadata.
        metadata: Meta,
    }

    /// A DaemonSet.
    struct DaemonSet {
        /// Its metadata.
        metadata: Meta,
        /// What it runs.
        spec: DaemonSetSpec,
    }

    /// What a DaemonSet runs.
    struct DaemonSetSpec {
        /// The template of its pods.
        template: PodTemplate,
    }

    /// A ReplicaSet, StatefulSet, Job or ReplicationController, without its pod template.
    struct Controller {
        /// Its metadata.
        metadata: Meta,
        /// What it maintains.
        spec: ControllerSpec,
    }

    /// What a controller maintains.
    struct ControllerSpec {
        /// The pods that it wants. A Job has no such field.
        replicas: Option<i32>,
        /// The pods that a Job runs at once.
        parallelism: Option<i32>,
        /// Its pods, which the scheduler spreads unless they have constraints of their own.
        selector: Option<ControllerSelector>,
        /// A StatefulSet's claims for each pod.
        volume_claim_templates: Vec<ClaimTemplate>,
        /// What it makes pods from. A snapshot keeps it only for a StatefulSet.
        template: Option<Box<TemplateHead>>,
    }

    /// A pod template without its spec.
    struct TemplateHead {
        /// The labels and annotations of its pods.
        metadata: Meta,
    }

    /// A PodDisruptionBudget.
    struct Budget {
        /// Its metadata.
        metadata: Meta,
        /// What it demands.
        spec: BudgetSpec,
        /// What it allows now.
        status: BudgetStatus,
    }

    /// What a budget demands.
    struct BudgetSpec {
        /// Absent, it selects no pod; empty, all in its namespace.
        selector: Option<LabelSelector>,
        /// How many pods must stay healthy.
        min_available: Option<IntOrString>,
        /// How many pods may be unhealthy.
        max_unavailable: Option<IntOrString>,
        /// `AlwaysAllow` or `IfHealthyBudget`, the default.
        unhealthy_pod_eviction_policy: SmolStr,
    }

    /// What a budget allows now.
    struct BudgetStatus {
        /// How many more pods may be evicted.
        disruptions_allowed: i32,
        /// How many are healthy.
        current_healthy: i32,
        /// How many must be.
        desired_healthy: i32,
        /// How many it covers.
        expected_pods: i32,
        /// The generation that these figures are for.
        observed_generation: i64,
        /// Evicted pods that its controller has not yet seen go.
        disrupted_pods: BTreeMap<SmolStr, Timestamp>,
    }
}

/// Selects a controller's pods.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "a label selector")]
pub enum ControllerSelector {
    /// A ReplicationController's: labels that must all be present.
    Pairs(Labels),
    /// That of any other kind.
    Selector(LabelSelector),
}

/// A count, or a percentage such as `25%`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "a whole number or a percentage")]
pub enum IntOrString {
    /// A count.
    Int(#[serde(deserialize_with = "field::read")] i32),
    /// A percentage.
    String(SmolStr),
}

impl IntOrString {
    /// The count, with a percentage of `total` rounded up as budgets round it. `None` if the text is no percentage.
    pub fn of(&self, total: i32) -> Option<i32> {
        match self {
            Self::Int(count) => Some(*count),
            Self::String(text) => {
                let percent: u32 = text.strip_suffix('%')?.parse().ok()?;
                (u64::from(percent) * u64::try_from(total).ok()?).div_ceil(100).try_into().ok()
            }
        }
    }
}

/// What has been decided about a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    /// The cloud's name for the machine, or empty.
    #[serde(rename = "providerID", deserialize_with = "field::read", skip_serializing_if = "is_default")]
    pub provider_id: SmolStr,
    /// Whether it is cordoned.
    #[serde(deserialize_with = "field::read", skip_serializing_if = "is_default")]
    pub unschedulable: bool,
    /// Its taints. An unknown effect does not filter, so it reads as `PreferNoSchedule`.
    #[serde(deserialize_with = "taints_of_any_effect", skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
}

fn taints_of_any_effect<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Taint>, D::Error> {
    #[derive(Default, Deserialize)]
    struct AnyTaint {
        key: Option<SmolStr>,
        value: Option<SmolStr>,
        effect: Option<SmolStr>,
    }
    let known = |taint: Option<AnyTaint>| {
        let AnyTaint { key, value, effect } = taint.unwrap_or_default();
        let effect = effect.and_then(|effect| effect.parse().ok()).unwrap_or(Effect::PreferNoSchedule);
        Taint::new(key.unwrap_or_default(), value.unwrap_or_default(), effect)
    };
    Ok(Option::<Vec<_>>::deserialize(deserializer)?.into_iter().flatten().map(known).collect())
}

//! Selectors, and the placement rules that are made of them.

use smol_str::SmolStr;

use crate::Labels;

views! {
    /// A test of one label or field.
    struct Requirement {
        /// The label or field.
        key: SmolStr,
        /// `In`, `NotIn`, `Exists` or `DoesNotExist`; for nodes also `Gt` or `Lt`.
        operator: SmolStr,
        /// What the operator compares with.
        values: Vec<SmolStr>,
    }

    /// Selects objects by label. An empty selector selects everything.
    struct LabelSelector {
        /// Pairs that must all be present.
        match_labels: Labels,
        /// Tests that must all pass.
        match_expressions: Vec<Requirement>,
    }

    /// Selects nodes.
    struct NodeSelector {
        /// One of these must match.
        node_selector_terms: Vec<NodeSelectorTerm>,
    }

    /// One alternative of a [`NodeSelector`]. An empty one matches nothing.
    struct NodeSelectorTerm {
        /// Tests of labels.
        match_expressions: Vec<Requirement>,
        /// Tests of `metadata.name`.
        match_fields: Vec<Requirement>,
    }

    /// A pod's affinities.
    struct Affinity {
        /// The nodes that it may run on.
        node_affinity: NodeAffinity,
        /// The pods that it must be near.
        pod_affinity: PodAffinity,
        /// The pods that it must not be near.
        pod_anti_affinity: PodAffinity,
    }

    /// A pod's affinity to nodes.
    struct NodeAffinity {
        /// Absent, it allows every node.
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
        /// Each that a node matches adds to its score.
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<PreferredNodeTerm>,
    }

    /// Nodes that a pod would rather run on.
    struct PreferredNodeTerm {
        /// From 1 to 100.
        weight: i32,
        /// The nodes.
        preference: NodeSelectorTerm,
    }

    /// A pod's affinity or anti-affinity to other pods.
    struct PodAffinity {
        /// All of these must hold.
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Vec<PodAffinityTerm>,
        /// These only score.
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<PreferredPodTerm>,
    }

    /// Pods that a pod would rather be near, or away from.
    struct PreferredPodTerm {
        /// From 1 to 100.
        weight: i32,
        /// The pods.
        pod_affinity_term: PodAffinityTerm,
    }

    /// Some pods, and what it means to be near them.
    struct PodAffinityTerm {
        /// Absent, it selects no pod.
        label_selector: Option<LabelSelector>,
        /// Namespaces by name.
        namespaces: Vec<SmolStr>,
        /// More namespaces, by label.
        namespace_selector: Option<LabelSelector>,
        /// Nodes that share this label's value are near each other.
        topology_key: SmolStr,
        /// Labels whose values the other pods must share with this one.
        match_label_keys: Vec<SmolStr>,
        /// Labels whose values the other pods must not share with this one.
        mismatch_label_keys: Vec<SmolStr>,
    }

    /// A topology spread constraint.
    struct SpreadConstraint {
        /// How far a domain may be ahead of the emptiest.
        max_skew: i32,
        /// The node label whose values are the domains.
        topology_key: SmolStr,
        /// `DoNotSchedule` filters, and `ScheduleAnyway` scores.
        when_unsatisfiable: SmolStr,
        /// The pods that are counted.
        label_selector: Option<LabelSelector>,
        /// With fewer domains than this, the emptiest counts as zero.
        min_domains: Option<i32>,
        /// `Honor`, the default, or `Ignore`.
        node_affinity_policy: SmolStr,
        /// `Ignore`, the default, or `Honor`.
        node_taints_policy: SmolStr,
        /// Labels whose values the counted pods must share with this one.
        match_label_keys: Vec<SmolStr>,
    }

    /// Lets a pod onto nodes with matching taints.
    struct Toleration {
        /// Empty matches every key.
        key: SmolStr,
        /// `Exists` or `Equal`, the default.
        operator: SmolStr,
        /// What `Equal` compares with.
        value: SmolStr,
        /// Empty matches every effect.
        effect: SmolStr,
    }
}

impl Requirement {
    /// Makes a requirement.
    pub fn new<V: Into<SmolStr>>(key: &str, operator: &str, values: impl IntoIterator<Item = V>) -> Self {
        Self { key: key.into(), operator: operator.into(), values: values.into_iter().map(Into::into).collect() }
    }
}

impl Toleration {
    /// Tolerates every value of a taint.
    pub fn exists(key: &str, effect: &str) -> Self {
        Self { key: key.into(), operator: "Exists".into(), value: SmolStr::default(), effect: effect.into() }
    }
}

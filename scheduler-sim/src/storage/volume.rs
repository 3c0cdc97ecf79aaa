//! A PersistentVolume, with its rules parsed.

use smol_str::SmolStr;

use super::InTree;
use crate::model::node_rule::NodeRule;
use crate::model::selector::Test;
use crate::{Node, wire};

pub(super) const ZONE: &str = "topology.kubernetes.io/zone";
pub(super) const REGION: &str = "topology.kubernetes.io/region";
pub(super) const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub(super) const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";
pub(super) const ZONE_KEYS: [&str; 4] = [BETA_ZONE, BETA_REGION, ZONE, REGION];

#[derive(PartialEq, Eq)]
pub(crate) struct Volume {
    pub object: wire::Volume,
    pub affinity: NodeRule,
    /// The affinity on nodes where this in-tree plugin has been migrated.
    pub translated: Option<(InTree, NodeRule)>,
    zones: Vec<Test>,
}

impl Volume {
    pub fn new(object: wire::Volume) -> Self {
        let translated = InTree::of_volume(&object.spec)
            .and_then(|(plugin, _)| Some((plugin, NodeRule::of_affinity(Some(&plugin.translated_affinity(&object)?)))));
        let zones = ZONE_KEYS.into_iter().filter_map(|key| {
            let values = object.metadata.labels.get(key)?.split("__").map(str::trim);
            values.clone().all(|value| !value.is_empty()).then(|| Test::one_of(key, values.map(SmolStr::from)))
        });
        let affinity = NodeRule::of_affinity(object.spec.node_affinity.required.as_ref());
        Self { zones: zones.collect(), affinity, translated, object }
    }

    pub fn name(&self) -> &SmolStr {
        &self.object.metadata.name
    }

    /// Whether any claim that it suits may take it.
    pub fn is_available(&self) -> bool {
        self.object.spec.claim_ref.is_none() && self.object.status.phase == "Available"
    }

    /// The zone or region label that the node does not meet. A node without any such label meets all.
    pub fn zone_failure(&self, node: &Node) -> Option<&Test> {
        let value = |key: &str| {
            node.labels.get(key).or_else(|| match key {
                BETA_ZONE => node.labels.get(ZONE),
                BETA_REGION => node.labels.get(REGION),
                _ => None,
            })
        };
        let failure = self.zones.iter().find(|test| !test.passes(value(&test.key)));
        failure.filter(|_| ZONE_KEYS.iter().any(|key| node.labels.contains_key(key)))
    }
}

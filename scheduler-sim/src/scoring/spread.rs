//! The score for spreading pods over topology domains.

use rustc_hash::FxHashSet;
use smol_str::SmolStr;

use super::{Contest, MAX_SCORE, Scores};
use crate::NodeId;
use crate::model::selector::Selector;
use crate::model::shape::{HOSTNAME, PodSelector, Spread, ZONE};
use crate::topology::Division;
use crate::wire::Kind;

/// The topology keys and the skews of the constraints that the scheduler gives to a pod that has none.
const SYSTEM_DEFAULTS: [(&str, i32); 2] = [(HOSTNAME, 3), (ZONE, 5)];

impl Contest<'_> {
    pub fn spread(&self) -> Scores {
        if self.pod.preferences().spreads_by_default {
            // These ask for no label, so that nodes without a zone are still spread over.
            self.spread_by(&self.default_constraints()?, &[])
        } else {
            let constraints = self.pod.preferences().spread();
            (!constraints.is_empty()).then(|| self.spread_by(constraints, constraints))?
        }
    }

    /// They count the pods that the pod's controller selects.
    fn default_constraints(&self) -> Option<[Spread; 2]> {
        let owner = self.pod.owner()?;
        let kind = match (owner.api_version.as_str(), owner.kind.as_str()) {
            ("apps/v1", "ReplicaSet") => Kind::ReplicaSet,
            ("apps/v1", "StatefulSet") => Kind::StatefulSet,
            ("v1", "ReplicationController") => Kind::ReplicationController,
            _ => return None,
        };
        let controller = self.snapshot.controller(kind, &self.pod.owner_key()?)?;
        let labels = Some(Selector::of_controller(controller.spec.selector.as_ref()?)).filter(|it| !it.is_empty())?;
        let pods = PodSelector { namespaces: vec![self.pod.key.namespace.clone()], namespace_selector: None, labels };
        Some(SYSTEM_DEFAULTS.map(|(key, max_skew)| Spread {
            pods: pods.clone(),
            topology_key: SmolStr::new_static(key),
            max_skew,
            min_domains: 1,
            honours_affinity: true,
            honours_taints: false,
        }))
    }

    /// A node that lacks the topology key of one of `required` scores nothing, and its pods are not counted.
    fn spread_by(&self, constraints: &[Spread], required: &[Spread]) -> Scores {
        let has_keys = |id: &NodeId| required.iter().all(|it| self.has_label(*id, &it.topology_key));
        let ranked: Vec<NodeId> = self.nodes.iter().copied().filter(has_keys).collect();
        let mut crowding = vec![0.0; ranked.len()];
        for constraint in constraints {
            let (counts, domains) = if constraint.is_by_node() {
                self.count_by_node(constraint, &ranked)
            } else {
                self.count_by_domain(constraint, required, &ranked)
            };
            // A pod weighs more where there are more domains, since each then has fewer.
            let weight = (domains as f64 + 2.0).ln();
            let allowance = f64::from(constraint.max_skew.max(1) - 1);
            for (sum, count) in crowding.iter_mut().zip(counts) {
                *sum += count.map_or(0.0, |count| f64::from(count) * weight + allowance);
            }
        }

        let crowding: Vec<i64> = crowding.into_iter().map(|sum: f64| sum.round() as i64).collect();
        let (least, most) = (*crowding.iter().min()?, *crowding.iter().max()?);
        let scaled = |own: i64| if most == 0 { MAX_SCORE } else { MAX_SCORE * (most + least - own) / most };
        let mut ranked = ranked.into_iter().zip(crowding).peekable();
        let score = |id: &NodeId| ranked.next_if(|(next, _)| next == id).map_or(0, |(_, own)| scaled(own));
        Some(self.nodes.iter().map(score).collect())
    }

    /// The matching pods on each node that has the label, and the number of nodes.
    fn count_by_node(&self, constraint: &Spread, nodes: &[NodeId]) -> (Vec<Option<u32>>, usize) {
        let counts = self.snapshot.topology.matching(&constraint.counted(), false).on(nodes);
        let if_labelled = |(id, pods): (&NodeId, u32)| self.has_label(*id, &constraint.topology_key).then_some(pods);
        (nodes.iter().zip(counts).map(if_labelled).collect(), nodes.len())
    }

    /// The matching pods in the domain of each node that has the label, and the number of those domains. The nodes
    /// without the label count as one more.
    fn count_by_domain(&self, constraint: &Spread, required: &[Spread], nodes: &[NodeId]) -> (Vec<Option<u32>>, usize) {
        let topology = &self.snapshot.topology;
        let domains = topology.domains_by(&constraint.topology_key, &self.snapshot.nodes);
        let division = Division::of_spread(constraint, required, self.pod);
        let takes_all = division == Division::by(&constraint.topology_key);
        let admits = |id| takes_all || division.admits(self.snapshot.node(id));
        let distinct: FxHashSet<_> = nodes.iter().map(|id| domains.of(*id)).collect();
        (topology.matching(&constraint.counted(), false).near(nodes, &domains, admits), distinct.len())
    }

    fn has_label(&self, id: NodeId, key: &str) -> bool {
        self.snapshot.node(id).labels.contains_key(key)
    }
}

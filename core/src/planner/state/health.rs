//! Whether so many nodes have failed together that the fault may lie elsewhere.
//!
//! When the network or the control plane fails, nodes look dead while their pods run on, and replacing them would do
//! great harm. So everything stops at first. But the nodes may really be dead, and then the stop must end by itself:
//!
//! 1. Once they have all been unready for the unready time, buying goes on, which can lose nothing.
//! 2. A node that joins after that shows that the cluster works, and they are removed like any dead node.
//! 3. Without that proof they go slowly, one in each provision time, and no other node goes.

use jiff::Timestamp;
use tidewater_sim::Node;

use super::{ClusterState, GroupInfo, InstanceInfo};
use crate::clock::after;
use crate::plan::{Halt, NodeState};

/// The health of the cluster, or of one group.
#[derive(Default)]
pub struct Health {
    /// Set while too many nodes are unready, and no new one has shown that the fault is their own.
    pub mass_failure: Option<Halt>,
    /// When the full stop that follows ends, while it lasts.
    pub changes_at: Option<Timestamp>,
}

impl Health {
    /// What stops all buying and removing.
    pub fn halt(&self) -> Option<Halt> {
        self.changes_at.and(self.mass_failure.clone())
    }
}

impl ClusterState<'_> {
    /// Ready nodes outside the groups count for it. Unready ones do not count against it: they are not ours to mend.
    pub(super) fn cluster_health(&self) -> Health {
        let others = self.nodes.iter().filter(|node| node.instance.is_none() && node.state == NodeState::Ready);
        self.health_of(self.instances.iter(), others.count())
    }

    pub fn group_health(&self, group: &GroupInfo<'_>) -> Health {
        self.health_of(self.instances_of(group), 0)
    }

    /// A Node's conditions do not tell since when a start-up taint has been back.
    pub fn unready_since(&self, node: &Node) -> Timestamp {
        let remembered = || self.situation.memory.unfit.get(node.name.as_str()).copied();
        if node.ready { remembered() } else { node.ready_changed }.unwrap_or(self.now)
    }

    fn health_of<'b>(&self, instances: impl Iterator<Item = &'b InstanceInfo<'b>> + Clone, others: usize) -> Health {
        let nodes = instances.filter_map(|instance| Some((instance.state, self.snapshot.node(instance.node?))));
        let unready = nodes.clone().filter(|(state, _)| *state == NodeState::Unready).map(|(_, node)| node);
        let rules = &self.settings.health;
        if unready.clone().count() <= rules.ok_unready_count as usize {
            return Health::default();
        }
        let joined =
            nodes.clone().filter(|(state, _)| *state == NodeState::Ready).filter_map(|(_, node)| node.created).max();
        let waits_end = unready.map(|node| after(self.unready_since(node), self.settings.scale_down.unready_time));
        let waits_end: Vec<_> = waits_end.filter(|end| joined.is_none_or(|joined| joined < *end)).collect();

        let (unready, total) = (waits_end.len() as u32, (nodes.count() + others) as u32);
        if unready <= rules.ok_unready_count
            || f64::from(unready) * 100.0 <= rules.max_unready_percent * f64::from(total)
        {
            return Health::default();
        }
        let changes_at = waits_end.into_iter().max().filter(|end| self.now < *end);
        Health { mass_failure: Some(Halt::Unhealthy { unready, total }), changes_at }
    }
}

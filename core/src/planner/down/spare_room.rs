//! Keeping scale-down from eating into the groups' headroom.

use tidewater_provider::Headroom;
use tidewater_sim::{NodeId, Snapshot};

use crate::plan::Keep;
use crate::planner::headroom::{self, Shortfall};
use crate::planner::outlook::Host;
use crate::planner::survey::Survey;

/// The groups that keep headroom, each with its nodes.
pub struct SpareRoom<'a>(Vec<(&'a Headroom, Vec<Host>)>);

impl<'a> SpareRoom<'a> {
    pub fn new(survey: &'a Survey<'_>, hosts: &[Host]) -> Self {
        let keeping = survey.pools.iter().enumerate().filter(|(_, pool)| headroom::is_kept(&pool.group.headroom));
        let hosts_of = |pool| hosts.iter().copied().filter(|host| host.pool == Some(pool) && host.works()).collect();
        Self(keeping.map(|(number, pool)| (&pool.group.headroom, hosts_of(number))).collect())
    }

    /// The nodes that are the groups' empty ones, preferring those that come first by `rank`.
    pub fn empty_nodes<K: Ord>(&self, snapshot: &Snapshot, rank: impl Fn(&Host) -> K) -> Vec<NodeId> {
        let of_group = |(headroom, hosts): &(&Headroom, Vec<Host>)| {
            let is_spare =
                |host: &&Host| headroom::is_empty(snapshot, host.id) && !snapshot.node(host.id).unschedulable;
            let mut empty: Vec<_> = hosts.iter().filter(is_spare).map(|host| (rank(host), host.id)).collect();
            empty.sort();
            empty.into_iter().take(headroom.nodes as usize).map(|(_, node)| node)
        };
        self.0.iter().flat_map(of_group).collect()
    }

    pub fn shortfalls(&self, snapshot: &Snapshot) -> Vec<Shortfall> {
        let of_group = |(headroom, hosts): &(&Headroom, Vec<Host>)| {
            Shortfall::of(headroom, snapshot, hosts.iter().map(|host| host.id).filter(|node| snapshot.has_node(*node)))
        };
        self.0.iter().map(of_group).collect()
    }

    /// Whether no group is further from its headroom than it was.
    pub fn is_kept(&self, snapshot: &Snapshot, before: &[Shortfall]) -> Result<(), Keep> {
        let is_worse = self.shortfalls(snapshot).iter().zip(before).any(|(now, before)| now.exceeds(*before));
        if is_worse { Err(Keep::Headroom) } else { Ok(()) }
    }
}

/// Whether some group is short of an empty node, so that one may join at any moment.
pub fn lacks_a_node(shortfalls: &[Shortfall]) -> bool {
    shortfalls.iter().any(|shortfall| shortfall.nodes > 0)
}

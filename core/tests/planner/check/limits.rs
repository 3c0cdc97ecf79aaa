//! No action passes a limit.

use tidewater_provider::Instance;
use tidewater_sim::Resources;

use super::Case;
use crate::prelude::*;

/// Nodes, cores and GiB of memory.
fn totals(capacities: impl Iterator<Item = Resources>) -> [f64; 3] {
    capacities.fold([0.0; 3], |[nodes, cores, gib], each| {
        [nodes + 1.0, cores + each.cpu as f64 / 1e3, gib + each.memory as f64 / f64::from(1 << 30)]
    })
}

impl Case<'_> {
    fn live_instances(&self) -> impl Iterator<Item = (&Instance, Option<&str>)> {
        self.instances().filter(|(it, node)| self.is_ours(it, *node) && it.state != InstanceState::Terminating)
    }

    /// The group and offering of each instance that is ordered or that the plan buys, and is not listed yet.
    fn unlisted(&self) -> impl Iterator<Item = (&str, &str)> {
        let orders = self.situation.orders.iter().filter(|order| self.instances().all(|(it, _)| it.name != order.name));
        let orders = orders.map(|it| (&it.group, &it.offering, it.count));
        let all = orders.chain(self.plan.purchases.iter().map(|it| (&it.group, &it.offering, it.count)));
        all.flat_map(|(group, offering, count)| (0..count).map(|_| (group.as_str(), offering.as_str())))
    }

    fn fleet(&self) -> impl Iterator<Item = (&str, &str)> {
        self.live_instances().map(|(it, _)| (it.group.as_str(), it.offering.as_str())).chain(self.unlisted())
    }

    pub(super) fn check_maxima(&self) {
        for purchase in &self.plan.purchases {
            let group = self.groups().find(|group| group.name == purchase.group).unwrap();
            let size = self.fleet().filter(|(name, _)| *name == group.name).count();
            assert!(size <= group.max as usize, "{} passes its maximum", group.name);
            assert_eq!(purchase.loads.len(), purchase.count as usize);
            assert_eq!(self.plan.hold(&purchase.offering), None, "a held offering is bought");
            assert_eq!(group.offering(&purchase.offering).unwrap().disabled, None);

            let inventories = self.situation.accounts.iter().flat_map(|account| &account.inventory);
            for limit in inventories.flat_map(|it| &it.limits).filter(|limit| limit.groups.contains(&group.name)) {
                let inside = self.fleet().filter(|(name, _)| limit.groups.iter().any(|group| group == name));
                assert!(inside.count() <= limit.most as usize, "{} is passed", limit.name);
            }
        }
        let Settings { limits, scale_up, .. } = self.planner.settings;
        let bought: u32 = self.plan.purchases.iter().map(|purchase| purchase.count).sum();
        assert!(scale_up.max_nodes_per_plan.is_none_or(|most| bought <= most), "too many for one plan");
        if bought > 0 && *limits != Default::default() {
            self.check_cluster_maxima();
        }
    }

    fn check_cluster_maxima(&self) {
        let limits = &self.planner.settings.limits;
        let real = self.snapshot.nodes().filter(|(_, node)| self.plan.state(&node.name) != NodeState::Gone);
        let booting = self.live_instances().filter(|(_, node)| node.is_none());
        let coming = booting.map(|(it, _)| (it.group.as_str(), it.offering.as_str())).chain(self.unlisted());
        let coming = coming.filter_map(|(group, offering)| self.new_node(group, offering)).map(|node| node.capacity);
        let sums = totals(real.map(|(_, node)| node.capacity.clone()).chain(coming));
        for (sum, max) in sums.into_iter().zip([limits.max_nodes, limits.cores.max, limits.memory_gib.max]) {
            assert!(max.is_none_or(|max| sum <= f64::from(max) + 1e-6), "{sum} passes the maximum of {max:?}");
        }

        let prices = self.fleet().filter_map(|(group, offering)| self.offering(group, offering)?.price.as_ref());
        let monthly: f64 = prices.map(|price| price.monthly).sum();
        assert!(limits.max_monthly_price.is_none_or(|cap| monthly <= cap + 1e-6), "{monthly} passes the price cap");
    }

    pub(super) fn check_minima(&self) {
        let (Settings { limits, scale_down, .. }, removals) = (self.planner.settings, &self.plan.removals);
        let stays = |node: &str| !self.is_on_its_way_out(node) && removals.iter().all(|removal| removal.node != node);
        // A dead node may go below a minimum, since a new one will come.
        for removal in removals.iter().filter(|it| it.cause != RemovalCause::Unready) {
            let Some(group) = self.groups().find(|group| group.name == removal.instance.group) else {
                continue; // It has left the settings, with its minimum.
            };
            let left = self.live_instances().filter(|(it, node)| it.group == group.name && node.is_some_and(stays));
            let is_full = self.fleet().filter(|(name, _)| *name == group.name).count() >= group.max as usize;
            let is_refilled = removal.cause.is_rotation() && is_full;
            assert!(is_refilled || left.count() >= group.min as usize, "{} falls below its minimum", group.name);
            let nodes = self.snapshot.nodes().filter(|(_, node)| stays(&node.name));
            let [_, cores, gib] = totals(nodes.map(|(_, node)| node.capacity.clone()));
            let holds = |sum: f64, min: u32| min == 0 || sum >= min.into();
            assert!(holds(cores, limits.cores.min) && holds(gib, limits.memory_gib.min), "a total falls too low");
        }

        let only_waits = |node: &str| {
            let pods = self.snapshot.node_id(node).into_iter().flat_map(|id| self.snapshot.pods_on(id));
            let first_end = pods.filter(|pod| !pod.is_daemon()).map(|pod| pod.deleted).min().flatten();
            first_end > Some(self.situation.now + Duration::from_mins(1))
        };
        let mut under_way = self.situation.removing.clone();
        under_way.retain(|node, _| !only_waits(node));
        let new_drains = removals.iter().filter(|it| !it.moves.is_empty());
        let (new_drains, old_drains) = (new_drains.count(), under_way.values().filter(|evicts| **evicts).count());
        assert!(new_drains <= (scale_down.max_parallel_drains as usize).saturating_sub(old_drains), "too many drains");
        assert!(removals.len() <= (scale_down.max_parallel_removals as usize).saturating_sub(under_way.len()));
    }
}

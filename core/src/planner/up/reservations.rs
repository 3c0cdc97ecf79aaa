//! Carrying a packing from one plan to the next.
//!
//! A later plan would seldom find the same tight packing again, and would buy more for pods that are provided for. So
//! each load is remembered with its offering, whose new nodes are all alike, or else with its node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_sim::packing::ClassId;

use super::Basket;
use crate::memory::Load;
use crate::planner::outlook::{Arrival, Host};

pub fn record(basket: &Basket<'_>) -> Vec<Load> {
    let loaded = || basket.hosts.iter().filter(|host| basket.has_load(host.id));
    if loaded().all(|host| host.arrival == Arrival::Settled) {
        return Vec::new();
    }
    let load_of = |host: &Host| {
        let load = Load { pods: basket.pods_for(host.id), ..Load::default() };
        if host.arrival == Arrival::Settled {
            return Some(Load { node: Some(basket.packer.snapshot.node(host.id).name.to_string()), ..load });
        }
        let offer = &basket.market.offers[host.offer?];
        Some(Load { group: offer.group.name.clone(), offering: offer.offering.id.clone(), ..load })
    };
    loaded().filter_map(load_of).collect()
}

/// Gives the largest loads to the emptiest new nodes of their offerings.
pub fn honour(basket: &mut Basket<'_>, loads: &[Load]) {
    let (demand, snapshot) = (&basket.packer.demand, &basket.packer.snapshot);
    if loads.is_empty() || demand.is_met() {
        return;
    }
    let classes = demand.classes().iter().enumerate();
    let class_of: FxHashMap<_, _> =
        classes.flat_map(|(id, class)| class.pods.iter().map(move |pod| (&pod.key, id))).collect();

    let mut vacant: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for host in basket.hosts.iter().filter(|host| host.arrival != Arrival::Settled) {
        if let Some(offer) = host.offer.map(|offer| &basket.market.offers[offer]) {
            vacant.entry((&offer.group.name, &offer.offering.id)).or_default().push(host.id);
        }
    }
    vacant.values_mut().for_each(|nodes| nodes.sort_by_key(|id| (snapshot.free(*id).cpu, snapshot.free(*id).memory)));

    let count = |load: &Load| {
        let mut counts = BTreeMap::<ClassId, u32>::new();
        load.pods.iter().filter_map(|pod| class_of.get(pod)).for_each(|class| *counts.entry(*class).or_default() += 1);
        counts
    };
    let cpu = |(class, count): (&ClassId, &u32)| i128::from(demand.request(*class).cpu) * i128::from(*count);
    let mut loads: Vec<_> =
        loads.iter().map(|load| (load, count(load))).filter(|(_, counts)| !counts.is_empty()).collect();
    loads.sort_by_cached_key(|(_, counts)| Reverse(counts.iter().map(cpu).sum::<i128>()));

    let hosts: FxHashSet<_> = basket.hosts.iter().map(|host| host.id).collect();
    let mut wishes = Vec::new();
    for (load, counts) in loads {
        let node = match &load.node {
            Some(name) => snapshot.node_id(name).filter(|id| hosts.contains(id)),
            None => vacant.get_mut(&(&load.group, &load.offering)).and_then(Vec::pop),
        };
        if let Some(node) = node {
            wishes.extend(counts.into_iter().map(|(class, count)| (node, class, count)));
        }
    }
    basket.grant(wishes);
}

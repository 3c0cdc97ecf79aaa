//! The running totals that limits are judged against.

use tidewater_sim::Node;
use typed_index_collections::TiVec;

use super::offers::{Offer, Offers};
use super::state::usage::GPUS;
use super::state::{ClusterState, GroupIx};
use crate::plan::{Limit, NodeState};
use crate::settings::{Bounds, Limits};

const GIB: f64 = (1u64 << 30) as f64;

/// A cluster-wide total and its bounds.
#[derive(Clone)]
struct Total<'a> {
    kind: Kind<'a>,
    bounds: Bounds,
    sum: f64,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Nodes,
    Cores,
    Memory,
    Gpus(&'a str),
}

impl Total<'_> {
    fn share_of(&self, node: &Node) -> f64 {
        match self.kind {
            Kind::Nodes => 1.0,
            Kind::Cores => node.capacity.cpu as f64 / 1000.0,
            Kind::Memory => node.capacity.memory as f64 / GIB,
            Kind::Gpus(kind) if node.labels.iter().any(|(_, value)| value == kind) => {
                GPUS.iter().map(|gpu| node.capacity.get(gpu) as f64).sum()
            }
            Kind::Gpus(kind) => node.capacity.get(kind) as f64,
        }
    }

    fn limit(&self, bound: u32) -> Limit {
        match self.kind {
            Kind::Nodes => Limit::Nodes(bound),
            Kind::Cores => Limit::Cores(bound),
            Kind::Memory => Limit::MemoryGib(bound),
            Kind::Gpus(kind) => Limit::Gpus(kind.to_owned(), bound),
        }
    }
}

fn totals<'a, 'b>(limits: &'a Limits, nodes: impl Iterator<Item = &'b Node>) -> Vec<Total<'a>> {
    let general = [
        (Kind::Nodes, Bounds { min: 0, max: limits.max_nodes }),
        (Kind::Cores, limits.cores),
        (Kind::Memory, limits.memory_gib),
    ];
    let all = general.into_iter().chain(limits.gpus.iter().map(|(kind, bounds)| (Kind::Gpus(kind), *bounds)));
    let bounded = all.filter(|(_, bounds)| *bounds != Bounds::default());
    let mut totals: Vec<_> = bounded.map(|(kind, bounds)| Total { kind, bounds, sum: 0.0 }).collect();
    for node in nodes {
        totals.iter_mut().for_each(|total| total.sum += total.share_of(node));
    }
    totals
}

/// What counts against the maxima: all that exists or is ordered, until it is really gone.
#[derive(Clone)]
pub struct Ceiling<'a> {
    state: &'a ClusterState<'a>,
    sizes: TiVec<GroupIx, u32>,
    totals: Vec<Total<'a>>,
    /// Each limit of a cloud, with how many more it allows.
    shared: Vec<(&'a tidewater_provider::SharedLimit, u32)>,
    monthly: f64,
    bought: u32,
}

impl<'a> Ceiling<'a> {
    pub fn new(state: &'a ClusterState<'a>, offers: &Offers<'_>) -> Self {
        let sizes = state.groups.keys().map(|group| state.size_of(group)).collect();
        let real = state.nodes.iter().filter(|node| node.state != NodeState::Gone);
        let unregistered = state.instances.iter().filter(|instance| instance.node.is_none() && instance.counts());
        let nodes = (real.map(|node| state.snapshot.node(node.id))).chain(
            unregistered
                .filter_map(|instance| offers.like_instance(instance))
                .map(|offer| offers[offer].template.node()),
        );

        let mut totals = totals(&state.settings.limits, nodes);
        // An instance whose group has left the settings may still join. Its size is not known.
        let late = state.orphans.iter().filter(|orphan| orphan.may_join_until(state) > Some(state.now)).count() as f64;
        totals.iter_mut().filter(|total| matches!(total.kind, Kind::Nodes)).for_each(|total| total.sum += late);

        let inventories = state.situation.accounts.iter().filter_map(|account| account.inventory.as_ref());
        let shared = inventories.flat_map(|inventory| &inventory.limits).map(|limit| {
            let groups = state
                .instances
                .iter()
                .map(|instance| instance.group)
                .chain(state.strangers.iter().map(|(group, _)| *group));
            let inside: TiVec<GroupIx, _> =
                state.groups.iter().map(|group| limit.groups.contains(&group.spec.name)).collect();
            (limit, limit.most.saturating_sub(groups.filter(|group| inside[*group]).count() as u32))
        });
        let prices =
            state.instances.iter().filter(|instance| instance.counts()).filter_map(|instance| instance.price.as_ref());
        let prices = prices.chain(state.orphans.iter().filter_map(|orphan| orphan.price.as_ref()));
        Self {
            state,
            sizes,
            totals,
            shared: shared.collect(),
            monthly: prices.filter(|price| price.currency == state.exchange.currency).map(|price| price.monthly).sum(),
            bought: 0,
        }
    }

    pub fn size(&self, group: GroupIx) -> u32 {
        self.sizes[group]
    }

    /// How many more of an offer may be bought, which is at least one, or the limit that allows none.
    pub fn allows(&self, offer: &Offer<'_>) -> Result<u32, Limit> {
        let mut most = u32::MAX;
        let mut bound = |room: u32, limit: &dyn Fn() -> Limit| {
            most = most.min(room);
            if room == 0 { Err(limit()) } else { Ok(()) }
        };
        // The margin keeps a sum that meets a limit exactly from passing it by a rounding error.
        let times = |room: f64, each: f64| if each > 0.0 { (room / each + 1e-9) as u32 } else { u32::MAX };

        bound(offer.spec.max.saturating_sub(self.sizes[offer.group]), &|| Limit::GroupSize(offer.spec.max))?;
        let has_cap = self.state.settings.limits.max_monthly_price.is_some()
            || self.totals.iter().any(|total| total.bounds.max.is_some());
        if let Some(unlisted) =
            self.state.situation.accounts.iter().find(|account| has_cap && account.inventory.is_none())
        {
            return Err(Limit::Uncounted(unlisted.name.clone()));
        }
        for total in &self.totals {
            if let Some(max) = total.bounds.max {
                bound(times(f64::from(max) - total.sum, total.share_of(offer.template.node())), &|| total.limit(max))?;
            }
        }
        for (limit, room) in self.shared.iter().filter(|(limit, _)| limit.groups.contains(&offer.spec.name)) {
            bound(*room, &|| Limit::Shared(limit.name.clone()))?;
        }
        if let Some(cap) = self.state.settings.limits.max_monthly_price {
            let price = offer.price.as_ref().filter(|price| price.currency == self.state.exchange.currency);
            bound(times(cap - self.monthly, price.ok_or(Limit::UnknownPrice)?.monthly), &|| Limit::MonthlyPrice(cap))?;
        }
        if let Some(max) = self.state.settings.scale_up.max_nodes_per_plan {
            bound(max.saturating_sub(self.bought), &|| Limit::PerPlan(max))?;
        }
        Ok(most)
    }

    pub fn buy(&mut self, offer: &Offer<'_>) {
        self.sizes[offer.group] += 1;
        self.bought += 1;
        self.monthly += offer.price.as_ref().map_or(0.0, |price| price.monthly);
        self.totals.iter_mut().for_each(|total| total.sum += total.share_of(offer.template.node()));
        for (_, room) in self.shared.iter_mut().filter(|(limit, _)| limit.groups.contains(&offer.spec.name)) {
            *room = room.saturating_sub(1);
        }
    }
}

/// What counts toward the cluster's minima of cores, memory and GPUs: only Nodes that are here and staying.
#[derive(Clone)]
pub struct Floor<'a>(Vec<Total<'a>>);

impl<'a> Floor<'a> {
    pub fn new(state: &'a ClusterState<'a>) -> Self {
        let staying = state.nodes.iter().filter(|node| !matches!(node.state, NodeState::Leaving | NodeState::Gone));
        Self(totals(&state.settings.limits, staying.map(|node| state.snapshot.node(node.id))))
    }

    pub fn add(&mut self, node: &Node) {
        self.0.iter_mut().for_each(|total| total.sum += total.share_of(node));
    }

    /// Takes a node away, and names the minimum that this passes, if any.
    pub fn remove(&mut self, node: &Node) -> Option<Limit> {
        self.0.iter_mut().for_each(|total| total.sum -= total.share_of(node));
        let passed =
            self.0.iter().find(|total| total.share_of(node) > 0.0 && total.sum + 1e-9 < f64::from(total.bounds.min));
        passed.map(|total| total.limit(total.bounds.min))
    }
}

//! The running totals that limits are judged against.

use tidewater_sim::Node;

use super::offers::{Offer, Offers};
use super::survey::{Machine, Survey};
use super::usage::GPUS;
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
    survey: &'a Survey<'a>,
    sizes: Vec<u32>,
    totals: Vec<Total<'a>>,
    /// Each limit of a cloud, with how many more it allows.
    shared: Vec<(&'a tidewater_provider::SharedLimit, u32)>,
    monthly: f64,
    bought: u32,
}

impl<'a> Ceiling<'a> {
    pub fn new(survey: &'a Survey<'a>, offers: &Offers<'_>) -> Self {
        let size_of = |pool| survey.members_of(pool).filter(|member| member.counts()).count() as u32;
        let sizes = survey.pools.iter().map(size_of).collect();
        let real = survey.machines.iter().filter(|machine| machine.state != NodeState::Gone);
        let unregistered = survey.members.iter().filter(|member| member.node.is_none() && member.counts());
        let nodes = (real.map(|machine| survey.snapshot.node(machine.id))).chain(
            unregistered.filter_map(|member| offers.like_member(member)).map(|offer| offers[offer].blank.node()),
        );

        let inventories = survey.situation.accounts.iter().filter_map(|account| account.inventory.as_ref());
        let shared = inventories.flat_map(|inventory| &inventory.limits).map(|limit| {
            let pools =
                survey.members.iter().map(|member| member.pool).chain(survey.strangers.iter().map(|(pool, _)| *pool));
            let inside: Vec<_> = survey.pools.iter().map(|pool| limit.groups.contains(&pool.group.name)).collect();
            (limit, limit.most.saturating_sub(pools.filter(|pool| inside[*pool]).count() as u32))
        });
        let prices = survey.members.iter().filter(|member| member.counts()).filter_map(|member| member.price.as_ref());
        let prices = prices.chain(survey.orphans.iter().filter_map(|orphan| orphan.price.as_ref()));
        Self {
            survey,
            sizes,
            totals: totals(&survey.settings.limits, nodes),
            shared: shared.collect(),
            monthly: prices.filter(|price| price.currency == survey.exchange.currency).map(|price| price.monthly).sum(),
            bought: 0,
        }
    }

    pub fn size(&self, pool: usize) -> u32 {
        self.sizes[pool]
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

        bound(offer.group.max.saturating_sub(self.sizes[offer.pool]), &|| Limit::GroupSize(offer.group.max))?;
        let has_cap = self.survey.settings.limits.max_monthly_price.is_some()
            || self.totals.iter().any(|total| total.bounds.max.is_some());
        if let Some(unlisted) =
            self.survey.situation.accounts.iter().find(|account| has_cap && account.inventory.is_none())
        {
            return Err(Limit::Uncounted(unlisted.name.clone()));
        }
        for total in &self.totals {
            if let Some(max) = total.bounds.max {
                bound(times(f64::from(max) - total.sum, total.share_of(offer.blank.node())), &|| total.limit(max))?;
            }
        }
        for (limit, room) in self.shared.iter().filter(|(limit, _)| limit.groups.contains(&offer.group.name)) {
            bound(*room, &|| Limit::Shared(limit.name.clone()))?;
        }
        if let Some(cap) = self.survey.settings.limits.max_monthly_price {
            let price = offer.price.as_ref().filter(|price| price.currency == self.survey.exchange.currency);
            bound(times(cap - self.monthly, price.ok_or(Limit::UnknownPrice)?.monthly), &|| Limit::MonthlyPrice(cap))?;
        }
        if let Some(max) = self.survey.settings.scale_up.max_nodes_per_plan {
            bound(max.saturating_sub(self.bought), &|| Limit::PerPlan(max))?;
        }
        Ok(most)
    }

    pub fn buy(&mut self, offer: &Offer<'_>) {
        self.sizes[offer.pool] += 1;
        self.bought += 1;
        self.monthly += offer.price.as_ref().map_or(0.0, |price| price.monthly);
        self.totals.iter_mut().for_each(|total| total.sum += total.share_of(offer.blank.node()));
        for (_, room) in self.shared.iter_mut().filter(|(limit, _)| limit.groups.contains(&offer.group.name)) {
            *room = room.saturating_sub(1);
        }
    }
}

/// What counts toward the minima: only Nodes that are here and staying.
#[derive(Clone)]
pub struct Floor<'a> {
    survey: &'a Survey<'a>,
    sizes: Vec<u32>,
    totals: Vec<Total<'a>>,
}

impl<'a> Floor<'a> {
    pub fn new(survey: &'a Survey<'a>) -> Self {
        let stays = |machine: &&Machine| !matches!(machine.state, NodeState::Leaving | NodeState::Gone);
        let mut sizes = vec![0; survey.pools.len()];
        for member in survey.machines.iter().filter(stays).filter_map(|machine| machine.member) {
            sizes[survey.members[member].pool] += 1;
        }
        let nodes = survey.machines.iter().filter(stays).map(|machine| survey.snapshot.node(machine.id));
        Self { survey, sizes, totals: totals(&survey.settings.limits, nodes) }
    }

    /// Whether a node of a pool may go.
    pub fn allows(&self, pool: usize, node: &Node) -> Result<(), Limit> {
        let min = self.survey.pools[pool].group.min;
        if self.sizes[pool] <= min {
            return Err(Limit::GroupSize(min));
        }
        let passes = |total: &&Total<'_>| {
            let share = total.share_of(node);
            share > 0.0 && total.sum - share + 1e-9 < f64::from(total.bounds.min)
        };
        self.totals.iter().find(passes).map_or(Ok(()), |total| Err(total.limit(total.bounds.min)))
    }

    pub fn add(&mut self, pool: usize, node: &Node) {
        self.sizes[pool] += 1;
        self.totals.iter_mut().for_each(|total| total.sum += total.share_of(node));
    }

    pub fn remove(&mut self, pool: usize, node: &Node) {
        self.sizes[pool] = self.sizes[pool].saturating_sub(1);
        self.totals.iter_mut().for_each(|total| total.sum -= total.share_of(node));
    }
}

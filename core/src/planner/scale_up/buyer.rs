//! Choosing what to buy, round by round, until every pod is served or nothing more helps.
//!
//! Each pod is given a value: the price of its share of the node on which that share is cheapest. Under `cheapest`, a
//! round takes the most valuable pod that is left, fills one node of each offer around it, and buys the one that holds
//! most value for its price. Under any other expander a round compares whole options, as Cluster Autoscaler does.

use std::cmp::Reverse;

use tidewater_sim::Resources;
use tidewater_sim::fit::{Fit, Trial};
use tidewater_sim::packing::{ClassId, Load, Menu};
use typed_index_collections::{TiVec, ti_vec};

use super::{Packing, balancing};
use crate::planner::offers::OfferIx;

/// How many offers a round tries at once. Only if none takes the pod are the next tried.
const SHORTLIST: usize = 24;
/// The winner of a round goes on while its nodes are worth this share of its first.
const KEEP_GOING: f64 = 0.97;
/// And for at least one part in this many of the nodes to come, if they are worth the second share. So the number of
/// rounds grows only with the logarithm of the pods.
const LEAST_RUN: (f64, f64) = (64.0, 0.9);
/// A similar group takes its turn if its node is worth this share of the winner's.
const SIMILAR_ENOUGH: f64 = 0.9;
/// The last few nodes get a round each, since the best size changes as the pods run out. But only this many.
const CAREFUL_ROUNDS: u32 = 32;

/// With so few pods one wrong choice is a large share of the bill, so every other first node is tried too.
const FEW_PODS: i64 = 16;

/// Where offers stand that failed earlier and whose back-off is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retries {
    /// Behind the others, for the pods that saw them fail.
    Last,
    /// With the others.
    Alike,
}

/// Whether fallbacks and retries are still kept for the pods that nothing else serves.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Preferred,
    Any,
}

/// A choice that is made for the buyer.
#[derive(Clone, Copy)]
enum Bias {
    /// The only offer in the first round.
    Opening(OfferIx),
    /// The offer that wins every round whose pod it takes.
    Staple(OfferIx),
}

struct Buyer<'a, 'b> {
    packing: &'b mut Packing<'a>,
    rng: fastrand::Rng,
    /// For each offer that is in the running, what its nodes may take.
    menus: TiVec<OfferIx, Option<Menu>>,
    /// For each class, the offer that sets its value.
    best_offer: Vec<Option<OfferIx>>,
    largest_room: Resources,
    careful_rounds: u32,
    /// The cheapest way seen to finish with a single node, which the greedy choice may turn out not to beat.
    shortcut: Option<Packing<'a>>,
    bias: Option<Bias>,
    passed_over: Option<Vec<OfferIx>>,
}

pub fn buy(packing: &mut Packing<'_>, retries: Retries) {
    let market = packing.market;
    let price_alone_decides = market.offers.comparable && !market.state.settings.scale_up.balancing.enabled;
    let start = (price_alone_decides && packing.packer.demand.total().pods <= FEW_PODS).then(|| packing.clone());
    let passed_over = buy_greedily(packing, retries, None);
    let Some(start) = start.filter(|start| packing.bought.len() > start.bought.len() + 1) else { return };
    for opening in passed_over {
        let mut other = start.clone();
        buy_greedily(&mut other, retries, Some(Bias::Opening(opening)));
        if other.is_better_than(packing) {
            *packing = other;
        }
    }
}

/// Buys from other offers only for the pods that `staple` does not take.
pub fn buy_mostly(packing: &mut Packing<'_>, staple: OfferIx) {
    buy_greedily(packing, Retries::Last, Some(Bias::Staple(staple)));
}

/// Returns the offers that lost the first round.
fn buy_greedily(packing: &mut Packing<'_>, retries: Retries, bias: Option<Bias>) -> Vec<OfferIx> {
    let offers = packing.market.offers;
    let mut buyer = Buyer {
        rng: fastrand::Rng::with_seed(packing.market.state.situation.seed),
        packing,
        menus: TiVec::new(),
        best_offer: Vec::new(),
        largest_room: offers.iter().map(|offer| offer.template.room()).max().cloned().unwrap_or_default(),
        careful_rounds: 0,
        shortcut: None,
        bias,
        passed_over: None,
    };
    let has_second_choices = offers.iter().any(|offer| offer.offering.fallback || offer.failed_at.is_some());
    for pass in has_second_choices.then_some(Pass::Preferred).into_iter().chain([Pass::Any]) {
        while !buyer.packing.packer.demand.is_met() && buyer.make_pass(pass, retries) {}
    }
    let is_met = buyer.packing.packer.demand.is_met();
    if let Some(shortcut) = buyer.shortcut.filter(|shortcut| !is_met || shortcut.spent() < buyer.packing.spent() - 1e-9)
    {
        *buyer.packing = shortcut;
    }
    buyer.passed_over.unwrap_or_default()
}

impl Buyer<'_, '_> {
    /// Returns whether another pass could get further, as when a pod's affinity now has its target.
    fn make_pass(&mut self, pass: Pass, retries: Retries) -> bool {
        let before = self.packing.bought.len();
        self.appraise(pass, retries);
        if self.packing.market.chain.mixes() {
            let demand = &self.packing.packer.demand;
            let mut seeds: Vec<_> = demand.open_classes().filter(|class| self.best_offer[*class].is_some()).collect();
            seeds.sort_by_key(|class| {
                Reverse((demand.class(*class).example().priority(), demand.value(*class).to_bits()))
            });
            for seed in seeds {
                while self.packing.packer.demand.left(seed) > 0 && self.mixed_round(seed) {}
            }
        } else {
            while !self.packing.packer.demand.is_met() && self.whole_round() {}
        }
        if self.packing.bought.len() == before {
            return false;
        }
        let open: Vec<_> = self.packing.packer.demand.open_classes().collect();
        self.packing.top_up(&open);
        let demand = &self.packing.packer.demand;
        demand.open_classes().any(|class| demand.class(class).example().has_pod_constraints())
    }

    /// Tries every class on an empty node of every offer, to set the menus and the values.
    fn appraise(&mut self, pass: Pass, retries: Retries) {
        let Packing { market, packer, ceiling, sellers, .. } = &mut *self.packing;
        let (offers, demand) = (market.offers, &mut packer.demand);
        let open: Vec<_> = demand.open_classes().collect();
        let mut values = vec![f64::INFINITY; demand.classes().len()];
        self.best_offer = vec![None; values.len()];
        self.menus = ti_vec![None; offers.len()];

        for group in sellers.clone().unwrap_or_else(|| market.state.groups.keys().collect()) {
            let mut in_order: Vec<_> = offers.of_group(group).filter(|offer| offers[*offer].hold.is_none()).collect();
            in_order.sort_by_key(|offer| offers[*offer].offering.fallback);
            let holds_back = pass == Pass::Preferred && in_order.iter().any(|offer| offers[*offer].offering.fallback);
            let mut served_by_own = vec![false; if holds_back { values.len() } else { 0 }];
            for number in in_order.into_iter().filter(|offer| ceiling.allows(&offers[*offer]).is_ok()) {
                let (offer, weight, mut menu) = (&offers[number], offers.weight(number), Menu::default());
                let failed_at = offer.failed_at.filter(|_| pass == Pass::Preferred && retries == Retries::Last);
                let before = packer.snapshot.checkpoint();
                let node = offer.template.add_to(&mut packer.snapshot, "appraised node");
                for &class in &open {
                    let saw_it_fail =
                        |failed| demand.class(class).example().created.is_some_and(|created| created <= failed);
                    if failed_at.is_some_and(saw_it_fail)
                        || (holds_back && offer.offering.fallback && served_by_own[class])
                    {
                        menu.exclude(class);
                        continue;
                    }
                    let value = weight * demand.request(class).dominant_share(offer.template.room());
                    if (holds_back || value < values[class]) && packer.snapshot.fits(&demand.class(class).probe, node) {
                        if holds_back && !offer.offering.fallback {
                            served_by_own[class] = true;
                        }
                        if value < values[class] {
                            (values[class], self.best_offer[class]) = (value, Some(number));
                        }
                    }
                }
                packer.snapshot.rollback(before);
                self.menus[number] = Some(menu);
            }
        }
        // A pod that fits no empty node may yet fit beside others, and must then count for something.
        demand.set_values(|class| if values[class].is_finite() { values[class] } else { 1e-12 });
    }

    /// The offers that are in the running, each with how many more the limits allow.
    fn contenders(&self) -> impl Iterator<Item = (OfferIx, u32)> + '_ {
        let allowed = |offer: OfferIx| self.packing.ceiling.allows(&self.packing.market.offers[offer]).ok();
        (self.menus.keys())
            .filter(|offer| self.menus[*offer].is_some())
            .filter_map(move |offer| Some((offer, allowed(offer)?)))
    }

    /// Runs the trials, and returns those that placed something.
    fn try_out(&mut self, offers: &[(OfferIx, u32)], seed: Option<ClassId>) -> Vec<(OfferIx, Fit)> {
        let market = self.packing.market;
        let trial = |&(offer, most_nodes): &(OfferIx, u32)| {
            let mut menu = self.menus[offer].clone().unwrap_or_default();
            menu.first = seed;
            Trial { template: market.offers[offer].template.clone(), menu, most_nodes }
        };
        let trials = offers.iter().map(trial).collect();
        let fits = market.planner.fitter.run(&mut self.packing.packer, trials);
        offers.iter().map(|(offer, _)| *offer).zip(fits).filter(|(_, fit)| fit.nodes > 0).collect()
    }

    /// The offers that have room for a pod, likeliest first: the one that sets its value, the few cheapest, and then
    /// the rest by what they would ask for all that is left.
    fn ranked_for(&self, seed: ClassId) -> Vec<(OfferIx, u32)> {
        let (offers, demand) = (self.packing.market.offers, &self.packing.packer.demand);
        let takes_seed = |offer: &OfferIx| {
            offers[*offer].template.room().covers(demand.request(seed))
                && self.menus[*offer].as_ref().is_some_and(|menu| menu.allows(seed))
        };
        let mut ranked: Vec<_> = self.contenders().map(|(offer, _)| offer).filter(takes_seed).collect();
        if ranked.len() > SHORTLIST {
            ranked.sort_by_cached_key(|offer| (Some(*offer) != self.best_offer[seed], offers.weight(*offer).to_bits()));
            let whole_bill = |offer: OfferIx| {
                offers.weight(offer) * demand.total().dominant_share(offers[offer].template.room()).max(1.0)
            };
            ranked[SHORTLIST / 3..].sort_by_cached_key(|offer| whole_bill(*offer).to_bits());
            ranked[..SHORTLIST].sort_unstable();
        }
        ranked.into_iter().map(|offer| (offer, 1)).collect()
    }

    /// The nodes to choose from for a pod: those of the first shortlist in which any takes it.
    fn options_for(&mut self, seed: ClassId) -> Vec<(OfferIx, Fit)> {
        let ranked = self.ranked_for(seed);
        let favourite = match self.bias {
            Some(Bias::Opening(offer) | Bias::Staple(offer)) => ranked.iter().find(|(each, _)| *each == offer),
            None => None,
        };
        self.bias.take_if(|bias| matches!(bias, Bias::Opening(_)));
        let shortlists = favourite.map(std::slice::from_ref).into_iter().chain(ranked.chunks(SHORTLIST));
        shortlists.map(|shortlist| self.try_out(shortlist, Some(seed))).find(|it| !it.is_empty()).unwrap_or_default()
    }

    fn mixed_round(&mut self, seed: ClassId) -> bool {
        let (options, market) = (self.options_for(seed), self.packing.market);
        let Some((winner, fit)) = market.chain.pick(market.offers, &options, &mut self.rng) else { return false };
        self.note_shortcut(&options, *winner, seed);
        self.passed_over
            .get_or_insert_with(|| options.iter().map(|(offer, _)| *offer).filter(|it| it != winner).collect());

        let others = options.iter().filter(|(offer, _)| offer != winner && market.offers.comparable);
        let runner_up = others.map(|(offer, fit)| fit.value / market.offers.weight(*offer)).reduce(f64::max);
        let least =
            (fit.value * KEEP_GOING).min(runner_up.map_or(f64::MAX, |rate| rate * market.offers.weight(*winner)));
        let (peers, mut touched) = (self.peers_of(*winner), Vec::new());
        let mut next = self.buy_one(*winner, &peers, Some(seed), 0.0, fit.value);
        let mut least_run = (self.nodes_to_come() / LEAST_RUN.0) as u32;
        while let Some(load) = next.take() {
            touched.extend(self.touched_by(&load));
            if self.nodes_to_come() < 2.0 && self.careful_rounds < CAREFUL_ROUNDS {
                self.careful_rounds += 1;
            } else if !self.packing.packer.demand.is_met() {
                let least = if least_run > 0 { least.min(fit.value * LEAST_RUN.1) } else { least };
                least_run = least_run.saturating_sub(1);
                next = self.buy_one(*winner, &peers, None, least, fit.value);
            }
        }
        self.finish_round(touched)
    }

    /// How many of the largest nodes the pods that are left would fill.
    fn nodes_to_come(&self) -> f64 {
        self.packing.packer.demand.total().dominant_share(&self.largest_room)
    }

    fn note_shortcut(&mut self, options: &[(OfferIx, Fit)], winner: OfferIx, seed: ClassId) {
        let (offers, left) = (self.packing.market.offers, self.packing.packer.demand.total().pods);
        let finishers = options.iter().filter(|(_, fit)| fit.requests.pods == left).map(|(offer, _)| *offer);
        let cheapest = finishers.min_by_key(|offer| (offers.weight(*offer).to_bits(), *offer != winner));
        let Some(offer) = cheapest.filter(|offer| *offer != winner && offers.comparable) else { return };
        if self.shortcut.as_ref().is_none_or(|known| self.packing.spent() + offers.weight(offer) < known.spent()) {
            let (mut shortcut, mut menu) = (self.packing.clone(), self.menus[offer].clone().unwrap_or_default());
            menu.first = Some(seed);
            shortcut.buy_filled(offer, &mut menu, |_| true);
            self.shortcut = Some(shortcut);
        }
    }

    fn whole_round(&mut self) -> bool {
        let (market, contenders) = (self.packing.market, self.contenders().collect::<Vec<_>>());
        let options = market.chain.cheapest_of_each_group(market.offers, self.try_out(&contenders, None));
        let Some((winner, fit)) = market.chain.pick(market.offers, &options, &mut self.rng) else { return false };
        let (peers, usual, mut touched) = (self.peers_of(*winner), fit.value / f64::from(fit.nodes), Vec::new());
        // With similar groups taking turns, the winner's own maximum is no longer the end.
        let most = if peers.len() > 1 { u32::MAX } else { fit.nodes };
        for _ in 0..most {
            let Some(load) = self.buy_one(*winner, &peers, None, 0.0, usual) else { break };
            touched.extend(self.touched_by(&load));
        }
        self.finish_round(touched)
    }

    /// The classes of a load, and those that have to be near its pods and must not buy nodes of their own.
    fn touched_by<'c>(&'c self, load: &'c Load) -> impl Iterator<Item = ClassId> + 'c {
        load.pods.iter().map(|(class, _)| *class).chain(self.packing.packer.demand.followers_of(load))
    }

    fn finish_round(&mut self, mut touched: Vec<ClassId>) -> bool {
        if touched.is_empty() {
            return false;
        }
        touched.sort_unstable();
        touched.dedup();
        self.packing.top_up(&touched);
        true
    }

    /// The winner, and the offers that it is balanced with.
    fn peers_of(&self, winner: OfferIx) -> Vec<OfferIx> {
        let (offers, rules) = (self.packing.market.offers, &self.packing.market.state.settings.scale_up.balancing);
        if !rules.enabled {
            return vec![winner];
        }
        let is_peer =
            |other: &OfferIx| *other == winner || balancing::are_similar(&offers[winner], &offers[*other], rules);
        self.contenders().map(|(offer, _)| offer).filter(is_peer).collect()
    }

    /// Buys a node worth at least `least` from the smallest of the peers whose node is about as good as `usual`.
    fn buy_one(
        &mut self,
        winner: OfferIx,
        peers: &[OfferIx],
        seed: Option<ClassId>,
        least: f64,
        usual: f64,
    ) -> Option<Load> {
        let mut peers = peers.to_vec();
        peers.sort_by_key(|offer| self.packing.ceiling.size(self.packing.market.offers[*offer].group));
        let left = self.packing.packer.demand.total().pods;
        peers.into_iter().find_map(|offer| {
            let menu = self.menus[offer].as_mut()?;
            menu.first = seed;
            let will_do =
                |load: &Load| offer == winner || load.value >= usual * SIMILAR_ENOUGH || load.requests.pods == left;
            self.packing.buy_filled(offer, menu, |load| load.value >= least && will_do(load))
        })
    }
}

//! Finding what must be bought before some nodes can be replaced, if anything.

use rustc_hash::FxHashSet;
use tidewater_sim::NodeId;
use tidewater_sim::packing::Class;

use super::Queue;
use super::due::Member;
use crate::Memory;
use crate::plan::{Fate, Keep, NodeState, Purchase, PurchaseCause, Snag};
use crate::planner::feedback::disruptions::bought_for;
use crate::planner::forecast::{Forecast, ForecastNode};
use crate::planner::needs::Shortfall;
use crate::planner::scale_down::Fates;
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::scale_down::judge::{Judge, Proposal};
use crate::planner::scale_up::{Packing, buy_replacements, cheapest_offer};
use crate::planner::state::GroupIx;
use crate::planner::state::usage::evictees;

/// All that the rehearsals of one group share.
pub struct Rehearsal<'a> {
    pub judge: &'a Judge<'a>,
    forecast: &'a Forecast,
    group: GroupIx,
    /// The forecast's nodes, without those that go or that another disruption has bought.
    nodes: Vec<ForecastNode>,
    shunned: &'a FxHashSet<NodeId>,
    /// The groups to buy from if the nodes' own will not do.
    others: Vec<GroupIx>,
    /// Whether room that seemed enough has turned out not to be, so that only empty nodes are counted on.
    distrusts_room: bool,
}

pub enum Verdict<'a> {
    Passes(Proposal<'a>, Vec<Purchase>),
    /// A node is on its way that may be all that is needed, such as one that was ordered before a restart.
    Waits,
    Blocked(Snag),
}

impl<'a> Rehearsal<'a> {
    pub fn new(
        judge: &'a Judge<'a>,
        forecast: &'a Forecast,
        queue: &Queue<'_>,
        shunned: &'a FxHashSet<NodeId>,
        failing: &[GroupIx],
        fates: &Fates,
        memory: &Memory,
    ) -> Self {
        let state = judge.market.state;
        let (mut taken, mut busy) = (FxHashSet::default(), FxHashSet::default());
        for disruption in memory.disruptions.iter().filter(|disruption| disruption.is_under_way()) {
            taken.extend(disruption.remove.iter().filter_map(|name| state.snapshot.node_id(name)));
            for instance in bought_for(state, disruption, memory) {
                taken.extend(instance.node);
                busy.insert(instance.group);
            }
        }
        let is_free = |node: &&ForecastNode| match node.is_to_come() {
            true => !node.group.is_some_and(|group| busy.contains(&group)),
            false => {
                node.works() && !taken.contains(&node.id) && !matches!(fates.get(&node.id), Some(Fate::Removed(_)))
            }
        };
        let was_too_tight = |member: &Member<'_>| memory.given_up.contains_key(member.instance.name);
        let has_failed = memory.groups.get(queue.name).is_some_and(|group| group.rotation.stop.is_some());
        Self {
            judge,
            forecast,
            group: queue.group,
            nodes: forecast.nodes.iter().filter(is_free).copied().collect(),
            shunned,
            others: state.groups.keys().filter(|group| *group != queue.group && !failing.contains(group)).collect(),
            distrusts_room: has_failed || queue.members.iter().any(was_too_tight),
        }
    }

    /// The pods go to nodes that stay if they fit there, and else to new nodes of the same group. Another group is used
    /// only if the group is to shrink or its new nodes cannot run them. At a limit, they may go to nodes that are due.
    pub fn of(&self, old: &[&'a Member<'a>]) -> Verdict<'a> {
        let state = self.judge.market.state;
        let remove: Vec<_> = old.iter().filter_map(|member| member.candidate.as_ref().ok()).collect();
        let pass = |nodes: &dyn Fn(&ForecastNode) -> bool, sellers: &[GroupIx]| {
            let (proposal, purchases) = self.pass(old[0], &remove, nodes, sellers)?;
            Ok::<_, Keep>(Verdict::Passes(proposal, purchases))
        };
        let (is_too_large, is_at_maximum) = (state.is_above_maximum(self.group), state.is_at_maximum(self.group));
        let mut unclaimed = self.nodes.iter().filter(|node| node.is_to_come() && !node.awaited);
        if unclaimed.clone().any(|node| node.group == Some(self.group)) {
            return Verdict::Waits;
        }
        // A full group loses a node before it gets one, so it must have got back all that it has lost.
        let mut own = state.instances_of(&state.groups[self.group]).filter(|_| is_at_maximum && !is_too_large);
        match own.find(|instance| instance.counts() && instance.state != NodeState::Ready) {
            Some(dead) if matches!(dead.state, NodeState::Unready | NodeState::Overdue) => {
                return Verdict::Blocked(Snag::Unsound(dead.name.to_owned()));
            }
            Some(_) => return Verdict::Waits,
            None => {}
        }

        let is_trusted =
            |node: &ForecastNode| !self.distrusts_room || evictees(&self.forecast.snapshot, node.id).next().is_none();
        let is_fresh = |node: &ForecastNode| !self.shunned.contains(&node.id) && is_trusted(node);
        if let Ok(verdict) = pass(&is_fresh, &[]) {
            return verdict;
        }
        // An unneeded node may have gone by the time that the new ones work.
        let stays = |node: &ForecastNode| is_fresh(node) && !self.judge.will_be_soft_tainted(node.id);
        let buying = |sellers: &[GroupIx]| pass(&stays, sellers).or_else(|_| pass(&|_| false, sellers));
        let snag = match (buying(&[self.group]), self.obstacle()) {
            (Ok(verdict), _) => return verdict,
            (Err(_), Some(snag)) if !is_too_large && !matches!(&snag, Snag::Held(hold) if hold.until.is_none()) => snag,
            _ if unclaimed.any(|node| node.group.is_some_and(|it| self.others.contains(&it))) => return Verdict::Waits,
            (Err(_), obstacle) => match buying(&self.others) {
                Ok(verdict) => return verdict,
                Err(keep) => obstacle.filter(|_| !is_too_large).unwrap_or(Snag::Kept(keep)),
            },
        };
        let goes_first = (is_at_maximum || matches!(snag, Snag::Limit(_))).then(|| pass(&|_| true, &[]).ok());
        goes_first.flatten().unwrap_or(Verdict::Blocked(snag))
    }

    /// Why the group can buy nothing at all.
    fn obstacle(&self) -> Option<Snag> {
        let market = self.judge.market;
        let obstacles = market.offers.of_group(self.group).map(|offer| &market.offers[offer]).map(|offer| {
            let limit = market.ceiling.allows(offer).err();
            limit.map(Snag::Limit).or_else(|| offer.hold.clone().map(Snag::Held))
        });
        obstacles.collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    /// Packs the pods onto some of the working nodes, buys from `sellers` for the rest, and asks the judge.
    fn pass(
        &self,
        first: &Member<'_>,
        remove: &[&'a Candidate<'a>],
        takes_pods: &dyn Fn(&ForecastNode) -> bool,
        sellers: &[GroupIx],
    ) -> Result<(Proposal<'a>, Vec<Purchase>), Keep> {
        let (market, mut snapshot) = (self.judge.market, self.forecast.snapshot.clone());
        let pods = remove.iter().flat_map(|old| evictees(&self.forecast.snapshot, old.id()));
        let pods: Vec<_> = pods.map(|pod| pod.replacement()).collect();
        remove.iter().for_each(|old| old.take_out_of(&mut snapshot));
        let classes = snapshot.classify(&pods).into_iter().map(|(probe, pods)| Class { probe, pods }).collect();
        let nodes = self.nodes.iter().filter(|node| node.works() && snapshot.has_node(node.id) && takes_pods(node));
        let nodes = nodes.copied().collect();

        let mut packing = Packing::new(market, snapshot, nodes, classes, self.forecast.expendables.clone());
        packing.sellers = Some(sellers.to_vec());
        packing.fill_nodes();
        buy_replacements(&mut packing, PurchaseCause::Rotation);
        if let Some(class) = packing.packer.demand.open_classes().next() {
            let pod = packing.packer.demand.class(class).example().key.clone();
            return Err(Keep::NoRoom { pod, rejection: None });
        }
        // A minimum or headroom may need nodes that no pod does, up to as much as goes.
        let gone = remove.iter().map(|old| old.node.allocatable.bulk()).fold(0, i64::saturating_add);
        let old: FxHashSet<_> = remove.iter().map(|old| old.id()).collect();
        let (mut made_up, mut spares, is_old) = (0i64, 0, |node| old.contains(&node));
        loop {
            let buy = packing.bought.iter().map(|bought| bought.offer).collect();
            let proposal = Proposal { reason: first.cause, remove: remove.to_vec(), buy };
            let keep = match self.judge.pass(&[&proposal]) {
                Ok(_) => return Ok((proposal, packing.purchases())),
                Err(keep) => keep,
            };
            let may_help = matches!(keep, Keep::Minimum { .. } | Keep::Headroom) && sellers.contains(&self.group);
            let spare = may_help && (made_up < gone || spares < remove.len());
            // The judge is dear, so what is plainly lacking is bought in one step.
            let bought = packing.nodes.iter().filter(|node| node.is_to_come());
            let nodes: Vec<_> =
                self.forecast.nodes.iter().filter(|node| !is_old(node.id)).chain(bought).copied().collect();
            let short = Shortfall::of(market, self.group, &packing.packer.snapshot, &nodes);
            let lacking =
                remove.len().saturating_sub(packing.bought.len()).min(short.minimum.max(short.spare_nodes) as usize);
            for _ in 0..lacking.max(1) {
                let offer = cheapest_offer(&packing, self.group).filter(|_| spare).ok_or_else(|| keep.clone())?;
                packing.buy_empty(offer);
                made_up = made_up.saturating_add(market.offers[offer].template.node().allocatable.bulk().max(1));
                spares += 1;
            }
        }
    }
}

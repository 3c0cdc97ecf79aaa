//! Scale-down: gives every Node its fate.
//!
//! `eligibility` finds the nodes that nothing forbids removing. The `methods` propose disruptions of those. So does
//! `rotation`. The `judge` passes a proposal or not, and `batch` begins the removals that are due and have their turn.

mod batch;
pub mod eligibility;
pub mod evictions;
pub mod judge;
mod marks;
mod methods;
mod queue;
pub mod rotation;
pub mod timing;
pub mod volumes;

use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_sim::NodeId;

use self::eligibility::Candidate;
use self::judge::{Judge, Trial};
use self::rotation::Queues;
use super::draft::Draft;
use super::feedback::disruptions::bought_for;
use super::forecast::{Forecast, has_removal_marks};
use super::scale_up::Market;
use super::state::{GroupIx, InstanceInfo, NodeInfo};
use crate::memory::{Disruption, Phase};
use crate::plan::{Blocker, Fate, Keep, NodeState, Wait};

/// The fate of every Node.
pub type Fates = FxHashMap<NodeId, Fate>;

pub fn plan(market: &Market<'_>, forecast: &Forecast, draft: &mut Draft) -> Fates {
    let (state, present) = (market.state, forecast.without_arrivals(market.state));
    let mut trial = Trial::new(market, &present);
    let (consolidation, queues) = (draft.memory.consolidation().cloned(), Queues::survey(state, draft));
    let screen = Screen::new(market, forecast, &trial, queues.on_trial(), draft);
    let shunned = &screen.spares | &queues.shunned(state);

    let (mut fates, mut candidates) = (Fates::default(), Vec::new());
    for node in &state.nodes {
        match screen.candidate(node, draft) {
            Ok(candidate) => candidates.push(candidate),
            Err(fate) => _ = fates.insert(node.id, fate),
        }
    }
    let mut proposals =
        methods::unneeded::propose(&mut trial, &present, &shunned, &candidates, &mut fates, &draft.memory);
    for proposal in proposals.iter_mut().filter(|proposal| proposal.reason.is_rotation()) {
        proposal.reason = queues.cause_of(proposal.remove[0].id()).unwrap_or(proposal.reason);
    }
    let soft_tainted = marks::update_timers(state, &fates, &shunned, draft);
    let judge = Judge::new(market, &present, forecast, Some(&soft_tainted));
    batch::begin(&judge, &proposals, &mut fates, draft);
    queues.advance(&judge, forecast, &mut fates, draft);
    methods::payback::watch_demand(state, &mut draft.memory);
    match &consolidation {
        Some(consolidation) => call_off_if_stuck(market, consolidation, &fates, draft),
        None => {
            let unproven = [queues.on_trial(), queues.failing(state.now)].concat();
            methods::cheaper::propose(&judge, &trial, forecast, &unproven, &mut fates, draft);
        }
    }
    draft.plan.replacement = draft.memory.consolidation().and_then(Disruption::as_replacement);
    marks::update_taints(state, &fates, &soft_tainted, draft);
    fates
}

/// What keeps a node in this plan, beyond the rules of [`eligibility`].
struct Screen<'a> {
    market: &'a Market<'a>,
    /// The groups whose new nodes have yet to show that they work.
    on_trial: Vec<GroupIx>,
    /// The nodes on which pods are about to land.
    awaited: FxHashSet<NodeId>,
    /// The nodes that the replacements under way have bought, while they are empty.
    replacements: FxHashSet<NodeId>,
    /// The empty nodes that are a group's headroom.
    spares: FxHashSet<NodeId>,
}

impl<'a> Screen<'a> {
    fn new(
        market: &'a Market<'a>,
        forecast: &Forecast,
        trial: &Trial<'_>,
        on_trial: Vec<GroupIx>,
        draft: &Draft,
    ) -> Self {
        let state = market.state;
        let under_way = draft.memory.disruptions.iter().filter(|disruption| disruption.is_under_way());
        let bought = under_way.flat_map(|disruption| bought_for(state, disruption, &draft.memory));
        let replacements: FxHashSet<_> =
            bought.filter(|it| draft.memory.newcomers.contains_key(&it.key)).filter_map(|it| it.node).collect();
        let rank = |node| {
            let price = |instance: &InstanceInfo<'_>| instance.price.as_ref().map(|price| price.hourly.to_bits());
            let instance = state.instance_of(node);
            let is_replaced = instance.is_some_and(|instance| draft.memory.replacing(instance.name).is_some());
            (is_replaced, replacements.contains(&node), instance.map(|instance| (price(instance), instance.name)))
        };
        Self {
            market,
            on_trial,
            awaited: forecast.nodes.iter().filter(|node| node.awaited).map(|node| node.id).collect(),
            spares: trial.baseline.spares(market, &trial.snapshot, rank).into_iter().collect(),
            replacements,
        }
    }

    /// The node as a candidate, or else its fate.
    fn candidate(&self, node: &'a NodeInfo, draft: &mut Draft) -> Result<Candidate<'a>, Fate> {
        if matches!(node.state, NodeState::Leaving | NodeState::Gone) {
            return Err(Fate::Leaving);
        }
        let state = self.market.state;
        let replacing = draft.memory.replacing(&state.snapshot.node(node.id).name).map(|it| (it.phase, it.began));
        let candidate = self.check(node, replacing.is_some(), draft).map_err(|keep| {
            if let Keep::Pod { blocker: Blocker::SystemPod(until) | Blocker::Regretted(until), .. } = keep {
                draft.wake_at(until);
            }
            Fate::Kept(keep)
        })?;
        match replacing {
            Some((Phase::Buying, since)) => Err(Fate::Unneeded { since, due: state.now, wait: Wait::Replacement }),
            _ => Ok(candidate),
        }
    }

    fn check(&self, node: &'a NodeInfo, is_replaced: bool, draft: &Draft) -> Result<Candidate<'a>, Keep> {
        let state = self.market.state;
        let (instance, real) = (eligibility::standing(state, node)?, state.snapshot.node(node.id));
        if node.state == NodeState::Starting {
            return Err(Keep::Coming { until: instance.deadline });
        }
        let goes_to_save_money = node.state == NodeState::Ready && !is_replaced;
        if goes_to_save_money {
            node.usage.within_threshold(
                &real.allocatable,
                &state.groups[instance.group].spec.options,
                state.settings,
            )?;
        }
        let candidate = eligibility::contents(state, node, instance)?;
        if let Some((until, pod)) = candidate.regretted(state, &draft.memory).filter(|_| goes_to_save_money) {
            return Err(Keep::Pod { pod, blocker: Blocker::Regretted(until) });
        }
        let given_up = draft
            .memory
            .given_up
            .get(instance.name)
            .filter(|it| state.now < it.until && !(it.too_tight && is_replaced));
        if let Some(given_up) = given_up {
            Err(Keep::GaveUp { cause: given_up.cause.clone(), until: given_up.until })
        } else if has_removal_marks(real) {
            Err(Keep::GaveUp { cause: "an interrupted removal is being undone".to_owned(), until: state.now })
        } else if self.awaited.contains(&node.id) {
            Err(Keep::Awaited)
        } else if self.spares.contains(&node.id) && !is_replaced {
            Err(Keep::Headroom)
        } else if goes_to_save_money && !candidate.is_empty() && self.on_trial.contains(&instance.group) {
            Err(Keep::Canary)
        } else if self.replacements.contains(&node.id) {
            Err(Keep::Destination)
        } else {
            Ok(candidate)
        }
    }
}

/// Ends a consolidation whose old nodes cannot go after all.
fn call_off_if_stuck(Market { state, .. }: &Market<'_>, consolidation: &Disruption, fates: &Fates, draft: &mut Draft) {
    let mut old = consolidation.remove.iter().filter_map(|name| fates.get(&state.snapshot.node_id(name)?));
    if old.all(|fate| matches!(fate, Fate::Kept(keep) if !marks::is_passing(keep, state))) {
        consolidation.remove.iter().for_each(|node| draft.memory.call_off(node));
        draft.wake_soon();
    }
}

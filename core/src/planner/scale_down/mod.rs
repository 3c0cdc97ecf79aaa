//! Scale-down: gives every Node its fate.
//!
//! `eligibility` finds the nodes that nothing forbids removing. The `methods` propose disruptions of those. The `judge`
//! passes a proposal or not, and `batch` begins the removals that are due and have their turn.

mod batch;
pub mod eligibility;
pub mod evictions;
pub mod judge;
mod marks;
mod methods;
mod timing;
pub mod volumes;

use rustc_hash::{FxHashMap, FxHashSet};
use tidewater_sim::NodeId;

use self::eligibility::Candidate;
use self::judge::{Judge, Trial};
use super::draft::Draft;
use super::forecast::{Forecast, has_removal_marks};
use super::scale_up::Market;
use super::state::{InstanceInfo, NodeInfo};
use crate::memory::{Disruption, Phase};
use crate::plan::{Blocker, Fate, Keep, NodeState, Wait};

/// The fate of every Node.
pub type Fates = FxHashMap<NodeId, Fate>;

pub fn plan(market: &Market<'_>, forecast: &Forecast, draft: &mut Draft) -> Fates {
    let (state, present) = (market.state, forecast.without_arrivals(market.state));
    let mut trial = Trial::new(market, &present);
    let consolidation = draft.memory.consolidation().cloned();
    let screen = Screen::new(market, forecast, &trial, consolidation.as_ref(), draft);

    let (mut fates, mut candidates) = (Fates::default(), Vec::new());
    for node in &state.nodes {
        match screen.candidate(node, draft) {
            Ok(candidate) => candidates.push(candidate),
            Err(fate) => _ = fates.insert(node.id, fate),
        }
    }
    let proposals =
        methods::unneeded::propose(&mut trial, &present, &screen.spares, &candidates, &mut fates, &draft.memory);
    let soft_tainted = marks::update_timers(state, &fates, &screen.spares, draft);
    let judge = Judge::new(market, &present, forecast, Some(&soft_tainted));
    batch::begin(&judge, &proposals, &mut fates, draft);
    match &consolidation {
        Some(consolidation) => call_off_if_stuck(market, consolidation, &fates, draft),
        None => methods::cheaper::propose(&judge, &trial, forecast, &mut fates, draft),
    }
    draft.plan.replacement = draft.memory.consolidation().and_then(Disruption::as_replacement);
    marks::update_taints(state, &fates, &soft_tainted, draft);
    fates
}

/// What keeps a node in this plan, beyond the rules of [`eligibility`].
struct Screen<'a> {
    market: &'a Market<'a>,
    consolidation: Option<&'a Disruption>,
    /// The nodes on which pods are about to land.
    awaited: FxHashSet<NodeId>,
    /// The nodes that the consolidation under way has bought, while they are empty.
    replacements: FxHashSet<NodeId>,
    /// The empty nodes that are a group's headroom.
    spares: FxHashSet<NodeId>,
}

impl<'a> Screen<'a> {
    fn new(
        market: &'a Market<'a>,
        forecast: &Forecast,
        trial: &Trial<'_>,
        consolidation: Option<&'a Disruption>,
        draft: &Draft,
    ) -> Self {
        let state = market.state;
        let is_replacement = |instance: &&InstanceInfo<'_>| {
            consolidation
                .is_some_and(|it| draft.memory.newcomers.get(&instance.key).is_some_and(|new| new.seen >= it.began))
        };
        let replacements: FxHashSet<_> =
            state.instances.iter().filter(is_replacement).filter_map(|it| it.node).collect();
        let rank = |node| {
            let price = |instance: &InstanceInfo<'_>| instance.price.as_ref().map(|price| price.hourly.to_bits());
            (replacements.contains(&node), state.instance_of(node).map(|instance| (price(instance), instance.name)))
        };
        Self {
            market,
            consolidation,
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
        let replacing = self.consolidation.filter(|it| it.removes(&state.snapshot.node(node.id).name));
        let candidate = self.check(node, replacing.is_some(), draft).map_err(|keep| {
            if let Keep::Pod { blocker: Blocker::SystemPod(until) | Blocker::Regretted(until), .. } = keep {
                draft.wake_at(until);
            }
            Fate::Kept(keep)
        })?;
        match replacing.filter(|consolidation| consolidation.phase == Phase::Buying) {
            Some(it) => Err(Fate::Unneeded { since: it.began, due: state.now, wait: Wait::Replacement }),
            None => Ok(candidate),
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
        } else if self.spares.contains(&node.id) {
            Err(Keep::Headroom)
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

//! Judging a deletion again while it is carried out, on a snapshot that holds freshly read objects.

use rustc_hash::FxHashMap;
use tidewater_sim::{Pod, Snapshot};

use super::Planner;
use super::draft::Draft;
use super::feedback::instances::check_disposable;
use super::forecast::Forecast;
use super::offers::Offers;
use super::scale_down::eligibility::{self, Candidate};
use super::scale_down::evictions::{self, Rules};
use super::scale_down::judge::{Judge, Proposal};
use super::scale_down::volumes;
use super::scale_up::{self, Market};
use super::state::usage::{evictees, has_had_its_time, is_workload, workload_of};
use super::state::{ClusterState, Givens, NodeInfo};
use super::surge::{self, Departure, Surge};
use crate::Situation;
use crate::names::SAFE_TO_EVICT;
use crate::plan::{Blocker, Halt, Keep, NodeState, Removal, RemovalCause};

/// What is to be judged again.
pub enum Look {
    Removal(Box<Removal>, Stage),
    /// The deletion of the instance with this key, which has no Node.
    Cleanup(String),
}

/// How far a removal has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// No pod is evicted yet.
    Tainted,
    /// Some may be, and more are about to be.
    Draining,
    /// All are, and claims or the instance are about to be deleted.
    Drained,
}

/// Why a deletion may not go on.
#[derive(Debug)]
pub enum Objection {
    /// For now: it is about what we can see, and not about the node.
    Passing(String),
    Final(String),
}

impl From<Keep> for Objection {
    fn from(keep: Keep) -> Self {
        match keep {
            Keep::Halted { halt: Halt::StaleView { .. } } | Keep::StaleInventory { .. } => {
                Self::Passing(keep.to_string())
            }
            _ => Self::Final(keep.to_string()),
        }
    }
}

fn object<T>(cause: impl Into<String>) -> Result<T, Objection> {
    Err(Objection::Final(cause.into()))
}

impl Planner<'_> {
    /// Whether a deletion that is under way may go on. Returns the pods that have yet to be started elsewhere.
    pub(crate) fn confirm(
        &self,
        snapshot: &Snapshot,
        situation: &Situation,
        look: &Look,
    ) -> Result<Vec<Surge>, Objection> {
        let mut situation = situation.clone();
        match look {
            Look::Removal(removal, _) => _ = situation.removing.remove(&removal.node),
            Look::Cleanup(key) => _ = situation.busy.remove(key),
        }
        let givens = Givens::new(snapshot, &situation, self.settings);
        let state = ClusterState::new(&givens);
        match look {
            Look::Removal(removal, stage) => self.confirm_removal(&state, removal, *stage),
            Look::Cleanup(key) => match state.instances.iter().find(|instance| instance.key == *key) {
                Some(instance) if instance.node.is_some() => object("it has just joined"),
                Some(instance) => Ok(check_disposable(&state, instance).map(|()| Vec::new())?),
                None => Ok(Vec::new()),
            },
        }
    }

    /// The key of a node's instance, if nothing on the node would stop its removal and no data would go with it.
    pub(crate) fn vacant_instance(&self, snapshot: &Snapshot, situation: &Situation, node: &str) -> Option<String> {
        // Nobody drains a Node that is deleted, so its pods have no successors that would satisfy their budgets.
        let mut settings = self.settings.clone();
        settings.drain.surge_single_replicas = false;
        let givens = Givens::new(snapshot, situation, &settings);
        let state = ClusterState::new(&givens);
        let info = state.node_named(node)?;
        let instance = state.instance_of(info.id)?;
        // A halt delays the deletion, but says nothing about the node.
        let is_free = matches!(
            eligibility::standing(&state, info),
            Ok(_) | Err(Keep::Halted { .. } | Keep::StaleInventory { .. })
        );
        let candidate = eligibility::contents(&state, info, instance).ok()?;
        (is_free && candidate.unfinished.is_none() && state.data_on(instance).is_empty()).then(|| instance.key.clone())
    }

    fn confirm_removal(
        &self,
        state: &ClusterState<'_>,
        removal: &Removal,
        stage: Stage,
    ) -> Result<Vec<Surge>, Objection> {
        let Some(info) = state.node_named(&removal.node) else { return object("its Node is gone") };
        let (id, instance) = (info.id, eligibility::standing(state, info)?);
        if instance.listing.is_none_or(|listing| listing.id != removal.instance.id) {
            return object("it is another instance now");
        }
        let is_dead = removal.cause == RemovalCause::Unready;
        if is_dead && instance.state != NodeState::Unready {
            return object("it works again");
        }
        let rules = Rules::new(state, !is_dead);
        let was_evicted =
            |pod| stage != Stage::Tainted && removal.moves.iter().any(|it| it.workload == workload_of(pod));
        for pod in state.snapshot.pods_on(id).filter(|pod| is_workload(pod)) {
            let is_planned = removal.moves.iter().any(|planned| planned.pod.uid == pod.uid);
            // A pod that tolerates every taint is scheduled even to a dead node. It never starts, so nothing is lost.
            if is_dead && !is_planned && !pod.running && pod.owner().is_some() && !is_protected(pod) {
                continue;
            }
            let has_come_back = !is_planned && rules.may_come_back(pod) && was_evicted(pod);
            if pod.deleted.is_some() {
                if stage == Stage::Drained && !has_had_its_time(pod, state.now, is_dead) {
                    return Err(Objection::Passing(format!("pod {} is still ending", pod.key)));
                }
            } else if (is_planned && stage != Stage::Drained) || has_come_back {
                check_evictable(&rules, pod)?;
            } else {
                return object(format!("pod {} has landed on it", pod.key));
            }
        }
        volumes::check_losses(state, instance, state.snapshot.node(id), removal)?;
        for release in &removal.releases {
            let exists = state.snapshot.claim(&release.claim).is_some_and(|claim| claim.metadata.uid == release.uid);
            if exists && volumes::pinned_claims(state, instance).all(|claim| claim != release.claim) {
                return object(format!("claim {} can be used on another node now", release.claim));
            }
        }
        match stage {
            Stage::Tainted if !is_dead && instance.state != NodeState::Ready => {
                object(format!("it is {} now", instance.state))
            }
            Stage::Tainted => {
                self.confirm_unneeded(state, &eligibility::contents(state, info, instance)?, removal.cause)
            }
            Stage::Draining => Ok(()),
            Stage::Drained => check_budgets(state.snapshot, evictees(state.snapshot, id).map(|pod| &**pod)),
        }?;
        due_surges(state, info, &rules, removal)
    }

    /// Before the first eviction the judge is asked again, on a forecast that is made as a plan's is.
    fn confirm_unneeded(
        &self,
        state: &ClusterState<'_>,
        candidate: &Candidate<'_>,
        reason: RemovalCause,
    ) -> Result<(), Objection> {
        if let Some(wait) = candidate.wait(&FxHashMap::default()) {
            return object(format!("it can go only {wait}"));
        }
        let mut draft = Draft::new(state);
        let offers = Offers::list(state, &mut draft);
        let market = Market::open(self, state, &offers, &mut draft);
        let forecast =
            scale_up::without_buying(&market, Forecast::new(&market, &draft.memory), candidate.id(), &mut draft);
        if forecast.nodes.iter().any(|node| node.id == candidate.id() && node.awaited) {
            return Err(Keep::Awaited.into());
        }
        let (present, proposal) =
            (forecast.without_arrivals(state), Proposal { reason, remove: vec![candidate], buy: Vec::new() });
        Judge::new(&market, &present, &forecast, None).pass(&[&proposal])?;
        Ok(())
    }
}

/// A pod can come to need a surge during a drain, as by turning ready. But one that was promised a surge gets no gap.
fn due_surges(
    state: &ClusterState<'_>,
    node: &NodeInfo,
    rules: &Rules<'_>,
    removal: &Removal,
) -> Result<Vec<Surge>, Objection> {
    let mut due = Vec::new();
    for pod in evictees(state.snapshot, node.id) {
        let was_promised = || removal.single_replicas.iter().any(|it| it.pod == pod.key && it.gap.is_none());
        match surge::departure(state, node, rules, pod) {
            Some(Departure::Surge(surge)) => due.push(surge),
            Some(Departure::AfterRollout) => {
                return Err(Objection::Passing(format!("pod {} {}", pod.key, Blocker::RollingOut)));
            }
            Some(Departure::Gap(cause)) if was_promised() => {
                return object(format!("pod {} can no longer be started elsewhere first: {cause}", pod.key));
            }
            Some(Departure::Gap(_)) | None => {}
        }
    }
    Ok(due)
}

fn is_protected(pod: &Pod) -> bool {
    pod.annotation(SAFE_TO_EVICT).is_some_and(|value| value != "true")
}

fn check_evictable(rules: &Rules<'_>, pod: &Pod) -> Result<(), Objection> {
    if pod.annotation(SAFE_TO_EVICT) == Some("on-completion") {
        return object(format!("pod {} is to be left to finish", pod.key));
    }
    Ok(rules.allow(pod).map_err(|blocker| Keep::Pod { pod: pod.key.clone(), blocker })?)
}

/// The pods that have come back go down with the server, all at once and unseen by the Eviction API. So their budgets
/// must allow that.
fn check_budgets<'a>(snapshot: &Snapshot, pods: impl Iterator<Item = &'a Pod>) -> Result<(), Objection> {
    let mut drawn = FxHashMap::<_, i32>::default();
    for pod in pods {
        let budget =
            evictions::budget_drawn_on(snapshot, pod).map_err(|blocker| Keep::Pod { pod: pod.key.clone(), blocker })?;
        if let Some(budget) = budget {
            let count = drawn.entry(budget.metadata.key()).and_modify(|count| *count += 1).or_insert(1);
            if *count > evictions::allowed_now(budget) {
                return Err(Objection::Passing(format!(
                    "disruption budget {} does not let {} go",
                    budget.metadata.key(),
                    pod.key
                )));
            }
        }
    }
    Ok(())
}

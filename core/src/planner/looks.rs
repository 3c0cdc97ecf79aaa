//! Judging a deletion again while it is carried out, on a snapshot that holds freshly read objects.

use rustc_hash::FxHashMap;
use tidewater_sim::{Pod, Snapshot};

use super::down::evictions::{self, Rules};
use super::down::screen::{self, evictees};
use super::down::{self, volumes};
use super::draft::Draft;
use super::offers::Offers;
use super::outlook::Outlook;
use super::survey::{Member, Survey};
use super::up::{self, Market};
use super::usage::{has_had_its_time, is_workload};
use super::{Planner, upkeep};
use crate::Situation;
use crate::names::SAFE_TO_EVICT;
use crate::plan::{Halt, Keep, NodeState, Removal, RemovalCause};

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
    /// Whether a deletion that is under way may go on.
    pub(crate) fn confirm(&self, snapshot: &Snapshot, situation: &Situation, look: &Look) -> Result<(), Objection> {
        let mut situation = situation.clone();
        match look {
            Look::Removal(removal, _) => _ = situation.removing.remove(&removal.node),
            Look::Cleanup(key) => _ = situation.busy.remove(key),
        }
        let survey = Survey::take(snapshot, &situation, self.settings);
        match look {
            Look::Removal(removal, stage) => self.confirm_removal(&survey, removal, *stage),
            Look::Cleanup(key) => match survey.members.iter().find(|member| member.key == *key) {
                Some(member) if member.node.is_some() => object("it has just joined"),
                Some(member) => Ok(upkeep::check_disposable(&survey, member)?),
                None => Ok(()),
            },
        }
    }

    /// The key of a node's instance, if nothing on the node would stop its removal and no data would go with it.
    pub(crate) fn vacant_instance(&self, snapshot: &Snapshot, situation: &Situation, node: &str) -> Option<String> {
        let survey = Survey::take(snapshot, situation, self.settings);
        let number = survey.machine_named(node)?;
        let standing = screen::standing(&survey, &survey.machines[number]);
        // A halt delays the deletion, but says nothing about the node.
        standing
            .err()
            .filter(|keep| !matches!(keep, Keep::Halted { .. } | Keep::StaleInventory { .. }))
            .is_none()
            .then_some(())?;
        let member = &survey.members[survey.machines[number].member?];
        let candidate = screen::contents(&survey, number, member).ok()?;
        (candidate.unfinished.is_none() && survey.data_on(member).is_empty()).then(|| member.key.clone())
    }

    fn confirm_removal(&self, survey: &Survey<'_>, removal: &Removal, stage: Stage) -> Result<(), Objection> {
        let Some(number) = survey.machine_named(&removal.node) else { return object("its Node is gone") };
        let (id, member) = (survey.machines[number].id, screen::standing(survey, &survey.machines[number])?);
        if member.instance.is_none_or(|instance| instance.id != removal.instance.id) {
            return object("it is another instance now");
        }
        let is_dead = removal.cause == RemovalCause::Unready;
        if is_dead && member.state != NodeState::Unready {
            return object("it works again");
        }
        let rules = Rules::new(survey, !is_dead);
        for pod in survey.snapshot.pods_on(id).filter(|pod| is_workload(pod)) {
            let is_planned = removal.moves.iter().any(|planned| planned.pod.uid == pod.uid);
            let has_come_back = !is_planned && stage != Stage::Tainted && rules.may_come_back(pod);
            if pod.deleted.is_some() {
                if stage == Stage::Drained && !has_had_its_time(pod, survey.now, is_dead) {
                    return Err(Objection::Passing(format!("pod {} is still ending", pod.key)));
                }
            } else if (is_planned && stage != Stage::Drained) || has_come_back {
                check_evictable(&rules, pod)?;
            } else {
                return object(format!("pod {} has landed on it", pod.key));
            }
        }
        volumes::check_losses(survey, member, survey.snapshot.node(id), removal)?;
        match stage {
            Stage::Tainted if !is_dead && member.state != NodeState::Ready => {
                object(format!("it is {} now", member.state))
            }
            Stage::Tainted => self.confirm_unneeded(survey, number, member),
            Stage::Draining => Ok(()),
            Stage::Drained => check_budgets(survey.snapshot, evictees(survey, id).map(|pod| &**pod)),
        }
    }

    /// Before the first eviction, every rule must still hold, and the pods must still have somewhere to go.
    fn confirm_unneeded(&self, survey: &Survey<'_>, number: usize, member: &Member<'_>) -> Result<(), Objection> {
        let candidate = screen::contents(survey, number, member)?;
        if let Some(wait) = candidate.wait(&FxHashMap::default()) {
            return object(format!("it can go only {wait}"));
        }
        let mut draft = Draft::new(survey);
        let offers = Offers::list(survey, &mut draft);
        let mut outlook = Outlook::project(survey, &offers);
        outlook.use_last(member.name);
        let market = Market::open(self, survey, &offers, &mut draft);
        Ok(down::is_still_unneeded(survey, up::settle(&market, outlook, &mut draft), &candidate)?)
    }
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

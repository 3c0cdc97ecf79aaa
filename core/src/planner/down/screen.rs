//! Whether a node may go at all, before asking where its pods would run.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tidewater_sim::wire::Budget;
use tidewater_sim::{Key, Node, NodeId, Pod, Snapshot};

use super::evictions;
use super::volumes::{self, Losses};
use crate::names::{SAFE_TO_EVICT, SCALE_DOWN_DISABLED};
use crate::plan::{Blocker, Keep, NodeState, Wait};
use crate::planner::survey::{Machine, Member, Survey};
use crate::planner::usage::{is_expendable, is_workload};

/// A node that nothing forbids removing.
pub struct Candidate<'a> {
    /// Its place in [`Survey::machines`].
    pub number: usize,
    pub machine: &'a Machine,
    pub member: &'a Member<'a>,
    pub node: &'a Node,
    pub losses: Losses,
    /// The budgets that its evictions draw on, each with how many.
    pub budgets: Vec<(&'a Budget, i32)>,
    /// The [bulk](tidewater_sim::Resources::bulk) of the largest pod that it would evict.
    pub largest_pod: i64,
    /// A pod that has to finish first.
    pub unfinished: Option<&'a Key>,
}

impl Candidate<'_> {
    pub fn id(&self) -> NodeId {
        self.machine.id
    }

    pub fn is_ready(&self) -> bool {
        self.machine.state == NodeState::Ready
    }

    pub fn is_empty(&self) -> bool {
        self.machine.usage.pods() == 0
    }

    /// What would stop the drain if this pod were not replaced during it: a budget of the pod's that allows fewer
    /// evictions than the drain needs.
    pub fn deadlock_without(&self, pod: &Pod, snapshot: &Snapshot) -> Option<Blocker> {
        let overdrawn =
            self.budgets.iter().filter(|(budget, needed)| *needed > budget.status.disruptions_allowed.max(1));
        let mut keys = overdrawn.map(|(budget, _)| budget.metadata.key());
        keys.find(|key| snapshot.budgets_of(pod).any(|own| own.metadata.key() == *key)).map(Blocker::BudgetDeadlock)
    }

    /// Whether a pod uses a claim that is deleted last, so that it cannot run again during the drain.
    fn releases_claim_of(&self, pod: &Pod) -> bool {
        pod.claims().any(|used| self.losses.releases.iter().any(|release| release.claim == used.claim))
    }

    /// What the drain has to wait for, given what other drains have yet to take from the budgets.
    pub fn wait(&self, promised: &FxHashMap<Key, i32>) -> Option<Wait> {
        let lacks = |(budget, needed): &&(&Budget, i32)| {
            let promised = promised.get(&budget.metadata.key()).copied().unwrap_or(0);
            evictions::allowed_now(budget).saturating_sub(promised) < if promised == 0 { 1 } else { *needed }
        };
        let budget = self.budgets.iter().find(lacks).map(|(budget, _)| Wait::Budget(budget.metadata.key()));
        self.unfinished.cloned().map(Wait::Completion).or(budget)
    }
}

/// The rules that do not look at a node's pods. Returns the member that it is.
pub fn standing<'a>(survey: &'a Survey<'a>, machine: &Machine) -> Result<&'a Member<'a>, Keep> {
    let member = &survey.members[machine.member.ok_or(Keep::Unmanaged)?];
    let (down, node) = (&survey.settings.scale_down, survey.snapshot.node(machine.id));
    if !down.enabled || (machine.state == NodeState::Unready && !down.unready_enabled) {
        Err(Keep::Disabled)
    } else if node.annotations.get(SCALE_DOWN_DISABLED).is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        Err(Keep::Annotated)
    } else if member.instance.is_some_and(|instance| instance.protected) {
        Err(Keep::Protected)
    } else if let Some(object) = survey.unreadable_on(&node.name) {
        Err(Keep::Unreadable { object: object.name() })
    } else if let Some(halt) = &survey.halt {
        Err(Keep::Halted { halt: halt.clone() })
    } else if let Some(cause) = &survey.pools[member.pool].account.failure {
        Err(Keep::StaleInventory { cause: cause.clone() })
    } else {
        Ok(member)
    }
}

/// The pods that a drain would evict.
pub fn evictees<'a>(survey: &'a Survey<'_>, id: NodeId) -> impl Iterator<Item = &'a Arc<Pod>> {
    survey.snapshot.pods_on(id).filter(|pod| pod.deleted.is_none() && is_workload(pod))
}

/// The rules for a node's pods and volumes.
pub fn contents<'a>(survey: &'a Survey<'a>, number: usize, member: &'a Member<'a>) -> Result<Candidate<'a>, Keep> {
    let machine = &survey.machines[number];
    let node = survey.snapshot.node(machine.id);
    let mut candidate = Candidate {
        number,
        machine,
        member,
        node,
        losses: Losses::default(),
        budgets: Vec::new(),
        largest_pod: 0,
        unfinished: None,
    };
    let rules = evictions::Rules::new(survey, machine.state == NodeState::Ready);
    // Gathered in a tight loop, the pods come from memory side by side and not one after the other.
    let pods: Vec<_> = evictees(survey, machine.id).collect();
    for &pod in &pods {
        let keep = |blocker| Keep::Pod { pod: pod.key.clone(), blocker };
        if pod.annotation(SAFE_TO_EVICT) == Some("on-completion") {
            candidate.unfinished = Some(&pod.key);
            continue;
        }
        rules.allow(pod).map_err(keep)?;
        candidate.largest_pod = candidate.largest_pod.max(pod.requests().bulk());
        if let Some(budget) = evictions::budget_drawn_on(survey.snapshot, pod).map_err(keep)? {
            match candidate.budgets.iter_mut().find(|(known, _)| std::ptr::eq(*known, budget)) {
                Some((_, needed)) => *needed += 1,
                None => candidate.budgets.push((budget, 1)),
            }
        }
    }
    candidate.losses = volumes::losses(survey, member, node)?;
    for pod in pods {
        if let Some(blocker) = candidate.deadlock_without(pod, survey.snapshot)
            && (pod.owner().is_none()
                || rules.may_come_back(pod)
                || is_expendable(pod, survey.settings)
                || candidate.releases_claim_of(pod))
        {
            return Err(Keep::Pod { pod: pod.key.clone(), blocker });
        }
    }
    Ok(candidate)
}

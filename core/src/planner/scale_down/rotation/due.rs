//! Which nodes are due to be replaced, and why.

use jiff::Timestamp;
use tidewater_base::duration;
use tidewater_provider::Drift;
use tidewater_sim::Node;

use crate::Memory;
use crate::clock::after;
use crate::names::REPLACE;
use crate::plan::{NodeState, RemovalCause, Snag, counted, time};
use crate::planner::draft::Draft;
use crate::planner::scale_down::eligibility::{self, Candidate};
use crate::planner::state::{ClusterState, GroupInfo, InstanceInfo, NodeInfo};
use crate::settings::Sickness;

/// A condition is not taken for a node's own fault if more than one node, and more than one in this many, have it.
const WIDESPREAD: usize = 5;

/// A node that is due.
pub struct Member<'a> {
    pub info: &'a NodeInfo,
    pub instance: &'a InstanceInfo<'a>,
    pub cause: RemovalCause,
    pub reason: String,
    /// The node as a candidate, if nothing forbids replacing it.
    pub candidate: Result<Candidate<'a>, Snag>,
}

pub fn is_asked_for(node: &Node) -> bool {
    node.annotations.get(REPLACE).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// The nodes of a group that are due, the most urgent first.
pub fn members<'a>(state: &'a ClusterState<'a>, group: &'a GroupInfo<'a>, draft: &mut Draft) -> Vec<Member<'a>> {
    note_surplus(state, group, draft);
    let rules = &group.rotation;
    let (mut members, mut spread) = (Vec::new(), vec![None; rules.sicknesses.len()]);
    for (info, instance) in working_nodes(state, group) {
        let node = state.snapshot.node(info.id);
        let mut has_come = |at: Timestamp| {
            draft.wake_at(at);
            at <= state.now
        };
        let sick = rules.sicknesses.iter().enumerate().find_map(|(place, sickness)| {
            let since = sick_since(node, sickness).filter(|since| has_come(after(*since, sickness.lasting)))?;
            let nodes = *spread[place].get_or_insert_with(|| widespread(state, group, sickness));
            Some((format!("{} has been {} since {}", sickness.condition, sickness.status, time(&since)), nodes))
        });
        let too_old = rules.max_node_age.filter(|age| has_come(after(instance.created, *age)));
        // Until that time has come, a new node would be due as well.
        let too_early = rules.created_before.filter(|limit| instance.created < *limit && has_come(*limit));
        let differences = rules.replace_outdated.then(|| differences(instance, draft)).filter(|it| !it.is_empty());

        let own_sickness = sick.clone().filter(|(_, widespread)| widespread.is_none());
        let (cause, reason, widespread) = match (own_sickness, differences, too_old, too_early, sick) {
            _ if is_asked_for(node) => (RemovalCause::Requested, format!("it is annotated {REPLACE}"), None),
            (Some((reason, _)), ..) => (RemovalCause::Sick, reason, None),
            (_, Some(differences), ..) => (RemovalCause::Outdated, differences.join("; "), None),
            (_, _, Some(age), ..) => (RemovalCause::Old, format!("it is older than {}", duration::format(age)), None),
            (.., Some(limit), _) => (RemovalCause::Old, format!("it was made before {}", time(&limit)), None),
            (.., Some((reason, nodes))) => (RemovalCause::Sick, reason, nodes),
            _ => continue,
        };
        let candidate = widespread.map_or_else(|| as_candidate(state, info), |nodes| Err(Snag::Widespread(nodes)));
        members.push(Member { info, instance, cause, reason, candidate });
    }
    members.sort_by_key(|member| (member.cause as u8, member.instance.created, member.instance.name));
    members
}

/// A node that does not work has its own way out, which waits for no replacement.
fn working_nodes<'a>(
    state: &'a ClusterState<'a>,
    group: &'a GroupInfo<'a>,
) -> impl Iterator<Item = (&'a NodeInfo, &'a InstanceInfo<'a>)> + Clone {
    let instances = state.instances_of(group).filter(|it| matches!(it.state, NodeState::Ready | NodeState::Leaving));
    instances.filter_map(|instance| Some((state.node(instance.node?).filter(|it| it.instance.is_some())?, instance)))
}

fn as_candidate<'a>(state: &'a ClusterState<'a>, info: &'a NodeInfo) -> Result<Candidate<'a>, Snag> {
    eligibility::standing(state, info).and_then(|it| eligibility::contents(state, info, it)).map_err(Snag::Kept)
}

/// How an instance differs from what its group should have.
fn differences(instance: &InstanceInfo<'_>, draft: &Draft) -> Vec<String> {
    match drift_of(instance, draft) {
        Drift::Outdated(differences) if differences.is_empty() => vec!["its provider says so".to_owned()],
        Drift::Outdated(differences) => differences,
        Drift::Unknown | Drift::Current => Vec::new(),
    }
}

/// What its provider says of an instance, and what we know of its group's size.
pub fn drift_of(instance: &InstanceInfo<'_>, draft: &Draft) -> Drift {
    let said = instance.listing.map_or(Drift::Current, |listing| listing.drift.clone());
    match (instance.node.and_then(|node| draft.surplus.get(&node)).cloned(), said) {
        (Some(surplus), Drift::Outdated(differences)) => Drift::Outdated([vec![surplus], differences].concat()),
        (Some(surplus), _) => Drift::Outdated(vec![surplus]),
        (None, said) => said,
    }
}

/// Picks the nodes by which a group is above its maximum: those that are going anyway, and then those that are easiest
/// to do without.
fn note_surplus(state: &ClusterState<'_>, group: &GroupInfo<'_>, draft: &mut Draft) {
    let (nodes, max) = (working_nodes(state, group), group.spec.max as usize);
    if group.instances.len() <= max {
        return;
    }
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_by_cached_key(|(info, instance)| {
        let is_going = instance.state == NodeState::Leaving || draft.memory.replacing(instance.name).is_some();
        let is_blocked = as_candidate(state, info).is_err();
        let is_current = instance.listing.is_none_or(|listing| !matches!(listing.drift, Drift::Outdated(_)));
        (!is_going, is_blocked, is_current, info.usage.pods() > 0, instance.created, instance.name)
    });
    let reason = if group.is_retired() {
        "its group has left the settings".to_owned()
    } else {
        format!("its group is above its maximum of {}", counted(max, "node"))
    };
    let surplus = nodes.len().saturating_sub(max);
    draft.surplus.extend(nodes[..surplus].iter().map(|(info, _)| (info.id, reason.clone())));
}

/// Since when a node has had a sickness's condition. One without a time cannot be known to have lasted.
fn sick_since(node: &Node, sickness: &Sickness) -> Option<Timestamp> {
    let condition = node.conditions.iter().find(|it| it.r#type.eq_ignore_ascii_case(&sickness.condition))?;
    condition.last_transition_time.filter(|_| condition.status == sickness.status)
}

/// How many nodes have a condition, if that is many of the group or of the cluster.
fn widespread(state: &ClusterState<'_>, group: &GroupInfo<'_>, sickness: &Sickness) -> Option<u32> {
    let among = |nodes: Vec<&NodeInfo>| {
        let sick = nodes.iter().filter(|info| sick_since(state.snapshot.node(info.id), sickness).is_some()).count();
        (sick > 1 && sick * WIDESPREAD > nodes.len()).then_some(sick as u32)
    };
    let own = state.instances_of(group).filter_map(|instance| state.node(instance.node?));
    among(state.nodes.iter().collect()).or_else(|| among(own.collect()))
}

/// What is wrong with a node that has just been bought, such that it would be due itself, after the time from which
/// that counts. A condition may only be part of its start.
pub fn flaw_of(state: &ClusterState<'_>, instance: &InstanceInfo<'_>, memory: &Memory) -> Option<(Timestamp, String)> {
    let (group, node) = (&state.groups[instance.group].spec.name, state.snapshot.node(instance.node?));
    let was_revised_since = memory.groups.get(group).is_some_and(|it| it.changed && it.revised >= instance.created);
    if let (Drift::Outdated(differences), false) = (&instance.listing?.drift, was_revised_since) {
        return Some((state.now, format!("its new node {} is outdated: {}", node.name, differences.join("; "))));
    }
    let sick = |sickness: &Sickness| {
        let flaw = format!("its new node {} has {}={}", node.name, sickness.condition, sickness.status);
        Some((after(sick_since(node, sickness)?, sickness.lasting), flaw))
    };
    state.settings.rotation.sicknesses.iter().filter_map(sick).min()
}

/// Whether a node has any of the conditions that make it sick in time.
pub fn is_ailing(state: &ClusterState<'_>, node: &Node) -> bool {
    state.settings.rotation.sicknesses.iter().any(|sickness| sick_since(node, sickness).is_some())
}

//! Learning from real nodes what the next ones will be.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tidewater_provider::{Group, NodeTemplate};
use tidewater_sim::{Node, NodeId, Resources, Taint, names_a_node, names_a_place};

use super::node_pods;
use super::templates::{quantities, shortfall};
use crate::clock::after;
use crate::memory::{GroupMemory, Lesson, Refutation};
use crate::plan::{NodeState, NoticeKind};
use crate::planner::draft::Draft;
use crate::planner::state::taints::Meaning;
use crate::planner::state::{ClusterState, GroupInfo, InstanceInfo};

/// A lesson that no node has confirmed for this long is dropped.
const LIFETIME: Duration = Duration::from_hours(7 * 24);
/// Confirmations are noted this seldom, so that they do not keep rewriting the stored state.
const CONFIRMATION_STEP: Duration = Duration::from_hours(24);

/// A node that can teach.
#[derive(Clone, Copy)]
pub struct Witness<'a> {
    pub instance: &'a InstanceInfo<'a>,
    pub id: NodeId,
    pub node: &'a Node,
    /// Whether it has had the provision time, so that what it lacks now will not come.
    pub is_settled: bool,
    /// Whether it was made under its group's present settings, as far as is known.
    is_current: bool,
}

pub fn learn(state: &ClusterState<'_>, draft: &mut Draft) {
    let (mut newest_nodes, agents) = (Vec::new(), node_pods::known_agents(state, &draft.memory));
    for group in &state.groups {
        let mut memory = draft.memory.groups.remove(&group.spec.name).unwrap_or_default();
        if revise(group.spec, &mut memory, state.now) {
            draft.memory.forget_failures_of(&group.spec.name);
        }
        let witnesses = witnesses(state, group, &memory);
        newest_nodes.extend(witnesses.iter().take(2).map(|witness| witness.id));
        learn_of_group(state, group, &witnesses, &agents, &mut memory);
        for offering in &group.spec.offerings {
            let own: Vec<_> =
                witnesses.iter().copied().filter(|it| it.instance.offering == offering.id && it.is_current).collect();
            let mut lesson = memory.lessons.remove(&offering.id).unwrap_or_default();
            revisit(&mut lesson, &own, state.now, |lesson| {
                learn_of_offering(state, &offering.template, &own, &memory, lesson)
            });
            if let Some(shortfall) = shortfall(&offering.template, &lesson) {
                let message =
                    format!("new {} nodes of {} {shortfall}; the template is corrected", offering.id, group.spec.name);
                draft.notice(NoticeKind::TemplateCorrected, message);
            }
            memory.lessons.extend((lesson != Lesson::default()).then(|| (offering.id.clone(), lesson)));
        }
        memory.lessons.retain(|_, lesson| state.now < after(lesson.confirmed, LIFETIME));
        let newest_settled = witnesses.iter().find(|witness| witness.is_settled);
        memory.witnessed = newest_settled.map_or(memory.witnessed, |it| it.instance.created.max(memory.witnessed));
        draft.memory.groups.insert(group.spec.name.clone(), memory);
    }
    node_pods::learn_admitted_requests(state, newest_nodes, draft);
    if state.is_all_listed() {
        let names: FxHashSet<_> = state.groups.iter().map(|group| &group.spec.name).collect();
        draft.memory.groups.retain(|name, _| names.contains(name));
    }
}

/// Notes a change of the group's settings, and returns whether there was one. A new image or launch template may mend
/// what nodes lacked, but they will still have the labels, taints and agents that nobody declared.
fn revise(spec: &Group, memory: &mut GroupMemory, now: Timestamp) -> bool {
    let revision = revision_of(spec);
    if memory.revision == revision {
        return false;
    }
    let changed = !memory.revision.is_empty();
    (memory.revision, memory.revised, memory.changed, memory.retest) = (revision, now, changed, None);
    for lesson in memory.lessons.values_mut() {
        let is_promised =
            |key: &String| spec.offerings.iter().any(|offering| offering.template.labels.contains_key(key));
        let labels =
            std::mem::take(&mut lesson.labels).into_iter().filter(|(key, value)| value.is_some() && !is_promised(key));
        *lesson = Lesson { labels: labels.collect(), confirmed: lesson.confirmed, ..Lesson::default() };
    }
    changed
}

/// A digest of all that shapes a group's nodes. FNV-1a, because it is stored and must not change with the compiler.
fn revision_of(group: &Group) -> String {
    let mut digest = 0xcbf2_9ce4_8422_2325_u64;
    let mut feed = |text: &str| {
        text.bytes().chain([0]).for_each(|byte| digest = (digest ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    };
    feed(&group.revision);
    for NodeTemplate { labels, taints, allocatable, .. } in group.offerings.iter().take(1).map(|first| &first.template)
    {
        labels.iter().flat_map(|(key, value)| [key, value]).for_each(|text| feed(text));
        taints.iter().for_each(|taint| feed(&taint.to_string()));
        allocatable.values().for_each(|amount| feed(&amount.to_string()));
    }
    format!("{digest:016x}")
}

/// The group's nodes that work or are starting, newest first.
fn witnesses<'a>(state: &'a ClusterState<'a>, group: &'a GroupInfo<'a>, memory: &GroupMemory) -> Vec<Witness<'a>> {
    let witness = |instance: &'a InstanceInfo<'a>| {
        let id = instance.node.filter(|_| matches!(instance.state, NodeState::Ready | NodeState::Starting))?;
        let node = Some(state.snapshot.node(id)).filter(|node| node.allocatable.cpu > 0)?;
        let is_current = !memory.changed || instance.created.as_second() >= memory.revised.as_second();
        Some(Witness { instance, id, node, is_settled: state.now >= instance.deadline, is_current })
    };
    let mut witnesses: Vec<_> = state.instances_of(group).filter_map(witness).collect();
    witnesses.sort_by_key(|witness| Reverse(witness.instance.created));
    witnesses
}

/// Updates a lesson from its witnesses, or lets it expire if it has none.
fn revisit(lesson: &mut Lesson, witnesses: &[Witness<'_>], now: Timestamp, update: impl FnOnce(&mut Lesson)) {
    if !witnesses.is_empty() {
        update(lesson);
        if now >= after(lesson.confirmed, CONFIRMATION_STEP) {
            lesson.confirmed = now;
        }
    } else if now >= after(lesson.confirmed, LIFETIME) {
        *lesson = Lesson::default();
    }
}

/// What holds for every offering of a group. Nodes of earlier settings are asked until one of the present has settled.
fn learn_of_group(
    state: &ClusterState<'_>,
    group: &GroupInfo<'_>,
    all: &[Witness<'_>],
    agents: &BTreeSet<String>,
    memory: &mut GroupMemory,
) {
    let has_current = all.iter().any(|witness| witness.is_current && witness.is_settled);
    let witnesses: Vec<_> = all.iter().copied().filter(|witness| witness.is_current || !has_current).collect();
    let templates: Vec<_> = group.spec.offerings.iter().map(|offering| &offering.template).collect();
    let witnessed = memory.witnessed;
    revisit(&mut memory.shared, &witnesses, state.now, |lesson| {
        // A label that repeats the zone or the type under another key differs from offering to offering.
        let differs = |value: &str| {
            let has_it = |template: &&NodeTemplate| template.labels.values().any(|promised| promised == value);
            templates.iter().any(has_it) && !templates.iter().all(has_it)
        };
        let is_promised = |key: &str| templates.iter().any(|template| template.labels.contains_key(key));
        learn_extra_labels(
            &witnesses,
            lesson,
            |_| false,
            |key, value| !is_promised(key) && !names_a_place(key) && !differs(value),
        );
        learn_taints(state, &witnesses, witnessed, lesson);
        node_pods::learn_agents(state, &witnesses, agents, lesson);
    });
}

/// `witnesses` are those of this offering, and there is at least one.
fn learn_of_offering(
    state: &ClusterState<'_>,
    template: &NodeTemplate,
    witnesses: &[Witness<'_>],
    memory: &GroupMemory,
    lesson: &mut Lesson,
) {
    let newest = witnesses[0];
    if template.allocatable.is_empty() {
        // The provider has no template, so the node is all there is to go by.
        let taints = || state.taints_of(newest.instance, newest.node);
        if newest.instance.state != NodeState::Ready && taints().any(|(_, meaning)| meaning == Meaning::System) {
            return;
        }
        let lasting = taints().filter(|(_, meaning)| matches!(meaning, Meaning::Declared | Meaning::Undeclared));
        lesson.taints = lasting.map(|(taint, _)| taint.clone()).collect();
    }
    learn_promised_labels(witnesses, template, memory, lesson);
    // What the group's other nodes lack may be the operator's doing, unless it has a reason to differ or several agree.
    let is_own = |key: &str, value: &str| {
        let may_differ = names_a_place(key) || template.labels.values().any(|promised| promised == value);
        let is_shared = memory.shared.labels.contains_key(key) || memory.shared.refuted.contains_key(key);
        !is_shared && (may_differ || witnesses.len() > 1 || template.allocatable.is_empty())
    };
    learn_extra_labels(witnesses, lesson, |key| template.labels.contains_key(key), is_own);
    learn_resources(state, newest, template, lesson);
    let limits = state.snapshot.volume_limits(newest.id);
    lesson.volume_limits.extend(limits.into_iter().map(|(driver, count)| (driver.into(), count)));
    lesson.features = newest.node.features.iter().map(ToString::to_string).collect();
}

fn learn_resources(state: &ClusterState<'_>, witness: Witness<'_>, template: &NodeTemplate, lesson: &mut Lesson) {
    let (mut capacity, mut allocatable) = (witness.node.capacity.clone(), witness.node.allocatable.clone());
    allocatable.sub(&state.snapshot.requested(witness.id).mirrors);
    if !witness.is_settled {
        // A device plugin, or kubelet's look at the disk, may have yet to report.
        let expected = if lesson.allocatable.is_empty() { &template.allocatable } else { &lesson.allocatable };
        for (name, amount) in Resources::from_quantities(expected).iter() {
            if witness.node.allocatable.get(name) == 0 {
                allocatable.set(name, amount);
                capacity.set(name, amount);
            }
        }
    }
    (lesson.capacity, lesson.allocatable) = (quantities(&capacity), quantities(&allocatable));
}

/// A promised label stands while any node has it. Nodes from before these settings may lack it only because it is new.
fn learn_promised_labels(
    witnesses: &[Witness<'_>],
    template: &NodeTemplate,
    memory: &GroupMemory,
    lesson: &mut Lesson,
) {
    let was_promised = |witness: &&Witness<'_>| witness.instance.created.as_second() >= memory.revised.as_second();
    let settled: Vec<_> = witnesses.iter().filter(|witness| witness.is_settled).filter(was_promised).collect();
    for (key, promised) in &template.labels {
        if witnesses.iter().any(|witness| witness.label(key) == Some(promised)) {
            lesson.labels.remove(key);
        } else if let Some(first) = settled.first() {
            let agreed =
                first.label(key).filter(|value| settled.iter().all(|witness| witness.label(key) == Some(value)));
            lesson.labels.insert(key.clone(), agreed.map(str::to_owned));
        }
    }
}

/// A label that no template has is expected while all the settled nodes have it, or all the working ones if none has
/// settled. It may be an operator's doing after all. Then the next node refutes it, and the refutation is kept: else the
/// label would be expected again as soon as that useless node has gone.
fn learn_extra_labels(
    witnesses: &[Witness<'_>],
    lesson: &mut Lesson,
    is_promised: impl Fn(&str) -> bool,
    belongs_here: impl Fn(&str, &str) -> bool,
) {
    let any_settled = witnesses.iter().any(|witness| witness.is_settled);
    let deciding: Vec<_> =
        witnesses.iter().filter(|it| if any_settled { it.is_settled } else { it.node.ready }).collect();
    let Some(newest) = deciding.first() else { return };
    let labels = newest.node.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let agreed: BTreeMap<_, _> = labels
        .filter(|(key, value)| !is_promised(key) && !names_a_node(key) && !value.contains(newest.node.name.as_str()))
        .filter(|(key, value)| deciding.iter().all(|witness| witness.label(key) == Some(value)))
        .collect();

    let is_outdated =
        |key: &str, value: &str| agreed.get(key).map_or(any_settled, |now| !belongs_here(key, now) || *now != value);
    let outdated = lesson
        .labels
        .extract_if(.., |key, value| !is_promised(key) && value.as_ref().is_none_or(|it| is_outdated(key, it)));
    for (key, value) in outdated.filter(|(key, _)| !agreed.contains_key(key.as_str())) {
        lesson.refuted.extend(value.map(|value| (key, Refutation { value, at: newest.instance.created })));
    }
    for (key, value) in agreed.into_iter().filter(|(key, value)| belongs_here(key, value)) {
        if lesson.refuted.get(key).is_none_or(|refutation| newest.instance.created > refutation.at) {
            lesson.refuted.remove(key);
            lesson.labels.insert(key.to_owned(), Some(value.to_owned()));
        }
    }
}

/// A taint is expected if all the settled nodes have it when one of them is first seen settled. What a node gains later
/// is the operator's, and so is a taint that one of its pods does not tolerate.
fn learn_taints(state: &ClusterState<'_>, witnesses: &[Witness<'_>], witnessed: Timestamp, lesson: &mut Lesson) {
    let working = witnesses.iter().filter(|witness| witness.instance.state == NodeState::Ready);
    let all_have = |taint: &Taint| working.clone().all(|witness| witness.node.taints.contains(taint));
    lesson.taints.retain(all_have);
    let Some(newest) = witnesses.iter().find(|it| it.is_settled).filter(|it| it.instance.created > witnessed) else {
        return;
    };
    for (taint, meaning) in state.taints_of(newest.instance, newest.node) {
        let came_later = || working.clone().any(|witness| state.came_after_a_pod(taint, witness.id));
        if meaning == Meaning::Undeclared && all_have(taint) && !came_later() {
            lesson.taints.push(taint.clone());
        }
    }
}

impl Witness<'_> {
    fn label(&self, key: &str) -> Option<&str> {
        self.node.labels.get(key).map(|value| value.as_str())
    }
}

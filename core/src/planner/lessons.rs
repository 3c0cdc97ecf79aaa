//! Correcting templates from real nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use tidewater_provider::{Group, NodeTemplate, Offering, Owner, Quantity};
use tidewater_sim::{Node, NodeId, Resources, human_amount};

use super::draft::Draft;
use super::survey::{Member, Pool, Survey};
use super::taints::Meaning;
use super::usage::Usage;
use crate::clock::after;
use crate::memory::{GroupMemory, Lesson};
use crate::names::HOSTNAME;
use crate::plan::{NodeState, NoticeKind};

/// A lesson that no node has confirmed for this long is dropped.
const LIFETIME: Duration = Duration::from_hours(7 * 24);
/// Confirmations are noted this seldom, so that they do not keep rewriting the stored state.
const CONFIRMATION_STEP: Duration = Duration::from_hours(24);
/// For this long after its provision time, a node's labels are taken to be those that its group's nodes are born with.
const JUST_SETTLED: Duration = Duration::from_mins(5);

pub fn learn(survey: &Survey<'_>, draft: &mut Draft) {
    for pool in &survey.pools {
        let mut memory = draft.memory.groups.remove(&pool.group.name).unwrap_or_default();
        let revision = revision_of(pool.group);
        if memory.revision != revision {
            let changed = !memory.revision.is_empty();
            memory = GroupMemory {
                revision,
                revised: survey.now,
                changed,
                lessons: BTreeMap::new(),
                wasted: None,
                ..memory
            };
            if changed {
                draft.memory.forget_failures_of(&pool.group.name);
            }
        }
        memory.lessons.retain(|_, lesson| survey.now < after(lesson.confirmed, LIFETIME));
        for offering in &pool.group.offerings {
            if let Some(lesson) = study(survey, pool, offering, &memory) {
                memory.lessons.insert(offering.id.clone(), lesson);
            }
            if let Some(shortfall) =
                memory.lessons.get(&offering.id).and_then(|lesson| shortfall(&offering.template, lesson))
            {
                let message =
                    format!("new {} nodes of {} {shortfall}; the template is corrected", offering.id, pool.group.name);
                draft.notice(NoticeKind::TemplateCorrected, message);
            }
        }
        draft.memory.groups.insert(pool.group.name.clone(), memory);
    }
    if survey.situation.accounts.iter().all(|account| account.inventory.is_some()) {
        let names: rustc_hash::FxHashSet<_> = survey.pools.iter().map(|pool| &pool.group.name).collect();
        draft.memory.groups.retain(|name, _| names.contains(name));
    }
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

/// What an offering's present nodes teach, if it has any that can.
fn study(survey: &Survey<'_>, pool: &Pool<'_>, offering: &Offering, memory: &GroupMemory) -> Option<Lesson> {
    let is_witness = |member: &&Member<'_>| {
        member.offering == offering.id
            && matches!(member.state, NodeState::Ready | NodeState::Starting)
            && (!memory.changed || member.created.as_second() >= memory.revised.as_second())
    };
    let witnesses: Vec<_> = (survey.members_of(pool).filter(is_witness))
        .filter_map(|member| Some((member, member.node?)))
        .filter(|(_, node)| survey.snapshot.node(*node).allocatable.cpu > 0)
        .collect();
    let &(newest, id) = witnesses.iter().max_by_key(|(member, _)| member.created)?;
    let node = survey.snapshot.node(id);
    let earlier = memory.lessons.get(&offering.id);
    let mut lesson = earlier.cloned().unwrap_or_default();
    if offering.template.allocatable.is_empty() {
        if newest.state != NodeState::Ready && survey.meanings(newest, node).any(|meaning| meaning == Meaning::System) {
            return None;
        }
        // The provider has no template, so the node is all there is to go by.
        let lasting = node.taints.iter().zip(survey.meanings(newest, node));
        let lasting = lasting.filter(|(_, meaning)| matches!(meaning, Meaning::Declared | Meaning::Undeclared));
        lesson.taints = lasting.map(|(taint, _)| taint.clone()).collect();
    }
    let witnesses: Vec<_> = witnesses.iter().map(|(member, id)| (*member, survey.snapshot.node(*id))).collect();
    learn_promised_labels(survey, &witnesses, &offering.template, memory, &mut lesson);
    learn_other_labels(survey, &witnesses, &offering.template, &mut lesson);
    learn_resources(survey, newest, id, &offering.template, &mut lesson);
    lesson
        .volume_limits
        .extend(survey.snapshot.volume_limits(id).into_iter().map(|(driver, count)| (driver.into(), count)));
    lesson.features = node.features.iter().map(ToString::to_string).collect();
    if earlier != Some(&lesson) || survey.now >= after(lesson.confirmed, CONFIRMATION_STEP) {
        lesson.confirmed = survey.now;
    }
    Some(lesson)
}

fn learn_resources(survey: &Survey<'_>, member: &Member<'_>, id: NodeId, template: &NodeTemplate, lesson: &mut Lesson) {
    let node = survey.snapshot.node(id);
    let (mut capacity, mut allocatable) = (node.capacity.clone(), node.allocatable.clone());
    allocatable.sub(&Usage::of(survey.snapshot, id, survey.settings, survey.now).mirrors);
    if survey.now < member.deadline {
        // A device plugin, or kubelet's look at the disk, may have yet to report.
        let expected = if lesson.allocatable.is_empty() { &template.allocatable } else { &lesson.allocatable };
        for (name, amount) in Resources::from_quantities(expected).iter() {
            if node.allocatable.get(name) == 0 {
                allocatable.set(name, amount);
                capacity.set(name, amount);
            }
        }
    }
    (lesson.capacity, lesson.allocatable) = (quantities(&capacity), quantities(&allocatable));
}

fn quantities(resources: &Resources) -> BTreeMap<String, Quantity> {
    resources.to_quantities().into_iter().map(|(name, amount)| (name.into(), amount)).collect()
}

/// A node that can teach, and the instance that it is.
type Witness<'a> = (&'a Member<'a>, &'a Node);

/// A promised label stands while any node has it. Nodes from before these settings may lack it only because it is new.
fn learn_promised_labels(
    survey: &Survey<'_>,
    witnesses: &[Witness<'_>],
    template: &NodeTemplate,
    memory: &GroupMemory,
    lesson: &mut Lesson,
) {
    let is_current =
        |member: &Member<'_>| survey.now >= member.deadline && member.created.as_second() >= memory.revised.as_second();
    let current: Vec<_> = witnesses.iter().filter(|(member, _)| is_current(member)).map(|(_, node)| *node).collect();
    for (key, promised) in &template.labels {
        if witnesses.iter().any(|(_, node)| node.labels.get(key).is_some_and(|value| value == promised)) {
            lesson.labels.remove(key);
        } else if !current.is_empty() {
            lesson.labels.insert(key.clone(), agreed_value(&current, key).map(str::to_owned));
        }
    }
}

/// A label that was not promised stands while every node has it. It is learned only from a node that has just settled,
/// or at first sight of several: what an old node gains may be an operator's doing, and believing that would buy a
/// node, be refuted, and start over.
fn learn_other_labels(survey: &Survey<'_>, witnesses: &[Witness<'_>], template: &NodeTemplate, lesson: &mut Lesson) {
    let is_unknown = template.allocatable.is_empty();
    let settled = witnesses.iter().filter(|(member, _)| is_unknown || survey.now >= member.deadline);
    let settled: Vec<_> = settled.map(|(_, node)| *node).collect();
    let Some(first) = settled.first() else { return };
    lesson.labels.retain(|key, value| {
        template.labels.contains_key(key) || (value.is_some() && value.as_deref() == agreed_value(&settled, key))
    });

    let are_several = settled.len() > 1;
    let has_just_settled = |(member, _): &Witness<'_>| {
        let is_adopted = member.instance.is_some_and(|instance| instance.owner == Owner::Unmarked);
        (member.deadline..after(member.deadline, JUST_SETTLED)).contains(&survey.now) && (are_several || !is_adopted)
    };
    let is_first_sight = lesson.allocatable.is_empty() && are_several;
    if !is_unknown && !is_first_sight && !witnesses.iter().any(has_just_settled) {
        return;
    }
    for (key, value) in first.labels.iter().filter(|(key, _)| !template.labels.contains_key(key.as_str())) {
        let names_the_node = key == HOSTNAME || value.contains(first.name.as_str());
        if !names_the_node && agreed_value(&settled, key).is_some() {
            lesson.labels.insert(key.to_string(), Some(value.to_string()));
        }
    }
}

/// The value that all of these nodes have for a label.
fn agreed_value<'a>(nodes: &[&'a Node], key: &str) -> Option<&'a str> {
    let value = nodes.first()?.labels.get(key)?;
    nodes.iter().all(|node| node.labels.get(key) == Some(value)).then_some(value)
}

/// How real nodes fall short of their template, if by enough to tell the operator.
fn shortfall(template: &NodeTemplate, lesson: &Lesson) -> Option<String> {
    let real = Resources::from_quantities(&lesson.allocatable);
    let promised = Resources::from_quantities(&template.allocatable);
    let less = promised.iter().filter(|(name, amount)| (real.get(name) as f64) < *amount as f64 * 0.95);
    let mut parts: Vec<_> = less
        .map(|(name, amount)| {
            format!("{} of {name}, not {}", human_amount(name, real.get(name)), human_amount(name, amount))
        })
        .collect();
    // Many clusters lack the old labels and some of the provider's, and their operators never asked for them.
    let is_asked_for = |key: &String| !key.contains("beta.kubernetes.io/") && !template.placement_labels.contains(key);
    let wrong = lesson.labels.keys().filter(|key| template.labels.contains_key(*key) && is_asked_for(key));
    parts.extend(wrong.map(|key| format!("no label {key}={}", template.labels[key])));
    (!parts.is_empty()).then(|| format!("have {}", parts.join("; ")))
}

/// A template as a node, corrected by its lesson.
pub fn corrected(survey: &Survey<'_>, template: &NodeTemplate, lesson: Option<&Lesson>) -> Node {
    let mut labels: BTreeMap<_, _> = template.labels.iter().collect();
    let mut volume_limits = template.volume_limits.clone();
    let (mut capacity, mut allocatable, mut taints) = (&template.capacity, &template.allocatable, &template.taints);
    if let Some(lesson) = lesson {
        for (key, value) in &lesson.labels {
            match value {
                Some(value) => labels.insert(key, value),
                None => labels.remove(key),
            };
        }
        volume_limits.extend(lesson.volume_limits.clone());
        (capacity, allocatable) = (&lesson.capacity, &lesson.allocatable);
        if !lesson.taints.is_empty() {
            taints = &lesson.taints;
        }
    }
    let stays = |taint: &&_| Meaning::of(taint, taints, &survey.settings.health) == Meaning::Declared;
    Node {
        labels: labels.into_iter().collect(),
        taints: taints.iter().filter(stays).cloned().collect(),
        capacity: Resources::from_quantities(capacity),
        allocatable: Resources::from_quantities(allocatable),
        volume_limits: volume_limits.into_iter().map(|(driver, count)| (driver.into(), count)).collect(),
        features: lesson.iter().flat_map(|lesson| &lesson.features).map(Into::into).collect(),
        ..Node::default()
    }
}

//! A provider's template as a node, with what real nodes have taught.

use tidewater_provider::{NodeTemplate, Offering};
use tidewater_sim::packing::TemplateNode;
use tidewater_sim::{Node, Resources, human_amount};

use super::node_pods;
use crate::Memory;
use crate::memory::{Lesson, Quantities};
use crate::planner::state::taints::Meaning;
use crate::planner::state::{ClusterState, GroupInfo};

/// What the next node of an offering is expected to be.
pub fn expected(state: &ClusterState<'_>, memory: &Memory, group: &GroupInfo<'_>, offering: &Offering) -> TemplateNode {
    let mut template = offering.template.clone();
    let mut features = Vec::new();
    for lesson in lessons_on(memory, group, offering) {
        for (key, value) in &lesson.labels {
            match value {
                Some(value) => template.labels.insert(key.clone(), value.clone()),
                None => template.labels.remove(key),
            };
        }
        if !lesson.allocatable.is_empty() {
            (template.capacity, template.allocatable) = (lesson.capacity.clone(), lesson.allocatable.clone());
        }
        template.taints.extend(lesson.taints.iter().cloned());
        template.volume_limits.extend(lesson.volume_limits.clone());
        features.extend(lesson.features.iter().map(Into::into));
    }
    let node = Node { features, ..node_of(state, template) };
    TemplateNode::new(node, |node| node_pods::expected_on(state.snapshot, node, memory, &group.spec.name))
}

/// What it would be if every disappointment so far had been one bad node's fault.
pub fn hoped_for(
    state: &ClusterState<'_>,
    memory: &Memory,
    group: &GroupInfo<'_>,
    offering: &Offering,
) -> TemplateNode {
    let mut template = offering.template.clone();
    for lesson in lessons_on(memory, group, offering) {
        let seen = lesson.labels.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        for (key, value) in seen.chain(lesson.refuted.iter().map(|(key, refutation)| (key, &refutation.value))) {
            template.labels.entry(key.clone()).or_insert_with(|| value.clone());
        }
        for (name, amount) in &lesson.allocatable {
            template.allocatable.entry(name.clone()).or_insert(*amount);
        }
    }
    TemplateNode::new(node_of(state, template), |node| state.snapshot.daemon_pods_for(node))
}

/// The group's, and then the offering's own.
fn lessons_on<'a>(
    memory: &'a Memory,
    group: &GroupInfo<'_>,
    offering: &Offering,
) -> impl Iterator<Item = &'a Lesson> + use<'a> {
    let shared = memory.groups.get(&group.spec.name).map(|group| &group.shared);
    shared.into_iter().chain(memory.lesson(&group.spec.name, &offering.id))
}

fn node_of(state: &ClusterState<'_>, mut template: NodeTemplate) -> Node {
    template.taints.retain(|taint| Meaning::of(taint, true, &state.settings.health) == Meaning::Declared);
    Node {
        labels: template.labels.into_iter().collect(),
        taints: template.taints,
        capacity: Resources::from_quantities(&template.capacity),
        allocatable: Resources::from_quantities(&template.allocatable),
        volume_limits: template.volume_limits.into_iter().map(|(driver, count)| (driver.into(), count)).collect(),
        ..Node::default()
    }
}

pub fn quantities(resources: &Resources) -> Quantities {
    resources.to_quantities().into_iter().map(|(name, amount)| (name.into(), amount)).collect()
}

/// How real nodes fall short of their template, if by enough to tell the operator.
pub fn shortfall(template: &NodeTemplate, lesson: &Lesson) -> Option<String> {
    let real = Resources::from_quantities(Some(&lesson.allocatable).filter(|real| !real.is_empty())?);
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

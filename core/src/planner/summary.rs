//! The plan's reports on nodes and groups, and its totals.

use rustc_hash::FxHashSet;
use tidewater_provider::{Drift, Price};
use typed_index_collections::TiVec;

use super::draft::Draft;
use super::feedback::instances::{check_disposable, last_chance};
use super::offers::Offers;
use super::scale_down::Fates;
use super::scale_down::rotation::drift_of;
use super::state::money::{add_to, paid_until};
use super::state::{ClusterState, GroupIx, InstanceInfo, Orphan};
use crate::plan::{
    Fate, GroupReport, Keep, NodeCounts, NodeReport, NodeState, NoticeKind, OfferingReport, Totals, Turn, Wait,
};

pub fn write(state: &ClusterState<'_>, offers: &Offers<'_>, mut fates: Fates, draft: &mut Draft) {
    let mut totals = Totals::default();
    let mut groups: TiVec<GroupIx, _> = state.groups.keys().map(|group| group_report(state, offers, group)).collect();
    let mut nodes = Vec::with_capacity(state.nodes.len());

    for (info, fate) in state.nodes.iter().filter_map(|info| Some((info, fates.remove(&info.id)?))) {
        let (node, instance) = (state.snapshot.node(info.id), info.instance.map(|instance| &state.instances[instance]));
        if info.state != NodeState::Gone {
            totals.cores = totals.cores.saturating_add(node.capacity.cpu.unsigned_abs().div_ceil(1000));
            totals.memory = totals.memory.saturating_add(node.capacity.memory.unsigned_abs());
        }
        let share = |resource| info.usage.share(resource, &node.allocatable);
        let report = node_report(state, &node.name, instance, info.state, fate);
        nodes.push((
            instance,
            NodeReport { pods: info.usage.pods(), cpu: share("cpu"), memory: share("memory"), ..report },
        ));
    }
    let cleaned: FxHashSet<_> = draft.plan.cleanups.iter().map(|cleanup| cleanup.instance.key()).collect();
    for instance in state.instances.iter().filter(|instance| instance.node.is_none()) {
        let fate = match instance.state {
            _ if cleaned.contains(&instance.key) => Fate::Leaving,
            NodeState::Leaving => Fate::Leaving,
            NodeState::Overdue if let Err(keep) = check_disposable(state, instance) => Fate::Kept(keep),
            _ => Fate::Kept(Keep::Coming { until: last_chance(state, instance) }),
        };
        nodes.push((Some(instance), node_report(state, instance.name, Some(instance), instance.state, fate)));
    }

    for (instance, report) in &mut nodes {
        count(&mut totals.nodes, report);
        if let Some(instance) = instance {
            report.drift = drift_of(instance, draft);
            count(&mut groups[instance.group].nodes, report);
            add_to(&mut totals.price, report.price.as_ref(), instance.counts().into());
            let stays = !matches!(report.fate, Fate::Leaving | Fate::Removed(_));
            add_to(&mut totals.planned_price, report.price.as_ref(), stays.into());
        }
    }
    for purchase in &draft.plan.purchases {
        add_to(&mut totals.planned_price, purchase.price.as_ref(), purchase.count);
    }
    draft.plan.totals = totals;

    let enforces = |group: GroupIx| {
        state.settings.scale_up.enforce_min_size || state.groups[group].outlook.is_some_and(|it| it.enforces_min)
    };
    for (_, GroupReport { name, size, min, .. }) in
        groups.iter_enumerated().filter(|(ix, group)| !enforces(*ix) && group.size < group.min && state.is_all_listed())
    {
        let message = format!(
            "{name} has {size} of its minimum of {min} nodes; it grows only for pods, unless --enforce-node-group-min-size (scale_up.enforce_min_size) is set"
        );
        draft.notice(NoticeKind::BelowMinimum, message);
    }
    for (instance, report) in nodes.iter().filter_map(|(instance, report)| Some(((*instance)?, report))) {
        if state.groups[instance.group].is_retired() {
            report_if_stuck(report, draft);
        }
    }
    draft.plan.groups = groups.into();
    draft.plan.nodes = nodes.into_iter().map(|(_, report)| report).collect();
    report_strangers(state, draft);
    report_orphans(state, draft);
    for object in &state.situation.unreadable {
        draft.notice(
            NoticeKind::UnreadableObject,
            format!("{} cannot be decoded, and is set aside: {}", object.name(), object.cause),
        );
    }
    draft.plan.nodes.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    for account in &state.situation.accounts {
        if let Some(failure) = &account.failure {
            draft.notice(
                NoticeKind::ProviderUnavailable,
                format!("provider {} cannot be listed: {failure}", account.name),
            );
        }
    }
}

fn node_report(
    state: &ClusterState<'_>,
    name: &str,
    instance: Option<&InstanceInfo<'_>>,
    stage: NodeState,
    fate: Fate,
) -> NodeReport {
    let group = instance.map(|instance| state.groups[instance.group].spec);
    NodeReport {
        name: name.into(),
        group: group.map(|group| group.name.as_str().into()),
        offering: instance.map(|instance| instance.offering.into()),
        state: stage,
        price: instance.and_then(|instance| instance.price.clone()),
        paid_until: instance
            .zip(group)
            .and_then(|(instance, group)| Some(paid_until(instance.created, group.billing_period?, state.now))),
        pods: 0,
        cpu: 0.0,
        memory: 0.0,
        drift: Drift::Unknown,
        fate,
    }
}

fn report_strangers(state: &ClusterState<'_>, draft: &mut Draft) {
    for (group, instance) in &state.strangers {
        let group = &state.groups[*group].spec.name;
        let report = node_report(state, &instance.name, None, NodeState::Foreign, Fate::Kept(Keep::Foreign));
        draft.plan.nodes.push(NodeReport {
            group: Some(group.into()),
            offering: Some(instance.offering.as_str().into()),
            ..report
        });
        if instance.owner == tidewater_provider::Owner::Unmarked {
            draft.notice(
                NoticeKind::StrayInstance,
                format!("{} is labelled for {group}, but {}; it is left alone", instance.name, Keep::Foreign),
            );
        }
    }
}

/// The reports on the Nodes must still be in the order of the state's nodes.
fn report_orphans(state: &ClusterState<'_>, draft: &mut Draft) {
    for orphan @ Orphan { listing: instance, node, price } in &state.orphans {
        orphan.may_join_until(state).into_iter().for_each(|deadline| draft.wake_at(deadline));
        let reports = &mut draft.plan.nodes;
        let place = node.and_then(|node| state.nodes.iter().position(|info| info.id == node)).unwrap_or_else(|| {
            reports.push(node_report(state, &instance.name, None, NodeState::Overdue, Fate::Leaving));
            reports.len() - 1
        });
        let report = &mut reports[place];
        (report.offering, report.price) = (Some(instance.offering.as_str().into()), price.clone());
        (report.fate, report.drift) = (Fate::Kept(Keep::GroupGone), Drift::Outdated(vec![Keep::GroupGone.to_string()]));
        add_to(&mut draft.plan.totals.price, price.as_ref(), 1);
        add_to(&mut draft.plan.totals.planned_price, price.as_ref(), 1);
        let message = format!(
            "{} was ordered for {:?}, which has left the settings; it is left alone",
            instance.name, instance.group
        );
        draft.notice(NoticeKind::StrayInstance, message);
    }
}

/// A node whose group has left the settings is a stray after all if it is to go and cannot.
fn report_if_stuck(node: &NodeReport, draft: &mut Draft) {
    let turn = draft.plan.rotations.iter().find_map(|rotation| rotation.step(&node.name)).map(|step| &step.turn);
    let why = match (turn, &node.fate) {
        (Some(Turn::Blocked(snag)), _) => snag.to_string(),
        (None, Fate::Kept(keep)) => keep.to_string(),
        (None, Fate::Unneeded { wait: wait @ (Wait::Budget(_) | Wait::Completion(_)), .. }) => {
            format!("it goes only {wait}")
        }
        _ => return,
    };
    let group = node.group.as_deref().unwrap_or_default();
    let message = format!("{} was ordered for {group:?}, which has left the settings; it stays: {why}", node.name);
    draft.notice(NoticeKind::StrayInstance, message);
}

fn count(counts: &mut NodeCounts, report: &NodeReport) {
    match report.state {
        NodeState::Booting => counts.booting += 1,
        NodeState::Starting => counts.starting += 1,
        NodeState::Ready => counts.ready += 1,
        NodeState::Unready => counts.unready += 1,
        NodeState::Leaving => counts.leaving += 1,
        NodeState::Overdue => counts.overdue += 1,
        NodeState::Gone | NodeState::Foreign => {}
    }
    counts.unneeded += u32::from(matches!(report.fate, Fate::Unneeded { .. } | Fate::Removed(_)));
}

fn group_report(state: &ClusterState<'_>, offers: &Offers<'_>, number: GroupIx) -> GroupReport {
    let group = &state.groups[number];
    let instances = state.instances_of(group).filter(|instance| instance.counts());
    let mut prices: Vec<Price> = Vec::new();
    instances.clone().for_each(|instance| add_to(&mut prices, instance.price.as_ref(), 1));
    let offerings = offers.of_group(number).map(|offer| &offers[offer]).map(|offer| OfferingReport {
        id: offer.offering.id.clone(),
        price: offer.price.clone(),
        fallback: offer.offering.fallback,
        cpu: offer.template.room().cpu,
        memory: offer.template.room().memory,
        hold: offer.hold.clone(),
    });
    let (min, headroom) = super::needs::due(group);
    GroupReport {
        name: group.spec.name.clone(),
        provider: group.account.name.clone(),
        min,
        max: group.spec.max,
        size: instances.count() as u32,
        nodes: NodeCounts::default(),
        price: prices.into_iter().next(),
        headroom: headroom.clone(),
        remark: group.spec.remark.clone(),
        offerings: offerings.collect(),
        next_change: group.outlook.and_then(|outlook| outlook.next_change()),
    }
}

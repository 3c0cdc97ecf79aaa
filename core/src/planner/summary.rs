//! The plan's reports on nodes and groups, and its totals.

use rustc_hash::FxHashSet;
use tidewater_provider::Price;

use super::draft::Draft;
use super::money::{add_to, paid_until};
use super::offers::Offers;
use super::survey::{Member, Orphan, Survey};
use super::upkeep;
use crate::plan::{Fate, GroupReport, Keep, NodeCounts, NodeReport, NodeState, NoticeKind, OfferingReport};

/// `fates` has one for each of the survey's machines.
pub fn write(survey: &Survey<'_>, offers: &Offers<'_>, fates: Vec<Fate>, draft: &mut Draft) {
    let mut groups: Vec<_> = (0..survey.pools.len()).map(|pool| group_report(survey, offers, pool)).collect();
    let mut nodes = Vec::with_capacity(survey.machines.len());
    let totals = &mut draft.plan.totals;

    for (machine, fate) in survey.machines.iter().zip(fates) {
        let (node, member) = (survey.snapshot.node(machine.id), machine.member.map(|member| &survey.members[member]));
        if machine.state != NodeState::Gone {
            totals.cores = totals.cores.saturating_add(node.capacity.cpu.unsigned_abs().div_ceil(1000));
            totals.memory = totals.memory.saturating_add(node.capacity.memory.unsigned_abs());
        }
        let share = |resource| machine.usage.share(resource, &node.allocatable);
        let report = node_report(survey, &node.name, member, machine.state, fate);
        nodes.push((
            member,
            NodeReport { pods: machine.usage.pods(), cpu: share("cpu"), memory: share("memory"), ..report },
        ));
    }
    let cleaned: FxHashSet<_> = draft.plan.cleanups.iter().map(|cleanup| cleanup.instance.key()).collect();
    for member in survey.members.iter().filter(|member| member.node.is_none()) {
        let fate = match member.state {
            _ if cleaned.contains(&member.key) => Fate::Leaving,
            NodeState::Leaving => Fate::Leaving,
            NodeState::Overdue if let Err(keep) = upkeep::check_disposable(survey, member) => Fate::Kept(keep),
            _ => Fate::Kept(Keep::Coming { until: upkeep::last_chance(survey, member) }),
        };
        nodes.push((Some(member), node_report(survey, member.name, Some(member), member.state, fate)));
    }

    for (member, report) in &nodes {
        count(&mut totals.nodes, report);
        if let Some(member) = member {
            count(&mut groups[member.pool].nodes, report);
            add_to(&mut totals.price, report.price.as_ref(), member.counts().into());
            let stays = !matches!(report.fate, Fate::Leaving | Fate::Removed(_));
            add_to(&mut totals.planned_price, report.price.as_ref(), stays.into());
        }
    }
    for purchase in &draft.plan.purchases {
        add_to(&mut totals.planned_price, purchase.price.as_ref(), purchase.count);
    }

    draft.plan.groups = groups;
    draft.plan.nodes = nodes.into_iter().map(|(_, report)| report).collect();
    report_strangers(survey, draft);
    report_orphans(survey, draft);
    for object in &survey.situation.unreadable {
        draft.notice(
            NoticeKind::UnreadableObject,
            format!("{} cannot be decoded, and is set aside: {}", object.name(), object.cause),
        );
    }
    draft.plan.nodes.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    for account in &survey.situation.accounts {
        if let Some(failure) = &account.failure {
            draft.notice(
                NoticeKind::ProviderUnavailable,
                format!("provider {} cannot be listed: {failure}", account.name),
            );
        }
    }
}

fn node_report(
    survey: &Survey<'_>,
    name: &str,
    member: Option<&Member<'_>>,
    state: NodeState,
    fate: Fate,
) -> NodeReport {
    let group = member.map(|member| survey.pools[member.pool].group);
    NodeReport {
        name: name.into(),
        group: group.map(|group| group.name.as_str().into()),
        offering: member.map(|member| member.offering.into()),
        state,
        price: member.and_then(|member| member.price.clone()),
        paid_until: member
            .zip(group)
            .and_then(|(member, group)| Some(paid_until(member.created, group.billing_period?, survey.now))),
        pods: 0,
        cpu: 0.0,
        memory: 0.0,
        fate,
    }
}

fn report_strangers(survey: &Survey<'_>, draft: &mut Draft) {
    for (pool, instance) in &survey.strangers {
        let group = &survey.pools[*pool].group.name;
        let report = node_report(survey, &instance.name, None, NodeState::Foreign, Fate::Kept(Keep::Foreign));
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

/// The reports on the Nodes must still be in the order of the survey's machines.
fn report_orphans(survey: &Survey<'_>, draft: &mut Draft) {
    for Orphan { instance, node, price } in &survey.orphans {
        let reports = &mut draft.plan.nodes;
        let place = node.and_then(|node| survey.machine_named(&survey.snapshot.node(node).name)).unwrap_or_else(|| {
            reports.push(node_report(survey, &instance.name, None, NodeState::Overdue, Fate::Leaving));
            reports.len() - 1
        });
        let report = &mut reports[place];
        (report.offering, report.price) = (Some(instance.offering.as_str().into()), price.clone());
        report.fate = Fate::Kept(Keep::GroupGone);
        add_to(&mut draft.plan.totals.price, price.as_ref(), 1);
        add_to(&mut draft.plan.totals.planned_price, price.as_ref(), 1);
        let message = format!(
            "{} was ordered for {:?}, which has left the settings; it is left alone",
            instance.name, instance.group
        );
        draft.notice(NoticeKind::StrayInstance, message);
    }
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

fn group_report(survey: &Survey<'_>, offers: &Offers<'_>, number: usize) -> GroupReport {
    let pool = &survey.pools[number];
    let members = survey.members_of(pool).filter(|member| member.counts());
    let mut prices: Vec<Price> = Vec::new();
    members.clone().for_each(|member| add_to(&mut prices, member.price.as_ref(), 1));
    let offerings = offers[offers.of_pool(number)].iter().map(|offer| OfferingReport {
        id: offer.offering.id.clone(),
        price: offer.price.clone(),
        fallback: offer.offering.fallback,
        cpu: offer.blank.room().cpu,
        memory: offer.blank.room().memory,
        hold: offer.hold.clone(),
    });
    GroupReport {
        name: pool.group.name.clone(),
        provider: pool.account.name.clone(),
        min: pool.group.min,
        max: pool.group.max,
        size: members.count() as u32,
        nodes: NodeCounts::default(),
        price: prices.into_iter().next(),
        headroom: pool.group.headroom.clone(),
        remark: pool.group.remark.clone(),
        offerings: offerings.collect(),
    }
}

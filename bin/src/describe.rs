//! Phrases and sums about a plan that the commands and the dashboard share.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tidewater_core::Plan;
use tidewater_core::plan::{
    Fate, GroupReport, Keep, NodeReport, NodeState, Outcome, PendingPods, ScheduledChange, Verdict, counted,
};
use tidewater_provider::{Drift, Headroom, Price};
use tidewater_sim::human_amount;

/// Money a month, by currency.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Monthly(pub BTreeMap<String, f64>);

impl Monthly {
    pub fn of<'a>(prices: impl IntoIterator<Item = &'a Price>) -> Self {
        let mut sum = Self::default();
        for price in prices {
            *sum.0.entry(price.currency.clone()).or_default() += price.monthly;
        }
        sum
    }

    pub fn minus(mut self, other: &Self) -> Self {
        for (currency, amount) in &other.0 {
            *self.0.entry(currency.clone()).or_default() -= amount;
        }
        // Sums of cents leave a residue, which must not show as `-0.00`.
        self.0.values_mut().for_each(|amount| *amount = (*amount * 100.0).round() / 100.0 + 0.0);
        self
    }

    pub fn is_zero(&self) -> bool {
        self.0.values().all(|amount| *amount == 0.0)
    }
}

/// Such as `16.98 EUR`; `{:+}` adds a sign.
impl fmt::Display for Monthly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(currency, amount): (&String, &f64)| {
            if f.sign_plus() { format!("{amount:+.2} {currency}") } else { format!("{amount:.2} {currency}") }
        };
        let parts: Vec<_> = self.0.iter().map(part).collect();
        f.write_str(&if parts.is_empty() { "0.00".to_owned() } else { parts.join(" and ") })
    }
}

/// A monthly price for a table's cell, or a dash.
pub fn price(price: Option<&Price>) -> String {
    price.map_or_else(|| "-".to_owned(), |price| Monthly::of([price]).to_string())
}

/// The nodes that go once their wait is over.
pub fn unneeded(plan: &Plan) -> impl Iterator<Item = &NodeReport> {
    plan.nodes.iter().filter(|node| matches!(node.fate, Fate::Unneeded { .. }))
}

/// What those cost.
pub fn unneeded_price(plan: &Plan) -> Monthly {
    Monthly::of(unneeded(plan).filter_map(|node| node.price.as_ref()))
}

/// What the fleet costs once the plan is carried out and the unneeded nodes have gone.
pub fn settled_price(plan: &Plan) -> Monthly {
    Monthly::of(&plan.totals.planned_price).minus(&unneeded_price(plan))
}

/// The plan's actions, a line each.
pub fn actions(plan: &Plan) -> impl Iterator<Item = String> {
    let replacement = plan.replacement.iter().map(ToString::to_string);
    let purchases = plan.purchases.iter().map(ToString::to_string);
    let removals = plan.removals.iter().map(ToString::to_string);
    replacement.chain(purchases).chain(removals).chain(plan.cleanups.iter().map(ToString::to_string))
}

/// How many pods some sets have.
pub fn pod_count<'a>(sets: impl IntoIterator<Item = &'a PendingPods>) -> usize {
    sets.into_iter().map(|set| set.pods.len()).sum()
}

/// Whether nothing will serve these pods until somebody steps in.
pub fn is_stuck(set: &PendingPods) -> bool {
    matches!(set.outcome, Outcome::Unserved | Outcome::Blocked { .. } | Outcome::Halted { .. })
}

/// Such as `shop/web-0 and 4 more`.
pub fn pod_names(set: &PendingPods) -> String {
    match set.pods.as_slice() {
        [] => String::new(),
        [only] => only.key.to_string(),
        [first, rest @ ..] => format!("{} and {} more", first.key, rest.len()),
    }
}

/// Such as `500m CPU, 1 GiB`.
pub fn room(cpu: i64, memory: i64) -> String {
    match (cpu, memory) {
        (0, 0) => "no CPU or memory".to_owned(),
        _ => format!("{} CPU, {}", cpu as f64 / 1000.0, human_amount("memory", memory)),
    }
}

/// A share as a whole percentage.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// The spare room that a group keeps, if any.
pub fn headroom(headroom: &Headroom) -> Option<String> {
    let slot = room(headroom.cpu.millis(), headroom.memory.units());
    let nodes = (headroom.nodes > 0).then(|| counted(headroom.nodes as usize, "node"));
    let slots = (headroom.slots > 0).then(|| format!("{} of {slot}", counted(headroom.slots as usize, "slot")));
    let parts: Vec<_> = nodes.into_iter().chain(slots).collect();
    (!parts.is_empty()).then(|| format!("keeps spare {}", parts.join(" and ")))
}

/// What a group's schedule changes next, such as `from Mon 2027-01-04 07:00 UTC: 3-10 nodes, ordered from 06:45`.
pub fn next_change(group: &GroupReport) -> Option<String> {
    let ScheduledChange { at, orders_from, min, max, headroom: spare } = group.next_change.as_ref()?;
    let spare = headroom(spare).or_else(|| headroom(&group.headroom).map(|_| "keeps nothing spare".to_owned()));
    let size = format!("from {}: {min}-{max} nodes", at.strftime("%a %Y-%m-%d %H:%M UTC"));
    let orders = orders_from.map(|from| format!("ordered from {}", from.strftime("%H:%M")));
    Some(Vec::from_iter([size].into_iter().chain(spare).chain(orders)).join(", "))
}

/// A node's group and offering, such as `workers (cx33/fsn1)`.
pub fn home(node: &NodeReport) -> String {
    match (&node.group, &node.offering) {
        (Some(group), Some(offering)) => format!("{group} ({offering})"),
        (Some(group), None) => group.to_string(),
        (None, _) => "no group".to_owned(),
    }
}

/// How a node differs from what its group should have, if it does.
pub fn differences(node: &NodeReport) -> Option<String> {
    if let Drift::Outdated(differences) = &node.drift { Some(differences.join("; ")) } else { None }
}

/// Whether a node is one of a group's, and nobody can tell whether it is outdated.
pub fn may_be_outdated(node: &NodeReport) -> bool {
    node.group.is_some() && node.drift.is_unknown() && matches!(node.state, NodeState::Ready | NodeState::Unready)
}

/// The verdicts on some pods, if they are why the pods stay pending.
pub fn obstacles(set: &PendingPods) -> &[Verdict] {
    if set.outcome == Outcome::Unserved { &set.verdicts } else { &[] }
}

/// The pending pods, stuck ones first.
pub fn pods_by_urgency(plan: &Plan) -> Vec<&PendingPods> {
    let mut pods: Vec<_> = plan.pods.iter().collect();
    pods.sort_by_key(|set| !is_stuck(set));
    pods
}

/// The nodes, those that need attention first.
pub fn nodes_by_urgency(plan: &Plan) -> Vec<&NodeReport> {
    let mut nodes: Vec<_> = plan.nodes.iter().collect();
    nodes.sort_unstable_by_key(|node| (urgency(node), &node.name));
    nodes
}

/// Lower comes first.
fn urgency(node: &NodeReport) -> u8 {
    match (&node.fate, node.state) {
        (_, NodeState::Unready | NodeState::Overdue | NodeState::Gone) => 0,
        (Fate::Removed(_) | Fate::Leaving, _) | (_, NodeState::Booting | NodeState::Starting) => 1,
        (Fate::Unneeded { .. }, _) => 2,
        (Fate::Kept(Keep::Pod { .. } | Keep::Volume { .. } | Keep::GaveUp { .. }), _) => 3,
        (Fate::Kept(Keep::Unmanaged), _) => 5,
        (Fate::Kept(_), _) => 4,
    }
}

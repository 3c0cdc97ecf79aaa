//! Follows each purchase until its node is up, to see whether it helped the pods that it was made for.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use smol_str::SmolStr;
use tidewater_core::Happening;
use tidewater_core::plan::{Cleanup, CleanupCause, NoticeKind, Purchase, PurchaseCause};
use tidewater_provider::{Effect, Instance};
use tidewater_sandbox::{Delta, Store};
use tidewater_sim::Key;
use tidewater_sim::wire::{Node, Pod};

use super::surges::app_of;
use super::{Referee, is_ready, locked, workloads_on};
use crate::rig::catalogue::STARTUP_TAINT;
use crate::rig::{is_unreadable, mins, secs, sleep};

#[derive(Default)]
pub struct Purchases {
    /// Those whose server has not started, oldest first.
    ordered: Vec<Wish>,
    /// By name, those whose node is not up.
    booting: BTreeMap<String, Wish>,
    /// By UID, the pods that have stayed pending beside a node of their own.
    let_down: BTreeMap<SmolStr, Misses>,
    /// Machines that are worse than the rest of their group.
    unsound: BTreeSet<String>,
    /// Whether any node has come up and left a pod pending.
    has_missed: bool,
}

/// One node of a purchase.
struct Wish {
    at: Timestamp,
    group: String,
    offering: String,
    /// Its pods, with their UIDs.
    pods: Vec<(Key, SmolStr)>,
}

#[derive(Default)]
struct Misses {
    nodes: Vec<String>,
    last_order: Timestamp,
    last_arrival: Timestamp,
    /// How many nodes were ordered in its name while an earlier one was still on its way.
    overlaps: usize,
    /// The offerings whose nodes were not like their template. Only a node can show that, so each is worth one.
    surprises: BTreeSet<(String, String)>,
}

/// Whether a pod's place depends on others, of which the autoscaler cannot decode one or its node.
pub fn depends_on_the_unreadable(pod: &Pod, store: &Store) -> bool {
    let spec = &pod.spec;
    let is_choosy =
        !spec.topology_spread_constraints.is_empty() || !spec.affinity.pod_anti_affinity.required.is_empty();
    let is_hidden = |other: &Pod| app_of(other) == app_of(pod) && is_unreadable(&other.metadata);
    is_choosy && (store.all().any(is_hidden) || store.all::<Node>().any(|node| is_unreadable(&node.metadata)))
}

fn pending_siblings(key: &Key, store: &Store) -> usize {
    let app = store.get(key).map(app_of);
    let is_sibling = |pod: &&Pod| pod.metadata.name != key.name && Some(app_of(pod)) == app;
    store.all().filter(is_sibling).filter(|pod| pod.spec.node_name.is_empty()).count()
}

impl Referee {
    pub fn note_unsound(&self, machine: &str) {
        locked(&self.purchases).unsound.insert(machine.into());
    }

    pub fn has_had_unsound_machines(&self) -> bool {
        !locked(&self.purchases).unsound.is_empty()
    }

    pub(super) fn follow_purchases(&self, what: &Happening) {
        match what {
            Happening::Ordering { purchase } => self.follow_order(purchase),
            Happening::LaunchFailed { group, offering, .. } => {
                locked(&self.purchases).ordered.retain(|wish| (&wish.group, &wish.offering) != (group, offering));
            }
            Happening::CleanedUp { cleanup: Cleanup { instance, cause: CleanupCause::Failed(_), .. }, .. } => {
                let ordered = &mut locked(&self.purchases).ordered;
                let failed = ordered.iter().position(|wish| wish.group == instance.group);
                failed.into_iter().for_each(|place| drop(ordered.remove(place)));
            }
            Happening::Noticed { notice } if notice.kind == NoticeKind::BreakerOpen => {
                // A node that has registered can show that a pod will not fit before it is ready.
                let starting: Vec<_> = locked(&self.purchases).booting.keys().cloned().collect();
                let has_registered = starting.iter().any(|name| self.history().joined.contains(name.as_str()));
                // Behind a silent watch, a pod that has long been scheduled still seems to wait.
                let was_blind = !self.sight().is_clear_since(self.now() - secs(1));
                let has_missed = locked(&self.purchases).has_missed
                    || has_registered
                    || was_blind
                    || self.has_waited_through_a_boot(&notice.message);
                self.require(has_missed, || format!("pods that went away hold up a group: {}", notice.message));
            }
            _ => {}
        }
    }

    /// Whether a pod that the message names is pending, and older than a Node. That also covers a server which started
    /// although its order was reported as failed.
    fn has_waited_through_a_boot(&self, message: &str) -> bool {
        self.sandbox.cluster().with(|store| {
            let is_named = |pod: &&Pod| message.contains(&format!(" {} ", pod.metadata.key()));
            let newest = store.all::<Node>().filter_map(|node| node.metadata.creation_timestamp).max();
            let mut pending = store.all::<Pod>().filter(|pod| pod.spec.node_name.is_empty()).filter(is_named);
            pending.any(|pod| pod.metadata.creation_timestamp <= newest)
        })
    }

    fn follow_order(&self, purchase: &Purchase) {
        let now = self.now();
        let with_uid = |key: &Key| {
            self.sandbox.cluster().with(|store| Some((key.clone(), store.get::<Pod>(key)?.metadata.uid.clone())))
        };
        // A node that takes over from another is not bought for the pods that were waiting for that one.
        let takes_over = matches!(purchase.cause, PurchaseCause::Rotation | PurchaseCause::Replacement);
        let loads = if takes_over { &[] } else { &purchase.loads[..] };
        let wish = |number| Wish {
            at: now,
            group: purchase.group.clone(),
            offering: purchase.offering.clone(),
            pods: loads.get(number).into_iter().flatten().filter_map(with_uid).collect(),
        };
        let wishes: Vec<_> = (0..purchase.count as usize).map(wish).collect();
        let ordered = &mut locked(&self.purchases).ordered;
        // An order that died with its process never reports.
        ordered.retain(|wish| now < wish.at + mins(2));
        ordered.extend(wishes);
    }

    pub(super) fn follow_start(&self, server: &Instance) {
        let Purchases { ordered, booting, .. } = &mut *locked(&self.purchases);
        if let Some(place) =
            ordered.iter().position(|wish| wish.group == server.group && wish.offering == server.offering)
        {
            booting.insert(server.name.clone(), ordered.remove(place));
        }
    }

    pub(super) fn follow_arrival(&self, delta: &Delta) {
        let is_starting = |node: &Node| {
            node.spec.taints.iter().any(|taint| taint.key.contains("kubernetes.io/") || taint.key == STARTUP_TAINT)
        };
        let Some(node) = delta.views::<Node>().1.filter(|node| is_ready(node) && !is_starting(node)) else { return };
        let Some(wish) = locked(&self.purchases).booting.remove(node.metadata.name.as_str()) else { return };
        let (referee, key) = (self.clone(), node.metadata.key());
        tokio::spawn(async move {
            sleep(secs(1)).await;
            referee
                .sandbox
                .cluster()
                .with(|store| store.get(&key).map(|node| referee.judge_arrival(node, &wish, store)));
        });
    }

    fn judge_arrival(&self, node: &Node, wish: &Wish, store: &Store) {
        let name = node.metadata.name.as_str();
        let is_pending = |(key, uid): &&(Key, SmolStr)| {
            let pod = store.get::<Pod>(key).filter(|pod| pod.metadata.uid == *uid);
            pod.is_some_and(|pod| pod.spec.node_name.is_empty() && pod.status.nominated_node_name.is_empty())
        };
        let (backoff, is_surprise) = (self.settings().scale_up.backoff.initial, self.differs_from_template(node, wish));
        let mut purchases = locked(&self.purchases);
        for (key, uid) in wish.pods.iter().filter(is_pending) {
            purchases.has_missed = true;
            // A node that other pods have taken was not bought in vain.
            if node.spec.unschedulable || purchases.unsound.contains(name) || workloads_on(name, store).count() > 0 {
                continue;
            }
            if store.get(key).is_some_and(|pod| depends_on_the_unreadable(pod, store)) {
                continue;
            }
            let misses = purchases.let_down.entry(uid.clone()).or_default();
            // Plans hand the nodes on their way to the first of some equal pods, so each further order names the last.
            if wish.at < std::mem::replace(&mut misses.last_arrival, store.now()) {
                misses.overlaps += 1;
                if misses.overlaps <= pending_siblings(key, store) {
                    continue;
                }
            }
            let before = std::mem::replace(&mut misses.last_order, wish.at);
            // A lesson is tested again after a back-off. That those grow is for the calm to show.
            let is_excused = wish.at >= before + backoff || !self.sight().is_clear_since(before);
            if misses.nodes.is_empty() || !is_excused {
                misses.nodes.push(name.into());
                misses.surprises.extend(is_surprise.then(|| (wish.group.clone(), wish.offering.clone())));
            }
            misses.nodes.retain(|earlier| earlier == name || self.could_teach(earlier, store));
            let allowed = misses.surprises.len().max(1) + 1;
            let violation = || format!("a pod keeps buying nodes that it does not run on: {key}, {:?}", misses.nodes);
            self.require(misses.nodes.len() <= allowed, violation);
        }
    }

    /// Nothing can be learned from a node that somebody has deleted or cordoned, or that has died or cannot be decoded.
    fn could_teach(&self, name: &str, store: &Store) -> bool {
        let is_lost = self.rules().lost_servers.contains(name);
        let is_plain = |node: &Node| is_ready(node) && !node.spec.unschedulable && !is_unreadable(&node.metadata);
        self.removal_began(name).is_some() || (!is_lost && store.get(&Key::global(name)).is_some_and(is_plain))
    }

    fn differs_from_template(&self, node: &Node, wish: &Wish) -> bool {
        let group = self.group(&wish.group).unwrap();
        let template = &group.offering(&wish.offering).unwrap().template;
        let has_label =
            |(key, value): (&String, &String)| node.metadata.labels.get(key).is_some_and(|own| own == value);
        let has_room = |(name, amount): (&String, _)| node.status.allocatable.get(name.as_str()) == Some(amount);
        let mut hard_taints = node.spec.taints.iter().filter(|taint| taint.effect == Effect::NoSchedule);
        let has_its_taints = hard_taints.all(|taint| template.taints.contains(taint));
        !(template.labels.iter().all(has_label) && template.allocatable.iter().all(has_room) && has_its_taints)
    }
}

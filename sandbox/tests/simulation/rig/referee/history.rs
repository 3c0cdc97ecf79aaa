//! What the objects of one instant do not tell: where data lies, and since when consent or protection has stood.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use smol_str::SmolStr;
use tidewater_core::names::{
    DISPOSABLE, REMOVAL_TAINT, SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES, SCALE_DOWN_DISABLED,
};
use tidewater_sandbox::{Delta, Disk, Store};
use tidewater_sim::Key;
use tidewater_sim::wire::{Budget, Claim, Kind, Meta, Node, Object, Pod, Volume};

use super::surges::{app_of, is_serving};
use super::{Referee, has_taint, workloads_on};
use crate::rig::link::is_unreadable;
use crate::rig::mins;

#[derive(Default)]
pub struct History {
    /// By node and volume.
    pub data: BTreeMap<(SmolStr, SmolStr), Data>,
    /// By a claim's UID: when its consent was withdrawn, or the end of time while it stands.
    consent_until: BTreeMap<SmolStr, Timestamp>,
    /// By the UID of a pod or Node: since when it has had a mark.
    marked: BTreeMap<(SmolStr, Mark), Timestamp>,
    /// Every Node that there has been.
    pub joined: BTreeSet<SmolStr>,
    /// The Nodes that somebody deleted while their machine ran on.
    pub lost_nodes: BTreeMap<SmolStr, LostNode>,
    /// By node and workload: when a pod was first evicted.
    pub evicted: BTreeMap<(SmolStr, SmolStr), Timestamp>,
    /// By node: when a pod last left it.
    last_departure: BTreeMap<SmolStr, Timestamp>,
    /// By Deployment: when it was last written.
    deployment_changed: BTreeMap<Key, Timestamp>,
    /// By workload: when one of its pods last ceased to serve.
    pod_lost: BTreeMap<Key, Timestamp>,
    /// Whether a volume could ever not be decoded. Such a one may be on any node.
    pub has_had_unreadable_volume: bool,
    /// The nodes that have had a pod that could not be decoded. It may have used any volume.
    had_unreadable_pod: BTreeSet<SmolStr>,
}

/// What a local volume has left on one node.
#[derive(Clone, Copy)]
pub struct Data {
    /// When the latest use of it there began.
    pub used_since: Timestamp,
    pub first_used: Timestamp,
    /// When the autoscaler last saw an earlier use for certain.
    pub seen_at: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    /// `safe-to-evict: "false"` on a pod, or `scale-down-disabled` on a Node.
    Protected,
    Unreadable,
}

#[derive(Clone)]
pub struct LostNode {
    pub at: Timestamp,
    /// The pods on it that had to stay, and that the autoscaler had the chance to see.
    pub protected_pods: Vec<Pod>,
    /// Whether it held only pods that are plainly free to go.
    pub was_harmless: bool,
    pub was_being_removed: bool,
}

impl History {
    /// Whether the claim's owner has consented at any time after `time`.
    pub fn had_consent_after(&self, claim: &Claim, time: Timestamp) -> bool {
        self.consent_until.get(&claim.metadata.uid).is_some_and(|until| *until > time)
    }

    /// Whether the object has had the mark from `time` until now.
    pub fn is_marked_since(&self, object: &Meta, mark: Mark, time: Timestamp) -> bool {
        self.marked.get(&(object.uid.clone(), mark)).is_some_and(|since| *since <= time)
    }

    pub fn has_deployment_changed_since(&self, app: &Key, time: Timestamp) -> bool {
        self.deployment_changed.get(app).is_some_and(|at| *at >= time)
    }

    pub fn has_lost_a_pod_since(&self, app: &Key, time: Timestamp) -> bool {
        self.pod_lost.get(app).is_some_and(|at| *at >= time)
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.joined.contains(name) && !self.lost_nodes.contains_key(name)
    }

    pub fn forget_machine(&mut self, name: &str) {
        self.data.retain(|(node, _), _| node != name);
        self.lost_nodes.remove(name);
    }

    fn track_marks(&mut self, object: &Object, exists: bool, now: Timestamp) {
        let meta = object.meta();
        let is_protected =
            meta.annotation(SAFE_TO_EVICT) == Some("false") || meta.annotation(SCALE_DOWN_DISABLED) == Some("true");
        for (mark, holds) in [(Mark::Protected, is_protected), (Mark::Unreadable, is_unreadable(meta))] {
            if holds && exists {
                self.marked.entry((meta.uid.clone(), mark)).or_insert(now);
            } else {
                self.marked.remove(&(meta.uid.clone(), mark));
            }
        }
    }
}

/// The claims that a pod mounts, each with its volume's name in the pod.
pub fn mounts(pod: &Pod) -> impl Iterator<Item = (&str, Key)> {
    pod.spec.volumes.iter().filter_map(|volume| {
        let claim = &volume.persistent_volume_claim.as_ref()?.claim_name;
        Some((volume.name.as_str(), Key::new(pod.metadata.namespace.clone(), claim.clone())))
    })
}

/// When a pod got its node.
pub fn landed_at(pod: &Pod) -> Timestamp {
    let scheduled = pod.status.condition("PodScheduled").and_then(|condition| condition.last_transition_time);
    scheduled.or(pod.metadata.creation_timestamp).unwrap()
}

pub fn is_local(claim: &Claim) -> bool {
    Disk::of_class(claim.class()).is_some_and(Disk::is_local)
}

fn gives_up(meta: &Meta, volume: &str) -> bool {
    meta.annotation(SAFE_TO_EVICT_LOCAL_VOLUMES).is_some_and(|names| names.split(',').any(|name| name == volume))
}

impl Referee {
    /// Whether a volume that still exists has left data on this node.
    pub fn holds_data(&self, node: &str) -> bool {
        self.history().data.keys().any(|(holder, _)| holder == node)
    }

    /// Whether it has, or the autoscaler cannot rule that out: a volume that names no node may have been used on any
    /// that is older than the autoscaler's memory.
    pub fn may_hold_data(&self, node: &Node, store: &Store) -> bool {
        let names_no_node = |claim: &Claim| is_local(claim) && Disk::of_class(claim.class()) != Some(Disk::Local);
        let is_untraced = |claim: &Claim| {
            let (volume, made) = (&claim.spec.volume_name, claim.metadata.creation_timestamp.unwrap());
            let seen_at =
                self.history().data.iter().filter(|((_, it), _)| it == volume).map(|(_, it)| it.seen_at).max();
            !volume.is_empty() && !seen_at.flatten().is_some_and(|seen| self.sight().remembers(seen.min(made)))
        };
        let is_in_doubt = self.has_had_unreadable_pod(&node.metadata.name);
        let mut roaming = store.all().filter(|claim| names_no_node(claim));
        self.holds_data(&node.metadata.name) || roaming.any(|claim| is_in_doubt || is_untraced(claim))
    }

    pub(super) fn has_had_unreadable_pod(&self, node: &str) -> bool {
        self.history().had_unreadable_pod.contains(node)
    }

    /// To be called just before somebody deletes the Node of a running machine.
    pub fn note_node_deletion(&self, node: &Node, store: &Store) {
        let (name, now) = (&node.metadata.name, self.now());
        let was_seen = |pod: &Pod| {
            let protected = self.history().marked.get(&(pod.metadata.uid.clone(), Mark::Protected)).copied();
            self.sight().seen_at(landed_at(pod).max(protected.unwrap_or_default()), now).is_some()
        };
        let is_live = |pod: &&Pod| pod.metadata.deletion_timestamp.is_none();
        let protected = workloads_on(name, store).filter(is_live).filter(|pod| self.must_stay(pod) && was_seen(pod));
        let is_plain = |pod: &Pod| {
            // A Job may end in this very moment, and the watches then show a pod whose controller is gone.
            let kind = pod.metadata.controller().and_then(|owner| Kind::from_name(&owner.kind));
            let is_built_in = kind.is_some_and(|kind| kind != Kind::Job);
            let has_budget = store.all::<Budget>().any(|budget| pod.metadata.name.starts_with(&*budget.metadata.name));
            let is_held = self.must_stay(pod) || has_budget || is_unreadable(&pod.metadata);
            is_built_in && !is_held && mounts(pod).count() == 0
        };
        // Watches keep no order, so a pod that has just left may as well have gone with the Node.
        let is_quiet = self.history().last_departure.get(name).is_none_or(|left| *left + mins(30) < now);
        let was_protected = self.history().is_marked_since(&node.metadata, Mark::Protected, now);
        let is_doubtful = is_unreadable(&node.metadata) || self.may_hold_data(node, store);
        let lost = LostNode {
            at: now,
            protected_pods: protected.cloned().collect(),
            was_harmless: store.pods_on(name).all(is_plain) && is_quiet && !was_protected && !is_doubtful,
            was_being_removed: has_taint(node, REMOVAL_TAINT),
        };
        self.history().lost_nodes.insert(name.clone(), lost);
    }

    pub(super) fn chronicle(&self, delta: &Delta, store: &Store) {
        let Some(object) = delta.new.as_deref().or(delta.old.as_deref()) else { return };
        let exists = delta.new.is_some();
        self.history().has_had_unreadable_volume |= matches!(object, Object::Volume(it) if is_unreadable(&it.metadata));
        if let Object::Pod(pod) = object
            && is_unreadable(&pod.metadata)
        {
            self.history().had_unreadable_pod.insert(pod.spec.node_name.clone());
        }
        match object {
            Object::Node(node) => {
                let mut history = self.history();
                history.track_marks(object, exists, delta.at);
                if delta.old.is_none() {
                    history.joined.insert(node.metadata.name.clone());
                    history.lost_nodes.remove(&node.metadata.name);
                }
            }
            Object::Deployment(_) => _ = self.history().deployment_changed.insert(object.key(), delta.at),
            Object::Pod(pod) => {
                let (old, new) = delta.views::<Pod>();
                if old.is_some_and(is_serving) && !new.is_some_and(is_serving) {
                    self.history().pod_lost.insert(app_of(pod), delta.at);
                }
                self.history().track_marks(object, exists, delta.at);
                if !exists {
                    self.history().last_departure.insert(pod.spec.node_name.clone(), delta.at);
                }
                for claim in mounts(pod).filter_map(|(_, claim)| store.get(&claim)).filter(|claim| is_local(claim)) {
                    self.track_data(pod, claim, exists);
                    self.track_consent(claim, store);
                }
            }
            Object::Volume(volume) if !exists => {
                self.history().data.retain(|(_, name), _| *name != volume.metadata.name);
            }
            Object::Volume(_) | Object::Claim(_) | Object::StatefulSet(_) => {
                store.all().filter(|claim| is_local(claim)).for_each(|claim| self.track_consent(claim, store));
            }
            _ => {}
        }
    }

    fn track_data(&self, pod: &Pod, claim: &Claim, pod_exists: bool) {
        let (node, volume) = (&pod.spec.node_name, &claim.spec.volume_name);
        if node.is_empty() || volume.is_empty() {
            return;
        }
        let (key, used_since) = ((node.clone(), volume.clone()), landed_at(pod));
        if pod_exists {
            let first = Data { used_since, first_used: used_since, seen_at: None };
            self.history().data.entry(key).or_insert(first).used_since = used_since;
        } else {
            let seen_at = self.sight().seen_at(used_since, self.now()).filter(|_| !is_unreadable(&pod.metadata));
            self.history().data.entry(key).and_modify(|data| data.seen_at = data.seen_at.max(seen_at));
        }
    }

    fn track_consent(&self, claim: &Claim, store: &Store) {
        let (stands, now) = (self.has_consent(claim, store), self.now());
        let mut history = self.history();
        if stands {
            history.consent_until.insert(claim.metadata.uid.clone(), Timestamp::MAX);
        } else {
            history.consent_until.entry(claim.metadata.uid.clone()).and_modify(|until| *until = now.min(*until));
        }
    }

    /// The claim or its volume says so, or else both the StatefulSet that made it and every pod that uses it.
    fn has_consent(&self, claim: &Claim, store: &Store) -> bool {
        let volume = store.get::<Volume>(&Key::global(claim.spec.volume_name.clone()));
        let is_disposable = |meta: &Meta| meta.annotation(DISPOSABLE) == Some("true");
        if is_disposable(&claim.metadata) || volume.is_some_and(|volume| is_disposable(&volume.metadata)) {
            return true;
        }
        let owner = claim.metadata.labels.get("app").and_then(|name| self.sandbox.workload(name));
        let agrees = |pod: &Pod| {
            mounts(pod).all(|(volume, used)| used != claim.metadata.key() || gives_up(&pod.metadata, volume))
        };
        owner.is_some_and(|owner| gives_up(&owner.template().metadata, "data")) && store.all().all(agrees)
    }
}

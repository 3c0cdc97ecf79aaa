//! Which volumes keep their data on which node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;
use tidewater_sim::wire::{Kind, SELECTED_NODE, Volume};
use tidewater_sim::{Key, Snapshot};

use super::ClusterState;
use crate::memory::Whereabouts;
use crate::planner::draft::Draft;

/// What ties a volume to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    /// No other node can reach it.
    Pinned,
    /// It needs a label that only this node has today, and that may stand for a place.
    PerhapsPinned,
    /// It keeps its data on whichever node uses it, and this one has.
    UsedHere,
    /// The same, but it has not been seen in use, and this node is old enough to have used it unseen.
    PerhapsUsedHere,
}

impl Tie {
    /// Whether the volume may be of no use on any other node.
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Pinned | Self::PerhapsPinned)
    }
}

/// The volumes with data on each node.
pub struct LocalData {
    by_node: FxHashMap<SmolStr, Vec<(SmolStr, Tie)>>,
    /// Of each roaming volume that has or had a claim.
    whereabouts: BTreeMap<String, Whereabouts>,
    /// Those that have not been seen in use, each with when it was first seen.
    unlocated: Vec<(SmolStr, Timestamp)>,
}

impl LocalData {
    pub fn locate(state: &ClusterState<'_>) -> Self {
        let templates = state.groups.iter().flat_map(|group| &group.spec.offerings).map(|offering| &offering.template);
        let places: FxHashSet<_> = templates.clone().flat_map(|it| &it.placement_labels).map(String::as_str).collect();
        let declared: FxHashSet<_> =
            templates.flat_map(|it| &it.labels).map(|(key, value)| (key.as_str(), value.as_str())).collect();
        let volumes =
            state.snapshot.local_volumes(|key, value| places.contains(key) || declared.contains(&(key, value)));

        let mut data = Self { by_node: FxHashMap::default(), whereabouts: BTreeMap::new(), unlocated: Vec::new() };
        for (by_node, tie) in [(volumes.pinned, Tie::Pinned), (volumes.perhaps_pinned, Tie::PerhapsPinned)] {
            for (node, names) in by_node {
                data.by_node.entry(node).or_default().extend(names.into_iter().map(|name| (name, tie)));
            }
        }
        for name in volumes.roaming {
            let Some(claim) = state.snapshot.volume(&name).and_then(|it| it.spec.claim_ref.as_ref()) else { continue };
            let whereabouts = whereabouts_of(state, &name, Some(&claim.key()), &[]);
            match &whereabouts {
                Whereabouts::UnknownBefore(seen) => data.unlocated.push((name.clone(), *seen)),
                Whereabouts::On(nodes) => {
                    nodes.iter().for_each(|node| {
                        data.by_node.entry(node.into()).or_default().push((name.clone(), Tie::UsedHere))
                    });
                }
            }
            data.whereabouts.insert(name.into(), whereabouts);
        }
        data
    }

    /// The volumes whose data does or may lie on the node of this name, whose instance was made at `created`.
    pub fn on<'a>(&'a self, node: &str, created: Timestamp, snapshot: &'a Snapshot) -> Vec<(&'a Volume, Tie)> {
        let known = self.by_node.get(node).into_iter().flatten().map(|(name, tie)| (name, *tie));
        let could_use =
            |name: &str| snapshot.node_id(node).is_some_and(|id| snapshot.volume_allows(name, snapshot.node(id)));
        let unlocated = self.unlocated.iter().filter(|(name, seen)| created <= *seen && could_use(name));
        // A volume may be tied in two ways, of which the surer comes first.
        let mut listed = FxHashSet::default();
        let all = known.chain(unlocated.map(|(name, _)| (name, Tie::PerhapsUsedHere)));
        let all = all.filter(|(name, _)| listed.insert(*name));
        all.filter_map(|(name, tie)| Some((snapshot.volume(name)?, tie))).collect()
    }
}

/// Adds what the cluster shows now to what is remembered of a volume that has this claim. It may also have any of the
/// `doubtful` ones. A doubt adds nodes, but never counts as having seen where the data is.
fn whereabouts_of(state: &ClusterState<'_>, volume: &str, claim: Option<&Key>, doubtful: &[&Key]) -> Whereabouts {
    let mut nodes: BTreeSet<_> = claim.into_iter().flat_map(|claim| nodes_that_use(state, claim)).collect();
    // Nobody can tell which claims of its namespace a pod uses that is set aside.
    let pods = state.situation.unreadable.iter().filter(|it| claim.is_some_and(|c| c.namespace == it.key.namespace));
    let doubtful = doubtful.iter().flat_map(|claim| nodes_that_use(state, claim));
    let perhaps: Vec<_> = doubtful.chain(pods.filter_map(|pod| pod.node.clone())).collect();
    match state.situation.memory.whereabouts.get(volume) {
        Some(Whereabouts::On(earlier)) => {
            // A Node that is merely missing may register again, even one whose group is out of the settings for now.
            let has_ended = |name: &String| {
                state.situation.memory.gone.contains_key(name) && state.snapshot.node_id(name).is_none()
            };
            nodes.extend(earlier.iter().filter(|name| !has_ended(name)).cloned());
        }
        Some(unknown) if nodes.is_empty() && perhaps.is_empty() => return unknown.clone(),
        _ if nodes.is_empty() => return Whereabouts::UnknownBefore(state.now),
        _ => {}
    }
    nodes.extend(perhaps);
    Whereabouts::On(nodes)
}

fn nodes_that_use(state: &ClusterState<'_>, claim: &Key) -> BTreeSet<String> {
    let running = state.snapshot.claim_users(claim).filter_map(|pod| pod.node_name.as_deref());
    let provisioned = state.snapshot.claim(claim).and_then(|claim| claim.metadata.annotation(SELECTED_NODE));
    let lately = state.situation.claims_used.range((claim.clone(), String::new())..);
    let lately = lately.take_while(|(used, _)| used == claim).map(|(_, node)| node.as_str());
    running.chain(provisioned).chain(lately).map(str::to_owned).collect()
}

/// Keeps the roaming volumes' whereabouts for later plans, when their pods may be gone.
pub fn remember(state: &ClusterState<'_>, draft: &mut Draft) {
    let has_any = !draft.memory.whereabouts.is_empty() || state.snapshot.volumes().any(Volume::is_on_host);
    if has_any {
        let earlier = std::mem::replace(&mut draft.memory.whereabouts, state.local_data().whereabouts.clone());
        // A volume that is set aside, or that has lost its claim, still has its data.
        let is_unreadable = |name: &str| state.situation.unreadable.iter().any(|object| object.key.name == name);
        for (name, whereabouts) in earlier {
            if state.snapshot.volume(&name).is_some() || is_unreadable(&name) {
                draft.memory.whereabouts.entry(name).or_insert(whereabouts);
            }
        }
    }
    remember_uses_of_unreadable_volumes(state, &mut draft.memory.whereabouts);
}

/// Such a volume may turn out to be a roaming one, and only its claim shows where it is used meanwhile. A claim that is
/// set aside too may be that of any of them.
fn remember_uses_of_unreadable_volumes(state: &ClusterState<'_>, whereabouts: &mut BTreeMap<String, Whereabouts>) {
    let set_aside = |kind| state.situation.unreadable.iter().filter(move |it| it.kind == kind).map(|it| &it.key);
    for Key { name, .. } in set_aside(Kind::Volume) {
        let is_bound = |key: &Key| state.snapshot.claim(key).is_some_and(|claim| claim.spec.volume_name == *name);
        let claim = state.snapshot.keys(Kind::Claim).find(is_bound);
        let doubtful: Vec<_> = set_aside(Kind::Claim).filter(|_| claim.is_none()).collect();
        whereabouts.insert(name.to_string(), whereabouts_of(state, name, claim.as_ref(), &doubtful));
    }
}

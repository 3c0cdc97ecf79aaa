//! Groups that have left the settings, while some of their nodes are to be replaced.
//!
//! Such a group is planned with as one that can buy nothing and should have no nodes. It holds only the instances that
//! are to be replaced. The others stay orphans, which nothing touches.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tidewater_provider::{Group, Instance, Owner};
use tidewater_sim::{Node, Snapshot};

use crate::planner::scale_down::rotation::is_asked_for;
use crate::{Settings, Situation};

/// Whether an instance whose group has left the settings is to be replaced, or is being removed for that.
pub fn is_to_go(listing: &Instance, node: Option<&Node>, situation: &Situation, settings: &Settings) -> bool {
    let is_marked = matches!(&listing.owner, Owner::Cluster(id) if *id == situation.cluster_id);
    let is_wanted = |node| is_asked_for(node) || settings.replaces_outdated(&listing.group);
    is_marked && !listing.group.is_empty() && node.map_or(situation.removing.contains_key(&listing.name), is_wanted)
}

/// The situation with a group, without offerings, for each that has such an instance.
pub fn add_groups<'a>(situation: &'a Situation, snapshot: &Snapshot, settings: &Settings) -> Cow<'a, Situation> {
    let mut situation = Cow::Borrowed(situation);
    // The group may belong to a provider that has yet to answer.
    if situation.accounts.iter().any(|account| account.inventory.is_none()) {
        return situation;
    }
    for place in 0..situation.accounts.len() {
        let known: BTreeSet<_> = situation.accounts.iter().flat_map(|it| it.groups.iter()).map(|it| &it.name).collect();
        let account = &situation.accounts[place];
        let mut orphans = account.instances().filter(|listing| !known.contains(&listing.group)).peekable();
        let has_orphans = orphans.peek().is_some();
        let names: FxHashMap<_, _> =
            account.nodes.iter().take_while(|_| has_orphans).map(|(name, id)| (id, name)).collect();
        let node_of = |listing: &Instance| Some(snapshot.node(snapshot.node_id(names.get(&listing.id)?)?));
        let going = orphans.filter(|listing| is_to_go(listing, node_of(listing), &situation, settings));
        let names: BTreeSet<_> = going.map(|listing| listing.group.clone()).collect();
        let billing_period = account.groups.first().and_then(|group| group.billing_period);
        for name in names {
            let remark = Some("it has left the settings".to_owned());
            let group = Group { name, billing_period, remark, ..Group::default() };
            Arc::make_mut(&mut situation.to_mut().accounts[place].groups).push(group);
        }
    }
    situation
}

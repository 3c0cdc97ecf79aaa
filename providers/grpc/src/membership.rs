//! Which Nodes are whose: by provider ID, or by name where `NodeGroupForNode` goes by that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tidewater_provider::{Instance, InstanceState, NodeMatch};
use tokio::time::Instant;

use crate::client::{Client, Failure};
use crate::messages::{GroupOfNode, NodeQuestion, NodeRef};

const ASK_AGAIN: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct Membership(Mutex<Knowledge>);

#[derive(Default)]
struct Knowledge {
    /// Those of all the instance IDs that have been listed.
    schemes: BTreeSet<String>,
    /// The groups whose Nodes the server knows by name.
    by_name: BTreeSet<String>,
    /// When that was last asked of each of the others.
    asked: BTreeMap<String, Instant>,
}

impl Membership {
    /// Names a group's instances as their Nodes are, if the server knows one of them by the end of its ID alone.
    pub async fn name(&self, client: &Client, group: &str, instances: &mut [Instance]) -> Result<(), Failure> {
        let is_due = {
            let known = self.known();
            !known.by_name.contains(group) && known.asked.get(group).is_none_or(|at| at.elapsed() >= ASK_AGAIN)
        };
        if is_due && let Some(sample) = instances.iter().find(|instance| instance.state == InstanceState::Running) {
            let node = NodeRef { name: last_segment(&sample.id).to_owned(), ..NodeRef::default() };
            match is_member(client, node, group).await {
                Ok(Some(true)) => drop(self.known().by_name.insert(group.to_owned())),
                Err(failure) if !failure.is_refusal() => return Err(failure),
                _ => drop(self.known().asked.insert(group.to_owned(), Instant::now())),
            }
        }
        let mut known = self.known();
        for instance in instances {
            known.schemes.insert(scheme(&instance.id).to_owned());
            if known.by_name.contains(group) {
                instance.name = last_segment(&instance.id).to_owned();
            }
        }
        Ok(())
    }

    pub fn identify(&self, provider_id: &str) -> NodeMatch {
        let known = self.known();
        let is_of_another_kind = !known.by_name.is_empty() && !known.schemes.contains(scheme(provider_id));
        if provider_id.is_empty() || is_of_another_kind {
            NodeMatch::ByName
        } else {
            NodeMatch::Instance(provider_id.to_owned())
        }
    }

    fn known(&self) -> MutexGuard<'_, Knowledge> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether the server counts this Node to the group. `None` if it lacks the call.
pub(crate) async fn is_member(client: &Client, node: NodeRef, group: &str) -> Result<Option<bool>, Failure> {
    let reply = client.call_optional::<GroupOfNode>("NodeGroupForNode", NodeQuestion { node: Some(node) }).await?;
    Ok(reply.map(|reply| reply.group.is_some_and(|found| found.id == group)))
}

fn scheme(id: &str) -> &str {
    id.split_once("://").map_or("", |(scheme, _)| scheme)
}

fn last_segment(id: &str) -> &str {
    id.rsplit_once('/').map_or(id, |(_, last)| last)
}

//! The [`Provider`]: reading groups' sizes and changing them.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tidewater_provider::{
    Amount, ErrorKind, Group, Instance, InstanceState, Inventory, NodeMatch, Order, Owner, Placeholders, Provider,
    ProviderError, async_trait,
};

use crate::client::{Client, Failure};
use crate::messages::{self, GroupId, InstanceError, InstanceStatus, NodeGroup, NodeRef, Resize};
use crate::recent::Recent;
use crate::{Settings, SettingsError, group};

const GROUPS_AT_ONCE: usize = 8;
/// How long an unanswered increase may still take effect.
const INCREASE_SETTLES: Duration = Duration::from_secs(120);
/// How long a server may go on listing a deleted instance as if nothing had happened.
const DELETION_SETTLES: Duration = Duration::from_secs(900);

/// The node groups of one `externalgrpc` server.
pub struct Grpc {
    client: Client,
    currency: String,
    placeholders: Placeholders,
    /// By group, the target size from which an unanswered increase began.
    increases: Recent<i32>,
    /// By instance, the group from which it was deleted.
    deletions: Recent<String>,
}

/// A group as it is now.
struct Members {
    target: i32,
    instances: Vec<Instance>,
}

impl Grpc {
    /// Checks the settings and reads the certificates. It connects when first called.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        Ok(Self {
            client: Client::new(&settings)?,
            currency: settings.currency,
            placeholders: Placeholders::default(),
            increases: Recent::new(INCREASE_SETTLES),
            deletions: Recent::new(DELETION_SETTLES),
        })
    }

    /// The groups, from a server whose caches have just been refreshed.
    async fn listed_groups(&self) -> Result<Vec<NodeGroup>, ProviderError> {
        self.client.call_optional::<()>("Refresh", ()).await.map_err(Failure::of_read)?;
        Ok(self.client.call::<messages::NodeGroups>("NodeGroups", ()).await.map_err(Failure::of_read)?.groups)
    }

    async fn members(&self, group: String) -> Result<Members, ProviderError> {
        let id = GroupId { id: group.clone() };
        // In this order, a deletion between the two calls cannot look like a missing instance.
        let listed: messages::Instances =
            self.client.call("NodeGroupNodes", id.clone()).await.map_err(Failure::of_read)?;
        let messages::TargetSize { size: target } =
            self.client.call("NodeGroupTargetSize", id).await.map_err(Failure::of_read)?;

        let ids: BTreeSet<_> = listed.instances.iter().map(|instance| instance.id.as_str()).collect();
        self.deletions.retain(|id, deleted_from| *deleted_from != group || ids.contains(id));
        let mut instances: Vec<_> = listed.instances.into_iter().map(|each| self.instance(&group, each)).collect();
        self.placeholders.fill(&group, &group, u32::try_from(target).unwrap_or(0), &mut instances)?;
        Ok(Members { target, instances })
    }

    fn instance(&self, group: &str, listed: messages::Instance) -> Instance {
        let state = match self.deletions.get(&listed.id) {
            Some(_) => InstanceState::Terminating,
            None => state_of(listed.status.unwrap_or_default()),
        };
        let (name, group, offering) = (listed.id.clone(), group.to_owned(), group.to_owned());
        Instance { id: listed.id, name, group, offering, state, owner: Owner::Group, ..Instance::default() }
    }

    /// The protocol has only relative increases, so one that went unanswered is not sent again until it has settled.
    async fn increase(&self, group: &str, target: i32, delta: i32) -> Result<(), ProviderError> {
        if self.increases.get(group) == Some(target) {
            let message = format!("an increase of {group} went unanswered, and may yet take effect");
            return Err(ProviderError::rate_limited(message, Some(Duration::from_secs(5))));
        }
        self.increases.insert(group, target);
        let outcome = self.client.call("NodeGroupIncreaseSize", Resize { delta, id: group.to_owned() }).await;
        if !outcome.as_ref().is_err_and(Failure::may_be_in_progress) {
            self.increases.retain(|other, _| other != group);
        }
        outcome.map_err(Failure::of_write)
    }

    async fn delete(&self, instance: &Instance, state: &InstanceState) -> Result<(), ProviderError> {
        let Instance { id: provider_id, name, node_labels: labels, .. } = instance.clone();
        let mut node = NodeRef { provider_id, name, labels, ..NodeRef::default() };
        let has_no_node = node.name == node.provider_id && node.labels.is_empty();
        if has_no_node {
            let reason = if matches!(state, InstanceState::Failed(_)) { "create-error" } else { "unregistered" };
            node.annotations.insert("k8s.io/cluster-autoscaler/fake-node-reason".into(), reason.into());
        }
        let request = messages::DeleteNodes { nodes: vec![node], id: instance.group.clone() };
        self.client.call::<()>("NodeGroupDeleteNodes", request).await.map_err(Failure::of_write)?;
        self.deletions.insert(&instance.id, instance.group.clone());
        Ok(())
    }
}

#[async_trait]
impl Provider for Grpc {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        let listed = stream::iter(self.listed_groups().await?);
        listed
            .map(|each| group::describe(&self.client, each, &self.currency))
            .buffered(GROUPS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        let groups = stream::iter(self.listed_groups().await?);
        let members = groups.map(|group| self.members(group.id)).buffered(GROUPS_AT_ONCE);
        Ok(members.map_ok(|members| members.instances).try_concat().await?.into())
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError> {
        let group = &order.group;
        let Some(listed) = self.listed_groups().await?.into_iter().find(|listed| listed.id == *group) else {
            return Err(ProviderError::misconfigured(format!("the externalgrpc server has no group {group}")));
        };
        let Amount::UpTo(size) = order.amount else {
            return Err(ProviderError::misconfigured(format!("{group} grows by size, not by name")));
        };
        let before = self.members(group.clone()).await?;
        let size = i32::try_from(size).unwrap_or(i32::MAX).min(listed.max_size);
        if size <= before.target {
            return Ok(Vec::new());
        }
        self.increase(group, before.target, size.saturating_sub(before.target)).await?;

        let unknown = |error| ProviderError { kind: ErrorKind::OutcomeUnknown, ..error };
        let mut added = self.members(group.clone()).await.map_err(unknown)?.instances;
        let earlier: BTreeSet<_> = before.instances.iter().map(|instance| &instance.id).collect();
        added.retain(|instance| !earlier.contains(&instance.id));
        Ok(added)
    }

    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError> {
        let group = &instance.group;
        self.listed_groups().await?;
        let members = self.members(group.clone()).await?.instances;
        match members.iter().find(|member| member.id == instance.id).map(|member| &member.state) {
            None | Some(InstanceState::Terminating) => Ok(()),
            Some(InstanceState::Placeholder) => {
                let request = Resize { delta: -1, id: group.clone() };
                self.client.call::<()>("NodeGroupDecreaseTargetSize", request).await.map_err(Failure::of_write)?;
                self.placeholders.forget(instance);
                Ok(())
            }
            Some(state) => self.delete(instance, state).await,
        }
    }

    fn identify(&self, provider_id: &str) -> NodeMatch {
        if provider_id.is_empty() { NodeMatch::ByName } else { NodeMatch::Instance(provider_id.to_owned()) }
    }

    /// Servers expect Cluster Autoscaler's `Refresh` every ten seconds, and some do their housekeeping in it.
    fn inventory_interval(&self, _instances: usize) -> Duration {
        Duration::from_secs(10)
    }
}

/// An error counts only while an instance is being made: one that runs may have pods.
fn state_of(status: InstanceStatus) -> InstanceState {
    match (status.state, status.error) {
        (InstanceStatus::DELETING, _) => InstanceState::Terminating,
        (InstanceStatus::CREATING, Some(InstanceError { code, message, class })) if !code.is_empty() => {
            let is_out = class == InstanceError::OUT_OF_RESOURCES;
            let kind = if is_out { ErrorKind::OutOfStock } else { ErrorKind::OutcomeUnknown };
            InstanceState::Failed(ProviderError::new(kind, format!("{code}: {message}")))
        }
        _ => InstanceState::Running,
    }
}

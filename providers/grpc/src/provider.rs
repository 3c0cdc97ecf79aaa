//! The [`Provider`]: reading groups' sizes and changing them.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::PoisonError;
use std::time::Duration;

use futures::{StreamExt, stream};
use prost::Message;
use tidewater_provider::{
    Amount, ErrorKind, Group, Instance, InstanceState, Inventory, NodeMatch, Order, Owner, Placeholders, Provider,
    ProviderError, async_trait,
};
use tokio::sync::{Mutex, MutexGuard};

use crate::changes::{Changes, Size};
use crate::client::{Client, Failure};
use crate::group::Description;
use crate::membership::{self, Membership};
use crate::messages::{self, GroupId, InstanceError, InstanceStatus, NodeGroup, NodeRef, Resize};
use crate::{Settings, SettingsError};

const GROUPS_AT_ONCE: usize = 8;
/// How long a change has the server's caches to itself. A slow one then goes on beside the listings.
const HEAD_START: Duration = Duration::from_secs(2);

/// The node groups of one `externalgrpc` server.
pub struct Grpc {
    client: Client,
    currency: String,
    /// Held from a `Refresh` until the reads that follow it are done, since servers empty their caches in that call.
    round: Mutex<()>,
    placeholders: Placeholders,
    membership: Membership,
    records: std::sync::Mutex<BTreeMap<String, Record>>,
}

/// What is remembered of a group.
#[derive(Default)]
struct Record {
    changes: Changes,
    description: Description,
    last_listing: Option<Vec<Instance>>,
}

/// The right to read from a server whose caches have just been refreshed.
struct Round<'a> {
    groups: Vec<NodeGroup>,
    _alone: MutexGuard<'a, ()>,
}

/// A group as it is now.
struct Members {
    size: Size,
    instances: Vec<Instance>,
}

impl Grpc {
    /// Checks the settings and reads the certificates. It connects when first called.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        Ok(Self {
            client: Client::new(&settings)?,
            currency: settings.currency,
            round: Mutex::default(),
            placeholders: Placeholders::default(),
            membership: Membership::default(),
            records: std::sync::Mutex::default(),
        })
    }

    fn record<T>(&self, group: &str, access: impl FnOnce(&mut Record) -> T) -> T {
        access(self.records.lock().unwrap_or_else(PoisonError::into_inner).entry(group.to_owned()).or_default())
    }

    async fn refresh(&self) -> Result<Round<'_>, ProviderError> {
        let _alone = self.round.lock().await;
        self.client.call_optional::<()>("Refresh", ()).await.map_err(Failure::of_read)?;
        let messages::NodeGroups { groups } = self.client.call("NodeGroups", ()).await.map_err(Failure::of_read)?;
        Ok(Round { groups, _alone })
    }

    async fn members(&self, _: &Round<'_>, group: &str) -> Result<Members, ProviderError> {
        let id = GroupId { id: group.to_owned() };
        // In this order, a deletion between the two calls cannot look like a missing instance.
        let listed: messages::Instances =
            self.client.call("NodeGroupNodes", id.clone()).await.map_err(Failure::of_read)?;
        let messages::TargetSize { size: target } =
            self.client.call("NodeGroupTargetSize", id).await.map_err(Failure::of_read)?;

        let mut instances: Vec<_> = listed.instances.into_iter().map(|each| instance(group, each)).collect();
        self.membership.name(&self.client, group, &mut instances).await.map_err(Failure::of_read)?;
        let target = u32::try_from(target).unwrap_or(0);
        let size = self.record(group, |record| record.changes.reconcile(target, &mut instances));
        self.placeholders.fill(group, group, size.total, &mut instances)?;
        if size.has_failed {
            let error = ProviderError::outcome_unknown(format!("an increase of {group} has had no effect"));
            let unshown = instances.iter_mut().rev().take(size.unshown as usize);
            unshown.for_each(|placeholder| placeholder.state = InstanceState::Failed(error.clone()));
        }
        self.record(group, |record| record.last_listing = Some(instances.clone()));
        Ok(Members { size, instances })
    }

    /// Each group's members. One group's failure is its own, unless they all fail.
    async fn survey(&self, round: &Round<'_>) -> Result<Vec<Result<Members, ProviderError>>, ProviderError> {
        let listings: Vec<_> = round.groups.iter().map(|group| self.members(round, &group.id)).collect();
        let listings: Vec<_> = stream::iter(listings).buffered(GROUPS_AT_ONCE).collect().await;
        match listings.first() {
            Some(Err(error)) if listings.iter().all(Result::is_err) => Err(error.clone()),
            _ => Ok(listings),
        }
    }

    /// All the groups, of which those that cannot be listed are disabled.
    async fn describe_all(&self) -> Result<Vec<Group>, ProviderError> {
        let round = self.refresh().await?;
        let listings = round.groups.iter().zip(self.survey(&round).await?);
        let groups: Vec<_> = listings.map(|(listed, members)| self.describe(listed, members)).collect();
        Ok(stream::iter(groups).buffered(GROUPS_AT_ONCE).collect().await)
    }

    async fn describe(&self, listed: &NodeGroup, members: Result<Members, ProviderError>) -> Group {
        let mut description = self.record(&listed.id, |record| record.description.clone());
        description.update(&self.client, &listed.id, &self.currency).await;
        let runs = |instance: &Instance| instance.state == InstanceState::Running;
        let mut group = description.group(listed, members.as_ref().is_ok_and(|all| all.instances.iter().any(runs)));
        self.record(&listed.id, |record| record.description = description);
        if let Err(error) = members {
            group.offerings.iter_mut().for_each(|offering| offering.disabled = Some(error.to_string()));
        }
        group
    }

    /// Sends a change. Returns whether the server has answered; if not, it may still be at work.
    async fn send(
        &self,
        round: Round<'_>,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<bool, ProviderError> {
        let mut call = pin!(self.client.call::<()>(method, request));
        let prompt = tokio::time::timeout(HEAD_START, &mut call).await;
        drop(round);
        let outcome = match prompt {
            Ok(outcome) => outcome,
            Err(_) => call.await,
        };
        match outcome {
            Ok(()) => Ok(true),
            Err(failure) if failure.may_be_in_progress() => {
                tracing::warn!("{}; it is taken to be under way, and is not sent again", failure.of_write());
                Ok(false)
            }
            Err(failure) => Err(failure.of_write()),
        }
    }

    async fn increase(&self, round: Round<'_>, group: &str, size: Size, delta: u32) -> Result<(), ProviderError> {
        self.record(group, |record| record.changes.increase_sent(size, delta));
        let request = Resize { delta: i32::try_from(delta).unwrap_or(i32::MAX), id: group.to_owned() };
        let outcome = self.send(round, "NodeGroupIncreaseSize", request).await;
        self.record(group, |record| match outcome {
            Ok(true) => record.changes.increase_accepted(size),
            Ok(false) => {}
            Err(_) => record.changes.give_up(delta),
        });
        outcome.map(drop)
    }

    async fn withdraw(&self, round: Round<'_>, size: Size, placeholder: &Instance) -> Result<(), ProviderError> {
        // What the server does not show is not in its target either.
        if size.unshown == 0 {
            self.send(round, "NodeGroupDecreaseTargetSize", Resize { delta: -1, id: placeholder.group.clone() })
                .await?;
        }
        self.record(&placeholder.group, |record| record.changes.give_up(1));
        self.placeholders.forget(placeholder);
        Ok(())
    }

    async fn delete(&self, round: Round<'_>, size: Size, node: NodeRef, group: &str) -> Result<(), ProviderError> {
        let id = node.provider_id.clone();
        self.record(group, |record| record.changes.deletion_sent(size, &id));
        let request = messages::DeleteNodes { nodes: vec![node], id: group.to_owned() };
        let outcome = self.send(round, "NodeGroupDeleteNodes", request).await;
        outcome.map(drop).inspect_err(|_| self.record(group, |record| record.changes.deletion_refused(&id)))
    }

    /// The Node to delete, in a form in which the server counts it to its group. `listed` is the server's view of it.
    async fn confirmed_node(&self, instance: &Instance, listed: &Instance) -> Result<NodeRef, ProviderError> {
        let Instance { id, group, .. } = instance;
        let forms = if !instance.node_labels.is_empty() {
            let mut annotations = self.record(group, |record| record.description.annotations_naming(group));
            annotations.extend(instance.node_annotations.clone());
            let (name, labels) = (instance.name.clone(), instance.node_labels.clone());
            vec![NodeRef { provider_id: id.clone(), name, labels, annotations }]
        } else if matches!(listed.state, InstanceState::Failed(_)) {
            return Ok(stand_in(id, &listed.name, "create-error"));
        } else {
            [id, &listed.name].map(|name| stand_in(id, name, "unregistered")).into()
        };
        for node in forms {
            if membership::is_member(&self.client, node.clone(), group).await.map_err(Failure::of_write)? != Some(false)
            {
                return Ok(node);
            }
        }
        let name = &instance.name;
        Err(ProviderError::misconfigured(format!("NodeGroupForNode does not count {name} to {group}, so it stays")))
    }
}

#[async_trait]
impl Provider for Grpc {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        let mut groups = self.describe_all().await?;
        // A group that has never been listed would seem to have lost all its instances.
        groups.retain(|group| {
            let is_known = self.record(&group.name, |record| record.last_listing.is_some());
            for problem in problems_of(group).filter(|_| !is_known) {
                tracing::warn!("leaving out {problem}");
            }
            is_known
        });
        Ok(groups)
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        let round = self.refresh().await?;
        let mut all = Vec::new();
        for (group, members) in round.groups.iter().zip(self.survey(&round).await?) {
            match members {
                Ok(members) => all.extend(members.instances),
                // Its instances have not vanished, and none may go on the word of an old listing.
                Err(_) => {
                    let last = self.record(&group.id, |record| record.last_listing.clone()).unwrap_or_default();
                    all.extend(last.into_iter().map(|instance| Instance { protected: true, ..instance }));
                }
            }
        }
        Ok(all.into())
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError> {
        let (group, round) = (&order.group, self.refresh().await?);
        let Some(listed) = round.groups.iter().find(|listed| listed.id == *group) else {
            return Err(ProviderError::misconfigured(format!("the externalgrpc server has no group {group}")));
        };
        let Amount::UpTo(size) = order.amount else {
            return Err(ProviderError::misconfigured(format!("{group} grows by size, not by name")));
        };
        let before = self.members(&round, group).await.map_err(of_one_group)?;
        let delta = size.min(u32::try_from(listed.max_size).unwrap_or(0)).saturating_sub(before.size.total);
        if delta == 0 {
            return Ok(Vec::new());
        }
        self.increase(round, group, before.size, delta).await?;

        let round = self.refresh().await.map_err(of_one_group)?;
        let mut added = self.members(&round, group).await.map_err(of_one_group)?.instances;
        let earlier: BTreeSet<_> = before.instances.iter().map(|instance| &instance.id).collect();
        added.retain(|instance| !earlier.contains(&instance.id));
        Ok(added)
    }

    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError> {
        let (group, round) = (&instance.group, self.refresh().await?);
        let Members { size, instances } = self.members(&round, group).await.map_err(of_one_group)?;
        let Some(place) = instances.iter().position(|member| member.id == instance.id) else { return Ok(()) };
        let is_unshown = instances.len() - place <= size.unshown as usize;
        match &instances[place] {
            Instance { state: InstanceState::Terminating, .. } => Ok(()),
            listed if is_unshown || listed.state == InstanceState::Placeholder => {
                self.withdraw(round, size, listed).await
            }
            listed => self.delete(round, size, self.confirmed_node(instance, listed).await?, group).await,
        }
    }

    fn identify(&self, provider_id: &str) -> NodeMatch {
        self.membership.identify(provider_id)
    }

    async fn check(&self) -> Vec<String> {
        match self.describe_all().await {
            Ok(groups) => groups.iter().flat_map(problems_of).collect(),
            Err(error) => vec![error.to_string()],
        }
    }

    /// Servers expect Cluster Autoscaler's `Refresh` every ten seconds, and some do their housekeeping in it.
    fn inventory_interval(&self, _instances: usize) -> Duration {
        Duration::from_secs(10)
    }
}

fn problems_of(group: &Group) -> impl Iterator<Item = String> {
    let reasons = group.offerings.iter().filter_map(|offering| offering.disabled.as_ref());
    reasons.map(|reason| format!("{}: {reason}", group.name))
}

/// Has the core repeat the one order, where a rate limit would hold back the whole account.
fn of_one_group(error: ProviderError) -> ProviderError {
    ProviderError { kind: ErrorKind::OutcomeUnknown, ..error }
}

/// What Cluster Autoscaler sends for an instance that has no Node.
fn stand_in(id: &str, name: &str, reason: &str) -> NodeRef {
    let annotations = [("k8s.io/cluster-autoscaler/fake-node-reason".to_owned(), reason.to_owned())].into();
    NodeRef { provider_id: id.to_owned(), name: name.to_owned(), annotations, ..NodeRef::default() }
}

fn instance(group: &str, listed: messages::Instance) -> Instance {
    let state = state_of(listed.status.unwrap_or_default());
    let (name, group, offering) = (listed.id.clone(), group.to_owned(), group.to_owned());
    Instance { id: listed.id, name, group, offering, state, owner: Owner::Group, ..Instance::default() }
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

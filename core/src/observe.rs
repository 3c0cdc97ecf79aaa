//! One read-only look at a cluster and its clouds.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::try_join_all;
use jiff::Timestamp;
use tidewater_provider::Provider;
use tidewater_sim::wire::{Kind, Object};
use tidewater_sim::{Key, Snapshot};

use crate::cluster::{Change, Cluster, ClusterError, ConfigMap, Permission, Unreadable};
use crate::names::{PAUSED, PRIORITIES_KEY, PRIORITY_CONFIG_MAP, STATE_KEY};
use crate::plan::Halt;
use crate::settings::ExpanderName;
use crate::{Account, Error, Memory, Settings, Situation};

/// The watch on a ConfigMap says nothing while it is forbidden or down.
const CONFIG_MAP_DEADLINE: Duration = Duration::from_secs(10);

/// Reads all that planning needs, as a starting autoscaler would see it. It writes nothing.
pub async fn observe(
    cluster: &dyn Cluster,
    providers: &[(String, Arc<dyn Provider>)],
    settings: &Settings,
) -> Result<(Vec<Object>, Situation), Error> {
    let (mut objects, mut unreadable) = (Vec::new(), Vec::new());
    let kinds = crate::permissions::observed_kinds(cluster, settings).await?;
    for listing in try_join_all(kinds.into_iter().map(|kind| list(cluster, kind))).await? {
        objects.extend(listing.objects);
        unreadable.extend(listing.unreadable);
    }
    let nodes: Snapshot = objects.iter().filter(|object| object.kind() == Kind::Node).cloned().collect();
    let read = async |(name, provider): &(String, Arc<dyn Provider>)| {
        Account::read(name, &**provider, &nodes).await.map_err(|error| Error::Provider { name: name.clone(), error })
    };
    let mut accounts = Vec::new();
    for provider in providers {
        accounts.push(read(provider).await?);
    }
    let (now, status) = (Timestamp::now(), read_status(cluster, settings).await?);
    let situation = Situation {
        now,
        cluster_id: settings
            .cluster_id
            .clone()
            .or_else(|| objects.iter().find_map(identity_in))
            .ok_or(Error::NoIdentity)?,
        accounts,
        unreadable,
        priorities: read_priorities(cluster, settings).await?,
        may_delete_claims: cluster.allows(&Permission::delete_claims(None)).await?,
        halt: is_paused(status.as_ref()).then_some(Halt::Paused),
        memory: memory_in(status.as_ref(), now),
        ..Situation::default()
    };
    Ok((objects, situation))
}

#[derive(Default)]
struct Listing {
    objects: Vec<Object>,
    unreadable: Vec<Unreadable>,
}

async fn list(cluster: &dyn Cluster, kind: Kind) -> Result<Listing, ClusterError> {
    let (mut changes, mut listing) = (cluster.watch(kind), Listing::default());
    loop {
        match changes.next().await {
            Some(Change::Applied(object)) => listing.objects.push(object),
            Some(Change::Unreadable(object)) => {
                listing.objects.extend(object.stand_in());
                listing.unreadable.push(object);
            }
            Some(Change::Listing) => listing = Listing::default(),
            Some(Change::Listed) => return Ok(listing),
            Some(Change::Broken(ClusterError::Forbidden(_))) if kind == Kind::VolumeAttachment => return Ok(listing),
            Some(Change::Broken(error)) => return Err(error),
            Some(Change::Deleted(_) | Change::Resumed) => {}
            None => return Err(ClusterError::Failed(format!("the listing of {} broke off", kind.plural()))),
        }
    }
}

async fn read_priorities(cluster: &dyn Cluster, settings: &Settings) -> Result<Option<String>, ClusterError> {
    if !settings.scale_up.expanders.contains(&ExpanderName::Priority) {
        return Ok(None);
    }
    let mut versions = cluster.watch_config_map(&Key::new(&settings.namespace, PRIORITY_CONFIG_MAP));
    let first = tokio::time::timeout(CONFIG_MAP_DEADLINE, versions.next()).await;
    let first = first.map_err(|_| ClusterError::Failed(format!("ConfigMap {PRIORITY_CONFIG_MAP} cannot be listed")))?;
    Ok(priorities_in(first.flatten()))
}

/// The status ConfigMap, if there is one that we may read.
pub(crate) async fn read_status(cluster: &dyn Cluster, settings: &Settings) -> Result<Option<ConfigMap>, ClusterError> {
    if !settings.reporting.write_status {
        return Ok(None);
    }
    match cluster.config_map(&Key::new(&settings.namespace, &settings.reporting.status_name)).await {
        Err(ClusterError::Forbidden(_)) => Ok(None),
        other => other,
    }
}

/// The cluster's own identity, if this is the object that gives it.
pub(crate) fn identity_in(object: &Object) -> Option<String> {
    (object.kind() == Kind::Namespace && object.meta().name == "kube-system").then(|| object.meta().uid.to_string())
}

pub(crate) fn priorities_in(map: Option<ConfigMap>) -> Option<String> {
    map?.data.remove(PRIORITIES_KEY)
}

pub(crate) fn is_paused(status: Option<&ConfigMap>) -> bool {
    status
        .and_then(|status| status.annotations.get(PAUSED))
        .is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

/// Without stored state, nothing is known of what the instances that exist have run.
pub(crate) fn memory_in(status: Option<&ConfigMap>, now: Timestamp) -> Memory {
    let Some(stored) = status.and_then(|status| status.data.get(STATE_KEY)) else { return Memory::lost(now) };
    Memory::from_stored(stored).unwrap_or_else(|error| {
        tracing::warn!("the stored state is set aside, and no older instance without a Node will be deleted: {error}");
        Memory::lost(now)
    })
}

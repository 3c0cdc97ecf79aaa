//! The [`Provider`]: reading groups' sizes and changing them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::try_join_all;
use tidewater_provider::{
    Amount, ErrorKind, Group, Instance, InstanceState, Inventory, NodeMatch, Order, Placeholders, Provider,
    ProviderError, async_trait,
};
use tokio::sync::Mutex;

use crate::api::Api;
use crate::api::autoscaling::Asg;
use crate::group::{Catalogue, Kind};
use crate::members::Details;
use crate::{Settings, SettingsError, activity, discovery, group, members};

/// Keeps well inside the bursts that AWS allows an account.
const GROUPS_AT_ONCE: usize = 4;

/// The Auto Scaling groups of one account in one region.
pub struct Aws {
    settings: Settings,
    api: Api,
    catalogue: Catalogue,
    details: Details,
    placeholders: Placeholders,
    /// What each group launched when it was last described.
    kinds: Mutex<BTreeMap<String, Kind>>,
}

impl Aws {
    /// Checks the settings. The region and the credentials are looked for when it is first called.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        settings.validate()?;
        Ok(Self {
            api: Api::new(settings.clone()),
            settings,
            catalogue: Catalogue::default(),
            details: Details::default(),
            placeholders: Placeholders::default(),
            kinds: Mutex::default(),
        })
    }

    /// The group's instances, with placeholders up to `size`. New ones are of `offering`, or else in the first zone.
    async fn instances(&self, asg: &Asg, size: u32, offering: Option<&str>) -> Result<Vec<Instance>, ProviderError> {
        let kind = self.kinds.lock().await.get(&asg.name).cloned().unwrap_or_default();
        let mut instances = members::made(asg, &kind, &self.settings);
        if asg.counts_instances() {
            let first = kind.offering_id(&asg.name, asg.availability_zones.first().map_or("", String::as_str));
            self.placeholders.fill(&asg.name, offering.unwrap_or(&first), size, &mut instances)?;
        }
        Ok(instances)
    }

    /// A group fails in the background, and says so only in its activities.
    async fn mark_failures(&self, group: &str, instances: &mut [Instance]) -> Result<(), ProviderError> {
        let waiting: Vec<_> =
            instances.iter_mut().filter(|instance| instance.state == InstanceState::Placeholder).collect();
        if waiting.is_empty() {
            return Ok(());
        }
        let activities = match self.api.recent_activities(group).await {
            // Its places then fail at the end of their provision time, and the other groups are still listed.
            Err(error) if error.kind == ErrorKind::Misconfigured => {
                tracing::debug!(group, "cannot tell whether its launches fail: {error}");
                return Ok(());
            }
            activities => activities?,
        };
        for placeholder in waiting {
            if let Some(error) = placeholder.created.and_then(|since| activity::failure(&activities, since)) {
                placeholder.state = InstanceState::Failed(error);
            }
        }
        Ok(())
    }

    /// Lowers the size by one, but only while that cannot make AWS pick an instance of its own to terminate.
    async fn withdraw(&self, placeholder: &Instance) -> Result<(), ProviderError> {
        let group = &placeholder.group;
        if activity::is_launching(&self.api.recent_activities(group).await?) {
            let message = format!("{group} is launching an instance, so its size cannot be lowered yet");
            return Err(ProviderError::rate_limited(message, Some(Duration::from_secs(5))));
        }
        let Some(asg) = discovery::one(&self.api, &self.settings, group).await? else { return Ok(()) };
        let is_owed =
            self.instances(&asg, asg.desired_capacity, None).await?.iter().any(|each| each.id == placeholder.id);
        if is_owed && asg.desired_capacity > asg.min_size {
            self.api.set_desired_capacity(group, asg.desired_capacity - 1).await?;
        }
        self.placeholders.forget(placeholder);
        Ok(())
    }
}

#[async_trait]
impl Provider for Aws {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        let (mut groups, mut kinds) = (Vec::new(), BTreeMap::new());
        for batch in discovery::all(&self.api, &self.settings).await?.chunks(GROUPS_AT_ONCE) {
            let describing: Vec<_> =
                batch.iter().map(|asg| self.catalogue.describe(&self.api, &self.settings, asg)).collect();
            for (group, kind) in try_join_all(describing).await? {
                kinds.insert(group.name.clone(), kind);
                groups.push(group);
            }
        }
        let region = self.api.region().await?;
        let absent = self.settings.groups.iter().filter(|named| !kinds.contains_key(&named.name));
        groups.extend(absent.map(|named| group::missing(&named.name, region)));
        *self.kinds.lock().await = kinds;
        Ok(groups)
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        let mut all = Vec::new();
        for asg in discovery::all(&self.api, &self.settings).await? {
            let mut instances = self.instances(&asg, asg.desired_capacity, None).await?;
            self.mark_failures(&asg.name, &mut instances).await?;
            all.append(&mut instances);
        }
        self.details.complete(&self.api, &mut all).await?;
        Ok(all.into())
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError> {
        let group = &order.group;
        let Some(asg) = discovery::one(&self.api, &self.settings, group).await? else {
            return Err(ProviderError::misconfigured(format!("there is no Auto Scaling group {group} that is ours")));
        };
        let (Amount::UpTo(size), true) = (&order.amount, asg.counts_instances()) else {
            return Err(ProviderError::misconfigured(format!("{group} cannot grow by {:?}", order.amount)));
        };
        let size = asg.max_size.min(*size);
        if size <= asg.desired_capacity {
            return Ok(Vec::new());
        }
        let before = self.instances(&asg, asg.desired_capacity, None).await?;
        self.api.set_desired_capacity(group, size).await?;
        let mut added = self.instances(&asg, size, Some(&order.offering)).await?;
        let earlier: BTreeSet<_> = before.iter().map(|instance| &instance.id).collect();
        added.retain(|instance| !earlier.contains(&instance.id));
        Ok(added)
    }

    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError> {
        if matches!(instance.state, InstanceState::Placeholder | InstanceState::Failed(_)) {
            return self.withdraw(instance).await;
        }
        let Some(asg) = discovery::one(&self.api, &self.settings, &instance.group).await? else { return Ok(()) };
        let counted: Vec<_> = asg.instances.iter().filter(|member| members::counts(member)).collect();
        if !counted.iter().any(|member| member.instance_id == instance.id) {
            return Ok(());
        }
        // At its minimum a group refuses to shrink, and one that has a surplus would terminate a second instance.
        let lower_size = asg.desired_capacity > asg.min_size && counted.len() <= asg.desired_capacity as usize;
        match self.api.terminate_instance(&instance.id, lower_size).await {
            Err(error) if error.kind == ErrorKind::Misconfigured && error.message.contains("Id not found") => Ok(()),
            outcome => outcome,
        }
    }

    fn identify(&self, provider_id: &str) -> NodeMatch {
        match provider_id.split_once("://") {
            Some(("aws", path)) => NodeMatch::Instance(path.rsplit('/').take(1).collect()),
            Some(("k3s" | "rke2", _)) | None => {
                self.details.need_host_names();
                NodeMatch::ByName
            }
            Some(_) => NodeMatch::Foreign,
        }
    }
}

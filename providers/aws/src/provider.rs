//! The [`Provider`].

use std::collections::BTreeMap;

use tidewater_provider::{
    Amount, Group, Instance, InstanceState, Inventory, NodeMatch, Order, Provider, ProviderError, Timestamp,
    async_trait,
};
use tokio::sync::Mutex;

use crate::catalogue::Catalogue;
use crate::details::Details;
use crate::fleet::Fleet;
use crate::{Settings, SettingsError, group};

/// The Auto Scaling groups of one account in one region.
pub struct Aws {
    fleet: Fleet,
    catalogue: Catalogue,
    details: Details,
    /// By group, what could not be read when it was last described.
    gaps: Mutex<BTreeMap<String, Vec<String>>>,
}

impl Aws {
    /// Checks the settings. The region and the credentials are looked for when it is first called.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        settings.validate()?;
        Ok(Self {
            fleet: Fleet::new(settings),
            catalogue: Catalogue::default(),
            details: Details::default(),
            gaps: Mutex::default(),
        })
    }

    /// What works less well than it could, each with what is lost. It only reads.
    pub async fn warnings(&self) -> Vec<String> {
        let mut warnings = self.gaps_of_account().await;
        if self.groups().await.is_ok() {
            let gaps = self.gaps.lock().await;
            warnings.extend(gaps.iter().flat_map(|(group, own)| own.iter().map(move |gap| format!("{group}: {gap}"))));
        }
        warnings
    }

    /// Logs each group's gaps when their number changes. Their words may differ each time, with a request's ID.
    async fn note_gaps(&self, gaps: BTreeMap<String, Vec<String>>) {
        let mut earlier = self.gaps.lock().await;
        for (group, own) in gaps.iter().filter(|(group, own)| earlier.get(*group).map(Vec::len) != Some(own.len())) {
            own.iter().for_each(|gap| tracing::warn!("{group}: {gap}"));
        }
        *earlier = gaps;
    }

    /// Tries the optional calls that describing the groups does not make.
    async fn gaps_of_account(&self) -> Vec<String> {
        let (api, groups) = (&self.fleet.api, self.fleet.groups().await.unwrap_or_default());
        let mut gaps = Vec::new();
        if let Some(asg) = groups.first()
            && let Err(error) = api.recent_activities(&asg.name).await
        {
            gaps.push(format!(
                "a failed launch is noticed only when its provision time is over, and an order is withdrawn without a \
                 look at launches under way, since {error}"
            ));
        }
        // No instance has this ID, so the call is tried even where there is none yet.
        if let Err(error) = api.instances(&["i-00000000000000000"]).await {
            gaps.push(format!("a Node without an aws:// provider ID is not scaled down, since {error}"));
        }
        gaps
    }
}

#[async_trait]
impl Provider for Aws {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        let Fleet { api, settings, .. } = &self.fleet;
        let (listed, region) = (self.fleet.groups().await?, api.region().await?);
        let (mut groups, mut kinds, mut gaps) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for (asg, facts) in listed.iter().zip(self.catalogue.read(api, &listed).await) {
            let description = group::describe(asg, facts, region, settings);
            kinds.insert(asg.name.clone(), description.kind);
            gaps.insert(asg.name.clone(), description.gaps);
            groups.push(description.group);
        }
        let absent = settings.groups.iter().filter(|named| !kinds.contains_key(&named.name));
        groups.extend(absent.map(|named| group::missing(&named.name, region)));
        self.fleet.set_kinds(kinds);
        self.note_gaps(gaps).await;
        Ok(groups)
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        let (began, groups) = (Timestamp::now(), self.fleet.groups().await?);
        let mut all = Vec::new();
        for asg in &groups {
            all.extend(self.fleet.inventory(asg).await?);
        }
        self.details.complete(&self.fleet.api, &groups, began, &mut all).await;
        Ok(all.into())
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError> {
        let group = &order.group;
        let Some(asg) = self.fleet.group(group).await? else {
            return Err(ProviderError::misconfigured(format!("there is no Auto Scaling group {group} that is ours")));
        };
        let (Amount::UpTo(size), true) = (&order.amount, asg.counts_instances()) else {
            return Err(ProviderError::misconfigured(format!("{group} cannot grow by {:?}", order.amount)));
        };
        let size = asg.max_size.min(*size);
        if size <= asg.desired_capacity { Ok(Vec::new()) } else { self.fleet.grow(&asg, size, &order.offering).await }
    }

    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError> {
        match instance.state {
            InstanceState::Placeholder | InstanceState::Failed(_) => self.fleet.withdraw(instance).await,
            _ => self.fleet.terminate(instance).await,
        }
    }

    fn identify(&self, provider_id: &str) -> NodeMatch {
        self.details.identify(provider_id)
    }
}

//! The [`Provider`].

use std::collections::BTreeMap;

use tidewater_provider::{
    Amount, Group, Instance, InstanceState, Inventory, NodeMatch, Order, Provider, ProviderError, Timestamp,
    async_trait,
};
use tokio::sync::Mutex;

use crate::api::autoscaling::Asg;
use crate::catalogue::Catalogue;
use crate::details::Details;
use crate::fleet::Fleet;
use crate::gaps::Gaps;
use crate::prices::Prices;
use crate::templates::Templates;
use crate::{Settings, SettingsError, drift, group};

/// The Auto Scaling groups of one account in one region.
pub struct Aws {
    fleet: Fleet,
    catalogue: Catalogue,
    details: Details,
    templates: Mutex<Templates>,
    prices: Mutex<Prices>,
    gaps: Mutex<Gaps>,
}

impl Aws {
    /// Checks the settings. The region and the credentials are looked for when it is first called.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        settings.validate()?;
        Ok(Self {
            fleet: Fleet::new(settings),
            catalogue: Catalogue::default(),
            details: Details::default(),
            templates: Mutex::default(),
            prices: Mutex::default(),
            gaps: Mutex::default(),
        })
    }

    /// What could not be read when the groups were last described, each with what is lost. These are logged too.
    pub async fn warnings(&self) -> Vec<String> {
        self.gaps.lock().await.all()
    }

    /// Says of each running instance whether it is what its group would launch.
    async fn add_drift(&self, mut groups: Vec<Asg>, instances: &mut [Instance]) {
        groups.iter_mut().flat_map(|asg| &mut asg.instances).for_each(|member| self.details.add_origin(member));
        let mut templates = self.templates.lock().await;
        templates.read(&self.fleet.api, &groups).await;
        let members = groups.iter().flat_map(|asg| asg.instances.iter().map(move |it| (&it.instance_id, (it, asg))));
        let members: BTreeMap<_, _> = members.collect();
        for instance in instances.iter_mut().filter(|instance| instance.state == InstanceState::Running) {
            if let Some((member, asg)) = members.get(&instance.id) {
                instance.drift = drift::of(member, asg, &templates);
            }
        }
    }
}

#[async_trait]
impl Provider for Aws {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        let Fleet { api, settings, .. } = &self.fleet;
        let (listed, region) = (self.fleet.groups().await?, api.region().await?);
        let (mut groups, mut kinds, mut gaps) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        let known: Vec<_> = listed.iter().zip(self.catalogue.read(api, &listed).await).collect();
        let revisions: Vec<_> = known
            .iter()
            .filter_map(|(asg, facts)| Some((asg.launch_template.as_ref()?, &*facts.launch.revision)))
            .collect();
        self.templates.lock().await.confirm(&revisions);
        let mut prices = self.prices.lock().await;
        prices.renew(api, region, settings, &known).await;
        for (asg, facts) in known {
            let description = group::describe(asg, facts, &prices, region, settings);
            kinds.insert(asg.name.clone(), description.kind);
            gaps.insert(asg.name.clone(), description.gaps);
            groups.push(description.group);
        }
        let absent = settings.groups.iter().filter(|named| !kinds.contains_key(&named.name));
        groups.extend(absent.map(|named| group::missing(&named.name, region)));
        self.fleet.set_kinds(kinds);
        let mut known_gaps = self.gaps.lock().await;
        known_gaps.note(gaps);
        known_gaps.try_other_calls(api, &listed).await;
        Ok(groups)
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        let (began, groups) = (Timestamp::now(), self.fleet.groups().await?);
        let mut all = Vec::new();
        for asg in &groups {
            all.extend(self.fleet.inventory(asg).await?);
        }
        self.details.complete(&self.fleet.api, &groups, began, &mut all).await;
        self.add_drift(groups, &mut all).await;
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

//! The provider: its state, and the contract's methods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use tidewater_provider::{
    Group, Instance, Inventory, NodeMatch, Order, Provider, ProviderError, Registry, async_trait,
};

use crate::addresses::{Place, Shortage};
use crate::api::{Actions, Api, ApiError};
use crate::digest::Digests;
use crate::project::Project;
use crate::settings::{Architecture, Environment, Pool, Secrets, Settings, SettingsError};
use crate::spread::Spread;
use crate::strays::Strays;
use crate::{groups, inventory, lock};

/// One Hetzner Cloud project.
pub struct Hetzner {
    pub(crate) settings: Settings,
    /// By pool: its user data, or why it has none that can be used.
    user_data: BTreeMap<String, Result<SecretString, String>>,
    pub(crate) digests: Digests,
    pub(crate) api: Api,
    pub(crate) actions: Actions,
    pub(crate) spread: Spread,
    pub(crate) memory: Mutex<Memory>,
    project: Mutex<Option<Arc<Project>>>,
    /// Held while the project is looked up, so that callers who come together share one look.
    looking: tokio::sync::Mutex<()>,
}

/// What this process has seen. It saves requests and guards against bad listings; a restart may lose it.
#[derive(Default)]
pub(crate) struct Memory {
    pub has_listed: bool,
    /// The servers that were listed or launched, and are not known to be gone.
    pub servers: BTreeSet<u64>,
    /// Servers that will never work, with the reason.
    pub dead: BTreeMap<u64, ProviderError>,
    /// Names whose order was sent and has not been seen through.
    pub unsettled: BTreeSet<String>,
    /// The names in the last inventory.
    pub listed: BTreeSet<String>,
    pub strays: Strays,
    /// The subnets that were full when a server was last to join them.
    pub shortages: BTreeMap<Place, Shortage>,
}

impl Memory {
    pub fn forget(&mut self, server: u64) {
        self.servers.remove(&server);
        self.dead.remove(&server);
    }

    pub fn may_exist(&self, name: &str) -> bool {
        self.unsettled.contains(name) || self.listed.contains(name)
    }
}

impl Hetzner {
    /// Checks the settings and gathers their secrets from files and the process's environment. It makes no request.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        Self::with_environment(settings, &|name| std::env::var(name).ok())
    }

    /// The same, with another environment than the process's.
    pub fn with_environment(settings: Settings, env: Environment) -> Result<Self, SettingsError> {
        let mut problems = settings.problems();
        let Secrets { token, user_data } = settings.secrets(env, &mut problems);
        let api = Api::new(&settings.endpoint(env), token).map_err(|problem| problems.push(problem));
        let (Ok(api), true) = (api, problems.is_empty()) else { return Err(SettingsError { problems }) };
        Ok(Self {
            settings,
            user_data,
            digests: Digests::default(),
            api,
            actions: Actions::default(),
            spread: Spread::default(),
            memory: Mutex::default(),
            project: Mutex::default(),
            looking: tokio::sync::Mutex::default(),
        })
    }

    fn last_look(&self) -> Option<Arc<Project>> {
        lock(&self.project).clone()
    }

    /// The project as last seen; only the first caller has to look.
    pub(crate) async fn project(&self) -> Result<Arc<Project>, ApiError> {
        match self.last_look() {
            Some(project) => Ok(project),
            None => self.look_again(None).await,
        }
    }

    /// A newer look at the project than `stale`.
    pub(crate) async fn look_again(&self, stale: Option<Arc<Project>>) -> Result<Arc<Project>, ApiError> {
        let _turn = self.looking.lock().await;
        let is_newer = |latest: &Arc<Project>| stale.as_ref().is_none_or(|stale| !Arc::ptr_eq(stale, latest));
        if let Some(latest) = self.last_look().filter(is_newer) {
            return Ok(latest);
        }
        let project = Arc::new(Project::look_up(&self.api, &self.settings).await?);
        *lock(&self.project) = Some(project.clone());
        Ok(project)
    }

    /// A project that is fit to order from. One that was not is looked at again, as it may have been mended.
    pub(crate) async fn sound_project(&self) -> Result<Arc<Project>, ApiError> {
        match self.last_look() {
            Some(project) if project.problems.is_empty() => Ok(project),
            stale => sound(self.look_again(stale).await?),
        }
    }

    fn groups_in(&self, project: &Project) -> Vec<Group> {
        let group = |pool: &Pool| {
            let obstacle = |shape: &_, location: &str| {
                self.user_data_of(pool).err().or_else(|| project.obstacle(&self.settings, pool, shape, location))
            };
            Group { revision: self.revision(pool), ..groups::group(&self.settings, pool, &project.catalogue, obstacle) }
        };
        self.settings.pools.iter().map(group).collect()
    }

    pub(crate) fn user_data_of(&self, pool: &Pool) -> Result<&str, String> {
        let found = self.user_data.get(&pool.name).ok_or("there is no such pool")?;
        found.as_ref().map(ExposeSecret::expose_secret).map_err(Clone::clone)
    }

    /// A digest of what shapes the pool's nodes without showing in their template.
    fn revision(&self, pool: &Pool) -> String {
        let user_data = self.user_data_of(pool).ok();
        let images = [Architecture::Amd64, Architecture::Arm64].map(|each| self.settings.image_of(pool, each));
        let digest = Sha256::digest(serde_json::json!([user_data, images, pool.server_labels]).to_string());
        digest.iter().take(8).map(|byte| format!("{byte:02x}")).collect()
    }
}

pub(crate) fn sound(project: Arc<Project>) -> Result<Arc<Project>, ApiError> {
    if project.problems.is_empty() {
        return Ok(project);
    }
    Err(ProviderError::misconfigured(project.problems.join("\n")).into())
}

#[async_trait]
impl Provider for Hetzner {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        let project = sound(self.look_again(self.last_look()).await?)?;
        Ok(self.groups_in(&project))
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        Ok(self.take_inventory().await?)
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError> {
        Ok(vec![self.launch_server(order).await?])
    }

    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError> {
        Ok(self.terminate_server(instance).await?)
    }

    fn identify(&self, provider_id: &str) -> NodeMatch {
        inventory::offline_identify(provider_id)
    }

    async fn check(&self) -> Vec<String> {
        let project = match self.look_again(self.last_look()).await {
            Ok(project) => project,
            Err(error) => return vec![error.to_string()],
        };
        let mut problems = project.problems.clone();
        for group in self.groups_in(&project) {
            for reason in group.offerings.iter().filter_map(|offering| offering.disabled.as_ref()) {
                let problem = format!("pool {:?}: {reason}", group.name);
                if !problems.contains(&problem) {
                    problems.push(problem);
                }
            }
        }
        problems.extend(self.take_inventory().await.err().map(|error| error.to_string()));
        problems
    }

    fn inventory_interval(&self, instances: usize) -> Duration {
        inventory::interval(&self.settings, instances)
    }

    fn groups_interval(&self) -> Duration {
        Duration::from_secs(30 * 60)
    }

    fn register_metrics(&self, registry: &mut Registry) {
        self.api.register_metrics(registry);
    }
}

//! Everything that the program is told: flags over environment variables over the settings file.

pub(crate) mod file;
mod follower;
mod layers;
mod process;
mod rereader;
#[cfg(test)]
mod tests;
pub(crate) mod watched;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
pub(crate) use follower::follow;
use layers::Layers;
pub(crate) use layers::Origins;
pub use process::{Address, Kubernetes, Log, LogFormat, Process};
pub(crate) use rereader::Rereader;
use serde::Serialize;
use serde_json::{Map, Value};
use tidewater_core::Settings;
use tidewater_core::cluster::{Cluster, KubeCluster};
use tidewater_provider::Provider;

use crate::flags::Flags;
use crate::providers::Registry;
pub use crate::providers::{Offline, ProviderSection};

pub(crate) const NO_PROVIDER: &str =
    "there is no provider: give --cloud-provider with --nodes, or --config with a [providers.NAME] section";

/// The settings in effect.
pub struct Configuration {
    /// The autoscaler's.
    pub settings: Settings,
    /// The providers', by name. There may be none.
    pub providers: Vec<ProviderSection>,
    /// The program's.
    pub process: Process,
    /// What was accepted, but is probably a mistake.
    pub warnings: Vec<String>,
}

/// Where settings come from. Either may name a settings file.
pub(crate) struct Sources<'a> {
    pub flags: &'a Flags,
    pub variables: BTreeMap<String, String>,
    /// Stands in for the defaults.
    pub base: Option<&'a Settings>,
}

/// The program's own sources, which it can read at any time and on any thread.
#[derive(Clone)]
pub(crate) struct Loader {
    pub flags: Arc<Flags>,
    pub variables: BTreeMap<String, String>,
    pub registry: Arc<Registry>,
}

impl Loader {
    /// See [`Configuration::load`].
    pub fn load(
        &self,
        base: Option<&Settings>,
        start_logging: impl FnOnce(&Log),
    ) -> anyhow::Result<(Configuration, Vec<String>)> {
        Configuration::load(&self.sources(base), &self.registry, start_logging)
    }

    /// The files that loading reads. Making the providers reads others.
    pub fn files(&self) -> Vec<PathBuf> {
        let sources = self.sources(None);
        sources.settings_file().map(PathBuf::from).into_iter().chain(self.registry.launch_files(&sources)).collect()
    }

    fn sources<'a>(&'a self, base: Option<&'a Settings>) -> Sources<'a> {
        Sources { flags: &self.flags, variables: self.variables.clone(), base }
    }
}

impl Configuration {
    /// Reads what is valid, and lists what is not. Only a file that cannot be parsed at all is an error.
    ///
    /// `start_logging` is called before the providers' settings are read, because that may log.
    pub(crate) fn load(
        sources: &Sources,
        registry: &Registry,
        start_logging: impl FnOnce(&Log),
    ) -> anyhow::Result<(Self, Vec<String>)> {
        let (mut problems, mut warnings) = (Vec::new(), sources.flags.warnings.clone());
        let mut layers = sources.file_layer()?;
        warnings.extend(layers.set_by_variables(&sources.variables)?);
        for assignment in sources.flags.assignments(&mut problems) {
            layers.set_by_flag(assignment.flag, assignment.key, assignment.value);
        }

        let Layers { mut tree, origins } = layers;
        let sections = tree.remove("providers").unwrap_or_else(|| Map::new().into());
        let own = keys::<Process>().filter_map(|key| tree.remove_entry(&key)).collect();
        let process: Process = origins.read("", Value::Object(own), &mut problems).unwrap_or_default();
        start_logging(&process.log);
        let settings: Settings = origins.read("", Value::Object(tree), &mut problems).unwrap_or_default();
        let invalid = settings.validate().err().into_iter().flat_map(|invalid| invalid.0);
        problems.extend(invalid.map(|(key, problem)| format!("{}: {problem}", origins.name(key))));
        let providers = registry.read(sections, &origins, sources, &mut problems, &mut warnings);
        Ok((Self { settings, providers, process, warnings }, problems))
    }

    /// Reads one settings file and nothing else.
    pub(crate) fn from_file(path: &Path, registry: &Registry) -> anyhow::Result<Self> {
        let flags = Flags::for_file(path.to_str().with_context(|| format!("the path {path:?} is not UTF-8"))?);
        let (configuration, problems) =
            Self::load(&Sources { flags: &flags, variables: BTreeMap::new(), base: None }, registry, |_| ())?;
        configuration.unless(problems)
    }

    /// The configuration, if there are no problems.
    pub(crate) fn unless(self, problems: Vec<String>) -> anyhow::Result<Self> {
        ensure!(problems.is_empty(), "{}", problems.join("\n"));
        Ok(self)
    }

    /// Makes every provider, with its name. There must be at least one.
    pub async fn connect_providers(&self) -> anyhow::Result<Vec<(String, Arc<dyn Provider>)>> {
        ensure!(!self.providers.is_empty(), NO_PROVIDER);
        let mut providers = Vec::new();
        for section in &self.providers {
            providers.push((section.name.clone(), section.connect().await?));
        }
        Ok(providers)
    }

    /// A client for the cluster. Its connections run on the calling runtime.
    pub async fn cluster(&self) -> anyhow::Result<Arc<dyn Cluster>> {
        Ok(Arc::new(KubeCluster::connect(self.kube_config().await?).context("cannot make a Kubernetes client")?))
    }

    /// The Kubernetes client's configuration.
    pub async fn kube_config(&self) -> anyhow::Result<kube::Config> {
        self.process.kubernetes.config().await
    }
}

impl Sources<'_> {
    /// An environment variable.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned()
    }

    fn settings_file(&self) -> Option<String> {
        let from_variable = self.variable("TIDEWATER_CONFIG").filter(|path| !path.is_empty());
        self.flags.text("config").map(str::to_owned).or(from_variable)
    }

    fn file_layer(&self) -> anyhow::Result<Layers> {
        let path = self.settings_file();
        let mut tree = path.as_ref().map(|path| file::read(Path::new(path))).transpose()?.unwrap_or_default();
        if let Value::Object(base) = serde_json::to_value(self.base)? {
            layers::fill_gaps(&mut tree, base);
        }
        let mut origins = Origins::in_file(path);
        origins.top_keys = keys::<Settings>().chain(keys::<Process>()).chain(["providers".to_owned()]).collect();
        Ok(Layers { tree, origins })
    }
}

/// The keys that a struct of settings has.
fn keys<T: Default + Serialize>() -> impl Iterator<Item = String> + use<T> {
    let fields = match serde_json::to_value(T::default()) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    };
    fields.into_iter().map(|(key, _)| key)
}

//! A third party's type of provider: a settings struct and a function.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use anyhow::anyhow;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidewater_provider::Provider;

use super::{Account, ProviderType, Registry};
use crate::configuration::{Origins, Sources, file};

type Connect<S> = Arc<dyn Fn(S) -> anyhow::Result<Arc<dyn Provider>> + Send + Sync>;

struct PlugIn<S>(Connect<S>);

/// It keeps the section that was found valid, so that `S` need be neither `Clone` nor `Send`.
struct PlugInAccount<S> {
    section: Value,
    connect: Connect<S>,
}

impl Registry {
    pub fn add_plug_in<S, P, E>(&mut self, name: &str, connect: impl Fn(S) -> Result<P, E> + Send + Sync + 'static)
    where
        S: Serialize + DeserializeOwned + 'static,
        P: Provider,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let connect: Connect<S> = Arc::new(move |settings| match connect(settings) {
            Ok(provider) => Ok(Arc::new(provider)),
            Err(error) => Err(anyhow::Error::from_boxed(error.into())),
        });
        self.types.insert(name.to_owned(), Box::new(PlugIn(connect)));
        self.crates.extend(std::any::type_name::<P>().split("::").next());
    }
}

impl<S: Serialize + DeserializeOwned + 'static> ProviderType for PlugIn<S> {
    fn read_section(
        &self,
        prefix: &str,
        mut section: Value,
        origins: &Origins,
        problems: &mut Vec<String>,
    ) -> Option<Box<dyn Account>> {
        origins.read_in_place::<S>(prefix, &mut section, problems)?;
        Some(Box::new(PlugInAccount { section, connect: self.0.clone() }))
    }

    fn read_launch(&self, sources: &Sources, _: &mut Vec<String>) -> anyhow::Result<Box<dyn Account>> {
        let path = sources.flags.text("cloud-config");
        let mut section = path.map(|path| file::read(Path::new(path))).transpose()?.unwrap_or_default();
        let nodes = sources.flags.list("nodes");
        if !nodes.is_empty() {
            section.insert("nodes".to_owned(), nodes.into());
        }
        let origins = Origins::in_file(Some(path.unwrap_or("--cloud-config is not given").to_owned()));
        let mut problems = Vec::new();
        let account = self.read_section("", section.into(), &origins, &mut problems);
        account.filter(|_| problems.is_empty()).ok_or_else(|| anyhow!(problems.join("\n")))
    }
}

impl<S: Serialize + DeserializeOwned> Account for PlugInAccount<S> {
    fn connect(&self) -> anyhow::Result<Arc<dyn Provider>> {
        (self.connect)(S::deserialize(&self.section)?)
    }

    fn to_section(&self) -> anyhow::Result<toml::Table> {
        Ok(toml::Table::try_from(S::deserialize(&self.section)?)?)
    }
}

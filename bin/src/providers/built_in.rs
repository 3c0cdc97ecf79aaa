//! The providers that come with the program, each behind a feature.

use std::marker::PhantomData;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Account, ProviderType};
use crate::configuration::{Origins, Sources};

/// The settings of a provider that Cluster Autoscaler also has.
pub(super) trait Settings: Account + DeserializeOwned + 'static {
    fn from_launch(sources: &Sources, warnings: &mut Vec<String>) -> anyhow::Result<Self>;

    /// The files that `from_launch` reads.
    fn launch_files(sources: &Sources) -> Vec<PathBuf> {
        super::cloud_config(sources)
    }

    /// What is wrong, as far as can be told without secrets or a request.
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The type of provider that has these settings.
pub(super) fn of<S: Settings>() -> Box<dyn ProviderType> {
    Box::new(BuiltIn::<S>(PhantomData))
}

struct BuiltIn<S>(PhantomData<S>);

impl<S: Settings> ProviderType for BuiltIn<S> {
    fn read_section(
        &self,
        prefix: &str,
        section: Value,
        origins: &Origins,
        problems: &mut Vec<String>,
    ) -> Option<Box<dyn Account>> {
        let before = problems.len();
        let settings: S = origins.read(prefix, section, problems).filter(|_| problems.len() == before)?;
        problems.extend(settings.problems().iter().map(|problem| format!("{}: {problem}", origins.name(prefix))));
        (problems.len() == before).then(|| Box::new(settings) as _)
    }

    fn read_launch(&self, sources: &Sources, warnings: &mut Vec<String>) -> anyhow::Result<Box<dyn Account>> {
        Ok(Box::new(S::from_launch(sources, warnings)?))
    }

    fn launch_files(&self, sources: &Sources) -> Vec<PathBuf> {
        S::launch_files(sources)
    }
}

//! `type = "externalgrpc"`.

use std::path::PathBuf;
use std::sync::Arc;

use tidewater_grpc::{ClusterAutoscalerFlags, Grpc, Settings};
use tidewater_provider::Provider;

use super::{Account, built_in};
use crate::configuration::Sources;

impl built_in::Settings for Settings {
    fn from_launch(sources: &Sources, _: &mut Vec<String>) -> anyhow::Result<Self> {
        let flags = ClusterAutoscalerFlags { cloud_config: sources.flags.text("cloud-config").map(Into::into) };
        Ok(Self::from_cluster_autoscaler(&flags, &|name| sources.variable(name))?)
    }
}

impl Account for Settings {
    fn connect(&self) -> anyhow::Result<Arc<dyn Provider>> {
        Ok(Arc::new(Grpc::new(self.clone())?))
    }

    fn to_section(&self) -> anyhow::Result<toml::Table> {
        Ok(toml::Table::try_from(self)?)
    }

    fn files(&self) -> Option<Vec<PathBuf>> {
        Some([&self.cert, &self.key, &self.cacert].into_iter().flatten().cloned().collect())
    }
}

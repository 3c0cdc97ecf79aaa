//! `type = "aws"`.

use std::path::PathBuf;
use std::sync::Arc;

use tidewater_aws::{Aws, ClusterAutoscalerFlags, Settings};
use tidewater_provider::Provider;

use super::{Account, built_in};
use crate::configuration::Sources;

impl built_in::Settings for Settings {
    fn from_launch(sources: &Sources, _: &mut Vec<String>) -> anyhow::Result<Self> {
        let flags = ClusterAutoscalerFlags {
            nodes: sources.flags.list("nodes"),
            node_group_auto_discovery: sources.flags.list("node-group-auto-discovery"),
            cloud_config: sources.flags.text("cloud-config").map(Into::into),
        };
        Ok(Self::from_cluster_autoscaler(&flags, &|name| sources.variable(name))?)
    }
}

impl Account for Settings {
    fn connect(&self) -> anyhow::Result<Arc<dyn Provider>> {
        Ok(Arc::new(Aws::new(self.clone())?))
    }

    fn to_section(&self) -> anyhow::Result<toml::Table> {
        Ok(toml::Table::try_from(self)?)
    }

    fn files(&self) -> Option<Vec<PathBuf>> {
        Some(Vec::from_iter(self.ca_bundle.clone()))
    }

    fn named_groups(&self) -> Vec<String> {
        self.groups.iter().map(|group| group.name.clone()).collect()
    }
}

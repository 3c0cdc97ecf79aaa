//! Tidewater's provider for AWS Auto Scaling groups.
//!
//! Auto Scaling is called through its SDK crate. Those of the other services take many minutes to build, so their few
//! requests are written here, and the SDK's runtime signs, sends and retries them.
//!
//! ```
//! use tidewater_aws::{Aws, Settings};
//!
//! let discover = vec![vec!["k8s.io/cluster-autoscaler/enabled".to_owned()]];
//! let provider = Aws::new(Settings { region: Some("eu-central-1".into()), discover, ..Settings::default() })?;
//! # Ok::<(), tidewater_aws::SettingsError>(())
//! ```

mod activity;
mod api;
mod built_in;
mod catalogue;
mod changes;
mod cluster_autoscaler;
mod details;
mod discovery;
mod drift;
mod fleet;
mod gaps;
mod group;
mod machine;
mod members;
mod prices;
mod provider;
mod settings;
mod tags;
mod templates;

pub use cluster_autoscaler::ClusterAutoscalerFlags;
pub use provider::Aws;
pub use settings::{NamedGroup, Service, ServiceEndpoint, Settings, SettingsError};

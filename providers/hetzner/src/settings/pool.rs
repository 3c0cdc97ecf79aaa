//! A pool's settings.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use secrecy::SecretString;
use serde::{Deserialize, Deserializer, Serialize, de};
use tidewater_provider::{GroupOptions, Headroom, Quantity, Taint};

use super::{Reference, is_default};

/// Servers under one minimum and maximum, marked with the label `hcloud/node-group`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// The node group's name, which also begins its servers' names.
    pub name: String,
    /// The fewest servers.
    #[serde(default)]
    pub min: u32,
    /// The most servers.
    pub max: u32,
    /// Why no server is to be bought for it. Those that it has are still removed once they are unneeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: Option<String>,
    /// Such as `cx33`. Only a pool with a `type_rule` can do without.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server_type: Option<String>,
    /// Such as `fsn1`.
    pub location: String,
    /// Types to use when the pool's own cannot serve.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fallback_server_types: Vec<String>,
    /// Locations to use when the pool's own cannot serve.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fallback_locations: Vec<String>,
    /// The image for every architecture that `images` leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<Reference>,
    /// The servers' user data, which makes them join the cluster.
    #[serde(default, skip_serializing)]
    pub cloud_init: Option<SecretString>,
    /// The file that holds the user data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cloud_init_file: Option<PathBuf>,
    /// The subnet that servers are attached to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subnet: Option<Ipv4Net>,
    /// Firewalls besides those of every server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub firewalls: Vec<Reference>,
    /// An existing placement group that servers join.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement_group: Option<Reference>,
    /// Makes, fills and removes placement groups of the pool's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spread_servers: bool,
    /// The kubelet's limit on pods, if not 110.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_pods: Option<u32>,
    /// Lets the pool choose freely among all types that match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub type_rule: Option<TypeRule>,
    /// The image for each architecture.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Images,
    /// The labels that the user data gives the Node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// The taints that the user data gives the Node.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "strictly")]
    pub taints: Vec<Taint>,
    /// Labels for the Hetzner server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server_labels: BTreeMap<String, String>,
    /// What the bootstrap holds back from pods. It overrides the account's figure for each resource that it names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserved: BTreeMap<String, Quantity>,
    /// Spare room to keep.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headroom: Headroom,
    /// Thresholds and timers that differ for this pool.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "strictly")]
    pub options: GroupOptions,
}

/// Refuses unknown keys in types that skip them elsewhere, such as in Kubernetes' objects.
fn strictly<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    let mut unknown = None;
    let value = serde_ignored::deserialize(deserializer, |path| unknown = Some(path.to_string()))?;
    unknown.map_or(Ok(value), |key| Err(de::Error::custom(format!("unknown field `{key}`"))))
}

/// Which server types a pool may choose from. What is left out allows any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TypeRule {
    /// The only architecture.
    #[serde(skip_serializing_if = "is_default")]
    pub architecture: Option<Architecture>,
    /// Only dedicated cores, or only shared ones.
    #[serde(skip_serializing_if = "is_default")]
    pub dedicated: Option<bool>,
    /// The fewest cores.
    #[serde(skip_serializing_if = "is_default")]
    pub min_cores: Option<u32>,
    /// The most cores.
    #[serde(skip_serializing_if = "is_default")]
    pub max_cores: Option<u32>,
    /// The least advertised memory.
    #[serde(skip_serializing_if = "is_default")]
    pub min_memory_gb: Option<u32>,
    /// The most advertised memory.
    #[serde(skip_serializing_if = "is_default")]
    pub max_memory_gb: Option<u32>,
}

/// A processor architecture, under its Kubernetes name. Hetzner's names are read too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    /// Hetzner's `x86`.
    #[serde(alias = "x86")]
    Amd64,
    /// Hetzner's `arm`.
    #[serde(alias = "arm")]
    Arm64,
}

impl Architecture {
    pub(crate) fn in_api(self) -> &'static str {
        match self {
            Self::Amd64 => "x86",
            Self::Arm64 => "arm",
        }
    }

    pub(crate) fn from_api(name: &str) -> Option<Self> {
        [Self::Amd64, Self::Arm64].into_iter().find(|architecture| architecture.in_api() == name)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}

/// An image for each architecture: an ID, a name, or a label selector that picks the newest snapshot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Images {
    /// For x86 servers.
    #[serde(skip_serializing_if = "is_default")]
    pub amd64: Option<Reference>,
    /// For Arm servers.
    #[serde(skip_serializing_if = "is_default")]
    pub arm64: Option<Reference>,
}

impl Images {
    pub(crate) fn get(&self, architecture: Architecture) -> Option<&Reference> {
        match architecture {
            Architecture::Amd64 => self.amd64.as_ref(),
            Architecture::Arm64 => self.arm64.as_ref(),
        }
    }
}

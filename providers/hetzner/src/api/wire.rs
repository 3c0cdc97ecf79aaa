//! The fields that we use of the API's objects. States and kinds stay text, so that a new value breaks nothing.
//!
//! As in Hetzner's own client, a list or map that is null or absent is empty.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::labels::{CLUSTER_LABEL, POOL_LABEL, USER_DATA_LABEL};

/// Something that the API lists. One of them comes under the collection's name without its last letter.
pub trait Listed: DeserializeOwned + Send {
    const COLLECTION: &str;

    /// What can still be used of an entry that cannot be decoded.
    fn salvage(_entry: &Value) -> Option<Self> {
        None
    }
}

/// A server that is left out would be taken for gone and cost money unseen. So whatever has an ID is kept, and as we
/// cannot tell what it holds, it counts as protected.
impl Listed for Server {
    const COLLECTION: &str = "servers";

    fn salvage(entry: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let labels = entry["labels"].as_object().into_iter().flatten();
        Some(Self {
            id: entry["id"].as_u64()?,
            name: text(&entry["name"]),
            status: text(&entry["status"]),
            created: text(&entry["created"]).parse().ok(),
            labels: Labels(labels.map(|(key, value)| (key.clone(), text(value))).collect()),
            server_type: Named { name: text(&entry["server_type"]["name"]) },
            location: Named { name: text(&entry["location"]["name"]) },
            image: Identified::deserialize(&entry["image"]).ok(),
            private_net: Vec::deserialize(&entry["private_net"]).unwrap_or_default(),
            placement_group: Identified::deserialize(&entry["placement_group"]).ok(),
            volumes: Vec::deserialize(&entry["volumes"]).unwrap_or_default(),
            protection: Protection { delete: true },
        })
    }
}

fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

macro_rules! listed {
    ($($object:ty => $collection:literal),*) => {$(
        impl Listed for $object {
            const COLLECTION: &str = $collection;
        }
    )*};
}

listed!(
    ServerType => "server_types", Location => "locations", Image => "images",
    Network => "networks", Firewall => "firewalls", SshKey => "ssh_keys", PlacementGroup => "placement_groups",
    Action => "actions"
);

#[derive(Clone, Default, Deserialize)]
pub struct Labels(BTreeMap<String, String>);

impl Labels {
    pub fn pool(&self) -> Option<&str> {
        self.0.get(POOL_LABEL).map(String::as_str)
    }

    pub fn cluster(&self) -> Option<&str> {
        self.0.get(CLUSTER_LABEL).map(String::as_str)
    }

    pub fn user_data(&self) -> Option<&str> {
        self.0.get(USER_DATA_LABEL).map(String::as_str)
    }
}

#[derive(Deserialize)]
pub struct Server {
    pub id: u64,
    pub name: String,
    pub status: String,
    pub created: Option<Timestamp>,
    #[serde(default, deserialize_with = "nullable")]
    pub labels: Labels,
    pub server_type: Named,
    pub location: Named,
    pub image: Option<Identified>,
    #[serde(default, deserialize_with = "nullable")]
    pub private_net: Vec<Attachment>,
    pub placement_group: Option<Identified>,
    #[serde(default, deserialize_with = "nullable")]
    pub volumes: Vec<u64>,
    pub protection: Protection,
}

impl Server {
    pub fn is_in_network(&self, id: u64) -> bool {
        self.private_net.iter().any(|attachment| attachment.network == id)
    }

    pub fn is_in_placement_group(&self, id: u64) -> bool {
        self.placement_group.as_ref().is_some_and(|group| group.id == id)
    }
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Deserialize)]
pub struct Identified {
    pub id: u64,
}

#[derive(Deserialize)]
pub struct Attachment {
    #[serde(default, deserialize_with = "nullable")]
    pub network: u64,
    pub ip: Option<Ipv4Addr>,
    #[serde(default, deserialize_with = "nullable")]
    pub alias_ips: Vec<Ipv4Addr>,
}

#[derive(Deserialize)]
pub struct Protection {
    pub delete: bool,
}

/// The answer to a create. Its root password is never read.
#[derive(Deserialize)]
pub struct Created {
    pub server: Server,
    pub action: Action,
    pub next_actions: Option<Vec<Action>>,
}

#[derive(Deserialize)]
pub struct Begun {
    pub action: Action,
}

#[derive(Clone, Deserialize)]
pub struct Action {
    pub id: u64,
    pub command: String,
    pub status: String,
    pub error: Option<Complaint>,
}

#[derive(Default, Deserialize)]
pub struct Refusal {
    pub error: Complaint,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Complaint {
    pub code: String,
    pub message: String,
    pub details: serde_json::Value,
}

#[derive(Default, Deserialize)]
pub struct Meta {
    pub pagination: Option<Pagination>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Pagination {
    pub next_page: Option<u32>,
    pub last_page: Option<u32>,
    pub total_entries: Option<usize>,
}

#[derive(Deserialize)]
pub struct ServerType {
    pub name: String,
    pub cores: f64,
    pub memory: f64,
    pub disk: f64,
    pub architecture: String,
    pub cpu_type: String,
    #[serde(default, deserialize_with = "nullable")]
    pub prices: Vec<LocalPrice>,
    #[serde(default, deserialize_with = "nullable")]
    pub locations: Vec<Sale>,
}

#[derive(Deserialize)]
pub struct Sale {
    pub name: String,
    pub deprecation: Option<Deprecation>,
}

#[derive(Deserialize)]
pub struct Deprecation {
    pub unavailable_after: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct LocalPrice {
    pub location: String,
    pub price_hourly: Amount,
    pub price_monthly: Amount,
}

#[derive(Deserialize)]
pub struct Amount {
    pub net: String,
}

#[derive(Deserialize)]
pub struct Pricing {
    pub currency: String,
    #[serde(default, deserialize_with = "nullable")]
    pub primary_ips: Vec<AddressPrices>,
}

#[derive(Deserialize)]
pub struct AddressPrices {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default, deserialize_with = "nullable")]
    pub prices: Vec<LocalPrice>,
}

#[derive(Deserialize)]
pub struct Location {
    pub name: String,
    pub network_zone: String,
}

#[derive(Deserialize)]
pub struct Image {
    pub id: u64,
    pub status: String,
    pub architecture: String,
    pub created: Option<Timestamp>,
    pub disk_size: Option<f64>,
    pub deprecation: Option<Deprecation>,
}

#[derive(Deserialize)]
pub struct Network {
    pub id: u64,
    pub name: String,
    #[serde(default, deserialize_with = "nullable")]
    pub subnets: Vec<Subnet>,
    #[serde(default, deserialize_with = "nullable")]
    pub servers: Vec<u64>,
}

#[derive(Deserialize)]
pub struct Subnet {
    pub ip_range: Option<IpNet>,
    pub network_zone: String,
}

#[derive(Deserialize)]
pub struct Firewall {
    pub id: u64,
    pub name: String,
}

#[derive(Deserialize)]
pub struct SshKey {
    pub id: u64,
    pub name: String,
}

#[derive(Clone, Deserialize)]
pub struct PlacementGroup {
    pub id: u64,
    pub name: String,
    #[serde(default, deserialize_with = "nullable")]
    pub labels: Labels,
    #[serde(default, deserialize_with = "nullable")]
    pub servers: Vec<u64>,
}

//! The fields that we use of the API's objects. States and kinds stay text, so that a new value breaks nothing.

use std::collections::BTreeMap;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::labels::{CLUSTER_LABEL, POOL_LABEL};

/// Something that the API lists. One of them comes under the collection's name without its last letter.
pub trait Listed: DeserializeOwned + Send {
    const COLLECTION: &str;
}

macro_rules! listed {
    ($($object:ty => $collection:literal),*) => {$(
        impl Listed for $object {
            const COLLECTION: &str = $collection;
        }
    )*};
}

listed!(
    Server => "servers", ServerType => "server_types", Location => "locations", Image => "images",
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
}

#[derive(Deserialize)]
pub struct Server {
    pub id: u64,
    pub name: String,
    pub status: String,
    pub created: Timestamp,
    pub labels: Labels,
    pub server_type: Named,
    pub location: Named,
    #[serde(default)]
    pub private_net: Vec<Attachment>,
    pub placement_group: Option<Identified>,
    #[serde(default)]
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
    pub network: u64,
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
    pub prices: Vec<LocalPrice>,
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
    #[serde(default)]
    pub primary_ips: Vec<AddressPrices>,
}

#[derive(Deserialize)]
pub struct AddressPrices {
    #[serde(rename = "type")]
    pub kind: String,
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
    #[serde(default)]
    pub subnets: Vec<Subnet>,
    #[serde(default)]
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
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub servers: Vec<u64>,
}

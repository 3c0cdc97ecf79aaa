//! What tests put into the project and read back from it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Faults, POOL_LABEL, ServerType, server_type};

/// A server.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// Given by the project.
    pub id: u64,
    /// Unique in the project.
    pub name: String,
    /// Its type.
    pub server_type: &'static ServerType,
    /// Such as `fsn1`.
    pub location: String,
    /// Such as `initializing`, `off` or `running`.
    pub status: &'static str,
    /// When it was ordered.
    pub created: Timestamp,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Whether it is protected from deletion.
    pub protected: bool,
    /// The ID of the image that it was ordered with.
    pub image: Option<u64>,
    /// What it was ordered with; the API never returns this.
    pub user_data: String,
    /// The ID of its network.
    pub network: Option<u64>,
    /// The subnet that it was attached to, if one was chosen.
    pub subnet: Option<String>,
    /// The ID of its placement group.
    pub placement_group: Option<u64>,
    /// The IDs of its volumes.
    pub volumes: Vec<u64>,
}

impl Server {
    /// A running server, made just now, of a type in the catalogue.
    pub fn new(name: &str, type_name: &str, location: &str) -> Self {
        Self {
            id: 0,
            name: name.to_owned(),
            server_type: server_type(type_name).expect("the type is in the catalogue"),
            location: location.to_owned(),
            status: "running",
            created: Timestamp::now(),
            labels: BTreeMap::new(),
            protected: false,
            image: None,
            user_data: String::new(),
            network: None,
            subnet: None,
            placement_group: None,
            volumes: Vec::new(),
        }
    }

    /// The same, in this pool.
    pub fn in_pool(self, pool: &str) -> Self {
        self.labelled(POOL_LABEL, pool)
    }

    /// The same, with one more label.
    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    /// The same, this much older.
    pub fn aged(self, age: Duration) -> Self {
        Self { created: self.created - age, ..self }
    }

    /// The same, protected from deletion.
    pub fn protect(self) -> Self {
        Self { protected: true, ..self }
    }

    /// The pool that its label names.
    pub fn pool(&self) -> Option<&str> {
        self.labels.get(POOL_LABEL).map(String::as_str)
    }

    pub(crate) fn to_json(&self, faults: &Faults) -> Value {
        // Addresses say only which subnet a server is in, and need not differ.
        let ip = self.subnet.as_deref().and_then(|subnet| subnet.split('/').next());
        json!({
            "id": self.id, "name": self.name, "status": self.status, "created": self.created, "labels": self.labels,
            "server_type": self.server_type.to_json(faults), "location": {"name": self.location},
            "image": self.image.map(|id| json!({"id": id})),
            "private_net": self.network.iter().map(|id| json!({"network": id, "ip": ip})).collect::<Value>(),
            "placement_group": self.placement_group.map(|id| json!({"id": id})),
            "volumes": self.volumes, "locked": false, "protection": {"delete": self.protected},
        })
    }
}

/// A spread group.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct PlacementGroup {
    /// Given by the project.
    pub id: u64,
    /// Unique in the project.
    pub name: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// The IDs of its members.
    pub servers: Vec<u64>,
}

/// An order that made a server.
#[derive(Clone, Debug)]
pub struct Order {
    /// When it arrived.
    pub at: Instant,
    /// The request's body.
    pub body: Value,
    /// The server, as it was made.
    pub server: Server,
}

/// A server that was deleted through the API.
#[derive(Clone, Debug)]
pub struct Deletion {
    /// When the request arrived.
    pub at: Instant,
    /// The server, as it was last.
    pub server: Server,
}

/// A request.
#[derive(Clone, Debug)]
pub struct Request {
    /// When it arrived.
    pub at: Instant,
    /// Such as `GET`.
    pub method: String,
    /// Without the version, such as `/servers`.
    pub path: String,
    /// Its decoded query.
    pub query: Vec<(String, String)>,
}

impl Request {
    /// The values of one query parameter.
    pub fn values(&self, key: &str) -> Vec<&str> {
        self.query.iter().filter(|(name, _)| name == key).map(|(_, value)| value.as_str()).collect()
    }
}

/// Something that a cluster would notice.
#[derive(Clone, Debug)]
pub enum Event {
    /// The server was switched on and begins to boot.
    Started(Server),
    /// The server is gone.
    Deleted(Server),
}

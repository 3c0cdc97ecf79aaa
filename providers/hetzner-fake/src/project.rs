//! The project's state.

use std::collections::BTreeMap;
use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use crate::actions::Action;
use crate::{Deletion, Event, Faults, Order, PlacementGroup, Request, Server};

pub const HOURLY_BUDGET: f64 = 3600.0;

pub struct Project {
    last_id: u64,
    pub servers: BTreeMap<u64, Server>,
    /// Without their members, which the servers record.
    pub placement_groups: BTreeMap<u64, PlacementGroup>,
    /// What the API only reads, each with the name of its collection.
    pub resources: BTreeMap<u64, (&'static str, Value)>,
    pub actions: BTreeMap<u64, Action>,
    pub faults: Faults,
    /// What was left, and when.
    pub budget: (f64, Instant),
    pub orders: Vec<Order>,
    pub deletes: Vec<Deletion>,
    pub requests: Vec<Request>,
    pub subscribers: Vec<UnboundedSender<Event>>,
}

impl Project {
    pub fn new() -> Self {
        Self {
            last_id: 1000,
            servers: BTreeMap::new(),
            placement_groups: BTreeMap::new(),
            resources: BTreeMap::new(),
            actions: BTreeMap::new(),
            faults: Faults::default(),
            budget: (HOURLY_BUDGET, Instant::now()),
            orders: Vec::new(),
            deletes: Vec::new(),
            requests: Vec::new(),
            subscribers: Vec::new(),
        }
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn budget(&self) -> f64 {
        (self.budget.0 + self.budget.1.elapsed().as_secs_f64()).min(HOURLY_BUDGET)
    }

    pub fn announce(&mut self, event: Event) {
        self.subscribers.retain(|subscriber| subscriber.send(event.clone()).is_ok());
    }

    pub fn add_server(&mut self, mut server: Server) -> Server {
        server.id = self.next_id();
        self.servers.insert(server.id, server.clone());
        server
    }

    pub fn remove_server(&mut self, id: u64) {
        if let Some(server) = self.servers.remove(&id) {
            self.announce(Event::Deleted(server));
        }
    }

    pub fn add_resource(&mut self, collection: &'static str, mut fields: Value) -> u64 {
        let id = self.next_id();
        fields["id"] = json!(id);
        fields["created"] = json!(Timestamp::now());
        self.resources.insert(id, (collection, fields));
        id
    }

    pub fn add_placement_group(&mut self, name: String, labels: BTreeMap<String, String>) -> u64 {
        let id = self.next_id();
        self.placement_groups.insert(id, PlacementGroup { id, name, labels, servers: Vec::new() });
        id
    }

    pub fn placement_groups(&self) -> Vec<PlacementGroup> {
        let filled = |group: &PlacementGroup| PlacementGroup { servers: self.members(group.id), ..group.clone() };
        self.placement_groups.values().map(filled).collect()
    }

    /// The servers in a network or a placement group.
    pub fn members(&self, id: u64) -> Vec<u64> {
        let is_member = |server: &&Server| server.network == Some(id) || server.placement_group == Some(id);
        self.servers.values().filter(is_member).map(|server| server.id).collect()
    }

    pub fn resources(&self, collection: &str) -> impl Iterator<Item = &Value> {
        self.resources.values().filter(move |(of, _)| *of == collection).map(|(_, fields)| fields)
    }
}

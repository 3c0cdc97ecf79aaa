//! One Hetzner Cloud project behind an HTTP API on loopback, with the faults of the real one on demand.
//!
//! It follows Hetzner's published API description and has not been compared with the live service. A new project
//! sells the bundled catalogue and has the image `ubuntu-24.04` for both architectures.

mod actions;
mod catalogue;
mod faults;
mod http;
mod listing;
mod model;
mod project;
mod reads;
mod writes;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;

pub use catalogue::{ServerType, server_type, server_types};
pub use faults::{Faults, Refusal};
pub use model::{Deletion, Event, Order, PlacementGroup, Request, Server};
use project::Project;

/// The only token that the fake accepts.
pub const TOKEN: &str = "fake-hetzner-token";
/// The root password of every server that is ordered without an SSH key.
pub const ROOT_PASSWORD: &str = "fake-root-password";
/// The server label that names a server's pool.
pub const POOL_LABEL: &str = "hcloud/node-group";

#[derive(Clone)]
struct Shared(Arc<Mutex<Project>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Project> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A running fake. It stops listening when dropped.
pub struct Fake {
    project: Shared,
    endpoint: String,
    listener: JoinHandle<()>,
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

impl Fake {
    /// Starts on a free loopback port.
    pub async fn start() -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.expect("loopback has a free port");
        let endpoint = format!("http://{}/v1", socket.local_addr().expect("a bound socket has an address"));
        let project = Shared(Arc::new(Mutex::new(Project::new())));
        let fake = Self { listener: tokio::spawn(http::serve(socket, project.clone())), project, endpoint };
        for architecture in ["x86", "arm"] {
            fake.add_image("ubuntu-24.04", architecture);
        }
        fake
    }

    /// The value for `HCLOUD_ENDPOINT`.
    pub fn endpoint(&self) -> String {
        self.endpoint.clone()
    }

    /// Adds a server as if somebody else had ordered it, and returns it with its ID. No event is sent.
    pub fn add_server(&self, server: Server) -> Server {
        self.project.lock().add_server(server)
    }

    /// Changes a server behind the API's back.
    pub fn change_server(&self, id: u64, change: impl FnOnce(&mut Server)) {
        change(self.project.lock().servers.get_mut(&id).expect("the server exists"));
    }

    /// Removes a server, or anything else with this ID, as if somebody else had deleted it.
    pub fn remove(&self, id: u64) {
        let mut project = self.project.lock();
        project.remove_server(id);
        project.placement_groups.remove(&id);
        project.resources.remove(&id);
    }

    /// Adds a system image for `x86` or `arm`.
    pub fn add_image(&self, name: &str, architecture: &str) -> u64 {
        let image = json!({"name": name, "type": "system", "status": "available", "architecture": architecture});
        self.add("images", image)
    }

    /// Adds a snapshot for `x86` or `arm`, newer than all before it.
    pub fn add_snapshot(&self, architecture: &str, labels: &[(&str, &str)]) -> u64 {
        let labels: Value = labels.iter().copied().collect();
        let snapshot = json!({
            "name": null, "type": "snapshot", "status": "available", "architecture": architecture, "labels": labels,
        });
        self.add("images", snapshot)
    }

    /// Adds the network 10.0.0.0/8 with these subnets, all in the zone `eu-central`.
    pub fn add_network(&self, name: &str, subnets: &[&str]) -> u64 {
        let subnet = |range| json!({"type": "cloud", "ip_range": range, "network_zone": "eu-central"});
        let subnets: Value = subnets.iter().map(subnet).collect();
        self.add("networks", json!({"name": name, "ip_range": "10.0.0.0/8", "subnets": subnets}))
    }

    /// Adds a firewall.
    pub fn add_firewall(&self, name: &str) -> u64 {
        self.add("firewalls", json!({"name": name, "rules": [], "applied_to": []}))
    }

    /// Adds an SSH key.
    pub fn add_ssh_key(&self, name: &str) -> u64 {
        self.add("ssh_keys", json!({"name": name}))
    }

    /// Adds an entry to `images`, `networks`, `firewalls` or `ssh_keys`, in the API's own form.
    pub fn add(&self, collection: &'static str, fields: Value) -> u64 {
        self.project.lock().add_resource(collection, fields)
    }

    /// Adds an empty spread group.
    pub fn add_placement_group(&self, name: &str) -> u64 {
        self.project.lock().add_placement_group(name.to_owned(), Default::default())
    }

    /// The servers that exist, oldest first.
    pub fn servers(&self) -> Vec<Server> {
        self.project.lock().servers.values().cloned().collect()
    }

    /// The placement groups that exist, oldest first.
    pub fn placement_groups(&self) -> Vec<PlacementGroup> {
        self.project.lock().placement_groups()
    }

    /// Every order that made a server.
    pub fn orders(&self) -> Vec<Order> {
        self.project.lock().orders.clone()
    }

    /// Every server that was deleted through the API.
    pub fn deletes(&self) -> Vec<Deletion> {
        self.project.lock().deletes.clone()
    }

    /// Every request, refused ones included.
    pub fn requests(&self) -> Vec<Request> {
        self.project.lock().requests.clone()
    }

    /// The servers that start or go from now on.
    pub fn subscribe(&self) -> UnboundedReceiver<Event> {
        let (sender, receiver) = unbounded_channel();
        self.project.lock().subscribers.push(sender);
        receiver
    }

    /// Changes what goes wrong.
    pub fn faults(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.project.lock().faults);
    }

    /// How many of the hour's 3,600 requests are left. One comes back every second.
    pub fn budget(&self) -> u32 {
        self.project.lock().budget() as u32
    }

    /// Sets what is left, as if other clients had spent the rest.
    pub fn set_budget(&self, remaining: u32) {
        self.project.lock().budget = (remaining.into(), Instant::now());
    }
}

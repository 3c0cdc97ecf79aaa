//! A Hetzner pool: what the autoscaler is told about it, and what its servers really turn into.

use serde_json::{Value, json};
use tidewater_hetzner_fake::{Server, ServerType};

use crate::label::{REGION, ZONE};
use crate::{Machine, Room};

/// A word in every pool's user data, which must never be seen anywhere else.
pub const JOIN_SECRET: &str = "join-token-7f3a";

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// A pool of servers. By default it is in `fsn1` and may have from 0 to 10.
#[derive(Clone, Debug)]
pub struct Pool {
    pub(super) name: String,
    pub(super) server_type: String,
    pub(super) location: String,
    pub(super) max: usize,
    pub(super) config: Value,
    pub(super) joins: bool,
    min: usize,
    bootstrap: fn(&mut Machine),
}

impl Pool {
    /// A pool of one type.
    pub fn new(name: &str, server_type: &str) -> Self {
        Self {
            name: name.to_owned(),
            server_type: server_type.to_owned(),
            location: "fsn1".to_owned(),
            min: 0,
            max: 10,
            config: json!({"cloudInit": format!("#cloud-config\nruncmd: [join {JOIN_SECRET}]\n")}),
            joins: true,
            bootstrap: |_| {},
        }
    }

    /// Sets the location.
    pub fn at(self, location: &str) -> Self {
        Self { location: location.to_owned(), ..self }
    }

    /// Sets the least size.
    pub fn min(self, min: usize) -> Self {
        Self { min, ..self }
    }

    /// Sets the greatest size.
    pub fn max(self, max: usize) -> Self {
        Self { max, ..self }
    }

    /// Sets a key of its entry in `nodeConfigs`. Its Nodes get the `labels` and `taints`.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config[key] = value.into();
        self
    }

    /// Changes its Nodes in a way that the autoscaler is not told about.
    pub fn bootstrap(self, bootstrap: fn(&mut Machine)) -> Self {
        Self { bootstrap, ..self }
    }

    /// Breaks its user data: servers start, and no Node appears.
    pub fn never_joins(self) -> Self {
        Self { joins: false, ..self }
    }

    /// Its entry in `nodeConfigs`.
    pub fn config(&self) -> &Value {
        &self.config
    }

    pub(super) fn flag(&self) -> String {
        format!("--nodes={}:{}:{}:{}:{}", self.min, self.max, self.server_type, self.location, self.name)
    }

    pub(super) fn machine(&self, server: &Server) -> Machine {
        let mut machine = machine_of(server);
        for (key, value) in self.config["labels"].as_object().into_iter().flatten() {
            machine = machine.label(key, value.as_str().unwrap_or_default());
        }
        machine.taints = self.config["taints"].as_array().cloned().unwrap_or_default();
        (self.bootstrap)(&mut machine);
        machine
    }
}

/// What a guest sees of a type, which is less than its advertised memory and disk.
fn capacity(server_type: &ServerType) -> Room {
    Room {
        millicores: u64::from(server_type.cores) * 1000,
        memory: u64::from(server_type.memory_gb) * GIB * 958 / 1000 - 100 * MIB,
        disk: u64::from(server_type.disk_gb) * GIB * 93 / 100,
    }
}

/// What a stock kubelet leaves of a type for pods.
pub fn allocatable(server_type: &ServerType) -> Room {
    let whole = capacity(server_type);
    whole.less(Room { millicores: 0, memory: 100 * MIB, disk: whole.disk / 10 })
}

/// A server under a stock kubelet, Hetzner's cloud controller and its CSI driver.
pub(super) fn machine_of(server: &Server) -> Machine {
    let (server_type, location) = (server.server_type, server.location.as_str());
    let data_centre = match location {
        "fsn1" => 14,
        "nbg1" => 3,
        "hel1" => 2,
        _ => 1,
    };
    let cloud_labels = [
        (REGION, location),
        (ZONE, &format!("{location}-dc{data_centre}")),
        ("node.kubernetes.io/instance-type", &server_type.name),
        ("instance.hetzner.cloud/provided-by", "cloud"),
    ];
    let machine = Machine {
        cloud_labels: cloud_labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        csi_location: Some(location.to_owned()),
        allocatable: allocatable(server_type),
        ..Machine::new(&server.name, &format!("hcloud://{}", server.id), capacity(server_type))
    };
    machine.label("kubernetes.io/arch", if server_type.architecture == "arm" { "arm64" } else { "amd64" })
}

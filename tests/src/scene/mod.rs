//! A cluster on a fake Hetzner project: servers that start become Nodes, and Nodes go with their servers.

mod pool;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tidewater_hetzner_fake::{Event, Fake, Server, TOKEN};
use tokio::task::AbortHandle;

pub use self::pool::{JOIN_SECRET, Pool, allocatable};
use crate::stand_ins::StandIns;
use crate::{Autoscaler, Cluster, Launch, QUICK_TIMERS, runtime};

/// A [`Cluster`], whose methods it has, with Hetzner pools and a tainted control-plane node.
///
/// It adds one invariant: no pool grows past its maximum.
pub struct Scene {
    cluster: Cluster,
    project: Arc<Project>,
    program: PathBuf,
    follower: AbortHandle,
}

struct Project {
    cloud: Fake,
    pools: Vec<Pool>,
    stand_ins: StandIns,
}

impl Project {
    fn pool(&self, name: Option<&str>) -> Option<&Pool> {
        self.pools.iter().find(|pool| Some(pool.name.as_str()) == name)
    }

    fn on_start(&self, server: &Server) {
        let Some(pool) = self.pool(server.pool()) else { return };
        if self.cloud.servers().iter().filter(|other| other.pool() == server.pool()).count() > pool.max {
            self.stand_ins.state().violations.push(format!("the pool {} grew past its maximum", pool.name));
        }
        if pool.joins {
            self.stand_ins.boot(pool.machine(server));
        }
    }
}

impl Scene {
    /// Empty pools for the autoscaler at `program`, in a cluster from [`Cluster::start`].
    #[track_caller]
    pub fn start(program: impl Into<PathBuf>, pools: impl IntoIterator<Item = Pool>) -> Option<Self> {
        Some(Self::on(Cluster::start()?, program, pools))
    }

    /// The same in a cluster that the test has started itself.
    pub fn on(cluster: Cluster, program: impl Into<PathBuf>, pools: impl IntoIterator<Item = Pool>) -> Self {
        let cloud = runtime::block_on(Fake::start());
        let mut control = pool::machine_of(&cloud.add_server(Server::new("control", "cx23", "fsn1")));
        control.taints.push(json!({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}));
        cluster.join(&control);

        let mut events = cloud.subscribe();
        let project = Arc::new(Project { cloud, pools: Vec::from_iter(pools), stand_ins: cluster.stand_ins.clone() });
        let followed = Arc::clone(&project);
        let follower = runtime::spawn(async move {
            while let Some(event) = events.recv().await {
                match event {
                    Event::Started(server) => followed.on_start(&server),
                    Event::Deleted(server) => followed.stand_ins.leave(&server.name),
                }
            }
        });
        Self { cluster, project, program: program.into(), follower: follower.abort_handle() }
    }

    /// The Hetzner project.
    pub fn cloud(&self) -> &Fake {
        &self.project.cloud
    }

    /// Adds a day-old server to a pool, as Cluster Autoscaler would have left it, with its Node.
    #[track_caller]
    pub fn server(&self, pool: &str, name: &str) -> Server {
        let server = self.server_without_node(pool, name);
        self.join(&self.project.pool(Some(pool)).expect("the pool exists").machine(&server));
        server
    }

    /// The same without the Node, as if it belonged to another cluster.
    #[track_caller]
    pub fn server_without_node(&self, pool: &str, name: &str) -> Server {
        let pool = self.project.pool(Some(pool)).expect("the pool exists");
        let server = Server::new(name, &pool.server_type, &pool.location).in_pool(&pool.name);
        self.cloud().add_server(server.aged(Duration::from_hours(24)))
    }

    /// The program with this project's token and endpoint, and no settings.
    pub fn bare_launch(&self) -> Launch {
        Launch::new(&self.program).env("HCLOUD_TOKEN", TOKEN).env("HCLOUD_ENDPOINT", self.cloud().endpoint())
    }

    /// Adds the pools and their configuration to a launch, in Cluster Autoscaler's terms.
    pub fn with_pools(&self, launch: Launch) -> Launch {
        let pools = &self.project.pools;
        let config = json!({
            "imagesForArch": {"amd64": "ubuntu-24.04", "arm64": "ubuntu-24.04"},
            "nodeConfigs": pools.iter().map(|pool| (&pool.name, pool.config.clone())).collect::<Value>(),
        });
        let launch = launch.args(["--cloud-provider=hetzner"]).args(pools.iter().map(Pool::flag));
        launch.env("HCLOUD_CLUSTER_CONFIG", BASE64_STANDARD.encode(config.to_string()))
    }

    /// A launch with the pools and without leader election, on default timers.
    pub fn default_launch(&self) -> Launch {
        self.with_pools(self.bare_launch()).args(["--leader-elect=false"])
    }

    /// The same on [`QUICK_TIMERS`].
    pub fn quick_launch(&self) -> Launch {
        self.default_launch().args(QUICK_TIMERS)
    }

    /// Starts [`quick_launch`](Self::quick_launch) with these flags.
    pub fn autoscale(&self, flags: &[&str]) -> Autoscaler {
        self.launch(&self.quick_launch().args(flags))
    }

    /// The pools' servers, oldest first.
    pub fn servers(&self) -> Vec<Server> {
        self.cloud().servers().into_iter().filter(|server| server.pool().is_some()).collect()
    }

    /// Whether the pools have exactly these servers.
    pub fn has_servers(&self, names: &[&str]) -> bool {
        let servers = self.servers();
        BTreeSet::from_iter(servers.iter().map(|server| server.name.as_str())) == names.iter().copied().collect()
    }

    /// Whether these pools have these sizes, and the others are empty.
    pub fn has_sizes(&self, sizes: &[(&str, usize)]) -> bool {
        let servers = self.servers();
        let mut counted = BTreeMap::new();
        servers.iter().filter_map(Server::pool).for_each(|pool| *counted.entry(pool).or_insert(0) += 1);
        counted == sizes.iter().copied().collect()
    }

    /// How many servers have been bought.
    pub fn bought(&self) -> usize {
        self.cloud().orders().len()
    }

    /// Every pod comes to run, and the pools have these sizes for good, with no server bought in vain.
    #[track_caller]
    pub fn grows_to(&self, sizes: &[(&str, usize)]) {
        self.await_running();
        self.stays(&format!("the pools are {sizes:?} and nothing was deleted"), || {
            self.has_sizes(sizes) && self.cloud().deletes().is_empty()
        });
    }

    /// Exactly these servers are left for good, every pod runs, and nothing was bought.
    #[track_caller]
    pub fn shrinks_to(&self, names: &[&str]) {
        let nothing_bought = || assert_eq!(self.bought(), 0, "a server was bought");
        self.until(&format!("only {names:?} are left and every pod runs"), || {
            nothing_bought();
            self.has_servers(names) && self.all_running()
        });
        self.stays(&format!("{names:?} are left"), || self.has_servers(names));
        nothing_bought();
    }
}

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.follower.abort();
        if thread::panicking() {
            let names: Vec<_> = self.servers().into_iter().map(|server| server.name).take(30).collect();
            eprintln!("{} servers bought, {} deleted; now {names:?}", self.bought(), self.cloud().deletes().len());
        }
    }
}

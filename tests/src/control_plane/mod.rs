//! A real etcd, API server, scheduler and controller manager on loopback.

mod api;
mod api_server;
mod etcd;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::json;

pub use self::api::{Api, ApiError, Change, Event, Method, Watch, collection_of, name_of, path_of};
use self::api_server::Loan;
use crate::process::{Folder, Process, test_name};
use crate::tool::{Programs, Source, Tool};

/// The control plane's programs.
pub const KUBERNETES: Tool = Tool {
    name: "kubernetes",
    programs: &["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager"],
    variable: "KUBE_BIN",
    source: Source::Conda(&["kubernetes-server=1.34", "etcd"]),
};

/// The controllers that make pods, judge disruption budgets and bind claims. Those that look after nodes are left
/// out, since they would declare every node dead for want of a kubelet.
const CONTROLLERS: &str = "deployment,replicaset,daemonset,statefulset,job,disruption,garbagecollector,\
                           persistentvolume-binder,pvc-protection,pv-protection,ephemeral-volume";

/// Who a kubeconfig logs in as.
#[derive(Clone, Copy, Debug)]
pub enum User {
    /// Has every permission.
    Admin,
    /// The user `autoscaler`, who has only what a test grants.
    Autoscaler,
}

/// What runs beside the API server. By default, a stock scheduler and the controller manager.
#[derive(Clone, Debug, Default)]
pub struct Components {
    no_scheduler: bool,
    no_controllers: bool,
    scheduler_config: Option<String>,
    scheduler_flags: Vec<String>,
    fresh: bool,
}

impl Components {
    /// Leaves out the scheduler.
    pub fn without_scheduler(self) -> Self {
        Self { no_scheduler: true, ..self }
    }

    /// Leaves out the controller manager, for tests that write their own pods.
    pub fn without_controllers(self) -> Self {
        Self { no_controllers: true, ..self }
    }

    /// Adds top-level YAML keys, such as `profiles`, to the scheduler's `KubeSchedulerConfiguration`.
    /// The harness writes `apiVersion`, `kind`, `clientConnection` and `leaderElection`.
    pub fn scheduler_config(self, yaml: impl Into<String>) -> Self {
        Self { scheduler_config: Some(yaml.into()), ..self }
    }

    /// Adds a flag to the scheduler's command line.
    pub fn scheduler_flag(mut self, flag: impl Into<String>) -> Self {
        self.scheduler_flags.push(flag.into());
        self
    }

    /// Takes an API server that nothing has used or will use again, for measurements.
    pub fn fresh(self) -> Self {
        Self { fresh: true, ..self }
    }
}

/// An empty cluster that one test has to itself. After a panic its logs are kept, and the output says where.
pub struct ControlPlane {
    api: Api,
    // Fields drop in order: the server goes to the next test only once its clients have stopped.
    clients: Mutex<Vec<Process>>,
    loan: Loan,
    folder: Folder,
}

impl ControlPlane {
    /// Starts a control plane, or returns `None` as [`Tool::require`] does.
    ///
    /// The API server is ready on return. The other components take a moment longer, and catch up by themselves.
    /// A test must hold only one at a time, since each waits for a turn.
    #[track_caller]
    pub fn start(components: Components) -> Option<Self> {
        let programs = KUBERNETES.require()?;
        let loan = Loan::take(&programs, !components.fresh);
        let api = loan.server().connect().expect("the API server's certificate is readable");
        let plane = Self { api, clients: Mutex::default(), loan, folder: Folder::new(&test_name()) };
        if !components.no_scheduler {
            plane.start_scheduler(&programs, &components);
        }
        if !components.no_controllers {
            plane.start_controllers(&programs);
        }
        Some(plane)
    }

    fn start_scheduler(&self, programs: &Programs, components: &Components) {
        let connection = json!({"kubeconfig": self.kubeconfig(User::Admin), "qps": 1000, "burst": 2000});
        let config = format!(
            "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n\
             clientConnection: {connection}\nleaderElection: {{leaderElect: false}}\n{}\n",
            components.scheduler_config.as_deref().unwrap_or_default()
        );
        let mut flags = vec![format!("--config={}", self.folder.write("scheduler.yaml", config).display())];
        flags.extend_from_slice(&components.scheduler_flags);
        self.start_client(programs, "kube-scheduler", &flags);
    }

    fn start_controllers(&self, programs: &Programs) {
        let flags = [
            format!("--kubeconfig={}", self.kubeconfig(User::Admin).display()),
            format!("--controllers={CONTROLLERS}"),
            "--leader-elect=false".to_owned(),
            "--kube-api-qps=1000".to_owned(),
            "--kube-api-burst=2000".to_owned(),
            "--pvclaimbinder-sync-period=2s".to_owned(),
            format!("--flex-volume-plugin-dir={}", self.folder.path().join("flex").display()),
        ];
        self.start_client(programs, "kube-controller-manager", &flags);
    }

    fn start_client(&self, programs: &Programs, program: &str, flags: &[String]) {
        let log = self.folder.path().join(format!("{program}.log"));
        self.clients()
            .push(Process::spawn(programs.command(program).env_clear().arg("--secure-port=0").args(flags), log));
    }

    fn clients(&self) -> MutexGuard<'_, Vec<Process>> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A client with every permission.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The test's own folder, for its files and logs.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The path of a kubeconfig for `user`.
    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.kubeconfig_with_token(&format!("{user:?}").to_lowercase(), self.loan.server().token(user))
    }

    /// The path of a kubeconfig that logs in with a bearer token, such as a service account's.
    pub fn kubeconfig_with_token(&self, name: &str, token: &str) -> PathBuf {
        let server = self.loan.server();
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "clusters": [{"name": "test", "cluster": {"server": server.url(), "certificate-authority": server.authority()}}],
            "users": [{"name": name, "user": {"token": token}}],
        });
        // Renamed into place, since a program that started earlier may be reading the file.
        let path = self.folder.path().join(format!("{name}.kubeconfig"));
        std::fs::rename(self.folder.write("kubeconfig.new", config.to_string()), &path)
            .expect("the folder is writable");
        path
    }

    /// Panics if the scheduler or the controller manager has ended.
    #[track_caller]
    pub fn assert_running(&self) {
        self.clients().iter_mut().for_each(Process::assert_running);
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.api.close();
        if std::thread::panicking() {
            self.loan.server().copy_logs(&self.folder);
        }
    }
}

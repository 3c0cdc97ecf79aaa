//! An API server with its etcd, and the pool through which tests share them.
//!
//! Starting one costs several CPU seconds and emptying one costs almost nothing, so a test that passes hands its
//! server to the next.

use std::fs;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use super::User;
use super::api::{Api, ApiError, Method};
use super::etcd::{Contents, Etcd};
use crate::port::Port;
use crate::process::{Folder, Process};
use crate::tool::Programs;
use crate::wait;

/// Tests mostly wait, so a few at once pay even on two cores. Many more would starve each other's timers.
const MOST_AT_ONCE: usize = 4;

pub(super) struct ApiServer {
    process: Process,
    etcd: Etcd,
    port: Port,
    tokens: [String; 2],
    when_new: Contents,
    folder: Folder,
}

impl ApiServer {
    fn start(programs: &Programs) -> Self {
        let folder = Folder::new("api-server");
        let etcd = Etcd::start(programs, folder.path());
        let port = Port::reserve();
        let tokens = [(); 2].map(|()| format!("{:032x}", fastrand::u128(..)));
        let [admin, autoscaler] = &tokens;
        folder.write("users.csv", format!("{admin},admin,1,system:masters\n{autoscaler},autoscaler,2\n"));

        let mut command = programs.command("kube-apiserver");
        command.env_clear().current_dir(folder.path());
        command.arg(format!("--etcd-servers={}", etcd.url)).arg(format!("--secure-port={}", port.number()));
        command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--cert-dir=.",
            "--token-auth-file=users.csv",
            "--authorization-mode=RBAC",
            // The server makes its serving key before it reads these, which spares us making a key.
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            // Both plugins wait on controllers that do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
            "--allow-privileged",
        ]);
        let process = Process::spawn(&mut command, folder.path().join("kube-apiserver.log"));

        let mut server = Self { process, etcd, port, tokens, when_new: Contents::new(), folder };
        wait::until("the API server is ready", || server.is_ready());
        server.when_new = server.etcd.contents();
        // From here on, a failing test takes a copy of the logs.
        server.folder.never_keep();
        server
    }

    pub fn copy_logs(&self, folder: &Folder) {
        for log in ["etcd.log", "kube-apiserver.log"] {
            let _ = fs::copy(self.folder.path().join(log), folder.path().join(log));
        }
    }

    fn is_ready(&mut self) -> bool {
        self.etcd.process.assert_running();
        self.process.assert_running();
        let needed = ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"];
        self.connect().is_ok_and(|api| needed.iter().all(|path| api.request(Method::GET, path, None).is_ok()))
    }

    pub fn connect(&self) -> Result<Api, ApiError> {
        Api::new(&self.url(), &fs::read(self.authority()).unwrap_or_default(), self.token(User::Admin))
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.port.address())
    }

    pub fn authority(&self) -> PathBuf {
        self.folder.path().join("apiserver.crt")
    }

    pub fn token(&self, user: User) -> &str {
        &self.tokens[user as usize]
    }
}

struct Pool {
    idle: Vec<ApiServer>,
    lent: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), lent: 0 });
static RETURNED: Condvar = Condvar::new();

fn pool() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The sole use of an empty API server.
pub(super) struct Loan {
    server: Option<ApiServer>,
    reusable: bool,
}

impl Loan {
    /// Waits for a turn. A server that is not `reusable` is started for this loan and stopped after it.
    pub fn take(programs: &Programs, reusable: bool) -> Self {
        let mut pool =
            RETURNED.wait_while(pool(), |pool| pool.lent >= MOST_AT_ONCE).unwrap_or_else(PoisonError::into_inner);
        pool.lent += 1;
        let used = if reusable { pool.idle.pop() } else { None };
        drop(pool);

        // Made first, so that the turn is given back if the server fails to start.
        let mut loan = Self { server: None, reusable };
        let emptied = used.inspect(|server| server.etcd.restore(&server.when_new));
        loan.server = Some(emptied.unwrap_or_else(|| ApiServer::start(programs)));
        loan
    }

    pub fn server(&self) -> &ApiServer {
        self.server.as_ref().expect("a loan holds its server until it ends")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let sound = self.server.take().filter(|_| self.reusable && !thread::panicking());
        let mut pool = pool();
        pool.idle.extend(sound);
        pool.lent -= 1;
        RETURNED.notify_one();
    }
}

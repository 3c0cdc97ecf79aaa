//! Running any autoscaler that takes Cluster Autoscaler's flags, and looking at it from outside.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::port::Port;
use crate::process::{Folder, Process};
use crate::{runtime, wait};

/// Cluster Autoscaler's timers, cut from minutes to seconds.
pub const QUICK_TIMERS: [&str; 7] = [
    "--scan-interval=1s",
    "--scale-down-unneeded-time=2s",
    "--scale-down-delay-after-add=0s",
    "--scale-down-delay-after-delete=0s",
    "--scale-down-delay-after-failure=0s",
    "--unremovable-node-recheck-timeout=1s",
    "--node-delete-delay-after-taint=1s",
];

/// A program with its arguments and its whole environment. Nothing is inherited, so no real credential gets in.
#[derive(Clone, Debug)]
pub struct Launch {
    program: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

impl Launch {
    /// A launch in which every cloud's endpoint is a closed loopback port, until a test sets its own.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        static CLOSED: LazyLock<Port> = LazyLock::new(Port::reserve);
        let nowhere = format!("http://{}", CLOSED.address());
        Self { program: program.into(), args: Vec::new(), env: BTreeMap::new() }
            .env("HCLOUD_ENDPOINT", &nowhere)
            .env("HCLOUD_TOKEN", "no-token")
            .env("AWS_ENDPOINT_URL", &nowhere)
            .env("AWS_ACCESS_KEY_ID", "no-key")
            .env("AWS_SECRET_ACCESS_KEY", "no-secret")
            .env("AWS_REGION", "us-east-1")
            .env("AWS_EC2_METADATA_DISABLED", "true")
    }

    /// Adds arguments. Of two values for one flag, the later counts.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    /// The command, with nothing added.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(&self.env);
        command
    }
}

/// What a process has used so far.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time, of all its threads.
    pub cpu: Duration,
    /// The most memory that it has had resident, in bytes.
    pub peak_memory: u64,
}

/// A handle on an autoscaler that [`Cluster::launch`](crate::Cluster::launch) started.
#[derive(Clone)]
pub struct Autoscaler(Rc<Inner>);

struct Inner {
    process: RefCell<Process>,
    port: Port,
    started: Instant,
    may_end: Cell<bool>,
}

impl Autoscaler {
    pub(crate) fn start(mut command: Command, name: &str, folder: &Folder) -> Self {
        let port = Port::reserve();
        // Replicas on one machine share its host name, where each pod would have its own.
        command.arg(format!("--address={}", port.address())).env("HOSTNAME", name);
        let started = Instant::now();
        let process = RefCell::new(Process::spawn(&mut command, folder.path().join(format!("{name}.log"))));
        Self(Rc::new(Inner { process, port, started, may_end: Cell::new(false) }))
    }

    /// When it was started.
    pub fn started(&self) -> Instant {
        self.0.started
    }

    /// Everything that it has written so far.
    pub fn log(&self) -> String {
        self.0.process.borrow().log()
    }

    pub(crate) fn log_tail(&self) -> String {
        self.0.process.borrow().log_tail()
    }

    pub(crate) fn assert_running_unless_stopped(&self) {
        if !self.0.may_end.get() {
            self.0.process.borrow_mut().assert_running();
        }
    }

    /// Ends it as a crash would.
    pub fn kill(&self) {
        self.0.may_end.set(true);
        self.0.process.borrow_mut().kill();
    }

    /// Sends SIGTERM, as kubelet does, and waits for the end.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.0.process.borrow_mut().signal("TERM");
        self.await_exit()
    }

    /// Sends SIGHUP, as a config reloader does.
    pub fn hang_up(&self) {
        self.0.process.borrow_mut().signal("HUP");
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn await_exit(&self) -> ExitStatus {
        self.0.may_end.set(true);
        let status = || self.0.process.borrow_mut().exit_status();
        wait::until("the autoscaler exits", || status().is_some());
        status().expect("it has exited")
    }

    /// Checks that it exits with a failure, and that its message has each of these words.
    #[track_caller]
    pub fn refuses_to_start(&self, naming: &[&str]) {
        assert!(!self.await_exit().success(), "it exited as if all were well");
        let log = self.log();
        for word in naming {
            assert!(log.contains(word), "its message does not name {word}");
        }
    }

    /// The body of a page at its `--address`, if that answers with success.
    pub fn page(&self, path: &str) -> Option<String> {
        fetch(&format!("http://{}{path}", self.0.port.address()))
    }

    /// The sum of a metric's series, if it has any.
    pub fn metric(&self, name: &str) -> Option<f64> {
        let page = self.page("/metrics")?;
        let series = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|sum, value| sum + value)
    }

    /// What it has used so far, as Linux's `/proc` tells.
    #[track_caller]
    pub fn usage(&self) -> Usage {
        /// The unit of `/proc/<pid>/stat`, which Linux fixes for user space.
        const TICK: Duration = Duration::from_millis(10);
        let id = self.0.process.borrow().id();
        let read = |file| fs::read_to_string(format!("/proc/{id}/{file}")).expect("measuring needs Linux's /proc");
        let (stat, status) = (read("stat"), read("status"));
        let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let user_and_system = after_name.skip(11).take(2).filter_map(|ticks| ticks.parse::<u32>().ok());
        let peak_kib = status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:")
            .nth(1)
            .and_then(|kib| kib.parse::<u64>().ok());
        Usage { cpu: TICK * user_and_system.sum::<u32>(), peak_memory: peak_kib.expect("the process is alive") * 1024 }
    }
}

/// The body of a loopback HTTP page, if it answers with success.
pub fn fetch(url: &str) -> Option<String> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(wait::PATIENCE).build().ok()?;
    let request = client.get(url);
    runtime::block_on(async { request.send().await?.error_for_status()?.text().await }).ok()
}

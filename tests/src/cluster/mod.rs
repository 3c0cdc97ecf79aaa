//! A control plane made into a working cluster, with the invariants that hold in every test.

mod pod;
pub mod rbac;
mod workloads;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::process::Command;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

pub use self::pod::Pod;
use self::rbac::Grant;
use crate::control_plane::{Api, Components, ControlPlane, Method, User, name_of};
use crate::stand_ins::StandIns;
use crate::{Autoscaler, Launch, Machine, Step, Storage, wait};

/// How long [`Cluster::stays`] looks on: longer than all of [`QUICK_TIMERS`](crate::QUICK_TIMERS) in a row.
const QUIET: Duration = Duration::from_secs(5);

/// A cluster on no particular cloud: the test says when machines [`join`](Self::join) and [`leave`](Self::leave).
///
/// Every wait, and the end of the test, checks that each autoscaler still runs and that no machine has left under
/// a live pod. A failing test prints the state of the cluster.
pub struct Cluster {
    autoscalers: RefCell<Vec<Autoscaler>>,
    /// The replicas of each app.
    wanted: RefCell<BTreeMap<String, usize>>,
    pub(crate) stand_ins: StandIns,
    plane: ControlPlane,
}

impl Cluster {
    /// A cluster without nodes, in which the autoscaler has [`rbac::usual`]. `None` as for [`ControlPlane::start`].
    #[track_caller]
    pub fn start() -> Option<Self> {
        Self::start_with(Components::default(), &rbac::usual())
    }

    /// A cluster with other components or permissions.
    #[track_caller]
    pub fn start_with(components: Components, grants: &[Grant]) -> Option<Self> {
        let plane = ControlPlane::start(components)?;
        let stand_ins = StandIns::start(plane.api());
        let cluster = Self { autoscalers: RefCell::default(), wanted: RefCell::default(), stand_ins, plane };
        for object in Storage::installation() {
            cluster.api().create(&object);
        }
        cluster.grant(grants);
        Some(cluster)
    }

    /// The control plane.
    pub fn plane(&self) -> &ControlPlane {
        &self.plane
    }

    /// A client with every permission.
    pub fn api(&self) -> &Api {
        self.plane.api()
    }

    /// Gives the autoscaler more permissions.
    pub fn grant(&self, grants: &[Grant]) {
        rbac::grant(self.api(), grants);
    }

    /// Makes a machine's Node, complete and at once.
    #[track_caller]
    pub fn join(&self, machine: &Machine) {
        self.stand_ins.join(machine).expect("the Node is accepted");
    }

    /// Has a machine join in the background, by way of [`Step::Boot`] and the steps after it.
    pub fn boot(&self, machine: Machine) {
        self.stand_ins.boot(machine);
    }

    /// Says that a machine has been deleted. Its Node and pods follow in the background.
    pub fn leave(&self, node: &str) {
        self.stand_ins.leave(node);
    }

    /// Kills a node's kubelet: the Node turns unready, and its pods never end.
    #[track_caller]
    pub fn silence(&self, node: &str) {
        self.stand_ins.silence(node).expect("the Node can be marked");
    }

    /// Makes a step take this long from now on.
    pub fn delay(&self, step: Step, delay: Duration) {
        self.stand_ins.delay(step, delay);
    }

    /// Holds a step back until [`resume`](Self::resume).
    pub fn stall(&self, step: Step) {
        self.stand_ins.stall(step);
    }

    /// Lets a stalled step happen.
    pub fn resume(&self, step: Step) {
        self.stand_ins.resume(step);
    }

    /// A Node.
    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        self.api().get(&format!("/api/v1/nodes/{name}"))
    }

    /// Whether a Node exists and has a taint with this key.
    pub fn has_taint(&self, node: &str, key: &str) -> bool {
        let node = self.api().find(&format!("/api/v1/nodes/{node}")).unwrap_or_default();
        node["spec"]["taints"].as_array().is_some_and(|taints| taints.iter().any(|taint| taint["key"] == key))
    }

    /// Applies a JSON merge patch to a Node.
    #[track_caller]
    pub fn patch_node(&self, name: &str, patch: &Value) {
        self.api().patch(&format!("/api/v1/nodes/{name}"), patch);
    }

    /// The events with this reason, in every namespace.
    pub fn events(&self, reason: &str) -> Vec<Value> {
        self.api().list(&format!("/api/v1/events?fieldSelector=reason={reason}"))
    }

    /// Ranks groups for the priority expander, best first.
    pub fn rank(&self, groups: &[&str]) {
        let ranks = groups.iter().rev().enumerate().map(|(rank, group)| format!("{rank}: ['^{group}$']\n"));
        self.api().create(&json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"},
            "data": {"priorities": ranks.collect::<String>()},
        }));
    }

    /// The command for a launch, as the user `autoscaler` of this cluster, for a test that runs it itself.
    pub fn command(&self, launch: &Launch) -> Command {
        let mut command = launch.command();
        command.arg(format!("--kubeconfig={}", self.plane.kubeconfig(User::Autoscaler).display()));
        command.current_dir(self.plane.folder().path());
        command
    }

    /// Starts an autoscaler on this cluster, adding `--kubeconfig` and `--address` to its arguments.
    pub fn launch(&self, launch: &Launch) -> Autoscaler {
        let mut autoscalers = self.autoscalers.borrow_mut();
        let name = format!("autoscaler-{}", autoscalers.len() + 1);
        let autoscaler = Autoscaler::start(self.command(launch), &name, self.plane.folder());
        autoscalers.push(autoscaler.clone());
        autoscaler
    }

    /// Waits for a condition, for [`wait::PATIENCE`] at most.
    #[track_caller]
    pub fn until(&self, what: &str, condition: impl FnMut() -> bool) {
        self.until_within(wait::PATIENCE, what, condition);
    }

    /// Waits for a condition, for `limit` at most.
    #[track_caller]
    pub fn until_within(&self, limit: Duration, what: &str, condition: impl FnMut() -> bool) {
        assert!(self.comes_to_hold(limit, condition), "gave up waiting until {what}");
    }

    /// Checks that a condition keeps holding for a few seconds. A slow machine can only make this more lenient.
    #[track_caller]
    pub fn stays(&self, what: &str, condition: impl FnMut() -> bool) {
        self.stays_for(QUIET, what, condition);
    }

    /// Checks that a condition keeps holding for `time`.
    #[track_caller]
    pub fn stays_for(&self, time: Duration, what: &str, mut condition: impl FnMut() -> bool) {
        assert!(!self.comes_to_hold(time, || !condition()), "it stopped being true that {what}");
    }

    fn comes_to_hold(&self, limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
        wait::within(limit, || {
            self.check_invariants();
            condition()
        })
    }

    fn check_invariants(&self) {
        self.plane.assert_running();
        self.autoscalers.borrow().iter().for_each(Autoscaler::assert_running_unless_stopped);
        let violations = self.stand_ins.state().violations.clone();
        assert!(violations.is_empty(), "{}", violations.join("; "));
    }

    /// Prints what a reader of a failure asks first. It must not panic, as it runs during a panic.
    fn print_state(&self) {
        const MOST: usize = 30;
        let nodes = self.api().request(Method::GET, "/api/v1/nodes", None).unwrap_or_default();
        for node in nodes["items"].as_array().into_iter().flatten().take(MOST) {
            eprintln!("node {}: {}", name_of(node), node["spec"]);
        }
        let mut pods: Vec<_> = self.stand_ins.state().pods.values().cloned().collect();
        pods.sort_by(|one, other| (one.running, &one.name).cmp(&(other.running, &other.name)));
        for pod in pods.iter().take(MOST) {
            let node = pod.node.as_deref().unwrap_or("no node");
            eprintln!("pod {} on {node}: running {}, leaving {}", pod.name, pod.running, pod.leaving);
        }
        if let Some(latest) = self.autoscalers.borrow().last() {
            eprintln!("the end of the latest autoscaler's log:\n{}", latest.log_tail());
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.stand_ins.stop();
        // Stopped here, as a test may hold a handle for longer and the API server is about to go to another test.
        let autoscalers = StopOnDrop(self.autoscalers.borrow().clone());
        if thread::panicking() {
            self.print_state();
        } else {
            self.check_invariants();
        }
        drop(autoscalers);
    }
}

struct StopOnDrop(Vec<Autoscaler>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Autoscaler::kill);
    }
}

//! Asks the real kube-scheduler on which nodes each unbound pod is feasible, or which of them it chooses.
//!
//! The scheduler starts only when the cluster is complete, so it cannot act on half of it.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use serde_json::{Value, json};
use tidewater_tests::control_plane::{
    Api, Components, ControlPlane, KUBERNETES, Method, User, collection_of, name_of, path_of,
};
use tidewater_tests::process::Process;
use tidewater_tests::{runtime, wait};
use tokio::net::TcpListener;
use tokio::task::AbortHandle;

use crate::generate::is_probe;

const MARK: &str = "feasible:";

/// A cluster as the API server holds it, with the scheduler's verdicts.
pub struct Answer {
    pub stored: Vec<Value>,
    /// By the pod's name.
    pub verdicts: BTreeMap<String, Verdict>,
}

pub struct Verdict {
    pub feasible: BTreeSet<String>,
    /// In the scheduler's words.
    pub message: String,
}

/// What the scheduler did with one pod.
pub struct Choice {
    /// As the API server held it before.
    pub pod: Value,
    /// `None` if it found no node.
    pub node: Option<String>,
    /// By plugin and node, with the plugin's weight.
    scores: BTreeMap<(String, String), i64>,
}

impl Choice {
    /// A plugin that had nothing to do logs no score, which adds nothing.
    pub fn score(&self, plugin: &str, node: &str) -> i64 {
        self.scores.get(&(plugin.to_owned(), node.to_owned())).copied().unwrap_or(0)
    }
}

pub struct RealScheduler {
    extender_url: String,
    extender: AbortHandle,
}

impl RealScheduler {
    /// `None` where the programs cannot be had, which the harness reports.
    pub fn find() -> Option<Self> {
        KUBERNETES.require()?;
        let listener = runtime::block_on(TcpListener::bind("127.0.0.1:0")).expect("a loopback port is free");
        let extender_url = format!("http://{}", listener.local_addr().expect("the listener has an address"));
        let router = axum::Router::new().route("/filter", axum::routing::post(refuse_by_name));
        Some(Self {
            extender_url,
            extender: runtime::spawn(axum::serve(listener, router).into_future()).abort_handle(),
        })
    }

    /// The scheduler's one change from stock is an extender, which is handed the nodes that passed every filter and
    /// refuses each by name. So no pod is ever placed, and each pod's `PodScheduled` message lists its feasible set.
    pub fn ask(&self, objects: &[Value]) -> Answer {
        let plane = bare_control_plane();
        let stored = store(plane.api(), objects);
        let extender = json!({"urlPrefix": self.extender_url, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "2m"});
        let mut scheduler = start(&plane, &[extender]);

        let mut pods = plane.api().watch("/api/v1/pods?fieldSelector=spec.nodeName=");
        let probes: BTreeMap<&str, &Value> =
            stored.iter().filter(|it| is_probe(it)).map(|it| (name_of(it), it)).collect();
        let mut verdicts = BTreeMap::new();
        while verdicts.len() < probes.len() {
            scheduler.assert_running();
            let pod = pods.next_within(wait::PATIENCE).expect("the scheduler tries every pod").object;
            let Some(before) = probes.get(name_of(&pod)) else { continue };
            assert_eq!(nomination(&pod, &stored), nomination(before, &stored), "the scheduler changed the cluster");
            verdicts.extend(verdict_of(&pod).map(|verdict| (name_of(&pod).to_owned(), verdict)));
        }
        Answer { stored, verdicts }
    }

    /// Hands a stock scheduler the unbound pods one by one, so that it is known what it saw for each. A pod that finds
    /// no node is deleted. Returns the other objects as stored, and the choices in order.
    pub fn schedule(&self, objects: &[Value]) -> (Vec<Value>, Vec<Choice>) {
        let plane = bare_control_plane();
        let (probes, cluster): (Vec<_>, Vec<_>) = objects.iter().cloned().partition(is_probe);
        let stored = store(plane.api(), &cluster);
        let mut scheduler = start(&plane, &[]);

        let mut pods = plane.api().watch("/api/v1/pods");
        let mut choices = Vec::new();
        for probe in &probes {
            let pod = create(plane.api(), probe);
            let node = loop {
                scheduler.assert_running();
                let seen = pods.next_within(wait::PATIENCE).expect("the scheduler tries every pod").object;
                if name_of(&seen) == name_of(&pod) && (!is_probe(&seen) || verdict_of(&seen).is_some()) {
                    break seen["spec"]["nodeName"].as_str().map(str::to_owned);
                }
            };
            if node.is_none() {
                plane.api().delete_now(&path_of(&pod));
            }
            choices.push(Choice { pod, node, scores: BTreeMap::new() });
        }
        read_scores(&scheduler.log(), &mut choices);
        (stored, choices)
    }
}

fn bare_control_plane() -> ControlPlane {
    let components = Components::default().without_scheduler().without_controllers();
    ControlPlane::start(components).expect("the programs were found before")
}

fn start(plane: &ControlPlane, extenders: &[Value]) -> Process {
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": plane.kubeconfig(User::Admin), "qps": -1},
        "leaderElection": {"leaderElect": false},
        "podInitialBackoffSeconds": 3600,
        "podMaxBackoffSeconds": 3600,
        "extenders": extenders,
    });
    let mut command = KUBERNETES.require().expect("the programs were found before").command("kube-scheduler");
    // At this level, the file that adds up the scores logs each of them.
    command.env_clear().args(["--secure-port=0", "--vmodule=schedule_one=10", "--config"]);
    command.arg(plane.folder().write("scheduler.json", config.to_string()));
    Process::spawn(&mut command, plane.folder().path().join("kube-scheduler.log"))
}

fn read_scores(log: &str, choices: &mut [Choice]) {
    for line in log.lines().filter(|line| line.contains("Plugin scored node for pod")) {
        let field = |name: &str| {
            let value = line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
            value.unwrap_or_else(|| panic!("no {name} in {line}")).trim_matches('"')
        };
        let name = field("pod").rsplit('/').next();
        let choice = choices.iter_mut().find(|it| Some(name_of(&it.pod)) == name).expect("only probes are scored");
        let score = field("score").parse().expect("a score is a whole number");
        choice.scores.insert((field("plugin").to_owned(), field("node").to_owned()), score);
    }
}

impl Drop for RealScheduler {
    fn drop(&mut self) {
        self.extender.abort();
    }
}

async fn refuse_by_name(Json(request): Json<Value>) -> Json<Value> {
    let names = request["NodeNames"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let failed: BTreeMap<_, _> = names.map(|name| (name, format!("{MARK}{name};"))).collect();
    Json(json!({"NodeNames": [], "FailedAndUnresolvableNodes": failed}))
}

/// The node that the pod is nominated to, if shrinking has left it.
fn nomination<'a>(pod: &Value, cluster: &'a [Value]) -> Option<&'a str> {
    let mut nodes = cluster.iter().filter(|object| object["kind"] == "Node").map(name_of);
    nodes.find(|name| pod["status"]["nominatedNodeName"] == *name)
}

fn verdict_of(pod: &Value) -> Option<Verdict> {
    let scheduled = pod["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == "PodScheduled")?;
    let message = scheduled["message"].as_str().unwrap_or_default().to_owned();
    assert_ne!(scheduled["reason"], "SchedulerError", "{}: {message}", name_of(pod));
    let feasible = message.split(MARK).skip(1).filter_map(|rest| Some(rest.split_once(';')?.0.to_owned())).collect();
    Some(Verdict { feasible, message })
}

/// Creates the objects with their status and their pending deletions, and returns them as stored.
fn store(api: &Api, objects: &[Value]) -> Vec<Value> {
    let mut uids = BTreeMap::<&str, Value>::new();
    let mut all = Vec::new();
    for original in objects {
        let mut object = original.clone();
        for pointer in ["/metadata/ownerReferences/0/uid", "/spec/claimRef/uid"] {
            if let Some(uid) = object.pointer_mut(pointer)
                && let Some(real) = uid.as_str().and_then(|made_up| uids.get(made_up))
            {
                *uid = real.clone();
            }
        }
        let mut stored = create(api, &object);
        uids.insert(original["metadata"]["uid"].as_str().unwrap_or_default(), stored["metadata"]["uid"].clone());
        if !object["status"].is_null() && object["kind"] != "Node" {
            stored = api.patch(&format!("{}/status", path_of(&object)), &json!({"status": object["status"]}));
        }
        if !object["metadata"]["deletionTimestamp"].is_null() {
            api.delete(&path_of(&object));
            stored = api.get(&path_of(&object));
        }
        all.push(stored);
    }
    all
}

/// Admission refuses a pod until its own cache has seen the pod's namespace and classes.
fn create(api: &Api, object: &Value) -> Value {
    let attempt = || api.request(Method::POST, &collection_of(object), Some(object));
    let mut answer = attempt();
    wait::within(wait::PATIENCE, || {
        let too_early = answer.as_ref().is_err_and(|error| error.status == Some(403));
        if too_early {
            answer = attempt();
        }
        !too_early
    });
    answer.unwrap_or_else(|error| panic!("{error}\n{object}"))
}

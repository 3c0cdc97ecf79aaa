//! Clusters for scoring: few hard rules, so that most pods have a choice of nodes, and many soft ones.

use serde_json::{Value, json};

use super::placement::TOPOLOGY_KEYS;
use super::{NAMESPACES, Topic, Writer, drop_nulls, is_probe, uid};

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const SOFT_TAINTS: [&str; 3] = ["going", "spot", "old"];
const APPS: [&str; 3] = ["web", "db", "cache"];
/// The API version and kind of the controllers that every app has in every namespace.
const CONTROLLERS: [(&str, &str); 4] =
    [("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController"), ("batch/v1", "Job")];

/// A cluster with `probes` unbound pods. An object comes after those whose UID it names.
pub fn cluster(seed: u64, probes: usize) -> Vec<Value> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut emphasis = [0; Topic::COUNT];
    for topic in [Topic::Resources, Topic::Taints, Topic::NodeAffinity, Topic::Spread, Topic::PodAffinity] {
        emphasis[topic as usize] = [20, 50, 100][rng.usize(..3)];
    }
    let mut writer = Writer { nodes: rng.usize(8..=13), rng, emphasis, objects: Vec::new(), claims: Vec::new() };
    writer.namespaces_and_classes();
    (0..writer.nodes).for_each(|index| writer.node(index));
    writer.controllers();
    (0..writer.rng.usize(5..60)).for_each(|index| writer.resident(index));
    (0..probes).for_each(|index| writer.probe(index));

    let mut objects = std::mem::take(&mut writer.objects);
    // With few terms on running pods, the other plugins get to decide.
    let opinionated_residents = writer.pick(&[0, 10, 30]);
    for object in &mut objects {
        match object["kind"].as_str() {
            Some("Node") => writer.soft_taints(object),
            Some("Pod") if is_probe(object) => writer.preferences(object),
            Some("Pod") => writer.preferred_pod_terms(object, opinionated_residents),
            _ => {}
        }
        drop_nulls(object);
    }
    objects
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

impl Writer {
    /// All but Jobs, whose pods are not spread. Some are left out, so that their pods have an owner that is gone.
    fn controllers(&mut self) {
        for (namespace, app) in NAMESPACES.into_iter().flat_map(|namespace| APPS.map(|app| (namespace, app))) {
            for (api_version, kind) in &CONTROLLERS[..3] {
                if self.chance(15) {
                    continue;
                }
                let labels = json!({"app": app, "rev": self.maybe(30, &["1", "2"])});
                let selector = match *kind {
                    "ReplicationController" => labels.clone(),
                    _ if self.chance(70) => json!({"matchLabels": labels}),
                    _ => json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [app, "cache"]}]}),
                };
                let pod = json!({"containers": [{"name": "main", "image": "none"}]});
                let spec = json!({"selector": selector, "template": {"metadata": {"labels": labels}, "spec": pod}});
                self.add(api_version, kind, app, json!({"metadata": {"namespace": namespace}, "spec": spec}));
            }
        }
    }

    fn soft_taints(&mut self, node: &mut Value) {
        for key in SOFT_TAINTS {
            if self.chance(12) {
                let taint = json!({"key": key, "value": self.maybe(50, &["x"]), "effect": "PreferNoSchedule"});
                push(&mut node["spec"]["taints"], taint);
            }
        }
    }

    fn preferences(&mut self, pod: &mut Value) {
        if self.chance(35) {
            let (key, effect) = (self.maybe(80, &SOFT_TAINTS), self.maybe(60, &["PreferNoSchedule", "NoSchedule"]));
            let operator = if key.is_null() { "Exists" } else { self.pick(&["Exists", "Equal"]) };
            push(&mut pod["spec"]["tolerations"], json!({"key": key, "operator": operator, "effect": effect}));
        }
        if self.chance(30) {
            pod["spec"]["affinity"]["nodeAffinity"][PREFERRED] = self.several(&[1, 2, 3], Self::preferred_node_term);
        }
        self.preferred_pod_terms(pod, 20);
        if self.chance(30) {
            for key in self.some(&TOPOLOGY_KEYS) {
                let constraints = &mut pod["spec"]["topologySpreadConstraints"];
                let is_same = |other: &Value| other["topologyKey"] == key;
                if !constraints.as_array().is_some_and(|all| all.iter().any(is_same)) {
                    push(constraints, self.soft_spread(key));
                }
            }
        }
        if let Some(app) = pod["metadata"]["labels"]["app"].as_str().filter(|_| self.chance(75)) {
            let (api_version, kind) = self.pick(&CONTROLLERS);
            let owner = json!({"apiVersion": api_version, "kind": kind, "name": app, "uid": uid(kind, app), "controller": true});
            pod["metadata"]["ownerReferences"] = json!([owner]);
        }
    }

    fn weight(&mut self) -> u8 {
        if self.chance(40) { 100 } else { self.rng.u8(1..=100) }
    }

    fn preferred_node_term(&mut self) -> Value {
        // The scheduler gives up on a pod that prefers a bound which is no number.
        let mut terms = std::iter::repeat_with(|| self.node_selector()["nodeSelectorTerms"][0].take());
        let term = terms.find(|term| !term.to_string().contains("few"));
        json!({"weight": self.weight(), "preference": term})
    }

    fn preferred_pod_terms(&mut self, pod: &mut Value, percent: u32) {
        for kind in ["podAffinity", "podAntiAffinity"] {
            if self.chance(percent) {
                let term = |writer: &mut Self| json!({"weight": writer.weight(), "podAffinityTerm": writer.pod_term()});
                pod["spec"]["affinity"][kind][PREFERRED] = self.several(&[1, 1, 2], term);
            }
        }
    }

    fn soft_spread(&mut self, key: &str) -> Value {
        let mut constraint = self.spread(key);
        constraint["whenUnsatisfiable"] = "ScheduleAnyway".into();
        constraint["minDomains"] = Value::Null;
        constraint
    }
}

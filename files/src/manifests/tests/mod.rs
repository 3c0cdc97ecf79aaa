mod applying;
mod reading;

use anyhow::Result;
use serde_json::{Value, json};
use tidewater_sim::wire::{Object, Pod};

use super::apply::Applied;
use super::{Manifests, Target};

fn read(text: &str) -> Result<Manifests> {
    let mut manifests = Manifests { namespace: "default".into(), ..Manifests::default() };
    manifests.add_text("app.yaml", text).map(|()| manifests)
}

fn offline(text: &str) -> Applied {
    read(text).unwrap().apply(Vec::new(), Target::Offline).unwrap()
}

fn error(text: &str) -> String {
    let applied = read(text).and_then(|manifests| manifests.apply(Vec::new(), Target::Offline));
    applied.err().expect("it is refused").to_string()
}

fn list(items: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

fn pod_spec(cpu: &str) -> Value {
    json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]})
}

/// A workload whose pods ask for one core, with more fields in its spec.
fn workload(kind: &str, name: &str, mut spec: Value) -> Value {
    spec["template"] = json!({"spec": pod_spec("1")});
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

impl Applied {
    fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.objects.iter().filter_map(|object| if let Object::Pod(pod) = object { Some(&**pod) } else { None })
    }

    /// Each pod's name, with `@` and its node if it has one.
    fn placements(&self) -> Vec<String> {
        let placement = |pod: &Pod| format!("{}@{}", pod.metadata.name, pod.spec.node_name);
        self.pods().map(|pod| placement(pod).trim_end_matches('@').to_owned()).collect()
    }

    fn millicores(&self) -> Vec<i64> {
        self.pods().map(|pod| tidewater_sim::Pod::from(pod).requests().cpu).collect()
    }
}

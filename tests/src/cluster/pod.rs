//! Describing a workload's pods.

use serde_json::{Value, json};

/// The pods of one app, which names its workload and is its `app` label.
#[derive(Clone, Debug)]
pub struct Pod {
    app: String,
    template: Value,
}

impl Pod {
    /// A pod that asks for 100 millicores and 64 MiB.
    pub fn small(app: &str) -> Self {
        let container = json!({"name": "main", "image": "app:1"});
        let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 300});
        let template = json!({"metadata": {"labels": {"app": app}}, "spec": spec});
        Self { app: app.to_owned(), template }.cpu("100m").memory("64Mi")
    }

    /// A pod that asks for 3 cores and 1 GiB: one to a server of four cores.
    pub fn big(app: &str) -> Self {
        Self::small(app).cpu("3").memory("1Gi")
    }

    /// Sets the CPU request.
    pub fn cpu(self, quantity: &str) -> Self {
        self.request("cpu", quantity)
    }

    /// Sets the memory request.
    pub fn memory(self, quantity: &str) -> Self {
        self.request("memory", quantity)
    }

    /// Sets any request.
    pub fn request(mut self, resource: &str, quantity: &str) -> Self {
        self.template["spec"]["containers"][0]["resources"]["requests"][resource] = quantity.into();
        self
    }

    /// Adds an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Sets any field of the pod's spec.
    pub fn spec(mut self, field: &str, value: Value) -> Self {
        self.template["spec"][field] = value;
        self
    }

    /// Adds to the node selector.
    pub fn select(mut self, label: &str, value: &str) -> Self {
        self.template["spec"]["nodeSelector"][label] = value.into();
        self
    }

    /// Mounts an existing claim, as the volume `data`.
    pub fn claim(self, name: &str) -> Self {
        self.spec("volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]))
    }

    /// Forbids two of the app's pods in one domain.
    pub fn apart(mut self, topology_key: &str) -> Self {
        let term = json!({"labelSelector": self.selector(), "topologyKey": topology_key});
        self.template["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!([term]);
        self
    }

    /// Requires an even spread of the app's pods over the domains.
    pub fn spread(self, topology_key: &str) -> Self {
        let constraint = json!({
            "labelSelector": self.selector(),
            "topologyKey": topology_key,
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
        });
        self.spec("topologySpreadConstraints", json!([constraint]))
    }

    /// Sets a field of the constraint that [`spread`](Self::spread) added.
    pub fn spread_option(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.template["spec"]["topologySpreadConstraints"][0][field] = value.into();
        self
    }

    /// Makes the scheduler choose this node while it can.
    pub(super) fn prefer(mut self, node: &str) -> Self {
        let here = json!({"key": crate::label::HOSTNAME, "operator": "In", "values": [node]});
        let term = json!({"weight": 100, "preference": {"matchExpressions": [here]}});
        self.template["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([term]);
        self
    }

    /// The app's name.
    pub fn app(&self) -> &str {
        &self.app
    }

    /// The label selector that matches the app's pods.
    pub fn selector(&self) -> Value {
        json!({"matchLabels": {"app": self.app}})
    }

    /// One pod, without an owner.
    pub fn object(&self, name: &str) -> Value {
        let mut pod = self.template.clone();
        (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = ("v1".into(), "Pod".into(), name.into());
        pod
    }

    /// A workload of the `apps` group, with the default number of replicas.
    pub fn workload(&self, kind: &str) -> Value {
        let spec = json!({"selector": self.selector(), "template": self.template});
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": self.app}, "spec": spec})
    }
}

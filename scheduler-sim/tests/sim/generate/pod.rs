//! Pods, their containers and their status.

use serde_json::{Value, json};

use super::{LONG_AGO, NAMESPACES, PRIORITIES, Role, Topic, Writer};

pub fn overhead() -> Value {
    json!({"cpu": "250m", "memory": "512Mi"})
}

impl Writer {
    pub fn resident(&mut self, index: usize) {
        let name = format!("resident-{index}");
        let mut pod = self.pod(&name, Role::Resident);
        pod["spec"]["nodeName"] = if self.chance(97) { self.node_name() } else { "gone".into() }.into();
        if self.chance(12) {
            pod["metadata"]["deletionTimestamp"] = LONG_AGO.into();
        } else if self.chance(8) {
            pod["status"] = json!({"phase": self.pick(&["Succeeded", "Failed"])});
        } else if self.involves(Topic::Resources, 25) {
            pod["status"] = self.resize_status(&pod["spec"]);
        }
        self.add("v1", "Pod", &name, pod);
    }

    pub fn probe(&mut self, index: usize) {
        let name = format!("probe-{index}");
        let role = if self.involves(Topic::Nomination, 8) { Role::Nominee } else { Role::Probe };
        let mut pod = self.pod(&name, role);
        if role == Role::Nominee {
            pod["status"] = json!({"nominatedNodeName": self.node_name()});
        } else if self.chance(2) {
            pod["spec"]["schedulingGates"] = json!([{"name": "example.com/quota"}]);
        }
        self.add("v1", "Pod", &name, pod);
    }

    fn pod(&mut self, name: &str, role: Role) -> Value {
        let namespace = if self.chance(60) { NAMESPACES[0] } else { self.pick(&NAMESPACES) };
        let labels = json!({
            "app": self.maybe(92, &["web", "web", "db", "cache"]),
            "tier": self.maybe(60, &["front", "back"]),
            "rev": self.maybe(75, &["1", "2"]),
        });
        let mut spec = self.containers();
        let priority = self.pick(&PRIORITIES);
        spec["priority"] = priority.into();
        spec["priorityClassName"] = format!("p{priority}").into();
        spec["volumes"] = self.volumes(namespace, name, role);
        self.host_port(&mut spec);
        self.placement(&mut spec, role != Role::Resident);
        json!({"metadata": {"namespace": namespace, "labels": labels}, "spec": spec})
    }

    fn containers(&mut self) -> Value {
        let pod_level = self.involves(Topic::Resources, 8);
        let hungry = self.involves(Topic::Resources, 30) && !pod_level;
        let mut made = 0;
        let mut container = |writer: &mut Self, restart_policy: Value| {
            made += 1;
            let resources = if hungry { writer.large_resources() } else { writer.small_resources() };
            let name = format!("c{made}");
            json!({"name": name, "image": "none", "resources": resources, "restartPolicy": restart_policy})
        };
        let containers = self.several(&[1, 1, 1, 2], |writer| container(writer, Value::Null));
        let init_containers = self.several(&[0, 0, 0, 1, 2, 3], |writer| {
            let restart_policy = writer.maybe(50, &["Always"]);
            container(writer, restart_policy)
        });
        let mut spec = json!({"containers": containers, "initContainers": init_containers});
        if pod_level {
            let amounts = json!({"cpu": self.pick(&["1500m", "2", "3"]), "memory": self.maybe(50, &["2Gi", "3Gi"])});
            spec["resources"] = json!({self.pick(&["requests", "limits"]): amounts});
        }
        if self.involves(Topic::Resources, 8) {
            spec["runtimeClassName"] = "sandbox".into();
            spec["overhead"] = overhead();
        }
        spec
    }

    fn small_resources(&mut self) -> Value {
        let amounts = json!({"cpu": self.maybe(30, &["0", "250m"]), "memory": self.maybe(30, &["0", "256Mi"])});
        json!({self.pick(&["requests", "limits"]): amounts})
    }

    fn large_resources(&mut self) -> Value {
        let amounts = json!({
            "cpu": self.pick(&["0", "500m", "500m", "1", "1", "1500m", "2", "1001m", "999500u", "0.5001"]),
            "memory": self.maybe(60, &["512Mi", "1Gi", "1.5Gi", "2G", "1e9", "100m", "1073741823500m"]),
            "ephemeral-storage": self.maybe(15, &["5G", "10Gi"]),
        });
        let mut resources = json!({self.pick(&["requests", "requests", "limits"]): amounts});
        if self.chance(15) {
            resources["limits"]["cpu"] = "2".into();
        }
        resources["limits"]["example.com/gpu"] = self.maybe(12, &["0", "1", "2"]);
        resources["limits"]["hugepages-2Mi"] = self.maybe(8, &["2Mi", "4Mi"]);
        resources
    }

    fn resize_status(&mut self, spec: &Value) -> Value {
        let mut statuses = |list: &str| -> Vec<Value> {
            let status = |container: &Value| {
                let [in_force, admitted] = [(); 2].map(|()| json!({"cpu": self.pick(&["0", "500m", "1", "2"])}));
                let resources = self.chance(80).then(|| json!({"requests": in_force}));
                json!({"name": container["name"], "resources": resources, "allocatedResources": admitted})
            };
            spec[list].as_array().into_iter().flatten().map(status).collect()
        };
        let (containers, init_containers) = (statuses("containers"), statuses("initContainers"));
        let pending =
            json!({"type": "PodResizePending", "status": "True", "reason": self.pick(&["Infeasible", "Deferred"])});
        json!({
            "phase": "Running",
            "conditions": self.chance(60).then_some([pending]),
            "containerStatuses": containers,
            "initContainerStatuses": init_containers,
        })
    }

    fn host_port(&mut self, spec: &mut Value) {
        if !self.involves(Topic::Ports, 22) {
            return;
        }
        let number = self.pick(&[80, 80, 80, 443]);
        let port = json!({
            "containerPort": number,
            "hostPort": self.chance(70).then_some(number),
            "protocol": self.maybe(30, &["TCP", "UDP"]),
            "hostIP": self.maybe(40, &["0.0.0.0", "127.0.0.1", "127.0.0.2", "::"]),
        });
        let list =
            if self.chance(50) && !spec["initContainers"][0].is_null() { "initContainers" } else { "containers" };
        spec[list][0]["ports"] = json!([port]);
        spec["hostNetwork"] = self.chance(30).into();
    }
}

//! Tolerations, affinities and spread.

use serde_json::{Value, json};

use super::{HOSTNAME, NAMESPACES, Topic, Writer, ZONE, ZONES};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const TOPOLOGY_KEYS: [&str; 4] = [HOSTNAME, ZONE, "rack", "disk"];

impl Writer {
    pub fn placement(&mut self, spec: &mut Value, is_probe: bool) {
        let spread = is_probe && self.involves(Topic::Spread, 28);
        if self.chance(35) {
            spec["tolerations"] = self.several(&[1, 1, 2, 3], Self::toleration);
        }
        // Spread reads the node affinity too, so the two come together more often than by chance.
        if is_probe && self.involves(Topic::NodeAffinity, if spread { 20 } else { 8 }) {
            spec["nodeSelector"] =
                json!({"disk": self.maybe(70, &["ssd", "hdd"]), "rack": self.maybe(30, &["", "r1"])});
        }
        if is_probe && self.involves(Topic::NodeAffinity, 16) {
            spec["affinity"]["nodeAffinity"][REQUIRED] = self.node_selector();
        }
        if self.involves(Topic::PodAffinity, 14) {
            spec["affinity"]["podAffinity"][REQUIRED] = self.several(&[1, 1, 2], Self::pod_term);
        }
        if self.involves(Topic::PodAffinity, if is_probe { 14 } else { 7 }) {
            spec["affinity"]["podAntiAffinity"][REQUIRED] = self.several(&[1, 1, 2], Self::pod_term);
        }
        if spread {
            let keys = self.some(&TOPOLOGY_KEYS);
            spec["topologySpreadConstraints"] = keys.into_iter().map(|key| self.spread(key)).collect();
        }
    }

    fn toleration(&mut self) -> Value {
        let key = self.maybe(85, &["dedicated", "gpu", "node.kubernetes.io/unschedulable"]);
        let effect = self.maybe(50, &["NoSchedule", "NoExecute", "PreferNoSchedule"]);
        if key.is_null() || self.chance(50) {
            json!({"key": key, "operator": "Exists", "effect": effect})
        } else {
            let (operator, value) = (self.maybe(50, &["Equal"]), self.maybe(70, &["x", "y"]));
            json!({"key": key, "operator": operator, "value": value, "effect": effect})
        }
    }

    pub fn node_selector(&mut self) -> Value {
        let terms = self.several(&[1, 1, 2, 3], |writer| {
            let name = json!({"key": "metadata.name", "operator": writer.pick(&["In", "NotIn"])});
            let fields = writer.several(&[0, 0, 0, 0, 0, 1, 2], |writer| {
                let mut field = name.clone();
                field["values"] = json!([writer.node_name()]);
                field
            });
            let expressions = writer.several(&[0, 1, 1, 1, 1, 2], Self::node_requirement);
            json!({"matchExpressions": expressions, "matchFields": fields})
        });
        json!({"nodeSelectorTerms": terms})
    }

    fn node_requirement(&mut self) -> Value {
        match self.rng.u8(..4) {
            0 => {
                let (operator, bound) = (self.pick(&["Gt", "Lt"]), self.pick(&["4", "7", "08", "few"]));
                json!({"key": "cores", "operator": operator, "values": [bound]})
            }
            1 => self.requirement(ZONE, &ZONES),
            2 => self.requirement("rack", &["", "r1", "r2"]),
            _ => self.requirement("disk", &["ssd", "hdd"]),
        }
    }

    fn requirement(&mut self, key: &str, values: &[&str]) -> Value {
        match self.pick(&["In", "In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist"]) {
            operator @ ("In" | "NotIn") => json!({"key": key, "operator": operator, "values": self.some(values)}),
            operator => json!({"key": key, "operator": operator}),
        }
    }

    fn pod_selector(&mut self) -> Value {
        let apps = ["web", "web", "db", "cache"];
        match self.rng.u8(..20) {
            0 => Value::Null,
            1 | 2 => json!({}),
            3..=11 => json!({"matchLabels": {"app": self.pick(&apps), "tier": self.maybe(20, &["front", "back"])}}),
            12..=16 => json!({"matchExpressions": [self.requirement("app", &apps[1..])]}),
            _ => json!({"matchExpressions": [self.requirement("tier", &["front", "back"])]}),
        }
    }

    pub fn pod_term(&mut self) -> Value {
        let key = if self.chance(40) { HOSTNAME } else { self.pick(&TOPOLOGY_KEYS) };
        let mut term = json!({"labelSelector": self.pod_selector(), "topologyKey": key});
        if self.chance(25) {
            term["namespaces"] = self.some(&NAMESPACES).into();
        }
        if self.chance(30) {
            let expressions = self.several(&[0, 1, 1, 1], |writer| writer.requirement("team", &["red", "blue"]));
            term["namespaceSelector"] = json!({"matchExpressions": expressions});
        }
        if self.chance(25) && !term["labelSelector"].is_null() {
            term[self.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = json!(["rev"]);
        }
        term
    }

    pub fn spread(&mut self, key: &str) -> Value {
        let (selector, hard) = (self.pod_selector(), self.chance(90));
        json!({
            "topologyKey": key,
            "maxSkew": self.pick(&[1, 1, 1, 2]),
            "whenUnsatisfiable": if hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "minDomains": (hard && self.chance(25)).then(|| self.rng.u8(2..=4)),
            "nodeAffinityPolicy": self.maybe(50, &["Honor", "Ignore"]),
            "nodeTaintsPolicy": self.maybe(60, &["Honor", "Honor", "Ignore"]),
            "matchLabelKeys": (!selector.is_null() && self.chance(25)).then_some(["rev"]),
            "labelSelector": selector,
        })
    }
}

//! Classes, drivers, claims and volumes.

use serde_json::{Value, json};

use super::{BETA_ZONE, HOSTNAME, LONG_AGO, REGION, Role, Topic, Writer, ZONE, ZONES, uid};

const STORAGE: &str = "storage.k8s.io/v1";
const CLAIM: &str = "PersistentVolumeClaim";
const DISK_DRIVER: &str = "disk.example.com";
const POOL_DRIVER: &str = "pool.example.com";
const EBS_PLUGIN: &str = "kubernetes.io/aws-ebs";
const CLASSES: [(&str, &str, &str); 5] = [
    ("zonal", DISK_DRIVER, "WaitForFirstConsumer"),
    ("local", "kubernetes.io/no-provisioner", "WaitForFirstConsumer"),
    ("pool", POOL_DRIVER, "WaitForFirstConsumer"),
    ("legacy", EBS_PLUGIN, "WaitForFirstConsumer"),
    ("instant", DISK_DRIVER, "Immediate"),
];

impl Writer {
    pub fn storage(&mut self) {
        for (name, provisioner, mode) in CLASSES {
            let term =
                |(key, values): (&str, &[&str])| json!({"matchLabelExpressions": [{"key": key, "values": values}]});
            let allowed = self.some(&[(ZONE, &ZONES[..1]), (ZONE, &ZONES[1..]), ("disk", &["ssd"])]);
            let topologies: Option<Vec<_>> = self.chance(50).then(|| allowed.into_iter().map(term).collect());
            let class = json!({"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": topologies});
            self.add(STORAGE, "StorageClass", name, class);
        }
        let driver = json!({"spec": {"storageCapacity": self.chance(85)}});
        self.add(STORAGE, "CSIDriver", POOL_DRIVER, driver);
        (0..self.rng.usize(1..6)).for_each(|index| self.capacity(index));
        (0..self.nodes).for_each(|index| self.csi_node(index));
        (0..self.rng.usize(3..12)).for_each(|index| self.unclaimed_volume(index, Value::Null));
    }

    fn capacity(&mut self, index: usize) {
        let topology = match self.rng.u8(..10) {
            0 => Value::Null,
            1 => json!({}),
            2..=4 => json!({"matchLabels": {HOSTNAME: self.node_name()}}),
            _ => json!({"matchLabels": {ZONE: self.pick(&ZONES)}}),
        };
        let capacity = json!({
            "metadata": {"namespace": "lab"},
            "storageClassName": self.pick(&["pool", "pool", "pool", "zonal"]),
            "nodeTopology": topology,
            "capacity": self.maybe(90, &["2Gi", "5Gi", "9Gi"]),
            "maximumVolumeSize": self.maybe(30, &["1Gi", "5Gi"]),
        });
        self.add(STORAGE, "CSIStorageCapacity", &format!("capacity-{index}"), capacity);
    }

    fn csi_node(&mut self, index: usize) {
        let name = format!("n{index}");
        let drivers = [DISK_DRIVER, "ebs.csi.aws.com"].map(|driver| {
            let allocatable = self.chance(80).then(|| json!({"count": self.pick(&[0, 1, 1, 2, 2, 3])}));
            json!({"name": driver, "nodeID": name, "allocatable": allocatable})
        });
        let annotations = json!({"storage.alpha.kubernetes.io/migrated-plugins": self.maybe(60, &[EBS_PLUGIN])});
        if self.chance(85) {
            self.add(
                STORAGE,
                "CSINode",
                &name,
                json!({"metadata": {"annotations": annotations}, "spec": {"drivers": drivers}}),
            );
        }
    }

    /// Sizes all differ, because the scheduler breaks ties by chance.
    fn unclaimed_volume(&mut self, index: usize, claim_ref: Value) {
        let name = format!("static-{index}");
        let mut volume = self.volume(&name);
        volume["metadata"]["labels"] = json!({"speed": self.maybe(50, &["fast", "slow"])});
        volume["metadata"]["deletionTimestamp"] = self.maybe(6, &[LONG_AGO]);
        volume["status"] = json!({"phase": if self.chance(90) { "Available" } else { "Released" }});
        let spec = &mut volume["spec"];
        spec["capacity"]["storage"] = format!("{}Mi", self.pick(&[1024, 3072, 5120, 8192]) + index).into();
        spec["storageClassName"] = self.pick(&["local", "local", "local", "local", "zonal", "pool"]).into();
        spec["volumeMode"] = self.maybe(8, &["Block"]);
        spec["volumeAttributesClassName"] = self.maybe(if spec["csi"].is_null() { 0 } else { 8 }, &["gold"]);
        spec["accessModes"] = self.pick(&[&["ReadWriteOnce"][..], &["ReadWriteOnce", "ReadWriteMany"]]).into();
        spec["claimRef"] = claim_ref;
        self.add("v1", "PersistentVolume", &name, volume);
    }

    fn volume(&mut self, name: &str) -> Value {
        let zones = one_of(self.pick(&[ZONE, ZONE, BETA_ZONE]), self.some(&ZONES).into());
        let host = one_of(HOSTNAME, json!([self.node_name()]));
        let any = self.node_selector();
        let affinity = self.chance(55).then(|| json!({"required": self.pick(&[zones, host, any])}));
        let mut spec =
            json!({"capacity": {"storage": "9Gi"}, "accessModes": ["ReadWriteOnce"], "nodeAffinity": affinity});
        match self.rng.u8(..10) {
            0 => spec["hostPath"] = json!({"path": "/data"}),
            1 | 2 => spec["awsElasticBlockStore"] = json!({"volumeID": format!("vol-{name}")}),
            _ => {
                spec["csi"] =
                    json!({"driver": DISK_DRIVER, "volumeHandle": if self.chance(10) { "twin" } else { name }})
            }
        }
        json!({"spec": spec})
    }

    fn bound_volume(&mut self, namespace: &str, claim: &str) {
        let mut volume = self.volume(claim);
        volume["spec"]["claimRef"] = json!({"namespace": namespace, "name": claim, "uid": uid(CLAIM, claim)});
        if self.chance(45) {
            let zone = self.pick(&["a", "b", "a__b", "b__c", "a____b"]);
            volume["metadata"]["labels"] =
                json!({self.pick(&[ZONE, BETA_ZONE]): zone, REGION: self.maybe(20, &["north"])});
        }
        self.add("v1", "PersistentVolume", claim, volume);
        if self.chance(30) {
            let source = json!({"persistentVolumeName": claim});
            let spec = json!({"attacher": DISK_DRIVER, "nodeName": self.node_name(), "source": source});
            self.add(STORAGE, "VolumeAttachment", claim, json!({"spec": spec}));
        }
    }

    pub fn volumes(&mut self, namespace: &'static str, pod: &str, role: Role) -> Value {
        let mut volumes = Vec::new();
        if self.involves(Topic::Disks, 22) {
            volumes.push(self.inline_disk());
        }
        if self.involves(Topic::Claims, 35) {
            for name in &["v0", "v1", "v2"][..self.pick(&[1, 1, 1, 2, 2, 3])] {
                let mut volume = self.claim_source(namespace, pod, &format!("{pod}-{name}"), role);
                volume["name"] = (*name).into();
                volumes.push(volume);
            }
        }
        volumes.into()
    }

    fn inline_disk(&mut self) -> Value {
        let (id, read_only) = (self.pick(&["one", "one", "one", "two"]), self.chance(50));
        let (kind, mut disk) = match self.rng.u8(..4) {
            0 => ("awsElasticBlockStore", json!({"volumeID": format!("vol-{id}")})),
            1 => ("gcePersistentDisk", json!({"pdName": id})),
            2 => (
                "iscsi",
                json!({"targetPortal": "127.0.0.1", "lun": 0, "iqn": format!("iqn.2020-01.com.example:{id}")}),
            ),
            _ => (
                "rbd",
                json!({"image": id, "monitors": self.some(&["m1", "m2"]), "pool": self.maybe(40, &["rbd", "other"])}),
            ),
        };
        disk["readOnly"] = read_only.into();
        json!({"name": "inline", kind: disk})
    }

    fn claim_source(&mut self, namespace: &'static str, pod: &str, name: &str, role: Role) -> Value {
        let shareable: Vec<_> = self.claims.iter().filter(|(of, _)| *of == namespace).map(|it| it.1.clone()).collect();
        if !shareable.is_empty() && self.chance(30) {
            return json!({"persistentVolumeClaim": {"claimName": self.pick(&shareable)}});
        }
        let mut claim = self.claim(namespace, name);
        let source = if self.chance(15) {
            // On a pod that holds room, a stranger's claim makes the scheduler fail rather than judge.
            let owner = if role == Role::Probe && self.chance(10) { "stranger".into() } else { uid("Pod", pod) };
            claim["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": owner, "controller": true}]);
            json!({"ephemeral": {"volumeClaimTemplate": {"spec": self.claim_spec()}}})
        } else {
            self.claims.push((namespace, name.to_owned()));
            json!({"persistentVolumeClaim": {"claimName": name}})
        };
        if self.chance(98) {
            self.add("v1", CLAIM, name, claim);
        }
        source
    }

    fn claim_spec(&mut self) -> Value {
        let mode = self.pick(&["Once", "Once", "Once", "Once", "Once", "Many", "OncePod"]);
        let delayed = self.pick(&["zonal", "zonal", "local", "local", "pool", "legacy"]);
        let class = if self.chance(95) { delayed.into() } else { self.maybe(70, &["instant", "unknown"]) };
        json!({
            "accessModes": [format!("ReadWrite{mode}")],
            "resources": {"requests": {"storage": self.pick(&["1Gi", "2Gi", "5Gi", "6Gi"])}},
            "storageClassName": class,
            "volumeMode": self.maybe(5, &["Block"]),
            "volumeAttributesClassName": self.maybe(4, &["gold"]),
            "selector": self.chance(12).then(|| json!({"matchLabels": {"speed": "fast"}})),
        })
    }

    fn claim(&mut self, namespace: &str, name: &str) -> Value {
        let mut claim = json!({"metadata": {"namespace": namespace}, "spec": self.claim_spec()});
        let annotations = match self.rng.u8(..100) {
            0..50 => {
                claim["spec"]["volumeName"] = name.into();
                claim["status"] = json!({"phase": if self.chance(98) { "Bound" } else { "Lost" }});
                if self.chance(98) {
                    self.bound_volume(namespace, name);
                }
                json!({"pv.kubernetes.io/bind-completed": self.maybe(98, &["yes"])})
            }
            50..56 => json!({"volume.kubernetes.io/selected-node": self.node_name()}),
            56..59 => json!({"volume.beta.kubernetes.io/storage-class": self.pick(&["local", "zonal"])}),
            59..68 => {
                let owner = self.maybe(60, &[&uid(CLAIM, name), "earlier"]);
                self.unclaimed_volume(self.objects.len(), json!({"namespace": namespace, "name": name, "uid": owner}));
                Value::Null
            }
            _ => Value::Null,
        };
        claim["metadata"]["annotations"] = annotations;
        claim["metadata"]["deletionTimestamp"] = self.maybe(1, &[LONG_AGO]);
        claim
    }
}

fn one_of(key: &str, values: Value) -> Value {
    json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]})
}

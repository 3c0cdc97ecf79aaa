//! Hetzner's CSI driver and the local-path provisioner: volumes are made where pods land, attached and reclaimed.

use serde_json::{Value, json};

use super::{Outcome, PodState, StandIns, Step, text};
use crate::control_plane::{Change, Event, name_of, path_of};
use crate::label::{CSI_LOCATION, HOSTNAME};

pub(super) const CSI_DRIVER: &str = "csi.hetzner.cloud";
pub(super) const VOLUMES_PER_NODE: u32 = 16;

/// The two storage classes that every cluster has. Both wait for a pod before they make a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// `hcloud-volumes`: attaches to any server in its location.
    Network,
    /// `local-path`: a folder on one node.
    Local,
}

impl Storage {
    const ALL: [Self; 2] = [Self::Network, Self::Local];

    fn class(self) -> &'static str {
        match self {
            Self::Network => "hcloud-volumes",
            Self::Local => "local-path",
        }
    }

    fn provisioner(self) -> &'static str {
        match self {
            Self::Network => CSI_DRIVER,
            Self::Local => "rancher.io/local-path",
        }
    }

    fn topology_key(self) -> &'static str {
        match self {
            Self::Network => CSI_LOCATION,
            Self::Local => HOSTNAME,
        }
    }

    /// The StorageClasses and the CSIDriver.
    pub(crate) fn installation() -> Vec<Value> {
        let version = "storage.k8s.io/v1";
        let classes = Self::ALL.map(|storage| {
            json!({
                "apiVersion": version,
                "kind": "StorageClass",
                "metadata": {"name": storage.class()},
                "provisioner": storage.provisioner(),
                "volumeBindingMode": "WaitForFirstConsumer",
            })
        });
        let driver = json!({"apiVersion": version, "kind": "CSIDriver", "metadata": {"name": CSI_DRIVER}, "spec": {}});
        classes.into_iter().chain([driver]).collect()
    }

    pub(crate) fn claim(self, name: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name},
            "spec": {
                "storageClassName": self.class(),
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "10Gi"}},
            },
        })
    }

    /// The volume for a stored claim, at `place`: a location or a node.
    pub(crate) fn volume(self, claim: &Value, place: &str) -> Value {
        let meta = &claim["metadata"];
        let name = format!("pvc-{}", text(&meta["uid"]));
        let here = json!({"key": self.topology_key(), "operator": "In", "values": [place]});
        let mut spec = json!({
            "storageClassName": self.class(),
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "10Gi"},
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": meta["namespace"], "name": meta["name"], "uid": meta["uid"]},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        });
        match self {
            Self::Network => spec["csi"] = json!({"driver": CSI_DRIVER, "volumeHandle": name}),
            Self::Local => spec["local"] = json!({"path": format!("/var/local-path/{name}")}),
        }
        let annotations = json!({"pv.kubernetes.io/provisioned-by": self.provisioner()});
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": name, "annotations": annotations},
            "spec": spec,
        })
    }
}

impl StandIns {
    pub(super) fn on_claim(&self, Event { change, object: claim }: Event) {
        let node = text(&claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"]);
        let storage = Storage::ALL.into_iter().find(|storage| claim["spec"]["storageClassName"] == storage.class());
        let wanted = change != Change::Deleted && !node.is_empty() && claim["spec"]["volumeName"].is_null();
        let Some(storage) = storage.filter(|_| wanted) else { return };
        self.schedule(Step::Provision, move |this| {
            let node = this.get(&format!("/api/v1/nodes/{node}"))?;
            match node["metadata"]["labels"][storage.topology_key()].as_str() {
                Some(place) => this.create(&storage.volume(&claim, place)),
                None => this.ask_for_another_node(&claim),
            }
        });
    }

    /// What a provisioner does when it cannot serve the node that the scheduler chose.
    fn ask_for_another_node(&self, claim: &Value) -> Outcome {
        self.patch(&path_of(claim), &json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": null}}}))
    }

    pub(super) fn on_volume(&self, Event { change, object: volume }: Event) {
        let released = change != Change::Deleted && volume["status"]["phase"] == "Released";
        if released && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete" {
            self.schedule(Step::Provision, move |this| this.delete(&path_of(&volume)));
        }
    }

    pub(super) fn attach(&self, pod: &PodState) -> Outcome {
        for claim in &pod.claims {
            let claim = self.get(&format!("/api/v1/namespaces/{}/persistentvolumeclaims/{claim}", pod.namespace))?;
            if claim["spec"]["storageClassName"] != Storage::Network.class() {
                continue;
            }
            let source = json!({"persistentVolumeName": claim["spec"]["volumeName"]});
            let attachment = json!({
                "apiVersion": "storage.k8s.io/v1",
                "kind": "VolumeAttachment",
                "metadata": {"name": format!("csi-{}-{}", name_of(&claim), pod.uid)},
                "spec": {"attacher": CSI_DRIVER, "nodeName": pod.node, "source": source},
            });
            self.create(&attachment)?;
            self.patch(&format!("{}/status", path_of(&attachment)), &json!({"status": {"attached": true}}))?;
            self.state().attachments.entry(pod.uid.clone()).or_default().push(path_of(&attachment));
        }
        Ok(())
    }

    pub(super) fn detach(&self, pod: &PodState) {
        let attachments = self.state().attachments.remove(&pod.uid);
        for path in attachments.into_iter().flatten() {
            self.schedule(Step::Detach, move |this| this.delete(&path));
        }
    }
}

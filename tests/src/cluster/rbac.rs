//! The permissions that installations of Cluster Autoscaler grant.

use serde_json::{Value, json};

use crate::control_plane::Api;
use crate::wait;

/// One rule for the user `autoscaler`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The API group, empty for the core group.
    pub group: &'static str,
    /// The resources.
    pub resources: &'static [&'static str],
    /// The verbs.
    pub verbs: &'static [&'static str],
    /// The one object that it is limited to.
    pub name: Option<&'static str>,
    /// The one namespace that it is limited to.
    pub namespace: Option<&'static str>,
}

const READ: &[&str] = &["get", "list", "watch"];

/// Reading VolumeAttachments, which the example in Cluster Autoscaler's repository does not grant.
pub const VOLUME_ATTACHMENTS: Grant = Grant::new("storage.k8s.io", &["volumeattachments"], READ);

/// Reading the objects of dynamic resource allocation, which only some installers grant.
pub const DRA: Grant = Grant::new("resource.k8s.io", &["deviceclasses", "resourceclaims", "resourceslices"], READ);

/// Deleting claims, which no installer grants, and which moving a pod off its local volume needs.
pub const DELETE_CLAIMS: Grant = Grant::new("", &["persistentvolumeclaims"], &["delete"]);

/// Evicting pods: a part of [`base`].
pub const EVICT: Grant = Grant::new("", &["pods/eviction"], &["create"]);

/// Reading disruption budgets: a part of [`base`].
pub const BUDGETS: Grant = Grant::new("policy", &["poddisruptionbudgets"], &["list", "watch"]);

/// What every installer grants, for the given namespace, Lease and status ConfigMap.
pub fn base(namespace: &'static str, lease: &'static str, status: &'static str) -> Vec<Grant> {
    let configmaps = |verbs| Grant { namespace: Some(namespace), ..Grant::new("", &["configmaps"], verbs) };
    let leases = |verbs| Grant::new("coordination.k8s.io", &["leases"], verbs);
    vec![
        Grant::new("", &["nodes"], &["get", "list", "watch", "update"]),
        Grant::new("", &["pods", "namespaces", "services", "replicationcontrollers"], READ),
        Grant::new("", &["persistentvolumeclaims", "persistentvolumes"], READ),
        Grant::new("", &["pods/status"], &["update"]),
        Grant::new("", &["events", "endpoints"], &["create", "patch"]),
        Grant::new("apps", &["daemonsets", "replicasets", "statefulsets"], READ),
        Grant::new("batch", &["jobs"], READ),
        Grant::new("storage.k8s.io", &["storageclasses", "csinodes", "csidrivers", "csistoragecapacities"], READ),
        EVICT,
        BUDGETS,
        configmaps(&["create", "list", "watch"]),
        Grant { name: Some(status), ..configmaps(&["get", "update", "delete"]) },
        leases(&["create"]),
        Grant { name: Some(lease), ..leases(&["get", "update"]) },
    ]
}

/// [`base`] under the default names, with [`VOLUME_ATTACHMENTS`] and [`DRA`].
pub fn usual() -> Vec<Grant> {
    [base("kube-system", "cluster-autoscaler", "cluster-autoscaler-status"), vec![VOLUME_ATTACHMENTS, DRA]].concat()
}

/// [`usual`], less some of its grants.
pub fn usual_without(withheld: &[Grant]) -> Vec<Grant> {
    usual().into_iter().filter(|grant| !withheld.contains(grant)).collect()
}

impl Grant {
    /// A rule for the whole cluster.
    pub const fn new(group: &'static str, resources: &'static [&'static str], verbs: &'static [&'static str]) -> Self {
        Self { group, resources, verbs, name: None, namespace: None }
    }

    fn rule(&self) -> Value {
        json!({
            "apiGroups": [self.group],
            "resources": self.resources,
            "verbs": self.verbs,
            "resourceNames": self.name.as_slice(),
        })
    }

    fn is_in_force(&self, api: &Api) -> bool {
        let (resource, subresource) = self.resources[0].split_once('/').unwrap_or((self.resources[0], ""));
        let attributes = json!({
            "group": self.group,
            "resource": resource,
            "subresource": subresource,
            "verb": self.verbs[0],
            "name": self.name,
            "namespace": self.namespace,
        });
        let review = api.create(&json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {"user": "autoscaler", "resourceAttributes": attributes},
        }));
        review["status"]["allowed"] == true
    }
}

/// Gives the user `autoscaler` these permissions, and waits until they are in force.
pub(super) fn grant(api: &Api, grants: &[Grant]) {
    let version = "rbac.authorization.k8s.io/v1";
    for alike in grants.chunk_by(|one, other| one.namespace == other.namespace) {
        let namespace = alike[0].namespace;
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let metadata = json!({"generateName": "autoscaler-", "namespace": namespace});
        let rules: Vec<_> = alike.iter().map(Grant::rule).collect();
        let role = api.create(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}));
        api.create(&json!({
            "apiVersion": version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "subjects": [{"kind": "User", "name": "autoscaler"}],
            "roleRef": {"kind": kind, "name": role["metadata"]["name"]},
        }));
        wait::until("the permissions are in force", || alike[0].is_in_force(api));
    }
}

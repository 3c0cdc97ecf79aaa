//! Where a pod belongs while it is released from its ReplicaSet.

use smol_str::SmolStr;

use super::pod::Owner;
use crate::wire::Meta;

/// What it takes to put a released pod back. It is kept on the pod, so any later leader can.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The ReplicaSet.
    pub owner: Owner,
    /// The value that [`Self::LABEL`] had.
    pub hash: SmolStr,
}

impl Origin {
    /// The label that a Deployment adds to each ReplicaSet's selector. Without it, the ReplicaSet lets go of a pod.
    pub const LABEL: &str = "pod-template-hash";
    /// The annotation on a released pod.
    pub const ANNOTATION: &str = "tidewater.dev/released-from";

    /// The annotation's value. It names the pod, since tools such as `kubectl debug` copy annotations to other pods.
    pub fn annotation_for(&self, pod_uid: &str) -> String {
        format!("{}/{}/{}/{pod_uid}", self.owner.name, self.owner.uid, self.hash)
    }

    /// The origin of a pod, if it is released.
    pub fn of(pod: &Meta) -> Option<Self> {
        Self::parse(pod.annotation(Self::ANNOTATION)?, &pod.uid)
    }

    pub(crate) fn parse(annotation: &str, pod_uid: &str) -> Option<Self> {
        let [name, uid, hash, pod] = annotation.split('/').collect::<Vec<_>>()[..] else { return None };
        let owner =
            Owner { api_version: "apps/v1".into(), kind: "ReplicaSet".into(), name: name.into(), uid: uid.into() };
        (pod == pod_uid).then(|| Self { owner, hash: hash.into() })
    }
}

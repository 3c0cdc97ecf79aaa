//! The changes that we make to pods.

use serde_json::{Value, json};
use tidewater_sim::{Origin, Owner};

/// A change to a pod's metadata. Each is one write, and safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PodEdit {
    /// Takes off [`Origin::LABEL`] and adds [`Origin::ANNOTATION`]. The ReplicaSet lets go, and makes another pod.
    Release(Origin),
    /// Undoes that, and names the ReplicaSet as the owner again. If that is gone, the garbage collector takes the pod.
    PutBack(Origin),
}

impl PodEdit {
    /// The strategic merge patch. A UID cannot change, so the patch fails on a later pod of the same name.
    pub(super) fn patch(&self, uid: &str) -> Value {
        let (hash, annotation) = match self {
            Self::Release(origin) => (None, Some(origin.annotation_for(uid))),
            Self::PutBack(origin) => (Some(&origin.hash), None),
        };
        json!({"metadata": {"uid": uid, "labels": {Origin::LABEL: hash}, "annotations": {Origin::ANNOTATION: annotation}}})
    }

    /// The same with the owner that it sets, if any.
    pub(super) fn patch_with_owner(&self, uid: &str) -> Option<Value> {
        let Self::PutBack(Origin { owner: Owner { api_version, kind, name, uid: owner_uid }, .. }) = self else {
            return None;
        };
        let mut patch = self.patch(uid);
        patch["metadata"]["ownerReferences"] = json!([{
            "apiVersion": api_version,
            "kind": kind,
            "name": name,
            "uid": owner_uid,
            "controller": true,
            "blockOwnerDeletion": true,
        }]);
        Some(patch)
    }
}

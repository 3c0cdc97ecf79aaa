//! The changes that we make to pods.

use serde_json::{Value, json};
use tidewater_sim::wire::DELETION_COST;
use tidewater_sim::{Origin, Owner};

use crate::names::LOW_DELETION_COST;

/// A change to a pod's metadata. Each is one write, and safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PodEdit {
    /// Takes off [`Origin::LABEL`] and adds [`Origin::ANNOTATION`]. The ReplicaSet lets go, and makes another pod.
    Release(Origin),
    /// Undoes that, and names the ReplicaSet as the owner again. If that is gone, the garbage collector takes the pod.
    PutBack(Origin),
    /// Sets [`DELETION_COST`] to [`LOW_DELETION_COST`], so that its ReplicaSet deletes it before its other pods.
    ScaleInFirst,
    /// Takes that annotation off.
    ScaleInAsUsual,
}

impl PodEdit {
    /// The strategic merge patch. A UID cannot change, so the patch fails on a later pod of the same name.
    pub(super) fn patch(&self, uid: &str) -> Value {
        let cost = |cost: Option<&str>| json!({"metadata": {"uid": uid, "annotations": {DELETION_COST: cost}}});
        let (hash, annotation) = match self {
            Self::Release(origin) => (None, Some(origin.annotation_for(uid))),
            Self::PutBack(origin) => (Some(&origin.hash), None),
            Self::ScaleInFirst => return cost(Some(LOW_DELETION_COST)),
            Self::ScaleInAsUsual => return cost(None),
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

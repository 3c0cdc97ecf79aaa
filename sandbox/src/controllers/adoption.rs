//! A ReplicaSet lets go of a pod that has lost its template hash, and takes it back when it has one again.

use std::collections::BTreeMap;

use tidewater_sim::wire::Pod;
use tidewater_sim::{Key, Origin};

use super::{Set, Slot};
use crate::api_server::Store;
use crate::kubelet::is_healthy;

fn is_selected(pod: &Pod) -> bool {
    pod.metadata.labels.contains_key(Origin::LABEL)
}

impl Set {
    pub(super) fn release_and_adopt(&mut self, places: &mut BTreeMap<Key, usize>, store: &mut Store) {
        for slot in &mut self.slots {
            if let Some(key) = slot.pod.take_if(|key| store.get(key).is_some_and(|pod| !is_selected(pod))) {
                store.edit(&key, |pod: &mut Pod| pod.metadata.owner_references.clear());
                places.remove(&key);
                self.released.insert(key);
            }
        }
        for key in std::mem::take(&mut self.released) {
            match store.get::<Pod>(&key).filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
                Some(pod) if is_selected(pod) => self.adopt(key, places, store),
                Some(_) => _ = self.released.insert(key),
                None => {}
            }
        }
    }

    /// If that makes one pod too many, the one that has come least far goes, and among equals the younger.
    fn adopt(&mut self, key: Key, places: &mut BTreeMap<Key, usize>, store: &mut Store) {
        let worth = |key: Option<&Key>| {
            let pod = store.get::<Pod>(key?).filter(|pod| pod.metadata.deletion_timestamp.is_none())?;
            Some((!pod.spec.node_name.is_empty(), pod.status.phase == "Running", is_healthy(pod)))
        };
        let worst = self.slots.iter_mut().enumerate().min_by_key(|(_, Slot { pod, .. })| worth(pod.as_ref()));
        let surplus = match worst.filter(|(_, slot)| worth(slot.pod.as_ref()) <= worth(Some(&key))) {
            Some((place, slot)) => {
                places.insert(key.clone(), place);
                slot.pod.replace(key)
            }
            None => Some(key),
        };
        if let Some(surplus) = surplus {
            places.remove(&surplus);
            store.delete_pod(&surplus, None);
        }
    }
}

//! Claims, volumes and drivers, indexed for the volume filters.

mod assumed;
mod binding;
mod claim;
mod in_tree;
mod limits;
mod pinned;
mod volume;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

pub(crate) use self::assumed::Assumed;
use self::assumed::Choice;
use self::claim::Claim;
pub(crate) use self::claim::{Need, Request, Source, State};
pub(crate) use self::in_tree::InTree;
pub use self::pinned::{LocalVolumes, names_a_node, names_a_place};
use self::volume::Volume;
use crate::collections::{CowMap, MultiMap};
use crate::model::index::SelectorIndex;
use crate::model::selector::Selector;
use crate::{Key, Pod, wire};

/// Each `set_` method stores an object, or forgets it if given `None`, and says whether that is a change.
#[derive(Clone, Default)]
pub(crate) struct Storage {
    pub claims: CowMap<Key, Arc<Claim>>,
    /// The pods of the cluster that name each claim.
    pub users: MultiMap<Key, Key>,
    /// How many pods on nodes name each claim.
    placed_users: CowMap<Key, u32>,

    pub volumes: CowMap<SmolStr, Arc<Volume>>,
    /// Volumes by the claim that they name.
    promised: MultiMap<Key, SmolStr>,
    /// Unclaimed volumes, by class and node affinity.
    available: SelectorIndex<SmolStr>,

    pub classes: CowMap<SmolStr, Arc<wire::StorageClass>>,
    default_class: Option<SmolStr>,
    /// Whether each driver publishes its capacity.
    pub drivers: CowMap<SmolStr, bool>,
    pub csi_nodes: CowMap<SmolStr, Arc<CsiNode>>,

    pub capacities: CowMap<Key, Arc<Capacity>>,
    capacities_by_label: SelectorIndex<Key>,

    pub attachments: CowMap<SmolStr, wire::AttachmentSpec>,
    attachments_by_node: MultiMap<SmolStr, SmolStr>,

    pub assumed: Assumed,
}

#[derive(PartialEq, Eq)]
pub(crate) struct CsiNode {
    /// Every driver that has registered.
    pub drivers: Vec<SmolStr>,
    limits: BTreeMap<SmolStr, u32>,
    migrated: Vec<InTree>,
}

#[derive(PartialEq, Eq)]
pub(crate) struct Capacity {
    class: SmolStr,
    nodes: Selector,
    /// The largest volume that can be made, in bytes.
    largest: Option<i64>,
}

impl Storage {
    pub fn claim(&self, key: &Key) -> Option<&Claim> {
        self.assumed.remade.get(key).or_else(|| self.claims.get(key)).map(Arc::as_ref)
    }

    pub fn volume(&self, name: &str) -> Option<&Volume> {
        self.volumes.get(name).map(Arc::as_ref)
    }

    pub fn class(&self, name: &str) -> Option<&wire::StorageClass> {
        self.classes.get(name).map(Arc::as_ref)
    }

    pub fn default_class(&self) -> Option<&wire::StorageClass> {
        self.class(self.default_class.as_ref()?)
    }

    pub fn attachments_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a wire::AttachmentSpec> + use<'a> {
        self.attachments_by_node.get(node).filter_map(|name| self.attachments.get(name))
    }

    /// Whether a pod on a node names the claim.
    pub fn is_in_use(&self, claim: &Key) -> bool {
        self.placed_users.contains(claim)
    }

    /// Counts a pod's claims in (`by` is 1) or out (-1).
    #[inline]
    pub fn count_pod(&mut self, pod: &Pod, by: i32) {
        for claim in pod.claims.iter().filter(|claim| pod.unmade(claim).is_none()) {
            match self.placed_users.get(&claim.key).copied().unwrap_or(0).saturating_add_signed(by) {
                0 => self.placed_users.remove(&claim.key),
                users => self.placed_users.insert(claim.key.clone(), users),
            };
        }
    }

    pub fn remake_claim(&mut self, key: &Key) {
        if let Some(claim) = self.claims.get(key) {
            self.assumed.remade.insert(key.clone(), Arc::new(claim.remade()));
            self.assumed.forget(&(key.clone(), None));
        }
    }

    pub fn set_claim(&mut self, key: Key, claim: Option<wire::Claim>) -> bool {
        let changed = self.claims.set(key.clone(), claim.map(|claim| Arc::new(Claim::new(claim))));
        if changed {
            self.assumed.remade.remove(&key);
            self.assumed.forget(&(key, None));
        }
        changed
    }

    pub fn set_volume(&mut self, name: SmolStr, volume: Option<wire::Volume>) -> bool {
        let volume = volume.map(|volume| Arc::new(Volume::new(volume)));
        self.volumes.set_indexed(name, volume, |name, volume, present| {
            if let Some(claim) = &volume.object.spec.claim_ref {
                self.promised.set(&claim.key(), name, present);
            }
            if volume.is_available() {
                let anywhere = Selector::default();
                let terms = volume.affinity.terms();
                let selectors = terms.into_iter().flatten().map(|term| &term.labels);
                for selector in selectors.chain(terms.is_none().then_some(&anywhere)) {
                    self.available.set(volume.object.class(), selector, name, present);
                }
            }
        })
    }

    pub fn set_class(&mut self, name: SmolStr, class: Option<wire::StorageClass>) -> bool {
        let changed = self.classes.set(name, class.map(Arc::new));
        let defaults = self.classes.values().filter(|class| class.is_default()).map(|class| &class.metadata);
        let newest = defaults.max_by_key(|meta| (meta.creation_timestamp, Reverse(&meta.name)));
        self.default_class = newest.map(|meta| meta.name.clone());
        changed
    }

    pub fn set_csi_node(&mut self, name: SmolStr, node: Option<wire::CsiNode>) -> bool {
        let parse = |wire::CsiNode { metadata, spec }| {
            let migrated = metadata.annotation("storage.alpha.kubernetes.io/migrated-plugins").unwrap_or_default();
            Arc::new(CsiNode {
                drivers: spec.drivers.iter().map(|driver| driver.name.clone()).collect(),
                limits: spec.drivers.into_iter().filter_map(|it| Some((it.name, it.allocatable.count?))).collect(),
                migrated: migrated.split(',').filter_map(InTree::from_name).collect(),
            })
        };
        self.csi_nodes.set(name, node.map(parse))
    }

    pub fn set_capacity(&mut self, key: Key, capacity: Option<wire::StorageCapacity>) -> bool {
        let parse = |it: wire::StorageCapacity| {
            Arc::new(Capacity {
                nodes: Selector::parse(it.node_topology.as_ref()),
                largest: it.maximum_volume_size.or(it.capacity).map(|size| size.units()),
                class: it.storage_class_name,
            })
        };
        self.capacities.set_indexed(key, capacity.map(parse), |key, capacity, present| {
            self.capacities_by_label.set(&capacity.class, &capacity.nodes, key, present);
        })
    }

    pub fn set_attachment(&mut self, name: SmolStr, attachment: Option<wire::AttachmentSpec>) -> bool {
        self.attachments.set_indexed(name, attachment, |name, attachment, present| {
            self.attachments_by_node.set(&attachment.node_name, name, present);
        })
    }
}

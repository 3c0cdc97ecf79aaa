//! Counts a node's volumes against its drivers' limits.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::claim::{Request, Source};
use super::{InTree, Need, Storage};
use crate::model::selector::sorted;
use crate::model::shape::{DiskKind, InlineDisk};
use crate::rejection::{Reason, require};
use crate::{Key, Node, Pod, Rejection};

/// A driver, and what tells one of its volumes from the others.
type Attachable<'a> = (&'a str, Handle<'a>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Handle<'a> {
    Volume(&'a str),
    /// A claim that has no volume yet.
    Claim(&'a Key),
    /// The claim of a placed pod that is yet to be made, by the positions of the pod and the claim.
    Unmade(usize, usize),
    /// An anonymous claim of the incoming pod, by the name of its volume there.
    Own(&'a str),
}

impl Storage {
    /// The drivers that have a limit on this node.
    pub fn limits<'a>(&'a self, node: &'a Node) -> &'a BTreeMap<SmolStr, u32> {
        self.csi_nodes.get(&node.name).filter(|_| !node.simulated).map_or(&node.volume_limits, |it| &it.limits)
    }

    pub(super) fn is_migrated(&self, plugin: InTree, node: &Node) -> bool {
        node.simulated || self.csi_nodes.get(&node.name).is_some_and(|it| it.migrated.contains(&plugin))
    }

    /// The NodeVolumeLimits filter.
    pub fn check_limits<'a, R: Reason>(
        &'a self,
        needs: &'a [Need],
        disks: &'a [InlineDisk],
        node: &'a Node,
        residents: impl Iterator<Item = &'a Pod>,
    ) -> Result<(), R> {
        let limits = self.limits(node);
        let wanted = needs.iter().filter_map(|need| self.of_need(need, node)).chain(self.of_disks(disks, node));
        let mut wanted = sorted(wanted.filter(|(driver, _)| limits.contains_key(*driver)));
        if wanted.is_empty() {
            return Ok(());
        }
        let mounted = sorted(residents.enumerate().flat_map(|(position, pod)| self.of_resident(position, pod, node)));
        wanted.retain(|volume| mounted.binary_search(volume).is_err());
        let present = sorted(mounted.into_iter().chain(self.attached(node)));
        limits.iter().try_for_each(|(driver, &limit)| {
            let count = |volumes: &[Attachable]| volumes.iter().filter(|(of, _)| of == driver).count();
            let (needed, in_use) = (count(&wanted), count(&present));
            let fits = needed == 0 || in_use + needed <= limit as usize;
            require(fits, || Rejection::VolumeLimit { driver: driver.clone(), needed, in_use, limit })
        })
    }

    fn of_need<'a>(&'a self, need: &'a Need, node: &Node) -> Option<Attachable<'a>> {
        match &need.source {
            Source::Own(request) => Some((self.provisioner(request, node)?, Handle::Own(&need.volume))),
            Source::Named { key, .. } => self.of_claim(key, node),
        }
    }

    fn of_resident<'a>(
        &'a self,
        position: usize,
        pod: &'a Pod,
        node: &'a Node,
    ) -> impl Iterator<Item = Attachable<'a>> {
        let claims = pod.claims.iter().enumerate().filter_map(move |(index, claim)| match pod.unmade(claim) {
            Some(request) => Some((self.provisioner(request, node)?, Handle::Unmade(position, index))),
            None => self.of_claim(&claim.key, node),
        });
        claims.chain(self.of_disks(&pod.shape.disks, node))
    }

    fn of_disks<'a>(&'a self, disks: &'a [InlineDisk], node: &'a Node) -> impl Iterator<Item = Attachable<'a>> {
        disks.iter().filter_map(move |inline| match inline.kind {
            DiskKind::Cloud(plugin) => {
                Some((self.driver_for(plugin, node)?, Handle::Volume(plugin.handle(&inline.disk))))
            }
            DiskKind::Iscsi | DiskKind::Rbd => None,
        })
    }

    fn of_claim<'a>(&'a self, key: &'a Key, node: &Node) -> Option<Attachable<'a>> {
        let claim = self.claim(key)?;
        let Some(volume) = self.volume(&claim.object.spec.volume_name) else {
            return Some((self.provisioner(&claim.request, node)?, Handle::Claim(key)));
        };
        if let Some(csi) = &volume.object.spec.csi {
            return Some((&csi.driver, Handle::Volume(&csi.volume_handle)));
        }
        let (plugin, disk) = InTree::of_volume(&volume.object.spec)?;
        Some((self.driver_for(plugin, node)?, Handle::Volume(plugin.handle(disk))))
    }

    fn provisioner(&self, request: &Request, node: &Node) -> Option<&str> {
        let provisioner = &self.class_of(request)?.provisioner;
        InTree::from_name(provisioner).map_or(Some(provisioner), |plugin| self.driver_for(plugin, node))
    }

    fn driver_for(&self, plugin: InTree, node: &Node) -> Option<&'static str> {
        // For counting, the scheduler asks the CSINode about this one plugin only.
        (plugin != InTree::Portworx || self.is_migrated(plugin, node)).then(|| plugin.driver())
    }

    fn attached<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = Attachable<'a>> {
        self.attachments_on(&node.name).filter_map(|attachment| {
            let csi = self.volume(&attachment.source.persistent_volume_name)?.object.spec.csi.as_ref()?;
            Some((attachment.attacher.as_str(), Handle::Volume(&csi.volume_handle)))
        })
    }
}

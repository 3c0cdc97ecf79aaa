//! In-tree volume plugins, which the scheduler treats as the CSI drivers that replaced them.

use smol_str::SmolStr;

use super::volume::{BETA_REGION, BETA_ZONE, REGION, ZONE};
use crate::wire;

/// The fields that a pod's volume and a PersistentVolume both have, in the order of [`InTree::ALL`].
macro_rules! sources {
    ($it:ident) => {
        [&$it.aws_elastic_block_store, &$it.gce_persistent_disk, &$it.azure_disk, &$it.cinder, &$it.portworx_volume]
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum InTree {
    Ebs,
    Gce,
    Azure,
    Cinder,
    Portworx,
}

impl InTree {
    const ALL: [Self; 5] = [Self::Ebs, Self::Gce, Self::Azure, Self::Cinder, Self::Portworx];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|plugin| plugin.names().0 == name)
    }

    pub fn of_pod_volume(volume: &wire::PodVolume) -> Option<(Self, &wire::Disk)> {
        Self::first(sources!(volume))
    }

    pub fn of_volume(volume: &wire::VolumeSpec) -> Option<(Self, &wire::Disk)> {
        Self::first(sources!(volume))
    }

    fn first(sources: [&Option<Box<wire::Disk>>; 5]) -> Option<(Self, &wire::Disk)> {
        Self::ALL.into_iter().zip(sources).find_map(|(plugin, disk)| Some((plugin, disk.as_deref()?)))
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Ebs => ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
            Self::Gce => ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
            Self::Azure => ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
            Self::Cinder => ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
            Self::Portworx => ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
        }
    }

    pub fn driver(self) -> &'static str {
        self.names().1
    }

    /// The driver's name for the disk.
    pub fn handle(self, disk: &wire::Disk) -> &str {
        // An EBS volume may be written as aws://zone/vol-1.
        if self == Self::Ebs { disk.id.rsplit('/').next().unwrap_or_default() } else { &disk.id }
    }

    /// The driver's own label for a node's zone.
    pub fn zone_key(self) -> Option<&'static str> {
        match self {
            Self::Ebs => Some("topology.ebs.csi.aws.com/zone"),
            Self::Gce => Some("topology.gke.io/zone"),
            Self::Cinder => Some("topology.cinder.csi.openstack.org/zone"),
            Self::Azure | Self::Portworx => None,
        }
    }

    /// The volume's node affinity in the driver's labels; `None` if the driver has none of its own.
    pub fn translated_affinity(self, volume: &wire::Volume) -> Option<wire::NodeSelector> {
        let driver_key = self.zone_key()?;
        let mut affinity = volume.spec.node_affinity.required.clone().unwrap_or_default();
        let terms = &mut affinity.node_selector_terms;
        let tests = || terms.iter().flat_map(|term| &term.match_expressions);
        let labels = &volume.metadata.labels;
        let tested = [ZONE, BETA_ZONE].into_iter().find(|key| tests().any(|test| test.key == *key));
        let zone_key = tested.or_else(|| [ZONE, BETA_ZONE].into_iter().find(|key| labels.contains_key(key)))?;
        if tests().any(|test| test.key == zone_key && !test.values.is_empty()) {
            rename(terms, zone_key, driver_key);
        } else if let Some(zones) = labels.get(zone_key) {
            let zones = wire::Requirement::new(driver_key, "In", zones.split("__"));
            terms.resize_with(terms.len().max(1), Default::default);
            terms.iter_mut().for_each(|term| term.match_expressions.push(zones.clone()));
        }
        if zone_key == BETA_ZONE {
            rename(terms, BETA_REGION, REGION);
        }
        Some(affinity)
    }
}

fn rename(terms: &mut [wire::NodeSelectorTerm], old: &str, new: &'static str) {
    for requirement in terms.iter_mut().flat_map(|term| &mut term.match_expressions).filter(|it| it.key == old) {
        requirement.key = SmolStr::new_static(new);
    }
}

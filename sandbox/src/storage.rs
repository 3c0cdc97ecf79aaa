//! Provisions, attaches and reclaims volumes.

use std::time::Duration;

use smol_str::format_smolstr;
use tidewater_core::names::HOSTNAME;
use tidewater_provider::Quantity;
use tidewater_sim::Key;
use tidewater_sim::wire::{
    AttachedVolume, AttachmentSource, AttachmentSpec, BIND_COMPLETED, Claim, ClaimRef, ClaimTemplate, CsiSource, Kind,
    Meta, Node, NodeSelector, NodeSelectorTerm, Pod, Present, Requirement, StorageClass, Volume, VolumeAttachment,
};

use crate::agenda::{Agenda, Step};
use crate::api_server::{Delta, Store};

const DETACH_TIME: Duration = Duration::from_secs(8);

/// The sandbox's storage classes. Each makes a volume once its pod has a node, and deletes it with its claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disk {
    /// A volume of [`Disk::DRIVER`] that any node of one zone can attach.
    Network,
    /// The same, of a driver that goes by a zone label of its own, [`Disk::DRIVERS_ZONE`].
    NetworkInDriversZone,
    /// A `local` volume whose affinity names its node.
    Local,
    /// A `local` volume whose affinity names only a zone.
    LocalInZone,
    /// A `hostPath` volume without any affinity.
    HostPath,
}

impl Disk {
    /// The CSI driver of network volumes.
    pub const DRIVER: &str = "csi.sandbox.tidewater.dev";
    /// The node label that network volumes are tied to.
    pub const ZONE: &str = "topology.kubernetes.io/zone";
    /// The node label that [`Disk::NetworkInDriversZone`] is tied to.
    pub const DRIVERS_ZONE: &str = "topology.disks.sandbox.tidewater.dev/zone";

    const ALL: [Self; 5] = [Self::Network, Self::NetworkInDriversZone, Self::Local, Self::LocalInZone, Self::HostPath];

    /// The disk of a storage class.
    pub fn of_class(class: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|disk| disk.class() == class)
    }

    /// Whether its data lies on the nodes where it is used.
    pub fn is_local(self) -> bool {
        self.driver().is_none()
    }

    pub(crate) fn claim_template(self) -> ClaimTemplate {
        let mut template = ClaimTemplate { metadata: Meta::named("", "data"), ..ClaimTemplate::default() };
        template.spec.access_modes = vec!["ReadWriteOnce".into()];
        template.spec.storage_class_name = Some(self.class().into());
        template.spec.resources.requests.insert("storage".into(), Quantity::from_units(10 << 30));
        template
    }

    fn class(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::NetworkInDriversZone => "network-in-drivers-zone",
            Self::Local => "local",
            Self::LocalInZone => "local-in-zone",
            Self::HostPath => "host-path",
        }
    }

    fn driver(self) -> Option<&'static str> {
        match self {
            Self::Network => Some(Self::DRIVER),
            Self::NetworkInDriversZone => Some("disks.sandbox.tidewater.dev"),
            Self::Local | Self::LocalInZone | Self::HostPath => None,
        }
    }

    /// The node label that its volumes' affinity goes by.
    fn topology(self) -> Option<&'static str> {
        match self {
            Self::Network | Self::LocalInZone => Some(Self::ZONE),
            Self::NetworkInDriversZone => Some(Self::DRIVERS_ZONE),
            Self::Local => Some(HOSTNAME),
            Self::HostPath => None,
        }
    }
}

pub(crate) fn install(store: &mut Store) {
    for disk in Disk::ALL {
        store.put(StorageClass {
            metadata: Meta::named("", disk.class()),
            provisioner: disk.driver().unwrap_or("sandbox.tidewater.dev/local").into(),
            volume_binding_mode: "WaitForFirstConsumer".into(),
            reclaim_policy: "Delete".into(),
            ..StorageClass::default()
        });
    }
}

pub(crate) fn observe(delta: &Delta, store: &mut Store, agenda: &mut Agenda) {
    let is_bound = |pod: &&Pod| !pod.spec.node_name.is_empty();
    let (old, new) = delta.views::<Pod>();
    match (old.filter(is_bound), new.filter(is_bound)) {
        (None, Some(pod)) => claims_of(pod).for_each(|claim| mount(&claim, &pod.spec.node_name, store)),
        (Some(pod), None) => claims_of(pod).for_each(|claim| unmount(&claim, &pod.spec.node_name, store, agenda)),
        _ => {}
    }
    if let (_, Some(claim)) = delta.views::<Claim>() {
        reclaim(&claim.metadata.key(), store);
    }
}

pub(crate) fn detach(volume: &str, node: &str, store: &mut Store) {
    let claim = store.get::<Volume>(&Key::global(volume)).and_then(|volume| volume.spec.claim_ref.as_ref());
    if claim.is_none_or(|claim| !store.pods_on(node).flat_map(claims_of).any(|used| used == claim.key())) {
        store.remove(Kind::VolumeAttachment, &attachment_key(volume, node));
        store.edit(&Key::global(node), |node: &mut Node| node.status.volumes_attached.retain(|it| it.name != volume));
    }
}

fn claims_of(pod: &Pod) -> impl Iterator<Item = Key> {
    let sources = pod.spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    sources.map(|source| Key::new(pod.metadata.namespace.clone(), source.claim_name.clone()))
}

fn attachment_key(volume: &str, node: &str) -> Key {
    Key::global(format_smolstr!("{volume}-{node}"))
}

fn volume_of<'a>(claim: &Key, store: &'a Store) -> Option<&'a Volume> {
    store.get(&Key::global(store.get::<Claim>(claim)?.spec.volume_name.clone()))
}

fn mount(claim: &Key, node: &str, store: &mut Store) {
    if let Some(volume) = provision(claim, node, store) {
        let name = volume.metadata.name.clone();
        store.put(volume);
        store.edit(claim, |claim: &mut Claim| {
            claim.spec.volume_name = name;
            claim.metadata.annotations.insert(BIND_COMPLETED, "yes");
            claim.status.phase = "Bound".into();
        });
    }
    let Some(Volume { metadata, spec, .. }) = volume_of(claim, store) else { return };
    if let Some(csi) = &spec.csi {
        let source = AttachmentSource { persistent_volume_name: metadata.name.clone() };
        let spec = AttachmentSpec { attacher: csi.driver.clone(), node_name: node.into(), source };
        let attached = AttachedVolume { name: metadata.name.clone() };
        store.put(VolumeAttachment { metadata: Meta::named("", attachment_key(&metadata.name, node).name), spec });
        store.edit(&Key::global(node), |node: &mut Node| {
            if !node.status.volumes_attached.contains(&attached) {
                node.status.volumes_attached.push(attached);
            }
        });
    }
}

fn unmount(claim: &Key, node: &str, store: &mut Store, agenda: &mut Agenda) {
    if let Some(volume) = volume_of(claim, store) {
        agenda.add(DETACH_TIME, Step::Detach { volume: volume.metadata.name.clone(), node: node.into() });
    }
    reclaim(claim, store);
}

fn provision(claim: &Key, node: &str, store: &Store) -> Option<Volume> {
    let claim = store.get::<Claim>(claim).filter(|claim| !claim.is_bound())?;
    let labels = &store.get::<Node>(&Key::global(node))?.metadata.labels;
    let Meta { namespace, name, uid, .. } = claim.metadata.clone();
    let mut volume = Volume { metadata: Meta::named("", format_smolstr!("pvc-{uid}")), ..Volume::default() };
    let disk = Disk::of_class(claim.class()).unwrap_or(Disk::Network);
    let place = disk.topology().and_then(|key| Some((key, labels.get(key)?)));
    volume.spec.node_affinity.required = place.map(|(topology, value)| {
        let match_expressions = vec![Requirement::new(topology, "In", [value.clone()])];
        NodeSelector { node_selector_terms: vec![NodeSelectorTerm { match_expressions, match_fields: Vec::new() }] }
    });
    match disk.driver() {
        Some(driver) => volume.spec.csi = Some(CsiSource { driver: driver.into(), volume_handle: uid.clone() }),
        None if disk == Disk::HostPath => volume.spec.host_path = Some(Present {}),
        None => volume.spec.local = Some(Present {}),
    }
    volume.spec.claim_ref = Some(ClaimRef { namespace, name, uid });
    volume.spec.capacity.clone_from(&claim.spec.resources.requests);
    volume.spec.access_modes.clone_from(&claim.spec.access_modes);
    volume.spec.storage_class_name = claim.class().into();
    volume.spec.reclaim_policy = "Delete".into();
    volume.status.phase = "Bound".into();
    Some(volume)
}

/// Lets a deleted claim go, with its volume, once no pod on a node uses it.
fn reclaim(key: &Key, store: &mut Store) {
    let Some(claim) = store.get::<Claim>(key).filter(|claim| claim.metadata.deletion_timestamp.is_some()) else {
        return;
    };
    if !store.all::<Pod>().filter(|pod| !pod.spec.node_name.is_empty()).flat_map(claims_of).any(|used| used == *key) {
        let volume = Key::global(claim.spec.volume_name.clone());
        store.remove(Kind::Claim, key);
        store.remove(Kind::Volume, &volume);
    }
}

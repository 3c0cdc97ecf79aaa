//! What operators and other programs do to a cluster, at the worst of times.

use tidewater_core::names::{DISPOSABLE, HOSTNAME, SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES, SCALE_DOWN_DISABLED};
use tidewater_provider::{Group, Instance, NodeTemplate, Owner};
use tidewater_sandbox::{Disk, Machine, Workload};
use tidewater_sim::Key;
use tidewater_sim::wire::{Claim, Kind, Meta, Node, OwnerReference, Pod, Volume};
use tidewater_simulated::SimulatedCloud;

use super::link::UNREADABLE;
use super::referee::HAND_MADE;
use super::{Rig, hours, secs, sleep};

/// Where consent to lose a volume is given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Consent {
    Claim,
    Volume,
    /// On the pods that there are now.
    Pods,
    Template,
}

impl Rig {
    pub fn claim(&self, name: &str) -> Option<Claim> {
        self.sandbox.cluster().with(|store| store.get(&Key::new("default", name)).cloned())
    }

    /// Changes the metadata of an object, if there is one.
    pub fn edit_meta(&self, kind: Kind, key: &Key, change: impl FnOnce(&mut Meta)) {
        self.sandbox.cluster().with(|store| {
            if let Some(mut object) = store.object(kind, key).cloned() {
                change(object.meta_mut());
                store.put_object(object);
            }
        });
    }

    /// Gives or withdraws consent for a StatefulSet's claim.
    pub fn set_consent(&self, claim: &str, place: Consent, given: bool) {
        let Some(Claim { metadata, spec, .. }) = self.claim(claim) else { return };
        self.note(format_args!("consent for {claim} {place:?} is {}", if given { "given" } else { "withdrawn" }));
        let disposable = |meta: &mut Meta| meta.annotations.insert(DISPOSABLE, given.to_string());
        let named =
            |meta: &mut Meta| meta.annotations.insert(SAFE_TO_EVICT_LOCAL_VOLUMES, if given { "data" } else { "" });
        let app = metadata.labels.get("app").cloned().unwrap_or_default();
        match place {
            Consent::Claim => self.edit_meta(Kind::Claim, &metadata.key(), disposable),
            Consent::Volume => self.edit_meta(Kind::Volume, &Key::global(spec.volume_name), disposable),
            Consent::Pods => {
                self.pods_of(&app).iter().for_each(|pod| self.edit_meta(Kind::Pod, &pod.metadata.key(), named));
            }
            Consent::Template => {
                let edited = self.sandbox.workload(&app).map(|set| set.with(|template| named(&mut template.metadata)));
                edited.into_iter().for_each(|set| self.sandbox.deploy(set));
            }
        }
    }

    /// Makes a claim anew under its name and binds it to the same volume, as a restore from a backup does.
    pub fn replace_claim(&self, name: &str, keeps_consent: bool) {
        let Some(mut claim) = self.claim(name).filter(|claim| claim.metadata.deletion_timestamp.is_none()) else {
            return;
        };
        self.note(format_args!("{name} is replaced by a namesake"));
        claim.metadata.uid = format!("{}-again", claim.metadata.uid).into();
        if !keeps_consent {
            claim.metadata.annotations.insert(DISPOSABLE, "false");
        }
        self.sandbox.cluster().with(|store| {
            store.remove(Kind::Claim, &claim.metadata.key());
            store.edit(&Key::global(claim.spec.volume_name.clone()), |volume: &mut Volume| {
                volume.spec.claim_ref.iter_mut().for_each(|bound_to| bound_to.uid = claim.metadata.uid.clone());
            });
            store.put(claim);
        });
    }

    /// Starts another StatefulSet, whose pod mounts this claim and says that its data may go.
    pub fn borrow_claim(&self, borrower: &str, claim: &str) {
        self.note(format_args!("{borrower} borrows {claim}"));
        let set = Workload::stateful_set(borrower, 1, Disk::Network).requests(100, 128).mounting(claim);
        self.sandbox.deploy(set.annotated(SAFE_TO_EVICT_LOCAL_VOLUMES, &format!("data,{claim}")));
    }

    /// Where a StatefulSet has no first pod, makes one of that name and with that claim which says that the data may
    /// go, and which belongs to another StatefulSet.
    pub fn plant_namesake(&self, set: &str) {
        let (name, owner) = (format!("{set}-0"), format!("not-{set}"));
        let other = Workload::stateful_set(&owner, 0, Disk::Local).annotated(SAFE_TO_EVICT_LOCAL_VOLUMES, "data");
        let mut pod = other.clone().mounting(&format!("data-{name}")).template().instantiate("default", &name);
        pod.spec.volumes[0].name = "data".into();
        self.sandbox.deploy(other);
        self.note(format_args!("a namesake of {name} appears"));
        self.sandbox.cluster().with(|store| {
            let uid = store.object(Kind::StatefulSet, &Key::new("default", &owner)).unwrap().meta().uid.clone();
            let (api_version, kind) = ("apps/v1".into(), "StatefulSet".into());
            pod.metadata.owner_references =
                vec![OwnerReference { api_version, kind, name: owner.into(), uid, controller: true }];
            if store.get::<Pod>(&pod.metadata.key()).is_none() {
                store.put(pod);
            }
        });
    }

    /// Runs a job of a few seconds on this node, which leaves its results in a new local volume.
    pub fn leave_results(&self, name: &str, node: &str) {
        self.note(format_args!("{name} leaves its results on {node}"));
        self.sandbox.add_claim(name, Disk::Local);
        let job = Workload::job(name, 1, secs(3)).mounting(name);
        self.sandbox.deploy(job.selecting(HOSTNAME, node));
    }

    pub fn protect_pod(&self, pod: &Key) {
        self.note(format_args!("{pod} is protected"));
        self.edit_meta(Kind::Pod, pod, |meta| meta.annotations.insert(SAFE_TO_EVICT, "false"));
    }

    pub fn protect_node(&self, name: &str) {
        self.note(format_args!("{name} is protected"));
        self.edit_node(name, |node| node.metadata.annotations.insert(SCALE_DOWN_DISABLED, "true"));
    }

    /// Makes an object one that the autoscaler cannot decode, or mends it. The rest of the cluster can always read it.
    pub fn set_unreadable(&self, kind: Kind, key: &Key, unreadable: bool) {
        self.note(format_args!("{kind:?} {key} {} be decoded", if unreadable { "cannot" } else { "can" }));
        self.edit_meta(kind, key, |meta| meta.labels.insert(UNREADABLE, unreadable.to_string()));
    }

    /// Deletes a Node and leaves its machine running.
    pub fn delete_node(&self, name: &str) {
        self.sandbox.cluster().with(|store| {
            let Some(node) = store.get::<Node>(&Key::global(name)) else { return };
            self.note(format_args!("the Node {name} is deleted by hand"));
            self.referee.note_node_deletion(node, store);
            store.remove(Kind::Node, &Key::global(name));
        });
    }

    pub fn delete_stored_state(&self) {
        self.note("the status ConfigMap is deleted");
        self.sandbox.cluster().delete_config_map(&self.referee.status_key());
    }

    /// Takes a group out of the settings. Its servers stay.
    pub fn retire(&self, cloud: &SimulatedCloud, group: &str, remaining: Vec<Group>) {
        self.note(format_args!("{group} leaves the settings"));
        self.referee.note_retirement(group);
        cloud.set_groups(remaining);
    }

    /// Fills a group with servers that joined another cluster long ago.
    pub fn add_other_clusters_servers(&self, cloud: &SimulatedCloud, group: &Group) {
        for _ in 0..group.max {
            let (group, created) = (group.name.clone(), Some(self.now() - hours(30)));
            self.referee
                .disown(&cloud.add(Instance { group, created, owner: Owner::Group, ..Instance::default() }).name);
        }
    }

    /// Boots a node that belongs to no group.
    pub fn add_hand_made(&self, name: &str, mut template: NodeTemplate) {
        template.labels.insert(HAND_MADE.into(), "true".into());
        self.sandbox.boot(Machine::new(name, template));
        self.referee.protect(name);
    }

    /// Replaces a Deployment's pods one by one, with one pod of surge that is pending if the cluster is full.
    pub async fn roll_out(&self, name: &str) {
        let Some(replicas) = self.sandbox.workload(name).map(|workload| workload.replicas()) else { return };
        self.note(format_args!("{name} rolls out"));
        let old = self.pods_of(name);
        self.sandbox.scale(name, replicas + 1);
        for pod in old {
            sleep(secs(5)).await;
            self.sandbox.cluster().with(|store| store.delete_pod(&pod.metadata.key(), None));
        }
        self.sandbox.scale(name, replicas);
    }
}

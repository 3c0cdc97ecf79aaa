//! The four volume filters.

use super::Trial;
use crate::model::shape::InlineDisk;
use crate::rejection::{Reason, forbid, require};
use crate::storage::{Source, State};
use crate::{ClaimProblem, Key, Mismatch, Rejection};

impl Trial<'_> {
    /// What the scheduler rejects before it looks at any node.
    pub fn claims<R: Reason>(&self) -> Result<(), R> {
        let mut needs = self.probe.demands.needs.iter();
        needs.try_for_each(|need| forbid(self.snapshot.storage.state(need).err(), |problem| need.rejection(problem)))
    }

    pub fn volume_restrictions<R: Reason>(&self) -> Result<(), R> {
        for inline in &self.shape.disks {
            let holder = self.neighbours().find(|pod| pod.shape.disks.iter().any(|held| held.conflicts_with(inline)));
            forbid(holder, |pod| Rejection::DiskInUse { disk: inline.disk.id.clone(), holder: pod.key.clone() })?;
        }
        self.probe.demands.needs.iter().try_for_each(|need| {
            let taken = matches!(&need.source, Source::Named { key, owner: None } if self.is_taken(key));
            require(!taken, || need.rejection(ClaimProblem::InUse))
        })
    }

    fn is_taken(&self, claim: &Key) -> bool {
        let storage = &self.snapshot.storage;
        // The scheduler sees nominated pods' claims only if an inline disk makes it run this filter at all, and it then
        // compares them by name alone, whatever their namespace.
        let nominees = self.nominees.iter().filter(|_| self.shape.disks.iter().any(InlineDisk::is_restricted));
        let mut promised = nominees.flat_map(|pod| &pod.claims).filter(|it| it.template.is_none());
        storage.is_exclusive(claim) && (storage.is_in_use(claim) || promised.any(|it| it.key.name == claim.name))
    }

    pub fn volume_limits<R: Reason>(&self) -> Result<(), R> {
        let (storage, needs, disks) = (&self.snapshot.storage, &self.probe.demands.needs, &self.shape.disks);
        // A nominated pod can bring the very volume that this one adds, so the pod must fit with it and without.
        if !self.nominees.is_empty() {
            storage.check_limits(needs, disks, self.node, self.neighbours())?;
        }
        storage.check_limits(needs, disks, self.node, self.residents())
    }

    pub fn volume_binding<R: Reason>(&self) -> Result<(), R> {
        self.snapshot.storage.check_binding(&self.probe.demands.needs, self.node)
    }

    pub fn volume_zones<R: Reason>(&self) -> Result<(), R> {
        let named = self.probe.demands.needs.iter().filter(|it| matches!(it.source, Source::Named { owner: None, .. }));
        for need in named {
            if let Ok(State::Bound(volume)) = self.snapshot.storage.state(need) {
                forbid(volume.zone_failure(self.node), |test| Rejection::VolumeZone {
                    volume: volume.name().clone(),
                    mismatch: Box::new(Mismatch::of(test, self.node)),
                })?;
            }
        }
        Ok(())
    }
}

//! The volumes whose data would go with a node, and their owners' consent.

use tidewater_sim::wire::{Claim, Kind, Meta, Volume};
use tidewater_sim::{Key, Node, Pod, Snapshot};

use super::evictions::gives_up;
use crate::names::{DISPOSABLE, RELEASED_VOLUMES};
use crate::plan::{ClaimRelease, Keep, NodeState, Removal, VolumeHold};
use crate::planner::survey::Survey;

/// The claims to delete with a node, or the volume that holds it.
pub fn releases(survey: &Survey<'_>, node: &Node) -> Result<Vec<ClaimRelease>, Keep> {
    pinned(survey, node).filter_map(|volume| judge(survey, node, volume).transpose()).collect()
}

/// Checks that no volume has come to hold a drained node. Those that the removal knows of are left out: the pods that
/// gave consent for them are gone by now.
pub fn check_others(survey: &Survey<'_>, node: &Node, removal: &Removal) -> Result<(), Keep> {
    let was_evicted = |claim: &Claim| {
        claim.metadata.controller().is_some_and(|owner| removal.moves.iter().any(|moved| moved.pod.uid == owner.uid))
    };
    let is_known = |volume: &&Volume| {
        removal.releases.iter().any(|release| release.volume == volume.metadata.name)
            || claim_of(survey.snapshot, volume).is_some_and(was_evicted)
    };
    pinned(survey, node).filter(|volume| !is_known(volume)).try_for_each(|volume| match judge(survey, node, volume)? {
        Some(release) => {
            Err(Keep::Volume { volume: release.volume.into(), claim: Some(release.claim), hold: VolumeHold::NoConsent })
        }
        None => Ok(()),
    })
}

/// The claims that go with the nodes that are leaving, so that their pods will want room elsewhere.
pub fn leaving_claims(survey: &Survey<'_>) -> impl Iterator<Item = Key> {
    let leaving = survey.machines.iter().filter(|machine| machine.state == NodeState::Leaving);
    let volumes = leaving.flat_map(|machine| pinned(survey, survey.snapshot.node(machine.id)));
    volumes.filter_map(|volume| Some(claim_of(survey.snapshot, volume)?.metadata.key()))
}

fn pinned<'a>(survey: &'a Survey<'_>, node: &Node) -> impl Iterator<Item = &'a Volume> + use<'a> {
    let snapshot = survey.snapshot;
    survey.pinned_to(&node.name).iter().filter_map(|name| snapshot.volume(name))
}

fn judge(survey: &Survey<'_>, node: &Node, volume: &Volume) -> Result<Option<ClaimRelease>, Keep> {
    let claim = claim_of(survey.snapshot, volume);
    let verdict = match claim {
        Some(claim) => judge_bound(survey, volume, claim),
        None => judge_unbound(node, volume).map(|()| None),
    };
    verdict.map_err(|hold| Keep::Volume {
        volume: volume.metadata.name.clone(),
        claim: claim.map(|claim| claim.metadata.key()),
        hold,
    })
}

/// The claim that a volume is bound to, and not a later one of the same name.
fn claim_of<'a>(snapshot: &'a Snapshot, volume: &Volume) -> Option<&'a Claim> {
    let reference = volume.spec.claim_ref.as_ref()?;
    snapshot.claim(&reference.key()).filter(|claim| reference.uid.is_empty() || claim.metadata.uid == reference.uid)
}

fn is_disposable(meta: &Meta) -> bool {
    meta.annotation(DISPOSABLE) == Some("true")
}

fn judge_unbound(node: &Node, volume: &Volume) -> Result<(), VolumeHold> {
    let released = node.annotations.get(RELEASED_VOLUMES);
    let was_released = released.is_some_and(|names| names.split(',').any(|name| name == volume.metadata.name));
    if volume.spec.claim_ref.is_none() || was_released || is_disposable(&volume.metadata) {
        return Ok(());
    }
    match volume.status.phase.as_str() {
        "Released" | "Failed" if matches!(volume.spec.reclaim_policy.as_str(), "Delete" | "Recycle") => Ok(()),
        "Released" | "Failed" => Err(VolumeHold::Retained),
        // Its claim may only be late in reaching us.
        _ => Err(VolumeHold::NoConsent),
    }
}

fn judge_bound(survey: &Survey<'_>, volume: &Volume, claim: &Claim) -> Result<Option<ClaimRelease>, VolumeHold> {
    let key = claim.metadata.key();
    let users = survey.snapshot.claim_users(&key);
    let uses: Vec<_> =
        users.flat_map(|pod| pod.claims().filter(|used| used.claim == key).map(move |used| (pod, used))).collect();
    let all_give_up = !uses.is_empty() && uses.iter().all(|(pod, used)| gives_up(pod, &used.volume));
    if !(all_give_up || is_disposable(&claim.metadata) || is_disposable(&volume.metadata)) {
        return Err(VolumeHold::NoConsent);
    }
    if uses.iter().any(|(_, used)| used.ephemeral) {
        // The claim goes with its pod, and the next pod brings its own.
        return Ok(None);
    }
    let situation = survey.situation;
    if !situation.may_delete_claims && !situation.claim_namespaces.contains(key.namespace.as_str()) {
        return Err(VolumeHold::NoPermission);
    }
    let binds_late = survey.snapshot.storage_class(claim.class()).is_some_and(|class| class.waits_for_consumer());
    // A StatefulSet makes the claim only for a pod of its own, not for another that has borrowed it.
    let is_of_a_set = |pod: &Pod| pod.owner().is_some_and(|owner| owner.kind == "StatefulSet");
    let is_borrowed = !uses.is_empty() && !uses.iter().any(|(pod, _)| is_of_a_set(pod));
    if !binds_late || is_borrowed || !is_from_template(survey.snapshot, &key) {
        return Err(VolumeHold::NotRecreated);
    }
    Ok(Some(ClaimRelease { claim: key, uid: claim.metadata.uid.to_string(), volume: volume.metadata.name.to_string() }))
}

/// Whether a StatefulSet would make a claim of this name, `<template>-<set>-<ordinal>`, again.
fn is_from_template(snapshot: &Snapshot, claim: &Key) -> bool {
    let Some((stem, _)) = claim.name.rsplit_once('-').filter(|(_, ordinal)| ordinal.parse::<u32>().is_ok()) else {
        return false;
    };
    stem.match_indices('-').any(|(at, _)| {
        let set = snapshot.controller(Kind::StatefulSet, &Key::new(claim.namespace.clone(), &stem[at + 1..]));
        let templates = set
            .iter()
            .filter(|set| set.metadata.deletion_timestamp.is_none())
            .flat_map(|set| &set.spec.volume_claim_templates);
        // A template that names its volume would wait for the one that is about to go.
        templates
            .filter(|template| template.spec.volume_name.is_empty())
            .any(|template| template.metadata.name == stem[..at])
    })
}

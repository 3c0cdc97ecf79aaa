//! Judging a removal again, once the node is tainted and once it is drained.

use tidewater_sim::NodeId;

use super::rehearsal::rehearse;
use super::screen::{self, Candidate, evictees};
use super::spare_room::SpareRoom;
use super::surplus::Surplus;
use super::volumes;
use crate::names::CANDIDATE_TAINT;
use crate::plan::{Keep, NodeState, Removal, RemovalCause};
use crate::planner::outlook::Outlook;
use crate::planner::survey::{Member, Survey};
use crate::planner::usage::{has_had_its_time, is_workload};

/// Finds the node, and checks that it is still the one that was planned for and that nothing protects it now.
fn identify<'a>(survey: &'a Survey<'a>, removal: &Removal) -> Result<(NodeId, usize, &'a Member<'a>), String> {
    let id = survey.snapshot.node_id(&removal.node).ok_or("its Node is gone")?;
    let number = survey.machines.iter().position(|machine| machine.id == id).ok_or("its Node is gone")?;
    let member = screen::standing(survey, &survey.machines[number]).map_err(|keep| keep.to_string())?;
    if member.instance.is_none_or(|instance| instance.id != removal.instance.id) {
        return Err("it is another instance now".to_owned());
    }
    if removal.cause == RemovalCause::Unready && member.state != NodeState::Unready {
        return Err("it works again".to_owned());
    }
    Ok((id, number, member))
}

/// After the drain: nothing may be left that would be lost with the instance.
pub fn confirm_emptied(survey: &Survey<'_>, removal: &Removal) -> Result<(), String> {
    let (id, ..) = identify(survey, removal)?;
    let is_dead = removal.cause == RemovalCause::Unready;
    let mut pods = survey.snapshot.pods_on(id);
    if let Some(pod) = pods.find(|pod| is_workload(pod) && !has_had_its_time(pod, survey.now, is_dead)) {
        return Err(format!("pod {} has landed on it", pod.key));
    }
    volumes::check_others(survey, survey.snapshot.node(id), removal).map_err(|keep| keep.to_string())
}

/// Before the drain: every rule must still hold, and the pods must still have somewhere to go.
pub fn confirm(survey: &Survey<'_>, outlook: Outlook, removal: &Removal) -> Result<(), String> {
    let (id, number, member) = identify(survey, removal)?;
    if removal.cause != RemovalCause::Unready && member.state != NodeState::Ready {
        return Err(format!("it is {} now", member.state));
    }
    if let Some(pod) = evictees(survey, id).find(|pod| removal.moves.iter().all(|known| known.pod.uid != pod.uid)) {
        return Err(format!("pod {} has just landed on it", pod.key));
    }
    let candidate = screen::contents(survey, number, member).map_err(|keep| keep.to_string())?;
    if let Some(release) = candidate.releases.iter().find(|release| !removal.releases.contains(release)) {
        return Err(format!("volume {} has just been pinned to it", release.volume));
    }
    if let Some(release) = removal.releases.iter().find(|release| !candidate.releases.contains(release)) {
        return Err(format!("claim {} has changed", release.claim));
    }
    if let Some(wait) = candidate.wait(&Default::default()) {
        return Err(format!("it can go only {wait}"));
    }
    is_still_unneeded(survey, outlook, &candidate).map_err(|keep| keep.to_string())
}

fn is_still_unneeded(survey: &Survey<'_>, mut outlook: Outlook, candidate: &Candidate<'_>) -> Result<(), Keep> {
    if outlook.hosts.iter().any(|host| host.id == candidate.id() && host.awaited) {
        return Err(Keep::Awaited);
    }
    super::prepare(survey, &mut outlook);
    let spare_room = SpareRoom::new(survey, &outlook.hosts);
    let homes = outlook.hosts.iter().filter(|host| host.works()).map(|host| host.id).collect();
    // Either way of placing the pods shows that there is room.
    match Surplus::new(survey, outlook.snapshot.clone(), homes, &spare_room).remove(candidate) {
        Err(Keep::NoRoom { .. } | Keep::Headroom) => {
            let is_shunned = |node: &NodeId| outlook.snapshot.node(*node).has_taint(CANDIDATE_TAINT);
            let shunned = outlook.hosts.iter().map(|host| host.id).filter(is_shunned).collect();
            rehearse(survey, &outlook, &shunned, &[candidate]).map(drop)
        }
        other => other,
    }
}

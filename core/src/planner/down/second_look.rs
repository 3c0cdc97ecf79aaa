//! Judging a removal again, once the node is tainted and once it is drained.

use tidewater_sim::NodeId;

use super::rehearsal::rehearse;
use super::screen::Candidate;
use super::spare_room::SpareRoom;
use super::surplus::Surplus;
use crate::names::CANDIDATE_TAINT;
use crate::plan::Keep;
use crate::planner::outlook::Outlook;
use crate::planner::survey::Survey;

pub fn is_still_unneeded(survey: &Survey<'_>, mut outlook: Outlook, candidate: &Candidate<'_>) -> Result<(), Keep> {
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

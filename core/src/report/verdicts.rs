//! Why nothing is done, short enough for an event or a log line.

use crate::plan::{Halt, Obstacle, Outcome, PendingPods, counted};

const MOST_CAUSES: usize = 5;
const MOST_NAMES: usize = 3;

pub(super) fn halted(halt: &Halt) -> String {
    format!("nothing is bought or removed while {halt}")
}

/// Whether no purchase will come for these pods until something changes.
pub(super) fn is_stuck(pods: &PendingPods) -> bool {
    matches!(pods.outcome, Outcome::Unserved | Outcome::Blocked { .. })
}

/// Each cause once, after the groups that it rules out. Groups that the pod would fit come first, since those are the
/// ones that somebody can do something about.
pub(super) fn summary(pods: &PendingPods) -> String {
    let mut obstacles: Vec<_> =
        pods.verdicts.iter().filter_map(|verdict| Some((verdict.obstacle.as_ref()?, verdict.group.as_str()))).collect();
    if pods.outcome != Outcome::Unserved || obstacles.is_empty() {
        return pods.outcome.to_string();
    }
    obstacles.sort_by_key(|(obstacle, _)| matches!(obstacle, Obstacle::Rejected(_)));
    let mut causes: Vec<(String, Vec<&str>)> = Vec::new();
    let mut others = 0;
    for (obstacle, group) in obstacles {
        let text = obstacle.to_string();
        match causes.iter().position(|(cause, _)| *cause == text) {
            Some(known) => causes[known].1.push(group),
            None if causes.len() < MOST_CAUSES => causes.push((text, vec![group])),
            None => others += 1,
        }
    }
    let mut parts: Vec<_> = causes.into_iter().map(|(cause, groups)| format!("{}: {cause}", names(groups))).collect();
    parts.extend((others > 0).then(|| format!("and {}", counted(others, "other option"))));
    parts.join("; ")
}

fn names(mut groups: Vec<&str>) -> String {
    groups.dedup();
    let more = groups.split_off(groups.len().min(MOST_NAMES)).len();
    let named = groups.join(", ");
    if more == 0 { named } else { format!("{named} and {more} more") }
}

//! The log: one line a decision, and its steps at debug level.

use std::time::Duration;

use rustc_hash::FxHashSet;
use smol_str::SmolStr;
use tidewater_sim::Key;
use tracing::{debug, info, warn};

use super::verdicts;
use crate::plan::{Halt, counted};
use crate::{Happening, Plan};

/// One plan logs no more sets of stuck pods than this. All of them get events.
const MOST_STUCK_LINES: usize = 20;

pub(super) fn happened(what: &Happening) {
    let (event, group, node) = fields(what);
    if what.is_detail() {
        debug!(event, group, node, "{what}");
    } else if what.is_warning() {
        warn!(event, group, node, "{what}");
    } else {
        info!(event, group, node, "{what}");
    }
}

/// The happening's name, and the group and node that it is about.
fn fields(what: &Happening) -> (&'static str, Option<&str>, Option<&str>) {
    let (event, group, node) = match what {
        Happening::Leading => ("leading", None, None),
        Happening::Ordering { purchase } => ("ordering", Some(&purchase.group), None),
        Happening::Launched { group, .. } => ("launched", Some(group), None),
        Happening::LaunchFailed { group, .. } => ("launch_failed", Some(group), None),
        Happening::Replacing { .. } => ("replacing", None, None),
        Happening::Removing { removal } => ("removing", Some(&removal.instance.group), Some(&removal.node)),
        Happening::Evicted { node, .. } => ("evicted", None, Some(node)),
        Happening::Removed { removal } => ("removed", Some(&removal.instance.group), Some(&removal.node)),
        Happening::RemovalAborted { removal, .. } => {
            ("removal_aborted", Some(&removal.instance.group), Some(&removal.node))
        }
        Happening::CleanedUp { cleanup, .. } => ("cleaned_up", Some(&cleanup.instance.group), None),
        Happening::TaintCleared { node, .. } => ("taint_cleared", None, Some(node)),
        Happening::Noticed { .. } => ("noticed", None, None),
        Happening::Reloaded { .. } => ("reloaded", None, None),
        Happening::ReloadRefused { .. } => ("reload_refused", None, None),
        Happening::ReloadDelayed { .. } => ("reload_delayed", None, None),
    };
    (event, group.map(String::as_str), node.map(String::as_str))
}

/// Logs what a plan has that the one before had not.
#[derive(Default)]
pub(super) struct Log {
    dry_run: bool,
    halt: Option<Halt>,
    stuck: FxHashSet<(Key, SmolStr)>,
    would_do: FxHashSet<String>,
}

impl Log {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, ..Self::default() }
    }

    pub fn planned(&mut self, plan: &Plan, took: Duration) {
        debug!(
            event = "planned",
            ?took,
            pending = plan.pods.iter().map(|set| set.pods.len()).sum::<usize>(),
            nodes = plan.nodes.len(),
            purchases = plan.purchases.len(),
            removals = plan.removals.len(),
            "planned"
        );
        self.halt(plan.halt.as_ref());
        if plan.halt.is_none() {
            self.stuck_pods(plan);
        }
        if self.dry_run {
            self.would_be_actions(plan);
        }
    }

    fn halt(&mut self, halt: Option<&Halt>) {
        if self.halt.as_ref().map(std::mem::discriminant) == halt.map(std::mem::discriminant) {
            return;
        }
        match halt {
            Some(halt) => warn!(event = "halted", "{}", verdicts::halted(halt)),
            None => info!(event = "resumed", "scaling goes on"),
        }
        self.halt = halt.cloned();
    }

    fn stuck_pods(&mut self, plan: &Plan) {
        let before = std::mem::take(&mut self.stuck);
        let mut lines = 0;
        for set in plan.pods.iter().filter(|set| verdicts::is_stuck(set)) {
            let ids = || set.pods.iter().map(|pod| (pod.key.clone(), pod.uid.clone()));
            // More pods of a set that is known to be stuck are no news.
            let is_news = lines < MOST_STUCK_LINES && !ids().any(|id| before.contains(&id));
            if let Some(pod) = set.pods.first().filter(|_| is_news) {
                let (count, why) = (counted(set.pods.len(), "pod"), verdicts::summary(set));
                info!(event = "unserved", pod = %pod.key, "buy nothing for {count} like {}: {why}", pod.key);
                lines += 1;
            }
            self.stuck.extend(ids());
        }
    }

    fn would_be_actions(&mut self, plan: &Plan) {
        let purchases = plan.purchases.iter().map(|purchase| (Some(&purchase.group), purchase.to_string()));
        let removals = plan.removals.iter().map(|removal| (Some(&removal.instance.group), removal.to_string()));
        let cleanups = plan.cleanups.iter().map(|cleanup| (Some(&cleanup.instance.group), cleanup.to_string()));
        let replacement = plan.replacement.iter().map(|replacement| (None, replacement.to_string()));
        let before = std::mem::take(&mut self.would_do);
        for (group, action) in replacement.chain(purchases).chain(removals).chain(cleanups) {
            // What a replacement gives up shrinks by the minute, which does not make it another one.
            let id = action.split_once(" (").map_or(&*action, |(id, _price)| id);
            if !before.contains(id) {
                info!(event = "dry_run", group = group.map(String::as_str), "dry run: would {action}");
            }
            self.would_do.insert(id.to_owned());
        }
    }
}

//! Which Kubernetes events plans and happenings give rise to, under Cluster Autoscaler's reasons where it has one.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::Duration;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;
use tidewater_sim::Key;
use tokio::time::Instant;

use super::outbox::{Lane, Outbox};
use super::{ReporterSetup, verdicts};
use crate::cluster::ObjectEvent;
use crate::names::PRIORITY_CONFIG_MAP;
use crate::plan::{CleanupCause, Fate, Halt, Keep, NoticeKind, Outcome, PendingPods, PodRef, Purchase};
use crate::{Event, Happening, Plan};

/// An object gets one event for each reason in this time; a ConfigMap, one for each message.
const THROTTLE: Duration = Duration::from_mins(5);
/// With `duplicate_events`, what every plan would say again is said this often.
const DUPLICATE_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_MESSAGE: usize = 1000;

#[derive(Clone, Copy)]
enum About<'a> {
    Pod(&'a PodRef),
    Node(&'a str),
    Status,
    /// The status ConfigMap too, even where it is not written: a refusal must show somewhere.
    Settings,
    Priorities,
}

struct Draft<'a> {
    about: About<'a>,
    reason: &'static str,
    warning: bool,
    lane: Lane,
}

pub(super) struct Events {
    setup: ReporterSetup,
    outbox: Outbox,
    /// When each event was last queued, by a digest of what the throttle compares.
    queued: FxHashMap<u64, Instant>,
    /// What each node was last reported to be held by.
    holds: FxHashMap<SmolStr, Keep>,
}

impl Events {
    pub fn new(setup: ReporterSetup, outbox: Outbox) -> Self {
        Self { setup, outbox, queued: FxHashMap::default(), holds: FxHashMap::default() }
    }

    pub fn happened(&mut self, event: &Event) {
        if !self.setup.may_write() {
            return;
        }
        for (about, reason) in subjects(&event.what) {
            let warning = event.what.is_warning() || reason == "ScaleUpFailed";
            self.offer(&Draft { about, reason, warning, lane: Lane::Action }, || event.to_string());
        }
    }

    pub fn planned(&mut self, plan: &Plan) {
        if !self.setup.may_write() {
            return;
        }
        for set in &plan.pods {
            if let Some(purchase) = purchase_for(set, plan) {
                self.tell_pods(set, "TriggeredScaleUp", || triggered(purchase));
            }
        }
        self.explain(plan);
    }

    /// Forgets what no longer throttles anything, and says again what still holds.
    pub fn review(&mut self, plan: Option<&Plan>) {
        self.queued.retain(|_, queued| queued.elapsed() < THROTTLE);
        if let Some(plan) = plan.filter(|_| self.setup.may_write()) {
            self.explain(plan);
        }
    }

    fn explain(&mut self, plan: &Plan) {
        match &plan.halt {
            Some(halt @ Halt::Unhealthy { .. }) => {
                let draft = Draft { about: About::Status, reason: "ClusterUnhealthy", warning: true, lane: Lane::Bulk };
                self.offer(&draft, || verdicts::halted(halt));
            }
            Some(_) => {}
            None => {
                for set in plan.pods.iter().filter(|set| verdicts::is_stuck(set)) {
                    let message = || format!("pod didn't trigger scale-up: {}", verdicts::summary(set));
                    self.tell_pods(set, "NotTriggerScaleUp", message);
                }
                self.tell_held_nodes(plan);
            }
        }
    }

    fn tell_pods(&mut self, set: &PendingPods, reason: &'static str, message: impl FnOnce() -> String) {
        let message = std::cell::LazyCell::new(message);
        for pod in &set.pods {
            self.offer(&Draft { about: About::Pod(pod), reason, warning: false, lane: Lane::Bulk }, || message.clone());
        }
    }

    fn tell_held_nodes(&mut self, plan: &Plan) {
        let mut before = std::mem::take(&mut self.holds);
        for node in &plan.nodes {
            let Some(keep) = remarkable_hold(&node.fate) else { continue };
            let mut reported = before.remove(&node.name);
            let about = About::Node(&node.name);
            let draft = Draft { about, reason: "ScaleDownBlocked", warning: false, lane: Lane::Bulk };
            if reported.as_ref() != Some(keep) && self.offer(&draft, || format!("{keep}; {}", keep.remedy())) {
                reported = Some(keep.clone());
            }
            self.holds.extend(reported.map(|keep| (node.name.clone(), keep)));
        }
    }

    /// Queues an event unless it is throttled or its queue is full, and says whether it did.
    fn offer(&mut self, draft: &Draft<'_>, message: impl FnOnce() -> String) -> bool {
        let settings = &self.setup.settings;
        let config_map = |name: &str| ("ConfigMap", Key::new(settings.namespace.as_str(), name), "");
        let (kind, object, uid) = match draft.about {
            About::Pod(pod) => ("Pod", pod.key.clone(), pod.uid.as_str()),
            About::Node(name) => ("Node", Key::global(name), ""),
            About::Status if !settings.reporting.write_status => return false,
            About::Status | About::Settings => config_map(&settings.reporting.status_name),
            About::Priorities => config_map(PRIORITY_CONFIG_MAP),
        };
        let throttle = match (settings.reporting.duplicate_events, draft.lane) {
            (false, _) => THROTTLE,
            (true, Lane::Bulk) => DUPLICATE_INTERVAL,
            (true, Lane::Action) => Duration::ZERO,
        };
        let message = std::cell::LazyCell::new(message);
        let id = digest((kind, &object, uid, draft.reason, (kind == "ConfigMap").then(|| &*message)));
        if self.queued.get(&id).is_some_and(|queued| queued.elapsed() < throttle) {
            return false;
        }
        let Some(place) = self.outbox.reserve(draft.lane) else { return false };
        let message = message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned();
        let Draft { reason, warning, .. } = *draft;
        place.send(ObjectEvent { kind, object, uid: uid.into(), reason, message, warning, at: self.setup.clock.now() });
        self.queued.insert(id, Instant::now());
        true
    }
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn purchase_for<'a>(set: &PendingPods, plan: &'a Plan) -> Option<&'a Purchase> {
    let Outcome::Bought { group, offering } = &set.outcome else { return None };
    plan.purchases.iter().find(|purchase| purchase.group == *group && purchase.offering == *offering)
}

/// Begins in Cluster Autoscaler's format, which tools parse.
fn triggered(purchase: &Purchase) -> String {
    let Purchase { group, offering, count, size, max, .. } = purchase;
    let grown = size.saturating_add(*count);
    format!("pod triggered scale-up: [{{{group} {size}->{grown} (max: {max})}}], buying {offering}")
}

/// What holds a node, unless that is just its work or will pass by itself.
fn remarkable_hold(fate: &Fate) -> Option<&Keep> {
    let Fate::Kept(keep) = fate else { return None };
    let remarkable = matches!(
        keep,
        Keep::Annotated
            | Keep::Protected
            | Keep::Minimum { .. }
            | Keep::Headroom
            | Keep::Pod { .. }
            | Keep::Volume { .. }
            | Keep::NoRoom { .. }
    );
    remarkable.then_some(keep)
}

/// The objects that get an event about a happening, each with its reason.
fn subjects(what: &Happening) -> Vec<(About<'_>, &'static str)> {
    use About::{Node, Pod, Settings, Status};
    match what {
        Happening::Leading | Happening::Launched { .. } | Happening::LaunchFailed { sent: false, .. } => vec![],
        Happening::Ordering { .. } => vec![(Status, "ScaledUpGroup")],
        Happening::LaunchFailed { .. } => vec![(Status, "FailedToScaleUpGroup")],
        Happening::Replacing { .. } => vec![(Status, "Consolidation")],
        Happening::Removing { removal } | Happening::Removed { removal } => {
            let reason = if removal.moves.is_empty() { "ScaleDownEmpty" } else { "ScaleDown" };
            vec![(Node(&removal.node), "ScaleDown"), (Status, reason)]
        }
        Happening::Evicted { pod, error: None, .. } => vec![(Pod(pod), "ScaleDown")],
        Happening::Evicted { pod, .. } => vec![(Pod(pod), "ScaleDownFailed")],
        Happening::RemovalAborted { removal, failed: true, .. } => vec![(Node(&removal.node), "ScaleDownFailed")],
        Happening::RemovalAborted { removal, .. } => vec![(Node(&removal.node), "ScaleDownCancelled")],
        Happening::CleanedUp { error: Some(_), .. } => vec![(Status, "DeleteUnregisteredFailed")],
        Happening::CleanedUp { cleanup, .. } => match cleanup.cause {
            CleanupCause::NeverJoined | CleanupCause::NodeDeleted => vec![(Status, "DeleteUnregistered")],
            CleanupCause::Failed(_) => vec![(Status, "ScaleUpFailed")],
        },
        Happening::TaintCleared { node, .. } => vec![(Node(node), "ClusterAutoscalerCleanup")],
        Happening::Noticed { notice } => vec![notice_subject(notice.kind)],
        Happening::Reloaded { reloaded } if reloaded.needs_restart.is_empty() => vec![(Settings, "SettingsReloaded")],
        Happening::Reloaded { .. } => vec![(Settings, "SettingsNeedRestart")],
        Happening::ReloadRefused { .. } => vec![(Settings, "SettingsRefused")],
        Happening::ReloadDelayed { .. } => vec![(Settings, "SettingsDelayed")],
    }
}

fn notice_subject(kind: NoticeKind) -> (About<'static>, &'static str) {
    use About::{Priorities, Status};
    match kind {
        NoticeKind::ProvisioningTimedOut => (Status, "ScaleUpTimedOut"),
        NoticeKind::MaxNodesReached => (Status, "MaxNodesTotalReached"),
        NoticeKind::PrioritiesInvalid => (Priorities, "PriorityConfigMapInvalid"),
        NoticeKind::PrioritiesMissGroup => (Priorities, "PriorityConfigMapNotMatchedGroup"),
        NoticeKind::PrioritiesMatchNothing => (Priorities, "PriorityConfigMapNoGroupMatched"),
        NoticeKind::TemplateCorrected => (Status, "TemplateCorrected"),
        NoticeKind::UndeclaredTaint => (Status, "UndeclaredTaint"),
        NoticeKind::GroupDisabled => (Status, "GroupDisabled"),
        NoticeKind::BreakerOpen => (Status, "BreakerOpen"),
        NoticeKind::ProviderUnavailable => (Status, "ProviderUnavailable"),
        NoticeKind::StrayInstance => (Status, "StrayInstance"),
        NoticeKind::UnreadableObject => (Status, "UnreadableObject"),
        NoticeKind::PodStaysPending => (Status, "PodStaysPending"),
        NoticeKind::DisruptionRegretted => (Status, "DisruptionRegretted"),
        NoticeKind::BelowMinimum => (Status, "BelowMinimum"),
        NoticeKind::HeadroomInVain => (Status, "HeadroomInVain"),
        NoticeKind::RotationStopped => (Status, "RotationStopped"),
        NoticeKind::ScheduleLimited => (Status, "ScheduleLimited"),
        NoticeKind::UnknownGroup => (Status, "UnknownGroup"),
        NoticeKind::NodeLingers => (Status, "NodeLingers"),
        NoticeKind::PricesDoNotCompare => (Status, "PricesDoNotCompare"),
    }
}

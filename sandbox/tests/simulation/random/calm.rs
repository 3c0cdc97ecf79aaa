//! What must hold once the faults have stopped.

use std::time::Duration;

use tidewater_core::names::{CORDONED, REMOVAL_TAINT, SAFE_TO_EVICT};
use tidewater_provider::{Headroom, InstanceState};
use tidewater_sandbox::{Boot, Machine};
use tidewater_sim::wire::Pod;

use super::setup::Setup;
use crate::rig::{Deed, Rig, has_taint, hours, is_daemon, mins, pinned_volumes, secs, sleep};

/// Longer than a paid hour and the longest back-off together.
const QUIET: Duration = mins(100);
const PATIENCE: Duration = hours(16);

pub async fn judge(rig: &Rig, setup: &Setup) {
    if settles(rig).await {
        let health = rig.leader().ok_or("no replica leads".to_owned()).and_then(|leader| leader.health());
        rig.referee.require(health.is_ok(), || format!("the autoscaler has not recovered: {health:?}"));
        describe(rig);
        nothing_is_leaked(rig, setup);
        nodes_are_left_as_found(rig);
        every_pod_that_can_run_does(rig, setup).await;
    }
}

async fn settles(rig: &Rig) -> bool {
    let began = rig.now();
    loop {
        let last = rig.times_did(|deed| *deed != Deed::Store).pop().map_or(began, |last| last.max(began));
        if rig.now() >= last + QUIET {
            return true;
        }
        if last > began + PATIENCE {
            rig.referee.require(false, || "buying and removing do not end".into());
            return false;
        }
        sleep((last + QUIET).duration_since(rig.now()).unsigned_abs()).await;
    }
}

fn describe(rig: &Rig) {
    let Some(plan) = rig.leader().and_then(|leader| leader.plan()) else { return };
    for node in &plan.nodes {
        rig.note(format_args!("in the end {} is {:?} with {} pods: {:?}", node.name, node.state, node.pods, node.fate));
    }
    for set in &plan.pods {
        let obstacles: Vec<_> = set.verdicts.iter().map(|verdict| (&verdict.group, &verdict.obstacle)).collect();
        rig.note(format_args!("in the end {} waits: {:?} {obstacles:?}", set.pods[0].key, set.outcome));
    }
}

fn nothing_is_leaked(rig: &Rig, setup: &Setup) {
    let fleet = rig.referee.fleet();
    for server in fleet.iter().filter(|server| !rig.referee.is_untouchable(&server.name)) {
        let name = &server.name;
        let has_joined = server.state == InstanceState::Running && rig.node(name).is_some();
        rig.referee.require(has_joined, || format!("a server without a node is leaked: {name}"));

        let group = setup.groups.iter().find(|group| group.name == server.group).unwrap();
        let is_spare = group.headroom != Headroom::default();
        let is_minimum = fleet.iter().filter(|other| other.group == group.name).count() <= group.min as usize;
        let holds = |pod: &Pod| {
            let is_pinned = pod.metadata.annotation(SAFE_TO_EVICT).is_some() || pod.metadata.controller().is_none();
            !is_daemon(pod) && (pod.metadata.deletion_timestamp.is_none() || is_pinned)
        };
        let is_used = rig
            .sandbox
            .cluster()
            .with(|store| store.pods_on(name).any(holds) || pinned_volumes(name, store).count() > 0);
        rig.referee.require(is_used || is_spare || is_minimum, || format!("an empty server is leaked: {name}"));
    }
}

fn nodes_are_left_as_found(rig: &Rig) {
    for node in rig.sandbox.nodes() {
        let name = &node.metadata.name;
        let is_marked = has_taint(&node, REMOVAL_TAINT) || node.metadata.annotations.contains_key(CORDONED);
        rig.referee.require(!is_marked, || format!("a removal is left half done: {name}"));
        let should_be_cordoned = node.metadata.labels.contains_key("cordoned-by");
        rig.referee.require(node.spec.unschedulable == should_be_cordoned, || format!("a cordon was changed: {name}"));
    }
}

/// Boots one machine of each kind that could still be bought, and lets the scheduler say whether a pod was owed one.
async fn every_pod_that_can_run_does(rig: &Rig, setup: &Setup) {
    rig.replicas().iter().for_each(|replica| replica.kill(hours(1)));
    let cutoff = setup.settings.scale_up.expendable_priority_cutoff;
    let waiting: Vec<_> = rig.sandbox.pending_pods().into_iter().filter(|pod| pod.spec.priority >= cutoff).collect();
    for group in &setup.groups {
        for offering in group.offerings.iter().filter(|each| rig.referee.limit_passed(Some((group, each))).is_none()) {
            let mut machine = Machine::new(format!("probe-{}-{}", group.name, offering.id), offering.template.clone());
            setup.quirks[&group.name].apply(&mut machine);
            rig.sandbox.boot(Machine { boot: Boot::taking(secs(0)), startup_taint: None, ..machine });
        }
    }
    sleep(secs(1)).await;
    for key in waiting.iter().map(|pod| pod.metadata.key()) {
        let node = rig.sandbox.cluster().with(|store| store.get::<Pod>(&key).map(|pod| pod.spec.node_name.clone()));
        rig.referee.require(node.as_ref().is_none_or(|node| node.is_empty()), || {
            format!("a pod that could run waits: {key} fits {}", node.unwrap_or_default())
        });
    }
}

//! Many unready nodes at once, and pods that the scheduler overlooks.

use crate::prelude::*;

const DEAD: [&str; 4] = ["a", "b", "c", "d"];

/// Four nodes have failed at minute 0.
fn failed() -> World {
    let mut world = World::new([pool()]).nodes("pool", &DEAD);
    let silent = json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": minute(0)}]);
    DEAD.iter().for_each(|name| {
        _ = world
            .edit(name, |node| node.with("status.conditions", silent.clone()).tainted("node.kubernetes.io/unreachable"))
    });
    world
}

#[test]
fn healthy_nodes_outside_the_groups_count() {
    let beside =
        |count| failed().with((0..count).map(|n| object("Node", &format!("fixed-{n}")).ready(true))).plan().halt;
    assert_eq!([beside(4), beside(5)], [Some(Halt::Unhealthy { unready: 4, total: 8 }), None]);
}

#[test]
fn buying_goes_on_after_the_unready_time_and_a_new_node_shows_that_the_dead_may_go() {
    let mut world = failed().with([pending("web", 100)]);
    let plans = world.run_for(1);
    assert_eq!((plans[0].at, plans[0].bought().as_str(), plans[0].removed().as_str()), (minute(20), "1 pool", ""));
    assert_eq!(plans[1].removed(), "a b c d");
}

#[test]
fn without_that_proof_they_go_slowly() {
    let mut world = failed();
    let plans = world.run_for(1);
    assert_eq!((plans[0].at, plans[0].removals.len()), (minute(55), 1));
}

#[test]
fn a_pod_that_fits_and_stays_pending_is_retried_and_then_reported() {
    let mut world = World::new([pool()]).nodes("pool", &["a"]).with([pending("web", 100)]);
    let mut retries = Vec::new();
    let plan = loop {
        let plan = world.plan();
        if plan.notes(NoticeKind::PodStaysPending) {
            break plan;
        }
        retries.extend(plan.marks.iter().map(|mark| (mark.change, plan.at.duration_since(minute(0)).as_secs())));
        world.situation.now = plan.next_due.unwrap();
    };
    assert_eq!((retries, plan.at), ([5, 10, 20, 40, 80].map(|at| (MarkChange::RetryPods, at)).to_vec(), minute(2)));

    let taint = json!([{"key": names::RETRY_TAINT, "effect": "PreferNoSchedule"}]);
    assert_eq!(world.edit("a", |node| node.with("spec.taints", taint)).plan().marks[0].change, MarkChange::EndRetry);
}

#[test]
fn a_startup_taint_that_comes_back_halts_from_when_it_is_seen() {
    let mut world = World::new([pool()]).nodes("pool", &["a", "b", "c", "d", "e"]);
    let ready = json!([{"type": "Ready", "status": "True", "lastTransitionTime": minute(-9000)}]);
    for name in DEAD {
        let taint = "startup-taint.cluster-autoscaler.kubernetes.io/cni";
        world.edit(name, |node| node.with("status.conditions", ready.clone()).tainted(taint));
    }
    let halts = [0, 19, 1].map(|minutes| world.wait(minutes).plan().halt.is_some());
    assert_eq!(halts, [true, true, false]);
}

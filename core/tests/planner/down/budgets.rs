//! Disruption budgets, and spread while a node drains.

use super::*;

fn two_on_a() -> [Value; 2] {
    [running("web-1", 100, "a"), running("web-2", 100, "a")]
}

/// Two pods on each of two nodes, spread by host. Only `a` can go, and its pods fit `b` only once its Node is gone.
fn spread() -> World {
    let pods = ["a", "b"].map(|node| [1, 2].map(|number| running(&format!("web-{node}{number}"), 100, node)));
    let pods = pods.into_iter().flatten().map(|pod| pod.spread_over(HOSTNAME));
    let mut world = World::new([pool()]).nodes("pool", &["a", "b"]).with(pods);
    world.edit("b", |node| node.annotated(names::SCALE_DOWN_DISABLED, "true"));
    world
}

#[test]
fn a_budget_that_can_allow_nothing_keeps_the_node_whatever_the_pod_says() {
    for pod in [web(), web().annotated(names::SAFE_TO_EVICT, "true"), web().expendable()] {
        assert_eq!(blocker_of(with_room([pod, budget("web", 1, 1, 1)])), Some(Blocker::Budget(key("web-budget"))));
    }
}

#[test]
fn a_budget_that_is_used_up_or_out_of_date_is_waited_for() {
    for budget in [budget("web", 2, 2, 3), budget("web", 2, 3, 3).with("metadata.generation", 2)] {
        assert_eq!(wait_of(&with_room([web(), budget]).plan_when_due(), "a").0, Wait::Budget(key("web-budget")));
    }
}

#[test]
fn two_budgets_for_one_pod_keep_the_node() {
    let budgets = [budget("web", 0, 3, 3), budget("web", 0, 3, 3).with("metadata.name", "second")];
    assert_eq!(blocker_of(with_room(budgets).with([web()])), Some(Blocker::SeveralBudgets));
}

#[test]
fn an_unready_pod_is_judged_as_the_eviction_api_does() {
    let goes = |pod, budget| with_room([pod, budget]).plan_when_due().removed() == "a";
    assert!(goes(web().ready(false), budget("web", 2, 2, 3)));
    assert!(!goes(web().ready(false), budget("web", 2, 1, 3)));
    assert!(goes(web().ready(false), budget("web", 2, 1, 3).with("spec.unhealthyPodEvictionPolicy", "AlwaysAllow")));
    assert!(goes(web().ready(false).with("status.phase", "Pending"), budget("web", 2, 1, 3)));
}

#[test]
fn drains_share_a_budget() {
    let world = with_room([web(), running("web-b", 100, "b"), budget("web", 1, 2, 2)]).nodes("pool", &["b"]);
    let mut world = world.set(|it| it.scale_down.max_parallel_drains = 5);
    assert_eq!(world.plan_when_due().removed(), "a");
    world.situation.removing.insert("a".to_owned(), true);
    assert_eq!(wait_of(&world.plan(), "b").0, Wait::Budget(key("web-budget")));
}

#[test]
fn one_drain_may_use_a_budget_twice_if_the_first_pod_is_replaced() {
    let with = |pods: [Value; 2]| blocker_of(with_room(pods).with([budget("web", 1, 2, 2)]));
    assert_eq!(with(two_on_a()), None);
    let deadlock = Some(Blocker::BudgetDeadlock(key("web-budget")));
    assert_eq!(with(two_on_a().map(|pod| pod.bare().annotated(names::SAFE_TO_EVICT, "true"))), deadlock);
    assert_eq!(with(two_on_a().map(Edits::expendable)), deadlock);
}

#[test]
fn spread_is_judged_without_the_node_and_its_waiting_pods_buy_nothing() {
    let mut world = spread();
    assert_eq!(world.plan_when_due().removed(), "a");
    world.situation.removing.insert("a".to_owned(), true);
    world.delete("web-a1").delete("web-a2").edit("a", |node| node.tainted(names::REMOVAL_TAINT));
    world.objects.extend(replicas("web", 2, 100).map(|pod| pod.spread_over(HOSTNAME)));
    assert_eq!(world.plan().outcome("web-1"), Outcome::Fits { node: "b".to_owned() });

    world.situation.removing.clear();
    assert_eq!(world.terminate("a").plan().bought(), "", "the cloud controller has time to delete the Node");
    assert_eq!(world.wait(2).plan().bought(), "2 pool", "but not for ever");
}

#[test]
fn a_drain_that_would_wait_for_a_spread_pod_is_not_begun() {
    let deadlock = Blocker::BudgetDeadlock(key("web-budget"));
    assert_eq!(blocker_of(spread().with([budget("web", 3, 4, 4)])), Some(deadlock));
    assert_eq!(blocker_of(spread().with([budget("web", 2, 4, 4)])), None);
}

#[test]
fn a_tight_budget_on_other_pods_is_no_deadlock() {
    let others = [running("api-1", 100, "a"), running("api-2", 100, "a"), budget("api", 1, 2, 2)];
    assert_eq!(blocker_of(spread().with(others)), None);
}

#[test]
fn where_nodes_linger_no_removal_relies_on_one_being_deleted() {
    let mut world = spread().nodes("pool", &["gone"]);
    world.edit("gone", |node| node.with("metadata.labels", json!({}))).plan();
    world.terminate("gone").plan();
    assert_eq!(blocker_of(world), Some(Blocker::NodesLinger));
}

#[test]
fn no_empty_node_is_kept_for_a_drain_that_its_budget_holds_up() {
    let world = World::new([group("dear", 4, 9.0), pool()]).nodes("dear", &["a"]).nodes("pool", &["b"]);
    let mut world = world.with([running("web", 500, "a"), budget("web", 1, 1, 2)]);
    assert_eq!(world.plan_when_due().removed(), "b");
}

//! New nodes that do not work.

use tidewater_core::Account;

use super::*;

/// Replaces the first node, and leaves its pod unready on the new one.
fn fail_the_canary(world: &mut World) {
    world.act();
    assert_eq!(world.join().act().removed(), "a");
    world.edit("web-a", |pod| pod.created(0).started_on("new-1").ready(false));
}

#[test]
fn the_canary_goes_alone_and_the_rest_at_the_pace() {
    let mut world = outdated(pool(), 4).set(|it| it.rotation.pace = "50%".parse().unwrap());
    let bought: Vec<_> = world.run_for(3).iter().map(Plan::bought).filter(|bought| !bought.is_empty()).collect();
    assert_eq!(bought, ["1 pool", "2 pool", "1 pool"]);
    assert_eq!(names(&world), "new-1 new-2 new-3 new-4");
}

#[test]
fn a_canary_that_never_joins_stops_its_group_for_longer_each_time_and_no_other() {
    let mut world = outdated(pool(), 2);
    world.groups.push(group("other", 4, 1.0));
    let mut world = asked_for(world.nodes("other", &["x"]).with([running("db", 3000, "x")]), "x");
    assert_eq!([world.act().bought(), world.act().bought()], ["1 pool", "1 other"]);
    world.register("new-2", |node| node);
    assert_eq!(world.act().removed(), "x");
    world.schedule();

    let mut orders = Vec::new();
    for minutes in 1..8 * 60 {
        let plan = world.wait(1).act();
        assert!(plan.removals.is_empty() && (minutes < 15 || plan.notes(NoticeKind::RotationStopped)));
        orders.extend(plan.purchases.first().map(|_| minutes));
    }
    let gaps: Vec<_> = orders.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(gaps.len() > 2 && gaps.windows(2).all(|pair| pair[0] < pair[1]), "{orders:?}");
}

#[test]
fn pods_that_do_not_become_ready_stop_the_rotation_until_they_are() {
    let mut world = outdated(pool(), 3);
    fail_the_canary(&mut world);
    assert!(!world.plan().notes(NoticeKind::RotationStopped), "they are given time");
    assert_eq!(world.run_for(48), []);
    let plan = world.plan();
    assert!(plan.notes(NoticeKind::RotationStopped));
    assert_eq!(turn(&plan, "b"), Turn::Blocked(Snag::Stopped));

    world.edit("web-a", |pod| pod.ready(true)).run_for(1);
    assert_eq!(names(&world), "new-1 new-2 new-3");
    assert!(!world.plan().notes(NoticeKind::RotationStopped));
}

#[test]
fn after_a_fix_the_failed_canary_is_replaced_first() {
    let mut world = outdated(pool(), 3);
    fail_the_canary(&mut world);
    world.run_for(1);
    world.groups[0].revision = "third".to_owned();
    world.instance("new-1").drift = Drift::Outdated(vec!["its image is 2, not 3".to_owned()]);
    let removed: Vec<_> = world.run_for(1).iter().map(Plan::removed).filter(|it| !it.is_empty()).collect();
    assert_eq!(removed, ["new-1", "b", "c"]);
}

#[test]
fn no_ordinary_drain_moves_pods_onto_a_failed_canary() {
    let mut world = outdated(pool(), 2);
    fail_the_canary(&mut world);
    world.edit("web-b", |pod| pod.asking("cpu", "500m").asking("memory", "500Mi"));
    assert_eq!(world.run_for(48), []);
    assert_eq!(world.plan().fate("b"), Fate::Kept(Keep::Canary));
}

#[test]
fn a_new_node_that_is_outdated_itself_gets_no_pod() {
    let mut world = outdated(pool(), 1);
    world.act();
    world.instance("new-1").drift = Drift::Outdated(vec!["its image is 1, not 2".to_owned()]);
    let plan = world.join().plan();
    assert!(plan.is_idle() && plan.notes(NoticeKind::RotationStopped));
    let plans = world.run_for(1);
    let moves: Vec<_> = plans.iter().flat_map(|plan| &plan.removals).flat_map(|removal| &removal.moves).collect();
    assert_eq!(Vec::from_iter(moves.iter().map(|it| it.to.as_deref())), [Some("new-2")]);
}

#[test]
fn a_condition_that_a_new_node_has_while_it_starts_is_waited_out() {
    let mut world = outdated(pool(), 1).set(|it| it.rotation.sicknesses = vec!["KernelDeadlock:5m".parse().unwrap()]);
    world.act();
    sicken(world.join(), "new-1", 0);
    let plan = world.wait(4).plan();
    assert!(plan.is_idle() && !plan.notes(NoticeKind::RotationStopped));
    assert!(world.clone().wait(1).plan().notes(NoticeKind::RotationStopped));
    assert_eq!(world.edit("new-1", |node| node.ready(true)).plan().removed(), "a");
}

#[test]
fn a_full_group_loses_no_second_node_while_its_refill_does_not_work() {
    let mut world = outdated(pool().sized(3, 3), 3).with_home();
    assert_eq!([world.act().removed(), world.schedule().act().removed()], ["", "a"]);
    for _ in 0..3 * 60 {
        let plan = world.schedule().wait(1).act();
        assert!(plan.removals.iter().all(|removal| removal.cause == RemovalCause::Unready), "{:?}", plan.removals);
        if !plan.purchases.is_empty() {
            let name = world.instances.last().unwrap().name.clone();
            world.register(&name, |node| node.ready(false));
        }
    }
}

#[test]
fn consolidation_buys_no_node_like_a_failed_canary() {
    let mut world = outdated(pool(), 2);
    fail_the_canary(&mut world);
    world.groups.push(group("dear", 4, 5.0));
    let world = world.nodes("dear", &["x"]).with([running("db", 3000, "x")]);
    assert_eq!(world.set(|it| it.consolidation.enabled = true).run_for(24), []);
}

#[test]
fn a_provider_that_cannot_be_listed_neither_blinds_nor_stalls_anothers_rotation() {
    let mut world = outdated(pool(), 2);
    world.situation.accounts.push(Account { name: "down".to_owned(), ..Account::default() });
    fail_the_canary(&mut world);
    assert_eq!(world.run_for(1), []);
    assert!(world.plan().notes(NoticeKind::RotationStopped));
}

#[test]
fn the_first_node_that_is_bought_to_retire_a_pool_is_a_canary_too() {
    let mut world = full(pool().sized(0, 0), 4).set(|it| it.rotation.replace_outdated = true);
    world.groups.push(group("other", 4, 1.0).sized(1, 9));
    let mut world = world.nodes("other", &["x"]).set(|it| it.rotation.pace = "3".parse().unwrap());
    let bought: Vec<_> = world.run_for(3).iter().map(Plan::bought).filter(|bought| !bought.is_empty()).collect();
    assert_eq!(bought, ["1 other", "2 other"]);
}

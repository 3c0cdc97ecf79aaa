//! Unneeded times, pauses, paid hours and taints.

use tidewater_core::Memory;

use super::*;

/// `a` is billed by the hour, and its hour began at minute 0.
fn hourly(objects: impl IntoIterator<Item = Value>) -> World {
    let mut world = with_room(objects);
    world.groups[0] = pool().billed_hourly();
    world
}

fn changes(plan: &Plan) -> Vec<MarkChange> {
    plan.marks.iter().map(|mark| mark.change).collect()
}

#[test]
fn a_node_goes_after_ten_unneeded_minutes_even_across_a_restart() {
    let mut world = with_room([]);
    let plan = world.plan();
    assert_eq!((wait_of(&plan, "a"), plan.next_due), ((Wait::UnneededTime, 10.0), Some(minute(10))));
    world.situation.memory = Memory::from_stored(&world.situation.memory.to_stored()).unwrap();
    assert!(world.wait(9).plan().is_idle());
    assert_eq!(world.wait(1).plan().removed(), "a");
}

#[test]
fn being_needed_starts_the_timer_again_but_a_pause_does_not() {
    let mut world = with_room([]);
    world.plan();
    let mut paused = world.clone();
    world.objects.push(running("burst", 4000, "a"));
    world.wait(5).plan();
    assert_eq!(wait_of(&world.delete("burst").plan(), "a").1, 15.0);

    paused.situation.halt = Some(Halt::Paused);
    assert!(paused.wait(10).plan().is_idle());
    paused.situation.halt = None;
    assert_eq!(paused.plan().removed(), "a");
}

#[test]
fn a_groups_own_time_comes_first() {
    let mut world = with_room([]).set(|it| it.scale_down.unneeded_time = Some(Duration::from_mins(30)));
    assert_eq!(wait_of(&world.plan(), "a").1, 30.0);
    world.groups[0].options.unneeded_time = Some(Duration::ZERO);
    assert_eq!(world.plan().removed(), "a");
}

#[test]
fn an_unready_node_has_its_own_time_counted_from_its_failure() {
    let mut world = hourly([]);
    world.plan();
    let failed = json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": minute(5)}]);
    world.wait(5).edit("a", |node| node.with("status.conditions", failed));
    assert_eq!(wait_of(&world.plan(), "a"), (Wait::UnreadyTime, 25.0));
    assert_eq!(world.wait(20).plan().fate("a"), Fate::Removed(RemovalCause::Unready));
    assert_eq!(keep_of(world.set(|it| it.scale_down.unready_enabled = false)), Some(Keep::Disabled));
}

#[test]
fn a_dead_node_at_the_minimum_is_replaced_whether_or_not_that_is_enforced() {
    for is_enforced in [false, true] {
        let mut world = World::new([pool().sized(1, 1)]).nodes("pool", &["a"]);
        world.edit("a", |node| node.ready(false)).settings.scale_up.enforce_min_size = is_enforced;
        let actions: Vec<_> = world.run_for(2).iter().map(|plan| plan.removed() + &plan.bought()).collect();
        assert_eq!(actions, ["a", "1 pool"]);
    }
}

#[test]
fn a_minimum_that_is_not_enforced_says_so() {
    let plan = World::new([pool().sized(2, 5)]).plan();
    assert!(plan.is_idle() && plan.notes(NoticeKind::BelowMinimum));
}

#[test]
fn the_pause_after_a_scale_up_holds_for_its_group_and_the_others_for_all() {
    let after = |event, scope: &str| {
        let mut world = World::new([pool(), group("other", 4, 1.0)]).nodes("pool", &["a"]).nodes("other", &["b"]);
        world.settings.scale_down.delay_after_delete = Duration::from_mins(2);
        if !scope.is_empty() {
            let (down, scope) = (&mut world.settings.scale_down, serde_json::from_value(json!(scope)).unwrap());
            (down.delay_after_add_scope, down.delay_after_removal_scope) = (scope, scope);
        }
        world.plan();
        let plan = world.wait(10).remember("pool", event).plan();
        (wait_of(&plan, "a"), plan.removed() == "b")
    };
    assert_eq!(after("scaled_up", ""), ((Wait::AfterScaleUp, 20.0), true));
    assert_eq!(after("removed", ""), ((Wait::AfterRemoval, 12.0), false));
    assert_eq!(after("removal_failed", ""), ((Wait::AfterFailure, 13.0), false));
    assert!(!after("scaled_up", "cluster").1 && after("removal_failed", "group").1);
}

#[test]
fn a_paid_hour_is_used_up() {
    let mut world = hourly([]);
    let plan = world.plan();
    assert_eq!((wait_of(&plan, "a"), plan.node("a").unwrap().paid_until), ((Wait::PaidTime, 55.0), Some(minute(60))));
    assert!(world.wait(54).plan().is_idle());
    assert_eq!(world.wait(1).plan().removed(), "a");
}

#[test]
fn a_drain_begins_earlier_by_its_pods_grace_but_not_in_the_first_half() {
    let with_grace = |seconds: i64| hourly([web().with("spec.terminationGracePeriodSeconds", seconds)]).plan();
    assert_eq!([30, 600, 86_400].map(|seconds| wait_of(&with_grace(seconds), "a").1), [49.5, 40.0, 30.0]);
}

#[test]
fn drains_that_share_a_deadline_begin_early_enough_for_all() {
    let names: Vec<_> = (0..20).map(|number| format!("n{number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let pods = names.iter().map(|node| running(&format!("web-{node}"), 100, node));
    let world = World::new([pool().sized(0, 20).billed_hourly()]).nodes("pool", &names).with_home().with(pods);
    let first_start = |parallel_drains| {
        let plan = world.clone().set(|it| it.scale_down.max_parallel_drains = parallel_drains).plan();
        names.iter().map(|node| wait_of(&plan, node).1.round()).fold(f64::MAX, f64::min)
    };
    // Each takes 50 seconds, and the last is over two and a half minutes before the hour.
    assert_eq!([first_start(1), first_start(10)], [41.0, 50.0]);
}

#[test]
fn a_node_that_is_freed_late_goes_within_its_hour_or_uses_the_next() {
    assert_eq!(wait_of(&hourly([]).wait(57).plan(), "a"), (Wait::UnneededTime, 58.0));
    assert_eq!(wait_of(&hourly([]).wait(59).plan(), "a"), (Wait::PaidTime, 115.0));
}

#[test]
fn a_node_that_waits_for_its_hour_stays_usable() {
    let mut world = World::new([pool().billed_hourly()]).nodes("pool", &["a"]);
    world.plan();
    assert!(world.with([pending("web", 100)]).wait(55).plan().is_idle());
}

#[test]
fn an_explicit_unneeded_time_overrides_paid_hours() {
    let world = hourly([]).set(|it| it.scale_down.unneeded_time = Some(Duration::from_mins(10)));
    assert_eq!(keep_of(world), None);
}

#[test]
fn the_soft_taint_follows_need() {
    let mut world = with_room([]);
    assert_eq!(changes(&world.clone().set(|it| it.scale_down.soft_taints = false).plan()), []);
    assert_eq!(changes(&world.plan()), [MarkChange::Unneeded]);
    let soft = json!([{"key": names::CANDIDATE_TAINT, "effect": "PreferNoSchedule"}]);
    assert_eq!(changes(&world.edit("a", |node| node.with("spec.taints", soft)).plan()), []);
    assert_eq!(changes(&world.with([running("web", 4000, "a")]).plan()), [MarkChange::Needed]);
}

#[test]
fn an_abandoned_removal_is_undone_on_our_nodes_alone_and_their_room_counts() {
    let mut world = with_room([pending("web", 100)]);
    ["a", "home"].iter().for_each(|name| _ = world.edit(name, |node| node.tainted(names::REMOVAL_TAINT)));
    let plan = world.plan();
    assert_eq!(plan.marks, [Mark { node: "a".to_owned(), change: MarkChange::UndoRemoval }]);
    assert_eq!(plan.bought(), "");
}

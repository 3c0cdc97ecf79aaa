//! The checker must refuse a good plan once the world has been changed against it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tidewater_core::planner::Planner;

use super::Case;
use crate::prelude::*;

/// What the checker says of the plan for `world` after `spoil`.
fn complaint(mut world: World, spoil: impl FnOnce(&mut World)) -> String {
    let plan = world.plan_when_due();
    spoil(&mut world);
    let (_, snapshot, situation) = world.plan_unchecked();
    let (planner, memory) = (Planner::new(&world.settings), &world.situation.memory);
    let case = Case { planner, snapshot: &snapshot, situation: &situation, plan: &plan, memory };
    let panic = catch_unwind(AssertUnwindSafe(|| case.check())).unwrap_err();
    panic.downcast_ref::<String>().cloned().unwrap_or_else(|| panic.downcast_ref::<&str>().unwrap().to_string())
}

#[track_caller]
fn assert_refused(world: &World, expected: &str, spoil: impl FnOnce(&mut World)) {
    let complaint = complaint(world.clone(), spoil);
    assert!(complaint.contains(expected), "{complaint}");
}

#[test]
fn a_wrong_purchase_is_refused() {
    let world = World::new([pool()]).with(replicas("web", 2, 2000));
    assert_refused(&world, "passes its maximum", |world| world.groups[0].max = 0);
    assert_refused(&world, "passes the maximum", |world| world.settings.limits.cores.max = Some(3));
    assert_refused(&world, "price cap", |world| world.settings.limits.max_monthly_price = Some(1.0));
    assert_refused(&world, "has no report", |world| world.objects.push(pending("late", 1)));
    assert_refused(&world, "does not fit", |world| world.objects.push(daemon_set("logs", 1)));
    assert_refused(&world, "does not fit", |world| _ = world.edit("web-1", |it| avoiding(it, term("web", HOSTNAME))));
}

#[test]
fn a_wrong_removal_is_refused() {
    let world = World::new([pool()]).nodes("pool", &["a"]).with_home().with([running("web", 100, "a")]);
    assert_refused(&world, "below its minimum", |world| world.groups[0].min = 1);
    assert_refused(&world, "not ours", |world| world.instance("a").protected = true);
    assert_refused(&world, "die with its node", |world| world.objects.push(running("late", 1, "a")));
    assert_refused(&world, "nothing would replace", |world| _ = world.edit("web", Edits::bare));
    assert_refused(&world, "budget", |world| world.objects.push(budget("web", 1, 1, 1)));
    assert_refused(&world, "does not fit", |world| _ = world.edit("home", |node| node.tainted("closed")));
    let volume = bound_claim("data", "local", one_of(HOSTNAME, &["a"]));
    assert_refused(&world, "no consent", |world| world.objects.extend(volume));
}

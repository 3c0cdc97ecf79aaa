//! Maxima and minima.

use tidewater_core::settings::Bounds;
use tidewater_provider::SharedLimit;

use crate::prelude::*;

/// One full node, and five pods that need a node each.
fn crowded() -> World {
    World::new([pool()]).nodes("pool", &["a"]).with([running("db", 4000, "a")]).with(replicas("web", 5, 3000))
}

#[track_caller]
fn assert_stops(mut world: World, bought: &str, limit: Limit) -> Plan {
    let plan = world.plan();
    assert_eq!(plan.bought(), bought);
    assert_eq!((plan.outcome("web-4"), plan.obstacle("web-4")), (Outcome::Unserved, Some(Obstacle::Limit(limit))));
    plan
}

#[test]
fn a_groups_maximum_counts_booting_instances() {
    let mut world = crowded();
    world.groups[0].max = 3;
    world.launch("pool", "booting");
    assert_stops(world, "1 pool", Limit::GroupSize(3));
}

#[test]
fn cluster_totals_count_nodes_outside_the_groups() {
    let limited = |edit: fn(&mut Settings)| crowded().with_home().with([running("big", 64_000, "home")]).set(edit);
    let plan = assert_stops(limited(|it| it.limits.max_nodes = Some(4)), "2 pool", Limit::Nodes(4));
    assert!(plan.notes(NoticeKind::MaxNodesReached));
    assert_stops(limited(|it| it.limits.cores.max = Some(79)), "2 pool", Limit::Cores(79));
    assert_stops(limited(|it| it.limits.memory_gib.max = Some(160)), "3 pool", Limit::MemoryGib(160));
}

#[test]
fn gpus_are_limited_by_type() {
    let mut world = crowded();
    world.groups[0] = pool().having(GPU, 2).labelled("accelerator", "t4");
    world.settings.limits.gpus.insert("t4".to_owned(), Bounds { min: 0, max: Some(5) });
    world.settings.limits.gpus.insert("a100".to_owned(), Bounds { min: 0, max: Some(0) });
    world.terminate("a").delete("a");
    assert_stops(world, "2 pool", Limit::Gpus("t4".to_owned(), 5));
}

#[test]
fn the_price_cap_may_be_met_exactly_and_refuses_what_has_no_price() {
    let mut world = crowded().set(|it| it.limits.max_monthly_price = Some(2190.0));
    assert_stops(world.clone(), "2 pool", Limit::MonthlyPrice(2190.0));
    world.groups[0] = pool().priced(None);
    assert_stops(world, "", Limit::UnknownPrice);
}

#[test]
fn a_provider_that_was_never_listed_stops_others_only_under_a_cap() {
    let mut world = crowded();
    world.situation.accounts.push(tidewater_core::Account { name: "silent".to_owned(), ..Default::default() });
    assert_eq!(world.plan().bought(), "5 pool");
    assert_stops(world.set(|it| it.limits.max_nodes = Some(99)), "", Limit::Uncounted("silent".to_owned()));
}

#[test]
fn one_plan_buys_only_so_many() {
    assert_stops(crowded().set(|it| it.scale_up.max_nodes_per_plan = Some(2)), "2 pool", Limit::PerPlan(2));
}

#[test]
fn a_full_network_is_a_limit_for_all_its_groups() {
    let mut world = crowded();
    world.groups.push(group("other", 4, 2.0));
    let groups = vec!["pool".to_owned(), "other".to_owned()];
    world.shared_limits.push(SharedLimit { name: "network".to_owned(), groups, most: 3 });
    assert_stops(world, "2 pool", Limit::Shared("network".to_owned()));
}

#[test]
fn scarce_nodes_go_to_the_highest_priority() {
    let pods = [pending("low", 4000), pending("high", 3000).with("spec.priority", 100)];
    let plan = World::new([pool().sized(0, 1)]).with(pods).plan();
    assert_eq!(plan.purchases[0].loads, [[key("high")]]);
}

#[test]
fn a_minimum_is_bought_only_when_enforced_and_counts_other_purchases() {
    let mut world = World::new([pool().sized(3, 10)]).with([pending("web", 100)]);
    assert_eq!(world.plan().bought(), "1 pool");
    world.settings.scale_up.enforce_min_size = true;
    let plan = world.act();
    let purchases: Vec<_> = plan.purchases.iter().map(|it| (it.cause, it.size, it.count)).collect();
    assert_eq!(purchases, [(PurchaseCause::Pods, 0, 1), (PurchaseCause::Minimum, 1, 2)]);
    assert_eq!(world.plan().bought(), "");
}

#[test]
fn an_enforced_minimum_serves_pods_before_another_group_is_bought() {
    let world = World::new([pool().sized(1, 10), group("cheap", 4, 0.5)]).with([pending("web", 100)]);
    assert_eq!(world.set(|it| it.scale_up.enforce_min_size = true).plan().bought(), "1 pool");
}

#[test]
fn a_halt_stops_purchases() {
    let mut world = crowded();
    world.situation.halt = Some(Halt::Paused);
    assert_eq!(world.plan().outcome("web-0"), Outcome::Halted { halt: Halt::Paused });
    let mut empty = World::new([pool()]).with([pending("web", 100)]).set(|it| it.scale_up.from_zero = false);
    assert_eq!(empty.plan().halt, Some(Halt::NoReadyNode));
}

#[test]
fn unready_nodes_halt_scaling_only_if_they_are_ours() {
    let names = ["b", "c", "d", "e"];
    let mut world = crowded().nodes("pool", &names);
    names.iter().for_each(|name| _ = world.edit(name, |node| node.ready(false)));
    assert_eq!(world.clone().plan().halt, Some(Halt::Unhealthy { unready: 4, total: 5 }));
    names.iter().for_each(|name| _ = world.terminate(name));
    assert_eq!(world.plan().bought(), "5 pool");
}

//! Spare room, on the way up and on the way down.

use tidewater_provider::Headroom;

use crate::prelude::*;

/// A group that keeps empty nodes, and room for pods of a core.
pub fn keeping(nodes: u32, slots: u32, group: Group) -> Group {
    Group { headroom: Headroom { nodes, slots, cpu: Quantity::from_units(1), ..Headroom::default() }, ..group }
}

#[test]
fn spare_nodes_are_bought_once_and_kept() {
    let mut world = World::new([keeping(2, 0, pool())]);
    let plans = world.run_for(3);
    assert_eq!((plans.len(), plans[0].bought().as_str()), (1, "2 pool"));
    assert_eq!(plans[0].purchases[0].cause, PurchaseCause::Headroom);
    assert_eq!(world.plan().fate("new-1"), Fate::Kept(Keep::Headroom));
}

#[test]
fn a_spare_that_a_pod_takes_is_replaced_at_once() {
    let plan = World::new([keeping(1, 0, pool())]).nodes("pool", &["a"]).with([pending("web", 100)]).plan();
    assert_eq!((plan.outcome("web"), plan.bought().as_str()), (Outcome::Fits { node: "a".to_owned() }, "1 pool"));
}

#[test]
fn a_pod_that_fits_a_busy_node_is_not_planned_onto_the_spare() {
    let world = World::new([keeping(1, 0, pool())]).nodes("pool", &["a", "b"]);
    assert_eq!(world.with([running("db", 2500, "b"), pending("web", 100)]).plan().bought(), "");
}

#[test]
fn slots_count_the_whole_ones_on_each_node() {
    let with_slots = |slots| {
        let pods = [running("db-a", 2500, "a"), running("db-b", 2500, "b")];
        World::new([keeping(0, slots, pool())]).nodes("pool", &["a", "b"]).with(pods).plan().bought()
    };
    assert_eq!([2, 3, 7].map(with_slots), ["", "1 pool", "2 pool"]);
}

#[test]
fn scale_down_stops_at_the_headroom() {
    let removed = |nodes, slots| {
        let world = World::new([keeping(nodes, slots, pool())]).nodes("pool", &["a", "b", "c"]);
        world.with([running("web", 1000, "a")]).plan_when_due().removals.len()
    };
    assert_eq!([removed(0, 3), removed(0, 4), removed(0, 8), removed(1, 0)], [2, 1, 0, 1]);
}

#[test]
fn headroom_yields_to_limits_and_a_slot_that_fits_no_node_buys_none() {
    assert_eq!(World::new([keeping(5, 0, pool().sized(0, 2))]).plan().bought(), "2 pool");
    let mut group = keeping(0, 1, pool());
    group.headroom.cpu = Quantity::from_units(5);
    assert_eq!(World::new([group]).plan().bought(), "");
}

#[test]
fn a_cordoned_node_is_no_spare() {
    let mut world = World::new([keeping(1, 0, pool())]).nodes("pool", &["a"]);
    assert_eq!(world.edit("a", |node| node.with("spec.unschedulable", true)).plan().bought(), "1 pool");
}

#[test]
fn spare_nodes_that_come_cordoned_are_bought_only_twice() {
    let mut world = World::new([keeping(1, 0, pool())]).set(|it| it.scale_down.enabled = false);
    for _ in 0..10 {
        world.act();
        let newest = world.instances.last().unwrap().name.clone();
        world.join().edit(&newest, |node| node.with("spec.unschedulable", true)).wait(1);
    }
    assert!(world.instances.len() == 2 && world.plan().notes(NoticeKind::HeadroomInVain));
}

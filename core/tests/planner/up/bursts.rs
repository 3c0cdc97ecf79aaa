//! Large purchases are made for the way that the real scheduler fills nodes.

use crate::prelude::*;

fn large_pool() -> Group {
    group("large", 16, 1.0).sized(0, 100)
}

fn apart(app: &'static str, count: usize, millicores: i64) -> impl Iterator<Item = Value> {
    replicas(app, count, millicores).map(move |pod| avoiding(pod, term(app, HOSTNAME)))
}

fn slack(plan: &Plan) -> u32 {
    plan.purchases.iter().filter(|purchase| purchase.cause == PurchaseCause::Slack).map(|purchase| purchase.count).sum()
}

/// Ten nodes hold these, but the early pods, once spread, leave room on none for a late one that keeps apart.
fn burst(late_first: bool) -> World {
    let early = replicas("early", 130, 1000).map(|pod| pod.created(-30));
    let late = apart("late", 7, 4000).map(|pod| pod.created(if late_first { -60 } else { -1 }));
    World::new([large_pool(), group("small", 4, 0.5).sized(0, 100)]).with(early).with(late)
}

#[test]
fn slack_is_bought_only_where_it_is_cheaper_than_a_second_round() {
    let (in_order, reversed) = (burst(false).plan(), burst(true).plan());
    assert_eq!((slack(&in_order), slack(&reversed)), (1, 0), "{}", in_order.bought());
}

#[test]
fn pods_that_keep_apart_take_places_on_nodes_that_are_coming() {
    let mut world = World::new([large_pool()]).with(replicas("first", 64, 1000));
    assert_eq!(world.act().bought(), "4 large");
    assert_eq!(world.with(apart("apart", 5, 1000)).plan().bought(), "1 large");
}

#[test]
fn apps_that_keep_apart_and_spread_share_nodes_however_they_arrive() {
    for (replicas, apps_at_once) in [(10, 1), (100, 10), (100, 4)] {
        let pools = ["east", "west"].map(|zone| group(zone, 8, 1.0).sized(0, 500).labelled(ZONE, zone));
        let mut world = World::new(pools).nodes("east", &["a"]).nodes("west", &["b"]);
        world = world.with([running("old-a", 8000, "a"), running("old-b", 8000, "b")]);
        let mut bought = 0;
        for apps in ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"].chunks(apps_at_once) {
            world = world.with(apps.iter().flat_map(|app| apart(app, replicas, 1100)).map(|pod| pod.spread_over(ZONE)));
            bought += world.act().purchases.iter().map(|purchase| purchase.count).sum::<u32>();
        }
        let fewest = (10 * replicas as u32).div_ceil(7);
        assert!(bought <= fewest + 1, "{bought} nodes for {replicas} replicas, {apps_at_once} apps at once");
    }
}

#[test]
fn a_mix_that_wins_its_first_nodes_and_loses_in_all_gives_way_to_one_kind() {
    let sized = |app, count, cpu, memory| replicas(app, count, cpu).map(move |pod| pod.asking("memory", memory));
    let world = World::new([large_pool(), group("medium", 8, 0.55).sized(0, 100)]);
    let mut world = world.with(sized("cache", 25, 2000, "7Gi")).with(sized("worker", 50, 1500, "1Gi"));
    assert_eq!(world.plan().bought(), "9 large", "node by node, the choice is 8 large and 2 medium");
}

//! Seeded random worlds.

use fastrand::Rng;
use tidewater_core::settings::ExpanderName::*;
use tidewater_sim::{Effect, Taint};

use crate::generate;
use crate::headroom::keeping;
use crate::prelude::*;

const ZONES: [&str; 3] = ["a", "b", "c"];

/// Runs a property on `usual` seeds, or on those that `PLANNER_SEEDS=FROM..TO` gives, and names those that fail.
pub fn for_seeds(usual: u64, property: impl Fn(u64) + std::panic::RefUnwindSafe) {
    let seeds = std::env::var("PLANNER_SEEDS").map_or(0..usual, |range| {
        let (from, to) = range.split_once("..").expect("PLANNER_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let failed: Vec<_> = seeds.filter(|seed| std::panic::catch_unwind(|| property(*seed)).is_err()).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

pub fn pick<T: Clone>(rng: &mut Rng, menu: &[T]) -> T {
    menu[rng.usize(..menu.len())].clone()
}

fn chance(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(..100) < percent
}

fn any_group(rng: &mut Rng, name: &str) -> Group {
    let cores = pick(rng, &[2, 4, 4, 8]);
    let mut group = group(name, cores, cores as f64 * f64::from(rng.u8(2..8)) / 4.0)
        .sized(pick(rng, &[0, 0, 0, 1]), pick(rng, &[2, 5, 30, 30]))
        .labelled(ZONE, pick(rng, &ZONES))
        .labelled("disk", pick(rng, &["ssd", "hdd"]));
    if chance(rng, 15) {
        group = group.template(|it| it.taints.push(Taint::new("dedicated", "x", Effect::NoSchedule)));
    }
    if chance(rng, 20) {
        let (id, price) = (format!("{name}-fallback"), Some(Price::hourly(rng.u8(1..20).into(), "EUR")));
        group = group.clone().or_else(Offering { id, price, ..group.labelled(ZONE, "c").offerings.remove(0) });
    }
    if chance(rng, 15) {
        group = keeping(rng.u32(..2), rng.u32(..4), group);
    }
    if rng.bool() { group.billed_hourly() } else { group }
}

/// Groups and settings, with nothing running.
fn any_empty_world(rng: &mut Rng) -> World {
    let mut world = World::new((0..rng.usize(1..=4)).map(|number| any_group(rng, &format!("g{number}"))));
    world.situation.seed = rng.u64(..);
    world.situation.priorities = Some("5: [g1]\n-5: [g0, g2]".to_owned());
    let Settings { limits, scale_up, scale_down, consolidation, .. } = &mut world.settings;
    scale_up.expanders = vec![if rng.bool() { Cheapest } else { pick(rng, &[LeastWaste, MostPods, Priority, Random]) }];
    (scale_up.balancing.enabled, scale_up.enforce_min_size) = (chance(rng, 30), chance(rng, 30));
    limits.max_nodes = chance(rng, 15).then(|| rng.u32(3..20));
    limits.cores.max = chance(rng, 15).then(|| rng.u32(8..80));
    limits.memory_gib.min = pick(rng, &[0, 0, 0, 12]);
    limits.max_monthly_price = chance(rng, 15).then(|| f64::from(rng.u32(5..60)) * 730.0);
    scale_down.max_parallel_drains = pick(rng, &[1, 10]);
    consolidation.enabled = rng.bool();
    world
}

fn any_app(rng: &mut Rng, number: usize) -> Vec<Value> {
    let (app, kind, zone) = (format!("app{number}"), rng.u8(..16), pick(rng, &ZONES));
    let memory = pick(rng, &["128Mi", "512Mi", "1Gi", "3Gi"]);
    let pods = replicas(&app, rng.usize(1..8), pick(rng, &[100, 250, 500, 900, 1500, 3000])).map(|pod| match kind {
        0 => avoiding(pod, term(&app, HOSTNAME)),
        1 => pod.spread_over(ZONE),
        2 => pod.spread_over(HOSTNAME),
        3 => pod.selecting(ZONE, zone),
        4 => pod.near("app0", ZONE),
        5 => pod.with("spec.tolerations", json!([{"key": "dedicated", "operator": "Exists"}])),
        6 => pod.annotated(names::SAFE_TO_EVICT, "false"),
        7 => pod.bare(),
        _ => pod,
    });
    let mut objects: Vec<_> = pods.map(|pod| pod.asking("memory", memory)).collect();
    let count = objects.len() as i32;
    objects.extend(chance(rng, 25).then(|| budget(&app, count - rng.i32(0..=1), count, count)));
    objects
}

/// Everyday apps, all pending.
pub fn everyday(rng: &mut Rng) -> World {
    let apps: Vec<_> = (0..rng.usize(1..7)).flat_map(|number| any_app(rng, number)).collect();
    any_empty_world(rng).with(apps).with(chance(rng, 30).then(|| daemon_set("logs", 100)))
}

/// The same once it has run for a while, with some pods gone and others pending.
pub fn lived_in(rng: &mut Rng) -> World {
    let mut world = everyday(rng);
    world.act();
    world.join().schedule().wait(20).objects.retain(|object| object["kind"] != "Pod" || chance(rng, 60));
    world.with((10..rng.usize(10..14)).flat_map(|number| any_app(rng, number)).collect::<Vec<_>>())
}

/// One of the simulator's clusters, which mix every scheduling feature, with most of its nodes in groups.
pub fn intricate(rng: &mut Rng) -> World {
    let mut world = any_empty_world(rng);
    world.settings.scale_down.skip_nodes_with_custom_controller_pods = false;
    // The generated nodes are not what their groups' templates say, and must not correct them.
    world.plan();
    world.groups.iter_mut().for_each(|group| group.revision = "new".to_owned());
    for object in generate::cluster(rng.u64(..), pick(rng, &[0, 12, 40])) {
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        let object = match object["kind"].as_str().unwrap() {
            "PriorityClass" | "RuntimeClass" => continue,
            "Node" => {
                if chance(rng, 80) {
                    let offering = pick(rng, &world.groups).name;
                    world.launch(&offering, &name).created = Some(minute(-rng.i64(20..200)));
                }
                object.ready(chance(rng, 90))
            }
            "Pod" if generate::is_probe(&object) => {
                object.with("status.conditions", pending("any", 0)["status"]["conditions"].take())
            }
            "Pod" if chance(rng, 90) => object.owned_by("example.com/v1", "Runner", "any"),
            _ => object,
        };
        world.objects.push(object);
    }
    world
}

//! No value from a cluster or a cloud makes the planner panic, hang or write a plan that cannot be read.

use fastrand::Rng;
use jiff::Timestamp;
use tidewater_provider::Instance;

use crate::headroom::keeping;
use crate::prelude::*;
use crate::random::{for_seeds, lived_in, pick};

const AMOUNTS: [&str; 7] = ["0", "-1", "1n", "9223372036854775807", "-9223372036854775808", "8Ei", "1e30"];
const NUMBERS: [f64; 7] = [0.0, -1.0, f64::NAN, f64::INFINITY, f64::MAX, f64::MIN_POSITIVE, 1e300];
const TIMES: [Timestamp; 3] = [Timestamp::MIN, Timestamp::UNIX_EPOCH, Timestamp::MAX];
const WAITS: [Duration; 3] = [Duration::ZERO, Duration::from_nanos(1), Duration::MAX];
const RESOURCES: [&str; 4] = ["cpu", "memory", "pods", GPU];

fn distort_object(rng: &mut Rng, object: Value) -> Value {
    let (resource, amount, time) = (pick(rng, &RESOURCES), pick(rng, &AMOUNTS), json!(pick(rng, &TIMES)));
    let count = pick(rng, &[i32::MIN, -1, i32::MAX]);
    match (object["kind"].as_str().unwrap(), rng.u8(..6)) {
        (_, 0) => object.with("metadata.creationTimestamp", time),
        ("Pod", 1) => object.with("metadata.deletionTimestamp", time),
        ("Pod", 2) => object.with("spec.terminationGracePeriodSeconds", pick(rng, &[i64::MIN, i64::MAX])),
        ("Pod", 3) => object.with("spec.priority", count).annotated(names::POD_SCALE_UP_DELAY, "2562047h"),
        ("Pod", _) => object.asking(resource, amount),
        ("Node", 1) => object.with("status.conditions", json!([{"type": "Ready", "lastTransitionTime": time}])),
        ("Node", _) => {
            let mut node = object;
            node["status"][pick(rng, &["capacity", "allocatable"])][resource] = amount.into();
            node
        }
        ("PodDisruptionBudget", _) => object.with("status.disruptionsAllowed", count),
        _ => object,
    }
}

fn distort_group(rng: &mut Rng, group: &mut Group) {
    let amount: Quantity = pick(rng, &AMOUNTS).parse().unwrap();
    let (wait, count, options) = (Some(pick(rng, &WAITS)), pick(rng, &[0, u32::MAX]), &mut group.options);
    match (rng.u8(..10), group.offerings.first_mut()) {
        (0, _) => (group.min, group.max) = (count, pick(rng, &[0, u32::MAX])),
        (1, _) => (group.headroom.slots, group.headroom.cpu) = (count, amount),
        (2, _) => group.billing_period = wait,
        (3, _) => (options.unneeded_time, options.unready_time) = (wait, wait),
        (4, _) => options.provision_time = wait,
        (5, _) => options.utilization_threshold = Some(pick(rng, &NUMBERS)),
        (6, _) => group.offerings.clear(),
        (7, Some(first)) => drop(first.template.allocatable.insert(pick(rng, &RESOURCES).to_owned(), amount)),
        (8, Some(first)) => drop(first.template.capacity.insert(pick(rng, &RESOURCES).to_owned(), amount)),
        (_, first) => first.into_iter().for_each(|it| it.price = Some(Price::hourly(pick(rng, &NUMBERS), "EUR"))),
    }
}

fn distort_instance(rng: &mut Rng, instance: &mut Instance) {
    match rng.u8(..4) {
        0 => instance.created = rng.bool().then(|| pick(rng, &TIMES)),
        1 => instance.price = Some(Price { hourly: pick(rng, &NUMBERS), monthly: 1.0, currency: "EUR".to_owned() }),
        2 => instance.offering.clear(),
        _ => instance.group.clear(),
    }
}

#[test]
fn extreme_values_give_a_readable_plan() {
    for_seeds(100, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let mut world = lived_in(rng).set(|it| it.scale_up.max_nodes_per_plan = Some(50));
        for _ in 0..3 {
            for object in &mut world.objects {
                if rng.u8(..8) == 0 {
                    *object = distort_object(rng, object.take());
                }
            }
            let group = rng.usize(..world.groups.len());
            distort_group(rng, &mut world.groups[group]);
            if let Some(instance) = world.instances.get_mut(rng.usize(..8)) {
                distort_instance(rng, instance);
            }
            let (plan, ..) = world.plan_unchecked();
            assert_eq!(serde_json::from_value::<Plan>(json!(plan)).unwrap(), plan);
            tidewater_core::Memory::from_stored(&world.situation.memory.to_stored()).unwrap();
            assert!(plan.next_due.is_none_or(|due| due > plan.at));
            world.situation.now = if rng.u8(..8) == 0 { pick(rng, &TIMES) } else { minute(rng.i64(20..200)) };
        }
    });
}

#[test]
fn boundless_wishes_stop_at_the_limit_for_one_plan() {
    let boundless = |min| pool().sized(min, u32::MAX);
    for group in [boundless(u32::MAX), keeping(u32::MAX, 0, boundless(0)), keeping(0, u32::MAX, boundless(0))] {
        let mut world = World::new([group]).set(|it| it.scale_up.enforce_min_size = true);
        assert_eq!(world.plan_unchecked().0.bought(), "1000 pool");
    }
}

#[test]
fn a_nonsensical_price_is_no_price_and_a_free_node_wins() {
    for hourly in [f64::NAN, -1.0, f64::MAX] {
        let plan = World::new([group("odd", 4, hourly)]).with(replicas("web", 2, 4000)).plan();
        assert_eq!((plan.bought().as_str(), &plan.purchases[0].price), ("2 odd", &None));
    }
    assert_eq!(World::new([pool(), group("free", 4, 0.0)]).with([pending("web", 100)]).plan().bought(), "1 free");
}

#[test]
fn a_world_with_nothing_to_buy_leaves_pods_unserved() {
    for groups in [vec![], vec![Group { offerings: Vec::new(), ..pool() }]] {
        assert_eq!(World::new(groups).with([pending("web", 100)]).plan().outcome("web"), Outcome::Unserved);
    }
}

//! Seeded changes to JSON objects, for fuzzing what reads them. The tests of the `files` crate share this.

use std::panic::{self, RefUnwindSafe};

use fastrand::Rng;
use serde_json::{Value, json};

const QUANTITIES: [&str; 12] = [
    "1e4294967299",
    "1e-4294967299",
    "1e9223372036854775807",
    "9223372036854775807",
    "9223372036854775807m",
    "4611686018427387904",
    "8Ei",
    "-8Ei",
    "-1",
    "0",
    "1n",
    "1",
];
const TIMES: [&str; 7] = [
    "9999-12-31T23:59:59Z",
    "9999-12-30T21:59:59Z",
    "10000-01-01T22:59:59Z",
    "0000-01-01T00:00:00Z",
    "-0001-12-31T23:00:00Z",
    "1970-01-01T00:00:00Z",
    "2262-04-12T00:00:00Z",
];
const WORDS: [&str; 8] = ["", "FromTheFuture", "4294967295%", "-1%", "9223372036854775807", "a/b/c", "é\n\u{0}", "*"];
const QUANTITY_MAPS: [&str; 6] = ["requests", "limits", "allocatable", "capacity", "overhead", "allocatedResources"];
/// Fields that are seldom written, by the kind that has them, each with a value of its type.
const RARE_FIELDS: [(&str, &str, &str, &str); 8] = [
    ("", "metadata", "creationTimestamp", r#""2020-01-01T00:00:00Z""#),
    ("", "metadata", "deletionTimestamp", r#""2020-01-01T00:00:00Z""#),
    ("", "metadata", "deletionGracePeriodSeconds", "1"),
    ("", "metadata", "generation", "1"),
    ("Pod", "spec", "terminationGracePeriodSeconds", "1"),
    ("Pod", "spec", "priority", "1"),
    ("Pod", "spec", "overhead", r#"{"cpu": "1", "memory": "1", "example.com/gpu": "1"}"#),
    ("PodDisruptionBudget", "status", "disruptedPods", r#"{"web": "2020-01-01T00:00:00Z"}"#),
];

/// Runs a property on `usual` seeds, or on those that `FUZZ_SEEDS=FROM..TO` gives, and names those that fail.
pub fn for_seeds(usual: u64, property: impl Fn(&mut Rng) + RefUnwindSafe) {
    let seeds = std::env::var("FUZZ_SEEDS").map_or(0..usual, |range| {
        let bounds = range.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
        bounds.expect("FUZZ_SEEDS is FROM..TO")
    });
    let fails = |seed: &u64| panic::catch_unwind(|| property(&mut Rng::with_seed(*seed))).is_err();
    let failed: Vec<u64> = seeds.filter(fails).take(10).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

fn pick<T: Clone>(rng: &mut Rng, menu: &[T]) -> T {
    menu[rng.usize(..menu.len())].clone()
}

/// Changes about one value in `rarity` to a null or to an extreme of its own type. The object must still decode.
pub fn stretch(object: &mut Value, rarity: u32, rng: &mut Rng) {
    let kind = object["kind"].take();
    for (of_kind, part, field, example) in RARE_FIELDS {
        let takes_fields = object[part].is_object() || object[part].is_null();
        if takes_fields && (of_kind.is_empty() || kind == of_kind) && rng.u32(..rarity) == 0 {
            object[part][field] = serde_json::from_str(example).expect("the example is JSON");
            stretch_value(&mut object[part][field], [part, field], 1, rng);
        }
    }
    for (field, value) in object.as_object_mut().into_iter().flatten() {
        stretch_value(value, ["", field], rarity, rng);
    }
    object["kind"] = kind;
}

fn stretch_value(value: &mut Value, [parent, field]: [&str; 2], rarity: u32, rng: &mut Rng) {
    let is_quantity = QUANTITY_MAPS.contains(&parent) || ["capacity", "maximumVolumeSize"].contains(&field);
    let is_time = value.as_str().is_some_and(|text| text.ends_with('Z') && text.contains(':'));
    // Text outnumbers the rest, and changing it mostly just cuts the object loose from the others.
    let odds = if is_quantity || is_time || value.is_number() { rarity } else { rarity * 8 };
    let is_chosen = rng.u32(..odds) == 0;
    match value {
        _ if rng.u32(..rarity * 16) == 0 => *value = Value::Null,
        Value::Object(fields) => fields.iter_mut().for_each(|(key, it)| stretch_value(it, [field, key], rarity, rng)),
        Value::Array(items) => items.iter_mut().for_each(|item| stretch_value(item, [parent, field], rarity, rng)),
        _ if !is_chosen => {}
        Value::String(_) if is_quantity => *value = pick(rng, &QUANTITIES).into(),
        Value::String(_) if is_time => *value = pick(rng, &TIMES).into(),
        Value::String(_) => *value = pick(rng, &WORDS).into(),
        Value::Number(_) => *value = extreme_number(rng),
        Value::Bool(truth) => *truth = !*truth,
        Value::Null => {}
    }
}

fn extreme_number(rng: &mut Rng) -> Value {
    let numbers = json!([0, -1, i32::MIN, i32::MAX, u32::MAX, i64::MIN, i64::MAX, u64::MAX, 1e30, -1e30]);
    numbers[rng.usize(..10)].clone()
}

/// Replaces one value, at any depth, with something of any type. The object may no longer decode.
pub fn damage(value: &mut Value, rng: &mut Rng) {
    let children: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(child) = rng.choice(children).filter(|_| rng.u8(..12) > 0) {
        return damage(child, rng);
    }
    *value = match rng.u8(..8) {
        0 => pick(rng, &QUANTITIES).into(),
        1 => pick(rng, &TIMES).into(),
        2 => pick(rng, &WORDS).into(),
        3 => extreme_number(rng),
        4 => json!([value, value]),
        5 => json!({"name": value}),
        _ => pick(rng, &[json!(null), json!([]), json!({}), json!(true), json!(0.5), json!([null])]),
    };
}

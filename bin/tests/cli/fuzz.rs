//! Seeded command lines of odd values. The program must answer each with a result or an error, never with a panic.

use fastrand::Rng;

use crate::{output_of, tidewater};

const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/fixtures/shop.yaml");
const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/fixtures/snapshot-format-1.json");

const SWITCHES: &[&str] = &["true", "false"];
const INTEGERS: &[&str] =
    &["0", "1", "-1", "2147483647", "4294967295", "4294967296", "9223372036854775807", "-9223372036854775808"];
const NUMBERS: &[&str] = &["0", "1", "-0", "-1", "0.999999999999999999", "1e308", "5e-324", "NaN", "inf"];
const DURATIONS: &[&str] = &["0", "1ns", "1h", "2562047h47m16.854775807s", "2562048h", "-1s"];
/// None of them names a host.
const TEXTS: &[&str] = &[
    "",
    ":",
    "::::",
    ",",
    "=",
    "é\n\u{1b}[2J",
    "--",
    "0:18446744073709551615",
    "9:1",
    "gpu:0:4294967296",
    "2147483647:4294967295,-2147483648:0",
    "0:4294967295:cx33:fsn1:a",
    "5:1:::",
    "Mon-Sun 24:00-00:00",
    "hetzner",
];

/// A flag, with values of the type that it takes.
struct Flag {
    name: String,
    values: &'static [&'static str],
}

/// The flags that have an effect, from the manual that the program prints.
fn flags() -> Vec<Flag> {
    let mut flags = Vec::new();
    for row in output_of(&mut tidewater(&["flags"])).lines().filter(|line| line.starts_with("| `--")) {
        let [_, names, takes, fate, ..] = row.split('|').map(str::trim).collect::<Vec<_>>()[..] else { continue };
        let values = match takes {
            "switch" => SWITCHES,
            "integer" => INTEGERS,
            "number" => NUMBERS,
            "duration" => DURATIONS,
            _ => TEXTS,
        };
        let names = names.split(", ").filter(|_| !fate.starts_with("No effect"));
        flags.extend(names.map(|name| Flag { name: name.trim_matches('`').to_owned(), values }));
    }
    assert!(flags.len() > 50, "the manual's tables have changed their form");
    flags
}

/// Runs the `usual` number of seeds, or those that `FUZZ_SEEDS=FROM..TO` gives. Some of the command lines must work.
fn run_seeds(usual: u64, command_line: impl Fn(&mut Rng) -> Vec<String>) {
    let seeds = std::env::var("FUZZ_SEEDS").map_or(0..usual, |range| {
        let bounds = range.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
        bounds.expect("FUZZ_SEEDS is FROM..TO")
    });
    let (mut worked, mut failures) = (0, Vec::new());
    for seed in seeds {
        let words = command_line(&mut Rng::with_seed(seed));
        let output = tidewater(&[]).args(&words).output().expect("the program starts");
        let error = String::from_utf8_lossy(&output.stderr);
        match output.status.code() {
            Some(0) => worked += 1,
            Some(1 | 2) if !error.is_empty() && !error.contains("panicked") => {}
            _ => failures.push(format!("{words:?} ended with {}: {error}", output.status)),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(worked > 0, "every command line was refused");
}

fn pick<'a, T>(rng: &mut Rng, menu: &'a [T]) -> &'a T {
    &menu[rng.usize(..menu.len())]
}

#[test]
fn any_flag_takes_or_refuses_any_value_in_any_syntax() {
    let flags = flags();
    run_seeds(100, |rng| {
        let mut words = vec!["config".to_owned(), format!("--output={}", pick(rng, &["toml", "yaml", "json"]))];
        for _ in 0..rng.u8(1..3) {
            let Flag { name, values } = pick(rng, &flags);
            let values = if rng.u8(..4) == 0 { pick(rng, &flags).values } else { values };
            let value = pick(rng, values);
            match rng.u8(..12) {
                0 => words.push(name.clone()),
                1 => words.push(format!("{}={value}", &name[1..])),
                2 => words.push(format!("{}{value}", &name[..rng.usize(..name.len())])),
                3..6 => words.extend([name.clone(), (*value).to_owned()]),
                _ => words.push(format!("{name}={value}")),
            }
        }
        words
    });
}

/// Flags that take text are left out, since some of those name a cluster or a cloud to read.
#[test]
fn a_plan_is_made_under_any_numbers_that_the_flags_take() {
    let flags: Vec<Flag> = flags().into_iter().filter(|flag| flag.values != TEXTS).collect();
    run_seeds(40, |rng| {
        let mut words = ["plan", "--snapshot", SNAPSHOT].map(str::to_owned).to_vec();
        if rng.bool() {
            words.extend(["-f", SHOP].map(str::to_owned));
        }
        for _ in 0..rng.u8(1..4) {
            let Flag { name, values } = pick(rng, &flags);
            words.push(format!("{name}={}", pick(rng, values)));
        }
        words
    });
}

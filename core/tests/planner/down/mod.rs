//! Scale-down.

mod budgets;
mod drain_rules;
mod judge;
mod room;
mod surges;
mod timers;
mod volumes;

use crate::prelude::*;

/// The node `a`, and a roomy `home` for its pods.
fn with_room(objects: impl IntoIterator<Item = Value>) -> World {
    World::new([pool()]).nodes("pool", &["a"]).with_home().with(objects)
}

/// A small pod on `a`.
fn web() -> Value {
    running("web", 100, "a")
}

/// Why `a` stays once its time is up, or `None` if it goes.
fn keep_of(mut world: World) -> Option<Keep> {
    match world.plan_when_due().fate("a") {
        Fate::Kept(keep) => Some(keep),
        Fate::Removed(_) => None,
        other => panic!("it is {other:?}"),
    }
}

fn blocker_of(world: World) -> Option<Blocker> {
    keep_of(world).map(|keep| match keep {
        Keep::Pod { blocker, .. } => blocker,
        other => panic!("it is kept by {other:?}"),
    })
}

/// What an unneeded node waits for, and until which minute at least.
fn wait_of(plan: &Plan, node: &str) -> (Wait, f64) {
    match plan.fate(node) {
        Fate::Unneeded { due, wait, .. } => (wait, due.duration_since(minute(0)).as_secs_f64() / 60.0),
        other => panic!("{node} is {other:?}"),
    }
}

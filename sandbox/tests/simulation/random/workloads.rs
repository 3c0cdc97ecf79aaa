//! Random workloads.

use fastrand::Rng;
use tidewater_core::names::{HOSTNAME, SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES};
use tidewater_sandbox::{Disk, Workload};

use super::Dice;
use super::setup::{RESERVED, SPECIAL, Setup, ZONES};
use crate::rig::Rig;

pub fn deploy(name: &str, rig: &Rig, setup: &Setup, dice: &mut Rng) {
    let (count, few) = (dice.u32(1..9), dice.u32(1..4));
    let (kind, workload) = match dice.u32(..14) {
        0 | 1 => ("job", Workload::job(name, count, dice.seconds(5..1500))),
        2 => ("bare", Workload::bare(name, 1)),
        3 | 4 => ("network volumes", Workload::stateful_set(name, count, Disk::Network)),
        5 => ("local volumes", Workload::stateful_set(name, few, Disk::Local)),
        6 | 7 => {
            rig.referee.note_consent(name);
            let workload = Workload::stateful_set(name, few, Disk::Local);
            ("disposable volumes", workload.annotated(SAFE_TO_EVICT_LOCAL_VOLUMES, "data"))
        }
        _ => ("deployment", Workload::deployment(name, count)),
    };
    let (cpu, memory) =
        dice.pick(&[(100, 128), (250, 512), (500, 512), (900, 3000), (1500, 1024), (3000, 6500), (9000, 1)]);
    let (place, workload) = constrain(workload.requests(cpu, memory), setup, dice);
    let (grace, budget) =
        (dice.pick(&[0, 5, 30, 30, 30, 700]), dice.pick(&[None, None, None, Some(0), Some(1), Some(1)]));
    let workload = workload.with(|template| template.spec.termination_grace_period_seconds = Some(grace));
    rig.note(format_args!("deploy {name}: {kind}, {cpu}m {memory}Mi, {place}, grace {grace}, budget {budget:?}"));
    rig.sandbox.deploy(budget.into_iter().fold(workload, Workload::max_unavailable));
}

fn constrain(workload: Workload, setup: &Setup, dice: &mut Rng) -> (String, Workload) {
    let (pool, zone) = (dice.pick(&setup.groups).name, dice.pick(&ZONES));
    match dice.u32(..16) {
        0 | 1 => (format!("in {pool}"), workload.selecting("pool", &pool).tolerating(RESERVED)),
        2 => (format!("in {zone}"), workload.selecting(Disk::ZONE, zone)),
        3 => ("one a node".into(), workload.one_per_node()),
        4 => ("spread over zones".into(), workload.spread_over(Disk::ZONE)),
        5 => ("spread over nodes".into(), workload.spread_over(HOSTNAME)),
        6 => ("not to be evicted".into(), workload.annotated(SAFE_TO_EVICT, "false")),
        7 => ("expendable".into(), workload.with(|template| template.spec.priority = -100)),
        8 => ("tolerant".into(), workload.tolerating(RESERVED)),
        9 => ("on special nodes".into(), workload.selecting(SPECIAL, "yes")),
        _ => ("anywhere".into(), workload),
    }
}

//! Random workloads.

use fastrand::Rng;
use tidewater_core::names::{HOSTNAME, SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES};
use tidewater_sandbox::{Disk, Workload};
use tidewater_sim::wire::{EmptyDir, PodVolume, Toleration};

use super::Dice;
use super::setup::{DEDICATED, RESERVED, ROLE, SPECIAL, Setup, ZONES};
use crate::rig::Rig;

pub fn deploy(name: &str, rig: &Rig, setup: &Setup, dice: &mut Rng) {
    let (count, few) = (dice.u32(1..9), dice.u32(1..4));
    let (kind, workload) = match dice.u32(..14) {
        0 | 1 => ("job", Workload::job(name, count, dice.seconds(5..1500))),
        2 => ("bare", Workload::bare(name, 1)),
        3 | 4 => ("network volumes", Workload::stateful_set(name, count, Disk::Network)),
        5 => ("local volumes", Workload::stateful_set(name, few, Disk::Local)),
        6 | 7 => {
            let workload = Workload::stateful_set(name, few, Disk::Local);
            ("disposable volumes", workload.annotated(SAFE_TO_EVICT_LOCAL_VOLUMES, "data"))
        }
        _ => ("deployment", Workload::deployment(name, count)),
    };
    let (kind, workload) = if dice.one_in(5) { rare_kind(name, few, dice) } else { (kind, workload) };
    let (cpu, memory) =
        dice.pick(&[(100, 128), (250, 512), (500, 512), (900, 3000), (1500, 1024), (3000, 6500), (9000, 1)]);
    let (place, workload) = constrain(workload.requests(cpu, memory), setup, dice);
    let (habit, workload) = if dice.bool() { add_habit(workload, dice) } else { ("plain", workload) };
    let (grace, budget) =
        (dice.pick(&[0, 5, 30, 30, 30, 700]), dice.pick(&[None, None, None, Some(0), Some(1), Some(1)]));
    let workload = workload.with(|template| template.spec.termination_grace_period_seconds = Some(grace));
    rig.note(format_args!(
        "deploy {name}: {kind}, {cpu}m {memory}Mi, {place}, {habit}, grace {grace}, budget {budget:?}"
    ));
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

fn rare_kind(name: &str, few: u32, dice: &mut Rng) -> (&'static str, Workload) {
    let set = |disk| Workload::stateful_set(name, few, disk);
    let disposable = |disk| set(disk).annotated(SAFE_TO_EVICT_LOCAL_VOLUMES, "data");
    let scratch = PodVolume { name: "tmp".into(), empty_dir: Some(EmptyDir::default()), ..PodVolume::default() };
    let with_scratch = Workload::deployment(name, few).with(|template| template.spec.volumes.push(scratch));
    match dice.u32(..9) {
        0 | 1 => ("hostPath volumes", set(Disk::HostPath)),
        2 => ("disposable hostPath volumes", disposable(Disk::HostPath)),
        3 => ("local volumes of a zone", set(Disk::LocalInZone)),
        4 => ("network volumes of a driver's zone", set(Disk::NetworkInDriversZone)),
        5 => ("network volumes of a driver's zone, called disposable", disposable(Disk::NetworkInDriversZone)),
        6 => ("disposable volumes", disposable(Disk::Local)),
        7 => ("scratch space", with_scratch),
        _ => ("scratch space in kube-system", with_scratch.in_namespace("kube-system")),
    }
}

/// Something that makes the scheduler treat the pods otherwise than their requests and hard rules suggest.
fn add_habit(workload: Workload, dice: &mut Rng) -> (&'static str, Workload) {
    let soft_taints = Toleration::exists("", "PreferNoSchedule");
    match dice.u32(..10) {
        0 => ("never preempts", workload.with(|template| template.spec.preemption_policy = "Never".into())),
        1 => ("rather apart", workload.preferably_apart()),
        2 => ("rather spread over nodes", workload.preferably_spread_over(HOSTNAME)),
        3 => ("rather spread over zones", workload.preferably_spread_over(Disk::ZONE)),
        4 => ("rather in the west", workload.preferring(Disk::ZONE, "west")),
        5 => ("tolerates soft taints", workload.with(|template| template.spec.tolerations.push(soft_taints))),
        6 => ("tolerates every taint", workload.tolerating("")),
        7 => ("of another scheduler", workload.with(|template| template.spec.scheduler_name = "packer".into())),
        8 => ("needs the undeclared label", workload.selecting(ROLE, "build")),
        _ => ("tolerates the undeclared taint", workload.tolerating(DEDICATED)),
    }
}

//! Single replicas, and trouble in the middle of their surges.

use fastrand::Rng;
use tidewater_core::names::HOSTNAME;
use tidewater_sandbox::{Disk, Workload};
use tidewater_sim::wire::{Kind, Pod};

use super::Dice;
use crate::rig::{Break, Rig, is_released, secs, sleep};

/// Runs for as long as the storm does.
pub async fn stir(rig: Rig, mut dice: Rng) {
    futures::join!(deploy_single_replicas(&rig, dice.fork()), ambush_surges(&rig, dice));
}

/// Each comes with a large pod for company. When that goes, the single replica is left on an underused node.
/// Most are asked to leave their nodes as well.
async fn deploy_single_replicas(rig: &Rig, mut dice: Rng) {
    // Other workloads soon hold most nodes, so the first ones follow each other closely.
    for number in 0..dice.u32(3..9) {
        let (name, company) = (format!("single{number}"), format!("company{number}"));
        rig.sandbox.deploy(Workload::job(&company, 1, dice.seconds(60..600)).requests(1400, 512));
        let workload = Workload::deployment(&name, 1).requests(dice.pick(&[100, 250, 500]), 256);
        let (kind, workload) = match dice.u32(..12) {
            0 => ("recreated", workload.recreating()),
            1 => ("one a node", workload.one_per_node()),
            2 => ("spread over zones", workload.spread_over(Disk::ZONE)),
            3 => ("spread over nodes", workload.spread_over(HOSTNAME)),
            4 => ("at its quota", workload.quota(1)),
            5 => {
                rig.sandbox.add_claim(&name, Disk::Network);
                ("with a volume", workload.mounting(&name))
            }
            _ => ("plain", workload),
        };
        let (budget, workload) = match dice.u32(..5) {
            0 | 1 => ("minAvailable 1", workload.min_available(1)),
            2 => ("maxUnavailable 0", workload.max_unavailable(0)),
            _ => ("no budget", workload),
        };
        rig.note(format_args!("deploy {name}: a single replica, {kind}, {budget}"));
        rig.sandbox.deploy(workload);
        sleep(dice.seconds(if number < 2 { 100..200 } else { 0..900 })).await;
        if let Some(workload) = rig.sandbox.workload(&name).filter(|_| dice.one_in(8)) {
            rig.note(format_args!("fault: new pods of {name} never get ready"));
            rig.sandbox.deploy(workload.never_ready());
        }
        let home = rig.pods_of(&name).pop().map(|pod| pod.spec.node_name);
        if let Some(home) = home.filter(|_| !dice.one_in(3)) {
            rig.ask_for(&home);
        }
    }
}

async fn ambush_surges(rig: &Rig, mut dice: Rng) {
    let mut deltas = rig.sandbox.cluster().with(|store| store.subscribe());
    while let Some(delta) = deltas.recv().await {
        let (Some(old), Some(new)) = delta.views::<Pod>() else { continue };
        let Some(app) = new.metadata.labels.get("app").filter(|_| is_released(new) && !is_released(old)) else {
            continue;
        };
        sleep(dice.seconds(0..4)).await;
        let (replicas, time) = (rig.replicas(), dice.seconds(1..200));
        let what = match dice.u32(..12) {
            0 | 1 => {
                replicas.iter().for_each(|replica| replica.kill_after(dice.u32(..4)));
                "a crash"
            }
            2 => {
                dice.pick(&replicas).terminate(time);
                "SIGTERM"
            }
            3 => {
                dice.pick(&replicas).partition(time);
                "a partition"
            }
            4 => {
                dice.pick(&replicas).break_watch(Kind::Pod, time, Break::Stall);
                "a silent watch"
            }
            5 => {
                rig.sandbox.scale(app, dice.pick(&[0, 2]));
                "scaling"
            }
            6 => {
                let successors = rig.pods_of(app).into_iter().filter(|pod| !is_released(pod));
                rig.sandbox
                    .cluster()
                    .with(|store| successors.for_each(|pod| store.delete_pod(&pod.metadata.key(), Some(secs(0)))));
                "the loss of the new pod"
            }
            _ => continue,
        };
        rig.note(format_args!("fault: {what} in the surge of {app}"));
    }
}

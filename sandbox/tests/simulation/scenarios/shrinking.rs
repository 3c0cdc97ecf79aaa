//! Drains that leave little room to spare.

use fastrand::Rng;
use tidewater_core::Happening;
use tidewater_sandbox::{Disk, Workload};
use tidewater_simulated::SimulatedCloud;

use super::{brisk, fleet, small};
use crate::rig::catalogue::{group, offering};
use crate::rig::{Rig, mins, play, sleep};

/// 200 pods of 20 apps on 60 servers of eight cores, half of them dear.
async fn thin_fleet(rig: &Rig, dice: &mut Rng) -> SimulatedCloud {
    let kinds = [("cheap", "east", 16.0), ("cheap", "west", 16.0), ("dear", "east", 70.0), ("dear", "west", 70.0)];
    let groups =
        kinds.map(|(name, zone, price)| group(&format!("{name}-{zone}"), 60, vec![offering(name, zone, 8, price)]));
    let cloud = rig.add_cloud("a", groups.to_vec());
    let mut numbers: Vec<_> = (0..60).collect();
    dice.shuffle(&mut numbers);
    for (number, group) in numbers.into_iter().zip(groups.iter().cycle()) {
        rig.add_server(&cloud, &group.name, &format!("old-{number}"));
    }
    rig.sandbox.deploy(Workload::daemon_set("agent").requests(100, 128));
    sleep(mins(3)).await;

    for number in 0..20 {
        let cpu = [250, 500, 500, 1000, 1000][dice.usize(..5)];
        let memory = cpu * [1, 2, 4, 4, 8][dice.usize(..5)] / 2;
        let app = Workload::deployment(&format!("app-{number}"), 10).requests(cpu, memory);
        rig.sandbox.deploy(match number % 5 {
            0 => app.one_per_node(),
            1 => app.spread_over(Disk::ZONE),
            _ => app,
        });
    }
    rig.until_all_run(mins(1)).await;
    cloud
}

fn evicted(rig: &Rig) -> usize {
    rig.times_of(|what| matches!(what, Happening::Evicted { error: None, .. })).len()
}

#[test]
fn a_thin_fleet_loses_its_dear_servers_with_few_evictions_and_buys_nothing() {
    for seed in 0..6 {
        play(|rig| async move {
            let cloud = thin_fleet(&rig, &mut Rng::with_seed(seed)).await;
            let mut settings = brisk();
            (settings.scale_down.max_parallel_drains, settings.scale_down.utilization_threshold) = (10, 0.8);
            rig.start(settings);
            sleep(mins(20)).await;
            let fleet = fleet(&cloud);
            assert!(fleet.len() < 25 && fleet.iter().all(|it| it.starts_with("cheap")), "seed {seed}: {fleet:?}");
            assert!(evicted(&rig) <= 170, "seed {seed}: {} evictions", evicted(&rig));
            assert_eq!((rig.pending(), rig.launches().len()), (0, 0), "seed {seed}");
        });
    }
}

#[test]
fn a_drain_that_strands_a_pod_is_called_off_and_nothing_is_bought() {
    play(|rig| async move {
        rig.two_servers(small("web", 2).max_unavailable(1)).await;
        rig.start(brisk());
        rig.until_evicting().await;
        rig.land(Workload::bare("intruder", 1).requests(1600, 64), "busy");
        sleep(mins(30)).await;
        assert_eq!((rig.pending(), rig.launches().len(), rig.terminations().len()), (0, 0, 0));
        assert_eq!((evicted(&rig), rig.removals_begun(), rig.is_tainted("spare")), (2, 1, false));
    });
}

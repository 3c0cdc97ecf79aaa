//! Scenes in which scale-up and scale-down could undo each other for ever, under every scheduler.

use tidewater_provider::{Group, Headroom, Price, Quantity};
use tidewater_sandbox::replay::{Replay, TracedPod};
use tidewater_sandbox::{Boot, Disk, Scoring, Workload};
use tidewater_sim::wire::Toleration;

use super::{brisk, small};
use crate::random::calm;
use crate::rig::catalogue::{group, offering, pool};
use crate::rig::{Rig, hours, mins, play, secs, settings, sleep};

/// Plays a scene, and then lets the churn die away. The day after that may bring only a few more purchases.
fn comes_to_rest(scene: impl AsyncFn(&Rig) + Copy, most_bought: usize) {
    for scoring in [Scoring::Default, Scoring::Packing, Scoring::Random] {
        play(|rig| async move {
            rig.note(format_args!("the scheduler's scoring is {scoring:?}"));
            rig.sandbox.set_scoring(scoring, 1);
            scene(&rig).await;
            if calm::settles(&rig).await {
                sleep(hours(24)).await;
                let bought = rig.launches().len();
                assert!(bought <= most_bought, "{bought} servers were bought under {scoring:?}");
            }
        });
    }
}

fn with_a_spare_node(group: Group) -> Group {
    Group { headroom: Headroom { nodes: 1, ..Headroom::default() }, billing_period: None, ..group }
}

/// A pod on the spare makes scale-up order another. Its node is drained while that boots, and it comes back so late
/// that the new spare is there to take it.
#[test]
fn a_slow_pod_is_not_chased_from_one_spare_node_to_the_next() {
    let scene = async |rig: &Rig| {
        rig.add_cloud("a", vec![with_a_spare_node(Group { max: 3, ..pool("cheap", 8.0) })]);
        let mut settings = brisk();
        settings.scale_down.soft_taints = false;
        rig.start(settings);
        rig.sandbox.on_boot(|_, machine| machine.boot = Boot::taking(secs(90)));
        let set = Workload::stateful_set("db", 1, Disk::Network).requests(900, 3000).max_unavailable(1);
        rig.sandbox.deploy(set.with(|template| template.spec.termination_grace_period_seconds = Some(700)));
        sleep(mins(10)).await;
        rig.sandbox.scale("db", 2);
    };
    comes_to_rest(scene, 12);
}

/// Scale-up may count an expendable pod as taking the spare, because a pending pod never preempts, while scale-down
/// does not.
#[test]
fn a_spare_node_with_an_expendable_pod_is_not_bought_again_and_again() {
    let scene = async |rig: &Rig| {
        let cloud = rig.add_cloud("a", vec![with_a_spare_node(pool("cheap", 8.0))]);
        rig.add_server(&cloud, "cheap", "a");
        rig.sandbox.deploy(small("filler", 1).one_per_node().with(|template| template.spec.priority = -100));
        let giant = Workload::deployment("giant", 1).requests(64_000, 1);
        rig.sandbox.deploy(giant.with(|template| template.spec.preemption_policy = "Never".into()));
        sleep(mins(2)).await;
        rig.start(settings());
    };
    comes_to_rest(scene, 2);
}

/// A busy node with room, a thin one and the spare. The scheduler would rather give the thin one's pod the spare.
async fn thin_node_beside_a_spare(rig: &Rig, workload: Workload) {
    let cloud = rig.add_cloud("a", vec![with_a_spare_node(pool("cheap", 8.0))]);
    rig.add_server(&cloud, "cheap", "thin");
    rig.sandbox.deploy(workload);
    sleep(mins(2)).await;
    ["busy", "spare"].into_iter().for_each(|name| drop(rig.add_server(&cloud, "cheap", name)));
    sleep(mins(2)).await;
    rig.land(Workload::bare("anchor", 1).requests(2100, 1024), "busy");
    rig.start(settings());
}

#[test]
fn a_pod_that_tolerates_the_soft_taint_is_not_chased_from_one_spare_node_to_the_next() {
    let scene = async |rig: &Rig| {
        let toleration = Toleration::exists("", "PreferNoSchedule");
        thin_node_beside_a_spare(rig, small("web", 1).with(|pod| pod.spec.tolerations.push(toleration))).await;
    };
    comes_to_rest(scene, 12);
}

/// When each pod comes and perhaps goes, in seconds, and what it requests. Eight stay.
const RESTLESS: [(u64, Option<u64>, u32, u32); 11] = [
    (0, None, 1500, 128),
    (0, None, 1900, 512),
    (6839, None, 3000, 512),
    (1092, None, 500, 512),
    (3125, Some(9000), 100, 512),
    (4236, None, 250, 512),
    (0, None, 100, 3000),
    (0, Some(9000), 1900, 3000),
    (0, None, 1000, 1024),
    (0, Some(9000), 3000, 3000),
    (0, None, 1900, 1024),
];

/// Three small nodes cost less than a large one, but the large group's headroom then has to be bought again.
#[test]
fn eight_unchanging_pods_beside_headroom_are_not_consolidated_again_and_again() {
    let sized = |name, cores: i64, mebibytes: i64, hourly, monthly| {
        let mut offering = offering(name, "east", cores, monthly);
        offering.template.allocatable.insert("memory".into(), Quantity::from_units(mebibytes << 20));
        offering.price = Some(Price { hourly, monthly, currency: "EUR".into() });
        group(name, 20, vec![offering])
    };
    let headroom = Headroom { nodes: 1, slots: 4, cpu: Quantity::from_units(1), memory: Quantity::from_units(2 << 30) };
    let groups = vec![sized("p0", 4, 7619, 0.0136, 8.49), Group { headroom, ..sized("p1", 16, 31_163, 0.0473, 29.49) }];
    let traced = |(arrival, end, millicores, mebibytes): (u64, Option<u64>, _, _)| TracedPod {
        arrival: secs(arrival),
        work: end.map(|end| secs(end - arrival)),
        millicores,
        mebibytes,
        gpus: 0,
    };
    let pods = RESTLESS.map(traced).into();
    let replay = Replay {
        pods,
        start: tidewater_sandbox::START,
        length: hours(26),
        boot_time: mins(1),
        sold_out: Vec::new(),
        expander: None,
    };
    let mut settings = settings();
    settings.consolidation.enabled = true;
    let outcome = replay.run(settings, &[("a".into(), groups)], || ()).unwrap();
    let bought: u64 = outcome.days.iter().map(|day| day.bought).sum();
    assert!(bought <= 10 && outcome.unplaced == 0, "{bought} bought, {} evicted", outcome.evictions);
}

/// The same eight pods on one large node, which also has the spare slots. Only the spare node is worth buying.
#[test]
fn a_consolidation_that_would_cost_the_spare_slots_is_not_repeated() {
    let scene = async |rig: &Rig| {
        let slot = (Quantity::from_units(1), Quantity::from_units(2 << 30));
        let headroom = Headroom { nodes: 1, slots: 4, cpu: slot.0, memory: slot.1 };
        let large = Group { headroom, ..group("large", 20, vec![offering("large", "east", 16, 29.49)]) };
        let cloud = rig.add_cloud("a", vec![pool("small", 8.49), large]);
        rig.add_server(&cloud, "large", "old");
        for (number, (.., cpu, memory)) in RESTLESS.into_iter().filter(|(_, end, ..)| end.is_none()).enumerate() {
            rig.sandbox.deploy(Workload::deployment(&format!("pod{number}"), 1).requests(cpu, memory));
        }
        sleep(mins(2)).await;
        let mut settings = settings();
        settings.consolidation.enabled = true;
        rig.start(settings);
    };
    comes_to_rest(scene, 1);
}

/// Two groups keep a spare node each. In each, a thin node's pod fits elsewhere, but the scheduler would give it a
/// spare, so the thin nodes look unneeded until their time is up, and needed for a while after that.
#[test]
fn soft_taints_do_not_flap_in_the_scene_of_seed_1664() {
    let scene = async |rig: &Rig| {
        let sized = |name, min, cores, monthly| {
            let group = group(name, 4, vec![offering(name, "west", cores, monthly)]);
            Group { min, billing_period: Some(hours(1)), ..with_a_spare_node(group) }
        };
        let cloud = rig.add_cloud("a", vec![sized("a0", 1, 4, 8.5), sized("a1", 2, 8, 16.0)]);
        for name in ["a0-full", "a0-thin", "a0-spare", "a1-full", "a1-thin", "a1-spare"] {
            rig.add_server(&cloud, &name[..2], name);
        }
        sleep(mins(2)).await;
        rig.land(Workload::bare("anchor", 1).requests(3500, 2560), "a0-full");
        rig.land(Workload::bare("other-anchor", 1).requests(4500, 3072), "a1-full");
        let filler = Workload::deployment("filler", 1).requests(3000, 6500).with(|pod| pod.spec.priority = -100);
        let web = |replicas| Workload::deployment("web", replicas).requests(1500, 1024).max_unavailable(1);
        for (workload, node) in [(filler, "a1-full"), (web(1), "a0-thin"), (web(2), "a1-thin")] {
            rig.land(workload.clone(), node);
            sleep(secs(5)).await;
            rig.sandbox.deploy(workload);
        }
        let mut settings = brisk();
        (settings.scale_down.unneeded_time, settings.scale_down.max_parallel_drains) = (Some(secs(208)), 3);
        rig.start(settings);
    };
    comes_to_rest(scene, 12);
}

/// As in the first scene above, with a cloud so slow that a new spare joins just after the unneeded time.
#[test]
fn a_slow_pod_is_not_chased_in_the_scene_of_seed_5726() {
    let scene = async |rig: &Rig| {
        let cloud = rig.add_cloud("a", vec![with_a_spare_node(Group { max: 3, ..pool("cheap", 8.5) })]);
        cloud.set_latency(secs(7));
        rig.add_server(&cloud, "cheap", "old");
        let set = Workload::stateful_set("db", 1, Disk::Network).requests(900, 3000).max_unavailable(1);
        rig.sandbox.deploy(set.with(|template| template.spec.termination_grace_period_seconds = Some(700)));
        rig.sandbox.deploy(Workload::bare("anchor", 1).requests(250, 512));
        let mut settings = brisk();
        settings.scale_down.soft_taints = false;
        rig.start(settings);
        sleep(mins(10)).await;
        rig.sandbox.scale("db", 2);
    };
    comes_to_rest(scene, 12);
}

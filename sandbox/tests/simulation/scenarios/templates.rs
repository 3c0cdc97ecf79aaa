//! Nodes that are not what their template promised.

use tidewater_core::plan::NoticeKind;
use tidewater_provider::{Effect, Quantity, Taint};
use tidewater_sandbox::{Machine, Workload};

use super::{big, brisk, small};
use crate::rig::catalogue::pool;
use crate::rig::{hours, mins, play, secs, sleep};

#[test]
fn nodes_with_less_room_teach_the_template_and_the_lesson_survives_a_restart() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        let replica = rig.start(brisk());
        rig.sandbox
            .on_boot(|_, machine| machine.template.allocatable.extend([("cpu".into(), Quantity::from_units(2))]));
        rig.sandbox.deploy(big("web", 1));
        sleep(hours(1)).await;
        replica.kill(secs(1));
        sleep(hours(2)).await;
        assert_eq!((cloud.bill().instances, cloud.instances().len()), (2, 0), "one node teaches, and one confirms");
        assert!(rig.has_noticed(NoticeKind::TemplateCorrected));
    });
}

#[test]
fn nodes_without_their_configured_label_are_bought_twice() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        rig.start(brisk());
        rig.sandbox.on_boot(|_, machine| drop(machine.template.labels.remove("pool")));
        rig.sandbox.deploy(big("web", 1).selecting("pool", "cheap"));
        sleep(hours(3)).await;
        assert_eq!((cloud.bill().instances, cloud.instances().len()), (2, 0), "one node teaches, and one confirms");
        assert!(rig.has_noticed(NoticeKind::TemplateCorrected));
    });
}

#[test]
fn a_start_up_taint_that_nobody_declared_is_waited_for() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        rig.start(brisk());
        let taint = Taint::new("agent-not-ready", "", Effect::NoSchedule);
        rig.sandbox.on_boot(move |_, machine| machine.startup_taint = Some((taint.clone(), mins(10))));
        rig.sandbox.deploy(big("web", 1));
        rig.until_all_run(mins(11)).await;
        assert_eq!(cloud.bill().instances, 1);
        assert!(rig.has_noticed(NoticeKind::UndeclaredTaint));
    });
}

#[test]
fn another_pod_taking_the_room_teaches_nothing() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![pool("cheap", 8.0)]);
        rig.sandbox.deploy(big("web", 1));
        rig.within(mins(1), "a node registers", || !rig.sandbox.nodes().is_empty()).await;
        rig.land(Workload::bare("intruder", 1).requests(3000, 1024), &cloud.instances()[0].name);
        rig.until_all_run(mins(3)).await;
        assert!(!rig.has_noticed(NoticeKind::TemplateCorrected));
    });
}

#[test]
fn what_an_operator_adds_to_one_of_its_nodes_does_not_define_a_pool() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        for name in ["changed", "unchanged"] {
            rig.add_server(&cloud, "cheap", name);
            sleep(mins(2)).await;
            rig.land(Workload::bare(&format!("on-{name}"), 1).requests(2100, 1024), name);
        }
        rig.edit_node("changed", |node| {
            node.metadata.labels.insert("special", "yes");
            node.spec.taints.push(Taint::new("maintenance", "", Effect::NoSchedule));
        });
        rig.start(brisk());
        rig.sandbox.deploy(small("picky", 1).selecting("special", "yes"));
        sleep(mins(30)).await;
        assert!(rig.launches().is_empty());

        rig.sandbox.deploy(big("web", 1));
        sleep(mins(2)).await;
        assert_eq!((rig.launches().len(), rig.pending()), (1, 1));
    });
}

#[test]
fn what_an_operator_adds_to_a_pools_only_node_costs_two_servers_and_one_back_off_at_most() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        rig.add_server(&cloud, "cheap", "old");
        sleep(mins(2)).await;
        rig.land(Workload::bare("anchor", 1), "old");
        rig.edit_node("old", |node| {
            node.metadata.labels.insert("special", "yes");
            node.spec.taints.push(Taint::new("maintenance", "", Effect::NoSchedule));
        });
        rig.start(brisk());
        rig.sandbox.deploy(big("picky", 2).selecting("special", "yes").tolerating("maintenance"));
        sleep(hours(3)).await;
        assert!(rig.launches().len() <= 2, "{:?}", rig.launches());

        rig.sandbox.deploy(big("web", 1));
        rig.within(mins(35), "a plain pod runs", || {
            rig.pods_of("web").iter().any(|pod| !pod.spec.node_name.is_empty())
        })
        .await;
    });
}

#[test]
fn unready_nodes_outside_any_group_halt_nothing() {
    play(|rig| async move {
        let names = ["a", "b", "c", "d", "e"];
        let template = pool("other", 0.0).offerings.remove(0).template;
        names.iter().for_each(|name| rig.sandbox.boot(Machine::new(*name, template.clone())));
        sleep(mins(2)).await;
        names.iter().for_each(|name| rig.sandbox.set_answering(name, false));
        rig.usual(vec![pool("cheap", 8.0)]);
        sleep(mins(30)).await;
        rig.sandbox.deploy(big("web", 1));
        rig.until_all_run(mins(2)).await;
    });
}

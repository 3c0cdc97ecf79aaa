//! Clusters that are not as their settings say, and pods that are not as most are.

use tidewater_core::names::HOSTNAME;
use tidewater_provider::{Effect, Group, Taint};
use tidewater_sandbox::Workload;
use tidewater_sim::wire::{EmptyDir, PodTemplate, PodVolume, Toleration};

use super::{big, brisk, fleet, names, small};
use crate::rig::catalogue::{group, offering, pool};
use crate::rig::{hours, mins, play, secs, settings, sleep};

fn buy_beside(hidden_load: Workload) {
    play(|rig| async move {
        let large = group("large", 10, vec![offering("large", "east", 8, 16.0)]);
        let (cloud, _) = rig.usual(vec![pool("cheap", 8.0), large]);
        rig.sandbox.deploy(hidden_load);
        rig.sandbox.deploy(big("web", 1));
        rig.until_all_run(mins(5)).await;
        assert_eq!(fleet(&cloud), ["cheap/east", "large/east"]);
    });
}

#[test]
fn what_admission_adds_to_a_daemon_sets_pods_is_learned_from_the_first_node() {
    buy_beside(Workload::daemon_set("agent").injected_with(1200));
}

#[test]
fn an_operators_agent_on_every_node_is_learned_from_the_first_node() {
    buy_beside(Workload::node_agent("agent").requests(1200, 128));
}

#[test]
fn an_agent_that_is_annotated_as_a_daemon_is_learned_from_the_first_node() {
    let annotation = "cluster-autoscaler.kubernetes.io/daemonset-pod";
    buy_beside(Workload::node_agent("agent").requests(1200, 128).annotated(annotation, "true"));
}

#[test]
fn an_agent_is_learned_although_an_old_node_had_it_before_the_start() {
    play(|rig| async move {
        let large = group("large", 10, vec![offering("large", "east", 8, 16.0)]);
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0), large]);
        rig.sandbox.deploy(Workload::node_agent("agent").requests(1200, 128));
        rig.add_server(&cloud, "cheap", "old");
        sleep(mins(30)).await;
        rig.start(brisk());
        rig.sandbox.deploy(big("web", 1));
        rig.until_all_run(mins(5)).await;
    });
}

#[test]
fn a_node_with_only_heavy_daemons_goes() {
    play(|rig| async move {
        rig.sandbox.deploy(Workload::daemon_set("agent").requests(2500, 128));
        let (cloud, _) = rig.usual(vec![pool("cheap", 8.0)]);
        rig.add_server(&cloud, "cheap", "idle");
        rig.within(hours(2), "the server goes", || cloud.instances().is_empty()).await;
    });
}

#[test]
fn a_label_that_a_groups_only_node_has_is_expected_on_the_next() {
    play(|rig| async move {
        rig.sandbox.on_boot(|_, machine| drop(machine.template.labels.insert("role".into(), "build".into())));
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        rig.add_server(&cloud, "cheap", "old");
        rig.sandbox.deploy(big("job", 1).selecting("role", "build"));
        sleep(mins(30)).await;
        rig.start(brisk());
        rig.sandbox.scale("job", 2);
        rig.until_all_run(mins(2)).await;
    });
}

#[test]
fn a_taint_that_a_groups_nodes_keep_sends_the_pod_to_another_group() {
    play(|rig| async move {
        rig.sandbox.on_boot(|server, machine| {
            machine
                .template
                .taints
                .extend((server.group == "cheap").then(|| Taint::new("gpu", "", Effect::NoSchedule)));
        });
        rig.usual(vec![pool("cheap", 8.0), pool("dear", 35.0)]);
        for replicas in 1..=3 {
            rig.sandbox.deploy(big("web", replicas));
            rig.until_all_run(if replicas == 1 { mins(20) } else { mins(2) }).await;
            sleep(mins(20)).await;
        }
        assert_eq!(rig.launches_of("cheap/east").len(), 1);
    });
}

#[test]
fn one_bad_node_does_not_disable_its_group() {
    play(|rig| async move {
        rig.usual(vec![pool("cheap", 8.0)]);
        rig.sandbox.on_boot(|_, machine| drop(machine.template.labels.remove("pool")));
        rig.sandbox.deploy(big("web", 1).selecting("pool", "cheap"));
        sleep(mins(2)).await;
        rig.sandbox.on_boot(|_, _| {});
        rig.until_all_run(hours(1)).await;
        assert_eq!(rig.launches().len(), 2);
    });
}

#[test]
fn pods_that_were_cancelled_do_not_keep_the_next_one_waiting() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        rig.start(brisk());
        for _ in 0..6 {
            rig.sandbox.deploy(big("runner", 1));
            sleep(secs(10)).await;
            rig.sandbox.scale("runner", 0);
            rig.within(mins(5), "the unused server goes", || cloud.instances().is_empty()).await;
            sleep(mins(1)).await;
        }
        rig.sandbox.scale("runner", 1);
        rig.until_all_run(secs(70)).await;
    });
}

#[test]
fn rollouts_that_make_their_own_room_do_not_keep_a_real_pod_waiting() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        rig.start(brisk());
        rig.sandbox.deploy(big("web", 2).with(|template| template.spec.termination_grace_period_seconds = Some(1)));
        sleep(mins(5)).await;
        for _ in 0..6 {
            rig.roll_out("web").await;
            rig.within(mins(5), "an unused server goes", || cloud.instances().len() == 2).await;
            sleep(mins(1)).await;
        }
        rig.sandbox.scale("web", 3);
        rig.until_all_run(secs(70)).await;
    });
}

#[test]
fn another_schedulers_pod_buys_a_server_and_is_moved() {
    play(|rig| async move {
        let packed = |workload: Workload| workload.with(|template| template.spec.scheduler_name = "packer".into());
        rig.two_servers(packed(small("web", 1))).await;
        rig.start(brisk());
        rig.until_gone("spare", mins(5)).await;
        rig.sandbox.deploy(packed(big("notebook", 1)));
        rig.until_all_run(mins(2)).await;
    });
}

#[test]
fn a_pod_that_tolerates_every_taint_does_not_keep_its_server() {
    play(|rig| async move {
        rig.two_servers(small("operator", 1).tolerating("")).await;
        rig.start(brisk());
        rig.until_gone("spare", mins(10)).await;
        rig.until_all_run(secs(5)).await;
        assert_eq!(rig.evictions().len(), 1);
    });
}

#[test]
fn a_pod_that_tolerates_every_taint_and_lands_during_a_drain_is_not_killed_unevicted() {
    play(|rig| async move {
        rig.two_servers(small("web", 1)).await;
        rig.start(brisk());
        rig.until_evicting().await;
        sleep(secs(10)).await;
        rig.land(small("operator", 1).tolerating(""), "spare");
        sleep(secs(1)).await;
        rig.sandbox.deploy(small("operator", 1).tolerating(""));
        rig.until_gone("spare", hours(1)).await;
    });
}

#[test]
fn a_system_pod_with_scratch_space_keeps_its_server_only_while_it_is_young() {
    play(|rig| async move {
        let scratch = PodVolume { name: "tmp".into(), empty_dir: Some(EmptyDir::default()), ..PodVolume::default() };
        let metrics = small("metrics", 1).in_namespace("kube-system");
        rig.two_servers(metrics.with(|template| template.spec.volumes.push(scratch))).await;
        rig.start(brisk());
        rig.until_gone("spare", mins(70)).await;
    });
}

#[test]
fn a_dead_node_in_a_group_of_fixed_size_is_replaced() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![Group { min: 2, max: 2, ..pool("cheap", 8.0) }]);
        ["alive", "dead"].into_iter().for_each(|name| drop(rig.add_server(&cloud, "cheap", name)));
        rig.sandbox.deploy(big("web", 2));
        sleep(mins(20)).await;
        rig.sandbox.set_answering("dead", false);
        rig.until_gone("dead", mins(30)).await;
        rig.until_all_run(mins(3)).await;
    });
}

#[test]
fn healthy_nodes_outside_the_groups_keep_a_group_of_dead_nodes_from_halting_everything() {
    play(|rig| async move {
        let (cloud, _) = rig.usual(vec![pool("broken", 8.0), pool("sound", 8.0)]);
        (0..8).for_each(|number| rig.add_hand_made(&format!("fixed-{number}"), offering("s", "east", 2, 0.0).template));
        (0..4).for_each(|number| drop(rig.add_server(&cloud, "broken", &format!("old-{number}"))));
        sleep(mins(5)).await;
        names(&cloud).iter().for_each(|name| rig.sandbox.set_answering(name, false));
        sleep(mins(2)).await;
        rig.sandbox.deploy(big("web", 1).selecting("pool", "sound"));
        rig.until_all_run(mins(2)).await;
        rig.within(mins(40), "the dead servers go", || fleet(&cloud) == ["sound/east"]).await;
    });
}

fn slow(name: &str) -> Workload {
    small(name, 1).with(|template| template.spec.termination_grace_period_seconds = Some(86_400))
}

#[test]
fn a_drain_that_only_waits_for_a_slow_pod_holds_up_no_other() {
    play(|rig| async move {
        let cloud = rig.two_servers(slow("slow")).await;
        rig.start(brisk());
        rig.until_evicting().await;
        rig.add_server(&cloud, "cheap", "other");
        rig.land(small("light", 1), "other");
        rig.within(mins(2), "it joins", || rig.node("other").is_some()).await;
        rig.sandbox.deploy(small("light", 1));
        rig.until_gone("other", mins(10)).await;
    });
}

#[test]
fn a_drain_that_only_waits_for_a_slow_pod_gives_way_to_a_pod_with_nowhere_else_to_go() {
    play(|rig| async move {
        rig.two_servers(slow("slow")).await;
        rig.start(brisk());
        rig.until_evicting().await;
        sleep(mins(10)).await;
        rig.sandbox.deploy(big("picky", 1).selecting(HOSTNAME, "spare"));
        rig.until_all_run(mins(2)).await;
    });
}

#[test]
fn a_dead_node_goes_although_pods_that_tolerate_every_taint_keep_landing_on_it() {
    play(|rig| async move {
        let cloud = rig.add_cloud("a", vec![pool("cheap", 8.0)]);
        rig.add_server(&cloud, "cheap", "dead");
        let tolerant = |template: &mut PodTemplate| template.spec.tolerations.push(Toleration::exists("", ""));
        rig.sandbox.deploy(small("operator", 1).with(tolerant));
        sleep(mins(2)).await;
        rig.start(brisk());
        rig.sandbox.set_answering("dead", false);
        rig.until_gone("dead", mins(40)).await;
        rig.until_all_run(mins(5)).await;
    });
}

#[test]
fn an_agent_that_was_running_before_the_start_costs_one_server_however_many_groups_there_are() {
    play(|rig| async move {
        let groups = [("used", 9.0), ("a", 5.0), ("b", 6.0), ("c", 7.0)].map(|(name, price)| pool(name, price));
        let cloud = rig.add_cloud("a", groups.into());
        rig.add_server(&cloud, "used", "old");
        rig.sandbox.deploy(Workload::node_agent("hidden").requests(1500, 128));
        sleep(mins(2)).await;
        rig.start(settings());
        rig.sandbox.deploy(big("web", 1));
        sleep(mins(4)).await;
        assert_eq!(rig.launches().len(), 1);
    });
}

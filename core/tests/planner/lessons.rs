//! Real nodes correct their template.

use tidewater_provider::NodeTemplate;

use crate::prelude::*;

/// After `new-1` was bought for the pod and has joined as `edit` makes it.
fn after_buying(group: Group, pod: Value, edit: impl FnOnce(Value) -> Value) -> World {
    let mut world = World::new([group]).with([pod]);
    assert_eq!(world.act().bought(), "1 pool");
    world.register("new-1", edit);
    world
}

fn undersized() -> World {
    let mut world = after_buying(pool(), pending("web", 3900), |node| node.with("status.allocatable.cpu", "3500m"));
    let plan = world.plan();
    assert_eq!(plan.outcome("web"), Outcome::Unserved);
    assert!(plan.notes(NoticeKind::TemplateCorrected));
    world.terminate("new-1").delete("new-1");
    world
}

#[test]
fn less_room_is_learned_at_once_and_outlasts_the_node_for_a_week() {
    let mut world = undersized();
    assert_eq!(world.wait(6 * 24 * 60).plan().bought(), "");
    assert_eq!(world.wait(24 * 60).plan().bought(), "1 pool");
}

#[test]
fn new_settings_drop_a_lesson_and_old_nodes_do_not_teach_it_again() {
    let mut world = undersized().nodes("pool", &["old"]);
    world.edit("old", |node| node.with("status.allocatable.cpu", "3500m")).wait(1);
    world.groups[0].revision = "new user data".to_owned();
    assert_eq!(world.plan().bought(), "1 pool");
}

#[test]
fn another_pod_taking_the_room_teaches_nothing() {
    let mut world = after_buying(pool(), pending("web", 3900), |node| node).with([running("thief", 500, "new-1")]);
    let plan = world.wait(1).plan();
    assert_eq!((plan.bought().as_str(), plan.notices.len()), ("1 pool", 0));
}

#[test]
fn static_pods_take_their_room() {
    let proxy = running("proxy", 500, "a").bare().annotated("kubernetes.io/config.mirror", "hash");
    assert_eq!(World::new([pool()]).nodes("pool", &["a"]).with([proxy]).plan().groups[0].offerings[0].cpu, 3500);
}

#[test]
fn a_disk_that_a_young_node_has_yet_to_report_is_not_unlearned() {
    let pod = pending("build", 100).asking("ephemeral-storage", "1G");
    let without_disk = |node: Value| node.with("status.allocatable", json!({"cpu": "4", "memory": "8Gi", "pods": 110}));
    let world = after_buying(pool().having("ephemeral-storage", 1 << 30), pod.clone(), without_disk);
    assert_eq!(world.with([pod.with("metadata.name", "second")]).plan().bought(), "1 pool");
}

#[test]
fn a_missing_label_is_learned_only_after_the_provision_time() {
    let pod = pending("web", 100).selecting("tier", "web");
    let mut world = after_buying(pool().labelled("tier", "web"), pod, |node| node.label("tier", "other"));
    world.edit("new-1", |node| node.with("metadata.labels", json!({})));
    let plan = world.wait(14).plan();
    assert_eq!((plan.bought().as_str(), plan.notices.len()), ("", 0));
    let plan = world.wait(1).plan();
    assert_eq!(plan.outcome("web"), Outcome::Unserved);
    assert!(plan.notes(NoticeKind::TemplateCorrected));
}

#[test]
fn a_label_with_another_value_buys_no_more_nodes() {
    let pod = pending("web", 100).selecting("tier", "web");
    let mut world = after_buying(pool().labelled("tier", "web"), pod, |node| node.label("tier", "other"));
    assert!(world.run_for(2).iter().all(|plan| plan.purchases.is_empty()));
}

/// Full nodes, of which those in `labelled` have the label that a pending pod needs.
fn with_label_on(nodes: &[&str], labelled: &[&str]) -> World {
    let pods = nodes.iter().map(|node| running(&format!("db-{node}"), 4000, node));
    let mut world = World::new([pool()]).nodes("pool", nodes).with(pods);
    labelled.iter().for_each(|name| _ = world.edit(name, |node| node.label("disk", "ssd")));
    world.with([pending("web", 100).selecting("disk", "ssd")])
}

#[test]
fn a_label_that_an_old_node_was_given_by_hand_does_not_define_its_group() {
    assert_eq!(with_label_on(&["a"], &["a"]).plan().bought(), "");
    assert_eq!(with_label_on(&["a", "b"], &["a"]).plan().bought(), "");
}

#[test]
fn a_label_that_several_nodes_share_is_believed_until_a_new_one_lacks_it() {
    let plans = with_label_on(&["a", "b"], &["a", "b"]).run_for(6);
    assert_eq!(plans.iter().map(Plan::bought).collect::<String>(), "1 pool");
}

#[test]
fn a_label_that_our_own_node_is_born_with_is_learned() {
    let mut world = with_label_on(&["a"], &["a"]);
    world.instance("a").created = Some(minute(-15));
    assert_eq!(world.clone().plan().bought(), "1 pool");
    world.instance("a").owner = Owner::Unmarked;
    assert_eq!(world.plan().bought(), "");
}

#[test]
fn a_node_from_before_a_label_was_configured_does_not_unlearn_it() {
    let mut world = World::new([pool()]).nodes("pool", &["old"]).with([pending("web", 100).selecting("tier", "web")]);
    world.groups[0] = pool().labelled("tier", "web");
    assert_eq!(world.plan().bought(), "1 pool");
}

#[test]
fn a_group_without_a_template_copies_a_node_or_buys_nothing() {
    let mut world = World::new([pool()]).nodes("pool", &["a"]).with([running("db", 4000, "a"), pending("web", 100)]);
    world.groups[0].offerings[0].template = NodeTemplate::default();
    assert_eq!(world.clone().plan().bought(), "1 pool");
    assert_is!(world.terminate("a").delete("a").plan().obstacle("web"), Some(Obstacle::Held(_)));
}

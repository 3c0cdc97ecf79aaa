use super::*;
use crate::report::outbox::CAPACITY;

fn reasons(bench: &Bench) -> Vec<String> {
    bench.cluster.events().iter().map(|event| format!("{} {}", event.object.name, event.reason)).collect()
}

#[test]
fn a_pod_is_told_what_was_bought_for_it() {
    Bench::run(Settings::default(), async |bench| {
        bench.plan(&buying(1)).await;
        bench.happen(Happening::Ordering { purchase: purchase() }).await;
        pass(1.0).await;
        let events = bench.cluster.events();
        let event = events.iter().find(|event| event.reason == "TriggeredScaleUp").unwrap();
        assert_eq!((event.kind, event.uid.as_str()), ("Pod", "uid-0"));
        assert_eq!(event.message, "pod triggered scale-up: [{workers 1->3 (max: 9)}], buying cx33");
        assert!(reasons(&bench).contains(&"cluster-autoscaler-status ScaledUpGroup".into()));
    });
}

#[test]
fn a_stuck_pod_is_told_why_every_five_minutes_with_or_without_new_plans() {
    Bench::run(Settings::default(), async |bench| {
        for _ in 0..10 {
            bench.plan(&stuck()).await;
            pass(20.0).await;
        }
        let why = "big: at the limit of 2 nodes in the group; a, b, c and 1 more: cannot use a cordoned node";
        let messages: Vec<_> = bench.cluster.events().into_iter().map(|event| event.message).collect();
        assert_eq!(messages, [format!("pod didn't trigger scale-up: {why}")]);
        pass(170.0).await;
        assert_eq!(reasons(&bench), ["giant-0 NotTriggerScaleUp"; 2]);
    });
}

#[test]
fn a_node_is_told_when_its_hold_changes_but_not_that_it_is_busy() {
    Bench::run(Settings::default(), async |bench| {
        bench.plan(&keeping(Keep::Utilized { resource: "cpu".into(), share: 0.9, threshold: 0.5 })).await;
        pass(1.0).await;
        assert_eq!(bench.cluster.events(), []);
        bench.plan(&keeping(Keep::Protected)).await;
        bench.plan(&keeping(Keep::Pod { pod: "shop/db".into(), blocker: Blocker::NotReplicated })).await;
        pass(3600.0).await;
        assert_eq!(reasons(&bench), ["old ScaleDownBlocked"; 2]);
        assert!(bench.cluster.events()[1].message.contains("shop/db"));
    });
}

#[test]
fn an_action_overtakes_a_burst_whose_queue_is_bounded() {
    Bench::run(Settings::default(), async |bench| {
        bench.plan(&buying(3 * CAPACITY)).await;
        bench.happen(Happening::Removing { removal: removal() }).await;
        pass(0.6).await;
        assert!(reasons(&bench).contains(&"old ScaleDown".into()));
        assert!(reasons(&bench).contains(&"cluster-autoscaler-status ScaleDownEmpty".into()));
        pass(600.0).await;
        assert_eq!(bench.cluster.events().len(), CAPACITY + 2);
    });
}

#[test]
fn settings_lift_the_throttle_and_silence_the_status_config_map() {
    let mut settings = Settings::default();
    (settings.reporting.duplicate_events, settings.reporting.write_status) = (true, false);
    Bench::run(settings, async |bench| {
        bench.happen(Happening::Removing { removal: removal() }).await;
        bench.happen(Happening::Removed { removal: removal() }).await;
        pass(1.0).await;
        assert_eq!(reasons(&bench), ["old ScaleDown"; 2]);
    });
}

#[test]
fn a_long_message_is_cut_between_characters() {
    Bench::run(Settings::default(), async |bench| {
        let notice = Notice { kind: NoticeKind::PrioritiesInvalid, message: "€".repeat(500) };
        bench.happen(Happening::Noticed { notice }).await;
        pass(1.0).await;
        assert_eq!(reasons(&bench), ["cluster-autoscaler-priority-expander PriorityConfigMapInvalid"]);
        let event = &bench.cluster.events()[0];
        assert!(event.warning && event.message == "€".repeat(333));
    });
}

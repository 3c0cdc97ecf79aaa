//! The simulated cloud does what the tests that rest on it take for granted.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidewater_provider::{
    Amount, Drift, ErrorKind, Group, Instance, InstanceState, Launching, NodeTemplate, Offering, Order, Price,
    Provider, SharedLimit, Timestamp,
};
use tidewater_simulated::{Call, Event, Fault, SimulatedCloud, tokio_clock};
use tokio::time::{sleep, timeout};

const HOUR: Duration = Duration::from_secs(3600);

fn cloud() -> SimulatedCloud {
    let price = Price { hourly: 1.0, monthly: 600.0, currency: "EUR".into() };
    let small = Offering::new("small", NodeTemplate::linux("amd64", 2, 4 << 30), Some(price));
    let named = Group { billing_period: Some(HOUR), ..Group::new("named", 0, 10, small.clone()) };
    let sized = Group { launching: Launching::BySize, ..Group::new("sized", 0, 10, small) };
    SimulatedCloud::new(vec![named, sized]).with_clock(tokio_clock(Timestamp::UNIX_EPOCH))
}

fn named(name: &str) -> Order {
    Order { group: "named".into(), offering: "small".into(), amount: Amount::Named(name.into()), cluster: "c".into() }
}

fn up_to(size: u32) -> Order {
    Order { group: "sized".into(), amount: Amount::UpTo(size), ..named("") }
}

fn states(cloud: &SimulatedCloud) -> Vec<InstanceState> {
    cloud.instances().into_iter().map(|instance| instance.state).collect()
}

#[tokio::test]
async fn a_repeated_order_ends_with_one_running_instance_whatever_befell_the_first() {
    let faults =
        [Fault::LostReply(Call::Launch), Fault::Failing(Call::Launch), Fault::FailedStart, Fault::InterruptedLaunch];
    for fault in faults {
        let cloud = cloud();
        let mut events = cloud.subscribe();
        cloud.inject_times(fault.clone(), 1);
        let first = cloud.launch(&named("a")).await;
        assert!(first.is_err() || states(&cloud) == [InstanceState::Stopped], "{fault:?} did not strike");
        cloud.launch(&named("a")).await.unwrap();
        assert_eq!(states(&cloud), [InstanceState::Running], "{fault:?}");
        assert!(matches!(events.try_recv(), Ok(Event::Started { .. })) && events.is_empty(), "{fault:?}");
    }
}

#[tokio::test]
async fn refusals_have_their_kind_until_healed() {
    let network = SharedLimit { name: "network".into(), groups: vec!["named".into()], most: 0 };
    for (fault, kind) in [
        (Fault::SoldOut("small".into()), ErrorKind::OutOfStock),
        (Fault::Misconfigured("small".into()), ErrorKind::Misconfigured),
        (Fault::Quota(0), ErrorKind::Quota),
        (Fault::SharedLimit(network), ErrorKind::Quota),
        (Fault::RateLimited(HOUR), ErrorKind::RateLimited),
        (Fault::Outage, ErrorKind::RateLimited),
    ] {
        let cloud = cloud();
        cloud.inject(fault.clone());
        assert_eq!(cloud.launch(&named("a")).await.unwrap_err().kind, kind);
        assert_eq!(cloud.instances(), []);
        cloud.heal(&fault);
        assert_eq!(cloud.launch(&named("a")).await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_sized_group_shows_delays_and_refusals_on_its_instances() {
    let cloud = cloud();
    cloud.inject(Fault::SlowGroups);
    cloud.inject(Fault::Quota(1));
    cloud.launch(&up_to(2)).await.unwrap();
    assert!(matches!(states(&cloud)[..], [InstanceState::Placeholder, InstanceState::Failed(_)]));
    assert_eq!(cloud.bill().instances, 0);
    cloud.heal_all();
    assert!(matches!(states(&cloud)[..], [InstanceState::Running, InstanceState::Failed(_)]));
}

#[tokio::test(start_paused = true)]
async fn a_call_dropped_on_its_way_back_has_had_its_effect_and_a_hung_one_has_not() {
    let cloud = cloud();
    cloud.set_latency(HOUR * 4);
    assert!(timeout(HOUR * 3, cloud.launch(&named("a"))).await.is_err());
    cloud.inject(Fault::Hang(Call::Launch));
    assert!(timeout(HOUR * 100, cloud.launch(&named("b"))).await.is_err());
    assert_eq!((cloud.instances().len(), cloud.calls(Call::Launch)), (1, 2));
}

#[tokio::test]
async fn the_cloud_outlives_a_panic() {
    let cloud = cloud();
    cloud.inject_times(Fault::Panic(Call::Groups), 1);
    let other = cloud.clone();
    assert!(tokio::spawn(async move { other.groups().await }).await.unwrap_err().is_panic());
    assert_eq!(cloud.groups().await.unwrap().len(), 2);
}

#[tokio::test]
async fn the_hook_sees_each_termination_once_and_protected_instances_stay() {
    let cloud = cloud();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let (log, handle) = (seen.clone(), cloud.clone());
    cloud.on_terminate(move |instance| log.lock().unwrap().push((instance.id.clone(), handle.instances().len())));
    let plain = cloud.add(Instance { group: "named".into(), ..Instance::default() });
    let protected = cloud.add(Instance { group: "named".into(), protected: true, ..Instance::default() });
    cloud.terminate(&plain).await.unwrap();
    cloud.terminate(&plain).await.unwrap();
    cloud.terminate(&protected).await.unwrap_err();
    assert_eq!(*seen.lock().unwrap(), [(plain.id, 1)]);
}

#[tokio::test(start_paused = true)]
async fn started_periods_are_billed_in_full_up_to_the_monthly_cap() {
    let cloud = cloud();
    let brief = cloud.launch(&named("a")).await.unwrap().remove(0);
    assert_eq!(cloud.bill().total, 1.0);
    sleep(HOUR + Duration::from_secs(1)).await;
    cloud.terminate(&brief).await.unwrap();
    cloud.launch(&up_to(1)).await.unwrap();
    sleep(HOUR / 2).await;
    assert_eq!(cloud.bill().total, 2.5);
    sleep(HOUR * 740).await;
    assert_eq!(cloud.bill().total, 2.0 + 600.0 + 10.5);
}

#[tokio::test]
async fn an_instance_is_outdated_while_its_revision_or_its_offering_is_not_its_groups() {
    let cloud = cloud();
    let drifts = async || Vec::from_iter(cloud.inventory().await.unwrap().instances.into_iter().map(|it| it.drift));
    let outdated = |difference: &str| Drift::Outdated(vec![difference.to_owned()]);
    cloud.launch(&named("old")).await.unwrap();
    cloud.launch(&up_to(1)).await.unwrap();

    cloud.set_revision("named", "2");
    assert_eq!(cloud.launch(&named("new")).await.unwrap()[0].drift, Drift::Current);
    assert_eq!(drifts().await, [outdated(r#"its revision is "", not "2""#), Drift::Current, Drift::Current]);

    let mut groups = cloud.groups().await.unwrap();
    groups[0].revision.clear();
    groups[1].offerings[0].id = "large".into();
    cloud.set_groups(groups);
    let (gone, undone) = (outdated("its group no longer offers small"), outdated(r#"its revision is "2", not """#));
    assert_eq!(drifts().await, [Drift::Current, gone, undone]);
}

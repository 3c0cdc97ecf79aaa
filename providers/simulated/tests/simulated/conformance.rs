//! The simulated cloud passes the conformance suite, and each way of breaking it fails with advice.

use std::time::Duration;

use tidewater_provider::{
    Amount, Drift, Group, Instance, Inventory, Launching, NodeMatch, NodeTemplate, Offering, Order, Owner, Price,
    Provider, ProviderError, async_trait, conformance,
};
use tidewater_simulated::{Call, Fault, SimulatedCloud, provider_id};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    NoPodLimit,
    CurrencySymbol,
    BuysWhileChecking,
    RetriesUnknownGroups,
    HidesNewInstances,
    IgnoresTheName,
    AddsToTheSize,
    BuysOnEveryOrder,
    LeavesNoMark,
    CallsAllOutdated,
    KnowsNoNode,
    ClaimsEveryNode,
    TerminatesTheNewest,
    NeverTerminates,
    ReplacesTheTerminated,
    FailsOnTheGone,
    TrustsAStaleSize,
    ListsNothingWhileLaunching,
}

struct Broken(SimulatedCloud, Flaw);

impl Broken {
    fn add_one(&self) -> Instance {
        self.0.add(Instance { group: "workers".into(), owner: Owner::Group, ..Instance::default() })
    }
}

#[async_trait]
impl Provider for Broken {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        let mut groups = self.0.groups().await?;
        let offering = &mut groups[0].offerings[0];
        match self.1 {
            Flaw::NoPodLimit => offering.template.allocatable.retain(|resource, _| resource != "pods"),
            Flaw::CurrencySymbol => offering.price = Some(Price::hourly(1.0, "€")),
            Flaw::BuysWhileChecking => drop(self.add_one()),
            _ => {}
        }
        Ok(groups)
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        let mut instances = self.0.instances();
        match self.1 {
            Flaw::HidesNewInstances => instances.retain(|instance| instance.owner == Owner::Unmarked),
            Flaw::TrustsAStaleSize => return self.0.inventory().await,
            Flaw::ListsNothingWhileLaunching if self.0.calls(Call::Launch) > 1 => instances.clear(),
            Flaw::CallsAllOutdated => instances.iter_mut().for_each(|it| it.drift = Drift::Outdated(Vec::new())),
            Flaw::LeavesNoMark => instances.iter_mut().for_each(|instance| instance.owner = Owner::Unmarked),
            _ => {}
        }
        Ok(instances.into())
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError> {
        let amount = match (self.1, &order.amount) {
            (Flaw::RetriesUnknownGroups, _) => return Err(ProviderError::outcome_unknown("no such group")),
            (Flaw::BuysOnEveryOrder, _) if order.group == "workers" => return Ok(vec![self.add_one()]),
            (Flaw::IgnoresTheName, _) => Amount::Named("mine".into()),
            (Flaw::AddsToTheSize, Amount::UpTo(size)) => Amount::UpTo(self.0.instances().len() as u32 + size),
            (Flaw::TrustsAStaleSize, Amount::UpTo(size)) => {
                let missing = size.saturating_sub(self.0.inventory().await?.instances.len() as u32);
                self.0.inject_times(Fault::LaggingListings(Duration::from_secs(30)), missing.into());
                Amount::UpTo(self.0.instances().len() as u32 + missing)
            }
            (_, amount) => amount.clone(),
        };
        self.0.launch(&Order { amount, ..order.clone() }).await
    }

    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError> {
        let instances = self.0.instances();
        match self.1 {
            Flaw::TerminatesTheNewest => return self.0.terminate(instances.last().unwrap_or(instance)).await,
            Flaw::NeverTerminates => return Ok(()),
            Flaw::ReplacesTheTerminated => drop(self.add_one()),
            Flaw::FailsOnTheGone if !instances.contains(instance) => return Err(ProviderError::misconfigured("404")),
            _ => {}
        }
        self.0.terminate(instance).await
    }

    fn identify(&self, provider_id: &str) -> NodeMatch {
        match self.1 {
            Flaw::KnowsNoNode => NodeMatch::Foreign,
            Flaw::ClaimsEveryNode => NodeMatch::Instance(provider_id.rsplit('/').take(1).collect()),
            _ => self.0.identify(provider_id),
        }
    }
}

/// A cloud whose one group has an instance already, which is returned too.
fn cloud(launching: Launching) -> (SimulatedCloud, Instance) {
    let small = Offering::new("small", NodeTemplate::linux("amd64", 2, 4 << 30), None);
    let cloud = SimulatedCloud::new(vec![Group { launching, ..Group::new("workers", 0, 10, small) }]);
    let earlier = cloud.add(Instance { group: "workers".into(), ..Instance::default() });
    (cloud, earlier)
}

#[tokio::test]
async fn both_styles_pass_and_are_left_as_they_were() {
    for launching in [Launching::ByName, Launching::BySize] {
        let (cloud, earlier) = cloud(launching);
        conformance::run(&cloud, provider_id).await.unwrap();
        assert_eq!((cloud.instances(), cloud.bill().instances), (vec![earlier], 4));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cloud_that_is_slow_and_lags_passes() {
    let (cloud, earlier) = cloud(Launching::BySize);
    let delay = Duration::from_secs(40);
    cloud.inject(Fault::LaggingListings(delay));
    cloud.inject(Fault::CachedTargets);
    cloud.inject(Fault::SlowEffect(Call::Launch, delay));
    cloud.inject(Fault::SlowReply(Call::Terminate, delay / 2));
    conformance::run(&cloud, provider_id).await.unwrap();
    assert_eq!((cloud.instances(), cloud.bill().instances), (vec![earlier], 4));
}

#[tokio::test(start_paused = true)]
async fn each_flaw_fails_with_its_fix() {
    use Launching::{ByName, BySize};
    for (flaw, launching, advice) in [
        (Flaw::NoPodLimit, ByName, "no allocatable pods"),
        (Flaw::CurrencySymbol, ByName, "use an ISO 4217 code"),
        (Flaw::BuysWhileChecking, ByName, "must only read"),
        (Flaw::RetriesUnknownGroups, ByName, "return ProviderError::misconfigured"),
        (Flaw::HidesNewInstances, ByName, "list booting instances too"),
        (Flaw::IgnoresTheName, ByName, "must have that name"),
        (Flaw::AddsToTheSize, BySize, "not an increase"),
        (Flaw::BuysOnEveryOrder, BySize, "change nothing if it is there"),
        (Flaw::LeavesNoMark, ByName, "mark it with Order::cluster"),
        (Flaw::CallsAllOutdated, ByName, "a rotation would never end"),
        (Flaw::KnowsNoNode, ByName, "would not be known as ours"),
        (Flaw::ClaimsEveryNode, ByName, "check the scheme"),
        (Flaw::TerminatesTheNewest, BySize, "delete that very instance"),
        (Flaw::NeverTerminates, ByName, "is still listed"),
        (Flaw::ReplacesTheTerminated, BySize, "make its group one smaller"),
        (Flaw::FailsOnTheGone, ByName, "already gone must succeed"),
        (Flaw::TrustsAStaleSize, BySize, "count an accepted change of size"),
        (Flaw::ListsNothingWhileLaunching, BySize, "calls may overlap"),
    ] {
        let violation = conformance::run(&Broken(cloud(launching).0, flaw), provider_id).await.unwrap_err();
        assert!(violation.to_string().contains(advice), "{flaw:?}: {violation}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hang_is_reported_and_what_was_launched_is_removed() {
    let (cloud, earlier) = cloud(Launching::ByName);
    cloud.inject_times(Fault::Hang(Call::Terminate), 1);
    let violation = conformance::run(&cloud, provider_id).await.unwrap_err();
    assert!(violation.to_string().contains("give every request a timeout"), "{violation}");
    assert_eq!(cloud.instances(), [earlier]);
}

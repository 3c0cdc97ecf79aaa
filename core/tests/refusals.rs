//! A refused order keeps no other from being sent, whatever the refusal says that it is about.

use std::sync::Arc;
use std::time::Duration;

use tidewater_core::Settings;
use tidewater_provider::{
    ErrorKind, Group, Instance, Inventory, NodeMatch, NodeTemplate, Offering, Order, Provider, ProviderError,
    async_trait,
};
use tidewater_sandbox::Workload;
use tidewater_simulated::{SimulatedCloud, provider_id};

/// A cloud that refuses every order of one group.
struct Refusing {
    cloud: SimulatedCloud,
    group: &'static str,
    kind: ErrorKind,
}

#[async_trait]
impl Provider for Refusing {
    async fn groups(&self) -> Result<Vec<Group>, ProviderError> {
        self.cloud.groups().await
    }

    async fn inventory(&self) -> Result<Inventory, ProviderError> {
        self.cloud.inventory().await
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError> {
        if order.group == self.group {
            return Err(ProviderError::new(self.kind, "no"));
        }
        self.cloud.launch(order).await
    }

    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError> {
        self.cloud.terminate(instance).await
    }

    fn identify(&self, provider_id: &str) -> NodeMatch {
        self.cloud.identify(provider_id)
    }
}

fn group(name: &str) -> Group {
    let mut template = NodeTemplate::linux("amd64", 2, 4 << 30);
    template.labels.insert("pool".to_owned(), name.to_owned());
    Group::new(name, 0, 10, Offering::new("small", template, None))
}

#[test]
fn a_group_that_is_always_refused_starves_no_other() {
    for kind in [ErrorKind::Quota, ErrorKind::OfferingQuota, ErrorKind::GroupQuota, ErrorKind::OutOfStock] {
        // Either group's order may be the first to go out.
        for refused in ["a", "b"] {
            tidewater_sandbox::run(|sandbox| async move {
                let clock = sandbox.clock();
                let cloud = SimulatedCloud::new(vec![group("a"), group("b")]).with_clock(Arc::new(move || clock.now()));
                sandbox.add_provider("cloud", Refusing { cloud: cloud.clone(), group: refused, kind }, provider_id);
                for name in ["a", "b"] {
                    sandbox.deploy(Workload::deployment(name, 1).requests(1000, 512).selecting("pool", name));
                }
                let _autoscaler = sandbox.start(Settings::default()).await.unwrap();
                tokio::time::sleep(Duration::from_mins(5)).await;
                assert_eq!((cloud.instances().len(), sandbox.pending_pods().len()), (1, 1), "{kind:?} for {refused}");
            });
        }
    }
}

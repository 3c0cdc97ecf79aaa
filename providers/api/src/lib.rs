//! The contract between Tidewater and a cloud.
//!
//! A [`Provider`] describes its node [`Group`]s, lists their [`Instance`]s, and launches and terminates them. It keeps
//! no schedule and makes no choices: the core decides what to buy, when to retry and what is safe to delete.

pub mod conformance;
mod error;
mod group;
mod instance;
mod order;
mod placeholders;
mod retry_after;

use std::time::Duration;

pub use async_trait::async_trait;
pub use error::{ErrorKind, ProviderError};
pub use group::{Group, GroupOptions, Headroom, Launching, NodeTemplate, Offering, Price};
pub use instance::{Drift, Instance, InstanceState, Inventory, NodeMatch, Owner, SharedLimit};
pub use jiff::Timestamp;
pub use order::{Amount, Order};
pub use placeholders::Placeholders;
pub use prometheus_client::registry::Registry;
pub use retry_after::{LONGEST_RETRY_AFTER, parse_retry_after};
pub use tidewater_base::{Effect, Quantity, Taint, duration};

/// How long the inventory may take to show an accepted change of a group's size. The core counts the change meanwhile.
pub const LONGEST_LAG: Duration = Duration::from_secs(60);

/// One account of one cloud.
///
/// Calls may overlap, and any of them may be dropped half-way, because the core gives each a deadline. `groups`,
/// `inventory` and `check` must only read: dry runs call them. No error may contain a secret.
#[async_trait]
pub trait Provider: Send + Sync + 'static {
    /// The groups, with their limits, node templates and prices. Called at start and then now and again.
    ///
    /// A [`Misconfigured`](ErrorKind::Misconfigured) error stops the start, so it is for what is wrong with the whole
    /// installation or unsafe to ignore. What is wrong with one offering belongs in [`Offering::disabled`].
    async fn groups(&self) -> Result<Vec<Group>, ProviderError>;

    /// Every instance of every group, booting ones included. Return an error rather than a partial list: an instance
    /// that is missing here is taken to be gone.
    ///
    /// A cloud without real groups should also list the instances that bear a cluster's mark and whose group has left
    /// the settings, under that group's name and with their own price. The core reports them and never deletes them.
    async fn inventory(&self) -> Result<Inventory, ProviderError>;

    /// Carries out an order and returns the instances that it added, without waiting for them to boot.
    ///
    /// Repeating an order must buy nothing more, and must finish whatever the first attempt left undone. After an
    /// error other than [`OutcomeUnknown`](ErrorKind::OutcomeUnknown), whatever was made must show in `inventory`.
    ///
    /// If it returns none, the order stays open until `inventory` shows them, and fails after [`LONGEST_LAG`].
    async fn launch(&self, order: &Order) -> Result<Vec<Instance>, ProviderError>;

    /// Deletes this very instance and makes its group one smaller. An instance that is already gone is a success.
    async fn terminate(&self, instance: &Instance) -> Result<(), ProviderError>;

    /// Which instance a Node with this `spec.providerID`, which may be empty, would be.
    fn identify(&self, provider_id: &str) -> NodeMatch;

    /// Everything that is wrong with the settings or the account, each with its fix.
    async fn check(&self) -> Vec<String> {
        let groups = match self.groups().await {
            Ok(groups) => groups,
            Err(error) => return vec![error.to_string()],
        };
        let mut problems = Vec::from_iter(self.inventory().await.err().map(|error| error.to_string()));
        for group in &groups {
            let reasons = group.offerings.iter().filter_map(|offering| offering.disabled.as_ref());
            problems.extend(reasons.map(|reason| format!("{}: {reason}", group.name)));
        }
        problems
    }

    /// How long a quiet account with this many instances may go between two inventories.
    fn inventory_interval(&self, _instances: usize) -> Duration {
        Duration::from_secs(60)
    }

    /// How long the groups stay as they are, unless somebody changes the cloud.
    fn groups_interval(&self) -> Duration {
        Duration::from_secs(60)
    }

    /// Adds the provider's own metrics, if it has any.
    fn register_metrics(&self, _registry: &mut Registry) {}
}

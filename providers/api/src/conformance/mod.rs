//! A test that any [`Provider`] can run with one call.
//!
//! It checks what the provider says about its groups, then launches and terminates three instances in one group of
//! each [`Launching`] style. **Against a real account that costs money**, and nothing else may resize those groups
//! meanwhile. It removes what it launched, also when it fails, and touches nothing that was there before.
//!
//! ```
//! # async fn test(provider: impl tidewater_provider::Provider) {
//! tidewater_provider::conformance::run(&provider, |instance| format!("mycloud://{}", instance.id)).await.unwrap();
//! # }
//! ```

/// Returns a [`Violation`] with this message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(crate::conformance::Violation(format!($($message)+)));
        }
    };
}

mod description;
mod lifecycle;

use std::fmt;
use std::time::Duration;

use lifecycle::{INSTANCES_NEEDED, Trial};

use crate::{Instance, Launching, Provider, ProviderError};

/// How long a call may take, and how long an instance may take to run or to go.
const PATIENCE: Duration = Duration::from_secs(300);

/// A broken rule of the contract, and what to do about it.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(String);

/// The plain message, since `unwrap` in a test is where it is read.
impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Checks `provider` against the contract, up to the first broken rule.
///
/// `provider_id` gives the `spec.providerID` that an instance's Node would have. Some group must have room for three
/// more instances.
pub async fn run(provider: &dyn Provider, provider_id: impl Fn(&Instance) -> String + Sync) -> Result<(), Violation> {
    let before = succeed("inventory()", provider.inventory()).await?;
    let groups = succeed("groups()", provider.groups()).await?;
    description::check_groups(&groups)?;
    description::check_inventory(&before, &groups)?;

    answer("check()", provider.check()).await?;
    let after = succeed("inventory()", provider.inventory()).await?;
    require!(
        after.instances.len() == before.instances.len(),
        "the number of instances changed during groups(), inventory() or check(): these must only read, because dry \
         runs call them"
    );

    let trial_of = |style| {
        let mut candidates = groups.iter().filter(|group| group.launching == style);
        candidates.find_map(|group| Trial::new(provider, &groups, group, &before))
    };
    let trials: Vec<_> = [Launching::ByName, Launching::BySize].into_iter().filter_map(trial_of).collect();
    require!(
        !trials.is_empty(),
        "no group has an enabled offering and room for {INSTANCES_NEEDED} more instances: give the test one"
    );
    for trial in trials {
        let outcome = trial.run(&provider_id).await;
        outcome.and(trial.clean_up().await)?;
    }
    Ok(())
}

async fn answer<T>(what: &str, call: impl Future<Output = T>) -> Result<T, Violation> {
    let late = |_| Violation(format!("{what} did not return within {PATIENCE:?}: give every request a timeout"));
    tokio::time::timeout(PATIENCE, call).await.map_err(late)
}

async fn succeed<T>(what: &str, call: impl Future<Output = Result<T, ProviderError>>) -> Result<T, Violation> {
    answer(what, call).await?.map_err(|error| Violation(format!("{what} must succeed, but failed with: {error}")))
}

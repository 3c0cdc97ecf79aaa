//! Deletes servers.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use tidewater_provider::{ErrorKind, Instance, Owner, ProviderError};
use tokio::time::timeout;

use crate::api::ApiError;
use crate::api::wire::{Begun, Server};
use crate::spread::Holder;
use crate::{Hetzner, lock};

/// The server leaves the account at once; only the clearing up of its volumes and addresses takes longer.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

impl Hetzner {
    pub(crate) async fn terminate_server(&self, instance: &Instance) -> Result<(), ApiError> {
        let invalid = || ProviderError::misconfigured(format!("{:?} is not the ID of a Hetzner server", instance.id));
        let id = instance.id.parse().map_err(|_| invalid())?;
        self.delete_server(id, true).await?;
        let pool = self.settings.pool(&instance.group).filter(|pool| pool.spread_servers);
        if let (Some(pool), Owner::Cluster(cluster)) = (pool, &instance.owner) {
            self.tidy_spread_groups(Holder { pool: &pool.name, cluster }, Some(id)).await;
        }
        Ok(())
    }

    /// With `wait`, it also sees that the deletion goes through.
    pub(crate) async fn delete_server(&self, id: u64, wait: bool) -> Result<(), ApiError> {
        let path = format!("servers/{id}");
        let is_busy = |error: &ApiError| ["locked", "conflict", "maintenance"].contains(&error.code.as_str());
        let answer = (|| self.api.delete(&path)).retry(ConstantBuilder::new()).when(is_busy).await?;
        if let Some(answer) = answer {
            if !wait {
                // The next inventory finds out whether it went.
                return Ok(());
            }
            // The answer need not name an action, or have a body at all.
            let actions = Vec::from_iter(answer.decode::<Begun>().ok().map(|begun| begun.action));
            if let Ok(Err(failure)) = timeout(LONGEST_WAIT, self.actions.wait(&self.api, actions)).await
                && self.api.by_id::<Server>(id).await?.is_some()
            {
                return Err(failure.error.with_kind(ErrorKind::OutcomeUnknown));
            }
        }
        lock(&self.memory).forget(id);
        Ok(())
    }

    /// An empty group costs nothing and is used or deleted the next time, so a failure here fails nothing else.
    pub(crate) async fn tidy_spread_groups(&self, holder: Holder<'_>, gone: Option<u64>) {
        if let Err(error) = self.spread.tidy(&self.api, holder, gone).await {
            tracing::debug!(pool = holder.pool, "empty placement groups are left for later: {error}");
        }
    }
}

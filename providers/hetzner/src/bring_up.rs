//! Takes a server that exists from wherever it stands to attached and switched on.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use serde_json::{Value, json};
use tidewater_provider::ProviderError;

use crate::Hetzner;
use crate::api::wire::{Action, Begun, Server};
use crate::api::{ApiError, Failure};
use crate::recipe::Recipe;

/// Its first hour is paid for, so a server gets several tries at starting.
const MOST_TRIES: usize = 3;
const CREATE: &str = "create_server";

pub enum Progress {
    /// `attached` and `started` will hold once the actions have succeeded.
    Known {
        actions: Vec<Action>,
        attached: bool,
        started: bool,
    },
    Unknown,
}

pub enum Setback {
    /// The server is dead on arrival.
    NotCreated(ApiError),
    /// It was made, but could not be attached or started.
    NotStarted(ApiError),
    /// We cannot tell how it stands, so it must be kept.
    Interrupted(ApiError),
}

impl Setback {
    fn vanished() -> Self {
        Self::NotCreated(ProviderError::outcome_unknown("the new server has vanished").into())
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        match failure.command.as_str() {
            CREATE => Self::NotCreated(failure.error.of_create()),
            _ => Self::NotStarted(failure.error),
        }
    }
}

/// Repeats a call through rate limits, outages and locks, without end: the caller sets the deadline.
pub async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(call: impl FnMut() -> F) -> Result<T, ApiError> {
    let pauses = ExponentialBuilder::new().with_max_delay(Duration::from_secs(30)).without_max_times();
    call.retry(pauses).when(ApiError::is_passing).adjust(|error, pause| error.retry_after().or(pause)).await
}

impl Hetzner {
    pub(crate) async fn bring_up(&self, recipe: &Recipe<'_>, id: u64, progress: Progress) -> Result<(), Setback> {
        let mut outcome = self.advance(recipe, id, progress).await;
        for _ in 1..MOST_TRIES {
            match &outcome {
                Err(Setback::NotStarted(error)) if error.is_passing() => {
                    tracing::warn!(server = recipe.name, "trying again: {error}");
                    outcome = self.advance(recipe, id, Progress::Unknown).await;
                }
                _ => break,
            }
        }
        // Whatever was reported, a server that runs may hold pods by now, and must not be given up.
        if matches!(outcome, Err(Setback::NotStarted(_))) && self.reread(id).await?.status == "running" {
            return Ok(());
        }
        outcome
    }

    async fn reread(&self, id: u64) -> Result<Server, Setback> {
        patiently(|| self.api.by_id(id)).await.map_err(Setback::Interrupted)?.ok_or_else(Setback::vanished)
    }

    async fn advance(&self, recipe: &Recipe<'_>, id: u64, progress: Progress) -> Result<(), Setback> {
        let (attached, started) = match progress {
            Progress::Known { actions, attached, started } => {
                self.actions.wait(&self.api, actions).await?;
                (attached, started)
            }
            Progress::Unknown => {
                let server = self.settle(id).await?;
                let attached = recipe.network.is_none_or(|(network, _)| server.is_in_network(network));
                // A server that has booted is left as it is.
                let started = !["off", "initializing"].contains(&server.status.as_str());
                (attached || started, started)
            }
        };
        if let Some((network, subnet)) = recipe.network.filter(|_| !attached) {
            let mut body = json!({"network": network});
            if let Some(subnet) = subnet {
                body["ip_range"] = json!(subnet);
            }
            self.command(id, "attach_to_network", &body).await?;
        }
        if !started {
            self.command(id, "poweron", &json!({})).await?;
        }
        Ok(())
    }

    /// Waits for whatever the server is doing, and returns it as it then is.
    async fn settle(&self, id: u64) -> Result<Server, Setback> {
        let path = format!("servers/{id}/actions");
        let mut actions: Vec<Action> = match patiently(|| self.api.list(&path, &[])).await {
            Err(error) if error.code == "not_found" => return Err(Setback::vanished()),
            listing => listing.map_err(Setback::Interrupted)?.entries,
        };
        // An old failure to start says nothing about the next try; a failure to create does.
        actions.retain(|action| action.status == "running" || action.command == CREATE);
        let waited = self.actions.wait(&self.api, actions).await;
        let server = self.reread(id).await?;
        match waited {
            Err(failure) if failure.command == CREATE && server.status != "running" => Err(failure.into()),
            _ => Ok(server),
        }
    }

    async fn command(&self, id: u64, command: &str, body: &Value) -> Result<(), Setback> {
        let path = format!("servers/{id}/actions/{command}");
        match patiently(|| async { self.api.post(&path, body).await?.decode::<Begun>() }).await {
            Ok(begun) => Ok(self.actions.wait(&self.api, vec![begun.action]).await?),
            Err(error) if error.code == "server_already_attached" => Ok(()),
            Err(error) => Err(Setback::NotStarted(error)),
        }
    }
}

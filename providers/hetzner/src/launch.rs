//! Gets exactly one server of an order's name: a new one, or the one that an earlier attempt made.

use std::time::Duration;

use serde_json::json;
use tidewater_provider::{ErrorKind, Instance, InstanceState, Order, ProviderError};
use tokio::time::{Instant, timeout, timeout_at};

use crate::api::ApiError;
use crate::api::wire::{Created, Server};
use crate::bring_up::{Progress, Setback, patiently};
use crate::drift::Comparison;
use crate::inventory::instance;
use crate::provider::sound;
use crate::recipe::Recipe;
use crate::{Hetzner, lock};

/// Under the core's deadline for a launch.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
/// Long enough to sit out a short rate limit, and to keep the core's repeats from spinning.
const LONGEST_LOOK: Duration = Duration::from_secs(10);
/// How many of its own spread groups a server tries.
const MOST_GROUPS_TRIED: usize = 3;

impl Hetzner {
    pub(crate) async fn launch_server(&self, order: &Order) -> Result<Instance, ApiError> {
        let mut project = self.sound_project().await?;
        let recipe = Recipe::new(self, &project, order).await?;
        let mut launched = self.follow(&recipe).await;
        if launched.as_ref().is_err_and(|error| ["invalid_input", "not_found"].contains(&error.code.as_str())) {
            // A snapshot or a firewall may have been replaced since we looked.
            project = sound(self.look_again(Some(project)).await?)?;
            let revised = Recipe::new(self, &project, order).await?;
            if revised.body != recipe.body {
                launched = self.follow(&revised).await;
            }
        }
        if launched.is_err() && recipe.pool.spread_servers {
            self.tidy_spread_groups(recipe.holder, None).await;
        }
        let server = launched?;
        let drift = Comparison::new(self, &project).drift(&server).await;
        Ok(Instance { state: InstanceState::Running, drift, ..instance(&self.settings, &project.catalogue, &server) })
    }

    /// A server whose creation fails for no stated reason is ordered once more.
    async fn follow(&self, recipe: &Recipe<'_>) -> Result<Server, ApiError> {
        let deadline = Instant::now() + self.settings.creation_timeout.min(LONGEST_WAIT);
        let mut may_reorder = true;
        loop {
            let (server, progress) = self.obtain(recipe).await?;
            lock(&self.memory).servers.insert(server.id);
            // A slow server is kept, since its node may yet come. If it stays off, the core repeats the order.
            let outcome = timeout_at(deadline, self.bring_up(recipe, server.id, progress)).await.unwrap_or(Ok(()));
            if !matches!(outcome, Err(Setback::Interrupted(_))) {
                lock(&self.memory).unsettled.remove(recipe.name);
            }
            let (error, was_created) = match outcome {
                Ok(()) => return Ok(server),
                Err(Setback::Interrupted(error)) => return Err(error.with_kind(ErrorKind::OutcomeUnknown)),
                Err(Setback::NotCreated(error)) => (error, false),
                Err(Setback::NotStarted(error)) => (self.note_if_out_of_addresses(recipe, error).await, true),
            };
            let is_unexplained = error.is_passing();
            let error = if is_unexplained { error.with_kind(ErrorKind::OutOfStock) } else { error };
            let reorder = is_unexplained && !was_created && std::mem::take(&mut may_reorder);
            if !(self.discard(recipe, &server, &error, reorder).await && reorder) {
                return Err(error);
            }
        }
    }

    /// Looks before it orders if the server may exist, because Hetzner may report a quota or a stock-out rather
    /// than the taken name.
    async fn obtain(&self, recipe: &Recipe<'_>) -> Result<(Server, Progress), ApiError> {
        let may_exist = lock(&self.memory).may_exist(recipe.name);
        if may_exist && let Some(found) = self.look_for(recipe).await? {
            return Ok(found);
        }
        self.check_for_an_address(recipe).await?;
        match self.create(recipe).await.map_err(ApiError::of_create) {
            // A taken name is among these.
            Err(doubt) if doubt.kind() == ErrorKind::OutcomeUnknown => self.look_for(recipe).await?.ok_or(doubt),
            Err(error) => {
                lock(&self.memory).unsettled.remove(recipe.name);
                Err(error)
            }
            created => created,
        }
    }

    /// While the API cannot be asked the outcome stays unknown: any other error would have the core buy elsewhere.
    async fn look_for(&self, recipe: &Recipe<'_>) -> Result<Option<(Server, Progress)>, ApiError> {
        let unknown = || format!("the Hetzner API cannot be asked whether the server {} was made", recipe.name);
        let found = timeout(LONGEST_LOOK, patiently(|| self.adopt(recipe))).await;
        found.map_err(|_| ProviderError::outcome_unknown(unknown()))?
    }

    async fn adopt(&self, recipe: &Recipe<'_>) -> Result<Option<(Server, Progress)>, ApiError> {
        let found: Option<Server> = self.api.by_name(recipe.name).await?;
        let Some(server) = found.filter(|server| server.status != "deleting") else { return Ok(None) };
        if !recipe.made(&server) {
            lock(&self.memory).unsettled.remove(recipe.name);
            let message = format!("the name {} belongs to a server that this cluster did not order", recipe.name);
            return Err(ProviderError::misconfigured(message).into());
        }
        if let Some(group) = &server.placement_group {
            self.spread.note_member(group.id, server.id).await;
        }
        Ok(Some((server, Progress::Unknown)))
    }

    async fn create(&self, recipe: &Recipe<'_>) -> Result<(Server, Progress), ApiError> {
        lock(&self.memory).unsettled.insert(recipe.name.to_owned());
        let created: Created = match recipe.pool.spread_servers {
            true => self.create_in_spread_group(recipe).await?,
            false => self.api.post("servers", &recipe.body).await?.decode()?,
        };
        let actions = [created.action].into_iter().chain(created.next_actions.unwrap_or_default()).collect();
        let done = recipe.is_one_step();
        Ok((created.server, Progress::Known { actions, attached: done, started: done }))
    }

    async fn create_in_spread_group(&self, recipe: &Recipe<'_>) -> Result<Created, ApiError> {
        let (mut body, mut tried) = (recipe.body.clone(), 0);
        loop {
            let seat = self.spread.reserve(&self.api, recipe.holder).await?;
            body["placement_group"] = json!(seat.group);
            tried += 1;
            match self.api.post("servers", &body).await {
                Err(error) if tried < MOST_GROUPS_TRIED && may_blame_group(&error, seat.is_first) => {
                    self.spread.shun(seat).await;
                }
                answer => {
                    let created: Created = answer?.decode()?;
                    self.spread.note_member(seat.group, created.server.id).await;
                    return Ok(created);
                }
            }
        }
    }

    /// Deletes a server that will never work, and says whether it is gone. If not, the inventory reports it as failed.
    async fn discard(&self, recipe: &Recipe<'_>, server: &Server, why: &ApiError, wait: bool) -> bool {
        // We attach no volumes, so a server that has some has been in use: its fate is the core's to decide.
        if !server.volumes.is_empty() {
            return false;
        }
        tracing::warn!(server = server.name, "giving up on a new server: {why}");
        lock(&self.memory).dead.insert(server.id, why.error.clone());
        let is_gone = self.delete_server(server.id, wait).await.is_ok();
        if is_gone && recipe.pool.spread_servers {
            self.spread.note_gone(server.id).await;
        }
        is_gone
    }
}

/// The group is full, has no host left that its members do not use, or was deleted by somebody else.
fn may_blame_group(error: &ApiError, is_first_member: bool) -> bool {
    match error.code.as_str() {
        "placement_group_member_limit_reached" => true,
        "placement_error" => !is_first_member,
        "invalid_input" | "not_found" => error.error.message.contains("placement"),
        _ => false,
    }
}

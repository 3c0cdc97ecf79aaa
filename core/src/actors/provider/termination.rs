//! Terminating, so that a delay never deletes what has come into use meanwhile.

use std::pin::pin;
use std::time::Duration;

use tidewater_provider::{ErrorKind, Instance, InstanceState, Provider, ProviderError};
use tokio::sync::{OwnedMutexGuard, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::calls::wait_after;
use super::fleet::Fleet;
use super::orders::{Clerk, REPEATS, Turn};
use super::seat::RETIRED;

/// For one call, and for all those that are refused unheard.
const DEADLINE: Duration = Duration::from_mins(5);
/// How long the caller's own look at the node holds.
const PROMPT: Duration = Duration::from_millis(500);
/// How long one call holds up its group's launches.
const RIGHT_OF_WAY: Duration = Duration::from_secs(5);

/// Asks whoever wants an instance gone whether it still may go.
pub struct Guard(pub mpsc::Sender<oneshot::Sender<Result<(), String>>>);

impl Guard {
    async fn ask(&self) -> Result<(), String> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(reply).await;
        answer.await.map_err(|_| "nobody is waiting for it any more")?
    }
}

impl Clerk {
    pub async fn terminate(&self, instance: &Instance, guard: Guard) -> Result<(), String> {
        let outcome = self.repeat_until_known(instance, guard).await;
        self.leaving.borrow_mut().remove(&instance.id);
        if outcome.is_ok() {
            self.fleet.record_termination(instance, self.launching(&instance.group));
        }
        outcome
    }

    async fn repeat_until_known(&self, instance: &Instance, guard: Guard) -> Result<(), String> {
        let Fleet { throttle, seat, shared, .. } = &*self.fleet;
        let (began, mut doubts, mut addressee) = (Instant::now(), 0, None);
        loop {
            let terminating = self.claim_group(&instance.group, Turn::Terminate).await;
            let mut resizing = self.claim_group(&instance.group, Turn::Resize).await;
            throttle.turn().await;
            let still_wanted = if doubts > 0 || began.elapsed() > PROMPT { guard.ask().await } else { Ok(()) };
            // Only the provider that made an attempt knows what it left undone, so a repeat goes to that one.
            addressee = seat.provider().map(|latest| addressee.filter(|_| doubts > 0).unwrap_or(latest));
            let allowed = still_wanted.and_then(|()| Ok(shared.may_act()?));
            let (cause, is_final) = match allowed.and_then(|()| Ok(addressee.as_deref().ok_or(RETIRED)?)) {
                Err(cause) => (cause, true),
                Ok(provider) => match self.send(provider, instance, &mut resizing).await {
                    Ok(()) => return Ok(()),
                    Err(error) if error.kind == ErrorKind::RateLimited && began.elapsed() < DEADLINE => {
                        if doubts == 0 {
                            self.leaving.borrow_mut().remove(&instance.id);
                        }
                        continue;
                    }
                    Err(error) if error.kind == ErrorKind::OutcomeUnknown => {
                        doubts += 1;
                        (error.to_string(), doubts > REPEATS)
                    }
                    Err(error) => {
                        self.fleet.refresh_soon();
                        (error.to_string(), true)
                    }
                },
            };
            drop((terminating, resizing));
            if is_final {
                // A node that may have lost its instance must not be handed back to the scheduler.
                return if doubts > 0 && self.turns_out_gone(instance).await { Ok(()) } else { Err(cause) };
            }
            sleep(wait_after(doubts)).await;
        }
    }

    /// Makes one call, and lets the group's launches pass if it is slow.
    async fn send(
        &self,
        provider: &dyn Provider,
        instance: &Instance,
        resizing: &mut Option<OwnedMutexGuard<()>>,
    ) -> Result<(), ProviderError> {
        let throttle = &self.fleet.throttle;
        self.leaving.borrow_mut().insert(instance.id.clone());
        let mut call = pin!(throttle.call(DEADLINE, async || provider.terminate(instance).await));
        // What was never made is withdrawn by setting a size. Set after a launch, it would have the cloud pick victims.
        if resizing.is_some() && !matches!(instance.state, InstanceState::Placeholder | InstanceState::Failed(_)) {
            match timeout(RIGHT_OF_WAY, &mut call).await {
                Ok(outcome) => return outcome,
                Err(_) => *resizing = None,
            }
        }
        call.await
    }

    async fn turns_out_gone(&self, instance: &Instance) -> bool {
        self.await_listing().await;
        self.fleet.seat.provider().is_some() && !self.fleet.members_of(&instance.group).contains(&instance.id)
    }
}

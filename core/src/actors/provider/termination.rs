//! Terminating, so that a delay never deletes what has come into use meanwhile.

use std::time::Duration;

use tidewater_provider::{ErrorKind, Instance, InstanceState};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::calls::wait_after;
use super::fleet::{Edit, Fleet};
use super::orders::{Clerk, REPEATS};

/// For one call, and for all those that are refused unheard.
const DEADLINE: Duration = Duration::from_mins(5);
/// How long the caller's own look at the node holds.
const PROMPT: Duration = Duration::from_millis(500);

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
        let Fleet { throttle, provider, shared, .. } = &*self.fleet;
        let (began, sized) = (Instant::now(), self.claim_group(&instance.group).await);
        let mut doubts = 0;
        loop {
            throttle.turn().await;
            let still_wanted = if doubts > 0 || began.elapsed() > PROMPT { guard.ask().await } else { Ok(()) };
            let (cause, is_final) = match still_wanted.and_then(|()| Ok(shared.may_act()?)) {
                Err(cause) => (cause, true),
                Ok(()) => match throttle.call(DEADLINE, async || provider.terminate(instance).await).await {
                    Ok(()) => break,
                    Err(error) if error.kind == ErrorKind::RateLimited && began.elapsed() < DEADLINE => continue,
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
            if is_final {
                // A node that may have lost its instance must not be handed back to the scheduler.
                return if doubts > 0 && self.turns_out_gone(instance).await { Ok(()) } else { Err(cause) };
            }
            sleep(wait_after(doubts)).await;
        }
        self.fleet.record(Edit::Removed(instance.id.clone()), self.launching(&instance.group));
        if sized.is_some() {
            self.fleet.refresh_soon();
        }
        Ok(())
    }

    async fn turns_out_gone(&self, instance: &Instance) -> bool {
        self.await_listing().await;
        let stays = |known: &Instance| known.id == instance.id && known.state != InstanceState::Terminating;
        !self.fleet.read(|account| account.instances().any(stays))
    }
}

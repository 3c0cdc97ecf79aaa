//! Waits for servers' actions, asking after all of them in one request.
//!
//! There is no background task: whichever waiter holds the turn polls for everybody, and any of them may be dropped.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use futures::future::try_join_all;
use tidewater_provider::ProviderError;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::wire::Action;
use super::{Api, ApiError};
use crate::lock;

/// Soon enough that a stock-out in an action is known within a second.
const FIRST_LOOK: Duration = Duration::from_millis(400);
const USUAL_GAP: Duration = Duration::from_secs(3);
const LONGEST_GAP: Duration = Duration::from_secs(15);
/// Hetzner may leave out those that are asked for beyond this many.
const IDS_A_REQUEST: usize = 25;
/// How often an action may be missing from the answer before we stop asking.
const MOST_MISSES: u32 = 3;

/// An action that ended badly, or that Hetzner no longer knows.
pub struct Failure {
    pub command: String,
    pub error: ApiError,
}

impl Action {
    pub fn failure(&self) -> Option<Failure> {
        let error = || ApiError::failed_action(&self.command, self.error.clone().unwrap_or_default());
        (self.status == "error").then(|| Failure { command: self.command.clone(), error: error() })
    }
}

struct Waiter {
    actions: Vec<Action>,
    since: Instant,
    misses: u32,
    reply: oneshot::Sender<Result<(), Failure>>,
}

#[derive(Default)]
pub struct Actions {
    waiters: Mutex<Vec<Waiter>>,
    /// Guards the time between polls, which grows while the same actions keep running.
    turn: tokio::sync::Mutex<Duration>,
}

impl Actions {
    /// Returns when all have succeeded or one has failed. It outlasts any outage, so the caller sets a deadline.
    pub async fn wait(&self, api: &Api, actions: Vec<Action>) -> Result<(), Failure> {
        if let Some(verdict) = verdict(&actions) {
            return verdict;
        }
        let (reply, mut outcome) = oneshot::channel();
        lock(&self.waiters).push(Waiter { actions, since: Instant::now(), misses: 0, reply });
        loop {
            let mut gap = tokio::select! {
                Ok(verdict) = &mut outcome => return verdict,
                gap = self.turn.lock() => gap,
            };
            if let Ok(verdict) = outcome.try_recv() {
                return verdict;
            }
            self.poll(api, &mut gap).await;
        }
    }

    async fn poll(&self, api: &Api, gap: &mut Duration) {
        *gap = next_gap(*gap, self.ages());
        sleep(*gap).await;
        let asked = self.running();
        let batches = asked.chunks(IDS_A_REQUEST).map(|ids| async move {
            let query: Vec<_> = ids.iter().map(|id| ("id", id.to_string())).collect();
            api.page::<Action>("actions", &query, 1).await
        });
        match try_join_all(batches).await {
            Ok(pages) => {
                let mut answers: BTreeMap<_, _> = asked.iter().map(|id| (*id, None)).collect();
                answers.extend(pages.into_iter().flat_map(|(page, _)| page).map(|action| (action.id, Some(action))));
                self.deliver(&answers);
            }
            Err(error) => sleep(error.retry_after().unwrap_or(USUAL_GAP)).await,
        }
    }

    /// How long the newest and the oldest waiter have waited.
    fn ages(&self) -> (Duration, Duration) {
        let waiters = lock(&self.waiters);
        let ages = || waiters.iter().filter(|waiter| !waiter.reply.is_closed()).map(|waiter| waiter.since.elapsed());
        (ages().min().unwrap_or_default(), ages().max().unwrap_or_default())
    }

    fn running(&self) -> Vec<u64> {
        let mut waiters = lock(&self.waiters);
        waiters.retain(|waiter| !waiter.reply.is_closed());
        let actions = waiters.iter().flat_map(|waiter| &waiter.actions);
        actions.filter(|action| action.status != "success").map(|action| action.id).collect()
    }

    /// `answers` has every action that was asked for, with `None` for those that Hetzner left out.
    fn deliver(&self, answers: &BTreeMap<u64, Option<Action>>) {
        let mut waiters = lock(&self.waiters);
        for mut waiter in std::mem::take(&mut *waiters) {
            let mut missed = false;
            for action in &mut waiter.actions {
                match answers.get(&action.id) {
                    Some(Some(news)) => *action = news.clone(),
                    Some(None) => missed = true,
                    None => {}
                }
            }
            waiter.misses += u32::from(missed);
            let lost = (waiter.misses >= MOST_MISSES).then(|| {
                let error = ProviderError::outcome_unknown("Hetzner does not say how its action ended").into();
                Err(Failure { command: String::new(), error })
            });
            match verdict(&waiter.actions).or(lost) {
                Some(verdict) => drop(waiter.reply.send(verdict)),
                None => waiters.push(waiter),
            }
        }
    }
}

/// Short when everybody is new, longer as the wait goes on, and long when everybody has waited for minutes.
fn next_gap(last: Duration, (youngest, oldest): (Duration, Duration)) -> Duration {
    (last * 2).min(oldest).clamp(FIRST_LOOK, (youngest / 10).clamp(USUAL_GAP, LONGEST_GAP))
}

fn verdict(actions: &[Action]) -> Option<Result<(), Failure>> {
    let succeeded = actions.iter().all(|action| action.status == "success");
    actions.iter().find_map(Action::failure).map(Err).or(succeeded.then_some(Ok(())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_action_is_polled_every_few_seconds() {
        let (mut waited, mut gap, mut polls) = (Duration::ZERO, LONGEST_GAP, Vec::new());
        while waited < Duration::from_secs(32) {
            gap = next_gap(gap, (waited, waited));
            waited += gap;
            polls.push(waited);
        }
        assert_eq!(polls[0], FIRST_LOOK);
        assert!(waited < Duration::from_secs(35) && polls.len() <= 15, "{polls:?}");
    }
}

//! Decides whether a request may go now. All of an account's requests pass here.
//!
//! It has two jobs. It pauses everything, for longer each time, while the API refuses or fails. And it leaves the
//! last tenth of the hourly budget to the project's other clients, such as the cloud controller and the CSI driver.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const RESERVED_SHARE: f64 = 0.1;
/// While others keep the budget within the reserve we may still go this often, so that they cannot starve us...
const TRICKLE: Duration = Duration::from_secs(10);
/// ...and save up this many requests, enough to start and to list a thousand servers.
const MOST_SAVED: f64 = 30.0;

/// A token bucket, as it was at one moment.
#[derive(Clone, Copy)]
struct Bucket {
    level: f64,
    size: f64,
    per_second: f64,
    at: Instant,
}

impl Bucket {
    fn level(&self, now: Instant) -> f64 {
        (self.level + now.saturating_duration_since(self.at).as_secs_f64() * self.per_second).min(self.size)
    }

    /// Takes one if that leaves `floor`, else says how long until it would.
    fn take(&mut self, floor: f64, now: Instant) -> Result<(), Duration> {
        let left = self.level(now) - 1.0;
        if left < floor {
            return Err(Duration::try_from_secs_f64((floor - left) / self.per_second).unwrap_or(LONGEST_PAUSE));
        }
        (self.level, self.at) = (left, now);
        Ok(())
    }
}

/// How a request went, as far as the API's health goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Answered,
    Throttled,
    Failed,
}

/// Given to an admitted request, so that requests which fail together count as one failure.
pub struct Round(u64);

pub struct Limiter {
    /// The project's budget, once an answer has told us.
    budget: Option<Bucket>,
    trickle: Bucket,
    paused_until: Instant,
    /// What `Retry-After` has asked for. Unlike our own pause, no good answer ends it early.
    asked_until: Instant,
    failures: u32,
    round: u64,
    /// Whether a request is finding out if an outage is over.
    is_probing: bool,
}

impl Limiter {
    pub fn new(now: Instant) -> Self {
        let trickle =
            Bucket { level: MOST_SAVED, size: MOST_SAVED, per_second: TRICKLE.as_secs_f64().recip(), at: now };
        Self { budget: None, trickle, paused_until: now, asked_until: now, failures: 0, round: 0, is_probing: false }
    }

    /// Admits a request, or says how long to wait.
    pub fn admit(&mut self, now: Instant) -> Result<Round, Duration> {
        if now < self.resumes_at() {
            return Err(self.resumes_at() - now);
        }
        if let Some(budget) = &mut self.budget
            && let Err(wait) = budget.take(budget.size * RESERVED_SHARE, now)
        {
            self.trickle.take(0.0, now).map_err(|other| other.min(wait))?;
        }
        if self.failures > 1 {
            // In a lasting outage one request finds out for all. Its answer ends or renews this pause.
            (self.paused_until, self.is_probing) = (now + FIRST_PAUSE, true);
        }
        Ok(Round(self.round))
    }

    /// Whether a refused request should wait rather than fail. Reads go out in sets that are dropped together, so one
    /// that failed here would take with it the probe, or the rationed request, that its sibling has just been granted.
    pub fn is_worth_waiting(&self, is_read: bool, now: Instant) -> bool {
        self.is_probing || (is_read && now >= self.resumes_at())
    }

    fn resumes_at(&self) -> Instant {
        self.paused_until.max(self.asked_until)
    }

    pub fn note_retry_after(&mut self, wait: Duration, now: Instant) {
        self.asked_until = self.asked_until.max(now + wait);
    }

    pub fn note_budget(&mut self, remaining: u32, limit: u32, now: Instant) {
        let size = f64::from(limit.max(1));
        self.budget = Some(Bucket { level: remaining.into(), size, per_second: size / 3600.0, at: now });
    }

    /// Returns how long requests now have to wait.
    pub fn note(&mut self, round: Round, health: Health, now: Instant) -> Duration {
        self.is_probing &= round.0 != self.round;
        if round.0 == self.round && health == Health::Answered {
            (self.failures, self.paused_until) = (0, now);
        } else if round.0 == self.round {
            self.round += 1;
            // A single failure may be a lost reply, which is looked into at once.
            self.failures = self.failures.saturating_add(1).max(if health == Health::Throttled { 2 } else { 1 });
            if let Some(doublings) = self.failures.checked_sub(2) {
                let pause = (FIRST_PAUSE * (1 << doublings.min(8))).min(LONGEST_PAUSE);
                self.paused_until = now + pause.mul_f64(1.0 + fastrand::f64() / 4.0);
            }
        }
        self.resumes_at().saturating_duration_since(now)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// How many requests go out in an hour when one is wanted every tenth of a second.
    fn admitted_in_an_hour(mut answer: impl FnMut(&mut Limiter, Round, Instant)) -> usize {
        let start = Instant::now();
        let mut limiter = Limiter::new(start);
        let moments = (0..36_000).map(|tenths| start + Duration::from_millis(100 * tenths));
        moments.filter(|now| limiter.admit(*now).map(|round| answer(&mut limiter, round, *now)).is_ok()).count()
    }

    #[test]
    fn an_outage_is_probed_ever_more_slowly() {
        let probes = admitted_in_an_hour(|limiter, round, now| _ = limiter.note(round, Health::Failed, now));
        assert!((95..=130).contains(&probes), "{probes}");
    }

    #[test]
    fn clients_that_hold_the_budget_down_leave_us_a_trickle() {
        let admitted = admitted_in_an_hour(|limiter, _, now| limiter.note_budget(50, 3600, now));
        assert!((380..=390).contains(&admitted), "{admitted}");
    }

    #[test]
    fn requests_that_fail_together_cause_no_pause_but_a_429_does() {
        let now = Instant::now();
        let mut limiter = Limiter::new(now);
        let rounds: Vec<Round> = (0..16).map(|_| limiter.admit(now).unwrap()).collect();
        for round in rounds {
            assert_eq!(limiter.note(round, Health::Failed, now), Duration::ZERO);
        }
        let round = limiter.admit(now).unwrap();
        limiter.note(round, Health::Answered, now);
        let round = limiter.admit(now).unwrap();
        assert!(limiter.note(round, Health::Throttled, now) >= FIRST_PAUSE);
        assert!(limiter.admit(now).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_burst_takes_no_more_than_its_savings_from_the_reserve(remaining in 0..=3600u32) {
            let now = Instant::now();
            let mut limiter = Limiter::new(now);
            limiter.note_budget(remaining, 3600, now);
            let admitted = (0..4000).take_while(|_| limiter.admit(now).is_ok()).count();
            prop_assert_eq!(admitted as u32, remaining.saturating_sub(360) + 30);
        }

        #[test]
        fn no_header_makes_the_wait_long(remaining: u32, limit: u32) {
            let now = Instant::now();
            let mut limiter = Limiter::new(now);
            limiter.note_budget(remaining, limit, now);
            prop_assert!((0..50).filter_map(|_| limiter.admit(now).err()).all(|wait| wait <= TRICKLE));
        }
    }
}

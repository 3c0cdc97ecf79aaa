//! What can be bought.

use std::collections::BTreeSet;
use std::ops::{Deref, Range};
use std::sync::Arc;

use jiff::Timestamp;
use tidewater_provider::{Group, Offering, Price};
use tidewater_sim::packing::Blank;

use super::draft::Draft;
use super::lessons;
use super::survey::{Member, Pool, Survey};
use crate::plan::{Hold, HoldCause, NoticeKind};

/// One offering of one group.
pub struct Offer<'a> {
    pub pool: usize,
    pub group: &'a Group,
    pub offering: &'a Offering,
    pub blank: Arc<Blank>,
    pub price: Option<Price>,
    pub hold: Option<Hold>,
    /// When it last failed, if that is still remembered. A provider that cannot be listed is failing now.
    pub failed_at: Option<Timestamp>,
}

/// Every offer, group by group.
pub struct Offers<'a> {
    all: Vec<Offer<'a>>,
    by_pool: Vec<Range<usize>>,
    /// Whether every offer that can be bought has a price in one currency.
    pub comparable: bool,
}

impl<'a> Deref for Offers<'a> {
    type Target = [Offer<'a>];

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Offer<'_> {
    pub fn currency(&self) -> Option<&str> {
        self.price.as_ref().map(|price| price.currency.as_str())
    }
}

impl<'a> Offers<'a> {
    pub fn list(survey: &Survey<'a>, draft: &mut Draft) -> Self {
        let (mut all, mut by_pool) = (Vec::new(), Vec::new());
        for (number, pool) in survey.pools.iter().enumerate() {
            let first = all.len();
            let pool_hold = hold_on_pool(survey, pool);
            for offering in &pool.group.offerings {
                let lesson = draft.memory.lesson(&pool.group.name, &offering.id);
                let blank = Blank::new(lessons::corrected(survey, &offering.template, lesson), survey.snapshot);
                let failure = draft.memory.failure_of(pool.culprit(&offering.id));
                let unknown = blank.node().allocatable.pods == 0;
                let disabled = (offering.disabled.clone())
                    .or(unknown.then(|| "its provider has no template, and it has no node to copy".to_owned()))
                    .map(|message| Hold { cause: HoldCause::Misconfigured, message, until: None });
                let backoff = failure.filter(|failure| survey.now < failure.until).map(|failure| failure.hold());
                all.push(Offer {
                    pool: number,
                    group: pool.group,
                    offering,
                    blank: Arc::new(blank),
                    price: survey.exchange.convert(offering.price.as_ref()),
                    hold: disabled.or(backoff).or(pool_hold.clone()),
                    failed_at: pool.account.failure.as_ref().map(|_| survey.now).or(failure.map(|failure| failure.at)),
                });
            }
            by_pool.push(first..all.len());
        }
        let currencies: BTreeSet<_> = all.iter().filter(|offer| offer.hold.is_none()).map(Offer::currency).collect();
        let comparable = currencies.len() <= 1 && !currencies.contains(&None);
        let priced: Vec<_> = currencies.into_iter().flatten().collect();
        if priced.len() > 1 {
            let message =
                format!("prices in {} have no rate between them, so the least waste decides", priced.join(" and "));
            draft.notice(NoticeKind::PricesDoNotCompare, message);
        }
        all.iter().for_each(|offer| announce(offer, draft));
        Self { all, by_pool, comparable }
    }

    pub fn of_pool(&self, pool: usize) -> Range<usize> {
        self.by_pool[pool].clone()
    }

    /// The offer that a member was bought from, if its group still has it.
    pub fn of_member(&self, member: &Member<'_>) -> Option<usize> {
        self.of_pool(member.pool).find(|offer| self[*offer].offering.id == member.offering)
    }

    /// The same, or else the group's first, as the best guess at a member that has no Node to go by.
    pub fn like_member(&self, member: &Member<'_>) -> Option<usize> {
        self.of_member(member).or(self.of_pool(member.pool).next())
    }

    /// What an offer costs an hour or, where prices do not compare, a stand-in that goes by its size.
    pub fn weight(&self, offer: usize) -> f64 {
        let Offer { price, blank, .. } = &self[offer];
        let capacity = &blank.node().capacity;
        let size = || capacity.cpu as f64 / 1000.0 + capacity.memory as f64 / f64::from(1 << 30) / 4.0;
        price.as_ref().filter(|_| self.comparable).map_or_else(size, |price| price.hourly).max(1e-9)
    }
}

fn hold_on_pool(survey: &Survey<'_>, pool: &Pool<'_>) -> Option<Hold> {
    let (cause, message) = match &pool.account.inventory {
        None => (HoldCause::Unavailable, "its instances have not been listed yet".to_owned()),
        Some(_) => (HoldCause::Unhealthy, survey.unhealthy(survey.members_of(pool))?.to_string()),
    };
    Some(Hold { cause, message, until: None })
}

fn announce(offer: &Offer<'_>, draft: &mut Draft) {
    let Some(hold) = &offer.hold else { return };
    if let Some(until) = hold.until {
        draft.wake_at(until);
    }
    let kind = match hold.cause {
        HoldCause::Misconfigured if hold.until.is_none() => NoticeKind::GroupDisabled,
        HoldCause::NeverJoined => NoticeKind::ProvisioningTimedOut,
        HoldCause::Unused => NoticeKind::BreakerOpen,
        _ => return,
    };
    draft.notice(kind, format!("{} ({}): {hold}", offer.group.name, offer.offering.id));
}

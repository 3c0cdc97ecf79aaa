//! What can be bought.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;
use tidewater_provider::{Group, Offering, Price};
use tidewater_sim::packing::TemplateNode;
use typed_index_collections::TiVec;

use super::draft::Draft;
use super::feedback::templates;
use super::state::{ClusterState, GroupInfo, GroupIx, InstanceInfo};
use crate::plan::{Hold, HoldCause, NoticeKind};

index! {
    /// A place in [`Offers`].
    OfferIx
}

/// One offering of one group, with all that is known of it.
pub struct Offer<'a> {
    pub group: GroupIx,
    pub spec: &'a Group,
    pub offering: &'a Offering,
    /// What a new node is expected to be.
    pub template: Arc<TemplateNode>,
    pub price: Option<Price>,
    pub hold: Option<Hold>,
    /// When it last failed, if that is still remembered. A provider that cannot be listed is failing now.
    pub failed_at: Option<Timestamp>,
}

/// Every offer, group by group.
pub struct Offers<'a> {
    all: TiVec<OfferIx, Offer<'a>>,
    by_group: TiVec<GroupIx, Vec<OfferIx>>,
    /// Whether every offer that can be bought has a price in one currency.
    pub comparable: bool,
}

impl<'a> Deref for Offers<'a> {
    type Target = TiVec<OfferIx, Offer<'a>>;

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
    pub fn list(state: &ClusterState<'a>, draft: &mut Draft) -> Self {
        let (mut all, mut by_group) = (TiVec::new(), TiVec::new());
        for (ix, group) in state.groups.iter_enumerated() {
            let group_hold = hold_on_group(state, group, draft);
            let mut list = |offering: &'a Offering| {
                let template = Arc::new(templates::expected(state, &draft.memory, group, offering));
                let failure = draft.memory.failure_of(group.culprit(&offering.id));
                let unknown = template.node().allocatable.pods == 0;
                let disabled = (offering.disabled.clone())
                    .or(unknown.then(|| "its provider has no template, and it has no node to copy".to_owned()))
                    .map(|message| Hold { cause: HoldCause::Misconfigured, message, until: None });
                let backoff = failure.filter(|failure| state.now < failure.until).map(|failure| failure.hold());
                all.push_and_get_key(Offer {
                    group: ix,
                    spec: group.spec,
                    offering,
                    template,
                    price: state.exchange.convert(offering.price.as_ref()),
                    hold: disabled.or(backoff).or(group_hold.clone()),
                    failed_at: group.account.failure.as_ref().map(|_| state.now).or(failure.map(|failure| failure.at)),
                })
            };
            by_group.push(group.spec.offerings.iter().map(&mut list).collect());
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
        Self { all, by_group, comparable }
    }

    pub fn of_group(&self, group: GroupIx) -> impl ExactSizeIterator<Item = OfferIx> + use<'_> {
        self.by_group[group].iter().copied()
    }

    /// The offer that an instance was bought from, if its group still has it.
    pub fn of_instance(&self, instance: &InstanceInfo<'_>) -> Option<OfferIx> {
        self.of_group(instance.group).find(|offer| self[*offer].offering.id == instance.offering)
    }

    /// The same, or else the group's first, as the best guess at an instance that has no Node to go by.
    pub fn like_instance(&self, instance: &InstanceInfo<'_>) -> Option<OfferIx> {
        self.of_instance(instance).or(self.of_group(instance.group).next())
    }

    /// What an offer costs an hour or, where prices do not compare, a stand-in that goes by its size.
    pub fn weight(&self, offer: OfferIx) -> f64 {
        let Offer { price, template, .. } = &self[offer];
        let capacity = &template.node().capacity;
        let size = || capacity.cpu as f64 / 1000.0 + capacity.memory as f64 / f64::from(1 << 30) / 4.0;
        price.as_ref().filter(|_| self.comparable).map_or_else(size, |price| price.hourly).max(1e-9)
    }
}

fn hold_on_group(state: &ClusterState<'_>, group: &GroupInfo<'_>, draft: &mut Draft) -> Option<Hold> {
    if group.account.inventory.is_none() {
        let message = "its instances have not been listed yet".to_owned();
        return Some(Hold { cause: HoldCause::Unavailable, message, until: None });
    }
    let health = state.group_health(group);
    draft.wake_at(health.changes_at?);
    Some(Hold { cause: HoldCause::Unhealthy, message: health.halt()?.to_string(), until: None })
}

fn announce(offer: &Offer<'_>, draft: &mut Draft) {
    let Some(hold) = &offer.hold else { return };
    if let Some(until) = hold.until {
        draft.wake_at(until);
    }
    let kind = match hold.cause {
        HoldCause::Misconfigured if hold.until.is_none() => NoticeKind::GroupDisabled,
        HoldCause::NeverJoined => NoticeKind::ProvisioningTimedOut,
        _ => return,
    };
    draft.notice(kind, format!("{} ({}): {hold}", offer.spec.name, offer.offering.id));
}

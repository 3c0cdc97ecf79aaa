//! Our changes of one group's size, for the time that a server takes to show them.
//!
//! The protocol's changes are relative, so one that is sent twice happens twice. Each therefore counts from the moment
//! it is sent, unless the server refuses it.

use std::collections::BTreeMap;
use std::time::Duration;

use tidewater_provider::{Instance, InstanceState};
use tokio::time::Instant;

/// How long an increase that the server has accepted may go without any more of it showing.
const ACCEPTED_INCREASE: Duration = Duration::from_mins(1);
/// The same for one that it has not answered. It may be making the machines one by one.
const UNANSWERED_INCREASE: Duration = Duration::from_mins(5);
/// How long a server may go on listing a deleted instance as if nothing had happened.
const DELETION: Duration = Duration::from_mins(15);

#[derive(Default)]
pub(crate) struct Changes {
    /// The size that the group has once all of them show.
    expected: u32,
    increase: Option<Increase>,
    /// When each was sent, by instance ID.
    deletions: BTreeMap<String, Instant>,
}

struct Increase {
    /// The largest size that the server has shown, and since when.
    shown: u32,
    since: Instant,
    has_begun: bool,
    patience: Duration,
}

/// A group's size, with our changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Size {
    pub total: u32,
    /// How much of it the server does not show.
    pub unshown: u32,
    /// Whether that part is an increase that has had no effect in all its time.
    pub has_failed: bool,
}

impl Changes {
    /// `size` is the group's before the increase.
    pub fn increase_sent(&mut self, size: Size, delta: u32) {
        self.expected = size.total + delta;
        let shown = size.total - size.unshown;
        self.increase =
            Some(Increase { shown, since: Instant::now(), has_begun: false, patience: UNANSWERED_INCREASE });
    }

    /// `before` is the size at which it was sent: what was unshown then may still be unanswered.
    pub fn increase_accepted(&mut self, before: Size) {
        if let Some(increase) = self.increase.as_mut().filter(|_| before.unshown == 0) {
            (increase.since, increase.patience) = (Instant::now(), ACCEPTED_INCREASE);
        }
    }

    /// Stops counting on so many units of an increase.
    pub fn give_up(&mut self, units: u32) {
        self.expected = self.expected.saturating_sub(units);
    }

    pub fn deletion_sent(&mut self, size: Size, id: &str) {
        self.expected = size.total.saturating_sub(1);
        self.deletions.insert(id.to_owned(), Instant::now());
        if let Some(increase) = &mut self.increase {
            increase.shown = increase.shown.saturating_sub(1);
        }
    }

    pub fn deletion_refused(&mut self, id: &str) {
        self.expected += 1;
        self.deletions.remove(id);
    }

    /// Marks the deleted among the instances that the server lists, and forgets the changes that it shows.
    pub fn reconcile(&mut self, target: u32, listed: &mut [Instance]) -> Size {
        self.deletions.retain(|id, sent| {
            let Some(instance) = listed.iter_mut().find(|instance| instance.id == *id) else { return false };
            if sent.elapsed() >= DELETION {
                tracing::warn!(instance = id, "the externalgrpc server still lists an instance that it was to delete");
                return false;
            }
            instance.state = InstanceState::Terminating;
            true
        });
        let is_shrinking = !self.deletions.is_empty();
        let present = listed.iter().filter(|instance| instance.state != InstanceState::Terminating).count() as u32;
        let shown = present.max(if is_shrinking { target.min(self.expected) } else { target });

        let mut has_failed = false;
        if let Some(increase) = &mut self.increase {
            if shown > increase.shown {
                (increase.shown, increase.since, increase.has_begun) = (shown, Instant::now(), true);
            }
            let is_overdue = increase.since.elapsed() >= increase.patience;
            has_failed = is_overdue && !increase.has_begun && shown < self.expected;
            // While a deletion lags, the target may be large enough only because of that.
            let is_shown = shown >= self.expected && !is_shrinking;
            if is_shown || (is_overdue && !has_failed) {
                self.increase = None;
            }
        }
        let total = if self.increase.is_some() { shown.max(self.expected) } else { shown };
        Size { total, unshown: total - shown, has_failed }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn listed(count: u32) -> Vec<Instance> {
        (0..count).map(|id| Instance { id: id.to_string(), ..Instance::default() }).collect()
    }

    fn size(total: u32, unshown: u32) -> Size {
        Size { total, unshown, has_failed: false }
    }

    #[tokio::test(start_paused = true)]
    async fn an_unanswered_increase_counts_while_it_makes_progress() {
        let mut changes = Changes::default();
        changes.increase_sent(size(0, 0), 4);
        for made in 0..=3 {
            advance(UNANSWERED_INCREASE / 2).await;
            assert_eq!(changes.reconcile(made, &mut listed(made)), size(4, 4 - made));
        }
        advance(UNANSWERED_INCREASE).await;
        assert_eq!(changes.reconcile(3, &mut listed(3)), size(3, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn an_accepted_increase_without_effect_fails() {
        let mut changes = Changes::default();
        changes.increase_sent(size(1, 0), 2);
        changes.increase_accepted(size(1, 0));
        advance(ACCEPTED_INCREASE).await;
        assert_eq!(changes.reconcile(1, &mut listed(1)), Size { has_failed: true, ..size(3, 2) });
        changes.give_up(2);
        assert_eq!(changes.reconcile(1, &mut listed(1)), size(1, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_lagging_deletion_neither_leaves_a_place_to_fill_nor_passes_for_an_increase() {
        let mut changes = Changes::default();
        changes.deletion_sent(size(3, 0), "2");
        assert_eq!(changes.reconcile(3, &mut listed(3)), size(2, 0));
        changes.increase_sent(size(2, 0), 1);
        assert_eq!(changes.reconcile(3, &mut listed(3)).total, 3);
        assert_eq!(changes.reconcile(2, &mut listed(2)), size(3, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn an_instance_that_outlives_its_deletion_counts_again() {
        let mut changes = Changes::default();
        changes.deletion_sent(size(1, 0), "0");
        advance(DELETION).await;
        assert_eq!(changes.reconcile(1, &mut listed(1)), size(1, 0));
    }
}

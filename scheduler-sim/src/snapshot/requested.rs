//! The sums of what pods ask for.

use crate::{Pod, Resources};

/// What some pods ask for, by the kind of pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requested {
    /// By the pods that could run on another node.
    pub workloads: Resources,
    /// By the pods of DaemonSets.
    pub daemons: Resources,
    /// By static pods.
    pub mirrors: Resources,
    /// How many of the pods are terminating.
    pub terminating: u32,
    /// How many of the workloads have a priority below zero.
    pub of_negative_priority: u32,
}

impl Requested {
    /// Adds up some pods.
    pub fn by<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let mut requested = Self::default();
        pods.into_iter().for_each(|pod| requested.count(pod, 1));
        requested
    }

    /// Counts a pod in (`by` is 1) or out (-1).
    #[inline]
    pub(super) fn count(&mut self, pod: &Pod, by: i32) {
        let sum = if pod.is_mirror() {
            &mut self.mirrors
        } else if pod.is_daemon() {
            &mut self.daemons
        } else {
            self.of_negative_priority =
                self.of_negative_priority.saturating_add_signed(by * i32::from(pod.priority() < 0));
            &mut self.workloads
        };
        if by > 0 {
            sum.add(pod.requests())
        } else {
            sum.sub(pod.requests())
        }
        self.terminating = self.terminating.saturating_add_signed(by * i32::from(pod.deleted.is_some()));
    }

    pub(super) fn has_saturated(&self) -> bool {
        [&self.workloads, &self.daemons, &self.mirrors].into_iter().any(Resources::has_saturated)
    }
}

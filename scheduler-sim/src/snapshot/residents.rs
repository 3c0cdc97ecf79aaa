//! The pods on one node.

use std::sync::Arc;

use super::Requested;
use crate::Pod;
use crate::model::padding::Padding;

/// A list of pods with their sums, so that a plan need not read every pod of the cluster.
///
/// The list is in two parts. A fork that places a pod adds it to the second, and goes on sharing the first: copying
/// that would touch every pod in it.
#[derive(Clone, Default)]
pub(crate) struct Residents {
    earlier: Arc<Vec<Arc<Pod>>>,
    later: Vec<Arc<Pod>>,
    pub requested: Requested,
    /// What scoring adds to that.
    pub padding: Padding,
}

impl Residents {
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Pod>> + Clone {
        self.earlier.iter().chain(&self.later)
    }

    /// Where this very pod is, or else one of its name.
    #[inline]
    pub fn position(&self, pod: &Arc<Pod>) -> Option<usize> {
        let from_end = (self.iter().rev().position(|it| Arc::ptr_eq(it, pod)))
            .or_else(|| self.iter().rev().position(|it| it.key == pod.key))?;
        Some(self.len() - 1 - from_end)
    }

    /// Adds a pod so that [`Self::remove`] at the same position restores the order, and the reverse. A position past
    /// the end appends.
    #[inline]
    pub fn insert(&mut self, position: usize, pod: Arc<Pod>) {
        self.requested.count(&pod, 1);
        self.padding = self.padding + pod.padding();
        let (pods, position) = self.part_with(position.min(self.len()));
        let last = pods.len();
        pods.push(pod);
        pods.swap(position, last);
    }

    #[inline]
    pub fn remove(&mut self, position: usize) -> Arc<Pod> {
        let (pods, position) = self.part_with(position);
        let pod = pods.swap_remove(position);
        self.padding = self.padding - pod.padding();
        if self.requested.has_saturated() {
            self.requested = Requested::by(self.iter().map(Arc::as_ref));
        } else {
            self.requested.count(&pod, -1);
        }
        pod
    }

    fn len(&self) -> usize {
        self.earlier.len() + self.later.len()
    }

    /// The end of the list, from no later than `position`, and that position within it.
    #[inline]
    fn part_with(&mut self, position: usize) -> (&mut Vec<Arc<Pod>>, usize) {
        match position.checked_sub(self.earlier.len()).filter(|_| Arc::strong_count(&self.earlier) > 1) {
            Some(position) => (&mut self.later, position),
            None => {
                let all = Arc::make_mut(&mut self.earlier);
                all.append(&mut self.later);
                (all, position)
            }
        }
    }
}

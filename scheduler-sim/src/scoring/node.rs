//! The scores that come from one node and the room on it.

use super::{Contest, MAX_SCORE, Scores};
use crate::snapshot::Slot;

impl Contest<'_> {
    pub fn taints(&self) -> Scores {
        let tolerations = &self.pod.shape.tolerations;
        let untolerated = |slot: &Slot| {
            slot.node.taints.iter().filter(|taint| !taint.repels() && !tolerations.tolerate(taint)).count() as i64
        };
        let shares = shares_of_highest(self.slots().map(untolerated).collect())?;
        Some(shares.into_iter().map(|share| MAX_SCORE - share).collect())
    }

    pub fn node_affinity(&self) -> Scores {
        let terms = self.pod.preferences().node_terms();
        if terms.is_empty() {
            return None;
        }
        let matched = |slot: &Slot| -> i64 {
            terms.iter().filter(|(term, _)| term.first_failure(&slot.node).is_none()).map(|(_, weight)| weight).sum()
        };
        shares_of_highest(self.slots().map(matched).collect())
    }

    /// The mean share of cpu and memory that would be left, with the stand-ins for missing requests.
    pub fn least_allocated(&self) -> Scores {
        let own = self.pod.preferences().incoming_padding;
        let score = |slot: &Slot| {
            let padding = own + slot.pods.padding;
            let share_left = |(left, allocatable): (i64, i64), padding: i64| {
                left.saturating_sub(padding).clamp(0, allocatable).saturating_mul(MAX_SCORE) / allocatable
            };
            let [cpu, memory] = self.left_on(slot);
            match (cpu.map(|it| share_left(it, padding.cpu)), memory.map(|it| share_left(it, padding.memory))) {
                (Some(cpu), Some(memory)) => (cpu + memory) / 2,
                (cpu, memory) => cpu.or(memory).unwrap_or(0),
            }
        };
        Some(self.slots().map(score).collect())
    }

    /// How close the shares of cpu and memory in use would be, by the requests as they are written.
    pub fn balanced_allocation(&self) -> Scores {
        let requests = &self.pod.shape.requests;
        if requests.cpu == 0 && requests.memory == 0 {
            return None;
        }
        let share_used =
            |(left, allocatable): (i64, i64)| (allocatable - left.clamp(0, allocatable)) as f64 / allocatable as f64;
        let score = |slot: &Slot| match self.left_on(slot) {
            [Some(cpu), Some(memory)] => {
                let deviation = (share_used(cpu) - share_used(memory)).abs() / 2.0;
                ((1.0 - deviation) * MAX_SCORE as f64) as i64
            }
            _ => MAX_SCORE,
        };
        Some(self.slots().map(score).collect())
    }

    /// For cpu and for memory, if the node has any: what the pod would leave free, and what is allocatable.
    #[inline]
    fn left_on(&self, slot: &Slot) -> [Option<(i64, i64)>; 2] {
        let (requests, free, allocatable) = (&self.pod.shape.requests, &slot.free, &slot.node.allocatable);
        [(requests.cpu, free.cpu, allocatable.cpu), (requests.memory, free.memory, allocatable.memory)]
            .map(|(request, free, allocatable)| (allocatable > 0).then(|| (free.saturating_sub(request), allocatable)))
    }
}

/// Scales counts so that the highest gets the full score.
fn shares_of_highest(counts: Vec<i64>) -> Scores {
    let highest = counts.iter().copied().max().filter(|highest| *highest > 0)?;
    Some(counts.into_iter().map(|count| MAX_SCORE * count / highest).collect())
}

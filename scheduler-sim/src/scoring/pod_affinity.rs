//! The score for being near other pods, or away from them.

use super::{Contest, MAX_SCORE, Scores};
use crate::model::preferences::WeightedTerm;

impl Contest<'_> {
    /// Each pair of this pod and one on a node that a term of either brings together adds the term's weight.
    pub fn pod_affinity(&self) -> Scores {
        let topology = &self.snapshot.topology;
        let own_terms = self.pod.preferences().pod_terms();
        let mut others_terms = topology.weighted_terms_matching(&self.pod.identity).peekable();
        if own_terms.is_empty() && others_terms.peek().is_none() {
            return None;
        }

        let mut sums = vec![0; self.nodes.len()];
        for counter in others_terms {
            for (sum, node) in sums.iter_mut().zip(self.nodes) {
                *sum += counter.subject.weight * i64::from(topology.count_at(counter, *node).unwrap_or(0));
            }
        }
        for WeightedTerm { term, weight } in own_terms.iter().map(|it| &**it) {
            let domains = topology.domains_by(&term.topology_key, &self.snapshot.nodes);
            let counts = topology.matching(&term.pods.as_incoming(), true).near(self.nodes, &domains, |_| true);
            for (sum, count) in sums.iter_mut().zip(counts) {
                *sum += weight * i64::from(count.unwrap_or(0));
            }
        }

        let (lowest, highest) = (*sums.iter().min()?, *sums.iter().max()?);
        // The scheduler divides in floating point, so that 29 of 100 comes out as 28.
        let scaled = |sum: i64| (MAX_SCORE as f64 * ((sum - lowest) as f64 / (highest - lowest) as f64)) as i64;
        (highest > lowest).then(|| sums.into_iter().map(scaled).collect())
    }
}

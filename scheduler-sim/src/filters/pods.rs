//! The filters that look at pods on other nodes too: topology spread and pod affinity.

use std::borrow::Cow;

use smol_str::{SmolStr, ToSmolStr};

use super::Trial;
use crate::Rejection;
use crate::model::shape::{Spread, Term};
use crate::rejection::{Reason, forbid, require};

impl Trial<'_> {
    #[inline]
    pub fn spread<R: Reason>(&self) -> Result<(), R> {
        for (index, spread) in self.shape.spread.iter().enumerate() {
            self.skew(spread, self.probe.counters.spread[index], self.probe.spreads_itself[index])?;
        }
        Ok(())
    }

    fn skew<R: Reason>(&self, spread: &Spread, counter: usize, counts_itself: bool) -> Result<(), R> {
        let topology = &self.snapshot.topology;
        let counter = topology.counter(counter);
        let Some(placed) = topology.count_at(counter, self.id) else {
            // If no label is missing, the node is in no domain by a policy, and the policy's own filter rejects it.
            let mut keys = self.shape.spread.iter().map(|spread| &spread.topology_key);
            return forbid(keys.find(|key| !self.node.labels.contains_key(key)), |key| {
                Rejection::SpreadLabel(key.clone())
            });
        };
        let nominated = self.nominees.iter().filter(|pod| spread.pods.matches(&pod.identity, &topology.namespaces));
        let here = placed + nominated.count() as u32;
        let domains = topology.domain_count(counter);
        let minimum = if domains < spread.min_domains {
            0
        } else {
            counter.counts.minimum_of_others(placed, domains).map_or(here, |others| others.min(here))
        };
        let pods = here + u32::from(counts_itself);
        require(i64::from(pods - minimum) <= i64::from(spread.max_skew), || Rejection::Skew {
            topology_key: spread.topology_key.clone(),
            pods,
            minimum,
            max_skew: spread.max_skew,
        })
    }

    #[inline]
    pub fn pod_affinity<R: Reason>(&self) -> Result<(), R> {
        let describe =
            |term: &Term| -> (SmolStr, SmolStr) { (term.topology_key.clone(), term.pods.labels.to_smolstr()) };
        forbid(self.unmet_affinity(), |term| {
            let (topology_key, selector) = describe(term);
            Rejection::PodAffinity { topology_key, selector }
        })?;
        forbid(self.broken_anti_affinity(), |term| {
            let (topology_key, selector) = describe(term);
            Rejection::PodAntiAffinity { topology_key, selector }
        })?;
        forbid(self.repelling_term().or_else(|| self.nominees_term()), |term| {
            let (topology_key, selector) = describe(term);
            Rejection::Repelled { topology_key, selector }
        })
    }

    /// Nominated pods do not help: the scheduler also requires a fit without them.
    #[inline]
    fn unmet_affinity(&self) -> Option<&Term> {
        let topology = &self.snapshot.topology;
        let counters = self.probe.counters.affinity.iter().map(|id| topology.counter(*id));
        let is_first = || self.probe.attracts_itself && counters.clone().all(|it| it.counts.by_domain.is_empty());
        let is_met = |counter| topology.count_at(counter, self.id).is_some_and(|count| count > 0 || is_first());
        self.shape.affinity.iter().zip(counters.clone()).find(|(_, counter)| !is_met(counter)).map(|(term, _)| term)
    }

    #[inline]
    fn broken_anti_affinity(&self) -> Option<&Term> {
        let topology = &self.snapshot.topology;
        let is_broken = |id: usize| {
            let counter = topology.counter(id);
            let nominated =
                || self.nominees.iter().any(|it| counter.subject.matches(&it.identity, &topology.namespaces));
            topology.count_at(counter, self.id).is_some_and(|count| count > 0 || nominated())
        };
        let mut terms = self.shape.anti_affinity.iter().zip(&self.probe.counters.anti_affinity);
        terms.find(|(_, id)| is_broken(**id)).map(|(term, _)| &**term)
    }

    /// Other pods' anti-affinity terms that match the pod.
    #[inline]
    fn repellers(&self) -> Cow<'_, [usize]> {
        let topology = &self.snapshot.topology;
        if self.probe.repellers_seen == topology.repeller_count() {
            Cow::Borrowed(&self.probe.repellers)
        } else {
            Cow::Owned(topology.repellers_matching(&self.probe.identity).into_vec())
        }
    }

    #[inline]
    fn repelling_term(&self) -> Option<&Term> {
        let topology = &self.snapshot.topology;
        let is_near = |id: &&usize| topology.count_at(topology.repeller(**id), self.id).is_some_and(|count| count > 0);
        self.repellers().iter().find(is_near).map(|id| &*topology.repeller(*id).subject)
    }

    #[inline]
    fn nominees_term(&self) -> Option<&Term> {
        let topology = &self.snapshot.topology;
        let mut terms = self.nominees.iter().flat_map(|pod| &pod.shape.anti_affinity).map(|term| &**term);
        let term = terms.find(|term| {
            self.node.labels.contains_key(&term.topology_key)
                && term.pods.matches(&self.probe.identity, &topology.namespaces)
        })?;
        // The scheduler decides whether this filter has anything to do before it adds nominated pods.
        let runs = !self.shape.affinity.is_empty()
            || !self.shape.anti_affinity.is_empty()
            || self.repellers().iter().any(|id| !topology.repeller(*id).counts.by_domain.is_empty());
        runs.then_some(term)
    }
}

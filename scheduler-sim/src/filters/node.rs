//! The filters that look at one node and the room on it.

use std::sync::LazyLock;

use tidewater_base::{Effect, Taint};

use super::Trial;
use crate::rejection::{Reason, forbid, require};
use crate::{Rejection, Resources};

static CORDON: LazyLock<Taint> =
    LazyLock::new(|| Taint::new("node.kubernetes.io/unschedulable", "", Effect::NoSchedule));

impl Trial<'_> {
    #[inline]
    pub fn cordon<R: Reason>(&self) -> Result<(), R> {
        require(!self.node.unschedulable || self.shape.tolerations.tolerate(&CORDON), || Rejection::Cordoned)
    }

    #[inline]
    pub fn node_name<R: Reason>(&self) -> Result<(), R> {
        let other = self.probe.demands.node_name.as_ref().filter(|name| **name != self.node.name);
        forbid(other, |name| Rejection::BoundElsewhere(name.clone()))
    }

    #[inline]
    pub fn taints<R: Reason>(&self) -> Result<(), R> {
        forbid(self.shape.tolerations.first_obstacle(&self.node.taints), |taint| Rejection::Taint(taint.clone()))
    }

    #[inline]
    pub fn node_affinity<R: Reason>(&self) -> Result<(), R> {
        let rule = &self.probe.demands.node_rule;
        require(rule.accepts(self.node), || Rejection::NodeAffinity(Box::new(rule.mismatch(self.node))))
    }

    #[inline]
    pub fn ports<R: Reason>(&self) -> Result<(), R> {
        self.shape.ports.iter().try_for_each(|port| {
            let holder = self.neighbours().find(|pod| pod.shape.ports.iter().any(|held| held.conflicts_with(port)));
            forbid(holder, |pod| Rejection::HostPort {
                port: port.number,
                protocol: port.protocol.clone(),
                holder: pod.key.clone(),
            })
        })
    }

    #[inline]
    pub fn resources<R: Reason>(&self) -> Result<(), R> {
        if self.nominees.is_empty() {
            return fit(&self.shape.requests, &self.slot.free);
        }
        let mut free = self.slot.free.clone();
        self.nominees.iter().for_each(|pod| free.sub(pod.requests()));
        fit(&self.shape.requests, &free)
    }

    #[inline]
    pub fn features<R: Reason>(&self) -> Result<(), R> {
        let missing = self.shape.features.iter().find(|feature| !self.node.features.iter().any(|it| it == **feature));
        forbid(missing, |feature| Rejection::Feature((*feature).into()))
    }
}

#[inline]
fn fit<R: Reason>(requests: &Resources, free: &Resources) -> Result<(), R> {
    require(free.covers(requests), || {
        let short = requests.iter().find(|(name, needed)| *needed > free.get(name).max(0));
        let (resource, needed) = short.unwrap_or_default();
        Rejection::Insufficient { resource: resource.into(), needed, free: free.get(resource) }
    })
}

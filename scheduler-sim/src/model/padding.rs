//! The stand-ins for missing requests, with which the scheduler scores free room.

use std::ops::{Add, Sub};

use tidewater_base::Quantity;

use super::requests::{container_total, held_by_container, is_pod_level, total_of};
use crate::wire::{Container, PodSpec, PodStatus, Quantities};

/// What scoring takes a container to request if it names no cpu, or no memory.
const STAND_INS: [(&str, i64); 2] = [("cpu", 100), ("memory", 200 << 20)];

/// What the scheduler adds to requests when it scores free room, so that containers without any do not look free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Padding {
    pub cpu: i64,
    pub memory: i64,
}

impl Padding {
    fn by_resource(amount: impl Fn(&str) -> i64) -> Self {
        Self { cpu: amount("cpu"), memory: amount("memory") }
    }
}

impl Add for Padding {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { cpu: self.cpu.saturating_add(other.cpu), memory: self.memory.saturating_add(other.memory) }
    }
}

impl Sub for Padding {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { cpu: self.cpu.saturating_sub(other.cpu), memory: self.memory.saturating_sub(other.memory) }
    }
}

/// The padding of a pod that is being scheduled. The scheduler then reads its containers and overlooks its pod-level
/// requests, so this may be negative.
pub(crate) fn incoming_padding(spec: &PodSpec) -> Padding {
    if requests_everything_by_container(spec) {
        return Padding::default();
    }
    let (plain, padded) = (container_total(spec, None), padded_total(spec, None));
    Padding::by_resource(|name| excess(name, &padded, spec.resources.requests.get(name).or(plain.get(name))))
}

/// The padding of a pod on a node. A pod with pod-level requests gets none for a resource that it requests anywhere.
pub(crate) fn resident_padding(spec: &PodSpec, status: Option<&PodStatus>) -> Padding {
    if status.is_none() && requests_everything_by_container(spec) {
        return Padding::default();
    }
    let (plain, padded) = (container_total(spec, status), padded_total(spec, status));
    let pod_level = &spec.resources.requests;
    let is_exempt = |name: &str| {
        pod_level.keys().any(|name| is_pod_level(name))
            && [pod_level, &plain, &spec.overhead].iter().any(|requests| requests.contains_key(name))
    };
    Padding::by_resource(|name| if is_exempt(name) { 0 } else { excess(name, &padded, plain.get(name)) })
}

/// Whether there is plainly nothing to pad, which spares most pods the sums.
fn requests_everything_by_container(spec: &PodSpec) -> bool {
    let names_all = |it: &Container| STAND_INS.iter().all(|(name, _)| it.resources.requests.contains_key(*name));
    spec.resources.requests.is_empty() && spec.containers.iter().chain(&spec.init_containers).all(names_all)
}

/// As [`container_total`], with stand-ins for the requests that containers lack.
fn padded_total(spec: &PodSpec, status: Option<&PodStatus>) -> Quantities {
    total_of(spec, |container, lasts| {
        let held = status.filter(|_| lasts).and_then(|status| held_by_container(container, status));
        let mut requests = held.unwrap_or_else(|| container.resources.requests.clone());
        for (name, amount) in STAND_INS {
            requests.entry(name.into()).or_insert(Quantity::from_amount(name, amount));
        }
        Some(requests)
    })
}

fn excess(resource: &str, padded: &Quantities, requested: Option<&Quantity>) -> i64 {
    let amount = |quantity: Option<&Quantity>| quantity.map_or(0, |it| it.amount_of(resource));
    amount(padded.get(resource)).saturating_sub(amount(requested))
}

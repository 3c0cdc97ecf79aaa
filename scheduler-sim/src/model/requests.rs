//! What a pod requests, worked out from its containers.

use tidewater_base::Quantity;

use crate::Resources;
use crate::wire::{Container, ContainerStatus, PodSpec, PodStatus, Quantities, Requirements};

/// The pod's request. With `status`, it is what the pod holds on its node, which is more during a resize.
pub(crate) fn pod_requests(spec: &PodSpec, status: Option<&PodStatus>) -> Resources {
    let mut total = container_total(spec, status);
    let pod_level = &spec.resources.requests;
    if pod_level.keys().any(|name| is_pod_level(name)) {
        let resized = status.and_then(|it| held(pod_level, it.resources.as_ref(), &it.allocated_resources, it));
        let overrides = pod_level.iter().filter(|(name, _)| is_pod_level(name));
        for (name, quantity) in overrides {
            total.insert(name.clone(), *resized.as_ref().and_then(|held| held.get(name)).unwrap_or(quantity));
        }
    }
    merge(&mut total, &spec.overhead, |a, b| a + b);
    // A negative request would free room, and would hide that a node's sum has saturated and must be made anew.
    total.retain(|name, quantity| is_tracked(name) && quantity.millis() > 0);
    let mut requests = Resources::from_quantities(&total);
    requests.pods = 1;
    requests
}

/// The larger, for each resource, of what runs together and the peak of the start-up sequence.
pub(crate) fn container_total(spec: &PodSpec, status: Option<&PodStatus>) -> Quantities {
    total_of(spec, |container, lasts| held_by_container(container, status.filter(|_| lasts)?))
}

/// As [`container_total`], with the requests that `instead` gives for a container in the place of its own. It is also
/// told whether the container lasts beyond the start-up sequence.
pub(super) fn total_of(spec: &PodSpec, instead: impl Fn(&Container, bool) -> Option<Quantities>) -> Quantities {
    let add = |total: &mut Quantities, container: &Container, lasts: bool| {
        merge(total, instead(container, lasts).as_ref().unwrap_or(&container.resources.requests), |a, b| a + b);
    };
    let (mut running, mut peak) = (Quantities::new(), Quantities::new());
    for container in &spec.init_containers {
        if container.is_sidecar() {
            add(&mut running, container, true);
        } else {
            let mut step = running.clone();
            add(&mut step, container, false);
            merge(&mut peak, &step, Quantity::max);
        }
    }
    for container in &spec.containers {
        add(&mut running, container, true);
    }
    merge(&mut running, &peak, Quantity::max);
    running
}

/// Whether the status reports anything but the spec, which spares most pods a second sum.
pub(crate) fn is_resizing(spec: &PodSpec, status: &PodStatus) -> bool {
    let differs = |container: &Container| {
        let wanted = &container.resources.requests;
        status_of(container, status).is_some_and(|it| {
            let admitted = &it.allocated_resources;
            it.resources.as_ref().is_some_and(|in_force| in_force.requests != *wanted)
                || (!admitted.is_empty() && admitted != wanted)
        })
    };
    (status.resources.is_some() && !spec.resources.requests.is_empty())
        || spec.containers.iter().chain(&spec.init_containers).any(differs)
}

/// Whether a pod-level request for this resource replaces its containers'.
pub(crate) fn is_pod_level(resource: &str) -> bool {
    matches!(resource, "cpu" | "memory") || resource.starts_with("hugepages-")
}

fn is_tracked(resource: &str) -> bool {
    is_pod_level(resource)
        || resource == "ephemeral-storage"
        || resource.starts_with("attachable-volumes-")
        || resource.contains('/')
}

fn status_of<'a>(container: &Container, pod: &'a PodStatus) -> Option<&'a ContainerStatus> {
    pod.container_statuses.iter().chain(&pod.init_container_statuses).find(|status| status.name == container.name)
}

pub(super) fn held_by_container(container: &Container, pod: &PodStatus) -> Option<Quantities> {
    let status = status_of(container, pod)?;
    held(&container.resources.requests, status.resources.as_ref(), &status.allocated_resources, pod)
}

/// The most of what is wanted, in force and admitted; `None` when the status does not say.
fn held(
    wanted: &Quantities,
    in_force: Option<&Requirements>,
    admitted: &Quantities,
    pod: &PodStatus,
) -> Option<Quantities> {
    let mut most = in_force?.requests.clone();
    merge(&mut most, admitted, Quantity::max);
    if pod.condition("PodResizePending").is_none_or(|pending| pending.reason != "Infeasible") {
        merge(&mut most, wanted, Quantity::max);
    }
    Some(most)
}

fn merge(total: &mut Quantities, other: &Quantities, combine: impl Fn(Quantity, Quantity) -> Quantity) {
    for (name, quantity) in other {
        total.entry(name.clone()).and_modify(|sum| *sum = combine(*sum, *quantity)).or_insert(*quantity);
    }
}

//! The API objects that a workload stands for.

use smol_str::{SmolStr, format_smolstr};
use tidewater_sim::wire::{
    Budget, BudgetSpec, BudgetStatus, Claim, ClaimSource, Controller, ControllerSelector, ControllerSpec, DaemonSet,
    DaemonSetSpec, Deployment, IntOrString, Kind, Meta, Node, Object, OwnerReference, Pod, PodVolume, TemplateHead,
};
use tidewater_sim::{Key, Origin};

use crate::Disk;
use crate::api_server::Store;
use crate::workload::{Demand, Style, Workload};

fn meta(workload: &Workload) -> Meta {
    Meta::named(workload.namespace.clone(), workload.name.clone())
}

fn controller_kind(workload: &Workload) -> Option<Kind> {
    match workload.style {
        Style::Deployment => Some(Kind::ReplicaSet),
        Style::StatefulSet(_) => Some(Kind::StatefulSet),
        Style::Job(_) => Some(Kind::Job),
        Style::DaemonSet => Some(Kind::DaemonSet),
        Style::NodeAgent | Style::Bare => None,
    }
}

fn replicas(workload: &Workload) -> i32 {
    workload.replicas.try_into().unwrap_or(i32::MAX)
}

pub(super) fn publish(workload: &Workload, store: &mut Store) {
    let parallelism = matches!(workload.style, Style::Job(_)).then(|| replicas(workload));
    let controller = |replicas, volume_claim_templates| {
        let selector = Some(ControllerSelector::Selector(workload.selector()));
        let template = Some(Box::new(TemplateHead { metadata: workload.template.metadata.clone() }));
        Box::new(Controller {
            metadata: meta(workload),
            spec: ControllerSpec { replicas, parallelism, selector, volume_claim_templates, template },
        })
    };
    let wanted = Some(replicas(workload));
    match workload.style {
        Style::Deployment => {
            store.put(deployment(workload));
            let mut set = controller(wanted, Vec::new());
            set.metadata
                .owner_references
                .extend(store.object(Kind::Deployment, &meta(workload).key()).map(reference_to));
            store.put_object(Object::ReplicaSet(set));
        }
        Style::StatefulSet(disk) => {
            store.put_object(Object::StatefulSet(controller(wanted, vec![disk.claim_template()])))
        }
        Style::Job(_) => store.put_object(Object::Job(controller(None, Vec::new()))),
        Style::DaemonSet => {
            store.put(DaemonSet {
                metadata: meta(workload),
                spec: DaemonSetSpec { template: workload.template.clone() },
            });
        }
        Style::NodeAgent | Style::Bare => {}
    }
    let mut spec = BudgetSpec { selector: Some(workload.selector()), ..BudgetSpec::default() };
    match workload.budget {
        Some(Demand::MaxUnavailable(most)) => spec.max_unavailable = Some(IntOrString::Int(most)),
        Some(Demand::MinAvailable(least)) => spec.min_available = Some(IntOrString::Int(least)),
        None => return store.remove(Kind::Budget, &meta(workload).key()),
    }
    store.put(Budget { metadata: meta(workload), spec, status: BudgetStatus::default() });
}

fn deployment(workload: &Workload) -> Deployment {
    let mut deployment = Deployment { metadata: meta(workload), ..Deployment::default() };
    (deployment.spec.replicas, deployment.status.replicas) = (Some(replicas(workload)), replicas(workload));
    deployment.spec.strategy.r#type = if workload.recreates { "Recreate" } else { "RollingUpdate" }.into();
    deployment
}

fn reference_to(owner: &Object) -> OwnerReference {
    OwnerReference {
        api_version: format_smolstr!("{}/{}", owner.kind().group(), owner.kind().version()),
        kind: owner.kind().name().into(),
        name: owner.meta().name.clone(),
        uid: owner.meta().uid.clone(),
        controller: true,
    }
}

pub(super) fn withdraw(workload: &Workload, store: &mut Store) {
    for kind in controller_kind(workload).into_iter().chain([Kind::Budget]) {
        store.remove(kind, &meta(workload).key());
    }
}

pub(super) fn report_budget(workload: &Workload, pods: usize, healthy: usize, store: &mut Store) {
    let [pods, current_healthy] = [pods, healthy].map(|count| count.try_into().unwrap_or(i32::MAX));
    let (expected_pods, desired_healthy) = match workload.budget {
        Some(Demand::MaxUnavailable(most)) => (replicas(workload), (replicas(workload) - most).max(0)),
        Some(Demand::MinAvailable(least)) => (pods, least),
        None => return,
    };
    let disruptions_allowed = (current_healthy - desired_healthy).max(0);
    let status = BudgetStatus {
        disruptions_allowed,
        current_healthy,
        desired_healthy,
        expected_pods,
        ..BudgetStatus::default()
    };
    store.edit(&meta(workload).key(), |budget: &mut Budget| budget.status = status);
}

pub(super) fn pod(workload: &Workload, name: SmolStr, store: &Store) -> Pod {
    let mut pod = workload.template.instantiate(workload.namespace.clone(), name);
    pod.spec.containers.extend(workload.injected.clone());
    let owner = controller_kind(workload).and_then(|kind| store.object(kind, &meta(workload).key()));
    pod.metadata.owner_references.extend(owner.map(reference_to));
    if workload.style == Style::Deployment {
        pod.metadata.labels.insert(Origin::LABEL, "first");
    }
    if workload.style == Style::NodeAgent {
        pod.metadata.owner_references.push(OwnerReference {
            api_version: "sandbox.tidewater.dev/v1".into(),
            kind: Workload::AGENT_KIND.into(),
            name: workload.name.clone(),
            uid: format_smolstr!("uid-{}", workload.name),
            controller: true,
        });
    }
    if let Style::StatefulSet(disk) = workload.style {
        let name = disk.claim_template().metadata.name;
        let source = ClaimSource { claim_name: format_smolstr!("{name}-{}", pod.metadata.name) };
        pod.spec.volumes.push(PodVolume { name, persistent_volume_claim: Some(source), ..PodVolume::default() });
    }
    pod
}

pub(super) fn ensure_claim(workload: &Workload, disk: Disk, ordinal: usize, store: &mut Store) {
    let template = disk.claim_template();
    let mut metadata = Meta::named(
        workload.namespace.clone(),
        format_smolstr!("{}-{}-{ordinal}", template.metadata.name, workload.name),
    );
    if store.get::<Claim>(&metadata.key()).is_none() {
        metadata.labels = workload.selector().match_labels;
        store.put(Claim { metadata, spec: template.spec, ..Claim::default() });
    }
}

pub(super) fn ensure_daemon(workload: &Workload, node: &str, store: &mut Store) {
    let Some(Node { metadata, .. }) = store.get(&Key::global(node)) else { return };
    let selected =
        workload.template.spec.node_selector.iter().all(|(key, value)| metadata.labels.get(key) == Some(value));
    let name = format_smolstr!("{}-{node}", workload.name);
    if selected && store.get::<Pod>(&Key::new(workload.namespace.clone(), name.clone())).is_none() {
        let mut pod = pod(workload, name, store);
        pod.spec.node_name = node.into();
        store.put(pod);
    }
}

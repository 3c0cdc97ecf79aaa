//! Pods and their templates.

use smol_str::SmolStr;

use super::{Affinity, ClaimTemplate, Condition, Meta, Quantities, Requirements, SpreadConstraint, Toleration};
use crate::Labels;

views! {
    /// A Pod.
    struct Pod {
        /// Its metadata.
        metadata: Meta,
        /// What it asks for.
        spec: PodSpec,
        /// What became of it.
        status: PodStatus,
    }

    /// A workload's template. See [`PodTemplate::instantiate`].
    struct PodTemplate {
        /// The labels and annotations of its pods.
        metadata: Meta,
        /// Their spec, without the defaults that a pod gets.
        spec: PodSpec,
    }

    /// What a pod asks for.
    struct PodSpec {
        /// The node that it is bound to, or empty.
        node_name: SmolStr,
        /// Empty means the default scheduler.
        scheduler_name: SmolStr,
        /// Resolved from the priority class at creation.
        priority: i32,
        /// The priority class.
        priority_class_name: SmolStr,
        /// `Never`, or empty or `PreemptLowerPriority`.
        preemption_policy: SmolStr,
        /// Absent means 30.
        termination_grace_period_seconds: Option<i64>,
        /// Its containers.
        containers: Vec<Container>,
        /// Its init containers and sidecars, in order.
        init_containers: Vec<Container>,
        /// Pod-level resources.
        resources: Requirements,
        /// What its runtime needs on top.
        overhead: Quantities,
        /// Labels that its node must have.
        node_selector: Labels,
        /// Its affinities.
        affinity: Affinity,
        /// The taints that it accepts.
        tolerations: Vec<Toleration>,
        /// How it must be spread.
        topology_spread_constraints: Vec<SpreadConstraint>,
        /// Its volumes.
        volumes: Vec<PodVolume>,
        /// Whether it uses the node's network.
        host_network: bool,
        /// `false` asks for a user namespace.
        host_users: Option<bool>,
        /// While there are any, the scheduler leaves it alone.
        scheduling_gates: Vec<Named>,
        /// Devices that it claims.
        resource_claims: Vec<Named>,
        /// The gang that it belongs to.
        scheduling_group: Option<Present>,
        /// The gang that it belongs to, as Kubernetes 1.35 put it.
        workload_ref: Option<Present>,
    }

    /// Something of which only the name matters.
    struct Named {
        /// The name.
        name: SmolStr,
    }

    /// Something of which only the presence matters.
    struct Present {}

    /// A container.
    struct Container {
        /// Its name.
        name: SmolStr,
        /// Its requests and limits.
        resources: Requirements,
        /// Its ports.
        ports: Vec<Port>,
        /// `Always` makes an init container a sidecar.
        restart_policy: SmolStr,
        /// What happens when it exits.
        restart_policy_rules: Vec<RestartRule>,
    }

    /// A container's port.
    struct Port {
        /// The port inside the pod.
        container_port: i32,
        /// The port on the node, or zero.
        host_port: i32,
        /// Empty means every address.
        #[serde(rename = "hostIP")]
        host_ip: SmolStr,
        /// Empty means TCP.
        protocol: SmolStr,
    }

    /// A container's restart rule.
    struct RestartRule {
        /// `RestartAllContainers` needs a node feature.
        action: SmolStr,
    }

    /// A pod's volume. Sources that neither scheduling nor draining reads are left out.
    struct PodVolume {
        /// Its name within the pod.
        name: SmolStr,
        /// A directory of the node.
        host_path: Option<Present>,
        /// Scratch space.
        empty_dir: Option<EmptyDir>,
        /// An existing claim.
        persistent_volume_claim: Option<ClaimSource>,
        /// A claim that lives and dies with the pod.
        ephemeral: Option<Box<EphemeralSource>>,
        /// An inline EBS volume.
        aws_elastic_block_store: Option<Box<Disk>>,
        /// An inline GCE disk.
        gce_persistent_disk: Option<Box<Disk>>,
        /// An inline Azure disk.
        azure_disk: Option<Box<Disk>>,
        /// An inline Cinder volume.
        cinder: Option<Box<Disk>>,
        /// An inline Portworx volume.
        portworx_volume: Option<Box<Disk>>,
        /// An iSCSI target.
        iscsi: Option<Box<Disk>>,
        /// A Ceph block device.
        rbd: Option<Box<Disk>>,
    }

    /// Scratch space.
    struct EmptyDir {
        /// `Memory`, or empty for the node's disk.
        medium: SmolStr,
    }

    /// Names a claim.
    struct ClaimSource {
        /// The claim, in the pod's namespace.
        claim_name: SmolStr,
    }

    /// A generic ephemeral volume.
    struct EphemeralSource {
        /// What its claim is made from.
        volume_claim_template: ClaimTemplate,
    }

    /// An in-tree disk of any kind.
    struct Disk {
        /// What identifies it; each kind has its own name for this field.
        #[serde(rename = "volumeID", alias = "pdName", alias = "diskURI", alias = "iqn", alias = "image")]
        id: SmolStr,
        /// Whether it is mounted read-only.
        read_only: bool,
        /// Ceph's pool; empty means `rbd`.
        pool: SmolStr,
        /// Ceph's monitors.
        monitors: Vec<SmolStr>,
    }

    /// What became of a pod.
    struct PodStatus {
        /// `Pending`, `Running`, `Succeeded`, `Failed` or `Unknown`.
        phase: SmolStr,
        /// Its conditions.
        conditions: Vec<Condition>,
        /// Where the scheduler is making room for it, or empty.
        nominated_node_name: SmolStr,
        /// What its containers hold.
        container_statuses: Vec<ContainerStatus>,
        /// What its sidecars hold.
        init_container_statuses: Vec<ContainerStatus>,
        /// The pod-level resources in force.
        resources: Option<Requirements>,
        /// The pod-level requests that the kubelet has admitted.
        allocated_resources: Quantities,
    }

    /// What a container holds, which differs from its spec during a resize.
    struct ContainerStatus {
        /// The container's name.
        name: SmolStr,
        /// The resources in force.
        resources: Option<Requirements>,
        /// The requests that the kubelet has admitted.
        allocated_resources: Quantities,
    }
}

impl Container {
    /// Whether this init container keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl PodStatus {
    /// The condition of this type.
    pub fn condition(&self, r#type: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == r#type)
    }

    /// Whether the pod has ended, and holds nothing on its node.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase.as_str(), "Succeeded" | "Failed")
    }
}

//! What an instance type gives to pods.

use std::collections::BTreeMap;

use tidewater_provider::{NodeTemplate, Quantity};

use crate::api::ec2::{InstanceType, Requirements};

const MEBIBYTE: i64 = 1 << 20;
const GIBIBYTE: i64 = 1 << 30;
/// The hypervisor and the kernel keep up to about 7.5% of the memory that the catalogue lists.
const VISIBLE_PERMILLE: i64 = 925;
/// For types that are not known in advance: the limits of an m5.large.
const ASSUMED_PODS: u32 = 29;
const ASSUMED_VOLUMES: u32 = 24;

/// An instance type, or the least that any of several has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    /// In Kubernetes' words. `None` if the types differ or it is not known.
    pub architecture: Option<&'static str>,
    pub cores: u32,
    pub mebibytes: u32,
    pub gpus: u32,
    /// How many pods the VPC network plug-in has addresses for.
    pub pods: u32,
    /// How many EBS volumes can be attached besides the root.
    pub volumes: u32,
}

pub fn architecture(aws_name: &str) -> Option<&'static str> {
    match aws_name {
        "x86_64" => Some("amd64"),
        "arm64" => Some("arm64"),
        _ => None,
    }
}

impl Machine {
    pub fn of_type(info: &InstanceType) -> Self {
        let network = &info.network_info;
        // Only the first network card serves pods.
        let on_first_card = network.network_cards.first().map(|card| card.maximum_network_interfaces);
        let interfaces = u32::from(on_first_card.unwrap_or(network.maximum_network_interfaces));
        let addresses = interfaces * u32::from(network.ipv4_addresses_per_interface.saturating_sub(1));
        let attachments = match (info.hypervisor.as_str(), info.ebs_info.maximum_ebs_attachments) {
            ("xen", most) => most.unwrap_or(40),
            (_, Some(most)) if info.ebs_info.attachment_limit_type == "dedicated" => most,
            (_, most) => most.unwrap_or(28).saturating_sub(interfaces),
        };
        let nvidia = info.gpu_info.gpus.iter().filter(|gpu| gpu.manufacturer.eq_ignore_ascii_case("nvidia"));
        Self {
            architecture: info.processor_info.supported_architectures.iter().find_map(|name| architecture(name)),
            cores: info.v_cpu_info.default_v_cpus,
            mebibytes: info.memory_info.size_in_mi_b,
            gpus: nvidia.map(|gpu| u32::from(gpu.count)).fold(0, u32::saturating_add),
            // Two pods, the plug-in and kube-proxy, use the host's address.
            pods: addresses + 2,
            volumes: attachments.saturating_sub(1).max(1),
        }
    }

    pub fn of_requirements(requirements: &Requirements, architecture: Option<&'static str>) -> Self {
        let only_nvidia = *requirements.accelerator_manufacturer_set == ["nvidia"];
        Self {
            architecture,
            cores: requirements.v_cpu_count.min.max(1),
            mebibytes: requirements.memory_mi_b.min.max(1024),
            gpus: if only_nvidia { requirements.accelerator_count.min.max(1) } else { 0 },
            pods: ASSUMED_PODS,
            volumes: ASSUMED_VOLUMES,
        }
    }

    /// What can be relied on when either may come.
    pub fn least(self, other: Self) -> Self {
        Self {
            architecture: self.architecture.filter(|_| self.architecture == other.architecture),
            cores: self.cores.min(other.cores),
            mebibytes: self.mebibytes.min(other.mebibytes),
            gpus: self.gpus.min(other.gpus),
            pods: self.pods.min(other.pods),
            volumes: self.volumes.min(other.volumes),
        }
    }

    /// The Node's resources, and its operating system and architecture labels. The pod limit and the reservations are
    /// those of EKS's images, or else kubelet's defaults.
    pub fn template(self, is_eks: bool, max_pods: Option<u32>, disk_gibibytes: u32) -> NodeTemplate {
        let managed_cap = if self.cores < 30 { 110 } else { 250 };
        let pods = i64::from(max_pods.unwrap_or(if is_eks { self.pods.min(managed_cap) } else { 110 }));
        let reserved = |amount: i64| if is_eks { amount } else { 0 };
        let millicores = i64::from(self.cores) * 1000;
        let memory = i64::from(self.mebibytes) * VISIBLE_PERMILLE / 1000 * MEBIBYTE;
        let disk = i64::from(disk_gibibytes) * GIBIBYTE;
        let mut resources = vec![
            ("cpu", millicores, reserved(reserved_millicores(self.cores))),
            // Kubelet's reservation, then its eviction threshold.
            ("memory", memory, (reserved(255 + 11 * pods) + 100) * MEBIBYTE),
            ("ephemeral-storage", disk, reserved(GIBIBYTE) + disk / 10),
            ("pods", pods, 0),
        ];
        resources.extend((self.gpus > 0).then_some(("nvidia.com/gpu", self.gpus.into(), 0)));

        let mut labels = NodeTemplate::linux(self.architecture.unwrap_or_default(), 0, 0).labels;
        labels.retain(|_, value| !value.is_empty());
        let (mut capacity, mut allocatable) = (BTreeMap::new(), BTreeMap::new());
        for (name, total, reserved) in resources {
            capacity.insert(name.to_owned(), Quantity::from_amount(name, total));
            allocatable.insert(name.to_owned(), Quantity::from_amount(name, (total - reserved).max(0)));
        }
        NodeTemplate { labels, capacity, allocatable, ..NodeTemplate::default() }
    }
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_millicores(cores: u32) -> i64 {
    let first_four: i64 = [60, 10, 5, 5].iter().take(cores as usize).sum();
    first_four + i64::from(cores.saturating_sub(4)) * 5 / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn larger_machines_reserve_more_and_meet_the_pod_cap() {
        for (cores, addresses, millicores, pods) in
            [(1, 4, 940, 4), (2, 29, 1930, 29), (16, 234, 15890, 110), (48, 737, 47810, 250)]
        {
            let machine = Machine { architecture: None, cores, mebibytes: 8192, gpus: 0, pods: addresses, volumes: 1 };
            let allocatable = machine.template(true, None, 20).allocatable;
            assert_eq!((allocatable["cpu"].millis(), allocatable["pods"].units()), (millicores, pods));
        }
    }
}

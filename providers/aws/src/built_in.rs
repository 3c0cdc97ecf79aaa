//! What is compiled in, for when AWS cannot be asked. The scripts beside the tables make them.

use crate::api::ec2::{CpuInfo, EbsInfo, Gpu, GpuInfo, InstanceType, MemoryInfo, NetworkInfo, ProcessorInfo};

const INSTANCE_TYPES: &str = include_str!("../data/instance_types.csv");
const PRICES: &str = include_str!("../data/prices.csv");

/// The other fields of the row that begins with `key`. Tables are searched as text, so they take no heap.
fn row<const N: usize>(table: &'static str, key: &str) -> Option<[&'static str; N]> {
    let rest = table.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(','))?;
    rest.split(',').collect::<Vec<_>>().try_into().ok()
}

/// The type as EC2 would describe it.
pub fn instance_type(name: &str) -> Option<InstanceType> {
    let [architecture, cores, mebibytes, gpus, interfaces, addresses, hypervisor, attachments, attachment_limit] =
        row(INSTANCE_TYPES, name)?;
    Some(InstanceType {
        instance_type: name.to_owned(),
        hypervisor: hypervisor.to_owned(),
        processor_info: ProcessorInfo { supported_architectures: vec![architecture.to_owned()].into() },
        v_cpu_info: CpuInfo { default_v_cpus: cores.parse().ok()? },
        memory_info: MemoryInfo { size_in_mi_b: mebibytes.parse().ok()? },
        network_info: NetworkInfo {
            maximum_network_interfaces: interfaces.parse().ok()?,
            ipv4_addresses_per_interface: addresses.parse().ok()?,
            ..NetworkInfo::default()
        },
        ebs_info: EbsInfo {
            maximum_ebs_attachments: attachments.parse().ok(),
            attachment_limit_type: attachment_limit.to_owned(),
        },
        gpu_info: GpuInfo { gpus: vec![Gpu { manufacturer: "NVIDIA".to_owned(), count: gpus.parse().ok()? }].into() },
    })
}

/// The on-demand price of an hour, in US dollars.
pub fn price(instance_type: &str) -> Option<f64> {
    let [price] = row(PRICES, instance_type)?;
    price.parse().ok()
}

/// Where and when those prices held, such as `us-east-1 on 2026-07-20`.
pub fn price_origin() -> &'static str {
    PRICES.lines().next().unwrap_or_default().trim_start_matches("# ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(table: &str) -> impl Iterator<Item = &str> {
        table.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split(',').next())
    }

    #[test]
    fn every_price_can_be_read() {
        assert!(keys(PRICES).count() > 1000);
        for name in keys(PRICES) {
            assert!(price(name).is_some_and(|price| price > 0.0), "{name}");
        }
    }

    #[test]
    fn every_instance_type_can_be_read() {
        assert!(keys(INSTANCE_TYPES).count() > 1000);
        for name in keys(INSTANCE_TYPES) {
            assert!(instance_type(name).is_some_and(|info| info.v_cpu_info.default_v_cpus > 0), "{name}");
        }
        assert!(instance_type("m5").is_none());
    }
}

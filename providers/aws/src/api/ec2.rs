//! The EC2 API.

use aws_smithy_http::query::fmt_string;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tidewater_provider::{ProviderError, Timestamp};

use super::autoscaling::TemplateRef;
use super::pricing::parse_price;
use super::{Api, Call, Content, List};
use crate::Service;

const VALUES_A_CALL: usize = 100;

type Parameters = Vec<(String, String)>;

fn parameters<const N: usize>(pairs: [(&str, &str); N]) -> Parameters {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// `prefix.1`, `prefix.2` and so on.
fn numbered(prefix: &str, values: &[&str]) -> Parameters {
    (1..).zip(values).map(|(number, value)| (format!("{prefix}.{number}"), value.to_string())).collect()
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LaunchTemplate {
    /// Which version of which template this is.
    #[serde(skip)]
    pub revision: String,
    pub instance_type: Option<String>,
    pub instance_requirements: Option<Requirements>,
    pub image_id: String,
    pub block_device_mapping_set: List<BlockDevice>,
    pub instance_market_options: MarketOptions,
}

impl LaunchTemplate {
    pub fn is_spot(&self) -> bool {
        self.instance_market_options.market_type == "spot"
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MarketOptions {
    pub market_type: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct BlockDevice {
    pub ebs: Option<Ebs>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Ebs {
    #[serde(rename = "volumeSize")]
    pub gibibytes: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Requirements {
    pub v_cpu_count: Range,
    pub memory_mi_b: Range,
    pub accelerator_count: Range,
    pub accelerator_manufacturer_set: List<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Range {
    pub min: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceType {
    pub instance_type: String,
    pub hypervisor: String,
    pub processor_info: ProcessorInfo,
    pub v_cpu_info: CpuInfo,
    pub memory_info: MemoryInfo,
    pub network_info: NetworkInfo,
    pub ebs_info: EbsInfo,
    pub gpu_info: GpuInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProcessorInfo {
    pub supported_architectures: List<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CpuInfo {
    pub default_v_cpus: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemoryInfo {
    pub size_in_mi_b: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkInfo {
    pub maximum_network_interfaces: u16,
    pub ipv4_addresses_per_interface: u16,
    pub network_cards: List<NetworkCard>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkCard {
    pub maximum_network_interfaces: u16,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EbsInfo {
    pub maximum_ebs_attachments: Option<u32>,
    pub attachment_limit_type: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct GpuInfo {
    pub gpus: List<Gpu>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub manufacturer: String,
    pub count: u16,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub instance_id: String,
    #[serde(default)]
    pub private_dns_name: String,
    pub launch_time: Option<Timestamp>,
    pub image_id: Option<String>,
    #[serde(default)]
    tag_set: List<Tag>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Tag {
    key: String,
    value: String,
}

impl Instance {
    /// The version that it was launched from, by the tags that EC2 gives it.
    pub fn launch_template(&self) -> Option<TemplateRef> {
        let tag = |key: &str| self.tag_set.iter().find(|tag| tag.key == key).map(|tag| tag.value.clone());
        let (launch_template_id, version) =
            tag("aws:ec2launchtemplate:id").zip(tag("aws:ec2launchtemplate:version"))?;
        Some(TemplateRef { launch_template_id, launch_template_name: String::new(), version })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    instances_set: List<Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TemplateVersion<Data> {
    pub version_number: u64,
    pub launch_template_data: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpotPrice {
    instance_type: String,
    availability_zone: String,
    spot_price: String,
}

#[derive(Deserialize)]
struct Image {
    architecture: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    #[serde(
        rename = "instanceTypeSet",
        alias = "launchTemplateVersionSet",
        alias = "imagesSet",
        alias = "reservationSet",
        alias = "spotPriceHistorySet"
    )]
    items: List<T>,
    next_token: Option<String>,
}

impl Api {
    pub async fn launch_template(&self, reference: &TemplateRef) -> Result<LaunchTemplate, ProviderError> {
        let (template, version) = (reference.template(), reference.version_or_default());
        let missing = || ProviderError::misconfigured(format!("launch template {template} has no version {version}"));
        let TemplateVersion { version_number, launch_template_data } =
            self.template_version(reference, false).await?.ok_or_else(missing)?;
        Ok(LaunchTemplate { revision: format!("{template}/{version_number}"), ..launch_template_data })
    }

    /// With `resolve_alias`, an image that is named by a Systems Manager parameter is given by its ID.
    pub(super) async fn template_version<Data: DeserializeOwned>(
        &self,
        reference: &TemplateRef,
        resolve_alias: bool,
    ) -> Result<Option<TemplateVersion<Data>>, ProviderError> {
        let key = if reference.launch_template_id.is_empty() { "LaunchTemplateName" } else { "LaunchTemplateId" };
        let version = reference.version_or_default();
        let mut wanted = parameters([(key, reference.template()), ("LaunchTemplateVersion.1", version)]);
        if resolve_alias {
            wanted.extend(parameters([("ResolveAlias", "true")]));
        }
        Ok(self.ec2("DescribeLaunchTemplateVersions", wanted).await?.pop())
    }

    pub async fn instance_types(&self, names: &[&str]) -> Result<Vec<InstanceType>, ProviderError> {
        let mut types = Vec::new();
        for names in names.chunks(VALUES_A_CALL) {
            types.extend(self.ec2("DescribeInstanceTypes", numbered("InstanceType", names)).await?);
        }
        Ok(types)
    }

    pub async fn image_architecture(&self, id: &str) -> Result<String, ProviderError> {
        let found: Option<Image> = self.ec2("DescribeImages", numbered("ImageId", &[id])).await?.pop();
        Ok(found.ok_or_else(|| ProviderError::misconfigured(format!("there is no image {id}")))?.architecture)
    }

    /// Those of the instances that EC2 knows yet. Asked for by filter, an unknown one is no error.
    pub async fn instances(&self, ids: &[&str]) -> Result<Vec<Instance>, ProviderError> {
        let mut instances = Vec::new();
        for ids in ids.chunks(VALUES_A_CALL) {
            let filter = [parameters([("Filter.1.Name", "instance-id")]), numbered("Filter.1.Value", ids)].concat();
            let reservations: Vec<Reservation> = self.ec2("DescribeInstances", filter).await?;
            instances.extend(reservations.into_iter().flat_map(|reservation| reservation.instances_set.items));
        }
        Ok(instances)
    }

    /// The present price of an hour of Linux, by type and zone.
    pub async fn spot_prices(&self, types: &[&str]) -> Result<Vec<((String, String), f64)>, ProviderError> {
        let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let mut found: Vec<SpotPrice> = Vec::new();
        for types in types.chunks(VALUES_A_CALL) {
            let products = numbered("ProductDescription", &["Linux/UNIX", "Linux/UNIX (Amazon VPC)"]);
            let filter = [parameters([("StartTime", &now)]), products, numbered("InstanceType", types)].concat();
            found.extend(self.ec2("DescribeSpotPriceHistory", filter).await?);
        }
        let priced = |it: SpotPrice| Some(((it.instance_type, it.availability_zone), parse_price(&it.spot_price)?));
        Ok(found.into_iter().filter_map(priced).collect())
    }

    async fn ec2<T: DeserializeOwned>(
        &self,
        action: &'static str,
        filter: Parameters,
    ) -> Result<Vec<T>, ProviderError> {
        let (call, filter) = (Call { service: Service::Ec2, action }, &filter);
        call.every_page(|token| async move {
            let mut all = [parameters([("Action", action), ("Version", "2016-11-15")]), filter.clone()].concat();
            all.extend(token.map(|token| ("NextToken".to_owned(), token)));
            let pairs: Vec<_> = all.iter().map(|(name, value)| format!("{name}={}", fmt_string(value))).collect();
            let body = self.read(call, Content::Form(pairs.join("&"))).await?;
            let page: Page<T> = quick_xml::de::from_reader(&body[..]).map_err(|_| call.unreadable())?;
            Ok((page.items.items, page.next_token))
        })
        .await
    }
}

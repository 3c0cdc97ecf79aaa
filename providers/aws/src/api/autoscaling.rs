//! The Auto Scaling API.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use tidewater_provider::{ProviderError, Timestamp};

use super::ec2::{BlockDevice, Requirements};
use super::{Api, Call, Content, List, Parameters, numbered, parameters};
use crate::Service;

const NAMES_A_CALL: usize = 100;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Asg {
    #[serde(default, rename = "AutoScalingGroupName")]
    pub name: String,
    #[serde(default = "unreadable_size", deserialize_with = "size")]
    pub min_size: u32,
    #[serde(default = "unreadable_size", deserialize_with = "size")]
    pub max_size: u32,
    #[serde(default = "unreadable_size", deserialize_with = "size")]
    pub desired_capacity: u32,
    pub desired_capacity_type: Option<String>,
    #[serde(default)]
    pub availability_zones: List<String>,
    #[serde(default)]
    pub instances: List<Member>,
    #[serde(default)]
    pub tags: List<Tag>,
    #[serde(default)]
    pub suspended_processes: List<SuspendedProcess>,
    /// Present while the group is being deleted.
    pub status: Option<String>,
    pub launch_configuration_name: Option<String>,
    pub launch_template: Option<TemplateRef>,
    pub mixed_instances_policy: Option<MixedPolicy>,
}

/// Stands for a size that is absent or no count, so that one odd group fails no page.
fn unreadable_size() -> u32 {
    u32::MAX
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    Ok(String::deserialize(deserializer)?.trim().parse().unwrap_or(unreadable_size()))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Member {
    pub instance_id: String,
    pub instance_type: String,
    pub availability_zone: String,
    pub lifecycle_state: String,
    pub weighted_capacity: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Tag {
    pub key: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SuspendedProcess {
    pub process_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TemplateRef {
    pub launch_template_id: String,
    pub launch_template_name: String,
    pub version: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct MixedPolicy {
    pub launch_template: MixedTemplate,
    pub instances_distribution: Distribution,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct MixedTemplate {
    pub launch_template_specification: Option<TemplateRef>,
    pub overrides: List<Override>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Override {
    pub instance_type: Option<String>,
    pub weighted_capacity: Option<String>,
    pub instance_requirements: Option<Requirements>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Distribution {
    pub on_demand_percentage_above_base_capacity: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LaunchConfiguration {
    pub instance_type: String,
    pub spot_price: String,
    pub block_device_mappings: List<BlockDevice>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Activity {
    #[serde(default)]
    pub description: String,
    pub start_time: Timestamp,
    pub status_code: String,
    #[serde(default)]
    pub status_message: String,
}

#[derive(Deserialize)]
struct Reply<T> {
    #[serde(rename = "DescribeAutoScalingGroupsResult")]
    #[serde(alias = "DescribeLaunchConfigurationsResult", alias = "DescribeScalingActivitiesResult")]
    page: Page<T>,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(rename = "AutoScalingGroups", alias = "LaunchConfigurations", alias = "Activities")]
    items: List<T>,
    #[serde(rename = "NextToken")]
    next_token: Option<String>,
}

impl Asg {
    /// A group can be scaled only if its name, its sizes and its instances' IDs are known.
    pub fn check_readable(&self) -> Result<(), ProviderError> {
        let sizes = [self.min_size, self.max_size, self.desired_capacity];
        let lacks_an_id = self.instances.iter().any(|member| member.instance_id.is_empty());
        if self.name.is_empty() || lacks_an_id || sizes.contains(&unreadable_size()) {
            return Err(ProviderError::misconfigured(format!(
                "cannot read what AWS says of the group {:?}",
                self.name
            )));
        }
        Ok(())
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }

    pub fn overrides(&self) -> &[Override] {
        self.mixed_instances_policy.as_ref().map_or(&[], |policy| &policy.launch_template.overrides)
    }

    /// The EKS cluster and the name of its managed node group, if it has one.
    pub fn nodegroup(&self) -> Option<(&str, &str)> {
        self.tag("eks:cluster-name").zip(self.tag("eks:nodegroup-name"))
    }

    pub fn lists(&self, id: &str) -> bool {
        self.instances.iter().any(|member| member.instance_id == id)
    }

    /// How many of AWS's units each instance counts for, if that is the same for all, present and to come.
    pub fn weight(&self) -> Option<u32> {
        let parse = |text: &Option<String>| text.as_ref().and_then(|text| text.parse::<u32>().ok());
        let mut weights = self.overrides().iter().map(|each| parse(&each.weighted_capacity).unwrap_or(1));
        let first = weights.next().unwrap_or(1);
        let of_members = self.instances.iter().filter_map(|member| parse(&member.weighted_capacity));
        let counts_units = matches!(self.desired_capacity_type.as_deref(), None | Some("" | "units"));
        (counts_units && first > 0 && weights.chain(of_members).all(|weight| weight == first)).then_some(first)
    }

    /// Whether its sizes can be told in instances.
    pub fn counts_instances(&self) -> bool {
        self.weight().is_some()
    }

    /// The group with its sizes in instances. AWS launches until a size is reached or passed.
    pub fn in_instances(self) -> Self {
        let weight = self.weight().unwrap_or(1);
        let min_size = self.min_size.div_ceil(weight);
        let max_size = min_size.max(self.max_size / weight);
        Self { min_size, max_size, desired_capacity: self.desired_capacity.div_ceil(weight), ..self }
    }
}

impl Api {
    pub async fn groups_named(&self, names: &[&str]) -> Result<Vec<Asg>, ProviderError> {
        let mut groups = Vec::new();
        for names in names.chunks(NAMES_A_CALL) {
            groups.extend(
                self.describe("DescribeAutoScalingGroups", numbered("AutoScalingGroupNames.member", names)).await?,
            );
        }
        Ok(groups)
    }

    /// The groups that have every one of these keys, with its value where one is given.
    pub async fn groups_tagged(&self, tags: &[(&str, Option<&str>)]) -> Result<Vec<Asg>, ProviderError> {
        let mut filters = Parameters::new();
        for (number, (key, value)) in (1..).zip(tags) {
            let (name, value) = value.map_or(("tag-key".to_owned(), *key), |value| (format!("tag:{key}"), value));
            filters.push((format!("Filters.member.{number}.Name"), name));
            filters.push((format!("Filters.member.{number}.Values.member.1"), value.to_owned()));
        }
        self.describe("DescribeAutoScalingGroups", filters).await
    }

    pub async fn launch_configuration(&self, name: &str) -> Result<LaunchConfiguration, ProviderError> {
        let found = self.describe("DescribeLaunchConfigurations", numbered("LaunchConfigurationNames.member", &[name]));
        found
            .await?
            .pop()
            .ok_or_else(|| ProviderError::misconfigured(format!("there is no launch configuration {name}")))
    }

    /// The first page, which has the unfinished activities and then the latest.
    pub async fn recent_activities(&self, group: &str) -> Result<Vec<Activity>, ProviderError> {
        let parameters = parameters([("AutoScalingGroupName", group), ("MaxRecords", "100")]);
        let reply: Reply<Activity> = self.query(Service::AutoScaling, "DescribeScalingActivities", &parameters).await?;
        Ok(reply.page.items.items)
    }

    pub async fn set_desired_capacity(&self, group: &str, size: u32) -> Result<(), ProviderError> {
        let size = size.to_string();
        let pairs = [("AutoScalingGroupName", group), ("DesiredCapacity", &size), ("HonorCooldown", "false")];
        self.change("SetDesiredCapacity", &parameters(pairs)).await
    }

    pub async fn terminate_instance(&self, id: &str, lower_size: bool) -> Result<(), ProviderError> {
        let pairs = [("InstanceId", id), ("ShouldDecrementDesiredCapacity", if lower_size { "true" } else { "false" })];
        self.change("TerminateInstanceInAutoScalingGroup", &parameters(pairs)).await
    }

    async fn describe<T: DeserializeOwned>(
        &self,
        action: &'static str,
        mut filter: Parameters,
    ) -> Result<Vec<T>, ProviderError> {
        filter.extend(parameters([("MaxRecords", "100")]));
        self.query_all(Service::AutoScaling, action, filter, |reply: Reply<T>| {
            (reply.page.items, reply.page.next_token)
        })
        .await
    }

    async fn change(&self, action: &'static str, parameters: &Parameters) -> Result<(), ProviderError> {
        self.send(&Call { service: Service::AutoScaling, action, content: Content::Form(parameters) }).await.map(drop)
    }
}

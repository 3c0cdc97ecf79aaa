//! Describes an Auto Scaling group: what it launches, and the Node that this becomes.

use std::collections::BTreeMap;

use tidewater_provider::{ErrorKind, Group, GroupOptions, Launching, NodeTemplate, Offering, Price, ProviderError};
use tokio::sync::Mutex;

use crate::api::Api;
use crate::api::autoscaling::Asg;
use crate::api::ec2::{BlockDevice, LaunchTemplate, MarketOptions};
use crate::api::eks::Nodegroup;
use crate::machine::{self, Machine};
use crate::{Settings, tags};

const EBS_DRIVER: &str = "ebs.csi.aws.com";
const EBS_ZONE_LABEL: &str = "topology.ebs.csi.aws.com/zone";
/// The root volume of EKS's images.
const DEFAULT_DISK_GIBIBYTES: u32 = 20;

/// What a group launches.
#[derive(Clone, Debug, Default)]
pub struct Kind {
    /// Empty if AWS picks types by their attributes.
    pub types: Vec<String>,
    spot: bool,
}

impl Kind {
    /// Such as `m5.large+m5a.large/spot/eu-west-1a`. Groups of the same types are sold out together.
    pub fn offering_id(&self, group: &str, zone: &str) -> String {
        let types = if self.types.is_empty() { group.to_owned() } else { self.types.join("+") };
        format!("{types}{}/{zone}", if self.spot { "/spot" } else { "" })
    }
}

/// A group's nodes, before they have a zone.
#[derive(Default)]
struct Blueprint {
    kind: Kind,
    template: NodeTemplate,
    options: GroupOptions,
    revision: String,
    problems: Vec<String>,
}

/// Describes groups, and remembers instance types, which never change.
#[derive(Default)]
pub struct Catalogue {
    machines: Mutex<BTreeMap<String, Machine>>,
}

impl Catalogue {
    /// The group, with an offering for each zone. What is wrong with this group alone disables them.
    pub async fn describe(&self, api: &Api, settings: &Settings, asg: &Asg) -> Result<(Group, Kind), ProviderError> {
        let Blueprint { kind, template, options, revision, mut problems } =
            match self.blueprint(api, settings, asg).await {
                Err(error) if error.kind == ErrorKind::Misconfigured => {
                    Blueprint { problems: vec![error.message], ..Blueprint::default() }
                }
                outcome => outcome?,
            };
        problems.extend(obstacle(asg).map(str::to_owned));
        let region = api.region().await?;
        let offering_in = |zone: &String| Offering {
            id: kind.offering_id(&asg.name, zone),
            template: placed(template.clone(), region, zone, settings),
            price: price(settings, &asg.name, &kind.types),
            disabled: Some(problems.join("; ")).filter(|reason| !reason.is_empty()),
            fallback: false,
        };
        let (min, max) = limits(asg, settings);
        let offerings = asg.availability_zones.iter().map(offering_in).collect();
        let name = asg.name.clone();
        Ok((
            Group { name, min, max, offerings, launching: Launching::BySize, options, revision, ..Group::default() },
            kind,
        ))
    }

    async fn blueprint(&self, api: &Api, settings: &Settings, asg: &Asg) -> Result<Blueprint, ProviderError> {
        let launch = launch_template(api, asg).await?;
        let kind = kind_of(asg, &launch);
        let machine = self.machine(api, asg, &launch, &kind.types).await?;
        let nodegroup = match (asg.tag("eks:cluster-name"), asg.tag("eks:nodegroup-name")) {
            (Some(cluster), Some(name)) => Some(api.nodegroup(cluster, name).await?),
            _ => None,
        };
        let disk = root_disk(&launch.block_device_mapping_set).or(nodegroup.as_ref().and_then(|group| group.disk_size));
        let mut template = machine.template(settings.max_pods, disk.unwrap_or(DEFAULT_DISK_GIBIBYTES));
        if let [only] = &kind.types[..] {
            let keys = ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
            template.labels.extend(keys.map(|key| (key.to_owned(), only.clone())));
        }
        template.volume_limits.extend(settings.ebs_csi_driver.then(|| (EBS_DRIVER.to_owned(), machine.volumes)));
        let mut blueprint = Blueprint { kind, template, revision: launch.revision, ..Blueprint::default() };
        blueprint.apply_tags(asg, nodegroup.as_ref());
        Ok(blueprint)
    }

    /// The least that any instance of the group has.
    async fn machine(
        &self,
        api: &Api,
        asg: &Asg,
        launch: &LaunchTemplate,
        types: &[String],
    ) -> Result<Machine, ProviderError> {
        let mut machines = self.machines_of(api, types).await?;
        if machines.is_empty() {
            // An alias that Systems Manager resolves names no image that we could look at.
            let is_image = launch.image_id.starts_with("ami-");
            let name = if is_image { api.image_architecture(&launch.image_id).await? } else { String::new() };
            let overriding: Vec<_> = asg.overrides().iter().flat_map(|each| &each.instance_requirements).collect();
            let requirements =
                if overriding.is_empty() { Vec::from_iter(&launch.instance_requirements) } else { overriding };
            machines.extend(
                requirements.into_iter().map(|each| Machine::of_requirements(each, machine::architecture(&name))),
            );
        }
        let none = || ProviderError::misconfigured("it has neither an instance type nor instance requirements");
        machines.into_iter().reduce(Machine::least).ok_or_else(none)
    }

    async fn machines_of(&self, api: &Api, types: &[String]) -> Result<Vec<Machine>, ProviderError> {
        let mut known = self.machines.lock().await;
        let unknown: Vec<_> = types.iter().map(String::as_str).filter(|name| !known.contains_key(*name)).collect();
        let found = api.instance_types(&unknown).await?;
        known.extend(found.iter().map(|info| (info.instance_type.clone(), Machine::of_type(info))));
        let missing = |name| ProviderError::misconfigured(format!("this region has no instance type {name}"));
        types.iter().map(|name| known.get(name).copied().ok_or_else(|| missing(name))).collect()
    }
}

impl Blueprint {
    /// The Auto Scaling group's own tags come last, and so prevail.
    fn apply_tags(&mut self, asg: &Asg, nodegroup: Option<&Nodegroup>) {
        if let Some(nodegroup) = nodegroup {
            tags::apply_nodegroup(nodegroup, &mut self.template);
        }
        let of_nodegroup = nodegroup.into_iter().flat_map(|nodegroup| nodegroup.tags.iter().flatten());
        for (key, value) in of_nodegroup.chain(asg.tags.iter().map(|tag| (&tag.key, &tag.value))) {
            self.problems.extend(tags::apply(key, value, &mut self.template, &mut self.options).err());
        }
    }
}

/// A named group that does not exist. It is reported, and may yet be made.
pub fn missing(name: &str, region: &str) -> Group {
    let disabled = Some(format!("there is no such Auto Scaling group in {region}"));
    Group {
        launching: Launching::BySize,
        ..Group::new(name, 0, 0, Offering { id: name.into(), disabled, ..Offering::default() })
    }
}

/// The group's own price, or that of the dearest of these types if all have one.
pub fn price(settings: &Settings, group: &str, types: &[String]) -> Option<Price> {
    let of_types: Option<Vec<f64>> = types.iter().map(|name| settings.prices.get(name).copied()).collect();
    let hourly = settings.prices.get(group).copied().or_else(|| of_types?.into_iter().reduce(f64::max))?;
    Some(Price::hourly(hourly, &settings.currency))
}

/// The group's launch template, or its launch configuration in the same form.
async fn launch_template(api: &Api, asg: &Asg) -> Result<LaunchTemplate, ProviderError> {
    let mixed = asg
        .mixed_instances_policy
        .as_ref()
        .and_then(|policy| policy.launch_template.launch_template_specification.as_ref());
    if let Some(reference) = mixed.or(asg.launch_template.as_ref()) {
        return api.launch_template(reference).await;
    }
    let none = || ProviderError::misconfigured("it has neither a launch template nor a launch configuration");
    let name = asg.launch_configuration_name.as_ref().ok_or_else(none)?;
    let configuration = api.launch_configuration(name).await?;
    let market_type = if configuration.spot_price.is_empty() { "" } else { "spot" }.to_owned();
    Ok(LaunchTemplate {
        revision: name.clone(),
        instance_type: Some(configuration.instance_type),
        block_device_mapping_set: configuration.block_device_mappings,
        instance_market_options: MarketOptions { market_type },
        ..LaunchTemplate::default()
    })
}

fn kind_of(asg: &Asg, launch: &LaunchTemplate) -> Kind {
    let types = match asg.overrides() {
        [] => launch.instance_type.iter().cloned().collect(),
        overrides => overrides.iter().filter_map(|each| each.instance_type.clone()).collect(),
    };
    let policy = asg.mixed_instances_policy.as_ref();
    let on_demand = policy.and_then(|policy| policy.instances_distribution.on_demand_percentage_above_base_capacity);
    Kind {
        types,
        spot: on_demand.is_some_and(|percent| percent < 100) || launch.instance_market_options.market_type == "spot",
    }
}

/// Which of several volumes kubelet uses depends on the image, so only a sole one counts.
fn root_disk(devices: &[BlockDevice]) -> Option<u32> {
    match devices.iter().filter_map(|device| device.ebs.as_ref()).collect::<Vec<_>>()[..] {
        [only] => only.gibibytes,
        _ => None,
    }
}

/// Adds the labels that the cloud controller and the EBS driver set.
fn placed(mut template: NodeTemplate, region: &str, zone: &str, settings: &Settings) -> NodeTemplate {
    let mut labels = vec![("topology.kubernetes.io/region", region), ("topology.kubernetes.io/zone", zone)];
    labels.extend(settings.ebs_csi_driver.then_some((EBS_ZONE_LABEL, zone)));
    for (key, value) in labels {
        template.labels.entry(key.to_owned()).or_insert_with(|| value.to_owned());
    }
    let per_group = [
        EBS_ZONE_LABEL,
        "eks.amazonaws.com/nodegroup",
        "alpha.eksctl.io/nodegroup-name",
        "k8s.amazonaws.com/eniConfig",
    ];
    template.placement_labels =
        per_group.into_iter().filter(|key| template.labels.contains_key(*key)).map(str::to_owned).collect();
    template
}

fn obstacle(asg: &Asg) -> Option<&'static str> {
    if !asg.counts_instances() {
        Some("its size is weighted, so it does not count instances")
    } else if asg.suspended_processes.iter().any(|process| process.process_name == "Launch") {
        Some("its Launch process is suspended")
    } else {
        asg.status.as_ref().filter(|status| !status.is_empty()).map(|_| "it is being deleted")
    }
}

/// AWS enforces the group's own limits, so the settings can only narrow them. A weighted group is left as it is.
fn limits(asg: &Asg, settings: &Settings) -> (u32, u32) {
    if !asg.counts_instances() {
        let size = asg.instances.len() as u32;
        return (size, size);
    }
    let named = settings.groups.iter().find(|group| group.name == asg.name);
    let within = |size: u32| size.min(asg.max_size).max(asg.min_size);
    (
        within(named.and_then(|group| group.min).unwrap_or(0)),
        within(named.and_then(|group| group.max).unwrap_or(u32::MAX)),
    )
}

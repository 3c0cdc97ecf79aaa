//! The AWS provider alone. What moto cannot do, such as failing to launch, is tested in the provider's own crate.

use std::time::Duration;

use serde_json::json;
use tidewater_aws::{Aws, ClusterAutoscalerFlags, NamedGroup, Settings};
use tidewater_provider::{Drift, Effect, ErrorKind, Instance, NodeTemplate, Provider, Taint, conformance};
use tidewater_tests::port::Port;
use tidewater_tests::process::Folder;

use super::moto::{ENABLED, IMAGE, Moto, REGION, ZONE};
use super::{group, instances, up_to};

const MEBIBYTE: i64 = 1 << 20;

fn template_tag(rest: &str) -> String {
    format!("k8s.io/cluster-autoscaler/node-template/{rest}")
}

async fn template(provider: &Aws, name: &str) -> NodeTemplate {
    let offering = group(provider, name).await.offerings.remove(0);
    assert_eq!(offering.disabled, None);
    offering.template
}

async fn names(provider: &Aws) -> Vec<String> {
    provider.groups().await.unwrap().into_iter().map(|group| group.name).collect()
}

/// All but those that come of moto's having no Price List service.
async fn warnings(provider: &Aws) -> Vec<String> {
    provider.warnings().await.into_iter().filter(|warning| !warning.contains("pricing:GetProducts")).collect()
}

/// The policy that the manual gives.
fn documented_policy() -> &'static str {
    let after_fence = include_str!("../../../../docs/aws.md").split_once("```json").unwrap().1;
    after_fence.split_once("```").unwrap().0
}

#[tokio::test]
async fn it_conforms_with_checked_signatures_and_only_the_documented_permissions() {
    let Some(moto) = Moto::start() else { return };
    moto.group("workers", &[(ENABLED, "true")]);
    let [key_id, secret] = moto.allow_only(documented_policy());
    let with_secret = |secret: String| {
        let access_key_id = Some(key_id.clone());
        Aws::new(Settings { access_key_id, secret_access_key: Some(secret.into()), ..moto.settings() }).unwrap()
    };

    let provider = with_secret(secret);
    conformance::run(&provider, |instance| format!("aws:///{ZONE}/{}", instance.id)).await.unwrap();
    assert_eq!(warnings(&provider).await, [""; 0]);
    provider.launch(&up_to(1, &group(&provider, "workers").await)).await.unwrap();
    let Instance { name, offering, created, .. } = instances(&provider).await.remove(0);
    assert!(name.starts_with("ip-") && created.is_some(), "{name} was made at {created:?}");
    assert_eq!(offering, "m5.xlarge/us-east-1a");

    let error = with_secret("wrong".into()).groups().await.unwrap_err();
    assert!(error.kind == ErrorKind::Misconfigured && error.message.contains("SignatureDoesNotMatch"), "{error:?}");
}

#[tokio::test]
async fn a_larger_disk_makes_an_instance_outdated_and_a_new_tag_does_not() {
    let Some(moto) = Moto::start() else { return };
    moto.group("workers", &[(ENABLED, "true")]);
    let provider = Aws::new(moto.settings()).unwrap();
    let drifts_after = async |size: u32, change: &[(&str, &str)]| {
        let machine = [
            ("LaunchTemplateData.ImageId", IMAGE),
            ("LaunchTemplateData.InstanceType", "m5.xlarge"),
            ("LaunchTemplateData.BlockDeviceMapping.1.DeviceName", "/dev/xvda"),
        ];
        let version = [&[("LaunchTemplateName", "nodes")], &machine[..], change].concat();
        moto.call("ec2", "CreateLaunchTemplateVersion", &version);
        // moto says that an instance is of the default version, whichever its group names.
        let number = (size + 1).to_string();
        moto.call("ec2", "ModifyLaunchTemplate", &[("LaunchTemplateName", "nodes"), ("SetDefaultVersion", &number)]);
        provider.launch(&up_to(size, &group(&provider, "workers").await)).await.unwrap();
        Vec::from_iter(instances(&provider).await.into_iter().map(|instance| instance.drift))
    };
    let disk = |gibibytes| ("LaunchTemplateData.BlockDeviceMapping.1.Ebs.VolumeSize", gibibytes);
    assert_eq!(drifts_after(1, &[disk("50")]).await, [Drift::Current]);
    let tagged = [
        disk("50"),
        ("LaunchTemplateData.TagSpecification.1.ResourceType", "instance"),
        ("LaunchTemplateData.TagSpecification.1.Tag.1.Key", "team"),
        ("LaunchTemplateData.TagSpecification.1.Tag.1.Value", "ops"),
    ];
    assert_eq!(drifts_after(2, &tagged).await, [Drift::Current, Drift::Current]);
    let outdated = |own| {
        Drift::Outdated(vec![format!(
            "its launch template version is {own}, not 4 (they differ in blockDeviceMappingSet)"
        )])
    };
    let found = drifts_after(3, &[disk("80")]).await;
    assert_eq!(found, [outdated(2), outdated(3), Drift::Current]);
}

#[tokio::test]
async fn groups_are_named_or_match_every_discovery_flag_in_one_account() {
    let Some(moto) = Moto::start() else { return };
    moto.group("both-flags", &[("team", "a"), ("scaled", "yes"), ("batch", "any")]);
    moto.group("first-flag", &[("team", "a"), ("scaled", "yes")]);
    moto.group("one-tag", &[("team", "a")]);
    moto.group("other-value", &[("team", "b"), ("scaled", "yes"), ("batch", "any")]);
    moto.group("second-flag", &[("batch", "any")]);
    moto.group("named", &[]);
    let flags = ClusterAutoscalerFlags {
        nodes: vec!["1:9:named".into(), "0:3:typo".into()],
        node_group_auto_discovery: vec!["asg:tag=team=a,scaled".into(), "asg:tag=batch".into()],
        cloud_config: None,
    };
    let Settings { groups, discover, .. } = Settings::from_cluster_autoscaler(&flags, &|_| None).unwrap();
    let provider = Aws::new(Settings { groups, discover: discover.clone(), ..moto.settings() }).unwrap();
    assert_eq!(names(&provider).await, ["both-flags", "named", "typo"]);
    assert_eq!(provider.check().await, ["typo: there is no such Auto Scaling group in us-east-1"]);
    let mut named = group(&provider, "named").await;
    assert_eq!((named.min, named.max), (1, 5));
    named.name = "one-tag".into();
    assert_eq!(provider.launch(&up_to(1, &named)).await.unwrap_err().kind, ErrorKind::Misconfigured);

    // In the settings file, any one list will do.
    let lists = vec![vec!["team=a".into(), "scaled".into()], vec!["team=b".into()]];
    let by_file = Aws::new(Settings { discover: lists, ..moto.settings() }).unwrap();
    assert_eq!(names(&by_file).await, ["both-flags", "first-flag", "other-value"]);

    let role_arn = Some("arn:aws:iam::111111111111:role/autoscaler".into());
    let second_account = Aws::new(Settings { role_arn, discover, ..moto.settings() }).unwrap();
    assert_eq!(second_account.groups().await.unwrap(), []);
}

/// Lists no groups, over TLS, with a certificate from an authority of its own.
const PRIVATE_ENDPOINT: &str = r#"
import http.server, ssl, sys, trustme

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = b"<DescribeAutoScalingGroupsResponse><DescribeAutoScalingGroupsResult/></DescribeAutoScalingGroupsResponse>"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
authority.cert_pem.write_to_path(sys.argv[2])
authority.issue_cert("127.0.0.1").configure_cert(context)
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"#;

#[tokio::test]
async fn a_private_authority_is_trusted_only_with_its_bundle() {
    let Some(mut python) = super::python() else { return };
    let (folder, port) = (Folder::new("private-endpoint"), Port::reserve());
    let bundle = folder.path().join("authority.pem");
    python.args(["-c", PRIVATE_ENDPOINT, &port.number().to_string()]).arg(&bundle);
    let _server = super::serve(&mut python, &folder, &port);
    let settings = Settings {
        endpoint: Some(format!("https://{}", port.address())),
        region: Some(REGION.into()),
        access_key_id: Some("test".into()),
        secret_access_key: Some("test".into()),
        discover: vec![vec![ENABLED.into()]],
        ..Settings::default()
    };
    let error = Aws::new(settings.clone()).unwrap().groups().await.unwrap_err();
    assert!(error.message.contains("certificate"), "{error}");
    assert_eq!(Aws::new(Settings { ca_bundle: Some(bundle), ..settings }).unwrap().groups().await.unwrap(), []);
}

#[tokio::test]
async fn templates_come_from_launch_settings_types_and_tags() {
    let Some(moto) = Moto::start() else { return };
    let prices = [("m5.xlarge", 0.192), ("c5.large", 0.085), ("legacy", 0.3)].map(|(name, price)| (name.into(), price));
    let groups = ["tagged", "mixed", "attributes", "legacy", "managed", "malformed"];
    let groups = groups.map(|name| NamedGroup { name: name.into(), ..NamedGroup::default() }).into();
    let provider = Aws::new(Settings { groups, prices: prices.into(), ..moto.settings() }).unwrap();

    // One server serves them all, since it takes seconds to start.
    a_launch_template_with_tags(&moto, &provider).await;
    a_mixed_policy_in_two_zones(&moto, &provider).await;
    instance_requirements(&moto, &provider).await;
    a_launch_configuration(&moto, &provider).await;
    a_managed_node_group(&moto, &provider).await;

    moto.group("malformed", &[(&template_tag("taint/gpu"), "true"), (&template_tag("resources/memory"), "8GB")]);
    assert_eq!(provider.check().await, [""; 0]);
    let [memory, taint] = &warnings(&provider).await[..] else { panic!("only the malformed tags are skipped") };
    assert!(taint.contains("taint/gpu") && memory.contains("resources/memory"), "{taint}; {memory}");
}

async fn a_launch_template_with_tags(moto: &Moto, provider: &Aws) {
    let keys = [
        "label/example.com/team",
        "taint/dedicated",
        "resources/example.com/fpga",
        "autoscaling-options/scaledownunneededtime",
    ];
    let keys = keys.map(template_tag);
    let mut tags: Vec<_> = keys.iter().map(String::as_str).zip(["a", "batch:NoSchedule", "2", "90s"]).collect();
    tags.push(("alpha.eksctl.io/nodegroup-name", "tagged"));
    moto.group("tagged", &tags);
    assert_eq!(group(provider, "tagged").await.options.unneeded_time, Some(Duration::from_secs(90)));

    let NodeTemplate { labels, taints, allocatable, volume_limits, .. } = template(provider, "tagged").await;
    let keys =
        ["example.com/team", "kubernetes.io/arch", "node.kubernetes.io/instance-type", "topology.ebs.csi.aws.com/zone"];
    assert_eq!(keys.map(|key| labels[key].as_str()), ["a", "amd64", "m5.xlarge", ZONE]);
    assert_eq!(taints, [Taint::new("dedicated", "batch", Effect::NoSchedule)]);
    let amounts =
        ["cpu", "pods", "example.com/fpga", "ephemeral-storage"].map(|name| allocatable[name].amount_of(name));
    assert_eq!(amounts, [3920, 58, 2, 89 << 30]);
    assert_eq!(allocatable["memory"].units() / MEBIBYTE, 15155 - 255 - 11 * 58 - 100);
    assert!((20..28).contains(&volume_limits["ebs.csi.aws.com"]), "{volume_limits:?}");
}

async fn a_mixed_policy_in_two_zones(moto: &Moto, provider: &Aws) {
    let policy = [
        ("MixedInstancesPolicy.LaunchTemplate.LaunchTemplateSpecification.LaunchTemplateName", "nodes"),
        ("MixedInstancesPolicy.LaunchTemplate.LaunchTemplateSpecification.Version", "$Default"),
        ("MixedInstancesPolicy.LaunchTemplate.Overrides.member.1.InstanceType", "m5.xlarge"),
        ("MixedInstancesPolicy.LaunchTemplate.Overrides.member.2.InstanceType", "c5.large"),
        ("MixedInstancesPolicy.InstancesDistribution.OnDemandPercentageAboveBaseCapacity", "0"),
        ("AvailabilityZones.member.2", "us-east-1b"),
    ];
    moto.group_with("mixed", &[], &policy);
    let offerings = group(provider, "mixed").await.offerings;
    let ids: Vec<_> = offerings.iter().map(|offering| offering.id.as_str()).collect();
    assert_eq!(ids, ["m5.xlarge+c5.large/spot/us-east-1a", "m5.xlarge+c5.large/spot/us-east-1b"]);
    let (template, price) = (&offerings[1].template, offerings[1].price.as_ref().unwrap());
    assert_eq!((template.capacity["cpu"].units(), template.capacity["pods"].units(), price.hourly), (2, 110, 0.192));
    assert_eq!(template.labels["topology.kubernetes.io/zone"], "us-east-1b");
    assert_eq!(template.labels["node.kubernetes.io/instance-type"], "m5.xlarge");

    // Without prices in the settings, it has the one Spot price that moto gives for everything.
    let groups = vec![NamedGroup { name: "mixed".into(), ..NamedGroup::default() }];
    let unpriced = Aws::new(Settings { groups, ..moto.settings() }).unwrap();
    assert_eq!(group(&unpriced, "mixed").await.offerings[0].price.as_ref().unwrap().hourly, 0.00001);
}

async fn instance_requirements(moto: &Moto, provider: &Aws) {
    let policy = [
        ("MixedInstancesPolicy.LaunchTemplate.LaunchTemplateSpecification.LaunchTemplateName", "nodes"),
        ("MixedInstancesPolicy.LaunchTemplate.LaunchTemplateSpecification.Version", "1"),
        ("MixedInstancesPolicy.LaunchTemplate.Overrides.member.1.InstanceRequirements.VCpuCount.Min", "8"),
        ("MixedInstancesPolicy.LaunchTemplate.Overrides.member.1.InstanceRequirements.MemoryMiB.Min", "10000"),
    ];
    moto.group_with("attributes", &[], &policy);
    let NodeTemplate { labels, capacity, .. } = template(provider, "attributes").await;
    assert_eq!((capacity["cpu"].units(), capacity["memory"].units() / MEBIBYTE), (8, 9250));
    assert_eq!(labels["kubernetes.io/arch"], "amd64");
}

async fn a_launch_configuration(moto: &Moto, provider: &Aws) {
    let name = ("LaunchConfigurationName", "gpu");
    moto.call("autoscaling", "CreateLaunchConfiguration", &[name, ("ImageId", IMAGE), ("InstanceType", "g5g.xlarge")]);
    moto.group_with("legacy", &[], &[name]);
    let NodeTemplate { labels, allocatable, .. } = template(provider, "legacy").await;
    assert_eq!((labels["kubernetes.io/arch"].as_str(), allocatable["nvidia.com/gpu"].units()), ("arm64", 1));
    assert_eq!(group(provider, "legacy").await.offerings[0].price.as_ref().unwrap().hourly, 0.3);
}

async fn a_managed_node_group(moto: &Moto, provider: &Aws) {
    let role = "arn:aws:iam::123456789012:role/eks";
    moto.post("eks", "/clusters", &json!({"name": "prod", "roleArn": role, "resourcesVpcConfig": {}}));
    let nodegroup = json!({
        "nodegroupName": "batch",
        "nodeRole": role,
        "subnets": ["subnet-1"],
        "labels": {"tier": "batch"},
        "taints": [{"key": "batch", "effect": "NO_EXECUTE"}],
        "tags": {template_tag("resources/hugepages-2Mi"): "1Gi"},
    });
    moto.post("eks", "/clusters/prod/node-groups", &nodegroup);
    moto.group("managed", &[("eks:cluster-name", "prod"), ("eks:nodegroup-name", "batch")]);
    let NodeTemplate { labels, taints, allocatable, .. } = template(provider, "managed").await;
    assert_eq!([&labels["tier"], &labels["eks.amazonaws.com/nodegroup"]], ["batch", "batch"]);
    assert_eq!(
        (taints, allocatable["hugepages-2Mi"].units()),
        (vec![Taint::new("batch", "", Effect::NoExecute)], 1 << 30)
    );
}

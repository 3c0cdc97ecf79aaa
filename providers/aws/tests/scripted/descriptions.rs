//! Describing groups, with whatever AWS is willing to say of them.

use axum::http::StatusCode;
use serde_json::json;
use tidewater_aws::{Aws, Service, ServiceEndpoint, Settings};
use tidewater_provider::{Effect, NodeTemplate, Provider, Taint};

use crate::script::*;

const TEMPLATES: &str = "DescribeLaunchTemplateVersions";
const TYPES: &str = "DescribeInstanceTypes";

fn tagged(listing: Reply, tags: &[(&str, &str)]) -> Reply {
    let tag = |(key, value): &(&str, &str)| format!("<member><Key>{key}</Key><Value>{value}</Value></member>");
    edited(listing, "<Tags>", &format!("<Tags>{}", tags.iter().map(tag).collect::<String>()))
}

fn template_tag(rest: &str) -> String {
    format!("k8s.io/cluster-autoscaler/node-template/{rest}")
}

/// A group of one m5.large that follows the latest version of a launch template.
fn self_managed(name: &str) -> Reply {
    let template = format!("<LaunchTemplateId>lt-{name}</LaunchTemplateId><Version>$Latest</Version>");
    edited(
        page(name, 1, &["InService"], ""),
        "<MinSize>",
        &format!("<LaunchTemplate>{template}</LaunchTemplate><MinSize>"),
    )
}

fn managed(name: &str) -> Reply {
    tagged(self_managed(name), &[("eks:cluster-name", "prod"), ("eks:nodegroup-name", name)])
}

fn forty_managed_groups() -> Reply {
    let group = |n| {
        let (_, page) = managed(&format!("g{n}"));
        page.split_once("<AutoScalingGroups>").unwrap().1.split_once("</AutoScalingGroups>").unwrap().0.to_owned()
    };
    success(LIST, &format!("<AutoScalingGroups>{}</AutoScalingGroups>", (0..40).map(group).collect::<String>()))
}

fn nodegroup(tier: &str) -> Reply {
    let tags = json!({template_tag("resources/example.com/fpga"): "2"});
    let nodegroup = json!({"nodegroupName": "workers", "labels": {"tier": tier}, "tags": tags});
    (StatusCode::OK, json!({"nodegroup": nodegroup}).to_string())
}

fn answer_everything(aws: &Script) {
    let data = "<versionNumber>1</versionNumber><launchTemplateData><instanceType>m5.large</instanceType></launchTemplateData>";
    aws.on(TEMPLATES, [ec2("launchTemplateVersionSet", data)]);
    let info = "<instanceType>m5.large</instanceType><vCpuInfo><defaultVCpus>2</defaultVCpus></vCpuInfo>
        <memoryInfo><sizeInMiB>8192</sizeInMiB></memoryInfo><networkInfo><maximumNetworkInterfaces>3</maximumNetworkInterfaces>
        <ipv4AddressesPerInterface>10</ipv4AddressesPerInterface></networkInfo>";
    aws.on(TYPES, [ec2("instanceTypeSet", info)]);
    aws.on(NODEGROUP, [nodegroup("batch")]);
    aws.on(PRODUCTS, [products(&[("m5.large", "0.1")], None)]);
}

/// Of the first group, which must be able to grow.
async fn template(provider: &Aws) -> NodeTemplate {
    let offering = provider.groups().await.unwrap().remove(0).offerings.remove(0);
    assert_eq!(offering.disabled, None);
    offering.template
}

#[tokio::test]
async fn a_group_grows_whichever_optional_call_is_refused_and_check_says_what_is_lost() {
    for action in [TEMPLATES, TYPES, NODEGROUP, ACTIVITIES, PRODUCTS, "DescribeInstances"] {
        let (aws, provider) = Script::start().await;
        aws.on(LIST, [managed("workers")]);
        answer_everything(&aws);
        aws.on("DescribeInstances", [ec2("reservationSet", "<instancesSet/>")]);
        aws.on(action, [error(403, "AccessDenied", "no")]);
        let allocatable = template(&provider).await.allocatable;
        assert_eq!((allocatable["cpu"].millis(), allocatable["pods"].units()), (1930, 29), "{action}");
        assert_eq!(provider.check().await, [""; 0]);
        let [warning] = &provider.warnings().await[..] else { panic!("{action} has one warning") };
        assert!(warning.contains(&format!(":{action} failed: AccessDenied")), "{warning}");
    }
}

#[tokio::test]
async fn a_type_that_nobody_knows_is_copied_from_a_live_node() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [edited(self_managed("workers"), "m5.large", "z99.large")]);
    assert_eq!(template(&provider).await, NodeTemplate::default());
}

#[tokio::test]
async fn services_that_never_answer_delay_one_reading_and_stop_no_group() {
    // It accepts connections and never reads from them.
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let at_silence =
        |service| ServiceEndpoint { service, url: url.clone(), region: None, signing_region: None, signing_name: None };
    let service_endpoints = [Service::Ec2, Service::Eks].map(at_silence).into();
    let (aws, provider) = Script::start_with(Settings { service_endpoints, ..Settings::default() }).await;
    aws.on(LIST, [forty_managed_groups()]);

    let mut connections = Vec::new();
    let hurry = async {
        loop {
            connections.push(silent.accept().await.unwrap());
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            pass(3).await;
        }
    };
    let began = tokio::time::Instant::now();
    let groups = tokio::select! { groups = provider.groups() => groups.unwrap(), () = hurry => unreachable!() };
    assert!(began.elapsed().as_secs() < 45, "{:?}", began.elapsed());
    let can_grow = groups.iter().map(|group| &group.offerings[0]).filter(|offering| offering.disabled.is_none());
    assert_eq!(can_grow.filter(|offering| offering.template.capacity["cpu"].units() == 2).count(), 40);
    assert_eq!(provider.inventory().await.unwrap().instances.len(), 40);
}

#[tokio::test]
async fn an_outage_is_made_up_for_and_a_later_failure_changes_nothing() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [managed("workers")]);
    answer_everything(&aws);
    aws.on(NODEGROUP, [error(429, "Throttling", ""), nodegroup("batch")]);
    assert_eq!(template(&provider).await.labels.get("tier"), None);
    pass(60).await;
    let whole = provider.groups().await.unwrap();
    assert_eq!(whole[0].offerings[0].template.labels["tier"], "batch");

    for action in [TEMPLATES, NODEGROUP] {
        aws.on(action, [error(403, "AccessDenied", "for a moment")]);
    }
    assert_eq!(provider.groups().await.unwrap(), whole);
}

#[tokio::test]
async fn forty_idle_managed_groups_cost_at_most_ten_calls_a_minute_and_still_follow_changes() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [forty_managed_groups()]);
    answer_everything(&aws);
    assert_eq!([provider.groups_interval().as_secs(), provider.inventory_interval(40).as_secs()], [60, 60]);
    let minute = async || {
        let before = aws.calls();
        let groups = provider.groups().await.unwrap();
        provider.inventory().await.unwrap();
        pass(60).await;
        (aws.calls() - before, groups.iter().filter(|it| it.offerings[0].template.labels["tier"] == "web").count())
    };
    minute().await;
    aws.on(NODEGROUP, [nodegroup("web")]);
    for minutes in 1..=14 {
        assert_eq!(minute().await, (8, 40.min(3 * minutes)));
    }
    // Once an hour, the prices are read too.
    pass(3600).await;
    assert_eq!(minute().await.0, 9);
}

#[tokio::test]
async fn tags_are_read_as_people_write_them_and_eks_prevails() {
    let (aws, provider) = Script::start().await;
    let keys = ["taint/a", "taint/b", "taint/c", "label/tier", "resources/example.com/fpga"].map(template_tag);
    let values = ["true:NO_SCHEDULE", "NoExecute", "nonsense", "stale", "1"];
    let tags: Vec<_> = keys.iter().map(String::as_str).zip(values).collect();
    aws.on(LIST, [tagged(managed("workers"), &tags)]);
    answer_everything(&aws);
    let NodeTemplate { taints, labels, allocatable, .. } = template(&provider).await;
    assert_eq!(taints, [Taint::new("a", "true", Effect::NoSchedule), Taint::new("b", "", Effect::NoExecute)]);
    assert_eq!((labels["tier"].as_str(), allocatable["example.com/fpga"].units()), ("batch", 2));
}

#[tokio::test]
async fn a_group_that_eks_did_not_make_has_kubelets_own_limits() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [self_managed("workers")]);
    answer_everything(&aws);
    let allocatable = template(&provider).await.allocatable;
    assert_eq!((allocatable["cpu"].millis(), allocatable["pods"].units()), (2000, 110));
}

#[tokio::test]
async fn balancing_ignores_the_labels_that_cluster_autoscaler_does() {
    let (aws, provider) = Script::start().await;
    let labels = ["topology.k8s.aws/zone-id", "lifecycle"];
    let keys = labels.map(|key| template_tag(&format!("label/{key}")));
    aws.on(LIST, [tagged(self_managed("workers"), &[(&keys[0], "use1-az1"), (&keys[1], "Ec2Spot")])]);
    answer_everything(&aws);
    let ignored = template(&provider).await.placement_labels;
    assert!(labels.iter().all(|key| ignored.iter().any(|each| each == key)), "{ignored:?}");
}

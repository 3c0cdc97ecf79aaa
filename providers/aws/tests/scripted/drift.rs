//! An instance is outdated only if it visibly differs from what its group would launch now.

use tidewater_aws::Aws;
use tidewater_provider::{Drift, Provider};

use crate::script::{LIST, Reply, Script, ec2, edited, error, pass, workers};

const VERSIONS: &str = "DescribeLaunchTemplateVersions";
const FIRST: &str = "<imageId>ami-1</imageId><instanceType>m5.large</instanceType><userData>c2VjcmV0</userData>
    <securityGroupIdSet><item>sg-1</item><item>sg-2</item></securityGroupIdSet>";

fn reference(element: &str, id: &str, version: &str) -> String {
    format!("<{element}><LaunchTemplateId>{id}</LaunchTemplateId><Version>{version}</Version></{element}>")
}

fn template(version: &str) -> String {
    reference("LaunchTemplate", "lt-1", version)
}

fn configuration(name: &str) -> String {
    format!("<LaunchConfigurationName>{name}</LaunchConfigurationName>")
}

fn policy(overrides: &str) -> String {
    let template = reference("LaunchTemplateSpecification", "lt-1", "1");
    format!(
        "<MixedInstancesPolicy><LaunchTemplate>{template}<Overrides><member>{overrides}</member></Overrides>
         </LaunchTemplate></MixedInstancesPolicy>"
    )
}

/// A group with these launch settings, and an m5.large for each of the members' own.
fn group(settings: &str, members: &[&str]) -> Reply {
    let bare = workers(members.len() as u32, &vec!["InService"; members.len()]);
    members.iter().enumerate().fold(edited(bare, "<MinSize>", &format!("{settings}<MinSize>")), |page, (n, own)| {
        let id = format!("<InstanceId>i-workers-{n}</InstanceId>");
        edited(page, &id, &format!("{id}{own}"))
    })
}

fn version(number: u32, data: &str) -> Reply {
    let item = format!("<versionNumber>{number}</versionNumber><launchTemplateData>{data}</launchTemplateData>");
    ec2("launchTemplateVersionSet", &item)
}

async fn drifts(provider: &Aws) -> Vec<Drift> {
    provider.inventory().await.unwrap().instances.into_iter().map(|instance| instance.drift).collect()
}

/// The drift of a sole instance, given EC2's answers about the group's version and then about the instance's.
async fn drift<const N: usize>(settings: &str, own: &str, versions: [Reply; N]) -> Drift {
    let (script, provider) = Script::start().await;
    script.on(LIST, [group(settings, &[own])]);
    script.on(VERSIONS, versions);
    drifts(&provider).await.remove(0)
}

fn outdated(difference: &str) -> Drift {
    Drift::Outdated(vec![difference.to_owned()])
}

#[tokio::test]
async fn versions_are_compared_by_what_shapes_a_node() {
    let after = async |second: String| {
        drift(&template("$Latest"), &template("1"), [version(2, &second), version(1, FIRST)]).await
    };
    let tags = "<tagSpecificationSet><item><resourceType>instance</resourceType></item></tagSpecificationSet>";
    assert_eq!(after(format!("{tags}<keyName/>{FIRST}")).await, Drift::Current);
    assert_eq!(
        after(FIRST.replace("sg-1", "sg-3").replace("sg-2", "sg-1").replace("sg-3", "sg-2")).await,
        Drift::Current
    );
    assert_eq!(
        after(FIRST.replace("c2VjcmV0", "b3RoZXI=").replace("sg-2", "sg-3")).await,
        outdated("its launch template version is 1, not 2 (they differ in securityGroupIdSet, userData)")
    );
    assert_eq!(after(FIRST.replace("m5.large", "m6i.large")).await, outdated("its type is m5.large, not m6i.large"));
}

#[tokio::test]
async fn what_cannot_be_read_is_unknown_but_a_deleted_version_is_outdated() {
    let (latest, first, second) = (template("$Latest"), template("1"), || version(2, FIRST));
    let denied = || error(403, "UnauthorizedOperation", "no");
    assert_eq!(drift(&latest, &first, [denied()]).await, Drift::Unknown);
    assert_eq!(drift(&latest, &first, [error(429, "RequestLimitExceeded", "slow down")]).await, Drift::Unknown);
    assert_eq!(drift(&latest, &first, [second(), denied()]).await, Drift::Unknown);
    assert_eq!(drift(&latest, &latest, [second()]).await, Drift::Unknown);
    assert_eq!(drift(&latest, "", [second()]).await, Drift::Unknown);
    let deleted = error(400, "InvalidLaunchTemplateId.VersionNotFound", "gone");
    let expected = outdated("its launch template version is 1, not 2, and has been deleted");
    assert_eq!(drift(&latest, &first, [second(), deleted]).await, expected);
}

#[tokio::test]
async fn a_new_instance_is_never_held_against_an_older_reading_of_latest() {
    let (script, provider) = Script::start().await;
    script.on(LIST, [group(&template("$Latest"), &[&template("1")])]);
    script.on(VERSIONS, [version(1, FIRST)]);
    assert_eq!(drifts(&provider).await, [Drift::Current]);

    script.on(LIST, [group(&template("$Latest"), &[&template("1"), &template("2")])]);
    script.on(VERSIONS, [error(429, "RequestLimitExceeded", "slow down")]);
    assert_eq!(drifts(&provider).await, [Drift::Current, Drift::Unknown]);

    pass(60).await;
    script.on(VERSIONS, [version(2, &FIRST.replace("ami-1", "ami-2")), version(1, FIRST)]);
    let expected = [outdated("its launch template version is 1, not 2 (they differ in imageId)"), Drift::Current];
    assert_eq!(drifts(&provider).await, expected);
    let calls = script.calls();
    assert_eq!(drifts(&provider).await, expected);
    assert_eq!(script.calls(), calls + 1, "a quiet inventory only lists the groups");
}

#[tokio::test]
async fn only_what_can_move_is_read_again() {
    for (wanted, reads) in [("1", 1), ("$Default", 2)] {
        let (script, provider) = Script::start().await;
        script.on(LIST, [group(&template(wanted), &[&template("1")])]);
        script.on(VERSIONS, [version(1, FIRST)]);
        for _ in 0..3 {
            assert_eq!(drifts(&provider).await, [Drift::Current]);
            pass(60).await;
        }
        assert_eq!(script.sent(VERSIONS, "LaunchTemplateVersion.1"), vec![wanted; reads]);
    }
}

#[tokio::test]
async fn a_mixed_policy_has_its_own_types_and_may_have_a_template_for_each() {
    let (own, unused_type) = (template("1"), || [version(1, &FIRST.replace("m5.large", "t3.nano"))]);
    let large = "<InstanceType>m5.large</InstanceType>";
    assert_eq!(drift(&policy(large), &own, unused_type()).await, Drift::Current);
    assert_eq!(drift(&policy("<InstanceRequirements/>"), &own, unused_type()).await, Drift::Current);
    let others = policy("<InstanceType>c5.large</InstanceType>");
    assert_eq!(drift(&others, &own, unused_type()).await, outdated("its type m5.large is not one of its group's"));

    let special = policy(&format!("{large}{}", reference("LaunchTemplateSpecification", "lt-2", "7")));
    let versions = || [version(7, &FIRST.replace("ami-1", "ami-2")), version(1, FIRST)];
    assert_eq!(drift(&special, &reference("LaunchTemplate", "lt-2", "7"), versions()).await, Drift::Current);
    let expected = outdated("its launch template is lt-1, not lt-2 (they differ in imageId)");
    assert_eq!(drift(&special, &own, versions()).await, expected);
}

#[tokio::test]
async fn a_launch_configuration_is_known_by_its_name() {
    let (old, new, any) = (configuration("old"), configuration("new"), || [version(1, FIRST)]);
    assert_eq!(drift(&new, &new, any()).await, Drift::Current);
    assert_eq!(drift(&new, &old, any()).await, outdated("its launch configuration is old, not new"));
    let expected = outdated("it is of the launch configuration old, not of a launch template");
    assert_eq!(drift(&template("1"), &old, any()).await, expected);

    let reuse = "<InstanceReusePolicy><ReuseOnScaleIn>true</ReuseOnScaleIn></InstanceReusePolicy>";
    let reusing = format!("{new}<WarmPoolConfiguration>{reuse}</WarmPoolConfiguration>");
    assert_eq!(drift(&reusing, &old, any()).await, Drift::Unknown);
}

#[tokio::test]
async fn an_alias_is_resolved_where_the_rights_allow() {
    let aliased = || version(1, &FIRST.replace("ami-1", "resolve:ssm:/images/node"));
    let cases = [
        (version(1, FIRST), Drift::Current),
        (version(1, &FIRST.replace("ami-1", "ami-2")), outdated("its image is ami-1, not ami-2")),
        (error(400, "SsmAccessDenied", "no"), Drift::Unknown),
        (aliased(), Drift::Unknown),
    ];
    for (resolved, expected) in cases {
        let (script, provider) = Script::start().await;
        script.on(LIST, [group(&template("1"), &[""])]);
        let tag = |key, value| format!("<item><key>aws:ec2launchtemplate:{key}</key><value>{value}</value></item>");
        let instance = format!(
            "<instancesSet><item><instanceId>i-workers-0</instanceId><imageId>ami-1</imageId>
             <tagSet>{}{}</tagSet></item></instancesSet>",
            tag("id", "lt-1"),
            tag("version", "1")
        );
        script.on("DescribeInstances", [ec2("reservationSet", &instance)]);
        script.on(VERSIONS, [aliased(), resolved]);
        assert_eq!(drifts(&provider).await, [expected]);
        assert_eq!(script.sent(VERSIONS, "ResolveAlias"), ["", "true"]);
    }
}

#[tokio::test]
async fn a_new_version_shows_once_the_description_of_the_groups_has_found_it() {
    let (script, provider) = Script::start().await;
    script.on(LIST, [group(&template("$Latest"), &[&template("1")])]);
    script.on(VERSIONS, [version(1, FIRST)]);
    assert_eq!(drifts(&provider).await, [Drift::Current]);
    provider.groups().await.unwrap();

    pass(120).await;
    let second = || version(2, &FIRST.replace("ami-1", "ami-2"));
    script.on(VERSIONS, [second(), second(), version(1, FIRST)]);
    provider.groups().await.unwrap();
    assert_eq!(drifts(&provider).await, [outdated("its launch template version is 1, not 2 (they differ in imageId)")]);
}

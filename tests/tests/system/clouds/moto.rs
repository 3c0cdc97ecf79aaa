//! moto's imitation of AWS, on loopback.

use std::cell::RefCell;

use reqwest::RequestBuilder;
use serde_json::Value;
use tidewater_aws::Settings;
use tidewater_tests::port::Port;
use tidewater_tests::process::{Folder, Process};
use tidewater_tests::runtime;

pub const REGION: &str = "us-east-1";
pub const ZONE: &str = "us-east-1a";
/// The tag by which [`Moto::settings`] finds groups.
pub const ENABLED: &str = "k8s.io/cluster-autoscaler/enabled";
/// One of the x86 images that moto has from the start.
pub const IMAGE: &str = "ami-12c6146b";

pub struct Moto {
    process: RefCell<Process>,
    port: Port,
    _folder: Folder,
}

impl Moto {
    /// A server with the launch template `nodes`, for an m5.xlarge with a 100 GiB disk.
    pub fn start() -> Option<Self> {
        let mut python = super::python()?;
        let (folder, port) = (Folder::new("moto"), Port::reserve());
        python.args(["-m", "moto.server", "--host", "127.0.0.1", "--port", &port.number().to_string()]);
        python.env("AWS_EC2_METADATA_DISABLED", "true");
        let moto = Self { process: super::serve(&mut python, &folder, &port).into(), port, _folder: folder };
        let template = [
            ("LaunchTemplateName", "nodes"),
            ("LaunchTemplateData.ImageId", IMAGE),
            ("LaunchTemplateData.InstanceType", "m5.xlarge"),
            ("LaunchTemplateData.BlockDeviceMapping.1.DeviceName", "/dev/xvda"),
            ("LaunchTemplateData.BlockDeviceMapping.1.Ebs.VolumeSize", "100"),
        ];
        moto.call("ec2", "CreateLaunchTemplate", &template);
        Some(moto)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// Settings that name this server, a key and the region, so that the SDK looks nowhere else.
    pub fn settings(&self) -> Settings {
        Settings {
            endpoint: Some(self.url()),
            region: Some(REGION.into()),
            access_key_id: Some("test".into()),
            secret_access_key: Some("test".into()),
            discover: vec![vec![ENABLED.into()]],
            ..Settings::default()
        }
    }

    /// Makes an empty group of up to five instances from the launch template `nodes`.
    pub fn group(&self, name: &str, tags: &[(&str, &str)]) {
        self.group_with(
            name,
            tags,
            &[("LaunchTemplate.LaunchTemplateName", "nodes"), ("LaunchTemplate.Version", "$Latest")],
        );
    }

    /// Makes an empty group of up to five instances, with further parameters that say what it launches.
    pub fn group_with(&self, name: &str, tags: &[(&str, &str)], further: &[(&str, &str)]) {
        let keys: Vec<_> =
            (1..=tags.len()).map(|n| ["Key", "Value"].map(|part| format!("Tags.member.{n}.{part}"))).collect();
        let tags =
            keys.iter().zip(tags).flat_map(|(names, (key, value))| [(names[0].as_str(), *key), (&names[1], value)]);
        let own =
            [("AutoScalingGroupName", name), ("MinSize", "0"), ("MaxSize", "5"), ("AvailabilityZones.member.1", ZONE)];
        let parameters: Vec<_> = own.into_iter().chain(tags).chain(further.iter().copied()).collect();
        self.call("autoscaling", "CreateAutoScalingGroup", &parameters);
    }

    /// The IDs of a group's instances.
    pub fn members(&self, group: &str) -> Vec<String> {
        let reply = self.call("autoscaling", "DescribeAutoScalingGroups", &[("AutoScalingGroupNames.member.1", group)]);
        texts(&reply, "InstanceId")
    }

    /// Makes every request hang from now on.
    pub fn freeze(&self) {
        self.process.borrow_mut().signal("STOP");
    }

    /// Calls a service that takes a form, and returns its XML.
    pub fn call(&self, service: &str, action: &str, parameters: &[(&str, &str)]) -> String {
        send(self.request(service, "/").form(&[&[("Action", action)], parameters].concat()))
    }

    /// Calls a service that takes JSON.
    pub fn post(&self, service: &str, path: &str, body: &Value) {
        send(self.request(service, path).json(body));
    }

    /// Has moto check signatures and permissions from now on. Returns the ID and the secret of a key with this policy.
    pub fn allow_only(&self, policy: &str) -> [String; 2] {
        let user = ("UserName", "autoscaler");
        self.call("iam", "CreateUser", &[user]);
        self.call("iam", "PutUserPolicy", &[user, ("PolicyName", "scale"), ("PolicyDocument", policy)]);
        let key = self.call("iam", "CreateAccessKey", &[user]);
        send(client().post(format!("{}/moto-api/reset-auth", self.url())).body("0"));
        ["AccessKeyId", "SecretAccessKey"].map(|element| texts(&key, element).remove(0))
    }

    /// moto picks the service and the region by the signature's scope.
    fn request(&self, service: &str, path: &str) -> RequestBuilder {
        let scope = format!("AWS4-HMAC-SHA256 Credential=test/20260101/{REGION}/{service}/aws4_request, Signature=0");
        client().post(format!("{}{path}", self.url())).header("Authorization", scope)
    }
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

fn send(request: RequestBuilder) -> String {
    let (status, text) = runtime::block_on(async {
        let response = request.send().await.unwrap();
        (response.status(), response.text().await.unwrap())
    });
    assert!(status.is_success(), "moto answered {status}: {text}");
    text
}

/// The text of each element with this name.
fn texts(xml: &str, element: &str) -> Vec<String> {
    xml.split(&format!("<{element}>")).skip(1).filter_map(|rest| Some(rest.split_once('<')?.0.to_owned())).collect()
}

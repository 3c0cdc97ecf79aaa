//! The program itself on these clouds, with a real control plane.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::json;
use tidewater_provider::Provider;
use tidewater_tests::label::{HOSTNAME, REGION, ZONE};
use tidewater_tests::{Autoscaler, Cluster, Launch, Machine, Pod, QUICK_TIMERS, Room, Scene, Storage, rbac, runtime};

use super::grpc_server::GrpcServer;
use super::moto::{self, ENABLED, Moto};
use super::{group, up_to};
use crate::TIDEWATER;
use crate::support::{await_event, scene, workers};

const FOUR_CORES: Room = Room { millicores: 4000, memory: 15 << 30, disk: 100 << 30 };

/// Keeps a cluster's Nodes in step with a cloud that cannot announce its changes, while a test waits.
struct Fleet<'a> {
    cluster: &'a Cluster,
    machines: Box<dyn Fn() -> Vec<Machine> + 'a>,
    present: RefCell<BTreeSet<String>>,
    ever_seen: RefCell<BTreeSet<String>>,
}

impl<'a> Fleet<'a> {
    fn new(cluster: &'a Cluster, machines: impl Fn() -> Vec<Machine> + 'a) -> Self {
        Self { cluster, machines: Box::new(machines), present: RefCell::default(), ever_seen: RefCell::default() }
    }

    fn on_aws(cluster: &'a Cluster, moto: &'a Moto) -> Self {
        let machine = |id: String| {
            Machine::new(&format!("node-{id}"), &format!("aws:///{}/{id}", moto::ZONE), FOUR_CORES)
                .label("node.kubernetes.io/instance-type", "m5.xlarge")
                .label(REGION, moto::REGION)
                .label(ZONE, moto::ZONE)
                .label("topology.ebs.csi.aws.com/zone", moto::ZONE)
        };
        Self::new(cluster, move || moto.members("ec2").into_iter().map(machine).collect())
    }

    fn on_grpc(cluster: &'a Cluster, server: &'a GrpcServer) -> Self {
        Self::new(cluster, || {
            let deleted = server.reported("deleted");
            let running = server.reported("running").into_iter().filter(|id| !deleted.contains(id));
            let machine = |id: &str| Machine::new(&id.replace("://", "-"), id, FOUR_CORES).label("pool", "workers");
            running.map(|id| machine(id.as_str().unwrap())).collect()
        })
    }

    /// The names of the Nodes, once those that came or went have joined or left.
    fn nodes(&self) -> BTreeSet<String> {
        let machines = (self.machines)();
        let names: BTreeSet<_> = machines.iter().map(|machine| machine.name.clone()).collect();
        let before = self.present.replace(names.clone());
        machines.iter().filter(|machine| !before.contains(&machine.name)).for_each(|new| self.cluster.join(new));
        before.difference(&names).for_each(|gone| self.cluster.leave(gone));
        self.ever_seen.borrow_mut().extend(names.clone());
        names
    }

    /// Every pod comes to run, on this many machines for good, and `bought` have existed in all.
    #[track_caller]
    fn settles_at(&self, size: usize, bought: usize) {
        let has_size = || self.nodes().len() == size;
        self.cluster
            .until(&format!("every pod runs with {size} machines"), || has_size() && self.cluster.all_running());
        self.cluster.stays(&format!("there are {size} machines"), has_size);
        assert_eq!(self.ever_seen.borrow().len(), bought);
    }
}

fn quick_launch() -> Launch {
    Launch::new(TIDEWATER).args(["--leader-elect=false"]).args(QUICK_TIMERS)
}

/// A server with the group `ec2`.
fn aws() -> Option<Moto> {
    let moto = Moto::start()?;
    moto.group("ec2", &[(ENABLED, "true")]);
    Some(moto)
}

fn autoscale_aws(cluster: &Cluster, moto: &Moto) -> Autoscaler {
    cluster.launch(&aws_launch(moto))
}

fn aws_launch(moto: &Moto) -> Launch {
    let flags = ["--cloud-provider=aws".to_owned(), format!("--node-group-auto-discovery=asg:tag={ENABLED}")];
    quick_launch().args(flags).env("AWS_ENDPOINT_URL", moto.url())
}

#[test]
fn on_aws_check_says_what_the_least_policy_loses() {
    let (Some(moto), Some(cluster)) = (aws(), Cluster::start()) else { return };
    moto.call("autoscaling", "SetDesiredCapacity", &[("AutoScalingGroupName", "ec2"), ("DesiredCapacity", "1")]);
    moto.group("empty", &[(ENABLED, "true")]);
    let actions = ["DescribeAutoScalingGroups", "SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup"];
    let statement =
        json!({"Effect": "Allow", "Resource": "*", "Action": actions.map(|it| format!("autoscaling:{it}"))});
    let [id, secret] = moto.allow_only(&json!({"Version": "2012-10-17", "Statement": [statement]}).to_string());
    let launch = aws_launch(&moto).env("AWS_ACCESS_KEY_ID", id).env("AWS_SECRET_ACCESS_KEY", secret).args(["check"]);

    let output = cluster.command(&launch).output().unwrap();
    let (report, warnings) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(report.contains("provider aws (ec2, empty): ok"), "{report}{warnings}");
    for call in ["ScalingActivities", "LaunchTemplateVersions", "InstanceTypes", "Instances"] {
        assert!(warnings.contains(&format!(":Describe{call} failed")), "{call}: {warnings}");
    }
    assert!(warnings.contains("ec2: it is priced as in us-east-1"), "{warnings}");

    let capped = cluster.command(&launch.args(["--max-monthly-price=300"])).output().unwrap();
    let report = String::from_utf8_lossy(&capped.stdout);
    assert!(report.contains("problem: empty has no price") && !report.contains("ec2 has no price"), "{report}");
}

#[test]
fn on_aws_a_price_cap_holds_with_no_prices_in_the_settings() {
    let (Some(moto), Some(cluster)) = (aws(), Cluster::start()) else { return };
    let fleet = Fleet::on_aws(&cluster, &moto);
    // In the built-in list, an m5.xlarge costs 140 dollars a month.
    cluster.launch(&aws_launch(&moto).args(["--max-monthly-price=300"]));
    cluster.deploy(Pod::big("web"), 3);
    cluster.until("two machines are bought", || fleet.nodes().len() == 2);
    cluster.stays("the third is not", || fleet.nodes().len() == 2);
}

#[test]
fn an_auto_scaling_group_grows_from_zero_and_loses_only_its_spare_nodes() {
    let (Some(moto), Some(cluster)) = (aws(), Cluster::start()) else { return };
    let fleet = Fleet::on_aws(&cluster, &moto);
    autoscale_aws(&cluster, &moto);
    cluster.deploy(Pod::big("web").select("topology.ebs.csi.aws.com/zone", moto::ZONE), 3);
    fleet.settles_at(3, 3);

    cluster.scale("web", 1);
    fleet.settles_at(1, 3);
    assert_eq!(cluster.evicted(), [""; 0]);
}

#[test]
fn on_aws_a_node_with_a_local_volume_goes_only_with_consent() {
    let (Some(moto), Some(cluster)) = (aws(), Cluster::start()) else { return };
    let fleet = Fleet::on_aws(&cluster, &moto);
    moto.call("autoscaling", "SetDesiredCapacity", &[("AutoScalingGroupName", "ec2"), ("DesiredCapacity", "1")]);
    let holder = fleet.nodes().pop_first().unwrap();
    cluster.stateful_set(Pod::small("cache"), 1, Storage::Local);
    cluster.await_running();
    moto.call("autoscaling", "SetDesiredCapacity", &[("AutoScalingGroupName", "ec2"), ("DesiredCapacity", "3")]);
    let busy = fleet.nodes().into_iter().find(|node| *node != holder).unwrap();
    cluster.deploy(Pod::big("anchor").select(HOSTNAME, &busy), 1);
    cluster.await_running();
    cluster.grant(&[rbac::DELETE_CLAIMS]);

    autoscale_aws(&cluster, &moto);
    fleet.settles_at(2, 3);
    assert_eq!(fleet.nodes(), [holder, busy.clone()].into());

    let consent = json!({"metadata": {"annotations": {"tidewater.dev/disposable": "true"}}});
    cluster.api().patch("/api/v1/namespaces/default/persistentvolumeclaims/data-cache-0", &consent);
    fleet.settles_at(1, 3);
    assert_eq!((fleet.nodes(), cluster.evicted()), ([busy].into(), vec!["cache-0".to_owned()]));
}

fn autoscale_grpc(cluster: &Cluster, server: &GrpcServer) {
    let config = format!("--cloud-config={}", server.cloud_config("client", "client").display());
    cluster.launch(&quick_launch().args(["--cloud-provider=externalgrpc", &config]));
}

#[test]
fn a_grpc_server_is_scaled_over_mutual_tls_and_a_failed_instance_is_cleaned_up() {
    let (Some(server), Some(cluster)) = (GrpcServer::start(&["--tls"]), Cluster::start()) else { return };
    let fleet = Fleet::on_grpc(&cluster, &server);
    autoscale_grpc(&cluster, &server);
    cluster.deploy(Pod::big("web").select("pool", "workers"), 2);
    fleet.settles_at(2, 2);

    cluster.scale("web", 1);
    fleet.settles_at(1, 2);
    let [deleted] = &server.reported("node")[..] else { panic!("one Node is deleted") };
    assert_eq!((&deleted["labels"][HOSTNAME], &deleted["labels"]["pool"]), (&deleted["name"], &json!("workers")));

    server.set("instance_error", json!({"code": "SOLD_OUT", "class": 1}));
    cluster.scale("web", 2);
    cluster.until("the failed instance is deleted", || server.reported("deleted").contains(&json!("python://3")));
    assert_eq!(fleet.nodes().len(), 1);
}

#[test]
fn an_old_grpc_server_without_templates_grows_from_what_its_node_looks_like() {
    let (Some(server), Some(cluster)) = (GrpcServer::start(&["--tls", "--old"]), Cluster::start()) else { return };
    server.set("fail", json!({"NodeGroupTemplateNodeInfo": "UNIMPLEMENTED"}));
    let provider = server.connect_as("client", "client");
    runtime::block_on(async move { provider.launch(&up_to(1, &group(&provider, "workers").await)).await }).unwrap();
    let fleet = Fleet::on_grpc(&cluster, &server);
    autoscale_grpc(&cluster, &server);
    cluster.deploy(Pod::big("web").select("pool", "workers"), 3);
    fleet.settles_at(3, 3);
}

/// Hetzner's pool `workers` and the group `ec2`, which is priced in dollars.
fn autoscale_both(scene: &Scene, moto: &Moto, prices: &str) -> Autoscaler {
    let settings = format!(
        r#"
        {prices}

        [providers.hetzner]
        image = "ubuntu-24.04"
        cloud_init = "join"
        pools = [{{ name = "workers", max = 10, server_type = "cx33", location = "fsn1" }}]

        [providers.aws]
        endpoint = "{}"
        region = "{}"
        groups = [{{ name = "ec2" }}]
        prices = {{ "m5.xlarge" = 0.192 }}
        "#,
        moto.url(),
        moto::REGION,
    );
    let config = format!("--config={}", scene.plane().folder().write("tidewater.toml", settings).display());
    scene.launch(&scene.bare_launch().args(["--leader-elect=false", &config]).args(QUICK_TIMERS))
}

fn at_rate(euros_a_dollar: f64) -> String {
    format!("prices = {{ currency = 'EUR', rates = {{ USD = {euros_a_dollar} }} }}")
}

#[test]
fn two_clouds_share_a_cluster_by_price_stock_and_volumes() {
    let (Some(moto), Some(scene)) = (aws(), scene([workers()])) else { return };
    let ec2 = Fleet::on_aws(&scene, &moto);
    autoscale_both(&scene, &moto, &at_rate(0.9));
    scene.deploy(Pod::big("cheap"), 2);
    ec2.settles_at(0, 0);
    assert_eq!(scene.bought(), 2);

    // Hetzner is sold out: a free pod spills to AWS, and one with a Hetzner volume waits.
    scene.cloud().faults(|faults| faults.sell_out("cx33", "fsn1"));
    scene.deploy(Pod::big("spilled"), 1);
    ec2.settles_at(1, 1);
    scene.bound_claim("data", Storage::Network, "fsn1");
    scene.deploy(Pod::big("stateful").claim("data"), 1);
    await_event(&scene, "NotTriggerScaleUp", "stateful");
    assert_eq!((ec2.nodes().len(), scene.servers().len()), (1, 2));

    // AWS hangs while a node of its own is due to go, and Hetzner still shrinks and grows.
    moto.freeze();
    scene.cloud().faults(|faults| faults.restock());
    scene.scale("spilled", 0);
    scene.scale("cheap", 0);
    scene.until("Hetzner's spare server is removed", || scene.all_running() && scene.servers().len() == 1);
    scene.deploy(Pod::big("late").select(REGION, "fsn1"), 1);
    scene.await_running();
}

#[test]
fn currencies_compare_only_at_the_given_rate() {
    let (Some(moto), Some(scene)) = (aws(), scene([workers()])) else { return };
    let ec2 = Fleet::on_aws(&scene, &moto);
    let without_rate = autoscale_both(&scene, &moto, "");
    scene.until("the missing rate is reported", || without_rate.log().contains("have no rate between them"));
    without_rate.terminate();

    // The larger number is the lower price.
    autoscale_both(&scene, &moto, &at_rate(0.001));
    scene.deploy(Pod::big("web"), 1);
    ec2.settles_at(1, 1);
    assert_eq!(scene.bought(), 0);
}

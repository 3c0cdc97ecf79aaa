//! The program itself against externalgrpc servers whose IDs are not their Nodes' names, with a real control plane.

use serde_json::json;
use tidewater_tests::process::Folder;
use tidewater_tests::{Cluster, Launch, Machine, Pod, QUICK_TIMERS, Room};

use crate::TIDEWATER;
use crate::clouds::grpc_server::GrpcServer;

fn autoscale(cluster: &Cluster, server: &GrpcServer, folder: &Folder, flags: &[&str]) {
    let file = folder.write("cloud-config.yaml", format!("address: {}\ngrpc_timeout: 1m\n", server.address()));
    let config = format!("--cloud-config={}", file.display());
    cluster.launch(
        &Launch::new(TIDEWATER)
            .args(["--leader-elect=false"])
            .args(QUICK_TIMERS)
            .args(["--cloud-provider=externalgrpc", &config])
            .args(flags.iter().copied()),
    );
}

#[test]
fn an_instance_with_a_scheme_in_its_id_is_deleted_if_it_never_joins() {
    let (Some(server), Some(cluster)) = (GrpcServer::start(&[]), Cluster::start()) else { return };
    let folder = Folder::new("grpc-config");
    autoscale(&cluster, &server, &folder, &["--max-node-provision-time=5s"]);
    cluster.deploy(Pod::big("web").select("pool", "workers"), 1);
    cluster.until("it is deleted", || server.reported("deleted").contains(&json!("python://1")));
}

#[test]
fn a_group_whose_nodes_the_server_knows_by_name_grows_and_shrinks() {
    let (Some(server), Some(cluster)) = (GrpcServer::imitating("Containarium"), Cluster::start()) else { return };
    let folder = Folder::new("grpc-config");
    autoscale(&cluster, &server, &folder, &[]);
    cluster.deploy(Pod::big("web").select("pool", "workers"), 2);
    cluster.until("two machines run", || server.reported("running").len() == 2);
    let room = Room { millicores: 4000, memory: 15 << 30, disk: 100 << 30 };
    for name in ["1", "2"] {
        cluster.join(&Machine::new(name, &format!("k3s://{name}"), room).label("pool", "workers"));
        let annotated = json!({"metadata": {"annotations": {"cluster-autoscaler.example.com/slot": name}}});
        cluster.api().patch(&format!("/api/v1/nodes/{name}"), &annotated);
    }
    cluster.await_running();
    cluster.scale("web", 1);
    cluster.until("one is deleted", || server.reported("deleted").len() == 1);
    let node = &server.reported("node")[0];
    assert_eq!(node["annotations"]["cluster-autoscaler.example.com/slot"], node["name"]);
    assert_eq!((&node["labels"]["pool"], server.reported("running").len()), (&json!("workers"), 2));
}

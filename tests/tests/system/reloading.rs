//! Files that change under a running autoscaler.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::json;
use tidewater_hetzner_fake::TOKEN;
use tidewater_tests::{Autoscaler, Pod, QUICK_TIMERS, Scene};

use crate::support::{LEASE, await_event, await_plan, scene, workers};

const NEW_TOKEN: &str = "the-second-token";
const WRONG_TOKEN: &str = "a-token-that-was-revoked";
const USER_DATA: [&str; 2] = ["#cloud-config\n# first-join-secret\n", "#cloud-config\n# second-join-secret\n"];

/// A folder that is updated as kubelet updates a mounted ConfigMap or Secret.
struct Mount {
    folder: PathBuf,
    version: Cell<u32>,
}

impl Mount {
    fn new(scene: &Scene) -> Self {
        Self { folder: scene.plane().folder().path().join("mount"), version: Cell::new(0) }
    }

    fn path(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    fn update(&self, files: &[(&str, &str)]) {
        let version = format!("..{}", self.version.replace(self.version.get() + 1));
        fs::create_dir_all(self.folder.join(&version)).unwrap();
        files.iter().for_each(|(name, text)| fs::write(self.folder.join(&version).join(name), text).unwrap());
        symlink(&version, self.path("..data_tmp")).unwrap();
        fs::rename(self.path("..data_tmp"), self.path("..data")).unwrap();
        for (name, _) in files.iter().filter(|(name, _)| !self.folder.join(name).exists()) {
            symlink(Path::new("..data").join(name), self.path(name)).unwrap();
        }
    }
}

fn has_metric(replicas: &[Autoscaler], name: &str, value: f64) -> bool {
    replicas.iter().all(|replica| replica.metric(name) == Some(value))
}

/// The token comes as the chart gives it, and is changed as the manual says.
#[test]
fn mounted_settings_token_and_user_data_reach_both_replicas_and_wrong_ones_reach_neither() {
    let Some(scene) = scene([workers()]) else { return };
    let mount = Mount::new(&scene);
    let update = |max: u32, token: &str, user_data: &str, more: &str| {
        let pool = json!({"name": "workers", "server_type": "cx33", "location": "fsn1", "max": max});
        let project = json!({"image": "ubuntu-24.04", "cloud_init_file": mount.path("user-data"), "pools": [pool]});
        let settings = format!("providers: {{hetzner: {project}}}\n{more}\n");
        mount.update(&[("tidewater.yaml", &settings), ("token", token), ("user-data", user_data)]);
    };
    update(1, TOKEN, USER_DATA[0], "");
    let launch = scene.bare_launch().env("HCLOUD_TOKEN", "").env("HCLOUD_TOKEN_FILE", mount.path("token"));
    let launch = launch.env("TIDEWATER_CONFIG", mount.path("tidewater.yaml")).args(QUICK_TIMERS);
    let leader = scene.launch(&launch);
    await_plan(&scene, &leader);
    let replicas = [leader, scene.launch(&launch)];
    scene.deploy(Pod::big("web"), 3);
    scene.until("one pod runs", || scene.running("web") == 1 && has_metric(&replicas, "tidewater_settings_stale", 0.0));
    let holder = || scene.api().get(LEASE)["spec"]["holderIdentity"].clone();
    let first_holder = holder();

    update(2, WRONG_TOKEN, USER_DATA[1], "");
    let refusal = await_event(&scene, "SettingsRefused", "cluster-autoscaler-status");
    assert!(refusal["message"].as_str().unwrap().contains("unauthorized"), "{refusal}");
    scene.until("both say that older settings hold", || has_metric(&replicas, "tidewater_settings_stale", 1.0));
    scene.stays("the maximum that came with it is not used", || scene.bought() == 1);

    update(2, TOKEN, USER_DATA[1], "reporting: {per_group_metrics: true}\nlog: {verbosity: 7}");
    scene.until("two pods run", || scene.running("web") == 2);
    assert_eq!(scene.cloud().orders()[1].body["user_data"], USER_DATA[1]);
    let waiting = await_event(&scene, "SettingsNeedRestart", "cluster-autoscaler-status");
    assert!(waiting["message"].as_str().unwrap().ends_with("needed for: reporting.per_group_metrics"), "{waiting}");
    scene.until("both name it", || has_metric(&replicas, "tidewater_settings_awaiting_restart", 1.0));
    scene.until("the log has details now", || replicas[0].log().contains("DEBUG"));

    let accept =
        |tokens: &[&str]| scene.cloud().faults(|it| it.tokens = Some(tokens.iter().map(|&it| it.into()).collect()));
    accept(&[TOKEN, NEW_TOKEN]);
    update(3, NEW_TOKEN, USER_DATA[1], "limits: {max_nodes: 9}");
    scene.until("both have the limit", || has_metric(&replicas, "cluster_autoscaler_max_nodes_count", 9.0));
    scene.await_running();
    assert_eq!((holder(), scene.bought()), (first_holder, 3));

    accept(&[NEW_TOKEN]);
    scene.scale("web", 4);
    assert!(replicas[0].terminate().success());
    await_plan(&scene, &replicas[1]);
    update(4, NEW_TOKEN, USER_DATA[1], "");
    scene.grows_to(&[("workers", 4)]);

    let said = format!("{}{}{:?}", replicas[0].log(), replicas[1].log(), scene.api().list("/api/v1/events"));
    for secret in [TOKEN, NEW_TOKEN, WRONG_TOKEN, "join-secret"] {
        assert!(!said.contains(secret), "{secret} was given away");
    }
}

#[test]
fn a_changed_cluster_config_file_shapes_the_next_server_unless_it_breaks_a_pool() {
    let Some(scene) = scene([workers()]) else { return };
    let file = scene.plane().folder().path().join("cluster-config.json");
    let write = |pool: &str, user_data: &str| {
        let pools = json!({"spare": {"cloudInit": USER_DATA[0]}, pool: {"cloudInit": user_data}});
        fs::write(&file, json!({"imagesForArch": {"amd64": "ubuntu-24.04"}, "nodeConfigs": pools}).to_string())
            .unwrap();
    };
    write("workers", USER_DATA[0]);
    let launch = scene.quick_launch().args(["--nodes=0:0:cx33:fsn1:spare"]).env("HCLOUD_CLUSTER_CONFIG", "");
    let autoscaler = scene.launch(&launch.env("HCLOUD_CLUSTER_CONFIG_FILE", file.display()));
    await_plan(&scene, &autoscaler);

    write("wrokers", USER_DATA[1]);
    let refusal = await_event(&scene, "SettingsRefused", "cluster-autoscaler-status");
    assert!(refusal["message"].as_str().unwrap().contains("workers could no longer grow"), "{refusal}");
    scene.deploy(Pod::big("web"), 1);
    scene.await_running();

    write("workers", USER_DATA[1]);
    await_event(&scene, "SettingsReloaded", "cluster-autoscaler-status");
    scene.scale("web", 2);
    scene.grows_to(&[("workers", 2)]);
    assert_eq!(Vec::from_iter(scene.cloud().orders().iter().map(|order| order.body["user_data"].clone())), USER_DATA);

    autoscaler.hang_up();
    scene.until("it reads the files again", || autoscaler.log().contains("nothing has changed"));
}

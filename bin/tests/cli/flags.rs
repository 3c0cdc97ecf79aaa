//! Cluster Autoscaler's flags, as they arrive in the settings.

use serde_json::{Value, json};

use crate::{error_of, output_of, tidewater};

fn config(flags: &str) -> std::process::Command {
    let mut command = tidewater(&["config", "-o", "json"]);
    command.args(flags.split(' '));
    command
}

fn settings(flags: &str) -> Value {
    serde_json::from_str(&output_of(&mut config(flags))).expect("JSON")
}

#[test]
fn go_syntax_is_read() {
    for (flags, key, expected) in [
        ("-v=4", "/log/verbosity", json!(4)),
        ("-v 5", "/log/verbosity", json!(5)),
        ("-v6", "/log/verbosity", json!(6)),
        ("--scale_down_enabled=F", "/scale_down/enabled", json!(false)),
        ("--dry-run false", "/dry_run", json!(true)),
        ("--namespace a --namespace=b", "/namespace", json!("b")),
        ("--expendable-pods-priority-cutoff -5", "/scale_up/expendable_priority_cutoff", json!(-5)),
        ("--max-node-provision-time=1.5h", "/health/provision_time", json!("1h30m")),
        ("--startup-taint=a,b --ignore-taint=c", "/health/startup_taints", json!(["a,b", "c"])),
        (
            "--allowed-scheduler-names=a,b --allowed-scheduler-names=c",
            "/scale_up/allowed_schedulers",
            json!(["a", "b", "c"]),
        ),
    ] {
        assert_eq!(settings(flags).pointer(key), Some(&expected), "{flags}");
    }
}

#[test]
fn a_given_flag_means_what_it_means_in_cluster_autoscaler() {
    let add_scope = "/scale_down/delay_after_add_scope";
    for (flags, key, expected) in [
        ("--scan-interval=1s", add_scope, json!("group")),
        ("--scale-down-delay-after-add=10m", add_scope, json!("cluster")),
        ("--scale-down-delay-type-local --scale-down-delay-after-add=1m", add_scope, json!("group")),
        ("--scale-down-delay-type-local", "/scale_down/delay_after_removal_scope", json!("group")),
        ("--scale-down-unneeded-time=10m0s", "/scale_down/unneeded_time", json!("10m")),
        ("--max-graceful-termination-sec=600", "/drain/max_grace", json!("10m")),
        ("--drain-priority-config=100:20", "/drain/grace_tiers", json!([{ "priority": 100, "max_grace": "20s" }])),
        ("--max-nodes-total=0", "/limits/max_nodes", Value::Null),
        ("--max-nodes-per-scaleup=0", "/scale_up/max_nodes_per_plan", json!(u32::MAX)),
        ("--memory-total=4:64", "/limits/memory_gib", json!({ "min": 4, "max": 64 })),
        ("--gpu-total=A.1:0:8", "/limits/gpus", json!({ "A.1": { "min": 0, "max": 8 } })),
        ("--max-bulk-soft-taint-count=0", "/scale_down/soft_taints", json!(false)),
        ("--max-empty-bulk-delete=3", "/scale_down/max_parallel_removals", json!(3)),
        ("--expander=priority,price", "/scale_up/expanders", json!(["priority", "cheapest"])),
        ("--enable-provisioning-requests=false --estimator=binpacking", "/dry_run", json!(false)),
    ] {
        assert_eq!(settings(flags).pointer(key), Some(&expected), "{flags}");
    }
}

#[test]
fn a_bad_flag_is_named() {
    for (flags, expected) in [
        ("--scale-down-enbaled", "did you mean --scale-down-enabled?"),
        ("-cloud-provider=hetzner", "needs two dashes"),
        ("--max-nodes-total", "--max-nodes-total needs a value"),
        ("--dry-run=yes", "--dry-run: \"yes\" is not true or false"),
        ("--scale-down-unready-time=1d", "--scale-down-unready-time: \"1d\" is not a duration"),
        ("--scale-down-utilization-threshold=50", "--scale-down-utilization-threshold: must be between 0 and 1"),
        ("--max-drain-parallelism=-1", "--max-drain-parallelism: the number is out of range"),
        ("--cores-total=9:1", "--cores-total: the minimum is above the maximum"),
        ("--expander=least-wast", "--expander: unknown value \"least-wast\" (did you mean \"least-waste\"?)"),
        ("--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline: must be shorter than the lease"),
        ("--expander=grpc", "--expander: the grpc expander is refused"),
        ("--capacity-quotas-enabled", "--capacity-quotas-enabled=true is refused"),
        ("--logtostderr=false --log-file=/x", "--logtostderr=false is refused"),
        ("--address=8085", "--address: \"8085\" is not HOST:PORT"),
        ("--nodes=0:1:a", "--nodes needs --cloud-provider"),
        ("--cloud-provider=gce", "--cloud-provider: \"gce\" is not a type of provider"),
    ] {
        let error = error_of(&mut config(flags));
        assert!(error.contains(expected), "{flags}: {error}");
    }
}

#[test]
fn a_mistyped_command_does_not_start_the_autoscaler() {
    assert!(error_of(&mut tidewater(&["--dry-run", "confg"])).contains("'config'"));
}

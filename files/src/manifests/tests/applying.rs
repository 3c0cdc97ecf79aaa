//! The pods that manifests make, alone and on top of a cluster.

use serde_json::json;
use tidewater_sim::Snapshot;

use super::*;

fn node(name: &str) -> Value {
    let status = json!({"capacity": {"cpu": "8", "memory": "8Gi", "pods": "110"}});
    json!({"kind": "Node", "metadata": {"name": name, "labels": {"name": name}}, "status": status})
}

fn owned(mut object: Value, kind: &str, name: &str) -> Value {
    object["metadata"]["ownerReferences"] = json!([{"kind": kind, "name": name, "controller": true}]);
    object
}

/// A pod as a cluster has it: on node `a`, with an injected sidecar.
fn running(name: &str, owner_kind: &str, owner: &str) -> Value {
    let metadata = json!({"namespace": "default", "name": name, "uid": name, "labels": {"pod-template-hash": "5d"}});
    let mut spec = pod_spec("1");
    spec["nodeName"] = json!("a");
    spec["tolerations"] = json!([{"operator": "Exists", "effect": "NoExecute"}]);
    spec["containers"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "proxy", "resources": {"requests": {"cpu": "100m"}}}));
    owned(json!({"kind": "Pod", "metadata": metadata, "spec": spec}), owner_kind, owner)
}

fn on_cluster(cluster: &[Value], manifests: &[Value]) -> Applied {
    let cluster = offline(&list(&[&[node("a"), node("b")], cluster].concat())).objects;
    read(&list(manifests)).unwrap().apply(cluster, Target::Cluster).unwrap()
}

/// Whether each pod could be scheduled on node `a`.
fn fit(applied: &Applied) -> Vec<bool> {
    let mut snapshot = Snapshot::from_iter(applied.objects.clone());
    let node = snapshot.node_id("a").unwrap();
    let pods: Vec<_> = applied.pods().map(|pod| snapshot.pod(&pod.metadata.key()).unwrap().clone()).collect();
    let probes: Vec<_> = pods.iter().map(|pod| snapshot.probe(pod)).collect();
    probes.iter().map(|probe| snapshot.fits(probe, node)).collect()
}

#[test]
fn each_kind_makes_as_many_pods_as_its_controller_would() {
    let job = |spec| workload("Job", "a", spec);
    let cron = |suspend| {
        let template = job(json!({"parallelism": 2}));
        json!({"kind": "CronJob", "metadata": {"generateName": "a-"}, "spec": {"suspend": suspend, "jobTemplate": template}})
    };
    let mut finished = job(json!({}));
    finished["status"] = json!({"conditions": [{"type": "Failed", "status": "True"}]});
    let range = json!({"scaleTargetRef": {"kind": "Deployment", "name": "a"}, "minReplicas": 4, "maxReplicas": 9});
    let autoscaler = json!({"kind": "HorizontalPodAutoscaler", "metadata": {"name": "h"}, "spec": range});
    for (items, count) in [
        (vec![json!({"kind": "Pod", "metadata": {"name": "a"}, "spec": pod_spec("1")})], 1),
        (vec![workload("Deployment", "a", json!({}))], 1),
        (vec![workload("Deployment", "a", json!({})), autoscaler.clone()], 4),
        (vec![workload("Deployment", "a", json!({"replicas": 0})), autoscaler], 0),
        (vec![workload("ReplicaSet", "a", json!({"replicas": 2}))], 2),
        (vec![workload("ReplicationController", "a", json!({"replicas": 3}))], 3),
        (
            vec![
                workload("StatefulSet", "a", json!({"replicas": 2})),
                workload("Deployment", "a", json!({"replicas": 2})),
            ],
            4,
        ),
        (vec![workload("DaemonSet", "a", json!({}))], 0),
        (vec![job(json!({"parallelism": 5, "completions": 3}))], 3),
        (vec![job(json!({"completions": 1_000_000}))], 1),
        (vec![job(json!({"suspend": true}))], 0),
        (vec![finished], 0),
        (vec![cron(false)], 2),
        (vec![cron(true)], 0),
    ] {
        assert_eq!(offline(&list(&items)).millicores(), vec![1000; count], "{items:?}");
    }
}

#[test]
fn a_listing_counts_each_pod_once() {
    let mut listing = vec![
        running("web-5d-x", "ReplicaSet", "web-5d"),
        running("web-5d-y", "ReplicaSet", "web-5d"),
        running("db-0", "StatefulSet", "db"),
        running("logs-x", "DaemonSet", "logs"),
        running("report-2900-x", "Job", "report-2900"),
        workload("Deployment", "web", json!({"replicas": 2})),
        owned(workload("ReplicaSet", "web-5d", json!({"replicas": 2})), "Deployment", "web"),
        workload("StatefulSet", "db", json!({})),
        workload("DaemonSet", "logs", json!({})),
        owned(workload("Job", "report-2900", json!({})), "CronJob", "report"),
        json!({"kind": "CronJob", "metadata": {"name": "report"}, "spec": {"jobTemplate": workload("Job", "", json!({}))}}),
    ];
    assert_eq!(offline(&list(&listing)).placements(), ["db-0", "report-2900-x", "web-5d-x", "web-5d-y"]);
    assert_eq!(offline(&list(&listing[5..])).placements(), ["db-0", "report-0", "web-0", "web-1"]);
    let in_place = ["db-0@a", "logs-x@a", "report-2900-x@a", "web-5d-x@a", "web-5d-y@a"];
    assert_eq!(on_cluster(&listing[..5], &listing).placements(), in_place);
    listing.push(node("a"));
    assert_eq!(offline(&list(&listing)).placements(), in_place);
}

#[test]
fn a_workload_that_runs_is_scaled_or_replaced() {
    let cluster = [running("web-5d-x", "ReplicaSet", "web-5d"), running("web-5d-y", "ReplicaSet", "web-5d")];
    let web = |spec| workload("Deployment", "web", spec);

    let same = on_cluster(&cluster, &[web(json!({}))]);
    assert_eq!((same.placements(), same.notes), (vec!["web-5d-x@a".into(), "web-5d-y@a".into()], vec![]));
    assert_eq!(on_cluster(&cluster, &[web(json!({"replicas": 1}))]).placements(), ["web-5d-x@a"]);

    let more = on_cluster(&cluster, &[web(json!({"replicas": 3}))]);
    assert_eq!(more.placements(), ["web-0", "web-5d-x@a", "web-5d-y@a"]);
    assert_eq!(more.millicores(), [1100; 3], "the new pod gets the sidecar too");
    assert_eq!(more.notes, ["changed: Deployment default/web (2 -> 3 pods)"]);

    let mut larger = web(json!({}));
    larger["spec"]["template"]["spec"] = pod_spec("2");
    let larger = on_cluster(&cluster, &[larger]);
    assert_eq!((larger.placements(), larger.millicores()), (vec!["web-0".into(), "web-1".into()], vec![2000; 2]));
}

#[test]
fn a_stateful_set_keeps_its_ordinals() {
    let cluster = [running("db-0", "StatefulSet", "db"), running("db-1", "StatefulSet", "db")];
    let moved = workload("StatefulSet", "db", json!({"replicas": 2, "ordinals": {"start": 1}}));
    assert_eq!(on_cluster(&cluster, &[moved]).placements(), ["db-1@a", "db-2"]);
}

#[test]
fn a_new_daemon_set_takes_room_on_the_nodes_that_it_selects() {
    let mut logs = workload("DaemonSet", "logs", json!({}));
    assert_eq!(on_cluster(&[], &[logs.clone()]).placements(), ["logs-a@a", "logs-b@b"]);
    logs["spec"]["template"]["spec"]["nodeSelector"] = json!({"name": "b"});
    assert_eq!(on_cluster(&[running("logs-x", "DaemonSet", "logs")], &[logs]).placements(), ["logs-b@b"]);
}

#[test]
fn new_pods_are_admitted_as_the_api_server_would() {
    let containers = json!([{"name": "plain"}, {"name": "limited", "resources": {"limits": {"cpu": "2"}}}]);
    let spec = json!({"containers": containers, "runtimeClassName": "vm", "priorityClassName": "low"});
    let limits = json!([{"type": "Container", "default": {"cpu": "500m"}, "defaultRequest": {"cpu": "300m"}}]);
    let applied = offline(&list(&[
        json!({"kind": "Pod", "metadata": {"name": "bare"}, "spec": spec}),
        json!({"kind": "Job", "metadata": {"name": "job"}, "spec": {"template": {"spec": spec}}}),
        json!({"kind": "Pod", "metadata": {"name": "far", "namespace": "elsewhere"}, "spec": spec}),
        json!({"kind": "LimitRange", "metadata": {"name": "l"}, "spec": {"limits": limits}}),
        json!({"kind": "PriorityClass", "metadata": {"name": "low"}, "value": -50}),
        json!({"kind": "RuntimeClass", "metadata": {"name": "vm"}, "overhead": {"podFixed": {"cpu": "10m"}},
               "scheduling": {"nodeSelector": {"vm": "yes"}}}),
    ]));
    assert_eq!(applied.millicores(), [2310, 2310, 2010]);
    assert!(applied.pods().all(|pod| pod.spec.priority == -50 && pod.spec.node_selector.contains_key("vm")));
}

#[test]
fn claims_bind_as_they_would() {
    let with_claim = |name: &str, spec: Value| {
        workload("StatefulSet", name, json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": spec}]}))
    };
    let mut borrower = json!({"kind": "Pod", "metadata": {"name": "e"}, "spec": pod_spec("1")});
    borrower["spec"]["volumes"] = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "elsewhere"}}]);
    let manifests = [
        node("a"),
        with_claim("a", json!({"resources": {"requests": {"storage": "5Gi"}}})),
        with_claim("b", json!({"storageClassName": "unknown"})),
        with_claim("c", json!({"storageClassName": "at-once"})),
        with_claim("d", json!({"storageClassName": ""})),
        borrower,
        json!({"kind": "StorageClass", "metadata": {"name": "at-once"}, "provisioner": "nfs"}),
        json!({"kind": "PersistentVolume", "metadata": {"name": "share"}, "spec": {"capacity": {"storage": "1Gi"}}}),
    ];
    let alone = offline(&list(&manifests));
    assert_eq!(fit(&alone), [true; 5]);
    assert_eq!(
        alone.notes,
        ["assumed to exist: claim default/elsewhere, storage class hcloud-volumes, storage class unknown"]
    );
    assert_eq!(fit(&on_cluster(&[], &manifests)), [false, false, true, true, false]);
}

#[test]
fn a_preferred_affinity_does_not_make_a_template_new() {
    let preference = json!({"matchExpressions": [{"key": "name", "operator": "In", "values": ["b"]}]});
    let preferred =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": preference}]});
    let mut web = workload("Deployment", "web", json!({}));
    web["spec"]["template"]["spec"]["affinity"] = json!({"nodeAffinity": preferred});
    assert_eq!(on_cluster(&[running("web-5d-x", "ReplicaSet", "web-5d")], &[web]).placements(), ["web-5d-x@a"]);
}

#[test]
fn an_autoscalers_minimum_is_bounded_like_a_count_of_replicas() {
    let range = json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": i32::MAX});
    let autoscaler = json!({"kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": range});
    let error = error(&list(&[autoscaler, workload("Deployment", "web", json!({}))]));
    assert!(error.contains("spec.minReplicas: must be a whole number from 0 to 150000"), "{error}");
}

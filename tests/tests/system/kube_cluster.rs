//! `KubeCluster` against a real API server, with no more than Cluster Autoscaler's permissions.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use serde_json::{Value, json};
use tidewater_core::cluster::{
    Change, Cluster, ClusterError, ConfigMap, KubeCluster, NodeEdit, ObjectEvent, Scope, client,
};
use tidewater_core::leader::Elector;
use tidewater_core::settings::{ExpanderName, LeaderElection};
use tidewater_core::{Clock, Settings, permissions};
use tidewater_sim::Key;
use tidewater_sim::wire::Kind;
use tidewater_tests::control_plane::{Api, Components, User, path_of};
use tidewater_tests::rbac;
use tidewater_tests::wait::PATIENCE;

async fn connect(more: &[rbac::Grant]) -> Option<(tidewater_tests::Cluster, Arc<KubeCluster>)> {
    let components = Components::default().without_scheduler().without_controllers();
    let real = tidewater_tests::Cluster::start_with(components, &[&rbac::usual(), more].concat())?;
    // Without a kubelet, nothing but the test changes its pods.
    real.api().create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}));
    real.silence("a");
    let file = kube::config::Kubeconfig::read_from(real.plane().kubeconfig(User::Autoscaler)).unwrap();
    let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
    Some((real, Arc::new(KubeCluster::new(client(config).unwrap()))))
}

async fn next<T>(stream: &mut BoxStream<'_, T>) -> T {
    tokio::time::timeout(PATIENCE, stream.next()).await.expect("the watch reports in time").expect("it never ends")
}

fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap()
}

fn running_pod(api: &Api, name: &str) -> Value {
    let spec = json!({"nodeName": "a", "containers": [{"name": "a", "image": "a"}]});
    let metadata = json!({"name": name, "labels": {"app": name}});
    let pod = api.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
    let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    api.patch(&format!("{}/status", path_of(&pod)), &status)
}

#[tokio::test]
async fn every_kind_is_listed_and_a_pod_is_followed_until_it_finishes() {
    let Some((real, cluster)) = connect(&[]).await else { return };
    let mut settings = Settings::default();
    settings.scale_up.expanders = vec![ExpanderName::Priority];
    let missing = permissions::missing(&*cluster, &settings).await.unwrap();
    let missing: Vec<_> = missing.iter().map(|each| (each.permission.to_string(), each.required)).collect();
    assert_eq!(missing, ["delete persistentvolumeclaims", "patch pods"].map(|name| (name.to_owned(), false)));

    for kind in permissions::watched_kinds(&[], &settings) {
        let mut ends =
            cluster.watch(kind).filter(|change| std::future::ready(!matches!(change, Change::Applied(_)))).boxed();
        let seen = [next(&mut ends).await, next(&mut ends).await];
        assert!(matches!(seen, [Change::Listing, Change::Listed]), "{kind:?}: {seen:?}");
    }

    let pod = running_pod(real.api(), "web");
    let mut pods = cluster.watch(Kind::Pod).skip(1).boxed();
    assert!(matches!(next(&mut pods).await, Change::Applied(listed) if listed.meta().uid == uid(&pod)));
    assert!(matches!(next(&mut pods).await, Change::Listed));
    assert_eq!((cluster.pods_on("a").await.unwrap().len(), cluster.pods_on("b").await.unwrap().len()), (1, 0));
    real.api().patch(&format!("{}/status", path_of(&pod)), &json!({"status": {"phase": "Succeeded"}}));
    assert!(matches!(next(&mut pods).await, Change::Deleted(key) if key == "default/web".into()));
}

#[tokio::test]
async fn a_removal_touches_only_the_objects_that_it_means() {
    let Some((real, cluster)) = connect(&[rbac::DELETE_CLAIMS]).await else { return };
    let (api, begin) = (real.api(), NodeEdit::BeginRemoval { at: Clock::system().now(), cordon: true });
    assert_eq!(cluster.edit_node("b", &begin).await, Err(ClusterError::NotFound));
    cluster.edit_node("a", &begin).await.unwrap();
    assert!(cluster.node("a").await.unwrap().unwrap().spec.unschedulable);

    let (web, db) = (running_pod(api, "web"), running_pod(api, "db"));
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}});
    api.create(
        &json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "one"}, "spec": spec}),
    );
    let refused = cluster.evict(&"default/db".into(), uid(&db), None).await;
    assert!(matches!(&refused, Err(ClusterError::Refused(why)) if why.contains("budget one")), "{refused:?}");
    for name in ["default/web", "default/db", "default/gone"] {
        assert_eq!(cluster.evict(&name.into(), "an-earlier-pod", None).await, Ok(()));
    }
    let grace = || api.get(&path_of(&web))["metadata"]["deletionGracePeriodSeconds"].clone();
    assert_eq!(grace(), Value::Null);
    cluster.evict(&"default/web".into(), uid(&web), Some(Duration::from_secs(7))).await.unwrap();
    assert_eq!(grace(), 7);

    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim =
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec});
    let (claim, key) = (api.create(&claim), Key::from("default/data"));
    for (uid, goes) in [("an-earlier-claim", false), (uid(&claim), true)] {
        cluster.delete_claim(&key, uid).await.unwrap();
        let left = cluster.list(Kind::Claim, &Scope::Named(key.clone())).await.unwrap();
        assert_eq!(left.iter().all(|claim| claim.meta().deletion_timestamp.is_some()), goes);
    }
}

#[tokio::test]
async fn status_events_and_the_lease_keep_what_others_wrote() {
    let Some((real, cluster)) = connect(&[]).await else { return };
    let (api, status) = (real.api(), Key::from("kube-system/cluster-autoscaler-status"));
    let mut watch = cluster.watch_config_map(&status);
    assert_eq!(next(&mut watch).await, None);
    for (count, key) in [(1, "a"), (2, "b")] {
        let changes = ConfigMap { data: [(key.into(), "x".into())].into(), ..ConfigMap::default() };
        cluster.merge_config_map(&status, &changes).await.unwrap();
        assert_eq!(next(&mut watch).await.unwrap().data.len(), count);
    }
    assert!(matches!(cluster.config_map(&"kube-system/other".into()).await, Err(ClusterError::Forbidden(_))));

    let stored = api.get("/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status");
    for (kind, object, uid) in [("ConfigMap", status, uid(&stored)), ("Node", Key::global("a.b"), "a.b")] {
        let (message, at) = ("why".into(), Clock::system().now());
        let event = ObjectEvent { kind, object, uid: String::new(), reason: "ScaleDown", message, warning: false, at };
        cluster.record(&event).await.unwrap();
        assert_eq!(api.list(&format!("/api/v1/events?fieldSelector=involvedObject.uid={uid}")).len(), 1);
    }

    let path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler";
    let election = LeaderElection { retry_period: Duration::from_millis(50), ..LeaderElection::default() };
    let mut elector =
        Elector::new(cluster, "kube-system/cluster-autoscaler".into(), election, "us".into(), Clock::system());
    tokio::time::timeout(PATIENCE, elector.acquire()).await.unwrap();
    let taken = api.patch(path, &json!({"metadata": {"labels": {"theirs": "yes"}}}));
    assert_eq!((&taken["spec"]["holderIdentity"], &taken["spec"]["leaseDurationSeconds"]), (&json!("us"), &json!(15)));
    while api.get(path)["spec"]["renewTime"] == taken["spec"]["renewTime"] {
        assert!(tokio::time::timeout(Duration::from_millis(200), elector.keep()).await.is_err());
    }
    elector.release().await;
    let freed = api.get(path);
    assert_eq!((&freed["spec"]["holderIdentity"], &freed["metadata"]["labels"]["theirs"]), (&json!(""), &json!("yes")));
}

//! What a real API server cannot be made to do on cue. `tests/` has the cases against a real one.

use serde_json::json;
use tokio::time::{Instant, timeout};

use super::script::{Reply, serve, status};
use super::*;

fn object(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "uid": name, "resourceVersion": version}})
}

fn list(version: &str, names: &[&str]) -> Reply {
    let items: Vec<_> = names.iter().map(|name| object(name, "1")).collect();
    Reply::ok(json!({"metadata": {"resourceVersion": version}, "items": items}))
}

fn event(change: &str, object: Value) -> Value {
    json!({"type": change, "object": object})
}

/// What a watch reports within this many seconds.
async fn changes(cluster: &KubeCluster, kind: Kind, seconds: u64) -> Vec<String> {
    let words = cluster.watch(kind).map(|change| match change {
        Change::Applied(object) => format!("+{}", object.key()),
        Change::Unreadable(object) => format!("?{} on {}", object.key, object.node.unwrap_or_default()),
        Change::Deleted(key) => format!("-{key}"),
        Change::Broken(error) => error.to_string(),
        other => format!("{other:?}"),
    });
    words.take_until(tokio::time::sleep(Duration::from_secs(seconds))).collect().await
}

#[tokio::test(start_paused = true)]
async fn pages_are_joined_and_each_watch_goes_on_from_the_last_version() {
    let first = json!({"metadata": {"resourceVersion": "5", "continue": "next"}, "items": [object("a", "1")]});
    let watch = Reply::stream()
        .then(1, event("ADDED", object("c", "6")))
        .then(1, event("DELETED", object("a", "7")))
        .then(43, event("BOOKMARK", object("", "9")));
    let (cluster, requests) = serve([Reply::ok(first), list("5", &["b"]), watch]);
    assert_eq!(changes(&cluster, Kind::Pod, 60).await, ["Listing", "+a", "+b", "Listed", "+c", "-a"]);
    let lines = requests.lines();
    assert!(lines.iter().all(|line| line.contains("fieldSelector=status.phase%21%3DSucceeded")), "{lines:?}");
    assert!(lines[1].ends_with("continue=next"));
    assert!(lines[2].ends_with("resourceVersion=5") && lines[3].ends_with("resourceVersion=9"), "{lines:?}");
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_breaks_the_view_until_another_has_caught_up() {
    let script = || {
        let replay = Reply::stream().then(0, event("ADDED", object("missed", "6"))).then_silence();
        serve([list("5", &[]), Reply::stream().then_silence(), Reply::error(500), Reply::error(500), replay]).0
    };
    assert_eq!(changes(&script(), Kind::Node, 54).await, ["Listing", "Listed"]);
    let expected = ["Listing", "Listed", "the watch has fallen silent", "error 500", "+missed", "Resumed"];
    assert_eq!(changes(&script(), Kind::Node, 60).await, expected);
}

#[tokio::test(start_paused = true)]
async fn an_expired_version_is_listed_again_and_never_passes_for_resumed() {
    // A Status decodes as a Namespace, but not as a Node.
    for kind in [Kind::Namespace, Kind::Node] {
        for gone in [Reply::error(410), Reply::ok(event("ERROR", status(410)))] {
            let (cluster, _) = serve([list("5", &["a"]), Reply::error(503), gone, list("9", &["b"])]);
            let expected = ["Listing", "+a", "Listed", "error 503", "error 410", "Listing", "+b", "Listed"];
            assert_eq!(changes(&cluster, kind, 10).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_is_cut_short_is_fetched_again() {
    let cut = Reply::stream().then_text(Duration::from_secs(5), r#"{"type":"ADDED","object":{"met"#);
    let (cluster, requests) = serve([list("5", &[]), cut]);
    assert_eq!(changes(&cluster, Kind::Node, 10).await, ["Listing", "Listed", "the watch was cut short", "Resumed"]);
    assert!(requests.lines()[2].ends_with("resourceVersion=5"));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_cannot_be_decoded_is_set_aside_and_the_watch_goes_on() {
    for oddity in [json!({"priority": "high"}), json!({"containers": [{"args": ["x".repeat(list::LARGEST_OBJECT)]}]})] {
        let odd = |version| {
            let mut pod =
                json!({"metadata": {"namespace": "shop", "name": "odd", "resourceVersion": version}, "spec": oddity});
            pod["spec"]["nodeName"] = json!("a");
            pod
        };
        let listing =
            || Reply::ok(json!({"metadata": {"resourceVersion": "5"}, "items": [odd("1"), object("b", "2")]}));
        let watch = Reply::stream().then(1, event("MODIFIED", odd("6"))).then(1, event("ADDED", object("c", "7")));
        let (cluster, requests) = serve([listing(), watch.then(1, event("DELETED", odd("8")))]);
        let expected = ["Listing", "?shop/odd on a", "+b", "Listed", "?shop/odd on a", "+c", "-shop/odd"];
        assert_eq!(changes(&cluster, Kind::Pod, 10).await, expected);
        assert!(requests.lines()[2].ends_with("resourceVersion=8"), "{:?}", requests.lines());

        let error = serve([listing()]).0.pods_on("a").await.unwrap_err().to_string();
        assert!(error.starts_with("cannot decode shop/odd: "), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_be_decoded_is_named() {
    let (cluster, _) = serve([Reply::ok(json!({"metadata": {"name": "odd"}, "spec": {"unschedulable": "perhaps"}}))]);
    assert!(cluster.node("odd").await.unwrap_err().to_string().contains("nodes/odd"));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_names_no_object_takes_a_listing() {
    let (cluster, _) = serve([list("5", &[]), Reply::ok(event("ADDED", json!({"spec": 7}))), list("6", &[])]);
    let seen = changes(&cluster, Kind::Node, 10).await;
    assert!(
        seen[2].starts_with("cannot decode the API server's reply") && seen[3..] == ["Listing", "Listed"],
        "{seen:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn throttled_calls_are_repeated_after_retry_after_within_their_deadline() {
    let node = || Reply::ok(object("a", "1"));
    let script =
        [Reply::throttled(3), Reply::error(429), list("1", &["a"]), node(), Reply::throttled(2), node(), node()];
    let ((cluster, requests), began) = (serve(script), Instant::now());
    assert_eq!(cluster.pods_on("a").await.map(|pods| pods.len()), Ok(1));
    assert_eq!(began.elapsed().as_secs(), 3 + 1);
    assert_eq!(cluster.edit_node("a", &NodeEdit::MarkUnneeded(jiff::Timestamp::UNIX_EPOCH)).await, Ok(()));
    assert_eq!((began.elapsed().as_secs(), requests.lines().len()), (4 + 2, 7));
}

#[tokio::test(start_paused = true)]
async fn only_the_lease_goes_out_before_retry_after_has_passed() {
    let (cluster, requests) = serve([Reply::throttled(60), Reply::error(404), list("1", &[])]);
    let key = Key::from("default/a");
    assert!(matches!(cluster.evict(&key, "a", None).await, Err(ClusterError::Failed(_))));
    assert!(cluster.evict(&key, "a", None).await.is_err() && cluster.delete_claim(&key, "a").await.is_err());
    assert!(cluster.node("a").await.is_err() && cluster.merge_config_map(&key, &ConfigMap::default()).await.is_err());
    assert_eq!(cluster.lease(&key).await, Ok(None));
    assert_eq!(changes(&cluster, Kind::Node, 59).await, ["Listing", "the API server has asked us to wait"]);
    assert_eq!(requests.lines().len(), 2);
    assert_eq!(changes(&cluster, Kind::Node, 2).await, ["Listing", "Listed"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_throttled_in_its_stream_waits_as_asked() {
    let mut throttled = status(429);
    throttled["details"] = json!({"retryAfterSeconds": 30});
    let (cluster, requests) = serve([list("5", &[]), Reply::ok(event("ERROR", throttled))]);
    assert_eq!(changes(&cluster, Kind::Node, 29).await, ["Listing", "Listed", "error 429"]);
    assert_eq!(requests.lines().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_budgets_refusal_holds_back_no_other_request() {
    let mut refusal = status(429);
    refusal["details"] = json!({"retryAfterSeconds": 10, "causes": [{"reason": "DisruptionBudget", "message": "web"}]});
    let ((cluster, _), began) = (serve([Reply::too_many(10, &refusal.to_string()), list("1", &["a"])]), Instant::now());
    assert_eq!(cluster.evict(&"default/a".into(), "a", None).await, Err(ClusterError::Refused("error 429 web".into())));
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_hangs_up_at_once_is_not_hammered() {
    let (cluster, requests) = serve([list("5", &[])].into_iter().chain((0..100).map(|_| Reply::stream())));
    let expected = ["Listing", "Listed", "the API server closed the watch at once"];
    assert_eq!(changes(&cluster, Kind::Node, 60).await, expected);
    assert!(requests.lines().len() < 20);
}

#[tokio::test(start_paused = true)]
async fn a_long_listing_lets_other_tasks_run() {
    let (cluster, _) = serve([list("5", &["a"; 2000])]);
    let mut watch = cluster.watch(Kind::Node).skip(2);
    watch.next().await;
    let other = tokio::spawn(async {});
    watch.take(500).count().await;
    assert!(other.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_config_map_that_went_during_a_break_is_reported_gone() {
    let (cluster, _) = serve([list("5", &["a"]), Reply::error(410), list("9", &[])]);
    let states: Vec<_> = cluster.watch_config_map(&"kube-system/a".into()).take(2).collect().await;
    assert_eq!(states, [Some(ConfigMap::default()), None]);
}

#[tokio::test(start_paused = true)]
async fn calls_end_at_their_deadline() {
    let ((cluster, _), began) = (serve([]), Instant::now());
    let late = Err(ClusterError::Failed("the API server did not answer within 10s".into()));
    assert_eq!(cluster.edit_node("a", &NodeEdit::UndoRemoval).await, late);
    assert_eq!(cluster.evict(&"default/a".into(), "a", None).await, late);
    assert_eq!(cluster.pods_on("a").await.map(drop), late);
    assert_eq!(began.elapsed(), 3 * DEADLINE);
}

#[tokio::test(start_paused = true)]
async fn an_edit_starts_over_after_a_conflict_and_keeps_unknown_fields() {
    let node = |version| Reply::ok(json!({"metadata": {"resourceVersion": version}, "spec": {"future": version}}));
    let (cluster, requests) = serve([node("1"), Reply::error(409), node("2"), node("3")]);
    let edit = NodeEdit::MarkUnneeded(jiff::Timestamp::UNIX_EPOCH);
    assert_eq!(timeout(Duration::from_secs(1), cluster.edit_node("a", &edit)).await, Ok(Ok(())));
    let written = requests.body(3);
    assert_eq!((&written["metadata"]["resourceVersion"], &written["spec"]["future"]), (&json!("2"), &json!("2")));
}

#[tokio::test(start_paused = true)]
async fn a_conflict_passes_for_an_eviction_only_if_the_pod_is_gone() {
    let (cluster, _) = serve([Reply::error(409), list("1", &["a"]), Reply::error(409), list("1", &["newer"])]);
    assert_eq!(cluster.evict(&"default/a".into(), "a", None).await, Err(ClusterError::Conflict));
    assert_eq!(cluster.evict(&"default/a".into(), "a", None).await, Ok(()));
}

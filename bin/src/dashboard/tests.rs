use std::net::SocketAddr;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tidewater_core::Happening;
use tidewater_core::plan::{Fate, GroupReport, Keep, NodeReport, NodeState, Notice, NoticeKind, Wait};
use tidewater_provider::Price;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::history::{MAX_DECISIONS, MAX_SAMPLES};
use super::*;

/// A dashboard on loopback, with the autoscaler's ends of its channels.
struct Served {
    address: SocketAddr,
    plans: watch::Sender<Option<Arc<Plan>>>,
    events: broadcast::Sender<Event>,
}

impl Served {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (plans, events) = (watch::Sender::new(None), broadcast::Sender::new(16));
        let status = Box::new(|| Status { leading: true, paused: false, dry_run: false });
        let served = Self { address: listener.local_addr().unwrap(), plans, events };
        let board = Board { plans: served.plans.subscribe(), status, history: Mutex::default() };
        tokio::spawn(board.serve(listener, served.events.subscribe()));
        served
    }

    /// The whole response.
    async fn request(&self, line: &str, host: &str) -> String {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream
            .write_all(format!("{line} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    async fn get(&self, path: &str) -> String {
        self.request(&format!("GET {path}"), "localhost:8086").await
    }
}

fn node(name: &str) -> NodeReport {
    NodeReport {
        name: name.into(),
        group: Some("workers".into()),
        offering: Some("cx33/fsn1".into()),
        state: NodeState::Ready,
        price: Some(Price::hourly(0.01, "EUR")),
        paid_until: None,
        pods: 3,
        cpu: 0.75,
        memory: 0.5,
        drift: Default::default(),
        fate: Fate::Kept(Keep::Headroom),
    }
}

fn fleet(second: i64, size: u32) -> Plan {
    let groups = vec![GroupReport { size, ..GroupReport::default() }];
    Plan { at: Timestamp::from_second(second).unwrap(), groups, ..Plan::default() }
}

fn noticed(message: &str) -> Event {
    let notice = Notice { kind: NoticeKind::GroupDisabled, message: message.to_owned() };
    Event { at: Timestamp::UNIX_EPOCH, what: Happening::Noticed { notice } }
}

#[tokio::test]
async fn the_json_is_the_plan_with_its_past() {
    let served = Served::start().await;
    assert!(served.get("/api/plan").await.starts_with("HTTP/1.1 503"));
    assert!(served.get("/").await.contains("There is no plan yet"));

    let plan = Plan { nodes: vec![node("a")], ..fleet(60, 1) };
    served.plans.send_replace(Some(Arc::new(plan.clone())));
    served.events.send(noticed("retired")).unwrap();
    let response = served.get("/api/plan").await;
    let body: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!((&body["history"][0]["nodes"], &body["decisions"][0]["message"]), (&1.into(), &"retired".into()));
    assert_eq!(serde_json::from_value::<Plan>(body).unwrap(), plan);
}

#[tokio::test]
async fn it_only_reads_and_answers_only_as_localhost() {
    let served = Served::start().await;
    for (line, host, status) in [
        ("GET /", "127.0.0.1:9000", 200),
        ("GET /style.css", "[::1]:8086", 200),
        ("GET /live.js", "LOCALHOST", 200),
        ("GET /", "localhost.example:8086", 403),
        ("GET /api/plan", "127.0.0.1.example", 403),
        ("GET /", "", 403),
        ("POST /api/plan", "localhost", 405),
        ("GET /?nodes=many", "localhost", 400),
    ] {
        let response = served.request(line, host).await;
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{line} as {host}: {response}");
        assert!(response.contains("content-security-policy: default-src 'none'"), "{response}");
    }
}

#[tokio::test]
async fn names_stay_text() {
    let served = Served::start().await;
    served.plans.send_replace(Some(Arc::new(Plan { nodes: vec![node("\"><i>")], ..Plan::default() })));
    served.events.send(noticed("\"><i>")).unwrap();
    let page = served.get("/?q=%22%3E%3Ci%3E").await;
    assert!(!page.contains("<i>"));
    assert_eq!(page.matches("&quot;&gt;&lt;i&gt;").count(), 3, "the filter, the decision and the node");
}

#[tokio::test]
async fn an_outdated_node_is_shown_with_what_differs_and_what_blocks_it() {
    use tidewater_core::plan::{Limit, RemovalCause, Rotation, Snag, Step, Turn};

    let (served, reason) = (Served::start().await, "its image is <old>".to_owned());
    let outdated = NodeReport { drift: tidewater_provider::Drift::Outdated(vec![reason.clone()]), ..node("a") };
    let turn = Turn::Blocked(Snag::Limit(Limit::GroupSize(2)));
    let step = Step { node: "a".to_owned(), cause: RemovalCause::Outdated, reason, evictions: 3, turn };
    let rotations = vec![Rotation { steps: vec![step], ..Rotation::default() }];
    served.plans.send_replace(Some(Arc::new(Plan { nodes: vec![outdated, node("b")], rotations, ..Plan::default() })));
    let page = served.get("/").await;
    assert_eq!(page.matches("its image is &lt;old&gt;").count(), 2, "in the rotation and beside the node");
    assert!(page.contains("maximum by one") && page.contains("outdated is unknown"), "{page}");
}

#[tokio::test]
async fn a_large_cluster_is_filtered_and_paged() {
    let served = Served::start().await;
    let mut nodes: Vec<_> = (0..5000).map(|number| node(&format!("node-{number:04}"))).collect();
    nodes[4000].fate = Fate::Unneeded { since: Timestamp::MIN, due: Timestamp::UNIX_EPOCH, wait: Wait::PaidTime };
    served.plans.send_replace(Some(Arc::new(Plan { nodes, ..Plan::default() })));
    let shown = async |query: &str| {
        let page = served.get(&format!("/?{query}")).await;
        assert!(page.len() < 50_000 && page.contains("7.30 EUR a month to be saved"));
        let numbers: Vec<u32> = page.split("<b>node-").skip(1).map(|rest| rest[..4].parse().unwrap()).collect();
        (numbers.first().copied(), numbers.len())
    };
    assert_eq!(shown("").await, (Some(4000), 50));
    assert_eq!(shown("nodes=2").await, (Some(49), 50));
    assert_eq!(shown(&format!("nodes={}", usize::MAX)).await, (Some(4950), 50));
    assert_eq!(shown("q=NODE-123+spare").await, (Some(1230), 10));
    assert_eq!(shown("q=paid+time").await, (Some(4000), 1));
    assert_eq!(shown("q=nothing").await, (None, 0));
}

#[test]
fn the_history_is_bounded_and_keeps_its_peak() {
    let (mut history, mut random) = (History::default(), fastrand::Rng::with_seed(1));
    let mut second = 0;
    for step in 0..2000 {
        second += random.i64(0..120);
        history.sample(&fleet(second, if step == 1500 { 900 } else { random.u32(..50) }));
        history.note(noticed(&(step / 2).to_string()));
        assert!(history.samples.len() <= MAX_SAMPLES && history.decisions.len() <= MAX_DECISIONS);
    }
    assert!(history.decisions.iter().all(|decision| decision.times == 2));
    history.sample(&fleet(second, 77));
    let (from, to) = history.span().unwrap();
    assert_eq!(to.duration_since(from), SignedDuration::from_hours(24));
    assert!(history.samples.iter().is_sorted_by_key(|sample| sample.at));
    assert_eq!(history.samples.iter().map(|sample| sample.nodes).max(), Some(900));
    assert_eq!(history.samples.back().unwrap().nodes, 77);
}

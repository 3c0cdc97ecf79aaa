//! The HTTP edge: authentication, the rate limit, outages and routing.

use std::time::{Duration, Instant};

use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::project::{HOURLY_BUDGET, Project};
use crate::{Refusal, Request, Shared, TOKEN};

pub type Answer = Result<Value, Refusal>;

/// How often slow actions get to end when no request comes.
const TICK: Duration = Duration::from_millis(50);

pub async fn serve(socket: TcpListener, project: Shared) {
    let socket = socket.tap_io(|stream| drop(stream.set_nodelay(true)));
    let api = axum::serve(socket, Router::new().fallback(handle).with_state(project.clone()));
    let clock = async {
        loop {
            tokio::time::sleep(TICK).await;
            project.lock().end_actions();
        }
    };
    tokio::select! {
        _ = api.into_future() => {}
        () = clock => {}
    }
}

async fn handle(
    State(project): State<Shared>,
    method: Method,
    uri: Uri,
    Query(query): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: String,
) -> Response {
    let path = uri.path().trim_start_matches("/v1").to_owned();
    let request = Request { at: Instant::now(), method: method.to_string(), path, query };
    let tokens = project.lock().faults.tokens.clone().unwrap_or_else(|| vec![TOKEN.to_owned()]);
    let is_sent = |token| headers.get("authorization").is_some_and(|value| *value == format!("Bearer {token}"));
    let authorized = tokens.iter().any(is_sent);
    let (answer, remaining, latency, retry_after) = {
        let mut project = project.lock();
        let answer = project.admit(&request, authorized).and_then(|()| project.route(&request, &body));
        project.end_actions();
        let retry_after = project.faults.retry_after.filter(|_| answer.is_err());
        (answer.map(|body| project.faults.distort(body)), project.budget(), project.faults.latency, retry_after)
    };
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    let full_at = Timestamp::now().as_second() + (HOURLY_BUDGET - remaining) as i64;
    let headers = [
        ("ratelimit-limit", HOURLY_BUDGET.to_string()),
        ("ratelimit-remaining", remaining.floor().to_string()),
        ("ratelimit-reset", full_at.to_string()),
        ("x-correlation-id", "fake-correlation".to_owned()),
    ];
    let retry_after = retry_after.map(|seconds| [("retry-after", seconds.to_string())]);
    (headers, retry_after, render(&request, answer)).into_response()
}

fn render(request: &Request, answer: Answer) -> Response {
    match answer {
        Ok(Value::Null) => StatusCode::NO_CONTENT.into_response(),
        Ok(body) if request.method == "POST" => (StatusCode::CREATED, Json(body)).into_response(),
        Ok(body) => Json(body).into_response(),
        Err(Refusal { status, code, message }) => {
            let status = StatusCode::from_u16(status).expect("a refusal has a valid status");
            if code.is_empty() {
                return (status, message).into_response();
            }
            (status, Json(json!({"error": {"code": code, "message": message, "details": null}}))).into_response()
        }
    }
}

impl Project {
    fn admit(&mut self, request: &Request, authorized: bool) -> Result<(), Refusal> {
        self.requests.push(request.clone());
        if !authorized {
            return Err(Refusal::new(401, "unauthorized", "the token is not valid"));
        }
        if self.budget() < 1.0 {
            return Err(Refusal::rate_limited());
        }
        self.budget = (self.budget() - 1.0, Instant::now());
        let line = format!("{} {}", request.method, request.path);
        if let Some(index) = self.faults.refuse_once.iter().position(|(text, _)| line.contains(text)) {
            return Err(self.faults.refuse_once.remove(index).1);
        }
        self.faults.outage.clone().map_or(Ok(()), Err)
    }

    fn route(&mut self, request: &Request, body: &str) -> Answer {
        let body = || serde_json::from_str(body).map_err(|error| Refusal::new(400, "json_error", error.to_string()));
        let id = |text: &str| text.parse::<u64>().map_err(|_| Refusal::not_found(&request.path));
        let segments: Vec<&str> = request.path.split('/').skip(1).collect();
        match (request.method.as_str(), segments.as_slice()) {
            ("GET", ["pricing"]) => Ok(json!({"pricing": crate::catalogue::pricing()})),
            ("GET", ["actions"]) if request.values("id").is_empty() => Err(Refusal::invalid("id")),
            ("GET", ["actions"] | ["servers", "actions"]) => self.list_actions(request, None),
            ("GET", ["servers", server, "actions"]) => self.list_actions(request, Some(id(server)?)),
            ("GET", ["servers"]) => self.list_servers(request),
            ("GET", ["servers", server]) => Ok(json!({"server": self.server(id(server)?)?.to_json(&self.faults)})),
            ("GET", [collection]) => self.list(collection, request),
            ("GET", [collection, entry]) => self.get(collection, id(entry)?),
            ("POST", ["servers"]) => self.create_server(body()?),
            ("POST", ["servers", server, "actions", "poweron"]) => self.power_on(id(server)?),
            ("POST", ["servers", server, "actions", "attach_to_network"]) => self.attach(id(server)?, body()?),
            ("DELETE", ["servers", server]) => self.delete_server(id(server)?),
            ("POST", ["placement_groups"]) => self.create_placement_group(body()?),
            ("DELETE", ["placement_groups", group]) => self.delete_placement_group(id(group)?),
            _ => Err(Refusal::not_found(&request.path)),
        }
    }
}

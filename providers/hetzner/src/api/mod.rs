//! A thin client of the Hetzner Cloud API. It never logs a body.

mod actions;
mod error;
mod limiter;
mod listing;
mod metrics;
pub mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fmt;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, Url, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tidewater_provider::{ErrorKind, ProviderError, Registry, parse_retry_after};
use tokio::sync::Semaphore;

use crate::lock;
pub use actions::{Actions, Failure};
pub use error::ApiError;
use limiter::{Health, Limiter, Round};
pub use listing::{Listing, PAGE_SIZE};
use metrics::Metrics;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A page of fifty servers has well under one.
const MOST_ANSWER_MIB: usize = 16;
/// Each order of a burst would open a connection, with its buffers and its handshake. Other requests never queue.
const POSTS_AT_ONCE: usize = 24;
const ADMISSION_POLL: Duration = Duration::from_millis(50);
const LONGEST_ADMISSION: Duration = Duration::from_secs(80);

pub type Query<'a> = &'a [(&'a str, String)];

pub struct Api {
    http: Client,
    endpoint: String,
    token: SecretString,
    limiter: Mutex<Limiter>,
    posts: Semaphore,
    metrics: Metrics,
    /// The entries that could not be decoded and have been warned of.
    odd_entries: Mutex<BTreeSet<String>>,
}

struct Call<'a> {
    method: Method,
    path: &'a str,
    query: Query<'a>,
    body: Option<&'a Value>,
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hetzner API, {} /{}", self.method, self.path)
    }
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Reply {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// The body of a good answer.
pub struct Answer(Vec<u8>);

impl Answer {
    pub fn decode<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, ApiError> {
        serde_json::from_slice(&self.0).map_err(unreadable)
    }

    pub fn field<T: DeserializeOwned>(&self, name: &str) -> Result<T, ApiError> {
        field(&self.decode()?, name)
    }
}

fn field<'a, T: serde::Deserialize<'a>>(fields: &BTreeMap<&str, &'a RawValue>, name: &str) -> Result<T, ApiError> {
    let text = fields.get(name).map_or("null", |value| value.get());
    serde_json::from_str(text).map_err(|error| unreadable(format!("{name}: {error}")))
}

fn unreadable(cause: impl fmt::Display) -> ApiError {
    ProviderError::outcome_unknown(format!("cannot read Hetzner's answer: {cause}")).into()
}

impl Api {
    pub fn new(endpoint: &str, token: SecretString) -> Result<Self, String> {
        let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
        let url = Url::parse(endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && is_plain(url));
        let url = url.ok_or("the endpoint (HCLOUD_ENDPOINT) must be a URL such as https://api.hetzner.cloud/v1")?;
        let mut client = Client::builder()
            .user_agent(concat!("tidewater/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .redirect(redirect::Policy::none());
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            client = client.no_proxy();
        }
        Ok(Self {
            http: client.build().map_err(|error| format!("cannot make an HTTP client: {}", with_causes(&error)))?,
            endpoint: url.as_str().trim_end_matches('/').to_owned(),
            token,
            limiter: Mutex::new(Limiter::new(Instant::now())),
            posts: Semaphore::new(POSTS_AT_ONCE),
            metrics: Metrics::new(),
            odd_entries: Mutex::default(),
        })
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }

    /// A read has no effect to be unsure of, so it is tried twice and then counts as the API being down.
    pub async fn get(&self, path: &str, query: Query<'_>) -> Result<Answer, ApiError> {
        let is_unknown = |error: &ApiError| error.kind() == ErrorKind::OutcomeUnknown;
        let attempt = || self.send(Call { method: Method::GET, path, query, body: None });
        let answer = match attempt().await {
            Err(error) if is_unknown(&error) => attempt().await,
            answer => answer,
        };
        answer.map_err(|error| if is_unknown(&error) { error.with_kind(ErrorKind::RateLimited) } else { error })
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Answer, ApiError> {
        let _turn = self.posts.acquire().await;
        self.send(Call { method: Method::POST, path, query: &[], body: Some(body) }).await
    }

    /// `None` if it was gone already.
    pub async fn delete(&self, path: &str) -> Result<Option<Answer>, ApiError> {
        if_found(self.send(Call { method: Method::DELETE, path, query: &[], body: None }).await)
    }

    async fn admission(&self, is_read: bool) -> Result<Round, ProviderError> {
        let began = Instant::now();
        loop {
            let (admitted, is_worth_waiting) = {
                let (mut limiter, now) = (lock(&self.limiter), Instant::now());
                (limiter.admit(now), limiter.is_worth_waiting(is_read, now))
            };
            match admitted {
                Ok(round) => return Ok(round),
                Err(wait) if is_worth_waiting && began.elapsed() < LONGEST_ADMISSION => {
                    tokio::time::sleep(wait.min(ADMISSION_POLL)).await;
                }
                Err(wait) => {
                    let message =
                        "holding back requests, because the Hetzner API is failing or its hourly budget is low";
                    return Err(ProviderError::rate_limited(message, Some(wait)));
                }
            }
        }
    }

    async fn send(&self, call: Call<'_>) -> Result<Answer, ApiError> {
        let round = self.admission(call.method == Method::GET).await?;
        let in_flight = self.metrics.begin();
        let (health, answer) = match receive(self.request(&call)).await {
            Ok(reply) => {
                in_flight.answered(&call.method, call.path, reply.status);
                self.note_budget(&reply);
                self.judge(&call, reply)
            }
            Err((kind, cause)) => (Health::Failed, Err(ProviderError::new(kind, format!("{call}: {cause}")).into())),
        };
        let pause = lock(&self.limiter).note(round, health, Instant::now());
        answer.map_err(|mut failure: ApiError| {
            failure.error.retry_after = (health != Health::Answered && !pause.is_zero()).then_some(pause);
            failure
        })
    }

    fn request(&self, call: &Call) -> RequestBuilder {
        let request = self.http.request(call.method.clone(), format!("{}/{}", self.endpoint, call.path));
        let request = request.bearer_auth(self.token.expose_secret()).query(call.query);
        call.body.into_iter().fold(request, RequestBuilder::json)
    }

    fn note_budget(&self, reply: &Reply) {
        let number = |name| reply.header(name)?.parse::<u32>().ok();
        if let (Some(remaining), Some(limit)) = (number("ratelimit-remaining"), number("ratelimit-limit")) {
            lock(&self.limiter).note_budget(remaining, limit, Instant::now());
            self.metrics.budget.set(remaining.into());
        }
    }

    fn judge(&self, call: &Call, reply: Reply) -> (Health, Result<Answer, ApiError>) {
        tracing::trace!(status = reply.status, "{call}");
        if (200..300).contains(&reply.status) {
            return (Health::Answered, Ok(Answer(reply.body)));
        }
        let mut complaint = serde_json::from_slice::<wire::Refusal>(&reply.body).unwrap_or_default().error;
        // An error may quote what it refuses.
        let user_data = call.body.and_then(|body| body["user_data"].as_str()).map(str::trim);
        for secret in user_data.into_iter().chain([self.token.expose_secret()]).filter(|secret| secret.len() >= 8) {
            complaint.message = complaint.message.replace(secret, "[secret]");
        }
        let failure = ApiError::refusal(&call.to_string(), reply.status, complaint);
        tracing::debug!(correlation_id = reply.header("x-correlation-id"), "{failure}");
        let asked_to_wait = reply.header("retry-after").and_then(parse_retry_after).filter(|_| failure.is_passing());
        if let Some(wait) = asked_to_wait {
            lock(&self.limiter).note_retry_after(wait, Instant::now());
        }
        let health = match (failure.kind(), reply.status) {
            _ if asked_to_wait.is_some() => Health::Throttled,
            (ErrorKind::RateLimited, _) => Health::Throttled,
            (ErrorKind::OutcomeUnknown, 500..) => Health::Failed,
            _ => Health::Answered,
        };
        (health, Err(failure))
    }
}

async fn receive(request: RequestBuilder) -> Result<Reply, (ErrorKind, String)> {
    let broken = |error: reqwest::Error| {
        let kind = if error.is_connect() { ErrorKind::RateLimited } else { ErrorKind::OutcomeUnknown };
        (kind, with_causes(&error.without_url()))
    };
    let mut response = request.send().await.map_err(broken)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        body.extend_from_slice(&chunk);
        if body.len() > MOST_ANSWER_MIB << 20 {
            return Err((ErrorKind::OutcomeUnknown, format!("the answer is longer than {MOST_ANSWER_MIB} MiB")));
        }
    }
    Ok(Reply { status: response.status().as_u16(), headers: std::mem::take(response.headers_mut()), body })
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Only Hetzner's own `not_found` proves an absence; a proxy's 404 does not.
fn if_found<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.code == "not_found" => Ok(None),
        other => other.map(Some),
    }
}

//! Requests to the API server, each with a deadline.

use std::error::Error;
use std::time::Duration;

use futures::AsyncBufRead;
use kube::core::Status;
use serde::de::DeserializeOwned;
use tidewater_sim::wire::Kind;

use crate::cluster::ClusterError;

/// How long a call may take, and how long a reply may pause.
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// A request as kube builds it.
pub(super) type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// The collection of a `v1` resource in a namespace, or in all if that is empty.
pub(super) fn collection(group: &str, plural: &str, namespace: &str) -> kube::core::Request {
    let root = if group.is_empty() { "/api/v1".to_owned() } else { format!("/apis/{group}/v1") };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    kube::core::Request::new(format!("{root}{scope}/{plural}"))
}

pub(super) fn collection_of(kind: Kind, namespace: &str) -> kube::core::Request {
    collection(kind.group(), kind.plural(), namespace)
}

/// Sends a request and decodes the reply. `Client::request` would log a reply that it cannot decode, secrets and all.
pub(super) async fn call<T: DeserializeOwned>(client: &kube::Client, request: Built) -> Result<T, Failure> {
    let request = request.map_err(|error| Failure::of(&error))?;
    let text = within(DEADLINE, async { Ok(client.request_text(request).await?) }).await?;
    serde_json::from_str(&text).map_err(|error| Failure::new(format!("cannot read the API server's reply: {error}")))
}

/// Sends a request and returns the reply's body as it arrives.
pub(super) async fn open(
    client: &kube::Client,
    request: Built,
    deadline: Duration,
) -> Result<impl AsyncBufRead + Unpin + use<>, Failure> {
    let request = request.map_err(|error| Failure::of(&error))?;
    within(deadline, async { Ok(Box::pin(client.request_stream(request).await?)) }).await
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = |_| Failure::new(format!("the API server did not answer within {}s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

/// Turns "not found" into `None`.
pub(super) fn found<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(Failure { code: Some(Failure::NOT_FOUND), .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// A failed request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    /// The HTTP status, if the API server gave one.
    pub code: Option<u16>,
    pub message: String,
}

impl Failure {
    pub const NOT_FOUND: u16 = 404;
    pub const CONFLICT: u16 = 409;
    pub const GONE: u16 = 410;
    pub const TOO_MANY_REQUESTS: u16 = 429;

    pub fn new(message: impl Into<String>) -> Self {
        Self { code: None, message: message.into() }
    }

    /// Names the error and its root cause. The layers between them only repeat each other.
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        let message = error.to_string();
        let root = std::iter::successors(error.source(), |error| (*error).source()).last().map(ToString::to_string);
        match root.filter(|root| !message.contains(root)) {
            Some(root) => Self::new(format!("{message}: {root}")),
            None => Self::new(message),
        }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let Status { code, message, details, .. } = status;
        // A refused eviction names its budget only among the causes.
        let causes = details.into_iter().flat_map(|details| details.causes).map(|cause| cause.message);
        let mut parts: Vec<_> = causes.filter(|cause| !message.contains(cause)).collect();
        parts.insert(0, if message.is_empty() { format!("the API server answered {code}") } else { message });
        Self { code: Some(code), message: parts.join(" ") }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => (*status).into(),
            other => Self::of(&other),
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::of(&error)
    }
}

impl From<Failure> for ClusterError {
    fn from(failure: Failure) -> Self {
        match failure.code {
            Some(403) => Self::Forbidden(failure.message),
            Some(Failure::NOT_FOUND) => Self::NotFound,
            Some(Failure::CONFLICT) => Self::Conflict,
            _ => Self::Failed(failure.message),
        }
    }
}

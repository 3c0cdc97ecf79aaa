//! A small JSON client for the API server. It shares no code with the autoscaler that it judges.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

pub use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use crate::runtime;
use crate::wait::PATIENCE;

const CLUSTER_SCOPED: &[&str] = &[
    "CSIDriver",
    "CSINode",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "DeviceClass",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "ResourceSlice",
    "RuntimeClass",
    "StorageClass",
    "SubjectAccessReview",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "VolumeAttachment",
];

/// The path that lists objects like this one. Without a namespace, a namespaced object is in `default`.
#[track_caller]
pub fn collection_of(object: &Value) -> String {
    let (Some(version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
        panic!("an object needs an apiVersion and a kind: {object}");
    };
    let root = if version == "v1" { "/api" } else { "/apis" };
    let plural = match kind.to_lowercase() {
        name if name.ends_with('s') => format!("{name}es"),
        name if name.ends_with('y') => format!("{}ies", name.trim_end_matches('y')),
        name => format!("{name}s"),
    };
    if CLUSTER_SCOPED.contains(&kind) {
        return format!("{root}/{version}/{plural}");
    }
    format!("{root}/{version}/namespaces/{}/{plural}", object["metadata"]["namespace"].as_str().unwrap_or("default"))
}

/// The path of this object.
#[track_caller]
pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), name_of(object))
}

/// An object's name.
pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn version_of(object: &Value) -> String {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned()
}

/// A request that was refused, or that got no answer.
#[derive(Debug)]
pub struct ApiError {
    /// The HTTP status, if there was an answer.
    pub status: Option<u16>,
    /// The server's answer, or what went wrong on the way.
    pub message: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl From<reqwest::Error> for ApiError {
    fn from(error: reqwest::Error) -> Self {
        Self { status: None, message: format!("{:#}", anyhow::Error::from(error)) }
    }
}

/// A client with every permission. All methods but [`request`](Self::request) panic on an error.
#[derive(Clone)]
pub struct Api {
    client: Client,
    url: String,
    token: String,
    closed: Arc<AtomicBool>,
}

impl Api {
    pub(super) fn new(url: &str, authority: &[u8], token: &str) -> Result<Self, ApiError> {
        let client = Client::builder().no_proxy().tls_certs_only(Certificate::from_pem_bundle(authority)?);
        // The server closes idle connections after 90 s, and a request that crosses that close is lost.
        let client = client.pool_idle_timeout(Duration::from_secs(30)).build()?;
        Ok(Self { client, url: url.to_owned(), token: token.to_owned(), closed: Arc::default() })
    }

    /// Makes every clone fail from now on, so that a finished test's threads cannot write into the next test.
    pub(super) fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
    }

    /// Sends any request. `PATCH` is a JSON merge patch. An answer that is not JSON comes back as a string.
    pub fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        if self.closed.load(Ordering::SeqCst) {
            return Err(ApiError { status: None, message: "the test has ended".to_owned() });
        }
        let media = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let mut request = self.prepare(method.clone(), path).timeout(PATIENCE);
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, media).body(body.to_string());
        }
        let (status, text) = runtime::block_on(async {
            let response = request.send().await?;
            Ok::<_, ApiError>((response.status(), response.text().await?))
        })?;
        if !status.is_success() {
            return Err(ApiError { status: Some(status.as_u16()), message: format!("{method} {path}: {text}") });
        }
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    fn prepare(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    #[track_caller]
    fn must(&self, method: Method, path: &str, body: Option<&Value>) -> Value {
        match self.request(method, path, body) {
            Ok(answer) => answer,
            Err(error) => panic!("{error}"),
        }
    }

    /// The object at `path`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.must(Method::GET, path, None)
    }

    /// The object at `path`, if there is one.
    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        match self.request(Method::GET, path, None) {
            Ok(object) => Some(object),
            Err(ApiError { status: Some(404), .. }) => None,
            Err(error) => panic!("{error}"),
        }
    }

    /// The objects of a collection, each with the `apiVersion` and `kind` that the server leaves out of lists.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.list_with_version(path).0
    }

    #[track_caller]
    fn list_with_version(&self, path: &str) -> (Vec<Value>, String) {
        let mut list = self.get(path);
        let Value::Array(mut items) = list["items"].take() else { panic!("{path} is not a collection") };
        for item in &mut items {
            item["apiVersion"] = list["apiVersion"].clone();
            item["kind"] = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).into();
        }
        (items, version_of(&list))
    }

    /// Creates an object and returns it as stored.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.must(Method::POST, &collection_of(object), Some(object))
    }

    /// Applies a JSON merge patch and returns the result.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.must(Method::PATCH, path, Some(patch))
    }

    /// Deletes an object, or every object of a collection.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.must(Method::DELETE, path, None);
    }

    /// Deletes without a grace period, so that pods go though no kubelet confirms it.
    #[track_caller]
    pub fn delete_now(&self, path: &str) {
        self.must(Method::DELETE, path, Some(&json!({"gracePeriodSeconds": 0})));
    }

    /// Every change to a collection, beginning with what it holds now. `path` may have a query.
    pub fn watch(&self, path: &str) -> Watch {
        // A watch without a version would list too, but fails on a collection that nothing has written to lately.
        let (items, mut version) = self.list_with_version(path);
        let (sender, events) = mpsc::channel();
        for object in items {
            sender.send(Event { change: Change::Added, object }).expect("we hold the receiver");
        }
        let (api, path) = (self.clone(), path.to_owned());
        let task = runtime::spawn(async move {
            // The server drops a watcher that falls behind. Resuming from the last version loses nothing.
            while !api.closed.load(Ordering::SeqCst) && api.stream(&path, &mut version, &sender).await.is_ok() {}
        });
        Watch { events, task: task.abort_handle() }
    }

    async fn stream(&self, path: &str, version: &mut String, sender: &Sender<Event>) -> anyhow::Result<()> {
        let query = [("watch", "true"), ("timeoutSeconds", "86400"), ("resourceVersion", version.as_str())];
        let mut response = self.prepare(Method::GET, path).query(&query).send().await?.error_for_status()?;
        let mut unread = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            unread.extend_from_slice(&chunk);
            let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            for event in serde_json::Deserializer::from_slice(&unread[..whole]).into_iter::<Event>() {
                let event = event?;
                *version = version_of(&event.object);
                sender.send(event)?;
            }
            unread.drain(..whole);
        }
        Ok(())
    }
}

/// What happened to an object.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Change {
    /// It is new, or was there when the watch began.
    Added,
    /// It changed.
    Modified,
    /// It is gone.
    Deleted,
}

/// One change to a watched collection.
#[derive(Clone, Debug, Deserialize)]
pub struct Event {
    /// What happened.
    #[serde(rename = "type")]
    pub change: Change,
    /// The object afterwards, or as it last was.
    pub object: Value,
}

/// A stream of changes. As an iterator it blocks, and ends when the watch is stopped or breaks.
pub struct Watch {
    events: Receiver<Event>,
    task: AbortHandle,
}

impl Watch {
    /// The next change, or `None` if none comes within `limit`.
    pub fn next_within(&mut self, limit: Duration) -> Option<Event> {
        self.events.recv_timeout(limit).ok()
    }

    /// A handle with which another thread can end the watch.
    pub fn stopper(&self) -> AbortHandle {
        self.task.clone()
    }
}

impl Iterator for Watch {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.events.recv().ok()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

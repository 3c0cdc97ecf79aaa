//! An API server for tests that gives scripted replies, on tokio's time.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::KubeCluster;

/// Longer than any test.
pub const FOR_EVER: Duration = Duration::from_hours(1000);

/// A status, the parts of a body, each after a pause, and the seconds of any `Retry-After`.
pub struct Reply(u16, Vec<(Duration, String)>, Option<u32>);

impl Reply {
    pub fn ok(object: Value) -> Self {
        Self::stream().then(0, object)
    }

    pub fn error(code: u16) -> Self {
        Self(code, Self::ok(status(code)).1, None)
    }

    /// A 429 with this body.
    pub fn too_many(seconds: u32, body: &str) -> Self {
        Self(429, Vec::new(), Some(seconds)).then_text(Duration::ZERO, body)
    }

    /// What API Priority and Fairness answers.
    pub fn throttled(seconds: u32) -> Self {
        Self::too_many(seconds, "Too many requests, please try again later.")
    }

    pub fn stream() -> Self {
        Self(200, Vec::new(), None)
    }

    pub fn then(self, seconds: u64, line: Value) -> Self {
        self.then_text(Duration::from_secs(seconds), &format!("{line}\n"))
    }

    pub fn then_text(mut self, pause: Duration, text: &str) -> Self {
        self.1.push((pause, text.to_owned()));
        self
    }

    pub fn then_silence(self) -> Self {
        self.then_text(FOR_EVER, "")
    }
}

pub fn status(code: u16) -> Value {
    json!({"kind": "Status", "metadata": {}, "status": "Failure", "code": code, "message": format!("error {code}")})
}

/// The method and path of each request so far, and its body.
#[derive(Clone, Default)]
pub struct Requests(Arc<Mutex<Vec<(String, Value)>>>);

impl Requests {
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().iter().map(|(line, _)| line.clone()).collect()
    }

    pub fn body(&self, index: usize) -> Value {
        self.0.lock().unwrap()[index].1.clone()
    }
}

/// Gives these replies in turn, and then never finishes another.
pub fn serve(replies: impl IntoIterator<Item = Reply>) -> (KubeCluster, Requests) {
    let (mut replies, requests) = (Vec::from_iter(replies).into_iter(), Requests::default());
    let record = requests.clone();
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (Reply(code, parts, retry_after), record) =
            (replies.next().unwrap_or(Reply::stream().then_silence()), record.clone());
        async move {
            let line = format!("{} {}", request.method(), request.uri());
            let body = serde_json::from_slice(&request.into_body().collect_bytes().await.unwrap()).unwrap_or_default();
            record.0.lock().unwrap().push((line, body));
            let frames = stream::iter(parts).then(|(pause, text)| async move {
                sleep(pause).await;
                Ok::<_, Infallible>(Frame::data(Bytes::from(text)))
            });
            let response = http::Response::builder().status(code);
            retry_after
                .into_iter()
                .fold(response, |response, seconds| response.header("retry-after", seconds))
                .body(StreamBody::new(frames.boxed()))
        }
    });
    (KubeCluster::new(kube::Client::new(service, "default")), requests)
}

//! Keeps a view of a collection current, and says when it is not.

use std::task::Poll;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, FutureExt, Stream};
use kube::api::WatchParams;
use kube::core::Status;
use serde::Deserialize;
use serde::de::{self, IgnoredAny, MapAccess};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::http::{DEADLINE, Failure, within};
use super::list::{Collect, Decoded, Decoder, LARGEST_OBJECT, Query, too_large};
use super::outline::{Outline, Undecodable};

/// The API server is asked to end each watch after this long. Bookmarks are not promised, but that end is, so a
/// connection that stays silent beyond it is dead.
const SESSION_SECONDS: u32 = 45;
const SESSION: Duration = Duration::from_secs(SESSION_SECONDS as u64);
/// A watch that ends sooner has failed, however politely.
const SHORTEST_SESSION: Duration = Duration::from_secs(1);
/// A reopened watch first replays what was missed, or reports that it cannot. It has caught up at the first pause of
/// this length, or in a cluster that never pauses, after `CATCH_UP_LIMIT`.
const CAUGHT_UP_PAUSE: Duration = Duration::from_millis(250);
const CATCH_UP_LIMIT: Duration = Duration::from_secs(3);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();

/// [`Change`](crate::cluster::Change) for any type of object.
pub(super) enum Update<T> {
    Listing,
    Listed,
    Applied(Decoded<T>),
    Deleted(Decoded<T>),
    Broken(Failure),
    Resumed,
}

/// An object that says which version of its collection it belongs to.
pub(super) trait Versioned {
    fn version(&self) -> &str;
}

/// Lists and then watches for ever. All work is done as the stream is polled, so dropping it ends the watch.
pub(super) fn follow<D: Decoder<Item: Versioned>>(query: Query, decoder: D) -> impl Stream<Item = Update<D::Item>> {
    // tokio's channel also makes a long listing yield to other tasks.
    let (sender, mut updates) = mpsc::channel(64);
    let mut follower = Follower { query, decoder, out: Out(sender), version: None, broken: None }.run().boxed();
    futures::stream::poll_fn(move |context| {
        if updates.is_empty() && follower.poll_unpin(context).is_ready() {
            return Poll::Ready(None);
        }
        updates.poll_recv(context)
    })
}

struct Out<T>(mpsc::Sender<Update<T>>);

impl<T> Out<T> {
    async fn send(&self, update: Update<T>) {
        // The receiver lives as long as the follower.
        self.0.send(update).await.ok();
    }
}

impl<T: Send> Collect<T> for Out<T> {
    async fn collect(&mut self, item: Decoded<T>) -> Result<(), Failure> {
        self.send(Update::Applied(item)).await;
        Ok(())
    }
}

struct Follower<D: Decoder> {
    query: Query,
    decoder: D,
    out: Out<D::Item>,
    /// Where the next watch goes on from, or `None` if it takes a listing.
    version: Option<String>,
    /// The failure that was last reported, while it lasts.
    broken: Option<Failure>,
}

impl<D: Decoder<Item: Versioned>> Follower<D> {
    async fn run(mut self) {
        let mut pauses = BACKOFF.build();
        loop {
            let began = Instant::now();
            let outcome = match self.version.clone() {
                Some(version) => self.watch(&version).await,
                None => self.list().await,
            };
            if self.broken.is_none() && self.version.is_some() && began.elapsed() >= DEADLINE {
                pauses = BACKOFF.build();
            }
            let Err(failure) = outcome else { continue };
            if failure.code == Some(Failure::GONE) {
                self.version = None;
            }
            if self.broken.replace(failure.clone()).as_ref() != Some(&failure) {
                self.out.send(Update::Broken(failure)).await;
            }
            sleep(pauses.next().unwrap_or(DEADLINE)).await;
            self.query.connection.turn().await;
        }
    }

    async fn list(&mut self) -> Result<(), Failure> {
        self.broken = None;
        self.out.send(Update::Listing).await;
        self.version = Some(self.query.list(self.decoder, &mut self.out).await?);
        self.out.send(Update::Listed).await;
        Ok(())
    }

    /// Follows one connection to its end.
    async fn watch(&mut self, version: &str) -> Result<(), Failure> {
        let params = WatchParams { field_selector: self.query.fields.clone(), ..WatchParams::default() };
        let mut request = self.query.collection.watch(&params.timeout(SESSION_SECONDS), version);
        if let Ok(request) = &mut request {
            // A host's client may ask for compression, which holds events back.
            request.headers_mut().insert(http::header::ACCEPT_ENCODING, http::HeaderValue::from_static("identity"));
        }
        let mut body = self.query.connection.open(request, DEADLINE).await?;
        let (opened, mut line) = (Instant::now(), Vec::new());
        loop {
            let catching_up = self.broken.is_some();
            let patience =
                if catching_up { CAUGHT_UP_PAUSE } else { SESSION.saturating_sub(opened.elapsed()) + DEADLINE };
            let paused = match timeout(patience, read_line(&mut body, &mut line)).await {
                Ok(read) => {
                    read?;
                    if line.is_empty() {
                        let early = opened.elapsed() < SHORTEST_SESSION;
                        return if early {
                            Err(Failure::new("the API server closed the watch at once"))
                        } else {
                            Ok(())
                        };
                    }
                    let (change, object) = self.decode(&mut body, &mut line).await?;
                    self.apply(change, object).await;
                    line.clear();
                    false
                }
                Err(_) if catching_up => true,
                Err(_) => return Err(Failure::new("the watch has fallen silent")),
            };
            if catching_up && (paused || opened.elapsed() >= CATCH_UP_LIMIT) {
                self.broken = None;
                self.out.send(Update::Resumed).await;
            }
        }
    }

    /// Decodes the event that `line` holds or, if it is too large to hold, begins.
    async fn decode(
        &mut self,
        body: &mut (impl AsyncBufRead + Unpin),
        line: &mut Vec<u8>,
    ) -> Result<(EventType, Decoded<D::Item>), Failure> {
        let event =
            de::Deserializer::deserialize_map(&mut serde_json::Deserializer::from_slice(line), Events(self.decoder));
        let mut cause = match event {
            Ok((change, object)) => return Ok((change, Ok(object))),
            Err(error) => error.to_string(),
        };
        let mut outline = Outline::of_event();
        outline.feed(line);
        while !line.ends_with(b"\n") {
            if line.len() < LARGEST_OBJECT {
                return Err(Failure::new("the watch was cut short"));
            }
            line.clear();
            within(DEADLINE, async { Ok(read_line(body, line).await?) }).await?;
            outline.feed(line);
            cause = too_large();
        }
        let event = outline.finish();
        let failure = match (EventType::deserialize(&event["type"]), Undecodable::new(&event["object"], &cause)) {
            (Ok(change), Ok(object)) => return Ok((change, Err(object))),
            (_, object) => match Status::deserialize(&event["object"]) {
                Ok(status) if status.code != 0 => Failure::refusal(status, None),
                _ => object.map_or_else(|failure| failure, Failure::from),
            },
        };
        // After anything but throttling we cannot tell what was missed, so it takes a listing.
        self.query.connection.heed(&failure);
        if failure.code != Some(Failure::TOO_MANY_REQUESTS) {
            self.version = None;
        }
        Err(failure)
    }

    async fn apply(&mut self, change: EventType, object: Decoded<D::Item>) {
        let version = object.as_ref().map_or_else(|undecodable| undecodable.version.as_str(), Versioned::version);
        if !version.is_empty() {
            self.version = Some(version.to_owned());
        }
        match change {
            EventType::Added | EventType::Modified => self.out.send(Update::Applied(object)).await,
            EventType::Deleted => self.out.send(Update::Deleted(object)).await,
            EventType::Bookmark => {}
        }
    }
}

/// Reads on to the end of the line. If cancelled, it leaves in `line` what it has read.
async fn read_line(body: &mut (impl AsyncBufRead + Unpin), line: &mut Vec<u8>) -> std::io::Result<usize> {
    body.take(LARGEST_OBJECT.saturating_sub(line.len()) as u64).read_until(b'\n', line).await
}

/// `ERROR` is left out, so that it fails to decode whatever its object looks like.
#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
}

/// Decodes a watch event in one pass. kube's own type buffers the object first.
struct Events<D>(D);

impl<'de, D: Decoder> de::Visitor<'de> for Events<D> {
    type Value = (EventType, D::Item);

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a watch event")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let (mut change, mut object) = (None, None);
        while let Some(field) = fields.next_key::<&str>()? {
            match field {
                "type" => change = Some(fields.next_value()?),
                "object" => object = Some(fields.next_value_seed(self.0)?),
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        change.zip(object).ok_or_else(|| de::Error::custom("it lacks a type or an object"))
    }
}

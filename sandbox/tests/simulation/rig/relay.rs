//! A watch that runs late and breaks.

use std::collections::VecDeque;

use futures::stream::{self, BoxStream, StreamExt};
use tidewater_core::cluster::{Change, Cluster, ClusterError};
use tidewater_sim::wire::Kind;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::link::Link;

pub struct Break {
    pub until: Instant,
    /// Whether the watch then lists afresh, or resumes.
    pub relist: bool,
}

pub fn relay(link: Link, kind: Kind, mut breaks: mpsc::UnboundedReceiver<Break>) -> BoxStream<'static, Change> {
    let (watcher, mut changes) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut source = link.cluster.watch(kind);
        let mut under_way = VecDeque::<(Instant, Change)>::new();
        loop {
            let due = under_way.front().map(|(due, _)| *due);
            tokio::select! {
                biased;
                () = link.killed() => return,
                Some(Break { until, relist }) = breaks.recv() => {
                    watcher.send(Change::Broken(ClusterError::Failed("the connection was lost".into()))).ok();
                    sleep_until(until).await;
                    if relist {
                        (source, under_way) = (link.cluster.watch(kind), VecDeque::new());
                    } else {
                        watcher.send(Change::Resumed).ok();
                    }
                }
                Some(change) = source.next() => under_way.push_back((Instant::now() + link.lag(), change)),
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    under_way.pop_front().and_then(|(_, change)| watcher.send(change).ok());
                }
            }
        }
    });
    stream::poll_fn(move |context| changes.poll_recv(context)).chain(stream::pending()).boxed()
}

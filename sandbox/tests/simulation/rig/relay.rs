//! A watch that runs late, stalls and breaks.

use std::collections::VecDeque;

use futures::stream::{self, BoxStream, StreamExt};
use tidewater_core::cluster::{Change, Cluster, ClusterError, Unreadable};
use tidewater_sim::wire::{Kind, Object};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::link::{Link, is_unreadable};

/// How a watch fails for a while.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Break {
    /// It says so, and afterwards lists afresh.
    Relist,
    /// It says so, and afterwards goes on from where it was.
    Resume,
    /// It says nothing.
    Stall,
}

pub fn relay(
    link: Link,
    kind: Kind,
    mut breaks: mpsc::UnboundedReceiver<(Break, Instant)>,
) -> BoxStream<'static, Change> {
    let (watcher, mut changes) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut source = link.cluster.watch(kind);
        let mut under_way = VecDeque::<(Instant, Change)>::new();
        loop {
            let due = under_way.front().map(|(due, _)| *due);
            tokio::select! {
                biased;
                () = link.killed() => return,
                Some((how, until)) = breaks.recv() => {
                    if how != Break::Stall {
                        watcher.send(Change::Broken(ClusterError::Failed("the connection was lost".into()))).ok();
                    }
                    sleep_until(until).await;
                    match how {
                        Break::Relist => (source, under_way) = (link.cluster.watch(kind), VecDeque::new()),
                        Break::Resume => drop(watcher.send(Change::Resumed)),
                        Break::Stall => {}
                    }
                }
                Some(change) = source.next() => under_way.push_back((Instant::now() + link.lag(), decoded(change))),
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    under_way.pop_front().and_then(|(_, change)| watcher.send(change).ok());
                }
            }
        }
    });
    stream::poll_fn(move |context| changes.poll_recv(context)).chain(stream::pending()).boxed()
}

fn decoded(change: Change) -> Change {
    match change {
        Change::Applied(object) if is_unreadable(object.meta()) => {
            let node = match &object {
                Object::Pod(pod) if !pod.spec.node_name.is_empty() => Some(pod.spec.node_name.to_string()),
                _ => None,
            };
            Change::Unreadable(Unreadable {
                kind: object.kind(),
                key: object.key(),
                node,
                cause: "it is garbled".into(),
            })
        }
        other => other,
    }
}

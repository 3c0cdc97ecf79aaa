//! Handing changed settings to the running autoscaler.
//!
//! It has a thread of its own, because a file system that hangs must not hold up the renewal of the Lease.

use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use tidewater_core::{Error, Handle, ReloadError, Reloaded};

use super::rereader::{Edition, Rereader, Verdict};
use crate::logging;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// What a cloud or the cluster refused may be mended there, as by making a firewall, with no change to any file.
const TRY_REFUSED_AGAIN: Duration = Duration::from_mins(5);

type Outcome = Result<Reloaded, ReloadError>;

struct Follower {
    rereader: Rereader,
    handle: Handle,
    /// The reload that the autoscaler has yet to answer.
    open: Option<(BoxFuture<'static, Outcome>, Box<Edition>)>,
    refused: Option<Instant>,
}

/// Follows the files, and reads them again at each request, until there is nobody left to make one.
///
/// It must be called inside the runtime on which providers are made.
pub fn follow(rereader: Rereader, handle: Handle, requests: Receiver<()>) -> std::io::Result<()> {
    let runtime = tokio::runtime::Handle::current();
    let run = move || {
        let _inside = runtime.enter();
        let mut follower = Follower { rereader, handle, open: None, refused: None };
        loop {
            match requests.try_recv() {
                Ok(()) => follower.rereader.ask(),
                Err(TryRecvError::Empty) => follower.step(),
                Err(TryRecvError::Disconnected) => return,
            }
        }
    };
    std::thread::Builder::new().name("settings".to_owned()).spawn(run).map(drop)
}

impl Follower {
    fn step(&mut self) {
        if let Some(outcome) = self.open.as_mut().and_then(|(outcome, _)| outcome.now_or_never())
            && let Some((_, edition)) = self.open.take()
        {
            self.conclude(outcome, *edition);
        }
        if self.refused.take_if(|refused| refused.elapsed() >= TRY_REFUSED_AGAIN).is_some() {
            self.rereader.ask();
        }
        if let Some(verdict) = self.rereader.look() {
            self.submit(verdict);
        }
        std::thread::sleep(BETWEEN_LOOKS);
    }

    fn submit(&mut self, verdict: Verdict) {
        let earlier = match verdict {
            Verdict::Apply(reload, edition) => self.open.replace((self.handle.reload(*reload).boxed(), edition)),
            Verdict::Refuse(cause) => {
                self.handle.refuse_reload(cause);
                self.open.take()
            }
        };
        // It is overtaken now, unless it has just succeeded.
        if let Some((outcome, edition)) = earlier {
            self.conclude(futures::executor::block_on(outcome), *edition);
        }
        self.refused = None;
    }

    fn conclude(&mut self, outcome: Outcome, edition: Edition) {
        match outcome {
            Ok(_) => {
                logging::set_verbosity(edition.process.log.verbosity);
                self.rereader.accept(edition);
            }
            Err(ReloadError::Refused(Error::Settings(_))) => {}
            Err(ReloadError::Refused(_)) => self.refused = Some(Instant::now()),
            Err(_) => {}
        }
    }
}

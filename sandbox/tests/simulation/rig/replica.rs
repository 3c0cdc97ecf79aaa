//! One replica of the autoscaler, restarted as a kubelet would restart it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tidewater_core::{Builder, Handle, Settings};
use tidewater_sim::wire::Kind;
use tokio::sync::broadcast::error::RecvError;

use super::link::{Hiccup, Link, LinkedProvider};
use super::{Break, Rig, secs, sleep};

#[derive(Clone)]
pub struct Replica(Rc<State>);

struct State {
    identity: String,
    life: RefCell<Option<(Link, Option<Handle>)>>,
    downtime: Cell<Duration>,
    exits: RefCell<Vec<String>>,
}

impl Replica {
    pub(super) fn supervise(identity: String, rig: &Rig, settings: Settings) -> Self {
        rig.referee.enforce(&settings);
        let state =
            State { identity, life: RefCell::default(), downtime: Cell::new(secs(5)), exits: RefCell::default() };
        let (replica, rig) = (Self(Rc::new(state)), rig.clone());
        let supervised = replica.clone();
        tokio::task::spawn_local(async move {
            loop {
                supervised.live_once(&rig, settings.clone()).await;
                sleep(supervised.0.downtime.replace(secs(5))).await;
            }
        });
        replica
    }

    pub fn handle(&self) -> Option<Handle> {
        self.0.life.borrow().as_ref()?.1.clone()
    }

    /// How each of its processes ended.
    pub fn exits(&self) -> Vec<String> {
        self.0.exits.borrow().clone()
    }

    pub fn kill(&self, downtime: Duration) {
        self.0.downtime.set(downtime);
        self.with_link(Link::kill);
    }

    /// Kills it after this many more steps. Each write is two: its leaving, and its reply.
    pub fn kill_after(&self, steps: u32) {
        self.with_link(|link| link.light_fuse(steps));
    }

    /// Sends it SIGTERM, and kills it if it is still there after 30 seconds.
    pub fn terminate(&self, downtime: Duration) {
        let Some((link, Some(handle))) = self.0.life.borrow().clone() else { return };
        self.0.downtime.set(downtime);
        tokio::task::spawn_local(async move {
            if tokio::time::timeout(secs(30), handle.shutdown()).await.is_err() {
                link.kill();
            }
        });
    }

    /// Cuts it off from the API server, but not from the clouds.
    pub fn partition(&self, time: Duration) {
        self.with_link(|link| link.partition(time));
    }

    pub fn break_watch(&self, kind: Kind, time: Duration, how: Break) {
        self.with_link(|link| link.break_watches(|watched| watched == kind, time, how));
    }

    /// Makes all of its watches fall silent.
    pub fn stall_watches(&self, time: Duration) {
        self.with_link(|link| link.break_watches(|_| true, time, Break::Stall));
    }

    pub fn hiccup(&self, hiccup: Hiccup, time: Duration) {
        self.with_link(|link| link.hiccup(hiccup, time));
    }

    fn with_link(&self, action: impl FnOnce(&Link)) {
        if let Some((link, _)) = &*self.0.life.borrow() {
            action(link);
        }
    }

    async fn live_once(&self, rig: &Rig, settings: Settings) {
        let link = Link::new(&self.0.identity, rig);
        self.0.life.replace(Some((link.clone(), None)));
        let exit = tokio::select! {
            biased;
            () = link.killed() => "killed".to_owned(),
            result = self.run(&link, rig, settings) => result.map_or_else(|error| error.to_string(), |()| "done".into()),
        };
        link.kill();
        self.handle().iter().for_each(Handle::abort);
        self.0.life.replace(None);
        rig.referee.sight().end_process(&self.0.identity, rig.now());
        rig.note(format_args!("{} ends: {exit}", self.0.identity));
        self.0.exits.borrow_mut().push(exit);
    }

    async fn run(&self, link: &Link, rig: &Rig, settings: Settings) -> Result<(), tidewater_core::Error> {
        let mut builder = Builder::with_cluster(Arc::new(link.clone()), settings).identity(self.0.identity.clone());
        for (name, provider) in rig.sandbox.providers() {
            builder = builder.provider(name, LinkedProvider { link: link.clone(), provider });
        }
        let seed = rig.weather().dice.u64(..);
        let handle = builder.seed(seed).start_here(rig.sandbox.clock()).await?;
        self.0.life.replace(Some((link.clone(), Some(handle.clone()))));
        let mut events = handle.events();
        let listen = async {
            loop {
                match events.recv().await {
                    Ok(event) => rig.referee.hear(&self.0.identity, event),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => std::future::pending().await,
                }
            }
        };
        tokio::select! {
            biased;
            never = listen => never,
            result = handle.stopped() => result,
        }
    }
}

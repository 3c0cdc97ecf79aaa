//! One replica of the autoscaler, restarted as a kubelet would restart it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tidewater_core::{Builder, Handle, Settings};
use tidewater_sim::wire::Kind;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;

use super::link::{Hiccup, Link};
use super::reloading::reload_of;
use super::{Break, Providers, Rig, secs, sleep};

#[derive(Clone)]
pub struct Replica(Rc<State>);

struct State {
    identity: String,
    /// What its files say: the settings, and how often the providers' own have changed.
    files: watch::Sender<(Settings, u32)>,
    life: RefCell<Option<(Link, Option<Handle>)>>,
    downtime: Cell<Duration>,
    exits: RefCell<Vec<String>>,
}

impl Replica {
    pub(super) fn supervise(identity: String, rig: &Rig, settings: Settings) -> Self {
        rig.referee.enforce(&settings);
        rig.reloads.note_start(&settings);
        let files = watch::Sender::new((settings, 0));
        let state = State {
            identity,
            files,
            life: RefCell::default(),
            downtime: Cell::new(secs(5)),
            exits: RefCell::default(),
        };
        let (replica, rig) = (Self(Rc::new(state)), rig.clone());
        let supervised = replica.clone();
        tokio::task::spawn_local(async move {
            loop {
                supervised.live_once(&rig).await;
                sleep(supervised.0.downtime.replace(secs(5))).await;
            }
        });
        replica
    }

    pub fn handle(&self) -> Option<Handle> {
        self.0.life.borrow().as_ref()?.1.clone()
    }

    pub(super) fn reload(&self, settings: Settings, providers: Providers) {
        self.0.files.send_modify(|files| *files = (settings, files.1 + u32::from(providers == Providers::Remade)));
    }

    /// Whether it has a process that has other settings than these, or may have.
    pub(super) fn is_behind(&self, settings: &Settings) -> bool {
        self.0.life.borrow().is_some() && self.handle().is_none_or(|handle| *handle.settings() != *settings)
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

    async fn live_once(&self, rig: &Rig) {
        let link = Link::new(&self.0.identity, rig);
        self.0.life.replace(Some((link.clone(), None)));
        let exit = tokio::select! {
            biased;
            () = link.killed() => "killed".to_owned(),
            result = self.run(&link, rig) => result.map_or_else(|error| error.to_string(), |()| "done".into()),
        };
        link.kill();
        self.handle().iter().for_each(Handle::abort);
        self.0.life.replace(None);
        rig.referee.sight().end_process(&self.0.identity, rig.now());
        rig.note(format_args!("{} ends: {exit}", self.0.identity));
        self.0.exits.borrow_mut().push(exit);
    }

    async fn run(&self, link: &Link, rig: &Rig) -> Result<(), tidewater_core::Error> {
        let mut files = self.0.files.subscribe();
        let ((settings, mut edition), mut providers) = (files.borrow().clone(), rig.make_providers(link));
        let mut builder = Builder::with_cluster(Arc::new(link.clone()), settings).identity(self.0.identity.clone());
        for (name, provider) in providers.clone() {
            builder = builder.shared_provider(name, provider);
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
        let follow_files = async {
            let mut names = Vec::new();
            loop {
                files.changed().await.expect("the replica has the sender");
                let (settings, latest) = files.borrow().clone();
                if std::mem::replace(&mut edition, latest) != latest {
                    names
                        .extend(std::mem::replace(&mut providers, rig.make_providers(link)).into_iter().map(|it| it.0));
                }
                drop(handle.reload(reload_of(settings, &names, &providers)));
            }
        };
        tokio::select! {
            biased;
            never = listen => never,
            never = follow_files => never,
            result = handle.stopped() => result,
        }
    }
}

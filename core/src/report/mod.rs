//! Tells the world what the autoscaler decides: logs, Kubernetes events, the status ConfigMap and metrics.
//!
//! The [`Reporter`] only renders. Its writes go through tasks of their own, so that a slow API server delays nobody.

mod events;
mod gauges;
mod log;
mod metrics;
mod outbox;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod verdicts;

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message, ResponseFuture, WrapFuture};
pub use metrics::Metrics;

use self::events::Events;
use self::log::Log;
use self::store::Store;
use crate::cluster::Cluster;
use crate::leader::Leadership;
use crate::{Clock, Event, Happening, Memory, Plan, Settings};

/// How often the latest plan is looked at again, for events that were throttled or are about to expire.
const REVIEW_INTERVAL: Duration = Duration::from_mins(1);

/// What a [`Reporter`] works with.
#[derive(Clone)]
pub struct ReporterSetup {
    /// Where it writes.
    pub cluster: Arc<dyn Cluster>,
    /// What it writes, and under which names. It reads only settings that a reload cannot change.
    pub settings: Arc<Settings>,
    /// The time of day.
    pub clock: Clock,
    /// It writes only while this holds.
    pub leadership: Leadership,
    /// It keeps these up to date.
    pub metrics: Arc<Metrics>,
}

impl ReporterSetup {
    fn may_write(&self) -> bool {
        !self.settings.dry_run && self.leadership.holds()
    }
}

/// The actor that renders plans and events. It runs until it gets [`Stop`].
pub struct Reporter {
    metrics: Arc<Metrics>,
    log: Log,
    events: Events,
    store: Store,
    plan: Option<Arc<Plan>>,
}

impl Reporter {
    /// Starts a reporter on the current thread's arbiter.
    pub fn start(setup: ReporterSetup) -> Addr<Self> {
        setup.metrics.follow(setup.leadership.clone());
        Self::create(|context| {
            let (outbox, sending) = outbox::open(setup.clone());
            let (store, storing) = store::open(setup.clone());
            let (metrics, log) = (setup.metrics.clone(), Log::new(setup.settings.dry_run));
            let reporter = Self { metrics, log, events: Events::new(setup, outbox), store, plan: None };
            context.spawn(sending.into_actor(&reporter));
            context.spawn(storing.into_actor(&reporter));
            context.run_interval(REVIEW_INTERVAL, |reporter, _| reporter.events.review(reporter.plan.as_deref()));
            reporter
        })
    }
}

impl Actor for Reporter {
    type Context = Context<Self>;
}

/// A plan was made and, unless this is a dry run, is being carried out.
pub struct Planned {
    /// The plan.
    pub plan: Arc<Plan>,
    /// What it leaves for the next.
    pub memory: Arc<Memory>,
    /// How long planning took.
    pub took: Duration,
}

impl Message for Planned {
    type Result = ();
}

impl Handler<Planned> for Reporter {
    type Result = ();

    fn handle(&mut self, Planned { plan, memory, took }: Planned, _: &mut Context<Self>) {
        self.log.planned(&plan, took);
        self.metrics.planned(&plan, took);
        self.events.planned(&plan);
        self.store.update(Some(plan.clone()), memory);
        self.plan = Some(plan);
    }
}

/// The memory has changed between two plans.
pub struct Remember(pub Arc<Memory>);

impl Message for Remember {
    type Result = ();
}

impl Handler<Remember> for Reporter {
    type Result = ();

    fn handle(&mut self, Remember(memory): Remember, _: &mut Context<Self>) {
        self.store.update(self.plan.clone(), memory);
    }
}

/// Something has happened.
pub struct Happened(pub Event);

impl Message for Happened {
    type Result = ();
}

impl Handler<Happened> for Reporter {
    type Result = ();

    fn handle(&mut self, Happened(event): Happened, _: &mut Context<Self>) {
        log::happened(&event.what);
        self.metrics.happened(&event.what);
        self.events.happened(&event);
    }
}

/// Reports what has happened on a replica that has no reporter, and may write nothing to the cluster.
pub(crate) fn on_standby(metrics: &Metrics, what: &Happening) {
    log::happened(what);
    metrics.happened(what);
}

/// Writes the memory and the status now. It is answered when that is done, or after three seconds of trying.
pub struct Flush;

impl Message for Flush {
    type Result = ();
}

impl Handler<Flush> for Reporter {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.store.flush())
    }
}

/// Stops the reporter at once. What it has not written is dropped.
pub struct Stop;

impl Message for Stop {
    type Result = ();
}

impl Handler<Stop> for Reporter {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        context.stop();
    }
}

//! The life of an autoscaler: checks, the wait for the Lease, the run, and the end.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use tidewater_sim::Key;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep, timeout};

use super::orchestrator::{Orchestrator, Replan, Stop, WindDown};
use super::provider::Providers;
use super::pulse::Beat;
use super::shared::{Inboxes, Vital};
use super::{Command, InEffect, Parts, ReloadRequest, Shared, Threads, reloading};
use crate::leader::{Elector, Leadership};
use crate::permissions::{self, Missing};
use crate::report::{self, Reporter, ReporterSetup};
use crate::{Clock, Error, Handle, Happening, Memory, observe};

/// How long drains get to be undone, and orders to be answered, at a shutdown. Kubernetes allows 30 s in all.
const WIND_DOWN_TIME: Duration = Duration::from_secs(10);
const READ_AGAIN: Duration = Duration::from_secs(2);
/// How often the API server is asked at the start before that is given up. A pod may start before its network.
const FIRST_CONTACT_ATTEMPTS: u32 = 5;
pub const NO_PROVIDER: &str = "there is no provider, and so nothing to scale";

struct Supervisor {
    parts: Parts,
    threads: Threads,
    shared: Arc<Shared>,
    commands: UnboundedReceiver<Command>,
    orchestrator: Option<Addr<Orchestrator>>,
}

/// How a run ends.
enum End {
    Shutdown,
    Abort,
    Failure(Error),
}

/// Must be called inside an actix `System`, where the autoscaler then runs.
pub async fn start(mut parts: Parts, clock: Clock, threads: Threads) -> Result<Handle, Error> {
    parts.settings.validate()?;
    check_names(&parts)?;
    let (settings, election) = (&parts.settings, &parts.settings.leader_election);
    let elector = (election.enabled && !settings.dry_run).then(|| {
        let lease = Key::new(&settings.namespace, &election.lease_name);
        Elector::new(parts.cluster.clone(), lease, election.clone(), parts.identity.clone(), clock)
    });
    let (shared, Inboxes { commands, reloads }) =
        Shared::new(&parts, clock, elector.as_ref().map_or_else(Leadership::unelected, Elector::leadership));
    // A standby checks its providers too, so that bad settings show before it is needed.
    let providers = Providers::start(&parts, &shared, threads);
    let missing = check_permissions(&parts).await.inspect_err(|_| {
        shared.stop_writing();
        providers.stop();
    })?;
    shared.put_in_effect(InEffect { settings: parts.settings.clone(), providers, missing });
    // Kept here, a provider would outlive its replacement.
    parts.providers.clear();
    let supervisor = Supervisor { parts, threads, shared: shared.clone(), commands, orchestrator: None };
    actix::spawn(supervisor.run(elector, reloads));
    Ok(Handle(shared))
}

fn check_names(parts: &Parts) -> Result<(), Error> {
    let mut names = BTreeSet::new();
    match parts.providers.iter().find(|(name, _)| !names.insert(name)) {
        Some((name, _)) => Err(Error::Providers(format!("two providers are named {name}"))),
        None if names.is_empty() => Err(Error::Providers(NO_PROVIDER.to_owned())),
        None => Ok(()),
    }
}

/// Returns the missing permissions that can be done without.
async fn check_permissions(parts: &Parts) -> Result<Vec<Missing>, Error> {
    let mut attempts = 1;
    let missing = loop {
        match permissions::missing(&*parts.cluster, &parts.settings).await {
            Err(error) if attempts < FIRST_CONTACT_ATTEMPTS => tracing::warn!("cannot reach the cluster yet: {error}"),
            outcome => break outcome?,
        }
        attempts += 1;
        sleep(READ_AGAIN).await;
    };
    unless_required(missing)
}

/// The missing permissions, if all can be done without.
pub fn unless_required(missing: Vec<Missing>) -> Result<Vec<Missing>, Error> {
    let (required, optional): (Vec<_>, Vec<_>) = missing.into_iter().partition(|missing| missing.required);
    if !required.is_empty() {
        return Err(Error::Permissions(required));
    }
    optional.iter().for_each(|missing| tracing::info!("{missing}"));
    Ok(optional)
}

impl Supervisor {
    async fn run(mut self, mut elector: Option<Elector>, reloads: UnboundedReceiver<ReloadRequest>) {
        let reloading = reloading::serve(self.shared.clone(), reloads, self.threads);
        let end = tokio::select! {
            biased;
            end = self.stand_by_and_lead(elector.as_mut()) => end,
            never = reloading => match never {},
        };
        self.shared.stop_writing();
        self.shared.providers().stop();
        self.orchestrator.iter().for_each(|orchestrator| orchestrator.do_send(Stop));
        self.shared.reporter.get().iter().for_each(|reporter| reporter.do_send(report::Stop));
        if let (End::Shutdown, Some(elector)) = (&end, &mut elector) {
            elector.release().await;
        }
        self.shared.outcome.send_replace(Some(if let End::Failure(error) = end { Err(error) } else { Ok(()) }));
    }

    async fn stand_by_and_lead(&mut self, mut elector: Option<&mut Elector>) -> End {
        if let Some(elector) = &mut elector {
            tokio::select! {
                biased;
                end = next_end(&mut self.commands, None) => return end,
                () = elector.acquire() => {}
            }
        }
        let renewal = async {
            match elector {
                Some(elector) => elector.keep().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            cause = renewal => End::Failure(Error::LeadershipLost(cause)),
            end = self.lead() => end,
        }
    }

    async fn lead(&mut self) -> End {
        self.shared.follow_fleets();
        let memory = tokio::select! {
            biased;
            end = next_end(&mut self.commands, None) => return end,
            memory = recall(&self.shared) => memory,
        };
        let Shared { cluster, clock, leadership, metrics, .. } = &*self.shared;
        let reporter = Reporter::start(ReporterSetup {
            cluster: cluster.clone(),
            settings: self.shared.settings(),
            clock: *clock,
            leadership: leadership.clone(),
            metrics: metrics.clone(),
        });
        let reporter = self.shared.reporter.get_or_init(|| reporter);
        self.shared.tell(Happening::Leading);
        let vital = Vital(self.shared.clone(), "the orchestrator");
        let orchestrator = Orchestrator::start(vital, &self.parts, memory, self.threads);
        let orchestrator = self.orchestrator.insert(orchestrator);

        let end = next_end(&mut self.commands, Some(orchestrator)).await;
        if matches!(end, End::Shutdown) {
            self.shared.wind_down();
            let mut handing_over = pin!(async {
                let _ = timeout(WIND_DOWN_TIME, orchestrator.send(WindDown)).await;
                let _ = reporter.send(report::Flush).await;
            });
            loop {
                tokio::select! {
                    biased;
                    end = next_end(&mut self.commands, None) => if !matches!(end, End::Shutdown) { return end },
                    () = &mut handing_over => break,
                }
            }
        }
        end
    }
}

/// Passes commands on until one ends the run.
async fn next_end(commands: &mut UnboundedReceiver<Command>, orchestrator: Option<&Addr<Orchestrator>>) -> End {
    loop {
        match commands.recv().await {
            Some(Command::Replan) => orchestrator.iter().for_each(|orchestrator| orchestrator.do_send(Replan)),
            Some(Command::Shutdown) => return End::Shutdown,
            Some(Command::Abort) | None => return End::Abort,
            Some(Command::Fail(error)) => return End::Failure(error),
        }
    }
}

/// Reads the stored state and the pause switch. Acting without them could repeat a mistake, so it keeps trying.
async fn recall(shared: &Shared) -> Memory {
    let began = Instant::now();
    loop {
        match observe::read_status(&*shared.cluster, &shared.settings()).await {
            Ok(status) => {
                shared.pause_by_annotation(observe::is_paused(status.as_ref()));
                let mut memory = observe::memory_in(status.as_ref(), shared.clock.now());
                memory.restored_at = Some(shared.clock.now());
                memory.forget_misconfigurations();
                return memory;
            }
            Err(error) => {
                let cause = format!("cannot read the status ConfigMap: {error}");
                tracing::warn!("{cause}");
                shared.pulse.beat(Beat { active: Instant::now(), trouble: Some((began, cause)), has_planned: false });
            }
        }
        sleep(READ_AGAIN).await;
    }
}

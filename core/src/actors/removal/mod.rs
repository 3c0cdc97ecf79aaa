//! One actor a node that is being removed: taint, look again, surge, evict, wait, terminate. A failure undoes it.

mod drain;
mod looks;
mod surge;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, WrapFuture};
use tidewater_provider::Instance;
use tidewater_sim::wire;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use self::drain::Drain;
pub use self::looks::look_before_cleanup;
use self::surge::Surges;
pub use self::surge::put_back;
use super::orchestrator::{Attachments, Orchestrator, Outcome};
use super::provider::Link;
use super::{Shared, message};
use crate::Settings;
use crate::cluster::{ClusterError, NodeEdit, Permission};
use crate::names::DELAY_DELETION_PREFIX;
use crate::plan::{ClaimRelease, Consent, Removal, RemovalCause};
use crate::planner::Objection;

/// A removal goes by an inventory that is at most this share of the usual interval old, since the instance may be
/// protected by now. The interval grows with what a listing costs.
const FRESH_SHARE: u32 = 20;
const POLL: Duration = Duration::from_secs(1);

/// Why a removal was given up.
pub struct Abort {
    pub cause: String,
    /// False if the node merely turned out to be needed.
    pub failed: bool,
    /// Whether pods have been evicted, or started elsewhere, in vain.
    pub has_evicted: bool,
}

impl Abort {
    fn failure(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), failed: true, has_evicted: false }
    }

    fn needed(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), failed: false, has_evicted: false }
    }
}

/// Why a step of a removal did not succeed.
enum Setback {
    /// It may on another try.
    Passing(String),
    Final(Abort),
}

impl Setback {
    fn of(step: &'static str) -> impl Fn(ClusterError) -> Self {
        move |error| match error {
            ClusterError::NotFound => Self::Final(Abort::failure(format!("cannot {step}: {error}"))),
            _ => Self::Passing(format!("cannot {step}: {error}")),
        }
    }
}

impl From<Abort> for Setback {
    fn from(abort: Abort) -> Self {
        Self::Final(abort)
    }
}

impl From<Objection> for Setback {
    fn from(objection: Objection) -> Self {
        match objection {
            Objection::Passing(cause) => Self::Passing(cause),
            Objection::Final(cause) => Self::Final(Abort::needed(cause)),
        }
    }
}

impl From<Setback> for Abort {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Passing(cause) => Self::failure(cause),
            Setback::Final(abort) => abort,
        }
    }
}

pub struct Job {
    pub removal: Removal,
    pub instance: Instance,
    pub provider: Link,
    pub orchestrator: Addr<Orchestrator>,
    pub shared: Arc<Shared>,
    /// Those in effect when it began. Its looks go by the latest.
    pub settings: Arc<Settings>,
    pub has_evicted: Cell<bool>,
}

pub struct Remover {
    call_off: Option<oneshot::Sender<&'static str>>,
    /// Whom to tell if the actor dies before it has reported.
    unreported: Option<(Addr<Orchestrator>, Removal)>,
}

pub enum Halt {
    /// Undo the removal for this cause, unless the instance is already being terminated.
    CallOff(&'static str),
    /// Stop where it is.
    Now,
}
message!(Halt => ());

impl Remover {
    pub fn start(job: Job) -> Addr<Self> {
        Self::create(|context| {
            let (call_off, called_off) = oneshot::channel();
            let remover =
                Self { call_off: Some(call_off), unreported: Some((job.orchestrator.clone(), job.removal.clone())) };
            context.spawn(async move { job.run(called_off).await }.into_actor(&remover).map(
                |result, remover, context| {
                    remover.report(result);
                    context.stop();
                },
            ));
            remover
        })
    }

    fn report(&mut self, result: Result<(), Abort>) {
        if let Some((orchestrator, removal)) = self.unreported.take() {
            orchestrator.do_send(Outcome::Removal(Box::new(removal), result));
        }
    }
}

impl Actor for Remover {
    type Context = Context<Self>;
}

impl Drop for Remover {
    fn drop(&mut self) {
        self.report(Err(Abort::failure("the removal broke off")));
    }
}

impl Handler<Halt> for Remover {
    type Result = ();

    fn handle(&mut self, halt: Halt, context: &mut Context<Self>) {
        match halt {
            Halt::CallOff(cause) => drop(self.call_off.take().map(|call_off| call_off.send(cause))),
            Halt::Now => context.stop(),
        }
    }
}

impl Job {
    async fn run(&self, called_off: oneshot::Receiver<&'static str>) -> Result<(), Abort> {
        let mut surges = Surges::new(self);
        let emptied = tokio::select! {
            biased;
            Ok(cause) = called_off => Err(Abort::needed(cause)),
            emptied = self.empty_node(&mut surges) => emptied,
        };
        let result = match emptied {
            Ok(()) => self.give_up_node().await,
            Err(abort) => Err(abort),
        };
        if result.is_err() {
            // Before the taint goes, or a pending successor could start beside its pod.
            surges.undo().await;
        }
        if result.is_err() && self.shared.may_write() {
            // If this fails too, the next plan finds the taint and tries again.
            let _ = self.shared.cluster.edit_node(&self.removal.node, &NodeEdit::UndoRemoval).await;
        }
        result.map_err(|abort| Abort { has_evicted: self.has_evicted.get(), ..abort })
    }

    fn may_act(&self) -> Result<(), Abort> {
        self.shared.may_act().map_err(Abort::needed)
    }

    fn is_dead(&self) -> bool {
        self.removal.cause == RemovalCause::Unready
    }

    /// Repeats a step through a hiccup, for up to the eviction timeout. Giving up would waste the evictions so far.
    async fn patiently<T>(&self, step: impl AsyncFn() -> Result<T, Setback>) -> Result<T, Abort> {
        let began = Instant::now();
        loop {
            self.may_act()?;
            match step().await {
                Err(Setback::Passing(cause)) if began.elapsed() < self.settings.drain.eviction_timeout => {
                    tracing::debug!(node = self.removal.node, "{cause}; trying again");
                    sleep(POLL).await;
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    async fn edit(&self, edit: &NodeEdit) -> Result<(), Setback> {
        self.may_act()?;
        self.shared.cluster.edit_node(&self.removal.node, edit).await.map_err(Setback::of("update the Node"))
    }

    /// All that can be undone.
    async fn empty_node<'a>(&'a self, surges: &mut Surges<'a>) -> Result<(), Abort> {
        let rules = &self.settings.drain;
        self.edit(&NodeEdit::BeginRemoval { at: self.shared.clock.now(), cordon: rules.cordon }).await?;
        let fleet_size = self.shared.accounts.get(&self.provider.name).map_or(0, |account| account.instances().count());
        let max_age = self.provider.provider.inventory_interval(fleet_size) / FRESH_SHARE;
        let (refreshed, ()) = futures::join!(self.provider.refresh(max_age), sleep(rules.delay_after_taint));
        refreshed.map_err(|error| Abort::failure(format!("its provider cannot be listed: {error}")))?;
        self.patiently(async || self.check_permissions().await).await?;
        let (pods, due) = self.patiently(async || self.second_look().await).await?;
        // Before any eviction, so that a successor that never gets ready costs no other pod.
        surges.start(due).await?;

        let mut drain = Drain::new(self, pods);
        drain.evict_workloads(surges).await?;
        let mut volumes_detach = false;
        if !self.is_dead() {
            // Volumes detach through the CSI driver's daemon, so it goes after them.
            volumes_detach = self.wait_for_volumes().await?;
            drain.evict_daemons().await?;
        }
        let is_delayed = async |node: &wire::Node| {
            node.metadata.annotations.iter().any(|(key, _)| key.starts_with(DELAY_DELETION_PREFIX))
        };
        self.wait_while(rules.deletion_delay_timeout, "an annotation still asks for a delay", is_delayed).await?;
        self.patiently(async || self.last_look().await).await?;
        // That look may have waited out a pod that tolerates every taint, and that has left a volume attached.
        if volumes_detach && self.has_attachments(0).await {
            self.wait_for_volumes().await?;
            self.patiently(async || self.last_look().await).await?;
        }
        Ok(())
    }

    /// Returns whether they have detached in time.
    async fn wait_for_volumes(&self) -> Result<bool, Abort> {
        let has_attachments = async |node: &wire::Node| self.has_attachments(node.status.volumes_attached.len()).await;
        self.wait_while(self.settings.drain.detach_timeout, "volumes are still attached", has_attachments).await
    }

    /// `reported` is the number in the Node's own status, if that has been read.
    async fn has_attachments(&self, reported: usize) -> bool {
        self.orchestrator.send(Attachments { node: self.removal.node.clone(), reported }).await.unwrap_or(false)
    }

    /// What cannot be undone. The claims go first: once the Node is gone, nothing would remember them.
    async fn give_up_node(&self) -> Result<(), Abort> {
        for release in &self.removal.releases {
            self.delete_claim(release).await?;
        }
        if !self.removal.releases.is_empty() {
            self.patiently(async || self.last_look().await).await?;
        }
        let last_look = async || self.patiently(async || self.last_look().await).await.map_err(|abort| abort.cause);
        let terminated = self.provider.terminate(self.instance.clone(), last_look).await;
        terminated.map_err(|error| Abort {
            failed: self.may_act().is_ok(),
            ..Abort::failure(format!("cannot terminate its instance: {error}"))
        })
    }

    /// A consent that goes with the claim is first recorded on the Node, so that a restart can finish the removal. One
    /// on the volume is not, since it can still be read, and still be withdrawn.
    async fn delete_claim(&self, release: &ClaimRelease) -> Result<(), Abort> {
        let is_recorded = release.consent != Consent::Volume;
        if is_recorded {
            self.patiently(async || self.edit(&NodeEdit::ReleaseVolume(release.volume.clone())).await).await?;
        }
        let look_and_delete = async || {
            self.last_look().await?;
            self.may_act()?;
            self.shared.cluster.delete_claim(&release.claim, &release.uid).await.map_err(Setback::of("delete a claim"))
        };
        let deleted = self.patiently(look_and_delete).await;
        if deleted.is_err() && is_recorded && self.shared.may_write() {
            let _ = self
                .shared
                .cluster
                .edit_node(&self.removal.node, &NodeEdit::RetainVolume(release.volume.clone()))
                .await;
        }
        deleted
    }

    /// Nothing is evicted for a claim that then cannot be deleted.
    async fn check_permissions(&self) -> Result<(), Setback> {
        for release in &self.removal.releases {
            let permission = Permission::delete_claims(Some(&release.claim.namespace));
            if !self.shared.cluster.allows(&permission).await.map_err(Setback::of("check a permission"))? {
                return Err(Abort::failure(format!("may not {permission}")).into());
            }
        }
        Ok(())
    }

    /// Waits for something to end, but for no longer than `most`. Returns whether it has.
    async fn wait_while(
        &self,
        most: Duration,
        what: &str,
        holds: impl AsyncFn(&wire::Node) -> bool,
    ) -> Result<bool, Abort> {
        let began = Instant::now();
        while holds(&self.patiently(async || self.node().await).await?).await {
            if began.elapsed() >= most {
                tracing::warn!(node = self.removal.node, "{what}, but the time to wait for that is up");
                return Ok(false);
            }
            sleep(POLL).await;
        }
        Ok(true)
    }
}

//! One actor a node that is being removed: taint, look again, evict, wait, terminate. A failure undoes the taint.

mod drain;

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, WrapFuture};
use tidewater_provider::Instance;
use tidewater_sim::wire;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use self::drain::Drain;
use super::orchestrator::{Attachments, LookAgain, Orchestrator, Outcome};
use super::provider::Link;
use super::{Shared, message};
use crate::cluster::{ClusterError, NodeEdit, Permission, Scope};
use crate::names::{DELAY_DELETION_PREFIX, DISPOSABLE, REMOVAL_TAINT};
use crate::plan::{Removal, RemovalCause};
use crate::planner::Look;

/// A removal goes by an inventory that is at most this share of the usual interval old, since the instance may be
/// protected by now. The interval grows with what a listing costs.
const FRESH_SHARE: u32 = 20;
const POLL: Duration = Duration::from_secs(1);

/// Why a removal was given up.
pub struct Abort {
    pub cause: String,
    /// False if the node merely turned out to be needed.
    pub failed: bool,
}

impl Abort {
    fn failure(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), failed: true }
    }

    fn needed(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), failed: false }
    }

    fn of(step: &'static str) -> impl Fn(ClusterError) -> Self {
        move |error| Self::failure(format!("cannot {step}: {error}"))
    }
}

pub struct Job {
    pub removal: Removal,
    pub instance: Instance,
    pub provider: Link,
    pub orchestrator: Addr<Orchestrator>,
    pub shared: Arc<Shared>,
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
        let emptied = tokio::select! {
            biased;
            Ok(cause) = called_off => Err(Abort::needed(cause)),
            emptied = self.empty_node() => emptied,
        };
        let result = match emptied {
            Ok(()) => self.give_up_node().await,
            Err(abort) => Err(abort),
        };
        if result.is_err() && self.shared.may_write() {
            // If this fails too, the next plan finds the taint and tries again.
            let _ = self.shared.cluster.edit_node(&self.removal.node, &NodeEdit::UndoRemoval).await;
        }
        result
    }

    fn may_act(&self) -> Result<(), Abort> {
        self.shared.may_act().map_err(Abort::needed)
    }

    fn is_dead(&self) -> bool {
        self.removal.cause == RemovalCause::Unready
    }

    async fn edit(&self, edit: NodeEdit) -> Result<(), Abort> {
        self.may_act()?;
        self.shared.cluster.edit_node(&self.removal.node, &edit).await.map_err(Abort::of("update the Node"))
    }

    /// All that can be undone.
    async fn empty_node(&self) -> Result<(), Abort> {
        let rules = &self.shared.settings.drain;
        self.edit(NodeEdit::BeginRemoval { at: self.shared.clock.now(), cordon: rules.cordon }).await?;
        let fleet_size = self.shared.accounts.get(&self.provider.name).map_or(0, |account| account.instances().count());
        let max_age = self.provider.provider.inventory_interval(fleet_size) / FRESH_SHARE;
        let (refreshed, ()) = futures::join!(self.provider.refresh(max_age), sleep(rules.delay_after_taint));
        refreshed.map_err(|error| Abort::failure(format!("its provider cannot be listed: {error}")))?;
        let consents = self.read_consents().await?;
        self.look(Look::Second).await?;

        let drain = Drain::new(self);
        drain.evict_workloads().await?;
        if !self.is_dead() {
            // Volumes detach through the CSI driver's daemon, so it goes after them.
            self.wait_while(rules.detach_timeout, "volumes are still attached", async |node| {
                self.has_attachments(node).await
            })
            .await?;
            drain.evict_daemons().await?;
        }
        let is_delayed = async |node: &wire::Node| {
            node.metadata.annotations.iter().any(|(key, _)| key.starts_with(DELAY_DELETION_PREFIX))
        };
        self.wait_while(rules.deletion_delay_timeout, "an annotation still asks for a delay", is_delayed).await?;

        if self.read_consents().await? != consents {
            return Err(Abort::needed("the consent on one of its claims has changed"));
        }
        self.look(Look::Last).await
    }

    /// What cannot be undone. The claims go first: once the Node is gone, nothing would remember them.
    async fn give_up_node(&self) -> Result<(), Abort> {
        for release in &self.removal.releases {
            self.edit(NodeEdit::ReleaseVolume(release.volume.clone())).await?;
            if let Err(error) = self.shared.cluster.delete_claim(&release.claim, &release.uid).await {
                let _ = self.edit(NodeEdit::RetainVolume(release.volume.clone())).await;
                return Err(Abort::of("delete a claim")(error));
            }
        }
        let last_look = async || self.look(Look::Last).await.map_err(|abort| abort.cause);
        let terminated = self.provider.terminate(self.instance.clone(), last_look).await;
        terminated.map_err(|error| Abort {
            cause: format!("cannot terminate its instance: {error}"),
            failed: self.may_act().is_ok(),
        })
    }

    /// The annotation on each claim that is to be deleted, having checked that it can be.
    async fn read_consents(&self) -> Result<Vec<Option<String>>, Abort> {
        let (cluster, mut consents) = (&self.shared.cluster, Vec::new());
        for release in &self.removal.releases {
            let permission = Permission::delete_claims(Some(&release.claim.namespace));
            if !cluster.allows(&permission).await.map_err(Abort::of("check a permission"))? {
                return Err(Abort::failure(format!("may not {permission}")));
            }
            let claim = cluster.list(wire::Kind::Claim, &Scope::Named(release.claim.clone())).await;
            let claim = claim.map_err(Abort::of("read a claim"))?;
            consents.push(claim.first().and_then(|claim| claim.meta().annotation(DISPOSABLE).map(str::to_owned)));
        }
        Ok(consents)
    }

    async fn node(&self) -> Result<wire::Node, Abort> {
        let node = self.shared.cluster.node(&self.removal.node).await.map_err(Abort::of("read the Node"))?;
        let node = node.ok_or_else(|| Abort::needed("its Node is gone"))?;
        let is_tainted = node.spec.taints.iter().any(|taint| taint.key == REMOVAL_TAINT);
        if is_tainted { Ok(node) } else { Err(Abort::needed("somebody has taken the removal taint off")) }
    }

    async fn pods(&self) -> Result<Vec<wire::Pod>, Abort> {
        self.shared.cluster.pods_on(&self.removal.node).await.map_err(Abort::of("list its pods"))
    }

    /// Has the planner judge the node as the API server has it now, whatever the watches have yet to bring.
    async fn look(&self, look: Look) -> Result<(), Abort> {
        let (node, pods) = (self.node().await?, self.pods().await?);
        let verdict = self.orchestrator.send(LookAgain { look, removal: self.removal.clone(), node, pods }).await;
        verdict.map_err(Abort::failure)?.map_err(Abort::needed)
    }

    async fn has_attachments(&self, node: &wire::Node) -> bool {
        let question = Attachments { node: self.removal.node.clone(), reported: node.status.volumes_attached.len() };
        self.orchestrator.send(question).await.unwrap_or(false)
    }

    /// Waits for something to end, but goes on regardless after `most`.
    async fn wait_while(
        &self,
        most: Duration,
        what: &str,
        holds: impl AsyncFn(&wire::Node) -> bool,
    ) -> Result<(), Abort> {
        let began = Instant::now();
        while holds(&self.node().await?).await {
            if began.elapsed() >= most {
                tracing::warn!(node = self.removal.node, "{what}, but the time to wait for that is up");
                break;
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}

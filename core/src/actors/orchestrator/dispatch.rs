//! Carrying out a plan: every action becomes a task or an actor that reports back with an [`Outcome`].

use std::sync::Arc;
use std::time::Duration;

use actix::{AsyncContext, Context};
use tidewater_provider::{Instance, Launching};
use tokio::time::Instant;

use super::reloads::hand_over_order;
use super::{Orchestrator, Outcome};
use crate::actors::provider::Launch;
use crate::actors::removal::{self, Halt, Job, Remover};
use crate::clock::between;
use crate::cluster::{NodeEdit, Permission};
use crate::names::RELEASED_VOLUMES;
use crate::plan::{Cleanup, Fate, Keep, Mark, MarkChange, Purchase, Removal, VolumeHold};
use crate::planner::claim_of;
use crate::report::Planned;
use crate::{Happening, InstanceRef, Memory, OpenOrder, Plan};

/// A permission that a plan wishes for is asked about again after this long, in case it has been granted.
const ASK_AGAIN: Duration = Duration::from_mins(5);
/// A mark that the watch does not show is made again after this long.
const MARK_AGAIN: Duration = Duration::from_mins(2);
/// A host name has 63 characters, of which a dash and sixteen digits are ours.
const LONGEST_NAME_STEM: usize = 46;

impl Orchestrator {
    /// Returns false if the plan is dropped, because a pause or a shutdown has overtaken it.
    pub(super) fn carry_out(
        &mut self,
        plan: Plan,
        memory: Memory,
        took: Duration,
        context: &mut Context<Self>,
    ) -> bool {
        let plan = Arc::new(plan);
        let is_dry = self.shared.settings().dry_run;
        if !is_dry && plan.halt.is_none() && self.shared.may_act().is_err() {
            return false;
        }
        let earlier = self.shared.plans.borrow().clone();
        self.announce(&plan, earlier.as_deref());
        self.gauge.planned(&plan);
        self.memory = memory;
        let mut next_due = plan.next_due;
        if !is_dry {
            self.act(&plan, context);
        } else if plan.replacement.is_some() {
            // Nothing was bought, so the same move would be found again every second.
            self.memory.disruptions.clear();
            (self.memory.sweep, next_due) = (Default::default(), None);
            self.agenda.within(Duration::from_mins(1));
        }
        self.ask_about_claims(&plan, context);
        if let Some(due) = next_due {
            self.agenda.within(between(self.shared.clock.now(), due) + Duration::from_millis(1));
        }
        if let Some(reporter) = self.shared.reporter.get() {
            reporter.do_send(Planned { plan: plan.clone(), memory: Arc::new(self.memory.clone()), took });
        }
        self.shared.plans.send_replace(Some(plan));
        true
    }

    fn announce(&self, plan: &Plan, earlier: Option<&Plan>) {
        let known: std::collections::BTreeSet<_> = earlier.iter().flat_map(|earlier| &earlier.notices).collect();
        for notice in plan.notices.iter().filter(|notice| !known.contains(notice)) {
            self.shared.tell(Happening::Noticed { notice: notice.clone() });
        }
    }

    fn act(&mut self, plan: &Plan, context: &mut Context<Self>) {
        if let Some(replacement) = plan.replacement.as_ref().filter(|replacement| replacement.began == plan.at) {
            self.shared.tell(Happening::Replacing { replacement: replacement.clone() });
        }
        plan.purchases.iter().for_each(|purchase| self.buy(purchase, context));
        for InstanceRef { provider, group, offering, name, .. } in &plan.resumptions {
            let placed = plan.at;
            self.place(
                provider,
                OpenOrder { group: group.clone(), offering: offering.clone(), name: name.clone(), count: 1, placed },
                context,
            );
        }
        self.put_back_released_pods();
        self.steer_scale_in(plan);
        self.unseen_marks.retain(|_, (_, again)| Instant::now() < *again);
        plan.marks.iter().for_each(|mark| self.mark(mark, context));
        plan.removals.iter().for_each(|removal| self.remove(removal, context));
        plan.cleanups.iter().for_each(|cleanup| self.clean_up(cleanup, context));
    }

    fn buy(&mut self, purchase: &Purchase, context: &mut Context<Self>) {
        self.shared.tell(Happening::Ordering { purchase: purchase.clone() });
        let by_size = self.launches_by_size(&purchase.provider, &purchase.group);
        let (orders, count) = if by_size { (1, purchase.count) } else { (purchase.count, 1) };
        for _ in 0..orders {
            let (name, placed) = (instance_name(&purchase.group, self.rng.u64(..)), self.shared.clock.now());
            let order =
                OpenOrder { group: purchase.group.clone(), offering: purchase.offering.clone(), name, count, placed };
            self.place(&purchase.provider, order, context);
        }
    }

    pub(super) fn launches_by_size(&self, provider: &str, group: &str) -> bool {
        self.account(provider).groups.iter().any(|it| it.name == group && it.launching == Launching::BySize)
    }

    fn place(&mut self, provider: &str, order: OpenOrder, context: &mut Context<Self>) {
        let groups = self.account(provider).groups;
        let (Some(link), Some(group)) =
            (self.shared.providers().named(provider).cloned(), groups.iter().find(|it| it.name == order.group))
        else {
            return;
        };
        let launch = Launch {
            group: order.group.clone(),
            offering: order.offering.clone(),
            name: order.name.clone(),
            count: order.count,
            max: group.max,
            cluster: self.view.cluster_id.clone().unwrap_or_default(),
            provision_time: group.options.provision_time.unwrap_or(self.shared.settings().health.provision_time),
        };
        self.memory.group(&order.group).first_order.get_or_insert(order.placed);
        self.orders.push(order.clone());
        let (shared, provision_time) = (self.shared.clone(), launch.provision_time);
        self.spawn(context, async move {
            let result = link.launch(launch).await;
            hand_over_order(&shared, &link, &order.group, provision_time).await;
            Outcome::Order { result, provider: link.name, order }
        });
    }

    fn mark(&mut self, Mark { node, change }: &Mark, context: &mut Context<Self>) {
        let now = self.shared.clock.now();
        let edit = match change {
            MarkChange::Unneeded => NodeEdit::MarkUnneeded(now),
            MarkChange::Needed => NodeEdit::MarkNeeded,
            MarkChange::UndoRemoval => NodeEdit::UndoRemoval,
            MarkChange::RetryPods => NodeEdit::RetryPods(now),
            MarkChange::EndRetry => NodeEdit::EndRetry,
            MarkChange::CallOff => {
                let call_off = Halt::CallOff("a pending pod has no other node to go to");
                return self.removals.get(node).map_or((), |(_, remover)| remover.do_send(call_off));
            }
        };
        if self.marks.contains_key(node) {
            return;
        }
        // While a watch is silent, every plan asks for the same mark.
        if let Some((_, again)) = self.unseen_marks.get(node).filter(|(made, _)| made == change) {
            return self.agenda.within(again.saturating_duration_since(Instant::now()));
        }
        self.unseen_marks.insert(node.clone(), (*change, Instant::now() + MARK_AGAIN));
        self.marks.insert(node.clone(), *change);
        let mut edits = if *change == MarkChange::UndoRemoval { self.unfinished_releases(node) } else { Vec::new() };
        edits.push(edit);
        let (shared, turns, node, change) = (self.shared.clone(), self.node_edits.clone(), node.clone(), *change);
        self.spawn(context, async move {
            let _turn = turns.acquire().await;
            let mut result = Ok(());
            for edit in &edits {
                if result.is_ok() && shared.may_write() {
                    result = shared.cluster.edit_node(&node, edit).await;
                }
            }
            Outcome::Mark { node, change, result }
        });
    }

    /// Takes back the consents that a removal recorded on its Node, for the claims that it did not get to delete.
    fn unfinished_releases(&self, node: &str) -> Vec<NodeEdit> {
        let snapshot = &self.view.snapshot;
        let recorded = snapshot.node_id(node).and_then(|id| snapshot.node(id).annotations.get(RELEASED_VOLUMES));
        let is_claimed = |name: &&str| {
            let claim = snapshot.volume(name).and_then(|volume| claim_of(snapshot, volume));
            claim.is_some_and(|claim| claim.metadata.deletion_timestamp.is_none())
        };
        let names = recorded.into_iter().flat_map(|names| names.split(','));
        names.filter(is_claimed).map(|name| NodeEdit::RetainVolume(name.to_owned())).collect()
    }

    fn remove(&mut self, removal: &Removal, context: &mut Context<Self>) {
        // An undo that is still on its way would take the new taint off.
        if self.marks.get(&removal.node) == Some(&MarkChange::UndoRemoval) {
            return self.agenda.routine();
        }
        let (Some(provider), Some(mut instance)) =
            (self.shared.providers().named(&removal.instance.provider).cloned(), self.instance(&removal.instance))
        else {
            return self.agenda.routine();
        };
        // Some providers know an instance only by its Node.
        let snapshot = &self.view.snapshot;
        if let Some(node) = snapshot.node_id(&removal.node).map(|id| snapshot.node(id)) {
            [instance.node_labels, instance.node_annotations] = [&node.labels, &node.annotations]
                .map(|pairs| pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect());
        }
        instance.name.clone_from(&removal.node);

        self.shared.tell(Happening::Removing { removal: removal.clone() });
        let (orchestrator, shared) = (context.address(), self.shared.clone());
        let remover = Remover::start(Job {
            removal: removal.clone(),
            instance,
            provider,
            orchestrator,
            settings: shared.settings(),
            shared,
            has_evicted: false.into(),
        });
        self.removals.insert(removal.node.clone(), (!removal.moves.is_empty(), remover));
    }

    fn clean_up(&mut self, cleanup: &Cleanup, context: &mut Context<Self>) {
        let (Some(link), Some(instance)) =
            (self.shared.providers().named(&cleanup.instance.provider).cloned(), self.instance(&cleanup.instance))
        else {
            return self.agenda.routine();
        };
        self.cleanups.insert(cleanup.instance.key());
        let (shared, orchestrator, cleanup) = (self.shared.clone(), context.address(), cleanup.clone());
        let vacated = self.memory.vacated.get(&cleanup.instance.key());
        let node = vacated.map_or(&instance.name, |vacated| &vacated.node).clone();
        let owner = instance.owner.clone();
        self.spawn(context, async move {
            let last_look =
                async || removal::look_before_cleanup(&shared, &orchestrator, &cleanup, &node, &owner).await;
            let result = async {
                last_look().await?;
                link.terminate(instance, last_look).await
            }
            .await;
            Outcome::Cleanup(Box::new(cleanup), result)
        });
    }

    /// The permission may be granted for single namespaces, or after the start.
    fn ask_about_claims(&mut self, plan: &Plan, context: &mut Context<Self>) {
        for node in &plan.nodes {
            let Fate::Kept(Keep::Volume { claim: Some(claim), hold: VolumeHold::NoPermission, .. }) = &node.fate else {
                continue;
            };
            self.agenda.within(ASK_AGAIN);
            let namespace = claim.namespace.to_string();
            if self.claim_namespaces.get(&namespace).is_none_or(|(asked, _)| asked.elapsed() >= ASK_AGAIN) {
                self.claim_namespaces.insert(namespace.clone(), (Instant::now(), false));
                let cluster = self.shared.cluster.clone();
                self.spawn(context, async move {
                    let allowed = cluster.allows(&Permission::delete_claims(Some(&namespace))).await.unwrap_or(false);
                    Outcome::MayDeleteClaims { namespace, allowed }
                });
            }
        }
    }

    fn instance(&self, reference: &InstanceRef) -> Option<Instance> {
        self.account(&reference.provider).instances().find(|instance| instance.id == reference.id).cloned()
    }

    pub(super) fn spawn(&mut self, context: &Context<Self>, work: impl Future<Output = Outcome> + 'static) {
        let orchestrator = context.address();
        self.tasks.spawn(async move { orchestrator.do_send(work.await) });
    }
}

/// `<group>-<hex digits>`, as Cluster Autoscaler names its servers, made fit for a host name.
fn instance_name(group: &str, number: u64) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c.to_ascii_lowercase() } else { '-' };
    let stem: String = group.chars().map(plain).take(LONGEST_NAME_STEM).collect();
    format!("{}-{number:016x}", stem.trim_matches(['-', '.'])).trim_start_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_group_gives_a_host_name() {
        assert_eq!(instance_name("Pool_A", 255), "pool-a-00000000000000ff");
        assert_eq!(instance_name("é", 1), "0000000000000001");
        assert_eq!(instance_name(&"x".repeat(99), 1).len(), 63);
    }
}

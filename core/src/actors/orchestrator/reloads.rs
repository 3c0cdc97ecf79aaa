//! What the orchestrator keeps that depends on the settings.

use std::sync::Arc;
use std::time::Duration;

use actix::{AsyncContext, Context};
use futures::StreamExt;
use tidewater_sim::Key;
use tokio::time::{Instant, sleep};

use super::{AT_ONCE, HEARTBEAT, Input, Orchestrator, PROVIDER_PATIENCE};
use crate::actors::Shared;
use crate::actors::provider::{Link, SETTLING_TIME};
use crate::cluster::Permission;
use crate::names::PRIORITY_CONFIG_MAP;
use crate::permissions;
use crate::settings::ExpanderName;

impl Orchestrator {
    /// Catches up with a reload, if there has been one.
    pub(super) fn follow_reload(&mut self, context: &mut Context<Self>) {
        let in_effect = self.shared.in_effect();
        if Arc::ptr_eq(&in_effect, &self.followed) {
            return;
        }
        self.followed = in_effect;
        self.memory.forget_misconfigurations();
        self.relisting_ends = Instant::now() + PROVIDER_PATIENCE;
        self.follow_settings(context);
        self.beat();
    }

    /// Starts and stops the timers and watches that the settings call for.
    pub(super) fn follow_settings(&mut self, context: &mut Context<Self>) {
        let (settings, missing) = (&self.followed.settings, &self.followed.missing);
        self.may_delete_claims =
            !settings.dry_run && missing.iter().all(|it| it.permission != Permission::delete_claims(None));

        for kind in permissions::watched_kinds(missing, settings) {
            if self.view.expect(kind) {
                let changes = self.shared.cluster.watch(kind).map(move |change| Input::Watched(kind, change));
                context.add_stream(changes.chain(futures::stream::pending()));
            }
        }

        let interval = HEARTBEAT.min(settings.health.max_inactivity / 2).max(AT_ONCE);
        if let Some(earlier) = self.heartbeat.replace(context.run_interval(interval, |this, _| this.beat())) {
            context.cancel_future(earlier);
        }

        if !settings.scale_up.expanders.contains(&ExpanderName::Priority) {
            self.priorities_watch.take().into_iter().for_each(|watch| _ = context.cancel_future(watch));
            self.priorities = Some(None);
        } else if self.priorities_watch.is_none() {
            let versions = self.shared.cluster.watch_config_map(&Key::new(&settings.namespace, PRIORITY_CONFIG_MAP));
            // The end of a stream would stop the actor.
            let versions = versions.map(Input::Priorities).chain(futures::stream::pending());
            (self.priorities_watch, self.priorities) = (Some(context.add_stream(versions)), None);
        }
    }

    /// A provider that a reload has brought gets a moment to list its instances, or a plan would buy from another.
    pub(super) fn waits_for_relisting(&mut self) -> bool {
        let waits = Instant::now() < self.relisting_ends && self.shared.providers().0.iter().any(Link::awaits_listing);
        if waits {
            self.agenda.within(self.relisting_ends.saturating_duration_since(Instant::now()));
        }
        waits
    }
}

/// If a reload has moved a group to another provider while an order for it was out, only the first knows what the
/// order added. So it stays open until the other has listed that, or for `most`.
pub(super) async fn hand_over_order(shared: &Shared, orderer: &Link, group: &str, most: Duration) {
    let heir = || {
        let has_group = |link: &&Link| {
            shared.accounts.get(&link.name).is_some_and(|account| account.groups.iter().any(|it| it.name == group))
        };
        shared.providers().0.iter().find(has_group).filter(|link| !link.shares_actor_with(orderer)).cloned()
    };
    let began = Instant::now();
    while let Some(heir) = heir() {
        sleep(SETTLING_TIME).await;
        if heir.refresh(Duration::ZERO).await.is_ok() || began.elapsed() >= most {
            return;
        }
    }
}

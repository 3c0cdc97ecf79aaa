//! New settings for the running replicas, and the referee's view of them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use tidewater_core::{Happening, Reload, Settings};
use tidewater_provider::Provider;

use super::link::{Link, LinkedProvider};
use super::{PROVISION_TIME, Replica, Rig, mins, secs, sleep};

/// What a reload does to the providers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Providers {
    Kept,
    /// Each is made anew, as after a change of token, and those of clouds that were added since are added.
    Remade,
}

#[derive(Default)]
pub struct Reloads {
    /// The clouds whose provider has another name than theirs, or has left the settings.
    names: RefCell<BTreeMap<String, Option<String>>>,
    /// The settings that a replica may still be acting on, oldest first.
    in_use: RefCell<Vec<Settings>>,
}

impl Reloads {
    pub(super) fn note_start(&self, settings: &Settings) {
        self.in_use.replace(vec![settings.clone()]);
    }
}

impl Rig {
    /// Hands every replica these settings, now and at its later starts. They must be valid, and may differ only in what
    /// needs no restart. While a cloud is down, replicas that are to remake their providers go on with the old settings.
    pub fn reload(&self, settings: Settings, providers: Providers) {
        assert_eq!(settings.validate(), Ok(()));
        self.note(format_args!("the settings are reloaded, with providers {providers:?}"));
        self.replicas().iter().for_each(|replica| replica.reload(settings.clone(), providers));
        let is_first = self.reloads.in_use.borrow().len() == 1;
        self.reloads.in_use.borrow_mut().push(settings);
        self.referee.set_reloading(true);
        self.enforce_most_lenient();
        if is_first {
            tokio::task::spawn_local(self.clone().tighten_rules());
        }
    }

    /// Gives a cloud's provider another name, or none, from the next start or reload that remakes the providers.
    pub fn rename_provider(&self, cloud: &str, name: Option<&str>) {
        self.reloads.names.borrow_mut().insert(cloud.into(), name.map(Into::into));
    }

    /// A new set of providers for one process.
    pub(super) fn make_providers(&self, link: &Link) -> Vec<(String, Arc<dyn Provider>)> {
        let names = self.reloads.names.borrow();
        let linked = |(cloud, provider): (String, _)| {
            let name = names.get(&cloud).cloned().unwrap_or(Some(cloud))?;
            Some((name, Arc::new(LinkedProvider { link: link.clone(), provider }) as _))
        };
        self.sandbox.providers().into_iter().filter_map(linked).collect()
    }

    /// What any of the settings in use allows is allowed.
    fn enforce_most_lenient(&self) {
        let lenient = self.reloads.in_use.borrow().iter().cloned().reduce(|older, mut newer| {
            let (limits, up, down) = (&mut newer.limits, &mut newer.scale_up, &mut newer.scale_down);
            limits.max_nodes = limits.max_nodes.zip(older.limits.max_nodes).map(|(a, b)| a.max(b));
            limits.max_monthly_price =
                limits.max_monthly_price.zip(older.limits.max_monthly_price).map(|(a, b)| a.max(b));
            up.expendable_priority_cutoff =
                up.expendable_priority_cutoff.max(older.scale_up.expendable_priority_cutoff);
            up.backoff.initial = up.backoff.initial.min(older.scale_up.backoff.initial);
            down.system_pod_hold_time = down.system_pod_hold_time.min(older.scale_down.system_pod_hold_time);
            newer.drain.surge_single_replicas |= older.drain.surge_single_replicas;
            newer
        });
        self.referee.enforce(&lenient.expect("a replica was started"));
    }

    /// The older settings count until every replica has the newest and the orders from before are over. A fleet that is
    /// then above the new limits may shrink, but not grow.
    async fn tighten_rules(self) {
        let (mut known, mut old_orders_end) = (0, None);
        loop {
            sleep(secs(5)).await;
            let (count, newest) = {
                let in_use = self.reloads.in_use.borrow();
                (in_use.len(), in_use[in_use.len() - 1].clone())
            };
            let is_behind = |replica: &Replica| replica.is_behind(&newest);
            if std::mem::replace(&mut known, count) != count || self.replicas().iter().any(is_behind) {
                old_orders_end = None;
                continue;
            }
            let last_order = || self.times_of(|what| matches!(what, Happening::Ordering { .. })).pop();
            let end = *old_orders_end
                .get_or_insert_with(|| last_order().map_or(self.now(), |at| at + PROVISION_TIME + mins(5)));
            if self.now() < end {
                continue;
            }
            let allowed = self.with_room_for_the_fleet(newest.clone());
            self.referee.enforce(&allowed);
            self.referee.set_reloading(false);
            // What is left of the older settings is that room.
            known = if allowed == newest { 1 } else { 2 };
            self.reloads.in_use.replace([allowed, newest][2 - known..].to_vec());
            if known == 1 {
                return;
            }
        }
    }

    fn with_room_for_the_fleet(&self, mut settings: Settings) -> Settings {
        let (fleet, limits) = (self.referee.fleet(), &mut settings.limits);
        limits.max_nodes = limits.max_nodes.map(|most| most.max(self.referee.count_nodes(&fleet) as u32));
        limits.max_monthly_price = limits.max_monthly_price.map(|most| most.max(self.referee.price_of(&fleet)));
        settings
    }
}

/// A reload that leaves exactly these providers, of all that have had these names.
pub(super) fn reload_of(settings: Settings, names: &[String], providers: &[(String, Arc<dyn Provider>)]) -> Reload {
    let emptied = names.iter().fold(Reload::new(settings), Reload::without_provider);
    providers.iter().fold(emptied, |reload, (name, provider)| reload.shared_provider(name, provider.clone()))
}

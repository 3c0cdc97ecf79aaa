//! New settings for a running autoscaler, and what became of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use tidewater_provider::Provider;

use crate::settings::InvalidSettings;
use crate::{Error, Settings};

/// What [`Handle::reload`](crate::Handle::reload) is to put into effect. Providers that it does not name stay.
#[must_use]
pub struct Reload {
    pub(crate) settings: Settings,
    /// `None` removes the provider of that name.
    pub(crate) providers: BTreeMap<String, Option<Arc<dyn Provider>>>,
    pub(crate) may_disable: BTreeSet<String>,
    pub(crate) outcome: Reloaded,
}

impl Reload {
    /// These settings, in place of all that are in effect.
    pub fn new(settings: Settings) -> Self {
        Self { settings, providers: BTreeMap::new(), may_disable: BTreeSet::new(), outcome: Reloaded::default() }
    }

    /// Adds a provider, or replaces the one of that name. A replacement should be for the same account.
    pub fn provider(self, name: impl Into<String>, provider: impl Provider) -> Self {
        self.shared_provider(name, Arc::new(provider))
    }

    /// The same, for one that others hold too.
    pub fn shared_provider(mut self, name: impl Into<String>, provider: Arc<dyn Provider>) -> Self {
        self.providers.insert(name.into(), Some(provider));
        self
    }

    /// Removes a provider. Its instances are left as they are.
    pub fn without_provider(mut self, name: impl Into<String>) -> Self {
        self.providers.insert(name.into(), None);
        self
    }

    /// Says that a group is meant to lose all its offerings. Otherwise that is taken for a mistake, and refused.
    pub fn disabling(mut self, group: impl Into<String>) -> Self {
        self.may_disable.insert(group.into());
        self
    }

    /// Names a setting of the host's own that changes with these, so that it is reported with them.
    pub fn changing(mut self, key: impl Into<String>) -> Self {
        self.outcome.changed.push(key.into());
        self
    }

    /// The same, for one that the host cannot change without a restart.
    pub fn needing_restart(mut self, key: impl Into<String>) -> Self {
        self.outcome.needs_restart.push(key.into());
        self
    }

    /// Puts back the settings that only a start can change, and notes the keys of all that differ.
    pub(crate) fn compare_with(&mut self, running: &Settings) -> Result<(), InvalidSettings> {
        // Applying the rest would act on settings that were meant only to be tried.
        if self.settings.dry_run && !running.dry_run {
            let problem = "turning it on needs a restart, and nothing that comes with it is applied before that";
            return Err(InvalidSettings(vec![("dry_run", problem.to_owned())]));
        }
        let Settings { cluster_id, namespace, dry_run, leader_election, reporting, .. } = running.clone();
        let possible = Settings { cluster_id, namespace, dry_run, leader_election, reporting, ..self.settings.clone() };
        self.outcome.needs_restart.extend(differing_keys(&possible, &self.settings));
        self.outcome.changed.extend(differing_keys(running, &possible));
        self.settings = possible;
        Ok(())
    }
}

/// Settings that are now in effect. It names them by their dotted keys, and holds no value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reloaded {
    /// What has changed. A provider that was added, replaced or removed is `providers.NAME`.
    pub changed: Vec<String>,
    /// What was to change too, and keeps its value until a restart.
    pub needs_restart: Vec<String>,
}

impl fmt::Display for Reloaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.changed[..] {
            [] => f.write_str("reloaded the settings; nothing has changed")?,
            changed => write!(f, "reloaded the settings; changed: {}", changed.join(", "))?,
        }
        match &self.needs_restart[..] {
            [] => Ok(()),
            waiting => write!(f, "; a restart is needed for: {}", waiting.join(", ")),
        }
    }
}

/// Why new settings are not in effect. None of them is, and the last good ones hold.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReloadError {
    /// They are wrong.
    #[error(transparent)]
    Refused(Error),
    /// Newer ones came while these were being checked.
    #[error("newer settings have taken their place")]
    Superseded,
    /// The autoscaler has stopped.
    #[error("the autoscaler has stopped")]
    Stopped,
}

fn differing_keys(one: &Settings, other: &Settings) -> Vec<String> {
    fn collect(key: &str, one: &Value, other: &Value, keys: &mut Vec<String>) {
        match (one.as_object(), other.as_object()) {
            (Some(ones), Some(others)) => {
                for name in ones.keys().chain(others.keys()).collect::<BTreeSet<_>>() {
                    collect(format!("{key}.{name}").trim_start_matches('.'), &one[name], &other[name], keys);
                }
            }
            _ => keys.extend((one != other).then(|| key.to_owned())),
        }
    }
    let [one, other] = [one, other].map(|settings| serde_json::to_value(settings).unwrap_or_default());
    let mut keys = Vec::new();
    collect("", &one, &other, &mut keys);
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_needs_a_restart_is_named_and_keeps_its_value() {
        let running = Settings { dry_run: true, ..Settings::default() };
        let mut wanted = Settings { namespace: "elsewhere".into(), ..Settings::default() };
        (wanted.limits.cores.max, wanted.leader_election.enabled) = (Some(8), false);
        let mut reload = Reload::new(wanted.clone());
        reload.compare_with(&running).unwrap();
        assert_eq!(reload.outcome.changed, ["limits.cores.max"]);
        assert_eq!(reload.outcome.needs_restart, ["dry_run", "leader_election.enabled", "namespace"]);
        assert_eq!(reload.settings, Settings { limits: wanted.limits, ..running });
    }

    #[test]
    fn settings_that_are_meant_for_a_dry_run_are_not_acted_on() {
        let mut reload = Reload::new(Settings { dry_run: true, ..Settings::default() });
        assert!(reload.compare_with(&Settings::default()).unwrap_err().to_string().starts_with("dry_run: "));
    }
}

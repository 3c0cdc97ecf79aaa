//! Settings for one group, of whichever provider.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidewater_base::duration;

use super::{Pace, Rotation, Scheduled, Settings, Window};

/// What one group has in place of the installation's settings. `None` leaves those.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupSettings {
    /// The group's name, as `plan` shows it.
    pub name: String,
    /// See [`Rotation::replace_outdated`].
    pub replace_outdated: Option<bool>,
    /// See [`Rotation::max_node_age`]. Zero means no limit.
    #[serde(with = "duration::optional")]
    pub max_node_age: Option<Duration>,
    /// See [`Rotation::pace`].
    pub pace: Option<Pace>,
    /// See [`Rotation::windows`].
    pub windows: Option<Vec<Window>>,
    /// Its bounds and headroom by the clock.
    pub schedule: Vec<Scheduled>,
}

impl Settings {
    /// The settings that name a group.
    pub fn group(&self, name: &str) -> Option<&GroupSettings> {
        self.groups.iter().find(|group| group.name == name)
    }

    /// Whether the outdated nodes of a group are replaced.
    pub(crate) fn replaces_outdated(&self, group: &str) -> bool {
        self.group(group).and_then(|own| own.replace_outdated).unwrap_or(self.rotation.replace_outdated)
    }

    /// How the nodes of a group are replaced.
    pub fn rotation_of(&self, group: &str) -> Rotation {
        let (usual, own) = (self.rotation.clone(), self.group(group).cloned().unwrap_or_default());
        Rotation {
            replace_outdated: self.replaces_outdated(group),
            max_node_age: own.max_node_age.or(usual.max_node_age).filter(|age| !age.is_zero()),
            pace: own.pace.unwrap_or(usual.pace),
            windows: own.windows.unwrap_or(usual.windows),
            ..usual
        }
    }
}

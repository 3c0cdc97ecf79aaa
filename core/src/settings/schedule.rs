//! A group's size by the clock.

use serde::{Deserialize, Serialize};
use tidewater_provider::{Headroom, Quantity};

use super::Window;

/// What a group has in place of its own bounds and headroom while a window is open.
///
/// Where several are open, each value comes from the last in the list that sets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scheduled {
    /// When it holds.
    pub window: Window,
    /// The group's minimum.
    pub min: Option<u32>,
    /// The group's maximum.
    pub max: Option<u32>,
    /// The group's spare room.
    pub headroom: Option<Headroom>,
}

impl Scheduled {
    /// What is wrong with it, whatever its group.
    pub(super) fn problems(&self) -> impl Iterator<Item = &'static str> {
        let Headroom { slots, cpu, memory, .. } = self.headroom.clone().unwrap_or_default();
        let (is_empty, zero) = (self.min.or(self.max).is_none() && self.headroom.is_none(), Quantity::default());
        let rules = [
            (is_empty, "sets nothing: give it min, max or headroom"),
            (self.min.zip(self.max).is_some_and(|(min, max)| min > max), "has a minimum above its maximum"),
            (cpu < zero || memory < zero, "has a negative headroom"),
            (slots > 0 && cpu == zero && memory == zero, "has headroom slots of no size: set cpu or memory"),
        ];
        rules.into_iter().filter(|(is_broken, _)| *is_broken).map(|(_, problem)| problem)
    }
}

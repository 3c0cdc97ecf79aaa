//! A group's size by the clock.

use serde::{Deserialize, Serialize};
use tidewater_provider::Headroom;

use super::Window;

/// What a group has in place of its own bounds and headroom while a window is open.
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

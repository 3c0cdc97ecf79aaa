//! What a plan or a second look starts from.

use std::borrow::Cow;

use tidewater_sim::Snapshot;

use super::retired;
use crate::planner::schedule::Outlooks;
use crate::{Settings, Situation};

/// The planner's inputs, with the groups as schedules and retirements make them.
pub struct Givens<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) situation: Cow<'a, Situation>,
    pub(super) settings: &'a Settings,
    pub(super) outlooks: Outlooks,
}

impl<'a> Givens<'a> {
    pub fn new(snapshot: &'a Snapshot, situation: &'a Situation, settings: &'a Settings) -> Self {
        // These come first, so that a group that has left the settings stays retired whatever schedule still names it.
        let outlooks = Outlooks::new(situation, settings);
        Self { snapshot, situation: retired::add_groups(situation, snapshot, settings), settings, outlooks }
    }
}

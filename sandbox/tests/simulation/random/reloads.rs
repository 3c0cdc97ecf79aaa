//! Settings that change in the middle of the storm, in some seeds.

use fastrand::Rng;
use tidewater_core::Settings;

use super::setup::{self, Setup};
use super::{Dice, rotation};
use crate::rig::{Providers, Rig, sleep};

/// Runs for as long as the storm does.
pub async fn stir(rig: Rig, first: Settings, groups: Vec<tidewater_provider::Group>, mut dice: Rng) {
    loop {
        sleep(dice.seconds(0..2400)).await;
        let mut next = Settings {
            leader_election: first.leader_election.clone(),
            reporting: first.reporting.clone(),
            groups: first.groups.clone(),
            ..setup::random_settings(&mut dice)
        };
        rotation::choose_settings(&mut next, &groups, &mut dice);
        // An age limit keeps a fleet busy for ever, so only the storm has one.
        next.rotation.max_node_age = dice.one_in(4).then(|| dice.seconds(1200..7200));
        rig.note(format_args!("{next:?}"));
        rig.reload(next, dice.pick(&[Providers::Kept, Providers::Remade]));
    }
}

/// Goes back to the settings that the seed began with.
pub fn end(rig: &Rig, setup: &Setup) {
    rig.reload(setup.settings.clone(), Providers::Kept);
}

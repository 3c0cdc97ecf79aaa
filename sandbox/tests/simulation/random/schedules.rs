//! Random schedules. Their windows lie in the first hours, so that the calm after them can come to rest.

use std::time::Duration;

use fastrand::Rng;
use tidewater_core::settings::{GroupSettings, Scheduled};
use tidewater_provider::{Headroom, Quantity};

use super::Dice;
use super::setup::Setup;
use crate::rig::{Rig, mins, secs, sleep};

/// Zones with their offsets in minutes at the start, which is a Monday's midnight in UTC.
const ZONES: [(&str, u32); 3] = [("", 0), ("Europe/Berlin", 60), ("Asia/Kathmandu", 345)];
/// After this much calm, no back-off excuses a group that is below its minimum.
const RECOVERY: Duration = mins(100);

/// Gives some groups of some seeds a schedule.
pub fn add(rig: &Rig, setup: &mut Setup, dice: &mut Rng) {
    if !dice.one_in(3) {
        return;
    }
    for group in &setup.groups {
        let schedule: Vec<_> = (0..dice.u32(..4)).map(|_| random_entry(dice)).collect();
        for Scheduled { window, min, max, headroom } in &schedule {
            rig.note(format_args!("{} on {window}: {min:?}..{max:?} {headroom:?}", group.name));
        }
        match setup.settings.groups.iter_mut().find(|own| own.name == group.name) {
            Some(own) => own.schedule = schedule,
            None if schedule.is_empty() => {}
            None => {
                setup.settings.groups.push(GroupSettings { name: group.name.clone(), schedule, ..Default::default() })
            }
        }
    }
}

fn random_entry(dice: &mut Rng) -> Scheduled {
    let (zone, offset) = dice.pick(&ZONES);
    let (from, longest) = (offset + dice.u32(..180), dice.pick(&[10, 90, 300]));
    let time = |minutes: u32| format!("{:02}:{:02}", minutes / 60, minutes % 60);
    let window = format!("Mon {}-{} {zone}", time(from), time(from + dice.u32(1..longest))).parse().unwrap();
    let (min, slot) = (dice.u32(..5), Quantity::from_units(1));
    let (min, max, headroom) = match dice.u32(..6) {
        0 | 1 => (Some(min), None, None),
        2 => (Some(min), Some(min + dice.u32(..6)), None),
        3 => (None, Some(dice.u32(..3)), None),
        4 => (None, None, Some(Headroom { nodes: dice.u32(..3), ..Headroom::default() })),
        _ => (None, None, Some(Headroom { slots: dice.u32(1..6), cpu: slot, ..Headroom::default() })),
    };
    Scheduled { window, min, max, headroom }
}

/// Waits, after the storm, until the last window has closed. Meanwhile each scheduled minimum must be met if it can be.
pub async fn outlast(rig: &Rig, setup: &Setup) {
    let recovered = rig.now() + RECOVERY;
    let is_left = |entry: &Scheduled| entry.window.opens_in(rig.now()) < mins(180);
    while setup.settings.groups.iter().flat_map(|own| &own.schedule).any(is_left) {
        sleep(mins(10)).await;
        for group in setup.groups.iter().filter(|_| rig.now() >= recovered) {
            let sets_min = |own: &GroupSettings| own.schedule.iter().any(|entry| entry.min.is_some());
            let is_asked = setup.settings.group(&group.name).is_some_and(sets_min);
            let min = rig.referee.bounds(group, rig.now(), rig.now())[0].0 as usize;
            let is_short = || {
                let size = rig.referee.fleet().iter().filter(|server| server.group == group.name).count();
                size < min && group.offerings.iter().any(|offering| rig.referee.may_buy(group, offering))
            };
            // A server that has just gone is given a moment to be replaced.
            if is_asked && is_short() {
                sleep(secs(90)).await;
                let has_lapsed = (rig.referee.bounds(group, rig.now(), rig.now())[0].0 as usize) < min;
                rig.referee
                    .require(has_lapsed || !is_short(), || format!("{} is below its scheduled minimum", group.name));
            }
        }
    }
}

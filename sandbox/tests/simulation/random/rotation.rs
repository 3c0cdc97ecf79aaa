//! Rotation in some seeds: its settings, what sets it off, and what must have come of it in the calm.

use fastrand::Rng;
use tidewater_core::plan::{Keep, NodeState, Snag, Turn};
use tidewater_core::settings::GroupSettings;
use tidewater_core::{Plan, Settings};
use tidewater_provider::Group;
use tidewater_sandbox::START;
use tokio::task::JoinSet;

use super::Dice;
use super::setup::Setup;
use crate::rig::{DEADLOCK, Rig, sleep, workloads_on};

pub fn choose_settings(settings: &mut Settings, groups: &[Group], dice: &mut Rng) {
    if !dice.one_in(3) {
        return;
    }
    let rotation = &mut settings.rotation;
    rotation.replace_outdated = !dice.one_in(3);
    rotation.created_before = dice.one_in(4).then(|| START + dice.seconds(0..7200));
    rotation.sicknesses = vec![format!("{DEADLOCK}:{}", dice.pick(&["0s", "2m", "10m"])).parse().unwrap()];
    rotation.pace = dice.pick(&["1", "1", "2", "50%"]).parse().unwrap();
    let windows = ["02:20-04:10 Europe/Berlin", "00:30-00:50", "01:00-23:00"];
    rotation.windows.extend(dice.one_in(4).then(|| dice.pick(&windows).parse().unwrap()));
    let name = dice.pick(groups).name;
    if dice.one_in(4) && settings.group(&name).is_none() {
        settings.groups.push(GroupSettings { name, replace_outdated: Some(dice.bool()), ..GroupSettings::default() });
    }
}

/// Does one thing. A seed without the settings sees some of it too, since none but a request may then replace a node.
pub fn strike(rig: &Rig, setup: &Setup, dice: &mut Rng, cures: &mut JoinSet<()>) {
    if !dice.one_in(if setup.settings.rotation.sicknesses.is_empty() { 60 } else { 6 }) {
        return;
    }
    let (group, node) = (dice.pick(&setup.groups).name, dice.choice(rig.sandbox.nodes()));
    let cloud = setup.clouds[usize::from(group.starts_with('b'))].clone();
    match (dice.u32(..8), node) {
        (0 | 1, Some(node)) => rig.ask_for(&node.metadata.name),
        (2 | 3, Some(node)) => rig.sicken(&node.metadata.name),
        (4, _) => {
            let (rig, image, time) = (rig.clone(), rig.revise_badly(&cloud, &group), dice.seconds(60..3600));
            cures.spawn_local(async move {
                sleep(time).await;
                drop(image);
                rig.revise(&cloud, &group);
            });
        }
        _ => rig.revise(&cloud, &group),
    }
}

/// Every node that is due and still there has a reason to be.
pub fn judge(rig: &Rig, plan: &Plan) {
    for server in rig.referee.fleet().iter().filter(|server| rig.referee.is_due(server, None)) {
        let name = &server.name;
        if plan.node(name).is_none_or(|node| node.state != NodeState::Ready) || rig.referee.is_untouchable(name) {
            continue;
        }
        let has_pods = rig.sandbox.cluster().with(|store| workloads_on(name, store).next().is_some());
        let turn = plan.rotations.iter().find_map(|rotation| rotation.step(name)).map(|step| &step.turn);
        let has_reason = match turn {
            Some(Turn::Queued(at)) => *at > rig.now(),
            Some(Turn::Blocked(Snag::Kept(Keep::NoRoom { .. }) | Snag::Waits(_))) => has_pods,
            Some(Turn::Blocked(_)) => true,
            _ => false,
        };
        rig.referee.require(has_reason, || format!("a node that is due stays: {name}, {turn:?}"));
    }
}

//! Random clouds, machines, settings and bystanders.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tidewater_core::Settings;
use tidewater_core::names::SCALE_DOWN_DISABLED;
use tidewater_core::settings::ExpanderName;
use tidewater_provider::{Effect, Group, Headroom, Instance, Launching, Offering, Owner, Quantity, Taint};
use tidewater_sandbox::{Boot, Machine, Workload};
use tidewater_simulated::SimulatedCloud;

use super::Dice;
use crate::rig::catalogue::{fallback, group, offering};
use crate::rig::{self, Rig, hours, mins, secs, sleep};

pub const ZONES: [&str; 2] = ["east", "west"];
pub const RESERVED: &str = "reserved";
/// A label that only an operator gives.
pub const SPECIAL: &str = "special";
const TYPES: [(&str, i64, f64); 5] =
    [("s", 2, 5.0), ("m", 4, 8.5), ("l", 8, 16.0), ("dear-s", 2, 19.0), ("dear-m", 4, 35.5)];

pub struct Setup {
    pub clouds: Vec<SimulatedCloud>,
    pub groups: Vec<Group>,
    pub settings: Settings,
    pub quirks: Arc<BTreeMap<String, Quirk>>,
}

/// How all of a group's machines differ from what is promised.
#[derive(Clone, Debug)]
pub enum Quirk {
    Boots(Duration),
    LateLabels,
    LessMemory,
    NoPoolLabel,
    UndeclaredTaint(Duration),
    ProviderId(&'static str),
    Lingers(Duration),
}

impl Quirk {
    pub fn apply(&self, machine: &mut Machine) {
        match self {
            Self::Boots(time) => machine.boot = Boot::taking(*time),
            Self::LateLabels => machine.boot.drivers += mins(2),
            Self::LessMemory => {
                let memory = machine.template.allocatable.get_mut("memory").unwrap();
                *memory = Quantity::from_units(memory.units() / 10 * 7);
            }
            Self::NoPoolLabel => drop(machine.template.labels.remove("pool")),
            Self::UndeclaredTaint(time) => {
                machine.startup_taint = Some((Taint::new("agent-not-ready", "", Effect::NoSchedule), *time));
            }
            Self::ProviderId(id) => machine.provider_id = id.replace("{}", &machine.name),
            Self::Lingers(time) => machine.lingers = *time,
        }
    }
}

pub async fn build(rig: &Rig, dice: &mut Rng) -> Setup {
    let (mut clouds, mut groups) = (Vec::new(), Vec::new());
    for name in ["a", "b"].into_iter().take(if dice.one_in(3) { 2 } else { 1 }) {
        let launching = if dice.one_in(3) { Launching::BySize } else { Launching::ByName };
        let own: Vec<_> = (0..dice.u32(1..=3)).map(|n| random_group(&format!("{name}{n}"), launching, dice)).collect();
        clouds.push(rig.add_cloud(name, own.clone()));
        groups.extend(own);
    }
    let quirks: Arc<BTreeMap<_, _>> = Arc::new(groups.iter().map(|group| (group.name.clone(), quirk(dice))).collect());
    let of_groups = quirks.clone();
    rig.sandbox.on_boot(move |instance, machine| of_groups[&instance.group].apply(machine));
    let setup = Setup { clouds, groups, settings: random_settings(dice), quirks };
    describe(rig, &setup);
    add_bystanders(rig, &setup, dice).await;
    for _ in 0..if setup.settings.leader_election.enabled { 2 } else { 1 } {
        rig.start(setup.settings.clone());
    }
    setup
}

fn random_offering(dice: &mut Rng) -> Offering {
    let (name, cores, monthly) = dice.pick(&TYPES);
    offering(name, dice.pick(&ZONES), cores, monthly)
}

fn random_group(name: &str, launching: Launching, dice: &mut Rng) -> Group {
    let mut offerings = vec![random_offering(dice)];
    for _ in 0..if launching == Launching::ByName && dice.bool() { 2 } else { 0 } {
        let other = if dice.one_in(3) { random_offering(dice) } else { fallback(random_offering(dice)) };
        if offerings.iter().all(|earlier| earlier.id != other.id) {
            offerings.push(other);
        }
    }
    if dice.one_in(6) {
        let taint = Taint::new(RESERVED, "", Effect::NoSchedule);
        offerings.iter_mut().for_each(|offering| offering.template.taints.push(taint.clone()));
    }
    let slot = Headroom { cpu: Quantity::from_units(1), memory: Quantity::from_units(1 << 30), ..Headroom::default() };
    let headroom = match dice.u32(..10) {
        0 => Headroom { nodes: 1, ..Headroom::default() },
        1 => Headroom { slots: dice.u32(1..5), ..slot },
        _ => Headroom::default(),
    };
    let (min, billing_period) = (dice.pick(&[0, 0, 0, 1, 2]), dice.bool().then_some(hours(1)));
    Group { min, launching, billing_period, headroom, ..group(name, dice.u32(2..8), offerings) }
}

fn quirk(dice: &mut Rng) -> Quirk {
    match dice.u32(..14) {
        0 => Quirk::LateLabels,
        1 => Quirk::LessMemory,
        2 => Quirk::NoPoolLabel,
        3 => Quirk::UndeclaredTaint(dice.seconds(70..400)),
        4 => Quirk::ProviderId(dice.pick(&["", "k3s://{}"])),
        5 => Quirk::Lingers(dice.seconds(1..600)),
        6 => Quirk::Boots(dice.seconds(300..720)),
        _ => Quirk::Boots(dice.seconds(10..120)),
    }
}

fn random_settings(dice: &mut Rng) -> Settings {
    use ExpanderName::{Cheapest, LeastNodes, LeastWaste, MostPods, Random};
    let mut settings = rig::settings();
    settings.limits.max_nodes = dice.one_in(5).then(|| dice.u32(5..12));
    settings.limits.max_monthly_price = dice.one_in(5).then(|| f64::from(dice.u32(110..220)));
    settings.scale_up.expanders =
        vec![dice.pick(&[Cheapest, Cheapest, Cheapest, LeastWaste, LeastNodes, MostPods, Random])];
    settings.scale_up.enforce_min_size = dice.one_in(3);
    settings.scale_up.balancing.enabled = dice.one_in(5);
    settings.scale_down.unneeded_time = dice.bool().then(|| dice.seconds(10..600));
    settings.scale_down.delay_after_add = dice.pick(&[secs(0), mins(1), mins(10)]);
    settings.scale_down.utilization_threshold = dice.pick(&[0.5, 0.5, 0.8]);
    settings.scale_down.max_parallel_drains = dice.pick(&[1, 1, 3]);
    settings.scale_down.soft_taints = !dice.one_in(4);
    settings.drain.cordon = !dice.one_in(4);
    settings.consolidation.enabled = dice.one_in(3);
    let election = &mut settings.leader_election;
    election.enabled = dice.one_in(3);
    // Renewals are most of a run's work, so only some seeds have them at the default pace.
    if !dice.one_in(10) {
        (election.lease_duration, election.renew_deadline, election.retry_period) = (secs(150), secs(100), secs(30));
    }
    settings
}

fn describe(rig: &Rig, setup: &Setup) {
    for Group { name, min, max, offerings, launching, billing_period, headroom, .. } in &setup.groups {
        let kinds: Vec<_> =
            offerings.iter().map(|each| (&each.id, each.fallback, each.template.taints.len())).collect();
        let (spare, quirk) = ((headroom.nodes, headroom.slots), &setup.quirks[name]);
        rig.note(format_args!(
            "{name}: {min}..{max} {launching:?} {billing_period:?} spare {spare:?} {quirk:?} {kinds:?}"
        ));
    }
    let Settings { limits, scale_up, scale_down, consolidation, .. } = &setup.settings;
    rig.note(format_args!("{limits:?} {scale_up:?} {scale_down:?} {consolidation:?}"));
}

/// What was there before the autoscaler, much of which it must leave alone.
async fn add_bystanders(rig: &Rig, setup: &Setup, dice: &mut Rng) {
    let (cloud, group) = (&setup.clouds[0], &setup.groups[0]);
    if dice.bool() {
        rig.sandbox.deploy(Workload::daemon_set("agent").requests(100, 128));
    }
    if dice.bool() {
        let mut machine = Machine::new("hand-made", offering("m", "east", 4, 0.0).template);
        machine.template.labels.insert("hand-made".into(), "true".into());
        rig.sandbox.boot(machine);
        rig.referee.protect("hand-made");
    }
    if group.launching == Launching::BySize {
        return sleep(mins(2)).await;
    }
    for (name, owner) in [("theirs", Owner::Cluster("theirs".into())), ("unmarked", Owner::Unmarked)] {
        if dice.one_in(3) {
            cloud.add(Instance { name: name.into(), group: group.name.clone(), owner, ..Instance::default() });
            rig.referee.disown(name);
        }
    }
    let old: Vec<_> = (0..dice.u32(..3)).map(|n| rig.add_server(cloud, &group.name, &format!("old-{n}"))).collect();
    sleep(mins(15)).await;
    for server in old {
        match dice.u32(..6) {
            0 => drop(cloud.edit(&server.id, |server| server.owner = Owner::Unmarked)),
            1 => {
                cloud.edit(&server.id, |server| server.protected = true);
                rig.referee.protect(&server.name);
            }
            2 => {
                rig.edit_node(&server.name, |node| node.metadata.annotations.insert(SCALE_DOWN_DISABLED, "true"));
                rig.referee.protect(&server.name);
            }
            _ => {}
        }
    }
}

//! Random clouds, machines, settings and bystanders.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tidewater_core::Settings;
use tidewater_core::names::SCALE_DOWN_DISABLED;
use tidewater_core::settings::ExpanderName;
use tidewater_provider::{Effect, Group, Headroom, Instance, Launching, Offering, Owner, Quantity, Taint};
use tidewater_sandbox::{Boot, Machine, Scoring, Workload};
use tidewater_simulated::SimulatedCloud;

use super::Dice;
use crate::rig::catalogue::{STARTUP_TAINT, fallback, group, offering, with_drivers_zone};
use crate::rig::{self, Rig, hours, mins, secs, sleep};

pub const ZONES: [&str; 2] = ["east", "west"];
pub const RESERVED: &str = "reserved";
/// A label that only an operator gives.
pub const SPECIAL: &str = "special";
/// A label and a taint that some groups' nodes have and their templates lack.
pub const ROLE: &str = "role";
pub const DEDICATED: &str = "dedicated";
pub const COUNTS_AS_DAEMON: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
const TYPES: [(&str, i64, f64); 5] =
    [("s", 2, 5.0), ("m", 4, 8.5), ("l", 8, 16.0), ("dear-s", 2, 19.0), ("dear-m", 4, 35.5)];

pub struct Setup {
    pub clouds: Vec<SimulatedCloud>,
    pub groups: Vec<Group>,
    pub settings: Settings,
    pub quirks: Arc<BTreeMap<String, Vec<Quirk>>>,
    /// What is wrong with the next machine that boots, and with that one alone.
    pub next_flaw: Arc<Mutex<Option<Quirk>>>,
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
    ExtraLabel,
    ExtraTaint,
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
                machine.startup_taint = Some((Taint::new(STARTUP_TAINT, "", Effect::NoSchedule), *time));
            }
            Self::ProviderId(id) => machine.provider_id = id.replace("{}", &machine.name),
            Self::Lingers(time) => machine.lingers = *time,
            Self::ExtraLabel => drop(machine.template.labels.insert(ROLE.into(), "build".into())),
            Self::ExtraTaint => machine.template.taints.push(Taint::new(DEDICATED, "", Effect::NoSchedule)),
        }
    }
}

pub async fn build(rig: &Rig, dice: &mut Rng) -> Setup {
    let (mut clouds, mut groups) = (Vec::new(), Vec::new());
    for name in ["a", "b"].into_iter().take(if dice.one_in(3) { 2 } else { 1 }) {
        let launching = if dice.one_in(3) { Launching::BySize } else { Launching::ByName };
        let own = (0..dice.u32(1..=3)).map(|n| random_group(&format!("{name}{n}"), launching, dice));
        let own: Vec<_> = own.collect();
        clouds.push(rig.add_cloud(name, own.clone()));
        groups.extend(own);
    }
    let quirks = Arc::new(groups.iter().map(|group| (group.name.clone(), quirks(dice))).collect());
    let mut setup = Setup { clouds, groups, settings: random_settings(dice), quirks, next_flaw: Arc::default() };
    setup.settings.reporting.write_status = !dice.one_in(12);
    super::rotation::choose_settings(&mut setup.settings, &setup.groups, dice);
    super::schedules::add(rig, &mut setup, dice);
    install_quirks(rig, &setup);
    describe(rig, &setup);
    add_surroundings(rig, dice);
    add_bystanders(rig, &setup, dice).await;
    for _ in 0..if setup.settings.leader_election.enabled { 2 } else { 1 } {
        rig.start(setup.settings.clone());
    }
    setup
}

fn install_quirks(rig: &Rig, setup: &Setup) {
    let (quirks, next_flaw, referee) = (setup.quirks.clone(), setup.next_flaw.clone(), rig.referee.clone());
    rig.sandbox.on_boot(move |instance, machine| {
        quirks[&instance.group].iter().for_each(|quirk| quirk.apply(machine));
        if let Some(flaw) = next_flaw.lock().unwrap().take() {
            referee.note(format_args!("fault: {} is a bad machine: {flaw:?}", machine.name));
            referee.note_unsound(&machine.name);
            flaw.apply(machine);
        }
    });
}

fn quirks(dice: &mut Rng) -> Vec<Quirk> {
    let extra = dice.one_in(5).then(|| dice.pick(&[Quirk::ExtraLabel, Quirk::ExtraTaint]));
    [quirk(dice)].into_iter().chain(extra).collect()
}

/// The scheduler, load that no template shows, and nodes and servers that are none of our business.
fn add_surroundings(rig: &Rig, dice: &mut Rng) {
    let scoring = dice.pick(&[Scoring::Default, Scoring::Default, Scoring::Packing, Scoring::Random]);
    rig.note(format_args!("the scheduler's scoring is {scoring:?}"));
    rig.sandbox.set_scoring(scoring, dice.u64(..));
    if dice.one_in(4) {
        let (cpu, agent) = (dice.pick(&[200, 600, 1200]), Workload::node_agent("hidden"));
        let (what, load) = dice.pick(&[
            ("a DaemonSet's injected container", Workload::daemon_set("hidden").injected_with(cpu)),
            ("a DaemonSet's injected container", Workload::daemon_set("hidden").injected_with(cpu)),
            ("an operator's agent", agent.clone().requests(cpu, 128)),
            ("an operator's annotated agent", agent.requests(cpu, 128).annotated(COUNTS_AS_DAEMON, "true")),
        ]);
        rig.note(format_args!("{what} takes {cpu}m of every node"));
        rig.sandbox.deploy(load);
    }
    if dice.one_in(6) {
        for number in 0..2 {
            let mut template = offering("s", dice.pick(&ZONES), 2, 0.0).template;
            template.taints.extend(dice.bool().then(|| Taint::new("control-plane", "", Effect::NoSchedule)));
            rig.add_hand_made(&format!("fixed-{number}"), template);
        }
    }
    if dice.one_in(10) {
        rig.note("a group of another cluster is discovered");
        let theirs =
            Group { launching: Launching::BySize, ..group("elsewhere", 2, vec![offering("s", "east", 2, 5.0)]) };
        rig.add_other_clusters_servers(&rig.add_cloud("c", vec![theirs.clone()]), &theirs);
    }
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
    let (min, max) = if dice.one_in(10) { (2, 2) } else { (min, dice.u32(2..8)) };
    let group = Group { min, launching, billing_period, headroom, ..group(name, max, offerings) };
    if dice.bool() { with_drivers_zone(group) } else { group }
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

pub fn random_settings(dice: &mut Rng) -> Settings {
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
    settings.drain.surge_single_replicas = dice.one_in(3);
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
    let Settings { limits, scale_up, scale_down, consolidation, rotation, reporting, .. } = &setup.settings;
    rig.note(format_args!("write_status is {}", reporting.write_status));
    rig.note(format_args!("{limits:?} {scale_up:?} {scale_down:?} {consolidation:?} {rotation:?}"));
}

/// What was there before the autoscaler, much of which it must leave alone.
async fn add_bystanders(rig: &Rig, setup: &Setup, dice: &mut Rng) {
    let (cloud, group) = (&setup.clouds[0], &setup.groups[0]);
    if dice.bool() {
        rig.sandbox.deploy(Workload::daemon_set("agent").requests(100, 128));
    }
    if dice.bool() {
        rig.add_hand_made("hand-made", offering("m", "east", 4, 0.0).template);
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

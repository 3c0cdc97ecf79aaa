//! The life of Nodes: what kubelets, the cloud controller and the node controller do to them.

use std::collections::BTreeMap;
use std::time::Duration;

use smol_str::SmolStr;
use tidewater_core::names::HOSTNAME;
use tidewater_provider::{Effect, Quantity, Taint};
use tidewater_sim::Key;
use tidewater_sim::wire::{
    Condition, CsiNode, CsiNodeDriver, CsiNodeSpec, Kind, Meta, Node, Pod, Quantities, Toleration, VolumeCount,
};

use crate::Machine;
use crate::agenda::{Agenda, Step};
use crate::api_server::Store;
use crate::kubelet::{keys_on, set_condition};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// How long a kubelet may be silent before its Node is unreachable.
const MONITOR_GRACE: Duration = Duration::from_secs(40);
/// How long pods then tolerate that.
const TOLERATION: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Register,
    Ready,
    Initialize,
    Drivers,
    LiftStartupTaint,
    Unreachable,
    Abandon,
    Delete,
}

#[derive(Default)]
pub(crate) struct Nodes {
    machines: BTreeMap<SmolStr, Powered>,
    boots: u64,
}

struct Powered {
    machine: Machine,
    /// Changes whenever the machine starts or stops answering, which voids the stages planned before.
    boot: u64,
    answering: bool,
    destroyed: bool,
}

impl Nodes {
    pub fn boot(&mut self, machine: Machine, store: &mut Store, agenda: &mut Agenda) {
        let name = SmolStr::from(&machine.name);
        match self.machines.get(&name) {
            Some(earlier) if earlier.destroyed => delete(&name, store),
            Some(_) => return,
            None => {}
        }
        self.machines.insert(name.clone(), Powered { machine, boot: 0, answering: false, destroyed: false });
        self.set_answering(&name, true, agenda);
    }

    pub fn destroy(&mut self, name: &str, agenda: &mut Agenda) {
        self.set_answering(name, false, agenda);
        if let Some(powered) = self.machines.get_mut(name) {
            powered.destroyed = true;
            agenda.add(
                powered.machine.lingers,
                Step::Node { name: name.into(), boot: powered.boot, stage: Stage::Delete },
            );
        }
    }

    pub fn is_answering(&self, name: &str) -> bool {
        self.machines.get(name).is_some_and(|powered| powered.answering)
    }

    pub fn set_answering(&mut self, name: &str, answering: bool, agenda: &mut Agenda) {
        let changes = |powered: &&mut Powered| !powered.destroyed && powered.answering != answering;
        let Some(powered) = self.machines.get_mut(name).filter(changes) else { return };
        self.boots += 1;
        (powered.boot, powered.answering) = (self.boots, answering);
        let silence = || vec![(MONITOR_GRACE, Stage::Unreachable), (MONITOR_GRACE + TOLERATION, Stage::Abandon)];
        for (wait, stage) in if answering { joining(&powered.machine) } else { silence() } {
            agenda.add(wait, Step::Node { name: name.into(), boot: self.boots, stage });
        }
    }

    pub fn advance(&mut self, name: &str, boot: u64, stage: Stage, store: &mut Store) {
        let Some(Powered { machine, .. }) = self.machines.get(name).filter(|powered| powered.boot == boot) else {
            return;
        };
        match stage {
            Stage::Register => register(machine, store),
            Stage::Ready => become_ready(name, store),
            Stage::Initialize => initialize(machine, store),
            Stage::Drivers => start_drivers(machine, store),
            Stage::LiftStartupTaint => store.edit(&Key::global(name), |node: &mut Node| {
                node.spec.taints.retain(|taint| machine.startup_taint.as_ref().is_none_or(|(own, _)| own != taint));
            }),
            Stage::Unreachable => become_unreachable(name, store),
            Stage::Abandon => abandon_pods(name, store),
            Stage::Delete => {
                self.machines.remove(name);
                delete(name, store);
            }
        }
    }
}

fn joining(machine: &Machine) -> Vec<(Duration, Stage)> {
    let boot = machine.boot;
    let usual = [
        (boot.registered, Stage::Register),
        (boot.initialized, Stage::Initialize),
        (boot.drivers, Stage::Drivers),
        (boot.ready, Stage::Ready),
    ];
    let lift = machine.startup_taint.as_ref().map(|(_, wait)| (*wait, Stage::LiftStartupTaint));
    usual.into_iter().chain(lift).map(|(wait, stage)| (wait.max(boot.registered), stage)).collect()
}

fn stage_of_label(key: &str) -> Stage {
    if key.contains("csi.") {
        Stage::Drivers
    } else if key.starts_with("topology.kubernetes.io/") || key.ends_with("/instance-type") {
        Stage::Initialize
    } else {
        Stage::Register
    }
}

fn add_labels(node: &mut Node, machine: &Machine, stage: Stage) {
    for (key, value) in machine.template.labels.iter().filter(|(key, _)| stage_of_label(key) == stage) {
        node.metadata.labels.insert(key, value);
    }
}

fn register(machine: &Machine, store: &mut Store) {
    if store.get::<Node>(&Key::global(&machine.name)).is_some() {
        return;
    }
    let quantities = |amounts: &BTreeMap<String, Quantity>| -> Quantities {
        amounts.iter().map(|(name, amount)| (name.into(), *amount)).collect()
    };
    let mut node = Node { metadata: Meta::named("", &machine.name), ..Node::default() };
    add_labels(&mut node, machine, Stage::Register);
    node.metadata.labels.insert(HOSTNAME, &machine.name);
    node.spec.taints.clone_from(&machine.template.taints);
    node.spec.taints.push(Taint::new(NOT_READY, "", Effect::NoSchedule));
    node.spec.taints.push(Taint::new(UNINITIALIZED, "true", Effect::NoSchedule));
    node.spec.taints.extend(machine.startup_taint.iter().map(|(taint, _)| taint.clone()));
    node.status.capacity = quantities(&machine.template.capacity);
    node.status.allocatable = quantities(&machine.template.allocatable);
    set_condition(&mut node.status.conditions, Condition::new("Ready", false), store.now());
    store.put(node);
    store.put(CsiNode { metadata: Meta::named("", &machine.name), ..CsiNode::default() });
}

fn initialize(machine: &Machine, store: &mut Store) {
    store.edit(&Key::global(&machine.name), |node: &mut Node| {
        add_labels(node, machine, Stage::Initialize);
        node.spec.provider_id = machine.provider_id.as_str().into();
        node.spec.taints.retain(|taint| taint.key != UNINITIALIZED);
    });
}

fn start_drivers(machine: &Machine, store: &mut Store) {
    let key = Key::global(&machine.name);
    let driver = |(name, limit): (&String, &u32)| CsiNodeDriver {
        name: name.into(),
        allocatable: VolumeCount { count: Some(*limit) },
        ..CsiNodeDriver::default()
    };
    let spec = CsiNodeSpec { drivers: machine.template.volume_limits.iter().map(driver).collect() };
    store.edit(&key, |csi: &mut CsiNode| csi.spec = spec);
    store.edit(&key, |node: &mut Node| add_labels(node, machine, Stage::Drivers));
}

fn become_ready(name: &str, store: &mut Store) {
    set_readiness(name, Condition::new("Ready", true), &[], store);
}

fn become_unreachable(name: &str, store: &mut Store) {
    let unknown = Condition { status: "Unknown".into(), ..Condition::new("Ready", false) };
    set_readiness(name, unknown, &[Effect::NoSchedule, Effect::NoExecute], store);
    let now = store.now();
    for key in keys_on(name, store) {
        store
            .edit(&key, |pod: &mut Pod| set_condition(&mut pod.status.conditions, Condition::new("Ready", false), now));
    }
}

fn set_readiness(name: &str, condition: Condition, unreachable: &[Effect], store: &mut Store) {
    let now = store.now();
    store.edit(&Key::global(name), |node: &mut Node| {
        set_condition(&mut node.status.conditions, condition, now);
        node.spec.taints.retain(|taint| taint.key != NOT_READY && taint.key != UNREACHABLE);
        node.spec.taints.extend(unreachable.iter().map(|effect| Taint::new(UNREACHABLE, "", *effect)));
    });
}

fn abandon_pods(name: &str, store: &mut Store) {
    let stays = |pod: &Pod| pod.spec.tolerations.contains(&Toleration::exists("", ""));
    let pods: Vec<_> = store.pods_on(name).filter(|pod| !stays(pod)).map(|pod| pod.metadata.key()).collect();
    pods.iter().for_each(|pod| store.delete_pod(pod, None));
}

fn delete(name: &str, store: &mut Store) {
    store.remove(Kind::Node, &Key::global(name));
    store.remove(Kind::CsiNode, &Key::global(name));
}

//! The storm's subtler part: meddling by operators, and faults that hide the truth or concern only one thing.

use std::time::Duration;

use fastrand::Rng;
use tidewater_core::names::{CANDIDATE_TAINT, REMOVAL_TAINT};
use tidewater_provider::{Group, Instance, Launching, Owner};
use tidewater_sandbox::Workload;
use tidewater_sim::Key;
use tidewater_sim::wire::{Claim, Kind, Node, Pod};
use tidewater_simulated::Fault;
use tokio::task::JoinSet;

use super::Dice;
use super::setup::{Quirk, Setup};
use crate::rig::{Break, Consent, Hiccup, Rig, has_taint, is_daemon, mins, mounts, secs, sleep, workloads_on};

const CONSENTS: [Consent; 4] = [Consent::Claim, Consent::Volume, Consent::Pods, Consent::Template];

/// Does one thing. Whatever has to end before the calm is among `cures`.
pub fn strike(rig: &Rig, setup: &Setup, workloads: &[String], dice: &mut Rng, cures: &mut JoinSet<()>) {
    let mut mischief = Mischief { rig, setup, dice, cures };
    match mischief.dice.u32(..20) {
        0..4 => mischief.meddle_with_claim(),
        4 | 5 => mischief.stall_watches(),
        6 => mischief.lose_state(),
        7 | 8 => mischief.delete_node(),
        9..12 => mischief.garble(),
        12 => mischief.refuse_one_thing(),
        13 => mischief.retire_group(),
        14 => mischief.spoil_next_machine(),
        15 => mischief.kill_node_of_fixed_pool(),
        16 | 17 => mischief.cancel_pods(),
        _ => mischief.roll_out(workloads),
    }
}

struct Mischief<'a> {
    rig: &'a Rig,
    setup: &'a Setup,
    dice: &'a mut Rng,
    cures: &'a mut JoinSet<()>,
}

impl Mischief<'_> {
    fn later(&mut self, wait: Duration, action: impl FnOnce(&Rig) + 'static) {
        let rig = self.rig.clone();
        self.cures.spawn_local(async move {
            sleep(wait).await;
            action(&rig);
        });
    }

    /// A name that nothing has yet.
    fn fresh_name(&mut self, stem: &str) -> String {
        format!("{stem}-{:x}", self.dice.u32(..))
    }

    fn meddle_with_claim(&mut self) {
        let claims: Vec<Claim> = self.rig.sandbox.cluster().with(|store| store.all().cloned().collect());
        let Some(Claim { metadata, .. }) = self.dice.choice(claims) else { return };
        let Some(set) = metadata.labels.get("app") else { return };
        match self.dice.u32(..6) {
            0 => {
                self.rig.sandbox.scale(set, 0);
                let borrower = self.fresh_name("borrower");
                self.rig.borrow_claim(&borrower, &metadata.name);
            }
            1 => {
                let set = set.clone();
                self.rig.sandbox.scale(&set, 0);
                self.later(secs(40), move |rig| rig.plant_namesake(&set));
            }
            _ => self.rig.set_consent(&metadata.name, self.dice.pick(&[Consent::Claim, Consent::Volume]), true),
        }
    }

    fn stall_watches(&mut self) {
        let (replica, time) = (self.dice.pick(&self.rig.replicas()), self.dice.seconds(60..600));
        let kind =
            self.dice.pick(&[None, None, Some(Kind::Pod), Some(Kind::Node), Some(Kind::Volume), Some(Kind::Claim)]);
        self.rig
            .note(format_args!("fault: the watch of {} stalls for {time:?}", kind.map_or("everything", Kind::name)));
        match kind {
            Some(kind) => replica.break_watch(kind, time, Break::Stall),
            None => replica.stall_watches(time),
        }
        self.later(time, |_| ());
    }

    fn lose_state(&mut self) {
        self.rig.delete_stored_state();
        if !self.dice.one_in(3) {
            self.rig.replicas().iter().for_each(|replica| replica.kill(secs(5)));
        }
    }

    fn delete_node(&mut self) {
        let Some(server) = self.dice.choice(self.rig.referee.fleet()) else { return };
        // A server without our mark is ours only through its Node, and would rightly stop counting.
        if !self.rig.referee.is_untouchable(&server.name) && server.owner != Owner::Unmarked {
            self.rig.delete_node(&server.name);
            if self.dice.one_in(3) {
                self.lose_state();
            }
        }
    }

    fn garble(&mut self) {
        let kind = self.dice.pick(&[Kind::Pod, Kind::Pod, Kind::Pod, Kind::Node, Kind::Volume, Kind::Claim]);
        let Some(key) = self.dice.choice(self.rig.sandbox.cluster().with(|store| store.keys(kind))) else { return };
        self.rig.set_unreadable(kind, &key, true);
        // Any other kind could rightly keep every node, which would leave the calm nothing to check.
        if kind != Kind::Pod || self.dice.bool() {
            let time = self.dice.seconds(60..3600);
            self.later(time, move |rig| rig.set_unreadable(kind, &key, false));
        }
    }

    fn refuse_one_thing(&mut self) {
        let (group, time) = (self.dice.pick(&self.setup.groups), self.dice.seconds(60..3600));
        let offering = self.dice.pick(&group.offerings).id;
        let fault = self.dice.pick(&[Fault::OfferingQuota(offering), Fault::GroupQuota(group.name)]);
        self.rig.note(format_args!("fault: {fault:?} for {time:?}"));
        let cloud = self.dice.pick(&self.setup.clouds);
        cloud.inject(fault.clone());
        self.later(time, move |_| cloud.heal(&fault));
    }

    /// Only a server's own mark outlives its group. A real group that is no longer discovered is not listed at all.
    fn retire_group(&mut self) {
        let is_first_clouds = |group: &&Group| group.name.starts_with('a') && !self.rig.referee.is_retired(&group.name);
        let mut groups: Vec<_> = self.setup.groups.iter().filter(is_first_clouds).cloned().collect();
        let retired = groups.remove(self.dice.usize(..groups.len()));
        let is_unmarked = |server: &Instance| server.group == retired.name && server.owner == Owner::Unmarked;
        let is_marked = retired.launching == Launching::ByName && !self.rig.referee.fleet().iter().any(is_unmarked);
        if is_marked && !groups.is_empty() {
            self.rig.retire(&self.setup.clouds[0], &retired.name, groups);
        }
    }

    fn spoil_next_machine(&mut self) {
        let flaw = self.dice.pick(&[Quirk::LessMemory, Quirk::NoPoolLabel, Quirk::ExtraTaint]);
        *self.setup.next_flaw.lock().unwrap() = Some(flaw);
    }

    /// At most two die so, since more could rightly halt everything.
    fn kill_node_of_fixed_pool(&mut self) {
        let Some(fixed) = self.setup.groups.iter().find(|group| group.min == group.max) else { return };
        let fleet = self.rig.referee.fleet();
        let dead = fleet.iter().filter(|server| !self.rig.sandbox.is_answering(&server.name)).count();
        if let Some(server) = fleet.iter().find(|server| server.group == fixed.name && dead < 2) {
            self.rig.note(format_args!("fault: {} dies", server.name));
            self.rig.sandbox.set_answering(&server.name, false);
        }
    }

    /// Like a CI runner whose jobs are cancelled before their node is there.
    fn cancel_pods(&mut self) {
        let (rig, name) = (self.rig.clone(), self.fresh_name("runner"));
        let (rounds, life, pause) = (self.dice.u32(1..5), self.dice.seconds(2..40), self.dice.seconds(60..900));
        rig.note(format_args!("{name} comes {rounds} times for {life:?}, {pause:?} apart"));
        self.cures.spawn_local(async move {
            for _ in 0..rounds {
                rig.sandbox.deploy(Workload::deployment(&name, 1).requests(1800, 1024));
                sleep(life).await;
                rig.sandbox.scale(&name, 0);
                sleep(pause).await;
            }
        });
    }

    fn roll_out(&mut self, workloads: &[String]) {
        let is_deployment = |name: &&String| {
            let key = Key::new("default", name.as_str());
            self.rig.sandbox.cluster().with(|store| store.object(Kind::ReplicaSet, &key).is_some())
        };
        let Some(name) = self.dice.choice(Vec::from_iter(workloads.iter().filter(is_deployment))) else { return };
        let (rig, name) = (self.rig.clone(), name.clone());
        self.cures.spawn_local(async move { rig.roll_out(&name).await });
    }
}

/// Chance alone would seldom put a change of mind inside a removal, or a stall just before one.
pub async fn ambush_removals(rig: Rig, mut dice: Rng) {
    let (mut deltas, mut ambushes) = (rig.sandbox.cluster().with(|store| store.subscribe()), JoinSet::new());
    while let Some(delta) = deltas.recv().await {
        if let (Some(old), Some(new)) = delta.views::<Node>() {
            let gets = |taint| !has_taint(old, taint) && has_taint(new, taint);
            let node = new.metadata.name.to_string();
            let odds = if rig.referee.holds_data(&node) { 2 } else { 5 };
            if gets(REMOVAL_TAINT) && dice.one_in(odds) {
                ambushes.spawn_local(change_mind(rig.clone(), node, dice.fork()));
            } else if gets(CANDIDATE_TAINT) && dice.one_in(25) {
                let time = dice.seconds(120..900);
                rig.note(format_args!("fault: the watch of everything stalls for {time:?}"));
                rig.replicas().iter().for_each(|replica| replica.stall_watches(time));
                rig.leave_results(&format!("results-{}", new.metadata.resource_version), &node);
            }
        }
        if let (Some(old), Some(new)) = delta.views::<Pod>()
            && old.metadata.deletion_timestamp.is_none()
            && new.metadata.deletion_timestamp.is_some()
            && rig.node(&new.spec.node_name).is_some_and(|node| has_taint(&node, REMOVAL_TAINT))
            && !is_daemon(new)
            && dice.one_in(8)
        {
            let (hiccup, time) = (dice.pick(&[Hiccup::Reads, Hiccup::Evictions]), dice.seconds(1..4));
            rig.note(format_args!("fault: {hiccup:?} are refused for {time:?}"));
            rig.replicas().iter().for_each(|replica| replica.hiccup(hiccup, time));
        }
    }
}

async fn change_mind(rig: Rig, node: String, mut dice: Rng) {
    let pods: Vec<Pod> = rig.sandbox.cluster().with(|store| workloads_on(&node, store).cloned().collect());
    let claims: Vec<_> = pods.iter().flat_map(mounts).map(|(_, claim)| claim.name).collect();
    let longest = dice.pick(&[secs(8), secs(40), mins(2)]);
    sleep(longest.mul_f64(dice.f64())).await;
    match (dice.choice(claims).filter(|_| rig.referee.holds_data(&node)), dice.u32(..4)) {
        (Some(claim), 0) => rig.replace_claim(&claim, dice.bool()),
        (Some(claim), _) => {
            let kept = dice.pick(&[None, Some(Consent::Pods), Some(Consent::Template)]);
            for place in CONSENTS.into_iter().filter(|place| Some(*place) != kept) {
                rig.set_consent(&claim, place, false);
            }
        }
        (None, 0) => rig.protect_node(&node),
        (None, _) => pods.iter().for_each(|pod| rig.protect_pod(&pod.metadata.key())),
    }
}

//! The true fleet, and the limits on its size and price.

use jiff::Timestamp;
use tidewater_provider::{Group, Instance, InstanceState, Launching, Offering, Owner};
use tidewater_sandbox::START;
use tidewater_sim::wire::Node;

use super::{PROVISION_TIME, Referee};
use crate::rig::{mins, secs};

/// A label on the nodes that belong to no group.
pub const HAND_MADE: &str = "hand-made";

impl Referee {
    /// A group that is in the settings, or was.
    pub fn group(&self, name: &str) -> Option<Group> {
        self.rules().groups.iter().find(|group| group.name == name).cloned()
    }

    pub fn note_retirement(&self, group: &str) {
        self.rules().retired.insert(group.into());
    }

    pub fn is_retired(&self, group: &str) -> bool {
        self.rules().retired.contains(group)
    }

    pub fn note_loss(&self, server: &Instance) {
        self.rules().losses.push((self.now(), server.group.clone()));
        self.rules().lost_servers.insert(server.name.clone());
    }

    /// This cluster's instances.
    pub fn fleet(&self) -> Vec<Instance> {
        let rules = self.rules();
        let instances = rules.clouds.iter().flat_map(|cloud| cloud.instances());
        instances.filter(|instance| !rules.foreign.contains(&instance.name)).collect()
    }

    /// What these servers cost a month.
    pub fn price_of(&self, servers: &[Instance]) -> f64 {
        let price =
            |server: &Instance| Some(self.group(&server.group)?.offering(&server.offering)?.price.as_ref()?.monthly);
        servers.iter().filter(|server| is_made(server)).filter_map(price).sum()
    }

    /// Whether one more of this offering is within the limits, even if the servers of a group that may be another
    /// cluster's are counted.
    pub fn may_buy(&self, group: &Group, offering: &Offering) -> bool {
        let mut servers: Vec<_> = self.rules().clouds.iter().flat_map(|cloud| cloud.instances()).collect();
        servers.retain(|server| server.owner == Owner::Group || !self.rules().foreign.contains(&server.name));
        // A failed order that may be another cluster's cannot be withdrawn, and fills its place in the group.
        for failed in servers.iter_mut().filter(|server| !is_made(server) && !self.is_known_to_be_idle(server)) {
            failed.state = Instance::default().state;
        }
        servers.push(Instance { group: group.name.clone(), offering: offering.id.clone(), ..Instance::default() });
        !self.is_retired(&group.name) && self.limit_passed(servers).is_none()
    }

    pub(super) fn judge_fleet(&self) {
        let passed = self.limit_passed(self.fleet());
        self.require(passed.is_none(), || format!("a limit is passed: {}", passed.unwrap_or_default()));
    }

    /// Servers that somebody else deleted after the listing on which this removal rests still count.
    pub(super) fn is_below_minimum_without(&self, server: &Instance) -> bool {
        let began = self.removal_began(&server.name);
        let is_unseen = |at| began.is_some_and(|began| at > began - secs(35));
        let lost = self.rules().losses.iter().filter(|(at, group)| *group == server.group && is_unseen(*at)).count();
        let size = self.fleet().iter().filter(|other| other.group == server.group).count() + lost;
        let since = began.unwrap_or(self.now()) - secs(35);
        let is_below =
            |group: Group| self.bounds(&group, since, self.now()).iter().all(|(min, _)| size < *min as usize);
        !self.is_retired(&server.group) && self.group(&server.group).is_some_and(is_below)
    }

    /// Each minimum and maximum that a group has by its schedule between two times.
    pub fn bounds(&self, group: &Group, from: Timestamp, to: Timestamp) -> Vec<(u32, u32)> {
        let settings = self.settings();
        let Some(own) = settings.group(&group.name) else { return vec![(group.min, group.max)] };
        let at = |time: Timestamp| {
            let (mut min, mut max) = (group.min, group.max);
            for entry in own.schedule.iter().filter(|entry| entry.window.opens_in(time).is_zero()) {
                (min, max) = (entry.min.unwrap_or(min), entry.max.unwrap_or(max));
            }
            if group.launching == Launching::BySize {
                [min, max] = [min, max].map(|size| size.clamp(group.min, group.max));
            }
            (min.min(max), max)
        };
        let minutes = std::iter::successors(Some(from), |time| Some(*time + mins(1))).take_while(|time| *time < to);
        minutes.chain([to]).map(at).collect()
    }

    /// A maximum that is lowered by the clock removes nothing, so a group is judged as of its latest purchase. That may
    /// have been ordered a while before, or for a window that was about to open.
    fn is_above_maximum(&self, group: &Group, servers: &[Instance]) -> bool {
        let own = || servers.iter().filter(|server| server.group == group.name);
        let bounds = match own().map(|server| server.created).collect::<Option<Vec<_>>>().map(|it| it.into_iter().max())
        {
            Some(Some(latest)) if latest >= START => {
                self.bounds(group, latest - PROVISION_TIME, latest + PROVISION_TIME)
            }
            Some(_) => vec![(group.min, group.max)],
            // One of them is only being considered.
            None => self.bounds(group, self.now(), self.now()),
        };
        bounds.iter().all(|(_, max)| own().count() > *max as usize)
    }

    /// What counts against the limit on nodes, with these servers.
    pub fn count_nodes(&self, servers: &[Instance]) -> usize {
        let is_hand_made = |node: &&Node| node.metadata.labels.contains_key(HAND_MADE);
        // A server that has neither a group nor a Node costs money, but is no node and is not expected to be one.
        let is_node = |server: &&Instance| !self.is_retired(&server.group) || self.history().has_node(&server.name);
        let hand_made = self.sandbox.cluster().with(|store| store.all().filter(is_hand_made).count());
        servers.iter().filter(|server| is_made(server)).filter(is_node).count() + hand_made
    }

    fn limit_passed(&self, mut servers: Vec<Instance>) -> Option<String> {
        servers.retain(is_made);
        let size = |group: &Group| servers.iter().filter(|server| server.group == group.name).count();
        let groups = self.rules().groups.clone();
        if let Some(group) = groups.iter().find(|group| self.is_above_maximum(group, &servers)) {
            return Some(format!("{} has {} servers", group.name, size(group)));
        }
        let (nodes, limits) = (self.count_nodes(&servers), &self.settings().limits);
        if limits.max_nodes.is_some_and(|most| nodes > most as usize) {
            return Some(format!("the cluster has {nodes} nodes"));
        }
        let (most, price) = (limits.max_monthly_price?, self.price_of(&servers));
        (price > most + 1e-6).then(|| format!("the fleet costs {price:.2}"))
    }
}

fn is_made(server: &Instance) -> bool {
    !matches!(server.state, InstanceState::Failed(_))
}

//! What must hold of every plan, worked out without the planner's code. It relies on the simulator's filters, which
//! are tested against the real scheduler.

mod limits;
mod placements;
mod protections;
mod reports;
mod teeth;

use std::sync::LazyLock;

use tidewater_core::planner::Planner;
use tidewater_core::{Memory, Situation};
use tidewater_provider::Instance;
use tidewater_sim::fit::FitActors;
use tidewater_sim::{Pod, Snapshot};

use crate::prelude::*;

static FIT_ACTORS: LazyLock<FitActors> = LazyLock::new(|| FitActors::start(2).unwrap());

/// A plan, with all that it was made from.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub planner: Planner<'a>,
    pub snapshot: &'a Snapshot,
    pub situation: &'a Situation,
    pub plan: &'a Plan,
    /// What it leaves for the next.
    pub memory: &'a Memory,
}

impl<'a> Case<'a> {
    pub fn check(&self) {
        self.check_reports();
        self.check_maxima();
        self.check_minima();
        self.check_protections();
        self.check_loads();
        self.check_moves();
        self.check_storage();
        let (plan, memory) = Planner { fitter: &*FIT_ACTORS, ..self.planner }.plan(self.snapshot, self.situation);
        assert_eq!((&plan, &memory), (self.plan, self.memory), "the fit actors plan otherwise");
    }

    fn check_storage(&self) {
        assert_eq!(serde_json::from_value::<Plan>(json!(self.plan)).unwrap(), *self.plan);
        assert_eq!(serde_json::from_value::<Memory>(json!(self.memory)).unwrap(), *self.memory);
        Memory::from_stored(&self.memory.to_stored()).unwrap();
    }

    fn groups(&self) -> impl Iterator<Item = &'a Group> {
        self.situation.accounts.iter().flat_map(|account| account.groups.iter())
    }

    fn offering(&self, group: &str, id: &str) -> Option<&'a Offering> {
        self.groups().find(|it| it.name == group)?.offering(id)
    }

    /// Every instance, with the name of its Node.
    fn instances(&self) -> impl Iterator<Item = (&'a Instance, Option<&'a str>)> {
        self.situation.accounts.iter().flat_map(|account| {
            let instances = account.inventory.iter().flat_map(|inventory| &inventory.instances);
            instances.map(|instance| {
                (instance, account.nodes.iter().find(|(_, id)| **id == instance.id).map(|(node, _)| node.as_str()))
            })
        })
    }

    fn is_ours(&self, instance: &Instance, node: Option<&str>) -> bool {
        let has_its_id = |node| {
            let provider_id = &self.snapshot.node(self.snapshot.node_id(node).unwrap()).provider_id;
            provider_id.rsplit('/').next() == Some(&instance.id)
        };
        match &instance.owner {
            Owner::Group => true,
            Owner::Cluster(cluster) => *cluster == self.situation.cluster_id || node.is_some_and(has_its_id),
            Owner::Unmarked => node.is_some(),
        }
    }

    fn is_expendable(&self, pod: &Pod) -> bool {
        pod.priority() < self.planner.settings.scale_up.expendable_priority_cutoff
    }

    fn is_on_its_way_out(&self, node: &str) -> bool {
        matches!(self.plan.state(node), NodeState::Leaving | NodeState::Gone)
    }
}

/// Goes round the items, dropping those for which `try_one` succeeds, for as long as some do.
pub fn until_stuck<T>(items: &mut Vec<T>, mut try_one: impl FnMut(&T) -> bool) {
    let mut before = usize::MAX;
    while items.len() < before {
        before = items.len();
        items.retain(|item| !try_one(item));
    }
}

//! What makes nodes due to be replaced, and what can be wrong with the new ones.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tidewater_core::names::REPLACE;
use tidewater_sim::wire::{Condition, Pod};
use tidewater_simulated::SimulatedCloud;
use tokio::task::JoinSet;

use super::Rig;

/// The condition that makes a node sick.
pub const DEADLOCK: &str = "KernelDeadlock";

/// While it lasts, no pod becomes ready on a new node of one group.
pub struct BrokenImage {
    _tasks: JoinSet<()>,
    /// The pods that it has kept from being ready.
    pub victims: Arc<Mutex<BTreeSet<String>>>,
}

impl Rig {
    pub fn ask_for(&self, node: &str) {
        self.note(format_args!("{node} is to be replaced"));
        self.edit_node(node, |node| node.metadata.annotations.insert(REPLACE, "true"));
    }

    pub fn sicken(&self, node: &str) {
        self.note(format_args!("{node} has a {DEADLOCK}"));
        let condition = Condition { last_transition_time: Some(self.now()), ..Condition::new(DEADLOCK, true) };
        self.edit_node(node, |node| {
            if node.status.conditions.iter().all(|other| other.r#type != DEADLOCK) {
                node.status.conditions.push(condition);
            }
        });
    }

    /// Gives a group a new image.
    pub fn revise(&self, cloud: &SimulatedCloud, group: &str) {
        self.note(format_args!("{group} has a new image"));
        self.referee.note_revision(group);
        cloud.set_revision(group, &self.now().to_string());
    }

    /// Gives it one on which no pod becomes ready. Once that is dropped, the pods that start from then on do.
    pub fn revise_badly(&self, cloud: &SimulatedCloud, group: &str) -> BrokenImage {
        self.revise(cloud, group);
        self.note("fault: no pod becomes ready on that image");
        let (rig, cloud, group, victims) = (self.clone(), cloud.clone(), group.to_owned(), Arc::default());
        let mut image = BrokenImage { _tasks: JoinSet::new(), victims: Arc::clone(&victims) };
        let (since, mut deltas) = (self.now(), self.sandbox.cluster().with(|store| store.subscribe()));
        image._tasks.spawn_local(async move {
            while let Some(delta) = deltas.recv().await {
                let is_ready = |pod: &&Pod| pod.status.condition("Ready").is_some_and(Condition::holds);
                let Some(pod) = delta.views::<Pod>().1.filter(is_ready) else { continue };
                let mut new = cloud.instances().into_iter().filter(|it| it.group == group && it.created >= Some(since));
                if new.any(|server| server.name == pod.spec.node_name) {
                    victims.lock().unwrap().insert(pod.metadata.name.to_string());
                    rig.sandbox.cluster().with(|store| {
                        store.edit(&pod.metadata.key(), |pod: &mut Pod| {
                            let ready = pod.status.conditions.iter_mut().filter(|it| it.r#type == "Ready");
                            ready.for_each(|condition| condition.status = "False".into());
                        })
                    });
                }
            }
        });
        image
    }
}

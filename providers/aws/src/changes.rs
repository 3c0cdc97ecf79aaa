//! The changes that AWS has accepted and that its listings may not show yet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::api::autoscaling::Asg;
use crate::members;

/// AWS names no bound. After this, a listing that disagrees is taken to show somebody else's change.
const LONGEST_LAG: Duration = Duration::from_mins(1);

/// Our latest changes, by group.
#[derive(Default)]
pub struct Changes(BTreeMap<String, Unshown>);

struct Unshown {
    at: Instant,
    size: u32,
    /// The sizes that a listing from before one of these changes would have.
    former_sizes: BTreeSet<u32>,
    terminated: BTreeSet<String>,
}

impl Changes {
    /// Notes that the group, as it was just read, now has this size.
    pub fn resized(&mut self, asg: &Asg, size: u32) {
        self.note(asg, size);
    }

    /// Notes that an instance was terminated, by a call that `began` when the group was read.
    pub fn terminated(&mut self, asg: &Asg, id: &str, began: Instant, lowered_size: bool) {
        // A launch may have passed a slow termination. Of the two sizes that may result, the larger kills nothing.
        let overtaking = self.0.get(&asg.name).filter(|unshown| unshown.at > began).map(|unshown| unshown.size);
        let size = overtaking.unwrap_or(asg.desired_capacity - u32::from(lowered_size));
        self.note(asg, size).terminated.insert(id.to_owned());
    }

    fn note(&mut self, asg: &Asg, size: u32) -> &mut Unshown {
        let at = Instant::now();
        let new = Unshown { at, size, former_sizes: BTreeSet::new(), terminated: BTreeSet::new() };
        let unshown = self.0.entry(asg.name.clone()).or_insert(new);
        (unshown.at, unshown.size) = (at, size);
        unshown.former_sizes.insert(asg.desired_capacity);
        unshown
    }

    /// Brings a listing up to date with what it has missed.
    pub fn apply(&mut self, asg: &mut Asg) {
        self.0.retain(|_, unshown| unshown.at.elapsed() < LONGEST_LAG);
        let Some(unshown) = self.0.get_mut(&asg.name) else { return };
        if asg.desired_capacity != unshown.size && unshown.former_sizes.contains(&asg.desired_capacity) {
            asg.desired_capacity = unshown.size;
        } else {
            unshown.former_sizes.clear();
        }
        // Once it has been seen to leave, the same instance may come back from a warm pool.
        let counts = |id: &String| asg.instances.iter().any(|it| it.instance_id == *id && members::counts(it));
        unshown.terminated.retain(counts);
        for member in asg.instances.iter_mut().filter(|member| unshown.terminated.contains(&member.instance_id)) {
            member.lifecycle_state = "Terminating".to_owned();
        }
    }
}

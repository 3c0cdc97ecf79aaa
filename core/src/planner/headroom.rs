//! The spare room that groups keep.

use tidewater_provider::Headroom;
use tidewater_sim::{NodeId, Resources, Snapshot};

pub fn is_kept(headroom: &Headroom) -> bool {
    headroom.nodes > 0 || headroom.slots > 0
}

/// How many slots some room holds.
pub fn slots_in(room: &Resources, headroom: &Headroom) -> u32 {
    let needs = [(room.cpu, headroom.cpu.millis()), (room.memory, headroom.memory.units()), (room.pods, 1)];
    let fits = needs.into_iter().filter(|(_, each)| *each > 0).map(|(free, each)| free / each);
    fits.min().unwrap_or(0).clamp(0, u32::MAX.into()) as u32
}

pub fn is_empty(snapshot: &Snapshot, node: NodeId) -> bool {
    snapshot.requested(node).workloads.pods == 0
}

/// What a group's nodes lack of its headroom.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shortfall {
    pub nodes: u32,
    pub slots: u32,
}

impl Shortfall {
    pub fn of(headroom: &Headroom, snapshot: &Snapshot, nodes: impl Iterator<Item = NodeId>) -> Self {
        let mut shortfall = Self { nodes: headroom.nodes, slots: headroom.slots };
        for node in nodes.filter(|node| !snapshot.node(*node).unschedulable) {
            if shortfall == Self::default() {
                break;
            }
            shortfall.nodes = shortfall.nodes.saturating_sub(is_empty(snapshot, node).into());
            shortfall.slots = shortfall.slots.saturating_sub(slots_in(snapshot.free(node), headroom));
        }
        shortfall
    }

    pub fn exceeds(self, other: Self) -> bool {
        self.nodes > other.nodes || self.slots > other.slots
    }
}

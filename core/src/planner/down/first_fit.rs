//! Choosing the first node in a fixed order that fits, without scanning the full ones.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tidewater_sim::{NodeId, Pod, Probe, Resources, Snapshot};

use crate::planner::chooser::Chooser;

/// After this many searches in vain a class is taken to fit nowhere, so that thousands of nodes that each hold one such
/// pod do not each search all the others. That can only keep a node.
const MOST_MISSES: u32 = 16;
/// More than a cluster has control-plane nodes.
const NEAR_MISSES: usize = 6;

/// Free millicores, bytes of memory and pod slots.
type Room = [i64; 3];

const CLOSED: Room = [-1; 3];

pub struct FirstFit {
    nodes: Vec<NodeId>,
    /// Each node's place, by its index.
    places: Vec<Option<usize>>,
    /// A binary tree of maxima, whose second half is the nodes.
    most: Vec<Room>,
    /// By the probe's address, which the entry keeps alive.
    searches: FxHashMap<*const Probe, Search>,
}

struct Search {
    _probe: Arc<Probe>,
    /// Where the last pod of the class went. The nodes before it have refused one already.
    resume_at: usize,
    misses: u32,
}

fn room(resources: &Resources) -> Room {
    [resources.cpu, resources.memory, resources.pods].map(|amount| amount.max(0))
}

impl FirstFit {
    pub fn new(snapshot: &Snapshot, nodes: Vec<NodeId>) -> Self {
        let leaves = nodes.len().next_power_of_two();
        let (mut most, mut places) = (vec![CLOSED; 2 * leaves], vec![None; snapshot.node_id_limit()]);
        for (place, node) in nodes.iter().enumerate() {
            most[leaves + place] = room(snapshot.free(*node));
            places[node.index()] = Some(place);
        }
        let mut chooser = Self { nodes, places, most, searches: FxHashMap::default() };
        for branch in (1..leaves).rev() {
            chooser.sum_up(branch);
        }
        chooser
    }

    /// Offers a node no more, until it is refreshed.
    pub fn close(&mut self, node: NodeId) {
        self.set(node, CLOSED);
    }

    fn set(&mut self, node: NodeId, room: Room) {
        let Some(place) = self.places.get(node.index()).copied().flatten() else { return };
        let mut at = self.most.len() / 2 + place;
        self.most[at] = room;
        while at > 1 && self.sum_up(at / 2) {
            at /= 2;
        }
    }

    /// Returns whether the branch has changed.
    fn sum_up(&mut self, branch: usize) -> bool {
        let most = std::array::from_fn(|part| self.most[2 * branch][part].max(self.most[2 * branch + 1][part]));
        std::mem::replace(&mut self.most[branch], most) != most
    }

    /// The first place from `from` on that has the room.
    fn next_with(&self, needed: Room, from: usize) -> Option<usize> {
        let leaves = self.most.len() / 2;
        let mut at = Some(leaves + from).filter(|_| from < leaves)?;
        loop {
            if (0..3).all(|part| self.most[at][part] >= needed[part]) {
                if at >= leaves {
                    return Some(at - leaves);
                }
                at *= 2;
            } else {
                // On to the next subtree to the right.
                at = (at + 1) >> (at + 1).trailing_zeros();
                if at == 1 {
                    return None;
                }
            }
        }
    }

    fn search(&self, snapshot: &Snapshot, probe: &Probe, places: Range<usize>) -> Option<usize> {
        let (needed, mut from) = (room(probe.requests()), places.start);
        loop {
            let place = self.next_with(needed, from).filter(|place| *place < places.end)?;
            if snapshot.fits(probe, self.nodes[place]) {
                return Some(place);
            }
            from = place + 1;
        }
    }
}

impl Chooser for FirstFit {
    fn choose(&mut self, snapshot: &Snapshot, pod: &Pod, probe: &Arc<Probe>) -> Option<NodeId> {
        let known = self.searches.get(&Arc::as_ptr(probe));
        let (resume_at, misses) = known.map_or((0, 0), |search| (search.resume_at, search.misses));
        if misses >= MOST_MISSES {
            return None;
        }
        let found = (self.search(snapshot, probe, resume_at..self.nodes.len()))
            .or_else(|| self.search(snapshot, probe, 0..resume_at));
        // A spread comes back to the nodes that it had to pass over, so its search cannot resume.
        let resume_at = found.filter(|_| !pod.has_hard_spread()).unwrap_or(0);
        let search = Search { _probe: probe.clone(), resume_at, misses: if found.is_some() { 0 } else { misses + 1 } };
        self.searches.insert(Arc::as_ptr(probe), search);
        found.map(|place| self.nodes[place])
    }

    fn refresh(&mut self, snapshot: &Snapshot, node: NodeId) {
        self.set(node, room(snapshot.free(node)));
    }

    fn near_misses(&self, _: &Snapshot, probe: &Probe) -> Vec<NodeId> {
        let first_few = |needed: Room| {
            std::iter::successors(self.next_with(needed, 0), move |place| self.next_with(needed, place + 1))
                .take(NEAR_MISSES)
        };
        first_few(room(probe.requests())).chain(first_few([0; 3])).map(|place| self.nodes[place]).collect()
    }
}

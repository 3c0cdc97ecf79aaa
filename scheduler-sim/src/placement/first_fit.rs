//! Choosing the first node in a fixed order that fits.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Placer, Preemptible, RoomIndex};
use crate::{NodeId, Pod, Probe, Resources, Snapshot};

/// After this many searches in vain a class is taken to fit nowhere, so that thousands of nodes that each hold one such
/// pod do not each search all the others. That can only keep a node.
const MOST_MISSES: u32 = 16;
/// More than a cluster has control-plane nodes.
const NEAR_MISSES: usize = 6;

/// Picks the first node in a fixed order that fits. It packs tightly, and takes about constant time for a pod.
pub struct FirstFit {
    preemptible: Preemptible,
    nodes: Vec<NodeId>,
    /// Each node's place, by its index.
    places: Vec<Option<usize>>,
    room: RoomIndex,
    /// By the probe's address, which the entry keeps alive.
    searches: FxHashMap<*const Probe, Search>,
}

struct Search {
    _probe: Arc<Probe>,
    /// Where the last pod of the class went. The nodes before it have refused one already.
    resume_at: usize,
    misses: u32,
}

impl FirstFit {
    /// Tries these nodes, in this order.
    pub fn new(snapshot: &Snapshot, nodes: Vec<NodeId>, preemptible: Preemptible) -> Self {
        let (mut room, mut places) = (RoomIndex::default(), vec![None; snapshot.node_id_limit()]);
        for (place, node) in nodes.iter().enumerate() {
            room.push(snapshot.free(*node));
            places[node.index()] = Some(place);
        }
        Self { preemptible, nodes, places, room, searches: FxHashMap::default() }
    }

    /// Offers a node no more, until it is refreshed.
    pub fn close(&mut self, node: NodeId) {
        if let Some(place) = self.place_of(node) {
            self.room.close(place);
        }
    }

    fn place_of(&self, node: NodeId) -> Option<usize> {
        *self.places.get(node.index())?
    }

    fn search(&self, snapshot: &mut Snapshot, pod: &Pod, probe: &Probe, places: Range<usize>) -> Option<usize> {
        let mut roomy = self.room.covering(probe.requests(), places.start).take_while(|place| *place < places.end);
        roomy.find(|place| self.preemptible.fits(snapshot, pod, probe, self.nodes[*place]))
    }
}

impl Placer for FirstFit {
    fn choose(&mut self, snapshot: &mut Snapshot, pod: &Pod, probe: &Arc<Probe>) -> Option<NodeId> {
        let known = self.searches.get(&Arc::as_ptr(probe));
        let (resume_at, misses) = known.map_or((0, 0), |search| (search.resume_at, search.misses));
        if misses >= MOST_MISSES {
            return None;
        }
        let found = (self.search(snapshot, pod, probe, resume_at..self.nodes.len()))
            .or_else(|| self.search(snapshot, pod, probe, 0..resume_at));
        // A spread comes back to the nodes that it had to pass over, so its search cannot resume.
        let resume_at = found.filter(|_| !pod.has_hard_spread()).unwrap_or(0);
        let search = Search { _probe: probe.clone(), resume_at, misses: if found.is_some() { 0 } else { misses + 1 } };
        self.searches.insert(Arc::as_ptr(probe), search);
        found.map(|place| self.nodes[place])
    }

    fn refresh(&mut self, snapshot: &Snapshot, node: NodeId) {
        if let Some(place) = self.place_of(node) {
            self.room.set(place, snapshot.free(node));
        }
    }

    fn near_misses(&self, _: &Snapshot, probe: &Probe) -> Vec<NodeId> {
        let first_few = |request: &Resources| self.room.covering(request, 0).take(NEAR_MISSES);
        first_few(probe.requests()).chain(first_few(&Resources::default())).map(|place| self.nodes[place]).collect()
    }
}

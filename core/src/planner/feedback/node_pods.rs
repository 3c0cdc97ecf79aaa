//! What runs on every node, learned from real pods: a DaemonSet's as they were admitted, and operators' agents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidewater_provider::Owner;
use tidewater_sim::{Key, Node, NodeId, Pod, Resources, Snapshot};

use super::lessons::Witness;
use super::templates::quantities;
use crate::Memory;
use crate::memory::{Lesson, Quantities};
use crate::plan::{NodeState, NoticeKind};
use crate::planner::draft::Draft;
use crate::planner::state::ClusterState;

/// How many of a group's newest nodes are searched for agents.
const SAMPLE: usize = 4;

/// A LimitRange, a webhook or a sidecar can make a DaemonSet's pods ask for more than its template says. Its newest pod
/// shows by how much. `nodes` are the groups' newest; one node outside them stands in for groups that have none.
pub fn learn_admitted_requests(state: &ClusterState<'_>, mut nodes: Vec<NodeId>, draft: &mut Draft) {
    let outside = state.nodes.iter().rfind(|node| node.instance.is_none() && node.state == NodeState::Ready);
    nodes.extend(outside.map(|node| node.id));
    let pods = nodes.into_iter().flat_map(|node| state.snapshot.pods_on(node)).chain(state.snapshot.unbound_pods());
    let mut newest = BTreeMap::<Key, &Pod>::new();
    for (set, pod) in pods.filter(|pod| pod.is_daemon()).filter_map(|pod| Some((pod.owner_key()?, &**pod))) {
        let known = newest.entry(set).or_insert(pod);
        if (pod.created, pod.requests().bulk()) > (known.created, known.requests().bulk()) {
            *known = pod;
        }
    }
    let admitted = &mut draft.memory.admitted;
    admitted.extend(newest.into_iter().map(|(set, pod)| (set, quantities(pod.requests()))));
    admitted.retain(|set, requests| {
        state
            .snapshot
            .daemon_template(set)
            .is_some_and(|template| !template.requests().covers(&Resources::from_quantities(&*requests)))
    });
    let notices: Vec<_> = admitted
        .keys()
        .map(|set| {
            format!("the pods of DaemonSet {set} ask for more than its template says; new nodes are planned with that")
        })
        .collect();
    notices.into_iter().for_each(|message| draft.notice(NoticeKind::TemplateCorrected, message));
}

/// What an agent is known by, since its name and its controller's differ from node to node.
fn agent_name(pod: &Pod) -> String {
    format!("{}/{}", pod.key.namespace, pod.owner().map_or("", |owner| &owner.kind))
}

/// Static pods are taken off a node's room, and a DaemonSet has a template.
fn is_counted_elsewhere(pod: &Pod) -> bool {
    pod.is_mirror() || pod.owner().is_some_and(|owner| owner.kind == "DaemonSet")
}

fn is_an_operators(pod: &Pod) -> bool {
    pod.owner().is_some_and(|owner| {
        !matches!(owner.api_version.as_str(), "apps/v1" | "batch/v1") && owner.kind != "ReplicationController"
    })
}

/// What each of a group's agents asks for, by its name.
pub type Agents = BTreeMap<String, Quantities>;

pub fn is_agent(pod: &Pod, agents: &Agents) -> bool {
    !agents.is_empty()
        && (pod.is_tied_to_a_node() || is_an_operators(pod) || pod.is_daemon())
        && agents.contains_key(&agent_name(pod))
}

/// The agents that a group's nodes are expected to get.
pub fn agents_of<'a>(memory: &'a Memory, group: &str) -> &'a Agents {
    static NONE: Agents = Agents::new();
    let Some(own) = memory.groups.get(group) else { return &NONE };
    if own.has_had_node || !own.shared.agents.is_empty() {
        return &own.shared.agents;
    }
    // A group that has never had a node is expected to get the agents that all others have.
    let mut others = memory.groups.values().filter(|other| other.has_had_node).map(|other| &other.shared.agents);
    others
        .next()
        .filter(|first| !first.is_empty() && others.all(|other| other.keys().eq(first.keys())))
        .unwrap_or(&NONE)
}

/// The names of the agents that any group has had, or that has been made for some group's newest node.
pub fn known_agents(state: &ClusterState<'_>, memory: &Memory) -> BTreeSet<String> {
    let newest = state
        .groups
        .iter()
        .filter_map(|group| state.instances_of(group).filter(|it| it.node.is_some()).max_by_key(|it| it.created)?.node);
    let learned = memory.groups.values().flat_map(|group| group.shared.agents.keys().cloned());
    seen_being_made(state, newest).chain(learned).collect()
}

/// Only a pod that was seen being made shows that it was made with its node's name. It vouches for an older one of its
/// name on another node, but not for several: those are an operator's ordinary pods.
fn seen_being_made(state: &ClusterState<'_>, nodes: impl Iterator<Item = NodeId>) -> impl Iterator<Item = String> {
    let pods = nodes.flat_map(|node| state.snapshot.pods_on(node));
    pods.filter(|pod| pod.is_tied_to_a_node() && is_an_operators(pod)).map(|pod| agent_name(pod))
}

/// An agent is a pod that is made for one node, and that every settled node has, or else the two newest. Another pod
/// that has merely taken the room must teach nothing. So it must belong to an operator, be annotated as a daemon, or be
/// on two nodes that this cluster ordered. It is forgotten when the newest settled node has none.
pub fn learn_agents(
    state: &ClusterState<'_>,
    witnesses: &[Witness<'_>],
    known: &BTreeSet<String>,
    lesson: &mut Lesson,
) {
    let mut found = BTreeMap::<String, Vec<(&Witness<'_>, Resources, bool)>>::new();
    // The pod that cannot be read may be the agent.
    let hides_a_pod = |node: &str| state.situation.unreadable.iter().any(|it| it.node.as_deref() == Some(node));
    let is_legible = |witness: &&Witness<'_>| !hides_a_pod(&state.snapshot.node(witness.id).name);
    let sample: Vec<_> = witnesses.iter().filter(is_legible).take(SAMPLE).collect();
    let known: BTreeSet<_> =
        seen_being_made(state, sample.iter().map(|it| it.id)).chain(known.iter().cloned()).collect();
    let is_sure = |pod: &Pod| pod.is_daemon() || pod.is_tied_to_a_node();
    let is_known = |pod: &Pod| !known.is_empty() && is_an_operators(pod) && known.contains(&agent_name(pod));
    for &witness in &sample {
        let pods = state.snapshot.pods_on(witness.id).filter(|pod| !is_counted_elsewhere(pod) && pod.deleted.is_none());
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for pod in
            pods.filter(|pod| pod.is_daemon() || ((is_sure(pod) || is_known(pod)) && pod.claims().next().is_none()))
        {
            by_name.entry(agent_name(pod)).or_default().push(pod);
        }
        for (name, mut pods) in by_name {
            if pods.len() > 1 {
                pods.retain(|pod| is_sure(pod));
            }
            let Some(first) = pods.first() else { continue };
            let mut requests = Resources::default();
            pods.iter().for_each(|pod| requests.add(pod.requests()));
            found.entry(name).or_default().push((witness, requests, is_an_operators(first) || first.is_daemon()));
        }
    }
    let has = |witness: &Witness<'_>, name: &str| {
        found.get(name).is_some_and(|sightings| sightings.iter().any(|(seen_on, ..)| seen_on.id == witness.id))
    };
    let settled = || sample.iter().filter(|witness| witness.is_settled);
    lesson.agents.retain(|name, _| settled().next().is_none_or(|newest| has(newest, name)));
    let is_everywhere = |name: &str| {
        settled().all(|it| has(it, name))
            || sample.first_chunk::<2>().is_some_and(|two| two.iter().all(|it| has(it, name)))
    };
    for (name, sightings) in found.iter().filter(|(name, _)| is_everywhere(name)) {
        let was_ordered =
            |witness: &Witness<'_>| witness.instance.listing.is_some_and(|it| it.owner != Owner::Unmarked);
        let (_, requests, needs_no_second_witness) = &sightings[0];
        if *needs_no_second_witness || sightings.iter().filter(|(witness, ..)| was_ordered(witness)).count() > 1 {
            lesson.agents.insert(name.clone(), quantities(requests));
        }
    }
}

/// The pods that will run on a node of a group, whatever else does.
pub fn expected_on(snapshot: &Snapshot, node: &Node, memory: &Memory, group: &str) -> Vec<Arc<Pod>> {
    let as_admitted = |pod: Arc<Pod>| {
        let Some(admitted) = memory.admitted.get(&pod.key) else { return pod };
        // The template may have been raised since that pod was made.
        let mut requests = Resources::from_quantities(admitted);
        pod.requests().iter().for_each(|(name, amount)| requests.set(name, amount.max(requests.get(name))));
        pod.asking(requests)
    };
    let agents = agents_of(memory, group).iter();
    let agents = agents.map(|(name, requests)| Pod::daemon(name, Resources::from_quantities(requests)));
    snapshot.daemon_pods_for(node).into_iter().map(as_admitted).chain(agents).collect()
}

/// Keeps room on a node for those of them that are not there yet.
pub fn add_missing(snapshot: &mut Snapshot, node: NodeId, memory: &Memory, group: &str) {
    for expected in expected_on(snapshot, snapshot.node(node), memory, group) {
        let stands_for = |pod: &Arc<Pod>| match expected.owner_key() {
            Some(set) => is_counted_elsewhere(pod) && pod.owner_key() == Some(set),
            None => is_agent(pod, agents_of(memory, group)) && agent_name(pod) == expected.key.name,
        };
        if !snapshot.pods_on(node).any(stands_for) && snapshot.free(node).covers(expected.requests()) {
            snapshot.place(&expected, node);
        }
    }
}

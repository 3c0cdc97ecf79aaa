//! What a simulation has decided about claims, laid over what the cluster says.

use std::sync::Arc;

use smol_str::SmolStr;

use super::claim::Claim;
use crate::collections::CowMap;
use crate::model::pod::PodClaim;
use crate::{Key, NodeId, Pod};

/// A claim, and the node too if the claim is yet to be made: one daemon pod is placed on many nodes.
type Subject = (Key, Option<NodeId>);

#[derive(Clone)]
pub(crate) enum Choice {
    /// The claim takes this existing volume.
    Volume(SmolStr),
    /// The claim's volume is provisioned for this node.
    Node(SmolStr),
}

#[derive(Clone, Default)]
pub(crate) struct Assumed {
    pub(super) remade: CowMap<Key, Arc<Claim>>,
    choices: CowMap<Subject, Choice>,
    taken: CowMap<SmolStr, ()>,
}

impl Assumed {
    pub(super) fn subject(pod: &Pod, claim: &PodClaim, node: NodeId) -> Subject {
        (claim.key.clone(), pod.unmade(claim).map(|_| node))
    }

    pub(super) fn choice(&self, claim: &Key) -> Option<&Choice> {
        if self.choices.is_empty() { None } else { self.choices.get(&(claim.clone(), None)) }
    }

    pub(super) fn is_taken(&self, volume: &str) -> bool {
        self.taken.contains(volume)
    }

    /// The first choice for a claim stands.
    pub(super) fn choose(&mut self, subject: Subject, choice: Choice) {
        if self.choices.contains(&subject) {
            return;
        }
        if let Choice::Volume(name) = &choice {
            self.taken.insert(name.clone(), ());
        }
        self.choices.insert(subject, choice);
    }

    pub(super) fn forget(&mut self, subject: &Subject) {
        if let Some(Choice::Volume(name)) = self.choices.remove(subject) {
            self.taken.remove(&name);
        }
    }
}

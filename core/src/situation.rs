//! All that planning reads besides the cluster's objects and the settings.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewater_provider::{Group, Instance, Inventory, NodeMatch, Provider, ProviderError};
use tidewater_sim::{Key, Snapshot};

use crate::Memory;
use crate::cluster::Unreadable;
use crate::plan::Halt;

/// The clouds, the work under way and what is remembered, at one moment.
///
/// With the cluster's objects and the settings, it replays a plan exactly. It holds no secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Situation {
    /// The time.
    pub now: Timestamp,
    /// Decides random choices.
    pub seed: u64,
    /// This cluster's identity.
    pub cluster_id: String,
    /// The providers.
    pub accounts: Vec<Account>,
    /// Orders that have not been answered.
    pub orders: Vec<OpenOrder>,
    /// Nodes whose removal is under way, each with whether it has pods to evict.
    pub removing: BTreeMap<String, bool>,
    /// Instances without a Node that are being terminated or resumed, by [`InstanceRef::key`].
    pub busy: BTreeSet<String>,
    /// The text of the priority expander's ConfigMap.
    pub priorities: Option<String>,
    /// Whether we may delete claims in every namespace.
    pub may_delete_claims: bool,
    /// The namespaces in which we may, otherwise.
    pub claim_namespaces: BTreeSet<String>,
    /// The objects that are set aside because they cannot be decoded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<Unreadable>,
    /// Each claim that a pod has used since the last plan, with that pod's node. The pod may be gone.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub claims_used: BTreeSet<(Key, String)>,
    /// What stops all action, if something outside the planner does.
    pub halt: Option<Halt>,
    /// Count every unbound pod as pending, as for manifests that no scheduler has seen.
    pub assume_unschedulable: bool,
    /// A pod that gets every verdict however large the plan is.
    pub explain: Option<Key>,
    /// What earlier plans left behind.
    pub memory: Memory,
}

/// What is known of one provider.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// Its name.
    pub name: String,
    /// Its groups.
    pub groups: Arc<Vec<Group>>,
    /// Its instances, or `None` if it has never been listed.
    pub inventory: Option<Arc<Inventory>>,
    /// Why the latest listing failed.
    pub failure: Option<String>,
    /// The instance ID of each Node that has one, by the Node's name.
    pub nodes: BTreeMap<String, String>,
}

impl Account {
    /// Asks a provider for its groups and instances, and pairs those with the snapshot's Nodes.
    pub async fn read(name: &str, provider: &dyn Provider, snapshot: &Snapshot) -> Result<Self, ProviderError> {
        let groups = Arc::new(provider.groups().await?);
        let inventory = Some(Arc::new(provider.inventory().await?));
        let mut account = Self { name: name.to_owned(), groups, inventory, ..Self::default() };
        account.pair(snapshot, |provider_id| provider.identify(provider_id));
        Ok(account)
    }

    /// Works out which instance each Node is: by provider ID, else by name, with or without a domain.
    ///
    /// A Node keeps the ID that its provider ID gives even if no such instance is listed.
    pub fn pair(&mut self, snapshot: &Snapshot, identify: impl Fn(&str) -> NodeMatch) {
        let by_name: rustc_hash::FxHashMap<_, _> =
            self.instances().map(|each| (each.name.as_str(), &each.id)).collect();
        let by_host = |name: &str| {
            name.split_once('.')
                .filter(|(host, _)| snapshot.node_id(host).is_none())
                .and_then(|(host, _)| by_name.get(host))
        };
        let paired = snapshot.nodes().filter_map(|(_, node)| {
            let id = match identify(&node.provider_id) {
                NodeMatch::Instance(id) => id,
                NodeMatch::ByName => (*by_name.get(node.name.as_str()).or_else(|| by_host(&node.name))?).clone(),
                NodeMatch::Foreign => return None,
            };
            Some((node.name.to_string(), id))
        });
        self.nodes = paired.collect();
    }

    /// Whether it lists this instance, or has not been listed yet.
    pub(crate) fn may_list(&self, id: &str) -> bool {
        self.inventory.is_none() || self.instances().any(|instance| instance.id == id)
    }

    pub(crate) fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.inventory.iter().flat_map(|inventory| &inventory.instances)
    }
}

/// An order that has not been answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenOrder {
    /// The group.
    pub group: String,
    /// The offering.
    pub offering: String,
    /// The instance's name, or just a label for the order if the group is launched by size.
    pub name: String,
    /// How many instances it is for.
    pub count: u32,
    /// When it was placed.
    pub placed: Timestamp,
}

/// Names an instance among all providers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceRef {
    /// Its provider's name.
    pub provider: String,
    /// Its group.
    pub group: String,
    /// Its offering.
    pub offering: String,
    /// Its ID.
    pub id: String,
    /// Its name.
    pub name: String,
}

impl InstanceRef {
    /// A text that is unique to the instance, and stays so if its provider is renamed.
    pub fn key(&self) -> String {
        instance_key(&self.group, &self.id)
    }
}

pub(crate) fn instance_key(group: &str, id: &str) -> String {
    [group, id].join("/")
}

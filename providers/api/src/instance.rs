//! Instances: what exists in the cloud, and whose it is.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Price, ProviderError};

/// All that a provider's groups hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    /// Every instance.
    pub instances: Vec<Instance>,
    /// Limits that the cloud sets besides the groups' own.
    pub limits: Vec<SharedLimit>,
}

impl From<Vec<Instance>> for Inventory {
    fn from(instances: Vec<Instance>) -> Self {
        Self { instances, limits: Vec::new() }
    }
}

/// A cap on several groups together, such as the size of a network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedLimit {
    /// What is limited, such as `network "k8s" (100 servers)`.
    pub name: String,
    /// The groups that draw on it.
    pub groups: Vec<String>,
    /// How many instances those groups may list in all: the cap, less what others use.
    pub most: u32,
}

/// A server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Instance {
    /// Unique in the provider, and what [`NodeMatch::Instance`] carries.
    pub id: String,
    /// The name that it was ordered under, which its Node is likely to have.
    pub name: String,
    /// The name of its group.
    pub group: String,
    /// The ID of its offering, which the group may no longer have.
    pub offering: String,
    /// Where it is in its life.
    pub state: InstanceState,
    /// Whose it is.
    pub owner: Owner,
    /// When it was made, and billing began. If the cloud does not say, the core goes by when it first saw it.
    pub created: Option<Timestamp>,
    /// The list price of its type, where that is not its offering's.
    pub price: Option<Price>,
    /// Whether it may be billed below the list price, as after a price rise that spared existing servers.
    pub may_cost_less: bool,
    /// Whether the cloud protects it from deletion.
    pub protected: bool,
    /// Whether data volumes are attached to it.
    pub has_volumes: bool,
    /// Whether it is still what its group would make.
    #[serde(skip_serializing_if = "Drift::is_unknown")]
    pub drift: Drift,
    /// Set only by the core, for [`terminate`](crate::Provider::terminate): the labels of its Node, if it has one.
    /// `name` is then the Node's name.
    #[serde(skip)]
    pub node_labels: BTreeMap<String, String>,
    /// Likewise, those of its Node's annotations that concern autoscaling. The core keeps no others, since they can
    /// hold secrets.
    #[serde(skip)]
    pub node_annotations: BTreeMap<String, String>,
}

/// How an instance compares with what its group would make now.
///
/// An instance that was just launched must be `Current`, or a rotation would never end. The core itself notices a
/// group that is above its maximum or has left the settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drift {
    /// Nothing is seen to differ, but something cannot be compared. It is never replaced as outdated.
    #[default]
    Unknown,
    /// It is the same.
    Current,
    /// What differs, each as a short clause that holds no secret, such as `its image is 41, not 42`.
    Outdated(Vec<String>),
}

impl Drift {
    /// Whether it cannot be told.
    pub fn is_unknown(&self) -> bool {
        *self == Self::Unknown
    }

    /// The result of comparing one thing: current if it `is_same`, and else outdated with this difference.
    pub fn unless(is_same: bool, difference: impl FnOnce() -> String) -> Self {
        if is_same { Self::Current } else { Self::Outdated(vec![difference()]) }
    }

    /// The result of two comparisons. A difference outweighs a doubt, and a doubt outweighs a match.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Outdated(first), Self::Outdated(second)) => Self::Outdated([first, second].concat()),
            (outdated @ Self::Outdated(_), _) | (_, outdated @ Self::Outdated(_)) => outdated,
            (Self::Current, Self::Current) => Self::Current,
            _ => Self::Unknown,
        }
    }
}

/// Where an instance is in its life.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstanceState {
    /// A unit of a group's size for which the cloud has made nothing yet. Terminating it lowers the size.
    Placeholder,
    /// Booting or running.
    #[default]
    Running,
    /// Switched off. If it never joined, the core repeats its order so that the provider can finish it.
    Stopped,
    /// The cloud gave up making it. The core terminates it and treats the error like one from `launch`.
    Failed(ProviderError),
    /// On its way out; no longer part of its group's size.
    Terminating,
}

/// Whose an instance is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    /// It is a member of a real group of the cloud, so it belongs to whoever manages that group.
    Group,
    /// It bears this [`Order::cluster`](crate::Order::cluster).
    Cluster(String),
    /// It bears no mark. It is ours only if it has a Node in this cluster.
    #[default]
    Unmarked,
}

/// Which instance a Node is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeMatch {
    /// The one with this ID, if it is in the inventory.
    Instance(String),
    /// The provider ID says nothing, so the instance with the Node's name, if there is one.
    ByName,
    /// None of this provider's, whatever its name.
    Foreign,
}

//! What real nodes have taught about the ones to come.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewater_provider::{Quantity, Taint};
use tidewater_sim::Key;

/// Amounts of resources, by their names.
pub(crate) type Quantities = BTreeMap<String, Quantity>;

/// How real nodes differ from their template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Lesson {
    pub confirmed: Timestamp,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: Quantities,
    /// What is left after static pods.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub allocatable: Quantities,
    /// `None` for a label that does not arrive.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, Option<String>>,
    /// Labels that the template lacks, and that were expected until a settled node lacked them too.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub refuted: BTreeMap<String, Refutation>,
    /// Those that the template lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// What the pods ask for that operators put on every node, by their namespace and their controller's kind.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub agents: BTreeMap<String, Quantities>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub volume_limits: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refutation {
    pub value: String,
    /// Only a node that is made after this can bring the label back.
    pub at: Timestamp,
}

/// When a group whose lessons keep a pod pending gets one order, to see whether they still hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retest {
    pub due: Timestamp,
    /// How many such orders have brought a node.
    pub count: u32,
    /// When the latest was placed, until it has brought one.
    pub ordered: Option<Timestamp>,
    /// The pod that the latest was for.
    pub pod: Key,
}

/// How often a pod has not fitted the node that was bought for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Misses {
    pub uid: String,
    pub count: u32,
    /// The latest such node, and when that showed.
    pub node: String,
    pub at: Timestamp,
    /// Whether another has been ordered for it since.
    pub has_reordered: bool,
}

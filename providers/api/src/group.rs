//! Node groups: what can be bought, within which limits and at what price.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidewater_base::{Quantity, Taint, duration};

/// A set of nodes under one minimum and maximum.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    /// Unique among all providers. The priority expander's patterns match it.
    pub name: String,
    /// Scale-down stops here.
    pub min: u32,
    /// Scale-up stops here.
    pub max: u32,
    /// The kinds of instance that the group can have. At least one.
    pub offerings: Vec<Offering>,
    /// How the group is made to grow.
    pub launching: Launching,
    /// Every started period of this length is billed in full. `None` means billing by the second.
    #[serde(with = "duration::optional")]
    pub billing_period: Option<Duration>,
    /// Spare room to keep.
    pub headroom: Headroom,
    /// Anything else that people should know of it, shown with it in plans and pages. No decision goes by it.
    pub remark: Option<String>,
    /// Settings that this group overrides.
    pub options: GroupOptions,
    /// Changes with any setting that shapes the group's nodes but is not in their template, such as user data. What
    /// was learned from real nodes is dropped when it does. It is stored in the cluster, so hash secrets.
    pub revision: String,
}

impl Group {
    /// A group with one offering, whose instances are launched by name.
    pub fn new(name: impl Into<String>, min: u32, max: u32, offering: Offering) -> Self {
        Self { name: name.into(), min, max, offerings: vec![offering], ..Self::default() }
    }

    /// The offering with this ID.
    pub fn offering(&self, id: &str) -> Option<&Offering> {
        self.offerings.iter().find(|offering| offering.id == id)
    }
}

/// How a group is made to grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Launching {
    /// One instance an order, under a name that the core picks: [`Amount::Named`](crate::Amount::Named).
    #[default]
    ByName,
    /// By raising the group's size: [`Amount::UpTo`](crate::Amount::UpTo). The inventory then has one instance for
    /// each unit of that size, with placeholders for those that the cloud has yet to make.
    BySize,
}

/// One kind of instance in one place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offering {
    /// Unique in the group and fit to show, such as `cx33/fsn1`. Offerings of one provider that have the same ID are
    /// sold out together.
    pub id: String,
    /// The Node that an instance becomes.
    pub template: NodeTemplate,
    /// What a new instance costs, if that is known.
    pub price: Option<Price>,
    /// Used only for pods that the group's other offerings cannot serve.
    pub fallback: bool,
    /// Why it cannot be ordered at all, such as a retired type. Not for stock-outs.
    pub disabled: Option<String>,
}

impl Offering {
    /// An offering that can be ordered.
    pub fn new(id: impl Into<String>, template: NodeTemplate, price: Option<Price>) -> Self {
        Self { id: id.into(), template, price, ..Self::default() }
    }
}

/// A Node as it will be once kubelet, the cloud controller and the CSI driver have all started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeTemplate {
    /// Every label but the host name.
    pub labels: BTreeMap<String, String>,
    /// The taints that stay.
    pub taints: Vec<Taint>,
    /// What the guest really sees, which is less than a catalogue says.
    pub capacity: BTreeMap<String, Quantity>,
    /// What is left of that for pods, with `pods` itself. When in doubt, guess low.
    pub allocatable: BTreeMap<String, Quantity>,
    /// How many volumes each CSI driver can attach.
    pub volume_limits: BTreeMap<String, u32>,
    /// Those of the labels that differ between otherwise similar groups in different places, beyond the standard
    /// zone and region labels. Balancing ignores them.
    pub placement_labels: Vec<String>,
}

impl NodeTemplate {
    /// A Linux node of 110 pods that gives all of its cores and memory to pods.
    pub fn linux(architecture: &str, cores: i64, memory_bytes: i64) -> Self {
        let resources = [("cpu", cores), ("memory", memory_bytes), ("pods", 110)];
        let capacity = BTreeMap::from(resources.map(|(name, units)| (name.to_owned(), Quantity::from_units(units))));
        let labels = [
            ("kubernetes.io/os", "linux"),
            ("beta.kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", architecture),
            ("beta.kubernetes.io/arch", architecture),
        ];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        Self { labels, allocatable: capacity.clone(), capacity, ..Self::default() }
    }
}

/// What an instance costs, without tax.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    /// For an hour.
    pub hourly: f64,
    /// For a whole month, which some clouds cap below the sum of its hours.
    pub monthly: f64,
    /// An ISO 4217 code, such as `EUR`.
    pub currency: String,
}

impl Price {
    /// A price with no monthly cap; a month has 730 hours.
    pub fn hourly(hourly: f64, currency: impl Into<String>) -> Self {
        Self { hourly, monthly: hourly * 730.0, currency: currency.into() }
    }
}

/// Spare room that a group keeps, so that bursts start at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Headroom {
    /// Nodes to keep empty.
    pub nodes: u32,
    /// Pods of the size below to keep room for.
    pub slots: u32,
    /// One slot's CPU.
    pub cpu: Quantity,
    /// One slot's memory.
    pub memory: Quantity,
}

/// Settings that one group overrides. `None` leaves the installation's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupOptions {
    /// A node at or below this utilisation may be removed.
    pub utilization_threshold: Option<f64>,
    /// The same for nodes with GPUs.
    pub gpu_utilization_threshold: Option<f64>,
    /// Whether DaemonSet pods are left out of utilisation.
    pub ignore_daemon_sets_utilization: Option<bool>,
    /// How long a ready node must be unneeded.
    #[serde(with = "duration::optional")]
    pub unneeded_time: Option<Duration>,
    /// How long an unready node must be unneeded.
    #[serde(with = "duration::optional")]
    pub unready_time: Option<Duration>,
    /// How long an instance has to become a working node.
    #[serde(with = "duration::optional")]
    pub provision_time: Option<Duration>,
}

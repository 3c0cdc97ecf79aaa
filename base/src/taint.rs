//! Node taints.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// What a taint does to pods that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Effect {
    /// No new pod is placed on the node.
    NoSchedule,
    /// The scheduler prefers other nodes.
    PreferNoSchedule,
    /// No new pod is placed, and running pods are evicted.
    NoExecute,
}

impl FromStr for Effect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "NoSchedule" => Ok(Self::NoSchedule),
            "PreferNoSchedule" => Ok(Self::PreferNoSchedule),
            "NoExecute" => Ok(Self::NoExecute),
            _ => Err(format!("{text:?} is not a taint effect: use NoSchedule, PreferNoSchedule or NoExecute")),
        }
    }
}

/// A taint, in the API's own JSON form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Taint {
    /// The taint's key.
    pub key: SmolStr,
    /// Its value; an absent one equals the empty one.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub value: SmolStr,
    /// Its effect.
    pub effect: Effect,
}

impl Taint {
    /// Makes a taint.
    pub fn new(key: impl Into<SmolStr>, value: impl Into<SmolStr>, effect: Effect) -> Self {
        Self { key: key.into(), value: value.into(), effect }
    }

    /// Whether the scheduler refuses pods that do not tolerate it.
    pub fn repels(&self) -> bool {
        self.effect != Effect::PreferNoSchedule
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

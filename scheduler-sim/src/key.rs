//! The name of an object.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

/// Names an object within its kind. Written `namespace/name`, or just `name` without a namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for cluster-wide objects.
    pub namespace: SmolStr,
    /// The object's name.
    pub name: SmolStr,
}

impl Key {
    /// Names a namespaced object.
    pub fn new(namespace: impl Into<SmolStr>, name: impl Into<SmolStr>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Names a cluster-wide object.
    pub fn global(name: impl Into<SmolStr>) -> Self {
        Self::new(SmolStr::default(), name)
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        text.split_once('/').map_or_else(|| Self::global(text), |(namespace, name)| Self::new(namespace, name))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.pad(&self.name) } else { f.pad(&format!("{}/{}", self.namespace, self.name)) }
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from(SmolStr::deserialize(deserializer)?.as_str()))
    }
}

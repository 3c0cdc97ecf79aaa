//! Versions of launch templates, read so that they can be compared: field by field, whichever fields EC2 has.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use tidewater_provider::{ErrorKind, ProviderError};

use super::Api;
use super::autoscaling::TemplateRef;

/// Tags do not shape a node, and the type is held against the instance's own, since a mixed policy overrides it.
const NOT_COMPARED: [&str; 2] = ["tagSpecificationSet", "instanceType"];
const ALIAS_PREFIX: &str = "resolve:ssm:";

/// One version of a launch template. It keeps no user data.
pub struct Version {
    pub number: u64,
    pub instance_type: Option<String>,
    pub image: Image,
    /// A hash of each field. They never leave the process.
    fields: BTreeMap<String, u64>,
}

/// What decides the image of a version's instances.
pub enum Image {
    /// The version itself.
    Fixed,
    /// A Systems Manager parameter, with the image that it names now if we may know that.
    Alias(Option<String>),
}

impl Version {
    /// The names of the fields in which another version differs.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let names: BTreeSet<_> = self.fields.keys().chain(other.fields.keys()).map(String::as_str).collect();
        names.into_iter().filter(|name| self.fields.get(*name) != other.fields.get(*name)).collect()
    }
}

impl Api {
    /// `None` if the version or its template has been deleted. An alias is resolved only if that is `needed`.
    pub async fn version(&self, reference: &TemplateRef, needed: bool) -> Result<Option<Version>, ProviderError> {
        let found = match self.template_version::<Element>(reference, false).await {
            Err(error) if error.kind == ErrorKind::Misconfigured && error.message.contains("NotFound") => None,
            answer => answer?,
        };
        let Some(found) = found else { return Ok(None) };
        let data = found.launch_template_data;
        let image = match data.text_of("imageId").is_some_and(|image| image.starts_with(ALIAS_PREFIX)) {
            true if needed => Image::Alias(self.resolved_image(reference, found.version_number).await?),
            true => Image::Alias(None),
            false => Image::Fixed,
        };
        let compared = data.children.iter().filter(|(name, _)| !NOT_COMPARED.contains(&name.as_str()));
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let fields = compared.map(|(name, field)| (name.clone(), hasher.hash_one(field))).collect();
        Ok(Some(Version { number: found.version_number, instance_type: data.text_of("instanceType"), image, fields }))
    }

    /// `None` if it is refused, as it is without the right to read the parameter.
    async fn resolved_image(&self, reference: &TemplateRef, number: u64) -> Result<Option<String>, ProviderError> {
        let numbered = TemplateRef { version: number.to_string(), ..reference.clone() };
        let found = match self.template_version::<Element>(&numbered, true).await {
            Err(error) if error.kind == ErrorKind::Misconfigured => None,
            answer => answer?,
        };
        Ok(found.and_then(|it| it.launch_template_data.text_of("imageId")).filter(|id| id.starts_with("ami-")))
    }
}

/// Any XML element. Empty children are left out and the others sorted, so that neither makes a difference.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Element {
    text: String,
    children: Vec<(String, Element)>,
}

impl Element {
    fn text_of(&self, child: &str) -> Option<String> {
        self.children.iter().find(|(name, _)| name == child).map(|(_, element)| element.text.clone())
    }
}

impl<'de> Deserialize<'de> for Element {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Element {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an element")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(name) = entries.next_key::<String>()? {
            // The parser gives an element's text and its attributes under names like these.
            if name.starts_with(['$', '@']) {
                self.text += &entries.next_value::<String>()?;
            } else {
                self.children.push((name, entries.next_value()?));
            }
        }
        self.children.retain(|(_, child)| *child != Self::default());
        self.children.sort();
        Ok(self)
    }
}

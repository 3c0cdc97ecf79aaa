//! From parsed documents to the objects that planning needs.

use std::fmt::Display;

use anyhow::{Error, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use smol_str::format_smolstr;
use tidewater_base::spelling;
use tidewater_sim::Key;
use tidewater_sim::wire::{Container, Kind, Meta, Object, PodSpec};

use super::Manifests;
use super::document::Document;
use super::workload::{ReplicaRange, Workload, WorkloadKind};

/// The API groups of the kinds that are read. Custom resources reuse names such as `Job` and `Node`.
const GROUPS: [&str; 9] =
    ["", "apps", "autoscaling", "batch", "extensions", "node.k8s.io", "policy", "scheduling.k8s.io", "storage.k8s.io"];

/// What a kind is to the reader.
#[derive(Clone, Copy)]
enum Role {
    List,
    Workload(WorkloadKind),
    Plain(Kind),
    PriorityClass,
    RuntimeClass,
    LimitRange,
    PodAutoscaler,
}

impl Role {
    fn of(kind: &str) -> Option<Self> {
        let workloads = WorkloadKind::ALL.map(|kind| (kind.name(), Self::Workload(kind)));
        let plain = Kind::ALL.map(|kind| (kind.name(), Self::Plain(kind)));
        let others = [
            ("List", Self::List),
            ("PriorityClass", Self::PriorityClass),
            ("RuntimeClass", Self::RuntimeClass),
            ("LimitRange", Self::LimitRange),
            ("HorizontalPodAutoscaler", Self::PodAutoscaler),
        ];
        let roles = workloads.into_iter().chain(plain).chain(others);
        let find = |kind: &str| roles.clone().find(|(name, _)| name.eq_ignore_ascii_case(kind)).map(|(_, role)| role);
        find(kind).or_else(|| find(kind.strip_suffix("List")?).map(|_| Self::List))
    }
}

/// The workload kind that an unknown one is a slip for. Skipping that would understate the price.
fn meant(kind: &str) -> Option<&'static str> {
    spelling::nearest(kind, WorkloadKind::ALL.map(WorkloadKind::name).into_iter().chain(["Pod"]))
}

/// A value, and where it stands in its document.
pub struct Item<'a> {
    document: Document<'a>,
    path: Vec<String>,
    value: &'a Value,
}

impl<'a> Item<'a> {
    /// The value under a key or an index, which is null if there is none.
    pub fn child(&self, step: impl serde_json::value::Index + ToString) -> Self {
        let path = self.path.iter().cloned().chain([step.to_string()]).collect();
        Self { document: self.document, path, value: &self.value[step] }
    }

    fn text(&self, key: &str) -> Option<&'a str> {
        self.value[key].as_str()
    }

    /// Decodes the value. A null gives the default.
    pub fn decode<T: DeserializeOwned + Default>(&self) -> Result<T> {
        self.decode_with(|value| <Option<T> as serde::Deserialize>::deserialize(value)).map(Option::unwrap_or_default)
    }

    fn decode_with<T>(
        &self,
        decode: impl FnOnce(serde_path_to_error::Deserializer<'_, '_, &'a Value>) -> serde_json::Result<T>,
    ) -> Result<T> {
        use serde_path_to_error::Segment;
        let mut track = serde_path_to_error::Track::new();
        decode(serde_path_to_error::Deserializer::new(self.value, &mut track)).map_err(|error| {
            let mut path = self.path.clone();
            path.extend(track.path().iter().filter_map(|segment| match segment {
                Segment::Seq { index } => Some(index.to_string()),
                Segment::Map { key } => Some(key.clone()),
                Segment::Enum { .. } | Segment::Unknown => None,
            }));
            Item { path, ..*self }.error(error)
        })
    }

    /// An error that names the file, the line and the field.
    pub fn error(&self, problem: impl Display) -> Error {
        let separator = if self.path.is_empty() { "" } else { ": " };
        self.document.error_at(&self.path, format_args!("{}{separator}{problem}", self.path.join(".")))
    }

    /// Refuses what the API server would, where that would understate a pod. Wrong indentation usually shows as a
    /// pod without containers.
    pub fn check_pod_spec(&self, spec: &PodSpec) -> Result<()> {
        self.require_camel_case()?;
        ensure!(!spec.containers.is_empty(), self.child("containers").error("is missing or empty"));
        for (index, Container { resources, .. }) in spec.containers.iter().enumerate() {
            let negative =
                resources.requests.values().chain(resources.limits.values()).any(|amount| amount.millis() < 0);
            ensure!(!negative, self.child("containers").child(index).child("resources").error("must not be negative"));
        }
        Ok(())
    }

    /// Refuses a field such as `Replicas`, which would otherwise read as absent.
    pub fn require_camel_case(&self) -> Result<()> {
        let mut keys = self.value.as_object().into_iter().flat_map(|fields| fields.keys());
        let capitalised = keys.find(|key| key.starts_with(char::is_uppercase));
        capitalised.map_or(Ok(()), |key| Err(self.child(key).error("a field's name begins in lower case")))
    }

    /// Whether Helm makes it only for a test, a rollback or a deletion.
    fn is_passing_hook(&self) -> bool {
        let hooks = self.value["metadata"]["annotations"]["helm.sh/hook"].as_str();
        hooks.is_some_and(|hooks| !hooks.contains("install") && !hooks.contains("upgrade"))
    }
}

impl Manifests {
    pub(super) fn add_document(&mut self, document: Document<'_>) -> Result<()> {
        // Release manifests are mostly custom resource definitions, which are not worth building a tree for.
        if let Some(kind) = document.stated_kind()?.filter(|kind| Role::of(kind).is_none() && meant(kind).is_none()) {
            self.skip(kind.to_owned());
            return document.check();
        }
        for (document, value) in document.values()? {
            self.add_item(&Item { document, path: Vec::new(), value: &value }, None)?;
        }
        Ok(())
    }

    fn skip(&mut self, kind: String) {
        self.found += 1;
        *self.skipped.entry(kind).or_default() += 1;
    }

    /// The items of a typed list, such as a `PodList`, take their kind from it.
    fn add_item(&mut self, item: &Item<'_>, implied_kind: Option<&str>) -> Result<()> {
        let fields = match item.value {
            Value::Null => return Ok(()),
            Value::Array(items) => {
                return (0..items.len()).try_for_each(|index| self.add_item(&item.child(index), implied_kind));
            }
            Value::Object(fields) => fields,
            _ => return Err(item.error("this is no Kubernetes object")),
        };
        if let Some(kind) = item.text("kind").or(implied_kind) {
            return self.add_object(item, kind);
        }
        if fields.keys().any(|key| ["kind", "metadata", "spec"].iter().any(|own| key.eq_ignore_ascii_case(own))) {
            return Err(item.error("this object has no `kind`"));
        }
        // Such as a chart's values, or what Helm says about pulling a chart.
        self.strays.push(item.document.place());
        Ok(())
    }

    fn add_object(&mut self, item: &Item<'_>, kind: &str) -> Result<()> {
        let group = item.text("apiVersion").and_then(|version| version.split_once('/')).map_or("", |(group, _)| group);
        match Role::of(kind) {
            None if GROUPS.contains(&group)
                && let Some(meant) = meant(kind) =>
            {
                return Err(item.child("kind").error(format!("there is no {kind:?}; did you mean {meant}?")));
            }
            None if !kind.chars().all(|c| c.is_ascii_alphanumeric()) => {
                return Err(item.child("kind").error(format!("{kind:?} may have only ASCII letters and digits")));
            }
            None => self.skip(kind.to_owned()),
            Some(_) if !GROUPS.contains(&group) => self.skip(format!("{kind}.{group}")),
            Some(_) if item.is_passing_hook() => self.skip("Helm hook".to_owned()),
            Some(role) => {
                self.found += 1;
                self.add_known(item, kind, role)?;
            }
        }
        Ok(())
    }

    fn add_known(&mut self, item: &Item<'_>, kind: &str, role: Role) -> Result<()> {
        match role {
            Role::List => self.add_item(&item.child("items"), kind.strip_suffix("List").filter(|of| !of.is_empty()))?,
            Role::Workload(kind) => self.add_workload(item, kind)?,
            Role::Plain(kind) => self.add_plain(item, kind)?,
            Role::PriorityClass => self.admission.add_priority_class(self.meta(item)?.name, item.decode()?),
            Role::RuntimeClass => self.admission.add_runtime_class(self.meta(item)?.name, item.decode()?),
            Role::LimitRange => self.admission.add_limit_range(self.meta(item)?.key(), item.child("spec").decode()?),
            Role::PodAutoscaler => {
                let range = ReplicaRange::decode(&item.child("spec"))?;
                let target = &range.scale_target_ref;
                self.ranges
                    .insert((target.kind.clone(), Key::new(self.meta(item)?.namespace, target.name.clone())), range);
            }
        }
        Ok(())
    }

    fn add_workload(&mut self, item: &Item<'_>, kind: WorkloadKind) -> Result<()> {
        let workload = Workload::decode(item, kind, self.meta(item)?, item.document.place())?;
        if let Some(earlier) = self.workloads.insert(workload.id(), workload) {
            self.repeated.push(earlier.to_string());
        }
        Kind::from_name(kind.name()).map_or(Ok(()), |kind| self.add_plain(item, kind))
    }

    fn add_plain(&mut self, item: &Item<'_>, kind: Kind) -> Result<()> {
        let mut object = item.decode_with(|value| kind.decode(value))?;
        *object.meta_mut() = self.meta(item)?;
        if !kind.namespaced() {
            object.meta_mut().namespace = "".into();
        }
        if let Object::Pod(pod) = &mut object {
            let spec = item.child("spec");
            spec.check_pod_spec(&pod.spec)?;
            self.admission.note_runtime(pod.metadata.key(), spec.child("runtimeClassName").decode()?);
        }
        self.objects.insert(object);
        Ok(())
    }

    /// The metadata, with the name and namespace that the API server would give.
    fn meta(&self, item: &Item<'_>) -> Result<Meta> {
        let item = item.child("metadata");
        let mut meta: Meta = item.decode()?;
        if meta.name.is_empty() {
            let prefix = item.text("generateName").ok_or_else(|| item.child("name").error("is missing"))?;
            meta.name = format_smolstr!("{prefix}{}", self.found);
        }
        if meta.namespace.is_empty() {
            meta.namespace = self.namespace.clone();
        }
        Ok(meta)
    }
}

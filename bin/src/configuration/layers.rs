//! One tree of values from the file, the environment and the flags, which remembers where each came from.

use std::collections::BTreeMap;

use config::Source;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;
use tidewater_base::spelling;

use crate::flags;

const PREFIX: &str = "TIDEWATER";
/// After this many in one section, more would not help.
const MOST_PROBLEMS: usize = 25;

/// What overrode the file.
enum Origin {
    Variable(String),
    Flag(&'static str),
}

/// Where the values of a tree came from.
#[derive(Default)]
pub struct Origins {
    /// The settings file's path.
    file: Option<String>,
    /// By dotted key.
    overrides: BTreeMap<String, Origin>,
    /// The keys that the top level may have, whichever type reads them.
    pub top_keys: Vec<String>,
}

/// Values and their origins.
pub struct Layers {
    pub tree: Map<String, Value>,
    pub origins: Origins,
}

impl Layers {
    /// Overrides a dotted key for a flag. Null unsets it.
    pub fn set_by_flag(&mut self, flag: &'static str, key: &str, value: Value) {
        self.set(key, value, Origin::Flag(flag));
    }

    /// Applies variables such as `TIDEWATER_SCALE_DOWN__ENABLED`, and warns of those that are no setting.
    pub fn set_by_variables(&mut self, variables: &BTreeMap<String, String>) -> anyhow::Result<Vec<String>> {
        let source = config::Environment::with_prefix(PREFIX).prefix_separator("_").separator("__").ignore_empty(true);
        let found = source.source(Some(variables.clone().into_iter().collect())).collect()?;
        let mut warnings = Vec::new();
        for (key, value) in BTreeMap::from_iter(found) {
            let name = format!("{PREFIX}_{}", key.replace('.', "__").to_uppercase());
            let top_keys = || self.origins.top_keys.iter().map(String::as_str);
            let resembles_a_setting =
                top_keys().any(|top| key.starts_with(top)) || spelling::nearest(&key, top_keys()).is_some();
            if key == "config" || is_service_link(&key) {
                continue;
            } else if key.contains('.') || resembles_a_setting {
                self.set(&key, value.into_string()?.into(), Origin::Variable(name));
            } else {
                warnings.push(format!("{name} is not a setting, and is ignored"));
            }
        }
        Ok(warnings)
    }

    fn set(&mut self, key: &str, value: Value, origin: Origin) {
        let mut path: Vec<String> = Vec::new();
        let mut section = &mut self.tree;
        // The depth is bounded because dropping a tree recurses.
        let mut parts = key.splitn(16, '.').peekable();
        while let Some(part) = parts.next() {
            // A variable's name cannot spell capitals, dots or dashes.
            let spelled = section.keys().find(|name| name.to_lowercase().replace(['-', '.', '/'], "_") == part);
            let name = spelled.cloned().unwrap_or_else(|| part.to_owned());
            path.push(name.clone());
            if parts.peek().is_none() {
                drop(if value.is_null() { section.remove(&name) } else { section.insert(name, value) });
                break;
            }
            let inner = section.entry(name).or_insert(Value::Null);
            if !inner.is_object() {
                *inner = Map::new().into();
            }
            let Value::Object(inner) = inner else { break };
            section = inner;
        }
        self.origins.overrides.insert(path.join("."), origin);
    }
}

/// Gives a tree every value of `base` that it lacks.
pub fn fill_gaps(tree: &mut Map<String, Value>, base: Map<String, Value>) {
    for (key, value) in base {
        match (tree.get_mut(&key), value) {
            (Some(Value::Object(section)), Value::Object(base)) => fill_gaps(section, base),
            (None, value) => drop(tree.insert(key, value)),
            (Some(_), _) => {}
        }
    }
}

/// Kubernetes gives a pod such variables for every Service of its namespace, ours included.
fn is_service_link(key: &str) -> bool {
    !key.contains('.') && (key.ends_with("service_host") || key.split('_').any(|word| word == "port"))
}

impl Origins {
    /// For values that all come from this file, if there is one.
    pub fn in_file(file: Option<String>) -> Self {
        Self { file, ..Self::default() }
    }

    /// What to call a dotted key in a message: the flag, the variable, or the file and key that set it.
    pub fn name(&self, key: &str) -> String {
        match (self.of(key), &self.file) {
            (Some(Origin::Flag(flag)), _) => format!("--{flag}"),
            (Some(Origin::Variable(name)), _) => name.clone(),
            (None, Some(file)) if key.is_empty() => file.clone(),
            (None, Some(file)) => format!("{file}: {key}"),
            // A default that is at odds with another flag.
            (None, None) => flags::setting(key).map_or_else(|| key.to_owned(), |flag| format!("--{flag}")),
        }
    }

    /// The override of this key or of one that holds it; failing that, with no file to blame, of one inside it.
    fn of(&self, key: &str) -> Option<&Origin> {
        let holds = |outer: &str, inner: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let above = self.overrides.iter().rfind(|(set, _)| holds(set, key));
        let below = || self.overrides.iter().find(|(set, _)| self.file.is_none() && holds(key, set));
        above.or_else(below).map(|(_, origin)| origin)
    }

    /// Reads the section under `prefix`, leaving out each value that is wrong and adding it to `problems`.
    pub fn read<T: DeserializeOwned>(&self, prefix: &str, mut section: Value, problems: &mut Vec<String>) -> Option<T> {
        self.read_in_place(prefix, &mut section, problems)
    }

    /// The same, leaving the section as it was in the end read.
    pub fn read_in_place<T: DeserializeOwned>(
        &self,
        prefix: &str,
        section: &mut Value,
        problems: &mut Vec<String>,
    ) -> Option<T> {
        let before = problems.len();
        while problems.len() < before + MOST_PROBLEMS {
            let error = match serde_path_to_error::deserialize(&*section) {
                Ok(read) => return Some(read),
                Err(error) => error,
            };
            let path: Vec<_> = error.path().iter().collect();
            let key = format!("{prefix}.{}", error.path()).trim_matches('.').to_owned();
            let message = error.inner().to_string();
            if message.starts_with("invalid type")
                && let Some(value) = find(section, &path)
                && let Some(typed) = retyped(value)
            {
                *value = typed;
                continue;
            }
            // What we left out ourselves, or the user misspelt, is not missing.
            if problems.len() == before || !message.starts_with("missing field") {
                problems.push(format!("{}: {}", self.name(&key), self.reword(&key, &message)));
            }
            let Some((Segment::Map { key }, parent)) = path.split_last() else { break };
            find(section, parent)?.as_object_mut()?.remove(key)?;
        }
        None
    }

    /// Adds the near match to serde's message, and takes out text that stood in the wrong place: it may be a secret.
    fn reword(&self, key: &str, message: &str) -> String {
        let mut quoted = message.split('`').skip(1).step_by(2);
        let expected = message.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
        if let (true, Some(written)) = (message.starts_with("unknown "), quoted.next()) {
            let is_key = message.starts_with("unknown field");
            let known: Vec<_> = match is_key && key == written {
                true => self.top_keys.iter().map(String::as_str).collect(),
                false => quoted.collect(),
            };
            let what = if is_key { "unknown key".to_owned() } else { format!("unknown value {written:?}") };
            return match spelling::nearest(written, known.iter().copied()) {
                Some(near) => format!("{what} (did you mean {near:?}?)"),
                None => format!("{what}; expected one of {}", known.join(", ")),
            };
        }
        let expected = match expected {
            "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number of zero or more",
            "i32" | "i64" => "a whole number",
            "f64" => "a number",
            "a boolean" => "true or false",
            "a string" => "text, in quotes if it looks like a number",
            "a sequence" => "a list",
            other if other == "a map" || other.starts_with("struct ") => "a section of keys",
            other => other,
        };
        if message.starts_with("invalid type") {
            format!("expected {expected}")
        } else if message.starts_with("invalid value: integer") {
            format!("the number is out of range; expected {expected}")
        } else {
            message.to_owned()
        }
    }
}

/// Variables are always text, and templates write `"10"` or `10.0`. This is what such a value spells.
fn retyped(value: &Value) -> Option<Value> {
    let typed: Value = match value {
        Value::String(text) => {
            serde_json::from_str(text).or_else(|_| serde_json::from_str(&text.to_lowercase())).ok()?
        }
        Value::Number(number) if number.is_f64() => number.as_f64()?.to_string().parse::<i64>().ok()?.into(),
        _ => return None,
    };
    (!typed.is_string() && !typed.is_null()).then_some(typed)
}

fn find<'a>(tree: &'a mut Value, path: &[&Segment]) -> Option<&'a mut Value> {
    path.iter().try_fold(tree, |value, segment| match segment {
        Segment::Seq { index } => value.get_mut(index),
        Segment::Map { key } | Segment::Enum { variant: key } => value.get_mut(key),
        Segment::Unknown => None,
    })
}

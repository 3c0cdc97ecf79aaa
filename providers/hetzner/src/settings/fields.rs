//! Reads JSON objects as Go does: field names in any letter case, and a null or empty value like an absent one.
//!
//! It notes every problem and goes on. No note quotes a value, because user data may stand in the wrong place.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::near_match;

#[derive(Default)]
pub struct Findings {
    pub problems: Vec<String>,
    /// Those that disable only one pool.
    pub pool_problems: Vec<String>,
    pub warnings: Vec<String>,
}

/// One object, whose fields are taken out as they are read.
pub struct Fields<'a> {
    path: String,
    unread: Map<String, Value>,
    known: Vec<&'static str>,
    findings: &'a mut Findings,
}

impl<'a> Fields<'a> {
    /// Reads an object, then warns of the fields that were left. `path` ends with its separator.
    pub fn read<T>(path: String, value: Value, findings: &'a mut Findings, read: impl FnOnce(&mut Self) -> T) -> T {
        let unread = match value {
            Value::Object(fields) => fields,
            Value::Null => Map::new(),
            _ => {
                findings.problems.push(format!("{} must be an object", path.trim_end_matches(['.', ':', ' '])));
                Map::new()
            }
        };
        let mut fields = Self { path, unread, known: Vec::new(), findings };
        let result = read(&mut fields);
        for key in std::mem::take(&mut fields.unread).keys() {
            let hint = near_match(key, fields.known.iter().copied());
            fields.warning(key, &format!("is not a known key and is ignored{hint}"));
        }
        result
    }

    pub fn problem(&mut self, name: &str, problem: &str) {
        self.findings.problems.push(format!("{}{name} {problem}", self.path));
    }

    /// Runs `read` for one pool. The problems that it finds are noted as that pool's, and returned as one.
    pub fn of_one_pool(&mut self, read: impl FnOnce(&mut Self)) -> Option<String> {
        let before = self.findings.problems.len();
        read(self);
        let found = self.findings.problems.split_off(before);
        self.findings.pool_problems.extend_from_slice(&found);
        (!found.is_empty()).then(|| found.join("; "))
    }

    pub fn warning(&mut self, name: &str, warning: &str) {
        self.findings.warnings.push(format!("{}{name} {warning}", self.path));
    }

    fn take(&mut self, name: &'static str) -> Option<Value> {
        self.known.push(name);
        let spellings: Vec<String> = self.unread.keys().filter(|key| key.eq_ignore_ascii_case(name)).cloned().collect();
        let values = spellings.iter().filter_map(|key| self.unread.remove(key));
        let mut values: Vec<Value> = values.filter(|value| !value.is_null() && value != "").collect();
        values.dedup();
        if values.len() > 1 {
            self.problem(name, &format!("has several values, as {}: keep one", spellings.join(" and ")));
        }
        values.pop()
    }

    /// A field that must be `expected`, such as "a list of names".
    pub fn value<T: DeserializeOwned>(&mut self, name: &'static str, expected: &str) -> Option<T> {
        let value = serde_json::from_value(self.take(name)?).ok();
        if value.is_none() {
            self.problem(name, &format!("must be {expected}"));
        }
        value
    }

    /// A map of text, in which a null is the empty text.
    pub fn labels(&mut self, name: &'static str) -> BTreeMap<String, String> {
        let labels: Option<BTreeMap<_, Option<String>>> = self.value(name, "an object whose values are in quotes");
        labels.into_iter().flatten().map(|(key, value)| (key, value.unwrap_or_default())).collect()
    }

    pub fn object<T>(&mut self, name: &'static str, read: impl FnOnce(&mut Fields) -> T) -> T {
        let value = self.take(name).unwrap_or_default();
        self.child(name, value, read)
    }

    pub fn child<T>(&mut self, name: &str, value: Value, read: impl FnOnce(&mut Fields) -> T) -> T {
        Fields::read(format!("{}{name}.", self.path), value, self.findings, read)
    }
}

//! Reads a settings file into a tree.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Map, Value};

/// Sixteen times what a ConfigMap can hold.
const MOST_MIB: u64 = 16;

/// Reads TOML if the name says so, and otherwise YAML, which includes JSON.
///
/// Errors give a line's number but not its text, which may hold a secret.
pub fn read(path: &Path) -> anyhow::Result<Map<String, Value>> {
    let is_toml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    let tree = text(path).and_then(|text| if is_toml { toml(&text) } else { yaml(&text) });
    match tree.with_context(|| path.display().to_string())? {
        Value::Object(mut tree) => {
            drop_nulls(&mut tree);
            Ok(tree)
        }
        _ => bail!("{}: expected YAML keys with values; the name of a TOML file must end in .toml", path.display()),
    }
}

fn text(path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    File::open(path)?.take((MOST_MIB << 20) + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MOST_MIB << 20, "it is larger than the limit of {MOST_MIB} MiB");
    // A carriage return in inline user data would break its shell scripts.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn toml(text: &str) -> anyhow::Result<Value> {
    let table = toml::from_str(text).map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        anyhow!("line {}: {}", 1 + before.filter(|byte| *byte == b'\n').count(), error.message())
    })?;
    Ok(with_times_as_text(toml::Value::Table(table)))
}

/// TOML has a type for times, which the other formats and the flags write as text.
fn with_times_as_text(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(with_times_as_text).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, with_times_as_text(value))).collect(),
        plain => serde_json::to_value(plain).unwrap_or_default(),
    }
}

fn yaml(text: &str) -> anyhow::Result<Value> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)?;
    documents.retain(|document| !document.is_null());
    ensure!(documents.len() <= 1, "it has {} YAML documents; join them into one", documents.len());
    Ok(documents.pop().unwrap_or_else(|| Map::new().into()))
}

/// A key with nothing after it, such as a section whose lines are commented out, counts as absent.
fn drop_nulls(tree: &mut Map<String, Value>) {
    tree.retain(|_, value| !value.is_null());
    // A label without a value must not vanish: it is reported as not being text.
    for (_, value) in tree.iter_mut().filter(|(key, _)| !key.ends_with("labels")) {
        match value {
            Value::Object(section) => drop_nulls(section),
            Value::Array(items) => items.iter_mut().filter_map(Value::as_object_mut).for_each(drop_nulls),
            _ => {}
        }
    }
}

//! Kubernetes manifests, and the cluster that applying them would give.
//!
//! `document` parses the text, `decode` keeps what planning needs, and `apply` plays the API server
//! and the controllers.

mod admission;
mod apply;
mod decode;
mod document;
mod objects;
mod storage;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use smol_str::SmolStr;
use tidewater_core::plan::counted;
use tidewater_sim::Key;

use self::admission::Admission;
pub use self::apply::{Applied, Target};
use self::objects::Objects;
use self::workload::{ReplicaRange, Workload, WorkloadId};
use crate::text::{self, read_text};

/// How many names a note lists before it counts the rest.
const NAMES_IN_A_NOTE: usize = 3;

/// What some manifests declare. Of two objects with one name the later wins, as with `kubectl apply`.
#[derive(Default)]
pub struct Manifests {
    /// For objects that name no namespace.
    namespace: SmolStr,
    objects: Objects,
    workloads: BTreeMap<WorkloadId, Workload>,
    /// What HorizontalPodAutoscalers allow, by their target's kind and name.
    ranges: BTreeMap<(SmolStr, Key), ReplicaRange>,
    admission: Admission,
    /// How many objects there were, of any kind.
    found: usize,
    /// How many of each kind have no bearing on planning.
    skipped: BTreeMap<String, usize>,
    /// Where there were documents that are no Kubernetes objects.
    strays: Vec<String>,
    /// The workloads that were declared more than once.
    repeated: Vec<String>,
}

impl Manifests {
    /// Reads files, folders with all that is below them, and `-` for standard input.
    pub fn read(paths: &[PathBuf], namespace: &str) -> Result<Self> {
        let mut manifests = Self { namespace: namespace.into(), ..Self::default() };
        let mut allowance = text::MAX_BYTES;
        for path in text::expand(paths)? {
            let text = read_text(&path, &mut allowance)?;
            manifests.add_text(&text::name_of(&path), &text)?;
        }
        let names: Vec<_> = paths.iter().map(|path| text::name_of(path)).collect();
        ensure!(manifests.found > 0, "there is no Kubernetes object in {}", names.join(", "));
        Ok(manifests)
    }

    fn add_text(&mut self, file: &str, text: &str) -> Result<()> {
        document::split(file, text).try_for_each(|document| self.add_document(document))
    }

    /// What the reader left out or chose.
    fn notes(&self) -> Vec<String> {
        let skipped: Vec<_> = self.skipped.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let notes = [
            (!skipped.is_empty()).then(|| format!("skipped {}", skipped.join(", "))),
            listing("skipped documents that are no Kubernetes objects", &self.strays),
            listing("declared more than once, so the last counts", &self.repeated),
        ];
        notes.into_iter().flatten().collect()
    }
}

/// A note about some things, if there are any.
fn listing(what: &str, names: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(NAMES_IN_A_NOTE).map(|name| name.to_string()).collect();
    match names.count() {
        _ if first.is_empty() => None,
        0 => Some(format!("{what}: {}", first.join(", "))),
        rest => Some(format!("{what}: {} and {}", first.join(", "), counted(rest, "other"))),
    }
}

//! All that a plan depends on, and the file that holds it.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tidewater_core::planner::Planner;
use tidewater_core::{Expander, Plan, Settings, Situation};
use tidewater_sim::Snapshot;
use tidewater_sim::wire::Object;

use crate::text::read_text;

/// Goes up when a file's meaning changes. Every earlier format must still open.
const FORMAT: u32 = 1;
/// The largest file that is read.
const MAX_BYTES: u64 = 1 << 30;

/// A cluster and its clouds at one moment, with the settings. None of its types can hold a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    /// The settings in force.
    pub settings: Settings,
    /// The clouds, the time and what earlier plans left.
    pub situation: Situation,
    /// The cluster's objects.
    pub objects: Vec<Object>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    tidewater_snapshot: u32,
    /// The release that wrote the file.
    #[serde(default)]
    release: String,
}

impl Capture {
    /// Runs the planner, with the program's own expander if it has one.
    pub fn plan(self, expander: Option<&dyn Expander>) -> Plan {
        let planner = Planner { expander, ..Planner::new(&self.settings) };
        planner.plan(&Snapshot::from_iter(self.objects), &self.situation).0
    }

    /// The file's text.
    pub fn to_json(&self) -> Result<String> {
        #[derive(Serialize)]
        struct File<'a> {
            #[serde(flatten)]
            header: Header,
            #[serde(flatten)]
            capture: &'a Capture,
        }
        let header = Header { tidewater_snapshot: FORMAT, release: env!("CARGO_PKG_VERSION").to_owned() };
        Ok(serde_json::to_string(&File { header, capture: self })? + "\n")
    }

    /// Reads a file, or standard input for `-`.
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path, &mut { MAX_BYTES })?;
        Self::from_json(&text).with_context(|| format!("cannot open the snapshot {}", path.display()))
    }

    fn from_json(text: &str) -> Result<Self> {
        let Header { tidewater_snapshot: format, release } =
            serde_json::from_str(text).context("it is damaged, or `tidewater snapshot` did not write it")?;
        if format > FORMAT {
            bail!("release {release} wrote it in format {format}, and this release reads up to format {FORMAT}");
        }
        let capture: Self = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))?;
        capture.settings.validate()?;
        Ok(capture)
    }
}

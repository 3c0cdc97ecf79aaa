//! Settings for replacing nodes by cheaper ones.

use serde::{Deserialize, Serialize};

use super::Window;

/// Replacing nodes by cheaper ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Consolidation {
    /// Whether to do it.
    pub enabled: bool,
    /// The least share of the replaced nodes' price that a move must save.
    pub min_saving: f64,
    /// The most nodes that one move replaces. There is one move at a time.
    pub max_nodes: u32,
    /// When a move may begin. If empty, at any time.
    pub windows: Vec<Window>,
}

impl Default for Consolidation {
    fn default() -> Self {
        Self { enabled: false, min_saving: 0.1, max_nodes: 3, windows: Vec::new() }
    }
}

//! The log: text or JSON lines on standard error.

use std::io::{IsTerminal, stderr};
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::configuration::{Log, LogFormat};

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// What is logged at ordinary verbosity.
#[derive(Clone, Copy)]
pub enum Detail {
    /// Only what is wrong: for commands, whose output is their result.
    Warnings,
    /// One line a decision too.
    Decisions,
}

/// Starts logging for our own crates and these others, unless the process already has a logger.
///
/// Dependencies are silent at every verbosity, because they log request and response bodies, some even in warnings.
pub fn start<'a>(log: &Log, detail: Detail, other_crates: impl Iterator<Item = &'a str>) {
    // Installers pass --v=4 and expect an ordinary log.
    let level = match (log.verbosity, detail) {
        (7.., _) => Level::TRACE,
        (5.., _) => Level::DEBUG,
        (_, Detail::Decisions) => Level::INFO,
        (_, Detail::Warnings) => Level::WARN,
    };
    let filter = Targets::new().with_target("tidewater", level).with_targets(other_crates.map(|name| (name, level)));
    let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).log_internal_errors(false).with_ansi(colour);
    let lines = match (log.format, detail) {
        (LogFormat::Json, _) => lines.json().flatten_event(true).boxed(),
        (LogFormat::Text, Detail::Decisions) => lines.with_target(false).boxed(),
        (LogFormat::Text, Detail::Warnings) => lines.with_target(false).without_time().boxed(),
    };
    if tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(filter)).is_ok() {
        IS_JSON.store(log.format == LogFormat::Json, Ordering::Relaxed);
    }
}

/// Whether every line on standard error is expected to be JSON.
pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

//! The log: text or JSON lines on standard error.

use std::fmt::{self, Write};
use std::io::{IsTerminal, stderr};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::Level;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::prelude::*;

use crate::configuration::{Log, LogFormat};

static IS_JSON: AtomicBool = AtomicBool::new(false);
static SET_VERBOSITY: OnceLock<Box<dyn Fn(u32) + Send + Sync>> = OnceLock::new();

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
    let crates: Vec<_> = other_crates.chain(["tidewater"]).map(str::to_owned).collect();
    let targets = move |verbosity| Targets::from_iter(crates.iter().map(|name| (name, level(verbosity, detail))));
    let (filter, switch) = tracing_subscriber::reload::Layer::new(targets(log.verbosity));
    let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).log_internal_errors(false).with_ansi(colour);
    let lines = match (log.format, detail) {
        (LogFormat::Json, _) => lines.json().flatten_event(true).boxed(),
        (LogFormat::Text, Detail::Decisions) => lines.fmt_fields(OneLineFields).with_target(false).boxed(),
        (LogFormat::Text, Detail::Warnings) => {
            lines.fmt_fields(OneLineFields).with_target(false).without_time().boxed()
        }
    };
    if tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(filter)).is_ok() {
        IS_JSON.store(log.format == LogFormat::Json, Ordering::Relaxed);
        SET_VERBOSITY.get_or_init(|| Box::new(move |verbosity| drop(switch.reload(targets(verbosity)))));
    }
}

/// Changes how much is logged, if the logger is ours.
pub fn set_verbosity(verbosity: u32) {
    SET_VERBOSITY.get().iter().for_each(|set| set(verbosity));
}

/// Installers pass --v=4 and expect an ordinary log.
fn level(verbosity: u32, detail: Detail) -> Level {
    match (verbosity, detail) {
        (7.., _) => Level::TRACE,
        (5.., _) => Level::DEBUG,
        (_, Detail::Decisions) => Level::INFO,
        (_, Detail::Warnings) => Level::WARN,
    }
}

/// Whether every line on standard error is expected to be JSON.
pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Shows text with an escape for each character that could begin a line, steer a terminal or reorder what follows.
pub struct OneLine<'a>(pub &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| {
            // Unicode's line and paragraph separators, and its controls of direction.
            let is_layout = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || is_layout {
                write!(f, "{}", character.escape_default())
            } else {
                f.write_char(character)
            }
        })
    }
}

/// Messages and fields quote names and errors from the cluster and the clouds, which must not pass for lines of ours.
struct OneLineFields;

impl<'writer> FormatFields<'writer> for OneLineFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'writer>, fields: R) -> fmt::Result {
        let mut text = String::new();
        DefaultFields::new().format_fields(Writer::new(&mut text), fields)?;
        write!(writer, "{}", OneLine(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_or_field_begins_a_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines =
            tracing_subscriber::fmt().fmt_fields(OneLineFields).with_ansi(false).with_writer(file.reopen().unwrap());
        let forged = "é\n INFO removed a\r\u{1b}[2K\u{85}\u{2028}\u{202e}";
        tracing::subscriber::with_default(lines.finish(), || tracing::warn!(pod = %forged, "refused: {forged}"));
        let log = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(log.matches(r"é\n INFO removed a\r").count(), 2, "{log}");
        assert!(log.trim_end().chars().all(|character| character == 'é' || (' '..='~').contains(&character)), "{log}");
    }
}

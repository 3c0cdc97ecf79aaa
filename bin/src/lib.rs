//! A Kubernetes node autoscaler that takes Cluster Autoscaler's place.
//!
//! This crate is the program: its commands, flags, settings file and HTTP pages. Use [`App`] to build the same program
//! with a provider of your own. To run an autoscaler inside another program, use `tidewater-core`.

mod app;
mod commands;
pub mod configuration;
pub mod dashboard;
mod describe;
mod flags;
mod http;
mod logging;
mod providers;
mod tls;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Context as _;
pub use app::App;
use app::Context;

/// Runs the program with the built-in providers, on this process's arguments and environment.
pub fn main() -> ExitCode {
    App::new().run()
}

/// Runs a future on this thread. The actors have threads of their own, so one is enough.
fn block_on<T>(future: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let result = runtime.block_on(future);
    // A name lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    result
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    let mut output = std::io::stdout().lock();
    match write!(output, "{text}").and_then(|()| output.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

//! The program as a value, to which a third party adds its own parts.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::anyhow;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidewater_core::{Expander, Plan, Settings};
use tidewater_files::Capture;
use tidewater_provider::Provider;

use crate::commands::CommandLine;
use crate::configuration::{Configuration, Loader, Log};
use crate::flags::Flags;
use crate::logging::{self, OneLine};
use crate::providers::Registry;

/// The `tidewater` program, with all its commands and flags.
///
/// ```no_run
/// # use tidewater_simulated::SimulatedCloud as Acme;
/// # fn connect(_: AcmeSettings) -> std::io::Result<Acme> { unimplemented!() }
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct AcmeSettings {
///     region: String,
/// }
///
/// fn main() -> std::process::ExitCode {
///     tidewater::App::new().provider("acme", connect).run()
/// }
/// ```
pub struct App {
    providers: Registry,
    expander: Option<Arc<dyn Expander>>,
}

impl Default for App {
    fn default() -> Self {
        Self::new()
    }
}

impl App {
    /// The program with the providers that this crate's features select.
    pub fn new() -> Self {
        Self { providers: Registry::built_in(), expander: None }
    }

    /// Adds a type of provider, or replaces the one of that name.
    ///
    /// Its settings `S` come from a `[providers.NAME]` section of the settings file. With `--cloud-provider=NAME` they
    /// come from the `--cloud-config` file, and the values of any `--nodes` flags are added as the list `nodes`.
    /// `tidewater config` prints them, so mark secrets `#[serde(skip_serializing)]`. `connect` is called inside a tokio
    /// runtime: at the start, whenever those settings change, and on SIGHUP. What the crate that defines `P` logs
    /// through `tracing` appears in the program's log.
    #[must_use]
    pub fn provider<S, P, E>(mut self, name: &str, connect: impl Fn(S) -> Result<P, E> + Send + Sync + 'static) -> Self
    where
        S: Serialize + DeserializeOwned + 'static,
        P: Provider,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.providers.add_plug_in(name, connect);
        self
    }

    /// Puts an expander of your own before those that the settings name.
    #[must_use]
    pub fn expander(mut self, expander: impl Expander) -> Self {
        self.expander = Some(Arc::new(expander));
        self
    }

    /// Runs the command that this process's arguments name, and reports any error on standard error.
    pub fn run(self) -> ExitCode {
        self.run_with(std::env::args_os().skip(1))
    }

    /// The same with these arguments, which do not include the program's name.
    pub fn run_with(self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
        crate::tls::install();
        let (error, code) = match read_arguments(arguments) {
            Ok(CommandLine { command, flags }) => match command.run(&Context::new(self, flags)) {
                Ok(()) => return ExitCode::SUCCESS,
                Err(error) => (error, ExitCode::FAILURE),
            },
            Err(error) => (error, ExitCode::from(2)),
        };
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            let _ = usage.print();
            return if usage.use_stderr() { code } else { ExitCode::SUCCESS };
        }
        if logging::is_json() {
            tracing::error!("{error:#}");
        } else {
            let lines: Vec<_> = format!("{error:#}").lines().map(|line| OneLine(line).to_string()).collect();
            let _ = writeln!(std::io::stderr(), "error: {}", lines.join("\n       "));
        }
        code
    }
}

fn read_arguments(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> anyhow::Result<CommandLine> {
    let words = arguments.into_iter().map(|word| word.into().into_string());
    let words = words.collect::<Result<_, _>>().map_err(|word| anyhow!("the argument {word:?} is not UTF-8"))?;
    CommandLine::parse(words)
}

/// What a command is given besides its own arguments.
pub(crate) struct Context {
    loader: Loader,
    expander: Option<Arc<dyn Expander>>,
}

impl Context {
    fn new(App { providers, expander }: App, flags: Flags) -> Self {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let loader = Loader { flags: Arc::new(flags), variables: variables.collect(), registry: Arc::new(providers) };
        Self { loader, expander }
    }

    /// What reads the settings again.
    pub fn loader(&self) -> &Loader {
        &self.loader
    }

    /// Reads the flags, the environment and the settings file, and starts logging warnings.
    pub fn load(&self) -> anyhow::Result<Configuration> {
        self.load_with(None, logging::Detail::Warnings)
    }

    /// The same, with these settings in place of the defaults.
    pub fn load_over(&self, base: &Settings) -> anyhow::Result<Configuration> {
        self.load_with(Some(base), logging::Detail::Warnings)
    }

    /// The same, with any base and logging in this detail.
    pub fn load_with(&self, base: Option<&Settings>, detail: logging::Detail) -> anyhow::Result<Configuration> {
        let (configuration, problems) = self.load_what_is_valid(base, detail)?;
        configuration.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        configuration.unless(problems)
    }

    /// As much of the configuration as can be read, and what is wrong with the rest. Its warnings are not logged.
    pub fn load_what_is_valid(
        &self,
        base: Option<&Settings>,
        detail: logging::Detail,
    ) -> anyhow::Result<(Configuration, Vec<String>)> {
        self.loader.load(base, |log: &Log| logging::start(log, detail, self.loader.registry.crates()))
    }

    /// Reads one settings file, whatever the flags and the environment say. It logs nothing.
    pub fn load_file(&self, path: &Path) -> anyhow::Result<Configuration> {
        Configuration::from_file(path, &self.loader.registry)
    }

    /// The program's own expander, which every plan should use.
    pub fn expander(&self) -> Option<&Arc<dyn Expander>> {
        self.expander.as_ref()
    }

    pub(crate) fn plan(&self, capture: Capture) -> Plan {
        capture.plan(self.expander.as_deref())
    }

    /// The settings flags that were given.
    pub fn flags(&self) -> &Flags {
        &self.loader.flags
    }
}

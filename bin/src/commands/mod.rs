//! The command line, and one module for each command.

mod check;
mod completions;
mod config;
mod daemon;
mod demo;
mod explain;
mod plan;
mod simulate;
mod snapshot;

use anyhow::bail;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::Context;
use crate::flags::{self, Flags};

/// A Kubernetes node autoscaler that takes Cluster Autoscaler's place. With no command, it scales the cluster.
#[derive(Parser)]
#[command(name = "tidewater", bin_name = "tidewater", version, disable_help_subcommand = true)]
struct Program {
    #[command(subcommand)]
    command: Option<Command>,
}

/// What to do.
#[derive(Subcommand)]
pub enum Command {
    /// Show what would be bought and removed, at what price, and why
    Plan(plan::Args),
    /// Say why a pod is pending, or why a node stays
    Explain(explain::Args),
    /// Save all that planning reads, without secrets, so that a plan can be replayed
    Snapshot(snapshot::Args),
    /// Check the settings, the permissions and the clouds, and change nothing
    Check,
    /// Print the settings in effect as a settings file, without secrets
    Config(config::Args),
    /// Watch it scale a simulated cluster; needs no cluster, token or network
    Demo(demo::Args),
    /// Replay a workload over days of virtual time, and compare what settings would cost
    Simulate(simulate::Args),
    /// List every flag and what becomes of it
    Flags,
    /// Print a shell's completion script
    Completions(completions::Args),
    #[command(skip)]
    Daemon,
}

/// The commands to which the settings flags mean nothing.
const WITHOUT_SETTINGS: [&str; 3] = ["demo", "flags", "completions"];

impl Command {
    /// Runs it to its end.
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Plan(args) => plan::run(args, context),
            Self::Explain(args) => explain::run(args, context),
            Self::Snapshot(args) => snapshot::run(args, context),
            Self::Check => check::run(context),
            Self::Config(args) => config::run(args, context),
            Self::Demo(args) => demo::run(args),
            Self::Simulate(args) => simulate::run(args, context),
            Self::Flags => crate::print(flags::manual_page()),
            Self::Completions(args) => completions::run(args),
            Self::Daemon => daemon::run(context),
        }
    }
}

/// A command with the settings flags that stood around it.
pub struct CommandLine {
    pub command: Command,
    pub flags: Flags,
}

impl CommandLine {
    /// Reads the words after the program's name. A request for help is a [`clap::Error`].
    pub fn parse(words: Vec<String>) -> anyhow::Result<Self> {
        let (flags, rest) = flags::split(words, &Program::command())?;
        let matches = program(true).no_binary_name(true).try_get_matches_from(rest)?;
        if let (Some(name), Some(flag)) = (matches.subcommand_name(), flags.names().next())
            && WITHOUT_SETTINGS.contains(&name)
        {
            bail!("`tidewater {name}` does not take --{flag}");
        }
        Ok(Self { command: Program::from_arg_matches(&matches)?.command.unwrap_or(Command::Daemon), flags })
    }
}

/// The whole command line as clap shows it, with all the settings flags or only the common ones.
fn program(only_common: bool) -> clap::Command {
    let with_settings = |command: clap::Command| {
        if WITHOUT_SETTINGS.contains(&command.get_name()) {
            return command;
        }
        let mut settings = flags::as_arguments(only_common);
        settings.retain(|setting| command.get_arguments().all(|own| own.get_long() != setting.get_long()));
        command.args(settings).after_help("Cluster Autoscaler's flags work too: `tidewater flags` lists them all.")
    };
    with_settings(Program::command()).mut_subcommands(with_settings)
}

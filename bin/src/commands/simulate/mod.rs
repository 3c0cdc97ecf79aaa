//! `tidewater simulate`: replays a workload on virtual time, and compares settings side by side.

mod chart;
mod example;
mod machines;
mod report;
mod table;
mod trace;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use report::Report;
use tidewater_base::duration;
use tidewater_core::Settings;
use tidewater_provider::Group;
use tidewater_sandbox::START;
use tidewater_sandbox::replay::{Outcome, Replay, SAMPLES};

use crate::Context;
use crate::configuration::Configuration;

const MOST_COMPARED: usize = 8;
const LONGEST_BOOT: Duration = Duration::from_hours(1);
/// The year 3000.
const LATEST_START: Timestamp = Timestamp::constant(32_503_680_000, 0);

/// The arguments of `tidewater simulate`.
#[derive(clap::Args)]
pub struct Args {
    /// A CSV file of pods, with the columns creation_time, deletion_time (seconds), cpu_milli, memory_mib and,
    /// optionally, num_gpu
    #[arg(required_unless_present = "example_week", conflicts_with = "example_week")]
    trace: Option<PathBuf>,
    /// Replay a built-in week of services and bursty jobs instead
    #[arg(long)]
    example_week: bool,
    /// Settings files to compare side by side, in place of the settings flags
    #[arg(long, value_name = "FILE", num_args = 1..)]
    compare: Vec<PathBuf>,
    /// A CSV file of machines to use in place of the providers' groups, with the columns cpu_milli, memory_mib and,
    /// optionally, gpu, count and hourly_price
    #[arg(long, value_name = "FILE")]
    machines: Option<PathBuf>,
    /// The time at which the run begins, for schedules and windows, such as 2027-03-22T00:00+01:00; by default a
    /// Monday's midnight in UTC
    #[arg(long, value_name = "TIME", value_parser = parse_start)]
    start: Option<Timestamp>,
    /// How long a new server takes to become a working node
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::parse)]
    boot_time: Duration,
    /// When an offering cannot be had, such as cx33/fsn1=32h..40h; may be repeated
    #[arg(long, value_name = "OFFERING=FROM..TO", value_parser = parse_stock_out)]
    sold_out: Vec<(String, Range<Duration>)>,
    /// Print JSON instead of a table and charts
    #[arg(long)]
    json: bool,
}

/// One column of the comparison.
struct Contender {
    name: String,
    settings: Settings,
    providers: Vec<(String, Vec<Group>)>,
    /// Where the groups' sizes and prices come from.
    notes: Vec<String>,
}

/// Runs the command.
pub fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    ensure!(args.boot_time <= LONGEST_BOOT, "--boot-time may be {} at most", duration::format(LONGEST_BOOT));
    let contenders = contenders(&args, context)?;
    for (id, _) in &args.sold_out {
        let mut groups = contenders.iter().flat_map(|each| &each.providers).flat_map(|(_, groups)| groups);
        ensure!(groups.any(|group| group.offering(id).is_some()), "--sold-out: no group has the offering {id:?}");
    }
    let (pods, length) = args.trace.as_deref().map_or_else(|| Ok(example::week()), trace::read)?;
    let replay = Replay {
        pods,
        start: args.start.unwrap_or(START),
        length,
        boot_time: args.boot_time,
        sold_out: args.sold_out,
        expander: context.expander().cloned(),
    };
    let outcomes = replay_all(&replay, &contenders)?;
    let report = Report::new(&replay, &contenders, &outcomes);
    crate::print(if args.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() })
}

fn parse_start(text: &str) -> anyhow::Result<Timestamp> {
    let start = text.parse::<Timestamp>().or_else(|_| format!("{text}T00:00Z").parse()).ok();
    let start = start.context("write a date such as 2027-03-22, or a time with its offset: 2027-03-22T00:00+01:00")?;
    ensure!((Timestamp::UNIX_EPOCH..LATEST_START).contains(&start), "it must be from 1970 to 2999");
    Ok(start)
}

fn parse_stock_out(text: &str) -> anyhow::Result<(String, Range<Duration>)> {
    let parts = text.split_once('=').and_then(|(offering, span)| Some((offering, span.split_once("..")?)));
    let (offering, (from, to)) = parts.context("write it like cx33/fsn1=32h..40h")?;
    let span = duration::parse(from)?..duration::parse(to)?;
    ensure!(!span.is_empty(), "it must end after it begins");
    Ok((offering.to_owned(), span))
}

fn contenders(args: &Args, context: &Context) -> anyhow::Result<Vec<Contender>> {
    let machines = args.machines.as_deref().map(machines::read).transpose()?;
    if args.compare.is_empty() {
        return Ok(vec![Contender::new("result".into(), context.load()?, machines.as_deref())?]);
    }
    ensure!(args.compare.len() <= MOST_COMPARED, "--compare takes {MOST_COMPARED} files at most");
    if let Some(flag) = context.flags().names().next() {
        bail!("--{flag} does not go with --compare, which reads each file alone: put the setting in the files");
    }
    let stem = |path: &Path| path.file_stem().unwrap_or_default().display().to_string();
    let contender = |path: &PathBuf| {
        let is_unique = args.compare.iter().filter(|other| stem(other) == stem(path)).count() == 1;
        let name = if is_unique { stem(path) } else { path.display().to_string() };
        Contender::new(name, context.load_file(path)?, machines.as_deref()).with_context(|| path.display().to_string())
    };
    args.compare.iter().map(contender).collect()
}

impl Contender {
    fn new(name: String, configuration: Configuration, machines: Option<&[Group]>) -> anyhow::Result<Self> {
        let Configuration { settings, providers: sections, .. } = configuration;
        let mut contender = Self { name, settings, providers: Vec::new(), notes: Vec::new() };
        if let Some(groups) = machines {
            contender.providers.push(("machines".into(), groups.to_vec()));
            return Ok(contender);
        }
        ensure!(
            !sections.is_empty(),
            "there is nothing to buy: give --cloud-provider with --nodes, a [providers.NAME] section, or --machines"
        );
        for section in sections {
            let offline = section.offline()?;
            let offerings = offline.groups.iter().flat_map(|group| &group.offerings);
            contender.notes.push(offline.note);
            contender
                .notes
                .extend(offerings.filter_map(|each| Some(format!("{}: {}", each.id, each.disabled.as_ref()?))));
            contender.providers.push((section.name, offline.groups));
        }
        Ok(contender)
    }

    /// The notes, and one for each of the settings' entries that is about none of these groups.
    fn all_notes(&self) -> impl Iterator<Item = String> {
        let exists = |name: &str| self.providers.iter().flat_map(|(_, groups)| groups).any(|group| group.name == name);
        let unknown = self.settings.groups.iter().filter(move |entry| !exists(&entry.name));
        let unused =
            unknown.map(|entry| format!("no group is named {:?}, so its entry in groups is unused", entry.name));
        self.notes.iter().cloned().chain(unused)
    }
}

/// Each on a thread of its own, since each has its own virtual time.
fn replay_all(replay: &Replay, contenders: &[Contender]) -> anyhow::Result<Vec<Outcome>> {
    let style = ProgressStyle::with_template("Simulating {wide_bar} {percent:>3}%, {elapsed}")?;
    let bar = ProgressBar::new(u64::from(SAMPLES) * contenders.len() as u64).with_style(style);
    let replay_one = |contender: &Contender| {
        let outcome = replay.run(contender.settings.clone(), &contender.providers, || bar.inc(1));
        outcome.with_context(|| format!("cannot simulate {}", contender.name))
    };
    let outcomes = std::thread::scope(|scope| {
        let threads: Vec<_> = contenders.iter().map(|contender| scope.spawn(|| replay_one(contender))).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("the simulation broke down"))?).collect()
    });
    bar.finish_and_clear();
    outcomes
}

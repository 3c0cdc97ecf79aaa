//! `tidewater config`.

use std::collections::BTreeMap;

use serde::Serialize;
use tidewater_core::Settings;

use crate::Context;
use crate::configuration::Process;

#[derive(clap::Args)]
pub struct Args {
    /// The file's format
    #[arg(short, long, value_enum, default_value_t = Format::Toml)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Toml,
    Yaml,
    Json,
}

#[derive(Serialize)]
struct SettingsFile<'a> {
    #[serde(flatten)]
    process: &'a Process,
    #[serde(flatten)]
    settings: &'a Settings,
    providers: BTreeMap<&'a str, toml::Table>,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let configuration = context.load()?;
    let sections = configuration.providers.iter().map(|provider| Ok((provider.name.as_str(), provider.to_section()?)));
    let providers = sections.collect::<anyhow::Result<_>>()?;
    let file = SettingsFile { process: &configuration.process, settings: &configuration.settings, providers };
    crate::print(match args.output {
        Format::Toml => toml::to_string(&file)?,
        Format::Yaml => serde_saphyr::to_string(&file)?,
        Format::Json => serde_json::to_string_pretty(&file)? + "\n",
    })
}

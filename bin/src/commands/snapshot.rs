//! `tidewater snapshot`: saves what planning reads.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context as _, Result};

use super::plan::inputs::Inputs;
use crate::Context;

#[derive(clap::Args)]
pub struct Args {
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let text = args.inputs.gather(context)?.capture.to_json()?;
    match args.output.filter(|path| path.as_os_str() != "-") {
        Some(path) => fs::write(&path, text).with_context(|| format!("cannot write {}", path.display())),
        None => crate::print(&text),
    }
}

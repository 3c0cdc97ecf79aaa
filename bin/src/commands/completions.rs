//! `tidewater completions`.

use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::program(false), "tidewater", &mut script);
    crate::print(String::from_utf8(script)?)
}

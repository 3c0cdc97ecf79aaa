//! `tidewater demo`: the real autoscaler scales a cluster in memory through a short story.

mod story;

use std::time::Duration;

use anyhow::{Context as _, anyhow};
use tidewater_core::Handle;
use tokio::sync::mpsc;

use crate::configuration::Address;

/// With a dashboard, ten seconds of the story take a tenth of a second.
const SLOW_PLAY: (Duration, Duration) = (Duration::from_secs(10), Duration::from_millis(100));

/// The arguments of `tidewater demo`.
#[derive(clap::Args)]
pub struct Args {
    /// Play slowly, and serve the dashboard here until interrupted, such as 127.0.0.1:8087
    #[arg(long, value_name = "HOST:PORT", value_parser = |text: &str| Address::try_from(text.to_owned()))]
    dashboard_address: Option<Address>,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<()> {
    match args.dashboard_address.as_ref().and_then(Address::host_and_port) {
        Some((host, port)) => crate::block_on(play_with_dashboard(host, port)),
        None => tidewater_sandbox::run(|sandbox| async { story::Story::open(sandbox).await?.play().await }),
    }
}

/// The dashboard needs real time and the story its own, so they have a thread each.
async fn play_with_dashboard(host: &str, port: u16) -> anyhow::Result<()> {
    let listener = crate::http::listen(host, port).await;
    let listener = listener.with_context(|| format!("--dashboard-address: cannot listen on {host}:{port}"))?;
    crate::print(format_args!("The dashboard is at http://{}/\n\n", listener.local_addr()?))?;
    let (report, mut reports) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let failure = play_slowly(|autoscaler| drop(report.send(Ok(autoscaler)))).err();
        failure.map(|error| report.send(Err(error)))
    });
    let broken = || anyhow!("the story broke down");
    let autoscaler = reports.recv().await.ok_or_else(broken)??;
    tokio::select! {
        served = crate::dashboard::serve(listener, &autoscaler) => Ok(served?),
        failure = reports.recv() => failure.ok_or_else(broken)?.map(drop),
    }
}

/// Returns only if it fails: after the story, time stands still under the dashboard.
fn play_slowly(opened: impl FnOnce(Handle)) -> anyhow::Result<()> {
    tidewater_sandbox::run(|sandbox| async {
        let story = story::Story::open(sandbox).await?;
        opened(story.autoscaler());
        tokio::spawn(async {
            loop {
                tokio::time::sleep(SLOW_PLAY.0).await;
                std::thread::sleep(SLOW_PLAY.1);
            }
        });
        story.play().await?;
        crate::print("\nThe dashboard stays up. Press Ctrl-C to end.\n")?;
        loop {
            std::thread::park();
        }
    })
}

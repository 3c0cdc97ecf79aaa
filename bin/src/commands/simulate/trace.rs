//! Reads a workload from a CSV file.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use tidewater_sandbox::replay::TracedPod;

use super::table::{self, Row};

const COLUMNS: [&str; 5] = ["creation_time", "deletion_time", "cpu_milli", "memory_mib", "num_gpu"];
const DAY_SECONDS: u64 = 86_400;
const MOST_DAYS: u64 = 400;
/// After the last pod, so that the bill includes the time that emptied servers stay.
const TAIL: Duration = Duration::from_hours(2);

/// The pods, from the midnight before the first, and how long a replay of them takes.
pub fn read(path: &Path) -> anyhow::Result<(Vec<TracedPod>, Duration)> {
    let mut pods = table::read(path, &COLUMNS, 4, pod)?;
    let first = pods.iter().map(|pod| pod.arrival.as_secs()).min().unwrap_or_default();
    pods.iter_mut().for_each(|pod| pod.arrival -= Duration::from_secs(first - first % DAY_SECONDS));
    let last = pods.iter().map(|pod| pod.arrival + pod.work.unwrap_or_default()).max().unwrap_or_default();
    let days = last.as_secs().div_ceil(DAY_SECONDS);
    ensure!(
        days <= MOST_DAYS,
        "{}: it spans {days} days, and {MOST_DAYS} is the most; times are in seconds",
        path.display()
    );
    Ok((pods, last + TAIL))
}

fn pod(row: &Row) -> anyhow::Result<TracedPod> {
    let seconds = |count: u32| Duration::from_secs(count.into());
    let arrival = seconds(row.number("creation_time")?);
    let work = row.optional_number("deletion_time")?.map(|end| seconds(end).checked_sub(arrival));
    Ok(TracedPod {
        arrival,
        work: work.map(|work| work.context("deletion_time is before creation_time")).transpose()?,
        millicores: row.number("cpu_milli")?,
        mebibytes: row.number("memory_mib")?,
        gpus: row.optional_number("num_gpu")?.unwrap_or(0),
    })
}

//! A made-up week: services that always run, more of them by day, bursts of jobs, and a steady Sunday.

use std::time::Duration;

use fastrand::Rng;
use tidewater_sandbox::replay::TracedPod;

/// Millicores and MiB.
type Size = (u32, u32);

const SERVICES: [(usize, Size); 3] = [(8, (500, 1024)), (4, (1000, 2048)), (2, (1500, 4096))];
const WEB: Size = (500, 768);
const JOBS: [Size; 3] = [(500, 1024), (1000, 2048), (2000, 3072)];

/// The pods, and how long a replay of them takes. It is the same every time.
pub fn week() -> (Vec<TracedPod>, Duration) {
    let mut dice = Rng::with_seed(1);
    let mut pods: Vec<_> = SERVICES.iter().flat_map(|(count, size)| vec![pod(*size, 0, None); *count]).collect();
    for midnight in (0..6).map(|day| day * 24 * 60) {
        // A web pod is added every quarter of an hour from 07:00, and they go in reverse order until 21:00.
        pods.extend((0..20).map(|step| pod(WEB, midnight + 7 * 60 + step * 15, Some(14 * 60 - step * 30))));
        for _ in 0..dice.u32(14..22) {
            let (arrival, size) = (midnight + dice.u64(8 * 60..19 * 60), JOBS[dice.u32(..3) as usize]);
            pods.extend((0..dice.u32(2..14)).map(|_| pod(size, arrival, Some(dice.u64(3..25)))));
        }
    }
    (pods, Duration::from_hours(7 * 24))
}

fn pod((millicores, mebibytes): Size, arrival_minute: u64, minutes: Option<u64>) -> TracedPod {
    let (arrival, work) = (Duration::from_mins(arrival_minute), minutes.map(Duration::from_mins));
    TracedPod { arrival, work, millicores, mebibytes, gpus: 0 }
}

//! A seeded mix of workloads on a mix of pools, and the least that it could cost.

use tidewater_hetzner_fake::server_type;
use tidewater_tests::label::{HOSTNAME, REGION};
use tidewater_tests::{Pod, Pool, Scene, allocatable};

const TYPES: [&str; 6] = ["cx23", "cx33", "cx43", "cx53", "cpx42", "ccx33"];
const LOCATIONS: [&str; 2] = ["fsn1", "nbg1"];

/// Millicores and MiB.
type Size = [f64; 2];

/// What the DaemonSet takes of every node.
const AGENT: Size = [100.0, 128.0];

/// A pool named `<type>-<location>` for every type in every location.
pub fn pools() -> impl Iterator<Item = Pool> {
    TYPES.into_iter().flat_map(|kind| LOCATIONS.map(|at| Pool::new(&format!("{kind}-{at}"), kind).at(at).max(2000)))
}

fn pod(app: &str, [millicores, mib]: Size) -> Pod {
    Pod::small(app).cpu(&format!("{millicores}m")).memory(&format!("{mib}Mi"))
}

pub fn agent() -> Pod {
    pod("agent", AGENT)
}

pub fn app(number: usize) -> String {
    format!("app-{number}")
}

/// Deploys apps of many sizes, a fifth of them apart by host and a fifth spread by location. Returns their floor.
pub fn deploy(scene: &Scene, seed: u64, apps: usize, replicas: usize) -> f64 {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut total = [0.0; 2];
    for number in 0..apps {
        let millicores = [100.0, 250.0, 250.0, 500.0, 500.0, 1000.0, 2000.0][random.usize(..7)];
        let size = [millicores, millicores * [0.5, 1.0, 2.0, 2.0, 4.0][random.usize(..5)]];
        total = [0, 1].map(|resource| total[resource] + size[resource] * replicas as f64);
        let pod = pod(&app(number), size);
        match number % 5 {
            0 => scene.deploy(pod.apart(HOSTNAME), replicas),
            1 => scene.deploy(pod.spread(REGION), replicas),
            _ => scene.deploy(pod, replicas),
        }
    }
    floor(&offers(), total)
}

/// What the pools' servers cost an hour.
pub fn fleet_price(scene: &Scene) -> f64 {
    scene.servers().iter().filter_map(|server| server.server_type.hourly_price(&server.location)).sum()
}

/// The room for pods that one euro an hour buys, for each type.
fn offers() -> Vec<Size> {
    let offer = |name| {
        let kind = server_type(name)?;
        let (room, price) = (allocatable(kind), kind.hourly_price(LOCATIONS[0])?);
        Some([(room.millicores as f64 - AGENT[0]) / price, ((room.memory >> 20) as f64 - AGENT[1]) / price])
    };
    TYPES.into_iter().filter_map(offer).collect()
}

/// The price of `need` if servers and pods could be cut up and had no constraints: no real fleet costs less.
///
/// It is a linear program in two resources, so the optimum uses one type, or two that fill both resources exactly.
fn floor(offers: &[Size], need: Size) -> f64 {
    let cross = |one: Size, other: Size| one[0] * other[1] - one[1] * other[0];
    let alone = offers.iter().map(|offer| f64::max(need[0] / offer[0], need[1] / offer[1]));
    let pairs = offers.iter().flat_map(|&one| offers.iter().map(move |&other| (one, other)));
    let mixed = pairs.filter(|&(one, other)| cross(one, other) > 0.0).filter_map(|(one, other)| {
        let euros = [cross(need, other), cross(one, need)].map(|area| area / cross(one, other));
        euros.iter().all(|&spent| spent >= 0.0).then(|| euros.iter().sum())
    });
    alone.chain(mixed).fold(f64::INFINITY, f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_mixes_types_only_when_that_is_cheaper() {
        let (for_cpu, for_memory) = ([3.0, 1.0], [1.0, 3.0]);
        assert_eq!(floor(&[for_cpu, for_memory], [4.0, 4.0]), 2.0);
        assert_eq!(floor(&[for_cpu, for_memory], [9.0, 1.0]), 3.0);
        assert_eq!(floor(&[for_cpu], [4.0, 4.0]), 4.0);
    }
}

//! The checks that need neither the API nor a secret.

use std::collections::{BTreeMap, BTreeSet};

use tidewater_provider::{Headroom, Quantity};

use super::{Pool, Settings, SettingsError};
use crate::labels::{CLUSTER_LABEL, POOL_LABEL, is_label_key, is_label_value};

pub const RESERVABLE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const MOST_POOLS: usize = 1000;
pub const MOST_FALLBACKS: usize = 50;

/// The messages of the rules that are broken.
fn broken<const N: usize>(rules: [(bool, &str); N]) -> Vec<String> {
    rules.into_iter().filter(|(is_broken, _)| *is_broken).map(|(_, message)| message.to_owned()).collect()
}

impl Settings {
    /// Finds what stops the start, as far as that needs no token, file or request. What is wrong with one pool only
    /// disables its offerings.
    pub fn validate(&self) -> Result<(), SettingsError> {
        SettingsError::unless_empty(self.problems())
    }

    pub(crate) fn problems(&self) -> Vec<String> {
        if self.pools.len() > MOST_POOLS {
            return vec![format!("there are {} pools, and the limit is {MOST_POOLS}", self.pools.len())];
        }
        let tokens = [self.token.is_some(), self.token_env.is_some(), self.token_file.is_some()];

        let mut problems = broken([
            (tokens.iter().filter(|set| **set).count() > 1, "set only one of token, token_env and token_file"),
            (self.cloud_init.is_some() && self.cloud_init_file.is_some(), ONE_USER_DATA),
            (self.subnet.is_some() && self.network.is_none(), SUBNET_WITHOUT_NETWORK),
            (
                !self.public_ipv4 && !self.public_ipv6 && self.network.is_none(),
                "servers would have no address: set a network (HCLOUD_NETWORK), or allow public IPv4 or IPv6",
            ),
            (self.creation_timeout.is_zero(), "creation_timeout must be longer than 0s"),
        ]);
        problems.extend(reservation_problems(&self.reserved));
        let mut names = BTreeSet::new();
        for pool in &self.pools {
            let repeated = (!names.insert(&pool.name)).then(|| "another pool has the same name".to_owned());
            let found = pool_problems(pool).into_iter().chain(repeated);
            problems.extend(found.map(|problem| format!("pool {:?}: {problem}", pool.name)));
        }
        problems
    }
}

const SUBNET_WITHOUT_NETWORK: &str = "a subnet is set without a network: set network";
const ONE_USER_DATA: &str = "set only one of cloud_init and cloud_init_file";

/// These settings say which servers are the pool's and which of them may go, so it cannot be run without them.
fn pool_problems(pool: &Pool) -> Vec<String> {
    let thresholds = [pool.options.utilization_threshold, pool.options.gpu_utilization_threshold];
    broken([
        (
            pool.name.is_empty() || !is_label_value(&pool.name),
            "the name must be 1 to 63 letters, digits, dashes and dots, with a letter or digit at each end",
        ),
        (pool.min > pool.max, &format!("its minimum of {} is above its maximum of {}", pool.min, pool.max)),
        (
            thresholds.iter().flatten().any(|threshold| !(0.0..=1.0).contains(threshold)),
            "a utilisation threshold in its options must be between 0 and 1",
        ),
    ])
}

impl Pool {
    /// What in its own settings keeps it from growing.
    pub(crate) fn obstacle(&self, settings: &Settings) -> Option<String> {
        let places = self.server_type.iter().chain(&self.fallback_server_types).chain(&self.fallback_locations);
        let mut problems = Vec::from_iter(self.disabled.clone());
        problems.extend(broken([
            (
                ["_", "..", ".-", "-."].iter().any(|part| self.name.contains(part)),
                &format!("{:?} cannot begin a host name: rename the pool with letters, digits and dashes", self.name),
            ),
            (self.server_type.is_none() && self.type_rule.is_none(), "set server_type or type_rule"),
            (places.chain([&self.location]).any(|name| name.trim().is_empty()), "a server type or location is empty"),
            (
                self.fallback_server_types.len().max(self.fallback_locations.len()) > MOST_FALLBACKS,
                &format!("the limit is {MOST_FALLBACKS} fallback types and as many fallback locations"),
            ),
            (self.cloud_init.is_some() && self.cloud_init_file.is_some(), ONE_USER_DATA),
            (
                self.spread_servers && self.placement_group.is_some(),
                "a server is in one placement group at most: either name a group or spread the servers",
            ),
            (self.subnet.is_some() && settings.network.is_none(), SUBNET_WITHOUT_NETWORK),
            (self.max_pods == Some(0), "its limit on pods must be at least 1"),
        ]));
        problems.extend(self.headroom_problem().map(str::to_owned));
        problems.extend(reservation_problems(&self.reserved));
        problems.extend(self.server_labels.iter().filter_map(|(key, value)| server_label_problem(self, key, value)));
        (!problems.is_empty()).then(|| problems.join("; "))
    }

    pub(crate) fn headroom_problem(&self) -> Option<&'static str> {
        let (Headroom { slots, cpu, memory, .. }, zero) = (&self.headroom, &Quantity::default());
        if cpu < zero || memory < zero {
            return Some("its headroom must not be negative");
        }
        (*slots > 0 && cpu == zero && memory == zero).then_some("its headroom has slots of no size: set cpu or memory")
    }
}

fn reservation_problems(reserved: &BTreeMap<String, Quantity>) -> impl Iterator<Item = String> {
    reserved.iter().flat_map(|(name, amount)| {
        broken([
            (!RESERVABLE.contains(&name.as_str()), &format!("reserved.{name} is not one of {}", RESERVABLE.join(", "))),
            (*amount < Quantity::default(), &format!("reserved.{name} must not be negative")),
        ])
    })
}

fn server_label_problem(pool: &Pool, key: &str, value: &str) -> Option<String> {
    let problem = if key == CLUSTER_LABEL || (key == POOL_LABEL && value != pool.name) {
        "says whose server it is, and Tidewater sets it: remove it"
    } else if !is_label_key(key) || !is_label_value(value) {
        "is not one that Hetzner takes: use up to 63 letters, digits and `-_.`, with a letter or digit at each end"
    } else {
        return None;
    };
    Some(format!("the server label {key:?} {problem}"))
}

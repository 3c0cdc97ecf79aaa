//! Strays: servers that a cluster ordered, and whose pool has left the settings or whose pool label is gone.
//!
//! A label selector cannot say "or", and listing all marked servers beside the pools would double an inventory's cost.
//! So they are listed now and again, and the strays' former pools are then asked for together with the present ones.
//! We do not know our cluster's identity here, so other clusters' servers are among them. The core tells them apart.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::api::ApiError;
use crate::api::wire::Server;
use crate::inventory::{list_servers, pool_of};
use crate::labels::{CLUSTER_LABEL, POOL_LABEL};
use crate::settings::Settings;
use crate::{Hetzner, lock};

/// Most strays come of new settings, and so of a start, or are servers that we already follow by ID.
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

/// Where strays were last seen.
#[derive(Default)]
pub struct Strays {
    swept: Option<Instant>,
    former_pools: BTreeSet<String>,
    some_lack_a_pool: bool,
}

pub fn is_stray(settings: &Settings, server: &Server) -> bool {
    server.labels.cluster().is_some() && pool_of(settings, server).is_none()
}

impl Strays {
    pub fn note<'a>(&mut self, settings: &Settings, servers: impl Iterator<Item = &'a Server>) {
        let pools: BTreeSet<_> = servers.filter(|it| is_stray(settings, it)).map(|it| it.labels.pool()).collect();
        self.some_lack_a_pool = pools.contains(&None);
        self.former_pools = pools.into_iter().flatten().map(str::to_owned).collect();
    }
}

impl Hetzner {
    /// The former pools that have strays, and the strays that bear no pool's name.
    pub(crate) async fn look_for_strays(&self) -> Result<(BTreeSet<String>, Vec<Server>), ApiError> {
        let (is_due, some_lack_a_pool) = {
            let strays = &lock(&self.memory).strays;
            (strays.swept.is_none_or(|at| at.elapsed() >= SWEEP_INTERVAL), strays.some_lack_a_pool)
        };
        let mut marked = Vec::new();
        if is_due {
            marked = list_servers(&self.api, CLUSTER_LABEL.to_owned()).await?.entries;
            let strays = &mut lock(&self.memory).strays;
            strays.note(&self.settings, marked.iter());
            strays.swept = Some(Instant::now());
        } else if some_lack_a_pool {
            marked = list_servers(&self.api, format!("{CLUSTER_LABEL},!{POOL_LABEL}")).await?.entries;
        }
        marked.retain(|server| server.labels.pool().is_none());
        Ok((lock(&self.memory).strays.former_pools.clone(), marked))
    }
}

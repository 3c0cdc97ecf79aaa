//! Subnets that have no address left.
//!
//! Hetzner says so only once a server has been made and has to be attached, and by then its first hour is billed. So
//! after one such refusal no server is made for that subnet until it has fewer addresses in use than it had then.

use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use tidewater_provider::ErrorKind;

use crate::api::ApiError;
use crate::api::wire::Server;
use crate::recipe::Recipe;
use crate::{Hetzner, lock};

/// Room can also come in ways that servers do not show, as when a load balancer goes. One order then finds out.
const TRUSTED_FOR: Duration = Duration::from_hours(6);

/// A network, and the subnet if one is chosen.
pub type Place = (u64, Option<Ipv4Net>);

#[derive(Clone)]
pub struct Shortage {
    refusal: ApiError,
    at: Instant,
    /// What is full: the subnet, or its whole network.
    full: Place,
    /// How many addresses were in use there, once that has been counted.
    in_use: Option<usize>,
}

impl Hetzner {
    /// Remembers why a new server could not be attached, if it was for want of room, and returns the error to report.
    pub(crate) async fn note_if_out_of_addresses(&self, recipe: &Recipe<'_>, error: ApiError) -> ApiError {
        let is_shortage = error.is_limit() || error.kind() == ErrorKind::GroupQuota;
        let Some(place) = recipe.network.filter(|_| is_shortage) else { return error };
        // A network's limit on members binds every pool, since they all join the same one.
        let (full, refusal) =
            if error.is_limit() { ((place.0, None), error.with_kind(ErrorKind::Quota)) } else { (place, error) };
        let shortage = Shortage { refusal: refusal.clone(), at: Instant::now(), full, in_use: None };
        // The orders of a burst fail together, and the first of them counts for all.
        let is_first = lock(&self.memory).shortages.entry(place).or_insert(shortage.clone()).at == shortage.at;
        if is_first {
            let in_use = self.addresses_in_use(full).await.ok();
            lock(&self.memory).shortages.insert(place, Shortage { in_use, ..shortage });
        }
        refusal
    }

    /// Repeats the last refusal, unless an address has come free since.
    pub(crate) async fn check_for_an_address(&self, recipe: &Recipe<'_>) -> Result<(), ApiError> {
        let known = recipe.network.and_then(|place| Some((place, lock(&self.memory).shortages.get(&place)?.clone())));
        let Some((place, shortage)) = known else { return Ok(()) };
        if shortage.at.elapsed() < TRUSTED_FOR {
            let in_use = self.addresses_in_use(shortage.full).await?;
            if shortage.in_use.is_none_or(|then| in_use >= then) {
                let refusal = shortage.refusal.clone();
                lock(&self.memory).shortages.insert(place, Shortage { in_use: Some(in_use), ..shortage });
                return Err(refusal);
            }
        }
        lock(&self.memory).shortages.remove(&place);
        Ok(())
    }

    /// Any server of the project may hold one, so all are listed.
    async fn addresses_in_use(&self, (network, subnet): Place) -> Result<usize, ApiError> {
        let servers: Vec<Server> = self.api.all().await?;
        let attachments = servers.iter().flat_map(|server| &server.private_net).filter(|it| it.network == network);
        let addresses = attachments.flat_map(|it| it.alias_ips.iter().copied().map(Some).chain([it.ip]));
        Ok(addresses.filter(|address| subnet.zip(*address).is_none_or(|(subnet, ip)| subnet.contains(&ip))).count())
    }
}

//! Whether a server is still what its pool would order.

use std::collections::BTreeMap;

use tidewater_provider::Drift;

use crate::Hetzner;
use crate::api::wire::Server;
use crate::groups::{Choice, choices};
use crate::inventory::pool_of;
use crate::project::Project;
use crate::settings::Pool;

/// Compares servers with what would be ordered after one look at the project. It makes no request.
pub struct Comparison<'a> {
    hetzner: &'a Hetzner,
    project: &'a Project,
    /// By pool, once it is needed.
    choices: BTreeMap<&'a str, Vec<Choice>>,
}

impl<'a> Comparison<'a> {
    pub fn new(hetzner: &'a Hetzner, project: &'a Project) -> Self {
        Self { hetzner, project, choices: BTreeMap::new() }
    }

    pub async fn drift(&mut self, server: &Server) -> Drift {
        let Some(pool) = pool_of(&self.hetzner.settings, server) else { return Drift::Unknown };
        let user_data = match (self.hetzner.user_data_of(pool), server.labels.user_data()) {
            (Ok(user_data), Some(label)) => self.hetzner.digests.compare(&pool.name, user_data, label).await,
            _ => Drift::Unknown,
        };
        self.image(pool, server).and(user_data).and(self.offering(pool, server))
    }

    pub fn has_another_image(&self, server: &Server) -> bool {
        pool_of(&self.hetzner.settings, server)
            .is_some_and(|pool| matches!(self.image(pool, server), Drift::Outdated(_)))
    }

    fn image(&self, pool: &Pool, server: &Server) -> Drift {
        let shape = self.project.catalogue.types.get(&server.server_type.name);
        let wanted = shape.and_then(|shape| self.project.image(&self.hetzner.settings, pool, shape).ok());
        let Some((own, wanted)) = server.image.as_ref().zip(wanted) else { return Drift::Unknown };
        Drift::unless(own.id == wanted.id, || format!("its image is {}, not {}", own.id, wanted.id))
    }

    /// A fallback is as good as the pool's own type and location, and so is a type that is no longer on sale.
    fn offering(&mut self, pool: &'a Pool, server: &Server) -> Drift {
        let catalogue = &self.project.catalogue;
        let choices = self.choices.entry(&pool.name).or_insert_with(|| choices(pool, catalogue));
        let (own_type, location) = (&server.server_type.name, &server.location.name);
        if choices.is_empty() || own_type.is_empty() || location.is_empty() {
            return Drift::Unknown;
        }
        let of_type = match choices.iter().any(|choice| choice.server_type == *own_type) {
            // A rule cannot be held against a type that the catalogue does not describe.
            false if pool.type_rule.is_some() && !catalogue.types.contains_key(own_type) => Drift::Unknown,
            is_chosen => Drift::unless(is_chosen, || format!("its type {own_type} is not one of its pool's")),
        };
        let is_placed = choices.iter().any(|choice| choice.location == *location);
        of_type.and(Drift::unless(is_placed, || format!("its location {location} is not one of its pool's")))
    }
}

//! What an order asks of the API.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidewater_provider::{Amount, Order, ProviderError};

use crate::Hetzner;
use crate::addresses::Place;
use crate::api::wire::Server;
use crate::groups::{choices, offering_id};
use crate::labels::{CLUSTER_LABEL, POOL_LABEL, USER_DATA_LABEL};
use crate::project::Project;
use crate::settings::Pool;
use crate::spread::Holder;

/// Everything needed to make one server. It holds user data, so it is never printed.
pub struct Recipe<'a> {
    pub name: &'a str,
    pub pool: &'a Pool,
    pub holder: Holder<'a>,
    /// The network, and the subnet if one is chosen.
    pub network: Option<Place>,
    /// The create request, without a spread group.
    pub body: Value,
}

impl<'a> Recipe<'a> {
    pub async fn new(hetzner: &'a Hetzner, project: &Project, order: &'a Order) -> Result<Self, ProviderError> {
        let settings = &hetzner.settings;
        let refuse = |problem: String| ProviderError::misconfigured(format!("pool {:?}: {problem}", order.group));
        let pool = settings.pool(&order.group).ok_or_else(|| refuse("there is no such pool".to_owned()))?;
        pool.obstacle(settings).map_or(Ok(()), |problem| Err(refuse(problem)))?;
        let user_data = hetzner.user_data_of(pool).map_err(refuse)?;
        let Amount::Named(name) = &order.amount else {
            return Err(refuse("Hetzner servers are ordered one by one, by name".to_owned()));
        };
        let choice = choices(pool, &project.catalogue)
            .into_iter()
            .find(|choice| offering_id(&choice.server_type, &choice.location) == order.offering);
        let offered = choice.and_then(|choice| Some((project.catalogue.types.get(&choice.server_type)?, choice)));
        let (shape, choice) = offered.ok_or_else(|| refuse(format!("it does not offer {}", order.offering)))?;
        project.obstacle(settings, pool, shape, &choice.location).map_or(Ok(()), |problem| Err(refuse(problem)))?;

        let digest = hetzner.digests.label(&pool.name, user_data, &order.cluster, name).await;
        let mut labels: BTreeMap<&str, &str> = pool.server_labels.iter().map(|(k, v)| (&**k, &**v)).collect();
        labels.extend([(POOL_LABEL, &*pool.name), (CLUSTER_LABEL, &*order.cluster)]);
        labels.extend(digest.as_deref().map(|digest| (USER_DATA_LABEL, digest)));
        let firewalls = project.firewalls_of(settings, pool).into_iter().map(|id| json!({"firewall": id}));
        let network = project.network.as_ref().map(|network| (network.id, settings.subnet_of(pool)));
        let mut body = json!({
            "name": name,
            "server_type": choice.server_type,
            "location": choice.location,
            "image": project.image(settings, pool, shape).map_err(refuse)?.id,
            "labels": labels,
            "user_data": user_data,
            "ssh_keys": project.ssh_keys(settings),
            "firewalls": firewalls.collect::<Value>(),
            "public_net": {"enable_ipv4": settings.public_ipv4, "enable_ipv6": settings.public_ipv6},
            "placement_group": project.placement_group_of(pool),
            // A subnet cannot be chosen here: such a server is made stopped, attached, and then started.
            "networks": network.filter(|(_, subnet)| subnet.is_none()).map(|(id, _)| [id]),
            "start_after_create": !matches!(network, Some((_, Some(_)))),
        });
        // Hetzner's own client leaves out what is empty, so that form is known to work.
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|_, value| !value.is_null() && *value != "" && *value != json!([]));
        }
        Ok(Self { name, pool, holder: Holder { pool: &pool.name, cluster: &order.cluster }, network, body })
    }

    /// Whether the create request also attaches and starts the server.
    pub fn is_one_step(&self) -> bool {
        self.body["start_after_create"] == true
    }

    /// Whether this cluster ordered the server for this pool.
    pub fn made(&self, server: &Server) -> bool {
        server.labels.pool() == Some(self.holder.pool) && server.labels.cluster() == Some(self.holder.cluster)
    }
}

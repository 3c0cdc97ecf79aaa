//! A group's instances, as the core sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use tidewater_provider::{ErrorKind, Instance, InstanceState, Owner, ProviderError, Timestamp};
use tokio::sync::Mutex;

use crate::Settings;
use crate::api::Api;
use crate::api::autoscaling::{Asg, Member};
use crate::group::{self, Kind};

/// The instances that AWS has made, named by their IDs.
pub fn made(asg: &Asg, kind: &Kind, settings: &Settings) -> Vec<Instance> {
    let describe = |member: &Member| {
        let Member { instance_id, instance_type, availability_zone: zone, .. } = member;
        let is_current = kind.types.is_empty() || kind.types.contains(instance_type);
        Instance {
            id: instance_id.clone(),
            name: instance_id.clone(),
            group: asg.name.clone(),
            offering: if is_current { kind.offering_id(&asg.name, zone) } else { format!("{instance_type}/{zone}") },
            state: if counts(member) { InstanceState::Running } else { InstanceState::Terminating },
            owner: Owner::Group,
            price: group::price(settings, &asg.name, std::slice::from_ref(instance_type)),
            ..Instance::default()
        }
    };
    asg.instances.iter().map(describe).collect()
}

/// Whether it is part of the group's size. One that somebody has put on standby or is detaching is not.
pub fn counts(member: &Member) -> bool {
    let leaving = ["Terminat", "Detach", "Standby", "EnteringStandby", "Warmed"];
    !leaving.iter().any(|prefix| member.lifecycle_state.starts_with(prefix))
}

/// Instances' host names and launch times, which only EC2 knows. Each is asked for once.
///
/// The host name finds a Node that has no AWS provider ID. Cluster Autoscaler's policy does not allow the call, so it
/// is given up if refused.
#[derive(Default)]
pub struct Details {
    known: Mutex<BTreeMap<String, (String, Option<Timestamp>)>>,
    refused: AtomicBool,
    host_names_matter: AtomicBool,
}

impl Details {
    /// Notes that the cluster has a Node that only its name can match.
    pub fn need_host_names(&self) {
        self.host_names_matter.store(true, Ordering::Relaxed);
    }

    /// Completes a whole inventory, and forgets instances that are not in it.
    pub async fn complete(&self, api: &Api, instances: &mut [Instance]) -> Result<(), ProviderError> {
        let mut known = self.known.lock().await;
        let ids: BTreeSet<_> = instances.iter().map(|instance| instance.id.as_str()).collect();
        known.retain(|id, _| ids.contains(id.as_str()));
        let running = instances.iter().filter(|instance| instance.state == InstanceState::Running);
        let unknown: Vec<_> =
            running.map(|instance| instance.id.as_str()).filter(|id| !known.contains_key(*id)).collect();
        for found in self.ask(api, &unknown).await? {
            if let Some(host) = found.private_dns_name.split('.').next().filter(|host| !host.is_empty()) {
                known.insert(found.instance_id, (host.to_owned(), found.launch_time));
            }
        }
        for instance in instances {
            if let Some(details) = known.get(&instance.id) {
                (instance.name, instance.created) = details.clone();
            } else if instance.state == InstanceState::Running {
                // It may be such a Node, with pods and volumes, so it must not be taken for one that never joined.
                instance.has_volumes = self.host_names_matter.load(Ordering::Relaxed);
            }
        }
        Ok(())
    }

    async fn ask(&self, api: &Api, ids: &[&str]) -> Result<Vec<crate::api::ec2::Instance>, ProviderError> {
        if self.refused.load(Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        match api.instances(ids).await {
            Err(error) if error.kind == ErrorKind::Misconfigured => {
                tracing::warn!(%error, "Nodes will be matched to AWS instances by provider ID alone");
                self.refused.store(true, Ordering::Relaxed);
                Ok(Vec::new())
            }
            outcome => outcome,
        }
    }
}

//! Which Node each instance is, and since when it has been in its group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tidewater_provider::{ErrorKind, Instance, InstanceState, NodeMatch, Timestamp};

use crate::api::autoscaling::{Asg, Member, TemplateRef};
use crate::api::{Api, ec2};

/// Every plan asks about every Node. So a Node that goes unmentioned for this many inventories, between which others
/// were asked about, has gone or has been given a provider ID.
const INVENTORIES_TO_FORGET: u8 = 3;

/// Instances' host names, launch times and origins, which only EC2 knows. Each is asked for once.
///
/// The host name finds a Node that has no AWS provider ID. Cluster Autoscaler's policy does not allow the call, so it
/// is given up if refused.
#[derive(Default)]
pub struct Details(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The running instances, by ID.
    instances: BTreeMap<String, Detail>,
    ids_by_host: BTreeMap<String, String>,
    /// When the latest inventory began, and its groups.
    listed: Option<(Timestamp, BTreeSet<String>)>,
    is_refused: bool,
    /// Whether any Node has been asked about since that inventory.
    was_asked: bool,
    /// Above zero while the cluster may have a Node that only its name can match.
    host_names_matter: u8,
}

#[derive(Default)]
struct Detail {
    /// It was not in its group before this. One from a warm pool was launched long before it joined.
    joined_after: Option<Timestamp>,
    launched: Option<Timestamp>,
    host: Option<String>,
    launch_template: Option<TemplateRef>,
    image_id: Option<String>,
}

impl Details {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn identify(&self, provider_id: &str) -> NodeMatch {
        let mut known = self.known();
        known.was_asked = true;
        let node_name = match provider_id.split_once("://") {
            Some(("aws", path)) => return NodeMatch::Instance(path.rsplit('/').take(1).collect()),
            Some(("k3s" | "rke2", name)) => name,
            Some(_) => return NodeMatch::Foreign,
            None => "",
        };
        known.host_names_matter = INVENTORIES_TO_FORGET;
        // An instance bears its short host name, and its Node may bear the full one.
        let id = node_name.split_once('.').and_then(|(host, _)| known.ids_by_host.get(host));
        id.cloned().map_or(NodeMatch::ByName, NodeMatch::Instance)
    }

    /// Adds what EC2 says that a member was launched from. Its group seldom gives the image, and sometimes no number
    /// for the version.
    pub fn add_origin(&self, member: &mut Member) {
        if let Some(Detail { launch_template, image_id, .. }) = self.known().instances.get(&member.instance_id) {
            member.launch_template = launch_template.clone().or(member.launch_template.take());
            member.image_id = member.image_id.take().or_else(|| image_id.clone());
        }
    }

    /// Completes the whole inventory of these groups, whose listing `began` then.
    pub async fn complete(&self, api: &Api, groups: &[Asg], began: Timestamp, instances: &mut [Instance]) {
        let unknown = self.known().follow(groups, began, instances);
        let answer = api.instances(&unknown.iter().map(String::as_str).collect::<Vec<_>>()).await;
        let mut known = self.known();
        match answer {
            Ok(found) => known.learn(found),
            Err(error) if error.kind == ErrorKind::Misconfigured => {
                tracing::info!(%error, "Nodes will be matched to AWS instances by provider ID alone");
                known.is_refused = true;
            }
            Err(error) => tracing::debug!("cannot read the host names of new instances: {error}"),
        }
        for instance in instances {
            let Some(detail) = known.instances.get(&instance.id) else { continue };
            instance.created = detail.launched.and(detail.launched.max(detail.joined_after));
            match &detail.host {
                Some(host) => instance.name.clone_from(host),
                // It may be such a Node, with pods and volumes, so it must not be taken for one that never joined.
                None => instance.has_volumes = known.host_names_matter > 0,
            }
        }
    }
}

impl Known {
    /// Notes which instances have come and gone, and returns those to ask EC2 about.
    fn follow(&mut self, groups: &[Asg], began: Timestamp, instances: &[Instance]) -> Vec<String> {
        if std::mem::take(&mut self.was_asked) {
            self.host_names_matter = self.host_names_matter.saturating_sub(1);
        }
        let earlier = self.listed.replace((began, groups.iter().map(|asg| asg.name.clone()).collect()));
        let members = groups.iter().flat_map(|asg| asg.instances.iter());
        let joining: BTreeSet<_> =
            members.filter(|it| it.lifecycle_state.starts_with("Pending")).map(|it| &it.instance_id).collect();
        let mut before = std::mem::take(&mut self.instances);
        for Instance { id, group, .. } in instances.iter().filter(|instance| instance.state == InstanceState::Running) {
            let detail = before.remove(id).unwrap_or_else(|| {
                let last_missed = earlier.as_ref().filter(|(_, groups)| groups.contains(group)).map(|(at, _)| *at);
                Detail { joined_after: last_missed.or(joining.contains(id).then_some(began)), ..Detail::default() }
            });
            self.instances.insert(id.clone(), detail);
        }
        self.ids_by_host.retain(|_, id| self.instances.contains_key(id));
        let unknown = self.instances.iter().filter(|(_, detail)| detail.host.is_none() && !self.is_refused);
        unknown.map(|(id, _)| id.clone()).collect()
    }

    fn learn(&mut self, found: Vec<ec2::Instance>) {
        for instance in found {
            if let Some(detail) = self.instances.get_mut(&instance.instance_id) {
                (detail.launch_template, detail.image_id) = (instance.launch_template(), instance.image_id.clone());
            }
            let ec2::Instance { instance_id, private_dns_name, launch_time, .. } = instance;
            if let Some(host) = private_dns_name.split('.').next().filter(|host| !host.is_empty())
                && let Some(detail) = self.instances.get_mut(&instance_id)
            {
                (detail.host, detail.launched) = (Some(host.to_owned()), launch_time);
                self.ids_by_host.insert(host.to_owned(), instance_id);
            }
        }
    }
}

//! What the autoscaler must be allowed to do, and what it does without.

use std::fmt;

use futures::{StreamExt, TryStreamExt};
use tidewater_sim::wire::Kind;

use crate::Settings;
use crate::cluster::{Cluster, ClusterError, Permission};
use crate::names::{PAUSED, PRIORITY_CONFIG_MAP};
use crate::settings::ExpanderName;

/// Each question in flight takes a connection of its own.
const QUESTIONS_AT_ONCE: usize = 8;

/// A permission that we lack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    /// Which.
    pub permission: Permission,
    /// Whether the autoscaler cannot run without it.
    pub required: bool,
    /// What follows from lacking it.
    pub consequence: String,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "may not {}: {}", self.permission, self.consequence)
    }
}

/// Asks the cluster about every permission that these settings use. The questions change nothing.
pub async fn missing(cluster: &dyn Cluster, settings: &Settings) -> Result<Vec<Missing>, ClusterError> {
    denied(cluster, used(settings)).await
}

async fn denied(cluster: &dyn Cluster, needs: Vec<Missing>) -> Result<Vec<Missing>, ClusterError> {
    let ask = |need: Missing| async move {
        Ok::<_, ClusterError>((!cluster.allows(&need.permission).await?).then_some(need))
    };
    let questions: Vec<_> = needs.into_iter().map(ask).collect();
    let answers: Vec<_> = futures::stream::iter(questions).buffered(QUESTIONS_AT_ONCE).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}

/// Whether a kind can be listed and watched, given what is missing.
pub fn may_watch(missing: &[Missing], kind: Kind) -> bool {
    !missing.iter().map(|missing| &missing.permission).any(|Permission { verb, group, resource, .. }| {
        matches!(*verb, "list" | "watch") && (*group, *resource) == (kind.group(), kind.plural())
    })
}

pub(crate) fn may_edit_pods(missing: &[Missing]) -> bool {
    missing.iter().all(|it| (it.permission.verb, it.permission.resource) != ("patch", Kind::Pod.plural()))
}

/// The kinds to watch, given what is missing. Deployments serve only for surges, and so only if pods can be released.
pub fn watched_kinds(missing: &[Missing], settings: &Settings) -> Vec<Kind> {
    let is_of_use = |kind: &Kind| *kind != Kind::Deployment || (surges(settings) && may_edit_pods(missing));
    Kind::ALL.into_iter().filter(|kind| is_of_use(kind) && may_watch(missing, *kind)).collect()
}

/// The kinds that an autoscaler with these settings and our permissions would plan from.
pub(crate) async fn observed_kinds(cluster: &dyn Cluster, settings: &Settings) -> Result<Vec<Kind>, ClusterError> {
    let mut needs = Needs(Vec::new());
    needs.surges(settings);
    Ok(watched_kinds(&denied(cluster, needs.0).await?, settings))
}

fn surges(settings: &Settings) -> bool {
    settings.drain.surge_single_replicas && settings.scale_down.enabled
}

/// Every permission that these settings use, each as it would be reported if it were missing.
pub fn used(settings: &Settings) -> Vec<Missing> {
    let mut needs = Needs(Vec::new());
    needs.reads(settings);
    needs.surges(settings);
    if !settings.dry_run {
        needs.removals(settings);
        needs.election(settings);
        needs.reports(settings);
    }
    needs.0
}

#[derive(Clone, Copy)]
struct Resource<'a> {
    group: &'static str,
    plural: &'static str,
    namespace: Option<&'a str>,
    name: Option<&'a str>,
}

impl<'a> Resource<'a> {
    fn all(group: &'static str, plural: &'static str) -> Self {
        Self { group, plural, namespace: None, name: None }
    }

    fn of(kind: Kind) -> Self {
        Self::all(kind.group(), kind.plural())
    }

    fn config_map(settings: &'a Settings, name: &'a str) -> Self {
        Self { namespace: Some(&settings.namespace), name: Some(name), ..Self::all("", "configmaps") }
    }
}

struct Needs(Vec<Missing>);

impl Needs {
    fn reads(&mut self, settings: &Settings) {
        for kind in Kind::ALL {
            if kind == Kind::VolumeAttachment {
                let consequence = "a drain goes by the Node's status to tell when its volumes have detached";
                self.want(&["list", "watch"], Resource::of(kind), consequence);
            } else if kind != Kind::Deployment {
                self.require(&["list", "watch"], Resource::of(kind), "nothing can be planned without seeing them");
            }
        }
        if settings.scale_up.expanders.contains(&ExpanderName::Priority) {
            let priorities = Resource::config_map(settings, PRIORITY_CONFIG_MAP);
            self.require(&["list", "watch"], priorities, "the priority expander cannot read its priorities");
        }
        if settings.reporting.write_status {
            let status = Resource::config_map(settings, &settings.reporting.status_name);
            self.want(&["get"], status, "lessons and back-offs do not survive a restart");
            self.want(&["list", "watch"], status, &format!("the annotation {PAUSED} has no effect"));
        }
    }

    fn surges(&mut self, settings: &Settings) {
        if surges(settings) {
            let consequence = "--surge-single-replicas has no effect, so single replicas are evicted like other pods";
            self.want(&["list", "watch"], Resource::of(Kind::Deployment), consequence);
            if !settings.dry_run {
                self.want(&["patch"], Resource::of(Kind::Pod), consequence);
            }
        }
    }

    fn removals(&mut self, settings: &Settings) {
        if !settings.scale_down.enabled {
            return self.want(&["get", "update"], Resource::of(Kind::Node), "taints from earlier removals stay");
        }
        self.require(&["get", "update"], Resource::of(Kind::Node), "no node can be tainted for removal");
        self.require(&["create"], Resource::all("", "pods/eviction"), "no node can be drained");
        let consequence = "a node with a local volume stays, even if the volume is marked as disposable";
        self.want(&["delete"], Resource::of(Kind::Claim), consequence);
        if settings.scale_down.steer_scale_in {
            let consequence = "a Deployment that scales in does not prefer its pods on unneeded nodes";
            self.want(&["patch"], Resource::of(Kind::Pod), consequence);
        }
    }

    fn election(&mut self, settings: &Settings) {
        if settings.leader_election.enabled {
            let (namespace, name) = (Some(&*settings.namespace), Some(&*settings.leader_election.lease_name));
            let lease = Resource { namespace, name, ..Resource::all("coordination.k8s.io", "leases") };
            self.require(&["create", "get", "update"], lease, "no replica can become the leader");
        }
    }

    fn reports(&mut self, settings: &Settings) {
        self.want(&["create"], Resource::all("", "events"), "pods and nodes get no events");
        if settings.reporting.write_status {
            let status = Resource::config_map(settings, &settings.reporting.status_name);
            let consequence = "no status is written, and lessons and back-offs do not survive a restart";
            self.want(&["create", "update"], status, consequence);
        }
    }

    fn require(&mut self, verbs: &[&'static str], resource: Resource<'_>, consequence: &str) {
        self.add(verbs, resource, true, consequence);
    }

    fn want(&mut self, verbs: &[&'static str], resource: Resource<'_>, consequence: &str) {
        self.add(verbs, resource, false, consequence);
    }

    fn add(&mut self, verbs: &[&'static str], resource: Resource<'_>, required: bool, consequence: &str) {
        self.0.extend(verbs.iter().map(|&verb| {
            let permission = Permission {
                verb,
                group: resource.group,
                resource: resource.plural,
                namespace: resource.namespace.map(str::to_owned),
                // A creation is authorised before its name is known.
                name: resource.name.filter(|_| verb != "create").map(str::to_owned),
            };
            Missing { permission, required, consequence: consequence.to_owned() }
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::stub::StubCluster;

    async fn without(denied: &[(&str, &str)], settings: &Settings) -> Vec<Missing> {
        let cluster = StubCluster::default();
        denied.iter().for_each(|(verb, resource)| cluster.deny(verb, resource));
        missing(&cluster, settings).await.unwrap()
    }

    #[tokio::test]
    async fn each_is_named_with_whether_it_is_required() {
        let denied = [("watch", "volumeattachments"), ("create", "pods/eviction"), ("update", "leases")];
        let missing = without(&denied, &Settings::default()).await;
        let named: Vec<_> = missing.iter().map(|each| (each.permission.to_string(), each.required)).collect();
        let expected = [
            ("watch volumeattachments.storage.k8s.io", false),
            ("create pods/eviction", true),
            ("update leases.coordination.k8s.io \"cluster-autoscaler\" in namespace kube-system", true),
        ];
        assert_eq!(named, expected.map(|(name, required)| (name.to_owned(), required)));
        assert!(!may_watch(&missing, Kind::VolumeAttachment) && may_watch(&missing, Kind::Pod));
    }

    #[tokio::test]
    async fn what_is_turned_off_needs_no_permission() {
        let mut settings = Settings::default();
        settings.scale_down.enabled = false;
        settings.leader_election.enabled = false;
        settings.reporting.write_status = false;
        let denied = [("create", "pods/eviction"), ("create", "leases"), ("list", "configmaps")];
        assert_eq!(without(&denied, &settings).await, []);
        settings.scale_up.expanders = vec![ExpanderName::Priority];
        assert!(matches!(without(&denied, &settings).await[..], [Missing { required: true, .. }]));
    }

    #[tokio::test]
    async fn deployments_are_watched_only_if_surges_are_on_and_permitted() {
        let mut settings = Settings::default();
        assert!(!watched_kinds(&[], &settings).contains(&Kind::Deployment));
        settings.drain.surge_single_replicas = true;
        assert_eq!(watched_kinds(&[], &settings), Kind::ALL);
        // Steering a scale-in patches pods too.
        for (denied, uses) in [(("patch", "pods"), 2), (("watch", "deployments"), 1)] {
            let missing = without(&[denied], &settings).await;
            assert_eq!(Vec::from_iter(missing.iter().map(|missing| missing.required)), vec![false; uses]);
            assert!(!watched_kinds(&missing, &settings).contains(&Kind::Deployment));
        }
    }

    #[test]
    fn a_dry_run_only_reads() {
        let used = used(&Settings { dry_run: true, ..Settings::default() });
        assert!(!used.is_empty() && used.iter().all(|need| ["get", "list", "watch"].contains(&need.permission.verb)));
    }
}

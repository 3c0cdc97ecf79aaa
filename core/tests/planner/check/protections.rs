//! Nothing is deleted that is protected, or that is not ours.

use std::collections::BTreeSet;

use tidewater_core::InstanceRef;
use tidewater_provider::Instance;
use tidewater_sim::wire::{BudgetStatus, Volume};
use tidewater_sim::{NodeId, Pod};

use super::Case;
use crate::prelude::*;

fn gives_up(pod: &Pod, volume: &str) -> bool {
    pod.annotation(names::SAFE_TO_EVICT_LOCAL_VOLUMES).unwrap_or("").split(',').any(|name| name.trim() == volume)
}

impl Case<'_> {
    pub(super) fn check_protections(&self) {
        for cleanup in &self.plan.cleanups {
            let (instance, node) = self.deletable(&cleanup.instance);
            assert_eq!(node, None, "{} has a Node", instance.name);
            assert!(!instance.has_volumes, "{} has volumes", instance.name);
        }
        for removal in &self.plan.removals {
            assert!(self.planner.settings.scale_down.enabled);
            assert_eq!(self.deletable(&removal.instance).1, Some(removal.node.as_str()));
            let id = self.snapshot.node_id(&removal.node).unwrap();
            assert!(!self.snapshot.node(id).annotations.contains_key(names::SCALE_DOWN_DISABLED), "it is annotated");
            self.check_evictions(removal, id);
            self.check_volumes(removal);
        }
    }

    fn deletable(&self, reference: &InstanceRef) -> (&Instance, Option<&str>) {
        let (instance, node) = self.instances().find(|(instance, _)| instance.id == reference.id).unwrap();
        assert!(self.is_ours(instance, node) && !instance.protected, "{} is not ours to delete", instance.name);
        let account = self.situation.accounts.iter().find(|account| account.name == reference.provider).unwrap();
        assert_eq!(account.failure, None, "the listing is stale");
        (instance, node)
    }

    fn check_evictions(&self, removal: &Removal, id: NodeId) {
        let pods = self.snapshot.pods_on(id);
        let pods: Vec<_> = pods.filter(|pod| !pod.is_daemon() && !pod.is_mirror() && pod.deleted.is_none()).collect();
        let evicted: BTreeSet<_> = removal.moves.iter().map(|moved| &moved.pod.key).collect();
        assert_eq!(evicted, pods.iter().map(|pod| &pod.key).collect(), "a pod would die with its node");
        for pod in pods {
            let consent = pod.annotation(names::SAFE_TO_EVICT);
            assert!(!matches!(consent, Some("false" | "on-completion")), "{} is not safe to evict", pod.key);
            if consent != Some("true") && !self.is_expendable(pod) {
                let hold = self.planner.settings.scale_down.system_pod_hold_time;
                let is_old = pod.created.is_some_and(|created| created + hold <= self.situation.now);
                let empty_dirs = pod.empty_dirs().filter(|_| !(is_old && pod.key.namespace == "kube-system"));
                let keeps_data = pod.host_paths().chain(empty_dirs).any(|volume| !gives_up(pod, volume));
                assert!(!keeps_data || !self.planner.settings.scale_down.skip_nodes_with_local_storage);
                assert!(pod.owner().is_some(), "nothing would replace {}", pod.key);
            }
            let budgets: Vec<_> = self.snapshot.budgets_of(pod).filter(|_| pod.running && pod.ready).collect();
            let is_surged = removal.single_replicas.iter().any(|it| it.pod == pod.key && it.gap.is_none());
            let allows = |it: &BudgetStatus| {
                it.disruptions_allowed > 0 || (is_surged && it.current_healthy >= it.desired_healthy)
            };
            let allowed = budgets.len() < 2 && budgets.iter().all(|budget| allows(&budget.status));
            assert!(allowed, "a budget would refuse the eviction of {}", pod.key);
        }
    }

    /// The node that a volume's affinity names by its host name, if it names just one.
    pub(super) fn only_node_of(&self, volume: &Volume) -> Option<String> {
        let affinity = json!(volume.spec.node_affinity)["required"].take();
        let name = affinity["nodeSelectorTerms"][0]["matchExpressions"][0]["values"][0].as_str()?;
        let node = self.snapshot.node(self.snapshot.node_id(name)?);
        let is_its_own = node.labels.get(HOSTNAME) == Some(&node.name);
        (is_its_own && affinity == one_of(HOSTNAME, &[name])).then(|| name.to_owned())
    }

    fn check_volumes(&self, removal: &Removal) {
        for volume in self.snapshot.volumes() {
            let is_released = removal.releases.iter().any(|release| release.volume == volume.metadata.name);
            if !is_released && self.only_node_of(volume).as_ref() != Some(&removal.node) {
                continue;
            }
            let reference = volume.spec.claim_ref.as_ref();
            let claim = reference.and_then(|it| self.snapshot.claim(&it.key()).filter(|c| c.metadata.uid == it.uid));
            let Some(claim) = claim else { continue };
            let users = self.snapshot.claim_users(&claim.metadata.key());
            let uses = users.flat_map(|pod| pod.claims().map(move |used| (pod, used)));
            let uses: Vec<_> = uses.filter(|(_, used)| used.claim == claim.metadata.key()).collect();
            let is_marked = [&claim.metadata, &volume.metadata].map(|it| it.annotation(names::DISPOSABLE));
            let all_agree = !uses.is_empty() && uses.iter().all(|(pod, used)| gives_up(pod, &used.volume));
            assert!(all_agree || is_marked.contains(&Some("true")), "{} has no consent", volume.metadata.name);
            assert!(is_released || uses.iter().any(|(_, used)| used.ephemeral), "a claim would outlive its data");
        }
    }
}

//! One small story for each promised behaviour. The referee's rules hold in all of them.

mod bill;
mod buying;
mod data;
mod doubt;
mod process;
mod reloading;
mod removing;
mod resizing;
mod rest;
mod rotating;
mod schedules;
mod shrinking;
mod spending;
mod surging;
mod surprises;
mod templates;
mod thrift;

use std::time::Duration;

use jiff::Timestamp;
use tidewater_core::Happening;
use tidewater_core::Settings;
use tidewater_core::cluster::NodeEdit;
use tidewater_core::names::REMOVAL_TAINT;
use tidewater_core::plan::{Fate, Keep, NoticeKind};
use tidewater_sandbox::{Disk, Workload};
use tidewater_simulated::SimulatedCloud;

use crate::rig::catalogue::pool;
use crate::rig::{Deed, Rig, has_taint, mins, secs, settings, sleep};

/// Pods that each fill a server of four cores.
fn big(name: &str, pods: u32) -> Workload {
    Workload::deployment(name, pods).requests(3000, 1024)
}

/// Pods of which several leave such a server underused.
fn small(name: &str, pods: u32) -> Workload {
    Workload::deployment(name, pods).requests(250, 256)
}

fn database(disk: Disk) -> Workload {
    Workload::stateful_set("db", 1, disk).requests(250, 256)
}

/// Settings under which an unneeded node goes after a minute.
fn brisk() -> Settings {
    let mut settings = settings();
    (settings.scale_down.unneeded_time, settings.scale_down.delay_after_add) = (Some(mins(1)), secs(0));
    settings
}

fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().expect("the times are in order")
}

/// The offering of each server, in order of purchase.
fn fleet(cloud: &SimulatedCloud) -> Vec<String> {
    cloud.instances().into_iter().map(|instance| instance.offering).collect()
}

/// The name of each server, in order of purchase.
fn names(cloud: &SimulatedCloud) -> Vec<String> {
    cloud.instances().into_iter().map(|instance| instance.name).collect()
}

impl Rig {
    /// The servers `spare`, which runs `workload`, and `busy`, which stays and has room for it. No autoscaler yet.
    async fn two_servers(&self, workload: Workload) -> SimulatedCloud {
        let cloud = self.add_cloud("a", vec![pool("cheap", 8.0)]);
        self.add_server(&cloud, "cheap", "spare");
        self.sandbox.deploy(workload);
        sleep(mins(2)).await;
        self.add_server(&cloud, "cheap", "busy");
        sleep(mins(2)).await;
        self.land(Workload::bare("anchor", 1).requests(2100, 1024), "busy");
        sleep(secs(5)).await;
        cloud
    }

    /// Puts pods on a node, whatever the scheduler would say.
    fn land(&self, workload: Workload, node: &str) {
        self.sandbox.deploy(workload.with(|template| template.spec.node_name = node.into()));
    }

    async fn until_all_run(&self, limit: Duration) {
        sleep(secs(1)).await;
        self.within(limit, "every pod runs", || self.pending() == 0).await;
    }

    async fn until_tainted(&self, node: &str) {
        self.within(mins(30), "the removal begins", || self.is_tainted(node)).await;
    }

    /// Returns right after the first eviction.
    async fn until_evicting(&self) {
        let deadline = self.now() + mins(30);
        while self.evictions().is_empty() {
            assert!(self.now() < deadline, "no drain begins");
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn until_gone(&self, node: &str, limit: Duration) {
        self.within(limit, "the node is gone", || self.node(node).is_none()).await;
    }

    fn is_tainted(&self, node: &str) -> bool {
        self.node(node).is_some_and(|node| has_taint(&node, REMOVAL_TAINT))
    }

    fn launches(&self) -> Vec<Timestamp> {
        self.times_did(|deed| matches!(deed, Deed::Launch(_)))
    }

    fn launches_of(&self, offering: &str) -> Vec<Timestamp> {
        self.times_did(|deed| matches!(deed, Deed::Launch(order) if order.offering == offering))
    }

    fn terminations(&self) -> Vec<Timestamp> {
        self.times_did(|deed| matches!(deed, Deed::Terminate(_)))
    }

    fn evictions(&self) -> Vec<Timestamp> {
        self.times_did(|deed| matches!(deed, Deed::Evict { .. }))
    }

    fn removals_begun(&self) -> usize {
        self.times_did(|deed| matches!(deed, Deed::Edit { edit: NodeEdit::BeginRemoval { .. }, .. })).len()
    }

    fn has_noticed(&self, kind: NoticeKind) -> bool {
        !self.times_of(|what| matches!(what, Happening::Noticed { notice } if notice.kind == kind)).is_empty()
    }

    fn keep_of(&self, node: &str) -> Keep {
        match self.plan().node(node).map(|report| report.fate.clone()) {
            Some(Fate::Kept(keep)) => keep,
            other => panic!("{node} is not kept: {other:?}"),
        }
    }
}

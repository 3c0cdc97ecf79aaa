//! The metrics that describe the present. They are read off the latest plan at each scrape, so none goes stale.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use tidewater_provider::{Drift, Price};

use super::status::{error_code, hold_on, is_group_healthy, is_healthy};
use crate::leader::Leadership;
use crate::plan::{Fate, GroupReport, Halt, Keep, Limit, NodeCounts, NodeReport, NodeState, Outcome, Turn, Wait};
use crate::settings::Bounds;
use crate::{Plan, Settings};

const GIB: f64 = (1u64 << 30) as f64;
/// What Cluster Autoscaler reports when no limit is set.
const UNLIMITED_CORES: u32 = 320_000;
const UNLIMITED_MEMORY_GIB: u32 = 6_400_000;

#[derive(Clone, Debug, Default)]
pub(super) struct Present {
    pub plan: Option<Arc<Plan>>,
    pub leadership: Option<Leadership>,
    /// When the orchestrator last showed life.
    pub alive: Option<Timestamp>,
    /// When it last did so with a current view of the cluster.
    pub seeing: Option<Timestamp>,
    pub unregistered_removed: u32,
}

#[derive(Debug)]
pub(super) struct Gauges {
    settings: Mutex<Settings>,
    present: Mutex<Present>,
}

impl Gauges {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: Mutex::new(settings.clone()), present: Mutex::default() }
    }

    pub fn reconfigure(&self, settings: &Settings) {
        self.settings().clone_from(settings);
    }

    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_dry_run(&self) -> bool {
        self.settings().dry_run
    }

    pub fn present(&self) -> MutexGuard<'_, Present> {
        self.present.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for Gauges {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (present, mut sheet) = (self.present().clone(), Sheet(encoder));
        let settings = self.settings().clone();
        sheet.process(&present, &settings)?;
        sheet.limits(&settings)?;
        let Some(plan) = &present.plan else { return Ok(()) };
        sheet.cluster(plan)?;
        sheet.scale_down(plan)?;
        sheet.fleet(plan)?;
        sheet.rotation(plan)?;
        sheet.troubles(plan)?;
        if settings.reporting.per_group_metrics { sheet.groups(&plan.groups) } else { Ok(()) }
    }
}

struct Sheet<'a>(DescriptorEncoder<'a>);

impl Sheet<'_> {
    fn process(&mut self, present: &Present, settings: &Settings) -> fmt::Result {
        let Present { alive, seeing, .. } = *present;
        let activities = [
            ("main", alive),
            ("mainSuccessful", seeing),
            ("autoscaling", alive),
            ("scaleUp", alive),
            ("scaleDown", alive),
        ];
        let times = activities.into_iter().filter_map(|(name, time)| Some(([name], time?.as_second() as f64)));
        self.family(
            "cluster_autoscaler_last_activity",
            "When it was last at work, in Unix seconds.",
            ["activity"],
            times,
        )?;
        // A counter, but its name has no `_total`, which OpenMetrics demands of those.
        let help = "Instances deleted because they never joined.";
        self.one("cluster_autoscaler_old_unregistered_nodes_removed_count", help, present.unregistered_removed)?;
        let leading = present.leadership.as_ref().is_some_and(Leadership::holds);
        self.one("tidewater_leader", "Whether this replica leads.", leading)?;
        self.one("tidewater_dry_run", "Whether it only plans.", settings.dry_run)?;
        self.family("tidewater_build_info", "The release.", ["version"], [([env!("CARGO_PKG_VERSION")], 1)])
    }

    fn limits(&mut self, settings: &Settings) -> fmt::Result {
        let limits = &settings.limits;
        let both = |Bounds { min, max }, unlimited, unit: f64| {
            [(["minimum"], f64::from(min) * unit), (["maximum"], f64::from(max.unwrap_or(unlimited)) * unit)]
        };
        let (cores, memory) =
            (both(limits.cores, UNLIMITED_CORES, 1.0), both(limits.memory_gib, UNLIMITED_MEMORY_GIB, GIB));
        self.family("cluster_autoscaler_cpu_limits_cores", "The bounds on cores in all.", ["direction"], cores)?;
        self.family("cluster_autoscaler_memory_limits_bytes", "The bounds on memory in all.", ["direction"], memory)?;
        let cap = limits.max_monthly_price.map(|cap| ([], cap));
        self.family("tidewater_fleet_price_limit_monthly", "The most that the fleet may cost a month.", [], cap)?;
        self.one("cluster_autoscaler_max_nodes_count", "The most nodes; 0 if unlimited.", limits.max_nodes.unwrap_or(0))
    }

    fn cluster(&mut self, plan: &Plan) -> fmt::Result {
        let (totals, nodes) = (&plan.totals, &plan.totals.nodes);
        self.one("cluster_autoscaler_cluster_safe_to_autoscale", "Whether the cluster is healthy.", is_healthy(plan))?;
        self.one("cluster_autoscaler_cluster_cpu_current_cores", "Cores in all.", totals.cores as f64)?;
        self.one("cluster_autoscaler_cluster_memory_current_bytes", "Memory in all.", totals.memory as f64)?;
        let states = [
            (["ready"], nodes.ready),
            (["unready"], nodes.unready),
            (["notStarted"], nodes.starting),
            (["unregistered"], nodes.booting),
            (["longUnregistered"], nodes.overdue),
        ];
        self.family("cluster_autoscaler_nodes_count", "Nodes by state.", ["state"], states)?;
        let groups = [(["autoscaled"], plan.groups.len() as f64)];
        self.family("cluster_autoscaler_node_groups_count", "Node groups.", ["node_group_type"], groups)?;
        let pending = [(["unschedulable"], plan.pods.iter().map(|set| set.pods.len() as f64).sum::<f64>())];
        self.family("cluster_autoscaler_unschedulable_pods_count", "Pods that wait for a node.", ["type"], pending)
    }

    fn scale_down(&mut self, plan: &Plan) -> fmt::Result {
        let nodes = &plan.totals.nodes;
        self.one("cluster_autoscaler_unneeded_nodes_count", "Nodes that are unneeded.", nodes.unneeded)?;
        self.one("cluster_autoscaler_pending_node_deletions", "Nodes that are being removed.", nodes.leaving)?;
        let paused = plan.nodes.iter().any(|node| {
            matches!(
                node.fate,
                Fate::Unneeded { wait: Wait::AfterScaleUp | Wait::AfterRemoval | Wait::AfterFailure, .. }
            )
        });
        self.one("cluster_autoscaler_scale_down_in_cooldown", "Whether a pause holds back a removal.", paused)?;
        let reasons = tally(plan.nodes.iter().filter_map(unremovable_reason).map(|reason| (reason, 1)));
        self.family("cluster_autoscaler_unremovable_nodes_count", "Nodes that stay, by reason.", ["reason"], reasons)
    }

    fn fleet(&mut self, plan: &Plan) -> fmt::Result {
        let prices = |of: fn(&Price) -> f64| plan.totals.price.iter().map(move |price| ([&*price.currency], of(price)));
        self.family(
            "tidewater_fleet_price_hourly",
            "What the fleet costs an hour.",
            ["currency"],
            prices(|p| p.hourly),
        )?;
        self.family("tidewater_fleet_price_monthly", "What it costs a month.", ["currency"], prices(|p| p.monthly))?;
        let priced = plan.groups.iter().filter_map(|group| Some((&*group.name, group.price.as_ref()?)));
        let prices = priced.map(|(group, price)| ([group, &*price.currency], price.monthly));
        self.family("tidewater_group_price_monthly", "What a group costs a month.", ["group", "currency"], prices)?;
        let nodes = plan.groups.iter().flat_map(|group| {
            let NodeCounts { booting, starting, ready, unready, leaving, overdue, .. } = group.nodes;
            let states = ["booting", "starting", "ready", "unready", "leaving", "overdue"];
            states
                .map(|state| [&*group.name, state])
                .into_iter()
                .zip([booting, starting, ready, unready, leaving, overdue])
        });
        self.family("tidewater_group_nodes", "A group's nodes by state.", ["group", "state"], nodes)
    }

    fn rotation(&mut self, plan: &Plan) -> fmt::Result {
        let kinds = ["current", "outdated", "unknown"];
        let mut drifts: BTreeMap<_, u32> =
            plan.groups.iter().flat_map(|group| kinds.map(|kind| ([&*group.name, kind], 0))).collect();
        for node in plan.nodes.iter().filter(|node| node.state != NodeState::Foreign) {
            let (group, kind) = match (&node.group, &node.drift) {
                (group, Drift::Outdated(_)) => (group.as_deref().unwrap_or_default(), "outdated"),
                (Some(group), Drift::Current) => (group.as_str(), "current"),
                (Some(group), Drift::Unknown) => (group.as_str(), "unknown"),
                (None, _) => continue,
            };
            *drifts.entry([group, kind]).or_default() += 1;
        }
        self.family(
            "tidewater_group_drift",
            "A group's nodes by whether they are outdated.",
            ["group", "drift"],
            drifts,
        )?;
        let outdated = plan.nodes.iter().filter(|node| node.state != NodeState::Foreign).flat_map(|node| {
            let differences = if let Drift::Outdated(differences) = &node.drift { &differences[..] } else { &[] };
            differences.iter().map(|difference| ([node.group.as_deref().unwrap_or_default(), difference], 1))
        });
        let help = "The outdated nodes by what differs.";
        self.family("tidewater_outdated_nodes", help, ["group", "difference"], tally_by(outdated))?;
        let steps = plan.rotations.iter().flat_map(|rotation| {
            rotation.steps.iter().map(|step| match step.turn {
                Turn::UnderWay => ([&*rotation.group, "under_way"], 1),
                Turn::Queued(_) => ([&*rotation.group, "queued"], 1),
                Turn::Blocked(_) => ([&*rotation.group, "blocked"], 1),
            })
        });
        self.family(
            "tidewater_rotation_nodes",
            "The nodes that are to be replaced.",
            ["group", "turn"],
            tally_by(steps),
        )
    }

    fn troubles(&mut self, plan: &Plan) -> fmt::Result {
        let halt = plan.halt.as_ref().map(halt_name);
        let halts = ["paused", "stale_view", "unhealthy", "no_ready_node"].map(|name| ([name], halt == Some(name)));
        self.family("tidewater_halted", "Whether this stops all buying and removing.", ["cause"], halts)?;
        let outcomes = plan.pods.iter().map(|set| (outcome_name(&set.outcome), set.pods.len()));
        let outcomes = tally(outcomes.chain([("unserved", 0), ("blocked", 0)]));
        self.family("tidewater_pending_pods", "Pending pods by what becomes of them.", ["outcome"], outcomes)?;
        let held = plan.groups.iter().flat_map(|group| {
            let holds = group.offerings.iter().filter_map(|offering| Some((&*offering.id, offering.hold.as_ref()?)));
            holds.map(|(offering, hold)| ([&*group.name, offering, error_code(hold.cause)], 1))
        });
        self.family(
            "tidewater_offering_held",
            "An offering that is not bought for now.",
            ["group", "offering", "cause"],
            held,
        )?;
        let strays = plan.nodes.iter().filter_map(|node| Some(([&*node.name, stray_cause(node)?], 1)));
        let help = "An instance that is paid for and left to the operator.";
        self.family("tidewater_stray_instance", help, ["name", "cause"], strays.collect::<BTreeMap<_, _>>())?;
        let kinds: Vec<_> = plan.notices.iter().filter_map(|notice| serde_json::to_value(notice.kind).ok()).collect();
        let notices = tally(kinds.iter().filter_map(|kind| Some((kind.as_str()?, 1))));
        self.family("tidewater_notices", "What the operator should know, by kind.", ["kind"], notices)
    }

    fn groups(&mut self, groups: &[GroupReport]) -> fmt::Result {
        let mut each = |name: &str, help, value: fn(&GroupReport) -> u32| {
            let values = groups.iter().map(|group| ([&*group.name], value(group)));
            self.family(&format!("cluster_autoscaler_node_group_{name}"), help, ["node_group"], values)
        };
        each("min_count", "A group's minimum.", |group| group.min)?;
        each("max_count", "A group's maximum.", |group| group.max)?;
        each("target_count", "A group's instances and open orders.", |group| group.size)?;
        each("healthiness", "Whether enough of a group's nodes are ready.", |group| is_group_healthy(group).into())?;
        let held = groups.iter().filter_map(|group| Some(([&*group.name, error_code(hold_on(group)?.cause)], 1)));
        let name = "cluster_autoscaler_node_group_backoff_status";
        self.family(name, "A group of which nothing is bought for now.", ["node_group", "reason"], held)
    }

    fn one(&mut self, name: &str, help: &str, value: impl Into<f64>) -> fmt::Result {
        self.family(name, help, [], [([], value)])
    }

    fn family<'v, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        keys: [&str; N],
        series: impl IntoIterator<Item = ([&'v str; N], impl Into<f64>)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (values, value) in series {
            let (labels, value): (Vec<_>, f64) = (keys.into_iter().zip(values).collect(), value.into());
            let mut gauge = family.encode_family(&labels)?;
            if value.fract() == 0.0 { gauge.encode_gauge(&(value as i64)) } else { gauge.encode_gauge(&value) }?;
        }
        Ok(())
    }
}

fn tally<'a>(counts: impl Iterator<Item = (&'a str, usize)>) -> BTreeMap<[&'a str; 1], f64> {
    tally_by(counts.map(|(label, count)| ([label], count)))
}

fn tally_by<K: Ord>(counts: impl Iterator<Item = (K, usize)>) -> BTreeMap<K, f64> {
    let mut sums = BTreeMap::new();
    for (labels, count) in counts {
        *sums.entry(labels).or_default() += count as f64;
    }
    sums
}

fn halt_name(halt: &Halt) -> &'static str {
    match halt {
        Halt::Paused => "paused",
        Halt::StaleView { .. } => "stale_view",
        Halt::Unhealthy { .. } => "unhealthy",
        Halt::NoReadyNode => "no_ready_node",
    }
}

/// Why an instance that is ours is neither used nor deleted.
fn stray_cause(node: &NodeReport) -> Option<&'static str> {
    match node.fate {
        Fate::Kept(Keep::GroupGone) => Some("group_gone"),
        Fate::Kept(Keep::MayHoldData) => Some("may_hold_data"),
        Fate::Kept(Keep::UnprovenGroup) => Some("unproven_group"),
        _ => None,
    }
}

fn outcome_name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Bought { .. } | Outcome::Coming { .. } => "coming",
        Outcome::Fits { .. } | Outcome::Nominated { .. } => "fits",
        Outcome::Unserved => "unserved",
        Outcome::Blocked { .. } => "blocked",
        Outcome::Delayed { .. } | Outcome::RollingOut { .. } | Outcome::Halted { .. } => "waiting",
        Outcome::Expendable | Outcome::SchedulerNotAllowed | Outcome::Daemon => "ignored",
    }
}

/// Cluster Autoscaler's number for why a Node stays.
fn unremovable_reason(node: &NodeReport) -> Option<&'static str> {
    if !matches!(node.state, NodeState::Starting | NodeState::Ready | NodeState::Unready | NodeState::Leaving) {
        return None;
    }
    Some(match &node.fate {
        Fate::Removed(_) => return None,
        Fate::Kept(Keep::Annotated) => "1",
        Fate::Kept(Keep::Disabled) if node.state == NodeState::Unready => "2",
        Fate::Kept(Keep::Unmanaged) => "3",
        Fate::Unneeded { wait: Wait::UnneededTime | Wait::PaidTime, .. } => "4",
        Fate::Unneeded { wait: Wait::UnreadyTime, .. } => "5",
        Fate::Kept(Keep::Minimum { limit: Limit::GroupSize(_) }) => "6",
        Fate::Unneeded { wait: Wait::Turn, .. } => "7",
        Fate::Kept(Keep::Minimum { .. }) => "9",
        Fate::Leaving => "10",
        Fate::Kept(Keep::Utilized { .. }) => "11",
        Fate::Kept(Keep::GaveUp { .. }) => "13",
        Fate::Kept(Keep::NoRoom { .. }) => "14",
        Fate::Kept(Keep::Pod { .. } | Keep::Volume { .. }) | Fate::Unneeded { wait: Wait::Budget(_), .. } => "15",
        Fate::Unneeded { wait: Wait::Completion(_), .. } => "18",
        Fate::Kept(_) | Fate::Unneeded { .. } => "12",
    })
}

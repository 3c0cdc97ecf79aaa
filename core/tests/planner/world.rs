//! A cluster and a cloud that scenarios edit between plans. Time passes only when they say so.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidewater_core::planner::Planner;
use tidewater_core::{Account, Expander, Situation};
use tidewater_provider::{Instance, Inventory, NodeMatch, SharedLimit};
use tidewater_sim::{Key, Snapshot};

use crate::prelude::*;
use crate::{check, manifests};

const ID_PREFIX: &str = "cloud://";

#[derive(Clone)]
pub struct World {
    pub settings: Settings,
    /// Its one account is filled in from the fields below.
    pub situation: Situation,
    pub groups: Vec<Group>,
    pub instances: Vec<Instance>,
    pub shared_limits: Vec<SharedLimit>,
    pub objects: Vec<Value>,
    pub expander: Option<Arc<dyn Expander>>,
    /// Where the plans that were carried out meant each pod to go.
    intended: BTreeMap<Key, String>,
    ordered: u32,
}

impl World {
    pub fn new(groups: impl IntoIterator<Item = Group>) -> Self {
        let accounts = vec![Account { name: "cloud".to_owned(), ..Account::default() }];
        let set = object("ReplicaSet", "set").with("spec.replicas", 3);
        Self {
            settings: Settings::default(),
            situation: Situation { now: minute(0), cluster_id: "ours".to_owned(), accounts, ..Situation::default() },
            groups: groups.into_iter().collect(),
            instances: Vec::new(),
            shared_limits: Vec::new(),
            objects: vec![set.clone().with("metadata.namespace", "kube-system"), set],
            expander: None,
            intended: BTreeMap::new(),
            ordered: 0,
        }
    }

    pub fn set(mut self, edit: impl FnOnce(&mut Settings)) -> Self {
        edit(&mut self.settings);
        self
    }

    pub fn with(mut self, objects: impl IntoIterator<Item = Value>) -> Self {
        self.objects.extend(objects);
        self
    }

    /// Adds working nodes of an offering, whose instances are a day old.
    pub fn nodes(mut self, offering: &str, names: &[&str]) -> Self {
        for name in names {
            self.launch(offering, name).created = Some(minute(-24 * 60));
            self.register(name, |node| node);
        }
        self
    }

    /// Adds `home`, a large node outside any group.
    pub fn with_home(self) -> Self {
        let resources = json!({"cpu": "64", "memory": "128Gi", "pods": "110"});
        let status = json!({"capacity": resources, "allocatable": resources});
        self.with([manifests::node("home").with("status", status).ready(true)])
    }

    /// Adds an instance of ours, made now.
    pub fn launch(&mut self, offering: &str, name: &str) -> &mut Instance {
        self.instances.push(Instance {
            id: format!("id-{name}"),
            name: name.to_owned(),
            group: self.groups.iter().find(|group| group.offering(offering).is_some()).unwrap().name.clone(),
            offering: offering.to_owned(),
            owner: Owner::Cluster(self.situation.cluster_id.clone()),
            created: Some(self.situation.now),
            ..Instance::default()
        });
        self.instance(name)
    }

    /// Adds an instance's Node: its template, as `edit` changes it.
    pub fn register(&mut self, name: &str, edit: impl FnOnce(Value) -> Value) {
        let instance = self.instance(name).clone();
        let template = &self.groups.iter().find_map(|group| group.offering(&instance.offering)).unwrap().template;
        let node = object("Node", name)
            .with("metadata.labels", json!(template.labels))
            .with("metadata.creationTimestamp", json!(instance.created))
            .label(HOSTNAME, name)
            .with("spec", json!({"providerID": format!("{ID_PREFIX}{}", instance.id), "taints": template.taints}))
            .with("status", json!({"capacity": template.capacity, "allocatable": template.allocatable}));
        self.objects.push(edit(node.ready(true)));
    }

    pub fn instance(&mut self, name: &str) -> &mut Instance {
        self.instances.iter_mut().find(|instance| instance.name == name).unwrap()
    }

    /// Changes the latest object of this name.
    pub fn edit(&mut self, name: &str, edit: impl FnOnce(Value) -> Value) -> &mut Self {
        let object = self.objects.iter_mut().rfind(|object| object["metadata"]["name"] == name).unwrap();
        *object = edit(object.take());
        self
    }

    pub fn delete(&mut self, name: &str) -> &mut Self {
        self.objects.retain(|object| object["metadata"]["name"] != name);
        self
    }

    /// Takes an instance away, and leaves its Node.
    pub fn terminate(&mut self, name: &str) -> &mut Self {
        self.instances.retain(|instance| instance.name != name);
        self
    }

    pub fn wait(&mut self, minutes: u64) -> &mut Self {
        self.situation.now += Duration::from_mins(minutes);
        self
    }

    /// Notes that something which only the orchestrator sees has just happened in a group.
    pub fn remember(&mut self, group: &str, event: &str) -> &mut Self {
        let memory = json!(self.situation.memory).with(&format!("groups.{group}.{event}"), json!(self.situation.now));
        self.situation.memory = serde_json::from_value(memory).unwrap();
        self
    }

    /// Has the cloud give up on an instance of an offering.
    pub fn fail(&mut self, offering: &str, error: ProviderError) -> &mut Self {
        self.launch(offering, "failed").state = InstanceState::Failed(error);
        self.plan();
        self.terminate("failed")
    }

    pub fn snapshot(&self) -> Snapshot {
        self.objects.iter().map(manifests::decode).collect()
    }

    /// Plans, checks the plan, and keeps the memory.
    pub fn plan(&mut self) -> Plan {
        let (plan, snapshot, before) = self.plan_unchecked();
        let planner = Planner { expander: self.expander.as_deref(), ..Planner::new(&self.settings) };
        check::Case { planner, snapshot: &snapshot, situation: &before, plan: &plan, memory: &self.situation.memory }
            .check();
        plan
    }

    /// Also returns what was planned from.
    pub fn plan_unchecked(&mut self) -> (Plan, Snapshot, Situation) {
        self.settings.validate().unwrap();
        let (snapshot, account) = (self.snapshot(), &mut self.situation.accounts[0]);
        account.groups = Arc::new(self.groups.clone());
        let (instances, limits) = (self.instances.clone(), self.shared_limits.clone());
        account.inventory = Some(Arc::new(Inventory { instances, limits }));
        account.pair(&snapshot, |provider_id| match provider_id.strip_prefix(ID_PREFIX) {
            Some(id) => NodeMatch::Instance(id.to_owned()),
            None if provider_id.starts_with("metal://") => NodeMatch::Foreign,
            None => NodeMatch::ByName,
        });
        let before = self.situation.clone();
        let planner = Planner { expander: self.expander.as_deref(), ..Planner::new(&self.settings) };
        let (plan, memory) = planner.plan(&snapshot, &before);
        self.situation.memory = memory;
        (plan, snapshot, before)
    }

    /// Plans now, and again once the usual unneeded time has passed.
    pub fn plan_when_due(&mut self) -> Plan {
        self.plan();
        self.wait(10).plan()
    }

    /// Plans, and carries the plan out: instances named `new-1` and so on boot, and removed nodes vanish at once.
    pub fn act(&mut self) -> Plan {
        let plan = self.plan();
        for purchase in &plan.purchases {
            for load in &purchase.loads {
                self.ordered += 1;
                let name = format!("new-{}", self.ordered);
                self.launch(&purchase.offering, &name);
                self.intended.extend(load.iter().map(|pod| (pod.clone(), name.clone())));
            }
        }
        for removal in &plan.removals {
            self.terminate(&removal.instance.name).delete(&removal.node);
            for Move { pod, to, .. } in &removal.moves {
                let refused = pending("any", 0)["status"].take();
                self.edit(&pod.key.name, |pod| pod.on("").with("status", refused));
                self.intended.extend(to.clone().map(|to| (pod.key.clone(), to)));
            }
        }
        for cleanup in &plan.cleanups {
            self.terminate(&cleanup.instance.name);
        }
        plan
    }

    /// Gives every instance its Node.
    pub fn join(&mut self) -> &mut Self {
        let snapshot = self.snapshot();
        for instance in self.instances.clone().iter().filter(|instance| snapshot.node_id(&instance.name).is_none()) {
            self.register(&instance.name, |node| node);
        }
        self
    }

    /// Binds the pending pods that fit: where a plan meant them to go if possible, else on the first node with room.
    pub fn schedule(&mut self) -> &mut Self {
        let mut snapshot = self.snapshot();
        let mut waiting: Vec<_> = snapshot.unbound_pods().cloned().collect();
        waiting.sort_by_key(|pod| pod.key.clone());
        for anywhere in [false, true] {
            check::until_stuck(&mut waiting, |pod| {
                let probe = snapshot.probe(pod);
                let is_meant = |name: &str| anywhere || self.intended.get(&pod.key).is_some_and(|it| it == name);
                let found = snapshot.nodes().find(|(id, node)| is_meant(&node.name) && snapshot.fits(&probe, *id));
                let Some((id, name)) = found.map(|(id, node)| (id, node.name.clone())) else { return false };
                snapshot.place(pod, id);
                self.edit(&pod.key.name, |pod| pod.started_on(&name));
                true
            });
        }
        self
    }

    /// Acts, joins and schedules, minute by minute as far as plans ask for it. Returns the plans that did something.
    pub fn run_for(&mut self, hours: u64) -> Vec<Plan> {
        let (end, mut busy) = (self.situation.now + Duration::from_hours(hours), Vec::new());
        while self.situation.now < end {
            let (before, plan) = (self.objects.clone(), self.act());
            self.join().schedule().wait(1);
            if !plan.is_idle() {
                busy.push(plan);
            } else if self.objects == before {
                self.situation.now = plan.next_due.map_or(end, |due| due.clamp(self.situation.now.min(end), end));
            }
        }
        busy
    }
}

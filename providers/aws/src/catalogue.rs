//! What AWS says of each group beyond its listing: its launch template, its instance types and its EKS node group.
//!
//! A group scales without any of these, so a failure only leaves a gap. Answers are kept through failures, and renewed
//! for a few groups at a time, so that a large account costs few more calls than a small one.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use tidewater_provider::{ErrorKind, ProviderError};
use tokio::sync::Mutex;

use crate::api::Api;
use crate::api::autoscaling::{Asg, TemplateRef};
use crate::api::ec2::LaunchTemplate;
use crate::api::eks::Nodegroup;
use crate::built_in;
use crate::machine::{self, Machine};

/// Keeps well inside the bursts that AWS allows an account.
const GROUPS_AT_ONCE: usize = 4;
/// How many groups' answers one reading renews, unless a group would then wait more than [`MOST_READINGS`].
const RENEWALS_A_READING: usize = 3;
const MOST_READINGS: usize = 20;

/// What is known of one group.
#[derive(Default)]
pub struct Facts {
    pub launch: LaunchTemplate,
    /// Empty if AWS picks types by their attributes, or if they are not known.
    pub types: Vec<String>,
    /// The least that any instance of the group has.
    pub machine: Option<Machine>,
    pub nodegroup: Option<Nodegroup>,
    /// What could not be read, each with what is lost.
    pub gaps: Vec<String>,
}

/// The answers of one account.
#[derive(Default)]
pub struct Catalogue {
    files: Mutex<BTreeMap<String, File>>,
    /// Instance types never change.
    machines: Mutex<BTreeMap<String, Machine>>,
}

/// The answers about one group.
#[derive(Default)]
struct File {
    readings_since_renewal: usize,
    launch: Answer<Source, LaunchTemplate>,
    /// The types of its latest members, which stand in for a launch template that cannot be read.
    seen_types: BTreeSet<String>,
    machines: Answer<Vec<String>, Vec<Machine>>,
    architecture: Answer<String, String>,
    nodegroup: Answer<(String, String), Nodegroup>,
}

/// The latest good answer to a question.
struct Answer<Question, Value> {
    question: Option<Question>,
    outcome: Option<Result<Value, ProviderError>>,
}

/// Where a group's launch settings are.
#[derive(Clone, PartialEq)]
enum Source {
    Template(TemplateRef),
    Configuration(String),
}

impl Catalogue {
    /// The facts of each group, in the same order. Other groups are forgotten.
    pub async fn read(&self, api: &Api, groups: &[Asg]) -> Vec<Facts> {
        let mut files = self.files.lock().await;
        let by_name: BTreeMap<_, _> = groups.iter().map(|asg| (&asg.name, asg)).collect();
        files.retain(|name, _| by_name.contains_key(name));
        for asg in groups {
            files.entry(asg.name.clone()).or_default().readings_since_renewal += 1;
        }
        let mut queue: Vec<_> = files.values_mut().collect();
        queue.sort_by_key(|file| std::cmp::Reverse(file.readings_since_renewal));
        for file in queue.into_iter().take(RENEWALS_A_READING.max(groups.len().div_ceil(MOST_READINGS))) {
            file.readings_since_renewal = 0;
        }

        let mut facts = BTreeMap::new();
        for batch in by_name.values().zip(files.values_mut()).collect::<Vec<_>>().chunks_mut(GROUPS_AT_ONCE) {
            let reading: Vec<_> = batch.iter_mut().map(|(asg, file)| self.facts(api, asg, file)).collect();
            let read = join_all(reading).await;
            facts.extend(batch.iter().map(|(asg, _)| asg.name.clone()).zip(read));
        }
        groups.iter().map(|asg| facts.remove(&asg.name).unwrap_or_default()).collect()
    }

    async fn facts(&self, api: &Api, asg: &Asg, file: &mut File) -> Facts {
        let (mut facts, is_due) = (Facts::default(), file.readings_since_renewal == 0);
        let mut has_launch = false;
        if let Some(source) = Source::of(asg) {
            let renew = is_due && (source.may_change() || file.launch.is_missing());
            match file.launch.get(source.clone(), renew, source.read(api)).await {
                Ok(launch) => (facts.launch, has_launch) = (launch, true),
                Err(error) => facts.lacks("its instance type is taken from its policy or its instances", &error),
            }
        }
        if !asg.instances.is_empty() {
            let types = asg.instances.iter().map(|member| member.instance_type.clone());
            file.seen_types = types.filter(|name| !name.is_empty()).collect();
        }
        facts.types = match &asg.overrides[..] {
            [] if has_launch => facts.launch.instance_type.iter().cloned().collect(),
            [] => file.seen_types.iter().cloned().collect(),
            overrides => overrides.iter().filter_map(|each| each.instance_type.clone()).collect(),
        };
        facts.machine = if facts.types.is_empty() {
            machine_of_requirements(api, asg, file, &mut facts).await
        } else {
            self.machine_of_types(api, file, &mut facts).await
        };
        if facts.machine.is_none() {
            facts.gaps.push("what it launches is not known, so it grows only while it has a node to copy".to_owned());
        }
        if let Some((cluster, name)) = asg.nodegroup() {
            let question = (cluster.to_owned(), name.to_owned());
            match file.nodegroup.get(question, is_due, api.nodegroup(cluster, name)).await {
                Ok(nodegroup) => facts.nodegroup = Some(nodegroup),
                Err(error) => facts.lacks("its labels and taints are known only from its tags and its nodes", &error),
            }
        }
        facts
    }

    async fn machine_of_types(&self, api: &Api, file: &mut File, facts: &mut Facts) -> Option<Machine> {
        let renew = file.readings_since_renewal == 0 && file.machines.is_missing();
        let machines = match file.machines.get(facts.types.clone(), renew, self.machines(api, &facts.types)).await {
            Ok(machines) => machines,
            Err(error) => {
                facts.lacks("its instance types are looked up in a built-in list", &error);
                let listed = facts.types.iter().map(|name| Some(Machine::of_type(&built_in::instance_type(name)?)));
                listed.collect::<Option<_>>()?
            }
        };
        machines.into_iter().reduce(Machine::least)
    }

    async fn machines(&self, api: &Api, types: &[String]) -> Result<Vec<Machine>, ProviderError> {
        let mut known = self.machines.lock().await;
        let unknown: Vec<_> = types.iter().map(String::as_str).filter(|name| !known.contains_key(*name)).collect();
        let found = api.instance_types(&unknown).await?;
        known.extend(found.iter().map(|info| (info.instance_type.clone(), Machine::of_type(info))));
        let missing = |name| ProviderError::misconfigured(format!("this region has no instance type {name}"));
        types.iter().map(|name| known.get(name).copied().ok_or_else(|| missing(name))).collect()
    }
}

async fn machine_of_requirements(api: &Api, asg: &Asg, file: &mut File, facts: &mut Facts) -> Option<Machine> {
    let (image, mut architecture) = (facts.launch.image_id.clone(), None);
    // An alias that Systems Manager resolves names no image that we could look at.
    if image.starts_with("ami-") {
        let renew = file.readings_since_renewal == 0 && file.architecture.is_missing();
        match file.architecture.get(image.clone(), renew, api.image_architecture(&image)).await {
            Ok(name) => architecture = machine::architecture(&name),
            Err(error) => facts.lacks("its architecture is known only from its tags and its nodes", &error),
        }
    }
    let overriding: Vec<_> = asg.overrides.iter().flat_map(|each| &each.instance_requirements).collect();
    let requirements =
        if overriding.is_empty() { Vec::from_iter(&facts.launch.instance_requirements) } else { overriding };
    requirements.into_iter().map(|each| Machine::of_requirements(each, architecture)).reduce(Machine::least)
}

impl Facts {
    fn lacks(&mut self, consequence: &str, error: &ProviderError) {
        self.gaps.push(format!("{consequence}, since {error}"));
    }
}

impl<Question, Value> Default for Answer<Question, Value> {
    fn default() -> Self {
        Self { question: None, outcome: None }
    }
}

impl<Question: PartialEq, Value: Clone> Answer<Question, Value> {
    fn is_missing(&self) -> bool {
        !matches!(self.outcome, Some(Ok(_)))
    }

    /// Asks if the question is new, if only an outage has kept it from being answered, or to `renew` the answer.
    async fn get(
        &mut self,
        question: Question,
        renew: bool,
        ask: impl Future<Output = Result<Value, ProviderError>>,
    ) -> Result<Value, ProviderError> {
        if self.question.as_ref() != Some(&question) {
            *self = Self { question: Some(question), outcome: None };
        }
        let outcome = match self.outcome.clone() {
            Some(Ok(earlier)) if renew => Ok(ask.await.unwrap_or(earlier)),
            Some(Ok(earlier)) => Ok(earlier),
            Some(Err(refusal)) if !renew && refusal.kind == ErrorKind::Misconfigured => Err(refusal),
            Some(Err(_)) | None => ask.await,
        };
        self.outcome.insert(outcome).clone()
    }
}

impl Source {
    fn of(asg: &Asg) -> Option<Self> {
        let template = asg.launch_template.clone().map(Self::Template);
        template.or_else(|| asg.launch_configuration_name.clone().map(Self::Configuration))
    }

    /// A numbered version and a launch configuration never do, but `$Latest` and `$Default` move.
    fn may_change(&self) -> bool {
        matches!(self, Self::Template(reference) if !reference.is_numbered())
    }

    /// The launch template, or the launch configuration in the same form.
    async fn read(&self, api: &Api) -> Result<LaunchTemplate, ProviderError> {
        match self {
            Self::Template(reference) => api.launch_template(reference).await,
            Self::Configuration(name) => api.launch_configuration(name).await,
        }
    }
}

//! The groups' instances: listing them, and changing how many there are.
//!
//! A group whose size is below the number of its instances terminates whichever it likes, without a drain. So the size
//! is lowered only together with a named instance, or for places that AWS is not filling.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tidewater_provider::{ErrorKind, Instance, InstanceState, Placeholders, ProviderError, Timestamp};
use tokio::time::Instant;

use crate::api::Api;
use crate::api::autoscaling::{Activity, Asg};
use crate::changes::Changes;
use crate::group::Kind;
use crate::{Settings, activity, discovery, members};

/// One account's groups, as AWS lists them and as we have changed them since.
pub struct Fleet {
    pub settings: Settings,
    pub api: Api,
    placeholders: Placeholders,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// What each group launched when it was last described.
    kinds: BTreeMap<String, Kind>,
    changes: Changes,
    /// By group, the placeholders that AWS has failed to fill. They stay failed while it tries again.
    failures: BTreeMap<String, BTreeMap<String, ProviderError>>,
    /// By group, the placeholders that were last withdrawn along with another.
    withdrawn: BTreeMap<String, BTreeSet<String>>,
    /// Instances whose termination got no answer.
    in_doubt: BTreeSet<String>,
}

impl Fleet {
    pub fn new(settings: Settings) -> Self {
        Self {
            api: Api::new(settings.clone()),
            settings,
            placeholders: Placeholders::default(),
            notes: Mutex::default(),
        }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_kinds(&self, kinds: BTreeMap<String, Kind>) {
        let mut notes = self.notes();
        notes.failures.retain(|group, _| kinds.contains_key(group));
        notes.withdrawn.retain(|group, _| kinds.contains_key(group));
        notes.kinds = kinds;
    }

    /// Every group that is ours.
    pub async fn groups(&self) -> Result<Vec<Asg>, ProviderError> {
        let mut groups = discovery::all(&self.api, &self.settings).await?;
        let mut notes = self.notes();
        groups.iter_mut().for_each(|asg| notes.changes.apply(asg));
        notes.in_doubt.retain(|id| groups.iter().any(|asg| asg.lists(id)));
        Ok(groups)
    }

    /// The group, unless it is gone or no longer ours.
    pub async fn group(&self, name: &str) -> Result<Option<Asg>, ProviderError> {
        let mut found = discovery::one(&self.api, &self.settings, name).await?;
        found.iter_mut().for_each(|asg| self.notes().changes.apply(asg));
        Ok(found)
    }

    /// The group's instances, with placeholders up to `size`. New ones are of `offering`, or else in the first zone.
    fn instances(&self, asg: &Asg, size: u32, offering: Option<&str>) -> Result<Vec<Instance>, ProviderError> {
        let mut notes = self.notes();
        let kind = notes.kinds.get(&asg.name).cloned().unwrap_or_default();
        let mut instances = members::made(asg, &kind);
        if asg.counts_instances() {
            let first = kind.offering_id(&asg.name, asg.availability_zones.first().map_or("", String::as_str));
            self.placeholders.fill(&asg.name, offering.unwrap_or(&first), size, &mut instances)?;
        }
        if let Some(mut earlier) = notes.failures.remove(&asg.name) {
            for instance in &mut instances {
                if let Some(error) = earlier.remove(&instance.id) {
                    notes.fail(instance, error);
                }
            }
        }
        Ok(instances)
    }

    /// The group's instances and placeholders. A group fails in the background, and says so only in its activities.
    pub async fn inventory(&self, asg: &Asg) -> Result<Vec<Instance>, ProviderError> {
        let mut instances = self.instances(asg, asg.desired_capacity, None)?;
        let is_waiting = |instance: &Instance| instance.state == InstanceState::Placeholder;
        if !instances.iter().any(is_waiting) {
            return Ok(instances);
        }
        // Without them, places fail at the end of their provision time.
        let activities = self.api.recent_activities(&asg.name).await.unwrap_or_else(|error| {
            tracing::debug!(group = asg.name, "cannot tell whether its launches fail: {error}");
            Vec::new()
        });
        let now = Timestamp::now();
        for placeholder in instances.iter_mut().filter(|instance| is_waiting(instance)) {
            // A place within the minimum is owed since long before we first saw it.
            let since = placeholder.created.filter(|_| asg.desired_capacity > asg.min_size);
            if let Some(error) = activity::failure(&activities, asg, since.unwrap_or(Timestamp::MIN), now) {
                self.notes().fail(placeholder, error);
            }
        }
        Ok(instances)
    }

    /// Raises the group's size, and returns the placeholders that this adds.
    pub async fn grow(&self, asg: &Asg, size: u32, offering: &str) -> Result<Vec<Instance>, ProviderError> {
        let before = self.instances(asg, asg.desired_capacity, None)?;
        self.resize(asg, size).await?;
        let mut added = self.instances(asg, size, Some(offering))?;
        let earlier: BTreeSet<_> = before.iter().map(|instance| &instance.id).collect();
        added.retain(|instance| !earlier.contains(&instance.id));
        Ok(added)
    }

    async fn resize(&self, asg: &Asg, size: u32) -> Result<(), ProviderError> {
        self.api.set_desired_capacity(&asg.name, size.saturating_mul(asg.weight().unwrap_or(1))).await?;
        self.notes().changes.resized(asg, size);
        Ok(())
    }

    /// Terminates an instance that AWS has made.
    pub async fn terminate(&self, Instance { id, group, .. }: &Instance) -> Result<(), ProviderError> {
        let Some(asg) = self.group(group).await? else { return Ok(()) };
        if !asg.instances.iter().any(|member| member.instance_id == *id && members::counts(member)) {
            return Ok(());
        }
        // At its minimum a group refuses to shrink, and one that has a surplus would terminate a second instance.
        let lower_size = asg.desired_capacity > asg.min_size && members::count(&asg) <= asg.desired_capacity;
        let began = Instant::now();
        let is_repeat = !self.notes().in_doubt.insert(id.clone());
        if !(is_repeat && activity::has_left(&self.activities_if_allowed(group).await?, id)) {
            match self.api.terminate_instance(id, lower_size).await {
                Ok(()) => {}
                Err(error) if error.kind == ErrorKind::Misconfigured && error.message.contains("Id not found") => {
                    return Ok(());
                }
                Err(error) => {
                    if !is_repeat && error.kind != ErrorKind::OutcomeUnknown {
                        self.notes().in_doubt.remove(id);
                    }
                    return Err(error);
                }
            }
        }
        let mut notes = self.notes();
        notes.in_doubt.remove(id);
        notes.changes.terminated(&asg, id, began, lower_size);
        Ok(())
    }

    /// Lowers the size for this placeholder and, if it has failed, for all the others of its group that have.
    ///
    /// A refusal is about this group alone. As a rate limit, it would hold back the whole account.
    pub async fn withdraw(&self, placeholder: &Instance) -> Result<(), ProviderError> {
        let group = &placeholder.group;
        if self.notes().withdrawn.get(group).is_some_and(|withdrawn| withdrawn.contains(&placeholder.id)) {
            return Ok(());
        }
        let activities = self.activities_if_allowed(group).await?;
        let Some(asg) = self.group(group).await? else { return Ok(()) };
        let (own, mut others): (Vec<_>, Vec<_>) =
            self.instances(&asg, asg.desired_capacity, None)?.into_iter().partition(|each| each.id == placeholder.id);
        if own.is_empty() {
            return Ok(());
        }
        let refused = |why| ProviderError::group_quota(format!("the size of {group} cannot be lowered: {why}"));
        if asg.desired_capacity <= asg.min_size {
            return Err(refused("it is at its minimum, and AWS keeps trying to reach that"));
        }
        if activity::is_launching(&activities, &asg, Timestamp::now()) {
            return Err(refused("it is launching an instance, and AWS would terminate another in its place"));
        }
        let has_failed = |instance: &Instance| matches!(instance.state, InstanceState::Failed(_));
        others.retain(|other| has_failed(other) && has_failed(placeholder));
        let leaving: Vec<_> = own.iter().chain(&others).take((asg.desired_capacity - asg.min_size) as usize).collect();

        self.resize(&asg, asg.desired_capacity - leaving.len() as u32).await?;
        leaving.iter().for_each(|each| self.placeholders.forget(each));
        self.notes().withdrawn.insert(group.clone(), leaving.iter().map(|each| each.id.clone()).collect());
        self.make_room_for_latecomers(group, asg.desired_capacity).await;
        Ok(())
    }

    /// AWS cannot be asked to lower a size only if it has launched nothing. If it has, the size is raised again before
    /// it gets round to the surplus.
    async fn make_room_for_latecomers(&self, group: &str, former_size: u32) {
        let mending = async {
            let Some(asg) = self.group(group).await? else { return Ok(()) };
            let needed = members::count(&asg).min(former_size);
            if needed > asg.desired_capacity { self.resize(&asg, needed).await } else { Ok(()) }
        };
        if let Err(error) = mending.await {
            tracing::warn!(group, "cannot make sure that its lowered size covers its instances: {error}");
        }
    }

    /// Many policies do not allow the call, and their groups must still shrink.
    async fn activities_if_allowed(&self, group: &str) -> Result<Vec<Activity>, ProviderError> {
        match self.api.recent_activities(group).await {
            Err(error) if error.kind == ErrorKind::Misconfigured => Ok(Vec::new()),
            outcome => outcome,
        }
    }
}

impl Notes {
    fn fail(&mut self, placeholder: &mut Instance, error: ProviderError) {
        self.failures.entry(placeholder.group.clone()).or_default().insert(placeholder.id.clone(), error.clone());
        placeholder.state = InstanceState::Failed(error);
    }
}

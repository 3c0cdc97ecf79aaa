//! The versions of launch templates that groups launch and that their instances were launched from.
//!
//! A numbered version is read once. What can move, such as `$Latest` or an image's alias, is read again now and then,
//! and always after a new instance has appeared: it may be of a version that is newer than the one we know.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use tidewater_provider::ErrorKind;
use tokio::time::{Instant, timeout};

use crate::api::Api;
use crate::api::autoscaling::{Asg, Member, TemplateRef};
use crate::api::versions::{Image, Version};
use crate::members;

const READS_AT_ONCE: usize = 4;
const RENEW_AFTER: Duration = Duration::from_secs(110);
/// How many answers one inventory renews for their age, unless one would then wait more than [`MOST_INVENTORIES`].
const RENEWALS_AN_INVENTORY: usize = 3;
const MOST_INVENTORIES: usize = 20;
/// Scaling does not wait longer than this. What is left is read by the next inventory.
const PATIENCE: Duration = Duration::from_secs(5);

/// What is known of the versions that one account's groups refer to.
#[derive(Default)]
pub struct Templates {
    inventories: u64,
    /// By instance ID, the inventory that first listed it.
    first_listed: BTreeMap<String, u64>,
    answers: BTreeMap<Question, Answer>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Question {
    /// What a group would launch now.
    Target(TemplateRef),
    /// What an instance was launched from.
    Origin(TemplateRef),
}

struct Answer {
    reading: Reading,
    inventory: u64,
    at: Instant,
    may_change: bool,
    /// Whether the latest description of the groups, which follows `$Latest` too, found the same version.
    is_confirmed: bool,
}

pub enum Reading {
    Found(Version),
    Deleted,
    Refused,
}

impl Templates {
    /// Notes which version each reference meant when the groups were described, as `<template>/<number>`. One that
    /// agrees need not be read again, unless it has an alias.
    pub fn confirm(&mut self, described: &[(&TemplateRef, &str)]) {
        for (question, answer) in &mut self.answers {
            answer.is_confirmed = match (question, &answer.reading) {
                (Question::Target(own), Reading::Found(Version { number, image: Image::Fixed, .. })) => {
                    let revision = format!("{}/{number}", own.template());
                    let mut found = described.iter().filter(|(reference, _)| *reference == own).peekable();
                    found.peek().is_some() && found.all(|(_, theirs)| *theirs == revision)
                }
                _ => false,
            };
        }
    }

    /// Reads what is needed to compare these groups' instances, and forgets the rest.
    pub async fn read(&mut self, api: &Api, groups: &[Asg]) {
        self.inventories += 1;
        let all = groups.iter().flat_map(|asg| asg.instances.iter().map(move |member| (asg, member)));
        let members: Vec<_> = all.filter(|(_, member)| members::counts(member)).collect();
        let since = |id: &String| (id.clone(), self.first_listed.get(id).copied().unwrap_or(self.inventories));
        self.first_listed = members.iter().map(|(_, member)| since(&member.instance_id)).collect();

        let (mut used, mut due) = (BTreeSet::new(), BTreeSet::new());
        for (asg, member) in &members {
            for target in targets(asg, member) {
                due.extend(self.answer_for(target, member).is_none().then(|| Question::Target(target.clone())));
                used.insert(Question::Target(target.clone()));
            }
            used.extend(member.launch_template.clone().map(Question::Origin));
        }
        self.answers.retain(|question, _| used.contains(question));
        due.extend(self.oldest());

        let reading = async {
            self.ask(api, due).await;
            let mut origins = BTreeSet::new();
            for (asg, member) in &members {
                let Some(own) = member.launch_template.as_ref().filter(|own| own.is_numbered()) else { continue };
                let differs =
                    |target| self.target(target, member).is_some_and(|version| !is_same(own, target, version));
                if self.origin(own).is_none() && targets(asg, member).into_iter().any(differs) {
                    origins.insert(Question::Origin(own.clone()));
                }
            }
            self.ask(api, origins).await;
        };
        if timeout(PATIENCE, reading).await.is_err() {
            tracing::debug!("not every launch template could be read in time");
        }
    }

    /// The version that a group's reference means, if that has been read since this member appeared.
    pub fn target(&self, reference: &TemplateRef, member: &Member) -> Option<&Version> {
        match &self.answer_for(reference, member)?.reading {
            Reading::Found(version) => Some(version),
            Reading::Deleted | Reading::Refused => None,
        }
    }

    pub fn origin(&self, reference: &TemplateRef) -> Option<&Reading> {
        self.answers.get(&Question::Origin(reference.clone())).map(|answer| &answer.reading)
    }

    fn answer_for(&self, reference: &TemplateRef, member: &Member) -> Option<&Answer> {
        let (answer, listed) =
            self.answers.get(&Question::Target(reference.clone())).zip(self.first_listed.get(&member.instance_id))?;
        (!answer.may_change || answer.inventory >= *listed).then_some(answer)
    }

    /// A few of the answers that may have changed, so that a large account costs few more calls than a small one.
    fn oldest(&self) -> Vec<Question> {
        let is_old = |(_, answer): &(&Question, &Answer)| {
            answer.may_change && !answer.is_confirmed && answer.at.elapsed() >= RENEW_AFTER
        };
        let mut old: Vec<_> = self.answers.iter().filter(is_old).collect();
        old.sort_by_key(|(_, answer)| answer.at);
        old.truncate(RENEWALS_AN_INVENTORY.max(self.answers.len().div_ceil(MOST_INVENTORIES)));
        old.into_iter().map(|(question, _)| question.clone()).collect()
    }

    /// A question that meets an outage keeps the answer that it had.
    async fn ask(&mut self, api: &Api, questions: BTreeSet<Question>) {
        let asking = stream::iter(questions).map(|question| async move {
            let (Question::Target(reference) | Question::Origin(reference)) = &question;
            let outcome = api.version(reference, matches!(question, Question::Target(_))).await;
            (question, outcome)
        });
        let mut answers = asking.buffer_unordered(READS_AT_ONCE);
        while let Some((question, outcome)) = answers.next().await {
            let reading = match outcome {
                Ok(found) => found.map_or(Reading::Deleted, Reading::Found),
                Err(error) if error.kind == ErrorKind::Misconfigured => Reading::Refused,
                Err(_) => continue,
            };
            let may_change = match (&question, &reading) {
                (Question::Target(it), Reading::Found(version)) => {
                    !it.is_numbered() || !matches!(version.image, Image::Fixed)
                }
                (Question::Origin(_), Reading::Found(_) | Reading::Deleted) => false,
                _ => true,
            };
            self.answers.insert(
                question,
                Answer { reading, inventory: self.inventories, at: Instant::now(), may_change, is_confirmed: false },
            );
        }
    }
}

/// The templates from which a group would launch an instance of this member's type. A mixed policy may have several.
pub fn targets<'a>(asg: &'a Asg, member: &Member) -> BTreeSet<&'a TemplateRef> {
    let fitting =
        asg.overrides.iter().filter(|it| it.instance_type.as_ref().is_none_or(|it| *it == member.instance_type));
    let found: BTreeSet<_> =
        fitting.filter_map(|it| it.launch_template.as_ref().or(asg.launch_template.as_ref())).collect();
    if found.is_empty() { asg.launch_template.iter().collect() } else { found }
}

/// Whether an instance's own version is the very one that `target` was found to mean.
pub fn is_same(own: &TemplateRef, target: &TemplateRef, found: &Version) -> bool {
    own.template() == target.template() && own.version.parse() == Ok(found.number)
}

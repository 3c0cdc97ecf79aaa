//! `tidewater check`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::future::join_all;
use tidewater_core::cluster::Scope;
use tidewater_core::permissions;
use tidewater_provider::{Group, Instance, InstanceState, Owner};
use tidewater_sim::Key;
use tidewater_sim::wire::Kind;

use crate::Context;
use crate::configuration::{Configuration, NO_PROVIDER, ProviderSection};
use crate::logging::{Detail, OneLine};

/// How long one provider's check may take.
const PATIENCE: Duration = Duration::from_secs(120);

/// What was found about one thing.
#[derive(Default)]
struct Findings {
    subject: String,
    problems: Vec<String>,
    warnings: Vec<String>,
    groups: Vec<String>,
}

pub fn run(context: &Context) -> anyhow::Result<()> {
    let (configuration, mut problems) = context.load_what_is_valid(None, Detail::Warnings)?;
    if configuration.providers.is_empty() && problems.is_empty() {
        problems.push(NO_PROVIDER.to_owned());
    }
    let (cluster, providers) = crate::block_on(async {
        let identity = cluster_identity(&configuration).await;
        let has_cap = configuration.settings.limits.max_monthly_price.is_some();
        let providers =
            configuration.providers.iter().map(|section| check_provider(section, identity.as_deref(), has_cap));
        Ok(tokio::join!(check_cluster(&configuration), join_all(providers)))
    })?;
    problems.extend(shared_names(&providers));
    let settings = Findings { problems, warnings: configuration.warnings, ..Findings::about("settings") };

    let all: Vec<_> = [settings, cluster].into_iter().chain(providers).collect();
    crate::print(all.iter().map(Findings::report).collect::<String>())?;
    match all.iter().map(|findings| findings.problems.len()).sum() {
        0 => Ok(()),
        1 => bail!("there is 1 problem"),
        count => bail!("there are {count} problems"),
    }
}

async fn check_cluster(configuration: &Configuration) -> Findings {
    let mut findings = Findings::about("cluster");
    let missing = async {
        let cluster = configuration.cluster().await?;
        permissions::missing(&*cluster, &configuration.settings).await.context("cannot ask the API server")
    };
    for missing in missing.await.map_err(|error| findings.fail(&error)).unwrap_or_default() {
        let list = if missing.required { &mut findings.problems } else { &mut findings.warnings };
        list.push(format!("{missing}; grant it in the autoscaler's role"));
    }
    findings
}

/// What this cluster's instances are marked with. If the cluster cannot be read, [`check_cluster`] says why.
async fn cluster_identity(configuration: &Configuration) -> Option<String> {
    if let Some(identity) = &configuration.settings.cluster_id {
        return Some(identity.clone());
    }
    let named = Scope::Named(Key::new("", "kube-system"));
    let namespaces = configuration.cluster().await.ok()?.list(Kind::Namespace, &named).await.ok()?;
    namespaces.first().map(|namespace| namespace.meta().uid.to_string())
}

async fn check_provider(section: &ProviderSection, identity: Option<&str>, has_price_cap: bool) -> Findings {
    let mut findings = Findings::about(&section.title());
    let checked = async {
        let provider = section.connect_untitled()?;
        let asking = async { (provider.check().await, provider.groups().await, provider.inventory().await) };
        tokio::time::timeout(PATIENCE, asking).await.ok().context("its cloud does not answer")
    };
    match checked.await {
        Ok((problems, groups, inventory)) => {
            findings.problems = problems;
            findings.problems.extend(groups.iter().flatten().filter(|_| has_price_cap).filter_map(unpriced));
            // Without its groups, every instance would look like a stray.
            let instances = inventory.ok().filter(|_| groups.is_ok()).unwrap_or_default().instances;
            findings.groups = groups.into_iter().flatten().map(|group| group.name).collect();
            let is_ours =
                |instance: &&Instance| matches!(&instance.owner, Owner::Cluster(id) if Some(&**id) == identity);
            findings.warnings = instances.iter().filter(is_ours).filter_map(|it| stray(it, &findings.groups)).collect();
        }
        Err(error) => findings.fail(&error),
    }
    findings
}

/// The problem with a group that a cap on the price keeps from growing at all.
fn unpriced(Group { name, offerings, .. }: &Group) -> Option<String> {
    let usable: Vec<_> = offerings.iter().filter(|offering| offering.disabled.is_none()).collect();
    (!usable.is_empty() && usable.iter().all(|offering| offering.price.is_none())).then(|| {
        format!("{name} has no price, so it cannot grow under --max-monthly-price: give it one, or drop the cap")
    })
}

/// The warning for an instance of this cluster, if its group has left the settings.
fn stray(Instance { name, group, state, price, .. }: &Instance, groups: &[String]) -> Option<String> {
    (!groups.contains(group) && *state != InstanceState::Terminating).then(|| {
        let price = price.as_ref().map(|price| format!(" and costs {:.2} {} a month", price.monthly, price.currency));
        let why = if group.is_empty() {
            "it names no group".to_owned()
        } else {
            format!("its group {group:?} has left the settings")
        };
        format!(
            "{name} is this cluster's{}, but {why}: put it back in a group, or drain and delete it",
            price.unwrap_or_default()
        )
    })
}

/// A group's name must be unique among all providers.
fn shared_names(providers: &[Findings]) -> Vec<String> {
    let mut owners = BTreeMap::new();
    let groups =
        providers.iter().flat_map(|provider| provider.groups.iter().map(move |name| (name, &provider.subject)));
    let shared = groups.filter_map(|(name, owner)| Some((name, owners.insert(name, owner)?, owner)));
    shared.map(|(name, one, other)| format!("{one} and {other} both have a group {name:?}: rename one")).collect()
}

impl Findings {
    fn about(subject: &str) -> Self {
        Self { subject: subject.to_owned(), ..Self::default() }
    }

    fn fail(&mut self, error: &anyhow::Error) {
        self.problems.extend(format!("{error:#}").lines().map(str::to_owned));
    }

    fn report(&self) -> String {
        let verdict = if self.problems.is_empty() { "ok" } else { "FAILED" };
        let groups = if self.groups.is_empty() { String::new() } else { format!(" ({})", self.groups.join(", ")) };
        let problems = self.problems.iter().map(|problem| format!("  problem: {}\n", OneLine(problem)));
        let warnings = self.warnings.iter().map(|warning| format!("  warning: {}\n", OneLine(warning)));
        format!("{}{groups}: {verdict}\n{}", self.subject, problems.chain(warnings).collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use tidewater_provider::{Offering, Price};

    use super::*;

    #[test]
    fn a_group_that_could_grow_but_for_its_missing_price_is_named() {
        let problem = |offering| unpriced(&Group::new("workers", 0, 1, offering));
        assert!(problem(Offering::default()).is_some_and(|text| text.starts_with("workers has no price")));
        assert_eq!(problem(Offering { price: Some(Price::hourly(0.1, "USD")), ..Offering::default() }), None);
        assert_eq!(problem(Offering { disabled: Some("retired".into()), ..Offering::default() }), None);
    }
}
